"""A pixel's features to its class: for each pair of classes, its own weights and its own SVM.

A membrane differs from its cell by a ridge, and one tissue from another by texture. So every
pair weighs the blocks of features anew, by what tells its strokes apart.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mldcbp.classifier.pixels.exposures import KnownExposures
from mldcbp.classifier.regions.metric import distances_between
from mldcbp.core import jit
from mldcbp.core.archive import stored
from mldcbp.features.families.texture import Texture
from mldcbp.features.filters import Layout, filter_layout
from mldcbp.features.pixels import WINDOW_FACTORS

#: The principal components that are kept of the texture.
COMPONENTS = 16
#: The kernel is taken to this many centres of each class in a pair, however much is painted.
CENTRES = 8
_GAMMA, _PENALTY, _LEAST_CORRELATION, _POWER = 0.5, 0.2, 0.15, 3
# Each class is learnt from this many varied copies of its examples.
_COPIES = 300
# Strokes keep to the middle of a class, and near its border a feature sees some of another class.
# So half the copies are moved towards one, in each block by up to this share: the wider the block
# looks, the more. The three windows come first, and then the blocks of `filter_bank`.
_MIXING = np.array([0.4, 0.48, 0.64, 0.32, 0.36, 0.56, 0.52, 0.32, 0.44])
_DEVIATION_BLOCK = 6
# Lighting is uneven, so the copies differ in brightness by this share of the image's spread.
_SHADING = 0.15
_LOG_ODDS_PER_MARGIN = 3.5
# A feature that is the same on all strokes, as in flat areas, must not be magnified without end.
_LEAST_UNIT, _LEAST_TEXTURE_UNIT, _LEAST_SPREAD = 0.02, 0.5, 0.01


@dataclass(frozen=True, eq=False)
class PixelHead:
    """Its features are the components in each window, followed by the filters.

    Classes are numbered from 0, and their pairs are in the order of `np.triu_indices`.
    """

    #: (texture width, components)
    axes: np.ndarray = stored("axes")
    #: (features,) the block that each belongs to, its training mean, and its unit.
    blocks: np.ndarray = stored("blocks")
    mean: np.ndarray = stored("mean")
    units: np.ndarray = stored("units")
    #: (2, features) the range of the training, in those units. A value beyond it counts as the
    #: nearest that is known, or one outlandish feature would silence all the others.
    limits: np.ndarray = stored("limits")
    #: (pairs, blocks) what multiplies a block's squared distance in the kernel's exponent.
    gammas: np.ndarray = stored("gammas")
    #: (pairs, centres, features), in units from the mean.
    centres: np.ndarray = stored("centres")
    #: (pairs, centres) and (pairs,). A positive decision favours the first class.
    coefficients: np.ndarray = stored("coefficients")
    intercepts: np.ndarray = stored("intercepts")
    #: (blocks,) the mean share of each in the pairs' distances.
    weights: np.ndarray = stored("weights")
    #: Without them, each plane is taken at its own exposure.
    exposures: KnownExposures | None = None

    @classmethod
    def fit(
        cls, texture: Texture, rows: np.ndarray, targets: np.ndarray, places: np.ndarray
    ) -> Self:
        """Fit to rows of `PixelFeatures.at`. `places` are in units of the window."""
        random = np.random.default_rng(0)
        members = [random.permutation(np.flatnonzero(targets == n)) for n in np.unique(targets)]
        few = [rows_of_class[:100] for rows_of_class in members]
        sample = np.concatenate([rows_of_class[: 360 // len(members)] for rows_of_class in members])
        axes = _principal_axes(texture, _windows(rows[sample], texture.width)[:, 1])
        blocks, is_intensity, at_edge = layout = feature_layout(texture)
        features = _projected(rows, axes)

        def shaded(chosen: np.ndarray) -> np.ndarray:
            return features[chosen] + random.normal(0, _SHADING, (len(chosen), 1)) * is_intensity

        copies = np.array([shaded(np.resize(rows_of_class, _COPIES)) for rows_of_class in members])
        # Strokes avoid the edges between classes, which must not look outlandish for that.
        step = copies[..., is_intensity].mean(axis=(1, 2)).std()
        mean = copies.mean(axis=(0, 1))
        units = np.hypot(copies.std(axis=(0, 1)), step * at_edge).clip(min=_LEAST_UNIT)
        # The windows share one origin and unit, so that components keep their proportions.
        is_texture = blocks < len(WINDOW_FACTORS)
        mean[is_texture] = np.resize(mean[:COMPONENTS], is_texture.sum())
        units[is_texture] = max(units[0], _LEAST_TEXTURE_UNIT)
        pure = (copies - mean) / units
        mixed = (_near_borders(copies, layout, random) - mean) / units
        fitted = []
        for one, other in zip(*np.triu_indices(len(members), 1), strict=True):
            both = np.r_[few[one], few[other]]
            first = len(few[one])
            values = np.vstack([pure[one, :first], pure[other, : len(few[other])]])
            shares, gammas = _weigh(values, blocks, targets[both], places[both])
            fitted.append((gammas, *_fit_pair(mixed[one], mixed[other], gammas[blocks]), shares))
        *pairs, shares = (np.array(part, np.float32) for part in zip(*fitted, strict=True))
        mean = mean.astype(np.float32)
        units = units.astype(np.float32)
        limits = np.array([mixed.min(axis=(0, 1)), mixed.max(axis=(0, 1))], np.float32)
        return cls(axes, blocks, mean, units, limits, *pairs, shares.mean(axis=0))  # type: ignore[call-arg, arg-type]

    @property
    def classes(self) -> int:
        return int(np.sqrt(2 * len(self.intercepts))) + 1

    @property
    def family_weights(self) -> dict[str, float]:
        """Give each family's share of the model. The filters count as intensity."""
        texture = float(self.weights[: len(WINDOW_FACTORS)].sum())
        return {"texture": texture, "intensity": 1 - texture}

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Compute the (rows, classes) probabilities of rows of `PixelFeatures.at`."""
        return self.probabilities(((_projected(rows, self.axes) - self.mean) / self.units).T).T

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        """Turn standardised (features, points) into (classes, points) probabilities."""
        exponents, contests = self._matrices
        count = features.shape[1]
        decisions = np.empty((len(self.intercepts), 1, count), np.float32)
        step = max(64, 2**16 // len(exponents))  # so that the kernel stays in the processor's cache
        features = np.ascontiguousarray(features, np.float32)
        terms = np.ones((exponents.shape[1], step), np.float32)
        kernel = np.empty((len(exponents), step), np.float32)
        by_pair = kernel.reshape(*self.coefficients.shape, step)
        for start in range(0, count, step):
            _fill_terms(features, start, self.limits, self.blocks, terms)
            np.exp(np.matmul(exponents, terms, out=kernel), out=kernel)
            scores = self.coefficients[:, None] @ by_pair
            decisions[..., start : start + step] = scores[..., : count - start]
        log_odds = _LOG_ODDS_PER_MARGIN * (decisions[:, 0] + self.intercepts[:, None])
        odds = np.exp(log_odds.clip(-30, 30))
        # Coupled as in `svm.probabilities`.
        shares = 1 / (1 + contests[0] @ (1 / odds) + contests[1] @ odds)
        return np.asarray(shares / shares.sum(axis=0))

    def shapes(self, texture: Texture, classes: int) -> dict[str, tuple[int, ...]]:
        """List the shape that each array must have, against which a stored one is checked."""
        blocks = feature_layout(texture).blocks
        pairs = classes * (classes - 1) // 2
        return {
            "axes": (texture.width, COMPONENTS),
            **dict.fromkeys(("blocks", "mean", "units"), blocks.shape),
            "limits": (2, len(blocks)),
            "gammas": (pairs, blocks.max() + 1),
            "centres": (pairs, 2 * CENTRES, len(blocks)),
            "coefficients": (pairs, 2 * CENTRES),
            "intercepts": (pairs,),
            "weights": (blocks.max() + 1,),
        }

    @cached_property
    def _matrices(self) -> tuple[np.ndarray, ...]:
        """Write each kernel's exponent as a matrix on features, blocks' squared lengths and 1."""
        weighted = self.centres * self.gammas[:, None, self.blocks]
        lengths = (weighted * self.centres).sum(axis=2, keepdims=True)
        gammas = self.gammas[:, None].repeat(self.centres.shape[1], axis=1)
        exponents = np.concatenate(np.concatenate([2 * weighted, -gammas, -lengths], axis=2))
        contests = (
            np.arange(self.classes)[:, None] == np.stack(np.triu_indices(self.classes, 1))[:, None]
        )
        return tuple(matrix.astype(np.float32) for matrix in (exponents, contests))


@jit.kernel
def _fill_terms(
    features: np.ndarray, start: int, limits: np.ndarray, blocks: np.ndarray, terms: np.ndarray
) -> None:
    """Fill in some points' clipped features, and then each block's squared length."""
    width = len(features)
    count = min(terms.shape[1], features.shape[1] - start)
    for row in range(width, len(terms) - 1):
        for point in range(count):
            terms[row, point] = 0
    for number in range(width):
        values = features[number, start:]
        clipped = terms[number]
        lengths = terms[width + blocks[number]]
        least, most = limits[0, number], limits[1, number]
        for point in range(count):
            value = min(max(values[point], least), most)
            clipped[point] = value
            lengths[point] += value * value


def separation(
    texture: Texture, rows: np.ndarray, targets: np.ndarray, places: np.ndarray
) -> float:
    """Measure how well the best block tells two classes apart, given rows of `PixelFeatures.at`."""
    blocks = feature_layout(texture).blocks
    features = _projected(rows, _principal_axes(texture, _windows(rows, texture.width)[:, 1]))
    units = np.where(blocks < len(WINDOW_FACTORS), 1, features.std(axis=0).clip(min=_LEAST_UNIT))
    return float(_correlations(_block_distances(features / units, blocks), targets, places).max())


def feature_layout(texture: Texture) -> Layout:
    blocks, is_intensity, at_edge = filter_layout(texture.channels, texture.colour)
    windows = np.arange(len(WINDOW_FACTORS)).repeat(COMPONENTS)
    others = (np.pad(flags, (len(windows), 0)) for flags in (is_intensity, at_edge))
    return Layout(np.r_[windows, blocks + len(WINDOW_FACTORS)], *others)


def _windows(rows: np.ndarray, width: int) -> np.ndarray:
    return rows[:, : len(WINDOW_FACTORS) * width].reshape(len(rows), -1, width)


def _projected(rows: np.ndarray, axes: np.ndarray) -> np.ndarray:
    components = (window @ axes for window in _windows(rows, len(axes)).swapaxes(0, 1))
    return np.hstack([*components, rows[:, len(WINDOW_FACTORS) * len(axes) :]])


def _principal_axes(texture: Texture, roots: np.ndarray) -> np.ndarray:
    """Fit the axes of the histograms. Each kind counts alike, and a coarse scale less."""
    parts = (roots - roots.mean(axis=0)).reshape(-1, *texture.layout).astype(float)
    kinds = np.array(texture.kinds)
    spread = (parts**2).mean(axis=0).sum(axis=2) @ (kinds[:, None] == kinds)
    weights = (spread.clip(min=_LEAST_SPREAD) * np.array(texture.scales)[:, None]) ** -0.5
    vectors = (parts * weights[..., None]).reshape(len(roots), -1)
    variances, mixes = np.linalg.eigh(vectors @ vectors.T)
    variances = variances[::-1][:COMPONENTS]
    mixes = mixes[:, ::-1][:, :COMPONENTS]
    axes = np.zeros((texture.width, COMPONENTS), np.float32)
    axes[:, : len(variances)] = vectors.T @ mixes / np.sqrt(variances.clip(min=1e-3))
    return axes * weights.repeat(texture.layout[2]).astype(np.float32)[:, None]


def _near_borders(pure: np.ndarray, layout: Layout, random: np.random.Generator) -> np.ndarray:
    """Make (class, copy, feature) copies, half of them as they would look beside another class."""
    classes, copies, _ = pure.shape
    others = (np.arange(classes)[:, None] + random.integers(1, classes, copies)) % classes
    nearness = random.uniform(0.5, 1, (copies, 1)) * random.integers(0, 2, (copies, 1))
    steps = pure[others, random.permutation(copies)] - pure
    # A border is an edge too, so the local deviation there is more than on either side.
    edges = abs(steps[..., layout.is_intensity].mean(axis=2, keepdims=True)) * layout.at_edge
    changes = _MIXING[layout.blocks] * steps + edges * (layout.blocks == _DEVIATION_BLOCK)
    return np.asarray(pure + nearness * changes)


def _weigh(
    values: np.ndarray, blocks: np.ndarray, targets: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find each block's share and γ. A block is worth what it knows about distant strokes."""
    distances = _block_distances(values, blocks)
    shares = (_correlations(distances, targets, places).clip(min=0) + _LEAST_CORRELATION) ** _POWER
    shares /= _MIXING[: len(shares)]  # of two that know as much, the finer draws the truer edge
    shares /= shares.sum()
    return shares, _GAMMA * shares / distances.mean(axis=(1, 2)).clip(min=0.5)


def _block_distances(values: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    block_values = (values[:, blocks == number] for number in range(blocks.max() + 1))
    return np.array([distances_between(block, block) for block in block_values], np.float32)


def _correlations(distances: np.ndarray, targets: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Correlate, for each block, being far apart in it with being of different classes.

    Neighbours along a stroke are left out: they are alike in any wide window, whatever the class.
    """
    same = targets[:, None] == targets
    far = distances_between(places, places) > 1
    pairs = far if (far & same).any() and (far & ~same).any() else np.ones_like(far)
    chosen = np.flatnonzero(np.triu(pairs))
    apart = distances.reshape(len(distances), -1).take(chosen, axis=1)
    alike = same.take(chosen) - same.take(chosen).mean()
    return np.asarray(-(apart @ alike) / len(alike) / (apart.std(axis=1) * alike.std() + 1e-9))


def _fit_pair(
    one: np.ndarray, other: np.ndarray, gammas: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Fit an SVM whose kernel is taken to a few centres, by Nyström's method."""
    from sklearn.svm import LinearSVC  # a second to import, and prediction does without

    scale = np.sqrt(gammas)
    centres = np.vstack([_cluster_centres(one * scale), _cluster_centres(other * scale)])
    variances, axes = np.linalg.eigh(np.exp(-distances_between(centres, centres)))
    whitening = axes / np.sqrt(variances.clip(min=0) + 1e-4)
    inputs = np.exp(-distances_between(np.vstack([one, other]) * scale, centres)) @ whitening
    mean = inputs.mean(axis=0)  # or the intercept would be penalised
    is_first = np.arange(len(inputs)) < len(one)
    svm = LinearSVC(C=_PENALTY, dual=False, tol=1e-6).fit(inputs - mean, is_first)
    return centres / scale, whitening @ svm.coef_[0], svm.intercept_[0] - mean @ svm.coef_[0]


def _cluster_centres(values: np.ndarray) -> np.ndarray:
    """Run two rounds of k-means. More would add little, and let rounding errors grow."""
    centres = values[:CENTRES]
    for _ in range(2):
        nearest = distances_between(values, centres).argmin(axis=1) == np.arange(CENTRES)[:, None]
        centres = (nearest @ values + centres) / (nearest.sum(axis=1, keepdims=True) + 1)
    return centres
