"""Scores from examples that the model under test has not seen."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from mldcbp.classifier.decider import PAPER_PENALTY, Decider
from mldcbp.classifier.embedding import scale_to_total
from mldcbp.classifier.examples import Examples, check_classes
from mldcbp.classifier.gamma import choose_gamma
from mldcbp.classifier.svm import PairwiseSVM, probabilities, vote
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.parallel import Progress, one_blas_thread, run_jobs
from mldcbp.evaluation.report import Report
from mldcbp.evaluation.splits import Split, Splits, choose_splits, cross_validation
from mldcbp.features.recipe import CodeCounts, Recipe

#: From the rows to learn from, their classes numbered from 0, and the rows to test on, to the
#: class and the confidence of each test row.
Learner = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def evaluate(
    model: TextureClassifier,
    images: Sequence[Any],
    classes: Any,
    *,
    splits: int = 100,
    train_size: float = 0.5,
    per_class: int | None = None,
    groups: Any = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Report:
    """Score a model's settings on random stratified splits; by default, the paper's protocol.

    `train_size` is a share or a number of images; `per_class` is a number from every class.
    With `groups`, each group is held out whole instead. Images are measured once, everything
    else is learnt inside each training set, and `model` is left as it was.
    """
    classes = check_classes(classes, len(images))
    chosen = choose_splits(
        classes, splits=splits, train_size=train_size, per_class=per_class, groups=groups, seed=seed
    )
    return score(model, model.measure(images, classes, progress=progress), chosen, progress)


def cross_validate(
    model: TextureClassifier,
    examples: Examples,
    unit: str = "image",
    progress: Progress | None = None,
) -> Report:
    """Score a training set. Raises TooLittleData, with the reason, if it has no honest score."""
    # Windows along one stroke overlap, so any score that divided a stroke would be 100%.
    strokes = examples.window is not None
    folds = cross_validation(
        examples.classes, examples.groups, "stroke" if strokes else unit, divisible=not strokes
    )
    report = score(model, examples, folds, progress)
    # The folds differ in size, and together they test each example once: they are one split.
    return replace(report, predictions=report.predictions.assign(split=0))


def score(
    model: TextureClassifier, examples: Examples, splits: Splits, progress: Progress | None = None
) -> Report:
    learner = make_learner(examples.intake.recipe, examples.counts, model.gamma, model.reduction)
    control = make_pipeline(StandardScaler(), SVC(C=100))

    def test(number: int, split: Split) -> pd.DataFrame:
        train, held_out = split
        names, targets = np.unique(examples.classes[train], return_inverse=True)
        winners, confidence = learner(train, targets, held_out)
        by_brightness = clone(control).fit(examples.brightness[train], targets)
        return pd.DataFrame(
            {
                "split": number,
                "example": held_out,
                "actual": examples.classes[held_out],
                "predicted": names[winners],
                "confidence": confidence,
                "control": names[by_brightness.predict(examples.brightness[held_out])],
            }
        )

    with one_blas_thread():
        tables = list(run_jobs(test, enumerate(splits.pairs), len(splits.pairs), progress))
    return Report(
        np.unique(examples.classes), pd.concat(tables, ignore_index=True), splits.protocol
    )


def make_learner(
    recipe: Recipe, counts: np.ndarray, rule: str | None = None, reduction: str | None = None
) -> Learner:
    """Learns what `Decider` learns, from distances taken once where no split can change them."""
    if (
        isinstance(recipe, CodeCounts)
        and not reduction
        and recipe.descriptor.kept_bins(counts) is None
    ):
        distances = euclidean_distances(scale_to_total(counts, 1), squared=True)
        return partial(
            _from_distances, distances, counts.sum(axis=1), recipe.width, rule or "paper"
        )

    def learn(
        train: np.ndarray, targets: np.ndarray, test: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        decider = Decider.fit(recipe, counts[train], targets, rule=rule, reduction=reduction)
        verdict = decider.decide(counts[test])
        return verdict.winners, verdict.confidence

    return learn


def _from_distances(
    distances: np.ndarray,
    totals: np.ndarray,
    features: int,
    rule: str,
    train: np.ndarray,
    targets: np.ndarray,
    test: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`distances` are between histograms that sum to 1; the training set gives their scale."""
    to_train = distances[:, train] * totals[train].mean() ** 2
    gamma = choose_gamma(rule, to_train[train], features, float(totals[train].sum()))
    svm = PairwiseSVM.fit(np.exp(-gamma * to_train[train]), targets, PAPER_PENALTY)
    decisions = svm.decisions(np.exp(-gamma * to_train[test]))
    winners = vote(decisions)
    return winners, probabilities(decisions)[np.arange(len(test)), winners]
