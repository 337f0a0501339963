"""The results of every image, open or closed, as the present model gives them."""

import os
from collections import Counter
from pathlib import Path

import pandas as pd

from mldcbp.classifier.class_map import without_overlaps
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.evaluation import summary
from mldcbp.io.maps import write_map
from mldcbp.io.regions.exports import export_predictions
from mldcbp.project import maps, prediction
from mldcbp.project.annotations import Kind
from mldcbp.project.entry import ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.project import Project
from mldcbp.project.storage import hold


def entries_in_results(project: Project) -> dict[str, ImageEntry]:
    """The images that are classified like the chosen one, each by its own name in a table."""
    strokes = project.learns_from_strokes

    def belongs(entry: ImageEntry) -> bool:
        has_pixels = entry.content.image is not None or entry.content.files.paths
        has_regions = entry.content.regions is not None or entry.lacks_regions(project.finder)
        is_meant = entry.in_results or entry.of_kind(entry.kind) or entry is project.current
        is_ready = has_pixels and (has_regions or entry.kind is not Kind.REGION or entry.in_results)
        is_idle = entry.kind is Kind.IMAGE and not (entry.in_results or entry.of_kind(Kind.IMAGE))
        is_alike = (entry.kind is Kind.STROKE) == strokes
        return bool(is_meant and is_ready and is_alike and not (is_idle or entry.is_set_aside))

    entries = list(filter(belongs, project.entries))
    uses = Counter(entry.name for entry in entries)
    named: dict[str, ImageEntry] = {}
    paths = [path for entry in entries for path in entry.content.files.paths]
    for entry in entries:
        name, own = entry.name, entry.content.files.paths
        if uses[name] > 1 and own and len({path.anchor for path in paths}) == 1:
            common = os.path.commonpath([path.parent for path in paths])
            name = (own[0].parent.relative_to(common) / name).as_posix()
        named[f"{name} ({len(named) + 1})" if name in named else name] = entry
    return named


def table(project: Project, *, measures: bool = False) -> Steps[pd.DataFrame]:
    """An image that the model cannot take keeps one row, with the reason, as in a batch."""
    model, parts = prediction.require_model(project), []
    named = entries_in_results(project)
    for number, (name, entry) in enumerate(named.items(), 1):
        try:
            rows = yield from _rows(project, entry, f"Image {number:,} of {len(named):,}")
            if measures and entry.kind is Kind.REGION:
                rows = yield from prediction.measures(project, entry)
        except (ValueError, OSError) as error:
            if entry is project.current:
                raise
            rows = pd.DataFrame({"group": [entry.group], "note": str(error)})
        parts.append(rows.assign(file=name) if len(rows) else _no_regions(name, entry))
    if project.model is None or project.model.head_ is not model.head_:
        raise ValueError("The model changed while the images were being classified. Try again.")
    if not parts:
        raise ValueError("There is nothing to export yet. Predict first.")
    columns = dict.fromkeys(c for part in sorted(parts, key=lambda p: -p.shape[1]) for c in part)
    whole = pd.concat(parts, ignore_index=True)[list(columns)]
    counts = whole.filter(["label", "area", "region", "pixels", "plane"])
    return whole.assign(**counts.convert_dtypes()) if counts.isna().to_numpy().any() else whole


def summarise(project: Project, rows: pd.DataFrame) -> pd.DataFrame:
    classes = prediction.require_model(project).classes_
    return summary.summarise(rows, classes, without_border=project.without_border)


def describe_gaps(rows: pd.DataFrame) -> str:
    """A sentence about the rows that have no class, if there are any."""
    gaps = rows[rows["predicted" if "predicted" in rows else "class"].isna()]
    if gaps.empty:
        return ""
    file, note = gaps.iloc[0][["file", "note"]]
    reason = note if note.startswith(file) else f"{file}: {note}"
    return f"Rows without a class: {len(gaps):,}. The first is in {reason}"


def totals(project: Project) -> pd.DataFrame:
    """Each class's count and area in the chosen image, as far as it has been classified."""
    entry, index = project.current, pd.Index(project.classes.values(), name="class")
    found = pd.DataFrame(index=index)
    if entry is None or entry.content.image is None:
        return found
    if entry.kind is Kind.STROKE:
        if (whole := maps.whole_map(project, entry)) is not None:
            found["area"] = (
                without_overlaps(whole.areas())
                .groupby("class")["pixels"]
                .sum()
                .reindex(index, fill_value=0)
            )
    else:
        like = (
            [e for e in project.entries if e.kind is Kind.IMAGE and e.is_open]
            if entry.kind is Kind.IMAGE
            else [entry]
        )
        if tables := [own for one in like for own in prediction.tables(project, one).values()]:
            by_class = pd.concat([own.filter(["predicted", "area"]) for own in tables]).groupby(
                "predicted"
            )
            found = by_class.sum().assign(count=by_class.size()).reindex(index, fill_value=0)
            found = found.filter(["count", "area"])
    if "area" in found and entry.content.image.pixel_area > 0:
        found["area_um2"] = found["area"] * entry.content.image.pixel_area
    return found


def export_image(project: Project, target: Path, *, overwrite: bool) -> Steps[None]:
    """The chosen image's classes as .geojson, .tif or .zarr."""
    if (entry := project.current) is None or entry.kind is Kind.IMAGE:
        raise ValueError("The classes of whole images can be exported only as a table (.csv).")
    yield from hold(project, entry)
    rows, model = (yield from _rows(project, entry)), prediction.require_model(project)
    if (whole := maps.whole_map(project, entry)) is not None:
        yield Task("Writing", lambda _: write_map(whole, target, overwrite=overwrite))
    else:
        annotated: AnnotatedImage = prediction.unannotated(entry.content, entry.kind, entry.name)
        yield Task(
            "Writing",
            lambda _: export_predictions(target, rows, annotated, model, overwrite=overwrite),
        )


def _rows(project: Project, entry: ImageEntry, title: str = "Classifying") -> Steps[pd.DataFrame]:
    if entry.kind is Kind.STROKE:
        yield from maps.predict_map(project, entry, title)
        if (whole := maps.whole_map(project, entry)) is not None:
            return whole.areas(name=entry.name, group=entry.group)
    else:
        yield from prediction.predict(project, entry, title=title)
        if prediction.tables(project, entry):
            return prediction.table_of(project, entry)
    raise ValueError(f"{entry.name} changed while it was being classified. Try again.")


def _no_regions(name: str, entry: ImageEntry) -> pd.DataFrame:
    return pd.DataFrame({"file": [name], "group": entry.group, "note": summary.NO_REGIONS})
