"""A listing analysed into files, in a run that can be stopped at any moment and resumed."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache
from importlib.metadata import version
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from mldcbp.batch.engine import ImageJob, Measurer, Outcome, TableAnalysis, analyse, failures_last
from mldcbp.batch.outputs import Outputs
from mldcbp.core.columns import typed
from mldcbp.core.messages import Message
from mldcbp.core.parallel import Progress
from mldcbp.io.tables import format_lines, format_rows, read_table
from mldcbp.results.shares import Summary
from mldcbp.results.table import Results


class ImageResult(NamedTuple):
    file: str
    rows: pd.DataFrame
    #: Why the image failed, if it did. Its one row says the same in `note`.
    error: Message | None = None


class Batch:
    """An analysis and its files. `run` or `complete` does the work."""

    def __init__(
        self, analysis: TableAnalysis, outputs: Outputs, classes: Iterable[Any] = ()
    ) -> None:
        self.analysis = analysis
        self.listing = outputs.listing
        #: The table's file, if it has one.
        self.output = outputs.table
        #: The file that gets the rows, in whatever format.
        self.table_file = self.output
        #: Set this to a project's memo, to keep what is measured.
        self.measurer = Measurer()
        #: It is given the results of every image, if it is set.
        self.summary: Summary | None = None
        #: How many images an earlier run has finished, once this one has begun.
        self.skipped = 0
        self._outputs = outputs
        self._classes = list(classes)
        self._failed: list[Outcome] = []
        self._held: list[Outcome] = []
        self._endings: list[tuple[Callable[..., object], list[Path]]] = []
        self._next_table = 0.0

    @property
    def failures(self) -> dict[str, Message]:
        return {source.name: error for source, _, error in self._failed if error}

    @property
    def image_results(self) -> list[Path]:
        """List the maps or exports of the images that are done."""
        outputs = self._outputs
        done = (paths for name, paths in outputs.targets.items() if name in outputs.done)
        return [path for paths in done for path in paths]

    def end_with(self, write: Callable[..., object], *paths: Path) -> None:
        """Add results of the whole batch. `write` is called with a draft's path for each."""
        self._endings.append((write, self._outputs.add(paths)))

    def end_with_table(self, write: Callable[[pd.DataFrame, Path], object], path: Path) -> None:
        """Add a result that is written from all rows at once, which are held until then."""
        self.end_with(lambda draft: write(self.analysis.tabulate(self._held).table(), draft), path)
        self.table_file = path

    def run(
        self, progress: Progress | None = None, tile_progress: Progress | None = None
    ) -> Iterator[ImageResult]:
        """Yield each image's result in order, holding on to nothing but the failures.

        `progress` counts images, and `tile_progress` the tiles of a large one.
        """
        with closing(self._outcomes(progress, tile_progress)) as parts:
            for outcomes in parts:
                table, spans = self._tabulate(outcomes)
                table = table.copy()  # which joins its columns into blocks that are quick to slice
                for (source, _, error), span in zip(outcomes, spans, strict=True):
                    yield ImageResult(source.name, table[span].reset_index(drop=True), error)

    def complete(
        self, progress: Progress | None = None, tile_progress: Progress | None = None
    ) -> Results:
        """Run, and give all results. Images that failed come last."""
        outcomes = [one for part in self._outcomes(progress, tile_progress) for one in part]
        if self.skipped:
            return self._saved_results()
        return self.analysis.tabulate(failures_last(outcomes))

    def _saved_results(self) -> Results:
        """Read the table back, since an earlier run has made some of its rows."""
        assert self.output is not None
        return Results.from_table(typed(read_table(self.output), self._classes))

    def _outcomes(
        self, progress: Progress | None, tile_progress: Progress | None
    ) -> Generator[list[Outcome], None, None]:
        images = self.listing.images
        outputs = self._outputs
        if all(problems := [image.problem for image in images]):
            raise problems[0]  # type: ignore[misc]
        settings = self.analysis.settings | {
            "source": str(self.listing.source.resolve()),
            "set of columns": self.analysis.columns,
            "version": _version(),
        }

        def report(done: int, _: int) -> None:
            if progress:
                progress(self.skipped + done, len(images))

        with outputs.opened(settings):
            self._failed = []
            self._held = []
            self.skipped = len(outputs.done)
            self._write_table(complete=False)
            jobs = [
                ImageJob(image, outputs.drafts(outputs.targets[image.name]), self.measurer)
                for image in images
                if image.name not in outputs.done
            ]
            try:
                with closing(analyse(self.analysis, jobs, report, tile_progress)) as parts:
                    for outcomes in filter(None, parts):
                        self._save(outcomes)
                        yield outcomes
            except BaseException:
                with suppress(OSError, ValueError):
                    self._write_table(complete=False)
                raise
            self._write_table(complete=True)
            if self.summary and self.skipped:
                self.summary.add(self._saved_results())
            for write, paths in self._endings:
                for draft in (drafts := outputs.drafts(paths)):
                    draft.parent.mkdir(parents=True, exist_ok=True)
                write(*drafts)
                outputs.save_shared(paths)

    def _tabulate(self, outcomes: Sequence[Outcome]) -> tuple[pd.DataFrame, list[slice]]:
        """Make one table, which is much quicker than many, and find each image's rows in it."""
        ends = accumulate((len(one.table_rows.rows["note"]) for one in outcomes), initial=0)
        return self.analysis.tabulate(outcomes).table(), [slice(*span) for span in pairwise(ends)]

    def _save(self, outcomes: list[Outcome]) -> None:
        self._failed += [outcome for outcome in outcomes if outcome.error]
        done = [outcome for outcome in outcomes if not outcome.error]
        texts = [""] * len(done)
        if self.summary and not self.skipped:
            self.summary.add(self.analysis.tabulate(outcomes))
        if self.table_file and not self.output:
            self._held += done
        if self.output:
            table, spans = self._tabulate(done)
            lines = format_lines(table)
            texts = ["".join(lines[span]) for span in spans]
        self._outputs.save({o.source.name: text for o, text in zip(done, texts, strict=True)})
        if time.monotonic() > self._next_table:
            with suppress(PermissionError):  # Windows, while a spreadsheet has the table open
                self._write_table(complete=False)

    def _write_table(self, *, complete: bool) -> None:
        if journal := self._outputs.journal:
            start = time.monotonic()
            failed = self.analysis.tabulate(self._failed).table()
            journal.write_table(
                format_rows(failed.iloc[:0], header=True),
                (name for name in self._outputs.targets if name in self._outputs.done),
                format_rows(failed, header=False),
                complete=complete,
            )
            # However long the table grows, writing it takes a twentieth of the time.
            self._next_table = start + 20 * (time.monotonic() - start)


@cache
def _version() -> str:
    return version("napari-mldcbp")
