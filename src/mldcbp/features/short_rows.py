"""An object's histograms in a few bytes each, so that a whole folder of objects can be kept.

Each histogram's root is projected on fixed axes. Neither the classes nor the other objects enter,
so an object is measured once, and gets the same row in every folder.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from typing import Any, ClassVar, Self

import numpy as np

from mldcbp.core.archive import stored
from mldcbp.core.jit import inlined, kernel
from mldcbp.core.messages import Refusal
from mldcbp.features.embedding import (
    BLEND,
    Embedding,
    HellingerEmbedding,
    class_balance,
    part_weights,
    prior_counts,
)
from mldcbp.features.family import FeatureFamily

_FEWEST_COMPONENTS, _MOST_COMPONENTS = 12, 32
# Beyond an outline, so many leading components follow focus and noise more than the tissue.
_DAMPED_COMPONENTS = 8
# A byte holds the signed root of a number from -1 to 1, which is finest where most numbers lie.
_LARGEST_BYTE = 127


@dataclass(frozen=True, kw_only=True)
class ScaleHistograms(FeatureFamily):
    """A family whose counts are a flattened (scale, part, bin) array."""

    #: What its short row may take. Those of all families come to under 2 kB.
    row_bytes: ClassVar[int]

    scales: tuple[int, ...] = stored("scales")
    #: How many numbers stand for a histogram of folded codes. With 0, it is kept whole.
    components: int = stored("components", 0)

    @property
    @abstractmethod
    def layout(self) -> tuple[int, int, int]:
        """Return the numbers of scales, parts and bins."""

    @property
    @abstractmethod
    def kinds(self) -> list[str]:
        """Say what each part counts."""

    @property
    def embedding(self) -> type[Embedding]:
        return ShortEmbedding if self.components else HellingerEmbedding

    @property
    def width(self) -> int:
        return int(np.prod(self.layout))

    @property
    def row_width(self) -> int:
        scales, parts, _ = self.layout
        return scales * (1 + parts * self.components) if self.components else self.width

    def with_short_rows(self, copies: int) -> Self:
        scales, parts, _ = self.layout
        components = self.row_bytes // (copies * scales * parts)
        return replace(self, components=min(max(components, _FEWEST_COMPONENTS), _MOST_COMPONENTS))

    def shorten(self, values: np.ndarray) -> np.ndarray:
        """Shorten rows to bytes: how far each scale can be believed, and then the components."""
        if not self.components:
            return values
        counts = np.ascontiguousarray(values, np.float32).reshape(-1, *self.layout)
        rows = np.zeros((len(counts), self.row_width), np.int8)
        mean, axes = mean_and_axes(self.components)
        scratch = np.empty((2, len(mean)), np.float32)
        _project(counts, prior_counts(self.scales), mean, np.sqrt(mean), axes, scratch, rows)
        return rows


@dataclass(frozen=True, eq=False)
class ShortEmbedding(Embedding):
    """As `HellingerEmbedding`, for short rows."""

    metric = "damped"

    #: Both are (scales, parts, components).
    mean: np.ndarray = stored("mean")
    weights: np.ndarray = stored("weights")
    blend: float = stored("blend")

    @classmethod
    def fit(cls, family: Any, rows: np.ndarray, targets: np.ndarray) -> Self:
        belief, components = _decode(rows, (*family.layout[:2], family.components))
        balance = class_balance(targets).astype(np.float32)
        mean_belief = balance @ belief
        shares = balance[:, None] * belief / np.maximum(mean_belief, 1e-9)
        mean = np.einsum("ns,nspc->spc", shares, components)
        components -= mean
        squares = np.einsum("nspc,nspc->nsp", components, components)
        spread = np.einsum("ns,nsp->sp", balance[:, None] * belief**2, squares)
        damped = _DAMPED_COMPONENTS if family.looks_outside else 1
        emphasis = np.sqrt(np.arange(1, family.components + 1, dtype=np.float32).clip(max=damped))
        return cls(mean, part_weights(family, mean_belief, spread)[..., None] * emphasis, BLEND)

    def shapes(self, family: Any) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(("mean", "weights"), (*family.layout[:2], family.components))

    def transform(self, rows: np.ndarray) -> np.ndarray:
        belief, components = _decode(rows, self.mean.shape)
        components -= self.mean
        components *= self.weights
        scales = np.arange(len(self.mean))
        identity = np.eye(len(scales), dtype=np.float32)
        beside = identity[(scales - 1).clip(min=0)] + identity[(scales + 1).clip(max=scales[-1])]
        by_scale = components.reshape(len(rows), len(scales), self.mean[0].size)
        blended = (identity + np.float32(self.blend) * beside) * belief[:, None] @ by_scale
        return np.asarray(blended.reshape(len(rows), self.mean.size))


def _decode(rows: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    roots = rows.astype(np.float32) / _LARGEST_BYTE
    belief, components = np.split(roots, shape[:1], axis=1)
    return belief**2, (components * abs(components)).reshape(len(rows), *shape)


@cache
def mean_and_axes(components: int) -> tuple[np.ndarray, np.ndarray]:
    """Load the axes of tests/make_histogram_axes.py, on which stored models depend."""
    with files(__package__).joinpath("histogram_axes.npy").open("rb") as file:
        table = np.load(file)
    if not 0 < components < table.shape[1]:
        raise Refusal(f"A histogram has 1 to {table.shape[1] - 1} components, not {components}.")
    return table[:, 0].copy(), table[:, 1 : 1 + components].copy()


@kernel
def _project(
    counts: np.ndarray,
    priors: np.ndarray,
    mean: np.ndarray,
    root: np.ndarray,
    axes: np.ndarray,
    scratch: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Project rows without a matrix product, whose rounding would depend on the other rows."""
    count, scales, parts, bins = counts.shape
    components = axes.shape[1]
    departure, sums = scratch[0], scratch[1]
    for row in range(count):
        for scale in range(scales):
            total = np.float32(0)
            for code in range(bins):
                total += counts[row, scale, 0, code]
            per_count = np.float32(1) / (total + priors[scale])
            belief = total * per_count
            rows[row, scale] = _to_byte(belief)
            for part in range(parts if rows[row, scale] else 0):
                for code in range(bins):
                    pooled = counts[row, scale, part, code] + priors[scale] * mean[code]
                    departure[code] = math.sqrt(pooled * per_count) - root[code]
                _along_axes(departure, axes, sums)
                first = scales + (scale * parts + part) * components
                for number in range(components):
                    rows[row, np.uintp(first + number)] = _to_byte(sums[number] / belief)


@inlined
def _along_axes(vector: np.ndarray, axes: np.ndarray, sums: np.ndarray) -> None:
    """Sum along the axes three bins at a time, so that each sum is stored a third as often."""
    bins, components = axes.shape
    for number in range(components):
        sums[number] = 0
    for code in range(0, bins - 2, 3):
        a = axes[code]
        b = axes[code + 1]
        c = axes[code + 2]
        x = vector[code]
        y = vector[code + 1]
        z = vector[code + 2]
        for number in range(components):
            sums[number] = sums[number] + x * a[number] + y * b[number] + z * c[number]
    for code in range(bins // 3 * 3, bins):
        for number in range(components):
            sums[number] += vector[code] * axes[code, number]


@inlined
def _to_byte(value: Any) -> Any:
    return np.int8(round(math.copysign(math.sqrt(min(abs(value), 1.0)), value) * _LARGEST_BYTE))
