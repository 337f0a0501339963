"""The paper's comparison of descriptors, on the chosen class folders."""

from functools import partial

from qtpy.QtWidgets import QMenu, QSpinBox

import mldcbp
from mldcbp.batch.examples import Dataset
from mldcbp.io.comparison_report import write_comparison
from mldcbp.paper.comparison import Comparison
from mldcbp.project.jobs import single, writing
from mldcbp.widgets.common.controls import Button, Choice, MenuButton, add_action, note, row
from mldcbp.widgets.common.dock import Dock, Panel
from mldcbp.widgets.common.views import FrameView

NO_DATASET = "Waiting for a folder of class folders. Choose one under Learn."

_TABLES = ("Descriptors", "ranking"), ("Rules for γ", "gamma_study"), ("PCA and LDA", "reductions")


class ComparePage(Panel):
    def __init__(self, dock: Dock, splits: QSpinBox) -> None:
        super().__init__(dock)
        self._splits = splits
        self._dataset: Dataset | None = None
        self.comparison: Comparison | None = None
        self.run_button = Button(
            "Compare",
            "Score every descriptor on the same splits. This can take minutes.",
            self._run,
        )
        self.save_button = MenuButton("Save", "Save all tables.", self._fill_save)
        self.shown = Choice("The table to show.", _TABLES)
        self.results = FrameView("Accuracy on images that were held out, in percent.")
        self._caveat = note()
        buttons = row(self.run_button, self.shown, self.save_button)
        self.fill(buttons, self.results, self._caveat, stretch=self.results)
        self.shown.currentIndexChanged.connect(self._refresh)

    def use(self, dataset: Dataset | None) -> None:
        self._dataset = dataset
        self.comparison = None
        self._refresh()

    def _refresh(self) -> None:
        comparison = self.comparison
        self.run_button.set_disabled_reason("" if self._dataset else NO_DATASET)
        self.save_button.set_disabled_reason(
            "" if comparison else "Waiting for results. Press Compare."
        )
        if comparison is None:
            self.results.show_frame(self.results.frame.iloc[:0])
            self._caveat.setText(
                "Find out which descriptor, and which rule for γ, works on your own images."
            )
            return
        if self.shown.value == "ranking":
            ranking = comparison.ranking.rename(columns={"milliseconds": "ms"})
            table = ranking[["method", "accuracy", "wins", "ms"]]
        else:
            table = (
                getattr(comparison, self.shown.value).set_axis(["accuracy"], axis=1).reset_index()
            )
        self.results.show_frame(table.assign(accuracy=100 * table["accuracy"]))
        self._caveat.setText(comparison.caveat)

    def _run(self) -> None:
        if data := self._dataset:
            splits = self._splits.value()
            steps = single(
                "Comparing", lambda progress: mldcbp.compare(data, splits=splits, progress=progress)
            )
            self.jobs.start("compare", steps, partial(self._show, data))

    def _show(self, data: Dataset, comparison: Comparison) -> None:
        if data is self._dataset:
            self.comparison = comparison
            self._refresh()

    def _fill_save(self, menu: QMenu) -> None:
        add_action(
            menu,
            "Report (HTML)…",
            "One file with every table, the plots, and what each reconstruction assumes.",
            partial(self._save, ".html"),
        )
        add_action(
            menu, "Table (CSV)…", "A row per method and variant.", partial(self._save, ".csv")
        )

    def _save(self, suffix: str) -> None:
        comparison = self.comparison
        self.jobs.save_as("comparison", suffix, writing(write_comparison, lambda: comparison))
