"""The texture family: MLD-CBP at several scales, weighted by contrast, channel by channel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mldcbp.core.outlines import Box
from mldcbp.descriptors.cross_binary import encode_span
from mldcbp.features.code_histograms import CodeHistograms
from mldcbp.features.families.texture import kernels
from mldcbp.features.family import FeatureSettings
from mldcbp.features.folding import FOLDED_BINS, bins_of_codes
from mldcbp.features.pyramid import SCALES, channel_pairs, own_samples, pyramid, single_precision
from mldcbp.features.short_rows import ScaleHistograms

#: Of a pattern's 25 samples, how many must lie in a region. Fewer would describe its outline.
MIN_SUPPORT = 17

# So many pixels, or gathered patterns, at a time stay in the processor's cache.
_SPAN, _PATCHES = 12_000, 1_040
#: Flattened planes, the span and steps of `encode_span`, and the row in which each code counts.
Patterns = tuple[np.ndarray, tuple[int, int], tuple[int, int], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Texture(CodeHistograms, ScaleHistograms):
    """Histograms that ignore gain, offset and orientation, from a region's own pixels only."""

    name = "texture"
    in_cytoplasm = in_panels = True
    prior_weight = 0.9
    row_bytes = 672

    scales: tuple[int, ...] = (1, 2, 4, 8)
    orientation: bool = False
    brightness: bool = False
    colour: bool = False

    @classmethod
    def blocks(cls, settings: FeatureSettings) -> list[Self]:
        shared = "channels", "scales", "orientation", "brightness", "colour"
        return [cls(**{name: getattr(settings, name) for name in shared})]

    def with_short_rows(self, copies: int) -> Self:
        # The bins of brightness are levels, which the components of codes do not describe.
        return self if self.brightness else super().with_short_rows(copies)

    def __post_init__(self) -> None:
        if not self.scales or list(self.scales) != sorted(set(self.scales) & set(SCALES)):
            raise ValueError(f"scales must be some of {SCALES} in that order, not {self.scales}.")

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
        kernels.rescale(parts, finished)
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
            kernels.subtract_pairs(flat, pairs)
            for row in range(top, bottom if left < right else top, band):
                rows = min(band, bottom - row)
                span = row * width + left, (row + rows - 1) * width + right
                encode_span(flat, parents, span, (step * width, step), codes, contrast)
                kernels.sum_codes(codes, contrast, (rows, right - left), width, sums)
            kernels.move_sums(sums, bin_of, self.channels, table[level])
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
                kernels.count_codes(
                    codes, contrast, rows, bin_of, self.channels, stride, level, table
                )
                for channel in range(self.channels if self.brightness else 0):
                    centres = samples[channel, slice(*span)]
                    change = contrast[channel, : len(rows)]
                    for part, values in enumerate([centres + offset, change / 8], 5 * channel + 3):
                        kernels.count_levels(values, rows, table[:, level, part])
        return table.reshape(count, -1)

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        return channel_pairs(self.channels) if self.colour else []

    @property
    def _differences(self) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of channels, and the parent of each channel and each pair's difference."""
        pairs = np.array(self._pairs, np.intp).reshape(-1, 2)
        return pairs, np.append(np.arange(self.channels), pairs[:, 0])


def _whole_patterns(
    planes: np.ndarray, pairs: np.ndarray, slots: np.ndarray, step: int
) -> Iterator[Patterns]:
    """The patterns that lie within the plane. It takes the slots from those that do not."""
    width = slots.shape[1]
    rim = 2 * step
    planes = planes.reshape(len(planes), -1)
    slots[:rim] = slots[-rim:] = slots[:, :rim] = slots[:, -rim:] = -1
    kernels.subtract_pairs(planes, pairs)
    if len(rows := np.flatnonzero(slots.max(axis=1) >= 0)):
        first = int(rows[0]) * width + rim
        last = int(rows[-1] + 1) * width - rim
        for start in range(first, last, _SPAN):
            stop = min(start + _SPAN, last)
            yield planes, (start, stop), (step * width, step), slots.ravel()[start:stop]


def _own_patterns(
    channels: np.ndarray, pairs: np.ndarray, slots: np.ndarray, step: int, owners: np.ndarray
) -> Iterator[Patterns]:
    """The patterns that lie mostly within their region, with none of its neighbours' pixels."""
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
        kernels.own_patches(
            channels, some, samples[start : start + _PATCHES], step, places, patches
        )
        kernels.subtract_pairs(planes, pairs)
        yield planes, (middle, middle + len(some)), (5 * _PATCHES, _PATCHES), slots.take(some)
