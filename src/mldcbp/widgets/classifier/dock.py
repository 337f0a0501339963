"""The annotate, train and correct loop, for regions and for maps."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from qtpy.QtCore import QEvent, Qt
from qtpy.QtGui import QKeySequence, QShortcut

from mldcbp.core.image import is_lazy
from mldcbp.layers import finding, navigation, opening, warm_up
from mldcbp.layers.cell_view import UNFAMILIAR
from mldcbp.layers.choices import Target
from mldcbp.layers.geometry import region_at
from mldcbp.project.cells import Cells, WholeImages
from mldcbp.project.jobs import Steps, Work
from mldcbp.project.tissue import Tissue
from mldcbp.widgets.classifier import guidance
from mldcbp.widgets.classifier.class_table import ClassTable
from mldcbp.widgets.classifier.image_rows import ChannelOptions, FindingRow
from mldcbp.widgets.classifier.menus import ABOUT_FOLDERS, NO_MODEL, ClassifierMenus, RecoveryOffer
from mldcbp.widgets.classifier.pages import FamilyBars, HeatMap, MapPage, ScatterView
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, check_box, column, note, row
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.common.jobs import JobBar
from mldcbp.widgets.common.picker import NO_IMAGE, LayerPicker
from mldcbp.widgets.common.scores import AccuracyView, ScoreView
from mldcbp.widgets.common.settings import MethodForm

# A refusal on one of these topics stays until the choice, or the model, works.
_CHOICE, _MODEL = "choice", "model"
_MILLISECONDS_BEFORE_READING_AHEAD = 300
_MOST_SCORED_UNSEEN = 200


class ClassifierWidget(Dock):
    takes_clicks = True

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.picker = LayerPicker(self, "Classify", to_classify=True)
        self.next_image_button = Button(
            "Next image", "Go on to the folder's next image.", self._next_image
        )
        self.picker.image_row.addWidget(self.next_image_button)
        self.finding = FindingRow(self)
        self.picker.layout().addRow(self.finding)
        self.channel_options = ChannelOptions(self, self.picker.layout())
        self.classes = ClassTable(self)
        self.hint = note()
        self.add_button = Button("Add class", "Add a class and name it.", self.classes.add_class)
        self.remove_button = Button(
            "Remove", "Remove the chosen class and its examples.", self._remove_class
        )
        self.undo_button = Button("Undo", "Take back the last step (Ctrl+Z).", self._undo)
        self.mend = check_box("Mend outlines", guidance.HOW_TO_MEND)
        self.teach_button = Button(
            "Teach",
            "The plugin shows cells or places of all images, and you name them.",
            self._teach,
        )
        self.teach_button.setStyleSheet(controls.NEXT_STEP_STYLE)
        self.train_button = Button(
            "Train", "Learn from the examples of every image, and score the result.", self._train
        )
        self.predict_button = Button("Predict", "Classify all of this image.", self._predict)
        self.next_button = Button(
            "Next uncertain",
            "Go to the folder's cell that would teach the most.",
            self._next_uncertain,
        )
        self.live = check_box(
            "Live", "Retrain and repaint after every click or stroke.", checked=True
        )
        self.accuracy = AccuracyView(self, with_levels=True)
        self.heat_map = HeatMap()
        self.score = ScoreView(
            "After training, this shows how well examples that were held out are recognised."
        )
        self.families = FamilyBars(self)
        self.map_options = MapPage(self)
        self.scatter = ScatterView(self)
        self.method = MethodForm(self)
        self.tabs = controls.Tabs()
        for title, page in {
            "Accuracy": column(
                self.accuracy, self.heat_map.title, self.heat_map, stretch=self.heat_map
            ),
            "Features": self.families,
            "Map": self.map_options,
            "Scatter": self.scatter,
            "Details": self.score,
            "Method": controls.scrolling(column(self.method)),
        }.items():
            self.tabs.addTab(page, title)
        self.menus = ClassifierMenus(self)
        self.recovery = RecoveryOffer(self)
        self.folder_button = Button("Open a folder…", ABOUT_FOLDERS, self.menus.open_folder)
        self.folder_button.setStyleSheet(controls.NEXT_STEP_STYLE)
        self.picker.image_row.addWidget(self.folder_button)
        hint_row = row(self.hint, self.teach_button)
        hint_row.setStretch(0, 1)
        controls.reserve_lines(self.hint, 3)
        self.fill(
            self.recovery,
            self.picker,
            self.classes,
            row(self.add_button, self.remove_button, self.undo_button, self.mend),
            hint_row,
            row(self.train_button, self.predict_button, self.next_button, self.live),
            self.tabs,
            self.jobs,
            self.menus,
            stretch=self.tabs,
        )
        self._connect()

    def open_examples(
        self, path: Path, then: Callable[[], None] = lambda: None, *, replace: bool = False
    ) -> None:
        """Ask once where the images are, if they have moved."""

        def steps() -> Steps[str]:
            missing = yield from self.workspace.open_examples.steps(path, replace=replace)
            then()
            if missing and (
                folder := controls.ask_for_folder(
                    self, f"Where is {Path(*missing[0].parts[-2:])} now?"
                )
            ):
                steps = self.workspace.open_examples.steps(path, folder=folder, replace=replace)
                missing = yield from steps
            return (
                f"Files not found, whose examples still count: {len(missing)}." if missing else ""
            )

        self.jobs.start("open", steps(), lambda text: text or "The examples are back.")

    def showEvent(self, event: QEvent) -> None:
        super().showEvent(event)
        self._show_help()

    def hideEvent(self, event: QEvent) -> None:
        super().hideEvent(event)
        self._show_help()

    def _connect(self) -> None:
        # They work while the dock is on show, ahead of napari's own number keys.
        self._keys = [QShortcut(QKeySequence(str(n)), self, self._on_key) for n in range(1, 10)]
        self._undo_key = QShortcut(QKeySequence.StandardKey.Undo, self, self._undo)
        # napari announces a stroke before its pixels change, and changes come in bursts.
        self._live_timer = controls.single_shot(self, self._update)
        self._view_timer = controls.single_shot(self, self._follow_view)
        self.signals.clicked.connect(self._on_click)
        self.signals.boxed.connect(self._on_box)
        self.signals.dragged.connect(self._on_drag)
        self.signals.takes_drag = self._is_mending_at
        self.mend.toggled.connect(self._refresh)
        self.tabs.currentChanged.connect(self._score)
        self.picker.picked.connect(self._on_pick)
        self.score.cell_clicked.connect(self._on_cell)
        self.live.toggled.connect(self._on_edit)
        self.signals.changed.connect(self._refresh)
        self.signals.edited.connect(self._on_edit)
        self.signals.plane_changed.connect(self._on_step)
        self.signals.view_moved.connect(self._on_pan)
        # Queued, so that napari has shown its own text first.
        self.signals.help_changed.connect(self._show_help, Qt.ConnectionType.QueuedConnection)
        #: Work that nobody waits for.
        self.background = JobBar(self)
        self.background.hide()
        self.background.start("compile", warm_up.warm_up_training())
        self._read_ahead_of: object = None
        read_soon = controls.single_shot(self, self._read_ahead, _MILLISECONDS_BEFORE_READING_AHEAD)
        for signal in (self.signals.changed, self.jobs.finished, self.background.finished):
            signal.connect(read_soon.start)
        #: What Next uncertain has said, with the document and the image for which it holds.
        self._about_uncertain: tuple[object, object, str] = None, None, ""
        self.jobs.start("colours", warm_up.warm_up_labels(self.workspace.display))
        self.picker.follow_layers(keep=self.project.current is not None)
        self._refresh()
        self._on_step()

    def _refresh(self) -> None:
        project = self.project
        task = project.task
        shown = self.workspace.images.current
        if self.workspace.images.is_removing:  # the picker settles afterwards, and comes back here
            self._view_timer.start(0)
            return
        if shown is not None:
            self.picker.show_choice(shown.source.layer, Target(project.task_type, shown.layer))
        self.finding.refresh()
        self.picker.layout().setRowVisible(self.finding, self.finding.is_wanted)
        self.channel_options.refresh()
        for page, is_wanted in (
            (self.families, shown is not None and project.task_type is Cells),
            (self.map_options, shown is not None and project.task_type is Tissue),
            (self.score, project.task_type is not Tissue),  # a score on strokes is too high
        ):
            if not is_wanted and self.tabs.currentWidget() is page:
                self.tabs.setCurrentIndex(0)
            self.tabs.setTabVisible(self.tabs.indexOf(page), is_wanted)
        # Live is about to replace the results, and blanking them until then would flicker.
        is_behind = (
            self.workspace.display.is_waiting
            and task.has_model
            and not (shown and self.workspace.view.has_results(shown))
        )
        self.classes.refresh(with_totals=not is_behind)
        if not is_behind:
            self._show_model()
        self.map_options.refresh()
        self.menus.refresh()
        self._show_buttons()
        self._show_help()

    def _show_model(self) -> None:
        task = self.project.task
        shown = self.workspace.images.current
        has_markers = shown and not task.window and not shown.source.layer.rgb
        self.heat_map.show_examples(task.examples if has_markers else None)
        for part in (self.accuracy, self.families, self.scatter):
            part.refresh()
        self.hint.setText(
            guidance.HOW_TO_MEND if self.mend.isChecked() else guidance.next_step(self.workspace)
        )
        if not task.window:
            self.score.show_score(task.known_score, task.model.gamma_ if task.model else None)

    def _show_buttons(self) -> None:
        project = self.project
        task = project.task
        has_image = project.current is not None
        listed = project.document.collection.listed
        is_listed = project.current in listed
        place = (
            f" ({listed.index(project.current) + 1}/{len(listed)})"
            if project.current and is_listed
            else ""
        )
        self.next_image_button.setText(f"Next image{place}")
        self.next_image_button.setVisible(len(listed) > 1 or (bool(listed) and not is_listed))
        self.folder_button.setVisible(not (has_image or listed))
        no_model = "" if task.has_model else NO_MODEL
        self.remove_button.set_disabled_reason("" if task.classes else "Waiting for a class.")
        can_undo = project.history or finding.was_mended_last(self.workspace.images)
        self.undo_button.set_disabled_reason("" if can_undo else "Waiting for a step to take back.")
        shown = self.workspace.images.current
        can_mend = bool(shown and project.task_type is Cells and finding.can_mend(shown))
        self.mend.setVisible(can_mend)
        self.mend.setChecked(can_mend and self.mend.isChecked())
        self.train_button.set_disabled_reason(guidance.training_needs(task))
        self.predict_button.set_disabled_reason(no_model if has_image else NO_IMAGE)
        self.next_button.setVisible(not (has_image and task.window))
        self.next_button.set_disabled_reason(no_model)
        self.teach_button.setVisible(task.can_ask)
        for number, key in enumerate(self._keys):
            key.setEnabled(number < len(task.classes))
        self._undo_key.setEnabled(self.undo_button.isEnabled())

    def _show_help(self) -> None:
        viewer = self.workspace.images.viewer
        if viewer is not None and (layer := viewer.layers.selection.active) is not None:
            taken = sum(key.isEnabled() for key in self._keys) if self.isVisible() else 0
            viewer.help = guidance.key_help(layer.help, taken)

    def _on_pick(self) -> None:
        self.jobs.cure(_MODEL)  # if its cause remains, the next job says so again
        self.jobs.say("")
        if (shown := self.picker.shown) is not None:
            with self.jobs.reporting(_CHOICE):
                task_type, layer = self.picker.target
                if self.picker.target == Target(Cells):  # they are still to be chosen
                    shown.regions = None
                self.workspace.images.choose(shown.source.layer, layer, task_type)
                navigation.reveal(self.workspace.images, self.workspace.display, shown)
                if self.project.task.has_model and not self.project.task.trained:
                    self._on_edit()
                if task_type is WholeImages:  # their frames are shapes
                    self.jobs.start("prepare", warm_up.warm_up_shapes(self.workspace.display))
                self._on_step()
        self._refresh()

    def _on_key(self) -> None:
        self.signals.listen_for_clicks(True)
        self.mend.setChecked(False)
        self.classes.choose(self._keys.index(self.sender()))

    def _on_click(self, position: Any) -> None:
        shown = self.workspace.images.current
        regions = shown and shown.objects
        if shown and self.mend.isChecked():
            with self.jobs.reporting():
                self.workspace.outline_object(shown.source.layer, self._pixel_at(position))
        elif shown and regions and is_lazy(regions.source):  # a first look at its labels takes long

            def steps() -> Steps[None]:
                plane = self.workspace.images.plane(shown)
                yield Work("Finding the object", lambda progress: regions.sections(plane, progress))
                self.workspace.click(position)

            self.jobs.start(f"click {position}", steps())
        else:
            display = self.workspace.display
            is_live = self.live.isChecked()
            with self.jobs.reporting(), display.keeping_results(until_next=is_live):
                self.workspace.click(position)
            if self._live_timer.isActive():  # begin while the example is being drawn
                self._live_timer.stop()
                self._update()

    def _pixel_at(self, position: Any) -> Any:
        shown = self.workspace.images.current
        assert shown is not None
        return (
            shown.source.pixel_at(position, self.workspace.viewer.layers.units).round().astype(int)
        )

    def _is_mending_at(self, position: Any) -> bool:
        shown = self.workspace.images.current
        regions = shown.objects if shown and self.mend.isChecked() else None
        return bool(regions and region_at(regions, self._pixel_at(position)))

    def _on_drag(self, path: list[Any]) -> None:
        if shown := self.workspace.images.current:
            with self.jobs.reporting():
                self.workspace.join_objects(shown.source.layer, list(map(self._pixel_at, path)))

    def _on_box(self, corner: Any, opposite: Any) -> None:
        display = self.workspace.display
        is_live = self.live.isChecked()
        with self.jobs.reporting(), display.keeping_results(until_next=is_live):
            self.workspace.box(corner, opposite)

    def _on_edit(self) -> None:
        self._live_timer.start(0)

    def _on_step(self) -> None:
        self._view_timer.start(0)

    def _on_pan(self) -> None:
        shown = self.workspace.images.current
        if shown and self.workspace.view.follows_panning(shown):
            self._view_timer.start(controls.MILLISECONDS_AFTER_PANNING)

    def _on_cell(self, actual: str, predicted: str | None) -> None:
        if self.project.task.can_ask:
            self.menus.open_results().show_held_out(actual, predicted)

    def _follow_view(self) -> None:
        self._refresh()
        if self.live.isChecked() and self.isVisible():
            self.jobs.start(
                "view", self.workspace.follow_view.steps(), self._report_view, topic="view"
            )

    def _read_ahead(self) -> None:
        """Read the next image once nothing is awaited, and again if the image or model changes."""
        state = self.project.current, self.project.task_type, self.project.task.model
        if state != self._read_ahead_of and not self.jobs.busy and not self.background.busy:
            self._read_ahead_of = state
            self.background.start("ahead", opening.read_ahead(self.project))

    def _update(self) -> None:
        if self.live.isChecked() and self.isVisible():
            steps = self.workspace.update.steps(live=True)
            self.jobs.start("live", steps, self._report_update, topic=_MODEL)
        else:
            with self.jobs.reporting():
                self.workspace.images.sync_all(verify=False)

    def _train(self) -> None:
        self.jobs.start("train", self.workspace.update.steps(), self._report_update, topic=_MODEL)

    def _score(self) -> None:
        """Score the examples, but many only on request: that would keep the next click waiting."""
        examples = self.project.task.examples
        if examples is None or self.project.task.window:
            return
        if len(examples) <= _MOST_SCORED_UNSEEN or self.tabs.currentWidget() is self.score:
            self.jobs.start("score", self.workspace.score.steps())

    def _teach(self) -> None:
        self.open_dock("Teach").begin()

    def _predict(self) -> None:
        self.jobs.start(
            "predict", self.workspace.predict_chosen.steps(), self._report_view, topic="view"
        )

    def _report_view(self, _: object) -> str:
        document, image, text = self._about_uncertain
        is_current = document is self.project.document and image == self.project.current
        return text if is_current else guidance.caveats(self.workspace)

    def _report_update(self, has_learnt: bool) -> str:
        if has_learnt:
            self.jobs.cure("view")
            self._score()
        return guidance.caveats(self.workspace)

    def _next_image(self) -> None:
        self.background.cancel()
        self.jobs.start("image", self.workspace.next_image.steps(), self._report_next)

    def _report_next(self, passed_over: str) -> str:
        return passed_over or guidance.caveats(self.workspace)

    def _next_uncertain(self) -> None:
        def steps() -> Steps[None]:
            plane, label = yield from self.workspace.next_uncertain.steps()
            image = self.project.current
            task = self.project.task
            assert image is not None and isinstance(task, Cells)
            yield from task.predict(image, plane)
            tables = task.frame_tables(image)
            table = next(frame_table for frame, frame_table in tables.items() if plane in frame)
            chosen = table[table["label"] == label].iloc[0]
            caution = f", but {UNFAMILIAR}" if chosen["unfamiliar"] else ""
            text = (
                f"In the middle: {chosen['predicted']} at {chosen['confidence']:.0%}{caution}. "
                "Choose its class and click it."
            )
            self._about_uncertain = self.project.document, image, text

        self.jobs.start("uncertain", steps(), self._report_view)

    def _undo(self) -> None:
        with self.jobs.reporting():
            self.workspace.undo()

    def _remove_class(self) -> None:
        if object_class := self.project.chosen_class:
            with self.jobs.reporting():
                self.workspace.remove_class(object_class.name)
                self.jobs.say(
                    f"Removed {object_class.name} and its examples. Undo brings them back."
                )
