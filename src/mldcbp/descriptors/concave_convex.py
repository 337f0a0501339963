"""Local concave-and-convex micro-structure patterns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.descriptors.grey_levels import MOST_STEPS, Levelled, Survey, tiles_in_steps
from mldcbp.descriptors.windows import Samples, Windows

_BUCKET = 2**16


@dataclass(frozen=True, kw_only=True)
class LCCMSP(Levelled):
    """Which pairs lie wholly above the centre, and which wholly below.

    The pairs are neighbours a right angle apart, the window's mean and median, and the plane's.
    """

    name = "LCCMSP"
    citation = "El Merabet and Ruichek, Pattern Recognit. 76 (2018) 303–322"
    bins = (1024, 1024)
    reach = 1

    def statistics(self, plane: Any, grey_level: float) -> tuple[float, float]:
        """Find the mean and the exact median, in two passes that hold one tile at a time."""
        total = 0
        buckets = np.zeros(_BUCKET, np.int64)
        for heights in _heights(plane, grey_level):
            total += int(heights.sum())
            buckets += np.bincount(heights // _BUCKET, minlength=_BUCKET)
        ends = np.cumsum(buckets)
        count = int(ends[-1])
        if not count:
            return 0.0, 0.0

        ranks = (count - 1) // 2, count // 2
        middle_buckets = np.searchsorted(ends, ranks, side="right")
        contents = {bucket: np.zeros(_BUCKET, np.int64) for bucket in middle_buckets}
        for heights in _heights(plane, grey_level):
            for bucket, counts in contents.items():
                np.add.at(counts, heights[heights // _BUCKET == bucket] % _BUCKET, 1)
        middles = []
        for rank, bucket in zip(ranks, middle_buckets, strict=True):
            rank_within = rank - ends[bucket] + buckets[bucket]
            place = np.searchsorted(np.cumsum(contents[bucket]), rank_within, side="right")
            middles.append(int(bucket * _BUCKET + place))
        return (total - count * MOST_STEPS) / count, sum(middles) / 2 - MOST_STEPS

    def slide(self, windows: Windows, survey: Survey, codes: Samples) -> None:
        _mark_pairs(windows.ring, windows.centre, *sorted(survey.statistics), *codes)


def _heights(plane: Any, grey_level: float) -> Iterator[np.ndarray]:
    """Yield the pixels that are not missing, in steps above the lowest possible."""
    for steps in tiles_in_steps(plane, grey_level):
        yield steps[~np.isnan(steps)].astype(np.int64) + MOST_STEPS


@kernel
def _mark_pairs(
    ring: Samples,
    centre: np.ndarray,
    lower_average: float,
    upper_average: float,
    concave: np.ndarray,
    convex: np.ndarray,
) -> None:
    for i in range(len(centre)):
        above = below = count_above = count_below = 0
        excess = 0.0
        for p in range(8):
            difference = ring[p][i] - centre[i]
            above |= (difference >= 0) << p
            below |= (difference <= 0) << p
            count_above += difference >= 0
            count_below += difference <= 0
            excess += difference
        # The median of nine is at or above the centre if four neighbours are.
        concave[i] = (
            above & (above >> 2 | above << 6)
            | ((excess >= 0) & (count_above >= 4)) << 8
            | (lower_average >= centre[i]) << 9
        )
        convex[i] = (
            below & (below >> 2 | below << 6)
            | ((excess <= 0) & (count_below >= 4)) << 8
            | (upper_average <= centre[i]) << 9
        )
