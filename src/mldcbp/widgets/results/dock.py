"""Every answer as a thumbnail, each class's share, the conditions, and the check."""

from dataclasses import replace
from typing import Any

import pandas as pd
from qtpy.QtCore import Qt
from superqt.utils import qdebounced

from mldcbp.batch.replicates import describe_conditions
from mldcbp.project import review
from mldcbp.project.jobs import Steps
from mldcbp.results.shares import describe_unlike, unlike_images
from mldcbp.results.table import Results
from mldcbp.widgets.common.controls import Button, Tabs, reserve_lines, row
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.results.check_pages import SamplePage, SquaresPage
from mldcbp.widgets.results.conditions_page import ConditionsPage
from mldcbp.widgets.results.review_pages import GalleryPage, MapsPage
from mldcbp.widgets.results.shares_page import SharesPage

_MILLISECONDS_AFTER_A_CHANGE = 300


class ResultsWidget(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.gallery = GalleryPage(self)
        self.maps = MapsPage(self)
        self.shares = SharesPage(self)
        self.conditions = ConditionsPage(self)
        self.squares = SquaresPage(self)
        self.sample = SamplePage(self)
        self.tabs = Tabs()
        for title, page in (
            ("Gallery", self.gallery),
            ("Maps", self.maps),
            ("Shares", self.shares),
            ("Conditions", self.conditions),
            ("Check", self.squares),
            ("Check", self.sample),
        ):
            self.tabs.addTab(page, title)
        self.table_button = Button(
            "Save table…", "A row for every cell, image or area, as CSV.", self._save_table
        )
        self.report_button = Button(
            "Save report…",
            "Scores, shares, check and Methods, as one page.",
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
        self._spot_check: object = None
        refresh_soon = qdebounced(self._refresh, _MILLISECONDS_AFTER_A_CHANGE, parent=self)
        self.signals.changed.connect(refresh_soon)
        self.signals.look_changed.connect(refresh_soon)
        self.came_to_front.connect(refresh_soon)
        self.went_to_back.connect(self.squares.stop)
        self._refresh()

    def show_held_out(self, actual: str, predicted: str | None) -> None:
        """Show the examples behind a row or a cell of the confusion matrix."""
        self.tabs.setCurrentWidget(self.gallery)
        self.gallery.show_held_out(actual, predicted)

    def go_to(self, table: pd.DataFrame, number: int) -> None:
        self.jobs.start("go", self.workspace.go_to.steps(**review.place_in(table, number)))

    def _on_page(self) -> None:
        self.tabs.currentWidget().view.setFocus()
        self.squares.stop()
        self._refresh()

    def _state(self) -> object:
        """Identify what the results are made from. Judgements wait until their page is left."""
        project = self.project
        if self.tabs.currentWidget() is not self.sample:
            self._spot_check = project.task.spot_check
        document = replace(project.document, spot_check=None, area_check=None, reference="")
        return (
            document,
            project.snapshot.pixels,
            project.task_type,
            project.task.images,
            project.look,
            self._spot_check,
        )

    def _refresh(self) -> None:
        reason = (
            ""
            if self.project.task.has_model
            else "Waiting for a model. Train one in the Classifier."
        )
        for button in (self.table_button, self.report_button):
            button.set_disabled_reason(reason)
        if reason:
            self.tabs.hide()
            self._made_from = None
            self.jobs.say(reason)
        # All images are classified for this dock, so it waits until it is looked at.
        elif self.is_in_front and self.squares.number is None and self._made_from != self._state():
            self._made_from = self._state()
            self.jobs.start("table", self._results(), self._show, topic="table")

    def _results(self) -> Steps[Results]:
        try:
            return (yield from self.workspace.results.steps())
        except Exception:  # what is on show is of an earlier document
            self.tabs.hide()
            raise

    def _show(self, results: Results) -> str:
        task = self.project.task
        self.tabs.show()
        self.shares.show_results(results)
        if results.kind == "maps":
            self.maps.show_results(results)
            self._offer(self.maps, self.gallery)
        else:
            thumbnails = review.thumbnails(task, results.rows, self.project.look)
            self.gallery.show_table(results.rows.copy(), thumbnails)
            self._offer(self.gallery, self.maps)
        checks: list[Any] = [self.sample, self.squares]
        wanted, other = checks[::-1] if task.is_checked_by_squares else checks
        wanted.show_results(results)
        self._offer(wanted, other)
        self.conditions.show_results(results)
        sources = list(map(task.snapshot.source, task.images.values()))
        notes = describe_unlike(unlike_images(results.rows)), review.describe_gaps(results.rows)
        return " ".join(filter(None, [*notes, *describe_conditions(sources)]))

    def _offer(self, page: Any, in_place_of: Any) -> None:
        self.tabs.setTabVisible(self.tabs.indexOf(page), True)
        if self.tabs.currentWidget() is in_place_of:
            self.tabs.setCurrentWidget(page)
        self.tabs.setTabVisible(self.tabs.indexOf(in_place_of), False)

    def _save_table(self) -> None:
        self.jobs.save_as("classes", ".csv", self.workspace.export.steps)

    def _save_report(self) -> None:
        self.jobs.save_as("report", ".html", self.workspace.export.steps)
