"""Ternary patterns: one code for the clearly brighter samples, one for the clearly darker."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.descriptors.grey_levels import STEPS, ContrastSensitive, Levelled, Survey
from mldcbp.descriptors.parameters import require_positive
from mldcbp.descriptors.windows import Samples, Windows

_YANG = "Yang, Wang and Zhang, Neurocomputing 213 (2016) 183–190"
_TIE_RULE = (
    "A difference equal to the threshold counts, and at a centre of 0 equal pixels count as "
    "brighter."
)


@dataclass(frozen=True, kw_only=True)
class LTP(ContrastSensitive):
    """Local ternary pattern: the neighbours at least `threshold` grey levels from the centre."""

    name = "LTP"
    citation = "Tan and Triggs, IEEE Trans. Image Process. 19 (2010) 1635–1650"
    bins = (256, 256)
    reach = 1
    candidates: ClassVar = {"threshold": (1, 2, 3, 4)}

    threshold: float = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "threshold")

    def slide(self, windows: Windows, survey: Survey, codes: Samples) -> None:
        centre = windows.centre
        _split(windows.ring, (centre,) * 8, centre, float(self.threshold * STEPS), 0.0, *codes)


@dataclass(frozen=True, kw_only=True)
class AELTP(LTP):
    """Adjacent evaluation LTP: each neighbour gives way to the mean of the eight around it."""

    name = "AELTP"
    citation = "Song, Yan, Zhao and Liu, J. Vis. Commun. Image Represent. 33 (2015) 323–339"
    reach = 2
    candidates: ClassVar = {"threshold": (2, 3)}

    threshold: float = 2

    def slide(self, windows: Windows, survey: Survey, codes: Samples) -> None:
        sums = windows.smoothed(centre_weight=0).ring
        centre = 8 * windows.centre
        _split(sums, (centre,) * 8, centre, 8.0 * self.threshold * STEPS, 0.0, *codes)


@dataclass(frozen=True, kw_only=True)
class ALTP(Levelled):
    """Adaptive LTP: the threshold is `k` times the centre, after Weber's law."""

    name = "ALTP"
    citation = _YANG
    bins = (256, 256)
    reach = 1
    candidates: ClassVar = {"k": (0.003, 0.006, 0.009)}
    assumed = _TIE_RULE

    k: float = 0.006

    def __post_init__(self) -> None:
        require_positive(self, "k")

    def pairs(self, windows: Windows) -> tuple[Samples, Samples]:
        return windows.ring, (windows.centre,) * 8

    def slide(self, windows: Windows, survey: Survey, codes: Samples) -> None:
        _split(*self.pairs(windows), windows.centre, 0.0, float(self.k), *codes)


@dataclass(frozen=True, kw_only=True)
class CSALTP(ALTP):
    """Centre-symmetric ALTP: each neighbour against the one opposite."""

    name = "CSALTP"
    bins = (16, 16)
    candidates: ClassVar = {"k": (0.003, 0.006, 0.009, 0.012)}
    assumed = f"The threshold scales with the centre, not with a pixel of the pair. {_TIE_RULE}"

    k: float = 0.009

    def pairs(self, windows: Windows) -> tuple[Samples, Samples]:
        ring = windows.ring
        return ring[:4], ring[4:]


@kernel
def _split(
    firsts: Samples,
    seconds: Samples,
    centre: np.ndarray,
    constant: float,
    share: float,
    upper: np.ndarray,
    lower: np.ndarray,
) -> None:
    """Code the differences that reach a threshold of `constant` plus a `share` of the centre."""
    for i in range(len(centre)):
        # A shade lower, or a product that rounds up would lose a tie.
        threshold = (constant + share * abs(centre[i])) * (1 - 1e-14)
        brighter = darker = 0
        for p in range(len(firsts)):
            difference = firsts[p][i] - seconds[p][i]
            brighter |= (difference >= threshold) << p
            darker |= (difference <= -threshold) << p
        upper[i] = brighter
        lower[i] = darker & ~brighter
