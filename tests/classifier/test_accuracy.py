"""Floors under the accuracies of docs/accuracy.md. They need MLDCBP_DATA."""

from functools import partial

import numpy as np
import pytest
import trials

# With right answers and with 12% wrong ones, as the mean of 5 and of 20 examples per class.
FLOORS = {
    "consep": (74.5, 70.5),
    "chula_rbc": (70.5, 68),
    "discs": (87, 82.5),
    "codex_lymph": (78, 70),
    "organelles": (92.5, 87.5),
}


def mean_accuracy(folder, **options):
    return np.mean([trials.balanced_accuracy(folder, size, **options) for size in (5, 20)])


@pytest.mark.parametrize("name", FLOORS)
def test_objects_with_right_and_with_wrong_answers(data, name):
    right, wrong = FLOORS[name]
    assert mean_accuracy(data / "objects" / name) > right
    assert mean_accuracy(data / "objects" / name, share=trials.WRONG_SHARE) > wrong


def test_markers_that_are_stained_otherwise(data):
    gains = tuple(2 ** np.random.default_rng(0).uniform(-1, 1, 56))
    learner = partial(trials.ours, gains=gains)
    assert mean_accuracy(data / "objects/codex_lymph", learner=learner) > 68
