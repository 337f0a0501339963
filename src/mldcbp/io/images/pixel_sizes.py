"""Pixel sizes in micrometres, from the units and resolutions that files give."""

import math
import unicodedata
from collections.abc import Iterable, Sequence

from mldcbp.core.image import PixelSize

_MICROMETRES = {
    name: size
    for size, names in {
        1e-6: "pm picometer",
        1e-4: "å angstrom",
        1e-3: "nm nanometer nanometre",
        1.0: r"μm um \u00b5m micron micrometer micrometre",  # ImageJ escapes the µ
        1e3: "mm millimeter millimetre",
        1e4: "cm centimeter centimetre",
        25_400.0: "in inch inche",
        1e6: "m meter metre",
    }.items()
    for name in names.split()
}
_FINEST_PRINT_DPI = 2400
_SCANNER_DPI = {3200, 3600, 4000, 4800, 6400, 7200, 9600}


def from_lengths(lengths: Iterable[float], units: Sequence[str | None]) -> PixelSize | None:
    """The size of a pixel with these (row, column) sides, or None if either is no length."""
    row, column = (
        float(length) * _micrometres(unit) for length, unit in zip(lengths, units, strict=True)
    )
    return (row, column) if 0 < row < math.inf and 0 < column < math.inf else None


def from_resolution(pixels: Sequence[float], units: Sequence[str | None]) -> PixelSize | None:
    """The size at so many pixels per unit, unless that is a setting for screen or print."""
    size = from_lengths([1 / count if count else 0 for count in pixels], units)
    if size is None or _micrometres(units[0]) < _MICROMETRES["cm"]:
        return size
    dpi = round(_MICROMETRES["inch"] / size[0])
    return None if dpi <= _FINEST_PRINT_DPI or dpi in _SCANNER_DPI else size


def _micrometres(unit: str | None) -> float:
    name = unicodedata.normalize("NFKC", str(unit)).strip().lower().removesuffix("s")
    return _MICROMETRES.get(name, math.nan)
