"""One analysis of every image in a listing, which can be stopped at any moment and resumed."""

import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from mldcbp.batch.analysis import Analysis, Attempt, attempt
from mldcbp.batch.journal import Journal
from mldcbp.batch.stamps import image_stamps, result_stamp
from mldcbp.core.atomic import PathLike, check_target, replacing
from mldcbp.core.messages import Message, Option
from mldcbp.core.parallel import Progress, one_blas_thread, run_jobs
from mldcbp.datasets.entries import ListedImage
from mldcbp.datasets.listing import Listing
from mldcbp.evaluation.summary import NO_REGIONS
from mldcbp.io.tables import format_lines, format_rows, read_table

__all__ = ["Analysis", "Batch", "ImageResult"]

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
        if resume and output is None:
            cause = "Only a batch with a table can be resumed. Name it with "
            raise ValueError(
                Message(cause, Option("output"), ", or for maps with ", Option("areas"))
            )
        if resume and overwrite:
            raise ValueError("A table is either resumed or overwritten. Ask for one of the two.")
        self.analysis, self.listing = analysis, listing
        self.output = None if output is None else Path(output).expanduser().resolve()
        if self.output and self.output.is_dir():
            raise IsADirectoryError(f"{output} is a folder. Name a file, such as results.csv.")
        #: How many images an earlier run has finished, once this one has begun.
        self.skipped = 0
        self.failures: dict[str, Message] = {}
        self._resume, self._overwrite = resume, overwrite
        self._targets = {
            image.name: [path.parent.resolve() / path.name for path in own]
            for image, *own in zip(listing.images, *targets, strict=True)
        }
        self._results = [path for own in self._targets.values() for path in own]
        listing.check_results([*self._results, *filter(None, [self.output])])
        self._check_existing()
        # The same for each run on one table, so that the next clears what a killed one left.
        token = zlib.crc32(bytes(self.output)) if self.output else secrets.randbits(32)
        self._drafts = f".mldcbp-{token:x}"
        self._journal: Journal | None = None
        self._stamps: dict[str, str] = {}
        self._done: set[str] = set()
        self._next_table = 0.0
        self._endings: list[tuple[Callable[..., object], list[Path]]] = []

    def end_with(self, write: Callable[..., object], *paths: Path) -> None:
        """Add results of the whole batch. `write` is called with a draft's path for each."""
        own = [path.expanduser().parent.resolve() / path.name for path in paths]
        self.listing.check_results([*own, *self._results, *filter(None, [self.output])])
        self._results += own
        self._endings.append((write, own))
        self._check_existing()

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

    def complete(self, progress: Progress | None = None) -> pd.DataFrame:
        """Run, and give the whole table. Images that failed come last."""
        tables = []
        for images, rows, places in self._parts(progress, None):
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
        images = self.listing.images
        if all(image.problem for image in images):
            raise images[0].problem  # type: ignore[misc]
        with ExitStack() as stack:
            pending = self._begin(stack)
            attempts = stack.enter_context(
                closing(self._attempts(pending, progress, tile_progress))
            )
            unsaved: list[tuple[ListedImage, Attempt]] = []
            due = time.monotonic() + _SECONDS_UNSAVED
            try:
                for finished in attempts:
                    unsaved += [finished] if finished else []
                    if unsaved and (
                        not finished or time.monotonic() > due or len(unsaved) >= _MOST_UNSAVED
                    ):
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
                for path in paths:
                    self._draft(path).parent.mkdir(parents=True, exist_ok=True)
                write(*map(self._draft, paths))
                if self._journal:
                    self._journal.add([{"results": self._draft_stamps(paths)}])
                self._put_in_place(paths)

    def _begin(self, stack: ExitStack) -> list[ListedImage]:
        """Take the lock, and find the images that are still to be done."""
        self.failures, self._done = {}, set()
        if self.output:
            self._journal = journal = Journal(self.output)
            stack.enter_context(journal.locked())
            self._stamps = image_stamps(self.listing)
            settings = self.analysis.settings | {
                "source": str(Path(self.listing.arguments["source"]).resolve()),
                "set of columns": self.analysis.columns,
                "version": _version(),
            }
            if self._check_existing():
                journal.resume(settings, self.listing.arguments)
                self._done = set(filter(self._is_finished, self._targets))
            else:
                journal.start(settings, self.listing.arguments, self._results)
        pending = [image for image in self.listing.images if image.name not in self._done]
        self.skipped = len(self._done)
        for paths in [*(self._targets[i.name] for i in pending), *(p for _, p in self._endings)]:
            for path in paths:
                self._check_replaceable(path)
        for folder in {path.parent for path in self._results}:
            stack.callback(shutil.rmtree, folder / self._drafts, ignore_errors=True)
        self._write_table(complete=False)
        return pending

    def _attempts(
        self, pending: list[ListedImage], progress: Progress | None, tile_progress: Progress | None
    ) -> Generator[tuple[ListedImage, Attempt] | None, None, None]:
        """With None before a long wait and at the end, when what is finished should be saved."""

        def report(done: int, *tiles: int) -> None:
            if progress:  # for each tile too, so that a cancel need not wait for a whole slide
                progress(done, len(self.listing.images))
            if tiles and tile_progress:
                tile_progress(*tiles)

        jobs = [(image, list(map(self._draft, self._targets[image.name]))) for image in pending]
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
        if self._journal:
            lines = np.array(format_lines(rows), object)
            self._journal.add(
                {
                    "image": name,
                    "stamp": self._stamps[name],
                    "rows": "".join(
                        lines[places[name]]
                        if name in places
                        else format_lines(self._notes([image]))
                    ),
                    "results": self._draft_stamps(self._targets[name]),
                }
                for name, image in ((image.name, image) for image, _ in good)
            )
        for image, _ in good:
            self._put_in_place(self._targets[image.name])
            self._done.add(image.name)
        if time.monotonic() > self._next_table:
            with suppress(PermissionError):  # Windows, while a spreadsheet has the table open
                self._write_table(complete=False)
        return _Part([image for image, _ in attempts], rows, places)

    def _write_table(self, *, complete: bool) -> None:
        if self._journal:
            start, failed = time.monotonic(), self._notes(self._failed())
            self._journal.write_table(
                format_rows(failed.iloc[:0], header=True),
                (name for name in self._targets if name in self._done),
                format_rows(failed, header=False),
                complete=complete,
            )
            # However long the table grows, writing it takes a twentieth of the time.
            self._next_table = start + 20 * (time.monotonic() - start)

    def _is_finished(self, name: str) -> bool:
        """A result that the user has edited since is as good as the one that was written."""
        assert self._journal
        done = self._journal.finished.get(name)
        if done is None or done.stamp != self._stamps[name]:
            return False
        return list(done.results) == list(map(str, self._targets[name])) and all(
            Path(path).exists()
            and (
                (now := result_stamp(Path(path))) == written
                or (path, now) not in self._journal.replaceable
            )
            for path, written in done.results.items()
        )

    def _check_existing(self) -> bool:
        """Refuse to replace anything unasked, and say whether there is a table to resume."""
        if self.output:
            check_target(self.output, overwrite=self._overwrite or self._resume)
            if self._resume and self.output.exists():
                return True
        for path in filter(Path.exists, self._results):
            check_target(path, overwrite=self._overwrite)
        return False

    def _check_replaceable(self, path: Path) -> None:
        known = self._journal.replaceable if self._journal else ()
        if path.exists() and not self._overwrite and (str(path), result_stamp(path)) not in known:
            cause = f"{path} was edited, or is not from this batch. Move it away, or start afresh "
            raise FileExistsError(Message(cause, "with ", Option("overwrite", True), "."))

    def _draft(self, path: Path) -> Path:
        return path.parent / self._drafts / path.name

    def _draft_stamps(self, paths: list[Path]) -> dict[str, str]:
        return {str(path): result_stamp(self._draft(path)) for path in paths}

    def _put_in_place(self, paths: list[Path]) -> None:
        for path in paths:
            self._check_replaceable(path)
            with replacing(path, overwrite=True) as draft:
                self._draft(path).rename(draft)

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
