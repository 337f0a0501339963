"""A matplotlib figure in a dock, in the colours of napari's theme."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from napari.utils.theme import get_theme
from qtpy.QtWidgets import QVBoxLayout, QWidget

from mldcbp.project.jobs import Steps, single

#: It is called with a figure to draw on and `ink`, or with nothing for a figure to save.
Plot = Callable[..., Any]
_DOTS_PER_INCH = 80


class Canvas(QWidget):
    """It draws only while it is seen, since matplotlib takes a second to import."""

    def __init__(self, dock: Any, height: int) -> None:
        super().__init__()
        self._dock = dock
        self._plot: Plot | None = None
        self._canvas: Any = None
        self.setFixedHeight(height)
        QVBoxLayout(self).setContentsMargins(0, 0, 0, 0)
        dock.signals.theme_changed.connect(self._draw)

    @property
    def figure(self) -> Any:
        return self._canvas and self._canvas.figure

    def showEvent(self, event: Any) -> None:
        self._draw()

    def show_plot(self, plot: Plot | None) -> None:
        self._plot = plot
        self.setVisible(plot is not None)
        self._draw()

    def save(self, name: str, plot: Plot) -> None:
        def write(path: Path) -> Steps[object]:
            from mldcbp.io.reports.figures import write_figure

            return single("Writing", lambda _: write_figure(plot(), path, overwrite=True))

        self._dock.jobs.save_as(name, ".svg", write)

    def _draw(self) -> None:
        if self._plot is None or not self.isVisible():
            return
        from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
        from matplotlib.figure import Figure

        if self._canvas is None:
            inches = self.width() / _DOTS_PER_INCH, self.height() / _DOTS_PER_INCH
            self._canvas = FigureCanvasQTAgg(Figure(inches, dpi=_DOTS_PER_INCH))
            self.layout().addWidget(self._canvas)
        theme = get_theme(self._dock.workspace.viewer.theme)
        self._plot(self.figure, ink=theme.text.as_hex(format="long"))
        self.figure.set_facecolor(theme.background.as_hex(format="long"))
        self._canvas.draw()
