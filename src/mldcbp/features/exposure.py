"""How bright a plane is, and how much contrast it has, so that both can be divided out."""

import math
from collections.abc import Callable, Iterator
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from mldcbp.core.image import Exposure, Image, PlaneIndex, is_lazy
from mldcbp.core.outlines import Box
from mldcbp.core.parallel import run_jobs
from mldcbp.core.resampling import Shape, nearest_level, resample_labels, window_of
from mldcbp.features.filters import halved

# A plane is sampled in this many patches each way, so that the cost does not grow with it.
_PATCHES, _PATCH_SIDE = 8, 128
# In a larger plane the patches might all miss the tissue, and an overview says where to look.
_GUIDED_PIXELS, _MOST_OVERVIEW_PIXELS = 2**24, 2**26


def plane_exposure(image: Image, index: PlaneIndex, shape: Shape) -> Exposure:
    """Measure the level and the spread of each channel, in a plane that is resampled to `shape`.

    Each pixel counts by its squared gradient, so it does not matter how much glass or empty
    background there is. A gain and an offset pass straight through to the result.
    """
    if image.exposure:
        return image.exposure
    is_in_memory = not is_lazy(nearest_level(image, shape))
    return (_measure.__wrapped__ if is_in_memory else _measure)(image, index, shape)


def _lazy_key(image: Image, index: PlaneIndex, shape: Shape) -> Any:
    return nearest_level(image, shape).name, index, shape


@cached(LRUCache(256), key=_lazy_key, lock=Lock())  # a live preview asks again at every stroke
def _measure(image: Image, index: PlaneIndex, shape: Shape) -> Exposure:
    samples = np.concatenate(list(sample_plane(_sample, image, index, shape, _PATCHES)), axis=2)
    return tuple(_weighted_moments(*channel) for channel in samples)


def sample_plane(
    measure: Callable[[np.ndarray], Any], image: Image, index: PlaneIndex, shape: Shape, across: int
) -> Iterator[Any]:
    """Measure patches of a plane, at most so many in each direction."""
    plane = nearest_level(image, shape)[index]
    boxes = _patches(image, index, shape, across)
    return run_jobs(measure, ((window_of(plane, shape, box),) for box in boxes), len(boxes))


def _patches(image: Image, index: PlaneIndex, shape: Shape, across: int) -> list[Box]:
    sides = [_PATCH_SIDE if n > across * _PATCH_SIDE else n for n in shape]
    counts = [1 if side == n else across for n, side in zip(shape, sides, strict=True)]
    places = (np.indices(counts).reshape(2, -1).T + 0.5) / counts
    if image.coarser_levels and shape[0] * shape[1] > _GUIDED_PIXELS:
        overview = image.coarser_levels[-1][index]
        if overview[0].size <= _MOST_OVERVIEW_PIXELS:
            height, width = (min(side, 1024) for side in overview.shape[1:])
            sample = np.asarray(resample_labels(overview, (height, width)))
            places = _places_with_contrast(sample, len(places))
    corners = (places * shape - np.divide(sides, 2)).clip(0, np.subtract(shape, sides))
    return [
        (slice(top, top + sides[0]), slice(left, left + sides[1]))
        for top, left in corners.astype(int).tolist()
    ]


def _places_with_contrast(overview: np.ndarray, count: int) -> np.ndarray:
    """Spread (row, column) places, as shares of the plane, evenly over its contrast."""
    grey = halved(overview).mean(axis=0)
    running = np.cumsum(_gradient_weights(_squared_gradient(grey).ravel()))
    at = np.searchsorted(running, (np.arange(count) + 0.5) / count * running[-1])
    return (np.column_stack(np.unravel_index(at, grey.shape)) + 0.5) / grey.shape


def _sample(pixels: np.ndarray) -> np.ndarray:
    """Sample some values and the squared gradient at each, as (channel, 2, n)."""
    planes = halved(pixels)
    return np.stack([planes, _squared_gradient(planes)], axis=1).reshape(len(planes), 2, -1)


def _squared_gradient(planes: np.ndarray) -> np.ndarray:
    axes = (axis for axis in (-2, -1) if planes.shape[axis] > 1)
    return sum((np.gradient(planes, axis=axis) ** 2 for axis in axes), 0 * planes)


def _gradient_weights(squares: np.ndarray) -> np.ndarray:
    """Weigh places by their gradient, capped so that a few hot pixels do not decide."""
    sloping = squares > 0
    if not sloping.any():
        return np.ones(len(squares))
    return np.where(sloping, np.minimum(squares, np.quantile(squares[sloping], 0.99)), 0)


def _weighted_moments(values: np.ndarray, squares: np.ndarray) -> tuple[float, float]:
    if not (known := np.isfinite(values)).any():
        return 0.0, 0.0
    values = values[known]
    weights = _gradient_weights(squares[known])
    if values.min() == values.max():
        return float(values[0]), 0.0
    # The same cap for the values themselves, from among those that count.
    values = values.clip(*np.quantile(values[weights > 0], [0.002, 0.998]))
    level = np.average(values, weights=weights)
    return float(level), float(np.sqrt(np.average((values - level) ** 2, weights=weights)))


_SAMPLE = 2**16


def brightness_statistics(pixels: Any, mask: Any = None) -> np.ndarray:
    """Measure the median, mean and deviation of each channel of (..., channel, row, column)."""
    stride = max(1, math.isqrt(pixels.size // pixels.shape[-3] // _SAMPLE))
    sample = np.asanyarray(pixels[..., ::stride, ::stride]).astype(float)
    sample = np.ma.filled(sample, np.nan).swapaxes(0, -3)
    inside = np.isfinite(sample).all(axis=0)
    if mask is not None:
        inside &= np.asarray(mask[::stride, ::stride])
    if not (count := np.count_nonzero(inside)):
        return np.zeros(3 * len(sample))
    values = np.sort([channel[inside] for channel in sample])
    medians = (values[:, (count - 1) // 2] + values[:, count // 2]) / 2
    return np.concatenate([medians, values.mean(axis=1), values.std(axis=1)])


def window_brightness(pixels: np.ndarray, centres: np.ndarray, window: int) -> np.ndarray:
    """Estimate `brightness_statistics` from 9×9 pixels in the window round each centre."""
    offsets = np.linspace(-window / 2, window / 2, 9).astype(int)
    rows, columns = (
        (coordinates[:, None] + offsets).clip(0, side - 1)
        for coordinates, side in zip(centres.T, pixels.shape[1:], strict=True)
    )
    samples = pixels[:, rows[:, :, None], columns[:, None]].reshape(
        len(pixels), -1, len(offsets) ** 2
    )
    values = np.ma.masked_invalid(samples.astype(float))
    return np.ma.vstack([np.ma.median(values, axis=2), values.mean(2), values.std(2)]).filled(0).T
