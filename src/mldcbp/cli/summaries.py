"""The summary of `mldcbp predict`: a table, and its plot beside it."""

from pathlib import Path

from mldcbp.batch.predict import typed
from mldcbp.batch.runs import Batch
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.cli.console import tell
from mldcbp.cli.options import check_file
from mldcbp.evaluation.summary import Summary
from mldcbp.io.reports.classification import class_colours
from mldcbp.io.reports.figures import plot_summary, write_figure
from mldcbp.io.tables import read_table, write_table

_HEADER = "\ufefflevel,group,file,images,class,".encode()


class SummaryFiles:
    """Checks their names when it is made, which is before the long work."""

    def __init__(
        self,
        path: Path,
        batch: Batch,
        model: TextureClassifier,
        *,
        without_border: bool,
        overwrite: bool,
        resume: bool,
    ) -> None:
        if path.suffix.lower() != ".csv":
            raise ValueError(f"--summary is {path}. End its name in .csv; the plot goes beside it.")
        self.table = path.expanduser()
        self.plot = self.table.with_suffix(".svg")
        self.batch, self.model = batch, model
        self.summary = Summary(model.classes_, without_border=without_border)
        batch.listing.check_results(filter(None, [self.table, self.plot, batch.output]))
        self.overwrite = overwrite or (resume and _is_summary(self.table))
        for target in self.table, self.plot:
            check_file(target, overwrite=self.overwrite)

    def write(self) -> None:
        """Once `summary` has been given the rows of this run."""
        if self.batch.output and self.batch.skipped:
            self.summary.clear()
            self.summary.add(typed(read_table(self.batch.output), self.model))
        table = self.summary.table()
        write_table(table, self.table, overwrite=self.overwrite)
        write_figure(
            plot_summary(table, class_colours(self.model)), self.plot, overwrite=self.overwrite
        )
        tell(f"Wrote {self.table} and {self.plot}.")


def _is_summary(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_HEADER)) == _HEADER
