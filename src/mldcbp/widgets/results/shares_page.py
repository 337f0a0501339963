"""Each class's count, share and area per image and per group, as a plot and a table."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from napari.utils.theme import get_theme
from qtpy.QtWidgets import QVBoxLayout, QWidget

from mldcbp.evaluation.summary import describe_strata
from mldcbp.project import results
from mldcbp.project.jobs import Steps, single
from mldcbp.widgets.common.controls import Button, check_box, column, row
from mldcbp.widgets.common.tables import FrameView


class SharesPage(QWidget):
    def __init__(self, dock: Any) -> None:
        super().__init__()
        self._dock, self._project = dock, dock.project
        self.without_border = check_box(
            "Without border objects",
            "Leave out the objects that an image's edge cuts.",
            checked=dock.project.without_border,
        )
        self.save_button = Button("Save CSV…", "Save these numbers.", self._save)
        self.figure_button = Button("Save plot…", "Save this plot as a PDF.", self._save_figure)
        self.view = FrameView("Per image, per group and in all. Shares are in percent.")
        self._layout = QVBoxLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.addWidget(
            column(
                self.view,
                row(self.without_border, self.save_button, self.figure_button),
                stretch=self.view,
            )
        )
        self._table = self.summary = pd.DataFrame()
        self._canvas: Any = None
        self.without_border.toggled.connect(self._on_border)
        dock.signals.theme_changed.connect(self._draw)

    def showEvent(self, event: Any) -> None:
        self._draw()

    def show_table(self, table: pd.DataFrame) -> None:
        self._table, self.summary = table, results.summarise(self._project, table)
        self.without_border.setVisible("touches_border" in table)
        rank = self.summary["level"].map({"all": 0, "group": 1, "image": 2})
        rows = self.summary.loc[rank.sort_values(kind="stable").index]
        of = rows["file"].where(
            rows["level"] == "image", rows["group"].where(rows["level"] == "group", "all")
        )
        of += describe_strata(rows)
        area = (
            rows.filter(["area_um2"]).dropna(axis=1, how="all").rename(columns={"area_um2": "µm²"})
        )
        shown = rows.assign(
            of=of, **{"%": rows["share"].map(lambda s: f"{100 * s:.1f}", "ignore")}
        ).filter(["of", "class", "count", "%"])
        self.view.show_frame(shown.join(area if area.shape[1] else rows.filter(["area"])))
        self._draw()

    def _draw(self) -> None:
        if self.summary.empty or not self.isVisible():
            return
        from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg  # a second to import
        from matplotlib.figure import Figure

        from mldcbp.io.reports.figures import plot_summary

        if self._canvas is None:
            self._canvas = FigureCanvasQTAgg(Figure((self.width() / 80, 230 / 80), dpi=80))
            self._canvas.setFixedHeight(230)
            self._layout.insertWidget(0, self._canvas)
        theme = get_theme(self._dock.workspace.viewer.theme)
        ink, paper = (
            str(colour.as_hex(format="long")) for colour in (theme.text, theme.background)
        )
        plot_summary(
            self.summary, self._project.classes.colours_by_name(), self._canvas.figure, ink=ink
        )
        self._canvas.figure.set_facecolor(paper)
        self._canvas.draw()

    def _on_border(self, without: bool) -> None:
        self._project.without_border = without
        if not self._table.empty:
            self.show_table(self._table)
            self._dock.spot_check.refresh()

    def _save(self) -> None:
        write = partial(self._dock.workspace.export_shares.steps, overwrite=True)
        self._dock.jobs.save_as("shares", ".csv", write)

    def _save_figure(self) -> None:
        from mldcbp.io.reports.figures import plot_summary, write_figure

        summary, colours = self.summary, self._project.classes.colours_by_name()

        def write(path: Path) -> Steps[object]:
            return single(
                "Writing",
                lambda _: write_figure(plot_summary(summary, colours), path, overwrite=True),
            )

        if not summary.empty:
            self._dock.jobs.save_as("shares", ".pdf", write)
