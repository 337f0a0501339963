"""The summary of `mldcbp predict`: a table, and its plot beside it."""

from pathlib import Path

from mldcbp.batch.runs import Batch
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.evaluation.summary import Summary
from mldcbp.io.reports.classification import class_colours
from mldcbp.io.reports.figures import plot_summary, write_figure
from mldcbp.io.tables import write_table


class SummaryFiles:
    """Checks their names when it is made, which is before the long work."""

    def __init__(
        self, path: Path, batch: Batch, model: TextureClassifier, *, without_border: bool
    ) -> None:
        if path.suffix.lower() != ".csv":
            raise ValueError(f"--summary is {path}. End its name in .csv; the plot goes beside it.")
        self.paths, self.batch, self.model = (path, path.with_suffix(".svg")), batch, model
        self.summary = Summary(model.classes_, without_border=without_border)
        batch.end_with(self._write, *self.paths)

    def _write(self, table_path: Path, plot_path: Path) -> None:
        """Once `summary` has been given the rows of this run."""
        if self.batch.skipped:
            self.summary = Summary(self.model.classes_, without_border=self.summary.without_border)
            self.summary.add(self.batch.saved_table())
        table = self.summary.table()
        write_table(table, table_path, overwrite=True)
        write_figure(plot_summary(table, class_colours(self.model)), plot_path, overwrite=True)
