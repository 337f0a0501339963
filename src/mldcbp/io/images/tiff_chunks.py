"""Reading any part of a TIFF series, in any thread or process."""

import math
from functools import lru_cache
from itertools import accumulate, product
from operator import mul
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from mldcbp.io.images.ome_tiff import open_tiff
from mldcbp.io.images.stored import TILE, whole_pieces
from mldcbp.io.refusals import OpenedFiles, check_declared_size, refusing_damage

_CACHE_BYTES = 256 * 2**20


class TiffChunks:
    """One level of a series as (*pages, separate samples, depth, row, column, samples).

    Unlike tifffile's zarr store it pickles, holds no file open, and reads a window of an
    uncompressed page without the rest of its strip.
    """

    def __init__(self, path: Path, tiff: tifffile.TiffFile, series: int, level: int) -> None:
        source = tiff.series[series].levels[level]
        self._path = path.absolute()
        self._series_shape = source.shape
        self._layout = layout = source.keyframe
        self._start = source.dataoffset
        # Pages that lie end to end need no table, and ImageJ writes none beyond 4 GiB.
        self._pages = [] if self._start else [_locate(page) for page in source]
        self._files = OpenedFiles.of(dict.fromkeys([path, *(page[0] for page in self._pages)]))
        self._identity = (self._path, self._files, series, level)
        self._has_gaps = has_gaps(source)
        page_axes = [1, *accumulate(source.shape, mul)].index(source.size // layout.size)
        self.shape = (*source.shape[:page_axes], *layout.shaped)
        self.ndim = len(self.shape)
        self.dtype = np.dtype(source.dtype)
        self._segment_shape = (
            (layout.tiledepth, layout.tilelength, layout.tilewidth)
            if layout.is_tiled
            else (1, layout.rowsperstrip, layout.imagewidth)
        )
        segment = (*self._segment_shape, layout.shaped[-1])
        check_declared_size(path, segment, self.dtype, in_memory=not layout.is_final)
        # A strip spans many chunks, and would be decoded again for each of them.
        budget = _CACHE_BYTES // (8 if layout.is_tiled else 1)
        cached = max(1, budget // (math.prod(segment) * self.dtype.itemsize))
        self._segment = lru_cache(cached)(self._decode_segment)
        self._decode = layout.decode

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, self._identity

    def to_dask(self) -> Any:
        import dask.array
        from dask.base import tokenize

        sides = [whole_pieces(side) if side <= TILE else TILE for side in self._segment_shape[1:]]
        return dask.array.from_array(
            self,
            chunks=(*[1] * (self.ndim - 3), *sides, -1),
            name=f"tiff-{tokenize(self._identity)}",
            fancy=False,
            asarray=False,
            meta=self._blank((0,) * self.ndim),
        ).reshape(self._series_shape)

    def __getitem__(self, index: tuple[slice | int, ...]) -> np.ndarray:
        wanted = [np.arange(length)[part] for length, part in zip(self.shape, index, strict=True)]
        *planes, rows, columns, samples = map(np.atleast_1d, wanted)
        result = self._blank([np.size(part) for part in wanted])
        if result.size:
            window = slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)
            steps = [slice(None, None, getattr(part, "step", None)) for part in index[-3:-1]]
            all_samples = isinstance(index[-1], slice)  # which is many times as fast as a list
            with refusing_damage(self._path, "a TIFF image"):
                self._files.check()
                for at, plane in zip(np.ndindex(result.shape[:-3]), product(*planes), strict=True):
                    pixels = self._read(plane, *window)
                    result[at] = pixels[*steps][..., index[-1] if all_samples else samples]
                self._files.check()
        return result.reshape([len(part) for part in wanted if np.ndim(part)])

    def _blank(self, shape: Any) -> np.ndarray:
        """Masked, if tiles were never scanned, until pixels are assigned."""
        zeros = np.zeros(shape, self.dtype)
        return np.ma.masked_array(zeros, True) if self._has_gaps else zeros

    def _read(self, plane: tuple[int, ...], rows: slice, columns: slice) -> np.ndarray:
        *page_index, sample, depth = plane
        if self._start:
            return self._map(self._path, self._start, self.shape)[plane][rows, columns]
        page = int(np.ravel_multi_index((0, *page_index), (1, *self.shape[:-5])))
        if self._layout.is_final:
            file, offsets, _ = self._pages[page]
            return self._map(file, offsets[0], self.shape[-5:])[sample, depth, rows, columns]

        thickness, height, width = self._segment_shape
        segments = np.ceil(np.divide(self.shape[-4:-1], self._segment_shape)).astype(int)
        grid = (self.shape[-5], *segments)
        down = range(rows.start // height, (rows.stop - 1) // height + 1)
        across = range(columns.start // width, (columns.stop - 1) // width + 1)
        shape = (rows.stop - rows.start, columns.stop - columns.start, self.shape[-1])
        pixels = self._blank(shape)
        for row, column in product(down, across):
            number = np.ravel_multi_index((sample, depth // thickness, row, column), grid)
            if (segment := self._segment(page, int(number))) is not None:
                to_rows, from_rows = _overlap(rows, row * height, height)
                to_columns, from_columns = _overlap(columns, column * width, width)
                pixels[to_rows, to_columns] = segment[depth % thickness, from_rows, from_columns]
        return pixels

    def _map(self, file: Path, offset: int, shape: tuple[int, ...]) -> np.ndarray:
        dtype = self.dtype.newbyteorder(self._layout.parent.byteorder)
        return np.memmap(file, dtype, "r", offset, shape)

    def _decode_segment(self, page: int, number: int) -> np.ndarray | None:
        """A strip or tile as (depth, row, column, samples), or None if the file leaves it out."""
        file, offsets, counts = self._pages[page]
        if not offsets[number] or not counts[number]:
            return None
        encoded = np.fromfile(file, np.uint8, counts[number], offset=offsets[number]).tobytes()
        layout = self._layout
        return self._decode(
            encoded, number, jpegtables=layout.jpegtables, jpegheader=layout.jpegheader
        )[0]


def has_gaps(series: tifffile.TiffPageSeries) -> bool:
    """Whether the file leaves out tiles, as scanners do where they saw no tissue."""
    pages: Any = () if series.dataoffset else series
    return any(0 in page.databytecounts or 0 in page.dataoffsets for page in pages)


def _locate(page: Any) -> tuple[Path, tuple[int, ...], tuple[int, ...]]:
    """An OME-TIFF series may go on in other files."""
    return Path(page.parent.filehandle.path), page.dataoffsets, page.databytecounts


def _overlap(window: slice, start: int, length: int) -> tuple[slice, slice]:
    """What a window and a segment share, counted from the start of the one and of the other."""
    first = max(window.start, start)
    last = min(window.stop, start + length)
    return slice(first - window.start, last - window.start), slice(first - start, last - start)


@lru_cache(4)  # a worker gets many tasks for one file, and should parse it once
def _reopen(path: Path, files: OpenedFiles, series: int, level: int) -> TiffChunks:
    files.check()
    with refusing_damage(path, "a TIFF image"), open_tiff(path) as tiff:
        return TiffChunks(path, tiff, series, level)
