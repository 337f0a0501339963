"""Files and data sets as layers, with their axes, pixel sizes and classes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Shapes
from napari.viewer import current_viewer

from mldcbp.core.atomic import PathLike
from mldcbp.core.outlines import Outline
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.datasets.dataset import Dataset
from mldcbp.io.images.reading import AmbiguousAxesError, ImageFile, is_image_file, read_image
from mldcbp.io.regions.reading import is_roi_file, read_rois
from mldcbp.layers.geometry import shapes_layer
from mldcbp.layers.preparing import prepare_shapes
from mldcbp.layers.source import Source
from mldcbp.layers.state import State
from mldcbp.layers.steps import Steps, Task

LayerData = tuple[Any, dict[str, Any], str]

#: napari slows down with every layer.
MAX_OPENED = 60

_FOR_REVIEW = "mldcbp_review"


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """napari's entry point."""
    if isinstance(path, list):
        return None
    return _read_regions if is_roi_file(path) else _read_pixels if is_image_file(path) else None


def open_regions(state: State, source: Source, path: PathLike) -> Steps[Shapes]:
    """An ImageJ or QuPath file as shapes that lie on the image."""
    outlines = yield Task("Reading regions", lambda _: _read_outlines(path, source))
    yield from prepare_shapes(state)
    return state.viewer.add_layer(shapes_layer(outlines, source, Path(path).stem))


def open_images(
    state: State, dataset: Dataset, chosen: Sequence[int], *, with_classes: bool
) -> Steps[list[ImageLayer]]:
    """Lay images of a data set side by side, in the place of any opened just to look at."""
    if len(chosen) > MAX_OPENED:
        raise ValueError(
            f"That is {len(chosen)} images, and the limit is {MAX_OPENED}. Open fewer."
        )

    def read(progress: Progress | None) -> list[ImageFile]:
        jobs = [(dataset.paths[number],) for number in chosen]
        return list(
            run_jobs(
                lambda path: read_image(path, axes=dataset.images.axes), jobs, len(jobs), progress
            )
        )

    files = yield Task("Opening images", read)
    if with_classes:
        yield from prepare_shapes(state)
    viewer, layers = state.viewer, []
    for layer in state.user_layers(ImageLayer):
        if _FOR_REVIEW in layer.metadata:
            viewer.layers.remove(layer)
    top = viewer.layers.extent.world[1, -2] if len(viewer.layers) else 0
    pitch = 1.05 * np.max(
        [np.multiply(f.image.shape[-2:], f.pixel_size or 1) for f in files], axis=0
    )
    across = int(np.ceil(np.sqrt(len(files))))
    with state.frames_paused():
        for place, (number, file) in enumerate(zip(chosen, files, strict=True)):
            data, arguments, _ = layer_data(file)
            name, kind = dataset.names[number], str(dataset.classes[number])
            role = {"class": kind} if with_classes else {_FOR_REVIEW: True}
            arguments["metadata"] |= {"file": name, **role}
            corner = pitch * divmod(place, across) + (top and top + pitch[0] / 10, 0)
            translate = [0] * (len(arguments["scale"]) - 2) + corner.tolist()
            layers.append(
                viewer.add_image(data, **arguments | {"name": name, "translate": translate})
            )
            if dataset.groups is not None:
                state.source(layers[-1]).group = str(dataset.groups[number])
            yield Task("Opening images", lambda _: None)  # lets the window breathe
    state.adopt_classed_images()
    viewer.fit_to_view(layers=[layer for layer in layers if layer in viewer.layers])
    state.changed.emit()
    return layers


def layer_data(file: ImageFile) -> LayerData:
    axes = file.axes.removesuffix("S")
    arguments: dict[str, Any] = {
        "name": file.path.name.split(".")[0],
        "axis_labels": tuple(axes),
        "multiscale": len(file.levels) > 1,
        "scale": [1.0] * (len(axes) - 2) + list(file.pixel_size or (1.0, 1.0)),
        "metadata": {},
    }
    if file.pixel_size:
        arguments["units"] = ["pixel"] * (len(axes) - 2) + ["um", "um"]
    data = file.levels if arguments["multiscale"] else file.data
    if file.class_names is None or file.data.dtype.kind == "f":
        return data, arguments | {"rgb": file.rgb}, "image"
    # Not "class", or each value would be taken for an annotated object.
    features = {"index": list(file.class_names), "name": list(file.class_names.values())}
    return data, arguments | {"features": features}, "labels"


def _read_pixels(path: str) -> list[LayerData]:
    try:
        return [layer_data(read_image(path))]
    except AmbiguousAxesError as error:  # the widgets ask
        data, arguments, kind = layer_data(
            read_image(path, axes=_plane_letters(error.shape) + "YX")
        )
        del arguments["axis_labels"]
        return [(data, arguments | {"metadata": {"axes_unknown": True}}, kind)]


def _read_regions(path: str) -> list[LayerData]:
    """Their coordinates are pixels, so they take the place of the topmost image."""
    viewer, name = current_viewer(), Path(path).stem
    images = [layer for layer in (viewer.layers if viewer else ()) if isinstance(layer, ImageLayer)]
    source = Source.guess(images[-1] if images else ImageLayer(np.zeros((1, 1))))
    return [shapes_layer(_read_outlines(path, source), source, name).as_layer_data_tuple()]


def _read_outlines(path: PathLike, source: Source) -> list[Outline]:
    planes = "".join(source.layer.axis_labels[axis] for axis in source.axes[:-2]).upper()
    if len(planes) != len(source.shape) - 2 or not planes.isalpha():
        planes = _plane_letters(source.shape)
    described = ImageFile(Path(source.file), [np.broadcast_to(0, source.shape)], f"{planes}YX")
    outlines = read_rois(path, described)
    if not any(len(outline.rings) for outline in outlines):
        raise ValueError(f"{Path(path).name} holds only points or lines. Regions need an area.")
    return outlines


def _plane_letters(shape: Sequence[int]) -> str:
    return "RTZ"[5 - len(shape) :]
