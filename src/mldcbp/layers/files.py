"""Images from files as layers: those of a project, of a folder and of a data set."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Layer, Shapes
from napari.utils.colormaps import CyclicLabelColormap

from mldcbp.core.atomic import PathLike
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.datasets.dataset import Dataset
from mldcbp.datasets.names import stem_of
from mldcbp.layers import reader
from mldcbp.layers.annotated_layer import ORIGIN, AnnotatedLayer, checksum_of
from mldcbp.layers.display import Display
from mldcbp.layers.geometry import shapes_layer
from mldcbp.layers.layer_image import LayerImage
from mldcbp.layers.open_images import OpenImages, read_as_before
from mldcbp.layers.strokes import new_strokes_layer
from mldcbp.layers.warm_up import warm_up_shapes
from mldcbp.project.annotations import Kind
from mldcbp.project.entry import ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.storage import hold

_FOR_REVIEW = "mldcbp_review"


def open_entry(images: OpenImages, display: Display, entry: ImageEntry) -> Steps[AnnotatedLayer]:
    """Add the layers of a closed image, with its regions or strokes, and choose it."""
    with suppress(ValueError):  # if the finder does not suit it, it opens without objects
        yield from hold(images.project, entry)
    yield from hold(images.project, entry, find=False)
    if (content := entry.content).regions is not None and content.regions.are_drawn:
        yield from warm_up_shapes(display)
    if (shown := images.showing(entry)) is None:
        assert content.image is not None
        with display.paused():
            name, files = stem_of(Path(entry.name).name), content.files
            found = reader.image_layer_data(
                content.image, name, next(iter(files.paths), None), files.series
            )
            layers = [images.viewer.add_layer(reader.as_layer(data)) for data in found]
            layers[0].metadata["file"] = entry.name
            source = read_as_before(LayerImage(layers[0], None, layers[1:]), entry)
            source.undecided = False
            shown = images.show(source, entry)
            shown.take_as_read()
            add_own_layers(images, shown)
    return images.choose(shown.source.layer, shown.layer, entry.kind)


def add_own_layers(images: OpenImages, shown: AnnotatedLayer, *, labels: bool = True) -> None:
    """Show the regions and the strokes that an entry has, and that no layer shows."""
    entry, source, content = shown.entry, shown.source, shown.entry.content
    before, name = images.project.current, _stem(shown)
    regions = entry.stored_regions if content.regions is None else content.regions.source
    kind, layer = entry.kind, None
    if shown.regions is None and isinstance(regions, list):
        layer = shapes_layer(
            [replace(o, class_name="") if entry.annotations else o for o in regions],
            source,
            f"{name} regions",
        )
    elif shown.regions is None and regions is not None and labels:
        layer = labels_layer(
            shown, regions, f"{name} objects", content.files.regions, by_finder=content.by_finder
        )
    if layer is not None:
        images.choose(source.layer, images.viewer.add_layer(layer), Kind.REGION)
    if shown.strokes is None and entry.of_kind(Kind.STROKE):
        images.choose(source.layer, images.viewer.add_layer(new_strokes_layer(source)), Kind.STROKE)
    images.project.current, entry.kind = before or entry, kind


def labels_layer(
    shown: AnnotatedLayer, labels: Any, name: str, path: Path | None, *, by_finder: bool
) -> Layer:
    """A segmentation that remembers where it is from, until it is edited."""
    data = shown.source.to_layer(labels.copy())
    # napari's own colours are dim, and would be taken for classes.
    ink = "black" if shown.source.layer.rgb else "white"
    style = {"name": name, "opacity": 1, "colormap": CyclicLabelColormap([ink] * 2)}
    layer = reader.as_layer((data, style | shown.source.placement(), "labels"))
    layer.metadata[ORIGIN] = checksum_of(layer), path, by_finder
    return layer


def was_found(layer: Layer | None) -> bool:
    """Whether the finder made a layer, which may have been edited since."""
    return layer is not None and layer.metadata.get(ORIGIN, (None, None, False))[2]


def show_objects(
    images: OpenImages, shown: AnnotatedLayer, labels: Any, *, by_finder: bool
) -> Layer:
    """Add and choose objects, in the place of any that were found before and not edited since."""
    if shown.entry.content.by_finder and shown.regions is not None:
        images.viewer.layers.remove(shown.regions)
    layer = labels_layer(shown, labels, f"{_stem(shown)} objects", None, by_finder=by_finder)
    images.choose(shown.source.layer, images.viewer.add_layer(layer), Kind.REGION)
    return layer


def _stem(shown: AnnotatedLayer) -> str:
    source = shown.source
    return stem_of(Path(shown.entry.name).name) if source.companions else str(source.layer.name)


def close_layers(images: OpenImages, display: Display, shown: AnnotatedLayer) -> None:
    shared = {
        layer for other in images if other is not shown for layer in (other.regions, other.strokes)
    }
    own = [
        layer
        for layer in (shown.regions, shown.strokes)
        if layer is not None and layer not in shared
    ]
    # As one batch, since napari collects garbage after each removal, which takes 0.3 s.
    with display.paused(), images.viewer.layers.batched_update():
        for layer in [*display.layers.on(shown.source.layer), *shown.source.layers, *own]:
            images.viewer.layers.remove(layer)


def open_regions(
    images: OpenImages, display: Display, source: LayerImage, path: PathLike
) -> Steps[Shapes]:
    """An ImageJ or QuPath file as shapes that lie on the image."""
    outlines = yield Task(
        "Reading regions", lambda _: reader.read_outlines(path, source.layer, source.axes)
    )
    yield from warm_up_shapes(display)
    return images.viewer.add_layer(shapes_layer(outlines, source, Path(path).stem))


def lay_out(
    images: OpenImages,
    display: Display,
    dataset: Dataset,
    chosen: Sequence[int],
    *,
    with_classes: bool,
) -> Steps[list[ImageLayer]]:
    """Lay images of a data set side by side, in the place of any opened just to look at."""
    if len(chosen) > reader.MOST_LAYERS:
        raise ValueError(
            f"That is {len(chosen)} images, and the limit is {reader.MOST_LAYERS}. Open fewer."
        )

    def read(progress: Progress | None) -> list[Any]:
        return list(run_jobs(dataset.images.image, zip(chosen), len(chosen), progress))

    pictures = yield Task("Opening images", read)
    if with_classes:
        yield from warm_up_shapes(display)
    viewer, firsts = images.viewer, []
    for layer in images.user_layers(ImageLayer):
        if _FOR_REVIEW in layer.metadata:
            viewer.layers.remove(layer)
    top = viewer.layers.extent.world[1, -2] if len(viewer.layers) else 0
    pitch = 1.05 * np.max([np.multiply(p.shape[-2:], p.pixel_size or 1) for p in pictures], axis=0)
    across = int(np.ceil(np.sqrt(len(pictures))))
    with display.paused():
        for place, (number, picture) in enumerate(zip(chosen, pictures, strict=True)):
            name, kind = dataset.names[number], str(dataset.classes[number])
            corner = pitch * divmod(place, across) + (top and top + pitch[0] / 10, 0)
            layers = []
            for data, arguments, _ in reader.image_layer_data(picture, name, dataset.paths[number]):
                arguments["metadata"] |= {"file": name} | (
                    {} if with_classes else {_FOR_REVIEW: True}
                )
                arguments["translate"][-2:] = corner.tolist()
                layers.append(viewer.add_image(data, **arguments))
            firsts.append(layers[0])
            if with_classes:
                layers[0].metadata["class"] = kind
                shown = images.get(layers[0])
                shown.entry.group = "" if dataset.groups is None else str(dataset.groups[number])
                images.sync(shown)
            yield Task("Opening images", lambda _: None)  # lets the window breathe
    viewer.fit_to_view(layers=[layer for layer in firsts if layer in viewer.layers])
    return firsts
