"""Saving a map as a label image, or as polygons for QuPath."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import shapely

from mldcbp.classifier.pixels.class_map import ClassMap
from mldcbp.core.atomic import PathLike
from mldcbp.core.look import to_rgb
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import Box, Outline
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.resampling import resample_labels_box
from mldcbp.core.tiles import cut
from mldcbp.io.images.writing import write_label_tiles
from mldcbp.io.rois.geojson import write_geojson


def map_format(path: PathLike) -> str:
    """Return the suffix in lower case, or refuse it if a map cannot be saved under it."""
    if (suffix := Path(path).suffix.lower()) not in {".tif", ".tiff", ".zarr", ".geojson"}:
        raise Refusal(f"A map cannot be saved as {path}. End it in .geojson, .tif or .zarr.")
    return suffix


def probability_path(path: Path, name: Any) -> Path:
    """Say where one class's probability goes, beside the map at `path`."""
    return beside_map(path, f"probability_{quote(str(name), safe=' +,()')}")


def beside_map(path: Path, ending: str) -> Path:
    """Name the file of an image that goes with the map at `path`."""
    suffix = ".tif" if map_format(path) == ".geojson" else path.suffix
    inner = Path(path.stem).suffix if path.stem.lower().endswith(".ome") else ""
    return path.with_name(f"{path.stem.removesuffix(inner)}_{ending}{inner}{suffix}")


def write_map(
    class_map: ClassMap,
    path: PathLike,
    *,
    confidence: bool = False,
    probability: Any = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> None:
    """Save a map on the grid of its image.

    Parameters
    ----------
    class_map : ClassMap
    path : str or Path
        Ending in .tif or .zarr for a label image, or in .geojson for QuPath annotations.
    confidence : bool
        Save the confidence instead of the classes, as a .tif or a .zarr.
    probability : class, optional
        Likewise, save the probability of this class.
    overwrite : bool
    progress : callable, optional
        Called with (done, total). It may raise to stop the work, which leaves no file.

    Examples
    --------
    >>> write_map(model.mapper(image).whole(), "map.geojson")  # doctest: +SKIP
    """
    image = class_map.image
    names, colours, _ = class_map.legend
    of_classes = not confidence and probability is None
    if map_format(path) == ".geojson" and of_classes:
        write_geojson(
            map_outlines(class_map, progress),
            path,
            colours={str(name): to_rgb(colours[value]) for value, name in names.items()},
            like=image,
            overwrite=overwrite,
        )
        return
    array = class_map.confidence if confidence else class_map.labels
    if probability is not None:
        array = dict(zip(names.values(), class_map.probabilities, strict=False)).get(probability)
    if array is None:
        what = "its confidence" if confidence else f"a probability of {probability!r}"
        raise Refusal(f"This map was made without {what}. Make it again, with that.")
    shape = image.shape[-2:]
    places = [(plane, tile.box) for plane in image.plane_indices() for tile in cut(shape, 0)]
    jobs = ((array, shape, box, plane) for plane, box in places)
    tiles = run_jobs(resample_labels_box, jobs, len(places), progress)
    write_label_tiles(
        (((*plane, *box), tile) for tile, (plane, box) in zip(tiles, places, strict=True)),
        path,
        like=image,
        dtype=array.dtype,
        class_names={value: str(name) for value, name in names.items() if of_classes},
        colours=colours,
        overwrite=overwrite,
    )


# In working pixels: enough to straighten the stairs of the pixels' edges.
_TOLERANCE = 1.5


def map_outlines(class_map: ClassMap, progress: Progress | None = None) -> Iterator[Outline]:
    """Trace an outline, in the image's own pixels, for each connected patch of each class."""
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
    """Trace each patch of a tile: its value, its polygon, and whether it reaches the rim.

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
    """Find the (n, 2, 2) ends of the borders along rows, cut wherever another border meets."""
    level = padded[1:] != padded[:-1]
    upright = padded[:, 1:] != padded[:, :-1]
    is_node = upright[1:] | upright[:-1]
    starts, ends = (np.argwhere(is_node & side) for side in (level[:, 1:], level[:, :-1]))
    return np.stack([starts, ends], axis=1)
