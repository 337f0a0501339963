"""Counts to vectors between which Euclidean distance means a difference of texture."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.features.embedding import Embedding, class_balance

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
    mean: np.ndarray
    #: (scales, parts) what makes each scale and kind of histogram count alike.
    weights: np.ndarray
    #: (scales,) the weight of the mean, in counts.
    priors: np.ndarray
    blend: float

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
    """From each scale's mean belief, and the (scales, parts) variance of the histograms' roots."""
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
