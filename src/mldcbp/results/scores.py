"""Held-out predictions, and the scores that they give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.arrays import ArrayReading, whole_images
from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.classifier.examples import Examples, check_classes
from mldcbp.core.messages import Refusal
from mldcbp.core.parallel import Progress, one_blas_thread, run_jobs
from mldcbp.results.splits import (
    Protocol,
    Split,
    Splits,
    TooLittleData,
    are_classes_apart,
    cross_validation,
    find_holdout,
)

# A score that has gone less than this part of the way from guessing to perfection is near chance.
_LEAST_PROGRESS, _LEAST_PROGRESS_OF_A_PAIR = 0.2, 0.1
# With fewer examples of either, two classes may be confused by bad luck.
_FEWEST_OF_A_PAIR = 8
_CURE = (
    "Check that the examples have the right class, and add clear ones. If you cannot see the "
    "difference at this size or in these channels, merge the classes."
)
NOT_TOLD_APART = f"The classes are not yet told apart. {_CURE}"
_PAINTED_APART = (
    "Some classes are painted only in images of their own. The model may have learnt how those "
    "images differ, which the score cannot show. In each image, paint all the classes that it has."
)


@dataclass(frozen=True, eq=False)
class Report:
    """Scores are shares from 0 to 1, from held-out predictions only."""

    classes: np.ndarray
    #: A row per held-out prediction: split, example, actual, predicted, confidence, control.
    predictions: pd.DataFrame
    #: How the examples were split, in words.
    protocol: str
    #: What the simpler rival beside the score is: "brightness alone" or "without the codes".
    control_name: str = "brightness alone"
    #: Whether some classes of strokes share no image with the others.
    painted_apart: bool = False

    @property
    def accuracy(self) -> float:
        """Average the accuracy over the splits."""
        return float(self.split_accuracies.mean())

    @property
    def split_accuracies(self) -> np.ndarray:
        return np.asarray(self._right.groupby(self.predictions["split"]).mean())

    @property
    def recall(self) -> pd.Series:
        """Return the share of each class that was recognised."""
        return self._right.groupby(self.predictions["actual"]).mean().reindex(self.classes)

    @property
    def balanced_accuracy(self) -> float:
        """Average the recall, which a large class cannot flatter."""
        return float(self.recall.mean())

    @cached_property
    def confusion(self) -> pd.DataFrame:
        """Count predictions, with actual classes down and predicted classes across."""
        table = self.predictions.groupby(["actual", "predicted"]).size().unstack(fill_value=0)
        return table.reindex(index=self.classes, columns=self.classes, fill_value=0)

    @property
    def control_accuracy(self) -> float:
        """Say what the control achieves on the same splits.

        For objects it has their shape and intensity, and else each channel's median, mean and
        deviation.
        """
        right = self.predictions["control"] == self.predictions["actual"]
        return float(right.groupby(self.predictions["split"]).mean().mean())

    @cached_property
    def warning(self) -> str:
        """Say what to try if classes are not told apart, or only by their images.

        Else it is empty.
        """
        chance = 1 / len(self.classes)
        if self.balanced_accuracy - chance < _LEAST_PROGRESS * (1 - chance):
            return NOT_TOLD_APART
        counts = self.confusion.to_numpy()
        between = counts.diagonal()[:, None] + counts
        recall = counts.diagonal()[:, None] / np.maximum(between, 1)
        is_judged = np.minimum(between, between.T) >= _FEWEST_OF_A_PAIR
        progress = np.where(is_judged & ~np.eye(len(counts), dtype=bool), recall + recall.T - 1, 1)
        if progress.min() >= _LEAST_PROGRESS_OF_A_PAIR:
            return _PAINTED_APART if self.painted_apart else ""
        first, second = self.classes[list(divmod(progress.argmin(), len(counts)))]
        return f"The classes {first} and {second} are not yet told apart. {_CURE}"

    def examples_in(self, actual: object, predicted: object = None) -> np.ndarray:
        """List the examples behind a row or cell of the confusion matrix, commonest first."""
        rows = self.predictions[self.predictions["actual"] == actual]
        rows = rows if predicted is None else rows[rows["predicted"] == predicted]
        return np.asarray(rows["example"].value_counts().index)

    def renamed(self, names: Mapping[str, str]) -> "Report":
        """Copy the scores under other names for the classes."""
        columns = {c: self.predictions[c].map(names) for c in ("actual", "predicted", "control")}
        classes = np.array([names[name] for name in self.classes.tolist()])
        return replace(self, classes=classes, predictions=self.predictions.assign(**columns))

    def to_dict(self) -> dict[str, object]:
        """Give the scores as plain values, for JSON."""
        return {
            "protocol": self.protocol,
            "accuracy": self.accuracy,
            "balanced_accuracy": self.balanced_accuracy,
            "control_name": self.control_name,
            "control_accuracy": self.control_accuracy,
            "classes": self.classes.tolist(),
            "recall": [None if np.isnan(share) else share for share in self.recall.tolist()],
            "confusion": self.confusion.to_numpy().tolist(),
            "split_accuracies": self.split_accuracies.tolist(),
        }

    def __repr__(self) -> str:
        return (
            f"Accuracy {self.accuracy:.1%} (balanced {self.balanced_accuracy:.1%}); "
            f"{self.control_name} {self.control_accuracy:.1%}. {self.protocol} {self.warning}"
        ).strip()

    @cached_property
    def _right(self) -> pd.Series:
        return self.predictions["predicted"] == self.predictions["actual"]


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
    wholes = whole_images(images, ArrayReading(model.channel_axis), classes, groups)
    examples = model.measure(wholes, progress=progress).measurable()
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
    """Fit a model's settings and the control on each split, and predict what it holds out."""
    from sklearn.pipeline import make_pipeline  # slow to import
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC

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


def score_or_reason(
    model: TextureClassifier, examples: Examples, progress: Progress | None = None
) -> Report | str:
    """Cross-validate a fitted model on its examples, and note the score in its provenance."""
    try:
        report = cross_validate(model, examples, progress)
    except TooLittleData as reason:
        return str(reason)
    except Refusal as error:
        return f"Too little data for a score. {error}"
    model.provenance_["score"] = report.accuracy
    return report
