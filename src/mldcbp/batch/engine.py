"""One analysis of many images, for the viewer and for batches. An image that fails fails alone."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mldcbp.batch.source import ImageSource
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.regions.predictions import Measurement, measure_frames
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.atomic import explaining_write_errors
from mldcbp.core.columns import NO_REGIONS, named, note_row
from mldcbp.core.image import PlaneIndex, is_lazy
from mldcbp.core.messages import Message, Refusal, with_name
from mldcbp.core.parallel import WORKER_DIED, Progress, is_worker, one_blas_thread, run_jobs
from mldcbp.results.table import ImageRows, ResultKind, Results

#: Quick images are finished together, but none waits longer than this.
_SECONDS_PENDING, _MOST_PENDING = 0.5, 512
_STEPS_PER_IMAGE = 100


class _ReadInTiles(Exception):
    """The image is left to the calling thread, so that its tiles can share the workers."""


class _Stopped(BaseException):
    """Carries what a progress callback raised past the code that catches an image's errors."""


class Measurer:
    """Reads and measures images. A project's memo does the same, and remembers."""

    #: Whether it can be sent to other machines.
    is_portable = True

    def load(self, source: ImageSource, progress: Progress | None = None) -> AnnotatedImage:
        """Read an image with its regions."""
        return source.load(progress=progress)

    def measure(
        self,
        spec: InputSpec,
        source: ImageSource,
        load: Callable[[], AnnotatedImage],
        progress: Progress | None = None,
        plane: PlaneIndex | None = None,
    ) -> list[Measurement]:
        """Measure what `load` gives: every frame, or that of one plane."""
        return measure_frames(spec, load(), progress, plane)


@dataclass(frozen=True)
class ImageJob:
    source: ImageSource
    #: The files that are to be written for it.
    targets: Sequence[Path] = ()
    measurer: Measurer = field(default_factory=Measurer)
    #: Counts its tiles. None on a worker.
    progress: Progress | None = None

    def load(self) -> AnnotatedImage:
        annotated = self.measurer.load(self.source, self.progress)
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

    def finish(self, results: list[Any]) -> list[Any]:
        """Complete the results of several images at once."""
        return results


class TableAnalysis(Analysis):
    """An analysis whose results are `ImageRows`."""

    @property
    @abstractmethod
    def kind(self) -> ResultKind:
        """Say what a row stands for."""

    def tabulate(self, outcomes: Iterable["Outcome"]) -> Results:
        """Join the rows of some images, in their order."""
        return Results.of(self.kind, [outcome.table_rows for outcome in outcomes], self.columns)

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """List the columns of the table, from file to note."""

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """List plain values that tell this analysis from one with other results."""


class Outcome(NamedTuple):
    source: ImageSource
    #: What the analysis gave.
    result: Any
    #: Why the image failed, if it did.
    error: Message | None = None

    @property
    def refusal(self) -> Refusal:
        """Give the error, with the image's name."""
        return Refusal(with_name(self.source.name, str(self.error)))

    @property
    def table_rows(self) -> ImageRows:
        """Name the image's rows. An image without rows of its own gets one, with the reason."""
        has_rows = not self.error and len(self.result.rows["note"])
        result = self.result if has_rows else ImageRows(note_row(str(self.error or NO_REGIONS)))
        source = self.source
        return result._replace(rows=named(result.rows, source.name, source.group, source.condition))


def analyse(
    analysis: Analysis,
    jobs: Sequence[ImageJob],
    progress: Progress,
    tile_progress: Progress | None,
) -> Generator[list[Outcome], None, None]:
    """Yield the outcomes in order, a few at a time. A cancel loses nothing that is finished."""

    def attempt_here(done: int, job: ImageJob) -> Outcome | None:
        def on_tile(tiles_done: int, tiles: int) -> None:
            try:
                progress(done, len(jobs))  # so that a cancel need not wait for a whole slide
                if tile_progress:
                    tile_progress(tiles_done, tiles)
            except Exception as error:
                raise _Stopped(error) from None

        try:
            return _attempt(analysis, replace(job, progress=on_tile))
        except _Stopped as stop:
            raise stop.args[0] from None

    def finished() -> list[Outcome]:
        ready = pending.copy()
        pending.clear()
        started = [outcome.result for outcome in ready if not outcome.error]
        results = iter(analysis.finish(started) if started else ())
        return [one if one.error else one._replace(result=next(results)) for one in ready]

    pending: list[Outcome] = []
    due = time.monotonic() + _SECONDS_PENDING
    is_portable = all(job.measurer.is_portable for job in jobs)
    attempts = run_jobs(
        partial(_attempt, analysis), zip(jobs), len(jobs), remote=is_portable, if_killed=_killed
    )
    try:
        progress(0, len(jobs))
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
                progress(done + 1, len(jobs))
    except (Exception, KeyboardInterrupt, SystemExit):
        yield finished()
        raise
    yield finished()


def failures_last(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """Put the images that failed after the others."""
    return sorted(outcomes, key=lambda outcome: bool(outcome.error))


def on_one_bar(progress: Progress | None) -> tuple[Progress, Progress]:
    """Make a `progress` and a `tile_progress` for `analyse` that move one progress bar."""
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
    """Analyse one image, or give None if it has to be left to the calling thread."""
    try:
        return Outcome(job.source, analysis(job))
    except _ReadInTiles:
        return None
    except Exception as error:  # whatever a library raises about one image
        return Outcome(job.source, None, _reason(error, job))


def _killed(job: ImageJob) -> Outcome:
    return Outcome(job.source, None, Message(WORKER_DIED))


def _reason(error: Exception, job: ImageJob) -> Message:
    """Give the error with the names that the user knows the files by."""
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
