"""A cell's nucleus and its cytoplasm, from the nucleus alone or from both outlines."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_edt

from mldcbp.core.messages import Refusal
from mldcbp.core.options import WIDEST_CYTOPLASM
from mldcbp.core.regions import Regions

#: The width of cytoplasm, in pixels, that is offered before any nucleus has been measured.
USUAL_WIDTH = 20


class Zones(NamedTuple):
    """The nucleus and the cytoplasm of each cell, as arrays of the labels' shape."""

    #: The label of each cell's pixels in that zone, and else 0.
    nucleus: np.ndarray
    cytoplasm: np.ndarray
    #: How far each pixel lies from the nearest nucleus.
    distance: np.ndarray


def nuclei_of(labels: np.ndarray, in_nucleus: np.ndarray | None) -> np.ndarray:
    """Cut labels to the nuclei that were drawn in them. Any other object is a nucleus."""
    if in_nucleus is None:
        return labels
    return np.asarray(labels * (in_nucleus | ~np.isin(labels, np.unique(labels[in_nucleus]))))


def zones(labels: np.ndarray, width: int, in_nucleus: np.ndarray | None = None) -> Zones:
    """Grow each nucleus by `width` pixels, or halfway to the next. A drawn cell stays."""
    nucleus = nuclei_of(labels, in_nucleus)
    distance, nearest = distance_transform_edt(nucleus == 0, return_indices=True)
    grown = nucleus[*nearest] * (distance <= width)
    if in_nucleus is not None:
        is_drawn = labels != nucleus
        grown = np.where(is_drawn, labels, grown * ~np.isin(grown, np.unique(labels[is_drawn])))
    return Zones(nucleus, grown * (nucleus == 0), distance)


def suggested_width(regions: Regions) -> int:
    """Suggest a width of cytoplasm. A cell is about three times as wide as its nucleus."""
    areas = regions.objects(regions.frames()[0])["area"]
    diameter = 2 * np.sqrt(np.median(areas) / np.pi) if len(areas) else USUAL_WIDTH
    return int(np.clip(np.round(diameter), 1, WIDEST_CYTOPLASM))


def check_width(width: object) -> int:
    if isinstance(width, bool) or not isinstance(width, int | float | np.number):
        raise TypeError(f"cytoplasm is {width!r}. Give its width in pixels, such as 20.")
    if not 0 <= width <= WIDEST_CYTOPLASM:
        raise Refusal(f"cytoplasm is {width}. Give 1 to {WIDEST_CYTOPLASM} pixels, or 0.")
    return int(np.ceil(width))
