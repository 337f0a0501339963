"""What every task offers: it trains, predicts, asks and exports, from a snapshot of the project.

A task changes nothing. Its methods either look a result up in the memo, and give None if it is not
there, or are jobs that work it out.
"""

import json
import math
import os
import weakref
import zlib
from abc import ABC, abstractmethod
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from mldcbp.batch.engine import ImageJob, Outcome, TableAnalysis, analyse, on_one_bar
from mldcbp.batch.identity import Signature
from mldcbp.batch.source import Content, ImageSource
from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.classifier.examples import Examples, TooFewClasses, check_count
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.model_file import to_json
from mldcbp.classifier.pixels.class_map import Sketch
from mldcbp.classifier.presets import input_spec_for
from mldcbp.classifier.training import TrainingImage, gather_examples
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.columns import Columns
from mldcbp.core.image import Image, PlaneIndex
from mldcbp.core.messages import Refusal
from mldcbp.core.options import ClassifierOptions
from mldcbp.core.outlines import Outline
from mldcbp.core.parallel import Progress, one_blas_thread
from mldcbp.core.regions import plane_name
from mldcbp.project.annotations import (
    Annotation,
    Forecast,
    ObjectKey,
    scope_checksum,
    without_conflicts,
)
from mldcbp.project.crops import Cropper, Crops
from mldcbp.project.document import Classes, Document, ImageEntry, ImageId, Lesson
from mldcbp.project.jobs import Steps, Work, single
from mldcbp.project.memo import Memo
from mldcbp.project.pool import Subjects
from mldcbp.project.teach import QuestionLog
from mldcbp.results.checks import FEWEST_FORECASTS, Forecasts, SpotCheck
from mldcbp.results.conditions import choose_reference, compare_conditions
from mldcbp.results.methods import ReportContent
from mldcbp.results.scores import NOT_TOLD_APART, Report, score_or_reason
from mldcbp.results.shares import summarise
from mldcbp.results.table import ImageRows, Results

# Answers that change the class of a smaller share of the objects are hardly worth giving.
_SETTLED_SHARE = 0.04
_FORECASTS_PER_ROUND = 5

#: What lies under each annotation, by its id.
Placements = dict[int, ObjectKey | None]


@dataclass(frozen=True, eq=False)
class Pixels:
    """What has been seen of an image. The first four fields are those of an `ImageSource`."""

    #: Only while layers show it.
    content: Content | None = None
    revision: str = ""
    signature: Signature | None = None
    stamps: Mapping[Path, str] = field(default_factory=dict)
    #: By the name of the task, from when the image was last closed.
    crops: Mapping[str, Crops] = field(default_factory=dict)
    #: The `content_stamp` of each of its files, from the project's file.
    content_stamps: Mapping[Path, str] = field(default_factory=dict)


_UNSEEN = Pixels()


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A project at one moment. A worker may use it while the user goes on."""

    document: Document
    pixels: Mapping[ImageId, Pixels]
    memo: Memo
    #: The image that clicks, the summary and exports are about.
    current: ImageId | None = None

    def pixels_of(self, image: ImageId | None) -> Pixels:
        """Say what has been seen of an image."""
        return self.pixels.get(image or "", _UNSEEN)

    def is_open(self, image: ImageId) -> bool:
        """Say whether layers show an image."""
        return self.pixels_of(image).content is not None

    def picture(self, image: ImageId | None) -> Image | None:
        """Give the pixels of an open image."""
        content = self.pixels_of(image).content
        return content.image if content else None

    def source(self, image: ImageId) -> ImageSource:
        """Put together what was said of an image and what was seen of it."""
        pixels = self.pixels_of(image)
        group, condition = self.document.replicate_of(image)
        return replace(
            self.document.entries[image].source,
            group=group,
            condition=condition,
            content=pixels.content,
            revision=pixels.revision,
            signature=pixels.signature,
            stamps=pixels.stamps,
        )

    def seeing(self, image: ImageId, **changes: Any) -> "Snapshot":
        """Make a snapshot for one piece of work, in which more has been seen of an image."""
        changed = {image: replace(self.pixels_of(image), **changes)}
        return replace(self, pixels=ChainMap(changed, self.pixels))  # type: ignore[arg-type]


class Trained(NamedTuple):
    """A fitted model, and what it learnt from."""

    estimator: TextureClassifier
    #: For each of its classes, the value of the project's.
    values: tuple[int, ...]
    #: None for a model that was opened.
    examples: Examples | None = None


@dataclass(frozen=True, eq=False)
class Predicted:
    """What a model says of one image."""

    rows: Columns
    #: The names that the model's classes have in the rows.
    classes: Sequence[str]
    #: A plane of each frame that has been classified. None if all have.
    planes: frozenset[PlaneIndex] | None = None
    sketch: Sketch | None = None

    def renamed(self, classes: Sequence[str]) -> "Predicted":
        """Give the model's classes other names."""
        names = dict(zip(self.classes, classes, strict=True))
        headers = {f"probability_{old}": f"probability_{new}" for old, new in names.items()}
        rows = {headers.get(header, header): values for header, values in self.rows.items()}
        for header in rows.keys() & {"predicted", "class"}:
            rows[header] = np.array([names.get(name, name) for name in rows[header]], object)
        return replace(self, rows=rows, classes=classes)


@dataclass(frozen=True, eq=False, kw_only=True)
class _ProjectImage(TrainingImage):
    """Its `load` gives only a stand-in, since its examples are remembered or cropped."""

    is_portable: bool = False
    task: "Task"
    image: ImageId

    def measure(
        self, annotated: AnnotatedImage, spec: InputSpec, progress: Progress | None
    ) -> list[Examples]:
        source = self.task.source(self.image)
        words = {"name": source.name, "group": source.group, "entry": self.image}
        parts = []
        for part in self.task.measure_examples(self.image, spec, progress):
            origins = {key: np.full(len(part), word, object) for key, word in words.items()}
            parts.append(replace(part, origins=part.origins | origins))
        return parts


class _Superseded(Exception):
    """The examples changed while they were being scored."""


class Task(ABC):
    """One of the things that get a class, with all that is derived for it."""

    #: As files hold it, and as a model's `job_` gives it.
    name: ClassVar[str]
    #: The field of the document that holds its classes and examples.
    lesson_name: ClassVar[str]
    #: The fields of the document that hold its checks, with the spot check first.
    check_names: ClassVar[tuple[str, ...]]
    #: What one of the things is called.
    noun: ClassVar[str]
    #: What one of those that Teach asks about is called.
    subject: ClassVar[str]
    #: What an accuracy is of.
    judged_subjects: ClassVar[str]
    #: So many images are enough for Teach's first questions.
    first_images = 4
    #: What `export` can write.
    formats: ClassVar[tuple[str, ...]]

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.document = snapshot.document
        self.memo = snapshot.memo
        self.lesson: Lesson = getattr(self.document, self.lesson_name)
        self.classes = self.lesson.classes
        # Held, so that a long job keeps its model while newer ones fill the memo.
        self._trained: Trained | None = None

    def with_lesson(self, lesson: Lesson) -> Document:
        """Make the document in which this task has another lesson."""
        changes: dict[str, Any] = {self.lesson_name: lesson}
        return self.document if lesson is self.lesson else replace(self.document, **changes)

    def with_classes(self, classes: Classes) -> Document:
        """Make the document in which this task has other classes."""
        return self.with_lesson(replace(self.lesson, classes=classes))

    # Images

    @classmethod
    def annotations_in(cls, document: Document, image: ImageId) -> Sequence[Annotation]:
        """List an image's examples for this task, in any document."""
        lesson: Lesson = getattr(document, cls.lesson_name)
        return lesson.examples.get(image, ())

    def annotations(self, image: ImageId) -> Sequence[Annotation]:
        """List an image's examples."""
        return self.annotations_in(self.document, image)

    @cached_property
    def annotated(self) -> list[ImageId]:
        """List the images that have examples."""
        taught = (image for image in self.document.entries if image in self.lesson.examples)
        return [image for image in taught if self.annotations(image)]

    @abstractmethod
    def source(self, image: ImageId) -> ImageSource:
        """Give an image as this task divides it."""

    @abstractmethod
    def is_ready(self, image: ImageId) -> bool:
        """Say whether choosing an image is enough to put it in the results."""

    @cached_property
    def images(self) -> dict[str, ImageId]:
        """List the images of the results, each by its own name in a table."""

        def belongs(entry: ImageEntry) -> bool:
            is_chosen = entry.id == self.snapshot.current and self.is_ready(entry.id)
            is_listed = entry.is_listed and (entry.has_regions or not self.is_folder_drawn)
            is_meant = is_listed or self.name in entry.tasks or is_chosen
            return is_meant and bool(
                entry.source.paths or self.snapshot.pixels_of(entry.id).revision
            )

        return _by_distinct_names(list(filter(belongs, self.document.entries.values())))

    @property
    def is_folder_drawn(self) -> bool:
        """Say whether the folder's regions are drawn by hand, so that most images have none."""
        return False

    @property
    def is_drawn(self) -> bool:
        """Say whether the regions of the chosen image are drawn by hand, or are to be."""
        return False

    def is_taken(self, image: ImageId, annotation: Annotation) -> bool:
        """Say whether an annotation from elsewhere lies on something that has a class here."""
        return False

    def named_source(self, name: str, image: ImageId) -> ImageSource:
        """Give an image's source under the name that a table has for it."""
        source = self.source(image)
        return source if source.name == name else replace(source, file=name, series="")

    def read(self, name: str) -> AnnotatedImage:
        """Load an image of the results by its name, to look at it. This may be slow."""
        return self.memo.load_recent(self.source(self.images[name]))

    def loaded(self, image: ImageId, progress: Progress | None = None) -> Self:
        """Read a closed image, and return the task in which it is open. This may be slow."""
        content = Content(self.source(image).read())
        return type(self)(self.snapshot.seeing(image, content=content))

    def loaded_if_possible(self, image: ImageId, progress: Progress | None) -> Self:
        """Do as `loaded`, but let the crops of an image do if its file is gone."""
        with suppress(Refusal, OSError):
            return self if self.snapshot.is_open(image) else self.loaded(image, progress)
        return self

    # Training

    @property
    def window(self) -> int | None:
        """Give the window in which examples are measured, if they are strokes."""
        return None

    @property
    def teachers(self) -> list["Task"]:
        """List the tasks whose examples the model learns from."""
        return [self]

    @property
    def has_model(self) -> bool:
        """Say whether `train` has something to give."""
        return self.lesson.opened is not None or len(self.lesson.counts) > 1

    @property
    def trained(self) -> Trained | None:
        """Look up the fitted model."""
        if opened := self.lesson.opened:
            return Trained(opened.estimator, opened.values)
        if self._trained is None:
            self._trained = self.memo.peek(("model", self.lesson_name), self._model_inputs)
        return self._trained

    @property
    def examples(self) -> Examples | None:
        """Look up what the model learnt from."""
        trained = self.trained
        if trained is None or (examples := trained.examples) is None:
            return None

        def rename() -> Examples:
            numbers = np.searchsorted(trained.estimator.classes_, examples.classes)
            return replace(examples, classes=np.array(self.model_classes)[numbers])

        inputs = trained.estimator, self.model_classes
        return self.memo.get(("named examples", self.lesson_name), inputs, rename)

    @property
    def model(self) -> TextureClassifier | None:
        """Look up the model, with the classes' present names and colours."""
        return self._dressed(trained) if (trained := self.trained) else None

    def train(self) -> Steps[TextureClassifier]:
        """Give the opened model, or else fit one to the examples of every image."""
        if (trained := self.trained) is None:
            slot = "model", self.lesson_name
            trained = yield from self.memo.derive(slot, self._model_inputs, self._fit())
            self._trained = trained
        return self._dressed(trained)

    def require_model(self) -> Steps[TextureClassifier]:
        """Do as `train`, but say how to get a model if there cannot be one yet."""
        if self.has_model:
            return (yield from self.train())
        raise Refusal(self._without_model())

    def gather(self, options: ClassifierOptions) -> Steps[Examples]:
        """Measure the examples. Their origins also have the id of their `entry`."""
        return (yield Work("Measuring the examples", self._gatherer(options)))

    def _gatherer(self, options: ClassifierOptions) -> Callable[[Progress | None], Examples]:
        images = [
            _ProjectImage(partial(task.stand_in, image), task=task, image=image)
            for task in self.teachers
            for image in task.annotated
        ]
        if not images:
            raise TooFewClasses(
                "There are no examples yet. Give a few regions a class, or paint strokes."
            )
        check_count(0 if self.window else self.lesson.counts.total())
        return partial(gather_examples, options, images, self.window)

    @property
    def known_score(self) -> Report | str:
        """Look up the model's score, or the reason why it has none."""
        if opened := self.lesson.opened:
            return opened.note
        return self.memo.peek(("score", self.lesson_name), self.examples) or ""

    def score(self, is_wanted: Callable[[], bool] = lambda: True) -> Steps[Report | str]:
        """Cross-validate the examples. It gives up once the score `is_wanted` no longer."""
        model = yield from self.train()
        if (examples := self.examples) is None:
            return self.known_score

        def work(progress: Progress | None) -> Report | str:
            def watch(done: int, total: int) -> None:
                if not is_wanted():
                    raise _Superseded
                if progress:
                    progress(done, total)

            return score_or_reason(model, examples, watch)

        slot = "score", self.lesson_name
        try:
            return (yield from self.memo.derive(slot, examples, single("Scoring", work)))
        except _Superseded:
            return "The examples have changed. Train again for a score."

    def crops(self, image: ImageId) -> Crops:
        """Give what was kept of an image's examples when it was last closed."""
        return self.snapshot.pixels_of(image).crops.get(self.name, Crops())

    def stand_in(self, image: ImageId) -> AnnotatedImage:
        """Give something with an image's channels and pixel size, without reading any file."""
        name = self.document.entries[image].name
        if not self.snapshot.is_open(image):
            name += ", which is closed (see More > Examples > Clear)"
        return replace(self._stand_in(image), name=name)

    def cropper(self, image: ImageId) -> Cropper:
        """Prepare to cut from an open image, at the pixel size at which examples are measured."""
        chosen = self.document.options
        # With every family, since any of them may be switched on later.
        options = ClassifierOptions(scales=chosen.scales, cytoplasm=chosen.cytoplasm)
        spec = input_spec_for(options, self._stand_in(image), self.window)
        spec = replace(spec, pixel_size=None)
        for peer in (*self.annotated, image):
            spec = spec.with_pixel_size_of(self._stand_in(peer).image)
        return Cropper(self.source(image), spec, self.memo)

    @abstractmethod
    def measure_examples(
        self, image: ImageId, spec: InputSpec, progress: Progress | None
    ) -> list[Examples]:
        """Measure one image's examples, or recall them."""

    @abstractmethod
    def cut_crops(self, image: ImageId, earlier: Sequence[Annotation]) -> Crops:
        """Cut out an open image's examples, and the `earlier` ones that Undo could bring back."""

    # Predicting

    def predicted(self, image: ImageId) -> Predicted | None:
        """Look up what the model says of an image."""
        predicted = self.memo.peek(("rows", self.name, image), self._prediction_inputs(image))
        if predicted and predicted.classes != self.model_classes:
            self.keep_predicted(image, predicted := predicted.renamed(self.model_classes))
        return predicted

    def keep_predicted(self, image: ImageId, predicted: Predicted) -> None:
        """Remember what the model says of an image."""
        self.memo.keep(("rows", self.name, image), self._prediction_inputs(image), predicted)

    def classify(
        self, images: Iterable[ImageId], *, plane: PlaneIndex | None = None, measures: bool = False
    ) -> Steps[dict[ImageId, Outcome]]:
        """Classify what is lacking of some images. Returns the outcomes of those that failed."""
        model = yield from self.require_model()

        def is_done(image: ImageId) -> bool:
            known = self.predicted(image)
            if known is None or (measures and "solidity" not in known.rows):
                return False
            return known.planes is None or plane in known.planes

        pending = [image for image in images if not is_done(image)]
        jobs = [ImageJob(self.source(image), measurer=self.memo) for image in pending]
        analysis = self._analysis(model, plane=plane, measures=measures)
        failed = {}

        def work(progress: Progress | None) -> None:
            with closing(analyse(analysis, jobs, *on_one_bar(progress))) as parts:
                for outcome, image in zip(chain.from_iterable(parts), pending, strict=True):
                    if outcome.error:
                        failed[image] = outcome
                    else:  # at once, so that a cancel keeps what is finished
                        self._add_rows(image, outcome.result, plane)

        if jobs:
            yield Work("Classifying", work)
            self.memo.updated.emit()
        return failed

    def results(
        self, images: Mapping[str, ImageId] | None = None, *, measures: bool = False
    ) -> Steps[Results]:
        """Give the results of some images under these names, by default of all.

        An image that fails keeps one row with the reason, unless all do.
        """
        model = yield from self.require_model()
        if not (images := self.images if images is None else images):
            raise Refusal("No image has results yet. Open one, and choose what to classify.")
        failed = yield from self.classify(images.values(), measures=measures)
        if len(failed) == len(images):
            raise next(iter(failed.values())).refusal
        outcomes = {}
        for name, image in images.items():
            outcome = Outcome(self.named_source(name, image), None)
            if image in failed:
                outcomes[image] = outcome._replace(error=failed[image].error)
            else:
                rows = self.final_rows(image)
                sketch = known.sketch if (known := self.predicted(image)) else None
                outcomes[image] = outcome._replace(result=ImageRows(rows, sketch=sketch))
        return (yield from self._tabulate(model, outcomes, measures=measures))

    def shares(self, results: Results) -> pd.DataFrame:
        """Summarise this task's results."""
        without_border = self.document.without_border
        return summarise(results, self.model_classes, without_border=without_border)

    @cached_property
    def model_classes(self) -> list[str]:
        """Name the classes that the model has, in its order."""
        return [self.classes.names()[value] for value in self._model_values]

    @property
    def reference(self) -> str:
        """Choose the condition to compare with. It is empty unless there are several."""
        conditions = (self.document.replicate_of(image).condition for image in self.images.values())
        return choose_reference(conditions, self.document.reference)

    @property
    def spot_check(self) -> SpotCheck | None:
        """Give the last spot check, whatever has changed since it was drawn."""
        return getattr(self.document, self.check_names[0])

    def with_spot_check(self, check: SpotCheck) -> Document:
        """Make the document in which this task has another spot check."""
        changes: dict[str, Any] = {self.check_names[0]: check}
        return replace(self.document, **changes)

    def renaming_in_checks(self, old: str, new: str) -> Document:
        """Make the document in whose checks a class has another name."""
        checks = {name: getattr(self.document, name) for name in self.check_names}
        return replace(self.document, **{n: c.renamed(old, new) for n, c in checks.items() if c})

    def checked_results(self, *, measures: bool = False) -> Steps[Results]:
        """Give the results of all images, with the check that corrects their summary."""
        results = yield from self.results(measures=measures)
        check = self.spot_check_of(results)
        return replace(results, check=check if check and check.checked else None)

    @property
    def is_checked_by_squares(self) -> bool:
        """Say whether squares can be recounted. Anything else gets a spot check."""
        return False

    @abstractmethod
    def draw_spot_check(self, results: Results, size: int, *, by_condition: bool) -> SpotCheck:
        """Draw a random sample of this task's results."""

    @abstractmethod
    def spot_check_of(self, results: Results) -> SpotCheck | None:
        """Give the spot check, if it was drawn from these very predictions."""

    def compare(self, results: Results, reference: str, of: str) -> pd.DataFrame:
        """Compare the conditions, with the corrections of the spot check if there is one."""
        return compare_conditions(
            results,
            reference,
            of=of,
            classes=self.model_classes,
            without_border=self.document.without_border,
            spot_check=self.spot_check_of(results),
        )

    def totals(self) -> pd.DataFrame:
        """Count each class in the chosen image, as far as it has been classified."""
        index = pd.Index(self.classes.values(), name="class")
        picture = self.snapshot.picture(self.snapshot.current)
        classified = [image for image in self._totalled() if self.predicted(image)]
        if picture is None or not classified:
            return pd.DataFrame(index=index)
        totals = self._add_up(list(map(self.final_rows, classified))).reindex(index, fill_value=0)
        if "area" in totals and picture.pixel_area > 0:
            totals["area_um2"] = totals["area"] * picture.pixel_area
        if "volume" in totals and picture.pixel_area > 0 and picture.z_spacing:
            totals["volume_um3"] = totals["volume"] * picture.pixel_area * picture.z_spacing
        return totals

    @abstractmethod
    def final_rows(self, image: ImageId) -> Columns:
        """Give a classified image's rows, with what the user has said of them."""

    # Asking

    @property
    def can_ask(self) -> bool:
        """Say whether Teach has something to ask about."""
        return any(map(self.is_ready, self.images.values()))

    @abstractmethod
    def subjects(self, spec: InputSpec) -> Subjects:
        """Give what Teach asks about, measured for a model with this input."""

    def question(self, image: ImageId, plane: Any, label: Any) -> object:
        """Identify what a row shows."""
        return image, plane, label

    @abstractmethod
    def placements(self, image: ImageId) -> Placements:
        """Find the object or point that each example is of, as far as that is known."""

    def place_examples(self, images: Iterable[ImageId]) -> Steps[None]:
        """Read the images whose `placements` are not known."""
        yield from ()

    def on_objects(self, image: ImageId) -> dict[ObjectKey, list[Annotation]]:
        """Group the examples that are known to lie on an object."""
        annotations = self.annotations(image)
        return without_conflicts(annotations, self.placements(image)) if annotations else {}

    @abstractmethod
    def outline_rows(
        self, image: ImageId, rows: pd.DataFrame, name: str | None
    ) -> dict[ObjectKey, tuple[Outline, str | None]]:
        """Trace what some rows of an open image show, and give each its class."""

    @abstractmethod
    def box_of(self, image: ImageId, plane: PlaneIndex, label: Any) -> np.ndarray:
        """Give the top, left, bottom and right of what a row shows in an open image, or refuse."""

    def annotating(
        self,
        image: ImageId,
        objects: Mapping[ObjectKey, tuple[Outline, str | None]],
        question_log: QuestionLog,
    ) -> Document:
        """Make the document in which some traced objects have a class, or for None have none."""
        placements = self.placements(image)
        old = [one for one in self.annotations(image) if placements.get(one.id) in objects]
        forecasts = {placements[one.id]: one.forecast for one in old}
        classes = self.classes
        new = []
        for (plane, label), (outline, name) in objects.items():
            if name is not None:
                classes = classes.including(name)
                asked = question_log.asked.get(self.question(image, plane_name(plane), label))
                forecast = forecasts.get((plane, label), asked)
                new.append(Annotation(outline, classes.find(name).value, forecast))
        lesson = self.lesson if classes is self.classes else replace(self.lesson, classes=classes)
        return self.with_lesson(lesson.exchanging(image, old, new))

    @cached_property
    def blank_forecast(self) -> Forecast:
        """Describe the present model, images and classes as a forecast records them."""
        opened = self.lesson.opened and self.lesson.opened.estimator
        method = to_json((opened or self.document.options).as_dict())
        if not method["network"]:  # as in the forecasts of files from before there was one
            del method["network"]
        method |= opened.provenance_ if opened else {}
        method |= {"window": self.window} if self.window else {}
        examples = opened.provenance_["examples"] if opened else self.lesson.counts.total()
        checksum = zlib.crc32(json.dumps(method, sort_keys=True).encode())
        return Forecast(0, examples, checksum, scope_checksum(self.images, self.classes.names()))

    def forecasts(self) -> Forecasts:
        """Collect the random answers that speak for the present model, images and classes."""
        now = self.blank_forecast
        in_results = set(self.images.values())
        background = {one.value for one in self.classes if one.background}
        checks = [
            (then.value, one.value, then.examples)
            for image in self.annotated
            for one in self.annotations(image)
            if image in in_results and (then := one.forecast)
            if (then.method, then.scope) == (now.method, now.scope) and then.value not in background
        ]
        predicted, given, examples = np.reshape(checks, (-1, 3)).T
        return Forecasts(predicted, given, examples / max(now.examples, 1)).recent()

    def describe_accuracy(self) -> str:
        """Give the accuracy with its interval, or say what to do to get one."""
        forecasts = self.forecasts()
        count = len(forecasts.were_right)
        if (right := forecasts.accuracy()) is not None:
            return (
                f"Right on {right.value:.0%} of the {self.judged_subjects} (between "
                f"{right.low:.0%} and {right.high:.0%}), judging by {count} random ones."
            )
        rounds = math.ceil((FEWEST_FORECASTS - count) / _FORECASTS_PER_ROUND) + (not self.has_model)
        number = "one more round" if rounds == 1 else f"about {rounds} rounds"
        return f"No accuracy yet. To get one, answer {number} of twelve after your last new class."

    def advise(self, question_log: QuestionLog) -> str:
        """Say whether the classes are being told apart, and whether more answers still matter."""
        forecasts = self.forecasts()
        score = self.known_score
        if forecasts.are_near_chance:
            return NOT_TOLD_APART
        # Teach asks about hard cases, on which a good model may cross-validate near chance.
        if not len(forecasts.given) and isinstance(score, Report) and score.warning:
            return score.warning
        if self.lesson.opened or (change := question_log.last_change(self.blank_forecast)) is None:
            return ""
        verdict = "have stopped helping" if change.share < _SETTLED_SHARE else "still matter"
        return (
            f"More answers {verdict}: the last {change.answers} changed the class of "
            f"{change.share:.0%} of the {self.subject}s."
        )

    @property
    def near_current(self) -> dict[str, ImageId]:
        """List the folder's images or, for a chosen image that is in none, that image."""
        entries = self.document.entries
        current = self.snapshot.current
        if current is None:
            return self.images
        near = self.document.collection.listed if entries[current].is_listed else self._totalled()
        wanted = set(near)
        return {name: image for name, image in self.images.items() if image in wanted}

    # Exporting

    @abstractmethod
    def export(
        self, target: Path, *, measures: bool, probabilities: bool, overwrite: bool
    ) -> Steps[None]:
        """Write a file that only this task has, such as the chosen image's classes."""

    @abstractmethod
    def complete_report(self, content: ReportContent, chosen: str | None) -> Steps[ReportContent]:
        """Add what only this task knows to a report, with an overlay of the `chosen` image."""

    # What tasks differ in, and callers do not need

    @abstractmethod
    def _stand_in(self, image: ImageId) -> AnnotatedImage:
        """Give an open image, or else one of its crops, divided as this task divides it."""

    @abstractmethod
    def _analysis(
        self, model: TextureClassifier, *, plane: PlaneIndex | None, measures: bool
    ) -> TableAnalysis:
        """Make what classifies one image."""

    @abstractmethod
    def _tabulate(
        self, model: TextureClassifier, outcomes: dict[ImageId, Outcome], *, measures: bool
    ) -> Steps[Results]:
        """Join the final rows of some images."""

    @abstractmethod
    def _add_up(self, parts: Sequence[Columns]) -> pd.DataFrame:
        """Add up some final rows by class."""

    @abstractmethod
    def _without_model(self) -> str:
        """Say how to get a model."""

    @abstractmethod
    def _model_settings(self) -> dict[str, Any]:
        """List the attributes that the model gets from the document without being fitted again."""

    def _totalled(self) -> list[ImageId]:
        return [self.snapshot.current] if self.snapshot.current else []

    def _prediction_inputs(self, image: ImageId) -> object:
        return self._fitted, self.source(image).version()

    @property
    def _fitted(self) -> object:
        """Identify the model weakly, or each image's rows would keep an outdated one alive."""
        return (trained := self.trained) and weakref.ref(trained.estimator)

    @property
    def _model_values(self) -> Sequence[int]:
        if opened := self.lesson.opened:
            return opened.values
        return sorted(self.lesson.counts, key=self.classes.names().__getitem__)

    @cached_property
    def _model_inputs(self) -> object:
        images = [
            (task.annotations(image), source.version(), source.name, source.group, image)
            for task in self.teachers
            for image in task.annotated
            for source in [task.source(image)]
        ]
        # A fit depends on the order of the classes' names, and on nothing else of them.
        return self.document.options, self.window, self._model_values, images

    def _fit(self) -> Steps[Trained]:
        estimator = TextureClassifier(**self.document.options.as_dict())
        gather = self._gatherer(estimator)

        # One piece of work, so that training does not wait while the window is painted.
        @one_blas_thread()
        def fit(progress: Progress | None) -> Trained:
            examples = gather(progress)
            estimator.fit_examples(examples, self.classes.values())
            return Trained(estimator, tuple(estimator.map_values_.tolist()), examples.measurable())

        return (yield Work("Training", fit))

    def _dressed(self, trained: Trained) -> TextureClassifier:
        by_value = {one.value: one for one in self.classes}
        classes = [by_value[value] for value in trained.values]
        settings = self._model_settings()

        def dress() -> TextureClassifier:
            model = copy(trained.estimator)
            model.classes_ = np.array([one.name for one in classes])
            model.map_values_ = np.array(trained.values, np.min_scalar_type(max(trained.values)))
            model.colours_ = [one.colour for one in classes]
            model.background_ = [one.name for one in classes if one.background]
            vars(model).update(settings)
            return model

        inputs = trained.estimator, classes, settings
        return self.memo.get(("named model", self.lesson_name), inputs, dress)

    def _add_rows(self, image: ImageId, result: ImageRows, plane: PlaneIndex | None) -> None:
        """Remember the rows of all frames, or add those of one to the others."""
        rows = result.rows
        planes = None if plane is None else frozenset([plane])
        known = self.predicted(image)
        if known and planes and (known.planes is None or planes <= known.planes):
            return  # another dock has been quicker
        if known and known.planes and planes:
            rows = {name: np.concatenate([known.rows[name], rows[name]]) for name in rows}
            planes |= known.planes
        self.keep_predicted(image, Predicted(rows, self.model_classes, planes, result.sketch))


def _by_distinct_names(entries: Sequence[ImageEntry]) -> dict[str, ImageId]:
    """Tell namesakes apart by their folders, or else by a number."""
    uses = Counter(entry.name for entry in entries)
    namesakes = {entry.id for entry in entries if uses[entry.name] > 1 and not entry.is_listed}
    folders = {path.parent for entry in entries if namesakes for path in entry.source.paths}
    common = os.path.commonpath(folders) if len({one.anchor for one in folders}) == 1 else None
    named: dict[str, ImageId] = {}
    for entry in entries:
        name = entry.name
        if entry.id in namesakes and entry.source.paths and common:
            name = (entry.source.path.parent.relative_to(common) / name).as_posix()
        named[f"{name} ({len(named) + 1})" if name in named else name] = entry.id
    return named
