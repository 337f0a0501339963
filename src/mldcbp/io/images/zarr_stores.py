"""OME-Zarr images and plain zarr arrays."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.core.image import PixelSize
from mldcbp.io.images.pixel_sizes import from_lengths
from mldcbp.io.images.stored import NOTE_KEY, UNKNOWN, StoredImage, whole_pieces
from mldcbp.io.refusals import BadFileError, check_declared_size

_LETTERS = {"channel": "C", "time": "T", "position": "R"} | {a.lower(): a for a in "TRCZYX"}


def is_zarr_store(path: Path) -> bool:
    return any((path / marker).is_file() for marker in ("zarr.json", ".zarray", ".zgroup"))


def read_zarr(path: Path, *, lazy: bool) -> StoredImage:
    import zarr

    node = zarr.open(path.absolute(), mode="r")
    attributes = dict(node.attrs)
    if isinstance(node, zarr.Array):
        names = getattr(node.metadata, "dimension_names", None)
        axes = _letters(names or attributes.get("_ARRAY_DIMENSIONS", []), node.ndim)
        return StoredImage([_pixels(path, node, axes, lazy)], axes)

    ome = attributes.get("ome", attributes)  # version 0.5 nests what 0.4 keeps at the top
    if "multiscales" not in ome:
        return read_zarr(_only_member(path), lazy=lazy)
    pyramid = ome["multiscales"][0]
    arrays = [node[dataset["path"]] for dataset in pyramid["datasets"]]
    axes = _letters(pyramid.get("axes", "tczyx"), arrays[0].ndim)  # fixed before version 0.3
    levels = [_pixels(path, array, axes, lazy) for array in arrays]
    return StoredImage(levels, axes, _pixel_size(pyramid, axes), note=attributes.get(NOTE_KEY))


def _only_member(group: Path) -> Path:
    members = sorted(p for p in group.iterdir() if p.name != "OME" and is_zarr_store(p))
    if len(members) != 1:
        cure = f"Open one of them, such as {members[0]}." if members else "Export it again."
        raise BadFileError(
            f"{group} is a zarr group of {len(members)} members, not one image. {cure}"
        )
    return members[0]


def _letters(axes: Any, ndim: int) -> str:
    """Axes are given as names, or as mappings with a name and a type."""
    described = [axis if isinstance(axis, Mapping) else {"name": axis} for axis in axes]
    letters = "".join(
        _LETTERS.get(axis.get("type", "")) or _LETTERS.get(str(axis["name"]).lower(), UNKNOWN)
        for axis in described
    )
    if len(letters) == ndim and letters.count("Y") == letters.count("X") == 1:
        return letters
    return UNKNOWN * (ndim - 2) + "YX"


def _pixels(path: Path, array: Any, axes: str, lazy: bool) -> Any:
    if array.ndim < 2:
        raise BadFileError(f"{path} has the shape {array.shape}. An image needs rows and columns.")
    check_declared_size(path, array.shape, array.dtype, in_memory=not lazy)
    check_declared_size(path, array.chunks, array.dtype, in_memory=True)
    if not lazy:
        return array[...]
    import dask.array

    sides = zip(axes, array.chunks, strict=True)
    chunks = tuple(whole_pieces(side) if axis in "YX" else side for axis, side in sides)
    return dask.array.from_array(array, chunks=chunks, name=False)


def _pixel_size(pyramid: Mapping[str, Any], axes: str) -> PixelSize | None:
    scales = [
        step["scale"]
        for owner in (pyramid["datasets"][0], pyramid)
        for step in owner.get("coordinateTransformations") or []
        if "scale" in step
    ]
    if not scales:
        return None
    plane = [axes.index("Y"), axes.index("X")]
    units = [pyramid["axes"][axis].get("unit") for axis in plane]
    return from_lengths(np.prod(scales, axis=0)[plane], units)
