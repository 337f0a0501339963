"""Choosing the objects of a whole folder whose classes would teach the most, from a random pool."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import starmap, takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from mldcbp.batch.engine import Analysis, ImageJob, analyse, on_one_bar
from mldcbp.batch.source import ImageSource
from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.presets import input_spec_for
from mldcbp.classifier.regions import asking, predictions
from mldcbp.classifier.regions.asking import Clustering
from mldcbp.classifier.regions.head import Prediction
from mldcbp.core.columns import KEY, Columns, join, named, parse_plane
from mldcbp.core.messages import Refusal, naming
from mldcbp.core.parallel import Progress, one_blas_thread
from mldcbp.core.regions import plane_name
from mldcbp.features.family import has_features
from mldcbp.features.measuring import Features
from mldcbp.project.annotations import Forecast
from mldcbp.project.document import ImageId
from mldcbp.project.jobs import Steps, Work
from mldcbp.project.memo import Memo

if TYPE_CHECKING:
    from mldcbp.project.cells import Cells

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

    @cached_property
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
    clustering: Clustering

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
            return cls(spec, closed, objects, Clustering.of(spec.families, objects.features))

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
        load = cache(job.load)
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


# Fewer answers may change little by luck.
_FEWEST_ANSWERS = 20
# At most this share of a round repeats questions, each beside so many examples.
_REPEATED_SHARE, RESEMBLING = 0.25, 4
# An image that is unlike the examples comes first until it has had so many questions.
_QUESTIONS_PER_NEW_IMAGE = 12
_DOUBTED = "this answer disagrees with your others"
IN_NEW_BATCH = "its image is unlike your examples"


class Change(NamedTuple):
    """What some answers have done to the predictions."""

    answers: int
    #: Of the objects.
    share: float


@dataclass(eq=False)
class QuestionLog:
    """What has been asked since the project was opened."""

    #: By `Cells.question`. Those that were drawn at random have the model's forecast.
    asked: dict[object, Forecast | None] = field(default_factory=dict)
    #: The answers that have been doubted, with the examples that their objects resemble.
    repeated: dict[object, pd.DataFrame] = field(default_factory=dict)
    #: The questions that Next uncertain has gone to.
    visited: set[object] = field(default_factory=set)
    #: The class values that one pool's objects had in each round, by the model of that round.
    _rounds: dict[Forecast, np.ndarray] = field(default_factory=dict)
    _pool: Pool | None = None

    def note_round(self, pool: Pool, model: Forecast, values: np.ndarray) -> None:
        """Record what a model predicted for a pool when it was asked about."""
        rounds = self._rounds.items() if pool is self._pool else ()
        self._rounds = {then: old for then, old in rounds if then.examples < model.examples}
        self._rounds[model] = values
        self._pool = pool

    def last_change(self, model: Forecast) -> Change | None:
        """Compare the last round with an earlier one, if a model like this one made both."""
        rounds = {
            then.examples: values
            for then, values in self._rounds.items()
            if then._replace(examples=model.examples) == model and then.examples <= model.examples
        }
        last = max(rounds, default=0)
        if not (earlier := [count for count in rounds if last - count >= _FEWEST_ANSWERS]):
            return None
        is_changed = rounds[last] != rounds[max(earlier)]
        return Change(last - max(earlier), float(is_changed.mean()))


class Teacher:
    """Chooses questions about some of a task's images, by default about all."""

    def __init__(
        self, task: "Cells", question_log: QuestionLog, images: Mapping[str, ImageId] | None = None
    ) -> None:
        self._task = task
        self._question_log = question_log
        self._images = task.images if images is None else images
        if not self._images:
            raise Refusal("There is nothing to ask about. Open a folder, or choose an image.")

    def suggest(self, count: int, like: Any, *, wait: bool) -> Steps[pd.DataFrame]:
        """Choose rows that have not been asked about, after any whose answers are in doubt."""
        if not 1 <= count <= 1000:
            raise Refusal(f"count is {count}. Ask for 1 to 1,000 at a time.")
        task = self._task
        asked = self._question_log.asked
        model = (yield from task.train()) if task.has_model else None
        pool = yield from self.draw_pool(wait=wait)
        yield from task.place_examples(self._images.values())
        objects = pool.objects if like is None else (yield from self._most_like(pool, like, count))
        is_unanswered = self._unanswered(objects)
        questions = self._questions(objects)
        is_open = is_unanswered & [question not in asked for question in questions]
        if is_open.sum() < count and len(pool.sources) < len(self._sources):
            return (yield from self.suggest(count, like, wait=True))
        if not is_open.any():  # those that were skipped get another turn
            is_open = is_unanswered
        examples = self._examples_by_class(model)
        random = np.random.default_rng([len(asked), sum(examples)])
        most_repeated = int(count * _REPEATED_SHARE) if like is None else 0
        repeated = yield from self._repeat_doubtful(pool, most_repeated)
        count -= len(repeated)
        closed = Counter(objects.files[~is_open].tolist())
        has_had_turn = np.array([closed[f] >= _QUESTIONS_PER_NEW_IMAGE for f in objects.files])

        @one_blas_thread()
        def choose(_: object) -> tuple[Prediction | None, np.ndarray, np.ndarray, np.ndarray]:
            prediction = _predict(model, pool, objects) if model else None
            is_new = np.zeros(len(objects), bool)
            if like is not None:
                return prediction, is_new, np.flatnonzero(is_open)[:count], np.empty(0, int)
            opinion = None
            if prediction:
                is_new = _in_new_batch(objects, prediction) & ~has_had_turn
                opinion = asking.ModelOpinion(prediction.probabilities, examples, is_new)
            picks = asking.choose_questions(pool.clustering, is_open, opinion, count, random)
            return prediction, is_new, *picks

        prediction, in_new_batch, chosen, drawn = yield Work("Choosing", choose)
        for row in chosen.tolist():
            asked.setdefault(questions[row], None)
        if model and like is None:
            values = model.map_values_[prediction.winners]
            for row in drawn.tolist():
                asked[questions[row]] = task.blank_forecast._replace(value=int(values[row]))
            self._question_log.note_round(pool, task.blank_forecast, values)
            task.memo.updated.emit()
        rows = self._table(objects, chosen, model, prediction)
        rows = rows.assign(note=rows["note"].mask(in_new_batch[chosen], IN_NEW_BATCH))
        rows = rows.iloc[np.argsort(~in_new_batch[chosen], kind="stable")]
        return pd.concat([*repeated, rows], ignore_index=True)

    def next_uncertain(self) -> Steps[pd.DataFrame]:
        """Choose the most useful object that is no example and has not been visited."""
        model = yield from self._task.require_model()
        pool = yield from self.draw_pool(wait=True)
        yield from self._task.place_examples(self._images.values())
        prediction = yield Work("Choosing", lambda _: _predict(model, pool, pool.objects))
        order = asking.most_uncertain_first(
            prediction.probabilities, self._examples_by_class(model)
        )
        is_eligible = self._unanswered(pool.objects) & (prediction.confidence > 0)
        if not len(order := order[is_eligible[order]]):
            raise Refusal("Every region has a class of yours already. Open more images.")
        questions = self._questions(pool.objects)
        visited = self._question_log.visited
        if visited.issuperset(questions[row] for row in order):
            visited.clear()
        row = next(row for row in order if questions[row] not in visited)
        visited.add(questions[row])
        return self._table(pool.objects, np.array([row]), model, prediction)

    def answers(self, rows: pd.DataFrame) -> list[str]:
        """Name the class that the user has given to each row, or give an empty text."""
        names = self._task.classes.names()
        return [names.get(self._answer(_key_of(row)), "") for row in rows.to_dict("records")]

    def resembling(self, row: Any) -> pd.DataFrame | None:
        """List the examples that a row resembles, if it is asked about for the second time."""
        name, *place = _key_of(row)
        return self._question_log.repeated.get(self._task.question(self._images[name], *place))

    def draw_pool(self, *, wait: bool) -> Steps[Pool]:
        """Measure the images and draw from them. Unless told to `wait`, the first few will do."""
        task = self._task

        def work(progress: Progress | None) -> Pool:
            spec = self._spec()
            if not wait:
                with suppress(Refusal):  # the first images may have no objects
                    some = first_images(spec, self._sources, task.memo, task.first_images)
                    return Pool.draw(spec, some, task.memo, progress)
            return Pool.draw(spec, self._sources, task.memo, progress)

        return (yield Work("Measuring the folder", work))

    @cached_property
    def _sources(self) -> list[ImageSource]:
        return in_random_order(starmap(self._task.named_source, self._images.items()))

    @cached_property
    def _answers(self) -> dict[RowKey, int]:
        """List the class value of each example. A track's plane is given as None."""
        answers: dict[RowKey, int] = {}
        for name, image in self._images.items():
            is_tracked = self._task.document.entries[image].source.reading.tracks
            for (plane, label), given in self._task.on_objects(image).items():
                answers[name, None if is_tracked else plane_name(plane), label] = given[0].value
        return answers

    def _answer(self, key: RowKey) -> int:
        name, _, label = key
        return self._answers.get(key) or self._answers.get((name, None, label), 0)

    def _unanswered(self, objects: Objects) -> np.ndarray:
        """Mark the objects to which neither the user nor a file has given a class."""
        given = zip(objects.keys, objects.column("annotated"), strict=True)
        return np.array([not (name or self._answer(key)) for key, name in given], bool)

    def _questions(self, objects: Objects) -> list[object]:
        return [self._task.question(self._images[name], *place) for name, *place in objects.keys]

    def _examples_by_class(self, model: TextureClassifier | None) -> list[int]:
        counts = self._task.lesson.counts
        return [counts[value] for value in model.map_values_.tolist()] if model else []

    def _spec(self) -> InputSpec:
        """Decide what to measure: as the model does, or else as suits the first readable image."""
        task = self._task
        if trained := task.trained:
            # With the families that the model could not use too, since the next one may.
            examples = trained.examples
            return trained.estimator.input_spec_ if examples is None else examples.spec
        *others, last = sorted(
            self._images.values(), key=lambda one: not task.snapshot.is_open(one)
        )

        def spec_of(image: ImageId) -> InputSpec:
            opened = task if task.snapshot.picture(image) else task.loaded(image)
            with naming(task.document.entries[image].name):
                return input_spec_for(task.document.options, opened.stand_in(image))

        for image in others:
            with suppress(Refusal, OSError):
                return spec_of(image)
        return spec_of(last)

    def _repeat_doubtful(self, pool: Pool, most: int) -> Steps[list[pd.DataFrame]]:
        """Give a row for each of a few answers that disagree with the others, once for each."""
        task = self._task
        model = task.model
        examples = task.examples
        if model is None or examples is None or not most:
            return []
        names = {image: name for name, image in self._images.items()}
        places = zip(*(examples.origins[key] for key in ("entry", "plane", "label")), strict=True)
        keys = [(names.get(image, ""), plane_name(plane), label) for image, plane, label in places]
        listed = pd.DataFrame(keys, columns=KEY).assign(annotated=examples.classes)
        is_in_place = listed["annotated"] == self.answers(listed)
        targets = np.unique(examples.classes, return_inverse=True)[1]

        @one_blas_thread()
        def doubt(_: object) -> dict[int, np.ndarray]:
            return asking.doubtful_examples(model.embed(examples.by_family), targets)

        rows: list[pd.DataFrame] = []
        for example, others in (yield Work("Choosing", doubt)).items():
            name, *place = keys[example]
            question = is_in_place[example] and task.question(self._images[name], *place)
            if question and question not in self._question_log.repeated and len(rows) < most:
                one = yield Work("Choosing", partial(self._find, pool, keys[example]))
                alike = listed.iloc[others][is_in_place.to_numpy()[others]].head(RESEMBLING)
                self._question_log.repeated[question] = alike
                row = self._table(one, np.arange(1), model, _predict(model, pool, one))
                answer = examples.classes[example]
                rows.append(row.assign(**{"annotated": answer, "class": answer, "note": _DOUBTED}))
        return rows

    def _find(self, pool: Pool, key: RowKey, progress: Progress | None) -> Objects:
        """Measure or recall one object."""
        name, _, label = key
        if not (own := [source for source in self._sources if source.name == name]):
            raise Refusal(f"There is no image {name!r} among the results. Give a row of a table.")
        rank = partial(_are_others, key)
        one = lowest_ranked(pool.spec, own, self._task.memo, rank, 1, progress)
        if one.keys != [key]:
            raise Refusal(f"{name} has no object {label} that can be measured. Give another.")
        return one

    def _most_like(self, pool: Pool, like: Any, count: int) -> Steps[Objects]:
        """Find enough of the objects that are most like one row to leave `count` that are open."""
        if isinstance(like, pd.DataFrame) and len(like) != 1:
            raise Refusal(f"like has {len(like)} rows. Give one row of a table.")
        key = _key_of(like.iloc[0] if isinstance(like, pd.DataFrame) else like)
        memo = self._task.memo
        pooled = {source.name for source in pool.sources}
        sources = [source for source in self._sources if source.name in pooled]
        count += len(self._question_log.asked) + len(self._answers) + 1

        def work(progress: Progress | None) -> Objects:
            one = self._find(pool, key, None)

            def distances(objects: Objects) -> np.ndarray:
                return pool.clustering.distances(objects.features, one.features)

            nearest = lowest_ranked(pool.spec, sources, memo, distances, count, progress)
            return nearest.take(np.flatnonzero(_are_others(key, nearest)))

        return (yield Work("Searching", work))

    def _table(
        self,
        objects: Objects,
        chosen: np.ndarray,
        model: TextureClassifier | None,
        prediction: Prediction | None,
    ) -> pd.DataFrame:
        """Give the chosen objects the columns of the results."""
        parts = []
        for number in chosen.tolist():
            rows = objects.row(number)
            name = objects.files[number]
            if model and prediction:
                rows = predictions.with_prediction(rows, prediction.take([number]), model.classes_)
            group = self._task.document.replicate_of(self._images[name]).group
            parts.append(named(rows, name, group))
        names = objects.files.tolist()
        columns = predictions.prediction_columns(
            model.classes_ if model else (),
            by_region=self._task.by_region,
            by_plane=len(set(names)) < len(names) or any(plane for _, plane, _ in objects.keys),
        )
        return join(parts, columns)


def _key_of(row: Any) -> RowKey:
    """Identify a row. A whole image has no label, and most have no plane."""
    label = row.get("label")
    return row["file"], parse_plane(row.get("plane")) or 0, 1 if pd.isna(label) else int(label)


def _are_others(key: RowKey, objects: Objects) -> np.ndarray:
    return np.array([other != key for other in objects.keys])


def _in_new_batch(objects: Objects, prediction: Prediction) -> np.ndarray:
    """Mark the objects of the images that are unlike the examples."""
    marks = np.zeros(len(objects), bool)
    for rows in pd.Series(objects.files).groupby(objects.files).indices.values():
        marks[rows] = predictions.taken_together(prediction.take(rows)).unfamiliar.mean() > 0.5
    return marks


def _predict(model: TextureClassifier, pool: Pool, objects: Objects) -> Prediction:
    return model.predict_features(dict(zip(pool.spec.families, objects.features, strict=True)))
