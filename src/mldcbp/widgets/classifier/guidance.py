"""What the user should do next, and what training still waits for."""

from napari.layers import Shapes

from mldcbp.layers.snapshot import Kind
from mldcbp.layers.state import State

_THINGS = {Kind.OBJECTS: "an object", Kind.SHAPES: "a shape", Kind.IMAGE: "an image"}


def training_needs(state: State) -> str:
    """Empty if training may be tried."""
    if state.learns_from_strokes:
        sheets = [s for s in state.sheets if s.kind is Kind.STROKES and s.layer is not None]
        if sheets or any(sheet.kind is Kind.STROKES for sheet in state.closed):
            return ""
    elif len(state.example_counts()) > 1:
        return ""
    return "Waiting for examples of at least two classes."


def next_step(state: State) -> str:
    sheet = state.current
    if sheet is None:
        return ""
    painting = sheet.kind is Kind.STROKES
    shown = state.results.get((sheet.source, "map")) if painting else sheet.tables
    if state.model is not None and not shown:
        return "Press Predict to classify this image."
    if state.model_is_adopted:
        return (
            "This model was trained elsewhere, so Live is paused. Train replaces it with a new "
            "one, from only the examples that are here."
        )
    if len(state.classes) < 2 and not (
        painting and sheet.layer is not None and not sheet.layer.metadata.get("strokes")
    ):
        return "Press Add class for each texture that you can see."
    if isinstance(sheet.layer, Shapes) and not sheet.layer.nshapes:
        return "Draw some shapes. Then choose a class and click one."
    if shown:
        return (
            "Paint where the map is wrong."
            if painting
            else "Filled: your examples. Outlined: predicted. Choose a class and click to correct."
        )
    how = (
        "paint a stroke on its texture" if painting else f"click {_THINGS[sheet.kind]} that has it"
    )
    if training_needs(state):
        return f"Choose a class (keys 1–9), then {how}."
    return f"Press Train. For more examples, choose a class (keys 1–9) and {how}."


def caveats(state: State) -> str:
    """What the user should know about the last training and prediction."""
    notes = []
    if state.training is not None and state.training.left_out:
        notes.append(f"Examples left out as too small, or gone: {state.training.left_out}.")
    if closed := {
        sheet.file
        for sheet in state.closed
        if (sheet.kind is Kind.STROKES) == state.learns_from_strokes
    }:
        notes.append(f"Closed images whose examples still count: {len(closed)}.")
    tables = list(state.current.tables.values()) if state.current else []
    if unclassified := sum(table["predicted"].isna().sum() for table in tables):
        notes.append(f"Too small or without area, so unclassified: {unclassified}.")
    if unfamiliar := sum(table["unfamiliar"].sum() for table in tables):
        notes.append(f"Unlike any example: {unfamiliar} of {sum(map(len, tables))}.")
    if (
        state.current
        and state.current.kind is Kind.IMAGE
        and (refusals := [s.refusal for s in state.sheets if s.refusal])
    ):
        notes.append(f"Images passed over: {len(refusals)}, such as {refusals[0]}")
    return " ".join(notes)
