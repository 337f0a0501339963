"""Looking over the predictions, and taking them elsewhere."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from napari.utils.colormaps.standardize_color import transform_color

from mldcbp.core.atomic import PathLike, check_target
from mldcbp.evaluation import explaining
from mldcbp.io.images.writing import write_labels
from mldcbp.io.regions.exports import export_regions
from mldcbp.io.tables import write_table
from mldcbp.layers import predicting
from mldcbp.layers.display import UNFAMILIAR
from mldcbp.layers.sheet import Sheet
from mldcbp.layers.snapshot import Key, Kind
from mldcbp.layers.state import State
from mldcbp.layers.steps import Steps, Task
from mldcbp.layers.training import Origin


def summary(state: State) -> pd.DataFrame:
    """For each class of the chosen image: the count of regions, and the area in pixels and µm²."""
    sheet, names = state.current, list(state.classes.values())
    totals = pd.DataFrame(index=pd.Index(names, name="class"))
    if sheet is None:
        return totals
    if sheet.kind is Kind.STROKES:
        if layer := state.results.get((sheet.source, "map")):
            areas = layer.metadata["map"][1].groupby("class")["pixels"].sum()
            totals["area"] = areas.reindex(names, fill_value=0)
    else:
        sheets = (
            [s for s in state.sheets if s.kind is Kind.IMAGE]
            if sheet.kind is Kind.IMAGE
            else [sheet]
        )
        if tables := [table for one in sheets for table in one.tables.values()]:
            found = pd.concat(tables).groupby("predicted")["area"].agg(count="size", area="sum")
            totals = found.reindex(totals.index, fill_value=0)
    if "area" in totals and sheet.source.pixel_area:
        totals["area_um2"] = totals["area"] * sheet.source.pixel_area
    return totals


def next_uncertain(state: State) -> Key:
    """Go to the least confident region that is neither annotated nor already visited."""
    current = state.current
    whole = current is not None and current.kind is Kind.IMAGE
    candidates = [
        (confidence, sheet, (index, label))
        for sheet in state.sheets
        if sheet is current or (whole and sheet.kind is Kind.IMAGE)
        for index, table in sheet.tables.items()
        for label, confidence in zip(
            table["label"].tolist(), table["confidence"].tolist(), strict=True
        )
        if confidence > 0 and (index, label) not in sheet.marks
    ]
    if not candidates:
        raise ValueError("No region without a class of yours has a prediction. Predict first.")
    fresh = [entry for entry in candidates if entry[2] not in entry[1].visited]
    if not fresh:
        for _, sheet, _ in candidates:
            sheet.visited.clear()
    _, sheet, key = min(fresh or candidates, key=lambda entry: entry[0])
    sheet.visited.add(key)
    go_to(state, sheet, key)
    return key


def describe_region(state: State, key: Key) -> str:
    assert state.current is not None
    rows = state.current.tables[key[0]]
    row = rows[rows["label"] == key[1]].iloc[0]
    caution = f", but {UNFAMILIAR}" if row["unfamiliar"] else ""
    return (
        f"In the middle: {row['predicted']} at {row['confidence']:.0%}{caution}. Click it to give "
        "its class."
    )


def scatter(state: State, kind: str) -> Steps[pd.DataFrame]:
    """The examples along their first two "pca" or "lda" axes: x, y, class and origin."""
    model, found = state.model, state.training
    if model is None or found is None:
        raise ValueError(
            "The scatter shows the examples of a model that was trained here. Train first."
        )
    points = yield Task("Projecting", lambda _: explaining.scatter(model, found.examples, kind))
    return pd.DataFrame(
        {
            "x": points[:, 0],
            "y": points[:, 1],
            "class": found.examples.classes,
            "origin": found.origins,
        }
    )


def go_to_example(state: State, origin: Origin) -> None:
    if origin.sheet not in state.sheets or origin.sheet is None or origin.key is None:
        raise ValueError("That example's image is closed. Open it again to see it.")
    if origin.centre is None:
        go_to(state, origin.sheet, origin.key)
    else:
        _look_at(state, origin.sheet, (*origin.key[0], *origin.centre), 4 * state.window)


def go_to(state: State, sheet: Sheet, key: Key) -> None:
    """Show a region's plane, with the region in the middle."""
    index, label = key
    rows = sheet.tables.get(index)
    if rows is None:
        rows = sheet.snapshot(state.cache, verify=False).regions(index).table
    for row in rows[rows["label"] == label].itertuples():
        width = np.sqrt(row.area) * (1.6 if sheet.kind is Kind.IMAGE else 6)
        _look_at(state, sheet, (*index, row.centroid_row, row.centroid_column), width)


def _look_at(state: State, sheet: Sheet, pixel: tuple[float, ...], width: float) -> None:
    viewer, source = state.viewer, sheet.source
    state.current = sheet
    centre, beside = source.world_at(pixel), source.world_at((*pixel[:-1], pixel[-1] + width))
    for axis in source.axes[:-2]:
        viewer.dims.set_point(axis + viewer.dims.ndim - source.layer.ndim, centre[axis])
    camera = viewer.scene.camera
    camera.center, camera.zoom = (
        centre[-2:],
        min(viewer.canvas.size) / np.linalg.norm(beside - centre),
    )
    state.changed.emit()


def table(state: State) -> Steps[pd.DataFrame]:
    """Every open image that has predictions or annotations, classified by the present model."""
    if state.current is not None and state.current.kind is Kind.STROKES:
        sources = dict.fromkeys(sheet.source for sheet in state.sheets)
        maps = [state.results.get((source, "map")) for source in sources]
        parts = [layer.metadata["map"][1] for layer in maps if layer is not None]
    else:
        parts = []
        with state.frames_paused():
            for sheet in list(state.sheets):
                if (
                    sheet in state.sheets
                    and sheet.kind is not Kind.STROKES
                    and (sheet.model or sheet.marks)
                ):
                    parts.append((yield from predicting.predict(state, sheet)))
    if not parts:
        raise ValueError("There is nothing to export yet. Predict first.")
    return pd.concat(parts, ignore_index=True)


def export(state: State, path: PathLike, *, overwrite: bool = False) -> Steps[Path]:
    """The table as .csv; or the chosen image's result as .geojson, .tif or .zarr."""
    target, sheet = check_target(path, overwrite=overwrite), state.current
    if target.suffix.lower() == ".csv":
        rows = yield from table(state)
        yield Task("Writing", lambda _: write_table(rows, target, overwrite=overwrite))
        return target
    if sheet is None or sheet.kind is Kind.IMAGE:
        raise ValueError("The classes of whole images can be exported only as a table (.csv).")
    source = sheet.source
    options: dict[str, Any] = {
        "overwrite": overwrite,
        "pixel_size": source.pixel_size if source.is_calibrated else None,
    }
    if sheet.kind is Kind.STROKES:
        if (layer := state.results.get((source, "map"))) is None:
            raise ValueError("There is no map to export yet. Predict first.")
        labels, names = layer.metadata["map"][0], state.classes.names()
        yield Task("Writing", lambda _: write_labels(labels, target, class_names=names, **options))
        return target
    snapshot = sheet.snapshot(state.cache)
    rows = yield from predicting.predict(state, sheet)
    colours = {
        kind.name: tuple(round(255 * part) for part in transform_color(kind.colour)[0, :3].tolist())
        for kind in state.classes
    }
    options |= {"shape": source.shape, "values": state.classes.values(), "colours": colours}
    yield Task("Writing", lambda _: export_regions(target, rows, snapshot.all_regions(), **options))
    return target
