"""How the tissue models of releases 0.2 and 0.3 see a plane, so that they map as they did.

They counted every code, and took their filters against one level and spread for a whole plane.
Nothing that is trained today uses this module.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from mldcbp.classifier.pixels.tiles import ByPixel
from mldcbp.core.archive import stored
from mldcbp.core.image import Image, PlaneIndex, is_lazy, missing_pixels
from mldcbp.core.outlines import Box
from mldcbp.core.parallel import run_jobs
from mldcbp.core.resampling import Shape, nearest_level, resample_labels, window_of
from mldcbp.core.tiles import cut
from mldcbp.features.brightness import window_brightness
from mldcbp.features.filters import Layout, Neighbourhood, filter_bank, halved
from mldcbp.features.pixels import PixelFeatures

#: The level and the spread of each channel of a plane.
Exposure = tuple[tuple[float, float], ...]

# A larger table of counts would not stay in the processor's cache.
_COUNTS_AT_ONCE = 2**20
# A plane is sampled in this many patches each way, so that the cost does not grow with it.
_PATCHES, _PATCH_SIDE = 8, 128
# In a larger plane the patches might all miss the tissue, and an overview says where to look.
_GUIDED_PIXELS, _MOST_OVERVIEW_PIXELS = 2**24, 2**26
# A plane's own exposure must fit this many times as well, and more so the more of what was painted
# is absent from the plane, as it is from a tile.
_FACTOR, _FACTOR_PER_ABSENCE = 1.3, 8
_LEAST_DISTANCE = 0.01
# In spreads. The logarithm of a smaller deviation says little.
_LEAST_DEVIATION = 0.05
_PATCHES_ACROSS, _POINT_STEP = 3, 20


class _AsTheyAre(Neighbourhood):
    colour_gain: Any = 1


@dataclass(frozen=True)
class EarlierFeatures(PixelFeatures):
    """Whole histograms, and filters without the absolute level."""

    @property
    def width(self) -> int:
        return self.texture.width

    @property
    def filter_layout(self) -> Layout:
        return Layout(*(flags[: -self.texture.channels] for flags in super().filter_layout))


@dataclass(frozen=True, eq=False)
class KnownExposures:
    """The exposures of the painted planes. A new plane keeps its own only if that plainly fits."""

    #: (planes, channels, 2) the level and the spread of each painted plane.
    exposures: np.ndarray = stored("exposures")
    #: (examples, 2 × channels) the mean and the log deviation round each example, in those units.
    windows: np.ndarray = stored("windows")

    def choose(self, measured: Exposure, samples: Iterator[np.ndarray]) -> Exposure:
        """Choose between a plane's own exposure and the known ones, by some of its windows."""
        known = [tuple(map(tuple, exposure)) for exposure in self.exposures.tolist()]
        if measured in known or not len(sample := np.vstack(list(samples))):
            return measured
        candidates = [*known, measured]
        strange, absent = np.transpose([self._distances(sample, e) for e in candidates])
        misfits = (strange + _LEAST_DISTANCE) * (absent + _LEAST_DISTANCE)
        misfits[-1] *= _FACTOR + _FACTOR_PER_ABSENCE * absent[-1]
        return candidates[int(misfits.argmin())]

    def _distances(self, sample: np.ndarray, exposure: Exposure) -> tuple[float, float]:
        """Measure from a plane's windows to the nearest painted ones, and back."""
        from scipy.spatial import KDTree  # slow to import, and most commands do without

        _, means, deviations = np.split(sample, 3, axis=1)
        levels, spreads = np.transpose(exposure)
        spreads = np.where(spreads, spreads, 1)
        contrasts = np.log(deviations / spreads + _LEAST_DEVIATION)
        windows = np.hstack([(means - levels) / spreads, contrasts])
        strange = KDTree(self.windows).query(windows)[0].mean()
        absent = KDTree(windows).query(self.windows)[0].mean()
        return strange, absent


@dataclass(frozen=True, eq=False)
class EarlierByPixel(ByPixel):
    """Maps with `EarlierFeatures`. Without `exposures`, each plane has its own exposure."""

    exposures: KnownExposures | None = None

    depth_sigma = 0
    least_prior = 0.1
    grid_step = 2

    def statistics(self, image: Image, index: PlaneIndex) -> Exposure:
        is_in_memory = not is_lazy(nearest_level(image, self.shape))
        measured = (_measure.__wrapped__ if is_in_memory else _measure)(image, index, self.shape)
        if self.exposures is None:
            return measured
        measure = partial(_sample_windows, self.features.window)
        samples = _sample_plane(measure, image, index, self.shape, _PATCHES_ACROSS)
        return self.exposures.choose(measured, samples)

    @property
    def measuring(self) -> object:
        return self.features, self.shape, self.head  # which projects the cells as they are counted

    def project(self, cells: np.ndarray) -> np.ndarray:
        return cells

    def measure(self, pixels: np.ndarray, exposure: Exposure, box: Box) -> Sequence[np.ndarray]:
        colour = self.features.texture.colour
        levels, spreads = np.array(exposure).T[..., None, None]
        spreads = np.sqrt(np.mean(spreads**2)) if colour else spreads
        planes = ((halved(pixels) - levels) / np.where(spreads, spreads, 1)).astype(np.float32)
        responses = filter_bank(planes, colour, _AsTheyAre(0, 1), 0)
        cells = self._cells(pixels)
        return cells[:-1], cells[-1], responses[: -len(planes)]

    def _cells(self, pixels: np.ndarray) -> np.ndarray:
        """Project the root of each cell's histogram on the head's axes."""
        texture = self.features.texture
        cell = self.features.cell
        margin = texture.margin
        if np.ma.is_masked(pixels):
            pixels = np.ma.filled(pixels.astype(np.promote_types(pixels.dtype, "f4")), np.nan)
        rims = [(margin, margin + -side % cell) for side in pixels.shape[1:]]
        padded = np.pad(np.asarray(pixels), [(0, 0), *rims], "reflect")
        shape = [math.ceil(side / cell) for side in pixels.shape[1:]]
        cells = np.empty((self.head.axes.shape[1] + 1, *shape), np.float32)
        most = max(4, min(512 // cell, math.isqrt(_COUNTS_AT_ONCE // texture.width)))
        for tile in cut(shape, 0, size=(most, most)):
            part = cells[:, *tile.box]
            window = [slice(span.start * cell, span.stop * cell + 2 * margin) for span in tile.box]
            slots = np.arange(part[0].size, dtype=np.int32).reshape(part.shape[1:])
            slots = slots.repeat(cell, axis=1).repeat(cell, axis=0)
            core = slice(margin, margin + len(slots)), slice(margin, margin + len(slots.T))
            counts = texture.tally(padded[:, *window], None, core, slots, part[0].size)
            counts = texture.finish(counts)
            filled = counts[:, : texture.layout[2]].sum(axis=1, keepdims=True) / (2 * cell**2)
            roots = np.sqrt(counts * (filled / (2 * cell**2)))
            part[:] = np.hstack([roots @ self.head.axes, filled]).T.reshape(part.shape)
        return cells


def _sample_windows(window: int, pixels: np.ndarray) -> np.ndarray:
    is_recorded = ~np.broadcast_to(missing_pixels(pixels), pixels.shape)[0]
    centres = np.argwhere(is_recorded[::_POINT_STEP, ::_POINT_STEP]) * _POINT_STEP
    return window_brightness(pixels, centres, window)


def _lazy_key(image: Image, index: PlaneIndex, shape: Shape) -> Any:
    return nearest_level(image, shape).name, index, shape


@cached(LRUCache(256), key=_lazy_key, lock=Lock())  # a live preview asks again at every stroke
def _measure(image: Image, index: PlaneIndex, shape: Shape) -> Exposure:
    """Measure each channel's level and spread, weighting pixels by their squared gradient."""
    samples = np.concatenate(list(_sample_plane(_sample, image, index, shape, _PATCHES)), axis=2)
    return tuple(_weighted_moments(*channel) for channel in samples)


def _sample_plane(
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
