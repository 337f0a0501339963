"""The layers that show one image of the project, and what changes in them mean for it."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Labels, Layer, Shapes

from mldcbp.classifier.examples import MAX_CLASSES
from mldcbp.core.image import Image, PlaneIndex, is_lazy
from mldcbp.core.outlines import Outline
from mldcbp.core.regions import Regions
from mldcbp.layers import features_table, strokes
from mldcbp.layers.geometry import labels_on, lay_on, shape_outlines
from mldcbp.layers.layer_image import LayerImage, finest
from mldcbp.project.annotations import Annotation, Kind
from mldcbp.project.entry import ImageEntry
from mldcbp.project.project import Project

#: Arrays change in place, often with no event. Up to this size, every click looks for that.
_ALWAYS_CHECKED_BYTES = 2**23
#: In a Labels layer's metadata: the checksum that it had, and the file or finder that it is from.
ORIGIN = "mldcbp_origin"
#: In a layer's metadata: how often it has been edited, which is all we know of a lazy array.
_EDITS = "mldcbp_edits"


class AnnotatedLayer:
    """Passes on what the user does in the layers. Nothing is lost if any of them goes."""

    def __init__(self, source: LayerImage, entry: ImageEntry, project: Project) -> None:
        self.source, self.entry, self._project = source, entry, project
        self.regions: Labels | Shapes | None = None
        self.strokes: Labels | None = None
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
        return {Kind.REGION: self.regions, Kind.STROKE: self.strokes}.get(self.entry.kind)

    @contextmanager
    def writing(self) -> Iterator[None]:
        before, self.is_writing = self.is_writing, True
        try:
            yield
        finally:
            self.is_writing = before

    def doubt(self, layer: Layer) -> None:
        """A layer has said that its data is changing."""
        self._checksums.pop(layer, None)
        layer.metadata[_EDITS] = layer.metadata.get(_EDITS, 0) + 1

    def take_as_read(self) -> None:
        """The layers were made from the entry, so its measurements and results still hold."""
        self._seen["image"] = self._look(verify=True)

    def use_regions(self, layer: Labels | Shapes, shown: PlaneIndex) -> None:
        if isinstance(layer, Labels):
            labels_on(layer, self.source)  # refuses labels that do not fit
            lay_on(layer, self.source)
        self.regions = layer
        self.sync(shown)

    def use_strokes(self, layer: Labels) -> None:
        """The strokes of an earlier layer stay, since the user has not erased them."""
        if layer is self.strokes:
            return
        classes, ours = self._project.classes, strokes.is_our_strokes(layer)
        found = strokes.read_strokes(layer, self.source, set(classes.names()))
        with self._project.step():
            if ours:  # its table names its values, which other classes may have taken
                names = sorted(features_table.take_edits(layer).items())
                values = {old: classes.named(name, old).value for old, name in names if name}
                found = [replace(s, value=values.get(s.value, s.value)) for s in found]
            self.strokes, self._painted = layer, []
            self._take_strokes(found)
        self._seen["strokes"] = self._checksum(layer, verify=True)
        self._painted = [] if ours else self._painted
        self.show_strokes()

    def sync(self, shown: PlaneIndex, *, verify: bool = True) -> None:
        """Bring the entry up to date. Without `verify`, large arrays are taken at their word."""
        if self.is_writing:
            return
        changed = self._sync_image(verify)
        if self.regions is not None and (self.entry.kind is Kind.REGION or self.entry.confined):
            changed = self._sync_regions(verify) or changed
        if self.strokes is not None and self._is_new(
            "strokes", self._checksum(self.strokes, verify)
        ):
            known = set(self._project.classes.names())
            self._take_strokes(strokes.read_strokes(self.strokes, self.source, known))
            self._seen["strokes"] = self._checksum(self.strokes, verify=False)
        if self.entry is self._project.current or self.entry.kind is Kind.IMAGE:
            self._take_classes(shown)
        if changed:
            self._project.note_edit()

    def show_strokes(self) -> None:
        """Redraw our own layer after an undo, or when strokes have come or gone in another way."""
        wanted = self.entry.of_kind(Kind.STROKE)
        if strokes.is_our_strokes(self.strokes) and set(wanted) != set(self._painted):
            assert self.strokes is not None
            with self.writing():
                strokes.paint_strokes(self.strokes, self.source, wanted)
            self._painted, self._seen["strokes"] = wanted, self._checksum(self.strokes, verify=True)

    def has_other_pixels(self) -> bool:
        """Whether the layer now holds another image, rather than this one filtered or rescaled."""
        old, new = self.entry.content.image, self.source.image()
        return old is not None and (old.shape != new.shape or not _resembles(old, new))

    def reread(self, shown: PlaneIndex, **reading: Any) -> None:
        """Change how the image is read. Examples stay put if an axis changes its meaning."""
        before, entry = self.source.axes[:-2], self.entry
        position = dict(zip(before, shown, strict=True))
        vars(self.source).update(reading, undecided=False)
        if (after := self.source.axes[:-2]) != before:

            def moved(annotation: Annotation) -> Annotation:
                at = position | dict(zip(before, annotation.plane, strict=True))
                plane = tuple(at.get(axis, 0) for axis in after)
                return replace(annotation, outline=Outline(annotation.outline.rings, plane))

            entry.annotations = tuple({a.id: a for a in map(moved, entry.annotations)}.values())
            entry.crops, self._painted = (), []
            self._project.history.clear()
            if strokes.is_our_strokes(self.strokes):
                self.strokes = None

    def _sync_image(self, verify: bool) -> bool:
        source, entry = self.source, self.entry
        entry.name = entry.name if entry.is_listed else source.name
        if not self._is_new("image", look := self._look(verify)):
            return False
        image, old, reading = source.image(), entry.content.regions, source.reading()
        fits = old is not None and old.shape == image.shape
        regions = Regions.of(old.source, image, tracks=reading.tracks) if old and fits else None
        files = replace(source.files(), regions=entry.content.files.regions)
        entry.content = entry.content.changed(
            image=image, regions=regions, reading=reading, files=files
        )
        self._seen["image"] = look
        return bool(entry.annotations)

    def _look(self, verify: bool) -> object:
        checksums = [self._checksum(layer, verify) for layer in self.source.layers]
        return self.source.reading(), self.source.undecided, checksums

    def _sync_regions(self, verify: bool) -> bool:
        layer, entry = self.regions, self.entry
        assert layer is not None
        checksum, mapping = self._checksum(layer, verify), self.source.mapping_from(layer)
        look = layer, checksum, self.source.shape, [part.round(4).tolist() for part in mapping]
        if not self._is_new("regions", look) and entry.content.regions is not None:
            return False
        if isinstance(layer, Shapes):
            if not features_table.is_new(layer) and self._seen.get("shapes") is layer:
                features_table.follow_shapes(layer)
            self._seen["shapes"] = layer
            entry.content = entry.content.with_regions(shape_outlines(layer, self.source))
        else:
            labels = labels_on(layer, self.source)
            then, path, by_finder = layer.metadata.get(ORIGIN, (None, None, False))
            if is_lazy(labels) and then is None and layer.source.path:
                then, path = checksum, Path(layer.source.path)
            origin = {"path": path, "by_finder": by_finder} if then == checksum else {}
            # A copy, because napari paints in place while a worker may be measuring.
            entry.content = entry.content.with_regions(labels.copy(), **origin)
        entry.stored_regions, self._seen["regions"] = None, look
        return bool(entry.annotations or entry.in_results)

    def _take_strokes(self, found: list[Annotation]) -> None:
        with self._project.step():
            for stroke in found:
                self._project.classes.valued(stroke.value)
            self._project.exchange(self.entry, self._painted, found)
            ids = {stroke.id for stroke in found}
            self._painted = [stroke for stroke in self.entry.annotations if stroke.id in ids]

    def _take_classes(self, shown: PlaneIndex) -> None:
        """From the regions' column "class", or from the image's metadata."""
        kind, layer = self.entry.kind, self.source.layer
        edits: dict[int, str | None]
        if kind is Kind.IMAGE:
            name = layer.metadata.get("class")
            is_first = "mldcbp_class" not in layer.metadata
            is_new = name is not None and name != layer.metadata.get("mldcbp_class")
            edits, layer.metadata["mldcbp_class"] = {1: str(name)} if is_new else {}, name
        elif kind is Kind.REGION and self.regions is not None:
            is_first = features_table.is_new(self.regions)
            edits = features_table.take_edits(self.regions)
        else:
            return
        if len(set(edits.values())) > MAX_CLASSES:
            raise ValueError(
                f'The column "class" has over {MAX_CLASSES} values, too many for classes, so it '
                "was passed over. Rename that column."
            )
        regions = self.entry.regions_of_kind(kind)
        if edits and regions:
            values = {}
            with self._project.step():
                for plane, label in _places(regions, list(edits), shown, everywhere=is_first):
                    name = edits[label]
                    values[plane, label] = self._project.classes.named(name).value if name else None
                self._project.annotate(self.entry, kind, values)

    def _is_new(self, what: str, look: object) -> bool:
        return bool(self._seen.get(what) != look)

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


def checksum_of(layer: Layer) -> object:
    """Equal for as long as a layer's data stays the same."""
    arrays = layer.data if isinstance(layer, Shapes) else [finest(layer)]
    if not all(isinstance(array, np.ndarray) for array in arrays):
        return id(arrays[0]), layer.metadata.get(_EDITS, 0)
    return [(a.shape, a.dtype, zlib.crc32(np.ascontiguousarray(a).data)) for a in arrays]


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
