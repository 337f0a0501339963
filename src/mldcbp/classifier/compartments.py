"""Which part of a map each object lies in, and how far it is from one part's border."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from cachetools import cached

from mldcbp.classifier.class_map import ClassMap, Legend, without_overlaps
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import Image, PlaneIndex, is_lazy, missing_pixels
from mldcbp.core.outlines import Outline
from mldcbp.core.regions import Regions, is_outlines, plane_index
from mldcbp.core.schema import Columns, searched_share
from mldcbp.core.tiles import TILE_SIDE, cut

DISTANCE_COLUMNS = ["border_distance", "border_distance_um"]
_MM2_PER_UM2 = 1e-6
_MOST_COMPARTMENTS = 1000
# Outlines on a larger image are painted on coarser pixels.
_MOST_PAINTED_PIXELS = 2**25


def regions_as_map(regions: Regions, image: Image, names: dict[int, str]) -> ClassMap:
    """Outlines or labels as a map. Outlines of one class or name make one compartment."""
    if is_outlines(regions.source):
        labels, names = _paint(regions, image)
    else:
        labels = regions.source
        extents = (regions.sections(plane).extents["label"] for plane in image.plane_indices())
        values = np.unique(np.concatenate(list(extents))).tolist()
        names = {value: names.get(value, f"region {value}") for value in values}
    if not 0 < len(names) <= _MOST_COMPARTMENTS:
        raise ValueError(
            f"It has {len(names):,} compartments. Give from 1 to {_MOST_COMPARTMENTS:,} regions "
            "that the cells lie in."
        )
    return ClassMap(labels, None, image, Legend(names, {}))


def image_mm2(annotated: AnnotatedImage) -> float:
    """The area that was recorded and searched, of all that an image shows at one time, or NaN."""
    image, regions = annotated.image, annotated.regions
    area = math.prod(image.shape[-2:]) * image.pixel_area * _MM2_PER_UM2
    area *= searched_share(annotated.origin)
    if area > 0 and image.may_have_missing:
        area *= 1 - _missing_share(image)
    return area * _planes_at_a_time(image) / _depth(image, regions)


def locate(
    rows: Columns, found: ClassMap, regions: Regions, border_of: str | None = None
) -> Columns:
    """Each row's compartment and signed distance to one's border, and the areas of all."""
    image = found.image
    names = {value: str(name) for value, name in found.legend.names.items()}
    if "plane" not in rows:  # the row of an image without objects
        return _compartment_areas(rows, found, regions)
    places = np.column_stack([rows["centroid_row"], rows["centroid_column"]]).astype(float)
    zoom = np.divide(found.labels.shape[-2:], image.shape[-2:])
    values = np.zeros(len(places), np.int64)
    distances = np.full((len(DISTANCE_COLUMNS), len(places)), np.nan)
    wanted = [value for value, name in names.items() if name == border_of]
    numbers, planes = pd.factorize(rows["plane"])
    for number, name in enumerate(planes):
        plane = plane_index(name, image.shape)
        here = np.flatnonzero((numbers == number) & np.isfinite(places).all(axis=1))
        values[here] = _values_at(found.labels, plane, (places[here] + 0.5) * zoom)
        if wanted and len(border := _border(found.labels, plane, wanted)):
            signs = np.where(np.isin(values[here], wanted), -1, 1)
            distances[:, here] = signs * _distances(places[here], border / zoom - 0.5, image)
    columns = {"compartment": np.array([names.get(v, "") for v in values.tolist()], object)}
    columns |= dict(zip(DISTANCE_COLUMNS, distances, strict=True))
    return columns | _compartment_areas(rows, found, regions)


def _compartment_areas(rows: Columns, found: ClassMap, regions: Regions) -> Columns:
    """Every row gets all of them, so that a compartment without objects still counts."""
    areas = without_overlaps(pd.DataFrame({"file": "", "frame": 0} | found.area_rows()))
    areas["mm2"] = areas["area_um2"] * _MM2_PER_UM2 / _depth(found.image, regions)
    texts = {}
    for frame, part in areas.groupby("frame"):
        sums = part.groupby("class", sort=False)["mm2"].sum(min_count=1)
        known = {
            str(name): None if math.isnan(a) else float(f"{a:.6g}") for name, a in sums.items()
        }
        texts[frame] = json.dumps(known, ensure_ascii=False)
    frames = rows.get("frame", np.zeros(len(rows["note"]), int)).tolist()
    return {"compartments_mm2": np.array([texts[frame] for frame in frames], object)}


def _planes_at_a_time(image: Image) -> int:
    return math.prod(
        n for n, axis in zip(image.shape[:-2], image.axes, strict=False) if axis != "T"
    )


def _depth(image: Image, regions: Regions) -> int:
    """How many planes show one and the same area."""
    return math.prod(image.shape[axis] for axis in regions.spanned_axes)


@cached(WeakKeyDictionary(), key=lambda image: image, lock=Lock())  # every frame asks
def _missing_share(image: Image) -> float:
    # A coarser level may be whole where the finest lacks a chunk.
    alike = [level for level in image.coarser_levels if replace(image, data=level).may_have_missing]
    plane = (image.data, *alike)[-1][(0,) * len(image.shape[:-2])]
    if not is_lazy(plane):
        return float(np.broadcast_to(missing_pixels(plane), plane.shape)[0].mean())
    tiles = (plane[:1, *tile.box].compute() for tile in cut(plane.shape[1:], 0))
    return sum(int(np.sum(missing_pixels(tile))) for tile in tiles) / plane[0].size


def _paint(regions: Regions, image: Image) -> tuple[np.ndarray, dict[int, str]]:
    """Smaller outlines go on top, so that one inside another keeps its area."""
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
    """Reads each tile that has a place in it once."""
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
    """The middle of each pixel's side that has these values on one hand only."""
    points = []
    for tile in cut(labels.shape[-2:], 1):
        is_inside = np.isin(np.asarray(labels[*plane, *tile.window]), values)
        corner = np.array([span.start for span in tile.window])
        points.append(np.argwhere(is_inside[1:] != is_inside[:-1]) + corner + (1, 0.5))
        points.append(np.argwhere(is_inside[:, 1:] != is_inside[:, :-1]) + corner + (0.5, 1))
    return np.concatenate(points)


def _distances(places: np.ndarray, border: np.ndarray, image: Image) -> np.ndarray:
    """In pixels, and in µm."""
    from scipy.spatial import KDTree  # slow to import, and most commands do without

    pixels = KDTree(border).query(places)[0]
    if not image.pixel_area > 0:
        return np.array([pixels, pixels * np.nan])
    return np.array([pixels, KDTree(border * image.pixel_size).query(places * image.pixel_size)[0]])
