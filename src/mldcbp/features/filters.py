"""Fine filters at every second pixel: what lets a map follow membranes, lumens and edges."""

from collections.abc import Iterator
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np

from mldcbp.core.image import Exposure
from mldcbp.core.jit import kernel
from mldcbp.core.smoothing import gaussian

#: How far the filters look, in pixels of the image.
REACH = 40
# From σ = 1 in the image, which halving gives, to 2, 4 and 8; in pixels of the halved image.
_STEPS = [np.sqrt(wider**2 - sigma**2) / 2 for sigma, wider in pairwise([1, 2, 4, 8])]


class Layout(NamedTuple):
    """For each of some features."""

    blocks: np.ndarray
    is_intensity: np.ndarray
    #: About how strongly it responds beside an edge at which the intensity changes by 1.
    at_edge: np.ndarray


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
    ]
    blocks = np.arange(6).repeat([len(flags) for flags in at_edge])
    flat = np.concatenate(at_edge)
    return Layout(blocks, np.isnan(flat), np.nan_to_num(flat))


def filter_bank(pixels: np.ndarray, exposure: Exposure, colour: bool) -> np.ndarray:
    """Compute (filter, rows / 2, columns / 2) responses of (channel, row, column) pixels.

    The blocks are the intensity; ridges at σ = 1 and 2; ridges and edges at σ = 4 and 8; the
    local deviation; and, with `colour`, the differences between channels at σ = 1 and at 2 to 8.
    Colours share their ridges and edges, whereas separate recordings each have their own.
    """
    levels, spreads = np.array(exposure).T[..., None, None]
    spreads = np.sqrt(np.mean(spreads**2)) if colour else spreads
    planes = _filled(((halved(pixels) - levels) / np.where(spreads, spreads, 1)).astype(np.float32))
    responses = np.empty(
        (len(filter_layout(len(planes), colour).blocks), *planes.shape[1:]), np.float32
    )
    for target, response in zip(
        responses, chain.from_iterable(_responses(planes, colour)), strict=True
    ):
        target[:] = response
    return responses


def at_exposure(responses: np.ndarray, old: Exposure, new: Exposure, colour: bool) -> np.ndarray:
    """Convert (points, filters) responses as they would be at another exposure.

    Each changes by a gain and an offset, which any image with some contrast reveals.
    """
    if old == new:
        return responses
    levels, spreads = np.array(old).T[..., None, None]
    noise = np.random.default_rng(0).normal(size=(len(old), 16, 16)).repeat(4, 1).repeat(4, 2)
    probe = levels + np.where(spreads, spreads, 1) * noise
    before, after = (filter_bank(probe, exposure, colour) for exposure in (old, new))
    gains = after.std(axis=(1, 2)) / before.std(axis=(1, 2))
    return np.asarray((responses - before.mean(axis=(1, 2))) * gains + after.mean(axis=(1, 2)))


def _responses(planes: np.ndarray, colour: bool) -> Iterator[np.ndarray]:
    """Yield the responses a few planes at a time, in the order of `filter_layout`."""
    smooth = list(accumulate(_STEPS, gaussian, initial=planes))
    grey = [blurred.mean(axis=0, keepdims=True) for blurred in smooth] if colour else smooth
    yield smooth[0]
    for scales, kept in ((slice(0, 2), 2), (slice(2, 4), 3)):
        yield from smooth[scales]
        for plane in chain.from_iterable(grey[scales]):
            yield _derivatives(np.pad(plane, 1, "edge"))[:kept]
    squares = grey[0] ** 2
    for step, mean in zip(_STEPS, grey[1:], strict=True):
        squares = gaussian(squares, step)
        yield np.sqrt(np.maximum(squares - mean**2, 0) + 1e-4)
    if colour:
        yield from (blurred[:-1] - mean for blurred, mean in zip(smooth, grey, strict=True))


def halved(pixels: np.ndarray) -> np.ndarray:
    """Take the mean of each 2×2 square, with NaN for any that holds a missing pixel."""
    if np.ma.is_masked(pixels):
        pixels = np.ma.filled(pixels.astype(float), np.nan)
    pixels = np.asarray(pixels)
    if any(odd := [side % 2 for side in pixels.shape[1:]]):
        pixels = np.pad(pixels, [(0, 0), (0, odd[0]), (0, odd[1])], "edge")
    with np.errstate(invalid="ignore", over="ignore"):
        pairs = np.add(pixels[:, ::2], pixels[:, 1::2], dtype=float)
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
def _derivatives(padded: np.ndarray) -> np.ndarray:
    """Compute the two eigenvalues of the Hessian, and the magnitude of the gradient."""
    out = np.empty((3, padded.shape[0] - 2, padded.shape[1] - 2), np.float32)
    half, quarter = np.float32(0.5), np.float32(0.25)
    for row in range(out.shape[1]):
        above = padded[row]
        here = padded[row + 1]
        below = padded[row + 2]
        larger = out[0, row]
        smaller = out[1, row]
        slope = out[2, row]
        for left in range(out.shape[2]):
            at, right = np.uintp(left + 1), np.uintp(left + 2)
            down = above[at] + below[at] - here[at] - here[at]
            across = here[left] + here[right] - here[at] - here[at]
            twist = quarter * (above[left] + below[right] - above[right] - below[left])
            mean = half * (down + across)
            skew = half * (down - across)
            radius = np.sqrt(skew * skew + twist * twist)
            larger[left] = mean + radius
            smaller[left] = mean - radius
            rise, run = below[at] - above[at], here[right] - here[left]
            slope[left] = np.sqrt(rise * rise + run * run)
    return out
