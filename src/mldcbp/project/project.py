"""Everything that the user has said and that has been learnt from it. Layers only show it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from psygnal import Signal

from mldcbp.classifier.examples import Examples
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.image import PlaneIndex
from mldcbp.evaluation.report import Report
from mldcbp.evaluation.spot_check import SpotCheck
from mldcbp.features.windows import DEFAULT_WINDOW
from mldcbp.project.annotations import Annotation, Kind, outline_of
from mldcbp.project.cache import Cache
from mldcbp.project.classes import Classes, ObjectClass
from mldcbp.project.entry import ImageEntry
from mldcbp.segmentation.finder import ObjectFinder


class _Before(NamedTuple):
    classes: tuple[ObjectClass, ...]
    annotations: dict[ImageEntry, tuple[Annotation, ...]]


class Project:
    #: Anything that a layer or a widget shows may have changed.
    changed = Signal()
    #: The examples or the settings have changed, so the model is out of date.
    edited = Signal()
    #: The user has saved the examples, as they were at that revision.
    saved = Signal(int)

    def __init__(self) -> None:
        #: Counts the edits, so that work on older examples can give way.
        self.revision = 0
        self.reset()

    def reset(self) -> None:
        self.classes, self.cache = Classes(), Cache()
        self.entries: list[ImageEntry] = []
        #: The image that clicks, the summary and exports are about.
        self.current: ImageEntry | None = None
        #: The untrained classifier whose parameters training uses.
        self.settings, self.window = TextureClassifier(), DEFAULT_WINDOW
        #: How objects are found in images that have no segmentation.
        self.finder: ObjectFinder | None = None
        self.model: TextureClassifier | None = None
        #: What the model was trained on. None for one from elsewhere, which Live leaves alone.
        self.examples: Examples | None = None
        #: The model's score, or the reason why it has none.
        self.score: Report | str = ""
        #: What the model last said of each entry. `prediction.py` knows whether that still holds.
        self.results: dict[ImageEntry, Any] = {}
        self.spot_check: SpotCheck | None = None
        #: Maps lose islands under this area, in µm² or else pixels, and may show their confidence.
        self.min_area, self.with_confidence = 0.0, False
        #: Whether summaries leave out the objects at an image's border.
        self.without_border = False
        self.history: list[_Before] = []
        self._in_step = False

    @property
    def learns_from_strokes(self) -> bool:
        """As the chosen image says; with none chosen, if there are no other examples."""
        if self.current is not None:
            return self.current.kind is Kind.STROKE
        return not self.example_counts() and bool(self.example_counts(strokes=True))

    @property
    def model_is_adopted(self) -> bool:
        return self.model is not None and self.examples is None

    def example_counts(self, *, strokes: bool = False) -> Counter[int]:
        """How many regions and images, or else strokes, have each class value."""
        every = (annotation for entry in self.entries for annotation in entry.annotations)
        return Counter(a.value for a in every if (a.kind is Kind.STROKE) == strokes)

    @contextmanager
    def step(self) -> Iterator[None]:
        """Changes to classes and annotations that Undo takes back as one, as does an error."""
        if self._in_step:
            yield
            return
        before, self._in_step = self._now(), True
        try:
            yield
        except BaseException:
            self._restore(before)
            raise
        finally:
            self._in_step = False
        if (after := self._now()) != before:
            self.history.append(before)
            self._announce(before, after)

    def undo(self) -> None:
        if self.history:
            before = self._now()
            self._restore(self.history.pop())
            self._announce(before, self._now())

    def annotate(
        self, entry: ImageEntry, kind: Kind, values: Mapping[tuple[PlaneIndex, int], int | None]
    ) -> None:
        """Give the objects at some (plane, label) a class value, or with None take theirs away."""
        regions = entry.regions_of_kind(kind)
        assert regions is not None
        outlines = {key: outline_of(regions, *key) for key in values}
        if missing := [(*p, n) if p else n for (p, n), found in outlines.items() if found is None]:
            raise ValueError(f"{entry.name} has no region {missing[:10]}. Give labels that exist.")
        placed = entry.on_objects(kind)
        old = [a for p, n in values for a in placed.get((regions.frame_of(p)[0], n), ())]
        new = {
            (regions.frame_of(plane)[0], label): Annotation(kind, outline, value)
            for (plane, label), outline in outlines.items()
            if outline and (value := values[plane, label])
        }
        # Those in conflict on an object give way too: the user has now said what it is.
        old += [a for a in entry.of_kind(kind) if entry.content.found[a.id] in new]
        self.exchange(entry, old, new.values())

    def exchange(
        self, entry: ImageEntry, old: Iterable[Annotation], new: Iterable[Annotation] = ()
    ) -> None:
        """Remove some annotations and add others, which replace any on the very same pixels."""
        gone, present = set(old), {annotation.id: annotation for annotation in entry.annotations}
        kept = {key: annotation for key, annotation in present.items() if annotation not in gone}
        for annotation in new:
            same = annotation.id in present and present[annotation.id].value == annotation.value
            kept[annotation.id] = present[annotation.id] if same else annotation
        if kept != present:
            with self.step():
                entry.annotations = tuple(kept.values())

    def remove_class(self, kind: ObjectClass) -> None:
        with self.step():
            self.classes.remove(kind)
            for entry in self.entries:
                self.exchange(entry, [a for a in entry.annotations if a.value == kind.value])

    def forget(self, entries: Iterable[ImageEntry]) -> None:
        with self.step():
            for entry in entries:
                self.exchange(entry, entry.annotations)

    def configure(self, window: int, **parameters: Any) -> None:
        self.settings, self.window = replace(self.settings, **parameters), window
        self._follow_classes()
        self.note_edit()

    def set_model(
        self, model: TextureClassifier | None, examples: Examples | None = None, score: str = ""
    ) -> None:
        self.model, self.examples, self.score = model, examples, score
        self._follow_classes()
        self.changed.emit()

    def adopt_model(self, model: TextureClassifier, note: str = "") -> None:
        """Use a model that was fitted elsewhere. Its classes join the project's by name."""
        model = copy(model)
        given = zip(
            model.classes_.tolist(), model.map_values_.tolist(), model.colours_, strict=True
        )
        kinds = [self.classes.named(*kind) for kind in given]
        for name, kind in zip(model.classes_.tolist(), kinds, strict=True):
            self.classes.change(kind, background=kind.background or name in model.background_)
        values = [kind.value for kind in kinds]
        model.map_values_ = np.array(values, self.classes.value_type)
        self.window, self.history = model.window_ or self.window, []
        self.min_area = model.min_area_
        self.finder = model.object_finder_ or self.finder
        self.set_model(model, None, note)

    def note_edit(self) -> None:
        self.revision += 1
        self.changed.emit()
        self.edited.emit()

    def _now(self) -> _Before:
        annotations = {entry: entry.annotations for entry in self.entries if entry.annotations}
        return _Before(self.classes.all, annotations)

    def _restore(self, before: _Before) -> None:
        self.classes.all = before.classes
        self.entries += [entry for entry in before.annotations if entry not in self.entries]
        for entry in self.entries:
            entry.annotations = before.annotations.get(entry, ())

    def _announce(self, before: _Before, after: _Before) -> None:
        if before.classes != after.classes:
            self._follow_classes()
            names = self.classes.names()
            for old in before.classes:
                if check := self.spot_check:
                    self.spot_check = check.renamed(old.name, names.get(old.value, old.name))
        if before.annotations != after.annotations:
            self.note_edit()
        else:
            self.changed.emit()

    def _follow_classes(self) -> None:
        """The model speaks in the classes' present names and colours, or goes with one of them."""
        if self.model is None:
            return
        kinds = {kind.value: kind for kind in self.classes}
        if not set(values := self.model.map_values_.tolist()) <= set(kinds):
            self.model, self.examples, self.score = None, None, ""
            return
        model, own = copy(self.model), [kinds[value] for value in values]
        renamed = dict(zip(model.classes_.tolist(), (kind.name for kind in own), strict=True))
        model.classes_ = np.array(list(renamed.values()))
        model.colours_ = [kind.colour for kind in own]
        model.background_ = [kind.name for kind in own if kind.background]
        model.min_area_ = self.min_area
        self.model = model
        if self.examples is not None and any(old != new for old, new in renamed.items()):
            names = np.array([renamed[name] for name in self.examples.classes.tolist()])
            self.examples = replace(self.examples, classes=names)
            if isinstance(self.score, Report):
                self.score = self.score.renamed(renamed)
