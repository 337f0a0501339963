"""A button for each class, with its key, and one for a new class."""

from collections.abc import Callable, Mapping

from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QListWidget, QListWidgetItem

from mldcbp.project.classes import Classes


class ClassButtons(QListWidget):
    """A list, because it scrolls when the classes are many."""

    def __init__(self, on_number: Callable[[int], object]) -> None:
        super().__init__()
        self.setToolTip("Press a class's number, or click it. Its examples are in brackets.")
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # the keys stay with the cells
        self.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setIconSize(QSize(12, 12))
        self.setStyleSheet("QListWidget::item { padding: 3px; }")
        self._on_number = on_number
        self._shown: list[tuple[str, str]] = []
        self.clicked.connect(self._on_click)

    def show_classes(self, classes: Classes, examples: Mapping[int, int]) -> None:
        lines = [
            (f"{object_class.name} ({examples[object_class.value]})", object_class.colour)
            for object_class in classes
        ]
        lines.append(("New class…", "transparent"))
        if lines == self._shown:
            return
        self._shown = lines
        self.clear()
        for number, (text, colour) in enumerate(lines, 1):
            swatch = QPixmap(self.iconSize())
            swatch.fill(QColor(colour))
            self.addItem(
                QListWidgetItem(QIcon(swatch), f"{number}  {text}" if number < 10 else text)
            )

    def _on_click(self, index: object) -> None:
        self._on_number(index.row() + 1)  # type: ignore[attr-defined]
