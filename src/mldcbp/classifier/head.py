"""Blocks of features to classes: embeddings, weighted distances, an RBF kernel and an SVM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mldcbp.classifier.gamma import choose_gamma
from mldcbp.classifier.metric import Metric
from mldcbp.classifier.svm import PairwiseSVM, probabilities, vote
from mldcbp.features.embedding import Embedding
from mldcbp.features.family import says_something

# Every block counts this much before it has shown any worth.
_LEAST_WEIGHT = 0.1


@dataclass(frozen=True)
class HeadSettings:
    penalty: float = 100.0
    #: A rule of `gamma.RULES`.
    gamma: str = "distances"
    reduction: str | None = None
    #: Count the pairwise votes as libsvm does. If not, move the boundaries between classes of
    #: unequal size, and take the most probable class.
    votes: bool = False


class Prediction(NamedTuple):
    """For each sample. One of which no block says anything has probabilities of 0."""

    winners: np.ndarray
    #: (samples, classes)
    probabilities: np.ndarray
    unfamiliar: np.ndarray

    @property
    def confidence(self) -> np.ndarray:
        return np.asarray(self.probabilities[np.arange(len(self.winners)), self.winners])


@dataclass(frozen=True, eq=False)
class Block:
    """How far apart samples are, by one block of features."""

    embedding: Embedding
    metric: Metric
    #: Which training examples it says something of. The metric holds only those.
    known: np.ndarray
    weight: float = 1.0
    #: The mean squared distance between training examples: for the kernel, and unaltered.
    scales: tuple[float, float] = (1.0, 1.0)


@dataclass(frozen=True, eq=False)
class Head:
    """Everything that is learnt from features and their classes, which are numbered from 0."""

    blocks: tuple[Block, ...]
    gamma: float
    svm: PairwiseSVM
    #: The squared distance from every training example beyond which a sample is unfamiliar.
    novelty_threshold: float
    votes: bool

    @classmethod
    def fit(
        cls,
        embeddings: Sequence[Embedding],
        features: Sequence[np.ndarray],
        targets: np.ndarray,
        settings: HeadSettings,
    ) -> "Head":
        blocks, parts = [], []
        for embedding, values in zip(embeddings, features, strict=True):
            known = says_something(values) | (len(features) == 1)
            vectors = embedding.transform(values[known])
            metric = Metric.fit(vectors, targets[known], settings.reduction or embedding.metric)
            block, apart = Block(embedding, metric, known), metric.measure()
            blocks.append(_weighted(block, *apart, targets[known]) if features[1:] else block)
            parts.append((known, *apart))
        distances, plain = _combined(blocks, parts)
        width = sum(block.metric.vectors.shape[1] for block in blocks)
        total = sum(float(values.sum(dtype=float)) for values in features)
        gamma = choose_gamma(settings.gamma, distances, width, total)
        kernel = np.exp(-gamma * distances.astype(float))
        svm = PairwiseSVM.fit(kernel, targets, settings.penalty)
        svm = svm if settings.votes else svm.balanced(kernel)
        return cls(tuple(blocks), gamma, svm, _novelty_threshold(plain), settings.votes)

    def predict(self, features: Sequence[np.ndarray]) -> Prediction:
        """Classify a bounded number of rows at a time."""
        widths = (block.metric.vectors.shape[1] for block in self.blocks)
        step = max(1, 2**21 // max(*widths, len(self.svm.targets), len(self.svm.intercepts) ** 2))
        starts = range(0, max(len(features[0]), 1), step)
        parts = [self._predict([values[at : at + step] for values in features]) for at in starts]
        return Prediction(*map(np.concatenate, zip(*parts, strict=True)))

    def decisions(self, features: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The SVM's pairwise decisions, and the unaltered distances to the training examples."""
        parts = []
        for block, values in zip(self.blocks, features, strict=True):
            known = says_something(values) | (len(features) == 1)
            vectors = block.metric.vectors[:0]
            if known.any():
                vectors = block.embedding.transform(values if known.all() else values[known])
            parts.append((known, *block.metric.measure(vectors)))
        distances, plain = _combined(self.blocks, parts)
        return self.svm.decisions(np.exp(-self.gamma * distances)), plain

    def pruned(self, blocks: Sequence[int]) -> "Head":
        """For rows of which only some blocks say anything: the same decisions from the support
        vectors alone, but no sense of the unfamiliar."""
        kept = self.svm.weights.any(axis=1)
        svm = replace(self.svm, targets=self.svm.targets[kept], weights=self.svm.weights[kept])
        few = [
            replace(b, known=b.known[kept], metric=b.metric.take(kept[b.known]))
            for b in (self.blocks[number] for number in blocks)
        ]
        return replace(self, blocks=tuple(few), svm=svm, novelty_threshold=np.inf)

    def _predict(self, features: Sequence[np.ndarray]) -> Prediction:
        decisions, plain = self.decisions(features)
        measured: Any = np.any([says_something(values) for values in features], axis=0)
        shares = probabilities(decisions) * measured[:, None]
        winners = vote(decisions) if self.votes else shares.argmax(axis=1)
        return Prediction(winners, shares, measured & (plain.min(axis=1) > self.novelty_threshold))


def _weighted(block: Block, distances: np.ndarray, plain: np.ndarray, targets: np.ndarray) -> Block:
    """A block weighs as much as its being near goes with being of one class."""
    pairs = np.triu_indices(len(targets), 1)
    apart, same = distances[pairs], targets[pairs[0]] == targets[pairs[1]]
    varies = apart.std() > 1e-6 * apart.mean() and same.any()
    correlation = float(np.corrcoef(-apart, same)[0, 1]) if varies else 0.0
    scales = float(apart.mean()) or 1.0, float(plain[pairs].mean()) or 1.0
    return replace(block, weight=max(correlation, 0) + _LEAST_WEIGHT, scales=scales)


def _combined(
    blocks: Sequence[Block], parts: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean over the blocks that say something of both samples of a pair."""
    if len(blocks) == 1 and blocks[0].known.all():
        (_, distances, plain), (scale, plain_scale) = parts[0], blocks[0].scales
        return distances / scale, plain / plain_scale
    # A pair with no block in common is as far apart as the average one.
    sums = np.full((3, len(parts[0][0]), len(blocks[0].known)), 1e-6, np.float32)
    for block, (known, distances, plain) in zip(blocks, parts, strict=True):
        pairs: Any = ... if known.all() and block.known.all() else np.ix_(known, block.known)
        terms = distances / block.scales[0], plain / block.scales[1], 1
        for total, term in zip(sums, terms, strict=True):
            total[pairs] += block.weight * term
    return sums[0] / sums[2], sums[1] / sums[2]


def _novelty_threshold(distances: np.ndarray) -> float:
    """Well beyond the gap at which nearly every training example has a neighbour."""
    gaps = np.partition(distances, 1, axis=1)[:, 1]
    return 2 * float(np.quantile(gaps, 0.95))
