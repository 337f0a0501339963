"""Counts in a window that slides over a plane, for texture maps."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mldcbp.core.jit import inlined, kernel
from mldcbp.core.outlines import Box
from mldcbp.core.tiles import Tile, tile_at
from mldcbp.features.family import CodeHistograms
from mldcbp.features.pixels import interpolation

_CELLS_ACROSS = 4  # a window


@dataclass(frozen=True)
class WindowGrid:
    """A plane divided into square cells, each described by the Gaussian window around it.

    `window` is four standard deviations wide. Counting cells instead of pixels is what makes
    a map quick; scores are interpolated between the cells' centres.
    """

    shape: tuple[int, ...]
    window: int

    @property
    def cell(self) -> int:
        return round(self.window / _CELLS_ACROSS)

    @property
    def cells(self) -> tuple[int, int]:
        return math.ceil(self.shape[0] / self.cell), math.ceil(self.shape[1] / self.cell)

    @property
    def weights(self) -> np.ndarray:
        """Make weights that peak at 1, so that pooled counts still tell the number of pixels."""
        offsets = np.arange(-2, 3) * self.cell / (self.window / 4)
        return np.exp(-(offsets**2) / 2).astype(np.float32)

    def block_side(self, family: CodeHistograms) -> int:
        """Say how many cells to take at a time, so that memory is bounded."""
        most = max(8, min(64, 1024 // self.cell, math.isqrt(2**23 // family.width)))
        return math.ceil(max(self.cells) / math.ceil(max(self.cells) / most))  # equal shares

    @staticmethod
    def around(at: np.ndarray) -> Box:
        """Find the box that holds some (row, column) positions."""
        top, left = at.min(axis=0).tolist()
        bottom, right = at.max(axis=0).tolist()
        return slice(top, bottom + 1), slice(left, right + 1)

    def pixels(self, cells: Box) -> Box:
        rows, columns = (
            slice(span.start * self.cell, min(span.stop * self.cell, length))
            for span, length in zip(cells, self.shape, strict=True)
        )
        return rows, columns

    def needs(self, family: CodeHistograms, cells: Box) -> Tile:
        """Find the pixels that `pooled` reads for these cells."""
        return tile_at(self.pixels(self._neighbourhood(cells).window), self.shape, family.margin)

    def pooled(
        self, family: CodeHistograms, window: np.ndarray, statistics: Any, cells: Box
    ) -> np.ndarray:
        """Pool the (rows, columns, width) counts of the windows around some cells."""
        around = self._neighbourhood(cells)
        wanted = np.ones([span.stop - span.start for span in around.window], bool)
        counts = self._cell_counts(family, window, statistics, cells, wanted).reshape(
            *wanted.shape, -1
        )
        rows, columns = around.core
        return _pool(counts, self.weights, rows.start, rows.stop, columns.start, columns.stop)

    def pooled_at(
        self, family: CodeHistograms, window: np.ndarray, statistics: Any, at: np.ndarray
    ) -> np.ndarray:
        """Pool the windows of a few (row, column) cells, at the cost of their neighbours alone."""
        cells = self.around(at)
        side = len(self.weights)
        around = self._neighbourhood(cells).window
        shape = [span.stop - span.start for span in around]
        near = (
            at[:, None] - [span.start for span in around] + list(np.ndindex(side, side)) - side // 2
        )
        inside = ((near >= 0) & (near < shape)).all(axis=2)
        places = np.ravel_multi_index(tuple(np.moveaxis(near, 2, 0)), shape, mode="clip")
        wanted = np.bincount(places.ravel(), minlength=math.prod(shape)) > 0
        counts = self._cell_counts(family, window, statistics, cells, wanted.reshape(shape))
        weights = np.outer(self.weights, self.weights).ravel() * inside
        return np.asarray(np.einsum("nk,nkb->nb", weights, counts[wanted.cumsum()[places] - 1]))

    def spread(self, values: np.ndarray, cells: Box, pixels: Box) -> np.ndarray:
        """Interpolate (k, rows, columns) values of some cells to a box of pixels."""
        down, across = map(self._interpolation, pixels, cells)
        return down @ values @ across.T

    def _cell_counts(
        self,
        family: CodeHistograms,
        window: np.ndarray,
        statistics: Any,
        cells: Box,
        wanted: np.ndarray,
    ) -> np.ndarray:
        """Count a row for each wanted cell in the neighbourhood of `cells`."""
        core = self.needs(family, cells).core
        slots = np.where(wanted, wanted.cumsum().reshape(wanted.shape) - 1, -1).astype(np.int32)
        slots = slots.repeat(self.cell, axis=1).repeat(self.cell, axis=0)
        slots = np.ascontiguousarray(
            slots[: core[0].stop - core[0].start, : core[1].stop - core[1].start]
        )
        counts = family.tally(window, statistics, core, slots, int(wanted.sum()))
        # Finished cell by cell, or a texture of high contrast would spread over its neighbour.
        return family.finish(counts).astype(np.float32, copy=False)

    def _interpolation(self, pixels: slice, cells: slice) -> np.ndarray:
        position = (np.arange(pixels.start, pixels.stop) + 0.5) / self.cell - 0.5
        return interpolation(position - cells.start, cells.stop - cells.start)

    def _neighbourhood(self, cells: Box) -> Tile:
        return tile_at(cells, self.cells, len(self.weights) // 2)


@kernel
def _pool(
    counts: np.ndarray, weights: np.ndarray, top: int, bottom: int, left: int, right: int
) -> np.ndarray:
    """Apply five weights down the columns, then along the rows. Beyond the edge they are 0."""
    height, width, bins = counts.shape
    pooled = np.empty((bottom - top, right - left, bins), np.float32)
    line = np.empty((width, bins), np.float32)
    for row in range(top, bottom):
        _weigh(counts.reshape(height, -1), row, weights, line.ravel())
        for column in range(left, right):
            _weigh(line, column, weights, pooled[row - top, column - left])
    return pooled


@inlined
def _weigh(rows: np.ndarray, centre: int, weights: np.ndarray, out: np.ndarray) -> None:
    last = len(rows) - 1
    a = rows[max(centre - 2, 0)]
    b = rows[max(centre - 1, 0)]
    c = rows[centre]
    d = rows[min(centre + 1, last)]
    e = rows[min(centre + 2, last)]
    wa = weights[0] * (centre >= 2)
    wb = weights[1] * (centre >= 1)
    wc = weights[2]
    wd = weights[3] * (centre + 1 <= last)
    we = weights[4] * (centre + 2 <= last)
    for n in range(len(out)):
        out[n] = wa * a[n] + wb * b[n] + wc * c[n] + wd * d[n] + we * e[n]
