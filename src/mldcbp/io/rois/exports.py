"""Classified regions written for other programs: as GeoJSON, or as an image of their classes."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.classifier.regions.predictions import as_classified
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.atomic import PathLike, check_target
from mldcbp.core.image import Image, PlaneIndex, as_array
from mldcbp.core.labels import relabel
from mldcbp.core.look import default_colour, to_rgb
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import Box, Outline, trace_labels
from mldcbp.core.regions import is_outlines, plane_index, plane_name
from mldcbp.core.tiles import cut
from mldcbp.io.images.label_formats import LabelTile
from mldcbp.io.images.writing import write_label_tiles
from mldcbp.io.rois.geojson import write_geojson

#: A plane, its rows of the table by rising label, and its label image or all the outlines.
_Plane = tuple[PlaneIndex, pd.DataFrame, Any]


def export_predictions(
    path: PathLike,
    table: pd.DataFrame,
    annotated: AnnotatedImage,
    model: TextureClassifier,
    *,
    overwrite: bool,
) -> None:
    """Write a model's table for one image, with each object on every plane that it spans."""
    regions = as_classified(model.input_spec_, annotated).regions
    classes = model.classes_.tolist()
    values = dict(zip(classes, model.map_values_.tolist(), strict=True))
    colours = dict(zip(classes, model.colours_, strict=True))
    for name in sorted(set(table["class"].dropna()) - set(classes)):  # only the user gave these
        values[name] = max(values.values()) + 1
        colours[name] = default_colour(values[name])
    if regions.spanned_axes:
        frames = (regions.frame_of(plane_index(name, regions.shape)) for name in table["plane"])
        table = table.assign(plane=[list(map(plane_name, f)) for f in frames]).explode("plane")
    export_regions(
        path,
        table,
        regions.source,
        like=annotated.image,
        values=values,
        colours=colours,
        overwrite=overwrite,
    )


def export_regions(
    path: PathLike,
    table: pd.DataFrame,
    regions: Any,
    *,
    values: Mapping[Any, int],
    like: Image,
    colours: Mapping[Any, str] | None = None,
    overwrite: bool = False,
) -> None:
    """Write one image's `predict_regions` table as .geojson, or as a .tif or .zarr of classes.

    `regions` are the labels or outlines that were classified, and `like` is their image.
    `values` gives each class its number in a label image, where a region without a class is 0,
    and `colours` its colour as #rrggbb.
    """
    suffix = check_target(path, overwrite=overwrite).suffix.lower()
    if suffix not in {".geojson", ".tif", ".tiff", ".zarr"}:
        raise Refusal(f"{path} cannot hold regions. End the name in .geojson, .tif or .zarr.")
    table = table.assign(final=table["class" if "class" in table else "predicted"])
    if unknown := set(table["final"].dropna()) - set(values):
        raise Refusal(f"The classes {sorted(unknown)} have no value. Give one for each class.")
    planes = _planes(table, regions, like.shape)
    if suffix == ".geojson":
        features = [feature for plane in planes for feature in _features(*plane)]
        write_geojson(
            [outline for outline, _ in features],
            path,
            colours={str(name): to_rgb(colour) for name, colour in (colours or {}).items()},
            measurements=[measurements for _, measurements in features],
            like=like,
            overwrite=overwrite,
        )
        return
    write_label_tiles(
        (tile for plane in planes for tile in _class_tiles(*plane, like.shape[-2:], values)),
        path,
        like=like,
        dtype=np.min_scalar_type(max(values.values(), default=0)),
        class_names={value: name for name, value in values.items()},
        colours={values[name]: colour for name, colour in (colours or {}).items()},
        overwrite=overwrite,
    )


def _planes(table: pd.DataFrame, regions: Any, shape: tuple[int, ...]) -> Iterator[_Plane]:
    if not (drawn := is_outlines(regions)):
        regions = as_array(regions)
        if regions.shape != shape[-max(regions.ndim, 2) :]:
            raise Refusal(
                f"The labels have the shape {regions.shape}, and the image {shape}. Give the "
                "labels that were classified."
            )
    rows_on = dict(list(table.sort_values("label").groupby("plane", sort=False)))
    for index in np.ndindex(*shape[:-2]):
        plane_regions = regions if drawn else regions[index[len(shape) - regions.ndim :]]
        yield index, rows_on.get(plane_name(index), table.iloc[:0]), plane_regions


def _features(
    index: PlaneIndex, rows: pd.DataFrame, regions: Any
) -> Iterator[tuple[Outline, dict[str, float]]]:
    if rows.empty:
        return
    outlines = dict(enumerate(regions, 1)) if is_outlines(regions) else trace_labels(regions)
    shares = [name for name in rows if name.startswith("probability_")]
    for row in rows.filter(["file", "label", "final", "confidence", *shares]).to_dict("records"):
        if outline := outlines.get(row["label"]):
            identity = outline.id or _identity(row.get("file"), index, row["label"])
            if outline.id and outline.plane != index and any(index):  # it is on several planes
                identity = _identity(outline.id, index)
            is_cell = outline.object_type == "cell" or outline.nucleus
            classified = replace(
                outline,
                plane=index,
                class_name="" if pd.isna(row["final"]) else str(row["final"]),
                object_type="cell" if is_cell else "detection",
                id=identity,
            )
            yield classified, {name: row[name] for name in ("label", "confidence", *shares)}


def _identity(*place: Any) -> str:
    """Make a UUID, as QuPath needs, which is the same in every export."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, repr(place)))


def _class_tiles(
    index: PlaneIndex,
    rows: pd.DataFrame,
    regions: Any,
    shape: Sequence[int],
    values: Mapping[Any, int],
) -> Iterator[LabelTile]:
    rows = rows.dropna(subset="final")
    ids = np.array(rows["label"].tolist())
    painted = np.array([values[name] for name in rows["final"]], np.int64)
    boxes = [tile.box for tile in cut(shape, 0)]
    if is_outlines(regions):
        tiles = _paint([regions[label - 1] for label in ids], painted, boxes, shape)
    else:
        tiles = (relabel(np.asarray(regions[box]), ids, painted) for box in boxes)
    return zip(((*index, *box) for box in boxes), tiles, strict=True)


def _paint(
    outlines: list[Outline], values: np.ndarray, boxes: list[Box], shape: Sequence[int]
) -> Iterator[np.ndarray]:
    """Paint outlines with their values. Where they overlap, the later one wins."""
    extents = [outline.box(shape) or np.s_[0:0, 0:0] for outline in outlines]
    corners = np.array([_corners(extent) for extent in extents], int).reshape(-1, 2, 2)
    for box in boxes:
        origin, end = _corners(box)
        tile = np.zeros(end - origin, values.dtype)
        starts = np.maximum(corners[:, 0], origin)
        stops = np.minimum(corners[:, 1], end)
        for n in np.flatnonzero((starts < stops).all(axis=1)):
            inside = outlines[n].mask(_box(starts[n], stops[n]))
            tile[_box(starts[n] - origin, stops[n] - origin)][inside] = values[n]
        yield tile


def _corners(box: Box) -> np.ndarray:
    return np.array([[span.start for span in box], [span.stop for span in box]])


def _box(start: np.ndarray, stop: np.ndarray) -> Box:
    return slice(start[0], stop[0]), slice(start[1], stop[1])
