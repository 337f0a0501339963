"""Which layers show which images of the project, and what edits in them mean for it."""

import uuid
import weakref
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer, Shapes

from mldcbp.batch.identity import Signature
from mldcbp.batch.source import Content, ImageSource, OwnRegions, RegionSource, origin_of
from mldcbp.classifier.examples import MAX_CLASSES
from mldcbp.core.image import Image, PlaneIndex
from mldcbp.core.messages import Refusal
from mldcbp.core.regions import Regions
from mldcbp.layers import appearance, features_table, geometry
from mldcbp.layers.geometry import is_our_strokes, labels_on, lay_on, shape_outlines
from mldcbp.layers.layer_image import LayerImage, finest
from mldcbp.layers.result_layers import RESULT
from mldcbp.layers.samples import SAMPLE
from mldcbp.project.annotations import Annotation
from mldcbp.project.cells import Cells, WholeImages
from mldcbp.project.document import ImageEntry, ImageId
from mldcbp.project.merging import merge_twin
from mldcbp.project.project import TASKS, Project
from mldcbp.project.task import Pixels, Task
from mldcbp.project.tissue import Tissue

#: Arrays change in place, often with no event. Up to this size, every click looks for that.
_ALWAYS_CHECKED_BYTES = 2**23
#: In a regions layer's metadata: its `Origin`.
ORIGIN = "mldcbp_origin"
#: In a layer's metadata: how often it has been edited, which is all we know of a lazy array.
_EDITS = "mldcbp_edits"


class Origin(NamedTuple):
    """Where the regions of a layer came from."""

    #: As a table's column `origin` gives it.
    name: str
    #: What gives the same regions for the entry with this id, while the layer is not edited.
    source: RegionSource = None
    entry: str = ""
    #: The checksum that the layer had when it was first read.
    checksum: object = None


class ShownImage:
    """The layers of one image. It passes their edits on, so nothing is lost if any of them goes."""

    def __init__(self, source: LayerImage, image: ImageId, project: Project) -> None:
        self.source = source
        self.id = image
        self.regions: Labels | Shapes | None = None
        self.strokes: Labels | None = None
        #: The regions that its map is confined to.
        self.within: Labels | Shapes | None = None
        #: While this is set, changes to the layers are our own.
        self.is_writing = False
        #: How often the image has been moved, scaled or turned.
        self.moves = 0
        self._project = project
        #: The strokes that `strokes` holds.
        self._painted: Sequence[Annotation] = ()
        #: The state in which each layer was last passed on.
        self._seen: dict[str, object] = {}
        self._checksums: dict[Layer, tuple[Any, object]] = {}

    @property
    def entry(self) -> ImageEntry:
        """Give what the document says of the image."""
        return self._project.document.entries[self.id]

    @property
    def picture(self) -> Image | None:
        """Give its pixels, as they were last passed on."""
        return self._project.snapshot.picture(self.id)

    @property
    def objects(self) -> Regions | None:
        """Give its segmentation or shapes, as they were last passed on."""
        return self._project.cells.regions(self.id)

    @property
    def has_examples(self) -> bool:
        """Say whether it has examples of any kind."""
        return self._project.document.has_examples(self.id)

    @property
    def layer(self) -> Any:
        """Give the layer in which the user gives classes for the chosen task."""
        return self.layer_for(self._project.task_type)

    @property
    def layers(self) -> list[Any]:
        """List all layers that are in use, apart from those of the image."""
        return [one for one in (self.regions, self.strokes, self.within) if one is not None]

    def layer_for(self, task_type: type[Task]) -> Any:
        """Give the layer in which the user gives classes for a task."""
        by_task: dict[type[Task], Any] = {Cells: self.regions, Tissue: self.strokes}
        return by_task.get(task_type)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Change the layers without passing that on."""
        before = self.is_writing
        self.is_writing = True
        try:
            yield
        finally:
            self.is_writing = before

    def invalidate_checksum(self, layer: Layer) -> None:
        """Take note that a layer's data is changing."""
        self._checksums.pop(layer, None)
        layer.metadata[_EDITS] = layer.metadata.get(_EDITS, 0) + 1

    def mark_unchanged(self) -> None:
        """Take note that the layers were made from the files, so that measurements still hold."""
        self._seen["image"] = self._image_state(verify=True)

    def use_regions(self, layer: Labels | Shapes) -> None:
        """Take a layer for the image's objects."""
        self._lay_on_image(layer)
        self.regions = layer

    def use_within(self, layer: Labels | Shapes | None) -> None:
        """Take a layer for the image's compartments, or with None do without."""
        self._lay_on_image(layer)
        self.within = layer
        self._seen.pop("within", None)
        if layer is None:
            self._project.update_entry(self.id, within=None)

    def use_strokes(self, layer: Labels) -> None:
        """Take a layer for the image's strokes. Those of an earlier layer stay."""
        if layer is self.strokes:
            return
        project = self._project
        classes = project.tissue.classes
        is_ours = is_our_strokes(layer)
        names = features_table.take_edits(layer) if is_ours else features_table.value_names(layer)
        strokes = geometry.read_strokes(layer, self.source, {*classes.names(), *names})
        # Other classes may have taken the values that the layer has names for.
        values = {}
        for old, name in sorted(names.items()):
            if name:
                classes = classes.including(name, old)
                values[old] = classes.find(name).value
        self.strokes = layer
        self._painted = ()
        with project.step():
            project.edit(project.tissue.with_classes(classes))
            self._take_strokes([replace(s, value=values.get(s.value, s.value)) for s in strokes])
        self._seen["strokes"] = self._checksum(layer, verify=True)
        if not is_ours and any(old != new for old, new in values.items()):
            self.strokes = None  # its values are not the classes', so it cannot be painted in
        if is_ours:
            self._painted = ()
        self.show_strokes()

    def sync(self, shown: PlaneIndex, *, verify: bool = True) -> None:
        """Pass on what has changed. Without `verify`, large arrays are taken at their word."""
        if self.is_writing:
            return
        project = self._project
        with project.changing():
            self._sync_image(verify)
            # Objects that do not fit stop only the task that needs them.
            with nullcontext() if self.layer is self.regions else suppress(Refusal):
                self._sync_regions(verify)
            if self.within is not None and (read := self._read("within", self.within, verify)):
                project.update_entry(self.id, within=read[0])
            self._sync_strokes(verify)
            if self.regions is None and self.strokes is None:
                self._take_image_class(shown)
            elif self.regions is not None and self.id == project.current:
                is_first = features_table.is_new(self.regions)
                edits = features_table.take_edits(self.regions)
                self._take_classes(Cells, edits, shown, everywhere=is_first)

    def show_strokes(self) -> None:
        """Redraw our own layer after an undo, or when strokes have come or gone in another way."""
        wanted = self._project.tissue.annotations(self.id)
        if is_our_strokes(self.strokes) and set(wanted) != set(self._painted):
            assert self.strokes is not None
            with self.writing():
                geometry.paint_strokes(self.strokes, self.source, wanted)
            self._painted = wanted
            self._seen["strokes"] = self._checksum(self.strokes, verify=True)

    def has_other_pixels(self) -> bool:
        """Say whether the layer holds another image, rather than this one filtered or rescaled."""
        old = self.picture
        new = self.source.image()
        return old is not None and (old.shape != new.shape or not _resembles(old, new))

    def reread(self, shown: PlaneIndex, **reading: Any) -> None:
        """Change how the image is read. Examples stay put if an axis changes its meaning."""
        before = self.source.axes[:-2]
        vars(self.source).update(reading, undecided=False)
        if (after := self.source.axes[:-2]) != before:
            self._project.move_planes(self.id, before, after, shown)
            self._painted = ()
            if is_our_strokes(self.strokes):
                self.strokes = None

    def _lay_on_image(self, layer: Labels | Shapes | None) -> None:
        if isinstance(layer, Labels):
            labels_on(layer, self.source)  # refuses labels that do not fit
            lay_on(layer, self.source)

    def _sync_image(self, verify: bool) -> None:
        project = self._project
        layers = self.source
        if not self.entry.is_listed:
            project.update_source(self.id, file=layers.file)
        if not self._is_new("image", state := self._image_state(verify)):
            return
        image = layers.image()
        old = self.entry.source.reading
        reading = replace(layers.reading(), by_plane=old.by_plane, channel_names=old.channel_names)
        source = replace(
            self.entry.source.with_paths(layers.paths), series=layers.series, reading=reading
        )
        project.update_entry(self.id, source=source)
        regions = self.objects
        fits = regions and regions.shape == image.shape
        regions = self._laid_on(image, source, regions.source) if regions and fits else None
        project.update_pixels(self.id, revision=uuid.uuid4().hex, content=Content(image, regions))
        self._seen["image"] = state

    def _image_state(self, verify: bool) -> object:
        checksums = [self._checksum(layer, verify) for layer in self.source.layers]
        return self.source.reading(), self.source.undecided, checksums

    def _sync_regions(self, verify: bool) -> None:
        layer = self.regions
        if self.objects is None:
            self._seen.pop("regions", None)
        if layer is None or not (read := self._read("regions", layer, verify)):
            return
        if isinstance(layer, Shapes):
            if not features_table.is_new(layer) and self._seen.get("shapes") is layer:
                features_table.follow_shapes(layer)
            self._seen["shapes"] = layer
        origin, labels = read
        content = self._project.snapshot.pixels_of(self.id).content
        assert content is not None and content.image is not None
        note = content.note if origin == self.entry.source.regions else ""
        source = self.entry.source.with_regions(origin)
        regions = self._laid_on(content.image, source, labels)
        self._project.update_entry(self.id, source=source)
        self._project.update_pixels(self.id, content=Content(content.image, regions, note))

    def _laid_on(self, image: Image, source: ImageSource, labels: Any) -> Regions:
        """Divide the image. Cells from a file keep the nuclei that it has for them."""
        regions = source.lay_on(image, labels)
        old = self.objects
        has_nuclei = old and old.shape == image.shape and origin_of(source.regions) == "file"
        return replace(regions, in_nucleus=old.in_nucleus) if old and has_nuclei else regions

    def _sync_strokes(self, verify: bool) -> None:
        layer = self.strokes
        if layer is not None and self._is_new("strokes", self._checksum(layer, verify)):
            known = set(self._project.tissue.classes.names())
            self._take_strokes(geometry.read_strokes(layer, self.source, known))
            self._seen["strokes"] = self._checksum(layer, verify=False)

    def _read(
        self, role: str, layer: Labels | Shapes, verify: bool
    ) -> tuple[RegionSource, Any] | None:
        """Read a layer if it has changed: where its regions are from, and the regions."""
        checksum = self._checksum(layer, verify)
        matrix, offset = (part.round(4) for part in self.source.mapping_from(layer))
        is_named = role == "within" and isinstance(layer, Shapes)
        names = features_table.shape_names(layer) if is_named else None
        state = layer, checksum, self.source.shape, matrix.tolist(), offset.tolist(), names
        if not self._is_new(role, state):
            return None
        if isinstance(layer, Shapes):
            labels: Any = shape_outlines(layer, self.source)
            labels = features_table.with_names(layer, labels) if is_named else labels
            checksum = checksum, matrix[-2:, -2:].tolist(), offset[-2:].tolist()
        else:  # a copy, because napari paints in place while a worker may be measuring
            labels = labels_on(layer, self.source).copy()
        origin = layer.metadata.get(ORIGIN) or _first_origin(layer, self.id)
        if origin.checksum is None:
            origin = layer.metadata[ORIGIN] = origin._replace(checksum=checksum)
        self._seen[role] = state
        is_edited = origin.checksum != checksum
        if origin.source and origin.entry == self.id and not is_edited:
            return origin.source, labels
        was = origin.source if isinstance(origin.source, OwnRegions) else None
        is_edited = (is_edited or bool(was and was.edited)) and origin.name != "drawn"
        search = {"searched_share": was.searched_share, "searched": was.searched} if was else {}
        return OwnRegions.of(labels, origin.name, edited=is_edited, **search), labels

    def _take_strokes(self, strokes: list[Annotation]) -> None:
        project = self._project
        classes = project.tissue.classes
        if self.strokes is not None and is_our_strokes(self.strokes):
            answers = [one for one in project.tissue.annotations(self.id) if one.point]
            strokes = geometry.with_answers(strokes, self.strokes, self.source, answers)
        for stroke in strokes:
            classes = classes.including_value(stroke.value)
        with project.step():
            project.edit(project.tissue.with_classes(classes))
            project.exchange(Tissue, self.id, self._painted, strokes)
            ids = {stroke.id for stroke in strokes}
            self._painted = [one for one in project.tissue.annotations(self.id) if one.id in ids]

    def _take_image_class(self, shown: PlaneIndex) -> None:
        """Pass on a class that was put into the image's metadata."""
        metadata = self.source.layer.metadata
        project = self._project
        name = metadata.get("class")
        is_first = "mldcbp_class" not in metadata
        if name is not None and name != metadata.get("mldcbp_class"):
            metadata["mldcbp_class"] = name
            if project.current is None and not project.cells.lesson.examples:
                project.choose_task(WholeImages)
            self._take_classes(WholeImages, {1: str(name)}, shown, everywhere=is_first)

    def _take_classes(
        self,
        task_type: type[Cells],
        edits: Mapping[int, str | None],
        shown: PlaneIndex,
        *,
        everywhere: bool,
    ) -> None:
        if len(set(edits.values())) > MAX_CLASSES:
            raise Refusal(
                f'The column "class" has over {MAX_CLASSES} values, too many for classes, so it '
                "was passed over. Rename that column."
            )
        if edits and (regions := self._project.view(task_type).regions(self.id)):
            places = _places(regions, list(edits), shown, everywhere=everywhere)
            names = {(plane, label): edits[label] for plane, label in places}
            self._project.annotate(task_type, self.id, names)

    def _is_new(self, what: str, state: object) -> bool:
        return bool(self._seen.get(what) != state)

    def _checksum(self, layer: Layer, verify: bool) -> object:
        if isinstance(layer, Shapes):
            return checksum_of(layer)
        data = finest(layer)
        known, checksum = self._checksums.get(layer, (None, None))
        sharing = len(self.source.layers) if layer in self.source.layers else 1  # as one image
        most_bytes = np.inf if verify else _ALWAYS_CHECKED_BYTES / sharing
        if known is not data or (isinstance(data, np.ndarray) and data.nbytes <= most_bytes):
            checksum = checksum_of(layer)
            self._checksums[layer] = data, checksum
        return checksum


def has_been_edited(layer: Layer) -> bool:
    """Say whether a layer has announced a change of its data."""
    return bool(layer.metadata.get(_EDITS))


def checksum_of(layer: Layer) -> object:
    """Make a value that stays equal for as long as a layer's data does."""
    arrays = layer.data if isinstance(layer, Shapes) else [finest(layer)]
    if not all(isinstance(array, np.ndarray) for array in arrays):
        return id(arrays[0]), layer.metadata.get(_EDITS, 0)
    return [(a.shape, a.dtype, zlib.crc32(np.ascontiguousarray(a).data)) for a in arrays]


def _first_origin(layer: Labels | Shapes, image: ImageId) -> Origin:
    """Say where a layer that the user has added is from. Only a lazy one is left to its file."""
    if not (path := layer.source.path):
        return Origin("drawn" if isinstance(layer, Shapes) else "layer")
    is_in_memory = isinstance(layer, Shapes) or isinstance(finest(layer), np.ndarray)
    return Origin("file", None if is_in_memory else Path(path), image)


def _places(
    regions: Regions, labels: list[int], shown: PlaneIndex, *, everywhere: bool
) -> Iterator[tuple[PlaneIndex, int]]:
    """Place labels: those of a column that came with a stack on all planes, an edit on one.

    A shape is annotated on its own plane, or on the one shown if it stands on all.
    """
    for frame in regions.frames() if everywhere or regions.are_drawn else [regions.frame_of(shown)]:
        objects = regions.objects(frame)
        rows = np.isin(objects["label"], labels) & (objects["area"] > 0)
        for label, section in zip(
            objects["label"][rows].tolist(), objects["section"][rows], strict=True
        ):
            if not regions.are_drawn or regions.source[label - 1].plane or shown in frame:
                yield frame[section], label


def _resembles(one: Image, other: Image) -> bool:
    def sample(image: Image) -> np.ndarray:
        plane = image.data[*(side // 2 for side in image.shape[:-2]), 0, :2048, :2048]
        return np.nan_to_num(np.asarray(plane[::4, ::4], float)).ravel()

    first, second = sample(one), sample(other)
    if not (first.std() and second.std()):
        return bool(np.array_equal(first, second))
    return bool(abs(np.corrcoef(first, second)[0, 1]) > 0.9)


class OpenImages:
    """The images of a project that a viewer shows."""

    def __init__(self, viewer: Any, project: Project) -> None:
        self._viewer = weakref.ref(viewer)
        self.project = project
        self._open: dict[ImageLayer, ShownImage] = {}
        #: While napari removes a layer, no other may be added or removed.
        self.is_removing = False
        #: Meanwhile, layers show neither their last image nor their next one.
        self.is_refilling = False
        #: Each entry and set of layers among which it was not found.
        self._compared: set[tuple[str, object]] = set()
        project.changed.connect(self.follow_look)
        viewer.layers.events.removing.connect(self._on_removing)
        viewer.layers.events.removed.connect(self._on_removed)

    def __iter__(self) -> Iterator[ShownImage]:
        return iter(list(self._open.values()))

    @property
    def viewer(self) -> Any:
        return self._viewer()

    @property
    def current(self) -> ShownImage | None:
        """Give the layers of the image that is chosen."""
        return self.showing(self.project.current)

    def showing(self, image: ImageId | None) -> ShownImage | None:
        """Find the layers of an image, if it is open."""
        return next((shown for shown in self if shown.id == image), None)

    def user_layers(self, *kinds: type) -> list[Any]:
        """List the layers of some types that are no results of ours."""
        added_by_user = (layer for layer in self.viewer.layers if RESULT not in layer.metadata)
        return [layer for layer in added_by_user if isinstance(layer, kinds)]

    def main_layers(self) -> list[ImageLayer]:
        """List the Image layers that are not further channels of another."""
        images = self.user_layers(ImageLayer)
        channels: set[ImageLayer] = set()
        for layer in images:
            if layer in self._open:
                channels.update(self._open[layer].source.companions)
            elif layer not in channels:
                channels.update(LayerImage.guess(layer, images).companions)
        return [layer for layer in images if layer not in channels]

    def layer(self, layer: Any) -> Any:
        """Find the viewer's layer, given itself, its name, or the proxy that plugins get."""
        if not isinstance(layer, str | Layer):
            raise TypeError(f"Give a layer or its name, not a {type(layer).__name__}.")
        if layer not in self.viewer.layers:
            raise Refusal(f"{layer!r} is not in the viewer. Add it first.")
        return self.viewer.layers[self.viewer.layers.index(layer)]

    def get(self, image: ImageLayer | str) -> ShownImage:
        """Find what belongs to an Image layer, or to the image of which it is a channel."""
        layer = self.layer(image)
        if not isinstance(layer, ImageLayer):
            raise TypeError(f"Give an Image layer, not {layer!r}.")
        self.recognise()
        for shown in self:
            if layer in shown.source.companions:
                return shown
        source = LayerImage.guess(layer, self.user_layers(ImageLayer))
        layer = layer if layer in self._open else source.layer
        if layer not in self._open:
            self.show(
                source, ImageEntry(ImageSource(source.file), is_sample=SAMPLE in layer.metadata)
            )
        return self._open[layer]

    def show(self, source: LayerImage, entry: ImageEntry) -> ShownImage:
        """Make layers the ones that show an image, which may be new to the project."""
        project = self.project
        project.add_open(entry)
        shown = self._open[source.layer] = ShownImage(source, entry.id, project)
        source.layer.events.data.connect(self._on_image)
        for name in ("scale", "translate", "rotate", "shear", "affine", "units"):
            getattr(source.layer.events, name).connect(self._on_edit)
        for layer, name in product(source.layers, appearance.EVENTS):
            getattr(layer.events, name).connect(self.follow_look)
        for task_type in TASKS.values():
            if task_type.annotations_in(project.document, entry.id):
                project.enrol(entry.id, project.view(task_type))
        return shown

    def follow_look(self) -> None:
        """Let pictures show every image as the canvas shows the current one."""
        document = self.project.document
        options = document.cells.opened.estimator if document.cells.opened else document.options
        look = replace(self.project.look, cytoplasm=options.cytoplasm or 0)
        shown = self.current
        if shown is not None and shown.source.channel_axis is None:
            layers = shown.source.layers
            look = replace(look, channels=appearance.look_of(layers), count=len(layers))
        self.project.set_look(look)

    def choose(self, image: ImageLayer | str, layer: Any, task_type: type[Task]) -> ShownImage:
        """Make an image the current one, with a task and the layer in which it is annotated."""
        project = self.project
        with project.changing():
            shown = self.get(image)
            layer = None if layer is None else self.layer(layer)
            project.keep_apart(is_sample=shown.entry.is_sample)
            before = project.task_type
            project.choose_image(shown.id)
            project.choose_task(task_type)
            project.notify()
            try:
                self.attach(shown, layer, task_type)
            except (Refusal, TypeError):
                project.choose_task(before)
                raise
        return shown

    def attach(self, shown: ShownImage, layer: Any, task_type: type[Task]) -> None:
        """Make a layer the one that holds an image's objects, or its strokes."""
        if layer is None:
            self.sync(shown)
            return
        holds_strokes = task_type is Tissue
        if not isinstance(layer, Labels if holds_strokes else Labels | Shapes):
            raise TypeError(f"Regions come from a Labels or a Shapes layer, not from {layer!r}.")
        with self.project.changing():
            if not holds_strokes:
                shown.use_regions(layer)
            self.sync(shown)
            if holds_strokes:
                shown.use_strokes(layer)
        self._watch(layer)

    def confine(self, shown: ShownImage, layer: Labels | Shapes | None) -> None:
        """Make a layer the one that holds an image's compartments."""
        with self.project.changing():
            shown.use_within(layer)
            self.sync(shown)
        if layer is not None:
            self._watch(layer)

    def reset(self) -> None:
        """Start an empty project. The layers that stay are like newly opened ones."""
        self._open.clear()
        self._compared.clear()
        self.project.reset()

    def _watch(self, layer: Labels | Shapes) -> None:
        layer.events.data.connect(self._on_edit)
        layer.events.features.connect(self._on_edit)
        if isinstance(layer, Labels):
            layer.events.paint.connect(self._on_edit)

    def plane(self, shown: ShownImage) -> PlaneIndex:
        """Give the plane of an image that is on show."""
        return shown.source.shown_plane(self.viewer)

    def pixel_at(self, shown: ShownImage, world: Any) -> np.ndarray:
        """Find the (*plane, row, column) of an image under a position on the canvas."""
        return shown.source.pixel_at(world, self.viewer.layers.units).round().astype(int)

    def sync(self, shown: ShownImage, *, verify: bool = True) -> None:
        """Pass on what has changed in one image's layers."""
        shown.sync(self.plane(shown), verify=verify)

    def sync_all(self, *, verify: bool = True, strict: bool = True) -> None:
        """Sync every image that is in use. Unless `strict`, layers that do not fit are skipped."""
        project = self.project
        with project.changing():
            self.recognise()
            for layer in self.main_layers():
                if "class" in layer.metadata:
                    self.get(layer)
            for shown in self:
                has_class = "class" in shown.source.layer.metadata
                is_used = shown.id == project.current or project.document.uses(shown.id)
                if is_used or has_class or shown.layers:
                    with nullcontext() if strict else suppress(Refusal):
                        self.sync(shown, verify=verify)

    def recognise(self) -> None:
        """Give closed images back to the layers that show their pixels."""
        project = self.project
        seen = project.snapshot.pixels.items()
        closed = [image for image, pixels in seen if pixels.signature and not pixels.content]
        layers = self.user_layers(ImageLayer) if closed else []
        present = frozenset(layer.unique_id for layer in layers)
        closed = [image for image in closed if (image, present) not in self._compared]
        with project.changing():
            for same_name in (True, False):  # of equal images, each goes to its namesake
                for image, layer in product(closed, layers):
                    entry = project.document.entries.get(image)
                    if entry is None or project.snapshot.is_open(image):
                        continue
                    if (LayerImage(layer).file == entry.source.file) == same_name:
                        self._reopen_in(entry, layer)
        self._compared |= {(image, present) for image in closed}

    def _reopen_in(self, entry: ImageEntry, layer: ImageLayer) -> None:
        """Make a layer show a closed image, if it has that image's pixels."""
        project = self.project
        shown = self._open.get(layer)
        pixels = project.snapshot.pixels_of(entry.id)
        signature = pixels.signature
        assert signature is not None
        # Two images with examples of their own stay two, unless one of them is from a file.
        was_closed = pixels.revision or (shown and project.snapshot.pixels_of(shown.id).signature)
        is_twin = shown and shown.has_examples and was_closed
        paths = entry.source.paths
        is_copy = shown and shown.entry.is_listed and paths and paths[0].exists()
        source = None if is_twin or is_copy else self._reading_that_shows(entry, signature, layer)
        if source is None:
            return
        if shown is not None and (project.document.has_work(shown.id) or shown.entry.is_listed):
            merge_twin(project, shown.id, entry.id)
        else:
            new = self.show(source, entry)
            if shown is not None:
                new.regions = None if entry.has_edited_regions else shown.regions
                if project.current == shown.id:
                    project.choose_image(entry.id)
                project.edit(project.document.without_entries([shown.id]))
                project.see({shown.id: Pixels()})
            with suppress(Refusal):  # its regions may not fit; the next job says so
                self.sync(new)

    def _reading_that_shows(
        self, entry: ImageEntry, signature: Signature, layer: ImageLayer
    ) -> LayerImage | None:
        """Find how to read a layer, with others as its channels, so that it shows an image."""
        reading = entry.source.reading
        matched: list[ImageLayer] = []
        channels = 0
        while channels < signature.channels:
            unused = [other for other in self.user_layers(ImageLayer) if other not in matched]
            for other in unused if matched else [layer]:
                with suppress(ValueError, IndexError, TypeError):  # it cannot be read in that way
                    image = LayerImage.read_as([other], reading).image()
                    if signature.matches(image, channels):
                        matched.append(other)
                        channels += image.channels
                        break
            else:
                return None
        return LayerImage.read_as(matched, reading)

    def unshared_layers(self, shown: ShownImage) -> list[Layer]:
        """List an image's regions and strokes, unless another open image uses them too."""
        shared = {layer for other in self if other is not shown for layer in other.layers}
        return [layer for layer in dict.fromkeys(shown.layers) if layer not in shared]

    def remove_layers(self, layers: list[Layer]) -> None:
        """Remove layers as one batch, since napari collects garbage after each, for 0.3 s."""
        with self.viewer.layers.batched_update() if layers else nullcontext():
            for layer in layers:
                self.viewer.layers.remove(layer)

    @contextmanager
    def refilling(self) -> Iterator[None]:
        """Mark the time in which layers go from one image to the next."""
        self.is_refilling = True
        try:
            yield
        finally:
            self.is_refilling = False

    def release(self, shown: ShownImage) -> None:
        """Close an image, but leave its layers in the viewer for another one."""
        with suppress(Refusal):  # its last edits
            self.sync(shown, verify=False)
        self._close(shown)

    def _close(self, shown: ShownImage) -> None:
        del self._open[shown.source.layer]
        self._compared.clear()
        self.project.close(shown.id)

    def _on_image(self, event: Any) -> None:
        if shown := self._open.get(event.source):
            with self.project.changing():
                with suppress(Refusal):
                    if shown.has_examples and shown.has_other_pixels():
                        self._start_anew(shown)
                self._on_edit(event)

    def _start_anew(self, shown: ShownImage) -> None:
        """Make a layer another image. The examples stay with the pixels that they were given on."""
        project = self.project
        was_current = shown.id == project.current
        group = project.document.replicate_of(shown.id).group
        source = ImageSource(shown.entry.source.file, group=group)
        self._close(shown)
        new = self.show(shown.source, ImageEntry(source))
        new.regions = shown.regions
        if was_current:
            project.choose_image(new.id)

    def _on_edit(self, event: Any) -> None:
        # Shapes announce each change before they make it, too.
        layer = event.source
        is_under_way = str(getattr(event, "action", "")).endswith("ing")
        for shown in self:
            if shown.is_writing or is_under_way:
                continue
            if layer is shown.source.layer or layer in shown.layers:
                if event.type in {"data", "paint"}:
                    shown.invalidate_checksum(layer)
                shown.moves += layer is shown.source.layer
                if event.type == "paint":  # napari announces a stroke before its pixels change
                    self.project.edited.emit()
                elif not isinstance(layer, Shapes) or len(layer.features) == layer.nshapes:
                    with suppress(Refusal):  # layers that do not fit are refused by the next job
                        self.sync(shown, verify=False)
                    self.project.notify()

    def _on_removing(self) -> None:
        self.is_removing = True
        # napari 0.10 sends a removal's OpenGL commands to whichever context is current, and
        # can crash at the next paint if that is the window's and not the canvas's.
        with suppress(AttributeError):  # there may be no window
            self.viewer.window._qt_viewer.canvas.native.makeCurrent()

    def _on_removed(self, event: Any) -> None:
        gone = event.value
        try:
            with self.project.changing():
                for shown in self:
                    if gone in (shown.source.layer, *shown.layers):
                        with suppress(Refusal):  # its last edits
                            self.sync(shown, verify=False)
                    if gone is shown.source.layer or gone in shown.source.companions:
                        self._close(shown)
                    shown.regions = None if gone is shown.regions else shown.regions
                    shown.strokes = None if gone is shown.strokes else shown.strokes
                    shown.within = None if gone is shown.within else shown.within
                self.project.notify()
        finally:
            self.is_removing = False
