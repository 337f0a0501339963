"""One pixel's window, its nine comparisons, and the code that they make."""

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel

from mldcbp.features.patterns import PixelCode

_LETTERS = "abcdefghi"


class PixelView(QLabel):
    def __init__(self) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.RichText)
        self.setWordWrap(True)
        self.setMinimumHeight(230)
        self.setAlignment(Qt.AlignmentFlag.AlignTop)

    def show_code(self, found: PixelCode | None, encoder: int) -> None:
        if found is None:
            self.setText("Move the pointer over the image to see how a code is made.")
            return
        named = dict(zip((c.place for c in found.comparisons), _LETTERS, strict=True))
        low = found.window.min()
        span = np.ptp(found.window) or 1

        def cell(place: tuple[int, int]) -> str:
            grey = round(255 * (found.window[place] - low) / span)
            style = (
                f"background:rgb({grey},{grey},{grey}); color:{'black' if grey > 127 else 'white'}"
            )
            return f'<td width=30 align=center style="{style}"><b>{named.get(place, "&nbsp;")}</b>'

        window = "".join("<tr>" + "".join(cell((r, c)) for c in range(5)) for r in range(5))
        tests = "".join(
            f"<tr><td width=24>{letter}<td>{_short(c.value)}"
            f"<td width=24 align=center>{'≥' if c.is_set else '&lt;'}"
            f"<td>{_short(c.mean)}&nbsp;<td>→ <b>{c.is_set:d}</b>"
            for letter, c in zip(_LETTERS, found.comparisons, strict=True)
        )
        self.setText(
            "Each lettered pixel against the mean beside it:"
            f"<table><tr><td><table cellspacing=1 cellpadding=5>{window}</table><td width=12>"
            f"<td><table cellspacing=0 style='white-space:nowrap'>{tests}</table></table>"
            f"<p>Encoder {encoder + 1}: <b>{found.code:09b}</b> is code <b>{found.code}</b>.</p>"
        )


def _short(value: float) -> str:
    return f"{value:.4g}" if abs(value) < 1e4 else f"{value:.0f}"
