"""Lengths in micrometres and times in seconds, from the units that files give."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from mldcbp.core.image import PixelSize

_MICROMETRES = {
    name: size
    for size, names in {
        1e-6: "pm picometer",
        1e-4: "å angstrom",
        1e-3: "nm nanometer nanometre",
        1.0: "μm um micron micrometer micrometre",
        1e3: "mm millimeter millimetre",
        1e4: "cm centimeter centimetre",
        25_400.0: "in inch inche",
        1e6: "m meter metre",
    }.items()
    for name in names.split()
}
_SECONDS = {
    name: length
    for length, names in {
        1e-6: "μs us usec microsecond",
        1e-3: "ms msec millisecond",
        1.0: "s sec second",
        60.0: "min minute",
        3600.0: "h hr hour",
        86_400.0: "d day",
    }.items()
    for name in names.split()
}
_FINEST_PRINT_DPI = 2400
_SCANNER_DPI = {3200, 3600, 4000, 4800, 6400, 7200, 9600}


class Calibration(NamedTuple):
    """The fields of `Image` that place it in space and time."""

    pixel_size: PixelSize | None = None
    z_spacing: float | None = None
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    time_step: float | None = None


def calibrate(steps: Sequence[float], origin: Sequence[float] = (0, 0, 0)) -> Calibration:
    """From (depth, row, column) in micrometres, with 0 or NaN for what the file leaves open."""
    depth, row, column = (float(step) if 0 < step < math.inf else None for step in steps)
    if row is None or column is None:
        return Calibration(z_spacing=depth)
    # Adding 0.0 turns -0.0 into 0.0.
    z, y, x = (float(start) + 0.0 if math.isfinite(start) else 0.0 for start in origin)
    return Calibration((row, column), depth, (z, y, x))


def micrometres(length: float | str, unit: str | None) -> float:
    """NaN if the unit is no length."""
    size = float(length) * _MICROMETRES.get(_plain(unit).removesuffix("s"), math.nan)
    return float(f"{size:.12g}")  # or 1e-7 metres would be 0.09999999999999999 µm


def seconds(duration: float | str, unit: str | None) -> float | None:
    """None if it is 0, or the unit is no time."""
    name = _plain(unit)
    length = _SECONDS.get(name) or _SECONDS.get(name.removesuffix("s"), 0)
    return float(duration) * length if 0 < float(duration) * length < math.inf else None


def pixel_side(resolution: float, unit: str | None) -> float:
    """The side at so many pixels per unit, or NaN if that is a setting for screen or print."""
    if not 0 < resolution < math.inf:
        return math.nan
    side = micrometres(1 / resolution, unit)
    if not micrometres(1, unit) >= _MICROMETRES["cm"]:
        return side
    dpi = round(_MICROMETRES["inch"] / side)
    return math.nan if dpi <= _FINEST_PRINT_DPI or dpi in _SCANNER_DPI else side


def _plain(unit: str | None) -> str:
    """ImageJ escapes the µ and the Å, each of which Unicode also has twice."""
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), str(unit))
    return unicodedata.normalize("NFKC", text).strip().lower()
