"""Some histograms in one of two views: as patterns, or as all their bins."""

from collections.abc import Sequence
from pathlib import Path

from qtpy.QtCore import QRect, Signal
from qtpy.QtGui import QPainter
from qtpy.QtSvg import QSvgGenerator
from qtpy.QtWidgets import QStackedWidget, QVBoxLayout, QWidget

from mldcbp.core.atomic import replacing
from mldcbp.features.patterns import bins_of_pattern
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, Choice, row, scrolling
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.common.settings import scale_choice
from mldcbp.widgets.histograms.patterns import Curve, PatternChart
from mldcbp.widgets.histograms.plot import HistogramPlot

COMMONEST, DIFFERING, BINS = "Common patterns", "Differing patterns", "All bins"


class HistogramViews(QWidget):
    #: With the bins that were clicked.
    chosen = Signal(list)

    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self._jobs = dock.jobs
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
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addLayout(choices)
        layout.addWidget(self._stack, 1)
        self.chart.chosen.connect(self._on_pattern)
        self.plot.chosen.connect(self._on_bin)

    @property
    def shows_patterns(self) -> bool:
        return bool(self.kind.value != BINS)

    def allow_patterns(self, allowed: bool) -> None:
        """Only MLD-CBP has patterns and scales."""
        if not allowed:
            self.kind.select(BINS)
            self.scale.select(1)
        for choice in (self.kind, self.scale):
            choice.setEnabled(allowed)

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
            with self._jobs.reporting():
                self.write_svg(path)
                self._jobs.say(f"Saved {path.name}.")
