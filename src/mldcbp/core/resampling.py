"""Images and labels on a finer or coarser grid that covers the same field."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mldcbp.core.image import Image, as_array, in_memory, is_lazy
from mldcbp.core.jit import kernel
from mldcbp.core.outlines import Box
from mldcbp.core.parallel import run_jobs
from mldcbp.core.tiles import TILE_SIDE, cut

#: Enlarged labels with more pixels than this are computed on demand.
HUGE_PIXELS = 2**28

#: A slide is mapped in at most this many pixels, which takes a laptop about a minute.
WORKING_PIXELS = 2**27

_STRIP = 24  # rows at a time, so that they stay in the processor's cache

Shape = tuple[int, int]


def working_downsample(image: Image) -> float:
    """Choose `Image.downsample`: 1, or for a huge pyramid the power of 2 that tames it."""
    if not image.coarser_levels:
        return 1.0
    excess = math.prod(image.shape[-2:]) / WORKING_PIXELS
    return 2.0 ** max(0, math.ceil(math.log(excess, 4)))


def resample_image(image: Image, shape: Shape) -> Image:
    """Resample an image to `shape`, from the nearest level that is fine enough.

    Each new pixel is the mean over its own area, as a camera with such pixels would record it.
    A level that has this shape is used as it is. Otherwise the pixels are floats, which are
    lazy if the level is.
    """
    data = nearest_level(image, shape)
    if data.shape[-2:] != tuple(shape):
        resampled = _Resampled(data, shape, resample_box, _float_type(data.dtype))
        data = resampled.lazy() if is_lazy(data) else resampled.whole()
    size = image.pixel_size and (
        image.pixel_size[0] * (image.shape[-2] / shape[0]),
        image.pixel_size[1] * (image.shape[-1] / shape[1]),
    )
    coarser = tuple(level for level in image.coarser_levels if level.shape[-1] < data.shape[-1])
    return replace(image, data=data, pixel_size=size, coarser_levels=coarser, downsample=1.0)


def resample_labels(labels: Any, shape: Shape) -> Any:
    """Resample labels to `shape`: each pixel takes the label under its centre.

    The result is a dask array if the labels are lazy, or if it would be huge.
    """
    labels = as_array(labels)
    if labels.shape[-2:] == tuple(shape):
        return labels
    resampled = _Resampled(labels, shape, resample_labels_box, labels.dtype)
    huge = math.prod(resampled.shape) > max(HUGE_PIXELS, labels.size)
    return resampled.lazy() if huge or is_lazy(labels) else resampled[()]


def nearest_level(image: Image, shape: Shape) -> Any:
    """Find the coarsest level that is as fine as `shape`, but for the rounding of its own shape."""
    levels = (image.data, *image.coarser_levels)
    exact = [level for level in levels if level.shape[-2:] == tuple(shape)]
    fine = [level for level in levels if (np.add(level.shape[-2:], 1) >= shape).all()]
    return (exact or fine or [image.data])[-1]


def window_of(pixels: Any, shape: Shape, box: Box) -> Any:
    """Cut one box of (..., rows, columns) pixels that are resampled to `shape`; lazy if they are.

    It reads no more than it needs, whereas a slice of a lazy image computes whole chunks.
    """
    if pixels.shape[-2:] == tuple(shape):
        return pixels[..., *box]
    (rows, *down), (columns, *across) = map(_taps, pixels.shape[-2:], shape, box)
    source = pixels[..., rows, columns]
    mix = partial(_mixed, down=down, across=across)
    if not is_lazy(source):
        return mix(source)
    size = (*source.shape[:-2], len(down[0]), len(across[0]))
    dtype = _float_type(source.dtype)
    return source.rechunk(-1).map_blocks(mix, chunks=size, meta=np.empty((0,) * len(size), dtype))


def resample_box(pixels: Any, shape: Shape, box: Box) -> np.ndarray:
    """Read at once one box of pixels that are resampled to `shape`."""
    return _read(window_of(pixels, shape, box))


def resample_labels_box(labels: Any, shape: Shape, box: Box, plane: Any = (...,)) -> np.ndarray:
    """Read at once one box of labels that are resampled to `shape`, from one plane or all."""
    rows, columns = map(source_places, labels.shape[-2:], shape, box)
    source = _read(labels[*plane, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1])
    return source.take(columns - columns[0], axis=-1).take(rows - rows[0], axis=-2)


def source_places(old: int, new: int, span: slice) -> np.ndarray:
    """Find along an axis the old pixel under the centre of each new one in a span."""
    return (2 * np.arange(span.start, span.stop) + 1) * old // (2 * new)


@dataclass(frozen=True, eq=False)
class _Resampled:
    """An array whose boxes are computed when they are asked for."""

    source: Any
    plane_shape: Shape
    read_box: Callable[[Any, Shape, Box], np.ndarray]
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.source.shape[:-2], *self.plane_shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        *planes, rows, columns = key or [slice(0, length) for length in self.shape]
        return self.read_box(self.source[tuple(planes)], self.plane_shape, (rows, columns))

    def whole(self) -> np.ndarray:
        out = np.empty(self.shape, self.dtype)
        tiles = cut(self.plane_shape, 0, size=self._tile)
        keys = [(*index, *tile.box) for index in np.ndindex(*self.shape[:-2]) for tile in tiles]
        parts = run_jobs(self.__getitem__, zip(keys), len(keys))
        for key, part in zip(keys, parts, strict=True):
            out[key] = part
        return out

    def lazy(self) -> Any:
        import dask.array

        # Planes stay together as they are stored, so that colours are decoded once.
        planes = self.source.chunks[:-2] if is_lazy(self.source) else (1,) * (self.ndim - 2)
        return dask.array.from_array(
            self,
            chunks=(*planes, *self._tile),
            name=False,
            fancy=False,
            getitem=_Resampled.__getitem__,
            meta=np.empty((0,) * self.ndim, self.dtype),
        )

    @property
    def _tile(self) -> Shape:
        """Choose a tile so small that what it reads is bounded too."""
        rows, columns = (
            max(1, min(TILE_SIDE, 2 * TILE_SIDE * new // old))
            for old, new in zip(self.source.shape[-2:], self.plane_shape, strict=True)
        )
        return rows, columns


def _read(array: Any) -> np.ndarray:
    return np.asarray(in_memory(array))


def _mixed(source: np.ndarray, down: list[np.ndarray], across: list[np.ndarray]) -> np.ndarray:
    out = np.empty((*source.shape[:-2], len(down[0]), len(across[0])), _float_type(source.dtype))
    for top in range(0, out.shape[-2], _STRIP):
        places, weights = (taps[top : top + _STRIP] for taps in down)
        first, last = places.min(), places.max()
        for index in np.ndindex(*source.shape[:-2]):
            # One type for the kernel, so that it is compiled once.
            rows = np.ma.filled(source[*index, first : last + 1].astype(float, order="C"), np.nan)
            turned = np.ascontiguousarray(_mix_rows(rows, places - first, weights).T)
            out[*index, top : top + _STRIP] = _mix_rows(turned, *across).T
    return out


def _float_type(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, np.float32)


def _taps(old: int, new: int, span: slice) -> tuple[slice, np.ndarray, np.ndarray]:
    """Find the old pixels that a span of new ones reads, and each one's places and weights.

    The running sum of the old pixels is interpolated at the edges of the new ones. That is plain
    binning at a whole factor, and at any other it blurs less than overlapping areas would.
    """
    edges = np.arange(span.start, span.stop + 1) * old / new
    places = edges[:-1, None].astype(np.intp) + np.arange(-1, math.ceil(old / new) + 2)
    weights = (_step(edges[1:, None] - places) - _step(edges[:-1, None] - places)) * (new / old)
    places = places.clip(0, old - 1)
    used = places[weights != 0]
    first, last = int(used.min()), int(used.max())
    return slice(first, last + 1), places.clip(first, last) - first, weights


def _step(position: np.ndarray) -> np.ndarray:
    """Evaluate the Catmull-Rom cubic through a step from 0 at position 0 to 1 at position 1."""
    x = position.clip(-1, 2)
    before = x * (x + 1) ** 2 / 2
    after = 1 + (x - 1) * (x - 2) ** 2 / 2
    return np.select([x < 0, x > 1], [before, after], x * (1 + x * (3 - 2 * x)) / 2)


@kernel
def _mix_rows(plane: np.ndarray, places: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sum weighted rows as differences from one of them, so that flat stays exactly flat."""
    out = np.zeros((len(places), plane.shape[1]))
    for row in range(len(places)):
        mixed = out[row]
        base = plane[places[row, weights[row].argmax()]]
        for tap in range(places.shape[1]):
            weight = weights[row, tap]
            other = plane[places[row, tap]]
            if weight != 0:  # a missing pixel spreads no further than it must
                for column in range(len(mixed)):
                    mixed[column] += weight * (other[column] - base[column])
        for column in range(len(mixed)):
            mixed[column] += base[column]
    return out
