"""Images from files as layers: those of a project, of a folder and of a data set."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer, Shapes

from mldcbp.core.atomic import PathLike
from mldcbp.core.image import Image, is_lazy
from mldcbp.core.messages import naming
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.schema import FOUND
from mldcbp.datasets.dataset import Dataset
from mldcbp.datasets.names import stem_of
from mldcbp.datasets.own_regions import OwnRegions
from mldcbp.datasets.source import Content, RegionSource, origin_of
from mldcbp.layers import appearance, reader, reuse
from mldcbp.layers.annotated_layer import ORIGIN, AnnotatedLayer, Origin, checksum_of
from mldcbp.layers.contours import outline
from mldcbp.layers.display import Display
from mldcbp.layers.geometry import shapes_layer
from mldcbp.layers.layer_image import LayerImage
from mldcbp.layers.open_images import OpenImages
from mldcbp.layers.result_layers import pyramid
from mldcbp.layers.strokes import new_strokes_layer
from mldcbp.layers.warm_up import warm_up_shapes
from mldcbp.project import folders, prediction
from mldcbp.project.annotations import Kind
from mldcbp.project.entry import ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.project import Project

_FOR_REVIEW = "mldcbp_review"
_MOST_BYTES_AHEAD = 2**26
_MOST_PIXELS_CHECKED = 2**23


def read_entry(project: Project, entry: ImageEntry) -> Steps[tuple[Image, Content] | None]:
    """What the layers of a closed image are made of: the image of its files, and its content."""
    source, cache = entry.source, project.cache
    ahead = project.read_ahead
    project.read_ahead = None
    if ahead and ahead[0] == (entry, source.version(), project.kind) and not entry.is_open:
        return ahead[1]
    wants_objects = source.regions and not (source.finder and project.kind is not Kind.REGION)

    def read(progress: Progress | None) -> tuple[Image, Content]:
        stamps, stored = source.stamps(), source.read_files()
        _read_first_plane(stored)
        content = Content(source.read(stored), stamps=stamps)
        # If the finder does not suit the image, it opens without objects.
        with suppress(ValueError) if source.finder else nullcontext():
            if wants_objects:
                annotated = cache.load(replace(source, content=content), progress)
                content = replace(content, regions=annotated.regions, note=annotated.note)
        return stored, content

    with naming(entry.name):
        return None if entry.is_open else (yield Task("Reading", read))


def read_ahead(project: Project) -> Steps[None]:
    """Read and measure the folder's next image, while the user looks at this one."""
    current, kind = project.current, project.kind
    image = current and current.image
    if not (current and current.is_listed and image and image.data.nbytes <= _MOST_BYTES_AHEAD):
        return
    with suppress(ValueError, OSError):  # its turn will give the reason
        entry = folders.onwards(project, 1)[0]
        key = entry, entry.source.version(), kind
        read = yield from read_entry(project, entry)
        if read is None or project.current is not current:
            return
        project.read_ahead = key, read
        is_small = read[0].data.nbytes <= _MOST_BYTES_AHEAD
        if project.model is not None and kind is Kind.REGION and read[1].regions and is_small:
            yield from prediction.classify(project, [entry], kind)


def _read_first_plane(image: Image) -> None:
    """Meet a damaged chunk now. napari would meet it while it adds the layer, and break."""
    for level in (image.data, *image.coarser_levels):
        plane = level[(0,) * (level.ndim - 3)]
        if is_lazy(plane) and plane[0].size <= _MOST_PIXELS_CHECKED:
            plane.compute()


def open_entry(
    images: OpenImages,
    display: Display,
    entry: ImageEntry,
    read: tuple[Image, Content] | None,
    instead_of: AnnotatedLayer | None = None,
) -> Steps[AnnotatedLayer]:
    """Add the layers of what `read_entry` gave, with its regions and strokes, and choose them.

    The image `instead_of` is closed. Its layers are used again where they fit.
    """
    if read and (entry.within or (read[1].regions and read[1].regions.are_drawn)):
        yield from warm_up_shapes(display)
    with display.paused():
        shown = images.showing(entry)
        if shown is None and read is None:
            raise ValueError(f"{entry.name} has been closed. Open it again to see it.")
        old = instead_of if instead_of in list(images) else None
        settings = appearance.settings_of(old.source.layers) if old else []
        if shown is None and read is not None:
            stored, content = read
            found = reader.image_layer_data(stored, _layer_name(entry), entry.source)
            spare_objects = None
            if old and reuse.fits(old, found):
                with images.refilling():
                    spare_objects = reuse.release(images, display, old, content.regions)
                    layers = reuse.refill_images(old.source.layers, found)
            else:
                if old:
                    close_layers(images, display, old)
                layers = [images.viewer.add_layer(reader.as_layer(data)) for data in found]
            layers[0].metadata["file"] = entry.source.file
            appearance.note_first_limits(layers[0])
            entry.source = replace(entry.source, content=content)
            shown = images.show(LayerImage.read_as(layers, entry.source.reading), entry)
            shown.mark_unchanged()
            add_own_layers(images, shown, spare_objects)
        elif old:
            close_layers(images, display, old)
        assert shown is not None
        appearance.apply_settings(shown.source.layers, settings)
        return images.choose(shown.source.layer, shown.layer, images.project.kind)


def add_stored_layers(images: OpenImages, shown: AnnotatedLayer) -> Steps[None]:
    """Give an image that was open before its project the masks that it has in that project."""
    entry, cache = shown.entry, images.project.cache
    source = entry.source
    if source.regions and entry.regions is None and images.project.kind is Kind.REGION:
        with suppress(ValueError, OSError):  # its mask has gone, or changed
            loaded = yield Task("Reading", partial(replace(entry).loaded, Kind.REGION, cache))
            entry.source = loaded.source
    add_own_layers(images, shown)


def add_own_layers(images: OpenImages, shown: AnnotatedLayer, spare: Labels | None = None) -> None:
    """Show the regions and the strokes that an entry has, and that no layer shows.

    Its labels go into the `spare` layer, if there is one.
    """
    entry = shown.entry
    name = _stem(shown)
    add = images.viewer.add_layer
    source = entry.source.regions
    regions = entry.regions and entry.regions.source
    if regions is None and isinstance(source, OwnRegions) and entry.has_edited_regions:
        regions = source.read()
    if shown.regions is None and regions is not None:
        if isinstance(regions, list) and entry.annotations:
            regions = [replace(region, class_name="") for region in regions]
        title = f"{name} {'regions' if isinstance(regions, list) else 'objects'}"
        if spare is None:
            layer = add(regions_layer(shown, regions, title, source))
        else:
            layer = reuse.refill_objects(spare, shown.source, regions, title)
            layer.metadata[ORIGIN] = Origin(origin_of(source), source, entry.id)
        images.attach(shown, layer, Kind.REGION)
    if shown.within is None and entry.within:
        layer = shown.regions
        if layer is None or entry.within != source:
            within = entry.source_for(Kind.STROKE).load().regions.source
            layer = add(regions_layer(shown, within, f"{name} compartments", entry.within))
        images.confine(shown, layer)
    if shown.strokes is None and entry.of_kind(Kind.STROKE):
        images.attach(shown, add(new_strokes_layer(shown.source)), Kind.STROKE)


def regions_layer(shown: AnnotatedLayer, regions: Any, name: str, source: RegionSource) -> Layer:
    """Labels or shapes that remember where they are from."""
    origin = Origin(origin_of(source), source, shown.entry.id)
    if isinstance(regions, list):
        layer = shapes_layer(regions, shown.source, name)
        # A shape needs an area, and lies on one plane or on all.
        are_same_as_shapes = all(len(o.rings) and None not in o.plane for o in regions)
        if not are_same_as_shapes:
            origin = Origin(origin.name)
    else:
        # Zoomed out, nuclei are too small to see, and reading all their labels takes long.
        levels = pyramid(regions, blank=0, shown=3) if is_lazy(regions) else [regions.copy()]
        levels = [shown.source.to_layer(level) for level in levels]
        style = appearance.outline_style(shown.source.layer)
        style |= {"name": name, "multiscale": len(levels) > 1}
        data = levels if len(levels) > 1 else levels[0]
        layer = Labels(data, **style, **shown.source.placement())
        outline(layer, 1)
    layer.metadata[ORIGIN] = origin
    return layer


def show_objects(
    images: OpenImages, shown: AnnotatedLayer, labels: Any, source: RegionSource
) -> Layer:
    """Add and choose objects, in the place of any that were found before and not edited since."""
    for old in images.user_layers(Labels):
        origin = old.metadata.get(ORIGIN)
        is_ours = origin and origin.entry == shown.entry.id and origin.name.startswith(FOUND)
        if is_ours and origin.checksum == checksum_of(old):
            images.viewer.layers.remove(old)
    layer = regions_layer(shown, labels, f"{_stem(shown)} objects", source)
    images.choose(shown.source.layer, images.viewer.add_layer(layer), Kind.REGION)
    return layer


def origin_is_found(shown: AnnotatedLayer) -> bool:
    return origin_of(shown.entry.source.regions).startswith(FOUND)


def _layer_name(entry: ImageEntry) -> str:
    return f"{stem_of(Path(entry.source.file).name)} {entry.source.series}".strip()


def _stem(shown: AnnotatedLayer) -> str:
    source = shown.source
    return _layer_name(shown.entry) if source.companions else str(source.layer.name)


def close_layers(images: OpenImages, display: Display, shown: AnnotatedLayer) -> None:
    unshared = images.unshared_layers(shown)
    with display.paused():
        images.remove_layers(
            [*display.layers.on(shown.source.layer), *shown.source.layers, *unshared]
        )


def open_regions(
    images: OpenImages, display: Display, source: LayerImage, path: PathLike
) -> Steps[Shapes]:
    """An ImageJ or QuPath file as shapes that lie on the image."""
    outlines = yield Task(
        "Reading regions", lambda _: reader.read_outlines(path, source.layer, source.axes)
    )
    yield from warm_up_shapes(display)
    layers = reader.outline_layers(outlines, source, Path(path).stem)
    for layer in layers:
        layer.metadata[ORIGIN] = Origin("file")
        images.viewer.add_layer(layer)
    return layers[-1]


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
    viewer = images.viewer
    firsts = []
    for layer in images.user_layers(ImageLayer):
        if _FOR_REVIEW in layer.metadata:
            viewer.layers.remove(layer)
    top = viewer.layers.extent.world[1, -2] if len(viewer.layers) else 0
    pitch = 1.05 * np.max([np.multiply(p.shape[-2:], p.pixel_size or 1) for p in pictures], axis=0)
    across = int(np.ceil(np.sqrt(len(pictures))))
    with display.paused():
        for place, (number, picture) in enumerate(zip(chosen, pictures, strict=True)):
            source = dataset.images.listed[number]
            corner = pitch * divmod(place, across) + (top and top + pitch[0] / 10, 0)
            layers = []
            for data, arguments, _ in reader.image_layer_data(picture, source.name, source):
                arguments["metadata"]["file"] = source.file
                if not with_classes:
                    arguments["metadata"][_FOR_REVIEW] = True
                arguments["translate"][-2:] = corner.tolist()
                layers.append(viewer.add_image(data, **arguments))
            firsts.append(layers[0])
            if with_classes:
                layers[0].metadata["class"] = str(dataset.classes[number])
                shown = images.get(layers[0])
                shown.entry.source = replace(shown.entry.source, group=source.group)
                images.sync(shown)
            yield Task("Opening images", lambda _: None)  # so that the window is redrawn
    viewer.fit_to_view(layers=[layer for layer in firsts if layer in viewer.layers])
    return firsts
