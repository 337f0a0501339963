"""What Teach may ask about: a random pool of a folder's regions, or of points in its images."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from itertools import takewhile
from typing import Any

import numpy as np

from mldcbp.batch.engine import Analysis, ImageJob, analyse, on_one_bar
from mldcbp.batch.source import ImageSource
from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.classifier.examples import Examples
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.pixels.points import random_points
from mldcbp.classifier.pixels.strokes import pixel_features
from mldcbp.classifier.regions import asking, predictions
from mldcbp.classifier.regions.asking import Clustering, Projection
from mldcbp.classifier.regions.head import Prediction
from mldcbp.core.columns import POINT, Columns
from mldcbp.core.messages import Refusal
from mldcbp.core.parallel import Progress, one_blas_thread, run_jobs
from mldcbp.core.regions import plane_index
from mldcbp.features.family import FeatureFamily, has_features
from mldcbp.features.filters import LEVEL_BLOCK
from mldcbp.features.measuring import Features, collect, measure_regions
from mldcbp.project.memo import Memo

#: A kind that is 1% of the objects has 60 among so many. Wide rows make a pool smaller.
_MOST_OBJECTS, _MOST_NUMBERS = 6000, 3 * 10**7
#: Of the area of a typical object.
_SLIVER = 0.6
#: More would take t-SNE over a few seconds.
_MOST_PLOTTED = 1500

#: An image's name, a plane, and an object's label or a point's place, as a table gives them.
RowKey = tuple[str, Any, Any]
#: A number for each of some objects. The lowest are kept.
Rank = Callable[["Objects"], np.ndarray]


@dataclass(frozen=True, eq=False)
class Objects:
    """Some measured regions or points. Each array has a row for each."""

    #: Its image's name, the rows of its frame, and its place among those.
    files: np.ndarray
    frames: np.ndarray
    positions: np.ndarray
    features: Features

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def keys(self) -> list[RowKey]:
        are_points = len(self) and "label" not in self.frames[0]
        labels = zip(*map(self.column, POINT), strict=True) if are_points else self.column("label")
        return list(zip(self.files, self.column("plane"), labels, strict=True))

    def column(self, name: str) -> list[Any]:
        return [rows[name].item(at) for rows, at in zip(self.frames, self.positions, strict=True)]

    def rows(self) -> list[Columns]:
        """Give the row of each."""
        return [
            {name: values[at : at + 1] for name, values in rows.items()}
            for rows, at in zip(self.frames, self.positions, strict=True)
        ]

    def take(self, rows: np.ndarray) -> "Objects":
        features = [values[rows] for values in self.features]
        return Objects(self.files[rows], self.frames[rows], self.positions[rows], features)

    @classmethod
    def of(cls, file: str, rows: Columns, positions: np.ndarray, features: Features) -> "Objects":
        """Make the objects at some positions in the rows of one frame."""
        files, frames = (np.full(len(positions), one, object) for one in (file, rows))
        return cls(files, frames, positions, features)

    @staticmethod
    def join(parts: Sequence["Objects"]) -> "Objects":
        columns = zip(*((p.files, p.frames, p.positions, *p.features) for p in parts), strict=True)
        files, frames, positions, *features = map(np.concatenate, columns)
        return Objects(files, frames, positions, features)


@dataclass(frozen=True)
class Subjects(ABC):
    """A kind of thing to ask about, and how it is measured."""

    spec: InputSpec

    @property
    @abstractmethod
    def row_width(self) -> int:
        """Count the numbers that describe one."""

    @abstractmethod
    def measure(self, memo: Memo, job: ImageJob) -> Iterator[Objects]:
        """Measure or recall those of one image."""

    @abstractmethod
    def are_measured(self, memo: Memo, source: ImageSource) -> bool:
        """Say whether those of an image can be recalled."""

    @abstractmethod
    def project(self, features: Features) -> dict[int, Projection]:
        """Fit what makes the features of some comparable, without any class."""

    @abstractmethod
    def predict(self, model: TextureClassifier, objects: Objects) -> Prediction:
        """Classify some by their features."""

    @abstractmethod
    def classified_rows(
        self, model: TextureClassifier, objects: Objects, sources: Sequence[ImageSource]
    ) -> list[Columns]:
        """Give the rows of a few, with the classes that the results have. Each has a source."""

    @abstractmethod
    def columns(self, model: TextureClassifier | None, objects: Objects) -> list[str]:
        """List the columns of a table of some."""

    def chances(
        self, model: TextureClassifier, objects: Objects, prediction: Prediction
    ) -> np.ndarray | None:
        """Weigh some for a random draw, unless all count alike."""
        return None

    def completed(
        self, model: TextureClassifier, objects: Objects, sources: Sequence[ImageSource], memo: Memo
    ) -> Objects:
        """Measure for a few what is too slow for the pool, so that they get their final classes."""
        return objects

    def slivers(self, objects: Objects) -> np.ndarray:
        """Mark those of which an image's edge leaves too little to judge."""
        return np.zeros(len(objects), bool)

    def doubtful(self, model: TextureClassifier, examples: Examples) -> dict[int, np.ndarray]:
        """Do as `asking.doubtful_examples`, if answers of this kind are ever asked for again."""
        return {}


@dataclass(frozen=True)
class RegionSubjects(Subjects):
    """All objects, or whole images."""

    by_region: bool

    @property
    def row_width(self) -> int:
        return sum(family.row_width for family in self.spec.families)

    def measure(self, memo: Memo, job: ImageJob) -> Iterator[Objects]:
        for rows, measured in memo.measure(self.spec, job.source, cache(job.load), job.progress):
            for labels, features in measured:
                yield Objects.of(
                    job.source.name, rows, rows["label"].searchsorted(labels), features
                )

    def are_measured(self, memo: Memo, source: ImageSource) -> bool:
        return memo.has_measured(self.spec, source)

    def project(self, features: Features) -> dict[int, Projection]:
        return asking.project_families(self.spec.families, features)

    def predict(self, model: TextureClassifier, objects: Objects) -> Prediction:
        """Classify by the quick families, unless the objects have been `completed`."""
        slow = _slow_families(model)
        silent = [np.zeros((len(objects), family.row_width), np.int8) for family in slow]
        rows = zip((*self.spec.families, *slow), (*objects.features, *silent), strict=False)
        return model.predict_features(dict(rows))

    def completed(
        self, model: TextureClassifier, objects: Objects, sources: Sequence[ImageSource], memo: Memo
    ) -> Objects:
        if not (slow := _slow_families(model)):
            return objects
        load = lru_cache(1)(
            lambda n: self.spec.prepare(predictions.as_classified(self.spec, memo.load(sources[n])))
        )
        files = objects.files.tolist()
        rows = []
        for file, plane, label in objects.keys:
            annotated = load(files.index(file))
            frame = annotated.regions.frame_of(plane_index(plane, annotated.image.shape))
            labels = np.array([label])
            rows.append(collect(slow, labels, measure_regions(slow, annotated, frame, labels)))
        return replace(
            objects, features=[*objects.features, *map(np.vstack, zip(*rows, strict=True))]
        )

    def classified_rows(
        self, model: TextureClassifier, objects: Objects, sources: Sequence[ImageSource]
    ) -> list[Columns]:
        prediction = self.predict(model, objects)
        return [
            predictions.with_prediction(row, prediction.take([number]), model.classes_)
            for number, row in enumerate(objects.rows())
        ]

    def columns(self, model: TextureClassifier | None, objects: Objects) -> list[str]:
        names = objects.files.tolist()
        by_plane = len(set(names)) < len(names) or any(plane for _, plane, _ in objects.keys)
        classes = model.classes_ if model else ()
        return predictions.prediction_columns(classes, by_region=self.by_region, by_plane=by_plane)

    def slivers(self, objects: Objects) -> np.ndarray:
        if not (self.by_region and len(objects)):
            return super().slivers(objects)
        areas = np.array(objects.column("area"))
        return np.asarray((areas < _SLIVER * np.median(areas)) & objects.column("touches_border"))

    def doubtful(self, model: TextureClassifier, examples: Examples) -> dict[int, np.ndarray]:
        targets = np.unique(examples.classes, return_inverse=True)[1]
        return asking.doubtful_examples(model.embed(examples.by_family), targets)


@dataclass(frozen=True)
class PointSubjects(Subjects):
    """Some hundreds of random points in each image."""

    @property
    def row_width(self) -> int:
        return int(self._block_ends[-1])

    def measure(self, memo: Memo, job: ImageJob) -> Iterator[Objects]:
        key = self, job.source.version()
        rows = memo.recall((*key, "rows"))
        values = memo.read_array(key)
        if rows is None or values is None:
            random = _generator(job.source.name)
            rows, values = random_points(self.spec, job.load(), random, job.progress)
            memo.store((*key, "rows"), rows, sum(column.nbytes for column in rows.values()))
            memo.store_array(key, values)
        blocks = np.split(values, self._block_ends, axis=1)
        yield Objects.of(job.source.name, rows, np.arange(len(values)), blocks)

    def are_measured(self, memo: Memo, source: ImageSource) -> bool:
        return memo.recall((self, source.version())) is not None

    def project(self, features: Features) -> dict[int, Projection]:
        return dict(enumerate(map(asking.project_columns, features[:-1])))

    def predict(self, model: TextureClassifier, objects: Objects) -> Prediction:
        return model.predict_points(pixel_features(self.spec), np.hstack(objects.features))

    def classified_rows(
        self, model: TextureClassifier, objects: Objects, sources: Sequence[ImageSource]
    ) -> list[Columns]:
        window = pixel_features(self.spec).window

        def classify(row: Columns, key: RowKey, source: ImageSource) -> Columns:
            _, plane, point = key
            image = source.read()
            found = model.mapper(image, window).class_at(plane_index(plane, image.shape), point)
            name, confidence = np.array(found[:1], object), np.array(found[1:])
            return row | {"predicted": name, "class": name, "confidence": confidence}

        jobs = zip(objects.rows(), objects.keys, sources, strict=True)
        return list(run_jobs(classify, jobs, len(sources)))

    def columns(self, model: TextureClassifier | None, objects: Objects) -> list[str]:
        classes = "class", "predicted", "confidence", "annotated"
        return ["file", "group", "plane", *POINT, *classes, "note"]

    def chances(
        self, model: TextureClassifier, objects: Objects, prediction: Prediction
    ) -> np.ndarray:
        """Weigh points by area. Empty glass would flatter the accuracy, and waste the questions."""
        is_background = np.isin(model.classes_, model.background_)[prediction.winners]
        return np.where(is_background, 1e-9, objects.column("stands_for"))

    @property
    def _block_ends(self) -> np.ndarray:
        """Divide the features into texture, filters, and what depends on the exposure."""
        features = pixel_features(self.spec)
        filters = np.sum(features.filter_layout.blocks < LEVEL_BLOCK)
        return np.cumsum([len(features.sigmas) * features.width, filters])


@dataclass(frozen=True, eq=False)
class Pool:
    """A random sample of a folder's objects."""

    subjects: Subjects
    #: The images that it was drawn from.
    sources: Sequence[ImageSource]
    objects: Objects
    clustering: Clustering

    @cached_property
    def layout(self) -> np.ndarray:
        """Place the first of its objects in a plane."""
        return self.clustering.layout([values[:_MOST_PLOTTED] for values in self.objects.features])

    @classmethod
    def draw(
        cls,
        subjects: Subjects,
        sources: Sequence[ImageSource],
        memo: Memo,
        progress: Progress | None,
    ) -> "Pool":
        """Measure the images that have not been measured. The same images give the same pool."""
        size = min(_MOST_OBJECTS, _MOST_NUMBERS // subjects.row_width)

        @one_blas_thread()
        def compute() -> Pool:
            objects = lowest_ranked(subjects, sources, memo, _random_rank, size, progress)
            closed = [replace(source, content=None) for source in sources]
            clustering = Clustering.of(subjects.project(objects.features), objects.features)
            return cls(subjects, closed, objects, clustering)

        key = "pool", subjects, tuple((source.name, source.version()) for source in sources)
        return memo.cached(key, compute, lambda pool: sum(v.nbytes for v in pool.objects.features))


def in_random_order(sources: Iterable[ImageSource]) -> list[ImageSource]:
    """Shuffle images, so that the first few are from all over the folder."""
    return sorted(sources, key=lambda source: _generator(source.name).random())


def first_images(
    subjects: Subjects, sources: Sequence[ImageSource], memo: Memo, fewest: int
) -> Sequence[ImageSource]:
    """Take the leading images, as far as they are measured.

    Their number only ever doubles, so that a new pool is seldom needed meanwhile.
    """
    waiting = [source for source in sources if not subjects.are_measured(memo, source)]
    if len(waiting) <= fewest:
        return sources
    measured = len(list(takewhile(lambda source: source is not waiting[0], sources)))
    return sources[: fewest * 2 ** max((measured // fewest).bit_length() - 1, 0)]


def lowest_ranked(
    subjects: Subjects,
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
        analysis = _Rank(subjects, memo, rank, count)
        with closing(analyse(analysis, jobs, *on_one_bar(progress))) as outcomes:
            for outcome in (outcome for finished in outcomes for outcome in finished):
                if outcome.error:
                    errors.append(outcome.refusal)
                yield from outcome.result or ()

    if lowest := _lowest(ranked(), count):
        return lowest[0][0]
    raise errors[0] if errors else Refusal("No image has anything that can be measured.")


@dataclass(frozen=True)
class _Rank(Analysis):
    subjects: Subjects
    memo: Memo
    rank: Rank
    count: int

    def __call__(self, job: ImageJob) -> list[tuple[Objects, np.ndarray]]:
        return _lowest(self._ranked(job), self.count)

    def _ranked(self, job: ImageJob) -> Iterator[tuple[Objects, np.ndarray]]:
        for objects in self.subjects.measure(self.memo, job):
            if (is_measured := np.any(list(map(has_features, objects.features)), axis=0)).any():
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


def _slow_families(model: TextureClassifier) -> list[FeatureFamily]:
    return [family for family in model.input_spec_.families if family.is_slow]


def _random_rank(objects: Objects) -> np.ndarray:
    return _generator(repr(objects.take(np.arange(1)).keys)).random(len(objects))


def _generator(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode(errors="replace")))
