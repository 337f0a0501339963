"""The edge family: patterns that are centred in an object and may straddle its outline."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mldcbp.features.embedding import Whitened
from mldcbp.features.family import FeatureSettings, Patch
from mldcbp.features.geometry import Geometry, Samples
from mldcbp.features.objects import BACKDROP_MARGIN, backdrop
from mldcbp.features.pooling import Pooled, PooledCodes


@dataclass(frozen=True, kw_only=True)
class EdgeCodes(PooledCodes, stored_as="EdgeCodes"):
    """Which patterns they are."""

    name = "edge"
    in_cytoplasm = in_panels = True
    prior_weight = 1.2
    row_bytes = 384

    def samples(self, patch: Patch, geometry: Geometry) -> Samples:
        return geometry.pixels


@dataclass(frozen=True, kw_only=True)
class EdgeContrast(Pooled, stored_as="EdgeContrast"):
    """How strong they are at each scale, which histograms of codes leave out."""

    name = "edge"
    embedding = Whitened
    is_relative = True
    prior_weight = 0.3

    @classmethod
    def blocks(cls, settings: FeatureSettings) -> list[Self]:
        return [cls(channels=settings.channels, colour=settings.colour, scales=settings.scales)]

    @property
    def layout(self) -> tuple[int, int, int]:
        return len(self.scales), self.plane_count, 1

    @property
    def width(self) -> int:
        return len(self.scales) * self.plane_count

    @property
    def margin(self) -> int:
        return max(super().margin, BACKDROP_MARGIN)

    def samples(self, patch: Patch, geometry: Geometry) -> Samples:
        return geometry.pixels

    def describe(self, patch: Patch, geometry: Geometry) -> np.ndarray:
        sums, weights = self.pooled(patch)
        deviation = backdrop(patch, geometry, self.planes(patch)).deviation.T[:, None]
        contrast = sums.sum(axis=3) / weights[..., None].clip(min=1) / deviation
        fits = weights.all(axis=1, keepdims=True)
        return np.asarray(np.log(contrast + 0.01).reshape(len(sums), -1) * fits)
