"""Outlines of labels, quickly enough to repaint at every click."""

import inspect
import weakref
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Labels


def outline(layer: Labels, width: int) -> None:
    """Show one of our own layers as outlines.

    napari finds them by grey-level morphology on the GUI thread, which takes most of a click's
    time. While it has the method that we know, give this layer a faster one; else leave it be.
    """
    napari_contour = getattr(layer, "_calculate_contour", None)
    parameters = list(inspect.signature(napari_contour).parameters) if napari_contour else []
    if parameters == ["labels", "data_slice"]:
        layer._calculate_contour = partial(_contour, weakref.proxy(layer))
    layer.contour = width


def _contour(layer: Any, labels: np.ndarray, data_slice: tuple[slice, ...]) -> np.ndarray | None:
    width = int(layer.contour)
    if width < 1 or labels.ndim > 2:
        return None
    corner = [max(span.start - width, 0) for span in data_slice]
    around = labels[
        *(slice(at, span.stop + width) for at, span in zip(corner, data_slice, strict=True))
    ]
    near_edge = np.zeros(around.shape, bool)
    for plane, edge in ((around, near_edge), (around.T, near_edge.T)):
        for step in range(1, width + 1):
            differs = plane[step:] != plane[:-step]
            edge[step:] |= differs
            edge[:-step] |= differs
    inner = (
        slice(span.start - at, span.stop - at) for at, span in zip(corner, data_slice, strict=True)
    )
    return np.asarray((around * near_edge)[*inner])
