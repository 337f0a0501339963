"""The level and the contrast of the image far around an object, against which it is measured."""

import math
from typing import NamedTuple

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.features.family import Patch
from mldcbp.features.geometry import GAUSSIAN_REACH, Geometry, Samples
from mldcbp.features.objects import Planes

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
    found = np.empty((2, len(flat), len(samples.starts) - 1))
    _moments(flat, *without_missing(samples, planes), found)
    return Moments(*found)


def backdrop(patch: Patch, geometry: Geometry, planes: Planes) -> Moments:
    """The mean of each plane, and a deviation that has the plane's gain and is never 0."""

    def compute() -> Moments:
        inside = inner_moments(patch, geometry, planes)
        wide = moments(geometry.around(_SIGMA, _STEP), planes)
        # The grid may miss a speck on a flat ground, so the object always has a small share.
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
    found: np.ndarray,
) -> None:
    """NaN for a region without samples."""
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
            found[0, plane, region] = mean
            found[1, plane, region] = 0.0 if variance < 0 else math.sqrt(variance)
