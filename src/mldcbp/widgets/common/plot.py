"""A plot in the viewer's colours."""

import pyqtgraph
from napari.utils.theme import get_theme
from qtpy.QtCore import QSize

from mldcbp.widgets.common.dock import Dock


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
        """pyqtgraph's own menus have no parent to delete them."""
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
