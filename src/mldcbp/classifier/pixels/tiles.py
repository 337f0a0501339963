"""Two ways from the pixels round a tile to the class and the confidence of each pixel in it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mldcbp.classifier.pixels.head import COMPONENTS, PixelHead
from mldcbp.classifier.regions.head import Head
from mldcbp.core.image import Image, PlaneIndex
from mldcbp.core.jit import kernel
from mldcbp.core.outlines import Box
from mldcbp.core.resampling import Shape, resample_image
from mldcbp.core.tiles import Tile, tile_at
from mldcbp.features.families.paper import CodeCounts
from mldcbp.features.family import CodeHistograms
from mldcbp.features.pixels import PixelFeatures, interpolation, taper, taper_reach
from mldcbp.features.windows import WindowGrid

# A class is likelier where there is more of it within about this σ, in pixels. That is judged
# from every sixth point.
_NEIGHBOURHOOD, _SPARSE_STEP = 40, 6
# A point is classified if its detail exceeds the first, times its best probability's excess over a
# half, plus the second, times the excess of that one's log odds over 2.
_DETAIL, _DETAIL_WHERE_SURE = 0.2, 0.3
# How many values a tile may hold, and how many points are classified at a time.
_MOST_VALUES, _POINTS = 14 * 10**6, 2**13


@dataclass(frozen=True, eq=False)
class ByPixel:
    """For a model that was trained on strokes: a decision at every second pixel."""

    features: PixelFeatures
    head: PixelHead
    shape: Shape

    #: The σ along Z, in pixels, over which a volume's probabilities are averaged.
    depth_sigma: ClassVar[float] = 1.5
    #: A class that is absent from the neighbourhood keeps this much of its chance.
    least_prior: ClassVar[float] = 0.05
    #: In pixels of the halved plane.
    grid_step: ClassVar[int] = 4

    @property
    def measuring(self) -> object:
        """Identify what `measure` depends on, apart from the image."""
        return self.features, self.shape

    @property
    def tile_side(self) -> int:
        """Choose a large side, because the margin is wide, unless that would take much memory."""
        planes = 10 + 9 * self.features.texture.channels + 2 * self.head.classes
        most = min(1280, 2 * math.isqrt(_MOST_VALUES // planes))
        return math.ceil(max(self.shape) / math.ceil(max(self.shape) / most))

    def statistics(self, image: Image, index: PlaneIndex) -> Any:
        """Measure what a tile needs to know of its whole plane, which is nothing."""
        return None

    def needs(self, box: Box) -> Box:
        """Find the pixels on which a tile's classes depend."""
        return self.features.needs(box, self.shape, taper_reach(_NEIGHBOURHOOD) + 4)

    def measure(self, pixels: np.ndarray, statistics: Any, box: Box) -> Sequence[np.ndarray]:
        """Give a tile's cells, how full they are, and its filters. No model has a say in those."""
        return self.features.describe(pixels)[:3]

    def project(self, cells: np.ndarray) -> np.ndarray:
        """Turn (rows, columns, numbers) cells into (components, rows, columns)."""
        components = self.head.axes.T @ cells.reshape(-1, cells.shape[2]).T
        return components.reshape(-1, *cells.shape[:2])

    def shares(self, measured: Sequence[np.ndarray], box: Box) -> np.ndarray:
        """Compute a tile's probabilities at every second pixel; 0 where no code is near."""
        cells, filled, filters = measured
        cells = np.vstack([self.project(cells), filled[None]])
        axes = self._axes(box)
        down, across = (taper(2 * (a.dense[:, None] - a.sparse), _NEIGHBOURHOOD) for a in axes)
        around = down @ self._at(cells, filters, axes[0].sparse, axes[1].sparse)[1] @ across.T
        around += self.least_prior * around.sum(axis=0) + 1e-6
        around *= self._densely(cells, filters, *axes)
        around /= around.sum(axis=0).clip(min=1e-12)
        return np.asarray(around)

    def winners(self, shares: np.ndarray, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """Give each pixel of a tile the best class, from 1, and that one's probability."""
        rows, columns = self._axes(box)
        size = (span.stop - span.start for span in box)
        return _doubled_winners(shares, rows.offset, columns.offset, *size)  # type: ignore[no-any-return]

    def _axes(self, box: Box) -> list["_Axis"]:
        return [
            _Axis.of(*spans, self.grid_step) for spans in zip(box, self.needs(box), strict=True)
        ]

    def _at(
        self, cells: np.ndarray, filters: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute the features and the probabilities on a grid of points of the halved window."""
        down, across = map(self.features.pooling, (rows, columns), cells.shape[1:])
        features = np.empty((len(self.head.mean), len(rows), len(columns)), np.float32)
        *means, responses = np.split(features, COMPONENTS * np.arange(1, len(down) + 1))
        responses[:] = filters.take(rows, axis=1).take(columns, axis=2)
        has_codes = np.ones(features.shape[1:], bool)
        for one, other, target in zip(down, across, means, strict=True):
            sums = one @ cells @ other.T
            np.multiply(sums[:-1], 1 / sums[-1].clip(min=1e-6), out=target)
            has_codes &= sums[-1] > 0
        shares = self.head.probabilities(features.reshape(len(features), -1))
        return features, shares.reshape(-1, *has_codes.shape) * has_codes

    def _densely(
        self, cells: np.ndarray, filters: np.ndarray, rows: "_Axis", columns: "_Axis"
    ) -> np.ndarray:
        """Compute the probabilities at every point under the box.

        They are interpolated from a grid, except where classes compete, or the filters show a
        detail in between that could matter. That spares most of the work on glass and in pure
        textures.
        """
        features, shares = self._at(cells, filters, rows.grid, columns.grid)
        down, across = (interpolation(axis.on_grid, len(axis.grid)) for axis in (rows, columns))
        shares = down @ shares @ across.T
        count = len(filters)
        corner = int(rows.dense[0]), int(columns.dense[0])
        gammas = (self.head.gammas.max(axis=0)[self.head.blocks] / self.head.units**2)[-count:]
        best = shares.max(axis=0)
        sure = best.clip(0.5, 0.999)
        log_odds = np.log(sure / (1 - sure))
        excess = -_DETAIL * (sure - 0.5) - _DETAIL_WHERE_SURE * (log_odds - 2).clip(min=0)
        _add_detail(filters, corner, features[-count:] @ across.T, rows.on_grid, gammas, excess)
        doubtful = np.flatnonzero((excess > 0) & (best > 0))
        for start in range(0, len(doubtful), _POINTS):
            at = np.divmod(doubtful[start : start + _POINTS], best.shape[1])
            chosen = np.empty((len(features), len(at[0])), np.float32)
            _interpolate(features[:-count], rows.on_grid[at[0]], columns.on_grid[at[1]], chosen)
            places = rows.dense[at[0]] * filters.shape[2] + columns.dense[at[1]]
            filters.reshape(count, -1).take(places, axis=1, out=chosen[-count:], mode="clip")
            shares[:, *at] = self.head.probabilities(chosen)
        return np.asarray(shares)


class _Axis(NamedTuple):
    """The points of a halved window at which a box is classified, along one axis.

    They are counted from the plane's edge, so that every tile takes the same ones.
    """

    #: All that the box's pixels are interpolated from, and its first pixel's place among theirs.
    dense: np.ndarray
    offset: int
    #: Some of them at even steps, and where each dense point lies among those.
    grid: np.ndarray
    on_grid: np.ndarray
    #: A few, throughout the window.
    sparse: np.ndarray

    @classmethod
    def of(cls, span: slice, window: slice, step: int) -> "_Axis":
        origin = window.start // 2
        length = (window.stop + 1) // 2 - origin
        dense = np.arange(max((span.start - 1) // 2, 0), min(span.stop // 2 + 1, origin + length))
        first = dense[0] // step
        grid = (step * np.arange(first, dense[-1] // step + 2) - origin).clip(max=length - 1)
        on_grid = (dense / step - first).astype(np.float32)
        sparse = np.arange(-origin % _SPARSE_STEP, length, _SPARSE_STEP)
        return cls(dense - origin, int(span.start - 2 * dense[0]), grid, on_grid, sparse)


@kernel
def _interpolate(
    planes: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    """Interpolate each plane at some points, between the three nearest of the grid."""
    width = planes.shape[2]
    corners = np.empty((3, len(rows)), np.uintp)
    weights = np.empty((2, len(rows)), np.float32)
    for point in range(len(rows)):
        down = rows[point] % 1
        across = columns[point] % 1
        first = int(rows[point]) * width + int(columns[point])
        corners[0, point] = first
        corners[1, point] = first + (width if down > across else 1)
        corners[2, point] = first + width + 1
        weights[0, point] = max(down, across)
        weights[1, point] = min(down, across)
    for number in range(len(planes)):
        flat = planes[number].ravel()
        for point in range(len(rows)):
            a, b, c = flat[corners[0, point]], flat[corners[1, point]], flat[corners[2, point]]
            out[number, point] = a + weights[0, point] * (b - a) + weights[1, point] * (c - b)


@kernel
def _add_detail(
    filters: np.ndarray,
    corner: tuple[int, int],
    lines: np.ndarray,
    rows: np.ndarray,
    gammas: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the kernel's squared distance from the filters to what lies between the grid's lines."""
    for row, number in np.ndindex(len(out), len(filters)):
        above = lines[number, int(rows[row])]
        below = lines[number, int(rows[row]) + 1]
        fraction = np.float32(rows[row] % 1)
        actual = filters[number, corner[0] + row, corner[1] :]
        detail = out[row]
        gamma = gammas[number]
        for column in range(len(detail)):
            miss = actual[column] - above[column] - fraction * (below[column] - above[column])
            detail[column] += gamma * miss * miss


@dataclass(frozen=True, eq=False)
class ByWindow:
    """For every other model: a decision for the window round each cell, as if it were an image."""

    family: CodeHistograms
    head: Head
    grid: WindowGrid

    #: Its windows are too wide to gain from the neighbouring planes.
    depth_sigma: ClassVar[float] = 0

    @property
    def measuring(self) -> object:
        return self.family, self.grid

    @property
    def tile_side(self) -> int:
        return self.grid.block_side(self.family) * self.grid.cell

    def statistics(self, image: Image, index: PlaneIndex) -> Any:
        if not (isinstance(self.family, CodeCounts) and self.family.descriptor.takes_survey):
            return None  # without resampling a plane for nothing
        height, width = self.grid.shape
        return self.family.plane_statistics(
            resample_image(image.plane(index), (height, width)).data
        )

    def needs(self, box: Box) -> Box:
        return self.grid.needs(self.family, self._cells(box).window).window

    def measure(self, pixels: np.ndarray, statistics: Any, box: Box) -> Sequence[np.ndarray]:
        return [self.grid.pooled(self.family, pixels, statistics, self._cells(box).window)]

    def shares(self, measured: Sequence[np.ndarray], box: Box) -> np.ndarray:
        (pooled,) = measured
        rows = self.family.shorten(pooled.reshape(-1, self.family.width))
        shares = self.head.predict([rows]).probabilities
        return shares.T.reshape(-1, *pooled.shape[:2]).astype(np.float32)

    def winners(self, shares: np.ndarray, box: Box) -> tuple[np.ndarray, np.ndarray]:
        spread = self.grid.spread(shares, self._cells(box).window, box)
        winners = np.zeros(spread.shape[1:], np.uint8)
        confidence = np.zeros_like(spread[0])
        for number, share in enumerate(spread, 1):
            winners[share > confidence] = number
            np.maximum(confidence, share, out=confidence)
        return winners, confidence

    def _cells(self, box: Box) -> Tile:
        """Find the cells under a box, with a margin of one to interpolate to."""
        side = self.grid.cell
        rows, columns = (slice(span.start // side, math.ceil(span.stop / side)) for span in box)
        return tile_at((rows, columns), self.grid.cells, 1)


@kernel
def _doubled_winners(
    shares: np.ndarray, top: int, left: int, height: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate (class, row, column) to twice the size, and keep the best in a box of that."""
    classes, rows, columns = shares.shape
    winners = np.zeros((height, width), np.uint8)
    best = np.zeros((height, width), np.float32)
    near, far = np.float32(0.75), np.float32(0.25)
    line = np.empty(columns + 2, np.float32)
    doubled = np.empty(2 * columns, np.float32)
    for row, number in np.ndindex(height, classes):
        coarse_row = (top + row) // 2
        beside = min(max(coarse_row + 2 * ((top + row) % 2) - 1, 0), rows - 1)
        one = shares[number, coarse_row]
        other = shares[number, beside]
        inner = line[1:]
        for column in range(columns):
            inner[column] = near * one[column] + far * other[column]
        line[0], line[-1] = line[1], line[-2]
        for column in range(columns):
            middle = near * inner[column]
            doubled[np.uintp(2 * column)] = middle + far * line[column]
            doubled[np.uintp(2 * column + 1)] = middle + far * line[np.uintp(column + 2)]
        wanted = doubled[left:]
        winner = winners[row]
        highest = best[row]
        for column in range(width):
            is_better = wanted[column] > highest[column]
            winner[column] = np.uint8(number + 1) if is_better else winner[column]
            highest[column] = wanted[column] if is_better else highest[column]
    return winners, best
