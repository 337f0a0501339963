"""GeoJSON as QuPath writes and reads it."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.core.atomic import PathLike, replacing
from mldcbp.core.image import PlaneIndex
from mldcbp.core.outlines import Outline
from mldcbp.io.refusals import BadFileError
from mldcbp.io.regions.coordinates import from_xy, planes_at, to_xy
from mldcbp.io.regions.polygons import nest

_MOST_BYTES = 256 * 2**20
_WITHOUT_AREA = {"Point", "MultiPoint", "LineString", "MultiLineString"}
# QuPath's z and t cannot say "every plane", nor name a position, so we note the index too.
_PLANE_PROPERTY = "mldcbpPlane"


def read_geojson(path: Path, axes: Mapping[str, int]) -> list[Outline]:
    if path.stat().st_size > _MOST_BYTES:
        raise BadFileError(
            f"{path} is larger than {_MOST_BYTES >> 20} MiB. Export it without measurements, or "
            "save the regions as a label image."
        )
    outlines = []
    for feature in _features(json.loads(path.read_bytes())):
        geometry, properties = feature["geometry"] or {}, feature.get("properties") or {}
        name = str(properties.get("name") or "")
        rings = [from_xy(ring) for ring in _rings(geometry) if len(ring)]
        position = _position(geometry, properties, axes)
        for plane in planes_at(position, axes, f"The region {name!r} in {path}"):
            outlines.append(Outline(rings, plane, name, _class_name(properties)))
    return outlines


def write_geojson(
    outlines: Iterable[Outline],
    path: PathLike,
    *,
    colours: Mapping[str, tuple[int, int, int]] | None = None,
    measurements: Sequence[Mapping[str, float]] | None = None,
    axes: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write outlines as QuPath annotations. Those without an area are left out.

    `colours` are 0 to 255, by class name. `measurements` has one mapping per outline. `axes` are
    the image's, such as "TYX"; without them a plane index is taken as (z,) or (t, z).
    """
    outlines = list(outlines)
    if measurements is not None and len(measurements) != len(outlines):
        raise ValueError(
            f"{path} was not written: there are {len(outlines)} outlines and "
            f"{len(measurements)} sets of measurements. Give one set for each."
        )
    with replacing(path, overwrite=overwrite) as draft, draft.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        separator = "\n"
        for index, outline in enumerate(outlines):
            if geometry := _geometry(outline, axes):
                values = measurements[index] if measurements else {}
                properties = _properties(outline, colours or {}, values)
                feature = {"type": "Feature", "geometry": geometry, "properties": properties}
                file.write(separator + json.dumps(feature, allow_nan=False))
                separator = ",\n"
        file.write("\n]}\n")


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
        raise ValueError("it has neither features nor a geometry")


def _rings(geometry: Mapping[str, Any]) -> list[Any]:
    kind = geometry.get("type")
    if kind == "Polygon":
        return geometry["coordinates"]
    if kind == "MultiPolygon":
        return [ring for polygon in geometry["coordinates"] for ring in polygon]
    if kind == "GeometryCollection":
        return [ring for part in geometry["geometries"] for ring in _rings(part)]
    if geometry and kind not in _WITHOUT_AREA:
        raise ValueError(f"it has a geometry of the unknown type {kind!r}")
    return []


def _class_name(properties: Mapping[str, Any]) -> str:
    classification = properties.get("classification") or ""
    if not isinstance(classification, Mapping):
        return str(classification)
    return ": ".join(classification.get("names", [])) or str(classification.get("name") or "")


def _position(
    geometry: Mapping[str, Any], properties: Mapping[str, Any], axes: Mapping[str, int]
) -> dict[str, int]:
    noted = properties.get(_PLANE_PROPERTY)
    if noted is not None and len(noted) in {0, len(axes)}:
        return dict(zip(axes, map(int, noted), strict=False))
    plane = geometry.get("plane") or {}  # QuPath leaves it out for the first plane
    return {"Z": int(plane.get("z", 0)), "T": int(plane.get("t", 0))}


def _geometry(outline: Outline, axes: str | None) -> dict[str, Any] | None:
    if not all(np.isfinite(ring).all() for ring in outline.rings):
        raise ValueError(f"The region {outline.name!r} has a vertex that is not a number.")
    polygons = [[to_xy(ring).tolist() for ring in polygon] for polygon in nest(outline.rings)]
    if not polygons:
        return None
    geometry: dict[str, Any] = {"type": "MultiPolygon", "coordinates": polygons}
    if len(polygons) == 1:
        geometry = {"type": "Polygon", "coordinates": polygons[0]}
    if outline.plane:
        geometry["plane"] = _qupath_plane(outline.plane, axes)
    return geometry


def _qupath_plane(plane: PlaneIndex, axes: str | None) -> dict[str, int]:
    letters = [axis for axis in (axes or "TZ").upper() if axis not in "CSYX"]
    position = dict(zip(reversed(letters), map(int, reversed(plane)), strict=False))
    return {"c": -1, "z": position.get("Z", 0), "t": position.get("T", 0)}


def _properties(
    outline: Outline, colours: Mapping[str, Sequence[int]], measurements: Mapping[str, float]
) -> dict[str, Any]:
    properties: dict[str, Any] = {
        "objectType": "annotation",
        _PLANE_PROPERTY: [int(index) for index in outline.plane],
    }
    if outline.name:
        properties["name"] = outline.name
    if outline.class_name:
        properties["classification"] = {"name": outline.class_name}
        if outline.class_name in colours:
            properties["classification"]["color"] = [int(n) for n in colours[outline.class_name]]
    if finite := {name: float(n) for name, n in measurements.items() if math.isfinite(n)}:
        properties["measurements"] = finite
    return properties
