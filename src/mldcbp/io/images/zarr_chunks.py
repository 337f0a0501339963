"""Reading any part of a zarr array, without taking what is absent for zeros."""

import math
import os
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.io.images.stored import whole_pieces
from mldcbp.io.refusals import BadFileError, OpenedFiles, has_changed, refusing_damage

_DESCRIPTIONS = "zarr.json", ".zarray"


class ZarrChunks:
    """zarr itself gives the fill value for any file that it cannot find.

    In labels that is right for a chunk that was never written. In an image, such a chunk is
    missing. A file that goes or changes after opening is an error in both.
    """

    def __init__(self, folder: Path, array: Any, *, is_labels: bool) -> None:
        self._folder = folder.absolute()
        self._array = array
        self._description = OpenedFiles.of(filter(Path.exists, map(folder.joinpath, _DESCRIPTIONS)))
        self.shape = array.shape
        self.dtype = array.dtype
        self.ndim = array.ndim
        self._file_shape = array.shards or array.chunks
        count, self._last_change = _survey(self._folder)
        if not count and not is_labels:
            raise BadFileError(
                f"{folder} holds no pixels. Copy the store again, with all its files."
            )
        expected = math.prod(
            math.ceil(n / side) for n, side in zip(self.shape, self._file_shape, strict=True)
        )
        self._has_gaps = count < expected and not is_labels

    def to_dask(self, axes: str) -> Any:
        import dask.array

        sides = zip(axes, self._array.chunks, strict=True)
        chunks = tuple(whole_pieces(side) if axis in "YX" else side for axis, side in sides)
        meta = np.empty((0,) * self.ndim, self.dtype)
        meta = np.ma.masked_array(meta) if self._has_gaps else meta
        return dask.array.from_array(
            self, chunks, name=False, fancy=False, asarray=False, meta=meta
        )

    def __getitem__(self, index: tuple[slice | int, ...]) -> np.ndarray:
        wanted = [
            np.atleast_1d(np.arange(n)[part]) for n, part in zip(self.shape, index, strict=True)
        ]
        with refusing_damage(self._folder, "a zarr array"):
            pixels = np.asarray(self._array[index])
            self._description.check()
            for numbers in product(*_chunk_numbers(wanted, self._file_shape)):
                self._check(self._folder / self._array.metadata.encode_chunk_key(numbers))
        if not self._has_gaps:
            return pixels
        missing = self._empty_chunks(pixels.reshape(list(map(len, wanted))), wanted)
        return np.ma.masked_array(pixels, missing.reshape(pixels.shape))

    def _check(self, file: Path) -> None:
        """The removal of a file shows in the date of its folder."""
        nearest = next(filter(Path.exists, [file, *file.parents]))
        if nearest.stat().st_mtime_ns > self._last_change:
            raise has_changed(self._folder)

    def _empty_chunks(self, pixels: np.ndarray, wanted: list[np.ndarray]) -> np.ndarray:
        """Absent files, and chunks that a shard leaves out. Both are the fill value throughout."""
        missing = np.zeros(pixels.shape, bool)
        for numbers in product(*_chunk_numbers(wanted, self._array.chunks)):
            key = np.floor_divide(np.multiply(numbers, self._array.chunks), self._file_shape)
            file = self._folder / self._array.metadata.encode_chunk_key(tuple(key.tolist()))
            sides = zip(wanted, self._array.chunks, numbers, strict=True)
            part = np.ix_(*(places // side == number for places, side, number in sides))
            is_left_out = self._array.shards and (pixels[part] == self._array.fill_value).all()
            missing[part] = is_left_out or not file.exists()
        return missing


def _chunk_numbers(wanted: list[np.ndarray], sides: tuple[int, ...]) -> list[list[int]]:
    return [np.unique(places // side).tolist() for places, side in zip(wanted, sides, strict=True)]


def _survey(folder: Path) -> tuple[int, int]:
    """How many files of chunks there are, and when any of them or their folders last changed."""
    count = 0
    last_change = 0
    for parent, _, names in os.walk(folder, followlinks=True):
        chunks = [name for name in names if name.lstrip("c.")[:1].isdecimal()]
        count += len(chunks)
        times = (Path(parent, name).stat().st_mtime_ns for name in ["", *chunks])
        last_change = max(last_change, *times)
    return count, last_change
