"""Where a channel's signal lies in a cell. Gain and offset drop out of these ratios."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mldcbp.features.family import Patch
from mldcbp.features.geometry import Geometry, Samples
from mldcbp.features.objects import PlaneFamily, moments, without_missing

# The cytoplasm beside the nucleus lies inside even a small cell. Its weight halves at this depth.
_NEAR_PIXELS = 4


class _Cell(NamedTuple):
    """Arrays of (plane, region), or of (plane, sample) for the cytoplasm's pixels."""

    pixels: Samples
    #: The pixels less their region's mean, and how far they lie from the nucleus.
    departures: np.ndarray
    distances: np.ndarray
    #: The mean of the nucleus, less that of the cytoplasm.
    nucleus: np.ndarray
    #: The deviation within the cytoplasm, which is never 0.
    deviation: np.ndarray


@dataclass(frozen=True, kw_only=True)
class _Localisation(PlaneFamily):
    name = "intensity"
    in_nucleus = False
    in_cytoplasm = in_panels = True
    margin = 1

    def cell(self, patch: Patch, geometry: Geometry) -> _Cell:
        planes = self.planes(patch)
        zones = patch.zones
        pixels = without_missing(geometry.pixels, planes)
        mean, deviation = moments(geometry.pixels, planes)
        nuclei = patch.shared_by_channels(
            "nuclei", lambda: Geometry.of(Patch(patch.pixels, zones.nucleus, patch.ids, patch.core))
        )
        nucleus = moments(nuclei.pixels, planes).mean - mean
        values = planes.values.reshape(len(mean), -1).take(pixels.places, axis=1)
        values -= pixels.spread(mean.astype(np.float32))
        deviation = deviation + 0.01 * abs(nucleus)
        deviation = np.where(deviation > 1e-6 * abs(mean), deviation, np.inf)
        return _Cell(pixels, values, zones.distance.take(pixels.places), nucleus, deviation)


@dataclass(frozen=True, kw_only=True)
class NuclearRatio(_Localisation, stored_as="NuclearRatio"):
    """The nucleus against the cytoplasm, as in a translocation assay."""

    @property
    def width(self) -> int:
        return 3 * self.plane_count

    def describe(self, patch: Patch, geometry: Geometry) -> np.ndarray:
        pixels, departures, distances, nucleus, deviation = self.cell(patch, geometry)
        beside = pixels._replace(weights=pixels.weights * 0.5 ** (distances / _NEAR_PIXELS))
        near = beside.mean(departures)
        # The darkest part of the cell stands for the background.
        below = np.sqrt(2 * pixels.mean(np.minimum(departures, 0) ** 2))
        floor = np.minimum(-below, np.minimum(nucleus, near)) - 0.5 * deviation
        shares = [(nucleus - floor) / (nucleus + other - 2 * floor) for other in (near, 0)]
        contrast = np.arcsinh((nucleus - near) / deviation) + 1
        return np.nan_to_num(np.concatenate([*shares, contrast]).T, nan=0.5)


@dataclass(frozen=True, kw_only=True)
class CytoplasmicSpread(_Localisation, stored_as="CytoplasmicSpread"):
    """How far out the signal lies, how much to one side, and in how small a part."""

    @property
    def width(self) -> int:
        return 6 * self.plane_count

    def describe(self, patch: Patch, geometry: Geometry) -> np.ndarray:
        pixels, departures, distances, _, deviation = self.cell(patch, geometry)
        scores = departures / pixels.spread(deviation).astype(np.float32)
        signal = np.maximum(scores, 0) ** 2 + 1e-6
        total = pixels.mean(signal)
        outwards = distances / pixels.spread(pixels.mean(distances))
        direction = geometry.offsets / np.maximum(abs(geometry.offsets), 1e-6)
        weighted = signal * pixels.weights / pixels.spread(total * pixels.sum(pixels.weights))
        depth = pixels.sum(weighted * outwards)
        sides = [
            abs(np.add.reduceat(weighted * turn, pixels.starts[:-1], axis=-1))
            for turn in (direction, direction * direction)
        ]
        measures = [
            depth,
            np.sqrt(np.maximum(pixels.sum(weighted * outwards**2) - depth**2, 0)),
            *sides,
            np.log(total**2 / pixels.mean(signal * signal)),
            pixels.mean(abs(scores)),
        ]
        return np.concatenate(measures).T
