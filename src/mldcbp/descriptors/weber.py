"""The Weber local descriptor."""

import math
from dataclasses import dataclass

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.descriptors.grey_levels import STEPS, ContrastSensitive, Survey
from mldcbp.descriptors.parameters import require_positive
from mldcbp.descriptors.windows import Samples, Windows

_ORIENTATIONS, _SEGMENTS, _BINS_PER_SEGMENT = 8, 6, 20
_EXCITATIONS = _SEGMENTS * _BINS_PER_SEGMENT


@dataclass(frozen=True, kw_only=True)
class WLD(ContrastSensitive):
    """The gradient's orientation with the excitation, arctan(α Σ(neighbour − c) / (|c| + β))."""

    name = "WLD"
    citation = "Chen et al., IEEE Trans. PAMI 32 (2010) 1705–1720"
    bins = (_ORIENTATIONS * _EXCITATIONS,)
    reach = 1

    alpha: float = 3
    beta: float = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "alpha")
        require_positive(self, "beta", or_zero=True)

    def slide(self, windows: Windows, survey: Survey, codes: Samples) -> None:
        _excite(windows.ring, windows.centre, float(self.alpha), float(self.beta * STEPS), *codes)


@kernel
def _excite(
    ring: Samples, centre: np.ndarray, alpha: float, beta: float, codes: np.ndarray
) -> None:
    for i in range(len(codes)):
        contrast = 0.0
        for p in range(8):
            contrast += ring[p][i] - centre[i]
        angle = math.atan2(alpha * contrast, abs(centre[i]) + beta)
        # 0° and ±45° lie on the edges of bins, and must not round down.
        excitation = min(int((angle / math.pi + 0.5) * _EXCITATIONS + 1e-9), _EXCITATIONS - 1)
        segment, place = divmod(excitation, _BINS_PER_SEGMENT)
        heading = math.atan2(ring[4][i] - ring[0][i], ring[6][i] - ring[2][i])
        orientation = math.floor(heading / math.tau * _ORIENTATIONS + 0.5) % _ORIENTATIONS
        codes[i] = (segment * _ORIENTATIONS + orientation) * _BINS_PER_SEGMENT + place
