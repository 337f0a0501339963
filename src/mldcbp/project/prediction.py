"""What the present model says of an image. What an older model said is never handed out."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.batch.engine import ImageJob, Outcome, TableAnalysis, analyse, on_one_bar, results_table
from mldcbp.batch.maps import MapImage
from mldcbp.batch.predict import Classify
from mldcbp.classifier.class_map import with_shares
from mldcbp.classifier.objects.tables import with_user_classes
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.image import PlaneIndex
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import Frame, plane_index, plane_name
from mldcbp.core.schema import Columns, join
from mldcbp.project import compartments
from mldcbp.project.annotations import Kind
from mldcbp.project.entry import ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.project import Project


@dataclass(eq=False)
class Result:
    #: What it holds for.
    basis: tuple[object, ...]
    #: The names that the model's classes had.
    classes: list[Any]
    rows: Columns
    #: A plane of each frame that has been classified. None if all have.
    planes: frozenset[PlaneIndex] | None = None
    #: The rows frame by frame, once a layer has shown them.
    tables: dict[Frame, pd.DataFrame] | None = None


def require_model(project: Project, kind: Kind | None = None) -> TextureClassifier:
    job = project.job(kind or project.kind)
    if job.model is not None:
        return job.model
    if job is project.tissue and project.objects.model:
        raise ValueError("There is no model of tissue yet. Paint strokes and train, or open one.")
    if project.tissue.model:
        raise ValueError("There is only a model of tissue. Give some examples and train, first.")
    raise ValueError("There is no model yet. Train one, or open a saved one.")


def basis(project: Project, entry: ImageEntry, kind: Kind) -> tuple[object, ...]:
    """Everything that a result depends on."""
    model = project.job(kind).model
    of_map = kind is Kind.STROKE and (project.window, project.min_area)
    return model and model.head_, entry.source_for(kind).version(), of_map


def result_of(project: Project, entry: ImageEntry, kind: Kind) -> Result | None:
    """If it still holds, and under the classes' present names."""
    job = project.job(kind)
    found = job.results.get((entry, kind))
    if found is None or found.basis != basis(project, entry, kind):
        return None
    if (names := require_model(project, kind).classes_.tolist()) != found.classes:
        rows = _renamed(found.rows, dict(zip(found.classes, names, strict=True)))
        found = job.results[entry, kind] = Result(found.basis, names, rows, found.planes)
    return found


def tables(project: Project, entry: ImageEntry, kind: Kind) -> dict[Frame, pd.DataFrame]:
    """The predictions for the frames of an open image that have been classified."""
    found = result_of(project, entry, kind)
    regions = entry.regions_of_kind(kind)
    if found is None or regions is None or kind is Kind.STROKE:
        return {}
    if found.tables is None:
        count = len(found.rows["note"])
        rows = {"plane": np.zeros(count, int), "label": np.ones(count, int)} | found.rows
        table = join([rows], rows)
        numbers, planes = pd.factorize(table["plane"])
        frames = [regions.frame_of(plane_index(name, regions.shape)) for name in planes]
        distinct = list(dict.fromkeys(frames))
        numbers = np.array([distinct.index(frame) for frame in frames], int)[numbers]
        found.tables = {distinct[number]: part for number, part in table.groupby(numbers)}
    return found.tables


def table(
    project: Project,
    entries: dict[str, ImageEntry],
    kind: Kind,
    *,
    measures: bool = False,
    places: bool = True,
) -> Steps[pd.DataFrame]:
    """The rows of some images under these names, with the classes that the user has given.

    An image that fails keeps one row with the reason, unless all do.
    """
    model = require_model(project, kind)
    measures = measures and kind is Kind.REGION
    failed = yield from classify(project, list(entries.values()), kind, measures=measures)
    if require_model(project, kind).head_ is not model.head_:
        raise ValueError("The model changed while the images were being classified. Try again.")
    if len(failed) == len(entries):
        raise next(iter(failed.values())).refusal
    by_entry = {}
    for name, entry in entries.items():
        outcome = failed.get(entry) or Outcome(entry.source, final_rows(project, entry, kind))
        by_entry[entry] = outcome._replace(source=replace(entry.source, file=name, series=""))
    if places and kind is Kind.REGION:
        by_entry = yield from compartments.with_places(project, by_entry)
    outcomes = list(by_entry.values())
    by_region = kind is Kind.REGION or any("region" in outcome.rows for outcome in outcomes)
    by_plane = any(len(outcome.rows.get("note", ())) > 1 for outcome in outcomes)
    analysis = _analysis(project, kind, by_region, by_plane=by_plane, measures=measures)
    return results_table(outcomes, analysis.columns)


def predict(
    project: Project, entry: ImageEntry, kind: Kind, plane: PlaneIndex | None
) -> Steps[None]:
    """Classify the frame of one plane, or every frame, unless that has been done."""
    regions = entry.regions_of_kind(kind)
    is_alone = regions and regions.track_axis is None and len(regions.frames()) > 1
    first = regions.frame_of(plane)[0] if regions and is_alone and plane is not None else None
    for outcome in (yield from classify(project, [entry], kind, plane=first)).values():
        raise outcome.refusal


def classify(
    project: Project,
    entries: Sequence[ImageEntry],
    kind: Kind,
    *,
    plane: PlaneIndex | None = None,
    measures: bool = False,
) -> Steps[dict[ImageEntry, Outcome]]:
    """Give some images the results that they lack. Returns the outcomes of those that failed."""

    def is_done(entry: ImageEntry) -> bool:
        found = result_of(project, entry, kind)
        if found is None or (measures and "solidity" not in found.rows):
            return False
        return found.planes is None or plane in found.planes

    names = require_model(project, kind).classes_.tolist()
    features = project.cache
    pending = {entry: basis(project, entry, kind) for entry in entries if not is_done(entry)}
    jobs = [ImageJob(entry.source_for(kind), cache=features) for entry in pending]
    analysis = _analysis(project, kind, kind is Kind.REGION, measures=measures, plane=plane)
    outcomes: list[Outcome] = []

    def work(progress: Progress | None) -> None:
        for finished in analyse(analysis, jobs, *on_one_bar(progress)):
            outcomes.extend(finished)

    try:
        if jobs:
            yield Task("Mapping" if kind is Kind.STROKE else "Classifying", work)
    finally:  # a cancel keeps what is finished
        for (entry, then), outcome in zip(pending.items(), outcomes.copy(), strict=False):
            if not outcome.error:
                planes = None if plane is None else frozenset([plane])
                keep(project, entry, kind, Result(then, names, outcome.rows, planes))
    yield from place_annotations(project, entries, kind)
    if any(entry.is_open for entry in pending):
        project.changed.emit()
    return {entry: found for entry, found in zip(pending, outcomes, strict=True) if found.error}


def place_annotations(project: Project, entries: Sequence[ImageEntry], kind: Kind) -> Steps[None]:
    """Read the closed images for which it is not known on which objects the examples lie."""

    def is_unplaced(entry: ImageEntry) -> bool:
        ids = {annotation.id for annotation in entry.of_kind(kind)}
        return kind is Kind.REGION and bool(ids and ids - entry.placements().keys())

    unplaced = list(map(replace, filter(is_unplaced, entries)))
    features = project.cache

    def work(progress: Progress | None) -> None:
        for done, entry in enumerate(unplaced):
            if progress:
                progress(done, len(unplaced))
            with suppress(ValueError, OSError):  # its row gives the reason
                entry.loaded(kind, features).placements()

    if unplaced:
        yield Task("Reading", work)


def keep(project: Project, entry: ImageEntry, kind: Kind, new: Result) -> None:
    """Store a result, unless it has been overtaken. Frames join those that are known."""
    if new.basis != basis(project, entry, kind):
        return
    old = result_of(project, entry, kind)
    if old and old.planes and new.planes and old.classes == new.classes:
        rows = {name: np.concatenate([old.rows[name], new.rows[name]]) for name in new.rows}
        new = Result(new.basis, new.classes, rows, old.planes | new.planes)
    project.job(kind).results[entry, kind] = new
    entry.kinds |= {kind}


def final_rows(project: Project, entry: ImageEntry, kind: Kind) -> Columns:
    """An image's result, with what the user has said since it was made."""
    model = require_model(project, kind)
    found = result_of(project, entry, kind)
    if found is None:
        raise ValueError(f"{entry.name} changed while it was being classified. Try again.")
    rows = found.rows
    if kind is Kind.STROKE:
        return with_shares(rows, len(model.classes_), model.background_)
    annotated = rows["annotated"]
    if entry.of_kind(kind) or entry.is_open:  # the classes of a ROI file are annotations by now
        names = project.objects.classes.names()
        placed = entry.on_objects(kind).items()
        given = {(plane_name(at), label): names[on[0].value] for (at, label), on in placed}
        if len(annotated) == 1 and kind is Kind.IMAGE:
            keys: Any = list(given) or [None]
        else:
            keys = zip(rows["plane"].tolist(), rows["label"].tolist(), strict=True)
        mine = np.array([given.get(key, "") for key in keys], object)
        annotated = np.where(mine == "", annotated, mine) if entry.source.classes else mine
    return with_user_classes(rows, annotated, model.classes_)


def measure_ahead(project: Project, entry: ImageEntry, plane: PlaneIndex) -> Steps[None]:
    """Measure a frame while the user is still naming classes, so that predictions come at once."""
    source = entry.source
    settings = project.settings
    features = project.cache

    def work(progress: Progress | None) -> None:
        load = cache(partial(features.load, source))
        spec = settings.input_spec_for(load())
        for frame in features.measure(spec, source, load, progress, plane):
            deque(frame.features, maxlen=0)  # they are measured as they are consumed

    if entry.regions is not None:
        yield Task("Measuring the objects", work)


def _analysis(project: Project, kind: Kind, by_region: bool, **options: Any) -> TableAnalysis:
    model = require_model(project, kind)
    if kind is Kind.STROKE:
        return MapImage(model, project.window, project.min_area, by_region)
    chosen = compartments.compartments_of(project)
    return Classify(model, by_region, **options, compartments=chosen, locates=False)


def _renamed(rows: Columns, names: dict[Any, str]) -> Columns:
    titles = {f"probability_{old}": f"probability_{new}" for old, new in names.items()}
    column = "predicted" if "predicted" in rows else "class"
    classes = np.array([names.get(old) for old in rows[column]], object)
    return {titles.get(name, name): values for name, values in rows.items()} | {column: classes}
