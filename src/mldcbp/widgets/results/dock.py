"""Every answer as a thumbnail, each class's share, the conditions, and the spot check."""

from functools import partial
from typing import Any

import pandas as pd
from qtpy.QtCore import Qt
from superqt.utils import qdebounced

from mldcbp.core.schema import is_area_table
from mldcbp.datasets.conditions import describe_conditions
from mldcbp.project import results, review
from mldcbp.widgets.common.controls import Button, Tabs, reserve_lines, row
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.results.conditions_page import ConditionsPage
from mldcbp.widgets.results.gallery_page import GalleryPage
from mldcbp.widgets.results.shares_page import SharesPage
from mldcbp.widgets.results.spot_check_page import SpotCheckPage

_MILLISECONDS_AFTER_A_CHANGE = 300


class ResultsWidget(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.gallery = GalleryPage(self)
        self.shares = SharesPage(self)
        self.conditions = ConditionsPage(self)
        self.spot_check = SpotCheckPage(self)
        self.tabs = Tabs()
        for title, page in (
            ("Gallery", self.gallery),
            ("Shares", self.shares),
            ("Conditions", self.conditions),
            ("Spot check", self.spot_check),
        ):
            self.tabs.addTab(page, title)
        self.table_button = Button(
            "Save table…", "A row for every cell or image, as CSV.", self._save_table
        )
        self.report_button = Button(
            "Save report…",
            "Scores, shares, spot check and Methods, as one page.",
            self._save_report,
        )
        reserve_lines(self.jobs, 2)
        self.fill(
            self.tabs, self.jobs, row(self.table_button, self.report_button), stretch=self.tabs
        )
        for button in (self.table_button, self.report_button):
            button.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # the number keys stay with the gallery
        self.tabs.currentChanged.connect(self._on_page)
        self._made_from: object = None
        refresh_soon = qdebounced(self._refresh, _MILLISECONDS_AFTER_A_CHANGE, parent=self)
        self.signals.changed.connect(refresh_soon)
        self.signals.look_changed.connect(refresh_soon)
        self.came_to_front.connect(refresh_soon)
        self._refresh()

    def show_held_out(self, actual: str, predicted: str | None) -> None:
        """The examples behind a row or a cell of the confusion matrix."""
        self.tabs.setCurrentWidget(self.gallery)
        self.gallery.show_held_out(actual, predicted)

    def go_to(self, table: pd.DataFrame, number: int) -> None:
        self.jobs.start("go", self.workspace.go_to.steps(**review.place_in(table, number)))

    def _on_page(self) -> None:
        self.tabs.currentWidget().view.setFocus()

    def _state(self) -> object:
        project = self.project
        entries = list(results.entries_in_results(project).values())
        models = project.model, project.tissue.model, project.finder, project.distance_to
        return *models, project.kind, project.revision, project.look, entries

    def _refresh(self) -> None:
        reason = "" if self.project.model else "Waiting for a model. Train one in the Classifier."
        for button in (self.table_button, self.report_button):
            button.set_disabled_reason(reason)
        self.tabs.setVisible(not reason)
        if reason:
            self.jobs.say(reason)
        # All images are classified for this dock, so it waits until it is looked at.
        elif self.is_in_front and self._made_from != (state := self._state()):
            self._made_from = state
            self.jobs.start("table", self.workspace.table.steps(), self._show, topic="table")

    def _show(self, table: pd.DataFrame) -> str:
        of_maps = is_area_table(table)
        thumbnails = review.thumbnails(self.project, table)
        for page in (self.gallery, self.spot_check):
            self.tabs.setTabVisible(self.tabs.indexOf(page), not of_maps)
            if not of_maps:
                page.show_table(table, thumbnails)
        self.shares.show_table(table)
        self.conditions.show_table(table)
        sources = [entry.source for entry in results.entries_in_results(self.project).values()]
        return " ".join([results.describe_gaps(table), *describe_conditions(sources)]).strip()

    def _save_table(self) -> None:
        self._save("classes", ".csv")

    def _save_report(self) -> None:
        self._save("report", ".html")

    def _save(self, name: str, suffix: str) -> None:
        self.jobs.save_as(name, suffix, partial(self.workspace.export.steps, overwrite=True))
