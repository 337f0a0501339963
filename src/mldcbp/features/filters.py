"""Fine filters at every second pixel: what lets a map follow membranes, lumens and edges."""

from itertools import accumulate, pairwise, product
from typing import Any, NamedTuple

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.core.smoothing import gaussian

#: How far the filters look, in pixels of the image.
REACH = 40
# From σ = 1 in the image, which halving gives, to 2, 4 and 8; in pixels of the halved image.
_STEPS = [np.sqrt(wider**2 - sigma**2) / 2 for sigma, wider in pairwise([1, 2, 4, 8])]


DEVIATION_BLOCK, _FIRST_COLOUR_BLOCK, LEVEL_BLOCK = 3, 4, 6
# The usual spread of a stained section, as a share of its level.
_USUAL_CONTRAST = 0.25


class Layout(NamedTuple):
    """Arrays that describe some features of a pixel, with an entry for each."""

    blocks: np.ndarray
    is_intensity: np.ndarray
    #: About how strongly it responds beside an edge at which the intensity changes by 1.
    at_edge: np.ndarray
    #: The recording that it is of. The colours of one exposure are all 0.
    greys: np.ndarray


class Neighbourhood(NamedTuple):
    """What pixels are taken against: a value for each recording and pixel, or one for all."""

    level: Any
    spread: Any

    @property
    def gain(self) -> np.ndarray:
        """Give one over the spread, or 0 where all is flat."""
        return _inverse(self.spread)

    @property
    def colour_gain(self) -> np.ndarray:
        """Give one over the spread that is usual at this level. So faint tints stay faint."""
        return _inverse(_USUAL_CONTRAST * np.sqrt(self.level**2 + self.spread**2))


def _inverse(values: Any) -> np.ndarray:
    values = np.asarray(values, np.float32)
    return np.divide(1, values, where=values > 0, out=np.zeros_like(values))


def against(rows: np.ndarray, layout: Layout, old: Neighbourhood, new: Neighbourhood) -> np.ndarray:
    """Convert (points, filters) responses as they would be in other (points, grey) surroundings."""
    is_colour = layout.blocks >= _FIRST_COLOUR_BLOCK
    gains = np.where(
        is_colour,
        (new.colour_gain * _inverse(old.colour_gain))[:, layout.greys],
        (new.gain * old.spread)[:, layout.greys],
    )
    shifts = ((old.level - new.level) * new.gain)[:, layout.greys] * layout.is_intensity
    return np.where(layout.blocks == LEVEL_BLOCK, rows, rows * gains + shifts)


def filter_layout(channels: int, colour: bool) -> Layout:
    """Describe the planes that `filter_bank` gives."""
    greys = 1 if colour else channels
    intensities = [np.nan] * channels
    at_edge = [
        intensities,
        2 * intensities + [0.5, 0.5] * greys + [0.15, 0.15] * greys,
        2 * intensities + [0.05, 0.05, 0.35] * greys + [0.015, 0.015, 0.19] * greys,
        [0.1] * greys + [0.25] * greys + [0.45] * greys,
        [0.0] * (channels - greys),
        [0.0] * 3 * (channels - greys),
        [0.0] * channels,
    ]
    blocks = np.arange(len(at_edge)).repeat([len(flags) for flags in at_edge])
    flat = np.concatenate(at_edge)
    runs = [1, 1, 1, 2, 2, 1, 1, 3, 3, 1, 1, 1, 1]  # how many of each recording follow each other
    of_greys = np.concatenate([np.arange(greys).repeat(run) for run in runs])
    return Layout(blocks, np.isnan(flat), np.nan_to_num(flat), 0 * blocks if colour else of_greys)


def filter_bank(planes: np.ndarray, colour: bool, around: Neighbourhood, zero: Any) -> np.ndarray:
    """Compute the (filter, row, column) responses of halved planes, from which `zero` was taken.

    The blocks are the intensity; ridges at σ = 1 and 2; ridges and edges at σ = 4 and 8; the
    local deviation; with `colour`, the differences between channels at σ = 1 and at 2 to 8; and
    the absolute level, which alone depends on the exposure. Colours share their ridges and edges,
    whereas separate recordings each have their own.
    """
    count = len(filter_layout(len(planes), colour).blocks)
    responses = np.empty((count, *planes.shape[1:]), np.float32)
    done = 0

    def following(count: int = len(planes)) -> np.ndarray:
        nonlocal done
        done += count
        return responses[done - count : done]

    smooth = list(accumulate(_STEPS, gaussian, initial=_filled(planes)))
    grey = [blurred.mean(axis=0, keepdims=True) for blurred in smooth] if colour else smooth
    gain = np.broadcast_to(around.gain, grey[0].shape).copy()
    level = np.float32(around.level - zero)
    colour_gain = around.colour_gain if colour else 0
    for scales, kept in (((0,), 0), ((0, 1), 2), ((2, 3), 3)):
        for scale in scales:
            intensities = np.subtract(smooth[scale], level, out=following())
            intensities *= gain
        for scale, number in product(scales if kept else (), range(len(gain))):
            _derivatives(np.pad(grey[scale][number], 1, "edge"), gain[number], following(kept))
    squares = grey[0] ** 2
    for step, mean in zip(_STEPS, grey[1:], strict=True):
        squares = gaussian(squares, step)
        _deviation(squares.ravel(), mean.ravel(), gain.ravel(), following(len(mean)).ravel())
    for blurred, mean in zip(smooth, grey, strict=True) if colour else ():
        colours = np.subtract(blurred[:-1], mean, out=following(len(planes) - 1))
        colours *= colour_gain
    np.add(smooth[2], np.float32(zero), out=following())
    return responses


def halved(pixels: np.ndarray, dtype: type = float) -> np.ndarray:
    """Take the mean of each 2×2 square, with NaN for any that holds a missing pixel."""
    if np.ma.is_masked(pixels):
        pixels = np.ma.filled(pixels.astype(float), np.nan)
    pixels = np.asarray(pixels)
    if any(odd := [side % 2 for side in pixels.shape[1:]]):
        pixels = np.pad(pixels, [(0, 0), (0, odd[0]), (0, odd[1])], "edge")
    with np.errstate(invalid="ignore", over="ignore"):
        pairs = np.add(pixels[:, ::2], pixels[:, 1::2], dtype=dtype)
        means = (pairs[..., ::2] + pairs[..., 1::2]) / 4
    means[np.isinf(means)] = np.nan
    return means


def _filled(planes: np.ndarray) -> np.ndarray:
    """Fill missing values with the mean of those beside them, or else the plane's level."""
    if (known := np.isfinite(planes)).all():
        return planes
    sums, shares = (gaussian(a.astype(np.float32), 1) for a in (np.where(known, planes, 0), known))
    return np.where(known, planes, sums / np.maximum(shares, 1e-6))


@kernel
def _derivatives(padded: np.ndarray, gain: np.ndarray, out: np.ndarray) -> None:
    """Compute the two eigenvalues of the Hessian and, given room, the gradient's magnitude."""
    half, quarter = np.float32(0.5), np.float32(0.25)
    for row in range(out.shape[1]):
        above = padded[row]
        here = padded[row + 1]
        below = padded[row + 2]
        gains = gain[row]
        larger = out[0, row]
        smaller = out[1, row]
        slope = out[-1, row]
        for left in range(out.shape[2]):
            at, right = np.uintp(left + 1), np.uintp(left + 2)
            down = above[at] + below[at] - here[at] - here[at]
            across = here[left] + here[right] - here[at] - here[at]
            twist = quarter * (above[left] + below[right] - above[right] - below[left])
            mean = half * (down + across)
            skew = half * (down - across)
            radius = np.sqrt(skew * skew + twist * twist)
            larger[left] = (mean + radius) * gains[left]
            smaller[left] = (mean - radius) * gains[left]
        for left in range(out.shape[2] if len(out) > 2 else 0):
            at, right = np.uintp(left + 1), np.uintp(left + 2)
            rise, run = below[at] - above[at], here[right] - here[left]
            slope[left] = np.sqrt(rise * rise + run * run) * gains[left]


@kernel
def _deviation(squares: np.ndarray, mean: np.ndarray, gain: np.ndarray, out: np.ndarray) -> None:
    for at in range(len(out)):
        variance = max(squares[at] - mean[at] * mean[at], np.float32(0))
        out[at] = np.sqrt(variance * gain[at] * gain[at] + np.float32(1e-4))
