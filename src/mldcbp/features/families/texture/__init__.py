"""The texture family: MLD-CBP at several scales, weighted by contrast, channel by channel."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np

from mldcbp.core.outlines import Box
from mldcbp.descriptors.base import plain_pixels
from mldcbp.descriptors.cross_binary import fill_codes, patch_codes, tie_slack
from mldcbp.features.code_histograms import CodeHistograms
from mldcbp.features.families.texture import kernels
from mldcbp.features.families.texture.embedding import HellingerEmbedding
from mldcbp.features.families.texture.folding import folded_bins
from mldcbp.features.family import FeatureSettings

SCALES = (1, 2, 4, 8, 16, 32)

#: Of a pattern's 25 samples, how many must lie in a region. Fewer would describe its outline.
MIN_SUPPORT = 17

_PATCHES = 3000  # at a time, so that they stay in the processor's cache


@dataclass(frozen=True, kw_only=True)
class Texture(CodeHistograms):
    """Histograms that ignore gain, offset and orientation, from a region's own pixels only.

    A region's counts are a flattened (scale, part, bin) array; `kinds` names the parts.
    """

    name = "texture"
    embedding = HellingerEmbedding

    scales: tuple[int, ...] = (1, 2, 4, 8)
    orientation: bool = False
    brightness: bool = False
    colour: bool = False

    @classmethod
    def blocks(cls, settings: FeatureSettings) -> list[Self]:
        return [cls(**vars(settings))]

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
        return len(self.scales), len(self.kinds), int(self._bin_of.max()) + 1

    @property
    def width(self) -> int:
        return int(np.prod(self.layout))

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

    def tally(
        self,
        window: np.ndarray,
        statistics: Any,
        core: Box,
        slots: np.ndarray,
        count: int,
        owners: np.ndarray | None = None,
    ) -> np.ndarray:
        pixels, missing = plain_pixels(window)
        if missing is not None:
            known = np.zeros(pixels.shape[1:], np.int32) if owners is None else owners
            owners = np.where(missing.any(axis=0), np.int32(-1), known)
        table = np.zeros((count, *self.layout))
        bin_of, stride = self._bin_of, 5 if self.brightness else 3
        for level, (scale, planes) in enumerate(self._pyramid(pixels, owners)):
            pattern = _Pattern(scale, planes.shape[1:], core, slots, owners)
            if pattern.slots.max() < 0:
                break
            for channel, plane in enumerate(planes):
                codes, contrast = pattern.encode(plane, tie_slack(plane, pixels.dtype))
                part = stride * channel
                kernels.count_codes(
                    codes, contrast, bin_of, pattern.slots, table, level, part, True
                )
                if self.brightness:
                    kernels.count_levels(plane, pattern.slots, table[:, level, part + 3])
                    kernels.count_levels(contrast / 8, pattern.slots, table[:, level, part + 4])
            for part, (one, other) in enumerate(self._pairs, stride * self.channels):
                slack = tie_slack(abs(planes[one]) + abs(planes[other]), pixels.dtype)
                codes, contrast = pattern.encode(planes[one] - planes[other], slack)
                kernels.count_codes(
                    codes, contrast, bin_of, pattern.slots, table, level, part, False
                )
        return table.reshape(count, -1)

    def _pyramid(
        self, pixels: np.ndarray, owners: np.ndarray | None
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each scale, with the channels smoothed to σ of about half its step.

        The weights are binary fractions, so integers are smoothed exactly: ties stay ties, and
        a gain, an offset or a turn changes no code.
        """
        planes = pixels.astype(float)
        spare = np.empty(planes.shape[1:])
        for scale in SCALES[: SCALES.index(self.scales[-1]) + 1]:
            for plane in planes if scale > 1 else ():
                kernels.smooth(plane, owners, scale // 2, spare)
                kernels.smooth(spare, owners, scale // 2, plane)
            if scale in self.scales:
                yield scale, planes

    @property
    def _bin_of(self) -> np.ndarray:
        return np.arange(1024, dtype=np.uint16) if self.orientation else folded_bins()

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(self.channels), 2)) if self.colour else []


class _Pattern:
    """The 5×5 pattern at one step: which pixels it describes, and which samples it takes."""

    def __init__(
        self,
        step: int,
        shape: tuple[int, ...],
        core: Box,
        slots: np.ndarray,
        owners: np.ndarray | None,
    ) -> None:
        self._step = step
        self.slots = np.full(shape, -1, np.int32)
        self.slots[core] = slots
        if owners is None:
            rim = 2 * step
            self.slots[:rim] = self.slots[-rim:] = self.slots[:, :rim] = self.slots[:, -rim:] = -1
            self._crossing = np.empty(0, np.intp)
        else:
            own = kernels.own_samples(owners, step)
            support = np.bitwise_count(own)
            np.copyto(self.slots, -1, where=(support < MIN_SUPPORT) | (owners < 0))
            self._crossing = np.flatnonzero((support < 25) & (self.slots >= 0))
            self._own = own.take(self._crossing)

    def encode(self, plane: np.ndarray, slack: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The codes and the contrast of the pixels that have a slot."""
        codes, contrast = np.empty((2, *plane.shape), np.uint16), np.zeros(plane.shape)
        fill_codes(plane, np.float64, slack, self._step, codes)
        kernels.fill_contrast(plane, self._step, contrast)
        for start in range(0, len(self._crossing), _PATCHES):
            centres, own = (
                self._crossing[start : start + _PATCHES],
                self._own[start : start + _PATCHES],
            )
            patches = kernels.own_patches(plane, centres, own, self._step)
            patch_slack = (
                None if slack is None else kernels.own_patches(slack, centres, own, self._step)
            )
            for encoder, found in zip(codes, patch_codes(patches, patch_slack), strict=True):
                encoder.put(centres, found)
            contrast.put(centres, kernels.patch_contrast(patches))
        return codes, contrast
