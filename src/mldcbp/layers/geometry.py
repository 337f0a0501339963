"""Labels, Shapes and Points layers in the pixels of an image."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Labels, Points, Shapes
from skimage.measure import label

from mldcbp.core.image import PlaneIndex, as_array, is_lazy
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import Outline
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import LabelSections, Regions
from mldcbp.core.resampling import resample_labels
from mldcbp.layers.appearance import outline_colour
from mldcbp.layers.layer_image import LayerImage, finest, place
from mldcbp.project.annotations import Annotation, ObjectKey, trace_mask

_CIRCLE = np.exp(2j * np.pi * np.arange(128) / 128)
#: In a Labels layer's metadata: it had no place of its own, and was given its image's.
_LAID = "mldcbp_laid"
#: In a Shapes layer's metadata: the outlines that it was made of, by their shapes' vertices.
_OUTLINES = "mldcbp_outlines"
_NO_OUTLINE = Outline([])


def labels_on(layer: Labels, source: LayerImage) -> Any:
    """Give a layer's labels with the image's planes, rows and columns.

    One plane may stand for all.
    """
    labels = labels_on_own_grid(layer, source)
    shape = source.shape[-2:]
    if _covers(layer, source):
        return (
            labels if labels.shape[-2:] == shape else resample_labels(labels, (shape[0], shape[1]))
        )
    if labels.shape[-2:] == shape or is_lazy(labels):
        raise Refusal(
            f"{layer.name!r} does not lie on {source.layer.name!r}. Give both layers the same "
            "scale, translation and rotation."
        )
    from scipy.ndimage import affine_transform

    matrix, offset = source.mapping_from(layer)
    back = np.linalg.inv(matrix[-2:, -2:])
    planes = [
        affine_transform(plane, back, -back @ offset[-2:], shape, order=0, mode="grid-constant")
        for plane in labels.reshape(-1, *labels.shape[-2:])
    ]
    return np.reshape(planes, (*labels.shape[:-2], *shape))


def labels_on_own_grid(layer: Labels, source: LayerImage) -> Any:
    """Give a layer's labels on their own grid, without any channel axis."""
    labels = as_array(finest(layer))
    shape = source.shape
    # napari lines layers up by their last axes, but a segmentation may simply lack the channels.
    axis = (
        -1 if source.channel_axis is None else source.channel_axis - source.layer.ndim + labels.ndim
    )
    if axis >= 0 and labels.shape[:-2] != shape[:-2]:
        labels = labels.max(axis=axis)  # painted on any channel
    if labels.shape[:-2] != shape[max(0, len(shape) - labels.ndim) : -2]:
        raise Refusal(
            f"{layer.name!r} has the shape {labels.shape}, which does not fit the planes of "
            f"{source.layer.name!r}, {shape}. Choose labels that belong to this image, or say "
            "under Read as which of its axes holds channels."
        )
    return labels


def lay_on(layer: Labels, source: LayerImage) -> None:
    """Give a mask that came without a place of its own that of its image."""
    if _is_unplaced(layer, source):
        full = source.placement(finest(layer).shape)
        kept = source.axes if layer.ndim <= len(source.axes) else list(range(source.layer.ndim))
        layer.metadata[_LAID] = True
        place(layer, _of_axes(full, kept[-layer.ndim :]))


def _is_unplaced(layer: Labels, source: LayerImage) -> bool:
    if finest(layer).shape[-2:] not in {tuple(s[-2:]) for s in source.layer.level_shapes}:
        return False
    at_origin = not np.any(layer.data_to_world(np.zeros(layer.ndim))[-2:])
    steps = np.array([layer.data_to_world(point)[-2:] for point in np.eye(layer.ndim)[-2:]])
    plain = any(np.allclose(steps, np.diag(s)) for s in ((1, 1), source.layer.scale[-2:]))
    return bool(layer.metadata.get(_LAID) or (at_origin and plain))


def _covers(layer: Labels, source: LayerImage) -> bool:
    """Say whether its planes span just those of the image, to within half of one of its pixels."""
    matrix, offset = source.mapping_from(layer)
    shape = finest(layer).shape[-2:]
    zoom = np.divide(source.shape[-2:], shape)
    drift = abs(matrix[-2:, -2:] - np.diag(zoom)) @ shape
    shift = abs(offset[-2:] - (zoom - 1) / 2)
    return _is_unplaced(layer, source) or bool((drift + shift <= zoom / 2).all())


def shape_outlines(layer: Shapes, source: LayerImage) -> list[Outline]:
    """Make one outline per shape. Lines and shapes on no plane of the image have no area."""
    matrix, offset = source.mapping_from(layer)
    stack = source.shape[:-2]
    # A slider that the shapes do not have puts them on every plane along it.
    has_planes = len(stack) > 0 and matrix[:-2].any(axis=1).all()
    outlines = []
    for vertices, kind in zip(layer.data, layer.shape_type, strict=True):
        points = np.asarray(vertices, float) @ matrix.T + offset
        ring = points[:, -2:]
        plane = tuple(np.round(points[0, :-2]).astype(int).tolist())
        if kind == "ellipse":  # given by the corners of its box
            half_axes = np.array([ring[1] - ring[0], ring[3] - ring[0]]) / 2
            ring = ring.mean(axis=0) + np.column_stack([_CIRCLE.real, _CIRCLE.imag]) @ half_axes
        on_image = not has_planes or all(0 <= at < n for at, n in zip(plane, stack, strict=True))
        rings = [ring] if on_image and kind not in {"line", "path"} else []
        plane = plane if has_planes and on_image else ()
        first = layer.metadata.get(_OUTLINES, {}).get(_key(vertices), _NO_OUTLINE)
        outlines.append(replace(first, rings=rings, plane=plane, name="", class_name=""))
    return outlines


def _outline_path(outline: Outline) -> np.ndarray:
    """Make one polygon for napari, which goes to each further ring and back along the same line."""
    first, *others = outline.rings
    detours = [part for ring in others for part in (first[:1], ring, ring[:1])]
    return np.concatenate([first, *detours, first[:1]]) if others else first


def outline_paths(
    outlines: Sequence[Outline], source: LayerImage
) -> tuple[list[np.ndarray], dict[str, Any]]:
    """Make polygons for a Shapes layer, and the placement that lays that layer on the image."""
    flat = [_outline_path(outline) for outline in outlines]
    if len(source.shape) == 2 or (outlines and not any(outline.plane for outline in outlines)):
        return flat, _of_axes(source.placement(), source.axes[-2:])
    paths = [np.zeros((len(path), source.layer.ndim)) for path in flat]
    for points, path, outline in zip(paths, flat, outlines, strict=True):
        points[:, source.axes[-2:]] = path
        points[:, source.axes[:-2]] = [n or 0 for n in outline.plane] or 0
    return paths, source.placement()


def shapes_layer(outlines: Sequence[Outline], source: LayerImage, name: str) -> Shapes:
    """Make a layer, lying on the image, of the outlines that have an area, with their classes."""
    drawn = [outline for outline in outlines if len(outline.rings)]
    paths, placement = outline_paths(drawn, source)
    features = {"name": [o.name for o in drawn], "class": [o.class_name for o in drawn]}
    style = {
        "ndim": len(placement["scale"]),
        "shape_type": "polygon",
        "face_color": "transparent",
        "edge_color": outline_colour(source.layer),
        "edge_width": float(np.clip(min(source.shape[-2:]) / 300, 1, 4)),
    }
    layer = Shapes(paths, name=name, features=features, **style, **placement)
    layer.metadata[_OUTLINES] = dict(zip(map(_key, layer.data), drawn, strict=True))
    return layer


def _key(vertices: np.ndarray) -> bytes:
    return np.asarray(vertices, np.float32).tobytes()


def _of_axes(placement: dict[str, Any], axes: list[int]) -> dict[str, Any]:
    """Return the placement of a layer that has only some of the axes."""
    count = len(placement["scale"])
    shear = np.eye(count)
    given = np.asarray(placement["shear"])
    shear[np.triu_indices(count, 1) if given.ndim == 1 else ...] = given
    names = "scale", "translate", "units", "axis_labels"
    return {name: tuple(placement[name][axis] for axis in axes) for name in names} | {
        "rotate": placement["rotate"][np.ix_(axes, axes)],
        "shear": shear[np.ix_(axes, axes)][np.triu_indices(len(axes), 1)],
        "affine": placement["affine"][np.ix_([*axes, count], [*axes, count])],
    }


def point_pixels(layer: Points, source: LayerImage, shown: PlaneIndex) -> np.ndarray:
    """Find the (*plane, row, column) of each point. Points without planes are on the one shown."""
    matrix, offset = source.mapping_from(layer)
    pixels = np.round(layer.data @ matrix.T + offset).astype(int)
    for axis in np.flatnonzero(~matrix[:-2].any(axis=1)):
        pixels[:, axis] = shown[axis]
    return np.asarray(pixels)


#: napari paints in memory and redraws the whole plane, so a slide is painted on a coarser grid.
_LONGEST_FULL_SIDE, _COARSE_SIDE = 8192, 4096
MOST_NEW_CLASSES = 12


def is_our_strokes(layer: Any) -> bool:
    """Say whether the plugin made a layer for strokes, and so may redraw it."""
    return layer is not None and bool(layer.metadata.get("strokes"))


def new_strokes_layer(source: LayerImage) -> Labels:
    """Make an empty layer to paint in, which lies on the image."""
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
    """Make a stroke for each connected piece of each value.

    `known` are the values of the classes.
    """
    painted = (labels_on_own_grid if is_our_strokes(layer) else labels_on)(layer, source)
    painted = np.broadcast_to(painted, (*source.shape[:-2], *painted.shape[-2:]))
    zoom = np.divide(source.shape[-2:], painted.shape[-2:])
    strokes = []
    for index in np.ndindex(*source.shape[:-2]):
        values = LabelSections(painted[index])
        if (new := len(set(values.extents["label"].tolist()) - known)) > MOST_NEW_CLASSES:
            raise Refusal(
                f"{layer.name!r} has {new} values that are no class, like a segmentation. "
                "Classify its objects instead, or add that many classes first."
            )
        for row, value in enumerate(values.extents["label"].tolist()):
            box = values.box(row)
            pieces = LabelSections(label(np.asarray(values.mask(row, box))))
            corner = np.array([span.start for span in box]) + 0.5
            for piece in range(len(pieces.extents["label"])):
                own_box = pieces.box(piece)
                rings = trace_mask(pieces.mask(piece, own_box), own_box, ()).rings
                moved = [(ring + corner) * zoom - 0.5 for ring in rings]
                strokes.append(Annotation(Outline(moved, index), value))
    return strokes


def with_answers(
    strokes: Sequence[Annotation], layer: Labels, source: LayerImage, answers: Sequence[Annotation]
) -> list[Annotation]:
    """Put answers about points in the place of their traced dabs, unless they were painted over."""
    painted = labels_on_own_grid(layer, source)
    zoom = np.divide(source.shape[-2:], painted.shape[-2:])
    kept = [one for one in answers if painted[_under(one, zoom)] == one.value]

    def is_dab(stroke: Annotation, answer: Annotation) -> bool:
        reach = np.ptp(answer.outline.rings[0], axis=0) / 2 + zoom
        is_near = (abs(stroke.outline.rings[0] - answer.point) <= reach).all()
        return bool(is_near and stroke.plane == answer.plane and stroke.value == answer.value)

    return [*(one for one in strokes if not any(is_dab(one, answer) for answer in kept)), *kept]


def _under(answer: Annotation, zoom: np.ndarray) -> tuple[int, ...]:
    """Find the pixel of a layer of strokes that an answer's point lies in."""
    return *answer.plane, *((np.array(answer.point) + 0.5) // zoom).astype(int)


def paint_strokes(layer: Labels, source: LayerImage, strokes: Sequence[Annotation]) -> None:
    """Replace all the paint in a layer by these strokes."""
    shape = (*source.shape[:-2], *layer.data.shape[-2:])
    painted = np.zeros(shape, np.min_scalar_type(max((s.value for s in strokes), default=1)))
    outlines = Regions([stroke.outline for stroke in strokes], source.shape).resampled(shape[-2:])
    for stroke, outline in zip(strokes, outlines.source, strict=True):
        if box := outline.box(shape[-2:]):
            painted[*stroke.plane, *box][outline.mask(box)] = stroke.value
    for answer in (one for one in strokes if one.point):  # on a coarse grid it would vanish
        painted[_under(answer, np.divide(source.shape[-2:], shape[-2:]))] = answer.value
    layer.data = source.to_layer(painted)


def region_at(regions: Regions, pixel: np.ndarray) -> ObjectKey | None:
    """Find the region at (*plane, row, column); of overlapping shapes, the smallest."""
    if ((pixel < 0) | (pixel >= regions.shape)).any():
        return None
    *plane, row, column = pixel.tolist()
    index = tuple(plane)
    label = 1
    if regions.are_drawn:
        hits = {
            number: np.ptp(outline.rings[0], axis=0).prod()
            for number, outline in enumerate(regions.source, 1)
            if outline.lies_on(index) and outline.contains(row, column)
        }
        label = min(hits, key=hits.__getitem__, default=0)
    elif regions.source is not None:
        label = int(regions.source[*index, row, column])
    return (index, label) if label else None


def paint_on_regions(
    regions: Regions, paint: Any, progress: Progress | None
) -> dict[ObjectKey, int]:
    """Find the value that covers most of the paint on each region."""
    commonest = {}
    for index in np.ndindex(*regions.shape[:-2]):
        if not (painted := paint[index]).any():
            continue
        sections = regions.sections(index, progress)
        for row, number in enumerate(sections.extents["label"].tolist()):
            box = sections.box(row)
            mask = sections.mask(row, box)
            inside = np.asarray(painted[box] if mask is None else painted[box] * mask)
            if inside.any():
                values, counts = np.unique(inside[inside != 0], return_counts=True)
                commonest[index, number] = int(values[counts.argmax()])
    return commonest
