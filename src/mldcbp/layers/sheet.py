"""An image, the layer that divides it, and the classes that the user gave the parts."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels, Layer, Shapes
from skimage.util import map_array

from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.image import PlaneIndex
from mldcbp.layers import feature_tables
from mldcbp.layers.cache import Cache
from mldcbp.layers.classes import Classes
from mldcbp.layers.geometry import label_planes, shape_outlines
from mldcbp.layers.snapshot import Key, Kind, Snapshot
from mldcbp.layers.source import Source


class Sheet:
    def __init__(
        self, source: Source, layer: Layer | None, kind: Kind, on_edit: Callable[["Sheet"], None]
    ) -> None:
        self.source, self.layer, self.kind = source, layer, kind
        self.marks: dict[Key, int] = {}
        #: The predictions for each plane.
        self.tables: dict[PlaneIndex, pd.DataFrame] = {}
        #: The model that made them, and the regions that "Next uncertain" has shown.
        self.model: TextureClassifier | None = None
        self.visited: set[Key] = set()
        #: The plane that its features table speaks of.
        self.last_shown: PlaneIndex = ()
        #: Why the model could not be applied along with other whole images.
        self.refusal = ""
        #: The "class" column as the sheet last wrote it, to tell what the user has changed.
        self.published: dict[int, str] | None = None
        #: A layer that was merely tried as strokes keeps its own colours.
        self.is_painted_in = self.owns_layer
        #: The layers when they last fitted together, in case they are closed when they do not.
        self.last_snapshot: Snapshot | None = None
        self._is_writing = False
        self._on_edit, self.stamp = on_edit, object()
        self._versions: dict[PlaneIndex, tuple[Hashable, Hashable]] = {}
        for emitter in self._emitters():
            emitter.connect(self._edited)

    @property
    def owns_layer(self) -> bool:
        """Whether its strokes are in a layer that the plugin made for them."""
        return self.layer is not None and bool(self.layer.metadata.get("strokes"))

    def close(self) -> None:
        for emitter in self._emitters():
            emitter.disconnect(self._edited)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Our own changes to the layer are no edits."""
        self._is_writing = True
        try:
            yield
        finally:
            self._is_writing = False

    def forget_measurements(self) -> None:
        self.stamp, self._versions, self.tables = object(), {}, {}

    def snapshot(self, cache: Cache, *, verify: bool = True) -> Snapshot:
        """Without `verify`, the layers are taken to be as they were last measured."""
        if verify:
            self._versions = {}
        self.last_snapshot = Snapshot(
            file=self.source.file,
            group=self.source.group or str(self.source.layer.unique_id),
            kind=self.kind,
            image=self.source.image(),
            labels=label_planes(self.layer, self.source)
            if isinstance(self.layer, Labels)
            else None,
            outlines=shape_outlines(self.layer, self.source) if self.kind is Kind.SHAPES else [],
            marks=dict(self.marks),
            cache=cache,
            stamp=self.stamp,
            versions=self._versions,
        )
        return self.last_snapshot

    def key_at(self, pixel: np.ndarray) -> Key | None:
        """The region at (*plane, row, column); of overlapping shapes, the smallest."""
        if ((pixel < 0) | (pixel >= self.source.shape)).any():
            return None
        *plane, row, column = pixel.tolist()
        index, label = tuple(plane), 1
        if isinstance(self.layer, Labels):
            label = int(label_planes(self.layer, self.source)(index)[row, column])
        elif self.kind is Kind.SHAPES:
            hits = {
                number: np.ptp(outline.rings[0], axis=0).prod()
                for number, outline in enumerate(shape_outlines(self.layer, self.source), 1)
                if outline.plane in {(), index} and outline.contains(row, column)
            }
            label = min(hits, key=hits.__getitem__, default=0)
        return (index, label) if label else None

    def key_for(self, label: int | tuple[int, ...], shown: PlaneIndex) -> Key:
        """A label alone means the plane that its shape is on, or else the plane shown."""
        if isinstance(label, tuple):
            return tuple(map(int, label[:-1])), int(label[-1])
        if self.kind is Kind.SHAPES:
            outlines = shape_outlines(self.layer, self.source)
            if 1 <= label <= len(outlines):
                shown = outlines[label - 1].plane or shown
        return shown, int(label)

    def read_classes(self, classes: Classes, shown: PlaneIndex) -> bool:
        """Take over what the layer's own "class" column says. True if that changed anything."""
        before = dict(self.marks)
        if self.layer is None:
            name = self.source.layer.metadata.get("class")
            listed = {} if name is None or self.kind is Kind.STROKES else {1: str(name)}
        else:
            if self.kind is Kind.SHAPES and self.published is not None:
                self._follow_renumbering()
            listed = feature_tables.listed_classes(self.layer)
        if self.kind is Kind.STROKES:
            if self.published is None:
                self._adopt_stroke_names(listed, classes)
        else:
            known = self.published or {}
            changed = {
                n: listed.get(n, "") for n in [*listed, *known] if listed.get(n) != known.get(n)
            }
            for key in self._keys_of(list(changed), shown):
                self.marks.pop(key, None)
                if name := changed[key[1]]:
                    self.marks[key] = classes.named(name).value
        self.published = listed
        return self.marks != before

    def _adopt_stroke_names(self, names: dict[int, str], classes: Classes) -> None:
        """Painted values are class values, so strokes move if their class has another."""
        values = (
            {value: classes.named(name, value).value for value, name in sorted(names.items())}
            if self.is_painted_in
            else {}
        )
        if any(old != new for old, new in values.items()):
            layer: Any = self.layer
            with self.writing():
                layer.data = map_array(
                    np.asarray(layer.data), np.array(list(values)), np.array(list(values.values()))
                )

    def _keys_of(self, labels: list[int], shown: PlaneIndex) -> list[Key]:
        """A column that came with a stack speaks of all planes; an edit, of the one shown."""
        if not labels:
            return []
        planes = list(np.ndindex(*self.source.shape[:-2])) if self.published is None else [shown]
        if self.kind is Kind.SHAPES:
            outlines = shape_outlines(self.layer, self.source)
            return [(outlines[n - 1].plane or shown, n) for n in labels if n <= len(outlines)]
        if self.kind is Kind.IMAGE or len(planes) == 1:
            return [(plane, label) for plane in planes for label in labels]
        under = label_planes(self.layer, self.source)
        return [
            (p, n)
            for p in planes
            for n in np.intersect1d(np.asarray(np.unique(under(p))), labels).tolist()
        ]

    def _follow_renumbering(self) -> None:
        """Deleting a shape renumbers the rest, and a new shape copies another's features."""
        assert self.published is not None
        with self.writing():
            moved = feature_tables.renumber_shapes(self.layer)
        if moved is not None:
            self.marks = {
                (p, moved[n]): value for (p, n), value in self.marks.items() if n in moved
            }
            self.published = {moved[n]: name for n, name in self.published.items() if n in moved}

    def _emitters(self) -> list[Any]:
        emitters = [self.source.layer.events.data]
        if self.layer is not None:
            emitters += [self.layer.events.data, self.layer.events.features]
        return emitters + ([self.layer.events.paint] if isinstance(self.layer, Labels) else [])

    def _edited(self, event: Any) -> None:
        # Shapes announce each change before they make it, too.
        if self._is_writing or str(getattr(event, "action", "")).endswith("ing"):
            return
        if event.type != "features":
            self.forget_measurements()
        self._on_edit(self)


def kind_of(layer: Layer | None, *, strokes: bool = False) -> Kind:
    if layer is None:
        return Kind.STROKES if strokes else Kind.IMAGE
    if isinstance(layer, Labels):
        return Kind.STROKES if strokes or layer.metadata.get("strokes") else Kind.OBJECTS
    if isinstance(layer, Shapes):
        return Kind.SHAPES
    raise TypeError(f"Regions come from a Labels or a Shapes layer, not from {layer!r}.")
