"""Which part of a map each object lies in, and how far it is from one part's border."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.pixels.class_map import ClassMap, Legend, without_overlaps
from mldcbp.core.annotated import MM2_PER_UM2
from mldcbp.core.columns import Columns
from mldcbp.core.image import Image, PlaneIndex
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import Outline
from mldcbp.core.regions import Regions, is_outlines, plane_index
from mldcbp.core.tiles import TILE_SIDE, cut
from mldcbp.results.table import CompartmentAreas

DISTANCE_COLUMNS = ["border_distance", "border_distance_um"]
_MOST_COMPARTMENTS = 1000
# Outlines on a larger image are painted on coarser pixels.
_MOST_PAINTED_PIXELS = 2**25


def regions_as_map(regions: Regions, image: Image, names: dict[int, str]) -> ClassMap:
    """Turn outlines or labels into a map. Outlines of one name make one compartment."""
    if is_outlines(regions.source):
        labels, names = _paint(regions, image)
    else:
        labels = regions.source
        extents = (regions.sections(plane).extents["label"] for plane in image.plane_indices())
        values = np.unique(np.concatenate(list(extents))).tolist()
        names = {value: names.get(value, f"region {value}") for value in values}
    if not 0 < len(names) <= _MOST_COMPARTMENTS:
        raise Refusal(
            f"It has {len(names):,} compartments. Give from 1 to {_MOST_COMPARTMENTS:,} regions "
            "that the cells lie in."
        )
    return ClassMap(labels, None, image, Legend(names, {}))


def locate(rows: Columns, class_map: ClassMap, border_of: str | None = None) -> Columns:
    """Find each row's compartment, and its signed distance to the border of one of them."""
    image = class_map.image
    names = {value: str(name) for value, name in class_map.legend.names.items()}
    if "plane" not in rows:  # the row of an image without objects
        return {}
    places = np.column_stack([rows["centroid_row"], rows["centroid_column"]]).astype(float)
    zoom = np.divide(class_map.labels.shape[-2:], image.shape[-2:])
    values = np.zeros(len(places), np.int64)
    distances = np.full((len(DISTANCE_COLUMNS), len(places)), np.nan)
    wanted = [value for value, name in names.items() if name == border_of]
    numbers, planes = pd.factorize(rows["plane"])
    for number, name in enumerate(planes):
        plane = plane_index(name, image.shape)
        here = np.flatnonzero((numbers == number) & np.isfinite(places).all(axis=1))
        values[here] = _values_at(class_map.labels, plane, (places[here] + 0.5) * zoom)
        if wanted and len(border := _border(class_map.labels, plane, wanted)):
            signs = np.where(np.isin(values[here], wanted), -1, 1)
            distances[:, here] = signs * _distances(places[here], border / zoom - 0.5, image)
    columns = {"compartment": np.array([names.get(v, "") for v in values.tolist()], object)}
    return columns | dict(zip(DISTANCE_COLUMNS, distances, strict=True))


def measure_areas(class_map: ClassMap, regions: Regions) -> dict[int, CompartmentAreas]:
    """Measure every compartment of each frame, since one without objects counts in a density."""
    areas = without_overlaps(pd.DataFrame({"file": "", "frame": 0} | class_map.area_rows()))
    areas["mm2"] = areas["area_um2"] * MM2_PER_UM2 / regions.depth
    by_frame: dict[int, CompartmentAreas] = {}
    for frame, part in areas.groupby("frame"):
        sums = part.groupby("class", sort=False)["mm2"].sum(min_count=1)
        by_frame[frame] = {str(name): float(f"{mm2:.6g}") for name, mm2 in sums.items()}
    return by_frame


def _paint(regions: Regions, image: Image) -> tuple[np.ndarray, dict[int, str]]:
    """Paint outlines, the smaller on top, so that one inside another keeps its area."""
    coarser = math.sqrt(max(math.prod(image.shape) / _MOST_PAINTED_PIXELS, 1))
    height, width = (math.ceil(side / coarser) for side in image.shape[-2:])
    outlines: Sequence[Outline] = regions.resampled((height, width)).source
    titles = [o.class_name or o.name or f"region {n}" for n, o in enumerate(regions.source, 1)]
    values = {title: value for value, title in enumerate(dict.fromkeys(titles), 1)}
    labels: Any = np.zeros((*image.shape[:-2], height, width), np.min_scalar_type(len(values)))
    boxes = {n: box for n, o in enumerate(outlines) if (box := o.box((height, width)))}
    for number in sorted(boxes, key=lambda n: -labels[..., *boxes[n]].size):
        inside = outlines[number].mask(boxes[number])
        for plane in outlines[number].planes(image.shape[:-2]):
            labels[*plane, *boxes[number]][inside] = values[titles[number]]
    return labels, {value: title for title, value in values.items()}


def _values_at(labels: Any, plane: PlaneIndex, places: np.ndarray) -> np.ndarray:
    """Look up the labels at some places, reading each tile once."""
    pixels = places.astype(int).clip(0, np.subtract(labels.shape[-2:], 1))
    values = np.zeros(len(pixels), np.int64)
    by_tile = defaultdict(list)
    for number, corner in enumerate(map(tuple, (pixels // TILE_SIDE * TILE_SIDE).tolist())):
        by_tile[corner].append(number)
    for (top, left), numbers in by_tile.items():
        tile = np.asarray(labels[*plane, top : top + TILE_SIDE, left : left + TILE_SIDE])
        values[numbers] = tile[*(pixels[numbers] - (top, left)).T]
    return values


def _border(labels: Any, plane: PlaneIndex, values: list[int]) -> np.ndarray:
    """Find the middle of each pixel's side that has these values on one hand only."""
    points = []
    for tile in cut(labels.shape[-2:], 1):
        is_inside = np.isin(np.asarray(labels[*plane, *tile.window]), values)
        corner = np.array([span.start for span in tile.window])
        points.append(np.argwhere(is_inside[1:] != is_inside[:-1]) + corner + (1, 0.5))
        points.append(np.argwhere(is_inside[:, 1:] != is_inside[:, :-1]) + corner + (0.5, 1))
    return np.concatenate(points)


def _distances(places: np.ndarray, border: np.ndarray, image: Image) -> np.ndarray:
    """Measure the distance of each place from a border, in pixels and in µm."""
    from scipy.spatial import KDTree  # slow to import, and most commands do without

    pixels = KDTree(border).query(places)[0]
    if not image.pixel_area > 0:
        return np.array([pixels, pixels * np.nan])
    return np.array([pixels, KDTree(border * image.pixel_size).query(places * image.pixel_size)[0]])
