"""The last step: every answer as a thumbnail, each class's share, the conditions, and the check."""

from dataclasses import replace
from functools import partial
from typing import Any

from qtpy.QtCore import Qt

from mldcbp.batch.replicates import describe_conditions
from mldcbp.project import review
from mldcbp.project.jobs import Steps
from mldcbp.results.shares import describe_unlike, unlike_images
from mldcbp.results.table import Results
from mldcbp.widgets.common.controls import Button, Tabs, row, single_shot, stack
from mldcbp.widgets.common.dock import Panel
from mldcbp.widgets.results.check_pages import SamplePage, SquaresPage
from mldcbp.widgets.results.conditions_page import ConditionsPage
from mldcbp.widgets.results.review_pages import GalleryPage, MapsPage
from mldcbp.widgets.results.shares_page import SharesPage

_MILLISECONDS_AFTER_A_CHANGE = 300


class ResultsPage(Panel):
    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.gallery = GalleryPage(dock)
        self.maps = MapsPage(dock)
        self.shares = SharesPage(dock)
        self.conditions = ConditionsPage(dock)
        self.squares = SquaresPage(dock)
        self.sample = SamplePage(dock)
        self.tabs = Tabs()
        for title, page in (
            ("Gallery", self.gallery),
            ("Maps", self.maps),
            ("Shares", self.shares),
            ("Conditions", self.conditions),
            ("Recount", self.squares),
            ("Spot check", self.sample),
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
        self.setLayout(
            stack(self.tabs, row(self.table_button, self.report_button), stretch=self.tabs)
        )
        for button in (self.table_button, self.report_button):
            button.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # the number keys stay with the gallery
        self.tabs.currentChanged.connect(self._on_page)
        self._made_from: object = None
        self._spot_check: object = None
        refresh_soon = single_shot(self, self._refresh, _MILLISECONDS_AFTER_A_CHANGE).start
        self.signals.changed.connect(refresh_soon)
        self.signals.look_changed.connect(refresh_soon)
        dock.tab_changed.connect(self._on_page)

    def showEvent(self, event: Any) -> None:
        self._on_page()

    def leave(self) -> None:
        """Stop what would keep the other steps waiting."""
        self.squares.stop()
        self._made_from = None
        self.jobs.cancel("table")

    def show_held_out(self, actual: str, predicted: str | None) -> None:
        """Show the examples behind a row or a cell of the confusion matrix."""
        self.tabs.setCurrentWidget(self.gallery)
        self.gallery.show_held_out(actual, predicted)

    def _on_page(self) -> None:
        if self.is_seen:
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
        # All images are classified for this page, so it waits until it is looked at.
        is_wanted = self.is_seen and self.project.task.has_model and self.squares.number is None
        if is_wanted and self._made_from != self._state():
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
            thumbnails = review.Portraits(task, results.rows, self.project.look)
            self.gallery.show_table(results.rows.copy(), thumbnails)
            self._offer(self.gallery, self.maps)
        checks: list[Any] = [self.sample, self.squares]
        wanted, other = checks[::-1] if task.is_checked_by_squares else checks
        wanted.show_results(results)
        self._offer(wanted, other)
        self.conditions.show_results(results)
        self.tabs.offer(self.conditions, len(task.images) > 1)
        self.tabs.offer(self.sample, wanted is self.sample and not task.is_drawn)
        sources = list(map(task.snapshot.source, task.images.values()))
        notes = describe_unlike(unlike_images(results.rows)), review.describe_gaps(results.rows)
        return " ".join(filter(None, [*notes, *describe_conditions(sources)]))

    def _offer(self, page: Any, in_place_of: Any) -> None:
        self.tabs.offer(page, True)
        if self.tabs.currentWidget() is in_place_of:
            self.tabs.setCurrentWidget(page)
        self.tabs.offer(in_place_of, False)

    def _save_table(self) -> None:
        self.jobs.save_as(
            "classes", ".csv", partial(self.workspace.export.steps, empty_columns=False)
        )

    def _save_report(self) -> None:
        self.jobs.save_as("report", ".html", self.workspace.export.steps)
