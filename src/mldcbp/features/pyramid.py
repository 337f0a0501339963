"""Channels and their differences, smoothed for each scale. Indices are unsigned for speed."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from mldcbp.core.jit import inlined, kernel
from mldcbp.core.messages import Refusal
from mldcbp.descriptors.base import plain_pixels
from mldcbp.descriptors.cross_binary import DIRECTIONS, bit_pixel

SCALES = (1, 2, 4, 8, 16, 32)
# No instrument gives more, but programs mark gaps with the largest float, whose sums overflow.
_NO_DATA = 2.0**100


def check_scales(scales: tuple[int, ...]) -> None:
    if not scales or list(scales) != sorted(set(scales) & set(SCALES)):
        raise Refusal(f"scales must be some of {SCALES} in that order, not {scales}.")


def single_precision(
    window: np.ndarray, spare: int = 0
) -> tuple[np.ndarray, np.ndarray | None, float]:
    """Convert pixels to float32. Also return where any is missing, and what was subtracted.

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
            pixels = pixels - low
            offset = low
    narrow = np.empty((len(pixels) + spare, *pixels.shape[1:]), np.float32)
    narrow[: len(pixels)] = pixels
    return narrow, None if missing is None else np.asarray(missing.any(axis=0)), float(offset)


def channel_pairs(channels: int) -> list[tuple[int, int]]:
    return list(combinations(range(channels), 2))


def pyramid(planes: np.ndarray, owners: np.ndarray | None, scales: Sequence[int]) -> Iterator[int]:
    """Yield each scale, once the planes have been smoothed in place to σ of about half its step.

    Smoothing never mixes the pixels of two owners.
    """
    width = planes.shape[2]
    spare = np.empty(planes[0].size, np.float32)
    flat_owners = None if owners is None else owners.ravel()
    for scale in SCALES[: SCALES.index(max(scales)) + 1]:
        if scale > 1:
            for plane in planes.reshape(len(planes), -1):
                _smooth(plane, flat_owners, width, scale // 2, spare)
                _smooth(spare, flat_owners, width, scale // 2, plane)
        if scale in scales:
            yield scale


def coded_pixels(shape: tuple[int, ...], step: int, known: np.ndarray | None) -> np.ndarray:
    """Mark the pixels whose patterns lie in the plane and meet no missing pixel."""
    if known is not None:
        return np.asarray((own_samples(known, step) == 2**25 - 1) & (known == 0)).ravel()
    coded = np.zeros(shape, bool)
    rim = 2 * step
    coded[rim:-rim, rim:-rim] = True
    return coded.ravel()


def own_samples(owners: np.ndarray, step: int) -> np.ndarray:
    """Set for each owned pixel a bit for each of the 25 samples that has the same owner."""
    bits = np.zeros(owners.shape, np.uint32)
    _mark_own_samples(owners, np.flatnonzero(owners.max(axis=1) >= 0), step, bits)
    return bits


@kernel
def _mark_own_samples(owners: np.ndarray, rows: np.ndarray, step: int, bits: np.ndarray) -> None:
    height, width = owners.shape
    for row in rows:
        for sample in range(25):
            near = row + (sample // 5 - 2) * step
            shift = (sample % 5 - 2) * step
            for offset in range(width - abs(shift) if 0 <= near < height else 0):
                here = np.uintp(offset + max(-shift, 0))
                there = np.uintp(offset + max(shift, 0))
                same = owners[np.uintp(near), there] == owners[np.uintp(row), here]
                bits[np.uintp(row), here] |= np.uint32(1 << sample) if same else np.uint32(0)


@kernel
def _smooth(
    flat: np.ndarray, owners: np.ndarray | None, width: int, step: int, result: np.ndarray
) -> None:
    """Apply a 3×3 binomial filter with taps `step` apart.

    One outside the plane counts as the centre.
    """
    height = flat.size // width
    down = step * width
    # One long loop fills whole vectors. What it gets wrong, at the ends of the rows, is redone.
    for offset in range(flat.size - 2 * (down + step)):
        at = down + step + offset
        result[np.uintp(at)] = _binomial(flat, owners, at, down, down, step, step)
    for row in range(height):
        up = down * (row >= step)
        below = down * (row < height - step)
        column = 0
        while column < width:
            left = step * (column >= step)
            right = step * (column < width - step)
            if up and below and left and right:
                column = width - step
                continue
            at = row * width + column
            result[np.uintp(at)] = _binomial(flat, owners, at, up, below, left, right)
            column += 1


@inlined
def _binomial(
    flat: np.ndarray, owners: np.ndarray | None, at: int, up: int, down: int, left: int, right: int
) -> Any:
    """Weigh three taps. Opposite ones are added first, so a turn changes no rounding."""
    sides = (_rise(flat, owners, at, -left) + _rise(flat, owners, at, right)) + (
        _rise(flat, owners, at, -up) + _rise(flat, owners, at, down)
    )
    corners = (_corner(flat, owners, at, -up, -left) + _corner(flat, owners, at, down, right)) + (
        _corner(flat, owners, at, -up, right) + _corner(flat, owners, at, down, -left)
    )
    return flat[np.uintp(at)] + (sides + sides + corners) * np.float32(1 / 16)


@inlined
def _rise(flat: np.ndarray, owners: np.ndarray | None, at: int, offset: int) -> Any:
    here = np.uintp(at)
    there = np.uintp(at + offset)
    rise = flat[there] - flat[here]
    if owners is None:
        return rise
    return rise if owners[there] == owners[here] else np.float32(0)


@inlined
def _corner(flat: np.ndarray, owners: np.ndarray | None, at: int, down: int, right: int) -> Any:
    rise = _rise(flat, owners, at, down + right)
    return rise if (down != 0) & (right != 0) else np.float32(0)


FOLDED_BINS = 102


def bins_of_codes(orientation: bool) -> np.ndarray:
    """Find the bin in which each of the 1024 codes counts, with or without its direction."""
    return np.arange(1024, dtype=np.uint16) if orientation else folded_bins()


@cache
def folded_bins() -> np.ndarray:
    """Find the orbit of each of the 1024 bins under eighths of a turn and mirrors.

    Quarter turns and mirrors permute each encoder's bins exactly. An eighth of a turn gives
    each encoder the other's directions.
    """
    moves = [_moved_bins(turn, mirror) for turn in range(8) for mirror in (1, -1)]
    return np.unique(np.min(moves, axis=0), return_inverse=True)[1].astype(np.uint16)


def _moved_bins(turn: int, mirror: int) -> np.ndarray:
    """Say where each bin goes when direction k becomes direction `mirror * k + turn`."""
    codes = np.arange(512)
    moved = []
    for encoder in (0, 1):
        bins = 512 * ((encoder + turn) % 2) + (codes & 256)
        for bit in range(8):
            direction = DIRECTIONS.index(tuple(np.sign(bit_pixel(encoder, bit))))
            new_bit = bit // 4 * 4 + (mirror * direction + turn) % 8 // 2
            bins += (codes >> bit & 1) << new_bit
        moved.append(bins)
    return np.concatenate(moved)
