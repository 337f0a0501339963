"""One method on one split: its parameters chosen, its classifier fitted and its answers marked."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from mldcbp.classifier.presets import fit_head
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.evaluation.holdout import Holdout
from mldcbp.evaluation.report import TooLittleData
from mldcbp.evaluation.splits import Split, cross_validation
from mldcbp.features.embedding import scale_to_total
from mldcbp.features.family import FeatureFamily

#: From the rows to learn from, their classes numbered from 0, and the rows to test on, to the
#: class of each test row.
Learner = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
_INNER_FOLDS = 3
_ROWS_PER_JOB = 32


class TrialScore(NamedTuple):
    accuracy: float
    #: The candidate that was chosen.
    parameters: str


def inner_folds(classes: np.ndarray, holdout: Holdout, train: np.ndarray) -> list[Split]:
    """Folds of the training rows alone; none if a class is too small for them."""
    inner = Holdout(holdout.units[train], holdout.groups[train], holdout.group_name)
    try:
        folds = cross_validation(classes[train], inner, folds=_INNER_FOLDS)
    except TooLittleData:
        return []
    return [(train[learn], train[check]) for learn, check in folds.pairs]


def run_trial(
    candidates: Mapping[str, Learner], classes: np.ndarray, split: Split, folds: list[Split]
) -> TrialScore:
    """Test the candidate that does best in the `folds` of the split's training rows."""

    def merit(candidate: str) -> int:
        return sum(_right_answers(candidates[candidate], classes, fold) for fold in folds)

    chosen = max(candidates, key=merit) if len(candidates) > 1 else next(iter(candidates))
    return TrialScore(_right_answers(candidates[chosen], classes, split) / len(split[1]), chosen)


def svm_learner(model: TextureClassifier, family: FeatureFamily, counts: np.ndarray) -> Learner:
    def learn(train: np.ndarray, targets: np.ndarray, test: np.ndarray) -> np.ndarray:
        return fit_head(model, [family], [counts[train]], targets).predict([counts[test]]).winners

    return learn


def nearest_neighbour(counts: np.ndarray, progress: Progress | None = None) -> Learner:
    """The class of the nearest training histogram by L1 distance, with areas made equal."""
    shares = scale_to_total(counts, 1)
    starts = range(0, len(shares), _ROWS_PER_JOB)
    jobs = ((shares[start : start + _ROWS_PER_JOB], shares, "cityblock") for start in starts)
    distances = np.concatenate(list(run_jobs(cdist, jobs, len(starts), progress)))

    def learn(train: np.ndarray, targets: np.ndarray, test: np.ndarray) -> np.ndarray:
        return targets[distances[np.ix_(test, train)].argmin(axis=1)]

    return learn


def _right_answers(learner: Learner, classes: np.ndarray, split: Split) -> int:
    train, test = split
    names, targets = np.unique(classes[train], return_inverse=True)
    winners = learner(train, targets, test)
    return int(np.sum(names[winners] == classes[test]))
