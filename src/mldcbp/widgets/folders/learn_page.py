"""Scoring and training on a folder of class folders."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QMenu, QTabWidget, QVBoxLayout, QWidget

from mldcbp.classifier.examples import Examples
from mldcbp.classifier.model_file import MODEL_SUFFIX
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.parallel import Progress
from mldcbp.datasets.dataset import Dataset
from mldcbp.datasets.listing import list_folder
from mldcbp.datasets.training import ListedExamples, fit_and_score, list_examples
from mldcbp.evaluation.report import Report
from mldcbp.io.reports.content import ReportContent
from mldcbp.layers.reader import MOST_LAYERS
from mldcbp.project.jobs import Steps
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, MenuButton, add_action, column, form, note, row
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.common.score_view import ScoreView
from mldcbp.widgets.common.settings import MethodForm
from mldcbp.widgets.folders.compare_page import NO_DATASET
from mldcbp.widgets.folders.fields import ReadingFields, path_field, save_as, shown_in, task
from mldcbp.widgets.folders.listing_view import ListingView

_SAMPLE_PER_CLASS, _MOST_REVIEWED, _MOST_CLASSES_NAMED = 4, 16, 15


@dataclass(frozen=True, eq=False)
class _Measured:
    """Kept so that Train after Evaluate does not read every image again."""

    listed: ListedExamples
    model: TextureClassifier
    examples: Examples
    notes: tuple[str, ...]


class LearnPage(QWidget):
    #: With the data set, or None.
    listed = Signal(object)

    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self._workspace = dock.workspace
        self._jobs = dock.jobs
        self.folder = path_field(
            "A folder of class folders",
            "One folder per class. You can also type the path of a zip or tar archive.",
            self._list,
        )
        self.table = path_field(
            "By folder name",
            "A CSV table of file, class and perhaps group, in place of class folders.",
            self._list,
            "*.csv",
        )
        self.reading = ReadingFields(self._list)
        self.splits = controls.spin_box(
            "How many random half/half splits are averaged. The paper uses 100.", 1, 1000
        )
        self.splits.setValue(100)
        self.method = MethodForm()
        self.counts = note()
        options = {"Classes": self.table.native, **self.reading.rows, "Splits": self.splits}
        self.method.advanced.layout().insertLayout(0, form(options))

        self.evaluate_button = Button(
            "Evaluate", "Score the method on images that it has not learnt from.", self._evaluate
        )
        self.train_button = Button("Train", "Learn from the images.", self._train)
        self.save_button = MenuButton("Save", "Save the model or the report.", self._fill_save)
        self.sample_button = Button(
            "Open sample",
            "Open a few images of each class as examples for the Classifier.",
            self._open_sample,
        )
        self.files = ListingView()
        self.score = ScoreView("Evaluate shows the score here.")
        self.score.cell_clicked.connect(self._review)
        self.views = QTabWidget()
        self.views.addTab(self.files, "Files")
        self.views.addTab(self.score, "Score")
        buttons = row(self.evaluate_button, self.train_button, self.save_button, self.sample_button)
        parts = self.folder.native, self.counts, self.method, buttons, self.views
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(column(*parts, stretch=self.views))
        self._forget()

    def _forget(self) -> None:
        self.dataset: Dataset | None = None
        self._listed: ListedExamples | None = None
        #: Measuring has failed, so the user may have mended or removed files since.
        self._is_doubtful = False
        self._measured: _Measured | None = None
        self._scored: tuple[_Measured, Report] | None = None
        self._model: TextureClassifier | None = None
        self.counts.setText("Choose a folder that has one folder of images per class.")
        self.files.show_table(None)
        self.score.show_score("")
        self.views.setCurrentWidget(self.files)
        self._refresh()

    def _refresh(self) -> None:
        for button in (self.evaluate_button, self.train_button, self.sample_button):
            button.set_disabled_reason("" if self.dataset else NO_DATASET)
        self.save_button.set_disabled_reason(
            "" if self._model or self._scored else "Waiting for Evaluate or Train."
        )

    def _list(self) -> None:
        self._forget()
        self.listed.emit(None)
        self._jobs.start("list", shown_in(self.counts, self._listing()), str)

    def _request(self) -> dict[str, Any]:
        return {"source": self.folder.value, "table": self.table.value, **self.reading.options}

    def _listing(self) -> Steps[None]:
        if (request := self._request())["source"] is None:
            return
        listing = yield from task(
            "Listing",
            lambda progress: list_folder(**request, class_folders=True, progress=progress),
        )
        if request == self._request():  # also if the next step refuses them
            yield from self.files.showing(listing)

        def choose(_: object) -> tuple[Dataset, ListedExamples]:
            return Dataset.of(listing), list_examples(listing).within_limit()

        every, listed = yield from task("Listing", choose)
        yield from self.files.showing(listed.listing)
        if request == self._request():
            self.dataset = every.take(np.array([number for number, *_ in listed.rows]))
            self._listed = listed
            self.counts.setText(" ".join([_describe(every), *listed.notes]))
            self._refresh()
            self.listed.emit(self.dataset)

    def _measuring(self) -> Steps[_Measured]:
        model = TextureClassifier(**self.method.parameters())
        if self._is_doubtful:
            yield from self._listing()
        listed, known = self._listed, self._measured
        if listed is None:
            raise ValueError(NO_DATASET)
        if known and known.model.get_params() == model.get_params():
            return known
        self._is_doubtful = True
        examples, notes = yield from task("Measuring", partial(listed.measure, model))
        self._is_doubtful = False
        measured = _Measured(listed, model, examples, notes)
        if listed is self._listed:
            self._measured = measured
        return measured

    def _evaluate(self) -> None:
        def steps() -> Steps[str]:
            splits = self.splits.value()
            measured = yield from self._measuring()

            def work(progress: Progress | None) -> Report:
                from mldcbp.evaluation.scoring import score  # loads scikit-learn
                from mldcbp.evaluation.splits import Protocol

                divided = Protocol(splits).divide_examples(measured.examples)
                return score(measured.model, measured.examples, divided, progress)

            self._show_score(measured, (yield from task("Scoring", work)))
            return "Click a row or a cell to see those images."

        self._jobs.start("evaluate", steps(), str)

    def _train(self) -> None:
        def steps() -> Steps[str]:
            measured = yield from self._measuring()
            model = replace(measured.model)
            score = yield from task(
                "Training", partial(fit_and_score, model, measured.examples, None)
            )
            if not self._scored or self._scored[0] is not measured:
                self._show_score(measured, score)
            self._model = model
            self._refresh()
            self._workspace.project.adopt_model(model, None, "The model was trained in Folders.")
            count = len(measured.examples)
            return f"Trained on {count:,} images. Save the model, or use it under Apply."

        self._jobs.start("train", steps(), str)

    def _show_score(self, measured: _Measured, score: Report | str) -> None:
        if measured.listed is self._listed:
            self._scored = None if isinstance(score, str) else (measured, score)
            self.score.show_score(score)
            self.views.setCurrentWidget(self.score)
            self._refresh()

    def _fill_save(self, menu: QMenu) -> None:
        save = partial(save_as, self._jobs)
        add_action(
            menu,
            "Model…",
            "For Apply, the Classifier and the command line.",
            partial(save, "model", MODEL_SUFFIX, partial(_write_model, self._model)),
            disabled_reason="" if self._model else "Waiting for a model. Press Train.",
        )
        add_action(
            menu,
            "Report (HTML)…",
            "The scores, pictures of the mistakes, and a paragraph for your Methods.",
            partial(save, "report", ".html", partial(_write_report, self._scored)),
            disabled_reason="" if self._scored else "Waiting for a score. Press Evaluate.",
        )

    def _open_sample(self) -> None:
        if data := self.dataset:
            room = max(1, MOST_LAYERS // len(data.counts))
            per_class = min(_SAMPLE_PER_CLASS, room, *data.counts.values())
            self._jobs.start(
                "open",
                self._workspace.open_sample.steps(data, per_class),
                lambda layers: f"Opened {len(layers)} examples. Train on them in the Classifier.",
            )

    def _review(self, actual: str, predicted: str | None) -> None:
        if not (self.dataset and self._scored):
            return
        measured, report = self._scored
        images = measured.listed.listing.images
        numbers = {images[image].name: n for n, (image, *_) in enumerate(measured.listed.rows)}
        names = measured.examples.origins["name"][report.examples_in(actual, predicted)]
        if found := [numbers[name] for name in names]:
            what = actual if predicted in {None, actual} else f"{actual} taken for {predicted}"
            self._jobs.start(
                "open",
                self._workspace.look_at.steps(self.dataset, found[:_MOST_REVIEWED]),
                lambda layers: f"Showing {len(layers)} of {len(found)} images of {what}.",
            )


def _write_model(model: Any, path: Path) -> None:
    model.save(path, overwrite=True)


def _write_report(scored: Any, path: Path) -> None:
    from mldcbp.io.reports.classification import write_report  # loads matplotlib

    measured, report = scored
    listing = measured.listed.listing
    content = ReportContent(
        replace(measured.model).fit_examples(measured.examples),
        listing.source.name,
        scores=report,
        examples=measured.examples,
        read=listing.load,
        notes=measured.notes,
    )
    write_report(path, content, overwrite=True)


def _describe(dataset: Dataset) -> str:
    counts = [f"{name} {count:,}" for name, count in dataset.counts.items()]
    named = counts[:_MOST_CLASSES_NAMED]
    others = counts[_MOST_CLASSES_NAMED:]
    listed = ", ".join(named) + (f" and {len(others)} more" if others else "")
    groups = "" if dataset.groups is None else f" from {len(set(dataset.groups))} groups"
    return f"{len(dataset):,} images{groups}. Classes: {listed}."
