"""Teaching on the canvas: by clicks, strokes or drawn shapes."""

from typing import Any

from qtpy.QtCore import QEvent, Qt
from qtpy.QtGui import QKeySequence, QShortcut

from mldcbp.core.image import is_lazy
from mldcbp.layers import code_layers
from mldcbp.layers.workspace import Workspace
from mldcbp.project.jobs import Steps, Work
from mldcbp.results.explaining import has_markers
from mldcbp.widgets.classifier.class_table import ClassTable, HeatMap
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, note, row
from mldcbp.widgets.common.dock import Panel
from mldcbp.widgets.common.scores import AccuracyView

_OPENED = "This model was taught elsewhere, so your examples do not change it."


class ImagePage(Panel):
    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.hint = note(is_bold=True)
        controls.reserve_lines(self.hint, 3)
        self.classes = ClassTable(dock)
        self.add_button = Button("Add class", "Add a class and name it.", self.classes.add_class)
        self.undo_button = Button("Undo", "Take back the last step (Ctrl+Z).", self.undo)
        self.classify_button = Button(
            "Stop teaching, and classify what I draw",
            "The shapes that you draw next are no examples (key 0).",
            self._choose_none,
        )
        self.histogram_button = Button(
            "Histogram", "See the codes of the last shape.", self._open_histogram
        )
        self.codes_button = Button("Code map", "See the code of every pixel.", self._open_code_map)
        self.map_button = Button(
            "Map all of the image", "So far only the part in view is mapped.", self._map_all
        )
        self.retrain_button = Button(
            "Replace it by a model of my examples",
            "It forgets what it was taught elsewhere.",
            self._retrain,
        )
        self.check_button = Button(
            "Next: check the results", "See all images' results, and save them.", dock.show_results
        )
        self.accuracy = AccuracyView(dock, with_levels=True)
        self.heat_map = HeatMap()
        self.fill(
            self.hint,
            self.classes,
            row(self.add_button, self.undo_button),
            self.classify_button,
            row(self.histogram_button, self.codes_button),
            self.map_button,
            self.retrain_button,
            self.accuracy,
            self.heat_map,
            self.check_button,
            stretch=self.heat_map,
        )
        # They work while the page is on show, ahead of napari's own number keys.
        self._keys = [QShortcut(QKeySequence(str(n)), self, self._on_key) for n in range(10)]
        QShortcut(QKeySequence("H"), self, self._toggle_results)
        self._undo_key = QShortcut(QKeySequence.StandardKey.Undo, self, self.undo)
        dock.tab_changed.connect(self.refresh)
        self._soon = controls.single_shot(self, self._pick_tool)
        self.signals.clicked.connect(self._on_click)
        self.signals.drawn.connect(self._on_drawn)
        self.signals.boxed.connect(self._on_box)
        # Queued, so that napari has finished first.
        later = Qt.ConnectionType.QueuedConnection
        self.signals.help_changed.connect(self._show_help, later)

    def showEvent(self, event: QEvent) -> None:
        self._soon.start()  # a page that is being shown must not add layers
        self.refresh()

    def hideEvent(self, event: QEvent) -> None:
        self._show_help()

    def refresh(self) -> None:
        self._show_help()
        if not self.isVisible():
            return
        task = self.project.task
        view = self.workspace.view
        shown = self.workspace.images.current
        # New results are on their way, and blanking the old ones until then would flicker.
        is_behind = (
            self.workspace.display.is_waiting
            and task.has_model
            and not (shown and view.has_results(shown))
        )
        self.classes.refresh(with_totals=not is_behind)
        if not is_behind:
            examples = None if task.window else task.examples
            self.heat_map.show_examples(examples if examples and has_markers(examples) else None)
            self.accuracy.refresh()
            self.map_button.setVisible(bool(shown and view.is_partly_classified(shown)))
        self.hint.setText(
            _OPENED if task.lesson.opened else view.hint(shown) if shown else "Choose an image."
        )
        chosen = self.project.chosen_class
        is_served = chosen is None or task.lesson.counts[chosen.value]
        self.add_button.point_out(len(task.classes) < 2 and bool(is_served))
        self.classify_button.setVisible(task.is_drawn and task.has_model and chosen is not None)
        self.classify_button.point_out()
        has_shapes = bool(task.is_drawn and shown and shown.entry.has_regions)
        for button in (self.histogram_button, self.codes_button):
            button.setVisible(has_shapes)
        self.codes_button.setText("Hide the codes" if self._code_layers() else "Code map")
        self.retrain_button.setVisible(bool(task.lesson.opened) and len(task.lesson.counts) > 1)
        self.check_button.setVisible(task.has_model)
        can_undo = self.workspace.can_undo
        self.undo_button.set_disabled_reason("" if can_undo else "Waiting for a step to take back.")
        self._undo_key.setEnabled(can_undo)
        for number, key in enumerate(self._keys):
            key.setEnabled(number <= len(task.classes) if number else task.is_drawn)

    def undo(self) -> None:
        with self.jobs.reporting():
            self.workspace.undo()

    def _pick_tool(self) -> None:
        if self.isVisible() and (chosen := self.project.chosen_class):
            with self.jobs.reporting():
                self.workspace.choose_class(chosen.name)

    def _show_help(self) -> None:
        viewer = self.workspace.images.viewer
        if viewer is not None and (layer := viewer.layers.selection.active) is not None:
            taken = min(len(self.project.task.classes), 9) if self.isVisible() else 0
            viewer.help = "" if self.dock.stage.isVisible() else key_help(layer.help, taken)

    def _on_key(self) -> None:
        self.signals.listen_for_clicks(True)
        self.classes.choose(self._keys.index(self.sender()) - 1)

    def _toggle_results(self) -> None:
        if shown := self.workspace.images.current:
            role = shown.source.layer, "map" if self.project.task.window else "predicted"
            if (layer := self.workspace.display.layers.get(role)) is not None:
                layer.visible = not layer.visible

    def _choose_none(self) -> None:
        self.classes.choose(-1)

    def _on_click(self, position: Any) -> None:
        shown = self.workspace.images.current
        if not (shown and self.isVisible()):
            return
        if (regions := shown.objects) and is_lazy(regions.source):  # a first look takes long

            def steps() -> Steps[None]:
                plane = self.workspace.images.plane(shown)
                yield Work("Finding the object", lambda progress: regions.sections(plane, progress))
                self.workspace.click(position)

            self.jobs.start(f"click {position}", steps())
            return
        with self.jobs.reporting(), self.workspace.display.keeping_results(until_next=True):
            before = self.project.document
            self.workspace.click(position)
        if self.project.document is not before:
            self.dock.update_canvas()  # while the example is being drawn

    def _on_box(self, corner: Any, opposite: Any) -> None:
        if self.isVisible():
            with self.jobs.reporting(), self.workspace.display.keeping_results(until_next=True):
                self.workspace.box(corner, opposite)

    def _on_drawn(self) -> None:
        shown = self.workspace.images.current
        active = self.workspace.viewer.layers.selection.active
        if shown and self.isVisible() and self.project.task.is_drawn and active is shown.regions:
            with self.jobs.reporting():
                self.workspace.cell_view.take_drawn_shape(shown)
            self.refresh()

    def _open_histogram(self) -> None:
        self.dock.open_dock("Histograms")

    def _open_code_map(self) -> None:
        if not (layers := self._code_layers()):
            self.dock.open_dock("Code maps").run_button.click()
        for layer in layers:
            layer.visible = False
        self.refresh()

    def _code_layers(self) -> list[Any]:
        shown = self.workspace.images.current
        return code_layers.on_show(self.workspace.display, shown.source) if shown else []

    def _map_all(self) -> None:
        self.jobs.start("map", self.workspace.predict_chosen.steps(), topic="view")

    def _retrain(self) -> None:
        self.jobs.start("train", self.workspace.update.steps())


def key_help(layer_help: str, taken: int) -> str:
    """Rewrite napari's hints for a layer, without those for the keys that choose classes."""
    if not taken:
        return layer_help
    keys = tuple(f"use <{number}> " for number in range(1, taken + 1))
    others = [hint for hint in layer_help.split(", ") if hint and not hint.startswith(keys)]
    numbers = "<1>" if taken == 1 else f"<1> to <{taken}>"
    return ", ".join([f"use {numbers} to choose a class", *others])


def caveats(space: Workspace) -> str:
    """Remark on the last training and prediction."""
    task = space.project.task
    entries = task.document.entries
    shown = space.images.current
    notes = []
    unlisted = (image for image in task.lesson.examples if not entries[image].is_listed)
    if closed := [image for image in unlisted if not task.snapshot.is_open(image)]:
        notes.append(f"Closed images whose examples still count: {len(closed)}.")
    notes += space.view.caveats(shown) if shown else []
    if (
        shown
        and shown.picture
        and task.model
        and (scale := task.model.input_spec_.note(shown.picture))
    ):
        notes.append(f"This image is {scale}.")
    return " ".join(notes)
