"""How files and images are known again: by a stamp of change, or by their content."""

import hashlib
import os
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mldcbp.core.image import Image
from mldcbp.core.outlines import Outline
from mldcbp.core.tiles import tile_at

_BLOCKS, _BLOCK_BYTES, _MOST_FILES = 16, 2**14, 32


def change_stamp(path: Path, series: str = "") -> str:
    """Make a text that changes when a file or a store does, without reading it. Empty if gone.

    Of a store that holds many images, only the one `series` counts. A copy can keep a file's size
    and date, but not its time of change.
    """
    try:
        states = map(Path.stat, files_in(path / series if (path / series).is_dir() else path))
        return digest([(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in states])
    except OSError:
        return ""


def content_stamp(path: Path) -> str:
    """Make a text that is the same for a copy anywhere. Empty if it cannot be read."""
    try:
        return digest([_sample(file) for file in islice(_walk(path), _MOST_FILES)])
    except OSError:
        return ""


def files_in(path: Path) -> list[Path]:
    """List the files of a store, or else the file itself."""
    return sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]


def digest(values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


def _walk(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, subfolders, names in os.walk(path):
        subfolders.sort()
        yield from (Path(folder, name) for name in sorted(names) if name != ".DS_Store")


def _sample(path: Path) -> tuple[int, str]:
    size = path.stat().st_size
    checksum = hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
            file.seek(start)
            checksum.update(file.read(_BLOCK_BYTES))
    return size, checksum.hexdigest()


_HALF_SIDE, _MOST_AT_EXAMPLES = 24, 8
_SPOTS = (0.5, 0.5), (0.25, 0.25), (0.75, 0.75), (0.25, 0.75), (0.75, 0.25)


class Swatch(NamedTuple):
    """A checksum for each channel of a few pixels."""

    #: (*plane, top, left, bottom, right)
    place: tuple[int, ...]
    checksums: tuple[int, ...]

    @classmethod
    def of(cls, place: Sequence[int], pixels: Any) -> "Swatch":
        plain = np.ma.filled(np.asanyarray(pixels).astype("<f8"), np.nan)
        plain = plain if np.isfinite(plain).all() else np.nan_to_num(plain)
        return cls(tuple(map(int, place)), tuple(zlib.crc32(c.tobytes()) for c in plain))


class Signature(NamedTuple):
    """A few checksums by which an image is recognised, wherever its file or layer is."""

    shape: tuple[int, ...]
    swatches: tuple[Swatch, ...]

    @classmethod
    def of(cls, image: Image, examples: Sequence[Outline]) -> "Signature":
        """Take swatches at some of the examples, and at a few fixed spots."""
        *stack, height, width = image.shape
        middle = tuple(side // 2 for side in stack)
        spots = [(o.plane, o.rings[0][0]) for o in examples if len(o.rings)][:_MOST_AT_EXAMPLES]
        spots += [(middle, (y * height, x * width)) for y, x in _SPOTS]
        swatches = []
        for plane, point in spots:
            y, x = np.clip(point, 0, (height - 1, width - 1)).astype(int).tolist()
            rows, columns = tile_at(np.s_[y : y + 1, x : x + 1], (height, width), _HALF_SIDE).window
            place = *(n or 0 for n in plane), rows.start, columns.start, rows.stop, columns.stop
            swatches.append(_swatch_at(image, place))
        return cls(image.shape, tuple(swatches))

    @property
    def channels(self) -> int:
        return len(self.swatches[0].checksums)

    def matches(self, image: Image, first_channel: int = 0) -> bool:
        """Say whether an image has these pixels, from that channel on."""
        channels = slice(first_channel, first_channel + image.channels)
        return image.shape == self.shape and all(
            _swatch_at(image, place).checksums == checksums[channels]
            for place, checksums in self.swatches
        )


def _swatch_at(image: Image, place: Sequence[int]) -> Swatch:
    *plane, top, left, bottom, right = place
    return Swatch.of(place, image.data[*plane, :, top:bottom, left:right])
