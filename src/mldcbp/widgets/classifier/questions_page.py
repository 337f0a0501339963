"""Twelve cells or points from the whole folder at a time, each answered with one key."""

from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import pandas as pd
from qtpy.QtCore import Qt

from mldcbp.core.messages import Refusal
from mldcbp.project import folders, review
from mldcbp.project.jobs import Steps, Work
from mldcbp.project.teach import IN_NEW_BATCH, RESEMBLING, Teacher
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, note, row
from mldcbp.widgets.common.dock import Panel
from mldcbp.widgets.common.jobs import JobBar
from mldcbp.widgets.common.pictures import (
    Answers,
    Gallery,
    Thumbnail,
)
from mldcbp.widgets.common.scores import AccuracyView

_LEAST_GALLERY_HEIGHT, _RESEMBLING_HEIGHT = 240, 106
_SKIPPED = "(skipped)"


@dataclass(eq=False)
class _Round:
    rows: pd.DataFrame
    thumbnail: Thumbnail
    #: A class, `_SKIPPED` or nothing for each row.
    answers: list[str] = field(default_factory=list)
    #: By their places, the rows that are asked about again, with the examples they resemble.
    doubted: dict[int, pd.DataFrame] = field(default_factory=dict)
    #: Those of them for which no key has been pressed yet.
    waiting: set[int] = field(default_factory=set)


class _KeyPress(NamedTuple):
    """What Undo needs to take back one answer or skip."""

    shown: _Round
    places: list[int]
    waiting_before: set[int]
    #: Skipping, or repeating an answer, leaves the project as it is.
    made_an_edit: bool


class QuestionsPage(Panel):
    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.question = note(is_bold=True)
        controls.reserve_lines(self.question, 2)
        self.view = Gallery(filled_by=12)
        self.view.setMinimumHeight(_LEAST_GALLERY_HEIGHT)
        self.classes = Answers(self.project, self.view, self._answer)
        self.skip_button = Button("Skip", "You cannot tell what it is (Space).", self._skip)
        self.like_button = Button(
            "More like this", "Show the twelve that look most like the chosen one.", self._ask_alike
        )
        self.back_button = Button("Back", "Show the last twelve again.", self._go_back)
        self.next_button = Button("Next twelve", "Leave the rest of these.", self.ask)
        self.check_button = Button(
            "Next: check the results", "See all images' results, and save them.", dock.show_results
        )
        self.accuracy = AccuracyView(dock)
        self._about_resembling = note("It looks most like these examples of yours:")
        self.resembling = Gallery(filled_by=RESEMBLING)
        self.resembling.setFixedHeight(_RESEMBLING_HEIGHT)
        self.resembling.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.resembling.setSelectionMode(Gallery.SelectionMode.NoSelection)
        self._resembling_rows: pd.DataFrame | None = None
        #: Measures the rest of the folder while the user answers.
        self.measuring = JobBar()
        buttons = self.skip_button, self.like_button, self.back_button, self.next_button
        for button in buttons:
            button.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # the keys stay with the cells
        self.fill(
            self.question,
            self.classes,
            self.view,
            row(*buttons),
            self.accuracy,
            self.check_button,
            self._about_resembling,
            self.resembling,
            self.measuring,
            stretch=self.view,
        )
        self._rounds: list[_Round] = []
        self._pressed: list[_KeyPress] = []
        self._is_back = False
        self._asked_of: object = None
        #: The first round, which sets the scale of all pictures.
        self._peers = pd.DataFrame()
        self._numbers = count()
        for part in (self._about_resembling, self.resembling):
            part.hide()
        dock.stage.follow(self.view)
        self.view.undone.connect(self._undo)
        self.view.opened.connect(self._on_open)
        self.view.selectionModel().currentChanged.connect(self._show_question)
        self.signals.changed.connect(self._refresh)
        self.jobs.finished.connect(self._refresh)
        self.signals.look_changed.connect(controls.single_shot(self, self._picture_anew, 200).start)

    def showEvent(self, event: Any) -> None:
        """Ask, unless some cells of these images are on show already."""
        self.view.setFocus()
        if self._asked_of != self._subject() and self.project.task.can_ask:
            self.ask()
        self._refresh()

    @property
    def shown_rows(self) -> pd.DataFrame:
        return self._rounds[-1].rows

    def ask(self) -> None:
        """Show the next twelve, which after Back are those that were left."""
        if self._is_back and self._rounds[1:]:
            self._go_back()
        else:
            self._ask(None)

    def _ask(self, like: pd.DataFrame | None) -> None:
        steps = self.workspace.suggest.steps(like=like, wait=False)
        self.jobs.start("ask", steps, self._show_round)
        self._refresh()

    def _ask_alike(self) -> None:
        self._ask(self.shown_rows.iloc[[self._place]])

    def _subject(self) -> object:
        """Identify the objects that are asked about. Rounds of others are not shown."""
        task = self.project.task
        regions = [task.source(image).regions for image in task.images.values()]
        return self.project.question_log, self.project.task_type, task.images, regions

    def _teacher(self) -> Teacher:
        return Teacher(self.project.task, self.project.question_log)

    def _measure_folder(self) -> Steps[None]:
        yield from folders.notice_changes(self.project)
        yield from self._teacher().draw_pool(wait=True)

    @property
    def _place(self) -> int:
        return max(int(self.view.currentIndex().row()), 0)

    def _show_round(self, rows: pd.DataFrame) -> str:
        if self._asked_of != (subject := self._subject()):
            self._rounds = []
            self._asked_of = subject
            self._peers = rows
        self._rounds = self._rounds[-1:]
        self._is_back = False
        self._rounds.append(self._new_round(rows))
        self._show()
        if not self.measuring.busy:
            self.measuring.start("measure", self._measure_folder())
        if not len(rows):
            return "You have answered all of them."
        task = self.project.task
        if task.window and task.has_model:
            return "Here are twelve more. Also look On the image, and paint where the map is wrong."
        return "Here are twelve more." if self._rounds[1:] else ""

    def _thumbnail(self, rows: pd.DataFrame) -> Thumbnail:
        return review.Portraits(self.project.task, rows, self.project.look, self._peers)

    def _new_round(self, rows: pd.DataFrame) -> _Round:
        shown = _Round(rows, self._thumbnail(rows), [""] * len(rows))
        for place, cell in enumerate(rows.to_dict("records")):
            if cell["annotated"] and (alike := self._teacher().resembling(cell)) is not None:
                shown.doubted[place] = alike
                shown.waiting.add(place)
        self._take_answers(shown)
        return shown

    def _picture_anew(self) -> None:
        for shown in self._rounds:
            shown.thumbnail = self._thumbnail(shown.rows)
        if self._rounds:
            self.view.picture_anew(self._rounds[-1].thumbnail)

    def _go_back(self) -> None:
        self._rounds.reverse()
        self._is_back = not self._is_back
        self._show()

    def _undo(self) -> None:
        """Undo as a job, so that it comes after the answers that are still being taken in."""

        def steps() -> Steps[None]:
            yield Work("Undoing", lambda _: None)
            if not self._pressed or self._pressed[-1].shown not in self._rounds:
                raise Refusal(
                    "No answer on show is left to take back. Use Undo, under On the image."
                )
            last = self._pressed.pop()
            if last.made_an_edit:
                self.workspace.undo()
            for place in last.places:
                last.shown.answers[place] = ""
            last.shown.waiting = last.waiting_before
            self._take_answers(last.shown)
            if last.shown is self._rounds[-1]:
                self._show()
            else:
                self._go_back()
            self.view.select(last.places[0])

        self.jobs.start(f"undo {next(self._numbers)}", steps())

    def _take_answers(self, shown: _Round) -> None:
        """Read the answers from the project."""
        given = zip(self._teacher().answers(shown.rows), shown.answers, strict=True)
        shown.answers[:] = [new or (old if old == _SKIPPED else "") for new, old in given]
        for place in shown.waiting:
            shown.answers[place] = ""

    def _show(self) -> None:
        """Show a round, and choose its first cell that has no answer."""
        shown = self._rounds[-1]
        colours = self.project.task.classes.colours_by_name()
        self.view.show_rows(shown.rows, shown.thumbnail, colours, judged=shown.answers)
        self.view.setFocus()
        self._refresh()

    def _show_question(self) -> None:
        """Ask about the chosen cell. A doubted one has its likes in the place of the accuracy."""
        task = self.project.task
        shown = self._rounds[-1] if self._rounds and len(self.shown_rows) else None
        alike = shown.doubted[self._place] if shown and self._place in shown.waiting else None
        if self.jobs.has_job("ask"):
            question = "Choosing the next twelve…"
        elif shown is None:
            question = "Press Next twelve."
        elif alike is not None:
            answer = shown.rows["annotated"].iloc[self._place]
            question = f"This is unlike your other {answer}. Answer again, or Space to keep it."
        elif shown.rows["note"].iloc[self._place] == IN_NEW_BATCH:
            question = f"What is this {task.noun}? Its image is unlike your examples."
        else:
            what = "tissue at the cross" if task.window else task.noun
            what += ", outlined in yellow" * (task.subject == "cell")
            how = "Press its number." if task.classes else "Press 1 to name it."
            # Guesses at borders are wrong about half of the time, and make the map worse.
            how += " On a border, press Space." if task.window else " Space skips."
            question = f"What is this {what}? {how}"
        self.question.setText(question)
        self.accuracy.setVisible(alike is None)
        self.check_button.setVisible(alike is None and task.forecasts().accuracy() is not None)
        for part in (self._about_resembling, self.resembling):
            part.setVisible(alike is not None)
        if shown and alike is not None and alike is not self._resembling_rows:
            self._resembling_rows = alike
            colours = task.classes.colours_by_name()
            pictures = self._thumbnail(alike)
            self.resembling.show_rows(alike, pictures, colours, judged=list(alike["annotated"]))
            self.resembling.clearSelection()

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        classes = self.project.task.classes
        if self._rounds and self._asked_of != self._subject():
            self._rounds = []
            self._pressed = []
            self._asked_of = None
            self.view.show_rows(pd.DataFrame(), None, {}, judged=[])
            self.measuring.cancel()
        shown = self._rounds[-1] if self._rounds else None
        if shown and not self.jobs.busy:  # Undo, or another dock, may have changed the answers
            self._take_answers(shown)
            self.view.update_rows(shown.rows, classes.colours_by_name(), shown.answers)
        has_cells = shown is not None and len(shown.rows) > 0
        self.classes.refresh()
        is_asking = self.jobs.has_job("ask")
        self.classes.setEnabled(has_cells and not is_asking)
        for button in (self.skip_button, self.like_button):
            button.set_disabled_reason("" if has_cells else "Waiting for something to ask about.")
        has_earlier = len(self._rounds) > 1 and not self._is_back
        self.back_button.set_disabled_reason("" if has_earlier else "There is no earlier round.")
        self.accuracy.refresh()
        self._show_question()

    def _skip(self) -> None:
        self._answer(None)

    def _answer(self, name: str | None) -> None:
        if self.jobs.has_job("ask"):  # a key that came too early would change the last answer
            return
        if not self._rounds or not (places := self.view.selected_places()):
            return
        shown = self._rounds[-1]
        was_complete = all(shown.answers)
        edited = []
        for place in places:
            old = (
                shown.rows["annotated"].iloc[place]
                if place in shown.waiting
                else shown.answers[place]
            )
            shown.answers[place] = name or (old if place in shown.doubted else _SKIPPED)
            edited += [place] if shown.answers[place] != (old or _SKIPPED) else []
        self._pressed.append(_KeyPress(shown, places, shown.waiting, bool(edited)))
        shown.waiting = shown.waiting - set(places)
        if edited:
            steps = self.workspace.correct.steps(shown.rows.iloc[edited], name)
            self.jobs.start(f"answer {next(self._numbers)}", steps)
        self._show()
        if all(shown.answers):
            self.view.select(places[-1])
            if not was_complete:
                self.ask()

    def _on_open(self, number: int) -> None:
        self.dock.look_at(review.place_in(self.shown_rows, number))
