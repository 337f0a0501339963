"""The classes, with their keys, colours and counts, and their levels in each channel."""

from functools import partial
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import (
    QAbstractItemView,
    QColorDialog,
    QHeaderView,
    QMenu,
    QSizePolicy,
    QTableWidget,
    QTableWidgetItem,
)
from superqt.utils import signals_blocked

from mldcbp.classifier.examples import Examples
from mldcbp.project.document import ObjectClass
from mldcbp.results.explaining import class_profiles, heat_colour
from mldcbp.widgets.common.controls import SIZE_TITLES, add_action
from mldcbp.widgets.common.dock import Dock

_KEY, _NAME, _EXAMPLES, _FOUND, _AREA = range(5)
_ROW_HEIGHT = 21


class ClassTable(QTableWidget):
    def __init__(self, dock: Dock) -> None:
        super().__init__(0, 5)
        self._workspace = dock.workspace
        self._project = dock.project
        self._jobs = dock.jobs
        self.setToolTip(
            "Click a class, or press its key, to use it.\n"
            "Double-click its name or its colour to change that.\nRight-click to merge or remove "
            "it."
        )
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setEditTriggers(QAbstractItemView.EditTrigger.DoubleClicked)
        self.setStyleSheet(
            "QHeaderView::section { padding: 0 4px; } QTableView::item { padding: 0 2px; }"
        )
        self.verticalHeader().hide()
        self.verticalHeader().setMinimumSectionSize(_ROW_HEIGHT)
        self.verticalHeader().setDefaultSectionSize(_ROW_HEIGHT)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.horizontalHeader().setSectionResizeMode(_NAME, QHeaderView.ResizeMode.Stretch)
        self.cellClicked.connect(self.choose)
        self.cellDoubleClicked.connect(self._on_double_click)
        self.itemChanged.connect(self._on_rename)

    def choose(self, row: int, column: int = 0) -> None:
        """Choose the class of a row, or for -1 none."""
        with self._jobs.reporting():
            self._workspace.choose_class(self._class_at(row).name if row >= 0 else None)

    def add_class(self) -> None:
        self._workspace.add_class()
        self.choose(len(self._project.task.classes) - 1)
        self.editItem(self.item(self.rowCount() - 1, _NAME))

    def contextMenuEvent(self, event: Any) -> None:
        if (row := self.rowAt(event.pos().y())) >= 0:
            self.menu_of(self._class_at(row)).popup(event.globalPos())

    def menu_of(self, object_class: ObjectClass) -> QMenu:
        """Offer to remove a class, to leave it out of the shares, or to merge it."""
        name = object_class.name
        menu = QMenu(self)
        add_action(menu, f"Remove {name} and its examples", "", partial(self._remove, name))
        if self._project.task.window:
            toggle = partial(
                self._workspace.change_class, name, background=not object_class.background
            )
            add_action(menu, "Background, in no share", "", toggle, checked=object_class.background)
        menu.aboutToHide.connect(menu.deleteLater)
        for other in self._project.task.classes.values():
            if other != name:
                add_action(
                    menu, f"Merge {name} into {other}", "", partial(self._merge, name, other)
                )
        return menu

    def _remove(self, name: str) -> None:
        with self._jobs.reporting():
            self._workspace.remove_class(name)
            self._jobs.say(f"Removed {name} and its examples. Undo brings them back.")

    def _merge(self, name: str, other: str) -> None:
        with self._jobs.reporting():
            self._workspace.merge_classes([name, other], other)

    def refresh(self, *, with_totals: bool = True) -> None:
        """Show the classes. Without totals, the last ones stay while new ones are on their way."""
        project = self._project
        examples = project.task.lesson.counts
        totals = project.task.totals()
        area = next((name for name in SIZE_TITLES if name in totals), "area")
        painting = bool(project.task.window)
        counted = (
            totals[[not object_class.background for object_class in project.task.classes]]
            if len(totals)
            else totals
        )
        with signals_blocked(self):
            if with_totals:
                amount = "Share" if painting else "In image"
                self.setHorizontalHeaderLabels(
                    ["Key", "Class", "Examples", amount, SIZE_TITLES[area]]
                )
            self.setColumnHidden(_EXAMPLES, painting)
            self.setColumnHidden(_FOUND, not project.task.has_model)
            self.setColumnHidden(_AREA, not (painting and project.task.has_model))
            if project.chosen_class is None:
                self.setCurrentCell(-1, -1)
                self.clearSelection()
            self.setRowCount(len(project.task.classes))
            for row, object_class in enumerate(project.task.classes):
                total = totals.loc[object_class.name]
                has_share = area in total and not object_class.background
                share = (
                    f"{total[area] / (counted[area].sum() or 1):.0%}"
                    if has_share
                    else "left out" * object_class.background
                )
                key = self._put(row, _KEY, str(row + 1) if row < 9 else "")
                key.setData(Qt.ItemDataRole.DecorationRole, QColor(object_class.colour))
                self._put(row, _NAME, object_class.name)
                self._put(row, _EXAMPLES, str(examples[object_class.value]))
                if with_totals:
                    self._put(row, _FOUND, f"{total['count']:,.0f}" if "count" in total else share)
                    self._put(row, _AREA, _rounded(total[area]) if area in total else "")
                if object_class == project.chosen_class and self.currentRow() != row:
                    self.selectRow(row)
        rows = min(max(self.rowCount(), 2), 8)
        self.setFixedHeight(self.horizontalHeader().sizeHint().height() + rows * _ROW_HEIGHT + 4)

    def _class_at(self, row: int) -> ObjectClass:
        return list(self._project.task.classes)[row]

    def _put(self, row: int, column: int, text: str) -> QTableWidgetItem:
        """Fill a cell. Items are reused, so that a name that is being typed survives a refresh."""
        if (item := self.item(row, column)) is None:
            item = QTableWidgetItem()
            if column != _NAME:
                item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsEditable)
                item.setTextAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
            self.setItem(row, column, item)
        item.setText(text)
        return item

    def _on_rename(self, item: QTableWidgetItem) -> None:
        with self._jobs.reporting():
            self._workspace.rename_class(self._class_at(item.row()).name, item.text())
        self.refresh()

    def _on_double_click(self, row: int, column: int) -> None:
        object_class = self._class_at(row)
        if column != _KEY:
            return
        if (colour := QColorDialog.getColor(QColor(object_class.colour), self)).isValid():
            self._workspace.change_class(object_class.name, colour=colour.name())


class HeatMap(QTableWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setToolTip(
            "The mean of each channel in your examples.\nRed is above the other classes, and blue "
            "below. Those that differ most come first."
        )
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.setSelectionMode(QTableWidget.SelectionMode.NoSelection)
        self.setStyleSheet(
            "QHeaderView::section { padding: 0 2px; } QTableView::item { padding: 0; }"
        )
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)
        self.setMinimumHeight(40)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.horizontalHeader().setTextElideMode(Qt.TextElideMode.ElideRight)
        self.verticalHeader().setMinimumSectionSize(16)
        self.verticalHeader().setDefaultSectionSize(18)
        self._examples: Examples | None = None

    def show_examples(self, examples: Examples | None) -> None:
        """Show the examples' means, or hide."""
        self.setVisible(examples is not None)
        if examples is None or examples is self._examples:
            return
        self._examples = examples
        means, scores = class_profiles(examples)
        self.setRowCount(len(means))
        self.setColumnCount(means.shape[1])
        self.setVerticalHeaderLabels(list(means.index))
        self.setHorizontalHeaderLabels(list(map(str, means.columns)))
        for line, (values, shades) in enumerate(zip(means.values, scores.values, strict=True)):
            for place, (mean, score) in enumerate(zip(values, shades, strict=True)):
                item = QTableWidgetItem(f"{mean:.0f}" if abs(mean) >= 10 else f"{mean:.2g}")
                *colour, opacity = heat_colour(score)
                item.setBackground(QColor(*colour, int(255 * opacity)))
                item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
                self.setItem(line, place, item)


def _rounded(area: float) -> str:
    return f"{area:,.0f}" if area >= 100 else f"{area:.3g}"
