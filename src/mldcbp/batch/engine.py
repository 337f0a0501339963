"""One analysis of many images, for the viewer and for batches. An image that fails fails alone."""

import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from mldcbp.batch.cache import FeatureCache
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.atomic import explaining_write_errors
from mldcbp.core.image import is_lazy
from mldcbp.core.messages import Message, with_name
from mldcbp.core.parallel import WORKER_DIED, Progress, is_worker, one_blas_thread, run_jobs
from mldcbp.core.schema import NO_REGIONS, Columns, join, named, note_row
from mldcbp.datasets.source import ImageSource

#: Quick images are finished together, but none waits longer than this.
_SECONDS_PENDING, _MOST_PENDING = 0.5, 512
_STEPS_PER_IMAGE = 100


class _ReadInTiles(Exception):
    """The image is left to the calling thread, so that its tiles can share the workers."""


class _Stopped(BaseException):
    """Carries what a progress callback raised past the code that catches an image's errors."""


@dataclass(frozen=True)
class ImageJob:
    source: ImageSource
    #: The files that are to be written for it.
    targets: Sequence[Path] = ()
    cache: FeatureCache | None = None
    #: Counts its tiles. None on a worker.
    progress: Progress | None = None

    def load(self) -> AnnotatedImage:
        load = partial(self.cache.load, self.source) if self.cache else self.source.load
        annotated = load(progress=self.progress)
        if self.progress is None and is_lazy(annotated.image.data):
            raise _ReadInTiles
        for target in self.targets:
            with explaining_write_errors(target):
                target.parent.mkdir(parents=True, exist_ok=True)
        return annotated


class Analysis(ABC):
    """What is done to each image. It is sent to a cluster once."""

    @abstractmethod
    def __call__(self, job: ImageJob) -> Any:
        """Write the job's targets. Give its rows, or whatever `finish` makes them of."""

    def finish(self, found: list[Any]) -> list[Columns]:
        """The rows of several images."""
        return found


class TableAnalysis(Analysis):
    """One whose rows make a table."""

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """Those of the table, from file to note."""

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Plain values that tell this analysis from one with other results."""


class Outcome(NamedTuple):
    source: ImageSource
    rows: Columns
    #: Why the image failed, if it did.
    error: Message | None = None

    @property
    def refusal(self) -> ValueError:
        """The error, with the image's name."""
        return ValueError(with_name(self.source.name, str(self.error)))

    @property
    def table_rows(self) -> Columns:
        """An image without rows of its own gets one, with the reason."""
        has_rows = not self.error and len(self.rows["note"])
        rows = self.rows if has_rows else note_row(str(self.error or NO_REGIONS))
        return named(rows, self.source.name, self.source.group, self.source.condition)


def analyse(
    analysis: Analysis,
    jobs: Sequence[ImageJob],
    progress: Progress | None = None,
    tile_progress: Progress | None = None,
) -> Generator[list[Outcome], None, None]:
    """Yield the outcomes in order, a few at a time. A cancel loses nothing that is finished."""

    def report(done: int, *tiles: int) -> None:
        if progress:  # for each tile too, so that a cancel need not wait for a whole slide
            progress(done, len(jobs))
        if tiles and tile_progress:
            tile_progress(*tiles)

    def report_tile(done: int, *tiles: int) -> None:
        try:
            report(done, *tiles)
        except Exception as error:
            raise _Stopped(error) from None

    def attempt_here(done: int, job: ImageJob) -> Outcome | None:
        try:
            return _attempt(analysis, replace(job, progress=partial(report_tile, done)))
        except _Stopped as stop:
            raise stop.args[0] from None

    def finished() -> list[Outcome]:
        ready = pending.copy()
        pending.clear()
        found = [outcome.rows for outcome in ready if not outcome.error]
        rows = iter(analysis.finish(found) if found else ())
        return [o if o.error else o._replace(rows=next(rows)) for o in ready]

    pending: list[Outcome] = []
    due = time.monotonic() + _SECONDS_PENDING
    is_portable = not any(job.cache for job in jobs)
    attempts = run_jobs(
        partial(_attempt, analysis), zip(jobs), len(jobs), remote=is_portable, if_killed=_killed
    )
    try:
        report(0)
        with one_blas_thread(), closing(attempts):  # type: ignore[type-var]
            for done, job in enumerate(jobs):
                outcome = next(attempts) if len(jobs) > 1 else None
                if outcome is None:
                    yield finished()
                    outcome = attempt_here(done, job)
                assert outcome is not None
                pending.append(outcome)
                if time.monotonic() > due or len(pending) >= _MOST_PENDING:
                    yield finished()
                    due = time.monotonic() + _SECONDS_PENDING
                report(done + 1)
    except (Exception, KeyboardInterrupt, SystemExit):
        yield finished()
        raise
    yield finished()


def results_table(outcomes: Iterable[Outcome], columns: Iterable[str]) -> pd.DataFrame:
    """The images in their order, and then those that failed."""
    ordered = sorted(outcomes, key=lambda outcome: bool(outcome.error))
    return join([outcome.table_rows for outcome in ordered], columns)


def on_one_bar(progress: Progress | None) -> tuple[Progress, Progress]:
    """The `progress` and the `tile_progress` of `analyse`, which both move one progress bar."""
    images_done = 0
    images = 1

    def on_image(done: int, total: int) -> None:
        nonlocal images_done, images
        if (done, total) != (images_done, images):
            images_done = done
            images = total
            on_tile(0, 1)

    def on_tile(done: int, total: int) -> None:
        if progress:
            steps = _STEPS_PER_IMAGE * images_done + _STEPS_PER_IMAGE * done // max(total, 1)
            progress(steps, _STEPS_PER_IMAGE * images)

    return on_image, on_tile


def _attempt(analysis: Analysis, job: ImageJob) -> Outcome | None:
    try:
        return Outcome(job.source, analysis(job))
    except _ReadInTiles:
        return None
    except Exception as error:  # whatever a library raises about one image
        return Outcome(job.source, {}, _reason(error, job))


def _killed(job: ImageJob) -> Outcome:
    return Outcome(job.source, {}, Message(WORKER_DIED))


def _reason(error: Exception, job: ImageJob) -> Message:
    """The error, with the names that the user knows the files by."""
    names = {str(path): job.source.file for path in job.source.paths[:1]}
    names |= {str(draft): draft.name for draft in job.targets}
    is_refusal = isinstance(error, ValueError | TypeError | OSError | ImportError) and str(error)
    parts = Message.of(error).parts if is_refusal else (repr(error),)
    if isinstance(error, MemoryError):
        parts = ("There is not enough memory for it. Save it as tiled TIFF or OME-Zarr.",)
    if isinstance(error, FileNotFoundError) and is_worker():
        parts += (" A cluster's workers must see it under the same name.",)
    for path, name in names.items():
        parts = tuple(p.replace(path, name) if isinstance(p, str) else p for p in parts)
    return Message(*parts)
