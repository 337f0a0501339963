"""Local phase quantisation."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.descriptors.grey_levels import Levelled, Survey
from mldcbp.descriptors.windows import RING, Samples, Windows

#: (vertical, horizontal), in cycles per window.
_FREQUENCIES = ((0, 1), (1, 0), (1, 1), (1, -1))
_NEIGHBOUR_CORRELATION = 0.9
#: A response below this share of the window's contrast is a zero with rounding error.
_NOISE = 1e-9


@dataclass(frozen=True, kw_only=True)
class LPQ(Levelled):
    """The signs of four decorrelated Fourier coefficients of a 3×3 window."""

    name = "LPQ"
    citation = "Ojansivu and Heikkilä, ICISP 2008, 236–243"
    bins = (256,)
    reach = 1

    def slide(self, windows: Windows, survey: Survey, codes: Samples) -> None:
        _quantise(windows.ring, windows.centre, _filters(), *codes)


@cache
def _filters() -> tuple[tuple[float, ...], ...]:
    """Weigh the ring for each bit. The centre's weight would bring their sum to zero."""
    offsets = np.array([*RING, (0, 0)])
    waves = np.exp(2j * np.pi / 3 * (_FREQUENCIES @ offsets.T))
    parts = np.stack([waves.real, waves.imag], axis=1).reshape(8, 9)
    correlation = _NEIGHBOUR_CORRELATION ** np.linalg.norm(offsets[:, None] - offsets, axis=-1)
    nudged = (1 + 1e-6 * np.arange(7, -1, -1))[:, None] * parts  # parts equal eigenvalues
    axes = np.linalg.svd(nudged @ correlation @ nudged.T).Vh
    axes *= np.sign(axes[np.arange(8), np.abs(axes).argmax(axis=1)])[:, None]
    return tuple(map(tuple, (axes @ parts)[:, :8].tolist()))


@kernel
def _quantise(
    ring: Samples, centre: np.ndarray, filters: tuple[tuple[float, ...], ...], codes: np.ndarray
) -> None:
    for i in range(len(codes)):
        code, contrast = 0, 0.0
        for p in range(8):
            contrast += abs(ring[p][i] - centre[i])
        for bit in range(8):
            response = 0.0
            for p in range(8):
                response += filters[bit][p] * (ring[p][i] - centre[i])
            code |= (response > _NOISE * contrast) << bit
        codes[i] = code
