"""Strokes between a Labels layer, where they are painted, and the project, where they are kept."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Labels
from skimage.measure import label

from mldcbp.core.outlines import Outline
from mldcbp.core.regions import Regions
from mldcbp.core.sections import LabelSections
from mldcbp.layers.geometry import labels_on, labels_on_own_grid
from mldcbp.layers.layer_image import LayerImage
from mldcbp.project.annotations import Annotation, Kind, trace_mask

#: napari paints in memory and redraws the whole plane, so a slide is painted on a coarser grid.
_LONGEST_FULL_SIDE, _COARSE_SIDE = 8192, 4096
MOST_NEW_CLASSES = 12


def is_our_strokes(layer: Any) -> bool:
    """Whether the plugin made a layer for strokes, and so may redraw it."""
    return layer is not None and bool(layer.metadata.get("strokes"))


def new_strokes_layer(source: LayerImage) -> Labels:
    *stack, height, width = source.shape
    longest = max(height, width)
    step = 1 if longest <= _LONGEST_FULL_SIDE else math.ceil(longest / _COARSE_SIDE)
    shape = *stack, math.ceil(height / step), math.ceil(width / step)
    layer = Labels(
        source.to_layer(np.zeros(shape, np.uint8)),
        name=f"{source.layer.name} strokes",
        metadata={"strokes": True},
        **source.placement(shape),
    )
    layer.brush_size = 6
    layer.opacity = 1.0
    return layer


def read_strokes(layer: Labels, source: LayerImage, known: set[int]) -> list[Annotation]:
    """A stroke for each connected piece of each value. `known` are the values of the classes."""

    painted = (labels_on_own_grid if is_our_strokes(layer) else labels_on)(layer, source)
    painted = np.broadcast_to(painted, (*source.shape[:-2], *painted.shape[-2:]))
    zoom = np.divide(source.shape[-2:], painted.shape[-2:])
    strokes = []
    for index in np.ndindex(*source.shape[:-2]):
        values = LabelSections(painted[index])
        if (new := len(set(values.extents["label"].tolist()) - known)) > MOST_NEW_CLASSES:
            raise ValueError(
                f"{layer.name!r} has {new} values that are no class, like a segmentation. "
                "Classify its objects instead, or add that many classes first."
            )
        for row, value in enumerate(values.extents["label"].tolist()):
            box = values.box(row)
            pieces = LabelSections(label(np.asarray(values.mask(row, box))))
            for piece in range(len(pieces.extents["label"])):
                rings = trace_mask(
                    pieces.mask(piece, pieces.box(piece)), pieces.box(piece), ()
                ).rings
                corner = np.array([span.start for span in box]) + 0.5
                moved = [(ring + corner) * zoom - 0.5 for ring in rings]
                strokes.append(Annotation(Kind.STROKE, Outline(moved, index), value))
    return strokes


def paint_strokes(layer: Labels, source: LayerImage, strokes: Sequence[Annotation]) -> None:
    shape = (*source.shape[:-2], *layer.data.shape[-2:])
    painted = np.zeros(shape, np.min_scalar_type(max((s.value for s in strokes), default=1)))
    outlines = Regions([stroke.outline for stroke in strokes], source.shape).resampled(shape[-2:])
    for stroke, outline in zip(strokes, outlines.source, strict=True):
        if box := outline.box(shape[-2:]):
            painted[*stroke.plane, *box][outline.mask(box)] = stroke.value
    layer.data = source.to_layer(painted)
