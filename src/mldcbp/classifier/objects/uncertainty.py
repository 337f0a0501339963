"""Which region a user should be asked about next."""

from collections.abc import Sequence

import numpy as np

# Among regions that are all but tied, the classes' need of examples decides.
_NEAR_TIE = 0.05


def most_uncertain_first(probabilities: np.ndarray, examples: Sequence[int]) -> np.ndarray:
    """Order regions by how much the model would learn from their class.

    A region comes early if its two most probable classes are nearly tied, and have few examples.

    Parameters
    ----------
    probabilities : (regions, classes) array
        A row of NaN, for a region without a prediction, comes last.
    examples : sequence of int
        How many examples each class has.

    Returns
    -------
    (regions,) array of int

    Examples
    --------
    >>> shares = np.array([[0.9, 0.1, 0.0], [0.5, 0.5, 0.0], [0.0, 0.48, 0.52]])
    >>> most_uncertain_first(shares, [20, 20, 3]).tolist()
    [2, 1, 0]
    """
    rivals = np.argsort(probabilities, axis=1)[:, -2:]
    second, first = np.take_along_axis(probabilities, rivals, axis=1).T
    known = np.asarray(examples)[rivals].prod(axis=1)
    return np.argsort((first - second + _NEAR_TIE) * known, kind="stable")
