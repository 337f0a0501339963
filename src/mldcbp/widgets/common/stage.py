"""A large picture of the cell in question, which covers napari's canvas."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from qtpy.QtCore import QEvent, QObject, QRectF, Qt
from qtpy.QtGui import QColor, QPainter
from qtpy.QtWidgets import QMainWindow, QWidget

from mldcbp.core.look import in_colour, nuclear_stains
from mldcbp.layers.appearance import toggle_channel
from mldcbp.project.jobs import single
from mldcbp.project.review import Portraits
from mldcbp.results.thumbnails import Portrait
from mldcbp.widgets.common.controls import single_shot
from mldcbp.widgets.common.jobs import JobBar
from mldcbp.widgets.common.pictures import Gallery, draw_fitted, to_qimage

#: As a multiple of what a gallery's picture shows.
_USUAL_WIDTH, _WIDTHS = 2.0, (0.5, 12)
_MARKERS_ACROSS, _MOST_MARKERS = 5, 10
_LINE = 22


class _CloseUp(NamedTuple):
    picture: np.ndarray
    #: The name and the colour of each of its channels.
    legend: Sequence[tuple[str, tuple[float, ...]]]
    #: The number, name and picture of the user's channels, and of those in which it stands out.
    markers: Sequence[tuple[int, str, np.ndarray]]


class Stage(QWidget):
    """Follows the gallery that is on show. Unlike layers, it gives no prediction away."""

    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.hide()
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.jobs = JobBar(self)
        self.jobs.hide()
        self.close_up: _CloseUp | None = None
        self._dock = dock
        self._galleries: list[Gallery] = []
        self._width = _USUAL_WIDTH
        self._is_marked = True
        self._wanted: object = None
        self._marker_boxes: dict[int, QRectF] = {}
        self._soon = single_shot(self, self.refresh)
        dock.tab_changed.connect(self.refresh)
        dock.destroyed.connect(self.deleteLater)

    def follow(self, gallery: Gallery) -> None:
        """Show a gallery's chosen picture whenever that gallery is seen."""
        self._galleries.append(gallery)
        gallery.installEventFilter(self)
        gallery.viewport().installEventFilter(self)
        gallery.outline_toggled.connect(self._toggle_outline)

    def eventFilter(self, source: QObject, event: QEvent) -> bool:
        if source is self.parent() and event.type() == QEvent.Type.Resize:
            self.setGeometry(source.rect())
        elif event.type() in {QEvent.Type.Paint, QEvent.Type.Hide} and source is not self.parent():
            self._soon.start()  # a gallery is painted whenever its choice or its rows change
        return False

    def refresh(self) -> None:
        gallery = next((one for one in self._galleries if one.isVisible() and len(one.rows)), None)
        window = self._dock.window()
        is_seen = gallery and self._dock.is_in_front and isinstance(window, QMainWindow)
        if not (gallery and is_seen and isinstance(gallery.thumbnail, Portraits)):
            self.hide()
            return
        if self.parent() is not (canvas := window.centralWidget()):
            self.setParent(canvas)
            self.setGeometry(canvas.rect())
            canvas.installEventFilter(self)
        self.setFocusProxy(gallery)
        self.show()
        self._dock.workspace.viewer.help = ""  # napari's is about keys that are now the gallery's
        row = int(gallery.rows[max(gallery.currentIndex().row(), 0)])
        wanted = gallery.thumbnail, row, self._width, self._is_marked
        if wanted != self._wanted:
            self._wanted = wanted
            work = partial(_picture, *wanted)
            self.jobs.start("picture", single("Picturing", work), self._show)
            self.update()

    def mousePressEvent(self, event: Any) -> None:
        shown = self._dock.workspace.images.current
        if not (shown and shown.picture and shown.picture.channels == len(shown.source.layers)):
            return
        for number, box in self._marker_boxes.items():
            if box.contains(event.position()):
                toggle_channel(shown.source.layers, number, shown.picture.channel_labels)

    def wheelEvent(self, event: Any) -> None:
        self._width = float(np.clip(self._width * 0.998 ** event.angleDelta().y(), *_WIDTHS))
        self.refresh()

    def paintEvent(self, event: Any) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor("black"))
            painter.setOpacity(0.2 if self.jobs.busy else 1)  # it is still the last cell's
            if self.close_up is not None:
                self._draw(painter, self.close_up)

    def _draw(self, painter: QPainter, close_up: _CloseUp) -> None:
        width = self.width()
        left = 4.0
        for name, colour in close_up.legend:
            painter.fillRect(QRectF(left, 6, 11, 11), QColor.fromRgbF(*colour))
            _write(painter, QRectF(left + 15, 0, width, _LINE), name)
            left += 28 + painter.fontMetrics().horizontalAdvance(name)
        bottom = self.height() - _LINE
        _write(painter, QRectF(4, bottom, width, _LINE), "Scroll to zoom. H hides the yellow mark.")
        side = min(width / _MARKERS_ACROSS, self.height() / 6)
        lines = -(-len(close_up.markers) // _MARKERS_ACROSS)
        top = bottom - lines * (side + _LINE)
        self._marker_boxes = {}
        for turn, (number, name, picture) in enumerate(close_up.markers):
            line, place = divmod(turn, _MARKERS_ACROSS)
            box = QRectF(
                place * width / _MARKERS_ACROSS + 2, top + line * (side + _LINE), side - 4, _LINE
            )
            _write(painter, box, name)
            self._marker_boxes[number] = box.adjusted(0, 0, 0, side)
            draw_fitted(
                painter, to_qimage(picture), QRectF(box.left(), box.bottom(), side - 4, side - 4)
            )
        if lines:
            top -= _LINE
            _write(
                painter,
                QRectF(4, top, width, _LINE),
                "Channels in which it outshines other cells. Click one to keep it in view, or to "
                "drop it.",
            )
        draw_fitted(painter, to_qimage(close_up.picture), QRectF(0, _LINE, width, top - _LINE))

    def _show(self, close_up: _CloseUp | None) -> None:
        self.close_up = close_up
        self.update()

    def _toggle_outline(self) -> None:
        self._is_marked = not self._is_marked
        self.refresh()


def _picture(
    portraits: Portraits, row: int, width: float, is_marked: bool, _: object
) -> _CloseUp | None:
    try:
        portrait = portraits.portrait(row)
    except (ValueError, OSError, KeyError):  # its picture in the gallery gives the reason
        return None
    picture = partial(Portrait.picture, portrait, is_marked=is_marked)
    if portrait.image.rgb or portrait.image.channels == 1:
        return _CloseUp(picture(640, width=width), [], [])
    names = portrait.image.channel_labels
    stains = nuclear_stains(names) if len(names) > _MOST_MARKERS else []
    kept = [] if portrait.are_channels_guessed else [one.channel for one in portrait.channels]
    markers = [n for n in dict.fromkeys(kept + portrait.markers()) if n not in stains][
        :_MOST_MARKERS
    ]
    channels = portrait.own_channels(markers)
    return _CloseUp(
        picture(480, width=width, channels=channels),
        [(names[one.channel], one.colours[-1]) for one in channels],
        [
            (
                n,
                names[n] + " ★" * (n in kept),
                picture(120, width=0.8, channels=[in_colour(n, "gray")]),
            )
            for n in markers
        ],
    )


def _write(painter: QPainter, box: QRectF, text: str) -> None:
    painter.setPen(QColor("white"))
    painter.drawText(box, Qt.AlignmentFlag.AlignVCenter, text)
