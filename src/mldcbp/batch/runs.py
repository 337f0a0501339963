"""A listing analysed into files, in a run that can be stopped at any moment and resumed.

Each file is replaced only by a whole new one, and never unasked.
"""

import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.metadata import version
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from mldcbp.batch.engine import ImageJob, Measurer, Outcome, TableAnalysis, analyse, failures_last
from mldcbp.batch.journal import Journal, image_stamps, result_stamp
from mldcbp.batch.listing import Listing
from mldcbp.core.atomic import PathLike, check_target, replacing
from mldcbp.core.columns import typed
from mldcbp.core.messages import Message, Option, Refusal
from mldcbp.core.parallel import Progress
from mldcbp.io.tables import format_lines, format_rows, read_table
from mldcbp.results.shares import Summary
from mldcbp.results.table import Results


class Outputs:
    """A table, perhaps, and other results, which are written as drafts and then put in place.

    Their names are checked at once. `targets` has a path per image for each kind of file.
    """

    def __init__(
        self,
        listing: Listing,
        table: PathLike | None,
        targets: Sequence[Sequence[Path]] = (),
        *,
        resume: bool,
        overwrite: bool,
    ) -> None:
        if resume and table is None:
            cause = "Only a batch with a table can be resumed. Name it with "
            raise Refusal(cause, Option("output"), ", or for maps ", Option("areas"), ".")
        if resume and overwrite:
            raise Refusal("A table is either resumed or overwritten. Ask for one of the two.")
        self.table = None if table is None else Path(table).expanduser().resolve()
        if self.table and self.table.exists() and not self.table.is_file():
            raise Refusal(f"{table} is a folder or a device. Name a file, such as results.csv.")
        self.listing = listing
        self._resume = resume
        self._overwrite = overwrite
        #: The results of each image, by its name.
        self.targets = {
            image.name: list(map(_placed, image_targets))
            for image, *image_targets in zip(listing.images, *targets, strict=True)
        }
        #: The images whose rows and results are saved.
        self.done: set[str] = set()
        self.journal: Journal | None = None
        self._shared: list[Path] = []
        self._stamps: dict[str, str] = {}
        # The same for each run on one table, so that the next clears what a killed one left.
        token = zlib.crc32(bytes(self.table)) if self.table else secrets.randbits(32)
        self._drafts = f".mldcbp-{token:x}"
        self.add([])

    def add(self, paths: Sequence[Path]) -> list[Path]:
        """Check the names of further results, which belong to no single image."""
        added = list(map(_placed, paths))
        self._shared += added
        self.listing.check_results([*self._results(), *filter(None, [self.table])])
        for folder in {path.parent for path in self._results()}:
            nearest = next(filter(Path.exists, [folder, *folder.parents]))
            if not nearest.is_dir():
                raise NotADirectoryError(f"{nearest} is a file. Name a folder for the results.")
            check_target(nearest / self._drafts, overwrite=True)  # or every image would fail
        self._check_existing()
        return added

    @contextmanager
    def opened(self, settings: Mapping[str, Any]) -> Iterator[None]:
        """Hold the table's lock, and find the images that are `done`."""
        with ExitStack() as stack:
            self.done = set()
            if self.table:
                self.journal = Journal(self.table)
                stack.enter_context(self.journal.locked())
                self._stamps = image_stamps(self.listing)
                if self._check_existing():
                    self.journal.resume(settings)
                    self.done = {name for name in self.targets if self._is_done(name, self.journal)}
                else:
                    self.journal.start(settings, self._results())
            for path in self._results(self.done):
                self._check_replaceable(path)
            for folder in {path.parent for path in self._results()}:
                stack.callback(shutil.rmtree, folder / self._drafts, ignore_errors=True)
            yield

    def drafts(self, paths: Sequence[Path]) -> list[Path]:
        return [path.parent / self._drafts / path.name for path in paths]

    def save(self, rows: Mapping[str, str]) -> None:
        """Finish some images, given the text of their rows."""
        if self.journal:
            self.journal.add(
                {"image": name, "stamp": self._stamps[name], "rows": text}
                | self._record(self.targets[name])
                for name, text in rows.items()
            )
        for name in rows:
            self._put_in_place(self.targets[name])
            self.done.add(name)

    def save_shared(self, paths: Sequence[Path]) -> None:
        if self.journal:
            self.journal.add([self._record(paths)])
        self._put_in_place(paths)

    def _results(self, skipped: Container[str] = ()) -> list[Path]:
        of_images = (
            path for name, paths in self.targets.items() if name not in skipped for path in paths
        )
        return [*of_images, *self._shared]

    def _record(self, paths: Sequence[Path]) -> dict[str, Any]:
        stamps = map(result_stamp, self.drafts(paths))
        return {"results": dict(zip(map(str, paths), stamps, strict=True))}

    def _put_in_place(self, paths: Sequence[Path]) -> None:
        for path, draft in zip(paths, self.drafts(paths), strict=True):
            self._check_replaceable(path)
            with replacing(path, overwrite=True) as place:
                draft.rename(place)

    def _is_done(self, name: str, journal: Journal) -> bool:
        done = journal.finished.get(name)
        if done is None or done.stamp != self._stamps[name]:
            return False

        def is_current(path: Path) -> bool:
            """Say whether a result is the latest that we wrote, or the user has edited it."""
            now = result_stamp(path)
            return now == done.results[str(path)] or (str(path), now) not in journal.replaceable

        return all(
            str(p) in done.results and p.exists() and is_current(p) for p in self.targets[name]
        )

    def _check_existing(self) -> bool:
        """Refuse to replace anything unasked, and say whether there is a table to resume."""
        if self.table:
            check_target(self.table, overwrite=self._overwrite or self._resume)
            if self._resume and self.table.exists():
                return True
        for path in filter(Path.exists, self._results()):
            check_target(path, overwrite=self._overwrite)
        return False

    def _check_replaceable(self, path: Path) -> None:
        known = self.journal.replaceable if self.journal else ()
        if path.exists() and not self._overwrite and (str(path), result_stamp(path)) not in known:
            cause = f"{path} was edited, or is not from this batch. Move it away, or start afresh "
            raise FileExistsError(Message(cause, "with ", Option("overwrite", True), "."))


def _placed(path: Path) -> Path:
    return path.expanduser().parent.resolve() / path.name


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
            "version": version("napari-mldcbp"),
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
