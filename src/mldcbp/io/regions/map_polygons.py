"""A map as simplified polygons that meet without gap or overlap."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely

from mldcbp.classifier.class_map import ClassMap
from mldcbp.core.outlines import Box, Outline
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.tiles import cut

# In working pixels: enough to straighten the stairs of the pixels' edges.
_TOLERANCE = 1.5


def map_outlines(class_map: ClassMap, progress: Progress | None = None) -> Iterator[Outline]:
    """An outline, in the image's own pixels, for each connected patch of each class."""
    labels, image = class_map.labels, class_map.image
    zoom = np.divide(image.shape[-2:], labels.shape[-2:])
    boxes = [tile.box for tile in cut(labels.shape[-2:], 0)]
    planes = list(image.plane_indices())
    jobs = ((labels[*plane, *box], box) for plane in planes for box in boxes)
    results = run_jobs(_tile_polygons, jobs, len(planes) * len(boxes), progress)

    def outline(polygon: Any, value: int, plane: tuple[int, ...]) -> Outline:
        rings = [shapely.get_coordinates(r)[:-1] * zoom - 0.5 for r in shapely.get_rings(polygon)]
        return Outline(rings, plane, class_name=str(class_map.legend.names[value]))

    for plane in planes:
        cut_off = defaultdict(list)
        for _ in boxes:
            for value, polygon, touches_rim in next(results):
                if touches_rim:
                    cut_off[value].append(polygon)
                else:
                    yield outline(polygon, value, plane)
        for value, pieces in cut_off.items():
            for polygon in shapely.get_parts(shapely.union_all(pieces)):
                yield outline(polygon, value, plane)
    next(results, None)  # reports the last step


def _tile_polygons(labels: np.ndarray, box: Box) -> list[tuple[int, Any, bool]]:
    """The value and the polygon of each patch, and whether it reaches the rim of the tile.

    The rim is not simplified, so the pieces of a patch fit together again exactly.
    """
    corner = np.array([box[0].start, box[1].start])
    padded = np.pad(labels.astype(np.int64), 1, constant_values=-1)
    edges = np.concatenate([_level_edges(padded), _level_edges(padded.T)[..., ::-1]])
    faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(edges + corner)))
    inside = shapely.get_coordinates(shapely.point_on_surface(faces)) - corner
    values = labels[*inside.astype(int).T]
    bounds = shapely.bounds(faces)
    at_rim = ((bounds[:, :2] == corner) | (bounds[:, 2:] == corner + labels.shape)).any(axis=1)
    simple = shapely.coverage_simplify(faces, _TOLERANCE, simplify_boundary=False)
    return [
        patch for patch in zip(values.tolist(), simple, at_rim.tolist(), strict=True) if patch[0]
    ]


def _level_edges(padded: np.ndarray) -> np.ndarray:
    """(n, 2, 2): the ends of each border along a row, cut wherever another border meets it."""
    level = padded[1:] != padded[:-1]
    upright = padded[:, 1:] != padded[:, :-1]
    is_node = upright[1:] | upright[:-1]
    starts, ends = (np.argwhere(is_node & side) for side in (level[:, 1:], level[:, :-1]))
    return np.stack([starts, ends], axis=1)
