"""Measurements to vectors between which Euclidean distance means a difference."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Embedding(ABC):
    """Learnt from the training examples. Its fields, arrays and numbers, are what is stored."""

    #: How to measure between its vectors: "plain" or "damped". See `classifier/metric.py`.
    metric: ClassVar[str] = "plain"

    @classmethod
    @abstractmethod
    def fit(cls, family: Any, values: np.ndarray, targets: np.ndarray, /) -> Self:
        """From a family's rows, and their classes numbered from 0."""

    @abstractmethod
    def transform(self, values: np.ndarray, /) -> np.ndarray:
        """A vector for each row."""

    def comparable(self, values: np.ndarray) -> np.ndarray:
        """The vectors, of length 1 where only their direction means something."""
        vectors = self.transform(values)
        if self.metric == "damped":
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
        return vectors

    def is_off_range(self, values: np.ndarray) -> np.ndarray:
        """Which rows seem to be from another exposure than the examples, where that matters."""
        return np.zeros(len(values), bool)

    @abstractmethod
    def shapes(self, family: Any) -> dict[str, tuple[int, ...]]:
        """The shape that each array must have, against which a stored one is checked."""


@dataclass(frozen=True, eq=False)
class Standardised(Embedding):
    """Each measure in standard deviations from its training mean, up to three."""

    mean: np.ndarray
    deviation: np.ndarray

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

    mixing: np.ndarray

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
    total: float
    bins: np.ndarray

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
    """Weights that add up to 1, and to as much for one class as for another."""
    sizes = np.bincount(targets)
    return np.asarray(1 / (sizes[targets] * np.count_nonzero(sizes)))


def class_means(vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """A row for each class that occurs."""
    members = (targets[:, None] == np.unique(targets)).astype(vectors.dtype)
    return np.asarray((members / members.sum(axis=0)).T @ vectors)


def within_classes(vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each vector less the mean of its class."""
    rows = np.unique(targets, return_inverse=True)[1]
    return np.asarray(vectors - class_means(vectors, targets)[rows])


def scale_to_total(counts: np.ndarray, total: float) -> np.ndarray:
    sums = counts.sum(axis=1, keepdims=True, dtype=float)
    return np.asarray(counts * (total / np.where(sums, sums, 1)))
