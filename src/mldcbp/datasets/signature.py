"""Recognising an image by its pixels, since files are moved and layers renamed."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mldcbp.core.image import Image
from mldcbp.core.outlines import Outline
from mldcbp.core.tiles import tile_at

_HALF_SIDE, _MOST_AT_EXAMPLES = 24, 8
_SPOTS = (0.5, 0.5), (0.25, 0.25), (0.75, 0.75), (0.25, 0.75), (0.75, 0.25)


class Swatch(NamedTuple):
    """A checksum for each channel of a few pixels."""

    #: (*plane, top, left, bottom, right)
    place: tuple[int, ...]
    checksums: tuple[int, ...]

    @classmethod
    def of(cls, place: Sequence[int], pixels: Any) -> "Swatch":
        plain = np.nan_to_num(np.ma.filled(np.asanyarray(pixels).astype("<f8"), np.nan))
        return cls(tuple(map(int, place)), tuple(zlib.crc32(c.tobytes()) for c in plain))


class Signature(NamedTuple):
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
        """Whether an image has these pixels, from that channel on."""
        channels = slice(first_channel, first_channel + image.channels)
        return image.shape == self.shape and all(
            _swatch_at(image, place).checksums == checksums[channels]
            for place, checksums in self.swatches
        )


def _swatch_at(image: Image, place: Sequence[int]) -> Swatch:
    *plane, top, left, bottom, right = place
    return Swatch.of(place, image.data[*plane, :, top:bottom, left:right])
