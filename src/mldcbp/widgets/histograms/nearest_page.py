"""A chosen cell, beside the examples that the model finds most like it."""

from typing import Any

import pandas as pd
from qtpy.QtCore import QSize
from qtpy.QtWidgets import QGridLayout, QLabel, QWidget

from mldcbp.layers import clicks
from mldcbp.widgets.common.controls import note
from mldcbp.widgets.common.pictures import fitted, to_qimage

_EXAMPLES = 4
_SIZE = QSize(70, 70)


class NearestPage(QWidget):
    def __init__(self, dock: Any) -> None:
        super().__init__()
        self._dock = dock
        self.pictures = [QLabel() for _ in range(1 + _EXAMPLES)]
        self.captions = [note() for _ in self.pictures]
        layout = QGridLayout(self)
        layout.setContentsMargins(2, 2, 2, 2)
        layout.setSpacing(2)
        layout.addWidget(note("Click a cell to see the examples most like it."), 0, 0, 1, -1)
        for number, parts in enumerate(zip(self.pictures, self.captions, strict=True)):
            for line, part in enumerate(parts, 1):
                layout.addWidget(part, line, number)
            layout.setColumnStretch(number, 1)
        dock.signals.clicked.connect(self._on_click)

    def showEvent(self, event: Any) -> None:
        if (layer := self._dock.picker.target.layer) is not None:
            layer.mode = "pan_zoom"  # napari's tools would take the click

    def _on_click(self, position: Any) -> None:
        space = self._dock.workspace
        shown = self._dock.picker.shown
        if self.isVisible() and shown and shown.entry.regions:
            pixel = shown.source.pixel_at(position, space.viewer.layers.units).round().astype(int)
            if found := clicks.region_at(shown.entry.regions, pixel):
                steps = space.nearest_examples.steps(
                    shown.source.layer, (*found[0], found[1]), _EXAMPLES
                )
                self._dock.jobs.start("nearest", steps, self._show)

    def _show(self, rows: pd.DataFrame) -> str:
        for label in (*self.pictures, *self.captions):
            label.clear()
        for number, row in enumerate(rows.to_dict("records")):
            if row["picture"] is not None:
                self.pictures[number].setPixmap(fitted(to_qimage(row["picture"]), _SIZE))
            self.captions[number].setText(row["class"] or "This cell")
        return ""
