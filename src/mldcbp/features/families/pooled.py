"""The edge and surroundings families: codes of the unmasked image, pooled in or around objects."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from mldcbp.core.archive import stored
from mldcbp.core.jit import kernel
from mldcbp.descriptors.cross_binary import encode_span
from mldcbp.features.embedding import Whitened
from mldcbp.features.family import FeatureSettings, Patch
from mldcbp.features.geometry import GAUSSIAN_REACH, Geometry, Samples
from mldcbp.features.objects import (
    BACKDROP_MARGIN,
    PlaneFamily,
    backdrop,
    inner_moments,
    without_missing,
)
from mldcbp.features.pyramid import FOLDED_BINS, bins_of_codes, coded_pixels, pyramid
from mldcbp.features.short_rows import ScaleHistograms

# So many codes at a time stay in the processor's cache while every family takes its samples.
_BAND = 80_000


@dataclass(frozen=True, kw_only=True)
class Pooled(PlaneFamily):
    """A family that is made from the contrast-weighted codes of some samples."""

    looks_outside = True
    #: How far beyond an object's box the samples lie.
    radius: ClassVar[int] = 0

    scales: tuple[int, ...] = stored("scales", (2, 4, 8))
    orientation: bool = stored("orientation", False)

    @property
    def margin(self) -> int:
        return self.radius + 4 * self.scales[-1]

    @property
    def layout(self) -> tuple[int, int, int]:
        return len(self.scales), self.plane_count, 1024 if self.orientation else FOLDED_BINS

    @abstractmethod
    def samples(self, patch: Patch, geometry: Geometry) -> Samples:
        """Choose the samples over which to pool."""

    def pooled(self, patch: Patch) -> tuple[np.ndarray, np.ndarray]:
        """Sum contrast by (region, scale, plane, bin), and weights by (region, scale)."""
        return patch.shared(Pooled, lambda: _pool_all(patch))[self]


@dataclass(frozen=True, kw_only=True)
class PooledCodes(Pooled, ScaleHistograms):
    """Histograms, with a part for each plane."""

    adds_up = True

    @classmethod
    def blocks(cls, settings: FeatureSettings) -> list[Self]:
        # The finest codes say most about noise, and the texture family has them already.
        scales = tuple(scale for scale in settings.scales if scale > 1) or settings.scales
        (block,) = super().blocks(settings)
        return [replace(block, scales=scales, orientation=settings.orientation)]

    @property
    def kinds(self) -> list[str]:
        return ["contrast"] + ["colour" if self.colour else "contrast"] * (self.plane_count - 1)

    def describe(self, patch: Patch, geometry: Geometry) -> np.ndarray:
        sums, weights = self.pooled(patch)
        totals = sums.sum(axis=3)
        sums *= (2 * weights[..., None] / np.where(totals, totals, 1))[..., None]
        # Where there is no contrast at all, every code is that of a flat area.
        sums[..., bins_of_codes(self.orientation)[511]] += 2 * weights[..., None] * (totals == 0)
        return sums.reshape(len(sums), -1)


def _pool_all(patch: Patch) -> dict[Pooled, tuple[np.ndarray, np.ndarray]]:
    families = [family for family in patch.families if isinstance(family, Pooled)]
    geometry = Geometry.of(patch)
    count = len(patch.ids)
    planes, parents, missing, _ = families[0].planes(patch)
    planes = planes.copy()
    known = None if missing is None else -missing.astype(np.int32)
    supports = {family: family.samples(patch, geometry) for family in families}
    pooled_counts = {
        f: (np.zeros((count, *f.layout), np.float32), np.zeros((count, len(f.scales))))
        for f in families
    }
    flat = planes.reshape(len(planes), -1)
    width = planes.shape[2]
    band = _BAND // len(planes)
    codes, contrast = (np.empty((len(planes), band), kind) for kind in (np.uint32, np.float32))
    for step in pyramid(planes, known, [scale for family in families for scale in family.scales]):
        coded = coded_pixels(planes.shape[1:], step, known)
        rim = 2 * step * (width + 1)
        pools = [
            (
                bins_of_codes(f.orientation),
                *support,
                support.starts.copy(),
                f.scales.index(step),
                *pooled_counts[f],
            )
            for f, support in supports.items()
            if step in f.scales
        ]
        for start in range(rim, coded.size - rim, band):
            span = start, min(start + band, coded.size - rim)
            encode_span(flat, parents, span, (step * width, step), codes, contrast)
            for pool in pools:
                _pool(codes, contrast, coded, span, *pool)
    return pooled_counts


@kernel
def _pool(
    codes: np.ndarray,
    contrast: np.ndarray,
    coded: np.ndarray,
    span: tuple[int, int],
    bin_of: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    weights: np.ndarray,
    reached: np.ndarray,
    level: int,
    sums: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add the samples that lie in a span. `reached` remembers how far each region has got."""
    for region in range(len(starts) - 1):
        first = stop = np.uintp(reached[region])
        total = totals[region, level]
        while stop < np.uintp(starts[region + 1]) and places[stop] < span[1]:
            total += weights[stop] * coded[places[stop]]
            stop += np.uintp(1)
        if stop == first:
            continue
        reached[region] = stop
        totals[region, level] = total
        for plane in range(len(codes)):
            histogram = sums[region, level, plane]
            plane_codes = codes[plane]
            strengths = contrast[plane]
            if len(histogram) == 1:  # only the sum is wanted, to which both encoders add
                strength = histogram[0] / np.float32(2)
                for sample in range(first, stop):
                    if coded[places[sample]]:
                        strength += weights[sample] * strengths[np.uintp(places[sample] - span[0])]
                histogram[0] = strength + strength
                continue
            for sample in range(first, stop):
                if coded[places[sample]]:
                    at = np.uintp(places[sample] - span[0])
                    strength = weights[sample] * strengths[at]
                    pair = plane_codes[at]
                    histogram[np.uintp(bin_of[np.uint16(pair)])] += strength
                    histogram[np.uintp(bin_of[np.uint16(pair >> 16)])] += strength


@dataclass(frozen=True, kw_only=True)
class EdgeCodes(PooledCodes, stored_as="EdgeCodes"):
    """The codes under an object. Near its outline, their patterns reach across it."""

    name = "edge"
    in_cytoplasm = in_panels = True
    prior_weight = 2.0
    row_bytes = 384

    def samples(self, patch: Patch, geometry: Geometry) -> Samples:
        return geometry.pixels


@dataclass(frozen=True, kw_only=True)
class EdgeContrast(Pooled, stored_as="EdgeContrast"):
    """The contrast under an object at each scale, which histograms of codes leave out."""

    name = "edge"
    embedding = Whitened

    @classmethod
    def blocks(cls, settings: FeatureSettings) -> list[Self]:
        return [cls(channels=settings.channels, colour=settings.colour, scales=settings.scales)]

    @property
    def layout(self) -> tuple[int, int, int]:
        return len(self.scales), self.plane_count, 1

    @property
    def width(self) -> int:
        return len(self.scales) * self.plane_count

    @property
    def margin(self) -> int:
        return max(super().margin, BACKDROP_MARGIN)

    def samples(self, patch: Patch, geometry: Geometry) -> Samples:
        return geometry.pixels

    def describe(self, patch: Patch, geometry: Geometry) -> np.ndarray:
        sums, weights = self.pooled(patch)
        deviation = backdrop(patch, geometry, self.planes(patch)).deviation.T[:, None]
        contrast = sums.sum(axis=3) / weights[..., None].clip(min=1) / deviation
        fits = weights.all(axis=1, keepdims=True)
        return np.asarray(np.log(contrast + 0.01).reshape(len(sums), -1) * fits)


_SIGMA = 48


@dataclass(frozen=True, kw_only=True)
class SurroundingCodes(PooledCodes, stored_as="SurroundingCodes"):
    """The codes of everything nearby."""

    name = "surroundings"
    describes_surroundings = True
    prior_weight = 0.3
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

    prior_weight = 3.0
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
    """Judge from 0 to 1 how like the region is the object on which each sample lies.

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
