"""GeoJSON as QuPath writes and reads it."""

import gzip
import json
import math
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from mldcbp.core.atomic import PathLike, replacing
from mldcbp.core.image import Image
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import Outline
from mldcbp.io.refusals import BadFileError, open_member
from mldcbp.io.rois.coordinates import from_xy, plane_at, to_xy

_MOST_BYTES = 256 * 2**20
_GREY = 128, 128, 128
_WITHOUT_AREA = {"Point", "MultiPoint", "LineString", "MultiLineString"}
# QuPath's z and t cannot say "every plane", nor name a position, so we note the index too.
_PLANE_PROPERTY = "mldcbpPlane"
# Before version 0.3, QuPath gave an object's type as its id.
_OLD_TYPES = {f"Path{kind.title()}Object": kind for kind in ("annotation", "detection", "cell")}


def is_zipped_export(archive: zipfile.ZipFile) -> bool:
    """Say whether a zip holds one GeoJSON file, as QuPath writes it."""
    names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
    return names == archive.namelist()[:1] and "".join(names).lower().endswith("json")


def read_geojson(path: Path, axes: Mapping[str, int]) -> list[Outline]:
    if len(content := _unpacked(path)) > _MOST_BYTES:
        raise BadFileError(
            f"{path} holds more than {_MOST_BYTES >> 20} MiB. Export it without measurements, or "
            "save the regions as a label image."
        )
    outlines = []
    for feature in _features(json.loads(content)):
        geometry = feature["geometry"] or {}
        properties = feature.get("properties") or {}
        if properties.get("isMissing"):  # an empty place of a tissue microarray
            continue
        name = str(properties.get("name") or "")
        rings = [from_xy(ring) for ring in _rings(geometry) if len(ring)]
        position = _position(geometry, properties, axes)
        plane = plane_at(position, axes, f"The region {name!r} in {path}")
        nucleus = [from_xy(ring) for ring in _rings(feature.get("nucleusGeometry") or {})]
        class_name = _class_name(properties.get("classification"))
        identity = str(feature.get("id") or "")
        kind = str(properties.get("objectType") or properties.get("object_type") or "")
        if identity in _OLD_TYPES:
            kind = _OLD_TYPES[identity]
            identity = ""
        outlines.append(Outline(rings, plane, name, class_name, nucleus, kind, identity))
    return outlines


def write_geojson(
    outlines: Iterable[Outline],
    path: PathLike,
    *,
    colours: Mapping[str, tuple[int, int, int]] | None = None,
    measurements: Sequence[Mapping[str, float]] | None = None,
    like: Image | None = None,
    overwrite: bool = False,
) -> None:
    """Write outlines for QuPath, by default as annotations. Those without an area are left out.

    `colours` are 0 to 255, by class name; a class without one is grey.
    `measurements` has one mapping per outline. `like` is their image.
    """
    with replacing(path, overwrite=overwrite) as draft, draft.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        separator = "\n"
        for index, outline in enumerate(outlines):
            if geometry := _geometry(outline, like):
                values = measurements[index] if measurements else {}
                properties = _properties(outline, colours or {}, values)
                feature = {"type": "Feature", "geometry": geometry, "properties": properties}
                if outline.id:
                    feature["id"] = outline.id
                if nucleus := _geometry(outline.nucleus_outline, like):
                    feature["nucleusGeometry"] = nucleus
                file.write(separator + json.dumps(feature, allow_nan=False))
                separator = ",\n"
        file.write("\n]}\n")


def _unpacked(path: Path) -> bytes:
    """Unpack no more of the text than shows that it is too long."""
    suffix = path.suffix.lower()
    if suffix != ".zip":
        with gzip.open(path) if suffix == ".gz" else path.open("rb") as file:
            return file.read(_MOST_BYTES + 1)
    with zipfile.ZipFile(path) as archive, open_member(archive, archive.infolist()[0]) as member:
        return member.read(_MOST_BYTES + 1)


def _features(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, list):
        for item in node:
            yield from _features(item)
    elif "features" in node:
        yield from _features(node["features"])
    elif "geometry" in node:
        yield node
        yield from _features((node.get("properties") or {}).get("childObjects", []))
    elif "coordinates" in node or "geometries" in node:
        yield {"geometry": node}
    else:
        raise Refusal("it has neither features nor a geometry")


def _rings(geometry: Mapping[str, Any]) -> list[Any]:
    kind = geometry.get("type")
    if kind == "Polygon":
        return geometry["coordinates"]
    if kind == "MultiPolygon":
        return [ring for polygon in geometry["coordinates"] for ring in polygon]
    if kind == "GeometryCollection":
        return [ring for part in geometry["geometries"] for ring in _rings(part)]
    if geometry and kind not in _WITHOUT_AREA:
        raise Refusal(f"it has a geometry of the unknown type {kind!r}")
    return []


def _class_name(classification: Any) -> str:
    """Read a class's full name, such as "Tumor: Positive"."""
    if not isinstance(classification, Mapping):
        return str(classification or "")
    name = ": ".join(classification.get("names", [])) or str(classification.get("name") or "")
    parent = _class_name(classification.get("parentClass"))  # before QuPath 0.4
    return f"{parent}: {name}" if parent and not name.startswith(f"{parent}:") else name


def _position(
    geometry: Mapping[str, Any], properties: Mapping[str, Any], axes: Mapping[str, int]
) -> dict[str, int]:
    noted = properties.get(_PLANE_PROPERTY)
    if noted is not None and len(noted) in {0, len(axes)}:
        return {axis: int(n) for axis, n in zip(axes, noted, strict=False) if n is not None}
    plane = geometry.get("plane") or {}  # QuPath leaves it out for the first plane
    return {"Z": int(plane.get("z", 0)), "T": int(plane.get("t", 0))}


def _geometry(outline: Outline, like: Image | None) -> dict[str, Any] | None:
    area = valid_polygons([to_xy(ring) for ring in outline.rings])
    if area.is_empty:
        return None
    geometry = json.loads(shapely.to_geojson(area))
    if outline.plane:
        geometry["plane"] = _qupath_plane(outline.plane, like)
    return geometry


def _qupath_plane(plane: Sequence[int | None], like: Image | None) -> dict[str, int]:
    """Give a plane as QuPath's z and t. Other axes, such as stage positions, continue along z."""
    axes = (like.axes[:-2] if like else "TZ")[-len(plane) :]
    lengths = like.shape[:-2] if like else (1, 1)
    place = {"c": -1, "z": 0, "t": 0}
    for letter, index, length in zip(axes, plane[-len(axes) :], lengths[-len(axes) :], strict=True):
        axis = "t" if letter == "T" else "z"
        place[axis] = place[axis] * length + int(index or 0)
    return place


def _properties(
    outline: Outline, colours: Mapping[str, Sequence[int]], measurements: Mapping[str, float]
) -> dict[str, Any]:
    properties: dict[str, Any] = {
        "objectType": outline.object_type or "annotation",
        _PLANE_PROPERTY: [None if index is None else int(index) for index in outline.plane],
    }
    if outline.name:
        properties["name"] = outline.name
    if outline.class_name:
        colour = colours.get(outline.class_name, _GREY)  # QuPath insists on one
        properties["classification"] = {"name": outline.class_name, "color": list(map(int, colour))}
    if finite := {name: float(n) for name, n in measurements.items() if math.isfinite(n)}:
        properties["measurements"] = finite
    return properties


# QuPath rounds the vertices that it reads to this many pixels.
_QUPATH_GRID = 0.01


def valid_polygons(rings: Sequence[np.ndarray]) -> Any:
    """Make a shapely geometry of what the (x, y) rings enclose an odd number of times."""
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
    """Count the edges to the left of each point. Only edges level with it are looked at."""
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
