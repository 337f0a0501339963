"""Two ways from the pixels round a tile to the class and the confidence of each pixel in it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mldcbp.classifier.head import Head
from mldcbp.classifier.pixel_head import COMPONENTS, PixelHead
from mldcbp.core.image import Exposure, Image, PlaneIndex
from mldcbp.core.jit import kernel
from mldcbp.core.outlines import Box
from mldcbp.core.resampling import Shape, resample_image
from mldcbp.core.tiles import Tile, tile_at
from mldcbp.features.code_histograms import CodeHistograms
from mldcbp.features.exposure import plane_exposure
from mldcbp.features.families.paper import CodeCounts
from mldcbp.features.filters import filter_bank
from mldcbp.features.pixels import PixelFeatures, taper, taper_reach
from mldcbp.features.windows import WindowGrid

# A class is likelier where there is more of it within about this σ, in pixels. That is judged
# from every fourth point, and a class that is absent there keeps a chance.
_NEIGHBOURHOOD, _SPARSE_STEP, _LEAST_PRIOR = 40, 4, 0.1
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
        """Large, because the margin is wide, unless that would take much memory."""
        planes = 10 + 9 * self.features.texture.channels + 2 * self.head.classes
        most = min(1280, 2 * math.isqrt(_MOST_VALUES // planes))
        return math.ceil(max(self.shape) / math.ceil(max(self.shape) / most))

    def statistics(self, image: Image, index: PlaneIndex) -> Exposure:
        return plane_exposure(image, index, self.shape)

    def needs(self, box: Box) -> Box:
        return self.features.needs(box, self.shape, taper_reach(_NEIGHBOURHOOD) + 4)

    def classify(
        self, pixels: np.ndarray, exposure: Exposure, box: Box
    ) -> tuple[np.ndarray, np.ndarray]:
        """Classes from 1, or 0 where there is no code near, and their confidence."""
        cells = self.features.projected(pixels, self.head.axes)
        filters = filter_bank(pixels, exposure, self.features.texture.colour)
        mean, units = self.head.mean[:, None, None], self.head.units[:, None, None]
        cells[:-1] = (cells[:-1] - mean[:COMPONENTS] * cells[-1]) / units[:COMPONENTS]
        filters -= mean[-len(filters) :]
        filters /= units[-len(filters) :]
        dense, sparse, starts = [], [], []
        for span, window, length in zip(box, self.needs(box), filters.shape[1:], strict=True):
            start, stop = span.start - window.start, span.stop - window.start
            dense.append(slice(max((start - 1) // 2, 0), min(stop // 2 + 1, length)))
            sparse.append(slice(-(window.start // 2) % _SPARSE_STEP, length, _SPARSE_STEP))
            starts.append(start - 2 * dense[-1].start)
        down, across = (
            taper(2 * (np.r_[own][:, None] - np.r_[few]), _NEIGHBOURHOOD)
            for own, few in zip(dense, sparse, strict=True)
        )
        around = down @ self._probabilities(cells, filters, *sparse) @ across.T
        around += _LEAST_PRIOR * around.sum(axis=0) + 1e-6
        around *= self._probabilities(cells, filters, *dense)
        around /= around.sum(axis=0).clip(min=1e-12)
        return _doubled_winners(around, *starts, *(span.stop - span.start for span in box))

    def _probabilities(
        self, cells: np.ndarray, filters: np.ndarray, rows: slice, columns: slice
    ) -> np.ndarray:
        """(classes, rows, columns) at some points of the halved window."""
        down, across = (
            self.features.pooling(np.r_[span], count * self.features.cell)
            for span, count in zip((rows, columns), cells.shape[1:], strict=True)
        )
        lines, filters = [cells @ weights.T for weights in across], filters[:, rows, columns]
        found = np.empty((self.head.classes, *filters.shape[1:]), np.float32)
        height = max(1, _POINTS // filters.shape[2])
        for band in (slice(top, top + height) for top in range(0, found.shape[1], height)):
            used = np.flatnonzero(down[-1][band].any(axis=0))
            near = slice(used[0], used[-1] + 1)
            sums = [own[band, near] @ line[:, near] for own, line in zip(down, lines, strict=True)]
            features = np.empty((len(self.head.mean), *sums[0].shape[1:]), np.float32)
            *means, responses = np.split(features, COMPONENTS * np.arange(1, len(sums) + 1))
            for own, target in zip(sums, means, strict=True):
                np.multiply(own[:-1], 1 / own[-1].clip(min=1e-6), out=target)
            responses[:] = filters[:, band]
            shares = self.head.probabilities(features.reshape(len(features), -1))
            found[:, band] = shares.reshape(-1, *features.shape[1:]) * (sums[0][-1] > 0)
        return found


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
        self, pixels: np.ndarray, statistics: Any, box: Box
    ) -> tuple[np.ndarray, np.ndarray]:
        cells = self._cells(box).window
        pooled = self.grid.pooled(self.family, pixels, statistics, cells)
        shares = self.head.predict([pooled.reshape(-1, self.family.width)]).probabilities
        shares = shares.T.reshape(-1, *pooled.shape[:2]).astype(np.float32)
        spread = self.grid.spread(shares, cells, box)
        winners, confidence = np.zeros(spread.shape[1:], np.uint8), np.zeros_like(spread[0])
        for number, share in enumerate(spread, 1):
            winners[share > confidence] = number
            np.maximum(confidence, share, out=confidence)
        return winners, confidence

    def _cells(self, box: Box) -> Tile:
        """Those under a box, with a margin of one to interpolate to."""
        side = self.grid.cell
        rows, columns = (slice(span.start // side, math.ceil(span.stop / side)) for span in box)
        return tile_at((rows, columns), self.grid.cells, 1)


@kernel
def _doubled_winners(
    shares: np.ndarray, top: int, left: int, height: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate (class, row, column) to twice the size, and keep the best in a box of that."""
    classes, rows, columns = shares.shape
    winners, best = np.zeros((height, width), np.uint8), np.zeros((height, width), np.float32)
    near, far = np.float32(0.75), np.float32(0.25)
    line, doubled = np.empty(columns + 2, np.float32), np.empty(2 * columns, np.float32)
    for row, number in np.ndindex(height, classes):
        own = (top + row) // 2
        beside = min(max(own + 2 * ((top + row) % 2) - 1, 0), rows - 1)
        one, other, inner = shares[number, own], shares[number, beside], line[1:]
        for column in range(columns):
            inner[column] = near * one[column] + far * other[column]
        line[0], line[-1] = line[1], line[-2]
        for column in range(columns):
            middle = near * inner[column]
            doubled[np.uintp(2 * column)] = middle + far * line[column]
            doubled[np.uintp(2 * column + 1)] = middle + far * line[np.uintp(column + 2)]
        wanted, winner, highest = doubled[left:], winners[row], best[row]
        for column in range(width):
            is_better = wanted[column] > highest[column]
            winner[column] = np.uint8(number + 1) if is_better else winner[column]
            highest[column] = wanted[column] if is_better else highest[column]
    return winners, best
