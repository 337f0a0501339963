"""What the present model says of the regions of an image. An older model's word is never given."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.objects.tables import as_classified
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import PlaneIndex
from mldcbp.core.messages import naming
from mldcbp.core.parallel import Progress, one_blas_thread
from mldcbp.core.regions import Frame, Regions
from mldcbp.features.measuring import Measured, collect, measure_regions
from mldcbp.project.annotations import Kind
from mldcbp.project.cache import BUDGET, Cache
from mldcbp.project.entry import Content, ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.project import Project
from mldcbp.project.storage import bytes_in_memory, hold


@dataclass(frozen=True, eq=False)
class Predictions:
    #: What they hold for.
    basis: tuple[object, ...]
    #: The names of the model's classes when they were made.
    classes: list[str]
    #: For the frames that have been classified so far.
    tables: dict[Frame, pd.DataFrame]
    every_frame: bool


def require_model(project: Project) -> TextureClassifier:
    if project.model is None:
        raise ValueError("There is no model yet. Train one, or open a saved one.")
    return project.model


def basis(project: Project, entry: ImageEntry) -> tuple[object, ...]:
    """Everything that a result depends on."""
    finder = project.finder if entry.lacks_regions(project.finder) else None
    of_map = entry.kind is Kind.STROKE and (project.window, project.min_area, entry.confined)
    return project.model and project.model.head_, entry.content.token, entry.kind, finder, of_map


def tables(project: Project, entry: ImageEntry) -> dict[Frame, pd.DataFrame]:
    """The frames that the present model has classified, under the classes' present names."""
    found = project.results.get(entry)
    if not isinstance(found, Predictions) or found.basis != basis(project, entry):
        return {}
    if (names := require_model(project).classes_.tolist()) != found.classes:
        new = dict(zip(found.classes, names, strict=True))
        renamed = {frame: _renamed(table, new) for frame, table in found.tables.items()}
        found = project.results[entry] = replace(found, classes=names, tables=renamed)
    return found.tables


def table_of(project: Project, entry: ImageEntry) -> pd.DataFrame:
    """Those frames as one table, with the classes that the user has given by now."""
    names, parts = project.classes.names() | {0: ""}, []
    for frame, table in sorted(tables(project, entry).items()):
        values = entry.class_values(entry.kind, frame[0])
        labels = table["label"].tolist() if "label" in table else [1]
        given = np.array([names[values.get(label, 0)] for label in labels], str)
        parts.append(table.assign(file=entry.name, group=entry.group, annotated=given))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def measures(project: Project, entry: ImageEntry) -> Steps[pd.DataFrame]:
    """An image's table, with the shape and the intensity of its objects."""
    model, before = require_model(project), replace(entry)

    def work(progress: Progress | None) -> pd.DataFrame:
        annotated = unannotated(read_content(before, project, progress), before.kind, before.name)
        return model.predict_table(annotated, progress=progress, measures=True)

    table = yield Task("Measuring", work)
    return table.assign(**table_of(project, entry)[["file", "group", "annotated"]])


def predict(
    project: Project, entry: ImageEntry, plane: PlaneIndex | None = None, title: str = "Classifying"
) -> Steps[None]:
    """Classify the frame of one plane, or every frame, unless that has been done."""
    if entry.annotations or entry.is_open:
        yield from hold(project, entry)
    model, known, then = require_model(project), tables(project, entry), basis(project, entry)
    if known and (project.results[entry].every_frame or any(plane in frame for frame in known)):
        return
    read = partial(read_content, replace(entry), project)
    name, kind, cache, names = entry.name, entry.kind, project.cache, model.classes_.tolist()

    @one_blas_thread()
    def work(progress: Progress | None) -> Predictions:
        with naming(name):
            content = read(progress)
            annotated = as_classified(model.input_spec_, unannotated(content, kind, name))
        regions = annotated.regions
        every = regions.frames()
        alone = plane is not None and regions.track_axis is None
        frames = [regions.frame_of(plane or ())] if alone else every
        measure = partial(_measure, cache, (content.token, kind), model.input_spec_, progress)
        table = model.predict_table(annotated, frames, progress, measure)
        ends = np.cumsum([0, *(len(regions.objects(frame)["label"]) for frame in frames)])
        found = known | {f: table.iloc[ends[n] : ends[n + 1]] for n, f in enumerate(frames)}
        return Predictions(then, names, found, len(found) == len(every))

    predictions = yield Task(title, work)
    if entry in project.entries and then == basis(project, entry):
        project.results[entry], entry.in_results = predictions, True
        if entry.is_open:  # a folder may have thousands of others, which nothing shows
            project.changed.emit()


def measure_ahead(project: Project, entry: ImageEntry, plane: PlaneIndex) -> Steps[None]:
    """Measure a frame while the user is still naming classes, so that predictions come at once."""
    content, model, settings, cache = entry.content, project.model, project.settings, project.cache
    if entry.kind is not Kind.REGION or content.image is None or content.regions is None:
        return

    def work(progress: Progress | None) -> None:
        annotated = unannotated(content, Kind.REGION, "")
        spec = settings.input_spec_for(annotated) if model is None else model.input_spec_
        working, frame = spec.prepare(annotated), annotated.regions.frame_of(plane)
        _measure(cache, (content.token, Kind.REGION), spec, progress, working, frame)
        import mldcbp.evaluation.scoring  # noqa: F401  It loads scikit-learn, which takes a second.

    yield Task("Measuring the objects", work)


def read_content(entry: ImageEntry, project: Project, progress: Progress | None = None) -> Content:
    """For a worker. An image that is read only to be looked at stays for a while in the cache."""
    if entry.content.image is not None and not entry.lacks_regions(project.finder):
        return entry.content
    finder = project.finder
    key = "content", entry.content.token, finder
    return project.cache.get(key, lambda: entry.read(finder, progress), bytes_in_memory)


def unannotated(content: Content, kind: Kind, name: str) -> AnnotatedImage:
    assert content.image is not None
    regions = Regions(None, content.image.shape) if kind is Kind.IMAGE else content.regions
    if regions is None:
        raise ValueError("It has no objects yet. Choose its segmentation, or press Find objects.")
    return AnnotatedImage(content.image, regions, name=name)


def _renamed(table: pd.DataFrame, names: dict[str, str]) -> pd.DataFrame:
    columns = {f"probability_{old}": f"probability_{new}" for old, new in names.items()}
    predicted = pd.Series([names.get(old) for old in table["predicted"]], table.index, object)
    return table.assign(predicted=predicted).rename(columns=columns)


def _measure(
    cache: Cache,
    token: object,
    spec: InputSpec,
    progress: Progress | None,
    working: AnnotatedImage,
    frame: Frame,
) -> Iterable[Measured]:
    """The features of a frame, kept family by family unless they would fill the cache."""
    labels, families = working.regions.objects(frame, progress)["label"], spec.families
    if 4 * len(labels) * sum(family.width for family in families) > BUDGET // 2:
        return measure_regions(families, working, frame, progress=progress)
    about = token, frame, working.image.shape, spec.picked, spec.channel_names
    found = {family: cache.peek((*about, family)) for family in families}
    missing = [family for family in families if found[family] is None]
    if missing:
        measured = measure_regions(missing, working, frame, progress=progress)
        for family, values in zip(missing, collect(missing, labels, measured), strict=True):
            found[family] = values
            cache.put((*about, family), values, values.nbytes)
    return [(labels, list(found.values()))]
