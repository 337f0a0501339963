"""Outlines that start from something known: a click, some pieces, or the nuclei."""

from typing import Any

import numpy as np
from scipy import ndimage as ndi
from skimage.filters import threshold_li
from skimage.segmentation import expand_labels, watershed

from mldcbp.core.image import Image
from mldcbp.core.labels import empty_labels
from mldcbp.core.smoothing import gaussian
from mldcbp.core.tiles import cut
from mldcbp.segmentation import estimating
from mldcbp.segmentation.signals import filled

#: In diameters from a click: what is surely the object, and what is surely not.
_CORE, _REACH = 0.2, 0.85


def outline_at(
    channels: np.ndarray, is_taken: np.ndarray, centre: np.ndarray, diameter: float
) -> np.ndarray:
    """Mark the object at a pixel, up to the sharpest edge around it. It may be bright or dark."""
    smooth = gaussian(filled(channels), max(0.06 * diameter, 0.7))
    edges = np.linalg.norm(np.gradient(smooth, axis=(1, 2)), axis=(0, 1))
    distances = np.hypot(*(np.indices(is_taken.shape) - centre[:, None, None])) / diameter
    markers = np.where(is_taken | (distances > _REACH), 2, distances <= _CORE)
    inside = watershed(edges, markers) == 1
    return np.asarray((ndi.gaussian_filter(1.0 * inside, diameter / 10) > 0.5) & ~is_taken)


def bridge(pieces: np.ndarray, path: np.ndarray, diameter: float) -> np.ndarray:
    """Mark some pieces together with the gaps between them, which a path of pixels crosses."""
    radius = diameter / 3
    margin = int(radius) + 2
    grown = ndi.distance_transform_edt(~np.pad(pieces | path, margin)) <= radius
    closed = ndi.distance_transform_edt(grown) > radius
    return np.asarray(ndi.binary_fill_holes(closed[margin:-margin, margin:-margin] | pieces | path))


def grow_to_cells(nuclei: Any, image: Image, diameter: float, *, is_dark: bool) -> Any:
    """Grow each nucleus by up to a diameter, through whatever the channels stain."""
    sigma = max(diameter / 8, 1)
    sign = -1 if is_dark else 1

    def smoothed(plane: tuple[int, ...], box: Any) -> np.ndarray:
        return sign * gaussian(filled(np.asanyarray(image.data[*plane, :, *box])), sigma)

    # One threshold, from outside the nuclei, holds in all tiles.
    plane, box = estimating.most_detailed_square(image)
    sample = smoothed(plane, box)
    weights = 1 / sample.std(axis=(1, 2)).clip(min=1e-12)
    outside = weights @ sample[:, expand_labels(np.asarray(nuclei[*plane, *box]), sigma) == 0]
    if not outside.size:
        return nuclei
    # In transmitted light, all that is a tenth darker than the glass is stained.
    threshold = 0.9 * np.quantile(outside, 0.005) if is_dark else threshold_li(outside[::7])
    cells = empty_labels(image.shape)
    for plane in image.plane_indices():
        for tile in cut(image.shape[-2:], int(2 * diameter)):
            if (seeds := np.asarray(nuclei[*plane, *tile.window])).any():
                distances = ndi.distance_transform_edt(seeds == 0)
                is_stained = np.tensordot(weights, smoothed(plane, tile.window), 1) > threshold
                mask = (is_stained & (distances <= diameter)) | (seeds > 0)
                cells[*plane, *tile.box] = watershed(distances, seeds, mask=mask)[tile.core]
    return cells
