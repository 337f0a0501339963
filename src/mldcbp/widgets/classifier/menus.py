"""The Classifier's menu for the project, its examples, the model and exports, and recovery."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from napari.layers import Labels
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QApplication, QDialog, QMenu

from mldcbp.classifier.model_file import MODEL_SUFFIX
from mldcbp.core.options import FolderOptions
from mldcbp.io.images.stored import AmbiguousAxesError
from mldcbp.layers import choices
from mldcbp.project import saving
from mldcbp.project.file import EXAMPLES_SUFFIX
from mldcbp.project.jobs import Steps
from mldcbp.project.tissue import Tissue
from mldcbp.widgets.classifier.settings import SettingsWindow
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, MenuButton, add_action, note, row
from mldcbp.widgets.common.dock import Panel
from mldcbp.widgets.common.jobs import JobBar
from mldcbp.widgets.common.picker import NO_IMAGE
from mldcbp.widgets.common.settings import OptionsForm
from mldcbp.widgets.folders.fields import ListingView, naming_fields

_NO_MODEL = "Waiting for examples of two classes."


class MoreMenu(Panel):
    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.button = MenuButton(
            "More", "Projects, examples, models, exports and settings.", self._fill
        )
        self.setLayout(row(self.button))
        self.settings = SettingsWindow(dock)

    def _fill(self, menu: QMenu) -> None:
        for old in menu.findChildren(QMenu):
            old.deleteLater()
        for title, fill in {
            "Project": self._fill_project,
            "Examples": self._fill_examples,
            "Model": self._fill_model,
            "Export": self._fill_export,
        }.items():
            fill(part := menu.addMenu(title))
            part.setToolTipsVisible(True)
        add_action(
            menu, "Settings…", "The method, and what the model relies on.", self.settings.show
        )

    def _fill_project(self, menu: QMenu) -> None:
        no_image = "" if self.project.current else NO_IMAGE
        tip = "See what each file was taken for, or give a pattern for their names."
        reason = "" if self.workspace.listing else "Waiting for a folder."
        add_action(menu, "Files…", tip, self.show_files, disabled_reason=reason)
        tip = "Images of one animal or well are held out together, and summed in the results."
        add_action(
            menu, "Name this image's group…", tip, self._name_group, disabled_reason=no_image
        )
        add_action(
            menu, "Group images by their names…", tip, self._group_by_name, disabled_reason=no_image
        )
        menu.addSeparator()
        save_as = partial(
            self.jobs.save_as, "project", EXAMPLES_SUFFIX, self.workspace.save_examples.steps
        )
        reason = "Waiting for some examples." if self.project.document.is_blank else ""
        tip = "Keep the classes, examples, images and settings, to go on another day."
        if self.project.path:
            add_action(menu, "Save", f"Save it as {self.project.path.name}.", self._save_in_place)
        text = "Save as…" if self.project.path else "Save…"
        add_action(menu, text, tip, save_as, disabled_reason=reason)
        tip = "Bring back a saved project, in place of this one."
        add_action(menu, "Open…", tip, partial(self._open_examples, replace=True))
        add_action(menu, "New", "Start afresh, with no classes, examples or folder.", self._new)

    def _fill_examples(self, menu: QMenu) -> None:
        space = self.workspace
        shown = self.workspace.images.current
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
        for layer in space.images.user_layers(*(space.view.marks if shown else ())):
            if (
                shown
                and layer is not shown.layer
                and choices.may_hold_classes(layer, len(self.project.task.classes))
            ):
                tip = "Points and shapes without a class of their own give the chosen one."
                add_action(
                    menu, f"Take classes from {layer.name}", tip, partial(self._take_classes, layer)
                )
        for text, target in choices.targets(
            space.images, (Labels,) if self.project.task.window else ()
        ):
            use = partial(self.dock.picker.pick, target._replace(task_type=Tissue))
            add_action(menu, f"Use {text} as strokes", "Each of its values is a class.", use)
        menu.addSeparator()
        entries = self.project.document.entries
        no_closed = (
            "Waiting for a closed image."
            if all(map(self.project.snapshot.is_open, entries))
            else ""
        )
        undoable = "Undo brings them back."
        add_action(
            menu,
            "Clear this image's examples",
            undoable,
            partial(space.forget, shown and shown.source.layer),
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
        save = partial(self.jobs.save_as, "model", MODEL_SUFFIX, self.workspace.save_model.steps)
        reason = "" if self.project.task.has_model else _NO_MODEL
        add_action(
            menu, "Save…", "One file with all that prediction needs.", save, disabled_reason=reason
        )
        read = partial(self._open, self.workspace.open_model.steps, f"*{MODEL_SUFFIX}")
        add_action(menu, "Open…", "Use a saved model.", read)

    def _fill_export(self, menu: QMenu) -> None:
        space = self.workspace
        formats = self.project.task.formats if self.project.current else ()
        export = partial(space.export.steps, empty_columns=False)

        def offer(text: str, tip: str, file: str, write: Any = export) -> None:
            save = partial(self.jobs.save_as, Path(file).stem, Path(file).suffix, write)
            reason = "" if self.project.task.has_model or file.startswith("cells") else _NO_MODEL
            add_action(menu, text, tip, save, disabled_reason=reason)

        tip = "A row for everything that has been classified, in open and closed images."
        offer("Table (CSV)…", tip, "classes.csv")
        if ".h5ad" in formats:
            tip = "Each cell's shape and intensity, and its class if there is a model."
            offer("Table with measures (CSV)…", tip, "cells.csv", partial(export, measures=True))
            offer("AnnData (h5ad)…", "The same with the features, for scanpy.", "cells.h5ad")
        tip = "The count, share and area of each class, per image and per group."
        offer("Shares (CSV)…", tip, "shares.csv", space.export_shares.steps)
        tip = "The scores, the shares, a picture and a Methods paragraph."
        offer("Report (HTML)…", tip, "report.html")
        if ".geojson" in formats:
            offer("Label image (TIFF)…", "This image's classes, one value each.", "classes.tif")
            tip = "This image's classes as polygons."
            offer("Outlines for QuPath (GeoJSON)…", tip, "classes.geojson")
        if "probabilities" in formats:
            tip = "This image's map, and beside it an image of each class's probability."
            offer("Probabilities (TIFF)…", tip, "map.tif", partial(export, probabilities=True))

    def _save_in_place(self) -> None:
        path = self.project.path
        steps = self.workspace.save_examples.steps(path, overwrite=True)
        self.jobs.start(str(path), steps, lambda _: f"Saved {path.name}.")

    def _open(self, read: Callable[[Path], Steps[Any]], patterns: str) -> None:
        if path := controls.ask_to_open(self, "Open", patterns):
            self.jobs.start(str(path), read(path), lambda _: f"Opened {path.name}.")

    def _open_examples(self, *, replace: bool) -> None:
        path = controls.ask_to_open(self, "Open", f"*{EXAMPLES_SUFFIX}")
        if path and (not replace or self.may_close()):
            self.dock.open_examples(path, replace=replace)

    def _new(self) -> None:
        if self.may_close():
            self.jobs.cancel()
            self.workspace.new_project(close_samples=True)

    def may_close(self) -> bool:
        """Ask before unsaved work is lost."""
        question = "Close this project? Whatever you have not saved will be lost."
        return not self.project.has_unsaved_work or controls.confirm(self, question)

    def open_folder(self) -> None:
        if folder := controls.ask_for_folder(self, "Open a folder of images"):
            self.jobs.start("folder", self.opening(folder), self._report_folder)

    def opening(self, source: Path) -> Steps[int]:
        """Open a folder or one image, and ask about axes that its files do not name."""
        try:
            return (yield from self.workspace.open_folder.steps(source))
        except AmbiguousAxesError as error:
            question = (
                f"The files have the shape {error.shape} and do not say what their axes are.\n"
                "Give a letter for each, such as CYX (channels), ZYX (depth) or TYX (time):"
            )
            if not (axes := controls.ask_for_text(self, question)):
                raise
        return (yield from self.workspace.open_folder.steps(source, axes=axes))

    def show_files(self) -> QDialog:
        """Show the table of the folder's files, with a field for a pattern of the user's."""
        dialog = QDialog(self, windowTitle="The folder's files")
        files = ListingView()
        files.view.horizontalHeader().setMaximumSectionSize(600)
        form = OptionsForm(FolderOptions, ["pattern"])
        about = note()
        jobs = JobBar()
        space: Any = self.workspace
        first = space.listing

        def read(pattern: str | None) -> Steps[None]:
            if pattern is not None:
                yield from naming_fields(space.open_folder.steps(first.source, pattern=pattern))
            about.setText(space.listing.describe())
            yield from files.showing(space.listing)

        again = Button(
            "Read again",
            "Open the folder by this pattern.",
            lambda: jobs.start("read", read(form.values()["pattern"] or ""), lambda _: ""),
        )
        dialog.setLayout(controls.stack(about, files, form, again, jobs, stretch=files, margin=8))
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.resize(760, 480)
        dialog.show()
        jobs.start("read", read(None))
        return dialog

    def _report_folder(self, _: int) -> str:
        document = self.project.document
        examples = *document.cells.examples.items(), *document.tissue.examples.items()
        others = sum(len(some) for image, some in examples if not document.entries[image].is_listed)
        caution = (
            f"{others} examples from other images still count; More > Project > New starts afresh."
        )
        return caution if others else ""

    def _open_regions(self) -> None:
        if shown := self.workspace.images.current:
            read = partial(self.workspace.open_regions.steps, shown.source.layer)
            self._open(read, "*.roi *.zip *.geojson *.json *.gz")

    def _take_classes(self, layer: Any) -> None:
        if shown := self.workspace.images.current:
            image = shown.source.layer
            target_layer = self.workspace.view.layer_to_teach_in(shown)
            steps = self.workspace.annotate_from.steps(image, target_layer, layer)
            self.jobs.start("import", steps, lambda count: f"{count} took a class.")

    def _name_group(self) -> None:
        if (shown := self.workspace.images.current) is None:
            return
        group = self.project.document.replicate_of(shown.id).group
        name = controls.ask_for_text(self, "Animal, slide or well:", group)
        if name is not None:
            self.workspace.set_group(shown.source.layer, name)

    def _group_by_name(self) -> None:
        question = (
            "Give a regular expression that finds the group in each name.\n"
            "This one takes all before the first underscore:"
        )
        if pattern := controls.ask_for_text(self, question, "^[^_]+"):
            with self.jobs.reporting():
                self.workspace.group_by_name(pattern)
                groups = {
                    replicate.group for replicate in self.project.document.replicates.values()
                }
                self.jobs.say(f"There are {len(groups)} groups.")


_MILLISECONDS_BETWEEN_COPIES = 2000
#: A copy gives way to other work, but not for ever.
_MOST_TURNS_WAITED = 3


class RecoveryOffer(Panel):
    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.copy = dock.workspace.recovery
        self._text = note()
        self._turns_waited = 0
        self.restore_button = Button(
            "Restore", "Bring back that work and its images.", self._restore
        )
        self.discard_button = Button("Discard", "Delete that work for good.", self._discard)
        self.setLayout(row(self._text, self.restore_button, self.discard_button))
        self.layout().setStretch(0, 1)
        self._timer = QTimer(self)
        self._timer.setInterval(_MILLISECONDS_BETWEEN_COPIES)
        self._timer.timeout.connect(self._keep)
        self._timer.start()
        # Not a method of ours: by then this widget is gone.
        self.destroyed.connect(partial(_write_now, self.copy))
        QApplication.instance().aboutToQuit.connect(self._leave)
        self._offer()

    def _leave(self) -> None:
        self.copy.close()

    def _offer(self) -> None:
        self._found = [
            path for path in saving.abandoned() if path not in {self.copy.path, self.copy.replaces}
        ]
        self.setHidden(not self._found or self.copy.replaces is not None)
        if self._found:
            when = time.strftime("%d %b, %H:%M", time.localtime(self._found[0].stat().st_mtime))
            self._text.setText(f"Unsaved work from {when}.")

    def _keep(self) -> None:
        self._turns_waited += 1
        if not self.jobs.busy or self._turns_waited > _MOST_TURNS_WAITED:
            self._turns_waited = 0
            self.copy.write()
        if error := self.copy.error:
            self.copy.error = ""
            self.jobs.say(error, failed=True)

    def _restore(self) -> None:
        if self.dock.menus.may_close():
            document = self.project.document
            replace = bool(document.collection.listed) or not document.is_blank
            self.dock.open_examples(self._found[0], self._on_restored, replace=replace)

    def _on_restored(self) -> None:
        self.copy.replaces = self._found[0]
        self._offer()

    def _discard(self) -> None:
        if controls.confirm(self, "Delete the unsaved work? This cannot be undone."):
            saving.discard(self._found[0])
            self._offer()


def _write_now(copy: saving.Recovery, *_: object) -> None:
    copy.close()
