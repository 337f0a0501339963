"""The shape family. It says nothing of an object that the image's border cuts."""

from dataclasses import dataclass

import numpy as np

from mldcbp.features.family import Patch
from mldcbp.features.geometry import Geometry
from mldcbp.features.objects import ObjectFamily

# The first two say where an object is and how long.
_HARMONICS = range(3, 9)


@dataclass(frozen=True, kw_only=True)
class Size(ObjectFamily, stored_as="Size"):
    """The logs of its area, of its two axes and of their ratio."""

    name = "shape"
    needs_surroundings = is_by_channel = False
    in_panels = True
    width = 4
    margin = 1

    def describe(self, patch: Patch, geometry: Geometry) -> np.ndarray:
        minor, major = geometry.axes()
        measures = np.log([geometry.area, minor, major, major / minor])
        return np.asarray((measures * ~geometry.touches_border).T)


@dataclass(frozen=True, kw_only=True)
class Contour(ObjectFamily, stored_as="Contour"):
    """How its outline departs from an ellipse: by dents, spikes and lobes."""

    name = "shape"
    needs_surroundings = is_by_channel = False
    in_panels = True
    width = 6 + len(_HARMONICS)
    margin = 1

    def describe(self, patch: Patch, geometry: Geometry) -> np.ndarray:
        pixels = geometry.pixels
        points = geometry.on_disc
        area = geometry.area
        radius = abs(points)
        firsts = pixels.starts[:-1]
        on_rim = geometry.exits & 0b01010101 > 0
        rim = pixels._replace(weights=on_rim)
        measures = [
            np.log(geometry.perimeter() ** 2 / area),
            geometry.solidity,
            np.log(area / geometry.axes().prod(axis=0)),
            np.sqrt(rim.mean((radius - pixels.spread(rim.mean(radius))) ** 2)),
            np.maximum.reduceat(radius, firsts),
            np.minimum.reduceat(np.where(on_rim, radius, np.inf), firsts),
        ]
        power = points * points
        for _ in _HARMONICS:
            power = power * points
            lobes = abs(np.add.reduceat(power, firsts))
            measures.append(lobes / pixels.sum(abs(power)).clip(min=1e-9))
        return np.asarray((np.array(measures) * ~geometry.touches_border).T)
