"""Blocks of features to classes: a weighted sum of RBF kernels, and an SVM."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mldcbp.classifier.gamma import choose_gamma
from mldcbp.classifier.metric import Metric
from mldcbp.classifier.svm import PairwiseSVM, probabilities, vote
from mldcbp.core.parallel import one_blas_thread, run_jobs
from mldcbp.features.embedding import Embedding
from mldcbp.features.family import has_features

# Every block counts this much before it has shown any worth.
_LEAST_WEIGHT = 0.1
# A mean over blocks varies less than one block does, so a smaller excess is as telling.
_STEADIER_GAPS = 4 / 3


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
    """How alike samples are, by one block of features."""

    embedding: Embedding
    metric: Metric
    #: (examples,) which of them it says something of. The metric holds only those.
    known: np.ndarray
    #: (examples,) their kernel with the average sample, which is taken off. So a block that says
    #: nothing of a sample, and adds nothing to its kernel, favours no class.
    baseline: np.ndarray
    weight: float = 1.0
    #: The mean squared distance between training examples: for the kernel, and unaltered.
    scales: tuple[float, float] = (1.0, 1.0)

    def kernel(self, distances: np.ndarray, gamma: float, targets: np.ndarray) -> np.ndarray:
        """With every training example. One that it does not know is the average of the others."""
        kernel = np.exp(distances * (-gamma / self.scales[0]))
        if not self.known.all():
            average = kernel @ _balance(targets[self.known]).astype(kernel.dtype)
            columns = np.where(self.known, np.cumsum(self.known) - 1, -1)
            kernel = np.column_stack([kernel, average])[:, columns]
        kernel -= self.baseline.astype(kernel.dtype)
        return np.asarray(kernel)


@dataclass(frozen=True, eq=False)
class Head:
    """Everything that is learnt from features and their classes, which are numbered from 0."""

    blocks: tuple[Block, ...]
    gamma: float
    svm: PairwiseSVM
    #: For samples of which only the first block says anything, such as rectangles and images.
    lone_svm: PairwiseSVM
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
        count, alone = len(targets), len(features) == 1
        blocks: list[Block] = []
        kernel = np.zeros((count, count))
        gaps, weights = np.zeros((2, count))
        for embedding, values in zip(embeddings, features, strict=True):
            known = has_features(values) | alone
            kind = embedding.metric if blocks else settings.reduction or embedding.metric
            metric = Metric.fit(embedding.transform(values[known]), targets[known], kind)
            block = Block(embedding, metric, known, np.zeros(count))
            distances, plain = metric.measure()
            if not alone:
                block = _weighted(block, distances, plain, targets)
            if not blocks:
                total, width = float(values.sum(dtype=float)), metric.vectors.shape[1]
                gamma = choose_gamma(settings.gamma, distances / block.scales[0], width, total)
            own = block.kernel(distances.astype(float), gamma, targets)
            if not alone:
                balance = _balance(targets[known])
                block = replace(block, baseline=balance @ own)
                own -= block.baseline
                own -= (own[:, known] @ balance)[:, None]
            if not blocks:
                lone_svm = _fit_svm(own[:, known], targets, known, settings)
            kernel[known] += block.weight * own
            gaps[known] += block.weight * np.partition(plain, 1)[:, 1] / block.scales[1]
            weights[known] += block.weight
            blocks.append(block)
        kernel /= sum(block.weight for block in blocks)
        svm = lone_svm if alone else _fit_svm(kernel, targets, np.ones(count, bool), settings)
        # Well beyond the gap at which nearly every training example has a neighbour.
        threshold = 2 * float(np.quantile(gaps / weights, 0.95))
        return cls(tuple(blocks), gamma, svm, lone_svm, threshold, settings.votes)

    def predict(self, features: Sequence[np.ndarray]) -> Prediction:
        """Classify a bounded number of rows at a time."""
        widths = (block.metric.vectors.shape[1] for block in self.blocks)
        step = max(1, 2**21 // max(*widths, len(self.svm.targets), len(self.svm.intercepts) ** 2))
        starts = range(0, max(len(features[0]), 1), step)
        jobs = (([values[at : at + step] for values in features],) for at in starts)
        with one_blas_thread() if len(starts) > 1 else nullcontext():
            parts = list(run_jobs(self._predict, jobs, len(starts)))
        return Prediction(*map(np.concatenate, zip(*parts, strict=True)))

    def decisions(self, features: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The SVM's pairwise decisions, and how far each sample is from the nearest example.

        Both are weighted means over the blocks that say something of the sample.
        """
        count, dtype = len(features[0]), self.blocks[0].metric.vectors.dtype
        kernel = np.zeros((count, len(self.svm.targets)), dtype)
        gaps, weights = np.zeros((2, count), dtype)
        measured = np.array([has_features(values) | (len(features) == 1) for values in features])
        for block, values, known in zip(self.blocks, features, measured, strict=True):
            if known.any():
                rows: Any = slice(None) if known.all() else known
                distances, plain = block.metric.measure(block.embedding.transform(values[rows]))
                kernel[rows] += block.weight * block.kernel(distances, self.gamma, self.svm.targets)
                gaps[rows] += block.weight * plain.min(axis=1) / block.scales[1]
                weights[rows] += block.weight
        weights[weights == 0] = 1
        kernel /= weights[:, None]
        lone = np.asarray(~measured[1:].any(axis=0))
        decisions = (self.lone_svm if lone.all() else self.svm).decisions(kernel)
        if lone.any() and not lone.all():
            decisions[lone] = self.lone_svm.decisions(kernel[lone])
        return decisions, gaps / weights * np.where(lone, 1, _STEADIER_GAPS)

    def pruned(self) -> "Head":
        """For rows of the first block alone: the same decisions from its support vectors, but no
        sense of the unfamiliar."""
        block, svm = self.blocks[0], self.lone_svm
        kept = np.asarray(svm.weights.any(axis=1))
        svm = replace(svm, targets=svm.targets[kept], weights=svm.weights[kept])
        metric = block.metric.take(kept[block.known])
        block = replace(block, known=kept[kept], baseline=block.baseline[kept], metric=metric)
        return replace(self, blocks=(block,), svm=svm, lone_svm=svm, novelty_threshold=np.inf)

    def _predict(self, features: Sequence[np.ndarray]) -> Prediction:
        decisions, gaps = self.decisions(features)
        measured: Any = np.any([has_features(values) for values in features], axis=0)
        shares = probabilities(decisions) * measured[:, None]
        winners = vote(decisions) if self.votes else shares.argmax(axis=1)
        return Prediction(winners, shares, measured & (gaps > self.novelty_threshold))


def _fit_svm(
    kernel: np.ndarray, targets: np.ndarray, known: np.ndarray, settings: HeadSettings
) -> PairwiseSVM:
    """From the kernel between the known examples. The others get no weight."""
    svm = PairwiseSVM.fit(kernel, targets[known], settings.penalty)
    svm = svm if settings.votes else svm.balanced(kernel)
    weights = np.zeros((len(targets), svm.weights.shape[1]))
    weights[known] = svm.weights
    return replace(svm, targets=targets, weights=weights)


def _weighted(block: Block, distances: np.ndarray, plain: np.ndarray, targets: np.ndarray) -> Block:
    """A block weighs as much as its being near goes with being of one class."""
    targets = targets[block.known]
    pairs = np.tri(len(targets), k=-1, dtype=bool)
    apart, same = distances[pairs], (targets[:, None] == targets)[pairs]
    mean, deviation, share = float(apart.mean()), float(apart.std()), float(same.mean())
    correlation = 0.0
    if min(mean, deviation) > 1e-6 and share:  # less is rounding error
        correlation = (mean - float(apart[same].mean())) / deviation * (share / (1 - share)) ** 0.5
    weight = (max(correlation, 0) + _LEAST_WEIGHT) * float(block.known.mean())
    scale, plain_scale = (m if m > 1e-6 else 1.0 for m in (mean, float(plain[pairs].mean())))
    return replace(block, weight=weight, scales=(scale, plain_scale))


def _balance(targets: np.ndarray) -> np.ndarray:
    """Weights that add up to 1, and to as much for one class as for another."""
    sizes = np.bincount(targets)
    return np.asarray(1 / (sizes[targets] * np.count_nonzero(sizes)))
