"""The classes, with their keys, colours and counts."""

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import (
    QAbstractItemView,
    QColorDialog,
    QHeaderView,
    QTableWidget,
    QTableWidgetItem,
)
from superqt.utils import signals_blocked

from mldcbp.layers import annotating, reviewing
from mldcbp.layers.classes import TextureClass
from mldcbp.layers.snapshot import Kind
from mldcbp.layers.state import State
from mldcbp.widgets.common.jobs import JobBar

_KEY, _NAME, _EXAMPLES, _FOUND, _AREA = range(5)
_ROW_HEIGHT = 21


class ClassTable(QTableWidget):
    def __init__(self, state: State, jobs: JobBar) -> None:
        super().__init__(0, 5)
        self._state, self._jobs = state, jobs
        self.setToolTip(
            "Click a class, or press its key, to use it.\n"
            "Double-click its name or its colour to change that."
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
        with self._jobs.reporting():
            annotating.choose_class(self._state, self._class_at(row))

    def add_class(self) -> None:
        self._state.classes.add()
        self._state.restyle()
        self.choose(len(self._state.classes) - 1)
        self.editItem(self.item(self.rowCount() - 1, _NAME))

    def refresh(self) -> None:
        state = self._state
        examples, totals = state.example_counts(), reviewing.summary(state)
        area, unit = ("area_um2", "µm²") if "area_um2" in totals else ("area", "px")
        painting = state.current is not None and state.current.kind is Kind.STROKES
        with signals_blocked(self):
            self.setHorizontalHeaderLabels(
                ["Key", "Class", "Examples", "Share" if painting else "Found", f"Area, {unit}"]
            )
            self.setColumnHidden(_EXAMPLES, painting)
            self.setRowCount(len(state.classes))
            for row, kind in enumerate(state.classes):
                found = totals.loc[kind.name]
                share = (
                    f"{found['area'] / max(totals['area'].sum(), 1):.0%}" if "area" in found else ""
                )
                key = self._put(row, _KEY, str(row + 1) if row < 9 else "")
                key.setData(Qt.ItemDataRole.DecorationRole, QColor(kind.colour))
                self._put(row, _NAME, kind.name)
                self._put(row, _EXAMPLES, str(examples[kind.value]))
                self._put(row, _FOUND, f"{found['count']:,.0f}" if "count" in found else share)
                self._put(row, _AREA, f"{found[area]:,.0f}" if area in found else "")
                if kind is state.classes.current and self.currentRow() != row:
                    self.selectRow(row)
        rows = min(max(self.rowCount(), 2), 5)
        self.setFixedHeight(self.horizontalHeader().sizeHint().height() + rows * _ROW_HEIGHT + 4)

    def _class_at(self, row: int) -> TextureClass:
        return list(self._state.classes)[row]

    def _put(self, row: int, column: int, text: str) -> QTableWidgetItem:
        """Items are reused, so that a name that is being typed survives a refresh."""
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
            annotating.rename_class(self._state, self._class_at(item.row()), item.text())
        self.refresh()

    def _on_double_click(self, row: int, column: int) -> None:
        kind = self._class_at(row)
        if (
            column == _KEY
            and (colour := QColorDialog.getColor(QColor(kind.colour), self)).isValid()
        ):
            kind.colour = colour.name()
            self._state.restyle()
