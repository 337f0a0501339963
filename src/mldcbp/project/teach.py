"""Choosing the objects or points of a whole folder whose classes would teach the most."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import starmap
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from mldcbp.batch.source import ImageSource
from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.classifier.presets import input_spec_for
from mldcbp.classifier.regions import asking, predictions
from mldcbp.classifier.regions.head import Prediction
from mldcbp.core.columns import KEY, POINT, join, named, parse_plane, point_of
from mldcbp.core.messages import Refusal, naming
from mldcbp.core.parallel import Progress, one_blas_thread
from mldcbp.core.regions import plane_name
from mldcbp.features.families.levels import Levels
from mldcbp.project.annotations import Forecast
from mldcbp.project.document import ImageId
from mldcbp.project.jobs import Steps, Work
from mldcbp.project.pool import (
    Objects,
    Pool,
    RowKey,
    Subjects,
    first_images,
    in_random_order,
    lowest_ranked,
)

if TYPE_CHECKING:
    from mldcbp.project.task import Task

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

    #: By `Task.question`. Those that were drawn at random have the model's forecast.
    asked: dict[object, Forecast | None] = field(default_factory=dict)
    #: The answers that have been doubted, with the examples that their objects resemble.
    repeated: dict[object, pd.DataFrame] = field(default_factory=dict)
    #: The questions that `next_uncertain` has gone to.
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
        self, task: "Task", question_log: QuestionLog, images: Mapping[str, ImageId] | None = None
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
        is_open &= ~pool.subjects.slivers(objects)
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
            prediction = pool.subjects.predict(model, objects) if model else None
            is_new = np.zeros(len(objects), bool)
            if like is not None:
                return prediction, is_new, np.flatnonzero(is_open)[:count], np.empty(0, int)
            opinion = None
            if model and prediction:
                is_new = _in_new_batch(objects, prediction) & ~has_had_turn
                chances = pool.subjects.chances(model, objects, prediction)
                opinion = asking.ModelOpinion(prediction.probabilities, examples, is_new, chances)
            picks = asking.choose_questions(pool.clustering, is_open, opinion, count, random)
            return prediction, is_new, *picks

        prediction, in_new_batch, chosen, drawn = yield Work("Choosing", choose)
        rows = yield from self._table(pool, objects, chosen, model)
        for row, name in zip(chosen.tolist(), rows["predicted"], strict=True):
            asked.setdefault(questions[row], None)
            if row in drawn:
                value = task.classes.values().get(name, 0)
                asked[questions[row]] = task.blank_forecast._replace(value=value)
        if model and like is None:
            values = model.map_values_[prediction.winners]
            self._question_log.note_round(pool, task.blank_forecast, values)
            task.memo.updated.emit()
        rows = rows.assign(note=rows["note"].mask(in_new_batch[chosen], IN_NEW_BATCH))
        rows = rows.iloc[np.argsort(~in_new_batch[chosen], kind="stable")]
        return pd.concat([*repeated, rows], ignore_index=True)

    def next_uncertain(self) -> Steps[pd.DataFrame]:
        """Choose the most useful object that is no example and has not been visited."""
        model = yield from self._task.require_model()
        pool = yield from self.draw_pool(wait=True)
        yield from self._task.place_examples(self._images.values())
        prediction = yield Work("Choosing", lambda _: pool.subjects.predict(model, pool.objects))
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
        return (yield from self._table(pool, pool.objects, np.array([row]), model))

    def overview(self) -> Steps[pd.DataFrame]:
        """Give the rows of a random sample, with an x and a y by which like ones are near."""
        pool = yield from self.draw_pool(wait=True)
        yield from self._task.place_examples(self._images.values())
        x, y = (yield Work("Arranging", lambda _: pool.layout)).T
        model = (yield from self._task.train()) if self._task.has_model else None
        rows = yield from self._table(pool, pool.objects, np.arange(len(x)), model, is_rough=True)
        rows = rows.assign(annotated=self.answers(rows), x=x, y=y)
        for family, values in zip(pool.subjects.spec.families, pool.objects.features, strict=False):
            if isinstance(family, Levels) and family.channels > 1 and not family.cytoplasm:
                names = [f"mean_{name}" for name in pool.subjects.spec.channel_labels]
                rows = rows.join(pd.DataFrame(values[: len(x), : len(names)], columns=names))
        return rows[~pool.subjects.slivers(pool.objects)[: len(x)]].reset_index(drop=True)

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
            subjects = self.subjects()
            if not wait:
                with suppress(Refusal):  # the first images may have no objects
                    some = first_images(subjects, self._sources, task.memo, task.first_images)
                    return Pool.draw(subjects, some, task.memo, progress)
            return Pool.draw(subjects, self._sources, task.memo, progress)

        return (yield Work("Measuring the folder", work))

    @cached_property
    def _sources(self) -> list[ImageSource]:
        return in_random_order(starmap(self._task.named_source, self._images.items()))

    @cached_property
    def _answers(self) -> dict[RowKey, int]:
        """List the class value of each example. A track's plane is given as None."""
        answers: dict[RowKey, int] = {}
        for name, image in self._images.items():
            is_tracked = self._task.source(image).reading.tracks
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

    def subjects(self) -> Subjects:
        """Decide what to measure: as the model does, or else as suits the first readable image."""
        task = self._task
        if trained := task.trained:
            # With the families that the model could not use too, since the next one may.
            examples = trained.examples
            return task.subjects(
                trained.estimator.input_spec_ if examples is None else examples.spec
            )
        *others, last = sorted(
            self._images.values(), key=lambda one: not task.snapshot.is_open(one)
        )

        def subjects_of(image: ImageId) -> Subjects:
            opened = task if task.snapshot.picture(image) else task.loaded(image)
            with naming(task.document.entries[image].name):
                spec = input_spec_for(task.document.options, opened.stand_in(image), task.window)
            return task.subjects(spec)

        for image in others:
            with suppress(Refusal, OSError):
                return subjects_of(image)
        return subjects_of(last)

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

        @one_blas_thread()
        def doubt(_: object) -> dict[int, np.ndarray]:
            return pool.subjects.doubtful(model, examples)

        rows: list[pd.DataFrame] = []
        for example, others in (yield Work("Choosing", doubt)).items():
            name, *place = keys[example]
            question = is_in_place[example] and task.question(self._images[name], *place)
            if question and question not in self._question_log.repeated and len(rows) < most:
                one = yield Work("Choosing", partial(self._find, pool, keys[example]))
                alike = listed.iloc[others][is_in_place.to_numpy()[others]].head(RESEMBLING)
                self._question_log.repeated[question] = alike
                row = yield from self._table(pool, one, np.arange(1), model)
                answer = examples.classes[example]
                rows.append(row.assign(**{"annotated": answer, "class": answer, "note": _DOUBTED}))
        return rows

    def _find(self, pool: Pool, key: RowKey, progress: Progress | None) -> Objects:
        """Measure or recall one object."""
        name, _, label = key
        if not (own := [source for source in self._sources if source.name == name]):
            raise Refusal(f"There is no image {name!r} among the results. Give a row of a table.")
        rank = partial(_are_others, key)
        one = lowest_ranked(pool.subjects, own, self._task.memo, rank, 1, progress)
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

            nearest = lowest_ranked(pool.subjects, sources, memo, distances, count, progress)
            return nearest.take(np.flatnonzero(_are_others(key, nearest)))

        return (yield Work("Searching", work))

    def _table(
        self,
        pool: Pool,
        objects: Objects,
        chosen: np.ndarray,
        model: TextureClassifier | None,
        *,
        is_rough: bool = False,
    ) -> Steps[pd.DataFrame]:
        """Give the chosen objects the columns of the results."""
        subjects = pool.subjects
        some = objects.take(chosen)
        by_name = {source.name: source for source in self._sources}
        sources = [by_name[file] for file in some.files]

        @one_blas_thread()
        def work(_: object) -> pd.DataFrame:
            if model and sources:
                measured = (
                    some if is_rough else subjects.completed(model, some, sources, self._task.memo)
                )
                rows = subjects.classified_rows(model, measured, sources)
            else:
                rows = some.rows()
            pairs = zip(rows, sources, strict=True)
            parts = [named(row, source.name, source.group) for row, source in pairs]
            return join(parts, subjects.columns(model, objects))

        return (yield Work("Choosing", work))


def _key_of(row: Any) -> RowKey:
    """Identify a row. A whole image has no label, and most have no plane."""
    place = row["file"], parse_plane(row.get("plane")) or 0
    if pd.notna(row.get("label")):
        return *place, int(row["label"])
    return *place, 1 if pd.isna(row.get(POINT[0])) else point_of(row)


def _are_others(key: RowKey, objects: Objects) -> np.ndarray:
    return np.array([other != key for other in objects.keys])


def _in_new_batch(objects: Objects, prediction: Prediction) -> np.ndarray:
    """Mark the objects of the images that are unlike the examples."""
    marks = np.zeros(len(objects), bool)
    for rows in pd.Series(objects.files).groupby(objects.files).indices.values():
        marks[rows] = predictions.taken_together(prediction.take(rows)).unfamiliar.mean() > 0.5
    return marks
