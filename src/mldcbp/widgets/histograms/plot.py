"""Histograms drawn over each other. Clicking one chooses a bin."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyqtgraph
from qtpy.QtCore import Signal

from mldcbp.layers.code_layers import HIGHLIGHT
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.common.plot import Plot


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
        """Each has a name, a colour, and the share of each bin."""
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
        """Bins are narrower than a screen pixel, so take the tallest of those near the click."""
        view = self.getViewBox()
        if not self.curves.size or not view.sceneBoundingRect().contains(event.scenePos()):
            return
        at = view.mapSceneToView(event.scenePos()).x()
        reach = 2 * view.viewPixelSize()[0]
        near = np.flatnonzero(abs(np.arange(self.curves.shape[1]) - at) <= max(reach, 0.5))
        if len(near):
            self.chosen.emit(int(near[self.curves[:, near].max(axis=0).argmax()]))
