"""Where the codes of an image speak for one class, and where for another."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mldcbp.core.image import Image, is_lazy
from mldcbp.core.parallel import Progress
from mldcbp.core.smoothing import gaussian
from mldcbp.descriptors import Descriptor
from mldcbp.features.codes import codes
from mldcbp.features.embedding import scale_to_total
from mldcbp.features.folding import bins_of_codes
from mldcbp.features.scaled_codes import ScaledCodes

#: Coarser codes would blur the border between two textures.
EVIDENCE_SCALES = 1, 2, 4
#: Of the Gaussian over which the evidence of single pixels is averaged.
_SIGMA = 8
# Each bin gets this many counts, times the pixels that share a coarse code, before the ratio.
_PRIOR_COUNT = 2
# Where under this share of the pixels stands out from noise, the evidence fades to that factor.
_ENOUGH_CONTRAST, _FAINTEST = 0.3, 0.05


def evidence(
    image: Image,
    counts: Mapping[Descriptor, tuple[np.ndarray, np.ndarray]],
    *,
    labels: Any = None,
    orientation: bool = False,
    progress: Progress | None = None,
) -> Any:
    """The local mean of the log ratio of each code's share in two classes.

    `counts` has the histograms of both classes' examples at each scale. The result is about 1
    where the texture is that of the first class's examples, and -1 for the second's. With
    `labels`, it is 0 outside their objects, whose background is like neither class.
    """
    tables = {}
    gap = 0.0
    for descriptor, pair in counts.items():
        first, second = (
            _shares(class_histograms, orientation, getattr(descriptor, "scale", 1))
            for class_histograms in pair
        )
        ratios = np.log(first / second)
        means = [
            scale_to_total(class_histograms, 1).mean(axis=0) @ ratios for class_histograms in pair
        ]
        gap += means[0] - means[1]
        # A pixel without a code speaks for neither.
        tables[descriptor] = np.pad((ratios - np.mean(means)).reshape(2, -1), [(0, 0), (0, 1)])
    total: Any = 0
    for descriptor, table in tables.items():
        found = codes(image, descriptor=descriptor, progress=progress)
        for plane, values in zip(found, (table / max(gap, 1e-9)).astype(np.float32), strict=True):
            total = total + (
                plane.map_blocks(values.take, dtype="f4") if is_lazy(plane) else values[plane]
            )
    quiet = ScaledCodes(above_noise=True)
    has_contrast = (codes(image, descriptor=quiet)[0] != quiet.no_code).astype(np.float32)
    fading = (_smoothed(has_contrast) / _ENOUGH_CONTRAST).clip(_FAINTEST, 1)
    if labels is None:
        return _smoothed(total) * fading
    inside = (labels != 0).astype(np.float32)
    return _smoothed(total * inside) / _smoothed(inside).clip(min=1e-6) * inside * fading


def _shares(counts: np.ndarray, orientation: bool, scale: int) -> np.ndarray:
    """For each code, the share of its bin, with every example counting alike."""
    bins = bins_of_codes(orientation)
    pooled = np.bincount(bins, scale_to_total(counts, 1).mean(axis=0)) * counts.sum()
    pooled += _PRIOR_COUNT * scale**2
    return np.asarray((pooled / pooled.sum())[bins])


def _smoothed(values: Any) -> Any:
    if is_lazy(values):
        margins = dict.fromkeys((values.ndim - 2, values.ndim - 1), 3 * _SIGMA)
        blank = np.empty((0,) * values.ndim, np.float32)
        return values.map_overlap(_smoothed, margins, boundary="nearest", meta=blank)
    return gaussian(values.reshape(-1, *values.shape[-2:]), _SIGMA).reshape(values.shape)
