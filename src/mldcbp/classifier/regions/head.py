"""Blocks of features to classes: a weighted sum of RBF kernels, and an SVM."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mldcbp.classifier.regions.metric import Metric, choose_gamma, mean_over_pairs
from mldcbp.classifier.regions.svm import PairwiseSVM, contests, probabilities, soft_margin, vote
from mldcbp.core.archive import stored
from mldcbp.core.parallel import one_blas_thread, run_jobs
from mldcbp.features.embedding import Embedding
from mldcbp.features.family import has_features

# A mean over blocks varies less than one block does, so a smaller excess is as telling.
_STEADIER_GAPS = 4 / 3
# A block that measures only one of two classes speaks for it, but only where no other can.
_LAST_RESORT = 1e-7


@dataclass(frozen=True)
class HeadSettings:
    #: A rule of `choose_gamma`.
    gamma: str = "distances"
    reduction: str | None = None
    #: With one, it is libsvm's SVM, and its votes are counted. Without, it has a soft margin.
    penalty: float | None = None


class Prediction(NamedTuple):
    """Arrays with a row per sample. A sample that no block measures has probabilities of 0."""

    winners: np.ndarray
    #: (samples, classes)
    probabilities: np.ndarray
    #: Its distance from the nearest example, which is 1 where it becomes unfamiliar.
    strangeness: np.ndarray
    #: Whether a level that the model relies on is far from those of the examples.
    off_range: np.ndarray

    @classmethod
    def of(cls, probabilities: np.ndarray) -> "Prediction":
        """Make a prediction in which no sample is marked."""
        zeros = np.zeros(len(probabilities))
        return cls(probabilities.argmax(axis=1), probabilities, zeros, zeros > 0)

    @classmethod
    def concatenate(cls, parts: Iterable["Prediction"]) -> "Prediction":
        """Join the predictions for several batches of samples."""
        columns = zip(*parts, strict=True)
        return cls(*map(np.concatenate, columns))

    def take(self, samples: Any) -> "Prediction":
        """Select some samples, by their numbers or by a slice."""
        return Prediction(*(column[samples] for column in self))

    @property
    def unfamiliar(self) -> np.ndarray:
        return self.strangeness > 1

    @property
    def confidence(self) -> np.ndarray:
        return np.asarray(self.probabilities[np.arange(len(self.winners)), self.winners])


@dataclass(frozen=True, eq=False)
class Block:
    """What one block of features says for each class against each other."""

    embedding: Embedding
    #: It holds the examples of which the block measures something.
    metric: Metric
    #: The mean squared distance between those examples: for the kernel, and unaltered.
    scales: tuple[float, float]
    svm: PairwiseSVM
    #: (classes, classes) its share in the decision between each two.
    weights: np.ndarray

    @property
    def weight(self) -> float:
        """Give the block's mean share over the pairs of classes."""
        return mean_over_pairs(self.weights)


@dataclass(frozen=True, eq=False)
class Head:
    """Everything that is learnt from features and their classes, which are numbered from 0."""

    blocks: tuple[Block, ...]
    #: (classes, classes) added to the weighted mean of the blocks' decisions.
    intercepts: np.ndarray
    #: For samples of which only the first block says anything, such as rectangles and images.
    texture_only_svm: PairwiseSVM
    gamma: float = stored("gamma")
    #: The squared distance from every training example beyond which a sample is unfamiliar.
    novelty_threshold: float = stored("novelty_threshold")
    votes: bool = stored("votes")

    @classmethod
    def fit(
        cls,
        embeddings: Sequence[Embedding],
        features: Sequence[np.ndarray],
        targets: np.ndarray,
        settings: HeadSettings,
        weights: np.ndarray | None = None,
    ) -> "Head":
        """Fit to examples in the order of their classes. Several blocks need `pair_weights`."""
        classes = targets.max() + 1
        alone = len(features) == 1
        known = np.array([has_features(values) | alone for values in features])
        kinds = [embedding.metric for embedding in embeddings]
        kinds[0] = settings.reduction or kinds[0]
        jobs = (
            (embeddings[n], features[n][rows], targets[rows], kinds[n], not alone)
            for n, rows in enumerate(known)
        )
        kernels = np.zeros((len(features), len(targets), len(targets)), float if alone else "f4")
        gaps = np.zeros(known.shape)
        fitted = []
        metrics = run_jobs(_fit_metric, jobs, len(features))
        for number, (metric, scales, distances, nearest) in enumerate(metrics):
            if not number:
                total = float(abs(features[0]).sum(dtype=float))  # short rows are signed
                width = metric.vectors.shape[1]
                gamma = choose_gamma(settings.gamma, distances / scales[0], width, total)
            rows = known[number]
            pairs: Any = ... if rows.all() else np.ix_(rows, rows)
            kernels[number][pairs] = _kernel(distances.astype(kernels.dtype), gamma, scales)
            gaps[number, rows] = nearest / scales[1]
            fitted.append((embeddings[number], metric, scales))

        texture_only_svm = _fit_texture_only_svm(kernels[0], known[0], targets, settings)
        svms = [texture_only_svm]
        intercepts = np.zeros((classes, classes))
        if weights is None:
            weights = np.ones((1, classes, classes))
        else:
            weights = weights / np.maximum(weights.sum(axis=0), 1e-30)
            svms, intercepts = fit_pairs(kernels, known, weights, targets)
        least = 0 if alone else _LAST_RESORT
        blocks = tuple(
            Block(*parts, svm.with_absent_classes_losing(), shares + least)
            for parts, svm, shares in zip(fitted, svms, weights, strict=True)
        )
        shares = known * [[block.weight] for block in blocks]
        # Well beyond the gap at which nearly every training example has a neighbour.
        threshold = 2 * float(np.quantile((shares * gaps).sum(axis=0) / shares.sum(axis=0), 0.95))
        return cls(
            blocks, intercepts, texture_only_svm, gamma, threshold, settings.penalty is not None
        )

    def predict(self, features: Sequence[np.ndarray]) -> Prediction:
        """Classify a bounded number of rows at a time."""
        longest = max(max(block.metric.vectors.shape) for block in self.blocks)
        step = max(1, 2**20 // max(longest, self.intercepts.size))
        starts = range(0, max(len(features[0]), 1), step)
        jobs = (([values[at : at + step] for values in features],) for at in starts)
        with one_blas_thread() if len(starts) > 1 else nullcontext():
            parts = list(run_jobs(self._predict, jobs, len(starts)))
        return Prediction.concatenate(parts)

    def decisions(self, features: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Compute the SVM's pairwise decisions, and each sample's distance to the nearest example.

        Both are weighted means over the blocks that say something of the sample.
        """
        count = len(features[0])
        dtype = self.blocks[0].metric.vectors.dtype
        measured = np.array([has_features(values) | (len(features) == 1) for values in features])
        has_only_texture = measured[0] & ~measured[1:].any(axis=0)
        decisions, weights = np.zeros((2, count, *self.intercepts.shape), dtype)
        texture_decisions: Any = 0
        gaps = np.zeros(measured.shape, dtype)
        for number, (block, known) in enumerate(zip(self.blocks, measured, strict=True)):
            if not known.any():
                continue
            rows: Any = slice(None) if known.all() else known
            vectors = block.embedding.transform(features[number][rows])
            distances, plain = block.metric.measure(vectors)
            gaps[number, rows] = plain.min(axis=1) / block.scales[1]
            kernel = _kernel(distances, self.gamma, block.scales)
            if not number:
                texture_decisions = self.texture_only_svm.decisions(kernel[has_only_texture[rows]])
            if not has_only_texture.all():
                decisions[rows] += block.weights.astype(dtype) * block.svm.decisions(kernel)
                weights[rows] += block.weights.astype(dtype)
        decisions /= np.where(weights, weights, 1)
        decisions += self.intercepts.astype(dtype)
        decisions[has_only_texture] = texture_decisions
        shares = measured * [[block.weight] for block in self.blocks]
        mean_gaps = (shares * gaps).sum(axis=0) / np.maximum(shares.sum(axis=0), 1e-30)
        return decisions, mean_gaps * np.where(has_only_texture, 1, _STEADIER_GAPS)

    def pruned(self) -> "Head":
        """Keep only the support vectors, for speed.

        Rows of the first block alone get the same decisions, but none counts as unfamiliar.
        """
        block = self.blocks[0]
        svm = self.texture_only_svm
        kept = np.asarray(svm.weights.any(axis=1) | ~svm.weights.any())
        svm = replace(svm, targets=svm.targets[kept], weights=svm.weights[kept])
        metric = replace(block.metric, vectors=block.metric.vectors[kept])
        block = replace(block, metric=metric, svm=svm)
        return replace(self, blocks=(block,), texture_only_svm=svm, novelty_threshold=np.inf)

    def _predict(self, features: Sequence[np.ndarray]) -> Prediction:
        decisions, gaps = self.decisions(features)
        measured: Any = np.any([has_features(values) for values in features], axis=0)
        shares = probabilities(decisions) * measured[:, None]
        winners = vote(decisions) if self.votes else shares.argmax(axis=1)
        strangeness = measured * gaps / max(self.novelty_threshold, 1e-9)
        blocks = zip(self.blocks, features, strict=True)
        off_range = [block.embedding.is_off_range(v) & has_features(v) for block, v in blocks]
        return Prediction(winners, shares, strangeness, np.any(off_range, axis=0))


def _fit_metric(
    embedding: Embedding, values: np.ndarray, targets: np.ndarray, kind: str, is_scaled: bool
) -> tuple[Metric, tuple[float, float], np.ndarray, np.ndarray]:
    """Fit a block's metric. Also return its scales, all distances, and each one's nearest."""
    metric = Metric.fit(embedding.transform(values), targets, kind)
    distances, plain = metric.measure()
    means = (mean_over_pairs(distances), mean_over_pairs(plain)) if is_scaled else (1, 1)
    scale, plain_scale = (mean if mean > 1e-6 else 1.0 for mean in means)  # less is rounding error
    nearest = np.min(plain, axis=1, where=~np.eye(len(plain), dtype=bool), initial=plain.max())
    return metric, (scale, plain_scale), distances, nearest


def _kernel(distances: np.ndarray, gamma: float, scales: tuple[float, float]) -> np.ndarray:
    """Turn squared distances into RBF kernel values, in place."""
    distances *= -gamma / scales[0]
    return np.exp(distances, out=distances)


def _fit_texture_only_svm(
    kernel: np.ndarray, known: np.ndarray, targets: np.ndarray, settings: HeadSettings
) -> PairwiseSVM:
    """Fit an SVM to the examples that the first block measures, which may lack some classes."""
    classes = targets.max() + 1
    present, numbers = np.unique(targets[known], return_inverse=True)
    weights = np.zeros((len(numbers), classes))
    intercepts = np.zeros((classes, classes))
    if len(present) > 1:
        kernel = kernel if known.all() else kernel[np.ix_(known, known)]
        if settings.penalty is None:
            svm = PairwiseSVM.fit_softly(kernel, numbers)
        else:
            svm = PairwiseSVM.fit(kernel, numbers, settings.penalty)
        weights[:, present] = svm.weights
        intercepts[np.ix_(present, present)] = svm.intercepts
    return PairwiseSVM(targets[known], weights, intercepts).with_absent_classes_losing()


def fit_pairs(
    kernels: np.ndarray, known: np.ndarray, weights: np.ndarray, targets: np.ndarray
) -> tuple[list[PairwiseSVM], np.ndarray]:
    """Fit each block's part of the decisions, and the intercepts for their weighted mean.

    Parameters
    ----------
    kernels : (blocks, examples, examples) array
        0 for an example of which the block measures nothing.
    known : (blocks, examples) array of bool
    weights : (blocks, classes, classes) array
        They add up to 1 for each two classes.
    targets : (examples,) array
        In rising order.
    """
    classes = weights.shape[1]
    spans = [slice(*ends) for ends in pairwise(np.searchsorted(targets, np.arange(classes + 1)))]
    members = known[:, :, None] * np.eye(classes, dtype=np.float32)[targets]
    members /= np.maximum(members.sum(axis=1, keepdims=True), 1)
    to_classes = kernels @ members

    duals = np.zeros(members.shape)
    offsets = np.zeros(weights.shape)
    intercepts = np.zeros((classes, classes))
    for first, second, rows, signs in contests(targets):
        pair = [first, second]
        # Kernels are centred midway between the two classes. An example that a block does not
        # measure then lies there, and so favours neither.
        middle = members[:, rows[:, None], pair].mean(axis=2)
        to_middle = to_classes[:, rows[:, None], pair].mean(axis=2)
        middle_length = np.sum(middle * to_middle, axis=1)
        factors = weights[:, first, second].astype(np.float32)
        kernel = np.block(
            [
                [np.einsum("b,bij->ij", factors, kernels[:, spans[a], spans[b]]) for b in pair]
                for a in pair
            ]
        )
        is_known = known[:, rows].astype(np.float32)
        shift = (to_middle - middle_length[:, None] / 2 * is_known).T * factors @ is_known
        kernel -= shift + shift.T

        pair_duals, intercepts[first, second] = soft_margin(kernel, signs)
        pair_duals = is_known * pair_duals
        pair_duals -= middle * pair_duals.sum(axis=1, keepdims=True)
        duals[:, rows, np.where(signs > 0, second, first)] = pair_duals * signs
        offsets[:, first, second] = -np.sum(pair_duals * to_middle, axis=1)
    parts = [
        PairwiseSVM(targets[rows], block_duals[rows], block_offsets - block_offsets.T)
        for rows, block_duals, block_offsets in zip(known, duals, offsets, strict=True)
    ]
    return parts, intercepts - intercepts.T
