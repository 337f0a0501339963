"""The annotate, train and correct loop, for regions and for maps."""

from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QSpinBox, QTabWidget

from mldcbp.features.windows import WINDOW_RANGE
from mldcbp.layers import (
    annotating,
    forgetting,
    guidance,
    predicting,
    preparing,
    revealing,
    reviewing,
)
from mldcbp.layers.choosing import Target
from mldcbp.layers.snapshot import Kind
from mldcbp.widgets.classifier.class_table import ClassTable
from mldcbp.widgets.classifier.menus import NO_MODEL, ClassifierMenus
from mldcbp.widgets.classifier.scatter import ScatterView
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, check_box, column, note, row
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.common.picker import NO_IMAGE, LayerPicker
from mldcbp.widgets.common.score_view import ScoreView
from mldcbp.widgets.common.settings import MethodForm


class ClassifierWidget(Dock):
    takes_clicks = True

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        state = self.state
        self.picker = LayerPicker(self, "Classify", maps=True)
        self.window_size = QSpinBox()
        self.window_size.setRange(*WINDOW_RANGE)
        self.window_size.setSingleStep(5)
        self.window_size.setSuffix(" pixels")
        self.window_size.setKeyboardTracking(False)
        self.window_size.setToolTip(
            "How much of its surroundings decides a pixel's class.\n"
            "Larger is steadier; smaller follows finer boundaries."
        )
        self.confidence = check_box("Confidence", "Add a layer that shows how sure the map is.")
        self.picker.layout().addRow("Window", row(self.window_size, self.confidence))

        self.classes, self.hint = ClassTable(state, self.jobs), note()
        self.add_button = Button("Add class", "Add a class and name it.", self.classes.add_class)
        self.remove_button = Button(
            "Remove", "Remove the chosen class and its examples.", self._remove_class
        )
        self.undo_button = Button("Undo", "Take back the last annotation (Ctrl+Z).", self._undo)
        self.train_button = Button(
            "Train", "Learn from the examples of every image, and score the result.", self._train
        )
        self.predict_button = Button(
            "Predict", "Classify this image, on every plane.", self._predict
        )
        self.next_button = Button(
            "Next uncertain", "Go to the least confident region.", self._next_uncertain
        )
        self.live = check_box(
            "Live", "Retrain and repaint after every click or stroke.", checked=True
        )

        self.score = ScoreView(
            "After training, this shows how well examples that were held out are recognised."
        )
        self.scatter, self.method = ScatterView(self), MethodForm()
        self.tabs = QTabWidget()
        for title, page in {
            "Score": self.score,
            "Scatter": self.scatter,
            "Method": column(self.method),
        }.items():
            self.tabs.addTab(page, title)
        self.menus = ClassifierMenus(self.workspace, self.jobs)
        self.fill(
            self.picker,
            self.classes,
            row(self.add_button, self.remove_button, self.undo_button),
            self.hint,
            row(self.train_button, self.predict_button, self.next_button, self.live),
            self.jobs,
            self.tabs,
            self.menus,
            stretch=self.tabs,
        )
        self._connect()

    def _connect(self) -> None:
        # They work while the dock is on show, ahead of napari's own number keys.
        self._keys = [QShortcut(QKeySequence(str(n)), self, self._on_key) for n in range(1, 10)]
        self._undo_key = QShortcut(QKeySequence.StandardKey.Undo, self, self._undo)
        # napari announces a stroke before its pixels change, and edits come in bursts.
        self._live_timer = QTimer(self)
        self._live_timer.setSingleShot(True)
        self._live_timer.timeout.connect(self._update)
        self.signals.clicked.connect(self._on_click)
        self.picker.picked.connect(self._on_pick)
        self.method.changed.connect(self._on_method)
        self.window_size.valueChanged.connect(self._on_window)
        self.confidence.toggled.connect(self._on_confidence)
        self.live.toggled.connect(self._on_edit)
        self.signals.changed.connect(self._refresh)
        self.signals.edited.connect(self._on_edit)
        self.signals.plane_changed.connect(self._on_step)
        self._settings: Any = None
        self.jobs.start("colours", preparing.prepare_colours(self.state))
        self.picker.follow_layers(keep=self.state.current is not None)
        self._refresh()

    def _refresh(self) -> None:
        state, sheet = self.state, self.state.current
        painting = sheet is not None and sheet.kind is Kind.STROKES
        if sheet is not None:
            self.picker.show_choice(sheet.source.layer, Target(sheet.layer, painting))
        if self._settings is not state.settings:
            self._settings = state.settings
            self.method.show_settings(state.settings)
        self.window_size.setValue(state.window)
        self.picker.layout().setRowVisible(3, painting)
        self.classes.refresh()
        self.hint.setText(guidance.next_step(state) or NO_IMAGE)
        self.score.show_score(state.score, state.model.gamma_ if state.model else None)
        self.scatter.refresh()
        self.remove_button.wait_for("" if state.classes.current else "Waiting for a class.")
        can_undo = sheet.layer is not None if sheet and painting else state.history
        self.undo_button.wait_for("" if can_undo else "Waiting for an annotation to take back.")
        self.train_button.wait_for(guidance.training_needs(state))
        self.predict_button.wait_for(NO_IMAGE if sheet is None else "" if state.model else NO_MODEL)
        self.next_button.setVisible(not painting)
        self.next_button.wait_for(
            "" if sheet and sheet.tables else "Waiting for predictions. Press Predict."
        )
        for number, key in enumerate(self._keys):
            key.setEnabled(number < len(self.state.classes))
        self._undo_key.setEnabled(self.undo_button.isEnabled())

    def _on_pick(self) -> None:
        source, target = self.picker.source, self.picker.target
        self.jobs.say("")
        if source is not None:
            with self.jobs.reporting():
                sheet = self.workspace.choose(source.layer, target.layer, strokes=target.strokes)
                revealing.reveal(self.state, sheet)
                if sheet.kind is Kind.IMAGE:
                    self.jobs.start("prepare", preparing.prepare_shapes(self.state))
        self._refresh()

    def _on_key(self) -> None:
        self.signals.hear_clicks(True)
        self.classes.choose(self._keys.index(self.sender()))

    def _on_click(self, position: Any) -> None:
        with self.jobs.reporting():
            annotating.click(self.state, position)

    def _on_method(self) -> None:
        with self.jobs.reporting():
            if (parameters := self.method.parameters()) != self.state.settings.get_params():
                self.workspace.configure(**parameters)

    def _on_window(self, window: int) -> None:
        if window != self.state.window:
            self.workspace.configure(window=window)

    def _on_confidence(self) -> None:
        if self.predict_button.isEnabled():
            self._predict()

    def _on_edit(self) -> None:
        if self.live.isChecked() and self.isVisible():
            self._live_timer.start(0)

    def _on_step(self) -> None:
        if self.live.isChecked() and self.isVisible():
            self.jobs.start("plane", predicting.follow_plane(self.state))

    def _update(self) -> None:
        self.jobs.start(
            "live",
            predicting.update(self.state, confidence=self.confidence.isChecked()),
            self._report,
        )

    def _train(self) -> None:
        steps = predicting.train_and_show(
            self.state, show=self.live.isChecked(), confidence=self.confidence.isChecked()
        )
        self.jobs.start("train", steps, self._report)

    def _predict(self) -> None:
        self.jobs.start(
            "predict",
            predicting.predict_current(self.state, confidence=self.confidence.isChecked()),
            self._report,
        )

    def _report(self, _: object) -> str:
        return guidance.caveats(self.state)

    def _next_uncertain(self) -> None:
        with self.jobs.reporting():
            self.jobs.say(
                reviewing.describe_region(self.state, reviewing.next_uncertain(self.state))
            )

    def _undo(self) -> None:
        with self.jobs.reporting():
            annotating.undo(self.state)

    def _remove_class(self) -> None:
        kind = self.state.classes.current
        if kind and controls.confirm(
            self, f"Remove {kind.name!r} and its examples? This cannot be undone."
        ):
            with self.jobs.reporting():
                forgetting.remove_class(self.state, kind)
