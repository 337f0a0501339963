"""Turning one class of a map into objects."""

from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage as ndi

from mldcbp.core.image import as_array
from mldcbp.core.parallel import Progress
from mldcbp.segmentation.tiling import check_diameter, check_pixels, label_in_tiles
from mldcbp.segmentation.watershed import split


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
    check_pixels(classes.shape)
    if diameter is not None:
        check_diameter(diameter)
        label = partial(_split_class, value=value, diameter=diameter)
        return label_in_tiles(label, classes, classes.shape, diameter, progress)
    labels, count = np.zeros(classes.shape, np.int32), 0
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
    return split(classes == value, diameter)
