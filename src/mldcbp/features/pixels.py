"""What describes a pixel of a map: the texture in three windows round it, and fine filters."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.core.outlines import Box
from mldcbp.descriptors.cross_binary import bit_pixel, encode_span
from mldcbp.features import filters
from mldcbp.features.families.texture import Texture
from mldcbp.features.filters import Layout, Neighbourhood
from mldcbp.features.pyramid import (
    channel_pairs,
    coded_pixels,
    folded_bins,
    pyramid,
    single_precision,
)
from mldcbp.features.short_rows import mean_and_axes

#: Half the window, the window itself and twice the window. Each is four σ wide.
WINDOW_FACTORS = 0.5, 1.0, 2.0
_REACH_IN_SIGMAS = 2.3
# With the 1 that counts it, a code's numbers fill one vector of the processor.
_CODE_COMPONENTS = 15
# A deviation that is smaller than this share of the level is rounding error.
_LEAST_SPREAD = 1e-3


def cell_side(window: int) -> int:
    """Choose the side of the cells in which codes are counted: even, so that it can be halved."""
    return max(4, 2 * round(window / 8))


def taper(distances: np.ndarray, sigma: float) -> np.ndarray:
    """Make a Gaussian that peaks at 1, lowered so that it ends without a step."""
    floor = math.exp(-(_REACH_IN_SIGMAS**2) / 2)
    heights = np.exp(-np.minimum((distances / sigma) ** 2, 30) / 2)
    return (np.maximum(heights - floor, 0) / (1 - floor)).astype(np.float32)


def taper_reach(sigma: float) -> int:
    """Say how far a taper reaches."""
    return math.ceil(_REACH_IN_SIGMAS * sigma)


class Description(NamedTuple):
    """What is measured in a piece of a plane, before any model has a say."""

    #: (rows, columns, numbers) the texture of each cell, times the share of it that has codes.
    cells: np.ndarray
    #: (rows, columns) that share.
    filled: np.ndarray
    #: (filter, row, column) at every second pixel.
    filters: np.ndarray
    around: Neighbourhood


@dataclass(frozen=True)
class PixelFeatures:
    """Measures pieces of a plane for a map. Each piece must start at a multiple of `cell`."""

    texture: Texture
    cell: int
    window: int

    @property
    def sigmas(self) -> list[float]:
        """Give the σ of the windows. A narrower one would jump from cell to cell."""
        return [max(factor * self.window / 4, 0.55 * self.cell) for factor in WINDOW_FACTORS]

    @property
    def margin(self) -> int:
        """Say how far from a pixel its features look."""
        codes = taper_reach(self.sigmas[-1]) + self.cell // 2 + self.texture.margin
        return max(codes, taper_reach(self.window) + 2 * self.cell, filters.REACH)

    @property
    def kinds(self) -> list[str]:
        """Say how the codes are weighted in each part of a scale."""
        return [kind for kind in self.texture.kinds if not kind.startswith("log")]

    @property
    def width(self) -> int:
        """Count the numbers that give the texture of a cell or a window."""
        components = _code_vectors(self.texture.orientation).shape[1] - 1
        return len(self.texture.scales) * len(self.kinds) * components

    @property
    def filter_layout(self) -> Layout:
        """Describe the filters."""
        return filters.filter_layout(self.texture.channels, self.texture.colour)

    def needs(self, box: Box, shape: tuple[int, ...], beyond: int = 0) -> Box:
        """Find the pixels on which the features depend, in a box and that far beyond it."""
        reach = self.margin + beyond
        cell = self.cell
        rows, columns = (
            slice(max(span.start - reach, 0) // cell * cell, min(span.stop + reach, length))
            for span, length in zip(box, shape, strict=True)
        )
        return rows, columns

    def pooling(self, places: np.ndarray, cells: int) -> list[np.ndarray]:
        """Make each window's (places, cells) weights along an axis of the halved plane."""
        centres = (np.arange(cells) + 0.5) * self.cell
        return [taper(2 * places[:, None] + 1 - centres, sigma) for sigma in self.sigmas]

    def describe(self, pixels: np.ndarray, wanted: Any = True) -> Description:
        """Measure (channel, row, column) pixels. Only the `wanted` cells get their texture."""
        planes, missing, offset = single_precision(pixels)
        if missing is not None:
            planes[:, missing] = np.nan
        # Mirrored, or the cells at the edge would have fewer codes, and look like another texture.
        margin = self.texture.margin
        rims = [(margin, margin + -side % self.cell) for side in planes.shape[1:]]
        planes = np.pad(planes, [(0, 0), *rims], "reflect")
        halves = filters.halved(planes, np.float32)
        inner = [slice(margin // 2, (margin + side + 1) // 2) for side in pixels.shape[1:]]
        filtered = self._filter(halves[:, *inner], offset)
        return Description(*self._count(planes, halves, wanted), *filtered)

    def at(self, pixels: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Give a row for each of some (row, column) places of the halved plane.

        It holds the texture in each window, the filters, and the neighbourhood's level and spread.
        """
        shape = [math.ceil(side / self.cell) for side in pixels.shape[1:]]
        down, across = map(self.pooling, places.T, shape)
        cells, filled, responses, around = self.describe(pixels, down[-1].T @ across[-1] > 0)
        windows = np.zeros((len(places), len(down), self.width), np.float32)
        for number, weights in enumerate(zip(down, across, strict=True)):
            _pool_at(cells, filled, *weights, windows[:, number])
        others = (planes[:, *places.T].T for planes in (responses, *around))
        return np.hstack([windows.reshape(len(places), -1), *others], dtype=np.float32)

    def split(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, Neighbourhood]:
        """Take rows of `at` apart: (rows, windows, width), (rows, filters), and (rows, greys)."""
        ends = np.cumsum([len(WINDOW_FACTORS) * self.width, len(self.filter_layout.blocks)])
        windows, responses, around = np.split(rows, ends, axis=1)
        windows = windows.reshape(len(rows), len(WINDOW_FACTORS), self.width)
        return windows, responses, Neighbourhood(*np.split(around, 2, axis=1))

    def _count(
        self, planes: np.ndarray, halves: np.ndarray, wanted: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Average the codes in each cell. Coarse codes repeat, so the halved planes give those."""
        texture = self.texture
        margin = texture.margin
        shape = [(side - 2 * margin) // self.cell for side in planes.shape[1:]]
        vectors = _code_vectors(texture.orientation)
        pairs = channel_pairs(texture.channels) if texture.colour else []
        parents = np.array([*range(texture.channels), *(one for one, _ in pairs)])
        parts = len(texture.scales), len(self.kinds), vectors.shape[1] - 1
        cells = np.zeros((*shape, *parts), np.float32)
        filled = np.zeros(shape, np.float32)
        columns = [np.flatnonzero(row) for row in np.broadcast_to(wanted, shape)]
        levels = [(1, planes, [1])] if 1 in texture.scales else []
        if steps := [scale // 2 for scale in texture.scales if scale > 1]:
            levels.append((2, halves, steps))
        for pitch, channels, steps in levels:
            side = self.cell // pitch
            rim = margin // pitch
            width = channels.shape[2]
            missing = np.isnan(channels).any(axis=0)
            owners = -missing.astype(np.int32) if missing.any() else None
            channels[:, missing] = 0
            codes, contrast = (np.empty((len(parents), side * width), t) for t in ("u4", "f4"))
            for step in pyramid(channels, owners, steps):
                differences = [channels[[one]] - channels[[other]] for one, other in pairs]
                flat = np.vstack([channels, *differences]) if pairs else channels
                flat = flat.reshape(len(parents), -1)
                coded = coded_pixels(missing.shape, step, owners)
                scale = texture.scales.index(step * pitch)
                # Every second code will do, except where halving has just left out three in four.
                grid = side, width, 1 if step * pitch == 2 else 2
                for row in np.flatnonzero(list(map(len, columns))).tolist():
                    start = (rim + row * side) * width + rim
                    span = start, start + (side - 1) * width + shape[1] * side
                    encode_span(flat, parents, span, (step * width, step), codes, contrast)
                    band = codes, contrast, coded[start:], grid, columns[row]
                    _average(*band, vectors, texture.channels, scale, cells[row], filled[row])
        return cells.reshape(*shape, -1), filled

    def _filter(self, halves: np.ndarray, offset: float) -> tuple[np.ndarray, Neighbourhood]:
        """Filter the halved planes, each pixel against its own neighbourhood."""
        colour = self.texture.colour
        # With the background near 0, its faint noise keeps its digits in the local deviation.
        sample = np.nan_to_num(halves[:, ::7, ::7])
        zero = np.median(sample, axis=None if colour else (1, 2), keepdims=True)
        planes = halves - zero
        greys = planes.mean(axis=0, keepdims=True) if colour else planes
        side = self.cell // 2
        sums = _moments(greys, side)
        centres = [np.arange(count) for count in sums.shape[2:]]
        down, across = (taper(self.cell * (at[:, None] - at), self.window) for at in centres)
        weights, first, second = down @ sums @ across
        level = first / weights.clip(min=1e-300)
        spread = np.sqrt((second / weights.clip(min=1e-300) - level**2).clip(min=0))
        spread = np.maximum(spread, _LEAST_SPREAD * abs(level))
        down, across = (
            interpolation((np.arange(length) + 0.5) / side - 0.5, len(at))
            for length, at in zip(planes.shape[1:], centres, strict=True)
        )
        level, spread = (down @ one.astype(np.float32) @ across.T for one in (level, spread))
        zero = zero.astype(float) + offset if offset else zero  # which would use up all digits
        around = Neighbourhood(level + zero, spread)
        return filters.filter_bank(planes, colour, around, zero), around


def interpolation(places: np.ndarray, count: int) -> np.ndarray:
    """Make the (places, count) matrix that interpolates linearly between whole positions."""
    distances = abs(places.clip(0, count - 1)[:, None] - np.arange(count))
    return np.maximum(1 - distances, 0).astype(np.float32)


@cache
def _code_vectors(orientation: bool) -> np.ndarray:
    """Give each of the 1024 codes a few numbers, followed by a 1.

    Their mean over some codes approximates the leading components of their histogram's root.
    """
    mean, axes = mean_and_axes(_CODE_COMPONENTS)
    columns = [*(axes.T / (2 * np.sqrt(mean)))[:, folded_bins()]]
    if orientation:  # where the brighter pixels lie, and along which axis they are like the centre
        signs = 2 * (np.arange(512)[:, None] >> np.arange(9) & 1) - 1
        places = np.array([[complex(*bit_pixel(one, bit)) for bit in range(8)] for one in (0, 1)])
        turns = places / abs(places)
        slope = (turns @ signs[:, :8].T).ravel() / 4
        ridge = (turns**2 @ (signs[:, :8] * signs[:, 8:]).T).ravel() / 4
        columns += [part for one in (slope, slope**2, ridge) for part in (one.real, one.imag)]
    return np.column_stack([*columns, np.ones(1024)]).astype(np.float32)


@kernel
def _average(
    codes: np.ndarray,
    contrast: np.ndarray,
    coded: np.ndarray,
    grid: tuple[int, int, int],
    columns: np.ndarray,
    vectors: np.ndarray,
    channels: int,
    scale: int,
    cells: np.ndarray,
    filled: np.ndarray,
) -> None:
    """Average the vectors of the codes in some cells of a row, weighted as the texture family does.

    `grid` holds a cell's side, the width of a row of codes, and the step between those that count.
    The finest scale says how far each cell is `filled`, which then weighs all its means.
    """
    side, width, step = grid
    last = vectors.shape[1] - 1
    sums = np.empty((3, last + 1), np.float32)
    for column, plane in np.ndindex(len(columns), len(codes)):
        cell = columns[column]
        pairs = codes[plane].view(np.uint16)
        sums[:] = 0
        for row in range(side):
            first = row * width + cell * side
            for at in range(first + row % step, first + side, step):
                if coded[np.uintp(at)]:
                    one = np.uintp(pairs[np.uintp(2 * at)])
                    other = np.uintp(pairs[np.uintp(2 * at + 1)])
                    weight = contrast[plane, np.uintp(at)]
                    for number in range(last + 1):
                        both = vectors[one, number] + vectors[other, number]
                        sums[0, number] += both
                        sums[1, number] += both * weight
                        sums[2, number] += both * weight * weight
        if scale == 0:
            filled[cell] = sums[0, last] * step / (2 * side * side)
        is_channel = plane < channels
        for power in range(0 if is_channel else 1, 3 if is_channel else 2):
            part = 3 * plane + power if is_channel else 2 * channels + plane
            source = power if sums[power, last] > 0 else 0  # a flat cell has no contrast
            factor = filled[cell] / max(sums[source, last], np.float32(1e-30))
            for number in range(last):
                cells[cell, scale, part, number] = sums[source, number] * factor


@kernel
def _pool_at(
    cells: np.ndarray, filled: np.ndarray, down: np.ndarray, across: np.ndarray, out: np.ndarray
) -> None:
    """Average the cells round each place, by its weights along the two axes."""
    for place in range(len(out)):
        total = np.float32(1e-6)
        mean = np.zeros(out.shape[1], np.float32)
        for row in range(len(cells)):
            if down[place, row] == 0:
                continue
            for column in range(cells.shape[1]):
                weight = down[place, row] * across[place, column]
                if weight > 0:
                    total += weight * filled[row, column]
                    for number in range(len(mean)):
                        mean[number] += weight * cells[row, column, number]
        for number in range(len(mean)):
            out[place, number] = mean[number] / total


@kernel
def _moments(planes: np.ndarray, side: int) -> np.ndarray:
    """Add up in each cell 1, the value and its square, weighted by the squared gradient.

    So empty glass or background has almost no say in the level and the spread beside tissue.
    """
    count, height, width = planes.shape
    sums = np.zeros((3, count, (height + side - 1) // side, (width + side - 1) // side))
    for plane, row in np.ndindex(count, height - 1):
        for cell in range(sums.shape[3]):
            total = first = second = 0.0
            for left in range(cell * side, min((cell + 1) * side, width - 1)):
                a = planes[plane, row, np.uintp(left)]
                b = planes[plane, row, np.uintp(left + 1)]
                c = planes[plane, row + 1, np.uintp(left)]
                d = planes[plane, row + 1, np.uintp(left + 1)]
                weight = np.float64(a - d) ** 2 + np.float64(b - c) ** 2
                if weight > 0:  # a missing pixel gives NaN
                    total += 4 * weight
                    first += weight * (np.float64(a) + b + c + d)
                    second += weight * (np.float64(a) ** 2 + b * b + c * c + d * d)
            sums[0, plane, row // side, cell] += total
            sums[1, plane, row // side, cell] += first
            sums[2, plane, row // side, cell] += second
    return sums
