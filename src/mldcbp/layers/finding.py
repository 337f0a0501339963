"""Finding the objects of an image in the viewer, and previewing them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Labels

from mldcbp.batch.source import OwnRegions, RegionSource, RunLengths, origin_of
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import Regions
from mldcbp.core.tiles import cut
from mldcbp.layers import appearance, navigation, opening
from mldcbp.layers.binding import OpenImages, ShownImage
from mldcbp.layers.display import Display
from mldcbp.layers.result_layers import outline
from mldcbp.project.jobs import Steps, Work
from mldcbp.segmentation.finder import ObjectFinder

#: In the metadata of the layer of objects: how many were found.
COUNT = "mldcbp_count"
#: And the `unique_id` of the layer of regions in which they were looked for, if any.
WITHIN = "mldcbp_within"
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
        share = _share_covered(Regions.of(within, image))
        origin = f"{origin_of(finder)}, inside regions that cover {100 * share:.6g}% of the image"
        return labels, OwnRegions(runs, origin, searched_share=share), int(runs.labels.max())

    labels, source, count = yield Work("Finding objects", work)
    with images.project.changing():
        images.project.use_finder(finder)
        end_preview(display, shown)
        if not display.shows(shown.source):
            return None
        layer = opening.show_objects(images, shown, labels, source)
    layer.metadata[COUNT] = count
    return layer


def preview(
    images: OpenImages, display: Display, shown: ShownImage, options: dict[str, Any]
) -> Steps[Labels | None]:
    """Outline the objects that some options would find in the part in view."""
    images.sync(shown, verify=False)
    image = shown.picture
    plane = images.plane(shown)
    assert image is not None
    corners = navigation.part_in_view(images, shown)

    def work(_: Progress | None) -> tuple[np.ndarray, np.ndarray]:
        finder = ObjectFinder.estimate(image, **options)
        least = _LEAST_PREVIEW_DIAMETERS * (finder.diameter or 0)
        shape = np.array(image.shape[-2:])
        sides = np.maximum(np.minimum(corners[1] - corners[0], _PREVIEW_SIDE), max(least, 64))
        start = (corners.mean(axis=0) - sides / 2).clip(0, np.maximum(shape - sides, 0)).astype(int)
        box = map(slice, start, (start + sides).astype(int))
        axes = image.axes[:-2]
        frame = [slice(None) if axis == "Z" else at for axis, at in zip(axes, plane, strict=True)]
        part = replace(
            image, data=image.data[*frame, :, *box], plane_axes="Z" if "Z" in axes else ""
        )
        labels = finder.find(part)
        return (labels[plane[axes.index("Z")]] if "Z" in axes else labels), start

    labels, start = yield Work("Previewing", work)
    if not display.shows(shown.source):
        return None
    if shown.regions is not None and opening.origin_is_found(shown):
        shown.regions.visible = False
    planes = np.zeros((*image.shape[:-2], *labels.shape), labels.dtype)
    planes[plane] = labels
    style: dict[str, Any] = {"name": "preview"} | appearance.outline_style(shown.source.layer)
    layer = display.layers.show(
        shown.source, "preview", planes, part_of=(image.shape, start), **style
    )
    outline(layer, 1)
    return layer


def _share_covered(regions: Regions) -> float:
    covered = 0
    for plane in np.ndindex(*regions.shape[:-2]):
        sections = regions.sections(plane)
        for tile in cut(sections.shape, 0):
            if len(sections.near(tile.box)):
                labels = np.asarray(sections.raster(tile.box, np.empty(0, int)))
                covered += int(np.count_nonzero(labels))
    return covered / math.prod(regions.shape)


def is_previewing(display: Display, shown: ShownImage) -> bool:
    return display.layers.get((shown.source.layer, "preview")) is not None


def end_preview(display: Display, shown: ShownImage) -> None:
    if is_previewing(display, shown) and shown.regions is not None:
        shown.regions.visible = True
    display.layers.remove((shown.source.layer, "preview"))
