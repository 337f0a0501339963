import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks
from textures import image_set

import mldcbp
from mldcbp.classifier.regions.metric import Metric
from mldcbp.classifier.regions.svm import (
    PairwiseSVM,
    held_out_margins,
    probabilities,
    soft_margin,
    vote,
)


@parametrize_with_checks([mldcbp.AutoGammaSVC()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_decisions_and_tied_votes_are_libsvms(classes):
    random = np.random.default_rng(classes)
    points, targets = random.normal(size=(360, 4)), random.integers(0, classes, 60)
    train, test = rbf_kernel(points[:60]), rbf_kernel(points[60:], points[:60])
    svc = SVC(kernel="precomputed", C=10, decision_function_shape="ovo").fit(train, targets)
    decisions = PairwiseSVM.fit(train, targets, 10).decisions(test)
    theirs = svc.decision_function(test).reshape(300, -1) * (-1 if classes == 2 else 1)
    np.testing.assert_allclose(decisions[:, *np.triu_indices(classes, 1)], theirs, atol=1e-9)
    assert (vote(decisions) == svc.predict(test)).all()
    np.testing.assert_allclose(probabilities(decisions).sum(axis=1), 1)


def test_the_paper_preset_is_equation_19_and_a_plain_svm():
    images, classes = image_set(6, (9, 9))  # small enough for mistakes, which must agree too
    others, truth = image_set(30, (9, 9), seed=1)
    train, test = ([mldcbp.histogram(image) for image in some] for some in (images, others))
    gamma = 1 / (2 * 18 * 2 * 25)
    expected = SVC(C=10_000, gamma=gamma).fit(train, classes).predict(test)
    assert (expected != truth).any()
    for model, seen, unseen in (
        (mldcbp.AutoGammaSVC(), train, test),
        (mldcbp.TextureClassifier("paper"), images, others),
    ):
        assert model.fit(seen, classes).gamma_ == pytest.approx(gamma)
        assert (model.predict(unseen) == expected).all()


def test_damping_is_whitening_by_the_shrunk_covariance_within_classes():
    random = np.random.default_rng(0)
    vectors, targets, new = (
        random.normal(size=(12, 7)),
        np.arange(12) % 3,
        random.normal(size=(4, 7)),
    )
    residuals = vectors - np.array([vectors[targets == t].mean(axis=0) for t in targets])
    scatter = residuals.T @ residuals
    inverse = np.linalg.inv(np.eye(7) + scatter / ((0.012 + (6 / 12) ** 2) * scatter.trace()))
    lengths = [np.sqrt(np.diag(v @ inverse @ v.T)) for v in (new, vectors)]
    cosines = new @ inverse @ vectors.T / np.outer(*lengths)
    np.testing.assert_allclose(
        Metric.fit(vectors, targets, "damped").measure(new)[0], 2 - 2 * cosines
    )


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", [1, 85, 258])
def test_like_examples_of_different_classes_do_not_stall_the_solver(seed):
    random = np.random.default_rng(seed)
    points = random.normal(size=(12, 2))[random.integers(12, size=24)]
    kernel = np.exp(-((points[:, None] - points) ** 2).sum(axis=2) / 8)
    kernel -= kernel.mean(axis=0)
    kernel = kernel - kernel.mean(axis=1, keepdims=True) + random.normal(0, 1e-8, kernel.shape)
    assert np.isfinite(PairwiseSVM.fit(kernel, np.arange(24) % 4, 100).decisions(kernel)).all()


def test_held_out_margins_are_those_of_fitting_again_without_each_example():
    random = np.random.default_rng(0)
    signs = np.repeat([1.0, -1.0], [9, 5])
    points = random.normal(size=(14, 3)) + signs[:, None] / 2
    kernel = np.exp(-0.2 * ((points[:, None] - points) ** 2).sum(axis=2))
    system = np.pad(kernel + 0.4 * (1 - kernel.mean()) * np.eye(14), (0, 1), constant_values=1)
    system[-1, -1] = 0
    decisions = []
    for left_out in range(14):
        kept = np.delete(np.arange(15), left_out)
        solution = np.linalg.solve(system[np.ix_(kept, kept)], np.r_[signs, 0][kept])
        decisions.append(system[left_out, kept] @ solution)
    midway = (np.mean(decisions[:9]) + np.mean(decisions[9:])) / 2
    expected = signs * (decisions - midway)
    np.testing.assert_allclose(held_out_margins(kernel, signs), expected, atol=1e-4)


def test_a_wrong_answer_does_not_take_its_neighbours_with_it():
    random = np.random.default_rng(0)
    signs = np.repeat([1.0, -1.0], 12)
    points = random.normal(size=(24, 8)) + signs[:, None]
    answers = np.r_[-1, signs[1:]]
    kernel = np.exp(-((points[:, None] - points) ** 2).mean(axis=2) / 8)
    duals, intercept = soft_margin(kernel, answers)
    assert (np.sign(kernel @ duals + intercept) == signs).all()
