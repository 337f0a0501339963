"""From places in the viewer to the regions there: clicks, boxes, points and paint."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels, Layer, Points, Shapes
from skimage.measure import points_in_poly

from mldcbp.classifier.examples import MAX_EXAMPLES
from mldcbp.core.image import PlaneIndex
from mldcbp.core.outlines import WORKING_AREA
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import Regions
from mldcbp.core.sections import SIDES
from mldcbp.layers import features_table
from mldcbp.layers.annotated_layer import AnnotatedLayer
from mldcbp.layers.geometry import labels_on, point_pixels, shape_outlines
from mldcbp.layers.open_images import OpenImages
from mldcbp.layers.strokes import MOST_NEW_CLASSES
from mldcbp.project.annotations import Annotation, Kind
from mldcbp.project.jobs import Steps, Task

Place = tuple[PlaneIndex, int]

_NO_CLASS = "There is no class to give yet. Press Add class first."


def region_at(regions: Regions, pixel: np.ndarray) -> Place | None:
    """The region at (*plane, row, column); of overlapping shapes, the smallest."""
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


def place_of(images: OpenImages, shown: AnnotatedLayer, key: int | tuple[int, ...]) -> Place:
    """A label alone means the plane that its shape is on, or else the plane shown."""
    plane = images.plane(shown)
    regions = shown.entry.regions_of_kind(images.project.kind)
    if isinstance(key, tuple):
        given = tuple(map(int, key[:-1]))
        stack = shown.source.shape[:-2]
        if len(given) != len(stack) or not all(
            0 <= n < side for n, side in zip(given, stack, strict=True)
        ):
            raise ValueError(f"{shown.entry.name} has no plane {given}. Give (*plane, label).")
        return given, int(key[-1])
    if regions and regions.are_drawn and 1 <= key <= len(regions.source):
        plane = regions.source[key - 1].plane or plane
    return plane, int(key)


def click(images: OpenImages, world: Any) -> None:
    """Give the region there the current class, or take it away if the region has it."""
    project, shown = images.project, images.current
    if shown is None or (kind := project.kind) is Kind.STROKE:
        return
    _check_view(images, shown)
    units = images.viewer.layers.units
    if kind is Kind.IMAGE:
        seen = [images.get(layer) for layer in reversed(images.main_layers()) if layer.visible]
        if (shown := next((one for one in seen if _is_inside(one, world, units)), None)) is None:
            return
        shown = images.choose(shown.source.layer, None, kind)
    images.sync(shown, verify=False)
    entry = shown.entry
    pixel = np.round(shown.source.pixel_at(world, units)).astype(int)
    *plane, row, column = pixel.tolist()
    regions = entry.regions_of_kind(kind)
    place = regions and region_at(regions, pixel)
    under = [
        a for a in entry.detached() if a.plane == tuple(plane) and a.outline.contains(row, column)
    ]
    if place and project.classes.current is None:
        raise ValueError(_NO_CLASS)
    with project.step():
        project.exchange(entry, under if kind is Kind.REGION else [])
        if place and project.classes.current:
            value = project.classes.current.value
            has_it = entry.class_values(kind, place[0]).get(place[1]) == value
            project.annotate(entry, kind, {place: None if has_it else value})


def box(images: OpenImages, corner: Any, opposite: Any) -> int:
    """Give the current class to the regions of the plane shown whose middles lie in a box."""
    project, shown = images.project, images.current
    if shown is None or project.kind is not Kind.REGION:
        return 0
    _check_view(images, shown)
    images.sync(shown, verify=False)
    if (regions := shown.entry.regions) is None:
        return 0
    if project.classes.current is None:
        raise ValueError(_NO_CLASS)
    # All four corners, since the image may be turned on the canvas.
    corners = np.array([corner, corner, opposite, opposite], float)
    corners[[1, 3], -1] = opposite[-1], corner[-1]
    outline = [shown.source.pixel_at(at, images.viewer.layers.units)[-2:] for at in corners]
    plane = images.plane(shown)
    extents = regions.sections(plane).extents
    top, left, bottom, right = (extents[side] for side in SIDES)
    middles = np.column_stack([top + bottom - 1, left + right - 1]) / 2
    labels = extents["label"][points_in_poly(middles, outline) & (extents["area"] > 0)].tolist()
    if (total := project.example_counts().total() + len(labels)) > MAX_EXAMPLES:
        raise ValueError(
            f"That would make {total:,} examples, and the limit is {MAX_EXAMPLES:,}. Drag a "
            "smaller box."
        )
    values = {(plane, label): project.classes.current.value for label in labels}
    project.annotate(shown.entry, Kind.REGION, values)
    return len(labels)


def take_classes(images: OpenImages, shown: AnnotatedLayer, layer: Layer) -> Steps[int]:
    """From points or paint on regions, or from shapes as strokes. Returns how many."""
    project = images.project
    entry = shown.entry
    kind = project.kind
    regions = entry.regions_of_kind(kind)
    names = {}
    if kind is Kind.STROKE and isinstance(layer, Shapes):
        return _take_strokes(images, shown, layer)
    if regions is None or not isinstance(layer, Points | Labels):
        raise TypeError(f"Classes come from a Points or a Labels layer, not from {layer!r}.")
    found: dict[Place, Any]
    if isinstance(layer, Points):
        pixels = point_pixels(layer, shown.source, images.plane(shown))
        places = (region_at(regions, pixel) for pixel in pixels)
        found = {p: name for p, name in zip(places, _names(images, layer), strict=True) if p}
    else:
        paint = np.broadcast_to(labels_on(layer, shown.source), regions.shape)
        found = yield Task("Reading the paint", lambda progress: _painted(regions, paint, progress))
        names = features_table.value_names(layer)
        new = set(found.values()) - {*project.classes.names(), *names}
        if len(new) > MOST_NEW_CLASSES or (
            len(new) > 2 and len(set(found.values())) == len(found) > 3
        ):
            raise ValueError(
                f"{layer.name!r} has another value on each region, like a segmentation. Take "
                "classes from a layer with one value for each class, or add the classes first."
            )
    if not found:
        raise ValueError(
            f"Nothing in {layer.name!r} lies on a region. Mark some regions in it first."
        )
    if entry.regions_of_kind(kind) is not regions and kind is Kind.REGION:
        raise ValueError("The regions changed meanwhile. Take the classes again.")
    with project.step():
        classes = project.objects.classes
        choose = classes.named if isinstance(layer, Points) else classes.valued
        chosen = {
            given: classes.named(names[given], given) if given in names else choose(given)
            for given in (sorted(set(found.values())) if names else dict.fromkeys(found.values()))
        }
        project.annotate(entry, kind, {place: chosen[n].value for place, n in found.items()})
    return len(found)


def _check_view(images: OpenImages, shown: AnnotatedLayer) -> None:
    if images.viewer.dims.ndisplay != 2:
        raise ValueError("Regions are annotated in the 2D view. Switch to it first.")
    shown.source.check_view(images.viewer)


def _is_inside(shown: AnnotatedLayer, world: Any, units: Any) -> bool:
    pixel = np.round(shown.source.pixel_at(world, units))
    return bool(((pixel >= 0) & (pixel < shown.source.shape)).all())


def _names(images: OpenImages, layer: Points | Shapes) -> list[str]:
    current = images.project.classes.current
    given = layer.features.get("class", pd.Series("", range(len(layer.data)))).fillna("")
    names = [str(name) or (current.name if current else "") for name in given]
    if "" in names:
        raise ValueError(f'Not all of {layer.name!r} has a "class". Add a class to give the rest.')
    return names


def _take_strokes(images: OpenImages, shown: AnnotatedLayer, layer: Shapes) -> int:
    """Where some shapes have a class, the others are passed over."""
    project = images.project
    outlines = shape_outlines(layer, shown.source)
    names = features_table.listed_classes(layer) or dict(enumerate(_names(images, layer), 1))
    with project.step():
        strokes = [
            Annotation(
                Kind.STROKE,
                replace(o, plane=o.plane or images.plane(shown)),
                project.classes.named(name).value,
            )
            for number, name in names.items()
            if len((o := outlines[number - 1]).rings) and name != WORKING_AREA
        ]
        project.exchange(shown.entry, [], strokes)
    return len(strokes)


def _painted(regions: Regions, paint: Any, progress: Progress | None) -> dict[Place, int]:
    """The value that covers most of the paint on each region."""
    found = {}
    for index in np.ndindex(*regions.shape[:-2]):
        if not (painted := paint[index]).any():
            continue
        sections = regions.sections(index, progress)
        for row, label in enumerate(sections.extents["label"].tolist()):
            box = sections.box(row)
            mask = sections.mask(row, box)
            inside = np.asarray(painted[box] if mask is None else painted[box] * mask)
            if inside.any():
                values, counts = np.unique(inside[inside != 0], return_counts=True)
                found[index, label] = int(values[counts.argmax()])
    return found
