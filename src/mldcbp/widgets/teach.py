"""Twelve cells or points from the whole folder at a time, each answered with one key."""

from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import pandas as pd
from qtpy.QtCore import Qt
from qtpy.QtGui import QImage
from qtpy.QtWidgets import QLabel
from superqt.utils import qdebounced

from mldcbp.core.messages import Refusal
from mldcbp.project import folders, review
from mldcbp.project.jobs import Steps, Work
from mldcbp.project.teach import IN_NEW_BATCH, RESEMBLING, Teacher
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, note, row
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.common.jobs import JobBar
from mldcbp.widgets.common.pictures import (
    NOT_A_CELL_KEY,
    ClassButtons,
    Gallery,
    Thumbnail,
    WidthChoice,
    class_of_key,
    fitted,
)
from mldcbp.widgets.common.scores import AccuracyView

_PICTURE_SIDE, _LEAST_GALLERY_HEIGHT = 160, 258
#: A picture is so many times as wide as a typical cell. All share one scale, so sizes show.
_SURROUNDINGS = 4
_RESEMBLING_HEIGHT = 106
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


class TeachWidget(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.picture = QLabel()
        self.picture.setFixedSize(_PICTURE_SIDE, _PICTURE_SIDE)
        self.picture.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.classes = ClassButtons(
            "Press a class's number, or click it. Its examples are in brackets.", self._on_number
        )
        self.classes.setFixedHeight(_PICTURE_SIDE)
        self.question = note()
        self.view = Gallery(filled_by=12)
        self.view.setMinimumHeight(_LEAST_GALLERY_HEIGHT)
        self.skip_button = Button("Skip", "You cannot tell what it is (Space).", self._skip)
        self.like_button = Button(
            "More like this", "Show the twelve that look most like the chosen one.", self._ask_alike
        )
        self.back_button = Button("Back", "Show the last twelve again.", self._go_back)
        self.next_button = Button("Next twelve", "Leave the rest of these.", self.ask)
        self.results_button = Button(
            "Results",
            "See the classes of all, and their shares.",
            partial(self.open_dock, "Results"),
        )
        self.accuracy = AccuracyView(self)
        self._about_resembling = note("It looks most like these examples of yours:")
        self.resembling = Gallery(filled_by=RESEMBLING)
        self.resembling.setFixedHeight(_RESEMBLING_HEIGHT)
        self.resembling.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.resembling.setSelectionMode(Gallery.SelectionMode.NoSelection)
        self._resembling_rows: pd.DataFrame | None = None
        #: Measures the rest of the folder while the user answers.
        self.measuring = JobBar()
        buttons = self.skip_button, self.like_button, self.back_button, self.next_button
        for button in (*buttons, self.results_button):
            button.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # the keys stay with the cells
        question_row = row(self.question, WidthChoice(self))
        question_row.setStretch(0, 2)
        question_row.setStretch(1, 1)
        self.fill(
            question_row,
            row(self.picture, self.classes),
            row(*buttons, self.results_button),
            self.view,
            self.accuracy,
            self._about_resembling,
            self.resembling,
            self.jobs,
            self.measuring,
            stretch=self.view,
        )
        self._rounds: list[_Round] = []
        self._pressed: list[_KeyPress] = []
        self._is_back = False
        self._asked_of: object = None
        self._numbers = count()
        self.view.keyed.connect(self._on_number)
        self.view.undone.connect(self._undo)
        self.view.opened.connect(self._on_open)
        self.view.pictured.connect(self._show_picture)
        self.view.selectionModel().currentChanged.connect(self._show_picture)
        self.signals.changed.connect(self._refresh)
        self.jobs.finished.connect(self._refresh)
        self.signals.look_changed.connect(qdebounced(self._picture_anew, 200, parent=self))
        self.came_to_front.connect(self.begin)
        self._refresh()
        self.begin()

    @property
    def shown_rows(self) -> pd.DataFrame:
        return self._rounds[-1].rows

    def begin(self) -> None:
        """Ask, unless some cells of these images are on show already."""
        self.view.setFocus()
        if self._asked_of != self._subject() and not self.jobs.busy:
            self.ask()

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
        self._rounds = self._rounds[-1:]
        self._is_back = False
        self._rounds.append(self._new_round(rows))
        self._show()
        if not self.measuring.busy:
            self.measuring.start("measure", self._measure_folder())
        return "" if len(rows) else "You have answered all of them."

    def _thumbnail(self, rows: pd.DataFrame, peers: pd.DataFrame) -> Thumbnail:
        """Picture some rows at the scale that suits their `peers`."""
        width = peers["area"].median() ** 0.5 if "area" in peers and len(peers) else 0
        return review.thumbnails(self.project.task, rows, self.project.look, _SURROUNDINGS * width)

    def _new_round(self, rows: pd.DataFrame) -> _Round:
        shown = _Round(rows, self._thumbnail(rows, rows), [""] * len(rows))
        for place, cell in enumerate(rows.to_dict("records")):
            if cell["annotated"] and (alike := self._teacher().resembling(cell)) is not None:
                shown.doubted[place] = alike
                shown.waiting.add(place)
        self._take_answers(shown)
        return shown

    def _picture_anew(self) -> None:
        for shown in self._rounds:
            shown.thumbnail = self._thumbnail(shown.rows, shown.rows)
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
                raise Refusal("No answer on show is left to take back. Use the Classifier's Undo.")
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

    def _show_picture(self) -> None:
        picture = self.view.picture(self._place) if len(self.view.rows) else None
        self.picture.clear()
        if isinstance(picture, QImage):
            self.picture.setPixmap(fitted(picture, self.picture.size()))
        self._show_question()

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
            where = " at the cross" if task.window else ""
            how = "Press its number." if task.classes else "Press 1 to name it."
            # Guesses at borders are wrong about half of the time, and make the map worse.
            how += " On a border, press Space." if task.window else ""
            question = f"What is this {task.noun}{where}? {how}"
        self.question.setText(question)
        self.accuracy.setVisible(alike is None)
        for part in (self._about_resembling, self.resembling):
            part.setVisible(alike is not None)
        if shown and alike is not None and alike is not self._resembling_rows:
            self._resembling_rows = alike
            colours = task.classes.colours_by_name()
            pictures = self._thumbnail(alike, shown.rows)
            self.resembling.show_rows(alike, pictures, colours, judged=list(alike["annotated"]))
            self.resembling.clearSelection()

    def _refresh(self) -> None:
        project = self.project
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
        self._show_classes()
        is_asking = self.jobs.has_job("ask")
        self.classes.setEnabled(has_cells and not is_asking)
        for button in (self.skip_button, self.like_button):
            button.set_disabled_reason("" if has_cells else "Waiting for something to ask about.")
        has_earlier = len(self._rounds) > 1 and not self._is_back
        self.back_button.set_disabled_reason("" if has_earlier else "There is no earlier round.")
        self.results_button.set_disabled_reason(
            "" if project.task.has_model else "Waiting for answers of two classes."
        )
        self.accuracy.refresh()
        self._show_picture()

    def _show_classes(self) -> None:
        task = self.project.task
        lines = {
            key: (f"{one.name} ({task.lesson.counts[one.value]})", one.colour)
            for key, one in enumerate(task.classes, 1)
        }
        lines[len(task.classes) + 1] = "New class…", "transparent"
        if class_of_key(task, NOT_A_CELL_KEY):
            lines[NOT_A_CELL_KEY] = "Not a cell", "transparent"
        self.classes.show_lines(lines)

    def _on_number(self, number: int, *_: object) -> None:
        """Answer by a key. The number after the last class makes a new one, and 0 skips."""
        classes = self.project.task.classes.all
        if number == len(classes) + 1:
            name = controls.ask_for_text(self, "The name of the new class:")
            if name and name.strip():
                task = self.project.task
                self.project.edit(task.with_classes(task.classes.including(name)))
                self._answer(name.strip())
        elif (name := class_of_key(self.project.task, number)) != "":
            self._answer(name)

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
        steps = self.workspace.go_to.steps(**review.place_in(self.shown_rows, number))
        self.jobs.start("go", steps)
