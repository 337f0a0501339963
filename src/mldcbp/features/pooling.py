"""Codes of the unmasked image, pooled over an object or around it, from one coding pass."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.descriptors.cross_binary import encode_span
from mldcbp.features.families.texture.embedding import HellingerEmbedding
from mldcbp.features.families.texture.folding import FOLDED_BINS, bins_of_codes
from mldcbp.features.families.texture.kernels import own_samples
from mldcbp.features.family import FeatureSettings, Patch
from mldcbp.features.geometry import Geometry, Samples
from mldcbp.features.objects import PlaneFamily
from mldcbp.features.pyramid import pyramid


@dataclass(frozen=True, kw_only=True)
class Pooled(PlaneFamily):
    """A family that is made from the contrast-weighted codes of some samples."""

    looks_outside = True
    #: How far beyond an object's box the samples lie.
    radius: ClassVar[int] = 0

    scales: tuple[int, ...] = (2, 4, 8)
    orientation: bool = False

    @property
    def margin(self) -> int:
        return self.radius + 4 * self.scales[-1]

    @property
    def layout(self) -> tuple[int, int, int]:
        return len(self.scales), self.plane_count, 1024 if self.orientation else FOLDED_BINS

    @abstractmethod
    def samples(self, patch: Patch, geometry: Geometry) -> Samples:
        """Where to pool."""

    def pooled(self, patch: Patch) -> tuple[np.ndarray, np.ndarray]:
        """(region, scale, plane, bin) sums of contrast, and (region, scale) sums of weights."""
        return patch.shared(Pooled, lambda: _pool_all(patch))[self]


@dataclass(frozen=True, kw_only=True)
class PooledCodes(Pooled):
    """Histograms, as a flattened (scale, plane, bin) array."""

    embedding = HellingerEmbedding
    adds_up = True

    @classmethod
    def blocks(cls, settings: FeatureSettings) -> list[Self]:
        # The finest codes say most about noise, and the texture family has them already.
        scales = tuple(scale for scale in settings.scales if scale > 1) or settings.scales
        options = {name: getattr(settings, name) for name in ("channels", "colour", "orientation")}
        return [cls(scales=scales, **options)]

    @property
    def kinds(self) -> list[str]:
        return ["contrast"] + ["colour" if self.colour else "contrast"] * (self.plane_count - 1)

    @property
    def width(self) -> int:
        return int(np.prod(self.layout))

    def describe(self, patch: Patch, geometry: Geometry) -> np.ndarray:
        sums, weights = self.pooled(patch)
        totals = sums.sum(axis=3)
        sums *= (2 * weights[..., None] / np.where(totals, totals, 1))[..., None]
        # Where there is no contrast at all, every code is that of a flat area.
        sums[..., bins_of_codes(self.orientation)[511]] += 2 * weights[..., None] * (totals == 0)
        return sums.reshape(len(sums), -1)


def _pool_all(patch: Patch) -> dict[Pooled, tuple[np.ndarray, np.ndarray]]:
    families = [family for family in patch.families if isinstance(family, Pooled)]
    geometry, count = Geometry.of(patch), len(patch.ids)
    planes, parents, missing, _ = families[0].planes(patch)
    known = None if missing is None else -missing.astype(np.int32)
    supports = [family.samples(patch, geometry) for family in families]
    found = {
        f: (np.zeros((count, *f.layout), np.float32), np.zeros((count, len(f.scales)), np.float32))
        for f in families
    }
    height, width = planes.shape[1:]
    codes, contrast = (np.zeros((1, height * width), kind) for kind in (np.uint32, np.float32))
    scales = sorted({scale for family in families for scale in family.scales})
    for plane, parent in enumerate(parents):
        # A difference is smoothed on its own; only the size of its parent matters.
        pair = planes[[plane, parent]] if parent != plane else planes[[plane]]
        for scale, _ in pyramid(pair[:1], known, scales):
            if min(height, width) <= 4 * scale:
                break
            first = 2 * scale * (width + 1)
            span, steps = (first, height * width - first), (scale * width, scale)
            flat, last = pair.reshape(len(pair), -1), np.array([len(pair) - 1])
            encode_span(flat, last, span, steps, codes[:, first:], contrast[:, first:])
            _mark_uncoded(contrast.reshape(height, width), scale, known)
            for family, support in zip(families, supports, strict=True):
                if scale in family.scales:
                    level, (sums, weights) = family.scales.index(scale), found[family]
                    bin_of = bins_of_codes(family.orientation)
                    _pool(codes[0], contrast[0], bin_of, *support, level, plane, sums, weights)
    return found


def _mark_uncoded(contrast: np.ndarray, step: int, known: np.ndarray | None) -> None:
    """Give a negative contrast to each pattern that leaves the patch or meets a missing pixel."""
    rim = 2 * step
    contrast[:rim] = contrast[-rim:] = contrast[:, :rim] = contrast[:, -rim:] = -1
    if known is not None:
        contrast[(own_samples(known, step) != 2**25 - 1) | (known < 0)] = -1


@kernel
def _pool(
    codes: np.ndarray,
    contrast: np.ndarray,
    bin_of: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    weights: np.ndarray,
    level: int,
    plane: int,
    sums: np.ndarray,
    totals: np.ndarray,
) -> None:
    pairs = codes.view(np.uint16).reshape(-1, 2)
    for region in range(len(starts) - 1):
        histogram, total = np.zeros(sums.shape[3]), 0.0
        for sample in range(np.uintp(starts[region]), np.uintp(starts[region + 1])):
            at = places[sample]
            if contrast[at] >= 0:
                total += weights[sample]
                histogram[bin_of[pairs[at, 0]]] += weights[sample] * contrast[at]
                histogram[bin_of[pairs[at, 1]]] += weights[sample] * contrast[at]
        for code in range(len(histogram)):
            sums[region, level, plane, code] = histogram[code]
        totals[region, level] = total
