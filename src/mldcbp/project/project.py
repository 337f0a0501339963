"""Everything that the user has said and that has been learnt from it. Layers only show it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from psygnal import Signal

from mldcbp.batch.cache import FeatureCache
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.image import PlaneIndex
from mldcbp.core.look import Look
from mldcbp.core.outlines import Outline
from mldcbp.core.regions import plane_name
from mldcbp.evaluation.spot_check import SpotCheck
from mldcbp.features.windows import DEFAULT_WINDOW
from mldcbp.project.annotations import Annotation, Kind, ObjectKey
from mldcbp.project.classes import Classes, ObjectClass
from mldcbp.project.classification import Classification
from mldcbp.project.entry import ImageEntry
from mldcbp.project.sitting import Sitting, question
from mldcbp.segmentation.finder import ObjectFinder


class _State(NamedTuple):
    """What Undo brings back."""

    object_classes: tuple[ObjectClass, ...]
    tissue_classes: tuple[ObjectClass, ...]
    annotations: dict[ImageEntry, tuple[Annotation, ...]]


class Project:
    #: Anything that a layer or a widget shows may have changed.
    changed = Signal()
    #: The examples or the settings have changed, so a model is out of date.
    edited = Signal()
    #: Pictures of the images have to be made again.
    look_changed = Signal()
    #: The user has saved the examples, as they were at that revision.
    saved = Signal(int)

    def __init__(self) -> None:
        #: Counts the edits, so that work on older examples can give way.
        self.revision = 0
        self.reset()

    def reset(self) -> None:
        #: Regions and whole images share one job, and strokes have the other.
        self.objects = Classification()
        self.tissue = Classification()
        #: What the user is classifying.
        self.kind = Kind.REGION
        self.entries: list[ImageEntry] = []
        #: The image that clicks, the summary and exports are about.
        self.current: ImageEntry | None = None
        self.cache = FeatureCache()
        #: The untrained classifier whose parameters training uses.
        self.settings = TextureClassifier()
        self.window = DEFAULT_WINDOW
        #: How objects are found in images that have no segmentation.
        self.finder: ObjectFinder | None = None
        #: The pixels of the folder's next image, after what they are of.
        self.read_ahead: tuple[object, Any] | None = None
        #: The maps of open images. `maps.py` knows whether they still hold.
        self.maps: dict[ImageEntry, Any] = {}
        #: Maps lose islands under this area, in µm² or else pixels.
        self.min_area = 0.0
        self.with_confidence = False
        self.sitting = Sitting()
        #: How pictures show the images: as the canvas shows the current one.
        self.look = Look()
        self.spot_check: SpotCheck | None = None
        #: Whether summaries leave out the objects at an image's border.
        self.without_border = False
        #: The condition that the others are compared with, if the user has chosen one.
        self.reference = ""
        #: The compartment to whose border the objects' distances are measured.
        self.distance_to = ""
        #: Where the objects of each image lie. `compartments.py` knows whether that still holds.
        self.places: dict[ImageEntry, Any] = {}
        #: The stamp that each project file had when it was last opened or saved here.
        self.file_stamps: dict[Path, str] = {}
        self.history: list[_State] = []
        self._in_step = False

    def job(self, kind: Kind) -> Classification:
        return self.tissue if kind is Kind.STROKE else self.objects

    @property
    def active(self) -> Classification:
        return self.job(self.kind)

    @property
    def classes(self) -> Classes:
        return self.active.classes

    @property
    def model(self) -> TextureClassifier | None:
        return self.active.model

    def example_counts(self, *, strokes: bool = False) -> Counter[int]:
        """How many regions and images, or else strokes, have each class value."""
        every = (annotation for entry in self.entries for annotation in entry.annotations)
        return Counter(a.value for a in every if (a.kind is Kind.STROKE) == strokes)

    def set_kind(self, kind: Kind) -> None:
        """Classes that were named before the job was chosen go to that job."""
        old = self.active
        new = self.job(kind)
        is_unused = not (old.model or self.example_counts(strokes=old is self.tissue))
        if len(old.classes) and not len(new.classes) and is_unused:
            old.classes, new.classes = new.classes, old.classes
            self.history.clear()
        self.kind = kind

    def job_with_class(self, name: str) -> Classification:
        """The active job, unless only the other has this class."""
        having = (j for j in (self.active, self.objects, self.tissue) if name in j.classes.values())
        return next(having, self.active)

    def take_class(self, name: str) -> ObjectClass:
        """The active job's class of that name. The other job's is copied, or if unused moved."""
        job = self.job_with_class(name)
        found = job.classes.find(name)
        if job is not self.active:
            is_used = found.value in self.example_counts(strokes=job is self.tissue)
            with self.step():
                self.classes.add(name, found.value, found.colour)
                if not (is_used or (job.model and name in job.model.classes_)):
                    job.classes.remove(found)
        return self.classes.find(name)

    @contextmanager
    def step(self) -> Iterator[None]:
        """Changes to classes and annotations that Undo takes back as one, as does an error."""
        if self._in_step:
            yield
            return
        before = self._state()
        self._in_step = True
        try:
            yield
        except BaseException:
            self._restore(before)
            raise
        finally:
            self._in_step = False
        if self._state() != before:
            self.history.append(before)
            self._announce(before)

    def undo(self) -> None:
        if self.history:
            before = self._state()
            self._restore(self.history.pop())
            self._announce(before)

    def earlier_annotations(self, entry: ImageEntry) -> list[Annotation]:
        """Those that Undo could bring back."""
        return list({a: None for state in self.history for a in state.annotations.get(entry, ())})

    def annotate(
        self, entry: ImageEntry, kind: Kind, values: Mapping[tuple[PlaneIndex, int], int | None]
    ) -> None:
        """Give the objects at some (plane, label) a class value, or with None take theirs away."""
        self.annotate_outlines(entry, kind, entry.outline_objects(kind, values), values.values())

    def annotate_outlines(
        self,
        entry: ImageEntry,
        kind: Kind,
        objects: Iterable[tuple[ObjectKey, Outline]],
        values: Iterable[int | None],
    ) -> None:
        """As `annotate`, from what `ImageEntry.outline_objects` gave."""
        given = {key: (outline, v) for (key, outline), v in zip(objects, values, strict=True)}
        placements = entry.placements(kind)
        old = [a for a in entry.of_kind(kind) if placements.get(a.id) in given]
        forecasts = {placements[a.id]: a.forecast for a in old}
        new = []
        for (plane, label), (outline, value) in given.items():
            asked = self.sitting.asked.get(question(entry, kind, plane_name(plane), label))
            if value:
                new.append(Annotation(kind, outline, value, forecasts.get((plane, label), asked)))
        self.exchange(entry, old, new)

    def exchange(
        self, entry: ImageEntry, old: Iterable[Annotation], new: Iterable[Annotation] = ()
    ) -> None:
        """Remove some annotations and add others, which replace any on the very same pixels."""
        gone = set(old)
        present = {annotation.id: annotation for annotation in entry.annotations}
        kept = {key: annotation for key, annotation in present.items() if annotation not in gone}
        for annotation in new:
            same = annotation.id in present and present[annotation.id].value == annotation.value
            kept[annotation.id] = present[annotation.id] if same else annotation
            entry.kinds |= {annotation.kind}
        if kept != present:
            with self.step():
                entry.annotations = tuple(kept.values())

    def remove_class(self, job: Classification, removed: ObjectClass) -> None:
        with self.step():
            job.classes.remove(removed)
            for entry in self.entries:
                of_job = (a for a in entry.annotations if self.job(a.kind) is job)
                self.exchange(entry, [a for a in of_job if a.value == removed.value])

    def forget(self, entries: Iterable[ImageEntry]) -> None:
        with self.step():
            for entry in entries:
                self.exchange(entry, entry.annotations)

    def configure(self, window: int, min_area: float, **parameters: Any) -> None:
        self.settings = replace(self.settings, **parameters)
        self.window = window
        self.min_area = min_area
        if self.tissue.model:
            self.tissue.model.min_area_ = min_area
        self.note_edit()

    def adopt_model(self, model: TextureClassifier, kind: Kind | None, note: str = "") -> None:
        """Use a model from elsewhere for one kind of job: by default, what it was trained for."""
        if kind is None:
            kind = Kind(model.job_ or (Kind.REGION if self.kind is Kind.STROKE else self.kind))
        self.set_kind(kind)
        self.active.adopt_model(model, note)
        self.history.clear()
        if kind is Kind.STROKE:
            self.window = model.window_ or self.window
            self.min_area = model.min_area_
        self.offer_finder(model.object_finder_)
        self.changed.emit()

    def offer_finder(self, finder: ObjectFinder | None) -> None:
        """Use a model's finder, unless the folder has masks. A batch decides in the same way."""
        has_masks = any(e.is_listed and isinstance(e.source.regions, Path) for e in self.entries)
        if finder and not has_masks:
            self.use_finder(finder)

    def use_finder(self, finder: ObjectFinder | None) -> None:
        """For the folder's images that have no objects. Objects that are on show stay."""
        self.finder = finder
        for entry in self.entries if finder else ():
            source = entry.source
            may_change = entry.regions is None and (entry.is_listed or not entry.is_open)
            if may_change and (source.regions is None or source.finder):
                entry.source = source.with_regions(finder)

    def set_look(self, look: Look) -> None:
        if look != self.look:
            self.look = look
            self.look_changed.emit()

    def note_edit(self) -> None:
        self.revision += 1
        self.changed.emit()
        self.edited.emit()

    def _state(self) -> _State:
        annotations = {entry: entry.annotations for entry in self.entries if entry.annotations}
        return _State(self.objects.classes.all, self.tissue.classes.all, annotations)

    def _restore(self, state: _State) -> None:
        self.objects.classes.all = state.object_classes
        self.tissue.classes.all = state.tissue_classes
        self.entries += [entry for entry in state.annotations if entry not in self.entries]
        for entry in self.entries:
            entry.annotations = state.annotations.get(entry, ())

    def _announce(self, before: _State) -> None:
        after = self._state()
        if before.tissue_classes != after.tissue_classes:
            self.tissue.follow_classes()
        if before.object_classes != after.object_classes:
            self.objects.follow_classes()
            names = self.objects.classes.names()
            for old in before.object_classes:
                if check := self.spot_check:
                    self.spot_check = check.renamed(old.name, names.get(old.value, old.name))
        if before.annotations != after.annotations:
            self.note_edit()
        else:
            self.changed.emit()
