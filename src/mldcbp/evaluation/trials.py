"""One method on one split: its parameters chosen, its classifier fitted and its answers marked."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from mldcbp.classifier.embedding import scale_to_total
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.evaluation.scoring import Learner
from mldcbp.evaluation.splits import Split, TooLittleData, cross_validation

_INNER_FOLDS = 3
_ROWS_PER_JOB = 32


class Outcome(NamedTuple):
    accuracy: float
    #: The candidate that was chosen.
    parameters: str


def inner_folds(classes: np.ndarray, groups: np.ndarray | None, train: np.ndarray) -> list[Split]:
    """Folds of the training rows alone; none if a class is too small for them."""
    units = train if groups is None else groups[train]
    try:
        folds = cross_validation(classes[train], units, "group", folds=_INNER_FOLDS)
    except TooLittleData:
        return []
    return [(train[learn], train[check]) for learn, check in folds.pairs]


def run_trial(
    candidates: Mapping[str, Learner], classes: np.ndarray, split: Split, folds: list[Split]
) -> Outcome:
    """Test the candidate that does best in the `folds` of the split's training rows."""

    def merit(candidate: str) -> int:
        return sum(_right_answers(candidates[candidate], classes, fold) for fold in folds)

    chosen = max(candidates, key=merit) if len(candidates) > 1 else next(iter(candidates))
    return Outcome(_right_answers(candidates[chosen], classes, split) / len(split[1]), chosen)


def nearest_neighbour(counts: np.ndarray, progress: Progress | None = None) -> Learner:
    """The class of the nearest training histogram by L1 distance, with areas made equal."""
    shares = scale_to_total(counts, 1)
    starts = range(0, len(shares), _ROWS_PER_JOB)
    jobs = ((shares[start : start + _ROWS_PER_JOB], shares, "cityblock") for start in starts)
    distances = np.concatenate(list(run_jobs(cdist, jobs, len(starts), progress)))

    def learn(
        train: np.ndarray, targets: np.ndarray, test: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return targets[distances[np.ix_(test, train)].argmin(axis=1)], np.ones(len(test))

    return learn


def _right_answers(learner: Learner, classes: np.ndarray, split: Split) -> int:
    train, test = split
    names, targets = np.unique(classes[train], return_inverse=True)
    winners, _ = learner(train, targets, test)
    return int(np.sum(names[winners] == classes[test]))
