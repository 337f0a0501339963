"""Looking predictions over: the gallery that corrects them, the maps, and the blind spot check."""

from html import escape
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtCore import Qt
from superqt.utils import signals_blocked

from mldcbp.core.columns import KEY
from mldcbp.project import review
from mldcbp.project.document import Classes
from mldcbp.results.checks import DEFAULT_SIZE, SpotCheck
from mldcbp.results.table import Results
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, Choice, note, row, spin_box
from mldcbp.widgets.common.dock import Panel
from mldcbp.widgets.common.pictures import Gallery, WidthChoice


def describe_keys(classes: Classes) -> str:
    return ", ".join(
        f"{key} {object_class.name}" for key, object_class in enumerate(classes.all[:9], 1)
    )


class GalleryPage(Panel):
    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.which = Choice(
            "Which ones to show. A click on the confusion matrix adds a choice.", [("All", None)]
        )
        self.order = Choice(
            "Their order.",
            [("Unsure first", 1), ("Sure first", -1), ("By image", 0)],
        )
        self.view = Gallery()
        self._keys = note()
        self.fill(
            row(self.which, self.order, WidthChoice(dock)), self.view, self._keys, stretch=self.view
        )
        self.table = pd.DataFrame()
        self._thumbnail = None
        #: How many places were in view, or above it, when a key was last pressed.
        self._reviewed = 0
        self._look = dock.project.look
        self._cell: tuple[str, str | None] | None = None
        for choice in (self.which, self.order):
            choice.currentIndexChanged.connect(self._arrange)
        self.view.keyed.connect(self._on_key)
        self.view.opened.connect(self._on_open)

    def show_table(self, table: pd.DataFrame, thumbnail: Any) -> None:
        """Sort anew. What was in view at the last correction keeps its place, or it would jump."""
        same_objects = table.filter(KEY).equals(self.table.filter(KEY))
        self.table = table
        self._offer(self.which.value)
        self._keys.setText(
            f"A key corrects: {describe_keys(self.project.task.classes)}. Double-click to go there."
        )
        if not same_objects or self._look != self.project.look:
            self._thumbnail = thumbnail
            self._look = self.project.look
            self._reviewed = 0
        if same_objects and self._reviewed:
            kept = self.view.rows[: self._reviewed]
            rows = self._sorted_rows()
            self.view.reorder(np.concatenate([kept, rows[~np.isin(rows, kept)]]))
            self.view.update_rows(table, self.project.task.classes.colours_by_name())
        else:
            self._arrange()

    def show_held_out(self, actual: str, predicted: str | None) -> None:
        self._cell = actual, predicted
        self._offer(self._cell)
        self._arrange()

    def _offer(self, chosen: object) -> None:
        options: list[tuple[str, Any]] = [("All", None)]
        options += [
            (f"Predicted {object_class.name}", object_class.name)
            for object_class in self.project.task.classes
        ]
        options += [("Your examples", ["annotated"]), ("Unlike any example", ["unfamiliar"])]
        if self._cell:
            actual, predicted = self._cell
            options.append(
                (
                    f"Examples of {actual}" + (f" taken for {predicted}" if predicted else ""),
                    self._cell,
                )
            )
        self.which.offer(options, chosen)

    def _arrange(self) -> None:
        self._reviewed = 0
        if self._thumbnail is not None:
            colours = self.project.task.classes.colours_by_name()
            self.view.show_rows(self.table, self._thumbnail, colours, self._sorted_rows())

    def _sorted_rows(self) -> np.ndarray:
        table = self.table
        which = self.which.value
        if isinstance(which, tuple):
            rows = review.held_out_rows(self.project.task, table, *which)
        elif isinstance(which, list):
            rows = np.flatnonzero(table[which[0]].fillna("").astype(bool))
        else:
            rows = np.flatnonzero(
                table["predicted"].notna() if which is None else table["predicted"] == which
            )
        order = np.argsort(
            self.order.value * table["confidence"].to_numpy(float)[rows], kind="stable"
        )
        return rows[order]

    def _on_key(self, number: int, rows: list[int]) -> None:
        if number <= len(self.project.task.classes):
            name = self.project.task.classes.all[number - 1].name if number else None
            self._reviewed = max(self._reviewed, self.view.last_visible_place() + 1)
            self.table.loc[self.table.index[rows], "annotated"] = name or ""
            self.view.update_rows(self.table, self.project.task.classes.colours_by_name())
            self.jobs.start(
                f"correct {rows}", self.workspace.correct.steps(self.table.iloc[rows], name)
            )

    def _on_open(self, number: int) -> None:
        self.dock.go_to(self.table, number)


class MapsPage(Panel):
    """A contact sheet, on which a field that went wrong stands out."""

    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.view = Gallery(least_side=130)
        about = note(
            "The least certain maps come first, but the model can be sure and wrong, so look at "
            "all. Double-click one that looks wrong, and paint on it."
        )
        self._legend = note()
        self._legend.setTextFormat(Qt.TextFormat.RichText)
        self.fill(about, self.view, self._legend, stretch=self.view)
        self.table = pd.DataFrame()
        self.view.opened.connect(self._on_open)

    def show_results(self, results: Results) -> None:
        task = self.project.task
        self.table, thumbnail = review.contact_sheet(task, results, self.project.look)
        names = self.table["file"].map(lambda file: PurePosixPath(file).stem)
        if self.table["file"].duplicated().any():
            names = self.table["plane"].astype(str) + " of " + names
        self.view.show_rows(self.table.assign(caption=names), thumbnail, {})
        swatch = '<span style="color: {}">■</span>&nbsp;{}'
        self._legend.setText(
            " ".join(swatch.format(c.colour, escape(c.name)) for c in task.classes)
        )

    def _on_open(self, number: int) -> None:
        self.dock.go_to(self.table, number)


_ABOUT = (
    "When the model is final, draw a random sample and say what each one really is. You will "
    "not see the predictions, and your answers are not trained on."
)
_OUTDATED = (
    "The predictions, or which objects count, have changed since this sample was drawn. "
    "Draw a new one to check them."
)


class SpotCheckPage(Panel):
    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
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
        parts = (
            row(self.draw_button, self.count),
            self.by_condition,
            self._about,
            self.view,
            self.outcome,
        )
        self.fill(*parts, stretch=self.view)
        self._results: Results | None = None
        self._rows = pd.DataFrame()
        self._thumbnail: Any = None
        self._sample: object = None
        self.view.keyed.connect(self._on_key)
        dock.signals.changed.connect(self._on_project)

    def _on_project(self) -> None:
        """Follow the console, and Undo."""
        check = self.project.task.spot_check
        if (check and (check.objects, check.judged)) != self._sample:
            self.refresh()

    def show_results(self, results: Results) -> None:
        self._results = results
        self._rows = pd.DataFrame()
        self.by_condition.setVisible(bool(self.project.task.reference) and results.kind != "maps")
        self.refresh()

    def refresh(self) -> None:
        task = self.project.task
        if self._results is None:
            return
        drawn = task.spot_check
        self._sample = drawn and (drawn.objects, drawn.judged)
        check = task.spot_check_of(self._results)
        self.outcome.setVisible(check is not None)
        if check is None:
            self._about.setText(_OUTDATED if drawn else _ABOUT)
            self.view.show_rows(self._rows, None, {}, [], [])
            return
        if not (rows := check.sample(self._results.rows)).equals(self._rows):
            self._rows = rows
            self._thumbnail = review.thumbnails(task, rows, self.project.look)
        self._about.setText(f"Press a key for each: {describe_keys(task.classes)}. Space skips.")
        colours = task.classes.colours_by_name()
        self.view.show_rows(rows, self._thumbnail, colours, judged=check.judged)
        self._show_outcome(check)

    def _show_outcome(self, check: SpotCheck, *, is_at_end: bool = False) -> None:
        """Show the result only at the end: running figures would give the predictions away."""
        if not (check.judged[-1] or (is_at_end and check.checked)):
            count = f"You have judged {check.checked} of {len(check.judged)}."
            self.outcome.setText(f"{count} The last one brings the result.")
            return
        right = check.accuracy()
        shares = check.shares().dropna()
        lines = []
        for name, raw, corrected, low, high, *size in shares.itertuples(False):
            lines += [f"{name}: {corrected:.0%} ({low:.0%} to {high:.0%}); uncorrected {raw:.0%}"]
            if size:
                title = controls.SIZE_TITLES[shares.columns[-3]]
                lines += ["    {}: {:,.0f} ({:,.0f} to {:,.0f})".format(title, *size)]
        first = f"{right.value:.0%} right (95% interval {right.low:.0%} to {right.high:.0%})."
        skipped = f" The {check.skipped} that you skipped widen it." if check.skipped else ""
        self.outcome.setText("\n".join([f"{first}{skipped} Corrected shares:", *lines]))

    def _draw(self) -> None:
        check = self.project.task.spot_check
        if not (check and check.checked) or controls.confirm(
            self, "Discard the judgements of the last sample?"
        ):
            evenly = self.by_condition.isChecked() and not self.by_condition.isHidden()
            steps = self.workspace.start_spot_check.steps(self.count.value(), by_condition=evenly)
            self.jobs.start("draw", steps, self._on_drawn)

    def _on_drawn(self, _: object) -> str:
        self.refresh()
        self.view.setFocus()
        return ""

    def _on_key(self, number: int, _: list[int]) -> None:
        classes = self.project.task.classes
        if number <= len(classes):
            name = classes.all[number - 1].name if number else None
            places = self.view.selected_places()
            with signals_blocked(self.dock.signals):  # the gallery keeps its place
                check = self.workspace.judge(places, name)
            self._sample = check.objects, check.judged
            self.view.update_rows(self._rows, classes.colours_by_name(), check.judged)
            self._show_outcome(check, is_at_end=len(check.judged) - 1 in places)
