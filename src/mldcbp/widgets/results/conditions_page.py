"""Giving each group its condition, and seeing whether the conditions differ."""

from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QTableWidget, QTableWidgetItem
from superqt.utils import signals_blocked

from mldcbp.core.messages import Refusal
from mldcbp.io.tables import write_table
from mldcbp.project.jobs import writing
from mldcbp.results.conditions import describe_difference, describe_intervals, replicates
from mldcbp.results.shares import describe_strata
from mldcbp.results.table import Results
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, Choice, note, row
from mldcbp.widgets.common.dock import Panel
from mldcbp.widgets.common.views import Canvas, FrameView

_INVITATION = (
    "Open a plate map, or type a condition beside each group. A group is one replicate, such as a "
    "well or an animal."
)


class ConditionsPage(Panel):
    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.subject = Choice("What is compared.")
        self.reference = Choice("The condition that the others are compared with.")
        self.canvas = Canvas(dock, 190)
        self.remark = note(_INVITATION)
        self.view = FrameView(
            "The 95% interval and p allow for the number of conditions.", stretch_first=True
        )
        self.groups = QTableWidget(0, 2)
        self.groups.setToolTip("Click beside a group and type its condition.")
        self.groups.setHorizontalHeaderLabels(["Group", "Condition"])
        self.groups.horizontalHeader().setStretchLastSection(True)
        self.groups.verticalHeader().hide()
        self.groups.verticalHeader().setDefaultSectionSize(20)
        self.map_button = Button(
            "Open plate map…",
            "A CSV file of wells and conditions, as a table or a grid.",
            self._open,
        )
        self.save_button = Button("Save CSV…", "Save every class's differences.", self._save)
        self.figure_button = Button(
            "Save plot…", "Save it for every class, as SVG.", self._save_plot
        )
        buttons = row(self.map_button, self.save_button, self.figure_button)
        parts = self.subject, self.reference, self.canvas, self.view, self.remark, self.groups
        self.fill(*parts, buttons, stretch=self.groups)
        self._results: Results | None = None
        self._values = self.comparison = pd.DataFrame()
        self.groups.itemChanged.connect(self._on_typed)
        self.subject.currentIndexChanged.connect(self.refresh)
        self.reference.currentIndexChanged.connect(self._on_reference)

    def showEvent(self, event: Any) -> None:
        self.refresh()

    def show_results(self, results: Results) -> None:
        self._results = results
        self.refresh()

    def refresh(self) -> None:
        if self._results is None or not self.isVisible():
            return
        self._show_groups()
        try:
            self._compare()
        except Refusal as error:
            self.comparison = pd.DataFrame()
            self.remark.setText(str(error) if self.project.task.reference else _INVITATION)
            self.canvas.show_plot(None)
        has_results = not self.comparison.empty
        for part in (self.subject, self.reference, self.view):
            part.setVisible(has_results)
        for button in (self.save_button, self.figure_button):
            button.set_disabled_reason("" if has_results else "Waiting for two conditions.")
        self.remark.setVisible(bool(self.remark.text()))

    def _compare(self) -> None:
        summary = self.dock.results.shares.summary
        reference = self.project.task.reference
        shares = replicates(summary)
        panels = list(dict.fromkeys(shares["class"] + describe_strata(shares)))
        options = [(f"Share of {panel}", ("share", panel)) for panel in panels]
        if "per_mm2" in summary and summary["per_mm2"].notna().any():
            options += [(f"{panel} per mm²", ("per_mm2", panel)) for panel in panels]
        self.subject.offer(options, self.subject.value)
        self.reference.offer([(f"against {n}", n) for n in shares["condition"].unique()], reference)
        of, panel = self.subject.value or ("share", "")
        self.comparison = self.project.task.compare(self._results, reference, of)
        self._values = shares if of == "share" else replicates(summary, of)
        values, rows = (
            part[part["class"] + describe_strata(part) == panel]
            for part in (self._values, self.comparison)
        )
        self.canvas.show_plot(self._plot(values, rows))
        self.view.show_frame(_readable(rows, of))
        self.view.setFixedHeight(34 + 20 * min(len(rows), 4))
        self.remark.setText(next(filter(None, rows["note"]), describe_intervals(self.comparison)))

    def _plot(self, values: pd.DataFrame, rows: pd.DataFrame) -> Any:
        from mldcbp.results.figures import plot_conditions  # loads matplotlib

        colours = self.project.task.classes.colours_by_name()
        of, _ = self.subject.value
        return partial(plot_conditions, values, rows, colours, of=of)

    def _show_groups(self) -> None:
        """List the groups. Cells are changed in place, so one that is being typed in stays so."""
        document = self.project.document
        groups = {}
        for image in self.project.task.images.values():
            group, condition = document.replicate_of(image)
            groups[group or document.entries[image].name] = condition
        with signals_blocked(self.groups):
            self.groups.setRowCount(len(groups))
            for number, texts in enumerate(groups.items()):
                for place, text in enumerate(texts):
                    if (item := self.groups.item(number, place)) is None or item.text() != text:
                        self.groups.setItem(number, place, QTableWidgetItem(text))
                self.groups.item(number, 0).setFlags(Qt.ItemFlag.ItemIsEnabled)
        self.groups.resizeColumnToContents(0)

    def _on_typed(self, item: QTableWidgetItem) -> None:
        """Give a typed condition to all the rows that are selected."""
        numbers = {item.row(), *(other.row() for other in self.groups.selectedItems())}
        with self.jobs.reporting(), self.project.step():
            for number in sorted(numbers):
                self.workspace.set_condition(self.groups.item(number, 0).text(), item.text())

    def _on_reference(self) -> None:
        self.project.edit(replace(self.project.document, reference=self.reference.value))
        self.refresh()

    def _open(self) -> None:
        if path := controls.ask_to_open(self, "Open a plate map", "*.csv *.tsv *.txt"):
            with self.jobs.reporting():
                self.jobs.say(self.workspace.open_plate_map(path))

    def _save(self) -> None:
        self.jobs.save_as("differences", ".csv", writing(write_table, self.comparison.copy))

    def _save_plot(self) -> None:
        self.canvas.save("conditions", self._plot(self._values, self.comparison))


def _readable(rows: pd.DataFrame, of: str) -> pd.DataFrame:
    def differences(*columns: str) -> list[str]:
        scale = 100 if of == "share" else 1
        return [describe_difference(*values, scale=scale) for values in rows[[*columns]].values]

    title = "Difference in points" if of == "share" else "Difference per mm²"
    shown = {"Condition": rows["condition"]}
    if "corrected" in rows:  # there is room for only one interval
        shown["Uncorrected"] = differences("difference")
        shown["Corrected"] = differences("corrected", "corrected_low", "corrected_high")
    else:
        shown[title] = differences("difference", "low", "high")
        shown["p"] = rows["p_adjusted"]
    return pd.DataFrame(shown)
