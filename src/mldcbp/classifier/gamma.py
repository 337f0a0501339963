"""Rules for the γ of the RBF kernel exp(−γ‖x − y‖²), and the distances that it acts on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Training(NamedTuple):
    """What the rules know of a training set."""

    examples: int
    features: int
    total_count: float
    mean_squared_distance: float


RULES: dict[str, Callable[[Training], float]] = {
    "paper": lambda training: 1 / (2 * training.total_count),  # Eq. 19
    "distances": lambda training: 1 / (2 * training.mean_squared_distance or 1),
    "kim": lambda _: 1 / (2 * 13**4.1),  # as Table 7 quotes Kim et al. 2002
    "li": lambda _: 1 / (2 * 5**2),  # as Table 7 quotes Li et al. 2003
    "libsvm": lambda training: 1 / training.features,
    "images": lambda training: 1 / training.examples,  # the paper's reading of libsvm's default
}


def choose_gamma(rule: str, distances: np.ndarray, features: int, total_count: float) -> float:
    """γ by the named rule, given the squared distances between the training examples."""
    if rule not in RULES:
        raise ValueError(f"There is no γ rule {rule!r}. Choose from {', '.join(RULES)}.")
    count = len(distances)
    mean = float(distances.sum(dtype=float)) / (count * (count - 1))
    return RULES[rule](Training(count, features, total_count, mean))


def squared_distances(products: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """From inner products, and the squared lengths of the vectors on either side."""
    distances = products * -2
    distances += rows[:, None]
    distances += columns
    return np.maximum(distances, 0, out=distances)


def distances_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Squared, from each row of one array to each of the other."""
    return squared_distances(first @ second.T, squared_lengths(first), squared_lengths(second))


def squared_lengths(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,ij->i", vectors, vectors))
