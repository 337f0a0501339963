"""Sliding windows as flat views, so that a kernel is one loop that LLVM can vectorise."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.descriptors.base import Descriptor

#: (row, column), with rows growing downwards.
Offset = tuple[int, int]
#: For each of several offsets, the value there in every window.
Samples = tuple[np.ndarray, ...]

#: The eight neighbours, anticlockwise from the east.
RING = ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1))

_PIXELS_PER_BAND = 2**18


@dataclass(frozen=True)
class Windows:
    """Every window of a C-contiguous plane, in reading order.

    The windows that wrap around from one row to the next are among them, and mean nothing.
    """

    plane: np.ndarray
    reach: int

    def at(self, offsets: Iterable[Offset]) -> Samples:
        flat = self.plane.ravel()
        width = self.plane.shape[1]
        margin = self.reach * (width + 1)
        shifts = (row * width + column for row, column in offsets)
        return tuple(flat[margin + shift : flat.size - margin + shift] for shift in shifts)

    @property
    def centre(self) -> np.ndarray:
        return self.at([(0, 0)])[0]

    @property
    def ring(self) -> Samples:
        return self.at(RING)

    def smoothed(self, centre_weight: float) -> "Windows":
        """Make the same windows over the 3×3 sums, which the plane's outermost pixels lack."""
        small = Windows(self.plane, 1)
        sums = np.zeros_like(self.plane)
        _add_up(small.ring, small.centre, float(centre_weight), Windows(sums, 1).centre)
        return Windows(sums, self.reach)


class Sliding(Descriptor):
    """A descriptor whose kernel works on `Windows`."""

    @abstractmethod
    def values(self, pixels: np.ndarray, survey: Any) -> np.ndarray:
        """Convert the pixels as the kernel wants them."""

    @abstractmethod
    def slide(self, windows: Windows, survey: Any, codes: Samples) -> None:
        """Write the codes of each window into `codes`, which has an array per code plane."""

    def fill(self, pixels: np.ndarray, survey: Any, codes: np.ndarray) -> None:
        windows = Windows(self.values(pixels, survey), self.reach)
        self.slide(windows, survey, tuple(Windows(plane, self.reach).centre for plane in codes))
        codes[..., : self.reach] = codes[..., -self.reach :] = self.no_code

    def count(self, window: np.ndarray, survey: Any) -> np.ndarray:
        """Encode a band of rows, then count it while it is still in the cache."""
        banks = np.zeros((len(self.bins), 4, self.no_code + 1), np.int64)
        rows = max(16 * self.reach, _PIXELS_PER_BAND // max(1, window.shape[1]))
        for top in range(0, len(window) - 2 * self.reach, rows):
            codes = self.encode(window[top : top + rows + 2 * self.reach], survey)
            for plane, counts in zip(codes, banks, strict=True):
                _tally(plane[self.reach : -self.reach].ravel(), counts)
        return np.concatenate([banks[i, :, :n].sum(axis=0) for i, n in enumerate(self.bins)])


@kernel
def _add_up(ring: Samples, centre: np.ndarray, centre_weight: float, sums: np.ndarray) -> None:
    for i in range(len(sums)):
        total = centre_weight * centre[i]
        for p in range(8):
            total += ring[p][i]
        sums[i] = total


@kernel
def _tally(codes: np.ndarray, banks: np.ndarray) -> None:
    """Spread neighbours over four banks of counters, so that equal codes need not queue."""
    for group in range(len(codes) // 4):
        for bank in range(4):
            banks[bank, codes[4 * group + bank]] += 1
    for i in range(len(codes) // 4 * 4, len(codes)):
        banks[0, codes[i]] += 1
