"""The completed robust local binary pattern."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.descriptors.binary import compare
from mldcbp.descriptors.grey_levels import Levelled, Survey, tiles_in_steps
from mldcbp.descriptors.parameters import require_choice
from mldcbp.descriptors.windows import Samples, Windows


@dataclass(frozen=True, kw_only=True)
class CRLBP(Levelled):
    """Signs (S), then magnitudes (M) jointly with the centre's brightness (C).

    All three are judged on 3×3 means in which the centre weighs `alpha`.
    """

    name = "CRLBP-S-MxC"
    citation = "Zhao, Jia, Hu and Min, Neurocomputing 106 (2013) 68–76"
    bins = (256, 512)
    reach = 2
    assumed = (
        "S-MxC means S beside the joint M and C, on 3×3 neighbours with no mapping. The means "
        "for M and C are over the pixels that have a code."
    )

    alpha: int = 1

    def __post_init__(self) -> None:
        require_choice(self, "alpha", range(9))

    def statistics(self, plane: Any, grey_level: float) -> tuple[float, float]:
        """Find the mean magnitude and the mean 3×3 sum. Whole totals make the tiling irrelevant."""
        count = total_magnitude = total_sum = 0
        for steps in tiles_in_steps(plane, grey_level, self.reach):
            sums = Windows(steps, self.reach).smoothed(self.alpha)
            magnitudes = np.full_like(steps, np.nan)
            _add_magnitudes(sums.ring, sums.centre, Windows(magnitudes, self.reach).centre)
            magnitudes[:, : self.reach] = magnitudes[:, -self.reach :] = np.nan
            coded = ~np.isnan(magnitudes)
            count += int(coded.sum())
            total_magnitude += _exact_total(magnitudes, coded)
            total_sum += _exact_total(sums.plane, coded)
        return (total_magnitude / (8 * count), total_sum / count) if count else (0.0, 0.0)

    def slide(self, windows: Windows, survey: Survey, codes: Samples) -> None:
        sums = windows.smoothed(self.alpha)
        scaled = Windows((8 + self.alpha) * windows.plane, self.reach)
        compare(scaled.ring, (sums.centre,) * 8, codes[0])
        _mark_magnitudes(sums.ring, sums.centre, *survey.statistics, codes[1])


def _exact_total(values: np.ndarray, where: np.ndarray) -> int:
    rows = np.where(where, values, 0).astype(np.int64).sum(axis=1)
    return sum(rows.tolist())  # a whole tile's total could overflow 64 bits


@kernel
def _add_magnitudes(ring: Samples, centre: np.ndarray, totals: np.ndarray) -> None:
    for i in range(len(totals)):
        total = 0.0
        for p in range(8):
            total += abs(ring[p][i] - centre[i])
        totals[i] = total


@kernel
def _mark_magnitudes(
    ring: Samples, centre: np.ndarray, mean_magnitude: float, mean_sum: float, codes: np.ndarray
) -> None:
    for i in range(len(codes)):
        code = (centre[i] >= mean_sum) << 8
        for p in range(8):
            code |= (abs(ring[p][i] - centre[i]) >= mean_magnitude) << p
        codes[i] = code
