"""The summary of `mldcbp predict`: a table, and the plots and comparison that go beside it."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd

from mldcbp.batch.runs import Batch
from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.core.messages import Refusal
from mldcbp.core.wells import are_wells
from mldcbp.io.tables import write_table
from mldcbp.results import conditions, figures
from mldcbp.results.report import class_colours
from mldcbp.results.shares import NO_DENSITY, UNCHECKED_COUNTS, Summary, is_unchecked, lacks_density


class SummaryFiles:
    """The files that a batch writes at its end. Their names are checked before the long work."""

    def __init__(
        self, path: Path, batch: Batch, model: TextureClassifier, *, without_border: bool
    ) -> None:
        if path.suffix.lower() != ".csv":
            raise Refusal(f"--summary is {path}. End its name in .csv; the plot goes beside it.")
        self._summary = batch.summary = Summary(model.classes_, without_border=without_border)
        self._path = path
        self._batch = batch
        self._colours = class_colours(model)
        self._paths: list[Path] = []
        self._reference = ""
        self._add(path.suffix, lambda: self._table)
        self._add(".svg", lambda: figures.plot_summary(self._table, self._colours))
        if are_wells(image.group for image in batch.listing.images):
            plate = partial(figures.plot_plate, colours=self._colours)
            self._add("_plate.svg", lambda: plate(figures.well_shares(self._table)))

    def add_comparison(self, reference: str) -> None:
        names = (image.condition for image in self._batch.listing.images)
        self._reference = conditions.find_reference(names, reference)
        self._add("_conditions.csv", lambda: self._comparison)
        plot = partial(figures.plot_conditions, colours=self._colours)
        self._add(
            "_conditions.svg", lambda: plot(conditions.replicates(self._table), self._comparison)
        )

    def add_compartments(self) -> None:
        self._add(
            "_compartments.svg", lambda: figures.plot_compartments(self._table, self._colours)
        )

    def describe(self) -> str:
        """Say what was written, and what could not be said."""
        *most, last = map(str, self._paths)
        lines = [f"Wrote {', '.join(most)} and {last}."]
        if is_unchecked(self._table):
            lines.append(UNCHECKED_COUNTS)
        if lacks_density(self._table):
            lines.append(f"{NO_DENSITY} Give it with --pixel-size.")
        if self._reference:
            lines += conditions.describe_comparison(self._comparison)
        return "\n".join(lines)

    @cached_property
    def _table(self) -> pd.DataFrame:
        return self._summary.table()

    @cached_property
    def _comparison(self) -> pd.DataFrame:
        return conditions.compare_conditions(self._table, self._reference)

    def _add(self, ending: str, make: Callable[[], Any]) -> None:
        write: Any = figures.write_figure if ending.endswith(".svg") else write_table
        self._paths.append(self._path.with_name(self._path.stem + ending))
        self._batch.end_with(lambda draft: write(make(), draft, overwrite=True), self._paths[-1])
