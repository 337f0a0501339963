"""Turning one class of a map into objects."""

from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage as ndi

from mldcbp.core.image import as_array
from mldcbp.core.parallel import Progress
from mldcbp.segmentation.foreground import Size
from mldcbp.segmentation.splitting import split
from mldcbp.segmentation.tiling import check_diameter, check_pixels, label_in_tiles

#: The labels are held in memory, at four bytes a pixel.
MAX_PIXELS = 500_000_000
#: What is narrower than this share of the diameter is a speck.
SMALLEST = 0.45
_TILE_SIDE = 2048


def objects_from_map(
    class_map: Any, value: int, *, diameter: float | None = None, progress: Progress | None = None
) -> np.ndarray:
    """Make an object of each patch of one class.

    Parameters
    ----------
    class_map : (..., rows, columns) array of int
        A class for every pixel. Each plane of a stack is taken by itself.
    value : int
        The number of the class in the map.
    diameter : float, optional
        That of a typical object, in pixels. With it, objects that touch are parted at their
        necks and specks are dropped. Without it, every connected patch is one object.
    progress : callable, optional
        Called with (done, total). It may raise to stop the work.

    Returns
    -------
    labels : (..., rows, columns) array of int32
        0 outside the class, and a number of its own for each object.

    Examples
    --------
    >>> objects_from_map([[2, 1, 2], [2, 1, 1]], 2).tolist()
    [[1, 0, 2], [1, 0, 0]]
    """
    classes = as_array(class_map)
    check_pixels(classes.shape, MAX_PIXELS)
    if diameter is not None:
        check_diameter(diameter)
        label = partial(_split_class, value=value, diameter=diameter)
        margin = int(3 * diameter)
        labels = label_in_tiles(
            label, classes, classes.shape, side=_TILE_SIDE, margin=margin, progress=progress
        )
        return np.asarray(labels)
    labels = np.zeros(classes.shape, np.int32)
    count = 0
    planes = list(np.ndindex(*classes.shape[:-2]))
    for done, plane in enumerate(planes, 1):
        mask = np.asarray(classes[plane] == value)
        found = ndi.label(mask, output=labels[plane])
        np.add(labels[plane], count, out=labels[plane], where=mask)
        count += found
        if progress:
            progress(done, len(planes))
    return labels


def _split_class(classes: np.ndarray, value: int, diameter: float) -> np.ndarray:
    mask = classes[None] == value
    size = Size(diameter)
    pieces = split(mask, mask.astype(np.float32), size)
    is_kept = pieces.counts >= SMALLEST**2 * size.area
    return np.where(is_kept[pieces.labels[0]], pieces.labels[0], 0)
