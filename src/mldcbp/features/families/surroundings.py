"""The surroundings family: the texture of the tissue in which an object lies."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.features.backdrop import backdrop, own_moments, without_missing
from mldcbp.features.family import FeatureSettings, Patch
from mldcbp.features.geometry import GAUSSIAN_REACH, Geometry, Samples
from mldcbp.features.pooling import PooledCodes

_SIGMA = 48


@dataclass(frozen=True, kw_only=True)
class SurroundingCodes(PooledCodes):
    """The codes of everything nearby."""

    name = "surroundings"
    describes_ground = True
    prior_weight = 0.5
    row_bytes = 144
    radius = int(GAUSSIAN_REACH * _SIGMA) + 1

    def samples(self, patch: Patch, geometry: Geometry) -> Samples:
        return geometry.around(_SIGMA, 7)


@dataclass(frozen=True, kw_only=True)
class NeighbourCodes(SurroundingCodes):
    """The codes of the objects nearby, its own among them.

    It tells what they are like and not how many they are, and says nothing where there is none,
    so that a partly segmented image is not read as a sparse one.
    """

    prior_weight = 2.0
    row_bytes = 384

    #: Whether a neighbour counts the less, the more it differs in brightness. A lymphocyte in a
    #: tumour is then described by the other lymphocytes, and not by the tumour cells.
    alike: bool = False

    @classmethod
    def blocks(cls, settings: FeatureSettings) -> list[Self]:
        return [replace(block, alike=True) for block in super().blocks(settings)]

    def samples(self, patch: Patch, geometry: Geometry) -> Samples:
        samples = geometry.around(_SIGMA, 4, patch.labels)
        if not self.alike or patch.labels is None:
            return samples
        planes = self.planes(patch)
        count = 1 if self.colour else self.channels  # of colours, only their sum
        likeness = _likeness(
            planes.values[:count].reshape(count, -1),
            *without_missing(samples, planes),
            patch.labels.take(samples.places).astype(np.int64),
            own_moments(patch, geometry, planes).mean,
            backdrop(patch, geometry, planes).deviation,
        )
        return samples._replace(weights=samples.weights * likeness)


@kernel
def _likeness(
    planes: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    levels: np.ndarray,
    contrasts: np.ndarray,
) -> np.ndarray:
    """For each sample, from 0 to 1: how like the region is the object on which it lies.

    An object's level is that of its samples, so it does not matter if the patch cuts it.
    """
    likeness = np.zeros(len(places), np.float32)
    most = np.diff(starts).max()
    seen = np.empty(most, np.int64)
    slots = np.empty(most, np.intp)
    counts = np.empty(most)
    sums = np.empty((most, len(planes)))
    of_object = np.empty(most)
    for region in range(len(starts) - 1):
        first, objects = starts[region], 0
        for sample in range(first, starts[region + 1]):
            slot = objects - 1  # the samples go row by row, so a label is likely to be recent
            while slot >= 0 and seen[slot] != labels[sample]:
                slot -= 1
            if slot < 0:
                slot, objects = objects, objects + 1
                seen[slot], counts[slot], sums[slot] = labels[sample], 0, 0
            slots[sample - first] = slot
            if weights[sample]:
                counts[slot] += 1
                for plane in range(len(planes)):
                    sums[slot, plane] += planes[plane, places[sample]]
        for slot in range(objects):
            distance = 0.0
            for plane in range(len(planes)):
                difference = sums[slot, plane] / counts[slot] - levels[plane, region]
                distance += (difference / contrasts[plane, region]) ** 2
            of_object[slot] = np.exp(-distance / len(planes)) if np.isfinite(distance) else 0
        for sample in range(first, starts[region + 1]):
            likeness[sample] = of_object[slots[sample - first]]
    return likeness
