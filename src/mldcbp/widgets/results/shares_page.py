"""Each class's count, share and area or density, as a plot and a table."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels, Shapes
from qtpy.QtWidgets import QMenu
from superqt.utils import signals_blocked

from mldcbp.core.columns import text_column
from mldcbp.core.outlines import is_ignored
from mldcbp.core.wells import are_wells
from mldcbp.results.shares import (
    NO_DENSITY,
    describe_value,
    is_unchecked,
    lacks_density,
    name_strata,
    summarise,
)
from mldcbp.results.table import Results
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, Choice, MenuButton, add_action, note, row
from mldcbp.widgets.common.dock import Panel
from mldcbp.widgets.common.views import Canvas, FrameView

_UNCHECKED = "These counts are unchecked, and can be far off. Correct them under Recount."
_NO_DENSITY = f"{NO_DENSITY} Type it under Open > Read as."
_LEVELS = {"all": 0, "condition": 1, "group": 2, "image": 3}


class SharesPage(Panel):
    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.plots = Choice("What the plot shows.")
        self.compartments = MenuButton(
            "Compartments", "Count the cells in each tissue or region.", self._fill_compartments
        )
        self.canvas = Canvas(dock, 220)
        self.without_border = controls.check_box(
            "No border cells",
            "Leave out the cells that an image's edge cuts.",
            checked=dock.project.document.without_border,
        )
        self.save_button = Button("Save shares…", "Save these numbers as CSV.", self._save)
        self.figure_button = Button(
            "Save plot…", "Save it for every class, as SVG.", self._save_plot
        )
        self.view = FrameView(
            "In all, and for each condition, group and image.", stretch_first=True
        )
        self.remark = note()
        top = row(self.plots, self.compartments)
        top.setStretch(0, 1)
        buttons = row(self.without_border, self.save_button, self.figure_button)
        parts = top, self.canvas, self.remark, self.view, buttons
        self.fill(*parts, stretch=self.view)
        self.summary = pd.DataFrame()
        self._had_compartments = False
        self.without_border.toggled.connect(self._on_border)
        self.plots.currentIndexChanged.connect(self._draw)

    def show_results(self, results: Results) -> None:
        project = self.project
        # In the order of their keys, as the Classifier lists them.
        known = project.task.model_classes
        classes = [name for name in project.task.classes.values() if name in known]
        without_border = project.document.without_border
        summary = self.summary = summarise(results, classes, without_border=without_border)
        with signals_blocked(self.without_border):
            self.without_border.setChecked(without_border)
        self.without_border.setVisible("touches_border" in results.rows)
        self.compartments.setVisible("compartment" in results.rows)
        remarks = [_UNCHECKED] if is_unchecked(summary) else []
        remarks += [_NO_DENSITY] if lacks_density(summary) else []
        if project.task.can_ask and not project.task.is_drawn and "checked" not in summary:
            remarks.append(project.task.describe_accuracy())
        self.remark.setText(" ".join(remarks))
        self.remark.setVisible(bool(remarks))
        names = [
            object_class.name
            for object_class in self.project.task.classes
            if object_class.name in set(summary["class"]) and not object_class.background
        ]
        options: list[tuple[str, Any]] = [("Shares", None)]
        chosen = self.plots.value
        has_compartments = any(text_column(summary, "compartment"))
        if has_compartments:
            options += [(f"{name} by compartment", ("compartments", name)) for name in names]
            chosen = chosen if self._had_compartments else options[-len(names)][1]
        if are_wells(summary["group"][summary["level"] == "group"]):
            options += [(f"{name} on the plate", ("plate", name)) for name in names]
        self._had_compartments = has_compartments
        self.plots.offer(options, chosen)
        self._draw()

    def _plot(self, *, every_class: bool) -> Any:
        kind, name = self.plots.value or ("shares", None)
        summary = self.summary
        colours = self.project.task.classes.colours_by_name()
        rows = summary if every_class or name is None else summary[summary["class"] == name]
        return partial(_plot, kind, rows, colours)

    def _draw(self) -> None:
        summary = self.summary
        self.canvas.show_plot(None if summary.empty else self._plot(every_class=False))
        _, name = self.plots.value or (None, None)
        self.view.show_frame(_readable(summary, name))

    def _fill_compartments(self, menu: QMenu) -> None:
        space = self.workspace
        project = self.project
        if shown := space.images.current:
            for layer in space.images.user_layers(Shapes, Labels):
                if layer is not shown.regions and layer is not shown.strokes:
                    is_chosen = layer is shown.within
                    choose = partial(
                        self._use_regions, shown.source.layer, None if is_chosen else layer
                    )
                    tip = "In this image, count the cells in each of these regions."
                    add_action(menu, f"Regions of {layer.name}", tip, choose, checked=is_chosen)
        menu.addSeparator()
        for name in filter(None, dict.fromkeys(text_column(self.summary, "compartment"))):
            is_chosen = name == project.document.distance_to
            choose = partial(space.measure_distance, None if is_chosen else name)
            tip = "The table gets each cell's distance to this border, negative inside it."
            add_action(menu, f"Distance to {name}", tip, choose, checked=is_chosen)
        if not any(text_column(self.summary, "compartment")):
            reason = "Teach a map of the tissue, or draw or open some regions."
            add_action(
                menu, "Map the tissue first, or draw regions", "", str, disabled_reason=reason
            )

    def _use_regions(self, image: Any, layer: Any) -> None:
        with self.jobs.reporting():
            self.workspace.set_compartments(image, layer)

    def _on_border(self, without: bool) -> None:
        self.project.edit(replace(self.project.document, without_border=without))

    def _save(self) -> None:
        self.jobs.save_as("shares", ".csv", self.workspace.export_shares.steps)

    def _save_plot(self) -> None:
        if not self.summary.empty:
            self.canvas.save("plot", self._plot(every_class=True))


def _plot(kind: str, summary: pd.DataFrame, *arguments: Any, **options: Any) -> Any:
    from mldcbp.results import figures  # loads matplotlib

    if kind == "plate":
        wells = figures.well_shares(summary)
        return figures.plot_plate(wells, *arguments, **options)
    plot = figures.plot_summary if kind == "shares" else figures.plot_compartments
    return plot(summary, *arguments, **options)


def _readable(summary: pd.DataFrame, only: str | None) -> pd.DataFrame:
    """Keep the rows of `only` one class, with compartments; or of all, for whole images."""
    rows = summary.loc[summary["level"].map(_LEVELS).sort_values(kind="stable").index]
    if "file" in rows:  # the only image of a group would repeat the group's rows
        repeats = (rows["level"] == "image") & (text_column(rows, "group") != "")
        files = rows["file"][repeats].groupby(text_column(rows, "group")[repeats])
        rows = rows.drop(files.filter(lambda group_files: group_files.nunique() == 1).index)
    if summary["images"].max() == 1:  # and the only image of all would repeat the totals
        rows = rows[rows["level"] == "all"]
    rows = rows[rows["class"] == only if only else text_column(rows, "compartment") == ""]
    rows = rows[~rows["class"].map(is_ignored).astype(bool)] if "count" in rows else rows
    names = pd.Series(np.where(rows["level"] == "condition", "No condition", "All"), rows.index)
    for column in rows.filter(["condition", "group", "file"]):
        names = names.mask(rows[column] != "", rows[column])
    if "checked" in rows:
        names = names.mask(~rows["checked"], names + " (raw)")
    shown = pd.DataFrame({"Where": names})
    if any(parts := name_strata(rows)):
        shown["Part"] = parts
    if not only:
        shown["Class"] = rows["class"]
    sizes = {"per_mm2": "Per mm²"} if "count" in rows else controls.SIZE_TITLES
    size = [column for column in sizes if column in rows and rows[column].notna().any()][:1]
    records = rows.to_dict("records")
    for column, title in ({"count": "Count", "share": "Share"} | sizes).items():
        if column in rows and (column not in sizes or column in size):
            shown[title] = [describe_value(one, column) for one in records]
    return shown
