"""Writing label images and confidence maps, a tile at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mldcbp.core.atomic import PathLike, replacing
from mldcbp.core.image import UNNAMED, Image, as_array, check_pixel_size, is_lazy
from mldcbp.core.look import default_colour, to_rgb
from mldcbp.core.messages import Refusal
from mldcbp.io.images.label_formats import LabelHeader, LabelTile, write_tiff, write_zarr
from mldcbp.io.images.reading import ImageFile
from mldcbp.io.images.stored import TILE, Calibration, check_axes

_WRITERS: dict[str, Callable[..., None]] = {
    ".tif": write_tiff,
    ".tiff": write_tiff,
    ".zarr": write_zarr,
}


def write_labels(
    array: Any,
    path: PathLike,
    *,
    like: Image | ImageFile | None = None,
    pixel_size: float | Sequence[float] | None = None,
    class_names: Mapping[int, str] | None = None,
    axes: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write labels or a confidence map as TIFF or as OME-Zarr.

    Parameters
    ----------
    array : (..., rows, columns) numpy or dask array
        Integers or float32.
    path : path
        Ending in .tif, .ome.tif or .zarr.
    like : Image or ImageFile, optional
        The image that the labels lie on. They take its axes and its calibration.
    pixel_size : float or (row, column), optional
        In micrometres, in place of that of `like`.
    class_names : mapping of int to str, optional
        Saved with the labels.
    axes : str, optional
        Such as "TYX", in place of those of `like`. Without either, extra axes stay unnamed.
    overwrite : bool
        Whether to replace a file that exists.

    Examples
    --------
    >>> image = read_image("stack.tif")
    >>> write_labels(image.data > 128, "bright.tif", like=image)
    >>> read_image("bright.tif").pixel_size
    (0.5, 0.5)
    """
    array = as_array(array)
    write_label_tiles(
        _cut(array),
        path,
        like=like.image if isinstance(like, ImageFile) else like,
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
    dtype: DTypeLike,
    like: Image | None = None,
    shape: Sequence[int] | None = None,
    pixel_size: float | Sequence[float] | None = None,
    class_names: Mapping[int, str] | None = None,
    colours: Mapping[int, str] | None = None,
    axes: str | None = None,
    overwrite: bool = False,
) -> None:
    """Do as `write_labels`, with tiles that cover `shape`, or else `like`, in row-major order."""
    if (write := _WRITERS.get(Path(path).suffix.lower())) is None:
        raise Refusal(f"Labels cannot be saved as {path}. End the name in .tif or .zarr.")
    kind = np.dtype(np.uint8 if np.dtype(dtype) == bool else dtype).newbyteorder("=")
    if kind.kind not in "iu" and kind != np.float32:
        raise TypeError(f"{path} cannot hold {kind} values. Give integers or float32.")
    shape = tuple(map(int, like.shape if like and shape is None else shape or ()))
    if like and shape != like.shape[-len(shape) :]:
        raise Refusal(
            f"{path} was not written: labels of shape {shape} do not lie on an image of shape "
            f"{like.shape}."
        )
    letters = like.axes[-len(shape) :] if like else UNNAMED * (len(shape) - 2) + "YX"
    letters = check_axes(axes) if axes else letters
    if len(letters) != len(shape) or not letters.endswith("YX") or "S" in letters or 0 in shape:
        raise Refusal(
            f"{path} cannot hold labels of shape {shape} with axes {letters!r}. They need "
            "rows and columns, and one letter per axis, ending in YX."
        )
    names = class_names or {}
    shades = {n: to_rgb((colours or {}).get(n) or default_colour(int(n))) for n in names if n}
    header = LabelHeader(shape, kind, letters, _calibration(like, pixel_size), names, shades)
    if write is write_tiff and Path(path).stem.lower().endswith(".ome"):
        write = partial(write_tiff, ome=True)
    with replacing(path, overwrite=overwrite) as draft:
        write(draft, _checked(tiles, header, path), header)


def _calibration(like: Image | None, pixel_size: float | Sequence[float] | None) -> Calibration:
    if like is None:
        return Calibration(check_pixel_size(pixel_size))
    size = check_pixel_size(like.pixel_size if pixel_size is None else pixel_size)
    z, y, x = map(float, like.origin)
    return Calibration(size, like.z_spacing and float(like.z_spacing), (z, y, x), like.time_step)


def _cut(array: Any) -> Iterator[LabelTile]:
    # Along a dask array's own chunks, so that none of a plane is computed twice.
    even = [[min(TILE, n - start) for start in range(0, n, TILE)] for n in array.shape[-2:]]
    sides = array.chunks[-2:] if is_lazy(array) else even
    spans = [[slice(*ends) for ends in pairwise([0, *accumulate(side)])] for side in sides]
    for index in product(*map(range, array.shape[:-2]), *spans):
        yield index, np.asarray(array[index])


def _checked(
    tiles: Iterable[LabelTile], header: LabelHeader, path: PathLike
) -> Iterator[LabelTile]:
    """Yield the tiles in the file's type, provided that they leave no gap and lose no value."""
    height, width = header.shape[-2:]
    planes = np.ndindex(header.shape[:-2])
    plane = next(planes, None)
    top = 0
    bottom = 0
    left = 0
    for (*at, rows, columns), pixels in tiles:
        rows = slice(*rows.indices(height)[:2])
        columns = slice(*columns.indices(width)[:2])
        bottom = bottom if left else rows.stop
        is_next = (tuple(at), rows.start, rows.stop, columns.start) == (plane, top, bottom, left)
        if not is_next or pixels.shape != (bottom - top, columns.stop - left):
            raise Refusal(
                f"{path} was not written: the tile at {(*at, rows.start, columns.start)} is out "
                f"of place. Tiles must cover the shape {header.shape} in row-major order."
            )
        stored = np.asarray(pixels, header.dtype)
        if stored is not pixels and header.dtype.kind != "f" and (stored != pixels).any():
            raise Refusal(f"{path} was not written: its labels need more than {header.dtype}.")
        yield (*at, rows, columns), stored
        left = columns.stop % width
        if not left:
            top = bottom % height
            plane = plane if top else next(planes, None)
    if plane is not None:
        raise Refusal(f"{path} was not written: the tiles do not fill {header.shape}.")
