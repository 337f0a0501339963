"""The paper's classifier as a scikit-learn estimator. Preset "paper" is fitted by it."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from mldcbp.classifier.regions.head import Head, HeadSettings
from mldcbp.classifier.regions.svm import probabilities, vote
from mldcbp.core.messages import Refusal
from mldcbp.features.embedding import ScaledCounts


class AutoGammaSVC(ClassifierMixin, BaseEstimator):
    """A one-vs-one RBF SVM on count histograms, with γ = 1 / (2 · all training counts).

    Parameters
    ----------
    C : float
        The SVM's penalty. That γ makes a very wide kernel, which needs a large one.
    equalize : bool
        Scale every histogram to the mean training total, so that regions are not told apart
        by their area. For regions of one size this changes nothing.
    gamma : str, optional
        Another rule for γ, as for `TextureClassifier`.
    reduction : "pca" or "lda", optional
        Project the histograms before the SVM.
    bins : array of int, optional
        The columns to use, in rising order. By default, all.

    Attributes
    ----------
    classes_ : array
    gamma_ : float
        Eq. 19 of doi:10.1016/j.engappai.2020.103743.

    Examples
    --------
    >>> svc = AutoGammaSVC().fit([[9, 1], [8, 2], [1, 9], [2, 8]], ["a", "a", "b", "b"])
    >>> svc.gamma_, svc.predict([[70, 30]]).tolist()
    (0.0125, ['a'])
    """

    def __init__(
        self,
        *,
        C: float = 10_000.0,
        equalize: bool = True,
        gamma: str | None = None,
        reduction: str | None = None,
        bins: np.ndarray | None = None,
    ) -> None:
        self.C = C
        self.equalize = equalize
        self.gamma = gamma
        self.reduction = reduction
        self.bins = bins

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from (examples, bins) counts and the class of each example."""
        X, y = validate_data(self, X, y, dtype=float)
        check_non_negative(X, "AutoGammaSVC")
        check_classification_targets(y)
        self.classes_, targets = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise Refusal("The examples hold only 1 class. Give at least two.")
        if not X.any():
            raise Refusal("Every histogram is empty. Give counts of codes.")
        # LDA's axes have a scale of their own, on which Eq. 19 means nothing.
        rule = self.gamma or ("distances" if self.reduction == "lda" else "paper")
        embedding = ScaledCounts.of(X, self.bins, equalize=self.equalize)
        settings = HeadSettings(rule, self.reduction, self.C)
        self.head_ = Head.fit([embedding], [X], targets, settings)
        self.gamma_ = self.head_.gamma
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class of each row of (samples, bins) counts."""
        winners = vote(self._decisions(X))
        return np.asarray(self.classes_[winners])

    def decision_function(self, X: Any) -> np.ndarray:
        """Compute the margin for the second of two classes; for more, a score per class."""
        decisions = self._decisions(X)
        if len(self.classes_) == 2:
            return decisions[:, 1, 0]
        # Probabilities are below 1, so the class that `predict` gives always scores highest.
        return np.eye(len(self.classes_))[vote(decisions)] + probabilities(decisions)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        tags.classifier_tags.poor_score = True  # on scikit-learn's test blobs, which are no counts
        return tags

    def _decisions(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.head_.decisions([validate_data(self, X, dtype=float, reset=False)])[0]
