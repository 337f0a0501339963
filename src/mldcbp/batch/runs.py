"""One task done to many files, none of which can stop the others."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from mldcbp.batch.journal import GrowingTable
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.atomic import PathLike, check_target
from mldcbp.core.image import is_lazy
from mldcbp.core.messages import Message, Option
from mldcbp.core.parallel import Progress, one_blas_thread, run_jobs
from mldcbp.datasets.listing import Inputs, ListedImage


class Analysis(ABC):
    """What a batch does to each file. It is sent to a cluster once."""

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """Those of the table, from file to note."""

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Plain values that tell this task from one with other results."""

    @abstractmethod
    def __call__(
        self, annotated: AnnotatedImage, targets: Sequence[Path], progress: Progress | None
    ) -> pd.DataFrame:
        """The file's rows. `targets` are the files to write for it, which may be replaced."""


class ImageResult(NamedTuple):
    file: str
    rows: pd.DataFrame
    #: Why the file failed, if it did. Its one row says the same in `note`.
    error: Message | None = None


class Batch:
    """Checks every target when it is made; `run` then does the work.

    `targets` has a path per input for each kind of file that the task writes.
    """

    def __init__(
        self,
        task: Analysis,
        inputs: Inputs,
        *,
        targets: Sequence[Sequence[Path]] = (),
        output: PathLike | None = None,
        resume: bool = False,
        overwrite: bool = False,
    ) -> None:
        if resume and output is None:
            raise ValueError(
                Message(
                    "Only a batch with a table can be resumed. Name it with ", Option("output"), "."
                )
            )
        self.task, self.inputs, self.columns = task, inputs, task.columns
        self.table = None
        if output is not None:
            exports = {"set of result files": [str(paths[0].parent) for paths in targets]}
            settings = task.settings | inputs.settings | exports
            self.table = GrowingTable(
                output, self.columns, settings, resume=resume, overwrite=overwrite
            )
        finished = self.table.finished if self.table else set()
        self._pending = [
            (file, own)
            for file, *own in zip(inputs.files, *targets, strict=True)
            if file.name not in finished
        ]
        #: How many files an earlier run has finished.
        self.skipped = len(inputs.files) - len(self._pending)
        # A stopped run may have written a file's results, but not yet its rows.
        self._check_targets(overwrite or bool(self.table and self.table.resumed))

    def run(
        self, progress: Progress | None = None, tile_progress: Progress | None = None
    ) -> Iterator[ImageResult]:
        """Yield each file's outcome in order, holding on to nothing but the failures.

        These go to the end of the table, so that resuming tries them again. `progress` counts
        files, and `tile_progress` the tiles of a large one.
        """
        if self.table:
            self.table.start()
        failures: list[tuple[str, str]] = []
        with closing(self._outcomes(progress, tile_progress)) as outcomes:
            for outcome in outcomes:
                if outcome.error:
                    failures.append((outcome.file, str(outcome.error)))
                elif self.table:
                    self.table.append(outcome.rows, finishes=outcome.file)
                yield outcome
        if self.table:
            self.table.append(_notes(failures, self.columns))

    def _outcomes(self, progress: Progress | None, tile_progress: Progress | None) -> Any:
        def report(done: int, *tiles: int) -> None:
            if progress:  # for each tile too, so that a cancel need not wait for a whole slide
                progress(done, len(self.inputs.files))
            if tiles and tile_progress:
                tile_progress(*tiles)

        attempt, several = partial(_attempt, self.task, self.columns), len(self._pending) > 1
        quick = run_jobs(attempt, self._pending, len(self._pending), remote=True)
        report(self.skipped)
        with one_blas_thread(), closing(quick):  # type: ignore[type-var]
            for done, job in enumerate(self._pending, self.skipped):
                # A large or lone image is done from here, so that its tiles share the workers.
                yield (several and next(quick)) or attempt(*job, partial(report, done))
                report(done + 1)

    def _check_targets(self, overwrite: bool) -> None:
        taken = {file.path for file in self.inputs.files}
        for path in [self.table.path.absolute()] if self.table else []:
            _claim(path, taken)
        for _, targets in self._pending:
            for path in targets:
                _claim(path, taken)
                if path.exists():
                    check_target(path, overwrite=overwrite)


def _claim(path: Path, taken: set[Path]) -> None:
    if path in taken:
        raise ValueError(f"{path} is an input or another result. Give each result its own name.")
    taken.add(path)


def _attempt(
    task: Analysis,
    columns: list[str],
    file: ListedImage,
    targets: Sequence[Path],
    tile_progress: Progress | None = None,
) -> ImageResult | None:
    """Without `tile_progress`, an image that is read in tiles is left for the caller."""
    try:
        annotated = file.load()
        if tile_progress is None and is_lazy(annotated.image.data):
            return None
        for target in targets:
            target.parent.mkdir(parents=True, exist_ok=True)
        rows = task(annotated, targets, tile_progress)
    except (ValueError, TypeError, OSError, MemoryError) as error:
        parts = Message.of(error).parts
        reason = Message(
            *(p.replace(str(file.path), file.name) if isinstance(p, str) else p for p in parts)
        )
        return ImageResult(file.name, _notes([(file.name, str(reason))], columns), reason)
    if rows.empty:
        return ImageResult(file.name, _notes([(file.name, "no regions")], columns))
    return ImageResult(file.name, rows)


def _notes(notes: list[tuple[str, str]], columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame(notes, columns=["file", "note"]).reindex(columns=columns)
