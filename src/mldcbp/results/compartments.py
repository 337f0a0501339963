"""Which part of a map each object lies in, and how far it is from one part's border."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.pixels.class_map import ClassMap, Legend, without_overlaps
from mldcbp.core.annotated import MM2_PER_UM2
from mldcbp.core.columns import OVERLAP, Columns
from mldcbp.core.image import Image, PlaneIndex, missing_pixels
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import Outline
from mldcbp.core.regions import Regions, is_outlines, plane_index
from mldcbp.core.resampling import resample_labels
from mldcbp.core.tiles import TILE_SIDE, cut
from mldcbp.results.table import CompartmentAreas

DISTANCE_COLUMNS = ["border_distance", "border_distance_um"]
_MOST_COMPARTMENTS = 1000
# Outlines on a larger image are painted on coarser pixels.
_MOST_PAINTED_PIXELS = 2**25
# A region lies inside another even if a sliver of it juts out.
_NESTED_SHARE = 0.98


@dataclass(frozen=True, eq=False)
class Territory:
    """Where the objects of a flat image can lie. Each of its arrays spans the image."""

    shape: tuple[int, ...]
    labels: Any = None
    #: The compartment that each label stands for.
    names: Mapping[int, str] = field(default_factory=dict)
    #: It is 0 where nobody looked for objects.
    searched: Any = None

    @property
    def nbytes(self) -> int:
        """Count the bytes that it holds in memory."""
        arrays = self.labels, self.searched
        return sum(one.nbytes for one in arrays if isinstance(one, np.ndarray))

    def compartments_at(self, points: np.ndarray) -> np.ndarray:
        """Name the compartment at each (row, column)."""
        values = self._look_up(self.labels, points).tolist()
        return np.array([self.names.get(value, "") for value in values], object)

    def is_searched(self, points: np.ndarray) -> np.ndarray:
        """Mark each (row, column) at which objects were looked for."""
        return np.asarray(self._look_up(self.searched, points) > 0)

    def _look_up(self, labels: Any, points: np.ndarray) -> np.ndarray:
        if labels is None:
            return np.ones(len(points), int)
        return _values_at(labels, (), (points + 0.5) * labels.shape / self.shape)


def regions_as_map(regions: Regions, image: Image, names: Mapping[int, str]) -> ClassMap:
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
    return ClassMap(labels, None, image, Legend(dict(names), {}))


def titles_of(outlines: Sequence[Outline]) -> list[str]:
    """Name the compartment of each outline."""
    return [o.class_name or o.name or f"region {n}" for n, o in enumerate(outlines, 1)]


def where_scanned(labels: Any, image: Image) -> Any:
    """Clear the labels where their image was never recorded."""
    if not image.may_have_missing:
        return labels
    pixels = image.data[..., 0, :, :]
    if isinstance(pixels, np.ndarray):
        is_missing = missing_pixels(pixels)
    else:
        is_missing = pixels.map_blocks(_missing_in_block, meta=np.empty(0, bool))
    on_grid = resample_labels(is_missing.astype(np.uint8), labels.shape[-2:])
    scanned = labels * (on_grid == 0)
    return np.asarray(scanned) if isinstance(labels, np.ndarray) else scanned


def _missing_in_block(pixels: np.ndarray) -> np.ndarray:
    return np.broadcast_to(missing_pixels(pixels), pixels.shape)


def locate(rows: Columns, class_map: ClassMap) -> Columns:
    """Find each row's compartment."""
    if "plane" not in rows:  # the row of an image without objects
        return {}
    names = class_map.legend.names
    compartments = np.full(len(rows["plane"]), "", object)
    for _, here, _, values in _by_plane(rows, class_map):
        compartments[here] = [str(names.get(value, "")) for value in values.tolist()]
    return {"compartment": compartments}


def measure_distances(rows: Columns, class_map: ClassMap, border_of: str) -> Columns:
    """Measure each row's distance to the border of one compartment, which is negative inside."""
    if "plane" not in rows:
        return {}
    image = class_map.image
    zoom = np.divide(class_map.labels.shape[-2:], image.shape[-2:])
    wanted = [value for value, name in class_map.legend.names.items() if str(name) == border_of]
    distances = np.full((len(DISTANCE_COLUMNS), len(rows["plane"])), np.nan)
    for plane, here, places, values in _by_plane(rows, class_map) if wanted else ():
        if len(border := _border(class_map.labels, plane, wanted)):
            signs = np.where(np.isin(values, wanted), -1, 1)
            distances[:, here] = signs * _distances(places, border / zoom - 0.5, image)
    return dict(zip(DISTANCE_COLUMNS, distances, strict=True))


def measure_areas(class_map: ClassMap, regions: Regions) -> dict[int, CompartmentAreas]:
    """Measure every compartment of each frame, since one without objects counts in a density."""
    areas = without_overlaps(pd.DataFrame({"file": "", "frame": 0} | class_map.area_rows()))
    areas["mm2"] = areas["area_um2"] * MM2_PER_UM2 / regions.depth
    by_frame: dict[int, CompartmentAreas] = {}
    for frame, part in areas.groupby("frame"):
        sums = part.groupby("class", sort=False)["mm2"].sum(min_count=1)
        by_frame[frame] = {str(name): float(f"{mm2:.6g}") for name, mm2 in sums.items()}
    return by_frame


def _by_plane(
    rows: Columns, class_map: ClassMap
) -> Iterator[tuple[PlaneIndex, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each plane with the numbers of its rows, their centroids, and the labels there."""
    shape = class_map.image.shape
    places = np.column_stack([rows["centroid_row"], rows["centroid_column"]]).astype(float)
    zoom = np.divide(class_map.labels.shape[-2:], shape[-2:])
    numbers, planes = pd.factorize(rows["plane"])
    for number, name in enumerate(planes):
        plane = plane_index(name, shape)
        here = np.flatnonzero((numbers == number) & np.isfinite(places).all(axis=1))
        values = _values_at(class_map.labels, plane, (places[here] + 0.5) * zoom)
        yield plane, here, places[here], values


def _paint(regions: Regions, image: Image) -> tuple[np.ndarray, dict[int, str]]:
    """Paint outlines. One that lies inside another takes its area, and overlaps belong to both."""
    coarser = math.sqrt(max(math.prod(image.shape) / _MOST_PAINTED_PIXELS, 1))
    height, width = (math.ceil(side / coarser) for side in image.shape[-2:])
    outlines: Sequence[Outline] = regions.resampled((height, width)).source
    titles = titles_of(regions.source)
    #: The titles that each value stands for.
    members = [frozenset[str](), *(frozenset([title]) for title in dict.fromkeys(titles))]
    plain_values = len(members)
    labels: Any = np.zeros((*image.shape[:-2], height, width), np.uint16)
    boxes = {n: box for n, o in enumerate(outlines) if (box := o.box((height, width)))}
    for number in sorted(boxes, key=lambda n: -labels[..., *boxes[n]].size):
        inside = outlines[number].mask(boxes[number])
        for plane in outlines[number].planes(image.shape[:-2]):
            window = labels[*plane, *boxes[number]]
            counts = np.bincount(window[inside])
            covered: Counter[str] = Counter()
            for value in np.flatnonzero(counts):
                covered.update(dict.fromkeys(members[value], counts[value]))
            around = {name for name in covered if covered[name] >= _NESTED_SHARE * counts.sum()}
            new_values = np.zeros(len(counts), labels.dtype)
            for value in np.flatnonzero(counts):
                if (new := (members[value] - around) | {titles[number]}) not in members:
                    members.append(new)
                new_values[value] = members.index(new)
            window[inside] = new_values[window[inside]]
    names = {value: OVERLAP.join(sorted(some)) for value, some in enumerate(members)}
    return labels, {
        v: name for v, name in names.items() if 0 < v < plain_values or (v and v in labels)
    }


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
