"""Descriptors that rank the eight compass directions."""

from dataclasses import dataclass

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.descriptors.grey_levels import Levelled, Survey
from mldcbp.descriptors.windows import RING, Samples, Windows

#: In reading order.
_LOOP_WEIGHTS = (-3, 5, 5, 5, -3, 5, 5, 5)


@dataclass(frozen=True, kw_only=True)
class LDN(Levelled):
    """Local directional number: where the Kirsch response is largest, and where smallest."""

    name = "LDN"
    citation = (
        "Ramirez Rivera, Rojas Castillo and Chae, IEEE Trans. Image Process. 22 (2013) 1740–1752"
    )
    bins = (56,)
    reach = 1

    def slide(self, windows: Windows, survey: Survey, codes: Samples) -> None:
        _number_directions(windows.ring, *codes)


@dataclass(frozen=True, kw_only=True)
class LOOP(Levelled):
    """Local optimal oriented pattern, as in its authors' demo: LBP with its bits sorted."""

    name = "LOOP"
    citation = "Chakraborti, McCane, Mills and Pal, IEEE Signal Process. Lett. 25 (2018) 635–639"
    bins = (256,)
    reach = 1

    def slide(self, windows: Windows, survey: Survey, codes: Samples) -> None:
        _sort_bits(windows.at(sorted(RING)), windows.centre, *codes)


@kernel
def _number_directions(ring: Samples, codes: np.ndarray) -> None:
    for i in range(len(codes)):
        top = 0
        bottom = 0
        largest = -np.inf
        smallest = np.inf
        for p in range(8):
            # A Kirsch response is eight times this, less a term that all directions share.
            response = ring[(p + 7) % 8][i] + ring[p][i] + ring[(p + 1) % 8][i]
            if response > largest:
                top, largest = p, response
            if response <= smallest:
                bottom, smallest = p, response
        codes[i] = 7 * top + bottom - (bottom > top)  # the two never coincide: leave no gaps


@kernel
def _sort_bits(neighbours: Samples, centre: np.ndarray, codes: np.ndarray) -> None:
    for i in range(len(codes)):
        pattern = code = 0
        for p in range(8):
            pattern |= (neighbours[p][i] >= centre[i]) << p
        for p in range(8):
            weighted = _LOOP_WEIGHTS[p] * neighbours[p][i]
            rank = 0
            for q in range(8):
                other = _LOOP_WEIGHTS[q] * neighbours[q][i]
                rank += other <= weighted if q < p else other < weighted
            code |= (pattern >> rank & 1) << p
        codes[i] = code
