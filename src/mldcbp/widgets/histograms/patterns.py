"""The readable view of histograms: a row for each pattern, with its picture and its shares."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from qtpy.QtCore import QRectF, Qt, Signal
from qtpy.QtGui import QColor, QPainter
from qtpy.QtWidgets import QWidget

from mldcbp.features.patterns import fold
from mldcbp.widgets.common.pictures import to_qimage

#: A name, a colour, and the share of each bin.
Curve = tuple[str, str, np.ndarray]

_MOST_ROWS, _ROW, _PICTURE, _LINE = 24, 46, 42, 18
#: The height of the caption and the key.
_KEY = 2 * _LINE + 2
_ROOM_FOR_TEXT = 100


class PatternChart(QWidget):
    #: With the number of a pattern.
    chosen = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.setToolTip(
            "Each picture is what that pattern looks like here. Click it to light it up."
        )
        self.pictures: Mapping[int, np.ndarray] = {}
        self.caption = ""
        #: The patterns from top to bottom, and each curve's share of every pattern.
        self.order: list[int] = []
        self.shares = np.empty((0, 0))
        self._curves: Sequence[Curve] = ()

    def show_curves(self, curves: Sequence[Curve], *, by_difference: bool) -> None:
        self._curves = curves
        self.shares = fold(np.reshape([shares for *_, shares in curves], (-1, 1024)))
        self.order = rank_patterns(self.shares, by_difference=by_difference)[:_MOST_ROWS]
        self.setMinimumHeight(_KEY + _ROW * len(self.order))
        self.update()

    def mouseReleaseEvent(self, event: Any) -> None:
        if 0 <= (number := int(event.position().y() - _KEY) // _ROW) < len(self.order):
            self.chosen.emit(self.order[number])

    def paintEvent(self, event: Any) -> None:
        with QPainter(self) as painter:
            self.draw(painter)

    def draw(self, painter: QPainter) -> None:
        left = 0.0
        middle = Qt.AlignmentFlag.AlignVCenter
        painter.drawText(
            QRectF(0, 0, self.width(), _LINE), middle, self.caption if self._curves else ""
        )
        for name, colour, _ in self._curves:
            painter.fillRect(QRectF(left, _LINE + 4, 10, 10), QColor(colour))
            painter.drawText(QRectF(left + 14, _LINE, self.width(), _LINE), middle, name)
            left += 24 + painter.fontMetrics().horizontalAdvance(name)
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        start = _PICTURE + 6
        thickness = min(_PICTURE / max(len(self._curves), 1), 16)
        unit = (self.width() - start - _ROOM_FOR_TEXT) / max(
            self.shares[:, self.order].max(initial=0), 1e-9
        )
        for place, pattern in enumerate(self.order):
            top = _KEY + place * _ROW
            shares = self.shares[:, pattern]
            if (picture := self.pictures.get(pattern)) is not None:
                painter.drawImage(QRectF(0, top, _PICTURE, _PICTURE), to_qimage(picture))
            top += round((_PICTURE - thickness * len(shares)) / 2)
            for number, ((_, colour, _), share) in enumerate(
                zip(self._curves, shares, strict=True)
            ):
                bar = QRectF(start, top + number * thickness, share * unit, thickness - 1)
                painter.fillRect(bar, QColor(colour))
                if len(shares) <= 3:
                    text = f"{share:.1%}" + _describe_ratio(shares, number)
                    painter.drawText(
                        QRectF(bar.right() + 4, bar.top(), 200, thickness), middle, text
                    )


def rank_patterns(shares: np.ndarray, *, by_difference: bool) -> list[int]:
    """The commonest first; or by turns, those that each curve has most in excess of the others."""
    if not by_difference or len(shares) < 2:
        totals = shares.sum(axis=0)
        return [int(n) for n in np.argsort(-totals, kind="stable") if totals[n]]
    excess = np.sqrt(shares) - np.sqrt(shares).mean(axis=0)
    turns = np.argsort(-excess, axis=1, kind="stable").T.ravel()
    return [n for n in dict.fromkeys(turns.tolist()) if shares[:, n].any()]


def _describe_ratio(shares: np.ndarray, number: int) -> str:
    is_larger = len(shares) == 2 and shares[number] > 1.05 * shares[1 - number] > 0
    return f", {shares[number] / shares[1 - number]:.1f}×" if is_larger else ""
