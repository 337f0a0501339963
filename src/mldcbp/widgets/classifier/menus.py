"""The classifier's menus: examples, the model, and exports."""

from collections.abc import Callable
from functools import partial
from typing import Any

from napari.layers import Labels, Points
from qtpy.QtWidgets import QInputDialog, QMenu, QWidget

from mldcbp.classifier.model_file import MODEL_SUFFIX
from mldcbp.layers import annotating, forgetting, keeping, opening, reviewing
from mldcbp.layers.examples_file import EXAMPLES_SUFFIX
from mldcbp.layers.snapshot import Kind
from mldcbp.layers.steps import Steps
from mldcbp.layers.workspace import Workspace
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import MenuButton, add_action, row
from mldcbp.widgets.common.jobs import JobBar
from mldcbp.widgets.common.picker import NO_IMAGE

NO_MODEL = "Waiting for a model. Train one, or open one under Model."


class ClassifierMenus(QWidget):
    def __init__(self, workspace: Workspace, jobs: JobBar) -> None:
        super().__init__()
        self._workspace, self._state, self._jobs = workspace, workspace.state, jobs
        self.examples = MenuButton(
            "Examples", "Save, reopen, import or clear your annotations.", self._fill_examples
        )
        self.model = MenuButton("Model", "Save the model, or open one.", self._fill_model)
        self.export = MenuButton("Export", "Write the results to a file.", self._fill_export)
        self.setLayout(row(self.examples, self.model, self.export))

    def _fill_examples(self, menu: QMenu) -> None:
        state, sheet = self._state, self._state.current
        no_image = "" if sheet else NO_IMAGE
        no_classes = "" if len(state.classes) else "Waiting for some examples."
        save = partial(self._save, keeping.save_examples, "examples", EXAMPLES_SUFFIX)
        add_action(
            menu,
            "Save…",
            "Keep the classes and annotations of every image, to go on another day.",
            save,
            waits_for=no_classes,
        )
        reopen = partial(self._open, keeping.open_examples, f"*{EXAMPLES_SUFFIX}")
        add_action(
            menu,
            "Open…",
            "Add saved examples. Open their images too to go on annotating them.",
            reopen,
        )
        menu.addSeparator()
        add_action(
            menu,
            "Open ImageJ or QuPath regions…",
            "They come in as shapes on this image, with their classes.",
            self._open_regions,
            waits_for=no_image,
        )
        if sheet is not None and sheet.kind in {Kind.OBJECTS, Kind.SHAPES}:
            for layer in state.user_layers(Points, Labels):
                if layer is not sheet.layer:
                    tip = "A point gives its own class or the chosen one; paint, that of its value."
                    steps = partial(annotating.mark_from, state, sheet, layer)
                    add_action(
                        menu, f"Take classes from {layer.name}", tip, partial(self._import, steps)
                    )
        add_action(
            menu,
            "Name this image's group…",
            "Images of one animal or slide are then held out together.",
            self._name_group,
            waits_for=no_image,
        )
        menu.addSeparator()
        no_closed = "" if state.closed else "Waiting for an image with examples to be closed."
        for text, whose, forget, waits in (
            (
                "this image's",
                "this image",
                partial(forgetting.forget, state, sheet.source if sheet else None),
                no_image,
            ),
            (
                "closed images'",
                "closed images",
                partial(forgetting.forget_closed, state),
                no_closed,
            ),
            ("all", "every image", partial(forgetting.forget, state), no_classes),
        ):
            action = partial(self._forget, whose, forget)
            add_action(
                menu, f"Clear {text}…", f"Forget the examples of {whose}.", action, waits_for=waits
            )

    def _fill_model(self, menu: QMenu) -> None:
        save = partial(self._save, keeping.save_model, "model", MODEL_SUFFIX)
        add_action(
            menu,
            "Save…",
            "One file with all that prediction needs.",
            save,
            waits_for="" if self._state.model else NO_MODEL,
        )
        add_action(
            menu,
            "Open…",
            "Use a saved model; then press Predict.",
            partial(self._open, keeping.open_model, f"*{MODEL_SUFFIX}"),
        )

    def _fill_export(self, menu: QMenu) -> None:
        sheet = self._state.current
        waits = NO_MODEL if self._state.model is None else "" if sheet else NO_IMAGE
        kind = sheet.kind if sheet else None
        formats = [("Table (CSV)…", "Every open image that has been classified.", ".csv")]
        if kind is not Kind.IMAGE:
            formats.append(("Label image (TIFF)…", "This image's classes, one value each.", ".tif"))
        if kind in {Kind.OBJECTS, Kind.SHAPES}:
            formats.append(
                (
                    "Outlines for QuPath (GeoJSON)…",
                    "This image's regions with their classes.",
                    ".geojson",
                )
            )
        for text, tip, suffix in formats:
            add_action(
                menu,
                text,
                tip,
                partial(self._save, reviewing.export, "classes", suffix),
                waits_for=waits,
            )

    def _save(self, write: Callable[..., Steps[Any]], name: str, suffix: str) -> None:
        if path := controls.ask_to_save(self, f"Save the {name}", name, suffix):
            self._jobs.start(
                str(path), write(self._state, path, overwrite=True), lambda _: f"Saved {path.name}."
            )

    def _open(self, read: Callable[..., Steps[Any]], patterns: str) -> None:
        if path := controls.ask_to_open(self, "Open", patterns):
            self._jobs.start(str(path), read(self._state, path), lambda _: f"Opened {path.name}.")

    def _open_regions(self) -> None:
        if sheet := self._state.current:
            self._open(
                lambda state, path: opening.open_regions(state, sheet.source, path),
                "*.roi *.zip *.geojson",
            )

    def _import(self, steps: Callable[[], Steps[int]]) -> None:
        self._jobs.start("import", steps(), lambda count: f"{count} regions took a class.")

    def _name_group(self) -> None:
        if sheet := self._state.current:
            name, agreed = QInputDialog.getText(
                self, "Group", "Animal, slide or well:", text=sheet.source.group
            )
            if agreed:
                self._workspace.set_group(sheet.source.layer, name)

    def _forget(self, whose: str, forget: Callable[[], None]) -> None:
        if controls.confirm(self, f"Forget the examples of {whose}? This cannot be undone."):
            forget()
