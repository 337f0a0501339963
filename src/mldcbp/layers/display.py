"""Annotations drawn filled, and predictions as outlines."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from napari.layers import Shapes
from napari.utils.colormaps.standardize_color import transform_color

from mldcbp.core.image import PlaneIndex
from mldcbp.core.runs import relabel
from mldcbp.layers import feature_tables
from mldcbp.layers.cache import digest
from mldcbp.layers.contours import outline
from mldcbp.layers.geometry import label_planes, shape_outlines
from mldcbp.layers.results import class_style, place, restyle
from mldcbp.layers.sheet import Sheet
from mldcbp.layers.snapshot import Kind

if TYPE_CHECKING:
    from mldcbp.layers.state import State

UNFAMILIAR = "unlike any example"

_FILL = 0.45
_FRAMES = (None, "frames")


def draw_marks(state: "State", sheet: Sheet, planes: set[PlaneIndex] | None = None) -> None:
    """Show the annotations of some planes, or of all."""
    wanted = sheet.marks or state.results.get((sheet, "examples"))
    if sheet.kind is Kind.OBJECTS and wanted and not state.colour_pauses:
        under, painted = label_planes(sheet.layer, sheet.source), {}
        for index in planes or {plane for plane, _ in sheet.marks}:
            if len(index) == len(sheet.source.shape) - 2:
                marks = sorted(
                    (label, value)
                    for (plane, label), value in sheet.marks.items()
                    if plane == index
                )
                values = np.array([value for _, value in marks], state.value_type)
                painted[index] = relabel(
                    under(index), np.array([label for label, _ in marks]), values
                )
        _draw_objects(state, sheet, "examples", painted, keep=planes is not None, opacity=_FILL)
    draw_tables(state, sheet)


def draw_predictions(
    state: "State", sheet: Sheet, painted: Mapping[PlaneIndex, Any], *, keep: bool
) -> None:
    if sheet.kind is Kind.OBJECTS:
        layer = _draw_objects(state, sheet, "predicted", painted, keep=keep, opacity=1.0)
        if not layer.metadata.get("outlined"):  # once, so that the user may fill them again
            layer.metadata["outlined"] = True
            outline(layer, 2)
    draw_tables(state, sheet)


def draw_tables(state: "State", sheet: Sheet) -> None:
    """Bring the features tables, and the colours of shapes, up to date."""
    if sheet.kind is Kind.IMAGE:
        if sheet.published or sheet.marks or sheet.tables or state.results.get(_FRAMES):
            draw_frames(state)
    elif sheet.kind is not Kind.STROKES and (sheet.marks or sheet.tables or sheet.published):
        columns = _columns(state, sheet)
        with sheet.writing():
            feature_tables.write_columns(sheet.layer, columns)
        sheet.published = feature_tables.listed_classes(sheet.layer)
        if sheet.kind is Kind.SHAPES:
            _draw_shapes(state, sheet)


def draw_frames(state: "State") -> None:
    """One layer frames every whole image that has a class."""
    if state.frame_pauses:
        return
    frames = {}
    sheets = [
        sheet
        for sheet in state.sheets
        if sheet.kind is Kind.IMAGE
        and sheet.source.layer.visible
        and sheet.source.layer in state.viewer.layers
    ]
    for sheet in sorted(sheets, key=lambda sheet: sheet is state.current):
        if len(columns := _columns(state, sheet)):
            *_, height, width = sheet.source.shape
            plane = state.shown_plane(sheet)
            corners = [(0, 0), (0, width), (height, width), (height, 0)]
            frame = np.array(
                [sheet.source.world_at((*plane, y - 0.5, x - 0.5))[-2:] for y, x in corners]
            )
            frames[frame[0].round(3).tobytes()] = frame, columns  # the chosen image covers others
    if not frames:
        state.results.remove(_FRAMES)
        return
    corners, rows = zip(*frames.values(), strict=True)
    table = pd.concat(rows, ignore_index=True).reindex(columns=["class", "predicted", "confidence"])
    table = table.astype({"class": object, "predicted": object}).fillna(
        {"class": "", "predicted": ""}
    )
    side = min(np.ptp(frame, axis=0).min() for frame in corners)
    layer = _shapes_layer(
        state,
        _FRAMES,
        list(corners),
        name="image classes",
        shape_type="polygon",
        edge_width=side / 40,
        units=sheets[0].source.layer.units[-2:],
    )
    caption = table["class"].where(table["class"] != "", table["predicted"])
    _colour_shapes(state, layer, table.assign(caption=caption), fill=0.2)
    layer.text = {
        "string": "caption",
        "color": "white",
        "size": 8,
        "translation": (-0.36 * side, 0),
    }
    layers = state.viewer.layers
    if layers.index(layer) < max(layers.index(sheet.source.layer) for sheet in sheets):
        active = layers.selection.active
        layers.move(layers.index(layer), len(layers))
        layers.selection.active = active


def _columns(state: "State", sheet: Sheet) -> pd.DataFrame:
    """What the features table says of each label: on its own plane, or else on the one shown."""
    shown, names = state.shown_plane(sheet), state.classes.names()
    planes = {}
    if sheet.kind is Kind.SHAPES:
        planes = {
            n: o.plane
            for n, o in enumerate(shape_outlines(sheet.layer, sheet.source), 1)
            if o.plane
        }
    given = {
        label: names[value]
        for (plane, label), value in sheet.marks.items()
        if plane == planes.get(label, shown)
    }
    columns = pd.DataFrame({"class": pd.Series(given, dtype=object)})
    tables = [table for index, table in sheet.tables.items() if planes or index == shown]
    if not tables:
        return columns
    table = pd.concat(tables).drop_duplicates("label").set_index("label")
    table = table.assign(note=table["note"].mask(table["unfamiliar"], UNFAMILIAR))
    predicted = table[["predicted", "confidence", "note"]].round({"confidence": 3})
    return (
        predicted.join(columns, how="outer") if len(columns) else predicted.assign(**{"class": ""})
    )


def _draw_objects(
    state: "State",
    sheet: Sheet,
    role: str,
    painted: Mapping[PlaneIndex, Any],
    *,
    keep: bool,
    opacity: float,
) -> Any:
    assert sheet.layer is not None
    if not (state.results.get((sheet, "examples")) or state.results.get((sheet, "predicted"))):
        # The segmentation's own colours would be taken for classes, and hide the texture.
        outline(sheet.layer, sheet.layer.contour or 1)
    style = {"name": f"{sheet.layer.name} {role}", "opacity": opacity, **class_style(state.classes)}
    layer = state.results.show_planes((sheet, role), sheet.source, painted, keep=keep, **style)
    restyle(layer, state.classes)
    return layer


def _draw_shapes(state: "State", sheet: Sheet) -> None:
    own: Any = sheet.layer
    if not own.nshapes:
        state.results.remove((sheet, "predicted"))
        return
    if state.results.get((sheet, "predicted")) is None and (own.face_color == 1).all():
        own.face_color = own.current_face_color = "transparent"  # napari's white hides the texture
    placement = {
        name: getattr(own, name) for name in ("scale", "translate", "rotate", "shear", "units")
    }
    placement["affine"] = own.affine.affine_matrix
    size = np.median([np.ptp(vertices, axis=0).max() for vertices in own.data])
    layer = _shapes_layer(
        state,
        (sheet, "predicted"),
        own.data,
        name=f"{own.name} classes",
        shape_type=own.shape_type,
        edge_width=max(size / 25, *own.edge_width),
        **placement,
    )
    place(layer, placement)
    table = own.features.reindex(columns=["class", "predicted", "confidence"])
    _colour_shapes(state, layer, table, fill=_FILL)


def _shapes_layer(state: "State", key: Any, data: list[np.ndarray], **style: Any) -> Shapes:
    """Triangulating shapes is slow, so the layer keeps them until they change."""
    layer, geometry = state.results.get(key), digest(*data)
    if layer is None:
        layer = state.results.add(
            key, Shapes(data, opacity=1, metadata={"geometry": geometry}, **style)
        )
    elif layer.metadata["geometry"] != geometry:
        layer.data = []
        layer.add(data, shape_type=style["shape_type"], edge_width=style["edge_width"])
        layer.editable = False
    layer.metadata["geometry"] = geometry
    return layer


def _colour_shapes(state: "State", layer: Shapes, table: pd.DataFrame, fill: float) -> None:
    colours = {kind.name: transform_color(kind.colour)[0] for kind in state.classes}
    face, edge = (
        np.array([colours.get(name, np.zeros(4)) for name in table[column]])
        for column in ("class", "predicted")
    )
    layer.features = table
    layer.face_color, layer.edge_color = face * (1, 1, 1, fill), edge
