"""Histograms drawn over each other, as bins or as patterns. A click chooses one."""

import html
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyqtgraph
from qtpy.QtCore import QRect, QRectF, Qt, Signal
from qtpy.QtGui import QColor, QPainter
from qtpy.QtSvg import QSvgGenerator
from qtpy.QtWidgets import QStackedWidget, QWidget

from mldcbp.core.atomic import replacing
from mldcbp.features.patterns import bins_of_pattern, fold
from mldcbp.layers.code_layers import HIGHLIGHT
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, Choice, row, scrolling, stack
from mldcbp.widgets.common.dock import Dock, Panel
from mldcbp.widgets.common.pictures import to_qimage
from mldcbp.widgets.common.settings import scale_choice
from mldcbp.widgets.common.views import Plot


class HistogramPlot(Plot):
    chosen = Signal(int)

    def __init__(self, dock: Dock) -> None:
        super().__init__(
            dock, "Click a bin to light up its pixels. Scroll to zoom, and drag to pan."
        )
        self.setMinimumHeight(170)
        self.setMouseEnabled(y=False)
        self.getViewBox().setAutoVisible(y=True)
        self.setLabel("left", "% of codes")
        self.getAxis("left").enableAutoSIPrefix(False)
        self.setLabel("bottom", "bin")
        self.addLegend(
            offset=(-5, 2), labelTextSize="8pt", verSpacing=-6, brush=(128, 128, 128, 70)
        )
        self.follow_theme()
        self._marker = pyqtgraph.InfiniteLine(pen=pyqtgraph.mkPen(HIGHLIGHT, dash=(2, 3)))
        self.curves = np.empty((0, 0))
        self.scene().sigMouseClicked.connect(self._on_click)

    def show_curves(self, curves: Sequence[tuple[str, str, np.ndarray]]) -> None:
        """Plot curves, each of which has a name, a colour, and the share of each bin."""
        self.clear()
        self.curves = np.array([shares for *_, shares in curves])
        for name, colour, shares in curves:
            edges = np.arange(len(shares) + 1) - 0.5
            self.plot(edges, 100 * shares, stepMode="center", pen=colour, name=html.escape(name))

    def mark(self, column: int) -> None:
        self._marker.setValue(column)
        if self._marker not in self.plotItem.items:
            self.addItem(self._marker, ignoreBounds=True)

    def _on_click(self, event: Any) -> None:
        """Choose the tallest bin near the click, since bins are narrower than a screen pixel."""
        view = self.getViewBox()
        if not self.curves.size or not view.sceneBoundingRect().contains(event.scenePos()):
            return
        at = view.mapSceneToView(event.scenePos()).x()
        reach = 2 * view.viewPixelSize()[0]
        near = np.flatnonzero(abs(np.arange(self.curves.shape[1]) - at) <= max(reach, 0.5))
        if len(near):
            self.chosen.emit(int(near[self.curves[:, near].max(axis=0).argmax()]))


#: A name, a colour, and the share of each bin.
Curve = tuple[str, str, np.ndarray]

_MOST_ROWS, _ROW, _PICTURE, _LINE = 24, 46, 42, 18
#: The height of the caption and the key.
_KEY = 2 * _LINE + 2
_ROOM_FOR_TEXT = 100


class PatternChart(QWidget):
    #: With the number of a pattern.
    chosen = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.setToolTip(
            "Each picture is what that pattern looks like here. Click it to light it up."
        )
        self.pictures: Mapping[int, np.ndarray] = {}
        self.caption = ""
        #: The patterns from top to bottom, and each curve's share of every pattern.
        self.order: list[int] = []
        self.shares = np.empty((0, 0))
        self._curves: Sequence[Curve] = ()

    def show_curves(self, curves: Sequence[Curve], *, by_difference: bool) -> None:
        self._curves = curves
        self.shares = fold(np.reshape([shares for *_, shares in curves], (-1, 1024)))
        self.order = rank_patterns(self.shares, by_difference=by_difference)[:_MOST_ROWS]
        self.setMinimumHeight(_KEY + _ROW * len(self.order))
        self.update()

    def mouseReleaseEvent(self, event: Any) -> None:
        if 0 <= (number := int(event.position().y() - _KEY) // _ROW) < len(self.order):
            self.chosen.emit(self.order[number])

    def paintEvent(self, event: Any) -> None:
        with QPainter(self) as painter:
            self.draw(painter)

    def draw(self, painter: QPainter) -> None:
        left = 0.0
        middle = Qt.AlignmentFlag.AlignVCenter
        painter.drawText(
            QRectF(0, 0, self.width(), _LINE), middle, self.caption if self._curves else ""
        )
        for name, colour, _ in self._curves:
            painter.fillRect(QRectF(left, _LINE + 4, 10, 10), QColor(colour))
            painter.drawText(QRectF(left + 14, _LINE, self.width(), _LINE), middle, name)
            left += 24 + painter.fontMetrics().horizontalAdvance(name)
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        start = _PICTURE + 6
        thickness = min(_PICTURE / max(len(self._curves), 1), 16)
        unit = (self.width() - start - _ROOM_FOR_TEXT) / max(
            self.shares[:, self.order].max(initial=0), 1e-9
        )
        for place, pattern in enumerate(self.order):
            top = _KEY + place * _ROW
            shares = self.shares[:, pattern]
            if (picture := self.pictures.get(pattern)) is not None:
                painter.drawImage(QRectF(0, top, _PICTURE, _PICTURE), to_qimage(picture))
            top += round((_PICTURE - thickness * len(shares)) / 2)
            for number, ((_, colour, _), share) in enumerate(
                zip(self._curves, shares, strict=True)
            ):
                bar = QRectF(start, top + number * thickness, share * unit, thickness - 1)
                painter.fillRect(bar, QColor(colour))
                if len(shares) <= 3:
                    text = f"{share:.1%}" + _describe_ratio(shares, number)
                    painter.drawText(
                        QRectF(bar.right() + 4, bar.top(), 200, thickness), middle, text
                    )


def rank_patterns(shares: np.ndarray, *, by_difference: bool) -> list[int]:
    """Rank patterns by their share; or by turns, by each curve's excess over the others."""
    if not by_difference or len(shares) < 2:
        totals = shares.sum(axis=0)
        return [int(n) for n in np.argsort(-totals, kind="stable") if totals[n]]
    excess = np.sqrt(shares) - np.sqrt(shares).mean(axis=0)
    turns = np.argsort(-excess, axis=1, kind="stable").T.ravel()
    return [n for n in dict.fromkeys(turns.tolist()) if shares[:, n].any()]


def _describe_ratio(shares: np.ndarray, number: int) -> str:
    is_larger = len(shares) == 2 and shares[number] > 1.05 * shares[1 - number] > 0
    return f", {shares[number] / shares[1 - number]:.1f}×" if is_larger else ""


COMMONEST, DIFFERING, BINS = "Common patterns", "Differing patterns", "All bins"


class HistogramViews(Panel):
    #: With the bins that were clicked.
    chosen = Signal(list)

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        tip = "Patterns are codes without their direction, counted where they stand out from noise."
        self.kind = Choice(tip, [(name, name) for name in (COMMONEST, DIFFERING, BINS)])
        self.scale = scale_choice()
        self.save_button = Button("Save plot…", "Save this plot as SVG.", self._save)
        self.chart = PatternChart()
        self.plot = HistogramPlot(dock)
        self._stack = QStackedWidget()
        self._stack.setMinimumHeight(190)
        self._stack.addWidget(scrolling(self.chart))
        self._stack.addWidget(self.plot)
        choices = row(self.kind, self.scale, self.save_button)
        choices.setStretch(0, 5)
        choices.setStretch(1, 3)
        self.setLayout(stack(choices, self._stack, stretch=self._stack))
        self.chart.chosen.connect(self._on_pattern)
        self.plot.chosen.connect(self._on_bin)

    @property
    def shows_patterns(self) -> bool:
        return bool(self.kind.value != BINS)

    def show_curves(self, curves: Sequence[Curve]) -> None:
        self._stack.setCurrentIndex(not self.shows_patterns)
        self.save_button.set_disabled_reason("" if curves else "Waiting for a histogram.")
        if self.shows_patterns:
            self.chart.caption = f"Share of the codes above noise, at scale {self.scale.value}"
            self.chart.show_curves(curves, by_difference=self.kind.value == DIFFERING)
        else:
            self.plot.show_curves(curves)

    def write_svg(self, path: Path) -> None:
        view = self.chart if self.shows_patterns else self.plot
        with replacing(path, overwrite=True) as draft:
            page = QSvgGenerator()
            page.setFileName(str(draft))
            page.setSize(view.size())
            page.setViewBox(QRect(0, 0, view.width(), view.height()))
            page.setResolution(view.logicalDpiX())
            with QPainter(page) as painter:
                painter.setFont(view.font())
                (self.chart.draw if self.shows_patterns else self.plot.render)(painter)
            del painter, page  # which closes the file

    def _on_pattern(self, pattern: int) -> None:
        self.chosen.emit(bins_of_pattern(pattern))

    def _on_bin(self, column: int) -> None:
        self.plot.mark(column)
        self.chosen.emit([column])

    def _save(self) -> None:
        if path := controls.ask_to_save(self, "Save the plot", "histogram", ".svg"):
            with self.jobs.reporting():
                self.write_svg(path)
                self.jobs.say(f"Saved {path.name}.")
