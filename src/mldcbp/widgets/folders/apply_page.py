"""Applying a model to a folder, for one table."""

from typing import Any

import pandas as pd
from qtpy.QtWidgets import QLineEdit, QVBoxLayout, QWidget

from mldcbp.batch.predict import predict_files
from mldcbp.classifier.model_file import MODEL_SUFFIX
from mldcbp.classifier.texture import load_model
from mldcbp.io.tables import write_table
from mldcbp.layers.display import UNFAMILIAR
from mldcbp.project.jobs import single
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, column, form, row
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.common.tables import FrameView
from mldcbp.widgets.folders.path_field import PathField


class ApplyPage(QWidget):
    def __init__(self, dock: Dock, axes: QLineEdit) -> None:
        super().__init__()
        self._project, self._jobs, self._axes = dock.project, dock.jobs, axes
        self.model = PathField(
            "The one last trained",
            "A saved model. Leave it empty for the one last trained or opened.",
            f"*{MODEL_SUFFIX}",
        )
        self.folder = PathField(
            "A folder of images", "Every image in it, and in the folders below, is classified."
        )
        self.regions = PathField(
            "Whole images", "A folder with a label image or an ROI file named like each image."
        )
        self.run_button = Button(
            "Classify", "Give every image, or every region, a class.", self._run
        )
        self.save_button = Button("Save table…", "Save the table as CSV.", self._save)
        self.results = FrameView("The class and the confidence of each image or region.")
        self.table: pd.DataFrame | None = None
        fields = form({"Model": self.model, "Images": self.folder, "Regions": self.regions})
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(
            column(
                fields, row(self.run_button, self.save_button), self.results, stretch=self.results
            )
        )
        for signal in (self.model.changed, self.folder.changed, dock.signals.changed):
            signal.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        no_model = (
            ""
            if self.model.value or self._project.model
            else "Waiting for a model. Train one, or choose a file."
        )
        self.run_button.wait_for(
            no_model or ("" if self.folder.value else "Waiting for a folder of images.")
        )
        self.save_button.wait_for(
            "Waiting for results. Press Classify." if self.table is None else ""
        )

    def _run(self) -> None:
        path, trained, folder = self.model.value, self._project.model, self.folder.value
        options: dict[str, Any] = {
            "regions": self.regions.value,
            "axes": self._axes.text().strip() or None,
        }

        def work(progress: Any) -> pd.DataFrame:
            model: Any = load_model(path) if path else trained
            return predict_files(model, str(folder), progress=progress, **options)

        self._jobs.start("apply", single("Classifying", work), self._show)

    def _show(self, table: pd.DataFrame) -> str:
        self.table = table
        notes = table["note"].mask(table["unfamiliar"], UNFAMILIAR)
        self.results.show_frame(
            table.filter(["file", "label", "predicted", "confidence"]).assign(note=notes)
        )
        self.results.setColumnWidth(0, 110)
        self._refresh()
        found = ", ".join(
            f"{name} {count}" for name, count in table["predicted"].value_counts().head(10).items()
        )
        notes = [f"Found: {found}."] if found else []
        if unfamiliar := table["unfamiliar"].sum():
            notes.append(f"Unlike any example: {unfamiliar}.")
        if len(failed := table[table["predicted"].isna()]):
            notes.append(
                f"Without a class: {len(failed)}, such as {failed['file'].iat[0]}: "
                f"{failed['note'].iat[0]}"
            )
        return " ".join(notes)

    def _save(self) -> None:
        table = self.table
        if path := controls.ask_to_save(self, "Save the table", "classes", ".csv"):
            self._jobs.start(
                "save",
                single("Writing", lambda _: write_table(table, path, overwrite=True)),
                lambda _: f"Saved {path.name}.",
            )
