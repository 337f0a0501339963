"""Estimating the objects' diameter, by trying each scale and seeing which finds round things."""

from typing import NamedTuple

import numpy as np

from mldcbp.segmentation.foreground import Size, without_outliers
from mldcbp.segmentation.scaling import block_means
from mldcbp.segmentation.signals import Contrast
from mldcbp.segmentation.watershed import segment

#: Trials shrink the image until the objects that they look for are this many pixels across.
TRIAL_DIAMETER = 12
#: In µm. Where the pixel size is known, objects of other sizes need far clearer evidence.
CELL_DIAMETERS = 3, 25


class Trial(NamedTuple):
    #: How much of the signal's variation is round objects. Zero if there are none.
    merit: float
    diameter: float


def best_trial(signal: np.ndarray, contrast: Contrast, pixel_size: float | None) -> Trial:
    """Of diameters from 12 to 192 pixels, each of which also finds its neighbours."""
    diameters = [TRIAL_DIAMETER * 2**n for n in range(5)]
    fitting = [d for d in diameters if d <= max(min(signal.shape), TRIAL_DIAMETER)]
    trials = [trial(signal, contrast, diameter) for diameter in fitting]
    if pixel_size:
        microns = pixel_size * np.array([found.diameter for found in trials])
        usual = microns.clip(*CELL_DIAMETERS)
        priors = np.maximum(np.minimum(microns / usual, usual / microns) ** 2, 0.1)
        trials = [
            Trial(t.merit * prior, t.diameter) for t, prior in zip(trials, priors, strict=True)
        ]
    return max(trials)


def trial(
    signal: np.ndarray, contrast: Contrast, diameter: float, across: int = TRIAL_DIAMETER
) -> Trial:
    """Look for objects of one diameter in a plane, and measure those that are found."""
    shrink = max(int(diameter / across), 1)
    small = block_means(signal, shrink)
    found = segment(small[None], contrast, Size(diameter / shrink))
    if found is None:
        return Trial(0.0, diameter)
    widths = shrink * np.sqrt(4 / np.pi * found.areas)
    # 1 for a disc, less for a long ellipse, and 0 for a clump or a crescent.
    roundness = np.clip((found.fills - 0.9) / 0.1, 0, 1) * found.roundness
    sharpness = np.minimum(found.sharpness, 3 * np.median(found.sharpness))
    shares = found.areas * roundness * sharpness * (widths < 2.5 * diameter)
    if not shares.any():
        return Trial(0.0, diameter)
    # One or two round things may be chance: a gland, a fold or a colony.
    count = shares.sum() ** 2 / (shares**2).sum()
    known = signal[::3, ::3][np.isfinite(signal[::3, ::3])]
    spread = without_outliers(known, np.median(sharpness) / 5).std() or 1
    merit = shares.sum() / (small.size * spread) * count / (count + 4)
    # By area rather than by number, so that many specks do not outvote the objects.
    typical = np.quantile(widths, 0.5, weights=shares, method="inverted_cdf")
    return Trial(float(merit), float(typical))
