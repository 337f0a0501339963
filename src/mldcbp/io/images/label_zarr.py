"""Label images as OME-Zarr, with a pyramid."""

import math
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.core.image import UNNAMED
from mldcbp.io.images.label_header import LabelHeader, LabelTile
from mldcbp.io.images.stored import NOTE_KEY, TILE

_AXIS_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
# napari sorts the levels by name, and would put "10" before "2".
_MOST_LEVELS = 10


def write_zarr(path: Path, tiles: Iterator[LabelTile], header: LabelHeader) -> None:
    import zarr

    # Version 0.4 of OME-Zarr, which more programs read than its successors.
    group = zarr.open_group(path, mode="w", zarr_format=2)
    merged = _merged_axes(header.axes[:-2])
    lengths = [[header.shape[axis] for axis in axes] for axes in merged]

    def place(index: tuple[Any, ...]) -> tuple[Any, ...]:
        plane = [[index[axis] for axis in axes] for axes in merged]
        return *map(int, map(np.ravel_multi_index, plane, lengths)), *index[-2:]

    tiles = ((place(index), pixels) for index, pixels in tiles)
    shape = (*map(math.prod, lengths), *header.shape[-2:])
    for level in range(_MOST_LEVELS):
        array = group.create_array(
            str(level),
            shape=shape,
            dtype=header.dtype,
            chunks=(*[1] * (len(shape) - 2), *(min(TILE, side) for side in shape[-2:])),
            chunk_key_encoding={"name": "v2", "separator": "/"},
        )
        for index, pixels in tiles:
            array[index] = pixels
        if max(shape[-2:]) <= TILE:
            break
        shape = (*shape[:-2], *(math.ceil(side / 2) for side in shape[-2:]))
        tiles = _every_other_pixel(array)
    group.attrs.update(_attributes(header, merged, levels=level + 1))


def _merged_axes(planes: str) -> list[list[int]]:
    """OME-Zarr allows time, then one axis of any other kind, then depth."""
    kinds = [{"T": 0, "Z": 2}.get(letter, 1) for letter in planes]
    return [
        [n for n, axis_kind in enumerate(kinds) if axis_kind == kind] for kind in sorted(set(kinds))
    ]


def _every_other_pixel(finer: Any) -> Iterator[LabelTile]:
    corners = (range(0, side, 2 * TILE) for side in finer.shape[-2:])
    for *plane, y, x in product(*map(range, finer.shape[:-2]), *corners):
        pixels = finer[*plane, y : y + 2 * TILE, x : x + 2 * TILE][::2, ::2]
        yield (*plane, slice(y // 2, y // 2 + TILE), slice(x // 2, x // 2 + TILE)), pixels


def _attributes(header: LabelHeader, merged: list[list[int]], levels: int) -> dict[str, Any]:
    letters = [header.axes[axes[0]] if len(axes) == 1 else UNNAMED for axes in merged] + ["Y", "X"]
    size, spacing, origin, time_step = header.calibration
    steps = dict(zip("TZYX", (time_step, spacing, *(size or (None, None))), strict=True))
    starts = dict(zip("ZYX", origin, strict=True))
    axes = [
        {"name": letter.lower(), "type": _AXIS_TYPES.get(letter, "other")}
        | ({"unit": "second" if letter == "T" else "micrometer"} if steps.get(letter) else {})
        for letter in letters
    ]

    def dataset(level: int) -> dict[str, Any]:
        scale = [(steps.get(a) or 1.0) * (2**level if a in "YX" else 1) for a in letters]
        transforms = [{"type": "scale", "scale": scale}]
        if any(origin):  # every level begins with the same pixel
            offset = [starts.get(letter, 0.0) for letter in letters]
            transforms.append({"type": "translation", "translation": offset})
        return {"path": str(level), "coordinateTransformations": transforms}

    datasets = [dataset(level) for level in range(levels)]
    pyramid = {"version": "0.4", "type": "nearest", "axes": axes, "datasets": datasets}
    order = [axis for axes in merged for axis in axes]
    attributes = {"multiscales": [pyramid], NOTE_KEY: header.note(order)}
    if header.dtype.kind != "f":
        names = [{"label-value": int(n), "class": str(c)} for n, c in header.class_names.items()]
        colours = [{"label-value": int(n), "rgba": [*c, 255]} for n, c in header.colours.items()]
        given = {"properties": names, "colors": colours}
        attributes["image-label"] = {"version": "0.4"} | {k: v for k, v in given.items() if v}
    return attributes
