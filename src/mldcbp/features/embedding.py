"""Measurements to vectors between which Euclidean distance means a difference."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from mldcbp.core.archive import stored
from mldcbp.core.jit import kernel


@dataclass(frozen=True, eq=False)
class Embedding(ABC):
    """Turns a family's rows into vectors. It is fitted to the examples, and stored in models."""

    #: How to measure between its vectors: "plain" or "damped". See the classifier's `Metric`.
    metric: ClassVar[str] = "plain"

    @classmethod
    @abstractmethod
    def fit(cls, family: Any, values: np.ndarray, targets: np.ndarray, /) -> Self:
        """Fit to a family's rows, and their classes numbered from 0."""

    @abstractmethod
    def transform(self, values: np.ndarray, /) -> np.ndarray:
        """Turn each row into a vector."""

    def comparable(self, values: np.ndarray) -> np.ndarray:
        """Turn rows into vectors, of length 1 where only their direction means something."""
        vectors = self.transform(values)
        if self.metric == "damped":
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
        return vectors

    def is_off_range(self, values: np.ndarray) -> np.ndarray:
        """Mark the rows that seem to be from another exposure than the examples, if it counts."""
        return np.zeros(len(values), bool)

    @abstractmethod
    def shapes(self, family: Any) -> dict[str, tuple[int, ...]]:
        """List the shape that each array must have, against which a stored one is checked."""


@dataclass(frozen=True, eq=False)
class Standardised(Embedding):
    """Each measure in standard deviations from its training mean, up to three."""

    mean: np.ndarray = stored("mean")
    deviation: np.ndarray = stored("deviation")

    @classmethod
    def fit(cls, family: Any, values: np.ndarray, targets: np.ndarray) -> Self:
        mean, deviation = values.mean(axis=0), values.std(axis=0)
        return cls(mean, np.where(deviation > 1e-5 * abs(values).max(), deviation, 1))

    def transform(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((values - self.mean) / self.deviation, np.float32).clip(-3, 3)

    def shapes(self, family: Any) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(("mean", "deviation"), (family.width,))


@dataclass(frozen=True, eq=False)
class Whitened(Standardised):
    """For measures that rise and fall together: what varies within a class counts less."""

    mixing: np.ndarray = stored("mixing")

    @classmethod
    def fit(cls, family: Any, values: np.ndarray, targets: np.ndarray) -> Self:
        plain = Standardised.fit(family, values, targets)
        residuals = within_classes(plain.transform(values).astype(float), targets)
        variances, axes = np.linalg.eigh(residuals.T @ residuals / len(values))
        mixing = axes / np.sqrt(variances + variances.mean() + 1e-6)
        return cls(plain.mean, plain.deviation, mixing.astype(np.float32))

    def transform(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(super().transform(values) @ self.mixing)

    def shapes(self, family: Any) -> dict[str, tuple[int, ...]]:
        return super().shapes(family) | {"mixing": (family.width, family.width)}


@dataclass(frozen=True, eq=False)
class ScaledCounts(Embedding):
    """The paper's vectors: raw counts, as if every region had the mean training area."""

    #: The mean training count, or 0 to leave the counts as they are.
    total: float = stored("total")
    bins: np.ndarray = stored("bins")

    @classmethod
    def fit(cls, family: Any, counts: np.ndarray, targets: np.ndarray) -> Self:
        return cls.of(counts, family.descriptor.kept_bins(counts))

    @classmethod
    def of(cls, counts: np.ndarray, bins: np.ndarray | None, *, equalize: bool = True) -> Self:
        total = float(counts.sum(dtype=float)) / len(counts)
        return cls(total * equalize, np.arange(counts.shape[1]) if bins is None else bins)

    def transform(self, counts: np.ndarray) -> np.ndarray:
        scaled = scale_to_total(counts, self.total) if self.total else counts.astype(float)
        return scaled if len(self.bins) == counts.shape[1] else scaled[:, self.bins]

    def shapes(self, family: Any) -> dict[str, tuple[int, ...]]:
        return {"bins": (len(self.bins),)}


def class_balance(targets: np.ndarray) -> np.ndarray:
    """Make weights that add up to 1, and to as much for one class as for another."""
    sizes = np.bincount(targets)
    return np.asarray(1 / (sizes[targets] * np.count_nonzero(sizes)))


def class_means(vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Average the vectors of each class that occurs."""
    members = (targets[:, None] == np.unique(targets)).astype(vectors.dtype)
    return np.asarray((members / members.sum(axis=0)).T @ vectors)


def within_classes(vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Subtract from each vector the mean of its class."""
    rows = np.unique(targets, return_inverse=True)[1]
    return np.asarray(vectors - class_means(vectors, targets)[rows])


def scale_to_total(counts: np.ndarray, total: float) -> np.ndarray:
    sums = counts.sum(axis=1, keepdims=True, dtype=float)
    return np.asarray(counts * (total / np.where(sums, sums, 1)))


# A histogram of this many independent codes is believed as much as the training mean.
_PRIOR_CODES = 300
# Each scale takes this much of the two beside it, so that a texture may vary in size.
BLEND = 0.3
# Coarse scales have fewer independent codes; their worth falls with this power of the step.
_COARSE_DISCOUNT = 0.5


@dataclass(frozen=True, eq=False)
class HellingerEmbedding(Embedding):
    """How the root of each histogram departs from the training mean.

    A sparse histogram is first drawn towards that mean. Its root is then linear in its counts,
    so a small region points the same way as a large one of its texture, and a scale that does
    not fit into a region says nothing.
    """

    metric = "damped"

    #: (scales, parts, bins) the mean share of each bin.
    mean: np.ndarray = stored("mean")
    #: (scales, parts) what makes each scale and kind of histogram count alike.
    weights: np.ndarray = stored("weights")
    #: (scales,) the weight of the mean, in counts.
    priors: np.ndarray = stored("priors")
    blend: float = stored("blend")

    @classmethod
    def fit(cls, family: Any, counts: np.ndarray, targets: np.ndarray) -> Self:
        parts = counts.reshape(-1, *family.layout)
        priors = prior_counts(family.scales)
        totals = parts[:, :, 0].sum(axis=2)
        balance = class_balance(targets)
        belief = balance @ (totals / (totals + priors))
        used = max(1, np.count_nonzero(belief))
        share = (balance[:, None] / (totals + priors))[:, :used].astype(np.float32)
        mean = np.einsum("ns,nspb->spb", share, parts[:, :used])
        mean /= mean.sum(axis=2, keepdims=True)

        unweighted = cls(mean, np.ones(mean.shape[:2], np.float32), priors[:used], 0.0)
        roots = unweighted.transform(counts).reshape(-1, *mean.shape)
        spread = np.tensordot(balance, np.einsum("nspb,nspb->nsp", roots, roots), 1)
        return cls(mean, part_weights(family, belief[:used], spread), priors[:used], BLEND)

    def shapes(self, family: Any) -> dict[str, tuple[int, ...]]:
        scales, parts, bins = family.layout
        scales = min(scales, len(self.priors))
        return {"mean": (scales, parts, bins), "weights": (scales, parts), "priors": (scales,)}

    def transform(self, counts: np.ndarray) -> np.ndarray:
        vectors = np.empty((len(counts), *self.mean.shape), np.float32)
        parts = np.ascontiguousarray(counts, np.float32).reshape(
            len(counts), -1, *self.mean.shape[1:]
        )
        _root_departures(
            parts, self.mean, self.weights, self.priors, np.float32(self.blend), vectors
        )
        return vectors.reshape(len(counts), -1)


def prior_counts(scales: tuple[int, ...]) -> np.ndarray:
    return _PRIOR_CODES * np.array(scales, np.float32)  # smoothed codes repeat


def part_weights(family: Any, belief: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Weigh histograms by each scale's mean belief and their roots' (scales, parts) variance."""
    worth = belief**2 / np.power(family.scales[: len(belief)], _COARSE_DISCOUNT)
    kinds = np.array(family.kinds)
    spread = spread @ (kinds[:, None] == kinds)  # the channels of a kind share one weight
    return np.asarray(np.sqrt(worth[:, None] / np.maximum(spread, 1e-6)), np.float32)


@kernel
def _root_departures(
    counts: np.ndarray,
    mean: np.ndarray,
    weights: np.ndarray,
    priors: np.ndarray,
    blend: float,
    out: np.ndarray,
) -> None:
    root, departures = np.sqrt(mean), np.empty_like(mean)
    scales, parts, bins = mean.shape
    for row in range(len(counts)):
        for scale in range(scales):
            prior = priors[scale]
            per_count = np.float32(1 / (counts[row, scale, 0].sum() + prior))
            for part in range(parts):
                weight = weights[scale, part]
                for code in range(bins):
                    pooled = counts[row, scale, part, code] + prior * mean[scale, part, code]
                    departure = np.sqrt(pooled * per_count) - root[scale, part, code]
                    departures[scale, part, code] = weight * departure
        for scale in range(scales):
            finer = departures[max(scale - 1, 0)]
            coarser = departures[min(scale + 1, scales - 1)]
            for part in range(parts):
                for code in range(bins):
                    beside = finer[part, code] + coarser[part, code]
                    out[row, scale, part, code] = departures[scale, part, code] + blend * beside
