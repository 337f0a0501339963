"""The inner loops of the texture family. Indices are unsigned, or numba tests their sign."""

import numpy as np

from mldcbp.core.jit import inlined, kernel

# Three bins to a doubling, from 2**-16 to 2**17, hold both 16-bit and 0..1 images.
_LEVELS_PER_DOUBLING, _LOWEST_LEVEL, _LEVELS = 3, -16, 100


@kernel
def smooth(plane: np.ndarray, owners: np.ndarray | None, step: int, out: np.ndarray) -> None:
    """A 3×3 binomial filter with taps `step` apart, which never mixes two regions.

    A tap outside the plane, or in another region, takes the centre's value.
    """
    height, width = plane.shape
    change = np.empty(width)
    for row in range(height):
        centre = plane[row]
        change[:] = 0
        for down in range(-1, 2):
            near = row + down * step
            for right in range(-1, 2):
                if not 0 <= near < height or down == right == 0:
                    continue
                weight, shift = (2 - abs(down)) * (2 - abs(right)) / 16, right * step
                for offset in range(width - abs(shift)):
                    here, there = (
                        np.uintp(offset + max(-shift, 0)),
                        np.uintp(offset + max(shift, 0)),
                    )
                    difference = plane[np.uintp(near), there] - centre[here]
                    if owners is not None:
                        same = owners[np.uintp(near), there] == owners[row, here]
                        difference = difference if same else 0.0
                    change[here] += weight * difference
        for column in range(width):
            out[row, column] = centre[column] + change[column]


@kernel
def own_samples(owners: np.ndarray, step: int) -> np.ndarray:
    """For each pixel, a bit for each of the 25 samples that lies in the pixel's own region."""
    height, width = owners.shape
    bits = np.zeros((height, width), np.uint32)
    for row in range(height):
        for sample in range(25):
            near, shift = row + (sample // 5 - 2) * step, (sample % 5 - 2) * step
            for offset in range(width - abs(shift) if 0 <= near < height else 0):
                here, there = np.uintp(offset + max(-shift, 0)), np.uintp(offset + max(shift, 0))
                same = owners[np.uintp(near), there] == owners[row, here]
                bits[row, here] |= np.uint32(1 << sample) if same else np.uint32(0)
    return bits


@kernel
def own_patches(plane: np.ndarray, centres: np.ndarray, bits: np.ndarray, step: int) -> np.ndarray:
    """The (5, 5, n) samples of patterns that cross their region's edge, given `own_samples`.

    A sample outside gives way to the next one inwards, else the opposite one, else the centre.
    The rule has no favoured direction, so it keeps the codes' symmetries.
    """
    flat, width = plane.ravel(), plane.shape[1]
    patches, places = np.empty((25, len(centres))), np.empty(len(centres), np.uintp)
    for sample in range(25):
        down, right = sample // 5 - 2, sample % 5 - 2
        offset = (down * width + right) * step
        inward, inward_offset = sample, offset
        if max(abs(down), abs(right)) == 2:
            down, right = int(down / 2), int(right / 2)
            inward, inward_offset = 12 + 5 * down + right, (down * width + right) * step
        for number in range(len(centres)):
            own = bits[number]
            chosen = -offset * (own >> (24 - sample) & 1)
            chosen = inward_offset if own >> inward & 1 else chosen
            places[number] = centres[number] + (offset if own >> sample & 1 else chosen)
        for number in range(len(centres)):
            patches[sample, number] = flat[places[number]]
    return patches.reshape(5, 5, len(centres))


@kernel
def patch_contrast(patches: np.ndarray) -> np.ndarray:
    contrast = np.zeros(patches.shape[2])
    for row, column in np.ndindex(3, 3):
        for number in range(len(contrast)):
            contrast[number] += abs(patches[1 + row, 1 + column, number] - patches[2, 2, number])
    return contrast


@kernel
def fill_contrast(plane: np.ndarray, step: int, contrast: np.ndarray) -> None:
    """Σ|Ak − c| wherever the pattern fits."""
    height, width = plane.shape
    for row in range(2 * step, height - 2 * step):
        for offset in range(width - 4 * step):
            y, x, total = np.uintp(row), np.uintp(offset + 2 * step), 0.0
            for down in range(-1, 2):
                for right in range(1, 4):
                    near = plane[np.uintp(row + down * step), np.uintp(offset + right * step)]
                    total += abs(near - plane[y, x])
            contrast[y, x] = total


@kernel
def count_codes(
    codes: np.ndarray,
    contrast: np.ndarray,
    bin_of: np.ndarray,
    slots: np.ndarray,
    table: np.ndarray,
    level: int,
    part: int,
    all_weights: bool,
) -> None:
    """Add codes weighted by 1, contrast and its square to three parts, or by contrast to one."""
    _, levels, parts, bins = table.shape
    flat, one_part, two_parts = table.ravel(), np.uintp(bins), np.uintp(2 * bins)
    for y in range(slots.shape[0]):
        for x in range(slots.shape[1]):
            if slots[y, x] < 0:
                continue
            start, weight = ((slots[y, x] * levels + level) * parts + part) * bins, contrast[y, x]
            for encoder in range(2):
                at = np.uintp(start + bin_of[np.uintp(512 * encoder + codes[encoder, y, x])])
                if all_weights:
                    flat[at] += 1
                    flat[at + one_part] += weight
                    flat[at + two_parts] += weight * weight
                else:
                    flat[at] += weight


@kernel
def count_levels(values: np.ndarray, slots: np.ndarray, histograms: np.ndarray) -> None:
    """Add the logarithm of each value, shared between its two nearest bins."""
    for y, x in np.ndindex(slots.shape):
        if slots[y, x] >= 0:
            doublings = np.log2(np.maximum(values[y, x], 2.0**_LOWEST_LEVEL)) - _LOWEST_LEVEL
            place = min(doublings * _LEVELS_PER_DOUBLING, _LEVELS - 1)
            histograms[slots[y, x], int(place)] += 1 - place % 1
            histograms[slots[y, x], int(place) + 1] += place % 1


@kernel
def rescale(counts: np.ndarray, out: np.ndarray) -> None:
    """Give every part the sum of part 0. A flat region has no contrast, so it takes part 0."""
    rows, levels, parts, bins = counts.shape
    for row, level in np.ndindex(rows, levels):
        plain = _total(counts, row, level, 0)
        for part in range(parts):
            total = _total(counts, row, level, part)
            source, factor = (part, plain / total) if total > 0 else (0, 1.0)
            for code in range(bins):
                out[row, level, part, code] = counts[row, level, np.uintp(source), code] * factor


@inlined
def _total(counts: np.ndarray, row: int, level: int, part: int) -> float:
    """In three running sums, so that no addition waits for the one before."""
    bins, a, b, c = counts.shape[3], 0.0, 0.0, 0.0
    for code in range(0, bins - 2, 3):
        a += counts[row, level, part, np.uintp(code)]
        b += counts[row, level, part, np.uintp(code + 1)]
        c += counts[row, level, part, np.uintp(code + 2)]
    for code in range(bins // 3 * 3, bins):
        a += counts[row, level, part, np.uintp(code)]
    return a + b + c
