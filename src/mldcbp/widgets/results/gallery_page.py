"""The predictions of all images as thumbnails, which a key corrects."""

from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtWidgets import QVBoxLayout, QWidget

from mldcbp.core.schema import KEY
from mldcbp.project import review
from mldcbp.project.classes import Classes
from mldcbp.widgets.common.controls import Choice, column, note, row
from mldcbp.widgets.gallery.view import Gallery
from mldcbp.widgets.gallery.width_choice import WidthChoice


def describe_keys(classes: Classes) -> str:
    return ", ".join(
        f"{key} {object_class.name}" for key, object_class in enumerate(classes.all[:9], 1)
    )


class GalleryPage(QWidget):
    def __init__(self, dock: Any) -> None:
        super().__init__()
        self._dock = dock
        self._project = dock.project
        self.which = Choice(
            "Which ones to show. A click on the confusion matrix adds a choice.", [("All", None)]
        )
        self.order = Choice(
            "Their order.",
            [("Unsure first", 1), ("Sure first", -1), ("By image", 0)],
        )
        self.view = Gallery()
        self._keys = note()
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(
            column(
                row(self.which, self.order, WidthChoice(dock)),
                self.view,
                self._keys,
                stretch=self.view,
            )
        )
        self.table = pd.DataFrame()
        self._thumbnail = None
        #: How many places were in view, or above it, when a key was last pressed.
        self._reviewed = 0
        self._look = dock.project.look
        self._cell: tuple[str, str | None] | None = None
        for choice in (self.which, self.order):
            choice.currentIndexChanged.connect(self._arrange)
        self.view.keyed.connect(self._on_key)
        self.view.opened.connect(self._on_open)

    def show_table(self, table: pd.DataFrame, thumbnail: Any) -> None:
        """Sort anew. What was in view at the last correction keeps its place, or it would jump."""
        same_objects = table.filter(KEY).equals(self.table.filter(KEY))
        self.table = table
        self._offer(self.which.value)
        self._keys.setText(
            f"A key corrects: {describe_keys(self._project.classes)}. Double-click to go there."
        )
        if not same_objects or self._look != self._project.look:
            self._thumbnail = thumbnail
            self._look = self._project.look
            self._reviewed = 0
        if same_objects and self._reviewed:
            kept = self.view.rows[: self._reviewed]
            rows = self._sorted_rows()
            self.view.reorder(np.concatenate([kept, rows[~np.isin(rows, kept)]]))
            self.view.update_rows(table, self._project.classes.colours_by_name())
        else:
            self._arrange()

    def show_held_out(self, actual: str, predicted: str | None) -> None:
        self._cell = actual, predicted
        self._offer(self._cell)
        self._arrange()

    def _offer(self, chosen: object) -> None:
        options: list[tuple[str, Any]] = [("All", None)]
        options += [
            (f"Predicted {object_class.name}", object_class.name)
            for object_class in self._project.classes
        ]
        options += [("Your examples", ["annotated"]), ("Unlike any example", ["unfamiliar"])]
        if self._cell:
            actual, predicted = self._cell
            options.append(
                (
                    f"Examples of {actual}" + (f" taken for {predicted}" if predicted else ""),
                    self._cell,
                )
            )
        self.which.offer(options, chosen)

    def _arrange(self) -> None:
        self._reviewed = 0
        if self._thumbnail is not None:
            colours = self._project.classes.colours_by_name()
            self.view.show_rows(self.table, self._thumbnail, colours, self._sorted_rows())

    def _sorted_rows(self) -> np.ndarray:
        table = self.table
        which = self.which.value
        if isinstance(which, tuple):
            rows = review.held_out_rows(self._project, table, *which)
        elif isinstance(which, list):
            rows = np.flatnonzero(table[which[0]].fillna("").astype(bool))
        else:
            rows = np.flatnonzero(
                table["predicted"].notna() if which is None else table["predicted"] == which
            )
        order = np.argsort(
            self.order.value * table["confidence"].to_numpy(float)[rows], kind="stable"
        )
        return rows[order]

    def _on_key(self, number: int, rows: list[int]) -> None:
        if number <= len(self._project.classes):
            name = self._project.classes.all[number - 1].name if number else None
            self._reviewed = max(self._reviewed, self.view.last_visible_place() + 1)
            self.table.loc[self.table.index[rows], "annotated"] = name or ""
            self.view.update_rows(self.table, self._project.classes.colours_by_name())
            self._dock.jobs.start(
                f"correct {rows}", self._dock.workspace.correct.steps(self.table.iloc[rows], name)
            )

    def _on_open(self, number: int) -> None:
        self._dock.go_to(self.table, number)
