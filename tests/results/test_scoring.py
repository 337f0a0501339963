import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score, confusion_matrix
from sklearn.model_selection import StratifiedShuffleSplit
from textures import image_set

import mldcbp
from mldcbp.results.splits import Holdout, TooLittleData, cross_validation

IMAGES, CLASSES = map(np.array, image_set(8, (9, 9)))  # small enough for mistakes


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_evaluate_equals_fitting_each_split_afresh(preset):
    model = mldcbp.TextureClassifier(preset)
    report = mldcbp.evaluate(model, IMAGES, CLASSES, splits=4, seed=3)
    splits = list(StratifiedShuffleSplit(4, train_size=0.5, random_state=3).split(IMAGES, CLASSES))
    found = np.array(
        [clone(model).fit(IMAGES[a], CLASSES[a]).predict(IMAGES[b]) for a, b in splits]
    )
    actual = np.array([CLASSES[test] for _, test in splits])
    assert 0.4 < report.accuracy < 1
    assert report.split_accuracies.tolist() == pytest.approx((found == actual).mean(axis=1))
    assert (report.confusion.to_numpy() == confusion_matrix(actual.ravel(), found.ravel())).all()
    assert report.balanced_accuracy == pytest.approx(
        balanced_accuracy_score(actual.ravel(), found.ravel())
    )
    assert not hasattr(model, "classes_")


def test_classes_at_random_score_like_chance():
    images, _ = image_set(20, (24, 24))
    classes = np.random.default_rng(0).permutation(60) % 2
    assert mldcbp.evaluate(mldcbp.TextureClassifier(), images, classes, splits=10).accuracy < 0.62


def test_the_control_sees_brightness_and_not_texture():
    model, (images, classes) = mldcbp.TextureClassifier(), image_set(8)
    exposed = [image * 2.0 ** (n // 8) for n, image in enumerate(images)]
    same = [
        np.sort(images[0], axis=None)[a.ravel().argsort().argsort()].reshape(a.shape)
        for a in images
    ]
    assert mldcbp.evaluate(model, exposed, classes, splits=3).control_accuracy == 1
    report = mldcbp.evaluate(model, same, classes, splits=3)
    assert report.accuracy == 1
    assert report.control_accuracy < 0.5


@pytest.mark.parametrize(("options", "tested"), [({"train_size": 6}, 18), ({"per_class": 5}, 9)])
def test_training_sizes(options, tested):
    report = mldcbp.evaluate(mldcbp.TextureClassifier(), IMAGES, CLASSES, splits=2, **options)
    assert report.predictions.groupby("split").size().tolist() == [tested] * 2


def test_groups_are_held_out_whole():
    groups = np.arange(24) % 4
    rows = mldcbp.evaluate(mldcbp.TextureClassifier(), IMAGES, CLASSES, groups=groups).predictions
    held_out = sorted(groups[part["example"]].tolist() for _, part in rows.groupby("split"))
    assert held_out == [[group] * 6 for group in range(4)]


def test_cross_validation_says_what_it_could_hold_out():
    classes = np.arange(12) % 2
    whole = cross_validation(classes, Holdout(np.arange(12), np.arange(12) // 4, "image"))
    assert "holding out whole images" in whole.protocol
    assert all(not set(train // 4) & set(test // 4) for train, test in whole.pairs)
    assert (
        "could not be held out"
        in cross_validation(classes, Holdout(np.arange(12), classes, "image")).protocol
    )
    with pytest.raises(TooLittleData, match="two separate strokes"):
        cross_validation(classes, Holdout(classes, classes, "stroke"))
    with pytest.raises(TooLittleData, match="two examples"):
        cross_validation(classes[:3], Holdout(np.arange(3), np.zeros(3), "image"))
