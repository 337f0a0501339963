"""Channels and their differences, smoothed for each scale. Indices are unsigned for speed."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from mldcbp.core.jit import inlined, kernel
from mldcbp.descriptors.base import plain_pixels

SCALES = (1, 2, 4, 8, 16, 32)
# No instrument gives more, but programs mark gaps with the largest float, whose sums overflow.
_NO_DATA = 2.0**100


def single_precision(
    window: np.ndarray, spare: int = 0
) -> tuple[np.ndarray, np.ndarray | None, float]:
    """(channel, row, column) pixels as float32, where any is missing, and what was subtracted.

    An offset far larger than the pixels' range would use up all their digits, so it comes off.
    The `spare` planes that follow the channels are left for the caller to fill.
    """
    pixels, missing = plain_pixels(window)
    offset = 0
    if pixels.itemsize > 1:
        known = pixels if missing is None or missing.all() else pixels[~missing]
        low, high = known.min(), known.max()
        if max(-float(low), float(high)) > _NO_DATA:
            return single_precision(np.ma.masked_outside(window, -_NO_DATA, _NO_DATA), spare)
        # In float32 those digits are lost already, and the offset tells how many.
        if abs(float(low)) > 1000 * (float(high) - float(low)) > 0 and pixels.dtype != np.float32:
            pixels, offset = pixels - low, low
    narrow = np.empty((len(pixels) + spare, *pixels.shape[1:]), np.float32)
    narrow[: len(pixels)] = pixels
    return narrow, None if missing is None else np.asarray(missing.any(axis=0)), float(offset)


def channel_pairs(channels: int) -> list[tuple[int, int]]:
    return list(combinations(range(channels), 2))


def pyramid(planes: np.ndarray, owners: np.ndarray | None, scales: Sequence[int]) -> Iterator[int]:
    """Each scale, once the planes have been smoothed in place to σ of about half its step.

    Smoothing never mixes the pixels of two owners.
    """
    spare = np.empty(planes.shape[1:], np.float32)
    for scale in SCALES[: SCALES.index(max(scales)) + 1]:
        if scale > 1:
            _smooth_twice(planes, owners, scale // 2, spare)
        if scale in scales:
            yield scale


@kernel
def own_samples(owners: np.ndarray, step: int) -> np.ndarray:
    """For each owned pixel, a bit for each of the 25 samples that has the same owner."""
    height, width = owners.shape
    bits = np.zeros((height, width), np.uint32)
    for row in range(height):
        for sample in range(25 if owners[row].max() >= 0 else 0):
            near, shift = row + (sample // 5 - 2) * step, (sample % 5 - 2) * step
            for offset in range(width - abs(shift) if 0 <= near < height else 0):
                here, there = np.uintp(offset + max(-shift, 0)), np.uintp(offset + max(shift, 0))
                same = owners[np.uintp(near), there] == owners[row, here]
                bits[row, here] |= np.uint32(1 << sample) if same else np.uint32(0)
    return bits


@kernel
def _smooth_twice(
    planes: np.ndarray, owners: np.ndarray | None, step: int, spare: np.ndarray
) -> None:
    for number in range(len(planes)):
        _smooth(planes[number], owners, step, spare)
        _smooth(spare, owners, step, planes[number])


@kernel
def _smooth(plane: np.ndarray, owners: np.ndarray | None, step: int, out: np.ndarray) -> None:
    """A 3×3 binomial filter with taps `step` apart. One outside the plane counts as the centre."""
    height, width = plane.shape
    flat, result, down = plane.ravel(), out.ravel(), step * width
    # One long loop fills whole vectors. What it gets wrong, at the ends of the rows, is redone.
    for offset in range(flat.size - 2 * (down + step)):
        at = down + step + offset
        result[np.uintp(at)] = _binomial(flat, owners, at, down, down, step, step)
    for row in range(height):
        up, below = down * (row >= step), down * (row < height - step)
        ends = min(step, width) if up and below else width
        for start, stop in ((0, ends), (max(width - ends, ends), width)):
            for column in range(start, stop):
                left, right = step * (column >= step), step * (column < width - step)
                at = row * width + column
                result[np.uintp(at)] = _binomial(flat, owners, at, up, below, left, right)


@inlined
def _binomial(
    flat: np.ndarray, owners: np.ndarray | None, at: int, up: int, down: int, left: int, right: int
) -> Any:
    """Opposite taps are added first, so that a turn or a mirror changes no rounding."""
    sides = (_rise(flat, owners, at, 0, -left) + _rise(flat, owners, at, 0, right)) + (
        _rise(flat, owners, at, -up, 0) + _rise(flat, owners, at, down, 0)
    )
    corners = (_corner(flat, owners, at, -up, -left) + _corner(flat, owners, at, down, right)) + (
        _corner(flat, owners, at, -up, right) + _corner(flat, owners, at, down, -left)
    )
    return flat[np.uintp(at)] + (sides + sides + corners) * np.float32(1 / 16)


@inlined
def _rise(flat: np.ndarray, owners: np.ndarray | None, at: int, down: int, right: int) -> Any:
    here, there = np.uintp(at), np.uintp(at + down + right)
    rise = flat[there] - flat[here]
    if owners is None:
        return rise
    return rise if owners.flat[there] == owners.flat[here] else np.float32(0)


@inlined
def _corner(flat: np.ndarray, owners: np.ndarray | None, at: int, down: int, right: int) -> Any:
    rise = _rise(flat, owners, at, down, right)
    return rise if (down != 0) & (right != 0) else np.float32(0)
