"""The layers that show one image of the project, and what changes in them mean for it."""

import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from napari.layers import Labels, Layer, Shapes

from mldcbp.classifier.examples import MAX_CLASSES
from mldcbp.core.image import Image, PlaneIndex
from mldcbp.core.regions import Regions
from mldcbp.datasets.own_regions import OwnRegions
from mldcbp.datasets.source import Content, RegionSource
from mldcbp.layers import features_table, strokes
from mldcbp.layers.geometry import labels_on, lay_on, shape_outlines
from mldcbp.layers.layer_image import LayerImage, finest
from mldcbp.project.annotations import Annotation, Kind
from mldcbp.project.entry import ImageEntry
from mldcbp.project.project import Project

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


class AnnotatedLayer:
    """Passes on what the user does in the layers. Nothing is lost if any of them goes."""

    def __init__(self, source: LayerImage, entry: ImageEntry, project: Project) -> None:
        self.source = source
        self.entry = entry
        self._project = project
        self.regions: Labels | Shapes | None = None
        self.strokes: Labels | None = None
        #: The regions that its map is confined to.
        self.within: Labels | Shapes | None = None
        #: While this is set, changes to the layers are our own.
        self.is_writing = False
        #: How often the image has been moved, scaled or turned.
        self.moves = 0
        #: The strokes that `strokes` holds.
        self._painted: list[Annotation] = []
        self._seen: dict[str, object] = {}
        self._checksums: dict[Layer, tuple[Any, object]] = {}

    @property
    def layer(self) -> Any:
        """The one in which the user gives classes."""
        return self.layer_for(self._project.kind)

    @property
    def layers(self) -> list[Any]:
        """All that are in use, apart from those of the image."""
        return [one for one in (self.regions, self.strokes, self.within) if one is not None]

    def layer_for(self, kind: Kind) -> Any:
        return {Kind.REGION: self.regions, Kind.STROKE: self.strokes}.get(kind)

    @contextmanager
    def writing(self) -> Iterator[None]:
        before = self.is_writing
        self.is_writing = True
        try:
            yield
        finally:
            self.is_writing = before

    def invalidate_checksum(self, layer: Layer) -> None:
        """A layer has said that its data is changing."""
        self._checksums.pop(layer, None)
        layer.metadata[_EDITS] = layer.metadata.get(_EDITS, 0) + 1

    def mark_unchanged(self) -> None:
        """The layers were made from the entry, so its measurements and results still hold."""
        self._seen["image"] = self._image_state(verify=True)

    def use_regions(self, layer: Labels | Shapes | None, *, confining: bool = False) -> None:
        if isinstance(layer, Labels):
            labels_on(layer, self.source)  # refuses labels that do not fit
            lay_on(layer, self.source)
        if confining:
            self.within = layer
            self.entry.within = self.entry.within if layer else None
            self._seen.pop("within", None)
        else:
            self.regions = layer

    def use_strokes(self, layer: Labels) -> None:
        """The strokes of an earlier layer stay, since the user has not erased them."""
        if layer is self.strokes:
            return
        classes = self._project.tissue.classes
        ours = strokes.is_our_strokes(layer)
        names = features_table.take_edits(layer) if ours else features_table.value_names(layer)
        found = strokes.read_strokes(layer, self.source, {*classes.names(), *names})
        with self._project.step():
            # Other classes may have taken the values that the layer has names for.
            values = {old: classes.named(n, old).value for old, n in sorted(names.items()) if n}
            self.strokes = layer
            self._painted = []
            self._take_strokes([replace(s, value=values.get(s.value, s.value)) for s in found])
        self._seen["strokes"] = self._checksum(layer, verify=True)
        if not ours and any(old != new for old, new in values.items()):
            self.strokes = None  # its values are not the classes', so it cannot be painted in
        self._painted = [] if ours else self._painted
        self.show_strokes()

    def sync(self, shown: PlaneIndex, *, verify: bool = True) -> None:
        """Bring the entry up to date. Without `verify`, large arrays are taken at their word."""
        if self.is_writing:
            return
        project, entry = self._project, self.entry
        changed = self._sync_image(verify)
        # A layer that does not fit stops only the job that needs it.
        with nullcontext() if project.kind is Kind.REGION else suppress(ValueError):
            changed = self._sync_regions(verify) or changed
        with suppress(ValueError) if project.kind is Kind.IMAGE else nullcontext():
            if self.within is not None and (read := self._read("within", self.within, verify)):
                entry.within = read[0]
                changed = True
        painted = self.strokes and self._checksum(self.strokes, verify)
        if self.strokes is not None and self._is_new("strokes", painted):
            known = set(project.tissue.classes.names())
            self._take_strokes(strokes.read_strokes(self.strokes, self.source, known))
            self._seen["strokes"] = self._checksum(self.strokes, verify=False)
        if self.regions is None and self.strokes is None:
            self._take_image_class(shown)
        elif self.regions is not None and entry is project.current:
            is_first = features_table.is_new(self.regions)
            edits = features_table.take_edits(self.regions)
            self._take_classes(Kind.REGION, edits, shown, everywhere=is_first)
        if changed:
            project.note_edit()

    def show_strokes(self) -> None:
        """Redraw our own layer after an undo, or when strokes have come or gone in another way."""
        wanted = self.entry.of_kind(Kind.STROKE)
        if strokes.is_our_strokes(self.strokes) and set(wanted) != set(self._painted):
            assert self.strokes is not None
            with self.writing():
                strokes.paint_strokes(self.strokes, self.source, wanted)
            self._painted = wanted
            self._seen["strokes"] = self._checksum(self.strokes, verify=True)

    def has_other_pixels(self) -> bool:
        """Whether the layer now holds another image, rather than this one filtered or rescaled."""
        old = self.entry.image
        new = self.source.image()
        return old is not None and (old.shape != new.shape or not _resembles(old, new))

    def reread(self, shown: PlaneIndex, **reading: Any) -> None:
        """Change how the image is read. Examples stay put if an axis changes its meaning."""
        before = self.source.axes[:-2]
        vars(self.source).update(reading, undecided=False)
        if (after := self.source.axes[:-2]) != before:
            self.entry.move_planes(before, after, shown)
            self._painted = []
            self._project.history.clear()
            if strokes.is_our_strokes(self.strokes):
                self.strokes = None

    def _sync_image(self, verify: bool) -> bool:
        layers, entry = self.source, self.entry
        if not entry.is_listed:
            entry.source = replace(entry.source, file=layers.file)
        if not self._is_new("image", state := self._image_state(verify)):
            return False
        image = layers.image()
        old = entry.source
        kept = {"by_plane": old.reading.by_plane, "channel_names": old.reading.channel_names}
        reading = replace(layers.reading(), **kept)  # type: ignore[arg-type]
        source = replace(old, paths=layers.paths, series=layers.series, reading=reading)
        regions = None
        if entry.regions and entry.regions.shape == image.shape:
            regions = source.lay_on(image, entry.regions.source)
        content = Content(image, regions, stamps=source.stamps())
        entry.source = replace(source, revision=uuid.uuid4().hex, content=content)
        self._seen["image"] = state
        return bool(entry.annotations)

    def _image_state(self, verify: bool) -> object:
        checksums = [self._checksum(layer, verify) for layer in self.source.layers]
        return self.source.reading(), self.source.undecided, checksums

    def _sync_regions(self, verify: bool) -> bool:
        entry, layer = self.entry, self.regions
        if entry.regions is None:
            self._seen.pop("regions", None)
        if layer is None or not (read := self._read("regions", layer, verify)):
            return False
        if isinstance(layer, Shapes):
            if not features_table.is_new(layer) and self._seen.get("shapes") is layer:
                features_table.follow_shapes(layer)
            self._seen["shapes"] = layer
        origin, labels = read
        source = entry.source.with_regions(origin)
        assert source.content is not None and source.content.image is not None
        regions = source.lay_on(source.content.image, labels)
        content = replace(source.content, regions=regions, stamps=source.stamps())
        entry.source = replace(source, content=content)
        return bool(entry.annotations or entry.kinds)

    def _read(
        self, role: str, layer: Labels | Shapes, verify: bool
    ) -> tuple[RegionSource, Any] | None:
        """Where a layer's regions are from, and its labels or outlines, if they have changed."""
        checksum = self._checksum(layer, verify)
        matrix, offset = (part.round(4) for part in self.source.mapping_from(layer))
        state = layer, checksum, self.source.shape, matrix.tolist(), offset.tolist()
        if role == "within" and isinstance(layer, Shapes):
            state += (features_table.shape_names(layer),)  # type: ignore[assignment]
        if not self._is_new(role, state):
            return None
        if isinstance(layer, Shapes):
            labels: Any = shape_outlines(layer, self.source)
            labels = features_table.with_names(layer, labels) if role == "within" else labels
            checksum = checksum, matrix[-2:, -2:].tolist(), offset[-2:].tolist()
        else:  # a copy, because napari paints in place while a worker may be measuring
            labels = labels_on(layer, self.source).copy()
        origin = layer.metadata.get(ORIGIN) or _first_origin(layer, self.entry)
        if origin.checksum is None:
            origin = layer.metadata[ORIGIN] = origin._replace(checksum=checksum)
        self._seen[role] = state
        is_edited = origin.checksum != checksum
        if origin.source and origin.entry == self.entry.id and not is_edited:
            return origin.source, labels
        is_edited |= isinstance(origin.source, OwnRegions) and origin.source.edited
        regions = OwnRegions.of(labels, origin.name, edited=is_edited and origin.name != "drawn")
        return regions, labels

    def _take_strokes(self, found: list[Annotation]) -> None:
        with self._project.step():
            for stroke in found:
                self._project.tissue.classes.valued(stroke.value)
            self._project.exchange(self.entry, self._painted, found)
            ids = {stroke.id for stroke in found}
            self._painted = [stroke for stroke in self.entry.annotations if stroke.id in ids]

    def _take_image_class(self, shown: PlaneIndex) -> None:
        """From the image's metadata."""
        metadata = self.source.layer.metadata
        project = self._project
        name = metadata.get("class")
        is_first = "mldcbp_class" not in metadata
        if name is not None and name != metadata.get("mldcbp_class"):
            metadata["mldcbp_class"] = name
            if project.current is None and not project.example_counts():
                project.set_kind(Kind.IMAGE)
            self._take_classes(Kind.IMAGE, {1: str(name)}, shown, everywhere=is_first)

    def _take_classes(
        self, kind: Kind, edits: Mapping[int, str | None], shown: PlaneIndex, *, everywhere: bool
    ) -> None:
        if len(set(edits.values())) > MAX_CLASSES:
            raise ValueError(
                f'The column "class" has over {MAX_CLASSES} values, too many for classes, so it '
                "was passed over. Rename that column."
            )
        regions = self.entry.regions_of_kind(kind)
        if edits and regions:
            values = {}
            classes = self._project.objects.classes
            with self._project.step():
                for plane, label in _places(regions, list(edits), shown, everywhere=everywhere):
                    name = edits[label]
                    values[plane, label] = classes.named(name).value if name else None
                self._project.annotate(self.entry, kind, values)

    def _is_new(self, what: str, state: object) -> bool:
        return bool(self._seen.get(what) != state)

    def _checksum(self, layer: Layer, verify: bool) -> object:
        if isinstance(layer, Shapes):
            return checksum_of(layer)
        data = finest(layer)
        known, checksum = self._checksums.get(layer, (None, None))
        in_memory = isinstance(data, np.ndarray)
        if known is not data or (in_memory and (verify or data.nbytes <= _ALWAYS_CHECKED_BYTES)):
            checksum = checksum_of(layer)
            self._checksums[layer] = data, checksum
        return checksum


def has_been_edited(layer: Layer) -> bool:
    return bool(layer.metadata.get(_EDITS))


def checksum_of(layer: Layer) -> object:
    """Equal for as long as a layer's data stays the same."""
    arrays = layer.data if isinstance(layer, Shapes) else [finest(layer)]
    if not all(isinstance(array, np.ndarray) for array in arrays):
        return id(arrays[0]), layer.metadata.get(_EDITS, 0)
    return [(a.shape, a.dtype, zlib.crc32(np.ascontiguousarray(a).data)) for a in arrays]


def _first_origin(layer: Labels | Shapes, entry: ImageEntry) -> Origin:
    """Of a layer that the user has added. Only a lazy one is left to its file."""
    if not (path := layer.source.path):
        return Origin("drawn" if isinstance(layer, Shapes) else "layer")
    is_in_memory = isinstance(layer, Shapes) or isinstance(finest(layer), np.ndarray)
    return Origin("file", None if is_in_memory else Path(path), entry.id)


def _places(
    regions: Regions, labels: list[int], shown: PlaneIndex, *, everywhere: bool
) -> Iterator[tuple[PlaneIndex, int]]:
    """A column that came with a stack speaks of all its planes; an edit, of the one shown.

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
