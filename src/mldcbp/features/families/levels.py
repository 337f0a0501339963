"""The level of each channel in the image's own units, which counts only where it decides."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mldcbp.core.archive import stored
from mldcbp.core.jit import kernel
from mldcbp.features.embedding import Embedding, class_means, within_classes
from mldcbp.features.family import FeatureSettings, Patch
from mldcbp.features.geometry import GAUSSIAN_REACH, Geometry
from mldcbp.features.objects import PlaneFamily, inner_moments, without_missing

# The background is taken from a few dozen pixels this far round an object.
_SIGMA, _STEP = 24, 14
# Above this share of the mean, levels count as fold changes, which differ less between donors.
_KNEE = 0.8
# It is added to the variance within classes, in units of the whole variance, so that a channel
# cannot seem perfect by luck. The weight is the Fisher ratio to this power.
_LEAST_VARIANCE, _FISHER_POWER = 0.3, 1.1
# A level or a background is off range beyond this factor, and this share of a typical level.
_FACTOR, _SLACK = 1.5, 0.015


@dataclass(frozen=True, eq=False)
class LevelEmbedding(Embedding):
    """Each level on a scale of fold changes, and weighted by how well it separates the classes."""

    #: All of these have a value for each channel.
    background: np.ndarray = stored("background")
    typical: np.ndarray = stored("typical")
    mean: np.ndarray = stored("mean")
    deviation: np.ndarray = stored("deviation")
    weights: np.ndarray = stored("weights")
    #: (lowest or highest, 2 × channels) the levels and backgrounds that are like the examples'.
    limits: np.ndarray = stored("limits")

    @classmethod
    def fit(cls, family: Any, values: np.ndarray, targets: np.ndarray) -> Self:
        levels, backgrounds = np.split(values.astype(float), 2, axis=1)
        background = np.minimum(backgrounds.min(axis=0), levels.min(axis=0))
        typical = _KNEE * (levels - background).mean(axis=0) + 1e-6 * abs(background) + 1e-30
        folds = np.arcsinh((levels - background) / typical)
        mean, deviation = folds.mean(axis=0), folds.std(axis=0)
        weights = np.ones(len(mean))
        if len(means := class_means(folds, targets)) > 1:
            within = within_classes(folds, targets).var(axis=0)
            fisher = means.var(axis=0) / (within + _LEAST_VARIANCE * deviation**2 + 1e-12)
            weights = (fisher / max(fisher.max(), 1e-12)) ** _FISHER_POWER
        low = values.min(axis=0)
        high = values.max(axis=0)
        slack = _SLACK * np.tile(typical, 2)
        # A camera's offset does not grow with the exposure, so it is left out of the factor.
        floor = np.tile(background, 2)
        limits = (
            floor + (low - floor) / _FACTOR - slack,
            floor + (high - floor) * _FACTOR + slack,
        )
        return cls(background, typical, mean, deviation, weights, np.array(limits))

    def transform(self, values: np.ndarray) -> np.ndarray:
        folds = np.arcsinh((values[:, : len(self.mean)] - self.background) / self.typical)
        departures = (folds - self.mean).clip(-3 * self.deviation, 3 * self.deviation)
        return np.asarray(departures * self.weights, np.float32)

    def shapes(self, family: Any) -> dict[str, tuple[int, ...]]:
        names = "background", "typical", "mean", "deviation", "weights"
        return dict.fromkeys(names, (family.channels,)) | {"limits": (2, family.width)}

    @property
    def shares(self) -> np.ndarray:
        """Return each channel's share of the variance that is left after weighting."""
        variances = (self.weights * self.deviation) ** 2
        return np.asarray(variances / max(variances.sum(), 1e-30))

    def at_gain(self, vectors: np.ndarray, gain: float) -> np.ndarray:
        """Give the vectors that the same cells would have if their signal were so much stronger."""
        folds = vectors / np.maximum(self.weights, 1e-30) + self.mean
        return self.transform(self.background + self.typical * gain * np.sinh(folds))

    def is_off_range(self, values: np.ndarray) -> np.ndarray:
        """Mark rows whose level or background is off, in the channels with half of the weight."""
        is_outside = (values < self.limits[0]) | (values > self.limits[1])
        return np.asarray(np.logical_or(*np.split(is_outside, 2, axis=1)) @ self.shares >= 0.5)


@dataclass(frozen=True, kw_only=True)
class Levels(PlaneFamily, stored_as="Levels"):
    """The mean of each channel, and then the background of each near the object."""

    name = "intensity"
    embedding = LevelEmbedding
    needs_surroundings = False
    is_by_channel = False
    in_cytoplasm = in_panels = True
    margin = int(GAUSSIAN_REACH * _SIGMA) + 1

    @classmethod
    def blocks(cls, settings: FeatureSettings) -> list[Self]:
        return super().blocks(settings) if settings.levels else []

    @property
    def prior_weight(self) -> float:  # type: ignore[override]
        """Count each channel's level as a block of its own."""
        return self.channels

    @property
    def width(self) -> int:
        return 2 * self.channels

    def describe(self, patch: Patch, geometry: Geometry) -> np.ndarray:
        planes = self.planes(patch)
        means = inner_moments(patch, geometry, planes).mean
        around = without_missing(geometry.around(_SIGMA, _STEP), planes)
        lowest = _lower_means(planes.values.reshape(self.channels, -1), *around)
        values = (
            np.concatenate([means, np.fmin(lowest, means)]) + np.tile(planes.offsets, 2)[:, None]
        )
        # A black cell has a level too, and a row of zeros would say that it has none.
        return np.asarray(np.where(values == 0, 1e-30, values).T)


@kernel
def _lower_means(
    planes: np.ndarray, starts: np.ndarray, places: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Average for each (plane, region) the samples below the mean of those below the mean."""
    averages = np.empty((len(planes), len(starts) - 1))
    for plane, region in np.ndindex(averages.shape):
        limit = np.inf
        for _ in range(3):
            total = 0.0
            count = 0
            for sample in range(starts[region], starts[region + 1]):
                value = planes[plane, places[sample]]
                is_counted = (value <= limit) & (weights[sample] > 0)
                total += value * is_counted
                count += is_counted
            limit = total / count if count else limit
        averages[plane, region] = limit
    return averages
