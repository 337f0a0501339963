"""The results of every image, open or closed, as the present model gives them."""

import os
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from mldcbp.classifier.class_map import without_overlaps
from mldcbp.core.atomic import check_target
from mldcbp.core.messages import with_name
from mldcbp.core.parallel import Progress
from mldcbp.core.schema import is_area_table, join
from mldcbp.evaluation import summary
from mldcbp.evaluation.conditions import choose_reference, compare_conditions
from mldcbp.io.h5ad import require_anndata, write_h5ad
from mldcbp.io.maps import probability_path, write_map
from mldcbp.io.regions.exports import export_predictions
from mldcbp.project import maps, prediction
from mldcbp.project.annotations import Kind
from mldcbp.project.entry import ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.project import Project


def entries_in_results(project: Project) -> dict[str, ImageEntry]:
    """The images of the present job, each by its own name in a table."""
    kind = project.kind

    def belongs(entry: ImageEntry) -> bool:
        source = entry.source
        is_ready = kind is Kind.STROKE or (kind is Kind.REGION and source.regions is not None)
        is_meant = entry.is_listed or kind in entry.kinds or (entry is project.current and is_ready)
        return is_meant and bool(source.paths or source.revision)

    entries = list(filter(belongs, project.entries))
    uses = Counter(entry.name for entry in entries)
    folders = {path.parent for entry in entries for path in entry.source.paths}
    common = os.path.commonpath(folders) if len({f.anchor for f in folders}) == 1 else None
    named: dict[str, ImageEntry] = {}
    for entry in entries:
        name = entry.name
        if uses[name] > 1 and entry.source.paths and common and not entry.is_listed:
            name = (entry.source.path.parent.relative_to(common) / name).as_posix()
        named[f"{name} ({len(named) + 1})" if name in named else name] = entry
    return named


def table(project: Project, *, measures: bool = False) -> Steps[pd.DataFrame]:
    prediction.require_model(project)
    if not (entries := entries_in_results(project)):
        raise ValueError("There is nothing to export yet. Predict first.")
    return (yield from prediction.table(project, entries, project.kind, measures=measures))


def summarise(project: Project, rows: pd.DataFrame) -> pd.DataFrame:
    classes = prediction.require_model(project).classes_
    return summary.summarise(rows, classes, without_border=project.without_border)


def reference_of(project: Project) -> str:
    """Empty unless there are conditions to compare."""
    conditions = (entry.source.condition for entry in entries_in_results(project).values())
    return choose_reference(conditions, project.reference)


def compare(project: Project, rows: pd.DataFrame, reference: str, of: str) -> pd.DataFrame:
    """With the corrections of the spot check, if that is of these predictions."""
    check = project.spot_check
    without_border = project.without_border
    if is_area_table(rows) or not (check and check.is_current(rows, without_border=without_border)):
        check = None
    classes = prediction.require_model(project).classes_
    return compare_conditions(
        rows, reference, of=of, classes=classes, without_border=without_border, spot_check=check
    )


def describe_gaps(rows: pd.DataFrame) -> str:
    """A sentence about the rows that have no class, if there are any."""
    gaps = rows[rows["class"].isna()]
    if gaps.empty:
        return ""
    file, note = gaps.iloc[0][["file", "note"]]
    return f"Rows without a class: {len(gaps):,}. The first is in {with_name(file, note)}"


def totals(project: Project) -> pd.DataFrame:
    """Each class's count and area in the chosen image, as far as it has been classified."""
    entry, kind = project.current, project.kind
    index = pd.Index(project.classes.values(), name="class")
    if entry is None or entry.image is None:
        return pd.DataFrame(index=index)
    entries = [e for e in project.entries if e.is_open] if kind is Kind.IMAGE else [entry]
    classified = [e for e in entries if prediction.result_of(project, e, kind)]
    if not classified:
        return pd.DataFrame(index=index)
    parts = [prediction.final_rows(project, e, kind) for e in classified]
    if kind is Kind.STROKE:
        rows = without_overlaps(join(parts, ["file", "region", "class", "pixels"]))
        found = rows.groupby("class")["pixels"].sum().to_frame("area")
    else:
        rows = join(parts, ["track", "area"])
        numbers, names = pd.factorize(np.concatenate([part["class"] for part in parts]))
        is_counted = summary.counted_rows(rows, without_border=False) & (numbers >= 0)
        areas = rows["area"].to_numpy(float, na_value=0)[is_counted]
        counts, sums = (np.bincount(numbers[is_counted], w, len(names)) for w in (None, areas))
        found = pd.DataFrame({"count": counts, "area": sums.astype(np.int64)}, names)
    found = found.drop(columns=["area"] if kind is Kind.IMAGE else []).reindex(index, fill_value=0)
    if "area" in found and entry.image.pixel_area > 0:
        found["area_um2"] = found["area"] * entry.image.pixel_area
    return found


def export_h5ad(project: Project, target: Path, *, overwrite: bool) -> Steps[None]:
    if project.kind is not Kind.REGION:
        raise ValueError("An .h5ad file holds objects. Choose those, or export a table (.csv).")
    require_anndata()
    rows = yield from table(project, measures=True)
    names = prediction.require_model(project).input_spec_.channel_labels
    yield Task("Writing", lambda _: write_h5ad(rows, target, channels=names, overwrite=overwrite))


def export_probabilities(project: Project, target: Path, *, overwrite: bool) -> Steps[None]:
    """The chosen image's probability of each tissue, in files beside `target`."""
    if (entry := project.current) is None or project.kind is not Kind.STROKE:
        raise ValueError("Only a map has images of probabilities. The table has those of objects.")
    model = prediction.require_model(project)
    source = entry.source_for(Kind.STROKE)
    window = project.window
    paths = {name: probability_path(target, name) for name in model.classes_.tolist()}
    for path in paths.values():
        check_target(path, overwrite=overwrite)

    def work(progress: Progress | None) -> None:
        annotated = source.load()
        mapper = model.mapper(annotated.image, window)
        whole = mapper.whole(
            probabilities=True, regions=annotated.regions.source, progress=progress
        )
        for name, path in paths.items():
            write_map(whole, path, probability=name, overwrite=overwrite, progress=progress)

    yield Task("Mapping", work)


def export_image(project: Project, target: Path, *, overwrite: bool) -> Steps[None]:
    """The chosen image's classes as .geojson, .tif or .zarr."""
    if (entry := project.current) is None or project.kind is Kind.IMAGE:
        raise ValueError("The classes of whole images can be exported only as a table (.csv).")
    if project.kind is Kind.STROKE:
        whole = yield from maps.predict_map(project, entry)
        yield Task("Writing", lambda _: write_map(whole, target, overwrite=overwrite))
        return
    rows = yield from prediction.table(project, {entry.name: entry}, Kind.REGION, places=False)
    model = prediction.require_model(project)
    source = entry.source
    cache = project.cache
    rows = rows.dropna(subset="label")
    yield Task(
        "Writing",
        lambda _: export_predictions(target, rows, cache.load(source), model, overwrite=overwrite),
    )
