"""What the pages share: fields for a folder, and jobs whose refusals name those fields."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import pandas as pd
from magicgui.widgets import FileEdit
from qtpy.QtWidgets import QLabel, QLineEdit, QWidget
from superqt.utils import signals_blocked

from mldcbp.batch.listing import Listing
from mldcbp.core.messages import Message, Refusal
from mldcbp.core.options import FolderOptions
from mldcbp.project.jobs import Steps, Work
from mldcbp.widgets.common.controls import Choice, stack
from mldcbp.widgets.common.jobs import REFUSAL_STYLE, REFUSALS
from mldcbp.widgets.common.settings import OptionsForm
from mldcbp.widgets.common.views import FrameView

Result = TypeVar("Result")

_LABELS = {
    "regions": "the field Regions",
    "whole_images": "Advanced > One class per image",
    **{name: f"Advanced > {one.label}" for name, one in FolderOptions.declarations().items()},
}


def path_field(
    placeholder: str, tip: str, on_change: Callable[[], None], patterns: str | None = None
) -> FileEdit:
    """Make a field for a file that matches `patterns`, or without them for a folder."""
    field = FileEdit(mode="r" if patterns else "d", filter=patterns, nullable=True, tooltip=tip)
    field.choose_btn.text = "Browse…"
    field.choose_btn.tooltip = tip
    line = field.line_edit.native
    line.setPlaceholderText(placeholder)
    line.setToolTip(tip)
    line.textChanged.connect(partial(_on_text, line, on_change))
    line.editingFinished.connect(partial(_on_typed, line, on_change))
    return field


def reading_form(on_change: Callable[[], None]) -> OptionsForm:
    """Make the rows for what the files do not say themselves."""
    rows = OptionsForm(
        FolderOptions, ["pattern", "group_pattern", "group_by_folder", "axes", "channel_names"]
    )
    rows.changed.connect(on_change)
    return rows


def in_field_terms(message: Message) -> str:
    """Spell the options in a message as the dock's fields."""
    return message.spelled(lambda option: _LABELS.get(option.name, str(option)))


def naming_fields(steps: Steps[Result]) -> Steps[Result]:
    """Run a job whose refusals name the dock's fields instead of parameters."""
    try:
        return (yield from steps)
    except (Refusal, OSError) as error:
        raise Refusal(in_field_terms(Message.of(error))) from error


def shown_in(label: QLabel, steps: Steps[object]) -> Steps[str]:
    """Run a job whose refusal stays on a page until its fields change."""
    label.setStyleSheet("")
    try:
        yield from naming_fields(steps)
    except REFUSALS as error:
        label.setText(str(error))
        label.setStyleSheet(REFUSAL_STYLE)
    return ""


def _on_text(line: QLineEdit, on_change: Callable[[], None], _: str) -> None:
    if not line.isModified():  # half a typed path may be a whole disk, which takes long to list
        on_change()


def _on_typed(line: QLineEdit, on_change: Callable[[], None]) -> None:
    if line.isModified():
        with signals_blocked(line):
            line.setText(line.text().strip('"'))  # Windows quotes a copied path
        on_change()


_ROLES = {"image": "Images", "regions": "Files of regions", "passed over": "Passed over"}


class ListingView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.role = Choice("Every file in the folder is of one of these kinds.")
        self.view = FrameView("Check each image's class, group and regions before you start.")
        self.view.setMinimumHeight(80)
        self.setLayout(stack(self.role, self.view, stretch=self.view))
        self._tables: dict[str, pd.DataFrame] = {}
        self.role.currentIndexChanged.connect(self._show)

    def showing(self, listing: Listing) -> Steps[None]:
        self.show_table((yield Work("Listing", lambda _: listing.table())))

    def show_table(self, table: pd.DataFrame | None) -> None:
        roles = [] if table is None else table.groupby("role", sort=False)
        self._tables = {
            role: files.loc[:, (files != "").any()].drop(columns="role") for role, files in roles
        }
        counts = [(f"{_ROLES[role]}: {len(files):,}", role) for role, files in self._tables.items()]
        everything = ", ".join(text.lower() for text, _ in counts[1:])
        if everything:  # so that nobody has to open the list to learn of them
            counts[0] = f"{counts[0][0]} ({everything})", counts[0][1]
        self.role.offer(counts)
        self.role.setVisible(bool(counts))
        self._show()

    def _show(self) -> None:
        self.view.show_frame(self._tables.get(self.role.value, pd.DataFrame()))
