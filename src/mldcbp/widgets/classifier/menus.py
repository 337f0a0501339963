"""The classifier's menus: the project, its examples, the model, and exports."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from napari.layers import Labels, Points, Shapes
from qtpy.QtWidgets import QMenu, QWidget

from mldcbp.classifier.model_file import MODEL_SUFFIX
from mldcbp.io.images.axes import AmbiguousAxesError
from mldcbp.layers.choices import may_hold_classes
from mldcbp.project.annotations import Kind
from mldcbp.project.examples_file import EXAMPLES_SUFFIX
from mldcbp.project.jobs import Steps
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, MenuButton, add_action, row
from mldcbp.widgets.common.picker import NO_IMAGE

ABOUT_FOLDERS = "Step through a folder's images with their masks, and get results for all of them."
NO_MODEL = "Waiting for a model. Train one, or open one under Model."


class ClassifierMenus(QWidget):
    def __init__(self, dock: Any) -> None:
        super().__init__()
        self._dock = dock
        self._workspace = dock.workspace
        self._project = dock.project
        self._jobs = dock.jobs
        self.project = MenuButton(
            "Project", "Open a folder; save or reopen your work.", self._fill_project
        )
        self.examples = MenuButton("Examples", "Import or clear examples.", self._fill_examples)
        self.model = MenuButton("Model", "Save the model, or open one.", self._fill_model)
        self.export = MenuButton("Export", "Write the results to a file.", self._fill_export)
        self.results_button = Button(
            "Results", "See every answer, each class's share, and check them.", self.open_results
        )
        self.setLayout(
            row(self.project, self.examples, self.model, self.export, self.results_button)
        )

    def refresh(self) -> None:
        self.results_button.set_disabled_reason("" if self._project.model else NO_MODEL)

    def open_results(self) -> Any:
        return self._dock.open_dock("Results")

    def _fill_project(self, menu: QMenu) -> None:
        no_image = "" if self._project.current else NO_IMAGE
        add_action(menu, "Open a folder of images…", ABOUT_FOLDERS, self.open_folder)
        tip = "Images of one animal or well are held out together, and summed in the results."
        add_action(
            menu, "Name this image's group…", tip, self._name_group, disabled_reason=no_image
        )
        add_action(
            menu, "Group images by their names…", tip, self._group_by_name, disabled_reason=no_image
        )
        menu.addSeparator()
        save = partial(self._save, self._workspace.save_examples.steps, "project", EXAMPLES_SUFFIX)
        has_any = len(self._project.classes) or any(e.has_work for e in self._project.entries)
        reason = "" if has_any else "Waiting for some examples."
        tip = "Keep the classes, examples, images and settings, to go on another day."
        add_action(menu, "Save…", tip, save, disabled_reason=reason)
        tip = "Bring back a saved project, in place of this one."
        add_action(menu, "Open…", tip, partial(self._open_examples, replace=True))
        add_action(menu, "New", "Start afresh, with no classes, examples or folder.", self._new)

    def _fill_examples(self, menu: QMenu) -> None:
        space = self._workspace
        shown = self._workspace.images.current
        no_image = "" if shown else NO_IMAGE
        tip = "They come in as shapes on this image, with their classes."
        add_action(
            menu,
            "Open ImageJ or QuPath regions…",
            tip,
            self._open_regions,
            disabled_reason=no_image,
        )
        tip = "They join the examples that are here."
        add_action(
            menu, "Add those of a saved project…", tip, partial(self._open_examples, replace=False)
        )
        kinds = {Kind.REGION: (Points, Labels), Kind.STROKE: (Shapes,)}.get(
            shown and self._project.kind, ()
        )
        for layer in space.images.user_layers(*kinds):
            if layer is not shown.layer and may_hold_classes(layer, len(self._project.classes)):
                tip = "Points and shapes without a class of their own give the chosen one."
                add_action(
                    menu, f"Take classes from {layer.name}", tip, partial(self._take_classes, layer)
                )
        menu.addSeparator()
        entries = self._project.entries
        no_closed = (
            "" if any(not entry.is_open for entry in entries) else "Waiting for a closed image."
        )
        undoable = "Undo brings them back."
        add_action(
            menu,
            "Clear this image's examples",
            undoable,
            lambda: space.forget(shown.source.layer),
            disabled_reason=no_image,
        )
        add_action(
            menu,
            "Clear the examples of closed images",
            "Those images also leave the results.",
            space.forget_closed,
            disabled_reason=no_closed,
        )
        no_entries = "" if entries else NO_IMAGE
        add_action(menu, "Clear all examples", undoable, space.forget, disabled_reason=no_entries)

    def _fill_model(self, menu: QMenu) -> None:
        save = partial(self._save, self._workspace.save_model.steps, "model", MODEL_SUFFIX)
        reason = "" if self._project.model else NO_MODEL
        add_action(
            menu, "Save…", "One file with all that prediction needs.", save, disabled_reason=reason
        )
        read = partial(self._open, self._workspace.open_model.steps, f"*{MODEL_SUFFIX}")
        add_action(menu, "Open…", "Use a saved model; then press Predict.", read)

    def _fill_export(self, menu: QMenu) -> None:
        space = self._workspace
        kind = self._project.current and self._project.kind
        export = space.export.steps

        def offer(text: str, tip: str, file: str, write: Any = export) -> None:
            save = partial(self._save, write, Path(file).stem, Path(file).suffix)
            reason = "" if self._project.model else NO_MODEL
            add_action(menu, text, tip, save, disabled_reason=reason)

        tip = "A row for everything that has been classified, in open and closed images."
        offer("Table (CSV)…", tip, "classes.csv")
        if kind is Kind.REGION:
            tip = "The same, with each cell's shape and intensity."
            offer("Table with measures (CSV)…", tip, "classes.csv", partial(export, measures=True))
            offer("AnnData (h5ad)…", "The same, for scanpy and squidpy.", "cells.h5ad")
        tip = "The count, share and area of each class, per image and per group."
        offer("Shares (CSV)…", tip, "shares.csv", space.export_shares.steps)
        tip = "The scores, the shares, a picture and a Methods paragraph."
        offer("Report (HTML)…", tip, "report.html")
        if kind in {Kind.REGION, Kind.STROKE}:
            offer("Label image (TIFF)…", "This image's classes, one value each.", "classes.tif")
            tip = "This image's classes as polygons."
            offer("Outlines for QuPath (GeoJSON)…", tip, "classes.geojson")
        if kind is Kind.STROKE:
            tip = "This image's map, and beside it an image of each class's probability."
            offer("Probabilities (TIFF)…", tip, "map.tif", partial(export, probabilities=True))

    def _save(self, write: Callable[..., Steps[Any]], name: str, suffix: str) -> None:
        self._jobs.save_as(name, suffix, partial(write, overwrite=True))

    def _open(self, read: Callable[[Path], Steps[Any]], patterns: str) -> None:
        if path := controls.ask_to_open(self, "Open", patterns):
            self._jobs.start(str(path), read(path), lambda _: f"Opened {path.name}.")

    def _open_examples(self, *, replace: bool) -> None:
        path = controls.ask_to_open(self, "Open", f"*{EXAMPLES_SUFFIX}")
        if path and (not replace or self._may_close()):
            self._dock.open_examples(path, replace=replace)

    def _new(self) -> None:
        if self._may_close():
            self._jobs.cancel()
            self._workspace.new_project(close_samples=True)

    def _may_close(self) -> bool:
        question = "Close this project? Whatever you have not saved will be lost."
        return not self._workspace.recovery.has_unsaved_work or controls.confirm(self, question)

    def open_folder(self) -> None:
        def steps(folder: Path) -> Steps[int]:
            try:
                return (yield from self._workspace.open_folder.steps(folder))
            except AmbiguousAxesError as error:
                question = (
                    f"The files have the shape {error.shape} and do not say what their axes are.\n"
                    "Give a letter for each, such as CYX (channels), ZYX (depth) or TYX (time):"
                )
                if not (axes := controls.ask_for_text(self, question)):
                    raise
            return (yield from self._workspace.open_folder.steps(folder, axes=axes))

        if folder := controls.ask_for_folder(self, "Open a folder of images"):
            self._jobs.start("folder", steps(folder), self._report_folder)

    def _report_folder(self, count: int) -> str:
        others = sum(len(e.annotations) for e in self._project.entries if not e.is_listed)
        caution = f" {others} examples from other images still count; Project > New starts afresh."
        return f"The folder has {count:,} images." + (caution if others else "")

    def _open_regions(self) -> None:
        if shown := self._workspace.images.current:
            read = partial(self._workspace.open_regions.steps, shown.source.layer)
            self._open(read, "*.roi *.zip *.geojson *.json *.gz")

    def _take_classes(self, layer: Any) -> None:
        if shown := self._workspace.images.current:
            image = shown.source.layer
            target_layer = (
                self._workspace.strokes(image, shown.strokes)
                if self._project.kind is Kind.STROKE
                else shown.layer
            )
            steps = self._workspace.annotate_from.steps(image, target_layer, layer)
            self._jobs.start("import", steps, lambda count: f"{count} took a class.")

    def _name_group(self) -> None:
        if (shown := self._workspace.images.current) is None:
            return
        name = controls.ask_for_text(self, "Animal, slide or well:", shown.entry.source.group)
        if name is not None:
            self._workspace.set_group(shown.source.layer, name)

    def _group_by_name(self) -> None:
        question = (
            "Give a regular expression that finds the group in each name.\n"
            "This one takes all before the first underscore:"
        )
        if pattern := controls.ask_for_text(self, question, "^[^_]+"):
            with self._jobs.reporting():
                self._workspace.group_by_name(pattern)
                groups = {entry.source.group for entry in self._project.entries}
                self._jobs.say(f"There are {len(groups)} groups.")
