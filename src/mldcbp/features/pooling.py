"""Codes of the unmasked image, pooled over an object or around it, from one coding pass."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.descriptors.cross_binary import encode_span
from mldcbp.features.family import FeatureSettings, Patch
from mldcbp.features.folding import FOLDED_BINS, bins_of_codes
from mldcbp.features.geometry import Geometry, Samples
from mldcbp.features.objects import PlaneFamily
from mldcbp.features.pyramid import own_samples, pyramid
from mldcbp.features.short_rows import ScaleHistograms

# So many codes at a time stay in the processor's cache while every family takes its samples.
_BAND = 80_000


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
class PooledCodes(Pooled, ScaleHistograms):
    """Histograms, with a part for each plane."""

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
    planes, known = planes.copy(), None if missing is None else -missing.astype(np.int32)
    supports = {family: family.samples(patch, geometry) for family in families}
    found = {
        f: (np.zeros((count, *f.layout), np.float32), np.zeros((count, len(f.scales))))
        for f in families
    }
    flat, width, band = planes.reshape(len(planes), -1), planes.shape[2], _BAND // len(planes)
    codes, contrast = (np.empty((len(planes), band), kind) for kind in (np.uint32, np.float32))
    for step in pyramid(planes, known, [scale for family in families for scale in family.scales]):
        coded, rim = _coded(planes.shape[1:], step, known), 2 * step * (width + 1)
        pools = [
            (bins_of_codes(f.orientation), *own, own.starts.copy(), f.scales.index(step), *found[f])
            for f, own in supports.items()
            if step in f.scales
        ]
        for start in range(rim, coded.size - rim, band):
            span = start, min(start + band, coded.size - rim)
            encode_span(flat, parents, span, (step * width, step), codes, contrast)
            for pool in pools:
                _pool(codes, contrast, coded, span, *pool)
    return found


def _coded(shape: tuple[int, ...], step: int, known: np.ndarray | None) -> np.ndarray:
    """For each pixel, whether its pattern lies in the patch and meets no missing pixel."""
    if known is not None:
        return np.asarray((own_samples(known, step) == 2**25 - 1) & (known == 0)).ravel()
    coded, rim = np.zeros(shape, bool), 2 * step
    coded[rim:-rim, rim:-rim] = True
    return coded.ravel()


@kernel
def _pool(
    codes: np.ndarray,
    contrast: np.ndarray,
    coded: np.ndarray,
    span: tuple[int, int],
    bin_of: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    weights: np.ndarray,
    reached: np.ndarray,
    level: int,
    sums: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add the samples that lie in a span. `reached` remembers how far each region has got."""
    _, levels, planes, bins = sums.shape
    pairs, strengths, flat = codes.ravel().view(np.uint16), contrast.ravel(), sums.ravel()
    for region in range(len(starts) - 1):
        sample, last, total = reached[region], starts[region + 1], totals[region, level]
        while sample < last and places[np.uintp(sample)] < span[1]:
            place = places[np.uintp(sample)]
            if coded[place]:
                weight = weights[np.uintp(sample)]
                total += weight
                at, first = place - span[0], (region * levels + level) * planes * bins
                for _ in range(planes):
                    strength = weight * strengths[np.uintp(at)]
                    flat[np.uintp(first + bin_of[pairs[np.uintp(2 * at)]])] += strength
                    flat[np.uintp(first + bin_of[pairs[np.uintp(2 * at + 1)]])] += strength
                    at, first = at + codes.shape[1], first + bins
            sample += 1
        reached[region], totals[region, level] = sample, total
