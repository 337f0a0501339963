"""Whole experiments without code: learn from class folders, and classify another folder."""

from functools import partial
from typing import Any

from qtpy.QtWidgets import QSpinBox, QTabWidget

import mldcbp
from mldcbp.classifier.model_file import MODEL_SUFFIX
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.datasets.dataset import Dataset, load_dataset
from mldcbp.evaluation.report import Report
from mldcbp.layers.files import MAX_OPENED
from mldcbp.project.jobs import single
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, column, form, note, row
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.common.score_view import ScoreView
from mldcbp.widgets.common.settings import MethodForm
from mldcbp.widgets.folders.apply_page import ApplyPage
from mldcbp.widgets.folders.compare_page import NO_DATASET, ComparePage
from mldcbp.widgets.folders.path_field import PathField, text_field

_SAMPLE_PER_CLASS, _MOST_REVIEWED = 4, 16


class FoldersWidget(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.folder = PathField(
            "A folder of class folders",
            "One folder per class. You can also type the path of a zip or tar archive.",
        )
        self.table = PathField(
            "By folder name",
            "A CSV table of file, class and perhaps group, in place of class folders.",
            "*.csv",
        )
        self.groups = text_field(
            r"None; or such as slide(\d+)",
            "A regular expression that finds the slide or animal in each file name.\n"
            "Each group is then held out whole.",
        )
        self.axes = text_field(
            "As the files say; or such as CYX",
            "The axes of files that do not name them: C for channels, Z or T for planes.",
        )
        self.splits = QSpinBox()
        self.splits.setRange(1, 1000)
        self.splits.setValue(100)
        self.splits.setToolTip("How many random half/half splits are averaged. The paper uses 100.")
        self.method, self.counts = MethodForm(), note()
        options = form(
            {"Classes": self.table, "Groups": self.groups, "Axes": self.axes, "Splits": self.splits}
        )
        self.method.advanced.layout().insertLayout(0, options)

        self.evaluate_button = Button(
            "Evaluate", "Score the method on images that it has not learnt from.", self._evaluate
        )
        self.train_button = Button("Train", "Learn from every image.", self._train)
        self.save_button = Button("Save…", "Save the model.", self._save)
        self.sample_button = Button(
            "Open sample",
            "Open a few images of each class as examples for the Classifier.",
            self._open_sample,
        )
        self.score = ScoreView(
            "Evaluate shows the score here. Click a row or a cell of it to see those images."
        )
        buttons = row(self.evaluate_button, self.train_button, self.save_button, self.sample_button)
        self.apply, self.compare = (
            ApplyPage(self, self.axes),
            ComparePage(self.jobs, self.splits),
        )
        self.tabs = QTabWidget()
        self.tabs.addTab(
            column(self.folder, self.counts, self.method, buttons, self.score, stretch=self.score),
            "Learn",
        )
        self.tabs.addTab(self.apply, "Apply")
        self.tabs.addTab(self.compare, "Compare")
        self.fill(self.tabs, self.jobs, stretch=self.tabs)

        self.dataset: Dataset | None = None
        self._report: Report | None = None
        self._model: TextureClassifier | None = None
        self._reading: tuple[Any, ...] = ()
        for signal in (
            self.folder.changed,
            self.table.changed,
            self.groups.editingFinished,
            self.axes.editingFinished,
        ):
            signal.connect(self._load)
        self.score.cell_clicked.connect(self._review)
        self._use(None)

    def _refresh(self) -> None:
        for button in (self.evaluate_button, self.train_button, self.sample_button):
            button.wait_for("" if self.dataset else NO_DATASET)
        self.save_button.wait_for("" if self._model else "Waiting for a model. Press Train.")

    def _load(self) -> None:
        reading = (
            self.folder.value,
            self.table.value,
            self.groups.text() or None,
            self.axes.text().strip() or None,
        )
        if reading == self._reading:
            return
        self._reading = source, table, pattern, axes = reading
        self._use(None)
        if source:
            work = single(
                "Listing",
                lambda _: load_dataset(source, table=table, group_pattern=pattern, axes=axes),
            )
            self.jobs.start("load", work, self._use)

    def _use(self, dataset: Dataset | None) -> None:
        self.dataset, self._report, self._model = dataset, None, None
        self.compare.use(dataset)
        self.score.show_score("")
        self.counts.setText(
            "Choose a folder that has one folder of images per class."
            if dataset is None
            else _describe(dataset)
        )
        self._refresh()

    def _evaluate(self) -> None:
        with self.jobs.reporting():
            if data := self.dataset:
                model, splits = TextureClassifier(**self.method.parameters()), self.splits.value()
                steps = single(
                    "Evaluating",
                    lambda progress: mldcbp.evaluate(
                        model,
                        data.images,
                        data.classes,
                        splits=splits,
                        groups=data.groups,
                        progress=progress,
                    ),
                )
                self.jobs.start("evaluate", steps, partial(self._show_score, data))

    def _show_score(self, data: Dataset, report: Report) -> str:
        if data is not self.dataset:
            return ""
        self._report = report
        self.score.show_score(report)
        return "Click a row or a cell to see those images."

    def _train(self) -> None:
        with self.jobs.reporting():
            if data := self.dataset:
                model = TextureClassifier(**self.method.parameters())
                self.jobs.start(
                    "train",
                    single(
                        "Training",
                        lambda progress: model.fit(data.images, data.classes, progress=progress),
                    ),
                    self._adopt,
                )

    def _adopt(self, model: TextureClassifier) -> str:
        self._model = model
        self._refresh()
        self.project.adopt_model(model, "The model was trained in Folders.")
        return f"Trained; γ = {model.gamma_:.3g}. Save the model, or use it under Apply."

    def _save(self) -> None:
        model = self._model
        if model and (path := controls.ask_to_save(self, "Save the model", "model", MODEL_SUFFIX)):
            steps = single("Saving", lambda _: model.save(path, overwrite=True))
            self.jobs.start("save", steps, lambda _: f"Saved {path.name}.")

    def _open_sample(self) -> None:
        if data := self.dataset:
            room = max(1, MAX_OPENED // len(data.counts))
            per_class = min(_SAMPLE_PER_CLASS, room, *data.counts.values())
            steps = self.workspace.open_sample.steps(data, per_class)
            self.jobs.start(
                "open",
                steps,
                lambda layers: f"Opened {len(layers)} examples. Train on them in the Classifier.",
            )

    def _review(self, actual: str, predicted: str | None) -> None:
        if (
            self.dataset
            and self._report
            and len(found := self._report.examples_in(actual, predicted))
        ):
            what = actual if predicted in {None, actual} else f"{actual} taken for {predicted}"
            steps = self.workspace.look_at.steps(self.dataset, found[:_MOST_REVIEWED].tolist())
            self.jobs.start(
                "open",
                steps,
                lambda layers: f"Showing {len(layers)} of {len(found)} images of {what}.",
            )


def _describe(dataset: Dataset) -> str:
    counts = [f"{name} {count}" for name, count in dataset.counts.items()]
    listed = ", ".join(counts[:15]) + (f" and {len(counts) - 15} more" if counts[15:] else "")
    groups = "" if dataset.groups is None else f" in {len(set(dataset.groups))} groups"
    return f"{len(dataset):,} images{groups}: {listed}."
