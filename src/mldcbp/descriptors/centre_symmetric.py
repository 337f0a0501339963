"""The extended centre-symmetric local binary pattern."""

from dataclasses import dataclass

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.descriptors.grey_levels import STEPS, ContrastSensitive, Survey
from mldcbp.descriptors.windows import Samples, Windows


@dataclass(frozen=True, kw_only=True)
class XCSLBP(ContrastSensitive):
    """For opposite neighbours a and b, in grey levels: is (a − b + c) + (a − c)(b − c) ≥ 0?"""

    name = "XCS-LBP"
    citation = "Silva, Bouwmans and Frélicot, VISAPP 2015"
    bins = (16,)
    reach = 1

    def slide(self, windows: Windows, survey: Survey, codes: Samples) -> None:
        _compare_opposites(windows.ring, windows.centre, STEPS, *codes)


@kernel
def _compare_opposites(
    ring: Samples, centre: np.ndarray, grey_level: int, codes: np.ndarray
) -> None:
    for i in range(len(codes)):
        code = 0
        c = centre[i]
        for p in range(4):
            a = ring[p][i]
            b = ring[p + 4][i]
            code |= ((a - b + c) * grey_level + (a - c) * (b - c) >= 0) << p
        codes[i] = code
