"""Codes drawn as their 5×5 patterns."""

from collections.abc import Mapping

import numpy as np
from qtpy.QtCore import QSize, Qt, Signal
from qtpy.QtGui import QIcon, QImage, QPixmap
from qtpy.QtWidgets import QToolButton, QWidget

from mldcbp.descriptors import MLDCBP, Descriptor
from mldcbp.evaluation.explaining import code_pattern
from mldcbp.layers.code_layers import name_bin, split_bin
from mldcbp.widgets.common.controls import row

PATTERNS = 6

_SIDE = 8


class PatternStrip(QWidget):
    #: With the bin of the histogram.
    chosen = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.buttons = [QToolButton() for _ in range(PATTERNS)]
        self._bins: list[int] = []
        for button in self.buttons:
            button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextUnderIcon)
            button.setIconSize(QSize(5 * _SIDE, 5 * _SIDE))
            button.clicked.connect(self._on_click)
        self.setLayout(row(*self.buttons))
        self.show_bins(MLDCBP(), {})

    def show_bins(self, descriptor: Descriptor, ratios: Mapping[int, float]) -> None:
        """`ratios`: how many times as common each bin is in the first class as in the second."""
        self._bins = list(ratios)
        for number, button in enumerate(self.buttons):
            button.setVisible(number < len(ratios))
        for button, (column, ratio) in zip(self.buttons, ratios.items(), strict=False):
            drawn = isinstance(descriptor, MLDCBP)
            button.setIcon(
                _icon(code_pattern(*split_bin(descriptor, column))) if drawn else QIcon()
            )
            button.setText(
                f"{split_bin(descriptor, column)[1]}\n"
                + (f"×{ratio:.2g}" if ratio >= 1 else f"÷{1 / ratio:.2g}")
            )
            button.setToolTip(
                f"{name_bin(descriptor, column).capitalize()}, and how much more (×) or less "
                "(÷) common it is in the first class.\n"
                "White: at least as bright as its surroundings. Black: darker.\n"
                "Click to light up its pixels."
            )

    def _on_click(self) -> None:
        self.chosen.emit(self._bins[self.buttons.index(self.sender())])


def _icon(pattern: np.ndarray) -> QIcon:
    grey = np.kron(np.nan_to_num(pattern, nan=0.5) * 255, np.ones((_SIDE, _SIDE))).astype(np.uint8)
    grey[::_SIDE] = grey[:, ::_SIDE] = 100
    side = len(grey)
    return QIcon(
        QPixmap.fromImage(
            QImage(grey.tobytes(), side, side, side, QImage.Format.Format_Grayscale8).copy()
        )
    )
