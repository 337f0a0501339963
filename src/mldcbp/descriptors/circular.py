"""Rotation-invariant patterns of eight samples on a circle."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.descriptors.binary import compare
from mldcbp.descriptors.grey_levels import Levelled, Survey
from mldcbp.descriptors.parameters import require_positive
from mldcbp.descriptors.windows import RING, Samples, Windows


@dataclass(frozen=True, kw_only=True)
class DRLBP(Levelled):
    """Dominant rotated LBP: the bits start at the sample that differs most from the centre."""

    name = "DRLBP"
    citation = "Mehta and Egiazarian, Pattern Recognit. Lett. 71 (2016) 16–22"
    bins = (256,)
    reach = 1

    #: The share of the training pixels that the dominant bins must exceed.
    coverage: float = 0.9

    def __post_init__(self) -> None:
        require_positive(self, "coverage", below=1)

    def slide(self, windows: Windows, survey: Survey, codes: Samples) -> None:
        _rotate_to_dominant(_circle(windows, 1), windows.centre, *codes)

    def kept_bins(self, training_counts: np.ndarray) -> np.ndarray:
        totals = np.sum(training_counts, axis=0, dtype=float)
        commonest_first = np.argsort(-totals, kind="stable")
        too_few = np.cumsum(totals[commonest_first]) <= self.coverage * totals.sum()
        return np.sort(commonest_first[: too_few.sum() + 1])


@dataclass(frozen=True, kw_only=True)
class MSJLBP(Levelled):
    """Multi-scale joint LBP: the patterns of two circles, turned together."""

    name = "MSJLBP"
    citation = "Qi, Qiao, Li and Guo, BMVC 2013"
    bins = (590, 590, 590)
    reach = 3
    assumed = (
        "The radii are paired (1, 2), (1, 3) and (2, 3), votes are not weighted, and the "
        "smallest turn wins a tie."
    )

    def slide(self, windows: Windows, survey: Survey, codes: Samples) -> None:
        patterns = np.empty((3, len(windows.centre)), np.uint16)
        for radius, pattern in enumerate(patterns, 1):
            compare(_circle(windows, radius), (windows.centre,) * 8, pattern)
        for (inner, outer), plane in zip([(0, 1), (0, 2), (1, 2)], codes, strict=True):
            _look_up(_joint_codes(), patterns[inner], patterns[outer], plane)


def _circle(windows: Windows, radius: int) -> Samples:
    """Sample anticlockwise from the east. The diagonal samples lie between four pixels."""
    near, fraction = divmod(radius * math.sqrt(0.5), 1)
    sides = int(near), int(near) + 1
    samples = list(windows.at((radius * row, radius * column) for row, column in RING))
    for p in range(1, 8, 2):
        row, column = RING[p]
        corners = windows.at((down * row, across * column) for down in sides for across in sides)
        samples[p] = np.empty_like(samples[p])
        _interpolate(corners, fraction, samples[p])
    return tuple(samples)


@cache
def _joint_codes() -> np.ndarray:
    """Tabulate [inner, outer] patterns: 59 × the inner's riu2 + the turned outer's u2 label."""
    patterns = np.arange(256)
    turned = np.array([(patterns >> turn | patterns << 8 - turn) & 255 for turn in range(8)])
    is_uniform = np.bitwise_count(patterns ^ turned[1]) <= 2
    riu2 = np.where(is_uniform, np.bitwise_count(patterns), 9).astype(int)
    u2 = np.where(is_uniform, np.cumsum(is_uniform) - 1, 58)
    return (59 * riu2[:, None] + u2[turned[turned.argmax(axis=0)]]).astype(np.uint16)


@kernel
def _interpolate(corners: Samples, fraction: float, samples: np.ndarray) -> None:
    for i in range(len(samples)):
        near = corners[0][i] + fraction * (corners[1][i] - corners[0][i])
        far = corners[2][i] + fraction * (corners[3][i] - corners[2][i])
        samples[i] = np.rint(near + fraction * (far - near))  # whole steps keep the ties


@kernel
def _rotate_to_dominant(circle: Samples, centre: np.ndarray, codes: np.ndarray) -> None:
    for i in range(len(codes)):
        pattern, dominant, largest = 0, 0, 0.0
        for p in range(8):
            difference = circle[p][i] - centre[i]
            pattern |= (difference >= 0) << p
            if abs(difference) > largest:
                dominant = p
                largest = abs(difference)
        codes[i] = (pattern >> dominant | pattern << 8 - dominant) & 255


@kernel
def _look_up(table: np.ndarray, rows: np.ndarray, columns: np.ndarray, codes: np.ndarray) -> None:
    for i in range(len(codes)):
        codes[i] = table[rows[i], columns[i]]
