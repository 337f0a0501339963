"""Estimating the objects' diameter, by trying each scale and seeing which finds round things."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage as ndi

from mldcbp.segmentation.watershed import block_means, segment

#: Trials shrink the image until the objects that they look for are this many pixels across.
TRIAL_DIAMETER = 12


class Trial(NamedTuple):
    #: How much of the signal's variation is round objects. Zero if there are none.
    merit: float
    diameter: float


def best_trial(signal: np.ndarray) -> Trial:
    """Of diameters from 12 to 192 pixels, each of which also finds its neighbours."""
    diameters = [TRIAL_DIAMETER * 2**n for n in range(5)]
    fitting = [d for d in diameters if d <= max(min(signal.shape), TRIAL_DIAMETER)]
    return max(trial(signal, diameter) for diameter in fitting)


def trial(signal: np.ndarray, diameter: float, across: int = TRIAL_DIAMETER) -> Trial:
    """Look for objects of one diameter, and measure those that are found."""
    shrink = max(int(diameter / across), 1)
    small = block_means(signal, shrink)
    labels = segment(small, diameter / shrink)
    if not labels.any():
        return Trial(0.0, diameter)
    rings = ndi.maximum_filter(labels, 5) * (labels == 0)
    areas = np.bincount(labels.ravel())[1:]
    contrasts = np.nan_to_num(_means(small, labels) - _means(small, rings, len(areas))).clip(0)
    widths = shrink * np.sqrt(4 / np.pi * areas)
    weights = contrasts * _roundness(labels) * (widths < 2.5 * diameter)
    if not (shares := areas * weights).any():
        return Trial(0.0, diameter)
    # One or two round things may be chance: a gland, a fold or a colony.
    count = shares.sum() ** 2 / (shares**2).sum()
    merit = shares.sum() / (small.size * signal.std()) * count / (count + 4)
    # By area rather than by number, so that many specks do not outvote the objects.
    typical = np.quantile(widths, 0.5, weights=shares, method="inverted_cdf")
    return Trial(float(merit), float(typical))


def _roundness(labels: np.ndarray) -> np.ndarray:
    """1 for a disc, less for a long ellipse, and 0 for a clump or a crescent."""
    rows, columns = np.indices(labels.shape, float)
    row, column = _means(rows, labels), _means(columns, labels)
    # A pixel has a variance of its own, a twelfth.
    down = _means(rows**2, labels) - row**2 + 1 / 12
    across = _means(columns**2, labels) - column**2 + 1 / 12
    spread = np.sqrt(down * across - (_means(rows * columns, labels) - row * column) ** 2)
    filled = np.bincount(labels.ravel())[1:] / (4 * np.pi * spread)
    return np.clip((filled - 0.9) / 0.1, 0, 1) * 2 * spread / (down + across)


def _means(values: np.ndarray, labels: np.ndarray, count: int = 0) -> np.ndarray:
    inside = labels > 0
    totals = np.bincount(labels[inside], values[inside], count + 1)[1:]
    with np.errstate(invalid="ignore"):
        return totals / np.bincount(labels[inside], minlength=count + 1)[1:]
