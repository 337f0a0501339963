"""Writing label images and confidence maps, a tile at a time."""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import DTypeLike

from mldcbp.core.atomic import PathLike, replacing
from mldcbp.core.image import PixelSize, as_array, check_pixel_size, is_lazy
from mldcbp.io.images.axes import check_axes
from mldcbp.io.images.stored import NOTE_KEY, TILE

#: ((*plane, rows, columns), pixels)
LabelTile = tuple[tuple[Any, ...], np.ndarray]

_DEFAULT_AXES = {2: "YX", 3: "ZYX", 4: "TZYX", 5: "TRZYX"}
_OME_AXIS_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
_STRIP_ROWS = 64
_CLASSIC_TIFF_BYTES = 2**32 - 2**26
# napari sorts the levels by name, and would put "10" before "2".
_MOST_LEVELS = 10


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    dtype: np.dtype
    axes: str
    pixel_size: PixelSize | None
    class_names: Mapping[int, str]

    @property
    def note(self) -> dict[str, Any]:
        """What `read_image` needs to give back exactly what was written."""
        names = {str(int(value)): str(name) for value, name in self.class_names.items()}
        return {
            "axes": self.axes,
            "pixel_size": self.pixel_size,
            "class_names": None if self.dtype.kind == "f" else names,
        }


def write_labels(
    array: Any,
    path: PathLike,
    *,
    pixel_size: float | Sequence[float] | None = None,
    class_names: Mapping[int, str] | None = None,
    axes: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write an integer or float32 array, numpy or dask, as TIFF or as OME-Zarr.

    `pixel_size` is in micrometres. `axes` names the axes, and defaults to "ZYX" or "TZYX".
    """
    array = as_array(array)
    write_label_tiles(
        _cut(array),
        path,
        shape=array.shape,
        dtype=array.dtype,
        pixel_size=pixel_size,
        class_names=class_names,
        axes=axes,
        overwrite=overwrite,
    )


def write_label_tiles(
    tiles: Iterable[LabelTile],
    path: PathLike,
    *,
    shape: Sequence[int],
    dtype: DTypeLike,
    pixel_size: float | Sequence[float] | None = None,
    class_names: Mapping[int, str] | None = None,
    axes: str | None = None,
    overwrite: bool = False,
) -> None:
    """Like `write_labels`, for tiles that cover the image in row-major order."""
    write = _write_zarr if label_format(path) == ".zarr" else _write_tiff
    kind = np.dtype(np.uint8 if np.dtype(dtype) == bool else dtype).newbyteorder("=")
    if kind.kind not in "iu" and kind != np.float32:
        raise TypeError(f"{path} cannot hold {kind} values. Give integers or float32.")
    letters = check_axes(axes) if axes else _DEFAULT_AXES.get(len(shape), "")
    if len(letters) != len(shape) or not letters.endswith("YX") or "S" in letters or 0 in shape:
        raise ValueError(
            f"{path} cannot hold labels of shape {tuple(shape)} with axes {letters!r}. They need "
            "rows and columns, and one letter per axis, ending in YX."
        )
    size = check_pixel_size(pixel_size)
    header = _Header(tuple(map(int, shape)), kind, letters, size, class_names or {})
    with replacing(path, overwrite=overwrite) as draft:
        write(draft, _checked(tiles, header, path), header)


def label_format(path: PathLike) -> str:
    """The suffix in lower case, if labels can be saved under it."""
    if (suffix := Path(path).suffix.lower()) not in {".tif", ".tiff", ".zarr"}:
        raise ValueError(f"Labels cannot be saved as {path}. End the name in .tif or .zarr.")
    return suffix


def _tile_indices(shape: Sequence[int], sides: Sequence[Sequence[int]]) -> Iterator[Any]:
    spans = [[slice(*ends) for ends in pairwise([0, *accumulate(side)])] for side in sides]
    return product(*map(range, shape[:-2]), *spans)


def _even_sides(shape: Sequence[int]) -> list[list[int]]:
    return [[min(TILE, n - start) for start in range(0, n, TILE)] for n in shape[-2:]]


def _cut(array: Any) -> Iterator[LabelTile]:
    # Along a dask array's own chunks, so that none of a plane is computed twice.
    sides = array.chunks[-2:] if is_lazy(array) else _even_sides(array.shape)
    for index in _tile_indices(array.shape, sides):
        yield index, np.asarray(array[index])


def _checked(tiles: Iterable[LabelTile], header: _Header, path: PathLike) -> Iterator[LabelTile]:
    """The tiles in the file's type, provided that they leave no gap and lose no value."""
    height, width = header.shape[-2:]
    planes = np.ndindex(header.shape[:-2])
    plane, top, bottom, left = next(planes, None), 0, 0, 0
    for (*at, rows, columns), pixels in tiles:
        rows, columns = slice(*rows.indices(height)[:2]), slice(*columns.indices(width)[:2])
        bottom = bottom if left else rows.stop
        place = (tuple(at), rows.start, rows.stop, columns.start)
        if place != (plane, top, bottom, left) or pixels.shape != (
            bottom - top,
            columns.stop - left,
        ):
            raise ValueError(
                f"{path} was not written: the tile at {(*at, rows.start, columns.start)} is out "
                f"of place. Tiles must cover the shape {header.shape} in row-major order."
            )
        stored = np.asarray(pixels, header.dtype)
        if stored is not pixels and header.dtype.kind != "f" and (stored != pixels).any():
            raise ValueError(f"{path} was not written: its labels need more than {header.dtype}.")
        yield (*at, rows, columns), stored
        left = columns.stop % width
        if not left:
            top = bottom % height
            plane = plane if top else next(planes, None)
    if plane is not None:
        raise ValueError(f"{path} was not written: the tiles do not fill {header.shape}.")


def _write_tiff(path: Path, tiles: Iterator[LabelTile], header: _Header) -> None:
    # Strips, because ImageJ opens no tiled TIFF.
    size = header.pixel_size
    tifffile.imwrite(
        path,
        (zlib.compress(strip.data, level=3) for strip in _strips(tiles, header)),
        shape=header.shape,
        dtype=header.dtype,
        bigtiff=math.prod(header.shape) * header.dtype.itemsize > _CLASSIC_TIFF_BYTES,
        photometric="minisblack",
        # Without these two, a stack one pixel wide is taken for one page.
        planarconfig="contig",
        extrasamples=(),
        compression="zlib",
        rowsperstrip=_STRIP_ROWS,
        resolution=size and (1e4 / size[1], 1e4 / size[0]),
        resolutionunit=size and "centimeter",
        metadata={"axes": header.axes, NOTE_KEY: header.note},
    )
    next(tiles, None)  # tifffile stops at the last strip; tiles beyond it are an error


def _strips(tiles: Iterator[LabelTile], header: _Header) -> Iterator[np.ndarray]:
    height, width = header.shape[-2:]
    left_over = np.empty((0, width), header.dtype)
    for (*_, rows, columns), pixels in tiles:
        if columns.start == 0:
            band = np.pad(left_over, ((0, len(pixels)), (0, 0)))
        band[len(left_over) :, columns] = pixels
        if columns.stop == width:
            ready = len(band) if rows.stop == height else len(band) - len(band) % _STRIP_ROWS
            yield from (band[row : row + _STRIP_ROWS] for row in range(0, ready, _STRIP_ROWS))
            left_over = band[ready:].copy()


def _write_zarr(path: Path, tiles: Iterator[LabelTile], header: _Header) -> None:
    import zarr

    # Version 0.4 of OME-Zarr, which more programs read than its successor.
    group = zarr.open_group(path, mode="w", zarr_format=2)
    shape = header.shape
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
        tiles = _every_other_pixel(array, shape)
    group.attrs.update(_ome_attributes(header, levels=level + 1))


def _every_other_pixel(finer: Any, shape: Sequence[int]) -> Iterator[LabelTile]:
    for index in _tile_indices(shape, _even_sides(shape)):
        window = (slice(2 * span.start, 2 * span.stop) for span in index[-2:])
        yield index, finer[(*index[:-2], *window)][::2, ::2]


def _ome_attributes(header: _Header, levels: int) -> dict[str, Any]:
    axes = [{"name": a.lower(), "type": _OME_AXIS_TYPES.get(a, "other")} for a in header.axes]
    if header.pixel_size:
        for axis in axes[-2:]:
            axis["unit"] = "micrometer"

    def dataset(level: int) -> dict[str, Any]:
        sides = [side * 2**level for side in header.pixel_size or (1.0, 1.0)]
        scale = {"type": "scale", "scale": [1.0] * (len(axes) - 2) + sides}
        return {"path": str(level), "coordinateTransformations": [scale]}

    datasets = [dataset(level) for level in range(levels)]
    pyramid = {"version": "0.4", "type": "nearest", "axes": axes, "datasets": datasets}
    attributes = {"multiscales": [pyramid], NOTE_KEY: header.note}
    if header.dtype.kind != "f":
        names = [{"label-value": int(n), "class": str(c)} for n, c in header.class_names.items()]
        attributes["image-label"] = {"version": "0.4"} | ({"properties": names} if names else {})
    return attributes
