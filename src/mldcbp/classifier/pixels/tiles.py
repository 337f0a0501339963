"""Two ways from the pixels round a tile to the class and the confidence of each pixel in it."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mldcbp.classifier.pixels.head import COMPONENTS, PixelHead
from mldcbp.classifier.regions.head import Head
from mldcbp.core.image import Exposure, Image, PlaneIndex
from mldcbp.core.jit import kernel
from mldcbp.core.outlines import Box
from mldcbp.core.resampling import Shape, resample_image
from mldcbp.core.tiles import Tile, tile_at
from mldcbp.features.exposure import plane_exposure
from mldcbp.features.families.paper import CodeCounts
from mldcbp.features.family import CodeHistograms
from mldcbp.features.filters import filter_bank
from mldcbp.features.pixels import PixelFeatures, taper, taper_reach
from mldcbp.features.windows import WindowGrid

# A class is likelier where there is more of it within about this σ, in pixels. That is judged
# from every sixth point, and a class that is absent there keeps a chance.
_NEIGHBOURHOOD, _SPARSE_STEP, _LEAST_PRIOR = 40, 6, 0.1
# A point is classified if its detail exceeds the first, times its best probability's excess over a
# half, plus the second, times the excess of that one's log odds over 2.
_DETAIL, _DETAIL_WHERE_SURE = 0.2, 0.3
# How many values a tile may hold, and how many points are classified at a time.
_MOST_VALUES, _POINTS = 10**7, 2**13


@dataclass(frozen=True, eq=False)
class ByPixel:
    """For a model that was trained on strokes: a decision at every second pixel."""

    features: PixelFeatures
    head: PixelHead
    shape: Shape

    @property
    def tile_side(self) -> int:
        """Choose a large side, because the margin is wide, unless that would take much memory."""
        planes = 10 + 9 * self.features.texture.channels + 2 * self.head.classes
        most = min(1280, 2 * math.isqrt(_MOST_VALUES // planes))
        return math.ceil(max(self.shape) / math.ceil(max(self.shape) / most))

    def statistics(self, image: Image, index: PlaneIndex) -> Exposure:
        if self.head.exposures is None:
            return plane_exposure(image, index, self.shape)
        return self.head.exposures.choose(image, index, self.shape, self.features.window)

    def needs(self, box: Box) -> Box:
        return self.features.needs(box, self.shape, taper_reach(_NEIGHBOURHOOD) + 4)

    def classify(
        self, pixels: np.ndarray, exposure: Exposure, box: Box, probabilities: bool
    ) -> list[np.ndarray]:
        """Give a tile's classes from 1 (0 where no code is near), and their probabilities."""
        cells = self.features.projected(pixels, self.head.axes)
        filters = filter_bank(pixels, exposure, self.features.texture.colour)
        mean = self.head.mean[:, None, None]
        units = self.head.units[:, None, None]
        cells[:-1] = (cells[:-1] - mean[:COMPONENTS] * cells[-1]) / units[:COMPONENTS]
        filters -= mean[-len(filters) :]
        filters /= units[-len(filters) :]
        axes = [
            _Axis.of(*along_axis)
            for along_axis in zip(box, self.needs(box), filters.shape[1:], strict=True)
        ]
        down, across = (taper(2 * (a.dense[:, None] - a.sparse), _NEIGHBOURHOOD) for a in axes)
        around = down @ self._at(cells, filters, axes[0].sparse, axes[1].sparse)[1] @ across.T
        around += _LEAST_PRIOR * around.sum(axis=0) + 1e-6
        around *= self._densely(cells, filters, *axes)
        around /= around.sum(axis=0).clip(min=1e-12)
        place = axes[0].offset, axes[1].offset, *(span.stop - span.start for span in box)
        each = (_doubled_winners(shares[None], *place)[1] for shares in around if probabilities)
        return [*_doubled_winners(around, *place), *each]

    def _at(
        self, cells: np.ndarray, filters: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute the features and the probabilities on a grid of points of the halved window."""
        down, across = (
            self.features.pooling(places, count * self.features.cell)
            for places, count in zip((rows, columns), cells.shape[1:], strict=True)
        )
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

        They are interpolated from every other point, except where the filters show a detail in
        between that could matter. That spares most of the work on glass and in pure textures.
        """
        features, shares = self._at(cells, filters, rows.alternate, columns.alternate)
        shares = _between(shares, rows, columns)
        count = len(filters)
        filters = filters[
            :, rows.dense[0] : rows.dense[-1] + 1, columns.dense[0] : columns.dense[-1] + 1
        ]
        gammas = self.head.gammas.max(axis=0)[self.head.blocks[-count:]]
        detail = _detail(filters, features[-count:], gammas, rows.sides, columns.sides)
        best = shares.max(axis=0)
        sure = best.clip(0.5, 0.999)
        log_odds = np.log(sure / (1 - sure))
        least = _DETAIL * (sure - 0.5) + _DETAIL_WHERE_SURE * (log_odds - 2).clip(min=0)
        doubtful = np.flatnonzero((detail > least) & (best > 0))
        for start in range(0, len(doubtful), _POINTS):
            down, across = np.divmod(doubtful[start : start + _POINTS], best.shape[1])
            corners = rows.sides[:, down] * features.shape[2] + columns.sides[:, across]
            row_features = np.empty((len(features), len(down)), np.float32)
            _midway(features[:-count].reshape(len(features) - count, -1), *corners, row_features)
            row_features[-count:] = filters[:, down, across]
            shares[:, down, across] = self.head.probabilities(row_features)
        return shares


class _Axis(NamedTuple):
    """The points of a halved window at which a box is classified, along one axis.

    They are counted from the plane's edge, so that every tile takes the same ones.
    """

    #: All that the box's pixels are interpolated from, and its first pixel's place among theirs.
    dense: np.ndarray
    offset: int
    #: Every other one, and for each dense point the two of those that it lies between.
    alternate: np.ndarray
    sides: np.ndarray
    #: A few, throughout the window.
    sparse: np.ndarray

    @classmethod
    def of(cls, span: slice, window: slice, length: int) -> "_Axis":
        origin = window.start // 2
        dense = np.arange(max((span.start - 1) // 2, 0), min(span.stop // 2 + 1, origin + length))
        sides = np.array([dense // 2, (dense + 1) // 2])
        alternate = (2 * np.arange(sides.min(), sides.max() + 1) - origin).clip(max=length - 1)
        sparse = np.arange(-origin % _SPARSE_STEP, length, _SPARSE_STEP)
        offset = int(span.start - 2 * dense[0])
        return cls(dense - origin, offset, alternate, sides - sides.min(), sparse)


def _between(planes: np.ndarray, rows: _Axis, columns: _Axis) -> np.ndarray:
    wide = planes.take(columns.sides[0], axis=2) + planes.take(columns.sides[1], axis=2)
    return np.asarray((wide.take(rows.sides[0], axis=1) + wide.take(rows.sides[1], axis=1)) / 4)


@kernel
def _midway(planes: np.ndarray, ones: np.ndarray, others: np.ndarray, out: np.ndarray) -> None:
    for number in range(len(planes)):
        plane = planes[number]
        for point in range(len(ones)):
            both = plane[np.uintp(ones[point])] + plane[np.uintp(others[point])]
            out[number, point] = both * np.float32(0.5)


@kernel
def _detail(
    dense: np.ndarray, alternate: np.ndarray, gammas: np.ndarray, rows: Any, columns: Any
) -> np.ndarray:
    """Measure the kernel's squared distance from each point's filters to their interpolation."""
    detail = np.zeros(dense.shape[1:], np.float32)
    for number, row in np.ndindex(dense.shape[:2]):
        above = alternate[number, rows[0, row]]
        below = alternate[number, rows[1, row]]
        for column in range(dense.shape[2]):
            left = np.uintp(columns[0, column])
            right = np.uintp(columns[1, column])
            mean = (above[left] + above[right] + below[left] + below[right]) * np.float32(0.25)
            detail[row, column] += gammas[number] * (dense[number, row, column] - mean) ** 2
    return detail


@dataclass(frozen=True, eq=False)
class ByWindow:
    """For every other model: a decision for the window round each cell, as if it were an image."""

    family: CodeHistograms
    head: Head
    grid: WindowGrid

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

    def classify(
        self, pixels: np.ndarray, statistics: Any, box: Box, probabilities: bool
    ) -> list[np.ndarray]:
        cells = self._cells(box).window
        pooled = self.grid.pooled(self.family, pixels, statistics, cells)
        rows = self.family.shorten(pooled.reshape(-1, self.family.width))
        shares = self.head.predict([rows]).probabilities
        shares = shares.T.reshape(-1, *pooled.shape[:2]).astype(np.float32)
        spread = self.grid.spread(shares, cells, box)
        winners = np.zeros(spread.shape[1:], np.uint8)
        confidence = np.zeros_like(spread[0])
        for number, share in enumerate(spread, 1):
            winners[share > confidence] = number
            np.maximum(confidence, share, out=confidence)
        return [winners, confidence, *(spread if probabilities else ())]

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
