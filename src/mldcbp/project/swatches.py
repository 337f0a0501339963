"""Recognising an image by its pixels, since files are moved and layers renamed."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mldcbp.core.image import Image
from mldcbp.core.tiles import tile_at
from mldcbp.project.annotations import Annotation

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


def take_swatches(image: Image, annotations: Sequence[Annotation]) -> tuple[Swatch, ...]:
    """At some of the examples, and at a few fixed spots."""
    *stack, height, width = image.shape
    middle = tuple(side // 2 for side in stack)
    spots = [(a.plane, a.outline.rings[0][0]) for a in annotations if len(a.outline.rings)]
    spots = spots[:_MOST_AT_EXAMPLES] + [(middle, (y * height, x * width)) for y, x in _SPOTS]
    places = []
    for plane, point in spots:
        y, x = np.clip(point, 0, (height - 1, width - 1)).astype(int).tolist()
        rows, columns = tile_at(np.s_[y : y + 1, x : x + 1], (height, width), _HALF_SIDE).window
        places.append((*plane, rows.start, columns.start, rows.stop, columns.stop))
    return tuple(_swatch_at(image, place) for place in places)


def shows(image: Image, swatches: Sequence[Swatch], first_channel: int = 0) -> bool:
    """Whether an image of the right shape has these pixels, from that channel on."""
    channels = slice(first_channel, first_channel + image.channels)
    return all(_swatch_at(image, s.place).checksums == s.checksums[channels] for s in swatches)


def _swatch_at(image: Image, place: Sequence[int]) -> Swatch:
    *plane, top, left, bottom, right = place
    return Swatch.of(place, image.data[*plane, :, top:bottom, left:right])
