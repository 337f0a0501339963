"""Looking over the predictions: where they are, what they look like, and correcting them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cachetools import LRUCache, cached

from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import PlaneIndex, is_lazy
from mldcbp.core.outlines import Outline
from mldcbp.core.regions import plane_index, plane_name
from mldcbp.core.schema import KEY
from mldcbp.core.sections import SIDES
from mldcbp.evaluation import explaining
from mldcbp.evaluation.report import Report
from mldcbp.io.reports import classification
from mldcbp.io.reports.content import ReportContent
from mldcbp.io.reports.pictures import Overlay, thumbnail
from mldcbp.project import accuracy, maps, prediction, results
from mldcbp.project.annotations import Annotation, Kind, ObjectKey
from mldcbp.project.closing import Closer, keep_closed
from mldcbp.project.entry import ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.project import Project

#: A gallery keeps so many bytes of the images that it has last pictured.
_PICTURED_BYTES = 2**28


def place_in(table: pd.DataFrame, number: int) -> dict[str, Any]:
    """The file, plane and label of one row, as far as it has them."""
    (place,) = table.iloc[[number]].filter(KEY).dropna(axis=1).to_dict("records")
    return dict(place)


def place_of(row: object, shape: tuple[int, ...]) -> tuple[PlaneIndex, int]:
    """The plane and the label of a row of a table. A whole image has neither column."""
    plane = getattr(row, "plane", None)
    label = getattr(row, "label", None)
    index = (0,) * len(shape[:-2]) if pd.isna(plane) else plane_index(plane, shape)  # type: ignore[arg-type]
    return index, 1 if pd.isna(label) else int(label)  # type: ignore[arg-type]


def box_of(entry: ImageEntry, kind: Kind, plane: PlaneIndex, label: int) -> np.ndarray:
    regions = entry.regions_of_kind(kind)
    objects = regions.objects(regions.frame_of(plane)) if regions else {"label": np.empty(0)}
    for row in np.flatnonzero(objects["label"] == label):
        return np.array([objects[side][row] for side in SIDES])
    raise ValueError(f"{entry.name} has no region {label} any more. Refresh the results.")


def example_place(project: Project, number: int) -> tuple[ImageEntry, PlaneIndex, np.ndarray]:
    examples = project.active.examples
    assert examples is not None
    origin = {name: values[number] for name, values in examples.origins.items()}
    for entry in project.entries:
        if entry.id == origin["entry"]:
            return entry, origin["plane"], np.array([origin[side] for side in SIDES])
    raise ValueError("That example's image has been cleared. Train again.")


def correct(project: Project, rows: pd.DataFrame, name: str | None) -> Steps[None]:
    """Give rows a class. A closed image is read for their outlines and crops, and closed again."""
    named = results.entries_in_results(project)
    kind = project.kind
    cache = project.cache
    if kind is Kind.STROKE:
        raise ValueError("A map is corrected by painting on it. Choose the objects first.")
    if unknown := set(rows["file"]) - set(named):
        raise ValueError(f"{min(unknown)} is no longer among the results. Refresh them.")
    closer = Closer.of(project)

    def outline(
        entry: ImageEntry, earlier: list[Annotation], chosen: pd.DataFrame, _: object
    ) -> Any:
        opened = entry.loaded(kind, cache)
        annotated = opened.source_for(kind).load()
        names = {} if entry.is_open or entry.annotations else _classes_in_file(annotated)
        names |= {place_of(row, annotated.image.shape): name for row in chosen.itertuples()}
        objects = opened.outline_objects(kind, names)
        closed = (
            None
            if entry.is_open
            else closer.closed(*_with_objects_annotated(opened, kind, objects, earlier))
        )
        return objects, list(names.values()), closed

    outlined = {}
    for file, chosen in rows.groupby("file"):
        entry = named[file]
        work = partial(outline, replace(entry), project.earlier_annotations(entry), chosen)
        outlined[entry] = yield Task("Reading", work)
    with project.step():
        for entry, (objects, names, closed) in outlined.items():
            if closed and not entry.is_open:
                keep_closed(entry, closed)
            classes = project.objects.classes
            values = [None if one is None else classes.named(one).value for one in names]
            project.annotate_outlines(entry, kind, objects, values)


def _classes_in_file(annotated: AnnotatedImage) -> dict[ObjectKey, Any]:
    """Those of a ROI file, which become annotations as they do when the image is opened."""
    found: dict[ObjectKey, Any] = {}
    for frame in annotated.annotated_frames() if annotated.regions.are_drawn else ():
        objects = annotated.regions.objects(frame)
        rows = zip(
            objects["label"].tolist(), objects["area"], annotated.classes_in(frame), strict=True
        )
        found |= {(frame[0], label): name for label, area, name in rows if area and name}
    return found


def _with_objects_annotated(
    entry: ImageEntry,
    kind: Kind,
    objects: list[tuple[ObjectKey, Outline]],
    earlier: list[Annotation],
) -> tuple[ImageEntry, list[Annotation]]:
    """A copy in which these objects are annotated, and all annotations that it had before."""
    placements = entry.placements(kind)
    new = dict(objects)
    kept = (a for a in entry.annotations if placements.get(a.id) not in new)
    annotations = *kept, *(Annotation(kind, outline, 1) for outline in new.values())
    return replace(entry, annotations=annotations), [*earlier, *entry.annotations]


def reader(project: Project) -> Callable[[str], AnnotatedImage]:
    """A function that loads an image of the results by its name, for a worker to call."""
    kind = Kind.IMAGE if project.kind is Kind.STROKE else project.kind
    sources = {name: e.source_for(kind) for name, e in results.entries_in_results(project).items()}
    cache = project.cache

    def size(annotated: AnnotatedImage) -> int:
        arrays = annotated.image.data, annotated.regions.source
        in_memory = sum(getattr(a, "nbytes", 0) for a in arrays if not is_lazy(a))
        return int(np.clip(in_memory, 2**20, _PICTURED_BYTES))

    return cached(LRUCache(_PICTURED_BYTES, size))(lambda name: cache.load(sources[name]))


def thumbnails(
    project: Project, table: pd.DataFrame, least_side: float = 0
) -> Callable[[int], np.ndarray]:
    """A function that pictures a row of the table, for a worker to call."""
    read = reader(project)
    look = project.look

    def picture(number: int) -> np.ndarray:
        (row,) = table.iloc[[number]].itertuples()
        annotated = read(row.file)
        plane, label = place_of(row, annotated.image.shape)
        shown = plane if "plane" in table else None
        return thumbnail(
            annotated.image, annotated.regions, shown, label, least_side=least_side, look=look
        )

    return picture


def held_out_rows(
    project: Project, table: pd.DataFrame, actual: str, predicted: str | None
) -> np.ndarray:
    """Where in the table the examples behind a row or a cell of the confusion matrix are."""
    examples = project.objects.examples
    score = project.objects.score
    if examples is None or not isinstance(score, Report):
        return np.empty(0, int)
    names = {entry.id: name for name, entry in results.entries_in_results(project).items()}
    origins: Any = examples.origins
    wanted = {
        (names.get(origins["entry"][n]), plane_name(origins["plane"][n]), origins["label"][n])
        for n in score.examples_in(actual, predicted)
    }
    candidates = table.assign(row=np.arange(len(table)))[table["annotated"] == actual]
    keys = {
        r.row: (r.file, getattr(r, "plane", 0), getattr(r, "label", 1))
        for r in candidates.itertuples()
    }
    return np.array([row for row, key in keys.items() if key in wanted], int)


def scatter(project: Project, kind: str) -> Steps[pd.DataFrame]:
    model = project.model
    examples = project.active.examples
    if model is None or examples is None:
        raise ValueError(
            "The scatter shows the examples of a model that was trained here. Train first."
        )
    points = yield Task("Projecting", lambda _: explaining.scatter(model, examples, kind))
    return pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "class": examples.classes})


def write_report(
    project: Project, table: pd.DataFrame, path: Path, *, overwrite: bool
) -> Steps[None]:
    """With the overlay of the chosen image, and the spot check if it is of these predictions."""
    job = project.active
    named = results.entries_in_results(project)
    load = reader(project)
    chosen = next((name for name, entry in named.items() if entry is project.current), None)
    is_map = project.kind is Kind.STROKE
    notes = []
    whole = (yield from maps.predict_map(project, named[chosen])) if chosen and is_map else None
    check = None if is_map else project.spot_check
    if (
        check
        and check.checked
        and not check.is_current(table, without_border=project.without_border)
    ):
        notes.append("A spot check was made of other predictions, and is left out.")
        check = None
    if confined := [name for name, entry in named.items() if is_map and entry.within]:
        notes.append(f"Mapped only inside the regions that were chosen: {', '.join(confined)}.")

    def read(name: str) -> AnnotatedImage | None:
        with suppress(KeyError, ValueError, OSError):
            return replace(load(name), name=name)
        return None

    content = ReportContent(
        prediction.require_model(project),
        next(iter(named)) if len(named) == 1 else f"{len(named):,} images",
        scores=job.score if isinstance(job.score, Report) else None,
        examples=job.examples,
        forecasts=None if is_map else accuracy.forecasts(project),
        read=read,
        look=project.look,
        table=table,
        without_border=project.without_border,
        reference=project.reference,
        spot_check=check if check and check.checked else None,
        notes=[*notes, *filter(None, [results.describe_gaps(table)])],
    )

    def work(_: object) -> None:
        overlay = None
        rows = table[(table["file"] == chosen) & table["class"].notna()]
        if chosen and whole:
            overlay = Overlay.of_map(
                whole.image, whole.labels, whole.legend.names, chosen, content.look
            )
        elif chosen and "label" in rows and len(rows) and (annotated := read(chosen)):
            overlay = Overlay.of_objects(annotated, rows, content.look)
        classification.write_report(path, replace(content, overlay=overlay), overwrite=overwrite)

    yield Task("Writing the report", work)
