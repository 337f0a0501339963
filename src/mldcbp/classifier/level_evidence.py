"""Whether the examples show that the absolute level of a channel decides their class."""

import numpy as np
from scipy.special import ndtri

from mldcbp.features.families.levels import LevelEmbedding, Levels
from mldcbp.features.family import has_features

# The chance that levels count although no class differs in any of them.
_FALSE_ALARMS = 0.01
# Before any example, cells of one class are taken to vary this much on the scale of fold changes,
# with the weight of so many examples. No class is taken to vary less than the third.
_PRIOR_DEVIATION, _PRIOR_EXAMPLES, _LEAST_DEVIATION = 0.15, 2, 0.05
# Levels begin to count, and count fully, where two classes differ by so many deviations.
_DECIDING_EFFECTS = 2.0, 3.0
# They count fully where the evidence is this many times what chance could give.
_CLEAR_EVIDENCE = 1.25


def level_evidence(
    family: Levels, values: np.ndarray, targets: np.ndarray
) -> tuple[float, np.ndarray]:
    """How far levels count, from 0 to 1, and how well they separate each two classes.

    The best of many channels separates a little by chance, which is taken off.
    """
    classes = targets.max() + 1
    known = has_features(values)
    members = np.eye(classes)[targets[known]]
    sizes = members.sum(axis=0)
    if np.count_nonzero(sizes) < 2:
        return 0.0, np.zeros((classes, classes))
    values = values[known]
    folds = LevelEmbedding.fit(family, values, np.zeros(len(values), int)).transform(values)
    means = members.T @ folds / np.maximum(sizes, 1)[:, None]
    squares = np.sum((folds - members @ means) ** 2, axis=0) + _PRIOR_EXAMPLES * _PRIOR_DEVIATION**2
    freedom = len(folds) - np.count_nonzero(sizes) + _PRIOR_EXAMPLES
    means /= np.maximum(np.sqrt(squares / freedom), _LEAST_DEVIATION)
    effects = np.array([abs(means - row).max(axis=1) for row in means])
    precision = np.sqrt(np.outer(sizes, sizes) / np.maximum(sizes[:, None] + sizes, 1))

    by_chance = -ndtri(_FALSE_ALARMS / (family.channels * classes * (classes - 1)))
    is_real = np.interp(effects * precision / by_chance, [1, _CLEAR_EVIDENCE], [0, 1])
    counts = float(np.max(is_real * np.interp(effects, _DECIDING_EFFECTS, [0, 1])))
    squared = np.maximum(
        effects**2 - 2 * np.log(2 * family.channels) / precision.clip(1e-9) ** 2, 0
    )
    return (1.0 if family.forced else counts), np.minimum(squared / (squared + 2), 0.99)
