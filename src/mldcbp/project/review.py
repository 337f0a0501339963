"""Looking over the predictions: where they are, what they look like, and correcting them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.objects.uncertainty import most_uncertain_first
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import PlaneIndex
from mldcbp.core.regions import plane_index, plane_name
from mldcbp.core.sections import SIDES
from mldcbp.evaluation import explaining
from mldcbp.evaluation.report import Report
from mldcbp.io.reports import classification
from mldcbp.io.reports.pictures import Overlay, thumbnail
from mldcbp.project import maps, prediction, results
from mldcbp.project.annotations import Kind
from mldcbp.project.entry import ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.project import Project
from mldcbp.project.storage import hold

Visit = tuple[str, PlaneIndex, int]


def next_uncertain(project: Project, visited: set[Visit]) -> tuple[ImageEntry, PlaneIndex, int]:
    """The most useful region of the chosen image that is not annotated and has not been visited."""
    current = project.current
    wholes = current is not None and current.kind is Kind.IMAGE
    entries = [
        e
        for e in project.entries
        if e is current or (wholes and e.is_open and e.kind is Kind.IMAGE)
    ]
    tables = [prediction.table_of(project, e).assign(entry=n) for n, e in enumerate(entries)]
    table = pd.concat(
        [pd.DataFrame(columns=["annotated", "predicted"]), *tables], ignore_index=True
    )
    table = table[(table["annotated"] == "") & table["predicted"].notna()]
    if table.empty:
        raise ValueError("No region without a class of yours has a prediction. Predict first.")
    model, counts = prediction.require_model(project), project.example_counts()
    shares = table[[f"probability_{name}" for name in model.classes_]].to_numpy(float)
    rows = table.iloc[most_uncertain_first(shares, [counts[v] + 1 for v in model.map_values_])]
    for _ in range(2):
        for row in rows.itertuples():
            entry = entries[int(row.entry)]
            if (visit := (entry.id, *place_of(entry, row))) not in visited:
                visited.add(visit)
                return entry, *visit[1:]
        visited.clear()  # all have been seen, so begin again
    raise AssertionError


def place_of(entry: ImageEntry, row: object) -> tuple[PlaneIndex, int]:
    """The plane and the label of a row of a table. A whole image has neither column."""
    plane, label = getattr(row, "plane", 0), getattr(row, "label", 1)
    assert entry.content.image is not None
    index = plane_index(plane if plane == plane else 0, entry.content.image.shape)
    return index, 1 if pd.isna(label) else int(label)


def box_of(entry: ImageEntry, plane: PlaneIndex, label: int) -> np.ndarray:
    regions = entry.regions_of_kind(entry.kind)
    objects = regions.objects(regions.frame_of(plane)) if regions else {"label": np.empty(0)}
    for row in np.flatnonzero(objects["label"] == label):
        return np.array([objects[side][row] for side in SIDES])
    raise ValueError(f"{entry.name} has no region {label} any more. Refresh the results.")


def example_place(project: Project, number: int) -> tuple[ImageEntry, PlaneIndex, np.ndarray]:
    assert project.examples is not None
    origin = {name: values[number] for name, values in project.examples.origins.items()}
    for entry in project.entries:
        if entry.id == origin["entry"]:
            return entry, origin["plane"], np.array([origin[side] for side in SIDES])
    raise ValueError("That example's image has been cleared. Train again.")


def correct(project: Project, rows: pd.DataFrame, name: str | None) -> Steps[None]:
    named = results.entries_in_results(project)
    if unknown := set(rows["file"]) - set(named):
        raise ValueError(f"{min(unknown)} is no longer among the results. Refresh them.")
    by_entry = {named[file]: own for file, own in rows.groupby("file")}
    for entry in by_entry:
        yield from hold(project, entry)
        entry.remember_pixels()
    with project.step():
        value = None if name is None else project.classes.named(name).value
        for entry, own in by_entry.items():
            project.annotate(
                entry, entry.kind, {place_of(entry, r): value for r in own.itertuples()}
            )


def thumbnails(project: Project, table: pd.DataFrame) -> Callable[[int], np.ndarray]:
    """A function that pictures a row of the table, for a worker to call."""
    entries = {name: replace(entry) for name, entry in results.entries_in_results(project).items()}

    def picture(number: int) -> np.ndarray:
        (row,) = table.iloc[[number]].itertuples()
        entry = entries[row.file]
        read = replace(entry, content=prediction.read_content(entry, project))
        plane, label = place_of(read, row)
        assert read.content.image is not None
        if entry.kind is Kind.IMAGE:
            return thumbnail(read.content.image, plane=plane)
        return thumbnail(read.content.image, read.content.regions, plane, label)

    return picture


def held_out_rows(
    project: Project, table: pd.DataFrame, actual: str, predicted: str | None
) -> np.ndarray:
    """Where in the table the examples behind a row or a cell of the confusion matrix are."""
    if project.examples is None or not isinstance(project.score, Report):
        return np.empty(0, int)
    names = {entry.id: name for name, entry in results.entries_in_results(project).items()}
    origins: Any = project.examples.origins
    found = project.score.examples_in(actual, predicted)
    wanted = {
        (names.get(origins["entry"][n]), plane_name(origins["plane"][n]), origins["label"][n])
        for n in found
    }
    candidates = table.assign(row=np.arange(len(table)))[table["annotated"] == actual]
    return np.array(
        [
            r.row
            for r in candidates.itertuples()
            if (r.file, getattr(r, "plane", 0), getattr(r, "label", 1)) in wanted
        ],
        int,
    )


def scatter(project: Project, kind: str) -> Steps[pd.DataFrame]:
    model, examples = project.model, project.examples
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
    model, named = prediction.require_model(project), results.entries_in_results(project)
    entries, check = {name: replace(entry) for name, entry in named.items()}, project.spot_check
    shown = next(
        (name for name, entry in named.items() if entry is project.current), next(iter(named))
    )
    whole, notes = maps.whole_map(project, named[shown]), []
    if check and check.checked and not check.is_current(table):
        notes.append("A spot check was made of earlier predictions, and is left out.")
    if confined := [name for name, entry in named.items() if entry.confined]:
        notes.append(f"Mapped only inside the regions that were chosen: {', '.join(confined)}.")
    notes += filter(None, [results.describe_gaps(table)])
    sections = {
        "scores": project.score if isinstance(project.score, Report) else None,
        "examples": project.examples,
        "summary": results.summarise(project, table),
        "without_border": project.without_border,
        "spot_check": check if check and check.checked and check.is_current(table) else None,
    }

    def read(name: str) -> AnnotatedImage | None:
        if (entry := entries.get(name)) is None:
            return None
        content = prediction.read_content(entry, project)
        return prediction.unannotated(
            content, Kind.IMAGE if entry.kind is Kind.STROKE else entry.kind, name
        )

    def work(_: object) -> None:
        overlay = None
        if whole is not None:
            overlay = Overlay.of_map(whole.image, whole.labels, whole.legend.names, shown)
        elif entries[shown].kind is Kind.REGION and (annotated := read(shown)):
            overlay = Overlay.of_objects(annotated, table[table["file"] == shown])
        classification.write_report(
            path,
            model,
            title=next(iter(named)) if len(named) == 1 else f"{len(named):,} images",
            read=read,
            overlay=overlay,
            notes=notes,
            overwrite=overwrite,
            **sections,
        )

    yield Task("Writing the report", work)
