"""The one Check: squares to recount for cells, and a blind sample for anything else."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QAbstractSpinBox, QApplication, QLineEdit, QTextEdit
from superqt.utils import signals_blocked

from mldcbp.core.columns import compartments_of, text_column
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import is_ignored
from mldcbp.project import counting, review
from mldcbp.project.cells import Cells
from mldcbp.project.jobs import Steps
from mldcbp.results.checks import SpotCheck
from mldcbp.results.counts import DEFAULT_SQUARES
from mldcbp.results.shares import describe_value
from mldcbp.results.table import Results
from mldcbp.segmentation.finder import WATERSHEDS
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, Choice, note, row
from mldcbp.widgets.common.dock import Panel
from mldcbp.widgets.common.pictures import (
    ClassButtons,
    Gallery,
    class_of_key,
    describe_keys,
    key_number,
)
from mldcbp.widgets.common.views import FrameView

_ABOUT_SQUARES = (
    "Cells get missed, split and misnamed, so raw counts can be far off. Recount some small random "
    "squares, and every count is corrected and gets an interval."
)
_HOW_TO_RECOUNT = (
    "Square {} of {}. Each cell whose centre is inside it needs one large mark.\n"
    "• Look for cells without one, pale ones too, and click them.\n"
    "• Point at a mark and press a number to change its class, or X to remove it.\n"
    "• Press Enter when the square is right."
)
_BEFORE_LEARNING = (
    "All cells will be found anew, as you have counted them in these squares. The check then needs "
    "new squares, and this cannot be undone. Go on?"
)
_ENTER = Qt.Key.Key_Return, Qt.Key.Key_Enter


class SquaresPage(Panel):
    """While a square is on the canvas, the clicks and the class keys are this page's."""

    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.about = note(_ABOUT_SQUARES)
        tip = "The number that you are after. Squares are drawn so that its interval is narrow."
        self.of = Choice(tip)
        self.within = Choice(tip)
        self.start_button = Button("Start", "Show the squares, one at a time.", self._start)
        self.start_button.point_out()
        self.learn_button = Button(
            "Learn from these squares",
            "Fit the finder to your recounts, and find all cells anew. You then need new squares.",
            self._learn,
        )
        self.classes = ClassButtons(
            "The class of the next click. Marks are in brackets.", self._choose
        )
        self.back_button = Button(
            "Back", "Mend the square before this one.", partial(self._go_on, -1)
        )
        self.next_button = Button("Next (Enter)", "This square is right.", partial(self._go_on, 1))
        self.next_button.point_out()
        self.stop_button = Button("Stop here", "See the result of the squares so far.", self.stop)
        self.view = FrameView(
            "The corrected numbers, with their 95% intervals.", stretch_first=True
        )
        self.outcome = note()
        self._idle = controls.column(
            row(self.of, self.within),
            row(self.start_button, self.learn_button),
            self.outcome,
            self.view,
            stretch=self.view,
        )
        self._editing = controls.column(
            self.classes, row(self.back_button, self.next_button, self.stop_button)
        )
        self.fill(self.about, self._editing, self._idle, stretch=self._idle)
        #: That of the square on the canvas.
        self.number: int | None = None
        self._square = self.workspace.square_view
        self._results: Results | None = None
        dock.signals.clicked.connect(self._on_click)
        dock.closing.connect(self.stop)
        for choice in (self.of, self.within):
            choice.currentIndexChanged.connect(self._show_outcome)

    def show_results(self, results: Results) -> None:
        self._results = results
        task = self.project.cells
        check = task.count_check
        names = [name for name in task.model_classes if not is_ignored(name)]
        of = self.of.value if self.of.count() or not check else check.of
        self.of.offer([("All classes", ""), *zip(names, names, strict=True)], of)
        places = compartments_of(results.rows)
        within = self.within.value if self.within.count() or not check else check.within
        self.within.offer([("anywhere", ""), *((f"in {name}", name) for name in places)], within)
        self.within.setVisible(bool(places))
        self._show_outcome()
        self._show_state()

    def stop(self) -> None:
        """Leave the square that is on show as it was, and go back to the result."""
        if self.number is not None:
            self.number = None
            self._square.close()
            self._show_state()
            self.project.notify()

    def eventFilter(self, _: QObject, event: Any) -> bool:
        """Take the keys wherever the focus is, since every click gives that to the canvas."""
        if event.type() not in {QEvent.Type.KeyPress, QEvent.Type.ShortcutOverride}:
            return False
        is_typing = isinstance(QApplication.focusWidget(), QLineEdit | QAbstractSpinBox | QTextEdit)
        number = key_number(event)
        is_undo = event.matches(QKeySequence.StandardKey.Undo)
        is_ours = number is not None or is_undo or event.key() in _ENTER
        if is_typing or QApplication.activeModalWidget() or not is_ours:
            return False
        event.accept()
        if event.type() != QEvent.Type.KeyPress or not self._is_ready or event.isAutoRepeat():
            return True
        if is_undo:
            self._mend(self._square.undo)
        elif number is None:
            self._go_on(1)
        else:
            self._on_number(number)
        return True

    @property
    def _is_ready(self) -> bool:
        return self.number is not None and self._square.is_open and not self.jobs.has_job("square")

    def _show_state(self) -> None:
        is_editing = self.number is not None
        self._editing.setVisible(is_editing)
        self._idle.setVisible(not is_editing)
        application = QApplication.instance()
        (application.installEventFilter if is_editing else application.removeEventFilter)(self)
        if self.number is None or (check := self.project.cells.count_check) is None:
            self.about.setText(_ABOUT_SQUARES)
            return
        places = [n for n, square in enumerate(check.squares) if not square.is_learnt]
        self.about.setText(_HOW_TO_RECOUNT.format(places.index(self.number) + 1, len(places)))
        self.back_button.setEnabled(self.number != places[0])
        marks = Counter(name for *_, name in self._square.cells)
        chosen = self.project.chosen_class
        self.classes.show_lines(
            {
                key: (
                    f"{one.name} ({marks[one.name]}){'  ← a click adds this' * (one == chosen)}",
                    one.colour,
                )
                for key, one in enumerate(self.project.cells.classes, 1)
                if not is_ignored(one.name)
            }
        )

    def _show_outcome(self) -> None:
        task = self.project.cells
        check = task.count_check
        done = len(check.counted) if check else 0
        is_same_aim = check and (check.of, check.within) == (self.of.value, self.within.value)
        waiting = (
            [one for one in check.squares if one.cells is None] if check and is_same_aim else []
        )
        self.start_button.setText("Go on" if waiting else "More squares" if done else "Start")
        finder = counting.usable_finder(task)
        self.learn_button.setVisible(bool(done and finder and finder.segmenter in WATERSHEDS))
        summary = self.dock.results.shares.summary
        is_checked = (
            self._results and self._results.check and self._results.check.finds_missed_cells
        )
        if not (check and is_checked and "checked" in summary):
            self.outcome.setText(_without_result(task))
            self.view.show_frame(pd.DataFrame())
            self.view.hide()
            return
        more = check.squares_to_halve()
        advice = f" About {more} more would halve the intervals." if more else ""
        self.outcome.setText(f"Corrected by {done} squares.{advice}")
        is_meant = text_column(summary, "compartment") == self.within.value
        rows = summary[(summary["level"] == "all") & is_meant & summary["checked"]]
        of, title = ("per_mm2", "Per mm²") if rows["per_mm2"].notna().any() else ("count", "Count")
        self.view.show()
        self.view.show_frame(_before_and_after(rows, of, title))

    def _start(self) -> None:
        def steps() -> Steps[None]:
            check = self.project.cells.count_check
            aim = {"of": self.of.value, "within": self.within.value}
            if check is None:
                yield from self.workspace.start_count_check.steps(**aim)
            elif self.start_button.text() != "Go on":
                yield from self.workspace.add_squares.steps(DEFAULT_SQUARES, **aim)
            squares = counting.current_check(self.project).squares
            waiting = [number for number, square in enumerate(squares) if square.cells is None]
            if not waiting:
                raise Refusal("You have recounted all that there is.")
            yield from self._show_square(waiting[0])

        self.jobs.start("square", steps(), lambda _: "")

    def _show_square(self, number: int) -> Steps[None]:
        try:
            self.number = number
            yield from self.workspace.show_square.steps(number)
        except BaseException:
            self.stop()
            raise
        if self.number is None:  # it was stopped meanwhile
            self._square.close()
        self._show_state()

    def _go_on(self, step: int) -> None:
        if self.number is None or not self._is_ready:
            return
        with self.jobs.reporting():
            squares = counting.current_check(self.project).squares
            if step > 0 or squares[self.number].cells is not None:
                self.workspace.recount(self.number, self._square.table())
            if self.number + step == len(squares):
                self.stop()
            else:
                self.jobs.start("square", self._show_square(self.number + step), lambda _: "")

    def _on_click(self, position: Any) -> None:
        chosen = self.project.chosen_class
        if self._is_ready and chosen:
            self._mend(partial(self._square.click, position, chosen.name))

    def _on_number(self, number: int) -> None:
        """Change the mark under the pointer, or where there is none the class of the next click."""
        if (name := class_of_key(self.project.cells, number)) != "":
            name = None if is_ignored(name) else name
            if not self._square.change(self.workspace.viewer.cursor.position, name) and name:
                self.project.choose_class(name)
            self._show_state()

    def _choose(self, number: int) -> None:
        if name := class_of_key(self.project.cells, number):
            self.project.choose_class(name)
            self._show_state()

    def _mend(self, edit: Callable[[], None]) -> None:
        self.jobs.say("")
        with self.jobs.reporting():
            edit()
        self._show_state()

    def _learn(self) -> None:
        if controls.confirm(self, _BEFORE_LEARNING):
            self.jobs.start("learn", self.workspace.learn_to_find.steps())


_ABOUT_SAMPLE = (
    "When the model is final, say what a random sample really is. You will not see the "
    "predictions, and your answers are not trained on."
)
_OUTDATED = (
    "The predictions, or which objects count, have changed since this sample was drawn. "
    "Start again to check them."
)


class SamplePage(Panel):
    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.start_button = Button("Start", "Draw at random from all images.", self._draw)
        self.view = Gallery(least_side=120)
        self._about = note(_ABOUT_SAMPLE)
        self.outcome = note()
        self.fill(self._about, self.start_button, self.view, self.outcome, stretch=self.view)
        self._results: Results | None = None
        self._rows = pd.DataFrame()
        self._thumbnail: Any = None
        self._sample: object = None
        dock.stage.follow(self.view)
        self.view.keyed.connect(self._on_key)
        dock.signals.changed.connect(self._on_project)

    def show_results(self, results: Results) -> None:
        self._results = results
        self._rows = pd.DataFrame()
        self.refresh()

    def refresh(self) -> None:
        task = self.project.task
        if self._results is None:
            return
        drawn = task.spot_check
        self._sample = drawn and (drawn.objects, drawn.judged)
        check = task.spot_check_of(self._results)
        self.outcome.setVisible(check is not None)
        self.start_button.setText("Start again" if check else "Start")
        self.start_button.point_out(check is None)
        if check is None:
            self._about.setText(_OUTDATED if drawn else _ABOUT_SAMPLE)
            self.view.show_rows(self._rows, None, {}, [], [])
            return
        if not (rows := check.sample(self._results.rows)).equals(self._rows):
            self._rows = rows
            self._thumbnail = review.Portraits(task, rows, self.project.look)
        self._about.setText(f"Press a key for each: {describe_keys(task)}. Space skips.")
        colours = task.classes.colours_by_name()
        self.view.show_rows(rows, self._thumbnail, colours, judged=check.judged)
        self._show_outcome(check)

    def _on_project(self) -> None:
        """Follow the console, and Undo."""
        check = self.project.task.spot_check
        if (check and (check.objects, check.judged)) != self._sample:
            self.refresh()

    def _show_outcome(self, check: SpotCheck, *, is_at_end: bool = False) -> None:
        """Show the result only at the end: running figures would give the predictions away."""
        if not (check.judged[-1] or (is_at_end and check.checked)):
            count = f"You have judged {check.checked} of {len(check.judged)}."
            self.outcome.setText(f"{count} You may stop early, and see the result under Shares.")
            return
        right = check.accuracy()
        lines = [f"{right.value:.0%} right (95% interval {right.low:.0%} to {right.high:.0%})."]
        lines += [f"The {check.skipped} that you skipped widen it."] if check.skipped else []
        for name, raw, corrected, low, high, *_ in check.shares().dropna().itertuples(False):
            lines += [f"{name}: {corrected:.0%} ({low:.0%} to {high:.0%}); uncorrected {raw:.0%}"]
        self.outcome.setText("\n".join(lines))

    def _draw(self) -> None:
        task = self.project.task
        check = task.spot_check
        question = "Discard the judgements of the last sample?"
        if not (check and check.checked) or controls.confirm(self, question):
            evenly = bool(task.reference) and not task.window
            steps = self.workspace.start_spot_check.steps(by_condition=evenly)
            self.jobs.start("draw", steps, self._on_drawn)

    def _on_drawn(self, _: object) -> str:
        self.refresh()
        self.view.setFocus()
        return ""

    def _on_key(self, number: int, _: list[int]) -> None:
        task = self.project.task
        if (name := class_of_key(task, number)) != "":
            places = self.view.selected_places()
            with signals_blocked(self.dock.signals):  # the gallery keeps its place
                check = self.workspace.judge(places, name)
            self._sample = check.objects, check.judged
            self.view.update_rows(self._rows, task.classes.colours_by_name(), check.judged)
            self._show_outcome(check, is_at_end=len(check.judged) - 1 in places)


def _without_result(task: Cells) -> str:
    """Say why a count check has no result, unless there has been none."""
    if (check := task.count_check) is None:
        return "The images have changed since the last check." if task.document.count_check else ""
    if not (learnt := sum(square.is_learnt for square in check.squares)):
        return ""
    mended = sum(task.document.entries[one].has_edited_regions for one in task.images.values())
    return (
        f"The finder has learnt from {learnt} squares, which no longer count. Teach a round on its "
        "new cells, and then check them."
        + (f" Images that keep the outlines which you mended: {mended}." if mended else "")
    )


def _before_and_after(rows: pd.DataFrame, of: str, title: str) -> pd.DataFrame:
    records = rows.to_dict("records")
    return pd.DataFrame(
        {
            "Class": rows["class"],
            "Raw": [describe_value(one, f"raw_{of}") for one in records],
            f"{title}, corrected": [describe_value(one, of) for one in records],
        }
    )
