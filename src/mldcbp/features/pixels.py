"""What describes a pixel of a map: the texture in three windows round it, and fine filters."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.core.image import Exposure
from mldcbp.core.options import MapOptions
from mldcbp.core.outlines import Box
from mldcbp.core.tiles import cut
from mldcbp.features import filters
from mldcbp.features.families.texture import Texture

#: Half the window, the window itself and twice the window. Each is four σ wide.
WINDOW_FACTORS = 0.5, 1.0, 2.0
_REACH_IN_SIGMAS = 2.3
# A larger table of counts would not stay in the processor's cache.
_COUNTS_AT_ONCE = 2**20


def cell_side(window: int) -> int:
    """Choose the side of the cells in which codes are counted: even, so that it can be halved."""
    return max(4, 2 * round(window / 8))


def taper(distances: np.ndarray, sigma: float) -> np.ndarray:
    """Make a Gaussian that peaks at 1, lowered so that it ends without a step."""
    floor = math.exp(-(_REACH_IN_SIGMAS**2) / 2)
    heights = np.exp(-np.minimum((distances / sigma) ** 2, 30) / 2)
    return (np.maximum(heights - floor, 0) / (1 - floor)).astype(np.float32)


def taper_reach(sigma: float) -> int:
    return math.ceil(_REACH_IN_SIGMAS * sigma)


@dataclass(frozen=True)
class PixelFeatures:
    """Every piece of a plane that is given to it must start at a multiple of `cell`."""

    texture: Texture
    cell: int
    window: int

    def __post_init__(self) -> None:
        MapOptions(self.window)  # refuses a size that cannot map

    @property
    def sigmas(self) -> list[float]:
        """Give the σ of the windows. A narrower one would jump from cell to cell."""
        return [max(factor * self.window / 4, 0.55 * self.cell) for factor in WINDOW_FACTORS]

    @property
    def margin(self) -> int:
        cells = taper_reach(self.sigmas[-1]) + self.cell // 2
        return max(cells + self.texture.margin, filters.REACH)

    def needs(self, box: Box, shape: tuple[int, ...], beyond: int = 0) -> Box:
        """Find the pixels on which the features depend, in a box and that far beyond it."""
        reach = self.margin + beyond
        cell = self.cell
        rows, columns = (
            slice(max(span.start - reach, 0) // cell * cell, min(span.stop + reach, length))
            for span, length in zip(box, shape, strict=True)
        )
        return rows, columns

    def pooling(self, places: np.ndarray, length: int) -> list[np.ndarray]:
        """Make each window's (places, cells) weights along an axis of the halved plane."""
        centres = (np.arange(math.ceil(length / self.cell)) + 0.5) * self.cell
        return [taper(2 * places[:, None] + 1 - centres, sigma) for sigma in self.sigmas]

    def at(
        self, pixels: np.ndarray, exposure: Exposure, places: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Measure the window's counts and the features at (row, column) places of the halved plane.

        The features are the mean root shares in each window, followed by the filters.
        """
        down, across = map(self.pooling, places.T, pixels.shape[1:])
        counts = np.zeros((len(places), self.texture.width), np.float32)
        roots = np.zeros((len(places), len(WINDOW_FACTORS), self.texture.width), np.float32)
        totals = np.zeros((*roots.shape[:2], 1), np.float32)
        wanted = down[-1].T @ across[-1] > 0
        for (rows, columns), cell_counts, cell_roots, filled in self._cells(pixels, wanted):
            for number, factor in enumerate(WINDOW_FACTORS):
                weights = _sparse(down[number].take(rows, 1) * across[number].take(columns, 1))
                roots[:, number] += weights @ cell_roots
                totals[:, number] += weights @ filled
                if factor == 1:
                    counts += weights @ cell_counts
        responses = filters.filter_bank(pixels, exposure, self.texture.colour)[:, *places.T]
        means = (roots / totals.clip(min=1e-6)).reshape(len(places), -1)
        return counts * (totals[:, 0] > 0), np.hstack([means, responses.T])

    def at_exposures(self, rows: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Move rows of `at` from their old exposures to new ones."""
        moved = rows.copy()
        responses = moved[:, len(WINDOW_FACTORS) * self.texture.width :]
        changes, distinct = pd.factorize(np.fromiter(zip(old, new, strict=True), object))
        colour = self.texture.colour
        for number, (before, after) in enumerate(distinct):
            chosen = changes == number
            responses[chosen] = filters.at_exposure(responses[chosen], before, after, colour)
        return moved

    def projected(self, pixels: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """Project cells' root shares on k axes, and add how full they are: (k + 1, rows, columns).

        Pooling is linear, so it can wait until a cell has been cut down to these few numbers.
        """
        shape = [math.ceil(side / self.cell) for side in pixels.shape[1:]]
        described = np.empty((axes.shape[1] + 1, *shape), np.float32)
        for cells, _, roots, filled in self._cells(pixels, np.ones(shape, bool)):
            described[:, *cells] = np.hstack([roots @ axes, filled]).T
        return described

    def _cells(
        self, pixels: np.ndarray, wanted: np.ndarray
    ) -> Iterator[tuple[Any, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the wanted cells in batches: places, counts, weighted root shares and weights.

        A cell weighs the share of its pixels that have codes. The plane is mirrored at its edges,
        or the cells there would have fewer codes, and so look like another texture.
        """
        cell = self.cell
        margin = self.texture.margin
        _, _, bins = self.texture.layout
        if np.ma.is_masked(pixels):
            pixels = np.ma.filled(pixels.astype(np.promote_types(pixels.dtype, "f4")), np.nan)
        rims = [(margin, margin + -side % cell) for side in pixels.shape[1:]]
        padded = np.pad(np.asarray(pixels), [(0, 0), *rims], "reflect")
        most = max(4, min(512 // cell, math.isqrt(_COUNTS_AT_ONCE // self.texture.width)))
        height, width = (math.ceil(n / math.ceil(n / most)) for n in wanted.shape)
        for tile in cut(wanted.shape, 0, size=(height, width)):
            if not (tile_wanted := wanted[tile.box]).any():
                continue
            window = [slice(span.start * cell, span.stop * cell + 2 * margin) for span in tile.box]
            slots = np.where(
                tile_wanted, tile_wanted.cumsum().reshape(tile_wanted.shape) - 1, -1
            ).astype(np.int32)
            slots = slots.repeat(cell, axis=1).repeat(cell, axis=0)
            core = slice(margin, margin + len(slots)), slice(margin, margin + slots.shape[1])
            counts = self.texture.tally(
                padded[:, *window], None, core, slots, int(tile_wanted.sum())
            )
            counts = self.texture.finish(counts)
            filled = counts[:, :bins].sum(axis=1, keepdims=True) / (2 * cell**2)
            roots = counts * (filled / (2 * cell**2))
            places = [
                at + span.start for at, span in zip(tile_wanted.nonzero(), tile.box, strict=True)
            ]
            yield places, counts, np.sqrt(roots, out=roots), filled


def _sparse(weights: np.ndarray) -> Any:
    """Make a sparse matrix, several times as fast as scipy's own conversion."""
    from scipy.sparse import csr_array

    height, width = weights.shape
    places = np.flatnonzero(weights != 0)
    starts = np.searchsorted(places, np.arange(height + 1) * width)
    return csr_array((weights.take(places), places % width, starts), shape=weights.shape)
