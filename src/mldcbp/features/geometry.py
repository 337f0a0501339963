"""Where the regions of a patch lie, and what form they have."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.features.family import Patch

#: A Gaussian's samples reach this many σ from its centre.
GAUSSIAN_REACH = 2.3
# An ellipse fills 79% of the smallest rectangle round it, and a rounded square about 95%.
_RECTANGLE_FILL, _RECTANGLE_SIDE = 0.97, 6


class Samples(NamedTuple):
    """Weighted pixels of a patch, region after region."""

    #: (regions + 1,) where each region's samples begin.
    starts: np.ndarray
    #: Indices into the flattened patch, rising within each region.
    places: np.ndarray
    weights: np.ndarray

    def sum(self, values: np.ndarray) -> np.ndarray:
        """(..., samples) to (..., regions). No region may be without samples."""
        return np.asarray(np.add.reduceat(values, self.starts[:-1], axis=-1, dtype=float))

    def mean(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(self.sum(values * self.weights) / self.sum(self.weights).clip(min=1e-9))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """(..., regions) to (..., samples)."""
        return np.repeat(values, np.diff(self.starts), axis=-1)


@dataclass(eq=False)
class Geometry:
    """Arrays with an entry for each of a patch's regions, which lie in it whole."""

    owners: np.ndarray
    pixels: Samples

    @classmethod
    def of(cls, patch: Patch) -> "Geometry":
        def compute() -> Geometry:
            starts, places = _pixels_by_owner(patch.owners.ravel(), len(patch.ids))
            return cls(patch.owners, Samples(starts, places, np.ones(len(places), np.float32)))

        return patch.shared_by_channels("geometry", compute)

    @cached_property
    def area(self) -> np.ndarray:
        return np.diff(self.pixels.starts)

    @cached_property
    def boxes(self) -> np.ndarray:
        """(4, regions) the first row and column, and the last."""
        firsts = self.pixels.starts[:-1]
        ends = (end.reduceat(self._points, firsts, axis=1) for end in (np.minimum, np.maximum))
        return np.concatenate(list(ends))

    @cached_property
    def touches_border(self) -> np.ndarray:
        """A patch ends beside a region only where its image does."""
        last = np.array(self.owners.shape)[:, None] - 1
        return np.asarray(((self.boxes[:2] == 0) | (self.boxes[2:] == last)).any(axis=0))

    @cached_property
    def offsets(self) -> np.ndarray:
        """Each pixel's place, as column + i·row from its region's centroid."""
        # Counted from the box, so that the rounding is the same wherever the patch begins.
        points = self._points - self.pixels.spread(self.boxes[:2])
        row, column = points - self.pixels.spread(self.pixels.sum(points) / self.area)
        return np.asarray(column + 1j * row, np.complex64)

    @cached_property
    def covariance(self) -> np.ndarray:
        """(regions, 2, 2) of rows and columns, with each pixel as a square."""
        row, column = self.offsets.imag, self.offsets.real
        both = row * column
        sums = self.pixels.sum(np.array([row * row, both, both, column * column]))
        return np.asarray((sums / self.area).T.reshape(-1, 2, 2) + np.eye(2) / 12)

    @cached_property
    def on_disc(self) -> np.ndarray:
        """The `offsets`, stretched so that each region's ellipse becomes the unit disc."""
        (rows, both), (_, columns) = self.covariance.transpose(1, 2, 0)
        root = np.sqrt(rows * columns - both**2)
        scale = 4 * root * np.sqrt(rows + columns + 2 * root)
        factors = np.array([rows + columns + 2 * root, rows - columns - 2j * both]) / scale
        same, mirrored = self.pixels.spread(factors.astype(np.complex64))
        return np.asarray(same * self.offsets + mirrored * self.offsets.conj())

    @cached_property
    def exits(self) -> np.ndarray:
        """For each pixel, a bit for each of its eight neighbours that lies outside the region."""
        return np.asarray(_exits(self.owners, self._points))

    def perimeter(self, height: float = 1, width: float = 1) -> np.ndarray:
        """By Crofton's formula, from lines in four directions, for pixels of the given size."""
        slant, diagonal = np.arctan2(height, width), np.hypot(height, width)
        angles = np.array([slant, np.pi / 4, np.pi / 2 - slant, np.pi / 4])
        spacings = height * width / np.array([width, diagonal, height, diagonal])
        bits = np.arange(256)[:, None] >> np.arange(8) & 1
        return self.pixels.sum((bits @ np.tile(angles * spacings / 2, 2))[self.exits])

    def axes(self, height: float = 1, width: float = 1) -> np.ndarray:
        """(2, regions) the minor and the major axis of the ellipse with the same moments."""
        stretched = self.covariance * np.outer((height, width), (height, width))
        return np.asarray(4 * np.sqrt(np.linalg.eigvalsh(stretched)).T)

    @cached_property
    def solidity(self) -> np.ndarray:
        """The share of the pixels in its convex hull that a region has."""
        return np.asarray(self.area / self._hulls[0])

    @cached_property
    def is_rectangle(self) -> np.ndarray:
        """Whether a region is a rectangle, upright or not, whose outline a hand must have made."""
        _, fill, side = self._hulls
        return np.asarray((fill * self.solidity > _RECTANGLE_FILL) & (side >= _RECTANGLE_SIDE))

    def around(self, sigma: float, step: int, labels: np.ndarray | None = None) -> Samples:
        """A Gaussian round the middle of each box, on a grid that turns with the image.

        With `labels`, only its labelled pixels, and none for a region without a neighbour.
        """
        half = np.arange((step + 1) // 2, GAUSSIAN_REACH * sigma, step).astype(np.intp)
        middles = self.boxes[:2] + self.boxes[2:]  # doubled
        lines = np.concatenate(
            [(middles[..., None] + 1) // 2 - half[::-1], middles[..., None] // 2 + half], axis=-1
        )
        squares = (np.r_[half[::-1], half] / sigma) ** 2
        squares = squares[:, None] + squares
        weights = np.exp(-squares / 2) * (squares < GAUSSIAN_REACH**2) * step**2
        labelled = None if labels is None else np.ascontiguousarray(labels != 0)
        return Samples(*_on_grid(lines, weights.astype(np.float32), self.owners, labelled))

    @cached_property
    def _points(self) -> np.ndarray:
        return np.array(np.divmod(self.pixels.places, self.owners.shape[1]), np.int32)

    @cached_property
    def _hulls(self) -> np.ndarray:
        return np.asarray(_describe_hulls(self._points, self.pixels.starts))


@kernel
def _pixels_by_owner(owners: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    owned, starts = np.flatnonzero(owners >= 0), np.zeros(count + 1, np.intp)
    for at in owned:
        starts[owners[at] + 1] += 1
    starts = np.cumsum(starts)
    places, filled = np.empty(len(owned), np.uint32), starts.copy()
    for at in owned:
        places[filled[owners[at]]] = at
        filled[owners[at]] += 1
    return starts, places


@kernel
def _exits(owners: np.ndarray, points: np.ndarray) -> np.ndarray:
    (height, width), bits = owners.shape, np.zeros(points.shape[1], np.uint8)
    steps = (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)
    for number in range(len(bits)):
        row, column = points[0, number], points[1, number]
        own, found = owners[row, column], 0
        for bit in range(8):
            y, x = row + steps[bit][0], column + steps[bit][1]
            same = 0 <= y < height and 0 <= x < width and owners[np.uintp(y), np.uintp(x)] == own
            found |= (not same) << bit
        bits[number] = found
    return bits


@kernel
def _describe_hulls(points: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The pixels in each hull, how well it fills its smallest rectangle, and that one's width."""
    found = np.zeros((3, len(starts) - 1))
    for region in range(len(starts) - 1):
        own = slice(starts[region], starts[region + 1])
        hull = _hull(points[0, own], points[1, own])
        area, on_outline, smallest = 0.0, 0, np.inf
        for corner in range(len(hull) - 1):
            side = hull[corner + 1] - hull[corner]
            area += (hull[corner].conjugate() * side).imag / 2
            on_outline += np.gcd(int(abs(side.real)), int(abs(side.imag)))
            turned = hull * (side.conjugate() / abs(side))
            length, width = np.ptp(turned.real), np.ptp(turned.imag)
            if length * width < smallest:
                smallest, found[2, region] = length * width, min(length, width) + 1
        found[0, region] = abs(area) + on_outline / 2 + 1  # Pick's theorem
        found[1, region] = abs(area) / max(smallest, 1)
    return found


@kernel
def _hull(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The closed convex hull of pixels in reading order, by Andrew's monotone chain."""
    count = len(rows)
    hull, size, fixed = np.empty(4 * (rows[-1] - rows[0] + 1), np.complex128), 0, 1
    for visit in range(2 * count - 1):
        at = min(visit, 2 * count - 2 - visit)
        if 0 < at < count - 1 and rows[at - 1] == rows[at + 1]:
            continue  # only the ends of a row can be corners
        point = complex(columns[at] - columns[0], rows[at] - rows[0])
        while size > fixed:
            if ((hull[size - 1] - hull[size - 2]).conjugate() * (point - hull[size - 2])).imag > 0:
                break
            size -= 1
        hull[size] = point
        size += 1
        if visit == count - 1:
            fixed = size
    return hull[:size]


@kernel
def _on_grid(
    lines: np.ndarray, weights: np.ndarray, owners: np.ndarray, labelled: np.ndarray | None
) -> Any:
    (height, width), count = owners.shape, lines.shape[1]
    most = count * np.count_nonzero(weights) + 1
    starts, size = np.zeros(count + 1, np.intp), 0
    places, chosen = np.empty(most, np.uint32), np.empty(most, np.float32)
    for region in range(count):
        has_neighbour = labelled is None
        for down, row in enumerate(lines[0, region]):
            for across, column in enumerate(lines[1, region]):
                if weights[down, across] and 0 <= row < height and 0 <= column < width:
                    places[size], chosen[size] = row * width + column, weights[down, across]
                    if labelled is None:
                        size += 1
                    elif labelled[np.uintp(row), np.uintp(column)]:
                        size += 1
                        has_neighbour |= owners[np.uintp(row), np.uintp(column)] != region
        size = starts[region + 1] = size if has_neighbour else starts[region]
    return starts, places[:size], chosen[:size]
