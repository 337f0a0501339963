"""A one-vs-one SVM held as plain arrays, with a confidence that needs no calibration set."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from mldcbp.core.archive import stored

# Decisions are ±1 on the margin. This slope matches held-out error rates (docs/accuracy.md).
_LOG_ODDS_PER_MARGIN = 7.0
# A rare class is taken to lie at least this far from a common one: half of the margins' distance.
_LEAST_GAP = 1.0
# Far more than any fit needs, but a fit that cannot end could not be cancelled either.
_MOST_STEPS = 5_000_000


@dataclass(frozen=True, eq=False)
class PairwiseSVM:
    """Classes are numbered from 0. Kernels have a column for each training example."""

    #: (examples,) the class of each training example.
    targets: np.ndarray = stored("targets")
    #: (examples, classes) an example's dual weight in its contest with each other class.
    weights: np.ndarray = stored("weights")
    #: (classes, classes) antisymmetric; positive favours the row's class.
    intercepts: np.ndarray = stored("intercepts")

    @classmethod
    def fit(cls, kernel: np.ndarray, targets: np.ndarray, penalty: float) -> "PairwiseSVM":
        from sklearn import config_context  # a second to import, and prediction does without
        from sklearn.svm import SVC

        # libsvm keeps the diagonal in double precision and the rest in single. Unless they agree,
        # it can cycle for ever between two like examples of different classes.
        single = ((kernel + kernel.T) / 2).astype(np.float32)
        with config_context(assume_finite=True, skip_parameter_validation=True):
            svc = SVC(kernel="precomputed", C=penalty, max_iter=_MOST_STEPS).fit(single, targets)
        count = len(svc.classes_)
        weights = np.zeros((len(targets), count))
        rivals = np.arange(count - 1) + (np.arange(count - 1) >= targets[svc.support_, None])
        weights[svc.support_[:, None], rivals] = abs(svc.dual_coef_.T)
        intercepts = np.zeros((count, count))
        # scikit-learn reverses the sign when there are two classes.
        intercepts[np.triu_indices(count, 1)] = svc.intercept_ * (-1 if count == 2 else 1)
        return cls(targets, weights, intercepts - intercepts.T)

    def decisions(self, kernel: np.ndarray) -> np.ndarray:
        """Compute (samples, classes, classes) margins, positive where the first class wins."""
        weights = self.weights.astype(kernel.dtype)
        pull = np.stack(
            [kernel[:, class_rows] @ weights[class_rows] for class_rows in self._members], axis=1
        )
        return np.asarray(pull - pull.transpose(0, 2, 1) + self.intercepts.astype(kernel.dtype))

    @cached_property
    def _members(self) -> list[Any]:
        """List the examples of each class, as slices if they lie in order, which copy nothing."""
        order = np.argsort(self.targets, kind="stable")
        starts = np.searchsorted(self.targets[order], np.arange(len(self.intercepts) + 1))
        spans = [slice(start, stop) for start, stop in pairwise(starts)]
        return spans if (np.diff(self.targets) >= 0).all() else [order[span] for span in spans]

    def with_absent_classes_losing(self) -> "PairwiseSVM":
        """Add the classes that have no example here, so that they lose to every class that has."""
        present = np.isin(np.arange(len(self.intercepts)), self.targets)
        wins = present[:, None] * 1.0 - present
        is_fitted = np.outer(present, present)
        weights = self.weights * is_fitted[self.targets]
        return replace(self, weights=weights, intercepts=np.where(is_fitted, self.intercepts, wins))

    def balanced(self, kernel: np.ndarray, *, fully: bool = False) -> "PairwiseSVM":
        """Move each boundary to midway between its classes: `fully`, or as they differ in size.

        In many dimensions every example is separable, so class weights change nothing; but a
        rare class is held up by each example's likeness to itself, which no new sample has.
        """
        members = np.eye(len(self.intercepts))[self.targets]
        sizes = members.sum(axis=0)
        peers = sizes[self.targets] - 1
        to_peers = (kernel @ members)[np.arange(len(kernel)), self.targets] - kernel.diagonal()
        unseen = kernel.astype(float)
        np.fill_diagonal(
            unseen, np.where(peers, to_peers / np.maximum(peers, 1), kernel.diagonal())
        )
        means = self.decisions(members.T @ unseen / sizes[:, None])
        of_first = np.einsum("iij->ij", means)
        of_second = np.einsum("jij->ij", means)
        imbalance = (sizes[:, None] - sizes) / (sizes[:, None] + sizes)
        # A few examples that are unlike each other seem to lie amid the larger class, and a
        # boundary there would give them most of it.
        shortfall = np.maximum(_LEAST_GAP - (of_first - of_second), 0)
        midway = (of_first + of_second - imbalance * shortfall) / 2
        share = 1 if fully else abs(imbalance)
        return replace(self, intercepts=self.intercepts - share * midway)


def vote(decisions: np.ndarray) -> np.ndarray:
    """Find the class that wins most contests. As in libsvm, ties go to the first."""
    later = np.tri(decisions.shape[1], k=-1, dtype=bool)
    return np.asarray(((decisions > 0) | ((decisions == 0) & later)).sum(axis=2).argmax(axis=1))


def probabilities(decisions: np.ndarray) -> np.ndarray:
    """Couple pairwise odds into one share per class (Price, Knerr, Personnaz and Dreyfus)."""
    odds_against = np.exp(np.minimum(-_LOG_ODDS_PER_MARGIN * decisions, 60))
    shares = 1 / odds_against.sum(axis=2)
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))
