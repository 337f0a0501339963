"""Held-out predictions, and the scores that they give."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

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


class TooLittleData(ValueError):
    """No split leaves every class something to learn from."""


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
        """The mean over the splits."""
        return float(self.split_accuracies.mean())

    @property
    def split_accuracies(self) -> np.ndarray:
        return np.asarray(self._right.groupby(self.predictions["split"]).mean())

    @property
    def recall(self) -> pd.Series:
        """The share of each class that was recognised."""
        return self._right.groupby(self.predictions["actual"]).mean().reindex(self.classes)

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall, which a large class cannot flatter."""
        return float(self.recall.mean())

    @cached_property
    def confusion(self) -> pd.DataFrame:
        """Counts, with actual classes down and predicted classes across."""
        table = self.predictions.groupby(["actual", "predicted"]).size().unstack(fill_value=0)
        return table.reindex(index=self.classes, columns=self.classes, fill_value=0)

    @property
    def control_accuracy(self) -> float:
        """What the control achieves on the same splits.

        For objects it has their shape and intensity, and else each channel's median, mean and
        deviation.
        """
        right = self.predictions["control"] == self.predictions["actual"]
        return float(right.groupby(self.predictions["split"]).mean().mean())

    @cached_property
    def warning(self) -> str:
        """What to try if classes are not told apart, or only by their images. Else it is empty."""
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
        """The examples behind a row or a cell of the confusion matrix, the most frequent first."""
        rows = self.predictions[self.predictions["actual"] == actual]
        rows = rows if predicted is None else rows[rows["predicted"] == predicted]
        return np.asarray(rows["example"].value_counts().index)

    def renamed(self, names: Mapping[str, str]) -> "Report":
        """The same scores under other names for the classes."""
        columns = {c: self.predictions[c].map(names) for c in ("actual", "predicted", "control")}
        classes = np.array([names[name] for name in self.classes.tolist()])
        return replace(self, classes=classes, predictions=self.predictions.assign(**columns))

    def to_dict(self) -> dict[str, object]:
        """The scores as plain values, for JSON."""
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
