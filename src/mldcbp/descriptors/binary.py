"""LBP and the relatives that only ask which of two pixels is brighter."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.descriptors.parameters import require_choice
from mldcbp.descriptors.windows import Samples, Sliding, Windows

#: The eight neighbours, clockwise from the top left.
_CLOCKWISE = ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1))
#: One pixel along each angle, in degrees anticlockwise from the x axis.
_HEADINGS = {0: (0, 1), 45: (-1, 1), 90: (-1, 0), 135: (-1, -1)}
_GRAPH_WALKS = (
    ((0, 0), (-1, -1), (1, -1), (0, 0), (0, 1), (-1, 2), (1, 2), (0, 1), (0, 0)),
    ((0, 0), (-1, 1), (-1, -1), (0, 0), (1, 0), (2, 1), (2, -1), (1, 0), (0, 0)),
)
_KAYA = "Kaya, Ertuğrul and Tekin, Appl. Soft Comput. 34 (2015) 728–735"


class Ordinal(Sliding):
    """A descriptor that depends on the order of the pixels alone, and so needs no grey scale."""

    def values(self, pixels: np.ndarray, survey: Any) -> np.ndarray:
        if pixels.dtype in (np.uint8, np.uint16):  # common enough to earn their own kernels
            return pixels
        values = pixels.astype(float)
        if pixels.dtype in (np.int64, np.uint64) and np.abs(values).max() >= 2**53:
            values[:] = np.searchsorted(np.unique(pixels), pixels)  # float64 merges such pixels
        return values


@dataclass(frozen=True, kw_only=True)
class LBP(Ordinal):
    """Local binary pattern: each neighbour against the centre."""

    name = "LBP"
    citation = "Ojala, Pietikäinen and Mäenpää, IEEE Trans. PAMI 24 (2002) 971–987"
    bins = (256,)
    reach = 1

    def slide(self, windows: Windows, survey: Any, codes: Samples) -> None:
        compare(windows.at(_CLOCKWISE), (windows.centre,) * 8, *codes)


@dataclass(frozen=True, kw_only=True)
class NeighbourLBP(Ordinal):
    """Each neighbour against the one `distance` places further round the ring."""

    name = "nLBPd"
    citation = _KAYA
    bins = (256,)
    reach = 1
    candidates: ClassVar = {"distance": (1, 2, 3)}

    distance: int = 1

    def __post_init__(self) -> None:
        require_choice(self, "distance", range(1, 8))

    def slide(self, windows: Windows, survey: Any, codes: Samples) -> None:
        ring = windows.at(_CLOCKWISE)
        compare(ring, ring[self.distance :] + ring[: self.distance], *codes)


@dataclass(frozen=True, kw_only=True)
class DirectionalLBP(Ordinal):
    """The centre against the four pixels on either side of it along a line."""

    name = "dLBPa"
    citation = _KAYA
    bins = (256,)
    reach = 4
    candidates: ClassVar = {"angle": (0, 45, 90, 135)}
    assumed = "The line holds the four nearest pixels on either side of the centre."

    angle: int = 45

    def __post_init__(self) -> None:
        require_choice(self, "angle", list(_HEADINGS))

    def slide(self, windows: Windows, survey: Any, codes: Samples) -> None:
        row, column = _HEADINGS[self.angle]
        line = windows.at((k * row, k * column) for k in range(-4, 5) if k)
        compare(line, (windows.centre,) * 8, *codes)


@dataclass(frozen=True, kw_only=True)
class DBC(Ordinal):
    """Directional binary code: the sign of one derivative at each pixel of a 3×3 block."""

    name = "DBC"
    citation = "Zhang, Zhang, Zhang and Shen, Pattern Recognit. Lett. 31 (2010) 2337–2344"
    bins = (512,)
    reach = 2
    candidates: ClassVar = {"angle": (45, 90, 135)}
    assumed = "Derivatives span one pixel, and a zero derivative gives bit 0."

    angle: int = 135

    def __post_init__(self) -> None:
        require_choice(self, "angle", list(_HEADINGS))

    def slide(self, windows: Windows, survey: Any, codes: Samples) -> None:
        down, right = _HEADINGS[self.angle] if self.angle else (0, -1)  # here 0° looks west
        block = [(0, 0), _CLOCKWISE[-1], *_CLOCKWISE[:-1]][::-1]
        ahead = windows.at((row + down, column + right) for row, column in block)
        compare(ahead, windows.at(block), *codes)
        np.subtract(511, codes[0], out=codes[0])  # "not ahead ≥ here" is "here > ahead"


@dataclass(frozen=True, kw_only=True)
class ELGS(Ordinal):
    """Extended local graph structure: the steps of a horizontal and a vertical closed walk."""

    name = "ELGS"
    citation = "Bashier et al., Optik 127 (2016) 638–643"
    bins = (256, 256)
    reach = 2
    assumed = (
        "The vertical walk is the horizontal one turned clockwise, and a step between equal "
        "pixels gives bit 1."
    )

    def slide(self, windows: Windows, survey: Any, codes: Samples) -> None:
        for walk, plane in zip(_GRAPH_WALKS, codes, strict=True):
            stops = windows.at(reversed(walk))  # the first step is the highest bit
            compare(stops[1:], stops[:-1], plane)


@dataclass(frozen=True, kw_only=True)
class LNDP(Ordinal):
    """Local neighbourhood difference pattern: the peaks and troughs around the ring."""

    name = "LNDP"
    citation = "Verma and Raman, Multimed. Tools Appl. 77 (2018) 11843–11866"
    bins = (256,)
    reach = 1

    def slide(self, windows: Windows, survey: Any, codes: Samples) -> None:
        _mark_extremes(windows.ring, *codes)


@kernel
def compare(firsts: Samples, seconds: Samples, codes: np.ndarray) -> None:
    """Set bit p where `firsts[p] >= seconds[p]`."""
    for i in range(len(codes)):
        code = 0
        for p in range(len(firsts)):
            code |= (firsts[p][i] >= seconds[p][i]) << p
        codes[i] = code


@kernel
def _mark_extremes(ring: Samples, codes: np.ndarray) -> None:
    for i in range(len(codes)):
        code = 0
        for p in range(8):
            before = ring[(p + 7) % 8][i]
            neighbour = ring[p][i]
            after = ring[(p + 1) % 8][i]
            code |= ((neighbour <= min(before, after)) | (neighbour >= max(before, after))) << p
        codes[i] = code
