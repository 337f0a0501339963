"""Pictures from arrays, as Qt shows them."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from cachetools import LRUCache
from qtpy.QtCore import (
    QEvent,
    QItemSelectionModel,
    QRect,
    QRectF,
    QSize,
    QStringListModel,
    Qt,
    QTimer,
    Signal,
)
from qtpy.QtGui import QColor, QIcon, QImage, QKeySequence, QPainter, QPen, QPixmap
from qtpy.QtWidgets import (
    QListView,
    QListWidget,
    QListWidgetItem,
    QStyle,
    QStyledItemDelegate,
    QToolTip,
)

from mldcbp.core.outlines import NOT_A_CELL
from mldcbp.project.project import Project
from mldcbp.project.task import Task
from mldcbp.widgets.common import controls


def to_qimage(picture: np.ndarray) -> QImage:
    """Convert (row, column, 3) uint8 to an image for Qt."""
    height, width, _ = picture.shape
    return QImage(picture.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888).copy()


def draw_fitted(painter: QPainter, picture: QImage, box: QRectF) -> None:
    """Draw a picture as large as fits into a box."""
    target = QRectF(picture.rect())
    target.setSize(target.size().scaled(box.size(), Qt.AspectRatioMode.KeepAspectRatio))
    target.moveCenter(box.center())
    painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
    painter.drawImage(target, picture)


#: Gives a row's picture as (row, column, 3) uint8. It is called on one thread of its own.
Thumbnail = Callable[[int], np.ndarray]
#: About 100 MB, and more than the largest screen shows at once.
CACHE_SIZE = 1000


class Loader:
    """Pictures by row. It is polled, so that its thread never touches a widget."""

    def __init__(self, thumbnail: Thumbnail, pool: ThreadPoolExecutor) -> None:
        self.thumbnail = thumbnail
        self._pool = pool
        self._cache: LRUCache[int, QImage | str] = LRUCache(CACHE_SIZE)
        self._pending: dict[int, Future[np.ndarray]] = {}

    @property
    def busy(self) -> bool:
        return bool(self._pending)

    def get(self, row: int) -> QImage | str | None:
        """Return the picture, or why there is none, or None while it is being made."""
        if row not in self._cache and row not in self._pending:
            self._pending[row] = self._pool.submit(self.thumbnail, row)
        return self._cache.get(row)

    def collect(self, wanted: Collection[int]) -> bool:
        """Take in what is ready, and give up what is no longer wanted. Returns whether any came."""
        ready = {row: future for row, future in self._pending.items() if future.done()}
        self._pending = {
            row: future
            for row, future in self._pending.items()
            if row not in ready and (row in wanted or not future.cancel())
        }
        for row, future in ready.items():
            error = future.exception()
            self._cache[row] = (str(error) or repr(error)) if error else to_qimage(future.result())
        return bool(ready)


_LEAST_SIDE, _GAP, _FRAME = 88, 4, 3
#: The number of the key X.
IGNORE_KEY = -1
#: The class that it gives, by what is asked about.
_IGNORED = {"cell": NOT_A_CELL, "point": "background*"}
_KEYS = {int(Qt.Key.Key_0) + n: n for n in range(10)} | {
    int(Qt.Key.Key_Delete): 0,
    int(Qt.Key.Key_Backspace): 0,
    int(Qt.Key.Key_X): IGNORE_KEY,
}


class Gallery(QListView):
    """A "place" is a position in the gallery, and a "row" one in the table."""

    #: A number key, or 0 for Delete, and the selected rows. The selection then moves on.
    keyed = Signal(int, list)
    #: The row that got a double click or Enter.
    opened = Signal(int)
    #: The key that hides or shows the outline.
    outline_toggled = Signal()
    #: For a dozen, the key for Undo.
    undone = Signal()

    def __init__(self, *, filled_by: int = 0, least_side: int = _LEAST_SIDE) -> None:
        """Make a gallery. If it is `filled_by` so many pictures, its owner does the selecting."""
        super().__init__()
        self._filled_by = filled_by
        self._least_side = least_side
        self.rows = np.arange(0)
        self._pool = pool = ThreadPoolExecutor(1, thread_name_prefix="mldcbp-gallery")
        self.destroyed.connect(lambda: pool.shutdown(wait=False, cancel_futures=True))
        self._table = pd.DataFrame()
        self._loader = Loader(np.empty, pool)
        self._colours: Mapping[str, str] = {}
        self._judged: Sequence[str] | None = None
        # A model of Qt's own, because laying out asks it about every row.
        self.setModel(QStringListModel(self))
        self.setItemDelegate(_Delegate(self))
        self.setFlow(QListView.Flow.LeftToRight)
        self.setWrapping(True)
        self.setUniformItemSizes(True)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setSelectionMode(QListView.SelectionMode.ExtendedSelection)
        self.setEditTriggers(QListView.EditTrigger.NoEditTriggers)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        policy = Qt.ScrollBarPolicy
        self.setVerticalScrollBarPolicy(
            policy.ScrollBarAlwaysOff if filled_by else policy.ScrollBarAlwaysOn
        )
        self.setHorizontalScrollBarPolicy(policy.ScrollBarAlwaysOff)
        self.setStyleSheet("QListView { font-size: 11px; }")
        self.doubleClicked.connect(self._open)
        self._timer = QTimer(self)
        self._timer.setInterval(30)
        self._timer.timeout.connect(self._collect)

    def show_rows(
        self,
        table: pd.DataFrame,
        thumbnail: Thumbnail | None,
        colours: Mapping[str, str],
        rows: Sequence[int] | np.ndarray | None = None,
        judged: Sequence[str] | None = None,
    ) -> None:
        """Show some rows in some order, or all. A row of -1 holds the place of one that is gone.

        With `judged`, which has a class or "" for each of `rows`, the gallery is blind: it shows
        those, and nothing of the table. Pictures are kept for as long as `thumbnail` is the same.
        """
        if thumbnail and thumbnail != self._loader.thumbnail:
            self.picture_anew(thumbnail)
        self.rows = np.arange(len(table)) if rows is None else np.array(rows, int)
        self.update_rows(table, colours, judged)
        self.model().setStringList([""] * len(self.rows))
        # Not a skipped one first: keys move on from there, and would replace later answers.
        answered = [place for place, name in enumerate(judged or ()) if name]
        waiting = [place for place, name in enumerate(judged or ()) if not name]
        beyond = (place for place in waiting if place > max(answered, default=-1))
        self.select(next(beyond, min(waiting, default=0)))

    def select(self, place: int) -> None:
        """Select one place alone, even while Ctrl is held."""
        flag = QItemSelectionModel.SelectionFlag.ClearAndSelect
        self.selectionModel().setCurrentIndex(self.model().index(place), flag)

    def picture_anew(self, thumbnail: Thumbnail) -> None:
        self._loader.collect(())
        self._loader = Loader(thumbnail, self._pool)
        self.viewport().update()

    def update_rows(
        self, table: pd.DataFrame, colours: Mapping[str, str], judged: Sequence[str] | None = None
    ) -> None:
        """Show new classes for the same rows.

        The pictures, the scrolling and the selection stay.
        """
        self._table = table
        self._colours = colours
        self._judged = judged
        self.viewport().update()

    def reorder(self, rows: np.ndarray) -> None:
        """Show other rows of the same table. The scrolling and the selection stay."""
        model = self.model()
        more = len(rows) - len(self.rows)
        self.rows = rows
        model.insertRows(model.rowCount(), max(more, 0))
        model.removeRows(len(rows), max(-more, 0))

    @property
    def thumbnail(self) -> Any:
        return self._loader.thumbnail

    def last_visible_place(self) -> int:
        return self._places_in_view().stop - 1

    def selected_places(self) -> list[int]:
        spans = self.selectionModel().selection()
        return sorted({place for span in spans for place in range(span.top(), span.bottom() + 1)})

    @property
    def busy(self) -> bool:
        return self._loader.busy

    def caption(self, place: int) -> tuple[str, str]:
        """Return the class that is shown, and its confidence or a tick for the user's own."""
        if self._judged is not None:
            return self._judged[place], ""
        if annotated := self._cell(place, "annotated"):
            return annotated, "✓"
        confidence = self._cell(place, "confidence")
        name = self._cell(place, "predicted") or self._cell(place, "caption")
        return name, confidence and f"{float(confidence):.0%}"

    def tip(self, place: int) -> str:
        """Describe a place as plain text."""
        columns = "file", "plane", "label", "annotated", "predicted", "note"
        cells = {name: self._cell(place, name) for name in columns if self._judged is None}
        lines = [f"{name}: {text}" for name, text in cells.items() if text]
        picture = self.picture(place)
        return "\n".join([*lines, picture] if isinstance(picture, str) else lines)

    def keyPressEvent(self, event: Any) -> None:
        rows = self.rows
        places = self.selected_places()
        is_asking = self._filled_by or self._judged is not None
        is_skip = is_asking and event.key() == Qt.Key.Key_Space
        if (number := 0 if is_skip else key_number(event)) is not None:
            if places:
                self.keyed.emit(number, rows[places].tolist())
            if places and self.rows is rows and not self._filled_by:
                self.select(min(places[-1] + 1, len(rows) - 1))
        elif self._is_undo(event):
            self.undone.emit()
        elif event.key() == Qt.Key.Key_H:
            self.outline_toggled.emit()
        elif event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._open(self.currentIndex())
        else:
            super().keyPressEvent(event)

    def event(self, event: Any) -> bool:
        is_key = event.type() == QEvent.Type.ShortcutOverride
        if is_key and (key_number(event) is not None or self._is_undo(event)):
            event.accept()  # while it has the focus, these keys are its own
            return True
        return bool(super().event(event))

    def viewportEvent(self, event: Any) -> bool:
        if event.type() == QEvent.Type.ToolTip and (index := self.indexAt(event.pos())).isValid():
            text = escape(self.tip(index.row())).replace("\n", "<br>")
            QToolTip.showText(event.globalPos(), text and f"<qt>{text}</qt>", self)
            return True
        return bool(super().viewportEvent(event))

    def resizeEvent(self, event: Any) -> None:
        width = self.viewport().width() - 2
        caption = self.fontMetrics().height()
        side = max(width // max(width // self._least_side, 1), self._least_side)
        if self._filled_by:
            height = self.viewport().height()
            lines = {columns: math.ceil(self._filled_by / columns) for columns in range(3, 7)}
            side = max(min(width // columns, height // n - caption) for columns, n in lines.items())
        self.setGridSize(QSize(side, side + caption))
        super().resizeEvent(event)

    def updateGeometries(self) -> None:
        super().updateGeometries()
        self.verticalScrollBar().setSingleStep(_LEAST_SIDE // 3)

    def _is_undo(self, event: Any) -> bool:
        return bool(self._filled_by and event.matches(QKeySequence.StandardKey.Undo))

    def _open(self, index: Any) -> None:
        if index.isValid() and self.rows[index.row()] >= 0:
            self.opened.emit(int(self.rows[index.row()]))

    def _cell(self, place: int, column: str) -> str:
        row = self.rows[place]
        value = self._table[column].iat[row] if row >= 0 and column in self._table else None
        return "" if pd.isna(value) else str(value)

    def picture(self, place: int) -> QImage | str | None:
        if self.rows[place] < 0:
            return "This object is not among the results any more."
        picture = self._loader.get(int(self.rows[place]))
        if picture is None and not self._timer.isActive():
            self._timer.start()
        return picture

    def _places_in_view(self) -> slice:
        def top(place: int) -> int:
            return int(self.visualRect(self.model().index(place)).top())

        limits = -self.gridSize().height(), self.viewport().height()
        return slice(*(bisect_left(range(len(self.rows)), limit, key=top) for limit in limits))

    def _collect(self) -> None:
        if self._loader.collect(set(self.rows[self._places_in_view()].tolist())):
            self.viewport().update()
        if not self._loader.busy:
            self._timer.stop()

    def _draw(self, painter: QPainter, cell: QRect, place: int, selected: bool) -> None:
        name, mark = self.caption(place)
        picture = self.picture(place)
        ink = self.palette().text().color()
        metrics = self.fontMetrics()
        if selected:  # inverted, which no class's colour can be taken for
            painter.fillRect(cell, ink)
            ink = QColor("white" if ink.lightness() < 128 else "black")
        side = cell.width() - 2 * _GAP
        frame = QRectF(cell.left() + _GAP, cell.top() + _GAP, side, side)
        inner = frame.adjusted(_FRAME, _FRAME, -_FRAME, -_FRAME)
        painter.fillRect(frame, QColor(self._colours.get(name, "transparent")))
        painter.fillRect(inner, QColor("#303030"))
        if isinstance(picture, QImage):
            draw_fitted(painter, picture, inner)
        elif picture:
            painter.setPen(QPen(QColor("white")))
            painter.drawText(inner, Qt.AlignmentFlag.AlignCenter, "no picture")
        if mark:  # on the picture, so that the name has the whole line
            badge = QRectF(0, 0, metrics.horizontalAdvance(mark) + 4, metrics.height())
            badge.moveBottomRight(inner.bottomRight())
            painter.fillRect(badge, QColor(0, 0, 0, 150))
            painter.setPen(QPen(QColor("white")))
            painter.drawText(badge, Qt.AlignmentFlag.AlignCenter, mark)
        line = QRectF(frame.left(), frame.bottom() + 1, side, metrics.height())
        painter.setPen(QPen(ink))
        short = metrics.elidedText(name, Qt.TextElideMode.ElideRight, side)
        painter.drawText(line, Qt.AlignmentFlag.AlignLeft, short)


class _Delegate(QStyledItemDelegate):
    def paint(self, painter: QPainter, option: Any, index: Any) -> None:
        painter.save()
        selected = bool(option.state & QStyle.StateFlag.State_Selected)
        self.parent()._draw(painter, option.rect, index.row(), selected)
        painter.restore()

    def sizeHint(self, option: Any, index: Any) -> QSize:
        return self.parent().gridSize()


def key_number(event: Any) -> int | None:
    """Read a key that gives or takes a class as a number."""
    # Shift is let through, because some keyboards need it for their digits.
    held = event.modifiers() & (
        Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.AltModifier
    )
    return None if held else _KEYS.get(event.key())


def class_of_key(task: Task, number: int) -> str | None:
    """Name the class that a key gives. That is None for 0, and empty for a key without one."""
    if number == IGNORE_KEY:
        return _IGNORED.get(task.subject, "")
    return [None, *task.classes.values(), ""][min(number, len(task.classes) + 1)]


def describe_keys(task: Task) -> str:
    """List the keys that give classes."""
    keys = _class_keys(task).items()
    return ", ".join(
        f"{_key_name(key)} {name}"
        for key, (name, _) in keys
        if name != class_of_key(task, IGNORE_KEY)
    )


def _class_keys(task: Task) -> dict[int, tuple[str, str]]:
    """Give the name and the colour of the class of each key."""
    ignored = class_of_key(task, IGNORE_KEY)
    keys = {key: (one.name, one.colour) for key, one in enumerate(task.classes, 1)}
    return keys | ({IGNORE_KEY: (ignored.rstrip("*"), "transparent")} if ignored else {})


def _key_name(number: int) -> str:
    return "X" if number == IGNORE_KEY else str(number) if number < 10 else ""


class ClassButtons(QListWidget):
    """A list of keys, because it scrolls when the classes are many."""

    def __init__(self, tip: str, on_number: Callable[[int], object]) -> None:
        super().__init__()
        self.setToolTip(tip)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # the keys stay with the cells
        self.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setIconSize(QSize(12, 12))
        self.setStyleSheet("QListWidget::item { padding: 2px; }")
        self._on_number = on_number
        self._lines: dict[int, tuple[str, str]] = {}
        self.clicked.connect(self._on_click)

    def show_lines(self, lines: dict[int, tuple[str, str]]) -> None:
        """Show a text and a colour for the number of each key."""
        if lines == self._lines:
            return
        self._lines = lines
        self.clear()
        for number, (text, colour) in lines.items():
            swatch = QPixmap(self.iconSize())
            swatch.fill(QColor(colour))
            self.addItem(QListWidgetItem(QIcon(swatch), f"{_key_name(number)}  {text}".strip()))

    def _on_click(self, index: Any) -> None:
        self._on_number(list(self._lines)[index.row()])


class Answers(ClassButtons):
    """The classes that can be given to pictures, in two columns, and a key for a new one."""

    def __init__(
        self, project: Project, gallery: Gallery, answer: Callable[[str | None], object]
    ) -> None:
        super().__init__(
            "Press a class's key, or click it. Its examples are in brackets.", self._on_key
        )
        self._project = project
        self._answer = answer
        self.setFlow(QListView.Flow.LeftToRight)
        self.setWrapping(True)
        self.setGridSize(QSize(176, 24))
        gallery.keyed.connect(self._on_key)

    def refresh(self) -> None:
        task = self._project.task
        lines = _class_keys(task)
        for key, one in enumerate(task.classes, 1):
            lines[key] = f"{one.name} ({task.lesson.counts[one.value]})", one.colour
            if one.name == class_of_key(task, IGNORE_KEY):
                lines[key] = f"or X  {lines[key][0]}", one.colour
                del lines[IGNORE_KEY]
        lines[len(task.classes) + 1] = "New class…", "transparent"
        self.show_lines(dict(sorted(lines.items(), key=lambda line: line[0] % 1000)))
        self.setFixedHeight(24 * min(max(math.ceil(len(lines) / 2), 2), 5) + 6)

    def _on_key(self, number: int, *_: object) -> None:
        task = self._project.task
        if number != len(task.classes) + 1:
            if (name := class_of_key(task, number)) != "":
                self._answer(name)
        elif name := (controls.ask_for_text(self, "The name of the new class:") or "").strip():
            task = self._project.task
            self._project.edit(task.with_classes(task.classes.including(name)))
            self._answer(name)
