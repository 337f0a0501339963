"""Distances from new vectors to the training vectors, as the training set says to measure."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mldcbp.core.archive import stored
from mldcbp.core.messages import Refusal
from mldcbp.features.embedding import within_classes

REDUCTIONS = ("pca", "lda")

# A direction that holds this share of the variance within classes counts half.
_HALVING_SHARE = 0.012
# That share is larger among few examples, whose directions are mostly luck or wrong answers.
_FEW_EXAMPLES = 6
_MOST_DAMPED = 32


@dataclass(frozen=True, eq=False)
class Metric:
    """The training vectors, and how to measure to them. `kind` says what `directions` are for.

    "plain" has none. "projected" measures along them only. "damped" takes them, the directions
    in which examples of one class differ, partly out, and then measures angles, because the
    length of a vector says more about a region's size than about its texture.
    """

    kind: str = stored("kind")
    #: (examples, features), less `centre`.
    vectors: np.ndarray = stored("vectors")
    centre: np.ndarray = stored("centre")
    #: (features, k)
    directions: np.ndarray = stored("directions")

    @classmethod
    def fit(cls, vectors: np.ndarray, targets: np.ndarray, kind: str) -> "Metric":
        """Fit a metric whose `kind` is "plain", "damped" or one of the reductions."""
        # Damped vectors are departures from the mean already, and their origin must stay.
        centre = np.zeros_like(vectors[0]) if kind == "damped" else vectors.mean(axis=0)
        vectors = vectors - centre
        if kind in REDUCTIONS:
            return cls("projected", vectors, centre, reduce(vectors, targets, kind))
        if kind == "damped":
            return cls(kind, vectors, centre, _nuisances(vectors, targets))
        return cls(kind, vectors, centre, np.empty((len(centre), 0), vectors.dtype))

    def measure(self, vectors: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Measure squared distances to each training vector: for the kernel, and unaltered.

        Without `vectors`, those between the training vectors themselves.
        """
        if vectors is None:
            vectors = self.vectors
        elif self.kind != "damped":
            vectors = vectors - self.centre
        products, along = np.split(vectors @ self._vectors_and_directions, [len(self.vectors)], 1)
        lengths = squared_lengths(vectors)
        plain = squared_distances(products, lengths, self._lengths)
        if self.kind == "plain":
            return plain, plain
        shared = along @ self._along.T
        parts = squared_lengths(along)
        training_parts = squared_lengths(self._along)
        if self.kind == "projected":
            return squared_distances(shared, parts, training_parts), plain
        # Twice the negative cosine, in place of `shared`.
        distances = np.subtract(shared, products, out=shared)
        distances *= 2 / np.sqrt(np.maximum(lengths - parts, 1e-12))[:, None]
        distances *= 1 / np.sqrt(np.maximum(self._lengths - training_parts, 1e-12))
        distances += 2
        return distances.clip(0, 4, out=distances), plain

    @cached_property
    def _vectors_and_directions(self) -> np.ndarray:
        """Stack vectors and directions, because one product takes little longer than either."""
        return np.concatenate([self.vectors, self.directions.T], dtype=self.vectors.dtype).T

    @cached_property
    def _lengths(self) -> np.ndarray:
        return squared_lengths(self.vectors)

    @cached_property
    def _along(self) -> np.ndarray:
        return np.asarray(self.vectors @ self.directions)


def reduce(vectors: np.ndarray, targets: np.ndarray, kind: str) -> np.ndarray:
    """Find the principal axes that hold 95% of the variance, or the discriminants among them."""
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    if not np.ptp(vectors, axis=0).any():
        raise Refusal("The examples are all alike, so they have no axes. Give others.")
    pca = PCA(min(*vectors.shape, 200), random_state=0).fit(vectors)
    axes = pca.components_[
        : max(2, np.searchsorted(pca.explained_variance_ratio_.cumsum(), 0.95) + 1)
    ].T
    if kind == "pca":
        return np.ascontiguousarray(axes)
    if np.unique(targets, return_counts=True)[1].min() < 2:
        raise Refusal("LDA needs two examples of every class. Add some, or choose PCA.")
    # Shrunk, because a few examples cannot fill a covariance matrix.
    lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.1).fit(vectors @ axes, targets)
    return np.asarray(axes @ lda.scalings_[:, : len(lda.classes_) - 1], vectors.dtype)


def _nuisances(vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Find the main directions of variance within classes, each as long as what it loses."""
    from scipy.linalg import eigh

    residuals = within_classes(vectors, targets)
    is_tall = len(residuals) > residuals.shape[1]
    products = residuals.T @ residuals if is_tall else residuals @ residuals.T  # the smaller
    count = len(products)
    variances, axes = eigh(products, subset_by_index=(max(count - _MOST_DAMPED, 0), count - 1))
    variances = np.maximum(variances, 0)
    deviations = axes * np.sqrt(variances) if is_tall else residuals.T @ axes
    floor = (_HALVING_SHARE + (_FEW_EXAMPLES / len(vectors)) ** 2) * products.trace() + 1e-9
    return np.asarray(deviations / np.sqrt(variances + floor), vectors.dtype)


def choose_gamma(rule: str, distances: np.ndarray, features: int, total_count: float) -> float:
    """Choose γ by the named rule, given the squared distances between the training examples."""
    examples = len(distances)
    mean_distance = float(distances.sum(dtype=float)) / (examples * (examples - 1))
    denominators = {
        "paper": 2 * total_count,  # Eq. 19
        "distances": 2 * mean_distance or 1,
        "kim": 2 * 13**4.1,  # as Table 7 quotes Kim et al. 2002
        "li": 2 * 5**2,  # as Table 7 quotes Li et al. 2003
        "libsvm": features,
        "images": examples,  # the paper's reading of libsvm's default
    }
    if rule not in denominators:
        raise Refusal(f"There is no γ rule {rule!r}. Choose from {', '.join(denominators)}.")
    return 1 / denominators[rule]


def squared_distances(products: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Compute squared distances from inner products and the vectors' squared lengths."""
    distances = products * -2
    distances += rows[:, None]
    distances += columns
    return np.maximum(distances, 0, out=distances)


def distances_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compute the squared distance from each row of one array to each of the other."""
    return squared_distances(first @ second.T, squared_lengths(first), squared_lengths(second))


def rbf_kernel(distances: np.ndarray) -> np.ndarray:
    """Turn the squared distances among some vectors into likenesses, with γ from their mean."""
    return np.asarray(np.exp(-distances / (2 * max(mean_over_pairs(distances), 1e-6))))


def squared_lengths(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,ij->i", vectors, vectors))


def mean_over_pairs(matrix: np.ndarray) -> float:
    """Average a square matrix without its diagonal."""
    return float(matrix.sum(dtype=float) - matrix.trace()) / max(matrix.size - len(matrix), 1)
