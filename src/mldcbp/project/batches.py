"""Work on folders whose images never enter the viewer: learning from them, and classifying them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mldcbp.batch.engine import on_one_bar
from mldcbp.batch.examples import Dataset, ListedExamples, fit_and_score, list_examples
from mldcbp.batch.identity import change_stamp
from mldcbp.batch.listing import Listing, list_folder
from mldcbp.batch.predict import map_batch, prediction_batch
from mldcbp.batch.runs import Batch
from mldcbp.classifier.estimator import TextureClassifier, load_model
from mldcbp.classifier.examples import Examples
from mldcbp.core.columns import columns_of
from mldcbp.core.messages import Message
from mldcbp.core.parallel import Progress
from mldcbp.project.cells import Cells, WholeImages
from mldcbp.project.folders import add_listing
from mldcbp.project.jobs import Steps, Work, single
from mldcbp.project.project import Project
from mldcbp.project.review import write_page
from mldcbp.project.task import Predicted, Task
from mldcbp.project.tissue import Tissue
from mldcbp.results.methods import ReportContent
from mldcbp.results.scores import Report, score
from mldcbp.results.shares import summarise
from mldcbp.results.splits import Protocol
from mldcbp.results.table import Results

TRAINED_IN_FOLDERS = "The model was trained in Folders."
_TASK_OF_RESULTS: dict[str, type[Task]] = {"objects": Cells, "images": WholeImages, "maps": Tissue}


@dataclass(frozen=True, eq=False)
class ClassFolders:
    """Whole images with their classes, from which the project's options learn."""

    project: Project
    #: All images that have a class, and those of them that are learnt from.
    every: Dataset
    listed: ListedExamples

    @classmethod
    def of(cls, project: Project, listing: Listing) -> Steps["ClassFolders"]:
        """Choose the examples of a listing, or refuse one that has none."""

        def work(_: object) -> ClassFolders:
            stamped = listing.stamped()
            return cls(project, Dataset.of(stamped), list_examples(stamped).within_limit())

        return (yield Work("Listing", work))

    @property
    def dataset(self) -> Dataset:
        """Give the images that are learnt from."""
        return self.every.take(np.array([number for number, *_ in self.listed.rows]))

    @property
    def known_score(self) -> Report | str:
        """Look up the last score of these images and options, or the reason why there is none."""
        return self.project.snapshot.memo.peek(("folder score",), self._inputs) or ""

    def evaluate(self, splits: int) -> Steps[None]:
        """Score the options on random half-and-half splits."""
        inputs = self._inputs
        estimator = self._estimator()
        examples, _ = yield from self._measure()

        def work(progress: Progress | None) -> Report:
            return score(estimator, examples, Protocol(splits).divide_examples(examples), progress)

        self.project.snapshot.memo.keep(("folder score",), inputs, (yield Work("Scoring", work)))

    def train(self) -> Steps[TextureClassifier]:
        """Learn from the images. That becomes the project's model, unless it is about cells."""
        model = yield from self._fit()
        if not (self.project.cells.annotated or self.project.tissue.annotated):
            self.project.open_model(model, WholeImages, TRAINED_IN_FOLDERS)
        return model

    def save_model(self, path: Path, *, overwrite: bool) -> Steps[None]:
        """Write the model of these images and options."""
        model = yield from self._fit()
        yield Work("Saving", lambda _: model.save(path, overwrite=overwrite))

    def images_behind(self, actual: str, predicted: str | None) -> Steps[list[int]]:
        """Find in `dataset` the images behind a row or a cell of the confusion matrix."""
        report = self.known_score
        examples, _ = yield from self._measure()
        images = self.listed.listing.images
        numbers = {images[image].name: n for n, (image, *_) in enumerate(self.listed.rows)}
        if not isinstance(report, Report):
            return []
        rows = report.examples_in(actual, predicted)
        return [numbers[name] for name in examples.origins["name"][rows]]

    def write_report(self, path: Path, *, overwrite: bool) -> Steps[None]:
        """Write the scores, pictures of the mistakes, and Methods."""
        report = self.known_score
        examples, notes = yield from self._measure()
        listing = self.listed.listing
        content = ReportContent(
            (yield from self._fit()),
            listing.source.name,
            scores=report if isinstance(report, Report) else None,
            examples=examples,
            read=listing.load,
            notes=notes,
        )
        yield from write_page(content, path, overwrite=overwrite)

    @cached_property
    def images(self) -> object:
        """Identify the images with their classes, as their files were when they were listed."""
        return [(one.name, one.group, one.version()) for one in self.listed.listing.images]

    @property
    def _inputs(self) -> object:
        return self.project.document.options, self.images

    def _estimator(self) -> TextureClassifier:
        return TextureClassifier(**self.project.document.options.as_dict())

    def _fit(self) -> Steps[TextureClassifier]:
        memo = self.project.snapshot.memo
        inputs = self._inputs
        estimator = self._estimator()

        def steps() -> Steps[TextureClassifier]:
            examples, _ = yield from self._measure()
            outcome = yield Work("Training", partial(fit_and_score, estimator, examples, None))
            memo.get(("folder score",), inputs, lambda: outcome)
            return estimator

        return memo.derive(("folder model",), inputs, steps())

    def _measure(self) -> Steps[tuple[Examples, tuple[str, ...]]]:
        steps = single("Measuring", partial(self.listed.measure, self._estimator()))
        return self.project.snapshot.memo.derive(("folder examples",), self._inputs, steps)


class Applied(NamedTuple):
    """What a batch has given."""

    model: TextureClassifier
    #: With the stamps that its files had.
    listing: Listing
    results: Results
    summary: pd.DataFrame
    failures: Mapping[str, Message]

    def write_report(self, path: Path, *, overwrite: bool) -> Steps[None]:
        """Write the shares and Methods."""
        failed = [f"{len(self.failures):,} image(s) failed, and are left out."]
        content = ReportContent(
            self.model,
            self.listing.source.name,
            results=self.results,
            read=self.listing.load,
            notes=[*(failed if self.failures else []), *self.listing.notes()],
        )
        return write_page(content, path, overwrite=overwrite)


@dataclass(frozen=True)
class Application:
    """A model applied to a folder, by the batches of `mldcbp predict` and `mldcbp map`."""

    project: Project
    model: TextureClassifier
    source: Path
    whole_images: bool
    #: Those of `list_folder`.
    options: Mapping[str, Any]

    @property
    def makes_maps(self) -> bool:
        """Say whether its results are maps."""
        return self.model.job_ == Tissue.name and not self.whole_images

    @property
    def applied(self) -> Applied | None:
        """Look up what the last run of just this gave."""
        return self.project.snapshot.memo.peek(("applied",), self)

    def listing(self, progress: Progress | None) -> Listing:
        """List the files that a run would use."""
        if self.makes_maps:
            return list_folder(self.source, progress=progress, **self.options)
        return self._batch(None, progress=progress).listing

    def run(self, maps: Path | None, *, overwrite: bool = False) -> Steps[Applied]:
        """Classify the folder. Maps go into a folder with areas.csv, and resume a stopped run."""
        memo = self.project.snapshot.memo

        def work(progress: Progress | None) -> Applied:
            batch = self._batch(maps, overwrite=overwrite)
            batch.listing = batch.listing.stamped()
            batch.measurer = memo
            results = batch.complete(*on_one_bar(progress))
            summary = summarise(results, self.model.classes_)
            return Applied(self.model, batch.listing, results, summary, batch.failures)

        applied = yield Work("Mapping" if self.makes_maps else "Classifying", work)
        memo.keep(("applied",), self, applied)
        return applied

    def _batch(self, maps: Path | None, *, overwrite: bool = False, **options: Any) -> Batch:
        options |= self.options
        if maps is None or not self.makes_maps:
            return prediction_batch(
                self.model, self.source, whole_images=self.whole_images, **options
            )
        maps.mkdir(parents=True, exist_ok=True)
        options |= {"areas": maps / "areas.csv", "resume": not overwrite, "overwrite": overwrite}
        if self.model is self.project.tissue.model:
            options["window"] = self.project.tissue.window
        return map_batch(self.model, self.source, maps, **options)


def read_model(project: Project, path: Path) -> Steps[TextureClassifier]:
    """Read a model's file, unless it is as it was when it was last read."""
    steps = single("Opening", lambda _: load_model(path))
    return project.snapshot.memo.derive(("model file",), (path, change_stamp(path)), steps)


def take_over(project: Project, applied: Applied) -> None:
    """Make a batch's images, model and results those of the project."""
    task_type = _TASK_OF_RESULTS[applied.results.kind]
    add_listing(project, applied.listing, confining=task_type is Tissue)
    project.choose_task(task_type)
    if project.task.model is not applied.model:
        project.open_model(applied.model, task_type)
    task = project.task
    sources = {source.name: source for source in applied.listing.images}
    table = applied.results.table()
    for column in table.filter(["predicted", "class"]):  # a project's classes are text
        table[column] = table[column].map(str, na_action="ignore").astype(object)
    for name, rows in table.groupby("file", sort=False):
        image = task.images.get(name)
        is_as_seen = image and task.source(image).version() == sources[name].version()
        sketch = applied.results.sketches.get(name)  # a map of an earlier run has none
        if image and is_as_seen and rows["class"].notna().any() and (sketch or not task.window):
            task.keep_predicted(
                image, Predicted(columns_of(rows), task.model_classes, None, sketch)
            )
