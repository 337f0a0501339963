"""Where the regions of a patch lie, and what form they have."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mldcbp.core.jit import inlined, kernel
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
        """Sum (..., samples) to (..., regions). No region may be without samples."""
        return np.asarray(np.add.reduceat(values, self.starts[:-1], axis=-1, dtype=float))

    def mean(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(self.sum(values * self.weights) / self.sum(self.weights).clip(min=1e-9))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Repeat (..., regions) to (..., samples)."""
        return np.repeat(values, np.diff(self.starts), axis=-1)


@dataclass(eq=False)
class Geometry:
    """Arrays with an entry for each of a patch's regions, which lie in it whole."""

    owners: np.ndarray
    pixels: Samples

    @classmethod
    def of(cls, patch: Patch) -> "Geometry":
        def compute() -> Geometry:
            owners = patch.owners.ravel()
            owned = np.flatnonzero(owners >= 0)
            starts = np.r_[0, np.bincount(owners[owned], minlength=len(patch.ids)).cumsum()]
            places = np.empty(len(owned), np.uint32)
            _sort_by_owner(owners, owned, starts.copy(), places)
            return cls(patch.owners, Samples(starts, places, np.ones(len(places), np.float32)))

        return patch.shared_by_channels("geometry", compute)

    @cached_property
    def area(self) -> np.ndarray:
        return np.diff(self.pixels.starts)

    @cached_property
    def boxes(self) -> np.ndarray:
        """Find each region's first and last row and column, as (4, regions)."""
        firsts = self.pixels.starts[:-1]
        ends = (end.reduceat(self._points, firsts, axis=1) for end in (np.minimum, np.maximum))
        return np.concatenate(list(ends))

    @cached_property
    def touches_border(self) -> np.ndarray:
        """Mark the regions at the border. A patch ends beside one only where its image does."""
        last = np.array(self.owners.shape)[:, None] - 1
        return np.asarray(((self.boxes[:2] == 0) | (self.boxes[2:] == last)).any(axis=0))

    @cached_property
    def offsets(self) -> np.ndarray:
        """Give each pixel's place, as column + i·row from its region's centroid."""
        # Counted from the box, so that the rounding is the same wherever the patch begins.
        points = self._points - self.pixels.spread(self.boxes[:2])
        row, column = points - self.pixels.spread(self.pixels.sum(points) / self.area)
        return np.asarray(column + 1j * row, np.complex64)

    @cached_property
    def covariance(self) -> np.ndarray:
        """Compute the (regions, 2, 2) covariance of rows and columns, with pixels as squares."""
        row, column = self.offsets.imag, self.offsets.real
        both = row * column
        sums = self.pixels.sum(np.array([row * row, both, both, column * column]))
        return np.asarray((sums / self.area).T.reshape(-1, 2, 2) + np.eye(2) / 12)

    @cached_property
    def on_disc(self) -> np.ndarray:
        """Stretch the `offsets`, so that each region's ellipse becomes the unit disc."""
        (rows, both), (_, columns) = self.covariance.transpose(1, 2, 0)
        root = np.sqrt(rows * columns - both**2)
        scale = 4 * root * np.sqrt(rows + columns + 2 * root)
        factors = np.array([rows + columns + 2 * root, rows - columns - 2j * both]) / scale
        same, mirrored = self.pixels.spread(factors.astype(np.complex64))
        return np.asarray(same * self.offsets + mirrored * self.offsets.conj())

    @cached_property
    def exits(self) -> np.ndarray:
        """Set a bit for each of a pixel's eight neighbours that lies outside its region."""
        bits = np.empty(len(self.pixels.places), np.uint8)
        _exits(self.owners, self._points, bits)
        return bits

    def perimeter(self, height: float = 1, width: float = 1) -> np.ndarray:
        """Estimate perimeters by Crofton's formula in four directions, for pixels of some size."""
        slant = np.arctan2(height, width)
        diagonal = np.hypot(height, width)
        angles = np.array([slant, np.pi / 4, np.pi / 2 - slant, np.pi / 4])
        spacings = height * width / np.array([width, diagonal, height, diagonal])
        bits = np.arange(256)[:, None] >> np.arange(8) & 1
        return self.pixels.sum((bits @ np.tile(angles * spacings / 2, 2))[self.exits])

    def axes(self, height: float = 1, width: float = 1) -> np.ndarray:
        """Measure the (2, regions) minor and major axes of the ellipse with the same moments."""
        stretched = self.covariance * np.outer((height, width), (height, width))
        return np.asarray(4 * np.sqrt(np.linalg.eigvalsh(stretched)).T)

    @cached_property
    def solidity(self) -> np.ndarray:
        """Measure the share of the pixels in its convex hull that a region has."""
        return np.asarray(self.area / self._hulls[0])

    @cached_property
    def is_rectangle(self) -> np.ndarray:
        """Say whether a region is a rectangle, upright or not, that a hand must have drawn."""
        _, fill, side = self._hulls
        return np.asarray((fill * self.solidity > _RECTANGLE_FILL) & (side >= _RECTANGLE_SIDE))

    def around(self, sigma: float, step: int, labels: np.ndarray | None = None) -> Samples:
        """Sample a Gaussian round the middle of each box, on a grid that turns with the image.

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
        is_wanted = np.ones((0, 0), bool) if labels is None else np.ascontiguousarray(labels != 0)
        starts = np.zeros(len(self.area) + 1, np.intp)
        room = len(self.area) * np.count_nonzero(weights) + 1
        samples = starts, np.empty(room, np.uint32), np.empty(room, np.float32)
        _on_grid(lines, weights.astype(np.float32), self.owners, is_wanted, *samples)
        return Samples(starts, samples[1][: starts[-1]], samples[2][: starts[-1]])

    @cached_property
    def _points(self) -> np.ndarray:
        return np.array(np.divmod(self.pixels.places, self.owners.shape[1]), np.int32)

    @cached_property
    def _hulls(self) -> np.ndarray:
        hulls = np.zeros((3, len(self.area)))
        corners = np.empty((4 * len(self.owners), 2), np.int64)
        _describe_hulls(self._points, self.pixels.starts, corners, hulls)
        return hulls


@kernel
def _sort_by_owner(
    owners: np.ndarray, owned: np.ndarray, filled: np.ndarray, places: np.ndarray
) -> None:
    for at in owned:
        places[filled[owners[at]]] = at
        filled[owners[at]] += 1


@kernel
def _exits(owners: np.ndarray, points: np.ndarray, bits: np.ndarray) -> None:
    height, width = owners.shape
    steps = (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)
    for number in range(len(bits)):
        row, column = points[0, number], points[1, number]
        owner = owners[row, column]
        written = 0
        for bit in range(8):
            y, x = row + steps[bit][0], column + steps[bit][1]
            same = 0 <= y < height and 0 <= x < width and owners[np.uintp(y), np.uintp(x)] == owner
            written |= (not same) << bit
        bits[number] = written


@kernel
def _describe_hulls(
    points: np.ndarray, starts: np.ndarray, corners: np.ndarray, hulls: np.ndarray
) -> None:
    """Measure each hull: its pixels, its share of its smallest rectangle, and that's width."""
    for region in range(len(starts) - 1):
        count = _hull(points, starts[region], starts[region + 1], corners)
        area = 0.0
        on_outline = 0
        smallest = math.inf
        for corner in range(count - 1):
            down = corners[corner + 1, 0] - corners[corner, 0]
            across = corners[corner + 1, 1] - corners[corner, 1]
            area += (corners[corner, 1] * down - corners[corner, 0] * across) / 2
            on_outline += math.gcd(down, across)
            length = _extent(corners, count, down, across)
            width = _extent(corners, count, across, -down)
            if length * width < smallest:
                smallest = length * width
                hulls[2, region] = min(length, width) + 1
        hulls[0, region] = abs(area) + on_outline / 2 + 1  # Pick's theorem
        hulls[1, region] = abs(area) / max(smallest, 1.0)


@inlined
def _extent(corners: np.ndarray, count: int, down: int, across: int) -> float:
    """Measure how far some corners, of which the first is the origin, reach along a direction."""
    least = most = 0
    for corner in range(count):
        along = corners[corner, 0] * down + corners[corner, 1] * across
        least = min(least, along)
        most = max(most, along)
    return (most - least) / math.sqrt(down * down + across * across)


@inlined
def _hull(points: np.ndarray, first: int, stop: int, corners: np.ndarray) -> int:
    """Find the closed convex hull of pixels in reading order, by Andrew's monotone chain.

    Returns how many of `corners` it has filled, counted from the first pixel.
    """
    last = stop - 1
    size = 0
    fixed = 1
    for visit in range(first, 2 * last - first + 1):
        at = min(visit, 2 * last - visit)
        if first < at < last and points[0, at - 1] == points[0, at + 1]:
            continue  # only the ends of a row can be corners
        row = points[0, at] - points[0, first]
        column = points[1, at] - points[1, first]
        while size > fixed:
            down = corners[size - 1, 0] - corners[size - 2, 0]
            across = corners[size - 1, 1] - corners[size - 2, 1]
            if across * (row - corners[size - 2, 0]) > down * (column - corners[size - 2, 1]):
                break
            size -= 1
        corners[size, 0] = row
        corners[size, 1] = column
        size += 1
        if visit == last:
            fixed = size
    return size


@kernel
def _on_grid(
    lines: np.ndarray,
    weights: np.ndarray,
    owners: np.ndarray,
    is_wanted: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Fill the last three arrays. If `is_wanted` is empty, every pixel is."""
    height, width = owners.shape
    size = 0
    for region in range(lines.shape[1]):
        has_neighbour = is_wanted.size == 0
        for down in range(lines.shape[2]):
            row = lines[0, region, down]
            for across in range(lines.shape[2] if 0 <= row < height else 0):
                column = lines[1, region, across]
                weight = weights[np.uintp(down), np.uintp(across)]
                if weight and 0 <= column < width:
                    places[np.uintp(size)] = row * width + column
                    chosen[np.uintp(size)] = weight
                    # Without a branch, which would be mispredicted at every outline.
                    is_taken = is_wanted.size == 0 or is_wanted[np.uintp(row), np.uintp(column)]
                    size += is_taken
                    if not has_neighbour:
                        has_neighbour = is_taken and owners[row, column] != region
        size = size if has_neighbour else starts[region]
        starts[region + 1] = size
