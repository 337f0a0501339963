"""Scoring and training on a folder of class folders."""

from functools import partial
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QMenu, QTabWidget

from mldcbp.batch.examples import Dataset
from mldcbp.batch.listing import list_folder
from mldcbp.classifier.model_file import MODEL_SUFFIX
from mldcbp.layers.reader import MOST_LAYERS
from mldcbp.project.batches import TRAINED_IN_FOLDERS, ClassFolders
from mldcbp.project.jobs import Steps, Work
from mldcbp.results.scores import Report
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, MenuButton, add_action, note, row
from mldcbp.widgets.common.dock import Dock, Panel
from mldcbp.widgets.common.scores import ScoreView
from mldcbp.widgets.common.settings import MethodForm
from mldcbp.widgets.folders.compare_page import NO_DATASET
from mldcbp.widgets.folders.fields import (
    ListingView,
    naming_fields,
    path_field,
    reading_form,
    shown_in,
)

_SAMPLE_PER_CLASS, _MOST_REVIEWED, _MOST_CLASSES_NAMED = 4, 16, 15


class LearnPage(Panel):
    #: With the data set, or None.
    listed = Signal(object)

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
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
        self.reading = reading_form(self._list)
        self.splits = controls.spin_box(
            "How many random half/half splits are averaged. The paper uses 100.", 1, 1000
        )
        self.splits.setValue(100)
        self.method = MethodForm(dock, is_folded=True)
        self.counts = note()
        self.reading.layout().insertRow(0, "Classes", self.table.native)
        self.reading.layout().addRow("Splits", self.splits)
        self.method.advanced.layout().insertWidget(0, self.reading)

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
        self.fill(*parts, stretch=self.views)
        dock.signals.changed.connect(self._refresh)
        self._forget()

    def _list(self) -> None:
        self._forget()
        self.listed.emit(None)
        self.jobs.start("list", shown_in(self.counts, self._listing()), str)

    def _request(self) -> dict[str, Any]:
        return {"source": self.folder.value, "table": self.table.value, **self.reading.values()}

    def _forget(self) -> None:
        self._folders: ClassFolders | None = None
        self.counts.setText("Choose a folder that has one folder of images per class.")
        self.files.show_table(None)
        self.views.setCurrentWidget(self.files)
        self._refresh()

    def _refresh(self) -> None:
        for button in (self.evaluate_button, self.train_button, self.sample_button):
            button.set_disabled_reason("" if self._folders else NO_DATASET)
        score = self._folders.known_score if self._folders else ""
        self.score.show_score(score)
        self.save_button.set_disabled_reason("" if score else "Waiting for Evaluate or Train.")

    def _listing(self) -> Steps[ClassFolders | None]:
        """List the folder anew, since its files may have changed."""
        if (request := self._request())["source"] is None:
            return None
        lister = partial(list_folder, **request, class_folders=True)
        listing = yield Work("Listing", lambda progress: lister(progress=progress))
        if request == self._request():  # also if the next step refuses them
            yield from self.files.showing(listing)
        folders = yield from ClassFolders.of(self.workspace.project, listing)
        yield from self.files.showing(folders.listed.listing)
        if request == self._request():
            is_new = self._folders is None or self._folders.images != folders.images
            self._folders = folders
            self.counts.setText(" ".join([_describe(folders.every), *folders.listed.notes]))
            self._refresh()
            if is_new:
                self.listed.emit(folders.dataset)
        return folders

    def _evaluate(self) -> None:
        def steps() -> Steps[str]:
            if folders := (yield from self._listing()):
                yield from folders.evaluate(self.splits.value())
                self._show_score()
            return "Click a row or a cell to see those images."

        self.jobs.start("evaluate", naming_fields(steps()), str)

    def _train(self) -> None:
        def steps() -> Steps[str]:
            if (folders := (yield from self._listing())) is None:
                return ""
            model = yield from folders.train()
            self._show_score()
            trained = f"Trained on {model.provenance_['examples']:,} images."
            if (opened := self.project.task.lesson.opened) and opened.note == TRAINED_IN_FOLDERS:
                return f"{trained} Save the model, or use it under Apply."
            return (
                f"{trained} The Classifier keeps its own model. Save this one, and choose its file."
            )

        self.jobs.start("train", naming_fields(steps()), str)

    def _show_score(self) -> None:
        self._refresh()
        self.views.setCurrentWidget(self.score)

    def _fill_save(self, menu: QMenu) -> None:
        if (folders := self._folders) is None:
            return
        add_action(
            menu,
            "Model…",
            "For Apply, the Classifier and the command line.",
            partial(self.jobs.save_as, "model", MODEL_SUFFIX, folders.save_model),
        )
        has_score = isinstance(folders.known_score, Report)
        add_action(
            menu,
            "Report (HTML)…",
            "The scores, pictures of the mistakes, and a paragraph for your Methods.",
            partial(self.jobs.save_as, "report", ".html", folders.write_report),
            disabled_reason="" if has_score else "Waiting for a score. Press Evaluate.",
        )

    def _review(self, actual: str, predicted: str | None) -> None:
        def steps(folders: ClassFolders) -> Steps[str]:
            numbers = yield from folders.images_behind(actual, predicted)
            if not numbers:
                return ""
            shown = numbers[:_MOST_REVIEWED]
            yield from self.workspace.look_at.steps(folders.dataset, shown)
            what = actual if predicted in {None, actual} else f"{actual} taken for {predicted}"
            return f"Showing {len(shown)} of {len(numbers)} images of {what}."

        if self._folders:
            self.jobs.start("open", steps(self._folders), str)

    def _open_sample(self) -> None:
        if self._folders:
            data = self._folders.dataset
            room = max(1, MOST_LAYERS // len(data.counts))
            per_class = min(_SAMPLE_PER_CLASS, room, *data.counts.values())
            self.jobs.start(
                "open",
                self.workspace.open_sample.steps(data, per_class),
                lambda layers: f"Opened {len(layers)} examples for the Classifier.",
            )


def _describe(dataset: Dataset) -> str:
    counts = [f"{name} {count:,}" for name, count in dataset.counts.items()]
    named = counts[:_MOST_CLASSES_NAMED]
    others = counts[_MOST_CLASSES_NAMED:]
    listed = ", ".join(named) + (f" and {len(others)} more" if others else "")
    groups = "" if dataset.groups is None else f" from {len(set(dataset.groups))} groups"
    return f"{len(dataset):,} images{groups}. Classes: {listed}."
