"""Which methods beat which, by the Wilcoxon signed-rank test."""

from itertools import combinations

import numpy as np
import pandas as pd

SIGNIFICANCE = 0.05
#: With fewer, even a method that is ahead on every split cannot reach `SIGNIFICANCE`.
FEWEST_SPLITS = 6

_MOST_FOR_EXACT_TEST = 50


def count_wins(accuracies: pd.DataFrame) -> pd.Series:
    """How many of the others each method beats, from a row per split and a column per method."""
    scores = accuracies.to_numpy().T
    wins = np.zeros(accuracies.shape[1], int)
    for first, second in combinations(range(len(scores)), 2):
        if lead := _significant_lead(scores[first] - scores[second]):
            wins[first if lead > 0 else second] += 1
    return pd.Series(wins, accuracies.columns)


def _significant_lead(differences: np.ndarray) -> float:
    """The sum of the signed ranks, or 0 if chance could explain it."""
    from scipy.stats import rankdata, wilcoxon  # slow to import, and the Folders dock waits

    differences = differences.round(12)  # or rounding error would break ties
    differences = differences[differences != 0]
    if len(differences) < FEWEST_SPLITS:
        return 0
    # Left to choose, SciPy answers ties in a small sample with a slow permutation test.
    method = "exact" if len(differences) <= _MOST_FOR_EXACT_TEST else "auto"
    if wilcoxon(differences, method=method).pvalue >= SIGNIFICANCE:
        return 0
    return float(np.sign(differences) @ rankdata(abs(differences)))
