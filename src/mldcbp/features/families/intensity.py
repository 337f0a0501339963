"""The intensity family: how bright an object is, of what colour, and where within it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mldcbp.features.backdrop import BACKDROP_MARGIN, backdrop, inner_moments, without_missing
from mldcbp.features.family import FeatureSettings, Patch
from mldcbp.features.geometry import Geometry
from mldcbp.features.objects import PlaneFamily, Planes


@dataclass(frozen=True, kw_only=True)
class RelativeIntensity(PlaneFamily):
    """Against the backdrop, so that gain and offset drop out."""

    name = "intensity"
    looks_outside = is_relative = True
    margin = BACKDROP_MARGIN

    @property
    def width(self) -> int:
        return 6 * self.plane_count

    def describe(self, patch: Patch, geometry: Geometry) -> np.ndarray:
        planes = self.planes(patch)
        level, contrast = backdrop(patch, geometry, planes)
        # An offset that colours share has left their differences already, which keep the hue.
        is_difference = planes.parents != np.arange(self.plane_count)
        levels, deviation = _statistics(patch, geometry, planes)
        levels = (levels - level * ~is_difference[:, None]) / contrast
        return np.concatenate([*levels, np.log(deviation / contrast + 0.01)]).T


@dataclass(frozen=True, kw_only=True)
class AbsoluteIntensity(PlaneFamily):
    """In the image's own units, for those who ask for brightness."""

    name = "intensity"
    needs_surroundings = False
    margin = 0

    @classmethod
    def blocks(cls, settings: FeatureSettings) -> list[Self]:
        return super().blocks(settings) if settings.brightness else []

    @property
    def width(self) -> int:
        return 6 * self.plane_count

    def describe(self, patch: Patch, geometry: Geometry) -> np.ndarray:
        planes = self.planes(patch)
        levels, deviation = _statistics(patch, geometry, planes)
        return np.concatenate([*(levels + planes.offsets[:, None]), deviation]).T


def _statistics(patch: Patch, geometry: Geometry, planes: Planes) -> tuple[np.ndarray, np.ndarray]:
    """Five levels, as (5, plane, region), and the deviation.

    The levels are the mean, the mean less and plus how far pixels lie below and above it, and
    the means of the middle and of the rim.
    """
    pixels = without_missing(geometry.pixels, planes)
    mean, deviation = inner_moments(patch, geometry, planes)
    values = planes.values.reshape(len(mean), -1).take(pixels.places, axis=1)
    values -= pixels.spread(mean.astype(np.float32))
    below, above = (
        np.sqrt(2 * pixels.mean(side(values, 0) ** 2)) for side in (np.minimum, np.maximum)
    )
    outwards = abs(geometry.on_disc).clip(max=1) ** 4
    middle, rim = (
        pixels._replace(weights=pixels.weights * share).mean(values)
        for share in ((1 - np.sqrt(outwards)) ** 2, outwards)
    )
    return mean + np.array([0 * mean, -below, above, middle, rim]), deviation
