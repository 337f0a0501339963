"""Tables, plots and legends on show."""

import html
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import pandas as pd
import pyqtgraph
from napari.utils.theme import get_theme
from qtpy.QtCore import QAbstractTableModel, QModelIndex, QSize, Qt
from qtpy.QtWidgets import QAbstractItemView, QFrame, QHeaderView, QTableView, QVBoxLayout, QWidget

from mldcbp.project.jobs import writing
from mldcbp.widgets.common.controls import note, row, stack
from mldcbp.widgets.common.dock import Dock, Panel


class FrameView(QTableView):
    def __init__(self, tip: str, *, stretch_first: bool = False) -> None:
        """Make a table. With `stretch_first`, names take the width that the numbers leave."""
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
        self.horizontalHeader().setMinimumSectionSize(60 if stretch_first else 20)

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


class Plot(pyqtgraph.PlotWidget):
    def __init__(self, dock: Dock, tip: str) -> None:
        super().__init__(enableMenu=False)
        self.setToolTip(tip)
        self.setMinimumHeight(120)
        self._workspace = dock.workspace
        dock.signals.theme_changed.connect(self.follow_theme)
        dock.closing.connect(self._release)
        self.follow_theme()

    def sizeHint(self) -> QSize:
        return QSize(300, self.minimumHeight())  # the dock would scroll to honour a larger one

    def _release(self) -> None:
        """Delete pyqtgraph's own menus, which have no parent to do so."""
        self.plotItem.ctrlMenu.deleteLater()

    def follow_theme(self) -> None:
        theme = get_theme(self._workspace.viewer.theme)
        colour = str(theme.text.as_hex(format="long"))
        self.setBackground(theme.background.as_hex(format="long"))
        for side in ("left", "bottom"):
            self.getAxis(side).setPen(colour)
            self.getAxis(side).setTextPen(colour)
        if self.plotItem.legend is not None:
            self.plotItem.legend.setLabelTextColor(colour)


class Legend(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._bar = QFrame()
        self._bar.setFixedHeight(12)
        self.ends = note(), note()
        self.ends[1].setAlignment(Qt.AlignmentFlag.AlignRight)
        self.setLayout(stack(self._bar, row(*self.ends)))
        self.hide()

    def show_range(self, colours: Sequence[str], left: str, right: str) -> None:
        stops = ", ".join(f"stop:{n / (len(colours) - 1)} {c}" for n, c in enumerate(colours))
        self._bar.setStyleSheet(f"background: qlineargradient(x1:0, y1:0, x2:1, y2:0, {stops})")
        for label, text in zip(self.ends, (left, right), strict=True):
            label.setText(text)
        self.show()


#: It is called with a figure to draw on and `ink`, or with nothing for a figure to save.
Drawing = Callable[..., Any]
_DOTS_PER_INCH = 80


class Canvas(Panel):
    """It draws only while it is seen, since matplotlib takes a second to import."""

    def __init__(self, dock: Any, height: int) -> None:
        super().__init__(dock)
        self._plot: Drawing | None = None
        self._canvas: Any = None
        self.setFixedHeight(height)
        QVBoxLayout(self).setContentsMargins(0, 0, 0, 0)
        dock.signals.theme_changed.connect(self._draw)

    @property
    def figure(self) -> Any:
        return self._canvas and self._canvas.figure

    def showEvent(self, event: Any) -> None:
        self._draw()

    def show_plot(self, plot: Drawing | None) -> None:
        self._plot = plot
        self.setVisible(plot is not None)
        self._draw()

    def save(self, name: str, plot: Drawing) -> None:
        """Ask where to save a plot, and write it as SVG."""
        from mldcbp.results.figures import write_figure

        self.jobs.save_as(name, ".svg", writing(write_figure, plot))

    def _draw(self) -> None:
        if self._plot is None or not self.isVisible():
            return
        from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
        from matplotlib.figure import Figure

        if self._canvas is None:
            inches = self.width() / _DOTS_PER_INCH, self.height() / _DOTS_PER_INCH
            self._canvas = FigureCanvasQTAgg(Figure(inches, dpi=_DOTS_PER_INCH))
            self.layout().addWidget(self._canvas)
        theme = get_theme(self.workspace.viewer.theme)
        self._plot(self.figure, ink=theme.text.as_hex(format="long"))
        self.figure.set_facecolor(theme.background.as_hex(format="long"))
        self._canvas.draw()
