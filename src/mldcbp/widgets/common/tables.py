"""A DataFrame on show, however many rows it has."""

import html
from numbers import Integral
from typing import Any

import pandas as pd
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QTableView


class FrameView(QTableView):
    def __init__(self, tip: str, *, stretch_first: bool = False) -> None:
        """With `stretch_first`, the names take the width that the numbers leave."""
        super().__init__()
        self._stretch_first = stretch_first
        self.setToolTip(tip)
        self._model = _FrameModel(self)
        self.setModel(self._model)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setWordWrap(False)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(20)
        self.horizontalHeader().setStretchLastSection(not stretch_first)
        self.horizontalHeader().setResizeContentsPrecision(50)
        self.horizontalHeader().setMaximumSectionSize(190)

    @property
    def frame(self) -> pd.DataFrame:
        return self._model.frame

    def show_frame(self, frame: pd.DataFrame) -> None:
        self._model.beginResetModel()
        self._model.frame = frame
        self._model.endResetModel()
        self.resizeColumnsToContents()
        if self._stretch_first and len(frame.columns):
            self.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)

    def selected_rows(self) -> list[int]:
        return [index.row() for index in self.selectionModel().selectedRows()]


class _FrameModel(QAbstractTableModel):
    frame = pd.DataFrame()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.frame)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.frame.columns)

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        value = self.frame.iat[index.row(), index.column()]
        if role == Qt.ItemDataRole.ToolTipRole and isinstance(value, str) and value:
            return f"<p>{html.escape(value)}</p>"
        if role != Qt.ItemDataRole.DisplayRole or pd.isna(value):
            return None
        if isinstance(value, float):
            return f"{value:.3g}" if abs(value) < 999 else f"{value:,.0f}"
        is_amount = isinstance(value, Integral) and self.frame.columns[index.column()] != "label"
        return f"{value:,}" if is_amount else str(value)

    def headerData(
        self, section: int, orientation: Any, role: int = Qt.ItemDataRole.DisplayRole
    ) -> Any:
        wanted = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return str(self.frame.columns[section]) if wanted else None
