"""Finding the objects of an image in the viewer, and previewing them."""

from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Labels

from mldcbp.core.parallel import Progress
from mldcbp.core.schema import IN_REGIONS
from mldcbp.datasets.own_regions import OwnRegions, RunLengths
from mldcbp.datasets.source import RegionSource, origin_of
from mldcbp.layers import appearance, files, navigation
from mldcbp.layers.annotated_layer import AnnotatedLayer
from mldcbp.layers.contours import outline
from mldcbp.layers.display import Display
from mldcbp.layers.open_images import OpenImages
from mldcbp.project.jobs import Steps, Task
from mldcbp.segmentation.finder import ObjectFinder

#: In the metadata of the layer of objects: how many were found.
COUNT = "mldcbp_count"
#: A preview covers the middle of the view, up to this many pixels across.
_PREVIEW_SIDE = 1400
# A threshold needs some background, however closely the user has zoomed in.
_LEAST_PREVIEW_DIAMETERS = 15


def find(
    images: OpenImages, display: Display, shown: AnnotatedLayer, finder: ObjectFinder, within: Any
) -> Steps[Labels | None]:
    """`within` is labels or outlines, or None for all of the image."""
    image = shown.entry.image

    def work(progress: Progress | None) -> tuple[Any, RegionSource, int]:
        labels = finder.find(image, progress, within=within)
        if within is None:
            return labels, finder, int(labels.max())
        runs = RunLengths.of(labels)
        return labels, OwnRegions(runs, origin_of(finder) + IN_REGIONS), int(runs.labels.max())

    labels, source, count = yield Task("Finding objects", work)
    images.project.use_finder(finder)
    end_preview(display, shown)
    if not display.shows(shown.source):
        return None
    layer = files.show_objects(images, shown, labels, source)
    layer.metadata[COUNT] = count
    return layer


def preview(
    images: OpenImages, display: Display, shown: AnnotatedLayer, options: dict[str, Any]
) -> Steps[Labels | None]:
    images.sync(shown, verify=False)
    image, plane = shown.entry.image, images.plane(shown)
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
        part = replace(image, data=image.data[*frame, :, *box], plane_axes="Z" * ("Z" in axes))
        labels = finder.find(part)
        return (labels[plane[axes.index("Z")]] if "Z" in axes else labels), start

    labels, start = yield Task("Previewing", work)
    if not display.shows(shown.source):
        return None
    if shown.regions is not None and files.has_found_objects(shown):
        shown.regions.visible = False
    planes = np.zeros((*image.shape[:-2], *labels.shape), labels.dtype)
    planes[plane] = labels
    style: dict[str, Any] = {"name": "preview"} | appearance.outline_style(shown.source.layer)
    layer = display.layers.show(
        shown.source, "preview", planes, part_of=(image.shape, start), **style
    )
    outline(layer, 1)
    return layer


def is_confined(shown: AnnotatedLayer) -> bool:
    return origin_of(shown.entry.source.regions).endswith(IN_REGIONS)


def end_preview(display: Display, shown: AnnotatedLayer) -> None:
    role = shown.source.layer, "preview"
    if display.layers.get(role) is not None and shown.regions is not None:
        shown.regions.visible = True
    display.layers.remove(role)
