"""The surroundings family: the texture of the tissue in which an object lies."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from mldcbp.core.archive import stored
from mldcbp.core.jit import kernel
from mldcbp.features.family import FeatureSettings, Patch
from mldcbp.features.geometry import GAUSSIAN_REACH, Geometry, Samples
from mldcbp.features.objects import backdrop, inner_moments, without_missing
from mldcbp.features.pooling import PooledCodes

_SIGMA = 48


@dataclass(frozen=True, kw_only=True)
class SurroundingCodes(PooledCodes, stored_as="SurroundingCodes"):
    """The codes of everything nearby."""

    name = "surroundings"
    describes_ground = True
    prior_weight = 0.5
    row_bytes = 144
    radius = int(GAUSSIAN_REACH * _SIGMA) + 1

    def samples(self, patch: Patch, geometry: Geometry) -> Samples:
        return geometry.around(_SIGMA, 7)


@dataclass(frozen=True, kw_only=True)
class NeighbourCodes(SurroundingCodes, stored_as="NeighbourCodes"):
    """The codes of the objects nearby, its own among them.

    It tells what they are like and not how many they are, and says nothing where there is none,
    so that a partly segmented image is not read as a sparse one.
    """

    prior_weight = 2.0
    row_bytes = 384

    #: Whether a neighbour counts the less, the more it differs in brightness. A lymphocyte in a
    #: tumour is then described by the other lymphocytes, and not by the tumour cells.
    alike: bool = stored("alike", False)

    @classmethod
    def blocks(cls, settings: FeatureSettings) -> list[Self]:
        return [replace(block, alike=True) for block in super().blocks(settings)]

    def samples(self, patch: Patch, geometry: Geometry) -> Samples:
        samples = geometry.around(_SIGMA, 4, patch.labels)
        if not self.alike or patch.labels is None:
            return samples
        planes = self.planes(patch)
        count = 1 if self.colour else self.channels  # of colours, only their sum
        starts, places, weights = without_missing(samples, planes)
        objects, present = pd.factorize(patch.labels.take(places))
        likeness = np.empty(len(places), np.float32)
        _likeness(
            planes.values[:count].reshape(count, -1),
            (starts, places, weights, objects),
            inner_moments(patch, geometry, planes).mean,
            backdrop(patch, geometry, planes).deviation,
            np.zeros((len(present), count + 2)),
            likeness,
        )
        return samples._replace(weights=samples.weights * likeness)


@kernel
def _likeness(
    planes: np.ndarray,
    samples: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    levels: np.ndarray,
    contrasts: np.ndarray,
    sums: np.ndarray,
    likeness: np.ndarray,
) -> None:
    """For each sample, from 0 to 1: how like the region is the object on which it lies.

    An object's level is that of its samples, so it does not matter if the patch cuts it. `sums`
    has a row of zeros for each object: for its planes, its count of samples and its likeness.
    """
    starts, places, weights, objects = samples
    counted = len(planes)
    judged = len(planes) + 1
    for region in range(len(starts) - 1):
        region_rows = range(starts[region], starts[region + 1])
        for sample in region_rows:
            sums[objects[sample], judged] = -1
            if weights[sample]:
                sums[objects[sample], counted] += 1
                for plane in range(len(planes)):
                    sums[objects[sample], plane] += planes[plane, places[sample]]
        for sample in region_rows:
            row = objects[sample]
            if sums[row, judged] < 0:
                distance = 0.0
                for plane in range(len(planes)):
                    difference = sums[row, plane] / sums[row, counted] - levels[plane, region]
                    difference /= contrasts[plane, region]
                    distance += difference * difference
                    sums[row, plane] = 0
                sums[row, counted] = 0
                sums[row, judged] = math.exp(-distance / len(planes)) if distance < math.inf else 0
            likeness[sample] = sums[row, judged]
