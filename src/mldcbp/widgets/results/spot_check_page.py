"""Judging a random sample of the predictions blind, for an accuracy and corrected shares."""

from typing import Any

import pandas as pd
from qtpy.QtWidgets import QVBoxLayout, QWidget

from mldcbp.evaluation.spot_check import DEFAULT_SIZE
from mldcbp.project import results
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, column, note, row, spin_box
from mldcbp.widgets.gallery.view import Gallery
from mldcbp.widgets.results.gallery_page import describe_keys

_ABOUT = (
    "When the model is final, draw a random sample and say what each one really is. You will "
    "not see the predictions, and your answers are not trained on."
)
_OUTDATED = (
    "The predictions, or which objects count, have changed since this sample was drawn. "
    "Draw a new one to check them."
)


class SpotCheckPage(QWidget):
    def __init__(self, dock: Any) -> None:
        super().__init__()
        self._dock = dock
        self._project = dock.project
        self.draw_button = Button("Draw a sample", "Draw at random from all images.", self._draw)
        self.count = spin_box(
            "A larger sample gives narrower intervals. You can stop early.", 10, 2000, " to judge"
        )
        self.count.setValue(DEFAULT_SIZE)
        self.by_condition = controls.check_box(
            "Evenly from each condition",
            "This is best for correcting the differences between conditions.",
            checked=True,
        )
        self.view = Gallery()
        self._about = note(_ABOUT)
        self.outcome = note()
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        parts = (
            row(self.draw_button, self.count),
            self.by_condition,
            self._about,
            self.view,
            self.outcome,
        )
        layout.addWidget(column(*parts, stretch=self.view))
        self._table = pd.DataFrame()
        self._thumbnail = None
        self._sample: object = None
        self.view.keyed.connect(self._on_key)
        dock.signals.changed.connect(self._on_project)

    def _on_project(self) -> None:
        """The console may draw a sample too."""
        if (check := self._project.spot_check) and check.objects is not self._sample:
            self.refresh()

    def show_table(self, table: pd.DataFrame, thumbnail: Any) -> None:
        self._table = table
        self._thumbnail = thumbnail
        self.by_condition.setVisible(bool(results.reference_of(self._project)))
        self.refresh()

    def refresh(self) -> None:
        check = self._project.spot_check
        classes = self._project.classes
        if check is None or self._thumbnail is None:
            return
        self._sample = check.objects
        is_current = check.is_current(self._table, without_border=self._project.without_border)
        self.outcome.setVisible(is_current)
        if is_current:
            self._about.setText(f"Press a key for each: {describe_keys(classes)}. Space skips.")
            self.view.show_rows(
                self._table,
                self._thumbnail,
                classes.colours_by_name(),
                check.rows_in(self._table),
                check.judged,
            )
        else:
            self._about.setText(_OUTDATED)
            self.view.show_rows(self._table, self._thumbnail, {}, [], [])
        self._show_outcome()

    def _show_outcome(self, *, is_at_end: bool = False) -> None:
        """Only at the end, since running figures would give the predictions away."""
        check = self._project.spot_check
        if not (check.judged[-1] or (is_at_end and check.checked)):
            count = f"You have judged {check.checked} of {len(check.judged)}."
            self.outcome.setText(f"{count} The last one brings the result.")
            return
        right = check.accuracy()
        lines = [
            f"{name}: {corrected:.0%} ({low:.0%} to {high:.0%}); uncorrected {raw:.0%}"
            for name, raw, corrected, low, high in check.shares().itertuples(index=False)
        ]
        first = f"{right.value:.0%} right (95% interval {right.low:.0%} to {right.high:.0%})."
        skipped = f" The {check.skipped} that you skipped widen it." if check.skipped else ""
        self.outcome.setText("\n".join([f"{first}{skipped} Corrected shares:", *lines]))

    def _draw(self) -> None:
        check = self._project.spot_check
        if not (check and check.checked) or controls.confirm(
            self, "Discard the judgements of the last sample?"
        ):
            evenly = self.by_condition.isChecked() and bool(results.reference_of(self._project))
            steps = self._dock.workspace.start_spot_check.steps(
                self.count.value(), by_condition=evenly
            )
            self._dock.jobs.start("draw", steps, self._on_drawn)

    def _on_drawn(self, _: object) -> str:
        self.refresh()
        self.view.setFocus()
        return ""

    def _on_key(self, number: int, _: list[int]) -> None:
        classes = self._project.classes
        if number <= len(classes):
            name = classes.all[number - 1].name if number else None
            places = self.view.selected_places()
            check = self._dock.workspace.judge(places, name)
            self.view.update_rows(self._table, classes.colours_by_name(), check.judged)
            self._show_outcome(is_at_end=len(check.judged) - 1 in places)
