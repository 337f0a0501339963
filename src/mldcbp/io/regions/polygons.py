"""An outline's rings as valid polygons. One invalid shape makes QuPath refuse a whole file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

# QuPath rounds the vertices that it reads to this many pixels.
_QUPATH_GRID = 0.01


def valid_polygons(rings: Sequence[np.ndarray]) -> Any:
    """A shapely Polygon or MultiPolygon of what the (x, y) rings enclose an odd number of times."""
    rings = [ring for ring in rings if len(ring) >= 3]
    if not rings:
        return shapely.Polygon()
    area = shapely.Polygon(rings[0])
    if len(rings) > 1 or not area.is_valid:
        # Not `make_valid`, which does not always keep to the even-odd rule.
        lines = shapely.node(shapely.multilinestrings(list(map(shapely.LinearRing, rings))))
        faces = shapely.get_parts(shapely.polygonize([lines]))
        probes = shapely.get_coordinates(shapely.point_on_surface(faces))
        inside = list(faces[_crossings(rings, probes) % 2 == 1])
        area = inside[0] if len(inside) == 1 else shapely.MultiPolygon(inside)
        area = area if area.is_valid else shapely.union_all(inside)  # faces may share a side
    rounded = shapely.set_precision(area, _QUPATH_GRID, mode="pointwise")
    if rounded != area and not rounded.is_valid:
        area = shapely.set_precision(area, _QUPATH_GRID)
    return shapely.orient_polygons(area)


def _crossings(rings: Sequence[np.ndarray], points: np.ndarray) -> np.ndarray:
    """How many edges lie to the left of each point. Only edges level with it are looked at."""
    starts = np.vstack(rings)
    ends = np.vstack([np.roll(ring, -1, axis=0) for ring in rings])
    by_row = np.argsort(points[:, 1])
    first, last = np.searchsorted(points[by_row, 1], np.sort([starts[:, 1], ends[:, 1]], axis=0))
    counts = last - first
    edge = np.repeat(np.arange(len(starts)), counts)
    point = by_row[np.arange(len(edge)) + (last - counts.cumsum())[edge]]
    x0, y0 = starts[edge].T
    x1, y1 = ends[edge].T
    x, y = points[point].T
    return np.bincount(point[x0 + (y - y0) * (x1 - x0) / (y1 - y0) < x], minlength=len(points))
