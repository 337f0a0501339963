"""Looking predictions over: the gallery that corrects them, and the maps."""

from html import escape
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtCore import Qt

from mldcbp.core.columns import KEY, compartments_of, lie_in, text_column
from mldcbp.project import review
from mldcbp.results.table import Results
from mldcbp.widgets.common.controls import Choice, note, row
from mldcbp.widgets.common.dock import Panel
from mldcbp.widgets.common.pictures import Gallery, class_of_key, describe_keys


class GalleryPage(Panel):
    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.which = Choice("Which ones to show.", [("All", None)])
        self.order = Choice(
            "Their order.",
            [("Unsure first", 1), ("Sure first", -1), ("By image", 0)],
        )
        self.compartment = Choice("Show only the cells of one tissue or region.")
        self.view = Gallery()
        self._keys = note()
        self.fill(
            row(self.which, self.order),
            self.compartment,
            self.view,
            self._keys,
            stretch=self.view,
        )
        self.table = pd.DataFrame()
        self._thumbnail = None
        #: How many places were in view, or above it, when a key was last pressed.
        self._reviewed = 0
        self._look = dock.project.look
        self._cell: tuple[str, str | None] | None = None
        for choice in (self.which, self.order, self.compartment):
            choice.currentIndexChanged.connect(self._arrange)
        dock.stage.follow(self.view)
        self.view.keyed.connect(self._on_key)
        self.view.opened.connect(self._on_open)

    def show_table(self, table: pd.DataFrame, thumbnail: Any) -> None:
        """Sort anew. What was in view at the last correction keeps its place, or it would jump."""
        same_objects = table.filter(KEY).equals(self.table.filter(KEY))
        self.table = table
        self._offer(self.which.value)
        names = compartments_of(table)
        self.compartment.offer(
            [("In any compartment", ""), *((f"In {n}", n) for n in names)], self.compartment.value
        )
        self.compartment.setVisible(bool(names))
        self._keys.setText(
            f"A key corrects: {describe_keys(self.project.task)}. Double-click to go there."
        )
        if not same_objects or self._look != self.project.look:
            self._thumbnail = thumbnail
            self._look = self.project.look
            self._reviewed = 0
        if same_objects and self._reviewed:
            kept = self.view.rows[: self._reviewed]
            rows = self._sorted_rows()
            self.view.reorder(np.concatenate([kept, rows[~np.isin(rows, kept)]]))
            self.view.update_rows(table, self.project.task.classes.colours_by_name())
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
            for object_class in self.project.task.classes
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
            colours = self.project.task.classes.colours_by_name()
            self.view.show_rows(self.table, self._thumbnail, colours, self._sorted_rows())

    def _sorted_rows(self) -> np.ndarray:
        table = self.table
        which = self.which.value
        if isinstance(which, tuple):
            rows = review.held_out_rows(self.project.task, table, *which)
        elif isinstance(which, list):
            rows = np.flatnonzero(table[which[0]].fillna("").astype(bool))
        else:
            rows = np.flatnonzero(
                table["predicted"].notna() if which is None else table["predicted"] == which
            )
        if within := self.compartment.value:
            rows = rows[lie_in(text_column(table, "compartment")[rows], within)]
        order = np.argsort(
            self.order.value * table["confidence"].to_numpy(float)[rows], kind="stable"
        )
        return rows[order]

    def _on_key(self, number: int, rows: list[int]) -> None:
        if (name := class_of_key(self.project.task, number)) != "":
            self._reviewed = max(self._reviewed, self.view.last_visible_place() + 1)
            self.table.loc[self.table.index[rows], "annotated"] = name or ""
            self.view.update_rows(self.table, self.project.task.classes.colours_by_name())
            self.jobs.start(
                f"correct {rows}", self.workspace.correct.steps(self.table.iloc[rows], name)
            )

    def _on_open(self, number: int) -> None:
        self.dock.look_at(review.place_in(self.table, number))


class MapsPage(Panel):
    """A contact sheet, on which a field that went wrong stands out."""

    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.view = Gallery(least_side=130)
        about = note(
            "Each map has the model's certainty, and the lowest come first. It can be sure and "
            "wrong, so look at all. Double-click one that looks wrong, and paint on it."
        )
        self._legend = note()
        self._legend.setTextFormat(Qt.TextFormat.RichText)
        self.fill(about, self.view, self._legend, stretch=self.view)
        self.table = pd.DataFrame()
        self.view.opened.connect(self._on_open)

    def show_results(self, results: Results) -> None:
        task = self.project.task
        self.table, thumbnail = review.contact_sheet(task, results, self.project.look)
        names = self.table["file"].map(lambda file: PurePosixPath(file).stem)
        if self.table["file"].duplicated().any():
            names = self.table["plane"].astype(str) + " of " + names
        self.view.show_rows(self.table.assign(caption=names), thumbnail, {})
        swatch = '<span style="color: {}">■</span>&nbsp;{}'
        self._legend.setText(
            " ".join(swatch.format(c.colour, escape(c.name)) for c in task.classes)
        )

    def _on_open(self, number: int) -> None:
        self.dock.look_at(review.place_in(self.table, number))
