"""Scores from examples that the model under test has not seen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from mldcbp.classifier.arrays import ArrayReading, whole_images
from mldcbp.classifier.examples import Examples, check_classes
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.parallel import Progress, one_blas_thread, run_jobs
from mldcbp.evaluation.holdout import are_classes_apart, find_holdout
from mldcbp.evaluation.report import Report
from mldcbp.evaluation.splits import Protocol, Split, Splits, cross_validation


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

    Images are measured once, and everything else is learnt inside each training set. Copies of
    an image are always on one side of a split.

    Parameters
    ----------
    model : TextureClassifier
        It is left as it was.
    images : sequence of (..., rows, columns) arrays
    classes : sequence of str or int
        One for each image.
    splits : int
        How many splits are averaged.
    train_size : float or int
        The share, or the number, of images to learn from.
    per_class : int, optional
        Learn from this many images of every class instead.
    groups : sequence, optional
        The slide or animal of each image. Each group is then held out whole.
    seed : int
        Another one gives other splits.
    progress : callable, optional
        Called with (done, total). It may raise to stop the work.

    Returns
    -------
    Report
        The accuracy, the recall of each class and the confusion matrix, beside a control.

    Examples
    --------
    >>> noise = np.random.default_rng(0).normal(size=(8, 48, 48))
    >>> images = [*noise[:4], *noise[4:].cumsum(axis=2)]
    >>> evaluate(TextureClassifier(), images, list("nnnnssss"), splits=3).accuracy
    1.0
    """
    classes = check_classes(classes, len(images))
    protocol = Protocol(splits, train_size, per_class, seed)
    protocol.divide(classes, groups)  # to refuse before the long work
    loaders = whole_images(images, ArrayReading(model.channel_axis), classes, groups)
    examples = model.measure(loaders, progress=progress).measurable()
    return score(model, examples, protocol.divide_examples(examples), progress)


def cross_validate(
    model: TextureClassifier, examples: Examples, progress: Progress | None = None
) -> Report:
    """Score a training set. Raises TooLittleData, with the reason, if it has no honest score."""
    report = score(
        model, examples, cross_validation(examples.classes, find_holdout(examples)), progress
    )
    # The folds differ in size, and together they test each example once: they are one split.
    report = replace(report, predictions=report.predictions.assign(split=0))
    return replace(report, painted_apart=examples.job == "maps" and are_classes_apart(examples))


def score(
    model: TextureClassifier, examples: Examples, splits: Splits, progress: Progress | None = None
) -> Report:
    plain = examples.only(lambda family: family.name in {"shape", "intensity"})
    are_objects = bool(plain.features) and plain.described().all()

    def control(train: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        if are_objects:
            fitted = replace(model, reduction=None).fit_examples(plain.take(train))
            return np.asarray(
                fitted.classes_[fitted.predict_examples(plain.take(held_out)).winners]
            )
        svm = make_pipeline(StandardScaler(), SVC(C=100))
        svm.fit(examples.brightness[train], examples.classes[train])
        return np.asarray(svm.predict(examples.brightness[held_out]))

    def test(number: int, split: Split) -> pd.DataFrame:
        train, held_out = (examples.take(rows) for rows in split)
        fitted = replace(model).fit_examples(train)
        prediction = fitted.predict_examples(held_out)
        return pd.DataFrame(
            {
                "split": number,
                "example": split[1],
                "actual": held_out.classes,
                "predicted": fitted.classes_[prediction.winners],
                "confidence": prediction.confidence,
                "control": control(*split),
            }
        )

    with one_blas_thread():
        tables = list(run_jobs(test, enumerate(splits.pairs), len(splits.pairs), progress))
    predictions = pd.concat(tables, ignore_index=True)
    name = "without the codes" if are_objects else Report.control_name
    return Report(np.unique(examples.classes), predictions, splits.protocol, name)
