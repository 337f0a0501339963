"""What one viewer knows: its classes, annotations and model. It outlives any dock."""

import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer, Shapes
from psygnal import Signal

from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.image import PlaneIndex
from mldcbp.evaluation.report import Report
from mldcbp.features.windows import DEFAULT_WINDOW
from mldcbp.layers import display
from mldcbp.layers.cache import Cache
from mldcbp.layers.classes import Classes
from mldcbp.layers.clippings import ClosedSheet
from mldcbp.layers.results import RESULT, Results, place, restyle, restyle_strokes
from mldcbp.layers.sheet import Sheet, kind_of
from mldcbp.layers.snapshot import Key, Kind
from mldcbp.layers.source import Source


class State:
    #: Anything that a widget shows may have changed.
    changed = Signal()
    #: The examples have changed, so the model is out of date.
    edited = Signal()

    def __init__(self, viewer: Any) -> None:
        self._viewer = weakref.ref(viewer)
        self.classes, self.cache, self.results = Classes(), Cache(), Results(self._viewer)
        self.sheets: list[Sheet] = []
        self.closed: list[ClosedSheet] = []
        self.current: Sheet | None = None
        #: The untrained classifier whose parameters training uses.
        self.settings = TextureClassifier()
        self.window = DEFAULT_WINDOW
        self.model: TextureClassifier | None = None
        #: The model's score, or the reason why it has none.
        self.score: Report | str = ""
        #: What the model was trained on, if that was here.
        self.training: Any = None
        #: For each annotation that can be undone, what its regions were before.
        self.history: list[tuple[Sheet, dict[Key, int | None]]] = []
        #: Counts the edits, so that work on older examples can give way.
        self.revision = 0
        #: A model from a file or from Folders, which the live loop must not replace.
        self.model_is_adopted = False
        #: How many jobs have asked that the frames of whole images, or class colours, wait.
        self.frame_pauses = self.colour_pauses = 0
        self._sources: dict[Layer, Source] = {}
        viewer.layers.events.removing.connect(self._guard_canvas)
        viewer.layers.events.removed.connect(self._on_removed)
        viewer.dims.events.current_step.connect(self._on_step)

    @property
    def viewer(self) -> Any:
        return self._viewer()

    @property
    def value_type(self) -> np.dtype:
        return np.min_scalar_type(max(self.classes.names(), default=1))

    @property
    def learns_from_strokes(self) -> bool:
        """As the chosen sheet says; with none chosen, if there are no other examples."""
        return self.current.kind is Kind.STROKES if self.current else not self.example_counts()

    def user_layers(self, *kinds: type[Layer]) -> list[Any]:
        return [
            layer
            for layer in self.viewer.layers
            if isinstance(layer, kinds) and RESULT not in layer.metadata
        ]

    def source(self, image: ImageLayer) -> Source:
        image = self.own(image)
        if not isinstance(image, ImageLayer):
            raise TypeError(f"Give an Image layer, not {image!r}.")
        if image not in self._sources:
            self._sources[image] = Source.guess(image)
            for name in ("scale", "translate", "rotate", "shear", "affine", "units"):
                getattr(image.events, name).connect(self._on_moved)
        return self._sources[image]

    def own(self, layer: Any) -> Any:
        """The viewer's layer, given itself, its name, or the proxy that plugins are handed."""
        if not isinstance(layer, str | Layer):
            raise TypeError(f"Give a layer or its name, not a {type(layer).__name__}.")
        if layer not in self.viewer.layers:
            raise ValueError(f"{layer!r} is not in the viewer. Add it first.")
        return self.viewer.layers[self.viewer.layers.index(layer)]

    def sheet(
        self, image: ImageLayer, regions: Layer | None = None, *, strokes: bool = False
    ) -> Sheet:
        source, layer = self.source(image), None if regions is None else self.own(regions)
        kind = kind_of(layer, strokes=strokes)
        for sheet in self.sheets:
            if (sheet.source, sheet.layer, sheet.kind) == (source, layer, kind):
                return sheet
        sheet = Sheet(source, layer, kind, self._on_edit)
        sheet.last_shown = self.shown_plane(sheet)
        try:
            sheet.read_classes(self.classes, self.shown_plane(sheet))
            self.sheets.append(sheet)
            display.draw_marks(self, sheet)
        except ValueError:
            sheet.close()
            self.sheets = [other for other in self.sheets if other is not sheet]
            raise
        return sheet

    def choose(self, sheet: Sheet) -> None:
        """Make a sheet the current one, and tidy away what belongs to none."""
        old, self.current = self.current, sheet
        if (
            old is not None
            and old is not sheet
            and old.kind is Kind.STROKES
            and old.layer is not None
            and not old.is_painted_in
        ):
            self.drop(old)  # it was only tried
        for owner in self.results.owners():
            if isinstance(owner, Sheet) and owner not in self.sheets:
                for role in ("examples", "predicted"):
                    self.results.remove((owner, role))
        if old is not sheet:
            self.restyle()

    def drop(self, sheet: Sheet) -> None:
        sheet.close()
        self.sheets.remove(sheet)
        self.history = [entry for entry in self.history if entry[0] is not sheet]
        if self.current is sheet:
            self.current = None

    def map_sheet(self, source: Source) -> Sheet:
        """The sheet of an image's strokes. A model can map it before any are painted."""
        own = [
            sheet for sheet in self.sheets if sheet.source is source and sheet.kind is Kind.STROKES
        ]
        if self.current in own and self.current.layer is not None:
            return self.current
        return own[-1] if own else self.sheet(source.layer, strokes=True)

    def whole_images(self) -> list[Sheet]:
        """A sheet for every image that is not a channel of another."""
        companions = {layer for source in self._sources.values() for layer in source.companions}
        return [
            self.sheet(layer) for layer in self.user_layers(ImageLayer) if layer not in companions
        ]

    def adopt_classed_images(self) -> None:
        """An Image layer with a "class" in its metadata is an example as a whole."""
        known = {sheet.source.layer for sheet in self.sheets if sheet.kind is Kind.IMAGE}
        if new := [
            i for i in self.user_layers(ImageLayer) if "class" in i.metadata and i not in known
        ]:
            with self.frames_paused():
                for layer in new:
                    self.sheet(layer)

    def shown_plane(self, sheet: Sheet) -> PlaneIndex:
        return sheet.source.shown_plane(self.viewer)

    def example_counts(self) -> Counter[int]:
        """How many regions have each class value, in open and closed images."""
        closed = [
            c.value
            for sheet in self.closed
            if sheet.kind is not Kind.STROKES
            for c in sheet.clippings
        ]
        return Counter([value for sheet in self.sheets for value in sheet.marks.values()] + closed)

    def note_edit(self) -> None:
        self.revision += 1
        self.changed.emit()
        self.edited.emit()

    def set_model(self, model: TextureClassifier | None, score: Report | str = "") -> None:
        self.model, self.score, self.training = model, score, None
        self.model_is_adopted = model is not None
        self.changed.emit()

    def restyle(self) -> None:
        """Show the classes' present names and colours everywhere."""
        for sheet in self.sheets:
            if sheet.is_painted_in and not self.colour_pauses:
                with sheet.writing():
                    restyle_strokes(sheet.layer, self.classes)
            for role in ("examples", "predicted"):
                if isinstance(layer := self.results.get((sheet, role)), Labels):
                    restyle(layer, self.classes)
            if sheet.kind is not Kind.IMAGE:
                display.draw_tables(self, sheet)
        for source in self._sources.values():
            if layer := self.results.get((source, "map")):
                restyle(layer, self.classes)
        display.draw_frames(self)
        self.changed.emit()

    @contextmanager
    def frames_paused(self) -> Iterator[None]:
        """One layer frames all whole images, so redraw it once after changing many."""
        self.frame_pauses += 1
        try:
            yield
        finally:
            self.frame_pauses -= 1
            display.draw_frames(self)

    def clip(self, sheet: Sheet) -> Any:
        """A function that cuts out a sheet's annotations, which may be slow."""
        source, window = sheet.source, self.window
        try:
            snapshot = sheet.snapshot(self.cache)
        except ValueError:
            if sheet.last_snapshot is None:
                raise
            snapshot = replace(sheet.last_snapshot, marks=dict(sheet.marks))
        reading = {name: getattr(source, name) for name in ("channel_axis", "level", "group")}
        reading["companions"] = [layer.name for layer in source.companions]
        return lambda: ClosedSheet.cut(snapshot, reading, window)

    def _on_edit(self, sheet: Sheet) -> None:
        with suppress(ValueError):  # layers that no longer fit are refused by the next job
            marks = sheet.marks
            sheet.read_classes(self.classes, self.shown_plane(sheet))
            if sheet.marks is not marks:  # renumbered
                self.history = [entry for entry in self.history if entry[0] is not sheet]
            display.draw_marks(self, sheet)
        self.note_edit()

    def _on_moved(self, event: Any) -> None:
        if source := self._sources.get(event.source):
            sheets = [sheet for sheet in self.sheets if sheet.source is source]
            layers = [layer for owner in (source, *sheets) for layer in self.results.of(owner)]
            for layer in [*layers, *(sheet.layer for sheet in sheets if sheet.owns_layer)]:
                if not isinstance(layer, Shapes):
                    place(layer, source.placement())

    def _on_step(self) -> None:
        for sheet in self.sheets:
            if len(sheet.source.shape) > 2 and sheet.source.layer in self.viewer.layers:
                # napari also reports a step in the middle of adding a layer, ours included.
                before, sheet.last_shown = sheet.last_shown, self.shown_plane(sheet)
                if before != sheet.last_shown:
                    display.draw_tables(self, sheet)

    def _guard_canvas(self) -> None:
        """napari 0.10 sends a removal's OpenGL commands to whichever context is current, and
        can crash at the next paint if that is the window's and not the canvas's."""
        with suppress(AttributeError):  # there may be no window
            self.viewer.window._qt_viewer.canvas.native.makeCurrent()

    def _on_removed(self, event: Any) -> None:
        gone = event.value
        self.results.forget(gone)
        self._sources.pop(gone, None)
        for sheet in list(self.sheets):
            if gone is sheet.layer or gone is sheet.source.layer or gone in sheet.source.companions:
                self._close(sheet)
        for source in self._sources.values():
            source.companions = [layer for layer in source.companions if layer is not gone]

    def _close(self, sheet: Sheet) -> None:
        self.drop(sheet)
        if sheet.marks or sheet.is_painted_in:
            with suppress(ValueError):
                if (closed := self.clip(sheet)()).clippings:
                    closed.deleted_from = sheet.source.layer.unique_id
                    self.closed.append(closed)
        self.changed.emit()
