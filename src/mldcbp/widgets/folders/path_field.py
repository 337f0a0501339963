"""A path that can be typed or browsed for."""

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFileDialog, QLineEdit, QWidget

from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, row


def text_field(placeholder: str, tip: str) -> QLineEdit:
    field = QLineEdit()
    field.setPlaceholderText(placeholder)
    field.setToolTip(tip)
    return field


class PathField(QWidget):
    """For a file that matches `patterns`, or without them for a folder."""

    changed = Signal()

    def __init__(self, placeholder: str, tip: str, patterns: str = "") -> None:
        super().__init__()
        self._patterns, self.field = patterns, text_field(placeholder, tip)
        self.value: str | None = None
        self.setLayout(row(self.field, Button("Browse…", tip, self._browse)))
        self.field.editingFinished.connect(self._on_edit)

    def set_path(self, path: object) -> None:
        self.field.setText(str(path))
        self._on_edit()

    def _browse(self) -> None:
        if self._patterns:
            path: object = controls.ask_to_open(self, "Choose a file", self._patterns)
        else:
            path = QFileDialog.getExistingDirectory(self, "Choose a folder", self.value or "")
        if path:
            self.set_path(path)

    def _on_edit(self) -> None:
        # Windows puts quotation marks around a copied path.
        if (value := self.field.text().strip().strip('"') or None) != self.value:
            self.value = value
            self.changed.emit()
