"""Applying the model to a sheet: classes for its regions, or a map of its image."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Image as ImageLayer
from napari.layers import Labels

from mldcbp.classifier.areas import class_areas
from mldcbp.classifier.examples import TooFewClasses, naming
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.image import Image, PlaneIndex, is_lazy
from mldcbp.core.parallel import Progress, one_blas_thread
from mldcbp.core.runs import relabel
from mldcbp.features.regions import LabelRegions
from mldcbp.layers import display, guidance, training
from mldcbp.layers.results import class_style, restyle
from mldcbp.layers.sheet import Sheet
from mldcbp.layers.snapshot import Kind, Snapshot
from mldcbp.layers.source import Source
from mldcbp.layers.state import State
from mldcbp.layers.steps import Steps, Task

_LIVE_MAP_PIXELS = 2**24


def predict(
    state: State, sheet: Sheet, planes: list[PlaneIndex] | None = None, *, verify: bool = True
) -> Steps[pd.DataFrame]:
    """Classify the regions of some planes, or of all, and show the result."""
    model, values, dtype = _model(state), state.classes.values(), state.value_type
    sheet.source.check_view(state.viewer)
    snapshot, stamp = sheet.snapshot(state.cache, verify=verify), sheet.stamp

    @one_blas_thread()
    def work(progress: Progress | None) -> tuple[dict[PlaneIndex, Any], dict[PlaneIndex, Any]]:
        tables, painted = {}, {}
        for index in planes or snapshot.image.plane_indices():
            with naming(snapshot.file):
                regions = snapshot.regions(index, progress)
                table = model.region_table(
                    index, regions.table, snapshot.counts(model.intake_, index, progress)
                )
            tables[index] = table
            if isinstance(regions, LabelRegions):
                found = table["predicted"].map(values).fillna(0).to_numpy(dtype)
                painted[index] = relabel(regions.labels, table["label"].to_numpy(), found)
        return tables, painted

    tables, painted = yield Task("Classifying", work)
    if sheet in state.sheets and state.model is model and sheet.stamp is stamp:
        keep = sheet.model is model and bool(sheet.tables)
        sheet.tables, sheet.model = (sheet.tables if keep else {}) | tables, model
        display.draw_predictions(state, sheet, painted, keep=keep)
        state.changed.emit()
    return describe_rows(snapshot, sheet.source, tables, state.classes.names())


def describe_rows(
    snapshot: Snapshot,
    source: Source,
    tables: dict[PlaneIndex, pd.DataFrame],
    names: dict[int, str],
) -> pd.DataFrame:
    """The planes' tables as one, saying which file they are from and what was annotated."""
    parts = []
    for index, table in tables.items():
        part, after_area = table.copy(), table.columns.get_loc("area") + 1
        part.insert(
            after_area,
            "annotated",
            pd.Series(snapshot.annotated(index, part["label"], names), dtype=object),
        )
        if source.pixel_area:
            part.insert(after_area, "area_um2", part["area"] * source.pixel_area)
        part.insert(0, "file", snapshot.file)
        parts.append(part)
    return pd.concat(parts, ignore_index=True)


def predict_map(state: State, source: Source, *, confidence: bool = False) -> Steps[Labels | None]:
    """Give every pixel a class. Returns the layer, unless the image was closed meanwhile."""
    model, image, names = _model(state), source.image(), state.classes.names()
    source.check_view(state.viewer)
    window, area = state.window, source.pixel_area
    names = {value: names[value] for value in model.map_values_.tolist()}

    def work(progress: Progress | None) -> tuple[Any, Any, pd.DataFrame]:
        labels, certainty = _map(model, model.admit(image), window, confidence, progress)
        return labels, certainty, class_areas(labels, names, area)

    labels, certainty, areas = yield Task("Mapping", work)
    if source.layer not in state.viewer.layers or state.model is not model:
        return None
    name, results = source.layer.name, state.results
    layer = results.show(
        (source, "map"),
        source,
        labels,
        name=f"{name} map",
        opacity=0.4,
        **class_style(state.classes),
    )
    restyle(layer, state.classes)
    layer.metadata["map"] = labels, areas.assign(file=source.file)[["file", *areas.columns]]
    if confidence:
        style: dict[str, Any] = {"colormap": "magma", "contrast_limits": (0, 1), "opacity": 0.7}
        results.show(
            (source, "confidence"),
            source,
            certainty,
            ImageLayer,
            name=f"{name} confidence",
            **style,
        )
    else:
        results.remove((source, "confidence"))
    state.changed.emit()
    return layer


def predict_current(
    state: State, *, confidence: bool = False, after_training: bool = False
) -> Steps[None]:
    """What the Predict button does. Whole images are classified all at once.

    After training, only the plane shown is classified, and its pixels have just been checked.
    """
    sheet = state.current
    if sheet is None:
        raise ValueError("No image is chosen. Open one first.")
    if sheet.kind is Kind.STROKES:
        yield from predict_map(state, sheet.source, confidence=confidence)
        return
    sheets = state.whole_images() if sheet.kind is Kind.IMAGE else [sheet]
    with state.frames_paused():
        for one in sheets:
            if one not in state.sheets:
                continue
            planes = [state.shown_plane(one)] if after_training else None
            try:
                yield from predict(state, one, planes, verify=not after_training or not one.marks)
                one.refusal = ""
            except ValueError as error:
                if one is sheet:
                    raise
                one.tables, one.refusal = {}, str(error)


def train_and_show(
    state: State, *, show: bool, confidence: bool = False, verify: bool = True
) -> Steps[None]:
    """Train, repaint the plane shown, and score last, since nobody is waiting for that."""
    yield from training.train(state, verify=verify)
    sheet = state.current
    # Mapping a stack or a slide takes too long to be done unasked.
    slow = (
        sheet
        and sheet.kind is Kind.STROKES
        and np.prod(sheet.source.shape, dtype=float) > _LIVE_MAP_PIXELS
    )
    if show and sheet is not None and not slow:
        yield from predict_current(state, confidence=confidence, after_training=True)
    yield from training.score(state)


def update(state: State, *, confidence: bool = False) -> Steps[None]:
    """The live loop, which keeps quiet unless there is something to learn and no model to lose."""
    if not (guidance.training_needs(state) or state.model_is_adopted):
        with suppress(TooFewClasses):
            yield from train_and_show(state, show=True, confidence=confidence, verify=False)


def follow_plane(state: State) -> Steps[None]:
    """Classify a plane as it comes into view, if others of its stack have been."""
    sheet = state.current
    if sheet and state.model and sheet.tables:
        index = state.shown_plane(sheet)
        if index not in sheet.tables or sheet.model is not state.model:
            yield from predict(state, sheet, [index])


def _model(state: State) -> TextureClassifier:
    if state.model is None:
        raise ValueError("There is no model yet. Train one, or open a saved one.")
    return state.model


def _map(
    model: TextureClassifier, image: Image, window: int, confidence: bool, progress: Progress | None
) -> tuple[Any, Any]:
    """A lazy image's map is computed now, or panning would freeze; it is kept compressed."""
    mapper = model.mapper(image, window)
    if not is_lazy(image.data):
        return mapper.whole(image, confidence, progress)
    import dask.array
    import zarr

    side = mapper.grid.block_side(mapper.recipe) * mapper.grid.cell
    chunks = (*[1] * (len(image.shape) - 2), side, side)
    labels, certainty = (
        zarr.create_array({}, shape=image.shape, chunks=chunks, dtype=dtype)
        for dtype in (mapper.values.dtype, np.float32)
    )
    for place, some_labels, some_certainty in mapper.tiles(image, progress):
        labels[place] = some_labels
        if confidence:
            certainty[place] = some_certainty.round(2)
    return dask.array.from_zarr(labels), dask.array.from_zarr(certainty)
