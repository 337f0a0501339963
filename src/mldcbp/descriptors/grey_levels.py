"""One grey scale for every dtype, for descriptors that add or subtract pixels.

Pixels become whole numbers of steps, held in float64. Sums of those are exact, so ties stay
ties, and each kernel is compiled once.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.descriptors.base import plain_pixels
from mldcbp.descriptors.parameters import require_positive
from mldcbp.descriptors.windows import Sliding

#: Steps in an 8-bit grey level. It divides by 16, 257 and 1000, so that 12-bit pixels, 16-bit
#: pixels and the Rec. 601 grey of 8-bit colours all fall on a step.
STEPS = 514_000
#: Where steps are clipped, at about 16 times white. Only a stated `grey_level` can get there.
MOST_STEPS = 2**31 - 1

_FLOAT32_STRIDE = 125  # float32 is too coarse for single steps: its rounding would break ties
_TILE_SIDE = 2048


class Survey(NamedTuple):
    #: The difference in pixel value that counts as one 8-bit grey level.
    grey_level: float
    statistics: tuple[float, ...]


class Levelled(Sliding):
    """A descriptor whose windows hold steps."""

    def survey(self, plane: Any) -> Survey:
        grey_level = self.grey_level_of(plane)
        return Survey(grey_level, self.statistics(plane, grey_level))

    def grey_level_of(self, plane: Any) -> float:
        return infer_grey_level(plane)

    def statistics(self, plane: Any, grey_level: float) -> tuple[float, ...]:
        """Measure what else the codes need to know of the whole plane."""
        return ()

    def values(self, pixels: np.ndarray, survey: Survey) -> np.ndarray:
        return _to_steps(pixels, survey.grey_level)


class AgainstPlaneMean(Levelled):
    """A descriptor that compares pixels with the mean of their plane."""

    def statistics(self, plane: Any, grey_level: float) -> tuple[float, ...]:
        total = count = 0
        for steps in tiles_in_steps(plane, grey_level):
            known = steps[~np.isnan(steps)].astype(np.int64)
            total += int(known.sum())
            count += len(known)
        return (total / max(count, 1),)


@dataclass(frozen=True, kw_only=True)
class ContrastSensitive(Levelled):
    """A descriptor with a constant in 8-bit grey levels, whose size the user may state."""

    grey_level: float | None = None

    def __post_init__(self) -> None:
        if self.grey_level is not None:
            require_positive(self, "grey_level")

    def grey_level_of(self, plane: Any) -> float:
        return float(self.grey_level or infer_grey_level(plane))


def infer_grey_level(plane: Any) -> float:
    """Judge the bit depth from the values, since a dtype says little."""
    if plane.dtype.itemsize == 1:
        return 1 / 255 if plane.dtype.kind == "b" else 1.0
    extremes = (end for pixels, _ in _tiles(plane) for end in (pixels.min(), pixels.max()))
    peak = max((abs(float(end)) for end in extremes), default=0.0)
    peak_as_white = max(peak / 255, float(np.finfo(float).tiny))
    if plane.dtype.kind == "f" and peak <= 1:
        return 1 / 255 if peak >= 1 / 256 else peak_as_white
    if peak < 16 and not _holds_multiples(plane, 0.001):  # dark colours give thousandths
        return peak_as_white
    if peak < 2**8:
        return 1.0
    if peak < 2**12 and not _holds_multiples(plane, 257):
        return 16.0
    return 257.0 if peak < 2**16 else peak_as_white


def tiles_in_steps(plane: Any, grey_level: float, reach: int = 0) -> Iterator[np.ndarray]:
    """Yield tiles that hold each window of that reach once, with NaN for missing pixels."""
    for pixels, missing in _tiles(plane, reach):
        steps = _to_steps(pixels, grey_level)
        if missing is not None:
            steps[missing] = np.nan
        yield steps


def _tiles(plane: Any, reach: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    # Whole chunks, so that dask reads none of them many times over.
    chunk_height, chunk_width = (max(1, side) for side in getattr(plane, "chunksize", (1, 1)))
    width = chunk_width * max(1, _TILE_SIDE // chunk_width)
    height = chunk_height * max(1, _TILE_SIDE**2 // width // chunk_height)
    for top in range(0, plane.shape[0] - 2 * reach, height):
        for left in range(0, plane.shape[1] - 2 * reach, width):
            tile = plane[top : top + height + 2 * reach, left : left + width + 2 * reach]
            yield plain_pixels(tile.compute() if hasattr(tile, "compute") else tile)


def _holds_multiples(plane: Any, unit: float) -> bool:
    quotients = (np.divide(pixels, unit, dtype=float) for pixels, _ in _tiles(plane))
    return all(np.abs(tile - np.rint(tile)).max() < 0.002 for tile in quotients)


def _to_steps(pixels: np.ndarray, grey_level: float) -> np.ndarray:
    steps = pixels.astype(float)
    _round_to_steps(steps.ravel(), grey_level, _FLOAT32_STRIDE if pixels.dtype == "f4" else 1)
    return steps


@kernel
def _round_to_steps(values: np.ndarray, grey_level: float, stride: int) -> None:
    for i in range(len(values)):
        steps = np.rint(values[i] / grey_level * (STEPS // stride)) * stride
        values[i] = min(max(steps, -MOST_STEPS), MOST_STEPS) + 0.0  # -0.0 would turn an angle
