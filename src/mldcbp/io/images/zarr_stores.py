"""OME-Zarr images, plates and labels, and plain zarr arrays."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.core.image import UNNAMED
from mldcbp.io.images.calibration import Calibration, calibrate, micrometres, seconds
from mldcbp.io.images.series import choose_series
from mldcbp.io.images.stored import NOTE_KEY, StoredImage, whole_pieces
from mldcbp.io.refusals import BadFileError, check_declared_size

_LETTERS = {"channel": "C", "time": "T", "position": "R"} | {a.lower(): a for a in "TRCZYX"}
_NO_IMAGES = {"OME", "labels", "tables"}


def is_zarr_store(path: Path) -> bool:
    markers = "zarr.json", ".zarray", ".zgroup"
    return path.is_dir() and any((path / marker).is_file() for marker in markers)


def list_series(path: Path) -> list[str]:
    """The paths of a group's images within it, such as "A/1/0" in a plate."""
    members = [member.relative_to(path).as_posix() for member in _images_under(path)]
    return members if len(members) > 1 else [""]


def list_labels(path: Path, series: str) -> list[Path]:
    folder = _image_folder(path, series) / "labels"
    return list(_images_under(folder)) if is_zarr_store(folder) else []


def read(path: Path, series: str, *, lazy: bool | None) -> StoredImage:
    path = _image_folder(path, series)
    node, ome = _open(path)
    if "multiscales" not in ome:
        names = getattr(node.metadata, "dimension_names", None)
        axes = _letters(names or ome.get("_ARRAY_DIMENSIONS", []), node.ndim)
        return StoredImage([_pixels(path, node, axes, lazy)], axes)

    pyramid = ome["multiscales"][0]
    arrays = [node[dataset["path"]] for dataset in pyramid["datasets"]]
    described, transforms = _coordinates(pyramid)
    axes = _letters(described, arrays[0].ndim)
    return StoredImage(
        [_pixels(path, array, axes, lazy) for array in arrays],
        axes,
        _calibration(described, transforms, axes),
        tuple(channel.get("label") or "" for channel in ome.get("omero", {}).get("channels", [])),
        is_labels="image-label" in ome or path.parent.name == "labels",
        note=node.attrs.get(NOTE_KEY),
    )


def _open(path: Path) -> tuple[Any, dict[str, Any]]:
    import zarr

    node = zarr.open(path.absolute(), mode="r")
    attributes = dict(node.attrs)
    return node, attributes.get("ome", attributes)  # version 0.5 nests what 0.4 keeps at the top


def _images_under(path: Path) -> Iterator[Path]:
    node, ome = _open(path)
    if "multiscales" in ome or hasattr(node, "shape"):
        yield path
        return
    # By length first, so that well 2 comes before well 10.
    for member in sorted(path.iterdir(), key=lambda p: (len(p.name), p.name)):
        if member.name not in _NO_IMAGES and is_zarr_store(member):
            yield from _images_under(member)


def _image_folder(path: Path, series: str) -> Path:
    # Without a walk if possible, which would be repeated for each of a plate's fields.
    start = path / series if is_zarr_store(path / series) else path
    members = list(_images_under(start))
    if len(members) == 1 and start == path / series:
        return members[0]
    names = [member.relative_to(path).as_posix() for member in members]
    return members[choose_series(path, names, series)]


def _coordinates(pyramid: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
    """The axes, and the steps that take the finest level's indices to their units."""
    steps = pyramid["datasets"][0].get("coordinateTransformations") or []
    if "coordinateSystems" not in pyramid:
        axes = pyramid.get("axes", "tczyx")  # fixed before version 0.3
        return list(axes), steps + (pyramid.get("coordinateTransformations") or [])
    # In version 0.6 the step names the system that it leads to.
    systems = {system["name"]: system["axes"] for system in pyramid["coordinateSystems"]}
    output = steps[0].get("output")
    name = output.get("name") if isinstance(output, Mapping) else output
    axes = systems.get(name, next(iter(systems.values())))
    return axes, [part for step in steps for part in step.get("transformations", [step])]


def _letters(axes: Any, ndim: int) -> str:
    """Axes are given as names, or as mappings with a name and a type."""
    described = [axis if isinstance(axis, Mapping) else {"name": axis} for axis in axes]
    letters = "".join(
        _LETTERS.get(axis.get("type", "")) or _LETTERS.get(str(axis["name"]).lower(), UNNAMED)
        for axis in described
    )
    if len(letters) == ndim and letters.count("Y") == letters.count("X") == 1:
        return letters
    return UNNAMED * (ndim - 2) + "YX"


def _calibration(described: list[Any], transforms: list[Any], axes: str) -> Calibration:
    if not transforms or len(described) != len(axes):
        return Calibration()
    scale, offset = np.ones(len(axes)), np.zeros(len(axes))
    for step in transforms:
        factor = step.get("scale", 1)
        scale, offset = scale * factor, offset * factor + step.get("translation", 0)
    units = [axis.get("unit") if isinstance(axis, Mapping) else None for axis in described]
    steps, origin = (
        [micrometres(values[n], units[n]) if n >= 0 else 0 for n in map(axes.find, "ZYX")]
        for values in (scale, offset)
    )
    time_step = seconds(scale[axes.index("T")], units[axes.index("T")]) if "T" in axes else None
    return calibrate(steps, origin)._replace(time_step=time_step)


def _pixels(path: Path, array: Any, axes: str, lazy: bool | None) -> Any:
    if array.ndim < 2:
        raise BadFileError(f"{path} has the shape {array.shape}. An image needs rows and columns.")
    check_declared_size(path, array.shape, array.dtype, in_memory=lazy is False)
    check_declared_size(path, array.chunks, array.dtype, in_memory=True)
    if lazy is False:
        return array[...]
    import dask.array

    sides = zip(axes, array.chunks, strict=True)
    chunks = tuple(whole_pieces(side) if axis in "YX" else side for axis, side in sides)
    return dask.array.from_array(array, chunks=chunks, name=False)
