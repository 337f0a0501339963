"""What the families that describe a whole object, rather than any set of pixels, have in common."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from mldcbp.features.family import FeatureFamily, FeatureSettings, Patch
from mldcbp.features.geometry import Geometry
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
    """It says nothing of a rectangle, which is a sample of texture and not an object."""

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
        """A row for each of the patch's regions."""


@dataclass(frozen=True, kw_only=True)
class PlaneFamily(ObjectFamily):
    """An object family that reads pixels."""

    colour: bool = False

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
