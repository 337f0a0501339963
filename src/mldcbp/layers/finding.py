"""Finding the objects of an image in the viewer, previewing them, and mending them by hand."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from napari.layers import Labels
from skimage.draw import line

from mldcbp.batch.source import OwnRegions, RegionSource, RunLengths, origin_of
from mldcbp.core.image import Image, PlaneIndex
from mldcbp.core.messages import Refusal
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import Regions
from mldcbp.layers import appearance, navigation, opening
from mldcbp.layers.binding import OpenImages, ShownImage
from mldcbp.layers.display import Display
from mldcbp.layers.result_layers import outline
from mldcbp.project import counting
from mldcbp.project.jobs import Steps, Work
from mldcbp.results.compartments import regions_as_map, where_scanned
from mldcbp.segmentation import outlining
from mldcbp.segmentation.finder import ObjectFinder

#: In the metadata of the layer of objects: how many were found.
COUNT = "mldcbp_count"
#: And the `unique_id` of the layer of regions in which they were looked for, if any.
WITHIN = "mldcbp_within"
#: And for each mending by hand, how many steps the project's history had then.
_MENDED = "mldcbp_mended"
#: A preview covers the middle of the view, up to this many pixels across.
_PREVIEW_SIDE = 1400
# A threshold needs some background, however closely the user has zoomed in.
_LEAST_PREVIEW_DIAMETERS = 15


def find(
    images: OpenImages, display: Display, shown: ShownImage, finder: ObjectFinder, within: Any
) -> Steps[Labels | None]:
    """Find and choose an image's objects, `within` some labels or outlines or everywhere."""
    image = shown.picture
    assert image is not None

    def work(progress: Progress | None) -> tuple[Any, RegionSource, int]:
        labels = finder.find(image, progress, within=within)
        if within is None:
            return labels, finder, int(labels.max())
        runs = RunLengths.of(labels)
        share = _share_covered(Regions.of(within, image), image)
        origin = f"{origin_of(finder)}, inside regions that cover {100 * share:.6g}% of the image"
        own = OwnRegions(runs, origin, searched_share=share, searched=OwnRegions.of(within, ""))
        return labels, own, int(runs.labels.max())

    labels, source, count = yield Work("Finding objects", work)
    with images.project.changing():
        images.project.use_finder(finder)
        if is_previewing(display, shown) and shown.regions is not None:
            shown.regions.visible = True
        display.layers.remove((shown.source.layer, "preview"))
        if not display.shows(shown.source):
            return None
        layer = opening.show_objects(images, shown, labels, source)
    layer.metadata[COUNT] = count
    return layer


def find_again(images: OpenImages, display: Display, finder: ObjectFinder) -> Steps[None]:
    """Use another finder, also for the found objects that are on show and have not been edited."""
    images.project.use_finder(finder)
    for shown in sorted(images, key=lambda one: one is images.current):
        if shown.entry.has_found_regions and not shown.entry.has_edited_regions:
            old = shown.entry.source.regions
            within = old.searched.read() if isinstance(old, OwnRegions) and old.searched else None
            yield from find(images, display, shown, finder, within)


def preview(
    images: OpenImages, display: Display, shown: ShownImage, options: dict[str, Any]
) -> Steps[Labels | None]:
    """Outline the objects that some options would find in the part in view."""
    images.sync(shown, verify=False)
    image = shown.picture
    plane = images.plane(shown)
    assert image is not None
    corners = navigation.part_in_view(images, shown)
    finder = yield from counting.choose_finder(images.project.cells, shown.id, options)

    def work(_: Progress | None) -> tuple[np.ndarray, np.ndarray]:
        least = _LEAST_PREVIEW_DIAMETERS * (finder.diameter or 0)
        shape = np.array(image.shape[-2:])
        sides = np.maximum(np.minimum(corners[1] - corners[0], _PREVIEW_SIDE), max(least, 64))
        start = (corners.mean(axis=0) - sides / 2).clip(0, np.maximum(shape - sides, 0)).astype(int)
        box = map(slice, start, (start + sides).astype(int))
        axes = image.axes[:-2]
        frame = [slice(None) if axis == "Z" else at for axis, at in zip(axes, plane, strict=True)]
        data = image.data[*frame, :, *box]
        part = replace(image, data=data, plane_axes="Z" if "Z" in axes else "", coarser_levels=())
        labels = finder.find(part)
        return (labels[plane[axes.index("Z")]] if "Z" in axes else labels), start

    labels, start = yield Work("Previewing", work)
    if not display.shows(shown.source):
        return None
    if shown.regions is not None and shown.entry.has_found_regions:
        shown.regions.visible = False
    planes = np.zeros((*image.shape[:-2], *labels.shape), labels.dtype)
    planes[plane] = labels
    style: dict[str, Any] = {"name": "preview"} | appearance.outline_style(shown.source.layer)
    layer = display.layers.show(
        shown.source, "preview", planes, part_of=(image.shape, start), **style
    )
    outline(layer, 1)
    return layer


def _share_covered(regions: Regions, image: Image) -> float:
    """Measure how much of what was scanned lies in some regions."""
    if regions.are_drawn:
        as_one = Regions.of([replace(one, class_name="all") for one in regions.source], image)
        covered = regions_as_map(as_one, image, {}).labels > 0
    else:
        covered = np.broadcast_to(regions.source, image.shape) != 0
    scanned = where_scanned(np.ones_like(covered), image)
    return float((covered & scanned).sum() / max(scanned.sum(), 1))


def is_previewing(display: Display, shown: ShownImage) -> bool:
    """Say whether a preview of an image's objects is on show."""
    return display.layers.get((shown.source.layer, "preview")) is not None


# Mending by hand


def outline_object(images: OpenImages, shown: ShownImage, pixel: Sequence[int]) -> int:
    """Outline the object at a (*plane, row, column), or remove one that is there.

    Returns the new label, or 0.
    """
    labels = _editable_labels(images, shown)
    image = shown.picture
    assert image is not None
    if len(pixel) != labels.ndim or not all(
        0 <= n < m for n, m in zip(pixel, labels.shape, strict=True)
    ):
        raise Refusal(f"{tuple(pixel)} lies outside the image, whose shape is {labels.shape}.")
    plane = tuple(pixel[:-2])
    if old := labels[*pixel]:
        _paint(images, shown, _pixels_of(shown, plane, [old]), 0)
        return 0
    diameter = _typical_diameter(shown, plane)
    start, box = _around(np.array([pixel[-2:]]), diameter)
    finder = images.project.document.collection.finder
    channels = finder.channels_of(image) if finder and shown.entry.has_found_regions else image.data
    window = np.asanyarray(channels[*plane, :, *box])
    inside = outlining.outline_at(window, labels[*plane, *box] > 0, pixel[-2:] - start, diameter)
    label = int(labels.max()) + 1
    if label > np.iinfo(labels.dtype).max:
        raise Refusal("The layer has no label left. Convert it to int32 in its context menu.")
    _paint(images, shown, _placed(inside, plane, start), label)
    return label


def join_objects(images: OpenImages, shown: ShownImage, path: np.ndarray) -> int:
    """Join the objects that a path of (*plane, row, column) crosses, and return their label."""
    labels = _editable_labels(images, shown)
    path = path.clip(0, np.subtract(labels.shape, 1))
    plane = tuple(path[0, :-2].tolist())
    legs = pairwise([*path[:, -2:], path[-1, -2:]])
    points = np.hstack([line(*one, *other) for one, other in legs]).T
    crossed = labels[*plane, *points.T]
    if len(pieces := np.unique(crossed[crossed > 0])) < 2:
        raise Refusal("To join pieces, drag from one of them across the others.")
    first, last = np.flatnonzero(crossed)[[0, -1]]
    own = _pixels_of(shown, plane, pieces)
    diameter = _typical_diameter(shown, plane)
    start, box = _around(np.vstack([own[:, -2:], points[first:last]]), diameter)
    window = labels[*plane, *box]
    trail = np.zeros(window.shape, bool)
    trail[*(points[first:last] - start).T] = True
    gaps = outlining.bridge(np.isin(window, pieces), trail, diameter) & (window == 0)
    _paint(images, shown, np.vstack([own, _placed(gaps, plane, start)]), crossed[first])
    return int(crossed[first])


def can_mend(shown: ShownImage) -> bool:
    """Say whether an image's objects can be edited."""
    labels = shown.regions.data if isinstance(shown.regions, Labels) else None
    return isinstance(labels, np.ndarray) and labels.shape == shown.source.shape


def was_mended_last(images: OpenImages) -> bool:
    """Say whether the latest step was to mend the chosen image's objects."""
    layer = images.current and images.current.regions
    return bool(layer and layer.metadata.get(_MENDED, [-1])[-1] >= len(images.project.history))


def undo_mending(layer: Any) -> None:
    """Take back the latest mending of a layer."""
    layer.metadata[_MENDED].pop()
    layer.undo()


def _editable_labels(images: OpenImages, shown: ShownImage) -> Any:
    images.sync(shown, verify=False)
    if shown.regions is None or not can_mend(shown):
        raise Refusal(
            "Objects are mended in a Labels layer of the image's own shape that is in memory. "
            "Press Find cells. On a whole slide, let the finder learn under Check > Recount."
        )
    return shown.regions.data


def _typical_diameter(shown: ShownImage, plane: PlaneIndex) -> float:
    assert shown.objects is not None
    if not len(areas := shown.objects.sections(plane).extents["area"]):
        raise Refusal("There is no object here to take a size from. Paint the first one.")
    return max(math.sqrt(4 / math.pi * np.median(areas)), 4)


def _around(points: np.ndarray, margin: float) -> tuple[np.ndarray, tuple[slice, ...]]:
    """Give the first corner of a box around some points, and that box."""
    start = np.maximum(points.min(axis=0) - math.ceil(margin), 0)
    return start, tuple(map(slice, start, points.max(axis=0) + math.ceil(margin) + 1))


def _placed(mask: np.ndarray, plane: PlaneIndex, start: np.ndarray) -> np.ndarray:
    """List the (*plane, row, column) of a mask that begins at some corner."""
    return np.argwhere(mask[(None,) * len(plane)]) + np.r_[plane, start].astype(int)


def _pixels_of(shown: ShownImage, plane: PlaneIndex, labels: Any) -> np.ndarray:
    """List the pixels of some objects, on all the planes that they span."""
    regions = shown.objects
    assert regions is not None
    masks = ((at, np.isin(regions.source[at], labels)) for at in regions.frame_of(plane))
    return np.vstack([_placed(mask, at, np.zeros(2)) for at, mask in masks])


def _paint(images: OpenImages, shown: ShownImage, pixels: np.ndarray, label: int) -> None:
    layer: Any = shown.regions
    layer.data_setitem(tuple(pixels.T), label)
    layer.metadata.setdefault(_MENDED, [-1]).append(len(images.project.history))
    images.sync(shown)
