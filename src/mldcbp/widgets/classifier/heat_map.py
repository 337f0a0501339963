"""The mean of each channel in each class, as a table of colours."""

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QHeaderView, QSizePolicy, QTableWidget, QTableWidgetItem

from mldcbp.classifier.examples import Examples
from mldcbp.evaluation.profiles import class_profiles, heat_colour
from mldcbp.widgets.common.controls import note


class HeatMap(QTableWidget):
    def __init__(self) -> None:
        super().__init__()
        self.title = note("The mean of each channel in your examples:")
        self.setToolTip(
            "Red is above the other classes, and blue below. Those that differ most come first."
        )
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.setSelectionMode(QTableWidget.SelectionMode.NoSelection)
        self.setStyleSheet(
            "QHeaderView::section { padding: 0 2px; } QTableView::item { padding: 0; }"
        )
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)
        self.setMinimumHeight(40)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.horizontalHeader().setTextElideMode(Qt.TextElideMode.ElideRight)
        self.verticalHeader().setMinimumSectionSize(16)
        self.verticalHeader().setDefaultSectionSize(18)
        self._examples: Examples | None = None

    def show_examples(self, examples: Examples | None) -> None:
        """It hides itself unless they have several channels."""
        has_channels = examples is not None and len(examples.spec.channel_labels) > 1
        self.title.setVisible(has_channels)
        self.setVisible(has_channels)
        if examples is None or examples is self._examples or not has_channels:
            return
        self._examples = examples
        means, scores = class_profiles(examples)
        self.setRowCount(len(means))
        self.setColumnCount(means.shape[1])
        self.setVerticalHeaderLabels(list(means.index))
        self.setHorizontalHeaderLabels(list(map(str, means.columns)))
        for row, (values, shades) in enumerate(zip(means.values, scores.values, strict=True)):
            for column, (mean, score) in enumerate(zip(values, shades, strict=True)):
                item = QTableWidgetItem(f"{mean:.0f}" if abs(mean) >= 10 else f"{mean:.2g}")
                *colour, opacity = heat_colour(score)
                item.setBackground(QColor(*colour, int(255 * opacity)))
                item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
                self.setItem(row, column, item)
