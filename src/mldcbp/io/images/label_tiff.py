"""Label images as TIFF files that ImageJ opens, or as OME-TIFF."""

import json
import math
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from mldcbp.io.images.label_header import LabelHeader, LabelTile
from mldcbp.io.images.stored import NOTE_KEY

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
    """Without one, the values 1 and 2 of 255 look black."""
    if not header.colours or header.dtype != np.uint8:
        return None
    palette = np.zeros((3, 256), np.uint16)
    for value in set(header.colours) & set(range(256)):
        palette[:, value] = np.multiply(header.colours[value], 257)
    return palette


def _as_ome(header: LabelHeader, order: list[int]) -> dict[str, Any]:
    if not set(header.axes[:-2]) <= set(_HYPERSTACK) or header.dtype.itemsize > 4:
        raise ValueError(
            f"OME-TIFF cannot hold {header.dtype} labels with the axes {header.axes}. End the "
            "name in .tif alone, or in .zarr."
        )
    size, spacing, _, time_step = header.calibration
    steps = dict(zip(("PhysicalSizeY", "PhysicalSizeX"), size or (), strict=False))
    steps |= {"PhysicalSizeZ": spacing or 0, "TimeIncrement": time_step or 0}
    note = f"{NOTE_KEY}={json.dumps(header.note(order))}"
    given = {name: step for name, step in steps.items() if step}
    return {"ome": True, "metadata": {"axes": header.axes, "Description": note, **given}}


def _as_hyperstack(header: LabelHeader, order: list[int]) -> dict[str, Any]:
    size, spacing, origin, time_step = header.calibration
    # The description is lines of key=value.
    fields: dict[str, Any] = {NOTE_KEY: json.dumps(header.note(order)).replace("=", r"\u003d")}
    if time_step:
        fields["finterval"] = time_step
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
    """Each strip, and the plane that it is part of."""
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
