"""Saving and reopening a workspace's examples and its model."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Shapes

from mldcbp.classifier.texture import TextureClassifier, load_model
from mldcbp.core.atomic import PathLike, check_target
from mldcbp.core.outlines import Outline
from mldcbp.layers import annotating
from mldcbp.layers.clippings import Clipping, ClosedSheet
from mldcbp.layers.examples_file import read_examples, write_examples
from mldcbp.layers.geometry import label_planes, shape_outlines, shapes_layer
from mldcbp.layers.sheet import Sheet
from mldcbp.layers.snapshot import Kind
from mldcbp.layers.source import Source
from mldcbp.layers.state import State
from mldcbp.layers.steps import Steps, Task


def save_model(state: State, path: PathLike, *, overwrite: bool = False) -> Steps[None]:
    if (model := state.model) is None:
        raise ValueError("There is no model to save yet. Train one first.")
    yield Task("Saving", lambda _: model.save(path, overwrite=overwrite))


def open_model(state: State, path: PathLike) -> Steps[TextureClassifier]:
    model = yield Task("Opening", lambda _: load_model(path))
    return adopt_model(state, model, f"The model is from {Path(path).name}.")


def adopt_model(state: State, model: TextureClassifier, note: str = "") -> TextureClassifier:
    """Use a fitted model. Its classes join the workspace's by name."""
    model = copy(model)
    pairs = zip(model.classes_.tolist(), model.map_values_.tolist(), strict=True)
    kinds = [state.classes.named(name, value) for name, value in pairs]
    model.classes_ = np.array([kind.name for kind in kinds])
    model.map_values_ = np.array([kind.value for kind in kinds], state.value_type)
    state.window = model.window_ or state.window
    state.restyle()
    state.set_model(model, note)
    return model


def save_examples(state: State, path: PathLike, *, overwrite: bool = False) -> Steps[None]:
    check_target(path, overwrite=overwrite)
    cutters = [
        state.clip(sheet) for sheet in state.sheets if sheet.marks or sheet.kind is Kind.STROKES
    ]
    opened = yield Task("Collecting", lambda _: [cut() for cut in cutters])
    sheets = [sheet for sheet in (*opened, *state.closed) if sheet.clippings]
    for value in {clipping.value for sheet in sheets for clipping in sheet.clippings}:
        state.classes.valued(value)
    classes = [copy(kind) for kind in state.classes]
    settings, window = state.settings, state.window
    yield Task(
        "Saving",
        lambda _: write_examples(path, classes, sheets, settings, window, overwrite=overwrite),
    )


def open_examples(state: State, path: PathLike) -> Steps[None]:
    """Add a file's examples to those there are. An empty workspace takes its settings too."""
    classes, sheets, settings, window = yield Task("Opening", lambda _: read_examples(path))
    if not (state.closed or state.example_counts()):
        state.settings, state.window = settings, window
    values = {
        kind.value: state.classes.named(kind.name, kind.value, kind.colour).value
        for kind in classes
    }
    for sheet in sheets:
        # An example that is here twice would be tested on itself.
        twins = [old for old in state.closed if old.is_twin_of(sheet)]
        state.closed = [old for old in state.closed if old not in twins]
        state.closed.append(sheet.with_values(values).merged(twins))
    reattach(state)
    state.restyle()
    state.note_edit()


def reattach(state: State) -> None:
    """Turn closed sheets whose layers are open again back into sheets."""
    for closed in list(state.closed):
        for layer in state.user_layers(ImageLayer):
            source = state.source(layer)
            if trial := _as_read(state, source, closed):
                # Whatever stays closed is at least held out together with its image.
                closed.group = source.group or trial.group or str(layer.unique_id)
                if _attach(state, source, trial, closed):
                    break


def _as_read(state: State, source: Source, closed: ClosedSheet) -> Source | None:
    """How to read a layer so that it shows the closed sheet's pixels, if it can."""
    others = {other.name: other for other in state.user_layers(ImageLayer)}
    try:
        trial = source
        if not any(
            sheet.source is source and (sheet.marks or sheet.is_painted_in)
            for sheet in state.sheets
        ):
            names = closed.reading["companions"]
            changes: dict[str, Any] = closed.reading | {"companions": [others[n] for n in names]}
            trial = replace(source, **changes, undecided=False)
        return trial if closed.is_from(trial.image()) else None
    except (LookupError, TypeError, ValueError):  # this layer cannot be read in that way
        return None


def _attach(state: State, source: Source, trial: Source, closed: ClosedSheet) -> bool:
    regions, found = _regions_of(state, trial, closed)
    can_draw = closed.kind is not Kind.OBJECTS and closed.deleted_from != source.layer.unique_id
    if regions is None and not can_draw:
        return False
    vars(source).update(vars(trial), group=source.group or trial.group)
    if closed.kind is Kind.STROKES:
        state.closed.remove(closed)
        _repaint(state.sheet(source.layer, annotating.strokes_layer(state, source)), closed)
        return True
    if regions is None:
        if closed.kind is Kind.SHAPES:
            closed.drop_empty_outlines()
            name = f"{source.layer.name} regions"
            regions = state.viewer.add_layer(shapes_layer(closed.outlines, source, name))
        found = closed.clippings
    sheet = state.sheet(source.layer, regions)
    closed.clippings = [clipping for clipping in closed.clippings if clipping not in found]
    if not closed.clippings:
        state.closed.remove(closed)
    marks = {(clipping.plane, clipping.label): clipping.value for clipping in found}
    annotating.mark(state, sheet, marks | sheet.marks, undoable=False)
    return True


def _regions_of(state: State, source: Source, closed: ClosedSheet) -> tuple[Any, list[Clipping]]:
    """The open layer that has a closed sheet's regions, and those that it has."""
    kinds = {Kind.OBJECTS: [Labels], Kind.SHAPES: [Shapes]}.get(closed.kind, [])
    for layer in state.user_layers(*kinds):
        with suppress(ValueError):  # it does not fit the image
            if found := closed.found_in(_mask_reader(layer, source)):
                return layer, found
    return None, []


def _mask_reader(layer: Labels | Shapes, source: Source) -> Callable[[Clipping], Any]:
    if isinstance(layer, Labels):
        under = label_planes(layer, source)
        return lambda clipping: under(clipping.plane)[clipping.box] == clipping.label
    outlines = dict(enumerate(shape_outlines(layer, source), 1))
    return lambda clipping: outlines.get(clipping.label, Outline([])).mask(clipping.box)


def _repaint(sheet: Sheet, closed: ClosedSheet) -> None:
    layer: Any = sheet.layer
    under = label_planes(layer, sheet.source)
    painted: Any = np.array([under(index) for index in np.ndindex(*closed.shape[:-2])]).reshape(
        closed.shape
    )
    painted = painted.astype(
        np.result_type(painted, np.min_scalar_type(max(c.value for c in closed.clippings)))
    )
    for clipping in closed.clippings:
        painted[*clipping.plane, *clipping.box][np.asarray(clipping.mask)] = clipping.value
    layer.data = sheet.source.to_layer(painted)
