"""Multi Level Directional Cross Binary Patterns. docs/method.md has the equations.

B5 C6 B6 C7 B7
C5 A5 A6 A7 C0
B4 A4 c  A0 B0
C4 A3 A2 A1 C1
B3 C3 B2 C2 B1
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mldcbp.core.jit import inlined, kernel
from mldcbp.descriptors.base import Descriptor, plain_pixels

#: (row, column) of A0..A7. Bk lies twice as far out.
DIRECTIONS = ((0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1))

_LANES = 32
# What rounding may do to a sum of nine float32 values. It stays below 1 for 16-bit integers.
_ROUNDING = 12 * np.finfo(np.float32).eps


@dataclass(frozen=True, kw_only=True)
class MLDCBP(Descriptor):
    """Two 9-bit codes from a 5×5 window, each comparing pixels with directional means."""

    name = "MLD-CBP"
    citation = "Kas et al., Eng. Appl. Artif. Intell. 94 (2020) 103743"
    bins = (512, 512)
    reach = 2

    def fill(self, pixels: np.ndarray, survey: Any, codes: np.ndarray) -> None:
        if _is_too_wide(pixels):
            _fill_in_halves(pixels, codes)
        else:
            _fill_codes(*_arithmetic(pixels), codes)

    def count(self, window: np.ndarray, survey: Any) -> np.ndarray:
        pixels, missing = plain_pixels(window)
        if missing is not None or _is_too_wide(pixels) or min(pixels.shape) < 5:
            return super().count(window, survey)
        pixels, *arithmetic = _arithmetic(pixels)
        if pixels.dtype != np.float32:
            return _count_codes(pixels, *arithmetic)
        # Widened once, in strips that stay in the cache, and not at each of a pixel's 25 readings.
        rows = max(8, 2**16 // pixels.shape[1])
        strips = (pixels[top : top + rows + 4] for top in range(0, len(pixels) - 4, rows))
        return np.asarray(sum(_count_codes(strip.astype(float), *arithmetic) for strip in strips))


def bit_pixel(encoder: int, bit: int) -> tuple[int, int]:
    """Locate the pixel that a bit of encoder 0 or 1 compares with its surroundings."""
    if bit == 8:
        return 0, 0
    row, column = DIRECTIONS[_bit_direction(encoder, bit)]
    return (2 * row, 2 * column) if bit < 4 else (row, column)


def bit_surroundings(encoder: int, bit: int) -> list[Any]:
    """Return the offsets of the pixels with whose mean a bit compares its own."""
    a = np.array(DIRECTIONS)
    if bit == 8:
        return list(a[encoder::2])
    k = _bit_direction(encoder, bit)
    flanks = [a[k] + a[k - 1], a[k] + a[(k + 1) % 8]]
    return [*a[np.arange(k - 2, k + 3) % 8], *flanks, 2 * a[k], (0, 0)]


def _bit_direction(encoder: int, bit: int) -> int:
    return 2 * bit + 1 - encoder if bit < 4 else 2 * (bit - 4) + encoder


def _arithmetic(pixels: np.ndarray) -> tuple[np.ndarray, type, float | None, float | None]:
    """Choose the pixels, the narrowest type that holds a sum of nine, and how to keep ties.

    The slack is the share of each value that may be rounding error. Where none is negative, the
    same tests take half the work if the slack is put into a stretch of the tested pixel.
    """
    if pixels.dtype.kind != "f":
        return pixels, {1: np.int16, 2: np.int32}.get(pixels.itemsize, np.int64), None, None
    if pixels.itemsize == 8 and _magnitude(pixels) > np.finfo(float).max / 16:
        pixels = pixels / 16
    ulps = 2 if pixels.itemsize == 4 else 4  # float64 sums add errors of their own
    slack = ulps * float(np.finfo(pixels.dtype).eps)
    if pixels.itemsize == 4 and pixels.min(initial=0) == 0:
        return pixels, np.float64, None, (1 + slack) / (1 - slack) + 2.0**-51  # rounded up
    return pixels, np.float64, slack, None


def _magnitude(pixels: np.ndarray) -> float:
    return max(float(pixels.max()), -float(pixels.min()))


def _is_too_wide(pixels: np.ndarray) -> bool:
    return pixels.dtype.kind != "f" and pixels.itemsize == 8 and _magnitude(pixels) > 2**59


def _fill_in_halves(pixels: np.ndarray, codes: np.ndarray) -> None:
    """Compute exact codes for integers whose sums overflow 64 bits, from high and low halves."""
    halves = np.stack([pixels >> 32, pixels & 0xFFFFFFFF]).astype(np.int64)
    windows = np.lib.stride_tricks.sliding_window_view(halves, (5, 5), axis=(1, 2))
    codes[:, 2:-2, 2:-2] = 0
    for encoder, bit in np.ndindex(2, 9):
        compared = bit_surroundings(encoder, bit)
        row, column = bit_pixel(encoder, bit)
        pixel = windows[..., 2 + row, 2 + column]
        high, low = np.sum([pixel - windows[..., 2 + r, 2 + c] for r, c in compared], axis=0)
        codes[encoder, 2:-2, 2:-2] |= (high + (low >> 32) >= 0).astype(np.uint16) << bit


@inlined
def _read(flat: np.ndarray, at: int, number: Any, slack: float | None) -> tuple[Any, Any]:
    """Find the least and the most that a pixel may have been before it was rounded."""
    value = number(flat[np.uintp(at)])  # unsigned, or numba tests for a negative index
    if slack is None:
        return value, value
    return value - slack * abs(value), value + slack * abs(value)


@inlined
def _bit(pixel: Any, times: Any, total: Any, bit: int, number: Any) -> Any:
    # numba widens all integer arithmetic to 64 bits; casting back lets LLVM use narrow lanes.
    return np.uint16(1 << bit) if number(times * pixel) >= number(total) else np.uint16(0)


@inlined
def _code_pair(
    flat: np.ndarray,
    at: int,
    down: int,
    right: int,
    number: Any,
    slack: float | None,
    stretch: float | None,
    tolerance: Any,
) -> tuple[Any, Any]:
    """Compute both codes of one pixel. Sums use the least values (a0), tests the most (A0).

    A test that fails by no more than the `tolerance` is a tie.
    """
    c, centre = _read(flat, at, number, slack)
    c = number(c - tolerance)
    a0, A0 = _read(flat, at + right, number, slack)
    a1, A1 = _read(flat, at + down + right, number, slack)
    a2, A2 = _read(flat, at + down, number, slack)
    a3, A3 = _read(flat, at + down - right, number, slack)
    a4, A4 = _read(flat, at - right, number, slack)
    a5, A5 = _read(flat, at - down - right, number, slack)
    a6, A6 = _read(flat, at - down, number, slack)
    a7, A7 = _read(flat, at - down + right, number, slack)
    b0, B0 = _read(flat, at + 2 * right, number, slack)
    b1, B1 = _read(flat, at + 2 * down + 2 * right, number, slack)
    b2, B2 = _read(flat, at + 2 * down, number, slack)
    b3, B3 = _read(flat, at + 2 * down - 2 * right, number, slack)
    b4, B4 = _read(flat, at - 2 * right, number, slack)
    b5, B5 = _read(flat, at - 2 * down - 2 * right, number, slack)
    b6, B6 = _read(flat, at - 2 * down, number, slack)
    b7, B7 = _read(flat, at - 2 * down + 2 * right, number, slack)
    c0, _ = _read(flat, at - down + 2 * right, number, slack)
    c1, _ = _read(flat, at + down + 2 * right, number, slack)
    c2, _ = _read(flat, at + 2 * down + right, number, slack)
    c3, _ = _read(flat, at + 2 * down - right, number, slack)
    c4, _ = _read(flat, at + down - 2 * right, number, slack)
    c5, _ = _read(flat, at - down - 2 * right, number, slack)
    c6, _ = _read(flat, at - 2 * down - right, number, slack)
    c7, _ = _read(flat, at - 2 * down + right, number, slack)

    # Each Sk shares six of its nine pixels with a neighbour.
    a01 = number(a0 + a1)
    a23 = number(a2 + a3)
    a45 = number(a4 + a5)
    a67 = number(a6 + a7)
    shared12 = number(a01 + a23 + c + c2)
    shared34 = number(a23 + a45 + c + c4)
    shared56 = number(a45 + a67 + c + c6)
    shared70 = number(a67 + a01 + c + c0)
    s0 = number(shared70 + a2 + c1 + b0)
    s1 = number(shared12 + a7 + c1 + b1)
    s2 = number(shared12 + a4 + c3 + b2)
    s3 = number(shared34 + a1 + c3 + b3)
    s4 = number(shared34 + a6 + c5 + b4)
    s5 = number(shared56 + a3 + c5 + b5)
    s6 = number(shared56 + a0 + c7 + b6)
    s7 = number(shared70 + a5 + c7 + b7)

    factor = number(1) if stretch is None else stretch
    nine, four = number(9 * factor), number(4 * factor)
    first = (
        _bit(B1, nine, s1, 0, number)
        | _bit(B3, nine, s3, 1, number)
        | _bit(B5, nine, s5, 2, number)
        | _bit(B7, nine, s7, 3, number)
        | _bit(A0, nine, s0, 4, number)
        | _bit(A2, nine, s2, 5, number)
        | _bit(A4, nine, s4, 6, number)
        | _bit(A6, nine, s6, 7, number)
        | _bit(centre, four, a0 + a2 + a4 + a6 - tolerance, 8, number)
    )
    second = (
        _bit(B0, nine, s0, 0, number)
        | _bit(B2, nine, s2, 1, number)
        | _bit(B4, nine, s4, 2, number)
        | _bit(B6, nine, s6, 3, number)
        | _bit(A1, nine, s1, 4, number)
        | _bit(A3, nine, s3, 5, number)
        | _bit(A5, nine, s5, 6, number)
        | _bit(A7, nine, s7, 7, number)
        | _bit(centre, four, a1 + a3 + a5 + a7 - tolerance, 8, number)
    )
    return first, second


@inlined
def _vector_spans(length: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Cover a row in whole vectors by two overlapping (start, count): scalar tails are slow."""
    last = min(length, _LANES) if length % _LANES else 0
    return (0, length // _LANES * _LANES), (length - last, last)


@kernel
def _fill_codes(
    pixels: np.ndarray, number: Any, slack: float | None, stretch: float | None, codes: np.ndarray
) -> None:
    height, width = pixels.shape
    flat = pixels.ravel()
    first = codes[0].ravel()
    second = codes[1].ravel()
    for row in range(2, height - 2):
        for start, count in _vector_spans(max(width - 4, 0)):
            for offset in range(count):
                at = row * width + 2 + start + offset
                pair = _code_pair(flat, at, width, 1, number, slack, stretch, number(0))
                first[np.uintp(at)], second[np.uintp(at)] = pair


@kernel
def encode_span(
    planes: np.ndarray,
    parents: np.ndarray,
    span: tuple[int, int],
    steps: tuple[int, int],
    codes: np.ndarray,
    contrast: np.ndarray,
) -> None:
    """Compute the codes and the contrast Σ|Ak − c| of a span of each flattened float32 plane.

    `steps` lead from one sample of the pattern to the next, down and to the right. A plane that
    is a difference has the rounding errors of its parent. `codes` takes the bin of encoder 1 in
    its low 16 bits, and that of encoder 2 in the others.
    """
    start, stop = span
    down, right = steps
    for number in range(len(parents)):
        flat = planes[number]
        parent = planes[parents[number]]
        both, total = codes[number], contrast[number]
        for offset in range(stop - start):
            at = start + offset
            centre = flat[np.uintp(at)]
            change = np.float32(0)
            tolerance = _ROUNDING * (abs(centre) + abs(parent[np.uintp(at)]))
            one, other = _code_pair(flat, at, down, right, np.float32, None, None, tolerance)
            for near in (right, down - right, down, down + right):
                before = flat[np.uintp(at - near)]
                after = flat[np.uintp(at + near)]
                change += abs(before - centre) + abs(after - centre)
            both[offset] = np.uint32(one | np.uint32(other | 512) << 16)
            total[offset] = change if change > tolerance else np.float32(0)


@kernel
def _count_codes(
    pixels: np.ndarray, number: Any, slack: float | None, stretch: float | None
) -> np.ndarray:
    """Encode a row, then count it while it is still in the cache."""
    height, width = pixels.shape
    flat = pixels.ravel()
    length = width - 4
    is_narrow = number(2**15) < 0
    # The row's bins, in any order. Bin 1024 takes the padding.
    bins = np.full((length + 3) // 4 * 8, 1024, np.uint16)
    first = bins[:length]
    second = bins[length:]
    both = bins.view(np.uint32)
    # Neighbours count into different banks, or a flat area would wait on one counter.
    banks = np.zeros((4, 1040), np.uint32)
    for row in range(2, height - 2):
        for start, count in _vector_spans(length):
            for offset in range(count):
                at = row * width + 2 + start + offset
                column = np.uintp(start + offset)
                one, other = _code_pair(flat, at, width, 1, number, slack, stretch, number(0))
                # Store as wide as the sums are, so that no vector has to be narrowed.
                if is_narrow:
                    first[column] = one
                    second[column] = other | 512
                else:
                    both[column] = np.uint32(one | np.uint32(other | 512) << 16)
        for group in range(len(bins) // 8):
            for place in range(8):
                banks[place % 4, bins[8 * group + place]] += 1
    return banks.sum(axis=0)[:1024].astype(np.int64)
