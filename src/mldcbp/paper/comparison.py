"""The scores of a comparison, and the paper's tables that they give."""

import json
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from mldcbp.classifier.regions.metric import REDUCTIONS
from mldcbp.paper.methods import DEFAULT, PAPER, RECONSTRUCTION_MARK

#: The variant that is a method as it stands.
UNCHANGED = "none"
NEAREST_NEIGHBOUR = "nearest"
#: The rows of the γ study, by variant of the paper's preset. The γ rules go by their own names.
GAMMA_STUDY = {
    UNCHANGED: "Eq. 19",
    "kim": "1 / (2 · 13^4.1), Kim et al.",
    "li": "1 / (2 · 5²), Li et al.",
    "libsvm": "1 / features, libsvm's default",
    "images": "1 / images, the paper's reading of libsvm",
    "distances": "1 / (2 · mean squared distance), our default",
    NEAREST_NEIGHBOUR: "L1 nearest neighbour",
}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Accuracies are shares from 0 to 1. A reconstruction's name ends in † in every table.

    `accuracy`, `spread`, `ranks`, `wins` and `parameters` have a row per method, in the order
    of `ranking`, and a column per data set.
    """

    #: The names of the methods that are this package's two presets.
    presets: ClassVar = PAPER, DEFAULT

    #: A row per trial: dataset, method, variant, split, accuracy, parameters.
    scores: pd.DataFrame
    #: By method: milliseconds for a 256×256 image, and what a reconstruction has assumed.
    methods: pd.DataFrame
    #: By data set: images, classes, splits, protocol.
    datasets: pd.DataFrame

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """Make the paper's Table 6: a row per method, by wins and then by mean accuracy."""
        wins = self._results["wins"].groupby("method", sort=False).sum()
        table = pd.DataFrame(
            {
                "reconstruction": self.methods["assumed"] != "",
                "accuracy": self._results["accuracy"].groupby("method", sort=False).mean(),
                "wins": wins,
                "win_ratio": wins / self.contests,
                "milliseconds": self.methods["milliseconds"],
                "assumed": self.methods["assumed"],
            }
        )
        best_first = table.sort_values(["wins", "accuracy"], ascending=False, kind="stable")
        return best_first.reset_index(names="method")

    @property
    def contests(self) -> int:
        """Count the most wins that a method can have: over every other, on every data set."""
        return (len(self.methods) - 1) * len(self.datasets)

    @property
    def accuracy(self) -> pd.DataFrame:
        """Average the accuracy over the splits (Table 4)."""
        return self._by_method("accuracy")

    @property
    def spread(self) -> pd.DataFrame:
        """Return the standard deviation over the splits."""
        return self._by_method("spread")

    @property
    def ranks(self) -> pd.DataFrame:
        """Rank from 1 for the most accurate; equals share the better rank (Table 5)."""
        return self._by_method("rank")

    @property
    def wins(self) -> pd.DataFrame:
        return self._by_method("wins")

    @property
    def parameters(self) -> pd.DataFrame:
        """Return the most frequent choice, for the methods that had one to make (Table 3)."""
        table = self._by_method("parameters")
        return table[(table != "").any(axis=1)]

    @property
    def gamma_study(self) -> pd.DataFrame:
        """Return the accuracy of the paper's histograms under each γ rule (Table 7)."""
        rows = {label: (PAPER, variant) for variant, label in GAMMA_STUDY.items()}
        return self._variants(rows).rename_axis("rule")

    @property
    def reductions(self) -> pd.DataFrame:
        """Give both presets' accuracy with PCA or LDA; NaN where the examples are too few."""
        endings = {UNCHANGED: "", **{kind: f" + {kind.upper()}" for kind in REDUCTIONS}}
        rows = {
            f"{preset} preset{ending}": (method, variant)
            for preset, method in (("paper", PAPER), ("default", DEFAULT))
            for variant, ending in endings.items()
        }
        return self._variants(rows).rename_axis("method")

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Join every table in one, with a row per data set, method and variant."""
        standing = self._results[["rank", "wins"]].astype("Int64").assign(variant=UNCHANGED)
        return (
            self._averages.reset_index()
            .merge(standing.reset_index(), how="left")
            .join(self.methods, on="method")
        )

    @property
    def caveat(self) -> str:
        """Say what a reader must know before quoting the wins."""
        sentences = [
            f"A win is a lead over one other method on one data set, with p < {SIGNIFICANCE} in a "
            "two-sided Wilcoxon signed-rank test over the splits. The splits share their images, "
            "so they are not independent and the test is optimistic: with enough splits, any "
            "small lead becomes a win. No correction is made for the number of tests.",
            *(
                f"{name} has fewer than {FEWEST_SPLITS} splits, too few for any win."
                for name in self.datasets.index[self.datasets["splits"] < FEWEST_SPLITS]
            ),
        ]
        if (self.methods["assumed"] != "").any():
            sentences.append(
                f"{RECONSTRUCTION_MARK} marks a reconstruction, whose result may not be that of "
                "the published method."
            )
        return " ".join(sentences)

    def to_dict(self) -> dict[str, Any]:
        """Give the tables as plain values, for JSON."""
        named_rows = "datasets", "accuracy", "spread", "ranks", "wins", "parameters"
        return {
            "caveat": self.caveat,
            "ranking": json.loads(self.ranking.to_json(orient="records")),
            **{
                name: json.loads(getattr(self, name).to_json(orient="index"))
                for name in (*named_rows, "gamma_study", "reductions")
            },
        }

    def __repr__(self) -> str:
        table = self.ranking[["method", "accuracy", "wins", "milliseconds"]]
        return f"{table.to_string(index=False, float_format='{:.3f}'.format)}\n{self.caveat}"

    @cached_property
    def _averages(self) -> pd.DataFrame:
        return self.scores.groupby(["dataset", "method", "variant"], sort=False).agg(
            accuracy=("accuracy", lambda shares: shares.mean(skipna=False)),
            spread=("accuracy", lambda shares: shares.std(ddof=0, skipna=False)),
            parameters=("parameters", lambda choices: choices.mode()[0]),
        )

    @cached_property
    def _results(self) -> pd.DataFrame:
        """Index the results by data set and method, without the variants."""
        trials = self.scores[self.scores["variant"] == UNCHANGED]
        wins = {
            name: count_wins(rows.pivot(index="split", columns="method", values="accuracy"))
            for name, rows in trials.groupby("dataset")
        }
        results = self._averages.xs(UNCHANGED, level="variant")
        rivals = results["accuracy"].round(12).groupby("dataset")
        return results.assign(
            rank=rivals.rank(method="min", ascending=False).astype(int),
            wins=pd.concat(wins, names=["dataset"]),
        )

    def _by_method(self, column: str) -> pd.DataFrame:
        table = self._results[column].unstack("dataset")
        return table.reindex(index=self.ranking["method"], columns=self.datasets.index)

    def _variants(self, rows: dict[str, tuple[str, str]]) -> pd.DataFrame:
        table = self._averages["accuracy"].unstack("dataset")
        return table.loc[list(rows.values()), self.datasets.index].set_axis(list(rows))


SIGNIFICANCE = 0.05
#: With fewer, even a method that is ahead on every split cannot reach `SIGNIFICANCE`.
FEWEST_SPLITS = 6

_MOST_FOR_EXACT_TEST = 50


def count_wins(accuracies: pd.DataFrame) -> pd.Series:
    """Count the methods that each beats, from a row per split and a column per method."""
    scores = accuracies.to_numpy().T
    wins = np.zeros(accuracies.shape[1], int)
    for first, second in combinations(range(len(scores)), 2):
        if lead := _significant_lead(scores[first] - scores[second]):
            wins[first if lead > 0 else second] += 1
    return pd.Series(wins, accuracies.columns)


def _significant_lead(differences: np.ndarray) -> float:
    """Sum the signed ranks, or give 0 if chance could explain them."""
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
