"""Specks inside an object, such as a parasite or a focus, which its averages hardly show."""

from dataclasses import dataclass

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.features.backdrop import BACKDROP_MARGIN, backdrop, without_missing
from mldcbp.features.family import Patch
from mldcbp.features.geometry import Geometry
from mldcbp.features.objects import PlaneFamily


@dataclass(frozen=True, kw_only=True)
class Specks(PlaneFamily):
    """For each plane, how far its darkest and its brightest part stand out, and their sizes."""

    name = "intensity"
    looks_outside = is_relative = True
    margin = BACKDROP_MARGIN

    @property
    def width(self) -> int:
        return 4 * self.plane_count

    def describe(self, patch: Patch, geometry: Geometry) -> np.ndarray:
        planes = self.planes(patch)
        starts, places, weights = without_missing(geometry.pixels, planes)
        # The rim is mixed with the ground, and would be the darkest or the brightest part.
        inwards = weights * (1 - abs(geometry.on_disc).clip(max=1) ** 4) ** 2
        flat = planes.values.reshape(self.plane_count, -1)
        heights, sizes = found = np.zeros((2, 2, len(flat), len(starts) - 1))
        _extremes(flat, starts, places, inwards, found)
        contrast = backdrop(patch, geometry, planes).deviation
        return np.concatenate([*np.log(heights / contrast + 0.01), *np.log(sizes + 0.001)]).T


@kernel
def _extremes(
    planes: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    weights: np.ndarray,
    found: np.ndarray,
) -> None:
    """Fill (height or share of the area, below or above the mean, plane, region).

    For a flat speck on a flat ground they are exact. High powers let no single pixel decide.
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
                    found[0, side, plane, region] = (sixth / third) ** (1 / 3)
                    found[1, side, plane, region] = third * third / sixth / total
