"""A random sample of the objects of many images, with their features, to ask the user about."""

import functools
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np

from mldcbp.batch.engine import Analysis, ImageJob, analyse, on_one_bar
from mldcbp.batch.source import ImageSource
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.regions.asking import Overview
from mldcbp.core.columns import Columns
from mldcbp.core.messages import Refusal
from mldcbp.core.parallel import Progress, one_blas_thread
from mldcbp.features.family import has_features
from mldcbp.features.measuring import Features
from mldcbp.project.memo import Memo

#: A kind that is 1% of the objects has 60 among so many. Wide rows make a pool smaller.
_MOST_OBJECTS, _MOST_NUMBERS = 6000, 3 * 10**7

#: An image's name, and the plane and the label of an object, as a table gives them.
RowKey = tuple[str, Any, int]
#: A number for each of some objects. The lowest are kept.
Rank = Callable[["Objects"], np.ndarray]


@dataclass(frozen=True, eq=False)
class Objects:
    """Some measured objects. Each array has a row for each."""

    #: Its image's name, the `describe_regions` of its frame, and its row in those.
    files: np.ndarray
    frames: np.ndarray
    positions: np.ndarray
    features: Features

    def __len__(self) -> int:
        return len(self.positions)

    @functools.cached_property
    def keys(self) -> list[RowKey]:
        planes, labels = (self.column(name) for name in ("plane", "label"))
        return list(zip(self.files, planes, labels, strict=True))

    def column(self, name: str) -> list[Any]:
        return [rows[name].item(at) for rows, at in zip(self.frames, self.positions, strict=True)]

    def row(self, number: int) -> Columns:
        at = self.positions[number]
        return {name: values[at : at + 1] for name, values in self.frames[number].items()}

    def take(self, rows: np.ndarray) -> "Objects":
        features = [values[rows] for values in self.features]
        return Objects(self.files[rows], self.frames[rows], self.positions[rows], features)

    @staticmethod
    def join(parts: Sequence["Objects"]) -> "Objects":
        columns = zip(*((p.files, p.frames, p.positions, *p.features) for p in parts), strict=True)
        files, frames, positions, *features = map(np.concatenate, columns)
        return Objects(files, frames, positions, features)


@dataclass(frozen=True, eq=False)
class Pool:
    """A random sample of a folder's objects."""

    spec: InputSpec
    #: The images that it was drawn from.
    sources: Sequence[ImageSource]
    objects: Objects
    overview: Overview

    @classmethod
    def draw(
        cls,
        spec: InputSpec,
        sources: Sequence[ImageSource],
        memo: Memo,
        progress: Progress | None,
    ) -> "Pool":
        """Measure the images that have not been measured. The same images give the same pool."""
        size = min(_MOST_OBJECTS, _MOST_NUMBERS // sum(f.row_width for f in spec.families))

        @one_blas_thread()
        def compute() -> Pool:
            objects = lowest_ranked(spec, sources, memo, _random_rank, size, progress)
            closed = [replace(source, content=None) for source in sources]
            return cls(spec, closed, objects, Overview.of(spec.families, objects.features))

        key = "pool", spec, tuple((source.name, source.version()) for source in sources)
        return memo.cached(key, compute, lambda pool: sum(v.nbytes for v in pool.objects.features))


def in_random_order(sources: Iterable[ImageSource]) -> list[ImageSource]:
    """Shuffle images, so that the first few are from all over the folder."""
    return sorted(sources, key=lambda source: _generator(source.name).random())


def first_images(
    spec: InputSpec, sources: Sequence[ImageSource], memo: Memo, fewest: int
) -> Sequence[ImageSource]:
    """Take the leading images, as far as they are measured.

    Their number only ever doubles, so that a new pool is seldom needed meanwhile.
    """
    waiting = [source for source in sources if not memo.has_measured(spec, source)]
    if len(waiting) <= fewest:
        return sources
    measured = len(list(takewhile(lambda source: source is not waiting[0], sources)))
    return sources[: fewest * 2 ** max((measured // fewest).bit_length() - 1, 0)]


def lowest_ranked(
    spec: InputSpec,
    sources: Sequence[ImageSource],
    memo: Memo,
    rank: Rank,
    count: int,
    progress: Progress | None,
) -> Objects:
    """Find the `count` objects of some images that rank lowest, in that order.

    An image that fails is passed over, unless all do.
    """
    jobs = [ImageJob(source, measurer=memo) for source in sources]
    errors = []

    def ranked() -> Iterator[tuple[Objects, np.ndarray]]:
        with closing(analyse(_Rank(spec, rank, count), jobs, *on_one_bar(progress))) as outcomes:
            for outcome in (outcome for finished in outcomes for outcome in finished):
                if outcome.error:
                    errors.append(outcome.refusal)
                yield from outcome.result or ()

    if lowest := _lowest(ranked(), count):
        return lowest[0][0]
    raise errors[0] if errors else Refusal("No image has an object that can be measured.")


@dataclass(frozen=True)
class _Rank(Analysis):
    spec: InputSpec
    rank: Rank
    count: int

    def __call__(self, job: ImageJob) -> list[tuple[Objects, np.ndarray]]:
        return _lowest(self._ranked(job), self.count)

    def _ranked(self, job: ImageJob) -> Iterator[tuple[Objects, np.ndarray]]:
        load = functools.cache(job.load)
        for rows, measured in job.measurer.measure(self.spec, job.source, load, job.progress):
            for labels, features in measured:
                files = np.full(len(labels), job.source.name, object)
                frames = np.full(len(labels), rows, object)
                objects = Objects(files, frames, np.searchsorted(rows["label"], labels), features)
                if (is_measured := np.any(list(map(has_features, features)), axis=0)).any():
                    yield objects, np.where(is_measured, self.rank(objects), np.inf)


def _lowest(
    parts: Iterable[tuple[Objects, np.ndarray]], count: int
) -> list[tuple[Objects, np.ndarray]]:
    """Merge parts into one with the lowest finite ranks, holding few more in memory."""

    def merged() -> list[tuple[Objects, np.ndarray]]:
        ranks = np.concatenate([ranks for _, ranks in kept])
        rows = np.argsort(ranks, kind="stable")[:count]
        return [(Objects.join([objects for objects, _ in kept]).take(rows), ranks[rows])]

    kept: list[tuple[Objects, np.ndarray]] = []
    limit = np.inf
    held = 0
    for objects, ranks in parts:
        rows = np.argsort(ranks, kind="stable")[:count]
        if len(rows := rows[ranks[rows] < limit]):
            kept.append((objects.take(rows), ranks[rows]))
            held += len(rows)
        if held > 2 * count:
            kept = merged()
            limit = kept[0][1][-1]
            held = count
    return merged() if len(kept) > 1 else kept


def _random_rank(objects: Objects) -> np.ndarray:
    return _generator(repr(objects.take(np.arange(1)).keys)).random(len(objects))


def _generator(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode(errors="replace")))
