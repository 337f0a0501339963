"""An image as a file holds it: its axes, its calibration, and their meaning for us."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mldcbp.core.image import UNNAMED, PixelSize, has_alpha
from mldcbp.core.messages import Message, Option, Refusal
from mldcbp.io.refusals import BadFileError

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


def calibrate(
    steps: Sequence[float], origin: Sequence[float] = (0, 0, 0), time_step: float | None = None
) -> Calibration:
    """Calibrate by (depth, row, column) in µm, with 0 or NaN for what the file leaves open."""
    depth, row, column = (float(step) if 0 < step < math.inf else None for step in steps)
    if row is None or column is None:
        return Calibration(z_spacing=depth, time_step=time_step)
    # Adding 0.0 turns -0.0 into 0.0.
    z, y, x = (float(start) + 0.0 if math.isfinite(start) else 0.0 for start in origin)
    return Calibration((row, column), depth, (z, y, x), time_step)


def micrometres(length: float | str, unit: str | None) -> float:
    """Convert a length to µm, or give NaN if the unit is no length."""
    size = float(length) * _MICROMETRES.get(_plain(unit).removesuffix("s"), math.nan)
    return float(f"{size:.12g}")  # or 1e-7 metres would be 0.09999999999999999 µm


def seconds(duration: float | str, unit: str | None) -> float | None:
    """Convert a time to seconds, or give None if it is 0 or the unit is no time."""
    name = _plain(unit)
    length = _SECONDS.get(name) or _SECONDS.get(name.removesuffix("s"), 0)
    return float(duration) * length if 0 < float(duration) * length < math.inf else None


def pixel_side(resolution: float, unit: str | None) -> float:
    """Find a pixel's side from a resolution, or NaN if that is a setting for screen or print."""
    if not 0 < resolution < math.inf:
        return math.nan
    side = micrometres(1 / resolution, unit)
    if not micrometres(1, unit) >= _MICROMETRES["cm"]:
        return side
    dpi = round(_MICROMETRES["inch"] / side)
    return math.nan if dpi <= _FINEST_PRINT_DPI or dpi in _SCANNER_DPI else side


def _plain(unit: str | None) -> str:
    """Spell a unit in one way: ImageJ escapes µ and Å, each of which Unicode also has twice."""
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), str(unit))
    return unicodedata.normalize("NFKC", text).strip().lower()


#: The metadata key under which the files that we write describe themselves.
NOTE_KEY = "mldcbp"
#: The side of the squares in which large images are read and written.
TILE = 1024
#: Unless the caller says otherwise, a larger image is read lazily.
LARGE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class StoredImage:
    levels: list[Any]
    #: S is kept for what may be RGB(A) samples; other channels are C.
    axes: str
    calibration: Calibration = field(default_factory=Calibration)
    channel_names: tuple[str, ...] = ()
    #: The axes are what the writing program assumes by default, so the user's word overrides them.
    axes_assumed: bool = False
    #: The format itself makes a fourth sample alpha. TIFF writers flag any fourth channel so.
    has_alpha: bool = False
    #: The file says that it holds labels.
    is_labels: bool = False
    #: What `write_labels` noted, if the file is its work.
    note: Mapping[str, Any] | None = None


def whole_pieces(piece: int) -> int:
    """Choose a chunk side near `TILE` that cuts through none of the file's own pieces."""
    return max(1, round(TILE / piece)) * piece


_PREVIEW = re.compile(
    r"(thumbnail|label|macro|overview|map|preview)|(.*\W)?(thumbnail|label|macro|overview) image",
    re.IGNORECASE,
)


def without_previews(titles: Sequence[str]) -> list[int]:
    """Number the images that are not photographs of a slide or its label, if any are."""
    numbers = [n for n, title in enumerate(titles) if not _PREVIEW.fullmatch(title.strip())]
    return numbers or list(range(len(titles)))[:1]


def name_series(titles: Sequence[str]) -> list[str]:
    """Name series by the file's own titles, with a number from 1 unless those differ."""
    titles = [title.strip() for title in titles]
    if len(titles) == 1:
        return [""]
    if all(titles) and len({title.casefold() for title in titles}) == len(titles):
        return titles
    return [f"{title or 'series'} {number}" for number, title in enumerate(titles, 1)]


def choose_series(path: Path, names: list[str], series: str) -> int:
    if not names:
        raise BadFileError(f"{path} holds no image. Export it again.")
    if series in names:
        return names.index(series)
    if names == [""]:
        raise BadFileError(f"{path} holds one image, and no series {series!r}.")
    listed = ", ".join(map(repr, names[:5])) + (", …" if len(names) > 5 else "")
    raise BadFileError(
        Message(
            f"{path} holds {len(names)} images ({listed}). Open one of them, with ",
            Option("series", names[0]),
            " for example, or give the file to a batch, which takes each in turn.",
        )
    )


class AmbiguousAxesError(Refusal):
    """The file has an axis that may be channels, depth or time, and does not say which."""

    def __init__(self, path: Path, shape: tuple[int, ...], axes: str, given: str | None) -> None:
        misfit = (", and ", Option("axes", given), " does not fit") if given else ()
        super().__init__(
            Message(
                f"{path} has the shape {shape} but does not say what its axes are",
                *misfit,
                ". Give ",
                Option("axes"),
                ', one letter each: for example "CYX" for channels, "ZYX" for depth, "TCYX" for '
                'channels over time or "YXS" for RGB.',
            )
        )
        self.path = path
        self.shape = shape
        self.given = given
        #: What the file does say, with UNNAMED for the rest.
        self.axes = axes

    def __reduce__(self) -> tuple[Any, ...]:  # so that it survives the way back from a worker
        return type(self), (self.path, self.shape, self.axes, self.given)


def check_axes(axes: str) -> str:
    """Return the letters in upper case, or refuse them if they cannot describe an image."""
    if not isinstance(axes, str):
        raise TypeError(f'axes must be text such as "CYX", not {axes!r}.')
    letters = axes.strip().upper()
    named = letters.replace(UNNAMED, "")
    if not named.isalpha() or len(set(named)) < len(named) or not {"Y", "X"} <= set(named):
        raise Refusal(
            Option("axes"),
            f" is {axes!r}. Give each axis its own letter: Y and X, and any of C (channels), "
            'S (RGB), Z (depth), T (time) and R (position), as in "CYX".',
        )
    return letters


def name_axes(stored: StoredImage, given: str | None) -> str:
    """Take the given axes if they fit the file, and else its own."""
    shape = stored.levels[0].shape
    long = [index for index, length in enumerate(shape) if length > 1]
    if given is None:
        return stored.axes
    if stored.axes.endswith("S") and not {"S", "C"} & set(given) and len(given) < len(shape):
        given += "S"
    if len(given) == len(shape):
        named = given
    elif len(given) == len(long):
        letters = dict(zip(long, given, strict=True))
        named = "".join(letters.get(index, UNNAMED) for index in range(len(shape)))
    else:
        return stored.axes
    is_open = stored.axes_assumed or any(stored.axes[index] == UNNAMED for index in long)
    if not is_open and any(named.find(letter) != stored.axes.find(letter) for letter in "YX"):
        return stored.axes  # a colour picture among stacks, say
    return named if "S" not in named or shape[named.index("S")] in {3, 4} else stored.axes


def name_four_samples(stored: StoredImage, axes: str, given: str | None) -> str:
    """Decide whether four samples are RGBA or channels, by the user's word or by the fourth."""
    pixels = stored.levels[0]
    axis = axes.find("S")
    given = given or ""
    if axis < 0 or pixels.shape[axis] != 4 or "S" in given:
        return axes
    called_channels = given.rjust(len(axes))[axis - len(axes)] == "C"
    if not called_channels and (stored.has_alpha or has_alpha(np.moveaxis(pixels, axis, -1))):
        return axes
    return axes.replace("S", "C")


def arrange(levels: list[Any], axes: str) -> tuple[list[Any], str]:
    """Drop axes of length 1 and end the rest in YX or YXS, with one channel axis at most."""
    shape = levels[0].shape
    kept = [axis in "YX" or length > 1 for axis, length in zip(axes, shape, strict=True)]
    levels = [level[tuple(slice(None) if keep else 0 for keep in kept)] for level in levels]
    axes = "".join(axis for axis, keep in zip(axes, kept, strict=True) if keep)

    channels = [index for index, axis in enumerate(axes) if axis in "CS"]
    merge = len(channels) > 1
    last = "CSYX" if merge else "YXS"
    order = sorted(range(len(axes)), key=lambda index: last.find(axes[index]))
    levels = [np.transpose(level, order) for level in levels]
    axes = "".join(axes[index] for index in order)
    if merge:
        planes = len(axes) - len(channels) - 2
        levels = [level.reshape(*level.shape[:planes], -1, *level.shape[-2:]) for level in levels]
        axes = axes[:planes] + "CYX"
    return levels, axes
