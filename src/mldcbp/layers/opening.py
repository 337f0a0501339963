"""Opening images from files as layers: those of a folder, of a project and of a data set.

napari takes about a tenth of a second to add a layer, and longer to remove one. So a folder's next
image goes into the layers of the last one where it can.
"""

import uuid
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer, Shapes

from mldcbp.batch.examples import Dataset
from mldcbp.batch.names import stem_of
from mldcbp.batch.source import Content, OwnRegions, RegionSource, origin_of
from mldcbp.core.atomic import PathLike
from mldcbp.core.columns import FOUND
from mldcbp.core.image import Image, is_lazy
from mldcbp.core.messages import Refusal, naming
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.regions import Regions
from mldcbp.layers import appearance, navigation, reader
from mldcbp.layers.binding import (
    ORIGIN,
    OpenImages,
    Origin,
    ShownImage,
    checksum_of,
    has_been_edited,
)
from mldcbp.layers.display import Display
from mldcbp.layers.geometry import is_our_strokes, new_strokes_layer, shapes_layer
from mldcbp.layers.layer_image import PLACEMENT, LayerImage, place
from mldcbp.layers.reader import LayerData
from mldcbp.layers.result_layers import outline, pyramid
from mldcbp.layers.samples import SAMPLE
from mldcbp.layers.warm_up import warm_up_shapes
from mldcbp.project import folders
from mldcbp.project.cells import Cells
from mldcbp.project.document import ImageEntry, ImageId, Lesson
from mldcbp.project.file import StoredProject
from mldcbp.project.jobs import Steps, Work
from mldcbp.project.merging import add_stored
from mldcbp.project.project import Project
from mldcbp.project.task import Pixels
from mldcbp.project.tissue import Tissue

_FOR_REVIEW = "mldcbp_review"
_READ_AHEAD = ("read ahead",)
_MOST_BYTES_AHEAD = 2**26
_MOST_PIXELS_CHECKED = 2**23


class ReadImage(NamedTuple):
    """What the layers of a closed image are made of."""

    #: With the axes that its layers get.
    stored: Image
    pixels: Pixels


def read_image_files(project: Project, image: ImageId) -> Steps[ReadImage]:
    """Read a closed image with its objects, unless it has been read ahead as it is now."""
    snapshot = project.snapshot
    entry = snapshot.document.entries[image]

    def work(progress: Progress | None) -> ReadImage:
        pixels = folders.with_stamps(snapshot.pixels_of(image), entry.source, entry.stamps())
        source = snapshot.seeing(image, **vars(pixels)).source(image)

        def read() -> tuple[Image, Content]:
            stored = source.read_files()
            _read_first_plane(stored)
            content = Content(source.read(stored))
            # If the finder does not suit the image, it opens without objects.
            with suppress(Refusal) if source.finder else nullcontext():
                if source.regions:
                    annotated = snapshot.memo.load(replace(source, content=content), progress)
                    content = Content(content.image, annotated.regions, annotated.note)
            return stored, content

        stored, content = snapshot.memo.get(_READ_AHEAD, source.version(), read)
        return ReadImage(stored, replace(pixels, content=content))

    with naming(entry.name):
        return (yield Work("Reading", work))


def read_ahead(project: Project) -> Steps[None]:
    """Read and classify the folder's next image, while the user looks at this one."""
    current = project.current
    picture = project.snapshot.picture(current)
    is_listed = current and project.document.entries[current].is_listed
    if not (is_listed and picture and picture.data.nbytes <= _MOST_BYTES_AHEAD):
        return
    with suppress(Refusal, OSError):  # its turn will give the reason
        if project.snapshot.is_open(image := folders.onwards(project, 1)[0]):
            return
        read = yield from read_image_files(project, image)
        is_small = read.stored.data.nbytes <= _MOST_BYTES_AHEAD
        has_objects = read.pixels.content and read.pixels.content.regions
        is_wanted = project.current == current and project.task is project.cells
        if is_wanted and is_small and has_objects and project.cells.trained:
            yield from project.cells.classify([image])


def _read_first_plane(image: Image) -> None:
    """Meet a damaged chunk now. napari would meet it while it adds the layer, and break."""
    for level in (image.data, *image.coarser_levels):
        plane = level[(0,) * (level.ndim - 3)]
        if is_lazy(plane) and plane[0].size <= _MOST_PIXELS_CHECKED:
            plane.compute()


def open_image(
    images: OpenImages,
    display: Display,
    image: ImageId,
    read: ReadImage | None,
    instead_of: ShownImage | None = None,
) -> Steps[ShownImage]:
    """Add the layers of an image with its regions and strokes, unless it is open, and choose it.

    The image `instead_of` is closed. Its layers are used again where they fit.
    """
    project = images.project
    regions = read and read.pixels.content and read.pixels.content.regions
    if read and (project.document.entries[image].within or (regions and regions.are_drawn)):
        yield from warm_up_shapes(display)
    project.snapshot.memo.release(_READ_AHEAD.__eq__)
    with display.paused(), project.changing():
        shown = images.showing(image)
        old = instead_of if instead_of in list(images) else None
        settings = appearance.settings_of(old.source.layers) if old else []
        if shown is not None and old:
            close_layers(images, display, old)
        elif shown is None:
            if read is None or image not in project.document.entries:
                raise Refusal("That image has been closed meanwhile. Open it again to see it.")
            shown = _add_layers(images, display, project.document.entries[image], read, old)
        appearance.apply_settings(shown.source.layers, settings)
        return images.choose(shown.source.layer, shown.layer, project.task_type)


def _add_layers(
    images: OpenImages, display: Display, entry: ImageEntry, read: ReadImage, old: ShownImage | None
) -> ShownImage:
    content = read.pixels.content
    assert content is not None
    data = reader.image_layer_data(read.stored, _layer_name(entry), entry.source)
    spare_objects = None
    if old and _fits(old, data):
        with images.refilling():
            spare_objects = _release(images, display, old, content.regions)
            layers = _refill_images(old.source.layers, data)
    else:
        if old:
            close_layers(images, display, old)
        layers = [images.viewer.add_layer(Layer.create(*one)) for one in data]
    layers[0].metadata["file"] = entry.source.file
    for layer in layers:
        appearance.note_first_limits(layer)
    pixels = read.pixels
    images.project.update_pixels(
        entry.id, content=content, stamps=pixels.stamps, revision=pixels.revision
    )
    shown = images.show(LayerImage.read_as(layers, entry.source.reading), entry)
    shown.mark_unchanged()
    add_own_layers(images, shown, spare_objects)
    return shown


def add_objects(images: OpenImages, shown: ShownImage) -> Steps[None]:
    """Give an open image the objects that it has got since: from a project, or from a finder."""
    project = images.project
    regions = shown.entry.source.regions
    if not regions or shown.objects is not None or shown.regions is not None:
        return
    task = project.cells
    with suppress(Refusal, OSError):  # its mask has gone, or the finder does not suit it
        loaded = yield Work("Reading the objects", partial(task.loaded, shown.id))
        is_same = images.showing(shown.id) is shown and shown.entry.source.regions == regions
        if is_same and shown.objects is None and shown.picture is task.snapshot.picture(shown.id):
            with project.changing():
                project.update_pixels(shown.id, content=loaded.snapshot.pixels_of(shown.id).content)
                add_own_layers(images, shown)


def add_own_layers(images: OpenImages, shown: ShownImage, spare: Labels | None = None) -> None:
    """Show the regions and the strokes that an entry has, and that no layer shows.

    Its labels go into the `spare` layer, if there is one.
    """
    entry = shown.entry
    name = _stem(shown)
    add = images.viewer.add_layer
    source = entry.source.regions
    regions = shown.objects and shown.objects.source
    if regions is None and isinstance(source, OwnRegions) and entry.has_edited_regions:
        regions = source.read()
    if shown.regions is None and regions is not None:
        if isinstance(regions, list):  # their classes become examples, but only once
            present_name = images.project.cells.classes.present_name
            regions = [
                replace(one, class_name="" if shown.has_examples else present_name(one.class_name))
                for one in regions
            ]
        title = f"{name} {'regions' if isinstance(regions, list) else 'objects'}"
        if spare is None:
            layer = add(regions_layer(shown, regions, title, source))
        else:
            layer = _refill_objects(spare, shown.source, regions, title)
            layer.metadata[ORIGIN] = Origin(origin_of(source), source, entry.id)
        images.attach(shown, layer, Cells)
    if shown.within is None and entry.within:
        layer = shown.regions
        if layer is None or entry.within != source:
            within = images.project.tissue.source(shown.id).load().regions.source
            layer = add(regions_layer(shown, within, f"{name} compartments", entry.within))
        images.confine(shown, layer)
    if shown.strokes is None and images.project.tissue.annotations(shown.id):
        images.attach(shown, add(new_strokes_layer(shown.source)), Tissue)


def regions_layer(shown: ShownImage, regions: Any, name: str, source: RegionSource) -> Layer:
    """Make a layer of labels or shapes that remembers where they are from."""
    origin = Origin(origin_of(source), source, shown.id)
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


def show_objects(images: OpenImages, shown: ShownImage, labels: Any, source: RegionSource) -> Layer:
    """Add and choose objects, in the place of any that were found before and not edited since."""
    for old in images.user_layers(Labels):
        origin = old.metadata.get(ORIGIN)
        is_ours = origin and origin.entry == shown.id and origin.name.startswith(FOUND)
        if is_ours and origin.checksum == checksum_of(old):
            images.viewer.layers.remove(old)
    layer = regions_layer(shown, labels, f"{_stem(shown)} objects", source)
    images.choose(shown.source.layer, images.viewer.add_layer(layer), Cells)
    return layer


def _layer_name(entry: ImageEntry) -> str:
    return f"{stem_of(Path(entry.source.file).name)} {entry.source.series}".strip()


def _stem(shown: ShownImage) -> str:
    source = shown.source
    return _layer_name(shown.entry) if source.companions else str(source.layer.name)


def close_layers(images: OpenImages, display: Display, shown: ShownImage) -> None:
    """Remove an image's layers, with its results."""
    unshared = images.unshared_layers(shown)
    with display.paused():
        images.remove_layers(
            [*display.layers.on(shown.source.layer), *shown.source.layers, *unshared]
        )


def open_regions(
    images: OpenImages, display: Display, source: LayerImage, path: PathLike
) -> Steps[Shapes]:
    """Add an ImageJ or QuPath file as shapes that lie on the image."""
    outlines = yield Work("Reading regions", lambda _: reader.read_outlines(path, source))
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
        raise Refusal(
            f"That is {len(chosen)} images, and the limit is {reader.MOST_LAYERS}. Open fewer."
        )

    def read(progress: Progress | None) -> list[Any]:
        return list(run_jobs(dataset.images.image, zip(chosen), len(chosen), progress))

    pictures = yield Work("Opening images", read)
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
        for position, (number, picture) in enumerate(zip(chosen, pictures, strict=True)):
            source = dataset.images.listed[number]
            corner = pitch * divmod(position, across) + (top and top + pitch[0] / 10, 0)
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
                images.project.update_source(shown.id, group=source.group)
                images.sync(shown)
            yield Work("Opening images", lambda _: None)  # so that the window is redrawn
    viewer.fit_to_view(layers=[layer for layer in firsts if layer in viewer.layers])
    return firsts


def close_folder(images: OpenImages, display: Display) -> None:
    """Remove the layers of the folder's images."""
    for shown in images:
        if shown.entry.is_listed:
            close_layers(images, display, shown)


def step_to_first(
    images: OpenImages, display: Display, candidates: Sequence[ImageId]
) -> Steps[tuple[ShownImage, str]]:
    """Open the first image that can be read. Also gives a sentence on any that were passed over."""
    project = images.project
    refusals: list[Exception] = []
    for image in candidates:
        try:
            read = None if images.showing(image) else (yield from read_image_files(project, image))
        except (Refusal, OSError) as error:
            refusals.append(error)
            continue
        # Of a folder's images, one is open at a time.
        others = [other for other in images if other.entry.is_listed and other.id != image]
        for other in others[:-1]:
            close_layers(images, display, other)
        shown = yield from open_image(images, display, image, read, *others[-1:])
        navigation.reveal(images, display, shown)
        images.viewer.fit_to_view(layers=[shown.source.layer])
        return shown, f"Passed over {refusals[0]}" if refusals else ""
    raise refusals[0]


def close_project(images: OpenImages, display: Display, *, samples: bool) -> None:
    """Remove the layers that came with the project, and with `samples` those of our samples."""
    layers = images.viewer.layers
    with display.paused():
        close_folder(images, display)
        for shown in images:
            if is_our_strokes(shown.strokes):
                layers.remove(shown.strokes)
        for layer in [layer for layer in layers if samples and SAMPLE in layer.metadata]:
            layers.remove(layer)
        images.project.edit(replace(images.project.document, cells=Lesson(), tissue=Lesson()))
    for role in display.layers.roles():
        display.layers.remove(role)
    images.reset()


def restore(images: OpenImages, display: Display, stored: StoredProject) -> Steps[bool]:
    """Add a saved project. Returns whether it is resumed, and did not just give its examples.

    One that is resumed opens the images that it had open, or else its last annotated one.
    """
    project = images.project
    has_begun = bool(project.document.cells.examples or project.document.tissue.examples)
    with display.paused():
        with project.changing():
            resumed = add_stored(project, stored)
            if resumed and not has_begun:
                project.choose_task(resumed.task_type)
            images.recognise()
        for shown in images:
            yield from add_objects(images, shown)
            add_own_layers(images, shown)
        if resumed is None:
            return False
        theirs = resumed.document
        wanted = resumed.shown or list(filter(theirs.has_examples, theirs.entries))[-1:]
        for entry in filter(None, map(project.document.entries.get, wanted[-reader.MOST_LAYERS :])):
            has_turn = not (entry.is_listed and any(one.entry.is_listed for one in images))
            if not images.showing(entry.id) and entry.source.paths and has_turn:
                with suppress(Refusal, OSError):  # its file has gone, or changed
                    read = yield from read_image_files(project, entry.id)
                    yield from open_image(images, display, entry.id, read)
        recognised = [shown for shown in images if shown.id in theirs.entries]
        if images.current is None and recognised:
            images.choose(recognised[-1].source.layer, recognised[-1].layer, project.task_type)
    return True


#: In a layer's metadata: it differs for each image that the layer has shown.
_FILLING = "mldcbp_filling"
#: The results that are redrawn for whichever objects come next.
_KEPT_RESULTS = "examples", "predicted", "square", "marks"


def filling_of(layer: Layer) -> object:
    """Identify a layer together with what it was last filled with."""
    return layer.unique_id, layer.metadata.get(_FILLING)


def _fits(old: ShownImage, new: Sequence[LayerData]) -> bool:
    """Say whether the layers of one image can show another, with all their settings."""
    layers = old.source.layers
    return len(layers) == len(new) and all(map(_can_show, layers, new))


def _can_show(layer: ImageLayer, new: LayerData) -> bool:
    data, arguments, _ = new
    is_turned = np.any(layer.shear) or not np.array_equal(layer.rotate, np.eye(layer.ndim))
    has_affine = not np.array_equal(layer.affine.affine_matrix, np.eye(layer.ndim + 1))
    if layer.multiscale or arguments["multiscale"] or is_turned or has_affine:
        return False
    planes = slice(layer.ndim - 2)
    present = layer.rgb, layer.dtype, layer.axis_labels, layer.data.shape[planes]
    return bool(
        present == (arguments["rgb"], data.dtype, arguments["axis_labels"], data.shape[planes])
    )


def _release(
    images: OpenImages, display: Display, old: ShownImage, regions: Regions | None
) -> Labels | None:
    """Close an image, but keep its Image layers. Returns its objects' layer, if that is needed."""
    objects: Any = old.regions
    origin = objects and objects.metadata.get(ORIGIN)
    unshared = images.unshared_layers(old)
    is_ours = isinstance(objects, Labels) and origin and origin.entry == old.id
    # One that was painted in has a history, which Undo would apply to the next image.
    is_spare = is_ours and not objects.multiscale and not has_been_edited(objects)
    is_needed = (
        regions and isinstance(regions.source, np.ndarray) and old.source.channel_axis is None
    )
    spare = objects if is_spare and is_needed and objects in unshared else None
    unused = [layer for layer in unshared if layer is not spare]
    images.release(old)
    results = display.forget(old.source.layer, keeping=_KEPT_RESULTS if spare else ())
    images.remove_layers([*results, *unused])
    return spare


def _refill_images(layers: Sequence[ImageLayer], new: Sequence[LayerData]) -> list[ImageLayer]:
    for layer, (data, arguments, _) in zip(layers, new, strict=True):
        layer.metadata = arguments["metadata"] | {_FILLING: uuid.uuid4()}
        layer.data = data
        layer.name = arguments["name"]
        place(layer, {name: arguments[name] for name in PLACEMENT if name in arguments})
        if len(layers) == 1 and layer.dtype != np.uint8:  # several channels keep their contrast
            layer.reset_contrast_limits_range()
            layer.reset_contrast_limits()
        elif len(layers) == 1 and list(layer.contrast_limits) != [0, 255]:
            layer.contrast_limits = 0, 255
    return list(layers)


def _refill_objects(layer: Labels, source: LayerImage, labels: Any, name: str) -> Labels:
    layer.metadata = {_FILLING: uuid.uuid4()}
    layer.features = {}
    layer.data = labels.copy()
    layer.name = name
    if not layer.visible:
        layer.visible = True
    place(layer, source.placement())
    appearance.recolour_outlines(layer, source.layer)
    return layer
