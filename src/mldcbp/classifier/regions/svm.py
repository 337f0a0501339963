"""One-vs-one SVMs held as plain arrays, with a confidence that needs no calibration set."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from mldcbp.core.archive import stored

# The margins lie at ± the second number. Both match held-out error rates (docs/accuracy.md).
_LOG_ODDS_PER_UNIT, _MARGIN = 7.0, 0.75
# The softness of the margin, as a share of the kernel's variance.
_RIDGE = 0.4
# An example's ridge grows by this many times itself, for each margin by which it is misplaced.
_FORGIVENESS = 6
# A rare class is taken to lie at least this many margins from a common one.
_LEAST_GAP = 0.75
# Far more than any fit needs, but a fit that cannot end could not be cancelled either.
_MOST_STEPS = 5_000_000


@dataclass(frozen=True, eq=False)
class PairwiseSVM:
    """An SVM for each two classes, numbered from 0. Kernels have a column per training example."""

    #: (examples,) the class of each training example.
    targets: np.ndarray = stored("targets")
    #: (examples, classes) an example's dual weight in its contest with each other class.
    weights: np.ndarray = stored("weights")
    #: (classes, classes) antisymmetric; positive favours the row's class.
    intercepts: np.ndarray = stored("intercepts")

    @classmethod
    def fit_softly(cls, kernel: np.ndarray, targets: np.ndarray) -> "PairwiseSVM":
        """Fit a least-squares SVM to each two classes."""
        count = targets.max() + 1
        weights = np.zeros((len(targets), count))
        intercepts = np.zeros((count, count))
        for first, second, rows, signs in contests(targets):
            duals, intercepts[first, second] = soft_margin(kernel[np.ix_(rows, rows)], signs)
            weights[rows, np.where(signs > 0, second, first)] = duals * signs
        return cls(targets, weights, intercepts - intercepts.T)

    @classmethod
    def fit(cls, kernel: np.ndarray, targets: np.ndarray, penalty: float) -> "PairwiseSVM":
        """Fit libsvm's SVM, as the paper does."""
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


def contests(targets: np.ndarray) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
    """Yield each two classes, their examples, and for those 1 in the first and -1 in the second."""
    members = [np.flatnonzero(targets == number) for number in range(targets.max() + 1)]
    for (first, own), (second, rivals) in combinations(enumerate(members), 2):
        signs = np.repeat([1.0, -1.0], [len(own), len(rivals)])
        yield first, second, np.concatenate([own, rivals]), signs


def soft_margin(kernel: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, float]:
    """Fit a least-squares SVM to two classes, and return its dual weights and its intercept.

    An example that the others would put on the wrong side counts less.
    """
    slack = 1 + _FORGIVENESS * np.maximum(-held_out_margins(kernel, signs), 0)
    duals, _ = _solve(_factorise(kernel, slack), signs)
    # The boundary goes midway between the classes, or a rare one would be overlooked. No new
    # sample is as like an example as that is like itself, so its classmates stand in for it.
    decisions = kernel @ duals
    for members in (signs > 0, signs < 0):
        if (classmates := members.sum() - 1) > 0:
            to_itself = kernel.diagonal()[members]
            to_classmates = ((kernel @ members)[members] - to_itself) / classmates
            decisions[members] += duals[members] * (to_classmates - to_itself)
    first, second = _class_means(decisions, signs, 1 / slack)
    # A few unlike examples seem to lie amid a larger class, and would take most of it.
    shortfall = max(_LEAST_GAP - (first - second), 0)
    midway = (first + second - signs.mean() * shortfall) / 2
    return _MARGIN * duals, -_MARGIN * midway


def held_out_margins(kernel: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """Say where the other examples would put each: 1 on its own margin, and -1 on its rival's.

    That follows from one fit to all of them (Cawley and Talbot 2004).
    """
    from scipy.linalg import lapack

    alike = np.ones(len(signs))
    factor = _factorise(kernel, alike)
    duals, of_intercept = _solve(factor, signs)
    inverse, _ = lapack.strtri(factor, overwrite_c=1)
    own_share = np.einsum("ij,ij->i", inverse, inverse) - of_intercept**2 / of_intercept.sum()
    decisions = signs - duals / own_share
    return np.asarray(signs * (decisions - sum(_class_means(decisions, signs, alike)) / 2))


def _factorise(kernel: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """Add each example's ridge to a kernel, and take the Cholesky factor."""
    from scipy.linalg import cholesky

    # Centring changes only the intercept, and lets single precision do.
    means = kernel.mean(axis=0)
    system = (kernel - means).astype(np.float32, copy=False)
    system -= (means - means.mean())[:, None]
    variance = max(system.diagonal().mean(), 1e-4)
    system[np.diag_indices(len(slack))] += _RIDGE * variance * slack
    return np.asarray(cholesky(system.T, overwrite_a=True, check_finite=False))


def _solve(factor: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the dual weights, which add up to 0, and those that would stand for an intercept."""
    from scipy.linalg import cho_solve

    sides = np.column_stack([signs, np.ones(len(signs))]).astype(np.float32)
    of_signs, of_intercept = cho_solve((factor, False), sides, check_finite=False).astype(float).T
    return of_signs - of_intercept * of_signs.sum() / of_intercept.sum(), of_intercept


def _class_means(decisions: np.ndarray, signs: np.ndarray, weights: np.ndarray) -> list[float]:
    sides = signs > 0, signs < 0
    return [decisions[side] @ weights[side] / weights[side].sum() for side in sides]


def vote(decisions: np.ndarray) -> np.ndarray:
    """Find the class that wins most contests. As in libsvm, ties go to the first."""
    later = np.tri(decisions.shape[1], k=-1, dtype=bool)
    return np.asarray(((decisions > 0) | ((decisions == 0) & later)).sum(axis=2).argmax(axis=1))


def probabilities(decisions: np.ndarray) -> np.ndarray:
    """Couple pairwise odds into one share per class (Price, Knerr, Personnaz and Dreyfus)."""
    odds_against = np.exp(np.minimum(-_LOG_ODDS_PER_UNIT * decisions, 60))
    shares = 1 / odds_against.sum(axis=2)
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))
