"""Applying a model to a folder, for the job that it was trained for."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
from qtpy.QtWidgets import QMenu, QTabWidget

from mldcbp.batch.listing import Listing
from mldcbp.classifier.model_file import MODEL_SUFFIX
from mldcbp.core.messages import Message, Option, Refusal, with_name
from mldcbp.io.tables import write_table
from mldcbp.layers.cell_view import UNFAMILIAR
from mldcbp.project.batches import Application, Applied, read_model
from mldcbp.project.jobs import Steps, Work, writing
from mldcbp.results.shares import describe_unlike, unlike_images
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, MenuButton, add_action, column, form, note, row
from mldcbp.widgets.common.dock import Dock, Panel
from mldcbp.widgets.common.settings import fold
from mldcbp.widgets.common.views import FrameView
from mldcbp.widgets.folders.fields import (
    ListingView,
    in_field_terms,
    naming_fields,
    path_field,
    reading_form,
    shown_in,
)

_SHOWN = ["file", "label", "class", "confidence", "share", "note"]
_INVITATION = "Choose a model and a folder of images. You will see what is to be done with them."
_OVERWRITE = Option("overwrite", True)
_MOST_NAMED = 12


class ApplyPage(Panel):
    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self.model = path_field(
            "That of the Classifier",
            "A saved model. Leave it empty for the one that the Classifier has.",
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
        self.reading = reading_form(self._list)
        self.whole_images = controls.check_box(
            "One class per image", "Even if the model learnt from cells or from strokes."
        )
        self.whole_images.toggled.connect(self._list)
        self.plan = note(_INVITATION)
        self.run_button = Button("Classify", "Do what the sentence above says.", self._run)
        self.save_button = MenuButton("Save", "Save the results.", self._fill_save)
        self.gallery_button = Button(
            "Show results", "Open the images, and their gallery in the Classifier.", self._open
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
        advanced = fold("Advanced", column(self.reading, self.whole_images))
        buttons = row(self.run_button, self.save_button, self.gallery_button)
        self.fill(self._form, advanced, self.plan, buttons, self.views, stretch=self.views)
        self._planned: Application | None = None
        self._shown: Applied | None = None
        self._followed: object = None
        dock.signals.changed.connect(self._on_project)
        self.files.show_table(None)
        self._refresh()

    @property
    def applied(self) -> Applied | None:
        """Look up the results of what the fields ask for."""
        return self._planned.applied if self._planned else None

    def showEvent(self, event: Any) -> None:
        self._on_project()

    def _on_project(self) -> None:
        """Follow the project's model. Every click trains anew, so a hidden page does not."""
        task = self.project.task
        if self.is_seen and not self.model.value:
            model = task.model or task.has_model
            if model is not self._followed and not self.jobs.has_job("plan"):
                self._followed = model
                self._list()

    def _refresh(self) -> None:
        maps = bool(self._planned and self._planned.makes_maps)
        needs = {
            "a model. Teach one, or choose a file": self.model.value or self.project.task.has_model,
            "a folder of images": self.folder.value,
            "the list of files": self._planned,
            "a folder for the maps": not maps or self.output.value,
        }
        lacking = next((f"Waiting for {what}." for what, there in needs.items() if not there), "")
        self._form.setRowVisible(self.output.native, maps)
        self.run_button.setText("Map" if maps else "Classify")
        self.run_button.set_disabled_reason(lacking)
        self._show_results()
        for button in (self.save_button, self.gallery_button):
            button.set_disabled_reason("" if self.applied else "Waiting for results.")

    def _planning(self) -> Steps[Application | None]:
        project = self.project
        source = self.folder.value
        options = self.reading.values() | {"regions": self.regions.value}
        whole_images = self.whole_images.isChecked()
        if self.model.value:
            model = yield from read_model(project, self.model.value)
        elif project.task.has_model and source:
            model = self._followed = yield from project.task.train()
        else:
            return None
        return Application(project, model, source, whole_images, options) if source else None

    def _list(self) -> None:
        def steps() -> Steps[None]:
            self._planned = None
            self.files.show_table(None)
            self.plan.setText(_INVITATION)
            self._refresh()
            if planned := (yield from self._planning()):
                listing = yield Work("Listing", planned.listing)
                yield from self.files.showing(listing)
                self.views.setCurrentWidget(self.files)
                names = planned.model.classes_
                classes = ", ".join(map(str, names[:_MOST_NAMED]))
                if len(names) > _MOST_NAMED:
                    classes += f" and {len(names) - _MOST_NAMED} more"
                self.plan.setText(f"{_describe(planned, listing)} The classes are {classes}.")
                self._planned = planned
                self._refresh()

        self.jobs.start("plan", shown_in(self.plan, steps()), str)

    def _run(self) -> None:
        def steps() -> Steps[str]:
            if (planned := (yield from self._planning())) is None:
                return ""
            try:
                applied = yield from planned.run(self.output.value)
            except (Refusal, FileExistsError) as error:
                if _OVERWRITE not in Message.of(error).parts:
                    raise
                question = "That folder has other maps or areas of the same names. Replace them?"
                if not controls.confirm(self, question):
                    return "Nothing was replaced. Choose another folder for the maps."
                applied = yield from planned.run(self.output.value, overwrite=True)
            yield from self.files.showing(applied.listing)
            self._planned = planned
            self._refresh()
            self.views.setCurrentWidget(self.results)
            return _findings(applied)

        self.jobs.start("apply", naming_fields(steps()), str)

    def _show_results(self) -> None:
        if (applied := self.applied) is self._shown:
            return
        self._shown = applied
        rows = applied.results.rows if applied else pd.DataFrame()
        shown = rows.filter(_SHOWN)
        if "unfamiliar" in rows:
            shown = shown.assign(note=rows["note"].mask(rows["unfamiliar"], UNFAMILIAR))
        self.results.show_frame(shown)
        self.results.setColumnWidth(0, 110)

    def _fill_save(self, menu: QMenu) -> None:
        def offer(name: str, suffix: str, tip: str, job: Callable[..., Steps[Any]]) -> None:
            text = f"{name.capitalize()} ({suffix[1:].upper()})…"
            add_action(menu, text, tip, partial(self.jobs.save_as, name, suffix, job))

        if applied := self.applied:
            tip = "A row for each image, region or area."
            offer("table", ".csv", tip, writing(write_table, applied.results.table))
            tip = "Each class's share, per image, per group and in all."
            offer("summary", ".csv", tip, writing(write_table, applied.summary.copy))
            tip = "The shares, and a paragraph for your Methods."
            offer("report", ".html", tip, applied.write_report)

    def _open(self) -> None:
        if applied := self.applied:
            steps = self.workspace.show_batch.steps(applied)
            self.jobs.start("open", steps, self._show_gallery)

    def _show_gallery(self, _: None) -> None:
        self.dock.open_dock("Classifier").show_results()


def _describe(planned: Application, listing: Listing) -> str:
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
    notes += filter(None, [describe_unlike(unlike_images(applied.results.rows))])
    for name, reason in list(applied.failures.items())[:1]:
        named = with_name(name, in_field_terms(reason))
        notes.append(f"Failed: {len(applied.failures):,}. {named}")
    return " ".join(notes)
