"""Where a plane is painted: a sample of the points on its strokes."""

from typing import Any

import numpy as np
import pandas as pd

from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import PlaneIndex
from mldcbp.core.outlines import Box
from mldcbp.core.parallel import run_jobs
from mldcbp.core.resampling import Shape

MAX_STROKE_CLASSES = 50
# About this many points are kept of each cell, so that a filled area does not fill the memory.
_POINTS_PER_CELL = 12


def painted_points(
    annotated: AnnotatedImage, index: PlaneIndex, shape: Shape, cell: int
) -> pd.DataFrame:
    """The class, row, column and stroke of some points in every painted cell, in working pixels.

    A stroke is a connected set of cells of one class. If the image has no classes, each painted
    value is one.
    """
    # A label image is searched at its own resolution, because a coarser one would lose thin lines.
    if annotated.regions.are_drawn:
        annotated = AnnotatedImage(
            annotated.image, annotated.regions.resampled(shape), annotated.classes
        )
    sections = annotated.regions.sections(index)
    names = _class_by_label(annotated, index)
    has_class = np.array([names[n] is not None for n in sections.extents["label"].tolist()], bool)
    tiles = list(sections.tiles(np.flatnonzero(has_class & (sections.extents["area"] > 0))))
    if not tiles:
        return pd.DataFrame()
    zoom = np.divide(shape, sections.shape)
    jobs = (
        (sections.raster(box, rows), sections.extents["label"][rows], box, zoom, cell)
        for box, rows in tiles
    )
    points = pd.concat(run_jobs(_points_in, jobs, len(tiles)), ignore_index=True)
    labels, found = pd.factorize(points.pop("label"))
    points["class"] = pd.Series(
        np.array([names[n] for n in found.tolist()], object)[labels], dtype=object
    )
    points = points.drop_duplicates().sort_values(["row", "column"], ignore_index=True)
    return points.assign(stroke=_strokes(points, cell))


def subsample_per_stroke(classes: np.ndarray, strokes: np.ndarray, most: int) -> np.ndarray:
    """Keep `most` rows of each class, drawn evenly from its strokes so that short ones count."""
    shuffled = pd.DataFrame({"class": classes, "stroke": strokes}).sample(frac=1, random_state=0)
    turns = shuffled.groupby("stroke").cumcount().sort_values(kind="stable")
    return np.sort(shuffled.loc[turns.index].groupby("class").head(most).index)


def _class_by_label(annotated: AnnotatedImage, index: PlaneIndex) -> dict[int, Any]:
    frame = annotated.regions.frame_of(index)
    values = annotated.regions.objects(frame)["label"].tolist()
    if min(values, default=1) < 0:
        raise ValueError("Scribbles must be whole numbers: 0 where unpainted, a class above 0.")
    if annotated.regions.are_drawn and values and not annotated.classes:
        raise ValueError(
            "None of the outlines has a class. Give each a class (in QuPath, with Set class), or "
            "paint the strokes in a label image."
        )
    classes = annotated.classes_in(frame) if annotated.classes else values
    if (count := len(set(classes))) > MAX_STROKE_CLASSES:
        raise ValueError(
            f"The strokes have {count:,} values, and the limit is {MAX_STROKE_CLASSES}. Paint one "
            "value per class; if these are segmented objects, classify them as regions."
        )
    return dict(zip(values, classes, strict=True))


def _points_in(
    painted: np.ndarray, wanted: np.ndarray, box: Box, zoom: np.ndarray, cell: int
) -> pd.DataFrame:
    at = np.unravel_index(np.flatnonzero(painted != 0), painted.shape)  # quicker than `nonzero`
    labels = painted[at].astype(np.int64)
    rows, columns = (
        ((n + s.start + 0.5) * z).astype(int) for n, s, z in zip(at, box, zoom, strict=True)
    )
    label_numbers = pd.factorize(labels)[0]
    cells = pd.factorize(label_numbers << 48 | rows // cell << 24 | columns // cell)[0]
    # A low-discrepancy sequence: evenly spread, and the same wherever the tiles are cut.
    keep = (rows * 0.7548776662 + columns * 0.5698402910) % 1 * np.bincount(cells)[cells]
    keep = (keep < _POINTS_PER_CELL) | ~pd.Series(cells).duplicated().to_numpy()
    points = pd.DataFrame({"label": labels[keep], "row": rows[keep], "column": columns[keep]})
    return points[points["label"].isin(wanted)]


def _strokes(points: pd.DataFrame, cell: int) -> np.ndarray:
    """Numbers from 1. The cells are linked as a graph, since a slide has too many to draw."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows, columns = (points[["row", "column"]].to_numpy() // cell + 1).T
    keys = pd.factorize(points["class"])[0] << 48 | rows << 24 | columns
    cells, inverse = np.unique(keys, return_inverse=True)
    beside = cells[:, None] + [1, 2**24 - 1, 2**24, 2**24 + 1]
    places = np.searchsorted(cells, beside).clip(max=len(cells) - 1)
    one, way = np.nonzero(cells[places] == beside)
    graph = coo_array((np.ones(len(one), bool), (one, places[one, way])), shape=(len(cells),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1][inverse] + 1)
