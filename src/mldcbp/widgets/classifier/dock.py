"""The Classifier's three steps, and the loop that keeps the canvas up to date."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QButtonGroup, QDockWidget, QLabel, QWidget

from mldcbp.layers import navigation, opening, warm_up
from mldcbp.layers.choices import Target
from mldcbp.project.cells import Cells, WholeImages
from mldcbp.project.jobs import Steps
from mldcbp.widgets.classifier.image_page import ImagePage, caveats
from mldcbp.widgets.classifier.menus import MoreMenu, RecoveryOffer
from mldcbp.widgets.classifier.open_page import OpenPage
from mldcbp.widgets.classifier.overview_page import OverviewPage
from mldcbp.widgets.classifier.questions_page import QuestionsPage
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, row
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.common.jobs import JobBar
from mldcbp.widgets.common.picker import NO_IMAGE, LayerPicker
from mldcbp.widgets.common.stage import Stage
from mldcbp.widgets.results.page import ResultsPage

# A refusal on one of these topics stays until the choice, or the model, works.
_CHOICE, _MODEL = "choice", "model"
_MILLISECONDS_BEFORE_READING_AHEAD = 300
_MOST_SCORED_UNSEEN = 200
_STEPS = {
    "Open": "Open your images, and say what is to be classified.",
    "Teach": "Give examples of your classes.",
    "Check": "Look through the results, correct them and save them.",
}
_STEP_STYLE = "QPushButton { padding: 5px; } QPushButton:checked { font-weight: bold; }"


class ClassifierWidget(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.stage = Stage(self)
        self.picker = LayerPicker(self, "Layer", to_classify=True)
        self.menus = MoreMenu(self)
        self.recovery = RecoveryOffer(self)
        self.opening = OpenPage(self)
        self.questions = QuestionsPage(self)
        self.on_image = ImagePage(self)
        self.overview = OverviewPage(self)
        self.results = ResultsPage(self)
        self.teaching = controls.Tabs()
        self.teaching.setTabBarAutoHide(True)
        self.teaching.addTab(self.questions, "Questions")
        self.teaching.addTab(self.on_image, "On the image")
        self.teaching.addTab(self.overview, "Overview")
        self._pages: dict[str, Any] = {
            "Open": self.opening,
            "Teach": self.teaching,
            "Check": self.results,
        }
        self.steps = {name: Button(name, tip, self._on_step_button) for name, tip in _STEPS.items()}
        group = QButtonGroup(self)
        for button in self.steps.values():
            button.setCheckable(True)
            button.setStyleSheet(_STEP_STYLE)
            button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
            group.addButton(button)
        first, second, third = self.steps.values()
        steps = row(first, QLabel("›"), second, QLabel("›"), third, self.menus)
        for place in (0, 2, 4):
            steps.setStretch(place, 1)
        self.previous_button = Button(
            "Previous", "Go back to the folder's previous image.", partial(self._step, -1)
        )
        self.next_button = Button(
            "Next", "Go on to the folder's next image.", partial(self._step, 1)
        )
        self._image_row = QWidget()
        self._image_row.setLayout(row(self.picker.images, self.previous_button, self.next_button))
        self._image_row.layout().setStretch(0, 1)
        self._stack = pages = controls.Tabs()
        pages.tabBar().hide()
        pages.setStyleSheet("QTabWidget::pane { border: 0; }")
        for name, page in self._pages.items():
            pages.addTab(page, name)
        self.fill(steps, self.recovery, self._image_row, pages, self.jobs, stretch=pages)
        controls.reserve_lines(self.jobs, 1)
        self.step = "Open"
        self._had_model = False
        self._connect()

    def go_to_step(self, step: str, page: QWidget | None = None) -> None:
        """Show one of the three steps, and perhaps one of the ways to teach."""
        if self.step == "Check" != step:
            self.results.leave()
        self.step = step
        if page is not None:
            self.teaching.setCurrentWidget(page)
        self._stack.setCurrentWidget(self._pages[step])
        self.steps[step].setChecked(True)
        if isinstance(frame := self.parent(), QDockWidget):
            frame.setWindowTitle(f"Classifier: {step}")
        self._on_page()

    def show_results(self) -> None:
        """Go to the last step."""
        self.go_to_step("Check")

    def begin_teaching(self) -> None:
        """Go to the way of teaching that suits the job."""
        task = self.project.task
        asks = task.can_ask and not task.is_drawn
        self.go_to_step("Teach", self.questions if asks else self.on_image)

    def look_at(self, place: dict[str, Any]) -> None:
        """Show the cell, point or image of a row on the canvas."""
        steps = self.workspace.go_to.steps(**place)
        self.jobs.start("go", steps, lambda _: self.go_to_step("Teach", self.on_image))

    def open_examples(
        self, path: Path, then: Callable[[], None] = lambda: None, *, replace: bool = False
    ) -> None:
        """Ask once where the images are, if they have moved."""

        def steps() -> Steps[str]:
            missing = yield from self.workspace.open_examples.steps(path, replace=replace)
            then()
            question = missing and f"Where is {Path(*missing[0].parts[-2:])} now?"
            if question and (folder := controls.ask_for_folder(self, question)):
                steps = self.workspace.open_examples.steps(path, folder=folder, replace=replace)
                missing = yield from steps
            if missing:
                return f"Files not found, whose examples still count: {len(missing)}."
            return "The examples are back."

        self.jobs.start("open", steps(), str)

    def update_canvas(self) -> None:
        """Train and repaint now, if the canvas is looked at."""
        self._live_timer.stop()
        if self._shows_canvas:
            steps = self.workspace.update.steps(live=True)
            self.jobs.start("live", steps, self._report_update, topic=_MODEL)
        else:
            with self.jobs.reporting():
                self.workspace.images.sync_all(verify=False)

    @property
    def _shows_canvas(self) -> bool:
        return self.isVisible() and not (self.questions.isVisible() or self.overview.isVisible())

    def _connect(self) -> None:
        # napari announces a stroke before its pixels change, and changes come in bursts.
        self._live_timer = controls.single_shot(self, self.update_canvas)
        self._view_timer = controls.single_shot(self, self._follow_view)
        self.picker.picked.connect(self._on_pick)
        self.teaching.currentChanged.connect(self._on_page)
        self.signals.changed.connect(self._refresh)
        self.signals.edited.connect(self._live_timer.start)
        self.signals.plane_changed.connect(self._on_plane)
        self.signals.view_moved.connect(self._on_pan)
        #: Work that nobody waits for.
        self.background = JobBar(self)
        self.background.hide()
        self.background.start("compile", warm_up.warm_up_training())
        self._read_ahead_of: object = None
        read_soon = controls.single_shot(self, self._read_ahead, _MILLISECONDS_BEFORE_READING_AHEAD)
        for signal in (self.signals.changed, self.jobs.finished, self.background.finished):
            signal.connect(read_soon.start)
        self.jobs.start("colours", warm_up.warm_up_labels(self.workspace.display))
        self.go_to_step("Open")
        self.picker.follow_layers(keep=self.project.current is not None)
        self._refresh()

    def _on_step_button(self) -> None:
        step = self.sender().text()
        if step == "Teach" and not self.project.task.lesson.examples:
            self.begin_teaching()
        else:
            self.go_to_step(step)

    def _on_page(self) -> None:
        self.jobs.say("")
        self._refresh()
        self._on_plane()

    def _refresh(self) -> None:
        project = self.project
        task = project.task
        shown = self.workspace.images.current
        if self.workspace.images.is_removing:  # the picker settles afterwards, and comes back here
            self._view_timer.start(0)
            return
        if shown is not None:
            self.picker.show_choice(shown.source.layer, Target(project.task_type, shown.layer))
        has_images = shown is not None or bool(task.images)
        self.steps["Teach"].set_disabled_reason("" if has_images or task.classes else NO_IMAGE)
        self.steps["Check"].set_disabled_reason(
            "" if task.has_model else "Waiting for examples of two classes."
        )
        asks = task.can_ask and not task.is_drawn
        self.teaching.offer(self.questions, asks)
        self.teaching.offer(self.overview, asks and not task.window)
        self.teaching.tabBar().setVisible(asks)
        came_with_model = task.has_model and not self._had_model and shown is not None
        self._had_model = task.has_model and (self._had_model or shown is not None)
        if came_with_model and self.step == "Open" and not task.lesson.opened:
            self.go_to_step("Teach", self.on_image)
        elif not self.steps[self.step].isEnabled():
            self.go_to_step("Teach" if self.steps["Teach"].isEnabled() else "Open")
        is_looked_at = self.step == "Open" or (
            self.step == "Teach" and self.teaching.currentWidget() is self.on_image
        )
        self._image_row.setVisible(is_looked_at and self.picker.images.count() > 1)
        for button in (self.previous_button, self.next_button):
            button.setVisible(len(project.document.collection.listed) > 1)
        self.opening.refresh()
        self.on_image.refresh()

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
                    self._live_timer.start()
                if task_type is WholeImages:  # their frames are shapes
                    self.jobs.start("prepare", warm_up.warm_up_shapes(self.workspace.display))
                self._on_plane()
        self._refresh()

    def _on_plane(self) -> None:
        self._view_timer.start(0)

    def _on_pan(self) -> None:
        shown = self.workspace.images.current
        if shown and self.workspace.view.follows_panning(shown):
            self._view_timer.start(controls.MILLISECONDS_AFTER_PANNING)

    def _follow_view(self) -> None:
        self._refresh()
        if self._shows_canvas:
            steps = self.workspace.follow_view.steps()
            self.jobs.start("view", steps, lambda _: caveats(self.workspace), topic="view")

    def _read_ahead(self) -> None:
        """Read the next image once nothing is awaited, and again if the image or model changes."""
        state = self.project.current, self.project.task_type, self.project.task.model
        is_idle = not (self.jobs.busy or self.background.busy)
        if state != self._read_ahead_of and is_idle and self._shows_canvas:
            self._read_ahead_of = state
            self.background.start("ahead", opening.read_ahead(self.project))

    def _report_update(self, has_learnt: bool) -> str:
        """Score a few examples, to warn of like classes. Many would delay the next click."""
        examples = self.project.task.examples
        if has_learnt:
            self.jobs.cure("view")
        if (
            examples is not None
            and not self.project.task.window
            and len(examples) <= _MOST_SCORED_UNSEEN
        ):
            self.jobs.start("score", self.workspace.score.steps())
        return caveats(self.workspace)

    def _step(self, step: int) -> None:
        self.background.cancel()
        steps = self.workspace.next_image.steps(step)
        self.jobs.start("image", steps, lambda passed_over: passed_over or caveats(self.workspace))
