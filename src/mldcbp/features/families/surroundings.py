"""The surroundings family: the texture of the tissue in which an object lies."""

from dataclasses import dataclass

from mldcbp.features.family import Patch
from mldcbp.features.geometry import GAUSSIAN_REACH, Geometry, Samples
from mldcbp.features.pooling import PooledCodes

_SIGMA = 48


@dataclass(frozen=True, kw_only=True)
class SurroundingCodes(PooledCodes):
    """The codes of everything nearby."""

    name = "surroundings"
    radius = int(GAUSSIAN_REACH * _SIGMA) + 1

    def samples(self, patch: Patch, geometry: Geometry) -> Samples:
        return geometry.around(_SIGMA, 7)


@dataclass(frozen=True, kw_only=True)
class NeighbourCodes(SurroundingCodes):
    """The codes of the objects nearby, its own among them.

    It tells what they are like and not how many they are, and says nothing where there is none,
    so that a partly segmented image is not read as a sparse one.
    """

    def samples(self, patch: Patch, geometry: Geometry) -> Samples:
        return geometry.around(_SIGMA, 4, patch.labels)
