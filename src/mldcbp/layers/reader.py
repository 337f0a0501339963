"""napari's reader: files as layers, with their axes, channels, calibration and classes."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Shapes
from napari.utils.notifications import show_info
from napari.viewer import current_viewer
from napari_builtins.io import magic_imread

from mldcbp.batch.source import ImageSource, Reading
from mldcbp.core import look
from mldcbp.core.atomic import PathLike
from mldcbp.core.image import UNNAMED, Image, is_lazy
from mldcbp.core.labels import label_objects
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import Outline, split_parents
from mldcbp.io.images.reading import (
    ImageFile,
    is_image_file,
    list_labels,
    list_series,
    read_image,
    read_label_file,
)
from mldcbp.io.images.stored import AmbiguousAxesError
from mldcbp.io.rois.reading import is_roi_file, read_rois
from mldcbp.layers import appearance
from mldcbp.layers.geometry import shapes_layer
from mldcbp.layers.layer_image import LayerImage

LayerData = tuple[Any, dict[str, Any], str]

#: napari slows down with every layer, so no further series is opened beyond so many.
MOST_LAYERS = 60

_TO_OUTLINE = "mldcbp_to_outline"
_LABELS_NAME = re.compile(r"(^|[-_. ])(labels?|masks?|seg|segmentation)$", re.I)
# napari's own reader takes these for labels.
_LABEL_TYPES = {np.dtype(name) for name in ("bool", "int32", "uint32", "int64", "uint64")}


def get_reader(path: str | list[str]) -> Callable[[Any], list[LayerData]] | None:
    """Give napari the function that reads a path, or None."""
    if isinstance(path, list) or "://" in path:
        return _read_stack
    if is_roi_file(path):
        return _read_regions
    return _read_file if is_image_file(path) else _read_stack if Path(path).is_dir() else None


def layer_data(file: ImageFile, axes: str | None = None) -> list[LayerData]:
    """Make a layer for each channel, or one for an RGB image or for labels."""
    image = file.image
    name = f"{_stem(file.path)} {file.series}".strip()
    levels = [image.data, *image.coarser_levels]
    if file.class_names is not None and image.channels == 1:
        labels = [level[..., 0, :, :] for level in levels]
        arguments = _placement(image, labels[0].ndim, len(labels)) | {"name": name, "metadata": {}}
        if file.class_names:
            # Not "class", or each value would be taken for an annotated object.
            names = {"index": list(file.class_names), "name": list(file.class_names.values())}
            arguments["features"] = names
        return [(labels if len(labels) > 1 else labels[0], arguments, "labels")]

    source = ImageSource(name, (file.path,), file.series, Reading(axes))
    return image_layer_data(image, name, source)


def image_layer_data(image: Image, name: str, source: ImageSource) -> list[LayerData]:
    """Show an image's channels as a composite, or as one RGB layer."""
    levels = [image.data, *image.coarser_levels]
    count = 1 if image.rgb else image.channels
    noted = {
        "series": source.series,
        "axes": source.reading.axes,
        "channels": count,
        "time_step": image.time_step,
        "token": uuid4().hex,
    }
    layers = []
    labels = image.channel_labels
    colours = look.colour_names(labels)
    shown = look.shown_at_first(labels)
    for channel in range(count):
        pyramid = [np.moveaxis(a, -3, -1) if image.rgb else a[..., channel, :, :] for a in levels]
        about_channel = {
            "path": str(source.paths[channel % len(source.paths)]),
            "shape": pyramid[0].shape,
            "channel": channel,
            "channel_name": image.channel_names[channel] if image.channel_names else "",
        }
        arguments = _placement(image, len(image.shape), len(pyramid))
        arguments |= {"name": name, "rgb": image.rgb, "metadata": {"mldcbp": noted | about_channel}}
        if UNNAMED in image.axes:
            arguments["metadata"]["axes_unknown"] = True
        if len(pyramid) > 1:  # napari would keep a slide's tiles in up to a quarter of the memory
            arguments["cache"] = False
        if count > 1:
            arguments |= {
                "name": f"{name} {labels[channel]}",
                "colormap": colours[channel],
                "blending": "additive",
                "visible": channel in shown,
            }
        if count > 1 and not is_lazy(pyramid[-1]):
            arguments |= appearance.stretch(pyramid[-1])
        layers.append((pyramid if len(pyramid) > 1 else pyramid[0], arguments, "image"))
    return layers


def read_outlines(path: PathLike, source: LayerImage) -> list[Outline]:
    """Read a ROI file's regions for an image.

    A shape lies on one plane or on all, so a region that lies on some comes once for each.
    """
    layer = source.layer
    *stack, rows, columns = source.shape
    labels = [layer.axis_labels[axis].upper() for axis in source.axes[:-2]]
    # ImageJ gives the unnamed axes of a stack these meanings.
    letters = "".join(labels) if set(labels) <= set("RTZ") else "RTZ"[-len(stack) :]
    channels = layer.metadata.get("mldcbp", {}).get("channels", 1)
    blank = np.broadcast_to(0, (*stack, channels, rows, columns))
    outlines = read_rois(path, Image(blank, plane_axes=letters.rjust(len(stack), UNNAMED)))
    if not any(len(outline.rings) for outline in outlines):
        raise Refusal(f"{Path(path).name} holds only points or lines. Regions need an area.")
    if not any(outline.plane for outline in outlines):
        return outlines
    return [replace(one, plane=plane) for one in outlines for plane in one.planes(stack)]


def outline_layers(outlines: list[Outline], source: LayerImage, name: str) -> list[Shapes]:
    """Make a layer of the objects, after one of any annotations that they lie in."""
    objects, parents = split_parents(outlines)
    parts = {f"{name} annotations": parents, name: objects}
    return [shapes_layer(part, source, title) for title, part in parts.items() if part]


def _placement(image: Image, ndim: int, levels: int) -> dict[str, Any]:
    steps = dict(zip("ZYX", (image.z_spacing, *(image.pixel_size or (None, None))), strict=True))
    starts = dict(zip("ZYX", image.origin, strict=True))
    axes = image.axes[-ndim:]
    return {
        "axis_labels": tuple(axes),
        "scale": [steps.get(axis) or 1.0 for axis in axes],
        "translate": [starts[axis] if steps.get(axis) else 0.0 for axis in axes],
        "units": ["um" if steps.get(axis) else "pixel" for axis in axes],
        "multiscale": levels > 1,
    }


def _stem(path: PathLike) -> str:
    return re.sub(r"\.ome$", "", Path(path).stem, flags=re.I)


def _read_file(path: str) -> list[LayerData]:
    names = list_series(path) or [""]
    layers: list[LayerData] = []
    for number, series in enumerate(names):
        if len(layers) >= MOST_LAYERS:
            show_info(
                f"Opened the first {number} of the {len(names)} images in {Path(path).name}. "
                "Use the Folders widget to classify them all."
            )
            break
        # The series of a file would otherwise cover each other.
        shown = {"visible": False} if number else {}
        layers += [
            (data, options | shown, kind) for data, options, kind in _series_layers(path, series)
        ]
    return _outlined(layers)


def _outlined(layers: list[LayerData]) -> list[LayerData]:
    """Have labels drawn as outlines once they are added.

    napari has no argument for that, and would ignore the user's own for a finished layer.
    """
    for _, arguments, kind in layers:
        if kind == "labels":
            arguments["metadata"][_TO_OUTLINE] = True
    if viewer := current_viewer():
        viewer.layers.events.inserted.connect(outline_new_labels)
    return layers


def outline_new_labels(event: Any) -> None:
    """Draw a layer that has just been added as outlines, if our reader marked it for that."""
    if event.value.metadata.pop(_TO_OUTLINE, False) and isinstance(event.value, Labels):
        event.value.contour = 1


def _series_layers(path: str, series: str) -> Iterator[LayerData]:
    axes = None
    try:
        file = read_image(path, series=series)
    except AmbiguousAxesError as error:  # the widgets ask
        like_colour = set(error.axes[:-2]) == {UNNAMED} and error.shape[-1] in {3, 4}
        axes = error.axes[1:] + "S" if like_colour else error.axes
        file = read_image(path, series=series, axes=axes)
    is_named_so = _LABELS_NAME.search(_stem(path)) or _LABELS_NAME.match(Path(path).parent.name)
    is_typed_so = file.channel_axis is None and file.data.dtype in _LABEL_TYPES
    if file.class_names is not None:
        file = read_label_file(path, series=series)
    elif is_named_so or is_typed_so:
        with suppress(Refusal):  # a picture of the masks, or an image that is only named so
            file = _as_objects(read_label_file(path, series=series))
    yield from layer_data(file, axes)
    for labels in list_labels(path, series):
        yield from layer_data(replace(read_label_file(labels), series=series))


def _as_objects(file: ImageFile) -> ImageFile:
    if len(file.levels) > 1:  # the levels' pieces would be numbered differently
        return replace(file, class_names={})
    labels, note = label_objects(file.data, axes=file.axes)
    if note:
        show_info(f"{file.path.name}: {note}")
    return replace(file, levels=[labels], class_names={})


def _read_stack(paths: str | list[str]) -> list[LayerData]:
    """Read folders, lists of files and addresses, to the pixels that napari's own reader gives."""
    if isinstance(paths, list) and len(paths) == 1 and (reader := get_reader(paths[0])):
        return reader(paths[0])
    data = magic_imread(paths)
    names = [_stem(path) for path in ([paths] if isinstance(paths, str) else paths)]
    finest = data[0] if isinstance(data, list) else data
    is_named_so = all(map(_LABELS_NAME.search, names)) and finest.dtype.kind in "iu"
    if finest.dtype in _LABEL_TYPES or (is_named_so and finest.shape[-1] > 4):
        return _outlined([(data, {"name": names[0], "metadata": {}}, "labels")])
    return [(data, {"metadata": {"axes_unknown": True} if finest.ndim > 2 else {}}, "image")]


def _read_regions(path: str) -> list[LayerData]:
    """Read ROI files as layers on the topmost image, since their coordinates are pixels."""
    viewer = current_viewer()
    images = [layer for layer in (viewer.layers if viewer else ()) if isinstance(layer, ImageLayer)]
    source = LayerImage.guess(images[-1] if images else ImageLayer(np.zeros((1, 1))))
    outlines = read_outlines(path, source)
    return [
        layer.as_layer_data_tuple() for layer in outline_layers(outlines, source, Path(path).stem)
    ]
