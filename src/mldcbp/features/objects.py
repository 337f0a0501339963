"""What the families that describe a whole object, rather than any set of pixels, have in common."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from mldcbp.core.archive import stored
from mldcbp.core.jit import kernel
from mldcbp.features.family import FeatureFamily, FeatureSettings, Patch
from mldcbp.features.geometry import GAUSSIAN_REACH, Geometry, Samples
from mldcbp.features.pyramid import channel_pairs, single_precision


class Planes(NamedTuple):
    """A patch's channels or, where they are colours, their sum and their differences."""

    #: (plane, row, column), float32.
    values: np.ndarray
    #: The plane whose gain each one shares.
    parents: np.ndarray
    missing: np.ndarray | None
    #: What must be added to each plane to give absolute values.
    offsets: np.ndarray


@dataclass(frozen=True, kw_only=True)
class ObjectFamily(FeatureFamily):
    """A family for whole objects. It passes over rectangles, which are samples of texture."""

    def measure(self, patch: Patch) -> np.ndarray:
        geometry = Geometry.of(patch)
        is_rectangle = geometry.is_rectangle & (patch.zones is None)
        if is_rectangle.all():
            return np.zeros((len(patch.ids), self.width), np.float32)
        values = self.describe(patch, geometry).astype(np.float32)
        values[is_rectangle | ~np.isfinite(values).all(axis=1)] = 0
        return values

    @abstractmethod
    def describe(self, patch: Patch, geometry: Geometry) -> np.ndarray:
        """Measure a row for each of the patch's regions."""


@dataclass(frozen=True, kw_only=True)
class PlaneFamily(ObjectFamily):
    """An object family that reads pixels."""

    colour: bool = stored("colour", False)

    @classmethod
    def blocks(cls, settings: FeatureSettings) -> list[Self]:
        return [cls(channels=settings.channels, colour=settings.colour)]

    @property
    def plane_count(self) -> int:
        return 1 + len(channel_pairs(self.channels)) if self.colour else self.channels

    def planes(self, patch: Patch) -> Planes:
        return patch.shared((Planes, self.colour), lambda: self._planes(patch.pixels))

    def _planes(self, pixels: np.ndarray) -> Planes:
        channels, missing, offset = single_precision(pixels)
        if not self.colour:
            return Planes(channels, np.arange(len(channels)), missing, np.full(len(pixels), offset))
        values = np.empty((self.plane_count, *channels.shape[1:]), np.float32)
        channels.sum(axis=0, out=values[0])
        for difference, (one, other) in zip(values[1:], channel_pairs(self.channels), strict=True):
            np.subtract(channels[one], channels[other], out=difference)
        offsets = np.r_[offset * self.channels, np.zeros(len(values) - 1)]
        return Planes(values, np.zeros(len(values), np.intp), missing, offsets)


_SIGMA, _STEP = 52, 7
BACKDROP_MARGIN = int(GAUSSIAN_REACH * _SIGMA) + 1


class Moments(NamedTuple):
    """(plane, region) arrays."""

    mean: np.ndarray
    deviation: np.ndarray


def without_missing(samples: Samples, planes: Planes) -> Samples:
    if planes.missing is None:
        return samples
    return samples._replace(weights=samples.weights * ~planes.missing.take(samples.places))


def inner_moments(patch: Patch, geometry: Geometry, planes: Planes) -> Moments:
    return patch.shared(inner_moments, lambda: moments(geometry.pixels, planes))


def moments(samples: Samples, planes: Planes) -> Moments:
    flat = planes.values.reshape(len(planes.values), -1)
    statistics = np.empty((2, len(flat), len(samples.starts) - 1))
    _moments(flat, *without_missing(samples, planes), statistics)
    return Moments(*statistics)


def backdrop(patch: Patch, geometry: Geometry, planes: Planes) -> Moments:
    """Measure the mean of each plane, and a deviation that has the plane's gain and is never 0."""

    def compute() -> Moments:
        inside = inner_moments(patch, geometry, planes)
        wide = moments(geometry.around(_SIGMA, _STEP), planes)
        # The grid may miss a speck on a flat background, so the object always has a small share.
        variance = wide.deviation**2 + 0.01 * (inside.deviation**2 + (inside.mean - wide.mean) ** 2)
        deviation = np.sqrt(variance)[planes.parents]
        return Moments(wide.mean, np.where(deviation > 1e-6 * abs(wide.mean), deviation, np.inf))

    return patch.shared(backdrop, compute)


@kernel
def _moments(
    planes: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    weights: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """Compute each region's mean and deviation, which are NaN if it has no samples."""
    for plane in range(len(planes)):
        for region in range(len(starts) - 1):
            total = first = second = 0.0
            for sample in range(np.uintp(starts[region]), np.uintp(starts[region + 1])):
                weight = np.float64(weights[sample])
                value = planes[plane, places[sample]]
                total += weight
                first += weight * value
                second += weight * value * value
            mean = first / total
            variance = second / total - mean * mean
            statistics[0, plane, region] = mean
            statistics[1, plane, region] = 0.0 if variance < 0 else math.sqrt(variance)
