"""The examples in two dimensions. Clicking one goes to its region."""

from typing import Any

import pyqtgraph
from qtpy.QtWidgets import QVBoxLayout, QWidget

from mldcbp.layers import reviewing
from mldcbp.widgets.common.controls import Choice
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.common.plot import Plot


class ScatterView(QWidget):
    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self._state, self._jobs = dock.state, dock.jobs
        self.kind = Choice(
            "LDA is fitted to these very examples, so it separates them better than new ones.",
            [
                ("PCA: where the examples differ most", "pca"),
                ("LDA: where the classes differ most", "lda"),
            ],
        )
        self.plot = Plot(
            dock, "After training, each point is an example. Click one to see its region."
        )
        self.points = pyqtgraph.ScatterPlotItem(size=9, pen=None)
        self.plot.addItem(self.points)
        for side in ("left", "bottom"):
            self.plot.getAxis(side).setStyle(showValues=False)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 2, 0, 0)
        layout.addWidget(self.kind)
        layout.addWidget(self.plot)
        self._drawn: tuple[Any, str] = None, ""
        self._origins: list[Any] = []
        self.kind.currentIndexChanged.connect(self.refresh)
        self.points.sigClicked.connect(self._on_click)

    def showEvent(self, event: Any) -> None:
        self.refresh()

    def refresh(self) -> None:
        wanted = self._state.training, self.kind.value
        if self.isVisible() and wanted != self._drawn:
            self._drawn = wanted
            self.points.clear()
            if self._state.training is not None:
                self._jobs.start(
                    "scatter", reviewing.scatter(self._state, self.kind.value), self._draw
                )

    def _draw(self, table: Any) -> None:
        colours = {kind.name: kind.colour for kind in self._state.classes}
        self._origins = table["origin"].tolist()
        brushes = [colours.get(name, "grey") for name in table["class"]]
        self.points.setData(table["x"].to_numpy(), table["y"].to_numpy(), brush=brushes)

    def _on_click(self, _: Any, points: Any) -> None:
        with self._jobs.reporting():
            reviewing.go_to_example(self._state, self._origins[points[0].index()])
