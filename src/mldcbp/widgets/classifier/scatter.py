"""The examples in two dimensions. Clicking one goes to its region."""

from typing import Any

import pyqtgraph
from qtpy.QtWidgets import QVBoxLayout, QWidget

from mldcbp.widgets.common.controls import Choice
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.common.plot import Plot


class ScatterView(QWidget):
    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self._workspace = dock.workspace
        self._project = dock.project
        self._jobs = dock.jobs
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
        self.kind.currentIndexChanged.connect(self.refresh)
        self.points.sigClicked.connect(self._on_click)

    def showEvent(self, event: Any) -> None:
        self.refresh()

    def refresh(self) -> None:
        wanted = self._project.active.examples, self.kind.value
        if self.isVisible() and wanted != self._drawn:
            self._drawn = wanted
            self.points.clear()
            if self._project.active.examples is not None:
                self._jobs.start(
                    "scatter", self._workspace.scatter.steps(self.kind.value), self._draw
                )

    def _draw(self, table: Any) -> None:
        colours = self._project.classes.colours_by_name()
        brushes = [colours.get(name, "grey") for name in table["class"]]
        self.points.setData(table["x"].to_numpy(), table["y"].to_numpy(), brush=brushes)

    def _on_click(self, _: Any, points: Any) -> None:
        self._jobs.start("go", self._workspace.go_to_example.steps(points[0].index()))
