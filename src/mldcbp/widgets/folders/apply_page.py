"""Applying a model to a folder, for the job that it was trained for."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from qtpy.QtWidgets import QMenu, QTabWidget, QVBoxLayout, QWidget

from mldcbp.batch.engine import on_one_bar
from mldcbp.batch.maps import map_batch
from mldcbp.batch.predict import prediction_batch
from mldcbp.batch.runs import Batch
from mldcbp.classifier.model_file import MODEL_SUFFIX
from mldcbp.classifier.texture import TextureClassifier, load_model
from mldcbp.core.messages import Message, Option, with_name
from mldcbp.core.parallel import Progress
from mldcbp.datasets.listing import Listing, list_folder
from mldcbp.evaluation.summary import summarise
from mldcbp.io.reports.content import ReportContent
from mldcbp.io.tables import write_table
from mldcbp.layers.display import UNFAMILIAR
from mldcbp.project.jobs import Steps
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, MenuButton, add_action, column, form, note, row
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.common.settings import fold
from mldcbp.widgets.common.tables import FrameView
from mldcbp.widgets.folders.fields import (
    ReadingFields,
    in_field_terms,
    path_field,
    save_as,
    shown_in,
    task,
)
from mldcbp.widgets.folders.listing_view import ListingView

_SHOWN = ["file", "label", "class", "confidence", "share", "note"]
_INVITATION = "Choose a model and a folder of images. You will see what is to be done with them."
_OVERWRITE = Option("overwrite", True)


class Request(NamedTuple):
    """What the fields ask for. It is done by the batches of `mldcbp predict` and `mldcbp map`."""

    model: TextureClassifier
    source: Path
    whole_images: bool
    options: dict[str, Any]

    @property
    def makes_maps(self) -> bool:
        return self.model.job_ == "maps" and not self.whole_images

    def listing(self, progress: Progress | None) -> Listing:
        if self.makes_maps:
            return list_folder(self.source, progress=progress, **self.options)
        return self.batch(None, progress=progress).listing

    def batch(self, maps: Path | None, *, overwrite: bool = False, **options: Any) -> Batch:
        """Maps go into a folder with areas.csv, and continue where a run was stopped."""
        options |= self.options
        if maps is None:
            return prediction_batch(
                self.model, self.source, whole_images=self.whole_images, **options
            )
        maps.mkdir(parents=True, exist_ok=True)
        options |= {"areas": maps / "areas.csv", "resume": not overwrite, "overwrite": overwrite}
        return map_batch(self.model, self.source, maps, **options)


class Applied(NamedTuple):
    model: TextureClassifier
    batch: Batch
    table: pd.DataFrame
    summary: pd.DataFrame


class ApplyPage(QWidget):
    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self._dock = dock
        self._jobs = dock.jobs
        self.model = path_field(
            "The one last trained",
            "A saved model. Leave it empty for the one last trained or opened.",
            self._list,
            f"*{MODEL_SUFFIX}",
        )
        self.folder = path_field(
            "A folder of images", "Every image in it, and in the folders below.", self._list
        )
        self.regions = path_field(
            "As the model needs them",
            "A folder with a label image or an ROI file named like each image.\nA model of cells "
            "looks for them beside the images by itself.",
            self._list,
        )
        self.output = path_field(
            "A folder for the maps", "It gets each image's map, and areas.csv.", self._refresh
        )
        self.reading = ReadingFields(self._list)
        self.whole_images = controls.check_box(
            "One class per image", "Even if the model learnt from cells or from strokes."
        )
        self.whole_images.toggled.connect(self._list)
        self.plan = note(_INVITATION)
        self.run_button = Button("Classify", "Do what the sentence above says.", self._run)
        self.save_button = MenuButton("Save", "Save the results.", self._fill_save)
        self.gallery_button = Button(
            "Show results", "Open the images, and their gallery in the Results widget.", self._open
        )
        self.files = ListingView()
        self.results = FrameView("Save the table for all its columns.")
        self.views = QTabWidget()
        self.views.addTab(self.files, "Files")
        self.views.addTab(self.results, "Results")
        paths = {
            "Model": self.model,
            "Images": self.folder,
            "Regions": self.regions,
            "Maps": self.output,
        }
        self._form = form({label: field.native for label, field in paths.items()})
        advanced = fold("Advanced", column(form(self.reading.rows), self.whole_images))
        buttons = row(self.run_button, self.save_button, self.gallery_button)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(
            column(self._form, advanced, self.plan, buttons, self.views, stretch=self.views)
        )
        self.applied: Applied | None = None
        self._planned: Request | None = None
        self._trained = dock.project.model
        dock.signals.changed.connect(self._on_project)
        self.files.show_table(None)
        self._refresh()

    def showEvent(self, event: Any) -> None:
        self._on_project()

    def _on_project(self) -> None:
        """Every click in the Classifier trains anew, so a hidden page does not follow."""
        if (
            self.isVisible()
            and self._dock.is_in_front
            and self._trained is not self._dock.project.model
        ):
            self._trained = self._dock.project.model
            if not self.model.value:
                self._list()

    def _refresh(self) -> None:
        maps = bool(self._planned and self._planned.makes_maps)
        needs = {
            "a model. Train one, or choose a file": self.model.value or self._dock.project.model,
            "a folder of images": self.folder.value,
            "the list of files": self._planned,
            "a folder for the maps": not maps or self.output.value,
        }
        lacking = next((f"Waiting for {what}." for what, there in needs.items() if not there), "")
        self._form.setRowVisible(self.output.native, maps)
        self.run_button.setText("Map" if maps else "Classify")
        self.run_button.set_disabled_reason(lacking)
        for button in (self.save_button, self.gallery_button):
            button.set_disabled_reason("" if self.applied else "Waiting for results.")

    def _planning(self) -> Steps[Request | None]:
        path = self.model.value
        model = self._dock.project.model
        source = self.folder.value
        options = self.reading.options | {"regions": self.regions.value}
        whole_images = self.whole_images.isChecked()
        if path:
            model = yield from task("Opening", lambda _: load_model(path))
        return Request(model, source, whole_images, options) if model and source else None

    def _list(self) -> None:
        def steps() -> Steps[None]:
            self._planned = None
            self.files.show_table(None)
            self.plan.setText(_INVITATION)
            self._refresh()
            if planned := (yield from self._planning()):
                listing = yield from task("Listing", planned.listing)
                yield from self.files.showing(listing)
                self.views.setCurrentWidget(self.files)
                self.plan.setText(_describe(planned, listing))
                self._planned = planned
                self._refresh()

        self._jobs.start("plan", shown_in(self.plan, steps()), str)

    def _run(self) -> None:
        def steps() -> Steps[str]:
            if (planned := (yield from self._planning())) is None:
                return ""
            title = "Mapping" if planned.makes_maps else "Classifying"
            maps = self.output.value if planned.makes_maps else None
            cache = self._dock.project.cache

            def work(progress: Progress | None, *, overwrite: bool = False) -> Applied:
                batch = planned.batch(maps, overwrite=overwrite)
                batch.cache = cache
                table = batch.complete(*on_one_bar(progress))
                return Applied(
                    planned.model, batch, table, summarise(table, planned.model.classes_)
                )

            try:
                applied = yield from task(title, work)
            except (ValueError, FileExistsError) as error:
                if _OVERWRITE not in Message.of(error).parts:
                    raise
                question = "That folder has other maps or areas of the same names. Replace them?"
                if not controls.confirm(self, question):
                    return "Nothing was replaced. Choose another folder for the maps."
                applied = yield from task(title, partial(work, overwrite=True))
            yield from self.files.showing(applied.batch.listing)
            return self._show(applied)

        self._jobs.start("apply", steps(), str)

    def _show(self, applied: Applied) -> str:
        self.applied = applied
        table = applied.table
        shown = table.filter(_SHOWN)
        if "unfamiliar" in table:
            shown = shown.assign(note=table["note"].mask(table["unfamiliar"], UNFAMILIAR))
        self.results.show_frame(shown)
        self.results.setColumnWidth(0, 110)
        self.views.setCurrentWidget(self.results)
        self._refresh()
        return _findings(applied)

    def _fill_save(self, menu: QMenu) -> None:
        def offer(name: str, suffix: str, tip: str, write: Callable[[Path], None]) -> None:
            text = f"{name.capitalize()} ({suffix[1:].upper()})…"
            add_action(menu, text, tip, partial(save_as, self._jobs, name, suffix, write))

        if applied := self.applied:
            table, summary = (
                partial(write_table, frame, overwrite=True)
                for frame in (applied.table, applied.summary)
            )
            report = partial(_write_report, applied)
            offer("table", ".csv", "A row for each image, region or area.", table)
            offer(
                "summary", ".csv", "Each class's share, per image, per group and in all.", summary
            )
            offer("report", ".html", "The shares, and a paragraph for your Methods.", report)

    def _open(self) -> None:
        if applied := self.applied:
            steps = self._dock.workspace.show_batch.steps(applied.batch, applied.table)
            self._jobs.start("open", steps, self._show_gallery)

    def _show_gallery(self, _: None) -> None:
        self._dock.open_dock("Results")


def _write_report(applied: Applied, path: Path) -> None:
    from mldcbp.io.reports.classification import write_report  # loads matplotlib

    listing = applied.batch.listing
    count = len(applied.batch.failures)
    notes = ([f"{count:,} image(s) failed, and are left out."] if count else []) + [
        *listing.notes()
    ]
    title = listing.source.name
    content = ReportContent(
        applied.model, title, table=applied.table, read=listing.load, notes=notes
    )
    write_report(path, content, overwrite=True)


def _describe(planned: Request, listing: Listing) -> str:
    images = listing.images
    count = "1 image" if len(images) == 1 else f"{len(images):,} images"
    problems = [Message.of(image.problem) for image in images if image.problem]
    if len(problems) == len(images):
        return in_field_terms(problems[0])
    lacking = f" For {len(problems):,} there are none; the table says why." if problems else ""
    if planned.makes_maps:
        where = ", within their regions" if listing.by_region else ""
        return f"Map the classes in {count}{where}.{lacking}"
    if finder := images[0].finder:
        return f"Find {finder} in {count}, and give each a class."
    if listing.by_region:
        return f"Give a class to each region of {count}.{lacking}"
    return f"Give one class to each of {count}."


def _findings(applied: Applied) -> str:
    totals = applied.summary[applied.summary["level"] == "all"].dropna(subset="share")
    totals = totals.head(10 if totals["class"].is_unique else 0)  # frames are not pooled
    shares = ", ".join(
        f"{name} ({share:.0%})" for name, share in totals[["class", "share"]].to_numpy()
    )
    notes = [f"Found: {shares}."] if shares else []
    if "unfamiliar" in applied.table and (unfamiliar := applied.table["unfamiliar"].sum()):
        notes.append(f"Unlike any example: {unfamiliar:,}.")
    for name, reason in list(applied.batch.failures.items())[:1]:
        named = with_name(name, in_field_terms(reason))
        notes.append(f"Failed: {len(applied.batch.failures):,}. {named}")
    return " ".join(notes)
