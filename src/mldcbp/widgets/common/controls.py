"""Small controls that every dock uses. Each has a tooltip, and shows users' text as text."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from qtpy.QtCore import QSize, Qt, QTimer
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QInputDialog,
    QLabel,
    QLayout,
    QMenu,
    QMessageBox,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QSpinBox,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)
from superqt.utils import signals_blocked

#: By the columns of a summary, the most telling first.
SIZE_TITLES = {
    "area_um2": "Area, µm²",
    "area": "Area, px",
    "volume_um3": "Volume, µm³",
    "volume": "Voxels",
}
# It suits both of napari's themes.
_NEXT_STEP_STYLE = "QPushButton:enabled { background: #1f6feb; color: white; padding: 6px; }"
#: Work that follows the view waits until panning has stopped for so long.
MILLISECONDS_AFTER_PANNING = 250


class Button(QPushButton):
    def __init__(self, text: str, tip: str, action: Callable[[], object] | None = None) -> None:
        super().__init__(text)
        self._tip = tip
        self.setToolTip(tip)
        if action is not None:
            self.clicked.connect(action)

    def set_disabled_reason(self, reason: str) -> None:
        """Disable the button and say why, or with no reason enable it."""
        self.setEnabled(not reason)
        self.setToolTip(reason or self._tip)

    def point_out(self, is_next_step: bool = True) -> None:
        """Colour it, if it is the one that a newcomer should press next."""
        if self.styleSheet() != (style := _NEXT_STEP_STYLE if is_next_step else ""):
            self.setStyleSheet(style)


class MenuButton(Button):
    """Its menu is filled as it opens, so it is never out of date."""

    def __init__(self, text: str, tip: str, fill: Callable[[QMenu], None]) -> None:
        super().__init__(f"{text} ▾", tip)
        menu = QMenu(self)
        menu.setToolTipsVisible(True)
        menu.aboutToShow.connect(menu.clear)
        menu.aboutToShow.connect(self._fill_menu)
        self._fill = fill
        self.setMenu(menu)
        self.setStyleSheet("QPushButton::menu-indicator { image: none; width: 0; }")

    def _fill_menu(self) -> None:
        self._fill(self.menu())


class Choice(QComboBox):
    """A combo box of any Python values."""

    def __init__(self, tip: str, options: Iterable[tuple[str, Any]] = ()) -> None:
        super().__init__()
        self.setToolTip(tip)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self._values: list[Any] = []
        self._texts: list[str] = []
        self.offer(options)

    @property
    def value(self) -> Any:
        return self._values[self.currentIndex()] if self._values else None

    def select(self, value: Any) -> None:
        """Change the choice, quietly."""
        with signals_blocked(self):
            self.setCurrentIndex(self._values.index(value))

    def offer(self, options: Iterable[tuple[str, Any]], chosen: Any = None) -> None:
        """Change the options, quietly."""
        listed = list(options)
        texts = [text for text, _ in listed]
        self._values = [value for _, value in listed]
        with signals_blocked(self):
            if texts != self._texts:
                self._texts = texts
                self.clear()
                self.addItems(texts)
            self.setCurrentIndex(self._values.index(chosen) if chosen in self._values else 0)


class Tabs(QTabWidget):
    """They ask for the least height of their pages, or else the dock would scroll needlessly."""

    def offer(self, page: QWidget, is_offered: bool) -> None:
        """Show or hide the tab of one page."""
        self.setTabVisible(self.indexOf(page), is_offered)

    def hasHeightForWidth(self) -> bool:
        return False

    def sizeHint(self) -> QSize:
        return self.minimumSizeHint()


def add_action(
    menu: QWidget,
    text: str,
    tip: str,
    action: Callable[[], object],
    *,
    disabled_reason: str = "",
    checked: bool | None = None,
) -> None:
    item = menu.addAction(text.replace("&", "&&"))
    item.setToolTip(disabled_reason or tip)
    item.setEnabled(not disabled_reason)
    item.setCheckable(checked is not None)
    item.setChecked(bool(checked))
    item.triggered.connect(lambda *_: action())


def single_shot(parent: QWidget, action: Callable[[], object], milliseconds: int = 0) -> QTimer:
    """Make a timer that calls `action` once, so long after it was last started."""
    timer = QTimer(parent)
    timer.setSingleShot(True)
    timer.setInterval(milliseconds)
    timer.timeout.connect(action)
    return timer


def check_box(text: str, tip: str, *, checked: bool = False) -> QCheckBox:
    box = QCheckBox(text)
    box.setToolTip(tip)
    box.setChecked(checked)
    return box


def spin_box(tip: str, least: int, most: int, suffix: str = "") -> QSpinBox:
    box = QSpinBox()
    box.setToolTip(tip)
    box.setRange(least, most)
    box.setSuffix(suffix)
    box.setKeyboardTracking(False)
    return box


def scrolling(content: QWidget) -> QScrollArea:
    """Wrap a page that must not make its dock taller than the screen."""
    area = QScrollArea()
    area.setWidgetResizable(True)
    area.setFrameShape(QScrollArea.Shape.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Ignored)
    area.setWidget(content)
    return area


def note(text: str = "", *, is_bold: bool = False) -> QLabel:
    label = QLabel(text)
    label.setStyleSheet("font-weight: bold" if is_bold else "")
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setMinimumWidth(1)  # a long file name must not widen the dock
    return label


def reserve_lines(widget: QWidget, count: int) -> None:
    """Keep room for text that comes and goes, so that the buttons around it stay in place."""
    widget.setMinimumHeight(count * (widget.fontMetrics().lineSpacing() + 2))


def row(*parts: QWidget) -> QHBoxLayout:
    layout = QHBoxLayout()
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for part in parts:
        layout.addWidget(part)
    return layout


def form(rows: dict[str, QWidget | QLayout]) -> QFormLayout:
    layout = QFormLayout()
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for label, field in rows.items():
        layout.addRow(label, field)
    return layout


def column(*parts: QWidget | QLayout, stretch: QWidget | None = None) -> QWidget:
    """Make a widget of some parts, one above another, with a margin around them."""
    widget = QWidget()
    widget.setLayout(stack(*parts, stretch=stretch, margin=4))
    return widget


def stack(
    *parts: QWidget | QLayout, stretch: QWidget | None = None, margin: int = 0
) -> QVBoxLayout:
    """Lay out parts one above another. Spare height goes to `stretch`, or else to the bottom."""
    layout = QVBoxLayout()
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(max(margin, 2))
    for part in parts:
        if isinstance(part, QLayout):
            layout.addLayout(part)
        else:
            layout.addWidget(part, 1000 * (part is stretch))
    layout.addStretch(1)  # it gets next to nothing, unless there is no `stretch` on show
    return layout


def ask_to_save(parent: QWidget, title: str, name: str, suffix: str) -> Path | None:
    """Ask for a file. The dialog adds the suffix, so it asks before replacing the right one."""
    dialog = QFileDialog(parent, title, name + suffix, f"*{suffix}")
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(suffix)
    path = Path(dialog.selectedFiles()[0]) if dialog.exec() else None
    dialog.deleteLater()
    if path is None or path.suffix.lower() == suffix:
        return path
    path = path.with_name(path.name + suffix)  # Qt takes the ".5um" of "0.5um" for a suffix
    return None if path.exists() and not confirm(parent, f"Replace {path.name}?") else path


def ask_to_open(parent: QWidget, title: str, patterns: str) -> Path | None:
    path, _ = QFileDialog.getOpenFileName(parent, title, "", f"{patterns};;*")
    return Path(path) if path else None


def ask_for_folder(parent: QWidget, title: str) -> Path | None:
    path = QFileDialog.getExistingDirectory(parent, title)
    return Path(path) if path else None


def ask_for_text(parent: QWidget, question: str, text: str = "") -> str | None:
    answer, agreed = QInputDialog.getText(parent, "MLD-CBP", question, text=text)
    return str(answer) if agreed else None


def ask_which(parent: QWidget, question: str, answers: list[str]) -> str | None:
    """Ask the user to choose an answer. Return None if they cancel."""
    box = QMessageBox(QMessageBox.Icon.Question, "MLD-CBP", question, parent=parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    for answer in answers:
        box.addButton(answer, QMessageBox.ButtonRole.AcceptRole)
    box.addButton(QMessageBox.StandardButton.Cancel)
    box.exec()
    chosen = (button := box.clickedButton()) and button.text()
    box.deleteLater()
    return chosen if chosen in answers else None


def confirm(parent: QWidget, question: str) -> bool:
    return ask_which(parent, question, ["Yes"]) is not None
