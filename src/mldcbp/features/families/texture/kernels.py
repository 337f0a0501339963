"""The inner loops of the texture family. Indices are unsigned, or numba tests their sign."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mldcbp.core.jit import inlined, kernel

# Three bins to a doubling, from 2**-16 to 2**17, hold both 16-bit and 0..1 images.
_LEVELS_PER_DOUBLING, _LOWEST_LEVEL, _LEVELS = 3, -16, 100


@kernel
def own_patches(
    planes: np.ndarray,
    centres: np.ndarray,
    bits: np.ndarray,
    step: int,
    places: np.ndarray,
    patches: np.ndarray,
) -> None:
    """Gather the 25 samples of some patterns into (plane, sample, pattern), given `own_samples`.

    A sample outside gives way to the next one inwards, else the opposite one, else the centre.
    The rule has no favoured direction, so it keeps the codes' symmetries.
    """
    width = planes.shape[2]
    for sample in range(25):
        down = sample // 5 - 2
        right = sample % 5 - 2
        offset = (down * width + right) * step
        inward, inward_offset = sample, offset
        if max(abs(down), abs(right)) == 2:
            down, right = int(down / 2), int(right / 2)
            inward = 12 + 5 * down + right
            inward_offset = (down * width + right) * step
        for number in range(len(centres)):
            region_bits = bits[number]
            chosen = -offset * (region_bits >> (24 - sample) & 1)
            chosen = inward_offset if region_bits >> inward & 1 else chosen
            places[number] = centres[number] + (offset if region_bits >> sample & 1 else chosen)
        for channel in range(len(planes)):
            flat = planes[channel].ravel()
            gathered = patches[channel, sample]
            for number in range(len(centres)):
                gathered[number] = flat[places[number]]


@kernel
def subtract_pairs(planes: np.ndarray, pairs: np.ndarray) -> None:
    """Fill the last flattened planes with the differences of pairs of the first."""
    for number in range(len(pairs)):
        one = planes[pairs[number, 0]]
        other = planes[pairs[number, 1]]
        difference = planes[len(planes) - len(pairs) + number]
        for at in range(len(difference)):
            difference[at] = one[at] - other[at]


@kernel
def count_codes(
    codes: np.ndarray,
    contrast: np.ndarray,
    slots: np.ndarray,
    bin_of: np.ndarray,
    channels: int,
    stride: int,
    level: int,
    table: np.ndarray,
) -> None:
    """Add a channel's codes weighted by 1, contrast and its square, and any other's by contrast.

    The parts of one channel lie `stride` after those of the one before.
    """
    _, levels, parts, bins = table.shape
    flat = table.ravel()
    one_part = np.uintp(bins)
    two_parts = np.uintp(2 * bins)
    for plane in range(len(codes)):
        part = stride * min(plane, channels) + max(plane - channels, 0)
        pairs = codes[plane].view(np.uint16)
        weights = contrast[plane]
        first = (level * parts + part) * bins
        for number in range(len(slots)):
            if slots[number] < 0:
                continue
            start = slots[number] * (levels * parts * bins) + first
            weight = np.float64(weights[number])
            for encoder in range(2):
                at = np.uintp(start + bin_of[pairs[np.uintp(2 * number + encoder)]])
                if plane < channels:
                    flat[at] += 1
                    flat[at + one_part] += weight
                    flat[at + two_parts] += weight * weight
                else:
                    flat[at] += weight


@kernel
def sum_codes(
    codes: np.ndarray, contrast: np.ndarray, shape: tuple[int, int], stride: int, sums: np.ndarray
) -> None:
    """Add a rectangle of codes, whose rows lie `stride` apart, to (plane, code, 4) sums.

    With one region there is room to keep the three weights of a code side by side and unfolded,
    which is three times as fast as `count_codes`.
    """
    for plane in range(len(codes)):
        pairs = codes[plane].view(np.uint16)
        weights = contrast[plane]
        flat = sums[plane].ravel()
        for row in range(shape[0]):
            for column in range(shape[1]):
                at = row * stride + column
                weight = np.float64(weights[np.uintp(at)])
                for encoder in range(2):
                    code = pairs[np.uintp(2 * at + encoder)]
                    _add_four(flat, 4 * code, (1.0, weight, weight * weight, 0.0))


@intrinsic
def _add_four(typing: Any, flat: Any, at: Any, values: Any) -> Any:
    """`flat[at : at + 4] += values` as one instruction, which numba does not find by itself."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        four = ir.VectorType(ir.DoubleType(), 4)
        start = context.make_array(flat)(context, builder, arguments[0]).data
        place = builder.bitcast(builder.gep(start, [arguments[1]]), four.as_pointer())
        vector = ir.Constant(four, None)
        for lane in range(4):
            value = builder.extract_value(arguments[2], lane)
            vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
        builder.store(builder.fadd(builder.load(place, align=8), vector), place, align=8)

    return types.void(flat, types.intp, values), generate


@kernel
def move_sums(sums: np.ndarray, bin_of: np.ndarray, channels: int, parts: np.ndarray) -> None:
    """Empty the sums of `sum_codes` into (part, bin) counts as `count_codes` gives them."""
    for plane in range(len(sums)):
        for code in range(1024):
            if plane < channels:
                for weight in range(3):
                    parts[3 * plane + weight, bin_of[code]] += sums[plane, code, weight]
            else:
                parts[2 * channels + plane, bin_of[code]] += sums[plane, code, 1]
            for weight in range(4):
                sums[plane, code, weight] = 0


@kernel
def count_levels(values: np.ndarray, slots: np.ndarray, histograms: np.ndarray) -> None:
    """Add the logarithm of each value, shared between its two nearest bins."""
    for number in range(len(slots)):
        if slots[number] >= 0:
            doublings = np.log2(np.maximum(values[number], 2.0**_LOWEST_LEVEL)) - _LOWEST_LEVEL
            place = min(doublings * _LEVELS_PER_DOUBLING, _LEVELS - 1)
            histograms[slots[number], int(place)] += 1 - place % 1
            histograms[slots[number], int(place) + 1] += place % 1


@kernel
def rescale(counts: np.ndarray, out: np.ndarray) -> None:
    """Give every part the sum of part 0. A flat region has no contrast, so it takes part 0."""
    rows, levels, parts, bins = counts.shape
    for row in range(rows):
        for level in range(levels):
            plain = 0.0
            for part in range(parts):
                total = _total(counts, row, level, part)
                plain = plain if part else total
                source = np.uintp(part if total > 0 else 0)
                factor = plain / total if total > 0 else 1.0
                for code in range(bins):
                    out[row, level, part, code] = counts[row, level, source, code] * factor


@inlined
def _total(counts: np.ndarray, row: int, level: int, part: int) -> float:
    """In three running sums, so that no addition waits for the one before."""
    bins = counts.shape[3]
    a = 0.0
    b = 0.0
    c = 0.0
    for code in range(0, bins - 2, 3):
        a += counts[row, level, part, np.uintp(code)]
        b += counts[row, level, part, np.uintp(code + 1)]
        c += counts[row, level, part, np.uintp(code + 2)]
    for code in range(bins // 3 * 3, bins):
        a += counts[row, level, part, np.uintp(code)]
    return a + b + c
