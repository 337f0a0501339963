"""What the two ends of a range of colours mean."""

from collections.abc import Sequence

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFrame, QVBoxLayout, QWidget

from mldcbp.widgets.common.controls import note, row


class Legend(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._bar = QFrame()
        self._bar.setFixedHeight(12)
        self.ends = note(), note()
        self.ends[1].setAlignment(Qt.AlignmentFlag.AlignRight)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(1)
        layout.addWidget(self._bar)
        layout.addLayout(row(*self.ends))
        self.hide()

    def show_range(self, colours: Sequence[str], left: str, right: str) -> None:
        stops = ", ".join(f"stop:{n / (len(colours) - 1)} {c}" for n, c in enumerate(colours))
        self._bar.setStyleSheet(f"background: qlineargradient(x1:0, y1:0, x2:1, y2:0, {stops})")
        for label, text in zip(self.ends, (left, right), strict=True):
            label.setText(text)
        self.show()
