"""What a label file of ours says about itself, so that it comes back as it was written."""

import json
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from mldcbp.core.image import UNNAMED, Unitless
from mldcbp.core.messages import Refusal
from mldcbp.io.images.stored import NOTE_KEY, TILE, Calibration, StoredImage

#: ((*plane, rows, columns), pixels)
LabelTile = tuple[tuple[Any, ...], np.ndarray]


@dataclass(frozen=True)
class LabelHeader:
    shape: tuple[int, ...]
    dtype: np.dtype
    axes: str
    calibration: Calibration
    class_names: Mapping[int, str]
    #: Red, green and blue from 0 to 255, for each named class.
    colours: Mapping[int, tuple[int, int, int]]

    @property
    def seconds(self) -> float | None:
        """Give the time step, unless it has no unit. Only OME-Zarr can hold one without."""
        step = self.calibration.time_step
        return None if isinstance(step, Unitless) else step

    def note(self, order: Sequence[int]) -> dict[str, Any]:
        """Note what `restore` needs, for a file that keeps the plane axes in this order."""
        names = {str(int(value)): str(name) for value, name in self.class_names.items()}
        return {
            "axes": self.axes,
            "planes": self.shape[:-2],
            "order": list(order),
            "class_names": None if self.dtype.kind == "f" else names,
            **self.calibration._asdict(),
            "time_step": self.seconds,
        }


def restore(stored: StoredImage) -> tuple[StoredImage, dict[int, str] | None]:
    """Restore the image that was given to `write_labels`, and its class names."""
    note = stored.note or {}
    levels = stored.levels
    if order := note.get("order"):
        planes = [note["planes"][axis] for axis in order]
        levels = [level.reshape(*planes, *level.shape[-2:]) for level in levels]
        levels = [np.moveaxis(level, range(len(order)), order) for level in levels]
    size, names = note["pixel_size"], note["class_names"]
    z, y, x = note.get("origin", (0.0, 0.0, 0.0))
    size = size and (size[0], size[1])
    time_step = note.get("time_step") or stored.calibration.time_step
    calibration = Calibration(size, note.get("z_spacing"), (z, y, x), time_step)
    return (
        replace(stored, levels=levels, axes=note["axes"], calibration=calibration),
        names and {int(value): name for value, name in names.items()},
    )


_STRIP_ROWS = 64
_CLASSIC_TIFF_BYTES = 2**32 - 2**26
_HYPERSTACK = "TZC"


def write_tiff(
    path: Path, tiles: Iterator[LabelTile], header: LabelHeader, *, ome: bool = False
) -> None:
    planes = header.axes[:-2]
    height = header.shape[-2]
    order = list(range(len(planes)))
    if ome:
        tags = _as_ome(header, order)
    elif set(planes) <= set(_HYPERSTACK):
        order.sort(key=lambda axis: _HYPERSTACK.index(planes[axis]))
        tags = _as_hyperstack(header, order)
    else:  # ImageJ has no such axis, and would be told that it is depth or time
        tags = _as_plain_stack(header, order)

    palette = _palette(header)
    # Strips, because ImageJ opens no tiled TIFF. Nor one with two, whose lengths share a field.
    rows = height if height <= 2 * _STRIP_ROWS else _STRIP_ROWS
    strips: Iterable[tuple[list[int], bytes]] = (
        ([plane[axis] for axis in order], zlib.compress(strip.data, level=3))
        for plane, strip in _strips(tiles, header, rows)
    )
    if order != sorted(order):
        strips = sorted(strips, key=lambda strip: strip[0])
    tifffile.imwrite(
        path,
        (content for _, content in strips),
        shape=(*(header.shape[axis] for axis in order), *header.shape[-2:]),
        dtype=header.dtype,
        bigtiff=math.prod(header.shape) * header.dtype.itemsize > _CLASSIC_TIFF_BYTES,
        photometric="minisblack" if palette is None else "palette",
        colormap=palette,
        # Without these two, a stack one pixel wide is taken for one page.
        planarconfig="contig",
        extrasamples=(),
        compression="zlib",
        rowsperstrip=rows,
        **tags,
    )
    next(tiles, None)  # tifffile stops at the last strip; tiles beyond it are an error


def _palette(header: LabelHeader) -> np.ndarray | None:
    """Make a palette, without which the values 1 and 2 of 255 look black."""
    if not header.colours or header.dtype != np.uint8:
        return None
    palette = np.zeros((3, 256), np.uint16)
    for value in set(header.colours) & set(range(256)):
        palette[:, value] = np.multiply(header.colours[value], 257)
    return palette


def _as_ome(header: LabelHeader, order: list[int]) -> dict[str, Any]:
    if not set(header.axes[:-2]) <= set(_HYPERSTACK) or header.dtype.itemsize > 4:
        raise Refusal(
            f"OME-TIFF cannot hold {header.dtype} labels with the axes {header.axes}. End the "
            "name in .tif alone, or in .zarr."
        )
    size, spacing, _, _ = header.calibration
    steps = dict(zip(("PhysicalSizeY", "PhysicalSizeX"), size or (), strict=False))
    steps |= {"PhysicalSizeZ": spacing or 0, "TimeIncrement": header.seconds or 0}
    note = f"{NOTE_KEY}={json.dumps(header.note(order))}"
    given = {name: step for name, step in steps.items() if step}
    return {"ome": True, "metadata": {"axes": header.axes, "Description": note, **given}}


def _as_hyperstack(header: LabelHeader, order: list[int]) -> dict[str, Any]:
    size, spacing, origin, _ = header.calibration
    # The description is lines of key=value.
    fields: dict[str, Any] = {NOTE_KEY: json.dumps(header.note(order)).replace("=", r"\u003d")}
    if header.seconds:
        fields["finterval"] = header.seconds
    if header.colours and header.dtype != np.uint8:
        fields |= {"min": 0, "max": max(header.colours)}
    if size:
        fields |= {"unit": "micron"} | ({"spacing": spacing} if spacing else {})
        for axis, start, step in zip("zyx", origin, (spacing, *size), strict=True):
            if start and step:
                fields[f"{axis}origin"] = -start / step
    lengths = dict(zip(header.axes, header.shape, strict=True))
    shape = [lengths.get(axis, 1) for axis in "TZCYXS"]
    # Not with imagej=True, which turns away the 32-bit integers that ImageJ reads well.
    return {
        "description": tifffile.imagej_description(shape, axes="TZCYXS", **fields),
        "metadata": None,
        "resolution": size and (1 / size[1], 1 / size[0]),
        "resolutionunit": "none",
    }


def _as_plain_stack(header: LabelHeader, order: list[int]) -> dict[str, Any]:
    size = header.calibration.pixel_size
    return {
        "metadata": {"axes": header.axes, NOTE_KEY: header.note(order)},
        "resolution": size and (1e4 / size[1], 1e4 / size[0]),
        "resolutionunit": size and "centimeter",
    }


def _strips(
    tiles: Iterator[LabelTile], header: LabelHeader, strip_rows: int
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield each strip, and the plane that it is part of."""
    height, width = header.shape[-2:]
    left_over = np.empty((0, width), header.dtype)
    for (*plane, rows, columns), pixels in tiles:
        if columns.start == 0:
            band = np.pad(left_over, ((0, len(pixels)), (0, 0)))
        band[len(left_over) :, columns] = pixels
        if columns.stop == width:
            ready = len(band) if rows.stop == height else len(band) - len(band) % strip_rows
            yield from (
                (plane, band[row : row + strip_rows]) for row in range(0, ready, strip_rows)
            )
            left_over = band[ready:].copy()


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
    """Merge axes into those that OME-Zarr allows: time, one of any other kind, and depth."""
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
    with_unit = {name for name, step in steps.items() if step and not isinstance(step, Unitless)}
    axes = [
        {"name": letter.lower(), "type": _AXIS_TYPES.get(letter, "other")}
        | ({"unit": "second" if letter == "T" else "micrometer"} if letter in with_unit else {})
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
