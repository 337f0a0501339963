"""Asking the user about the objects of the whole folder whose class would teach the most."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.examples import TooFewClasses
from mldcbp.classifier.head import Prediction
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.objects import asking, tables
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.parallel import Progress, one_blas_thread
from mldcbp.core.regions import plane_name
from mldcbp.core.schema import join, named, parse_plane
from mldcbp.datasets.source import ImageSource
from mldcbp.project import accuracy, prediction, results, training
from mldcbp.project.annotations import Forecast, Kind
from mldcbp.project.entry import ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.pool import Objects, Pool, RowKey, first_images, in_random_order, lowest_ranked
from mldcbp.project.project import Project
from mldcbp.project.sitting import question

#: So many images are enough for the first questions.
_FIRST_IMAGES = {Kind.REGION: 4, Kind.IMAGE: 48}


@dataclass(frozen=True, eq=False)
class _Folder:
    """The images that are asked about, by their names in a table."""

    project: Project
    kind: Kind
    entries: dict[str, ImageEntry]

    @classmethod
    def of(cls, project: Project) -> "_Folder":
        if project.kind is Kind.STROKE:
            raise ValueError("A map is taught by painting on it. Choose the objects first.")
        if not (entries := results.entries_in_results(project)):
            raise ValueError("There is nothing to ask about. Open a folder, or choose an image.")
        return cls(project, project.kind, entries)

    @cached_property
    def sources(self) -> list[ImageSource]:
        sources = {name: entry.source_for(self.kind) for name, entry in self.entries.items()}
        return in_random_order(
            source if source.name == name else replace(source, file=name, series="")
            for name, source in sources.items()
        )

    def questions(self, objects: Objects) -> list[Hashable]:
        return [question(self.entries[file], self.kind, *place) for file, *place in objects.keys]

    def answers(self) -> dict[RowKey, int]:
        """The class value of each example. A track's is that of any plane, given as None."""
        return {
            (name, None if entry.source.reading.tracks else plane_name(plane), label): on[0].value
            for name, entry in self.entries.items()
            for (plane, label), on in entry.on_objects(self.kind).items()
        }


def measure_folder(project: Project) -> Steps[None]:
    folder = _Folder.of(project)
    yield from _pool(folder, None if project.active.model_is_adopted else project.model, wait=True)


def suggest(project: Project, count: int, like: Any, *, wait: bool) -> Steps[pd.DataFrame]:
    """Rows for objects that have no class of the user's, and have not been asked about."""
    if not 1 <= count <= 1000:
        raise ValueError(f"count is {count}. Ask for 1 to 1,000 at a time.")
    folder = _Folder.of(project)
    sitting = project.sitting
    model = yield from _current_model(project)
    pool = yield from _pool(folder, model, wait=wait)
    yield from prediction.place_annotations(project, list(folder.entries.values()), folder.kind)
    objects = pool.objects if like is None else (yield from _most_like(folder, pool, like, count))
    is_unanswered = _unanswered(objects, folder.answers())
    questions = folder.questions(objects)
    is_open = is_unanswered & [key not in sitting.asked for key in questions]
    if is_open.sum() < count and len(pool.sources) < len(folder.sources):
        return (yield from suggest(project, count, like, wait=True))
    if not is_open.any():  # those that were skipped get another turn
        is_open = is_unanswered
    examples = _examples_by_class(project, model)
    random = np.random.default_rng([len(sitting.asked), sum(examples)])

    @one_blas_thread()
    def choose(_: object) -> tuple[Prediction | None, np.ndarray, np.ndarray]:
        found = _predict(model, pool.spec, objects) if model else None
        if like is not None:
            return found, np.flatnonzero(is_open)[:count], np.empty(0, int)
        doubt = asking.Doubt(found.probabilities, examples) if found else None
        return found, *asking.choose_questions(pool.overview, is_open, doubt, count, random)

    forecast = Forecast(0, *accuracy.model_state(project))
    found, chosen, drawn = yield Task("Choosing", choose)
    for row in chosen.tolist():
        sitting.asked.setdefault(questions[row], None)
    if model and like is None:
        values = model.map_values_[found.winners]
        for row in drawn.tolist():
            sitting.asked[questions[row]] = forecast._replace(value=int(values[row]))
        sitting.note_predictions(pool, forecast.examples, values)
        project.changed.emit()
    return _table(folder, objects, chosen, model, found)


def next_uncertain(project: Project) -> Steps[pd.DataFrame]:
    """The row of the most useful object that is not an example and has not been visited.

    It is from the whole folder or, for an image that is in none, from that image.
    """
    folder = _Folder.of(project)
    model = prediction.require_model(project)
    current = project.current

    def is_meant(entry: ImageEntry) -> bool:
        if current is None or current.is_listed:
            return entry.is_listed or current is None
        return entry.is_open if folder.kind is Kind.IMAGE else entry is current

    folder = replace(folder, entries={n: e for n, e in folder.entries.items() if is_meant(e)})
    pool = yield from _pool(folder, model, wait=True)
    yield from prediction.place_annotations(project, list(folder.entries.values()), folder.kind)
    found = yield Task("Choosing", lambda _: _predict(model, pool.spec, pool.objects))
    order = asking.most_uncertain_first(found.probabilities, _examples_by_class(project, model))
    is_eligible = _unanswered(pool.objects, folder.answers()) & (found.confidence > 0)
    if not len(order := order[is_eligible[order]]):
        raise ValueError("Every region has a class of yours already. Open more images.")
    questions = folder.questions(pool.objects)
    visited = project.sitting.visited
    if visited.issuperset(questions[row] for row in order):
        visited.clear()
    row = next(row for row in order if questions[row] not in visited)
    visited.add(questions[row])
    return _table(folder, pool.objects, np.array([row]), model, found)


def answers(project: Project, rows: pd.DataFrame) -> list[str]:
    """The class that the user has given to each row, or an empty text."""
    given = _Folder.of(project).answers()
    names = project.objects.classes.names()
    keys = (_key_of(row) for row in rows.to_dict("records"))
    return [names.get(_answer(given, key), "") for key in keys]


def _current_model(project: Project) -> Steps[TextureClassifier | None]:
    """Trained on the present examples. One from elsewhere is left alone, as Live leaves it."""
    with suppress(TooFewClasses):
        if not project.active.model_is_adopted:
            yield from training.train(project)
        return project.model
    return None


def _pool(folder: _Folder, model: TextureClassifier | None, *, wait: bool) -> Steps[Pool]:
    project = folder.project
    sources = folder.sources
    kind = folder.kind
    job = project.objects
    cache = project.cache
    settings = project.settings
    # With the families that the model could not use too, since the next one may.
    spec = job.examples.spec if model and job.examples is not None else None
    spec = job.model.input_spec_ if job.model and job.model_is_adopted else spec
    entries = sorted(map(replace, folder.entries.values()), key=lambda entry: not entry.is_open)

    def first_spec() -> InputSpec:
        for entry in entries[:-1]:
            with suppress(ValueError, OSError):
                return spec_of(entry)
        return spec_of(entries[-1])

    def spec_of(entry: ImageEntry) -> InputSpec:
        opened = entry if entry.image else entry.loaded(kind, cache)
        return training.input_spec(settings, [(opened, kind)], None)

    def work(progress: Progress | None) -> Pool:
        used = spec or first_spec()
        if not wait:
            with suppress(ValueError):  # the first images may have no objects
                some = first_images(used, sources, cache, _FIRST_IMAGES[kind])
                return Pool.draw(used, some, cache, progress)
        return Pool.draw(used, sources, cache, progress)

    return (yield Task("Measuring the folder", work))


def _most_like(folder: _Folder, pool: Pool, like: Any, count: int) -> Steps[Objects]:
    """Enough of the objects that are most like one row to leave `count` that are open."""
    if isinstance(like, pd.DataFrame) and len(like) != 1:
        raise ValueError(f"like has {len(like)} rows. Give one row of a table.")
    key = _key_of(like.iloc[0] if isinstance(like, pd.DataFrame) else like)
    if not (named := [source for source in folder.sources if source.name == key[0]]):
        raise ValueError(f"There is no image {key[0]!r} among the results. Give a row of a table.")
    cache = folder.project.cache
    names = {source.name for source in pool.sources}
    sources = [source for source in folder.sources if source.name in names]
    count += len(folder.project.sitting.asked) + len(folder.answers()) + 1

    def work(progress: Progress | None) -> Objects:
        one = lowest_ranked(
            pool.spec, named, cache, lambda some: np.array([k != key for k in some.keys]), 1, None
        )
        if one.keys != [key]:
            raise ValueError(f"{key[0]} has no object {key[2]} that can be measured. Give another.")

        def distances(some: Objects) -> np.ndarray:
            return pool.overview.distances(some.features, one.features)

        found = lowest_ranked(pool.spec, sources, cache, distances, count, progress)
        return found.take(np.flatnonzero([other != key for other in found.keys]))

    return (yield Task("Searching", work))


def _key_of(row: Any) -> RowKey:
    """A whole image has no label, and most have no plane."""
    plane = parse_plane(row.get("plane"))
    label = row.get("label")
    return row["file"], plane or 0, 1 if pd.isna(label) else int(label)


def _answer(answers: dict[RowKey, int], key: RowKey) -> int:
    return answers.get(key) or answers.get((key[0], None, key[2]), 0)


def _unanswered(objects: Objects, answers: dict[RowKey, int]) -> np.ndarray:
    """Nor has a table or a ROI file given them a class."""
    given = zip(objects.keys, objects.column("annotated"), strict=True)
    return np.array([not (name or _answer(answers, key)) for key, name in given], bool)


def _examples_by_class(project: Project, model: TextureClassifier | None) -> list[int]:
    counts = project.example_counts()
    return [counts[value] for value in model.map_values_.tolist()] if model else []


def _predict(model: TextureClassifier, spec: InputSpec, objects: Objects) -> Prediction:
    return model.predict_features(spec.families, objects.features)


def _table(
    folder: _Folder,
    objects: Objects,
    chosen: np.ndarray,
    model: TextureClassifier | None,
    found: Prediction | None,
) -> pd.DataFrame:
    """With the columns of `table`."""
    parts = []
    for number in chosen.tolist():
        rows = objects.row(number)
        file = objects.files[number]
        if model and found:
            single = Prediction(*(values[number : number + 1] for values in found))
            rows = tables.with_prediction(rows, single, model.classes_)
        parts.append(named(rows, file, folder.entries[file].source.group))
    names = objects.files.tolist()
    columns = tables.prediction_columns(
        model.classes_ if model else (),
        by_region=folder.kind is Kind.REGION,
        by_plane=len(set(names)) < len(names) or any(key[1] for key in objects.keys),
    )
    return join(parts, columns)
