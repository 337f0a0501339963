"""One analysis of every image in a listing, which can be stopped at any moment and resumed."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from mldcbp.batch.analysis import Analysis, Attempt, attempt
from mldcbp.batch.outputs import Outputs
from mldcbp.core.atomic import PathLike
from mldcbp.core.messages import Message
from mldcbp.core.parallel import Progress, one_blas_thread, run_jobs
from mldcbp.datasets.entries import ListedImage
from mldcbp.datasets.listing import Listing
from mldcbp.evaluation.summary import NO_REGIONS
from mldcbp.io.tables import format_lines, format_rows, read_table

#: Quick images are tabulated together, but none waits longer than this to be saved.
_SECONDS_UNSAVED, _MOST_UNSAVED = 0.5, 512


class ImageResult(NamedTuple):
    file: str
    rows: pd.DataFrame
    #: Why the image failed, if it did. Its one row says the same in `note`.
    error: Message | None = None


class _Part(NamedTuple):
    """Some images that were finished together."""

    images: list[ListedImage]
    #: The rows of those that have any, and where each one's lie.
    rows: pd.DataFrame
    places: dict[str, np.ndarray]


class Batch:
    """Checks its results' names when it is made. `run` or `complete` then does the work.

    `targets` has a path per image for each kind of file that the analysis writes.
    """

    def __init__(
        self,
        analysis: Analysis,
        listing: Listing,
        *,
        targets: Sequence[Sequence[Path]] = (),
        output: PathLike | None = None,
        resume: bool = False,
        overwrite: bool = False,
    ) -> None:
        self.analysis, self.listing = analysis, listing
        self._outputs = Outputs(listing, output, targets, resume=resume, overwrite=overwrite)
        #: The table's file, if it has one.
        self.output = self._outputs.table
        #: How many images an earlier run has finished, once this one has begun.
        self.skipped = 0
        self.failures: dict[str, Message] = {}
        self._endings: list[tuple[Callable[..., object], list[Path]]] = []
        self._next_table = 0.0

    def end_with(self, write: Callable[..., object], *paths: Path) -> None:
        """Add results of the whole batch. `write` is called with a draft's path for each."""
        self._endings.append((write, self._outputs.add(paths)))

    def run(
        self, progress: Progress | None = None, tile_progress: Progress | None = None
    ) -> Iterator[ImageResult]:
        """Yield each image's result in order, holding on to nothing but the failures.

        `progress` counts images, and `tile_progress` the tiles of a large one.
        """
        with closing(self._parts(progress, tile_progress)) as parts:
            for images, rows, places in parts:
                for name, image in ((image.name, image) for image in images):
                    own = rows.take(places[name]) if name in places else self._notes([image])
                    yield ImageResult(name, own.reset_index(drop=True), self.failures.get(name))

    def complete(
        self, progress: Progress | None = None, tile_progress: Progress | None = None
    ) -> pd.DataFrame:
        """Run, and give the whole table. Images that failed come last."""
        tables = []
        for images, rows, places in self._parts(progress, tile_progress):
            empty = [i for i in images if i.name not in places and i.name not in self.failures]
            tables += [rows, self._notes(empty)] if empty else [rows]
        if self.output and self.skipped:
            return read_table(self.output)
        tables = [table for table in [*tables, self._notes(self._failed())] if len(table)]
        order = {image.name: n for n, image in enumerate([*self.listing.images, *self._failed()])}
        table = pd.concat(tables, ignore_index=True)
        return table.iloc[table["file"].map(order).argsort(kind="stable")].reset_index(drop=True)

    def _parts(
        self, progress: Progress | None, tile_progress: Progress | None
    ) -> Generator[_Part, None, None]:
        if all(problems := [image.problem for image in self.listing.images]):
            raise problems[0]  # type: ignore[misc]
        settings = self.analysis.settings | {
            "source": str(self.listing.source.resolve()),
            "set of columns": self.analysis.columns,
            "version": _version(),
        }
        with (
            self._outputs.opened(settings),
            closing(self._attempts(progress, tile_progress)) as attempts,
        ):
            self.failures, self.skipped = {}, len(self._outputs.done)
            self._write_table(complete=False)
            unsaved: list[tuple[ListedImage, Attempt]] = []
            due = time.monotonic() + _SECONDS_UNSAVED
            try:
                for finished in attempts:
                    unsaved += [finished] if finished else []
                    is_due = time.monotonic() > due or len(unsaved) >= _MOST_UNSAVED
                    if unsaved and (is_due or not finished):
                        ready, unsaved = unsaved, []
                        yield self._save(ready)
                        due = time.monotonic() + _SECONDS_UNSAVED
            except BaseException:  # a cancel or Ctrl+C loses nothing that is finished
                with suppress(OSError, ValueError):
                    self._save(unsaved)
                    self._write_table(complete=False)
                raise
            self._write_table(complete=True)
            for write, paths in self._endings:
                for draft in (drafts := self._outputs.drafts(paths)):
                    draft.parent.mkdir(parents=True, exist_ok=True)
                write(*drafts)
                self._outputs.save_shared(paths)

    def _attempts(
        self, progress: Progress | None, tile_progress: Progress | None
    ) -> Generator[tuple[ListedImage, Attempt] | None, None, None]:
        """With None before a long wait and at the end, when what is finished should be saved."""

        def report(done: int, *tiles: int) -> None:
            if progress:  # for each tile too, so that a cancel need not wait for a whole slide
                progress(done, len(self.listing.images))
            if tiles and tile_progress:
                tile_progress(*tiles)

        outputs = self._outputs
        pending = (image for image in self.listing.images if image.name not in outputs.done)
        jobs = [(image, outputs.drafts(outputs.targets[image.name])) for image in pending]
        work = partial(attempt, self.analysis)
        report(self.skipped)
        with one_blas_thread(), closing(run_jobs(work, jobs, len(jobs), remote=True)) as quick:  # type: ignore[type-var]
            for done, (image, drafts) in enumerate(jobs, self.skipped):
                if (found := next(quick) if len(jobs) > 1 else None) is None:
                    yield None
                    # A large or lone image is done from here, so that its tiles share the workers.
                    found = work(image, drafts, partial(report, done))
                assert found is not None
                yield image, found
                report(done + 1)
        yield None

    def _save(self, attempts: list[tuple[ListedImage, Attempt]]) -> _Part:
        self.failures |= {image.name: own.error for image, own in attempts if own.error}
        good = [(image, own) for image, own in attempts if not own.error]
        rows = self.analysis.tabulate([own.found for _, own in good]) if good else self._notes([])
        places = rows.groupby("file", sort=False).indices
        for image, own in good:
            if own.note:
                mine = rows["file"] == image.name
                rows.loc[mine, "note"] = (own.note + " " + rows.loc[mine, "note"]).str.strip()
        lines = np.array(format_lines(rows) if self.output else [""] * len(rows), object)
        self._outputs.save(
            {
                i.name: "".join(
                    lines[places[i.name]] if i.name in places else format_lines(self._notes([i]))
                )
                for i, _ in good
            }
        )
        if time.monotonic() > self._next_table:
            with suppress(PermissionError):  # Windows, while a spreadsheet has the table open
                self._write_table(complete=False)
        return _Part([image for image, _ in attempts], rows, places)

    def _write_table(self, *, complete: bool) -> None:
        if journal := self._outputs.journal:
            start, failed = time.monotonic(), self._notes(self._failed())
            journal.write_table(
                format_rows(failed.iloc[:0], header=True),
                (name for name in self._outputs.targets if name in self._outputs.done),
                format_rows(failed, header=False),
                complete=complete,
            )
            # However long the table grows, writing it takes a twentieth of the time.
            self._next_table = start + 20 * (time.monotonic() - start)

    def _failed(self) -> list[ListedImage]:
        images = self.listing.images if self.failures else []
        return [image for image in images if image.name in self.failures]

    def _notes(self, images: list[ListedImage]) -> pd.DataFrame:
        """A row for each of some images that have none of their own, with the reason."""
        notes = [(i.name, i.group, str(self.failures.get(i.name, NO_REGIONS))) for i in images]
        table = pd.DataFrame(notes, columns=["file", "group", "note"])
        return table.reindex(columns=self.analysis.columns)


@cache
def _version() -> str:
    return version("napari-mldcbp")
