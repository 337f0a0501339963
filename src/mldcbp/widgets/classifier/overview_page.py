"""A plot of the folder's cells by their looks, from which a lasso picks some to name."""

from typing import Any

import numpy as np
import pandas as pd
import pyqtgraph
from qtpy.QtCore import Qt
from skimage.measure import points_in_poly

from mldcbp.project import review
from mldcbp.widgets.common.controls import Choice, note
from mldcbp.widgets.common.dock import Panel
from mldcbp.widgets.common.pictures import Answers, Gallery
from mldcbp.widgets.common.views import Plot

_NAMED_MARKERS, _HIGHEST = 5, 10


class OverviewPage(Panel):
    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.hint = note(is_bold=True)
        self.plot = Plot(
            dock, "Large dots are your examples, and small ones have the predicted class."
        )
        self.plot.setFixedHeight(210)
        self.plot.hideButtons()
        self.plot.setMouseEnabled(False, False)
        self.plot.getViewBox().mouseDragEvent = self._on_drag
        self.points = pyqtgraph.ScatterPlotItem(pen=None)
        self._lasso = pyqtgraph.PlotCurveItem(pen=pyqtgraph.mkPen("#1f6feb", width=2))
        self.plot.addItem(self.points)
        self.plot.addItem(self._lasso, ignoreBounds=True)
        for side in ("left", "bottom"):
            self.plot.hideAxis(side)
        self.view = Gallery(least_side=70)
        self.classes = Answers(self.project, self.view, self._answer)
        self.marker = Choice("Show the cells that are highest in one channel.")
        self.marker.activated.connect(self._pick_highest)
        self.fill(self.hint, self.plot, self.marker, self.classes, self.view, stretch=self.view)
        self.marker.hide()
        self.table = pd.DataFrame()
        self._path: list[tuple[float, float]] = []
        dock.stage.follow(self.view)
        self.view.opened.connect(self._on_open)
        self.signals.look_changed.connect(self._picture_anew)

    def showEvent(self, event: Any) -> None:
        self._load()

    def pick(self, path: list[tuple[float, float]]) -> None:
        """Show in the gallery, and select, all whose dots lie inside a path."""
        self.marker.select(None)
        self._pick_rows(np.flatnonzero(points_in_poly(self.table[["x", "y"]].to_numpy(), path)))

    def _pick_highest(self) -> None:
        if self.marker.value:
            self._lasso.clear()
            self._pick_rows(self.table[self.marker.value].nlargest(_HIGHEST).index.to_numpy())

    def _pick_rows(self, rows: np.ndarray) -> None:
        colours = self.project.task.classes.colours_by_name()
        self.view.show_rows(self.table, self._portraits(), colours, rows)
        self.view.selectAll()
        self.view.setFocus()
        self._show_hint()

    def _picture_anew(self) -> None:
        if len(self.view.rows):
            self.view.picture_anew(self._portraits())

    def _portraits(self) -> review.Portraits:
        return review.Portraits(self.project.task, self.table, self.project.look)

    def _load(self) -> None:
        self.jobs.start("overview", self.workspace.overview.steps(), self._show)
        self._show_hint()

    def _show(self, table: pd.DataFrame) -> str:
        colours = self.project.task.classes.colours_by_name()
        if not table.filter(["file", "x"]).equals(self.table.filter(["file", "x"])):
            self.view.show_rows(table, None, colours, [])
            self._lasso.clear()
        self.table = table
        self.view.update_rows(table, colours)
        means = sorted(table.filter(regex="^mean_"), key=str.casefold)
        markers = [(f"Highest in {name.removeprefix('mean_')}", name) for name in means]
        self.marker.offer([("Or find the cells of a marker…", None), *markers], self.marker.value)
        self.marker.setVisible(bool(means))
        is_example = (table["annotated"] != "").to_numpy()
        names = table["annotated"].where(is_example, table["predicted"])
        brushes = {name: pyqtgraph.mkBrush(colours.get(name, "grey")) for name in names.unique()}
        x, y = table[["x", "y"]].to_numpy().T
        self.points.setData(x, y, brush=[brushes[name] for name in names], size=4 + 3 * is_example)
        self._show_hint()
        return ""

    def _show_hint(self) -> None:
        noun = self.project.task.noun
        self.classes.refresh()
        if not len(rows := self.view.rows):
            self.hint.setText(
                f"Each dot is one {noun}, and like ones lie close. Drag round a group to see it."
            )
            return
        levels = self.table.filter(regex="^mean_").rank(pct=True)
        ranks = levels.iloc[rows].mean().nlargest(_NAMED_MARKERS)
        names = ", ".join(name.removeprefix("mean_") for name in ranks.index[ranks > 0.6])
        about = f"These {len(rows)} are high in {names}. " if names else ""
        self.hint.setText(f"{about}One key names all {len(rows)}. Ctrl+click leaves one out.")

    def _on_drag(self, event: Any, **_: Any) -> None:
        event.accept()
        if event.button() != Qt.MouseButton.LeftButton or self.table.empty:
            return
        point = self.plot.getViewBox().mapSceneToView(event.scenePos())
        self._path = [*([] if event.isStart() else self._path), (point.x(), point.y())]
        self._lasso.setData(*np.transpose([*self._path, self._path[0]]))
        if event.isFinish():
            self.pick(self._path)

    def _answer(self, name: str | None) -> None:
        if len(rows := self.view.rows[self.view.selected_places()]):
            steps = self.workspace.correct.steps(self.table.iloc[rows], name)
            self.jobs.start(f"name {rows}", steps, lambda _: self._load())

    def _on_open(self, number: int) -> None:
        self.dock.look_at(review.place_in(self.table, number))
