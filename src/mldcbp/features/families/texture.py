"""The texture family: MLD-CBP at several scales, weighted by contrast, channel by channel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mldcbp.core.archive import stored
from mldcbp.core.jit import inlined, kernel
from mldcbp.core.outlines import Box
from mldcbp.descriptors.cross_binary import encode_span
from mldcbp.features.family import CodeHistograms, FeatureSettings
from mldcbp.features.pyramid import (
    FOLDED_BINS,
    bins_of_codes,
    channel_pairs,
    check_scales,
    own_samples,
    pyramid,
    single_precision,
)
from mldcbp.features.short_rows import ScaleHistograms

#: Of a pattern's 25 samples, how many must lie in a region. Fewer would describe its outline.
MIN_SUPPORT = 17

# So many pixels, or gathered patterns, at a time stay in the processor's cache.
_SPAN, _PATCHES = 12_000, 1_040
#: Flattened planes, the span and steps of `encode_span`, and the row in which each code counts.
Patterns = tuple[np.ndarray, tuple[int, int], tuple[int, int], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Texture(CodeHistograms, ScaleHistograms, stored_as="Texture"):
    """Histograms that ignore gain, offset and orientation, from a region's own pixels only."""

    name = "texture"
    in_cytoplasm = in_panels = True
    prior_weight = 1.5
    row_bytes = 672

    scales: tuple[int, ...] = stored("scales", (1, 2, 4, 8))
    orientation: bool = stored("orientation", False)
    brightness: bool = stored("brightness", False)
    colour: bool = stored("colour", False)

    @classmethod
    def blocks(cls, settings: FeatureSettings) -> list[Self]:
        shared = "channels", "scales", "orientation", "brightness", "colour"
        return [cls(**{name: getattr(settings, name) for name in shared})]

    def with_short_rows(self, copies: int) -> Self:
        # The bins of brightness are levels, which the components of codes do not describe.
        return self if self.brightness else super().with_short_rows(copies)

    def __post_init__(self) -> None:
        check_scales(self.scales)

    @property
    def kinds(self) -> list[str]:
        per_channel = ["plain", "contrast", "contrast²"]
        if self.brightness:
            per_channel += ["log brightness", "log contrast"]
        return per_channel * self.channels + ["colour"] * len(self._pairs)

    @property
    def layout(self) -> tuple[int, int, int]:
        return len(self.scales), len(self.kinds), 1024 if self.orientation else FOLDED_BINS

    @property
    def reach(self) -> int:
        return 2 * self.scales[0]

    @property
    def margin(self) -> int:
        return 4 * self.scales[-1]  # two steps of the pattern, and less than two of smoothing

    def finish(self, counts: np.ndarray) -> np.ndarray:
        """Scale each weighted histogram to its plain one's sum, which removes the gain."""
        parts = counts.astype(float, copy=False).reshape(-1, *self.layout)
        finished = np.empty(parts.shape, np.float32)
        rescale(parts, finished)
        return finished.reshape(counts.shape)

    def total(self, window: np.ndarray, statistics: Any, core: Box) -> np.ndarray:
        pairs, parents = self._differences
        planes, missing, _ = single_precision(window, len(pairs))
        if self.brightness or missing is not None:
            return super().total(window, statistics, core)
        height, width = planes.shape[1:]
        flat = planes.reshape(len(planes), -1)
        band = max(1, _SPAN // width)
        codes, contrast = (np.empty((len(planes), band * width), t) for t in (np.uint32, "f4"))
        table = np.zeros(self.layout)
        bin_of = bins_of_codes(self.orientation)
        sums = np.zeros((len(planes), 1024, 4))
        for level, step in enumerate(pyramid(planes[: self.channels], None, self.scales)):
            (top, bottom), (left, right) = (
                (max(span.start, 2 * step), min(span.stop, side - 2 * step))
                for span, side in zip(core, (height, width), strict=True)
            )
            subtract_pairs(flat, pairs)
            for row in range(top, bottom if left < right else top, band):
                rows = min(band, bottom - row)
                span = row * width + left, (row + rows - 1) * width + right
                encode_span(flat, parents, span, (step * width, step), codes, contrast)
                sum_codes(codes, contrast, (rows, right - left), width, sums)
            move_sums(sums, bin_of, self.channels, table[level])
        return table.ravel()

    def tally(
        self,
        window: np.ndarray,
        statistics: Any,
        core: Box,
        slots: np.ndarray,
        count: int,
        owners: np.ndarray | None = None,
    ) -> np.ndarray:
        pairs, parents = self._differences
        planes, missing, offset = single_precision(window, len(pairs))
        channels = planes[: self.channels]
        if missing is not None:
            known = np.zeros(missing.shape, np.int32) if owners is None else owners
            owners = np.where(missing, np.int32(-1), known)
        everywhere = np.full(channels.shape[1:], -1, np.int32)
        everywhere[core] = slots
        table = np.zeros((count, *self.layout))
        stride = 5 if self.brightness else 3
        codes, contrast = (np.empty((len(parents), _SPAN), t) for t in (np.uint32, np.float32))
        bin_of = bins_of_codes(self.orientation)
        for level, scale in enumerate(pyramid(channels, owners, self.scales)):
            if owners is None:
                patterns = _whole_patterns(planes, pairs, everywhere, scale)
            else:
                patterns = _own_patterns(channels, pairs, everywhere, scale, owners)
            for samples, span, steps, rows in patterns:
                encode_span(samples, parents, span, steps, codes, contrast)
                count_codes(codes, contrast, rows, bin_of, self.channels, stride, level, table)
                for channel in range(self.channels if self.brightness else 0):
                    centres = samples[channel, slice(*span)]
                    change = contrast[channel, : len(rows)]
                    for part, values in enumerate([centres + offset, change / 8], 5 * channel + 3):
                        count_levels(values, rows, table[:, level, part])
        return table.reshape(count, -1)

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        return channel_pairs(self.channels) if self.colour else []

    @property
    def _differences(self) -> tuple[np.ndarray, np.ndarray]:
        """List the pairs of channels, and the parent of each channel and each pair's difference."""
        pairs = np.array(self._pairs, np.intp).reshape(-1, 2)
        return pairs, np.append(np.arange(self.channels), pairs[:, 0])


def _whole_patterns(
    planes: np.ndarray, pairs: np.ndarray, slots: np.ndarray, step: int
) -> Iterator[Patterns]:
    """Count the patterns that lie within the plane. It takes the slots from those that do not."""
    width = slots.shape[1]
    rim = 2 * step
    planes = planes.reshape(len(planes), -1)
    slots[:rim] = slots[-rim:] = slots[:, :rim] = slots[:, -rim:] = -1
    subtract_pairs(planes, pairs)
    if len(rows := np.flatnonzero(slots.max(axis=1) >= 0)):
        first = int(rows[0]) * width + rim
        last = int(rows[-1] + 1) * width - rim
        for start in range(first, last, _SPAN):
            stop = min(start + _SPAN, last)
            yield planes, (start, stop), (step * width, step), slots.ravel()[start:stop]


def _own_patterns(
    channels: np.ndarray, pairs: np.ndarray, slots: np.ndarray, step: int, owners: np.ndarray
) -> Iterator[Patterns]:
    """Count the patterns that lie mostly within their region, with no neighbour's pixels."""
    centres = np.flatnonzero((slots >= 0) & (owners >= 0))
    samples = own_samples(owners, step).take(centres)
    fits = np.bitwise_count(samples) >= MIN_SUPPORT
    centres, samples = centres[fits], samples[fits]
    patches = np.zeros((len(channels) + len(pairs), 25, _PATCHES), np.float32)
    places = np.empty(_PATCHES, np.uint32)
    planes = patches.reshape(len(patches), -1)
    middle = 12 * _PATCHES
    for start in range(0, len(centres), _PATCHES):
        some = centres[start : start + _PATCHES]
        own_patches(channels, some, samples[start : start + _PATCHES], step, places, patches)
        subtract_pairs(planes, pairs)
        yield planes, (middle, middle + len(some)), (5 * _PATCHES, _PATCHES), slots.take(some)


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
    """Do `flat[at : at + 4] += values` as one instruction, which numba does not find by itself."""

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
    """Add up in three running sums, so that no addition waits for the one before."""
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
