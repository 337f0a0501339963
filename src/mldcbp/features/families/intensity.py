"""The intensity family: how bright an object is, of what colour, and where within it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.features.family import FeatureSettings, Patch
from mldcbp.features.geometry import Geometry
from mldcbp.features.objects import (
    BACKDROP_MARGIN,
    PlaneFamily,
    Planes,
    backdrop,
    inner_moments,
    without_missing,
)


@dataclass(frozen=True, kw_only=True)
class RelativeIntensity(PlaneFamily, stored_as="RelativeIntensity"):
    """An object's levels against the pixels around it, so that gain and offset drop out."""

    name = "intensity"
    looks_outside = True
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
class AbsoluteIntensity(PlaneFamily, stored_as="AbsoluteIntensity"):
    """An object's levels in the image's own units, for those who ask for brightness."""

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
    """Measure five levels, as (5, plane, region), and the deviation.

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


@dataclass(frozen=True, kw_only=True)
class Specks(PlaneFamily, stored_as="Specks"):
    """For each plane, how far its darkest and its brightest part stand out, and their sizes."""

    name = "intensity"
    looks_outside = True
    margin = BACKDROP_MARGIN

    @property
    def width(self) -> int:
        return 4 * self.plane_count

    def describe(self, patch: Patch, geometry: Geometry) -> np.ndarray:
        planes = self.planes(patch)
        starts, places, weights = without_missing(geometry.pixels, planes)
        # The rim is mixed with the background, and would be the darkest or the brightest part.
        inwards = weights * (1 - abs(geometry.on_disc).clip(max=1) ** 4) ** 2
        flat = planes.values.reshape(self.plane_count, -1)
        heights, sizes = summits = np.zeros((2, 2, len(flat), len(starts) - 1))
        _extremes(flat, starts, places, inwards, summits)
        contrast = backdrop(patch, geometry, planes).deviation
        return np.concatenate([*np.log(heights / contrast + 0.01), *np.log(sizes + 0.001)]).T


@kernel
def _extremes(
    planes: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    weights: np.ndarray,
    summits: np.ndarray,
) -> None:
    """Fill (height or share of the area, below or above the mean, plane, region).

    For a flat speck on a flat background they are exact. High powers let no single pixel decide.
    """
    for plane in range(len(planes)):
        for region in range(len(starts) - 1):
            samples = range(np.uintp(starts[region]), np.uintp(starts[region + 1]))
            total = mean = 0.0
            for sample in samples:
                total += weights[sample]
                mean += np.float64(weights[sample]) * planes[plane, places[sample]]
            mean /= total
            below_3 = below_6 = above_3 = above_6 = 0.0
            for sample in samples:
                departure = planes[plane, places[sample]] - mean
                cube = departure * departure * departure
                below = max(-cube, 0.0)
                above = max(cube, 0.0)
                below_3 += weights[sample] * below
                below_6 += weights[sample] * below * below
                above_3 += weights[sample] * above
                above_6 += weights[sample] * above * above
            for side in range(2):
                third, sixth = (above_3, above_6) if side else (below_3, below_6)
                if sixth > total * (1e-6 * mean) ** 6.0:  # less is rounding error
                    summits[0, side, plane, region] = (sixth / third) ** (1 / 3)
                    summits[1, side, plane, region] = third * third / sixth / total
