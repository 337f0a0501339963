"""What MLD-CBP codes mean: one pixel's comparisons, and each pattern's look in an image.

A pattern is all the codes that a turn or a mirror makes of each other.
"""

from typing import NamedTuple

import numpy as np

from mldcbp.core.image import Image, in_memory, missing_pixels, to_grey
from mldcbp.core.resampling import Shape, nearest_level, window_of
from mldcbp.core.tiles import middle_box
from mldcbp.descriptors import Descriptor
from mldcbp.descriptors.cross_binary import bit_pixel, bit_surroundings
from mldcbp.features.codes import ScaledCodes, codes
from mldcbp.features.pyramid import FOLDED_BINS, folded_bins

#: A pattern's picture reaches so many samples from its middle, of which its code sees two.
PICTURE_REACH = 5
_MOST_AVERAGED, _PICTURED_SIDE = 60, 768


class Comparison(NamedTuple):
    #: (row, column) in the 5×5 window.
    place: tuple[int, int]
    value: float
    mean: float
    is_set: bool


class PixelCode(NamedTuple):
    window: np.ndarray
    #: From the highest bit to the lowest.
    comparisons: list[Comparison]
    code: int


def explain_pixel(
    plane: Image, shape: Shape, place: np.ndarray, encoder: int, scale: int
) -> PixelCode | None:
    """Explain the code at a (row, column) of a plane encoded in `shape`, if there is one."""
    coder = ScaledCodes(scale=scale)
    reach = coder.reach
    height, width = shape
    row, column = np.floor((place + 0.5) * shape / plane.shape).astype(int).tolist()
    if not (reach <= row < height - reach and reach <= column < width - reach):
        return None
    box = np.s_[row - reach : row + reach + 1, column - reach : column + reach + 1]
    pixels = window_of(nearest_level(plane, shape), shape, box)
    grey = to_grey(in_memory(pixels))
    if missing_pixels(grey).any():
        return None
    code = int(coder.encode(grey, None)[encoder, reach, reach])
    samples = slice(reach - 2 * scale, reach + 2 * scale + 1, scale)
    window = np.asarray(grey if scale == 1 else coder.smoothed(grey), float)[samples, samples]
    comparisons = []
    for bit in reversed(range(9)):
        down, across = np.add(bit_pixel(encoder, bit), 2).tolist()
        mean = window[*np.add(bit_surroundings(encoder, bit), 2).T].mean()
        comparisons.append(
            Comparison((down, across), window[down, across], mean, bool(code >> bit & 1))
        )
    return PixelCode(window, comparisons, code)


def balance(code: np.ndarray) -> np.ndarray:
    """Count from -5 to 5 how many more comparisons find a code's middle bright than its rim."""
    bits = code[..., None] >> np.arange(9) & 1
    return np.asarray(
        2 * bits[..., 8] - 1 + bits[..., 4:8].sum(axis=-1) - bits[..., :4].sum(axis=-1)
    )


def fold(shares: np.ndarray) -> np.ndarray:
    """Fold (..., 1024) shares of codes to (..., FOLDED_BINS) shares of patterns."""
    return np.asarray(shares @ (folded_bins()[:, None] == np.arange(FOLDED_BINS)))


def bins_of_pattern(pattern: int) -> list[int]:
    return list(np.flatnonzero(folded_bins() == pattern).tolist())


def pattern_pictures(plane: Image, descriptor: Descriptor) -> dict[int, np.ndarray]:
    """Picture each pattern that occurs in the middle of a plane, as (row, column, 3) uint8.

    It is the mean of the windows with most contrast among those of the pattern's commonest code.
    """
    scale = getattr(descriptor, "scale", 1)
    box = middle_box(plane.shape, _PICTURED_SIDE)
    pixels = np.nan_to_num(np.asarray(plane.data[:, *box], np.float32))
    colours = pixels if plane.rgb else np.broadcast_to(to_grey(pixels), (3, *pixels.shape[1:]))
    offsets = np.arange(-PICTURE_REACH, PICTURE_REACH + 1) * scale
    code_maps = codes(Image(pixels), descriptor=descriptor)
    inner = np.zeros(code_maps.shape, bool)
    inner[:, offsets[-1] : -offsets[-1], offsets[-1] : -offsets[-1]] = True
    encoders, rows, columns = np.nonzero(inner & (code_maps != descriptor.no_code))
    bins = 512 * encoders + code_maps[encoders, rows, columns]
    counts = np.bincount(bins, minlength=1024)
    grey = colours.mean(axis=0)
    contrast = sum(
        abs(grey[rows + r, columns + c] - grey[rows, columns])
        for r, c in 2 * scale * np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
    )
    by_bin = np.split(np.argsort(bins.astype(np.uint16), kind="stable"), np.cumsum(counts)[:-1])
    pictures = {}
    for pattern in np.unique(folded_bins()[counts > 0]).tolist():
        places = by_bin[max(bins_of_pattern(pattern), key=counts.__getitem__)]
        places = places[np.argsort(-np.take(contrast, places))[:_MOST_AVERAGED]]
        down = rows[places, None] + offsets
        across = columns[places, None] + offsets
        mean = colours[:, down[:, :, None], across[:, None]].mean(axis=1).transpose(1, 2, 0)
        pictures[pattern] = (255 * (mean - mean.min()) / (np.ptp(mean) or 1)).astype(np.uint8)
    return pictures
