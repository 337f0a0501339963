"""Directional coding: the centre's rank along four lines, without their order."""

from dataclasses import dataclass

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.descriptors.grey_levels import AgainstPlaneMean, Survey
from mldcbp.descriptors.windows import Samples, Windows


@dataclass(frozen=True, kw_only=True)
class DC(AgainstPlaneMean):
    """On how many lines the centre is the lowest, the middle and the highest of three pixels."""

    name = "DC"
    citation = "Ouslimani, Ouslimani and Ameur, Neural Comput. Appl. 31 (2019)"
    bins = (30,)
    reach = 1
    assumed = (
        "The 15 codes count the lines of each rank in a 3×3 window, and the last bit is whether "
        "the centre reaches the plane's mean."
    )

    def slide(self, windows: Windows, survey: Survey, codes: Samples) -> None:
        _count_ranks(windows.ring, windows.centre, *survey.statistics, *codes)


@kernel
def _count_ranks(ring: Samples, centre: np.ndarray, mean: float, codes: np.ndarray) -> None:
    for i in range(len(codes)):
        not_lowest = highest = 0
        for p in range(4):
            one = ring[p][i] < centre[i]
            other = ring[p + 4][i] < centre[i]
            not_lowest += one | other
            highest += one & other
        codes[i] = not_lowest * (not_lowest + 1) // 2 + highest + 15 * (centre[i] >= mean)
