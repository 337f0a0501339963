"""Two descriptors of which pixels are darker (attractive) or brighter than two neighbours."""

from dataclasses import dataclass

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.descriptors.grey_levels import AgainstPlaneMean, Survey
from mldcbp.descriptors.windows import Samples, Windows


@dataclass(frozen=True, kw_only=True)
class RALBGC(AgainstPlaneMean):
    """Each of the eight neighbours against the two beside it, and the centre against two means."""

    name = "RALBGC"
    citation = "El Khadiri, Kas, El Merabet, Ruichek and Touahni, Inf. Sci. (2018)"
    bins = (512, 512)
    reach = 1

    def slide(self, windows: Windows, survey: Survey, codes: Samples) -> None:
        _along_ring(windows.ring, windows.centre, *survey.statistics, *codes)


@dataclass(frozen=True, kw_only=True)
class ARCSLBP(AgainstPlaneMean):
    """The centre against each pair of opposite neighbours, and against three averages."""

    name = "ARCS-LBP"
    citation = "El Merabet et al., Eng. Appl. Artif. Intell. 78 (2019) 158–172"
    bins = (128, 128)
    reach = 1
    assumed = (
        "The last three bits compare the centre with the window's mean, the plane's mean and the "
        "window's median, and a tie sets a bit in both codes."
    )

    def slide(self, windows: Windows, survey: Survey, codes: Samples) -> None:
        _through_centre(windows.ring, windows.centre, *survey.statistics, *codes)


@kernel
def _along_ring(
    ring: Samples, centre: np.ndarray, mean: float, attractive: np.ndarray, repulsive: np.ndarray
) -> None:
    for i in range(len(centre)):
        darker = brighter = 0
        excess = 0.0
        for p in range(8):
            before = ring[(p + 7) % 8][i]
            neighbour = ring[p][i]
            after = ring[(p + 1) % 8][i]
            darker |= ((before > neighbour) & (after > neighbour)) << p
            brighter |= ((before <= neighbour) & (after <= neighbour)) << p
            excess += neighbour - centre[i]
        attractive[i] = darker | ((excess > 0) & (mean > centre[i])) << 8
        repulsive[i] = brighter | ((excess <= 0) & (mean <= centre[i])) << 8


@kernel
def _through_centre(
    ring: Samples, centre: np.ndarray, mean: float, attractive: np.ndarray, repulsive: np.ndarray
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
        high = (excess >= 0) | (mean >= centre[i]) << 1 | (count_above >= 4) << 2
        low = (excess <= 0) | (mean <= centre[i]) << 1 | (count_below >= 4) << 2
        attractive[i] = above & above >> 4 | high << 4
        repulsive[i] = below & below >> 4 | low << 4
