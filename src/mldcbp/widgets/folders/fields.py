"""What the pages share: fields for a folder, and jobs whose refusals name those fields."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from magicgui.widgets import FileEdit
from qtpy.QtWidgets import QLabel, QLineEdit, QWidget
from superqt.utils import signals_blocked

from mldcbp.core.messages import Message, Option
from mldcbp.core.parallel import Progress
from mldcbp.project.jobs import Steps, Task
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.jobs import REFUSAL_STYLE, REFUSALS, JobBar

Result = TypeVar("Result")

_LABELS = {
    "regions": "the field Regions",
    "axes": "Advanced > Axes",
    "channel_names": "Advanced > Channel names",
    "group_pattern": "Advanced > Groups",
    "group_by_folder": "Each folder is a group",
    "whole_images": "Advanced > One class per image",
}


def path_field(
    placeholder: str, tip: str, on_change: Callable[[], None], patterns: str | None = None
) -> FileEdit:
    """For a file that matches `patterns`, or without them for a folder."""
    field = FileEdit(mode="r" if patterns else "d", filter=patterns, nullable=True, tooltip=tip)
    field.choose_btn.text = "Browse…"
    field.choose_btn.tooltip = tip
    line = field.line_edit.native
    line.setPlaceholderText(placeholder)
    line.setToolTip(tip)
    line.textChanged.connect(partial(_on_text, line, on_change))
    line.editingFinished.connect(partial(_on_typed, line, on_change))
    return field


class ReadingFields:
    """What the files do not say themselves."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.groups = _text_field(
            r"None; or such as slide(\d+)",
            "A regular expression that finds the slide or animal in each file's name or folders.",
        )
        self.by_folder = controls.check_box(
            "Each folder is a group", "The images of one slide, well or animal lie in one folder."
        )
        self.axes = _text_field(
            "As the files say; or such as CYX",
            "The axes, in place of what the files say: C for channels, Z for depth, T for time.",
        )
        self.channel_names = _text_field(
            "As the files say; or such as DAPI, GFP",
            "A name for each channel, in the files' order.",
        )
        self.by_folder.toggled.connect(on_change)
        for field in (self.groups, self.axes, self.channel_names):
            field.editingFinished.connect(partial(_on_typed, field, on_change))

    @property
    def rows(self) -> dict[str, QWidget]:
        return {
            "Groups": self.groups,
            "": self.by_folder,
            "Axes": self.axes,
            "Channel names": self.channel_names,
        }

    @property
    def options(self) -> dict[str, Any]:
        """As `list_folder` takes them."""
        names = self.channel_names.text().strip()
        return {
            "group_pattern": self.groups.text() or None,
            "group_by_folder": self.by_folder.isChecked(),
            "axes": self.axes.text().strip() or None,
            "channel_names": [name.strip() for name in names.split(",")] if names else None,
        }


def in_field_terms(message: Message) -> str:
    return message.spelled(lambda option: _LABELS.get(option.name, str(option)))


def task(title: str, work: Callable[[Progress | None], Result]) -> Steps[Result]:
    """A job of one task, whose refusals name the dock's fields instead of parameters."""
    try:
        return (yield Task(title, work))
    except (ValueError, OSError) as error:
        if Option("overwrite", True) in Message.of(error).parts:
            raise
        raise ValueError(in_field_terms(Message.of(error))) from error


def save_as(jobs: JobBar, name: str, suffix: str, write: Callable[[Path], None]) -> None:
    jobs.save_as(name, suffix, lambda path: task("Saving", lambda _: write(path)))


def shown_in(label: QLabel, steps: Steps[None]) -> Steps[str]:
    """A refusal of a page's fields stays on that page until they change."""
    label.setStyleSheet("")
    try:
        yield from steps
    except REFUSALS as error:
        label.setText(str(error))
        label.setStyleSheet(REFUSAL_STYLE)
    return ""


def _text_field(placeholder: str, tip: str) -> QLineEdit:
    field = QLineEdit()
    field.setPlaceholderText(placeholder)
    field.setToolTip(tip)
    return field


def _on_text(line: QLineEdit, on_change: Callable[[], None], _: str) -> None:
    if not line.isModified():  # half a typed path may be a whole disk, which takes long to list
        on_change()


def _on_typed(line: QLineEdit, on_change: Callable[[], None]) -> None:
    if line.isModified():
        with signals_blocked(line):
            line.setText(line.text().strip('"'))  # Windows quotes a copied path
        on_change()
