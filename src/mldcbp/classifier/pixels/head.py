"""A pixel's features to its class: for each pair of classes, its own weights and its own SVM.

A membrane differs from its cell by a ridge, and one tissue from another by texture. So every
pair weighs the blocks of features anew, by what tells its strokes apart.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mldcbp.classifier.regions.metric import distances_between
from mldcbp.core import jit
from mldcbp.core.archive import stored
from mldcbp.features import filters
from mldcbp.features.filters import Layout, Neighbourhood
from mldcbp.features.pixels import WINDOW_FACTORS, PixelFeatures

#: The principal components that are kept of the texture.
COMPONENTS = 16
# The kernel is taken to this many centres of each class in a pair, however much is painted.
_CENTRES = 8
_GAMMA, _RIDGE, _LEAST_CORRELATION, _POWER = 0.5, 2.5, 0.15, 3
# Each class is learnt from so many varied copies of its examples, and weighed by the first few.
_COPIES, _WEIGHED_COPIES = 300, 100
# Strokes keep to the middle of a class, and near its border a feature sees some of another class.
# So half the copies are moved towards one, in each block by up to this share: the wider the block
# looks, the more. The three windows come first, and then the blocks of `filter_bank`.
_MIXING = np.array([0.4, 0.48, 0.64, 0.32, 0.36, 0.56, 0.52, 0.32, 0.44, 0.44])
_DEVIATION_BLOCK = len(WINDOW_FACTORS) + filters.DEVIATION_BLOCK
_LEVEL_BLOCK = len(WINDOW_FACTORS) + filters.LEVEL_BLOCK
# A place is empty if its own deviation is under about this share of the spread around it.
_EMPTY = 0.1
# The absolute level comes to count as its correlation leads those of all other blocks by so much.
_LEAD_OF_LEVEL = 0.3, 0.5
# Lighting is uneven, so the copies differ in brightness by this share of the spread around them.
_SHADING = 0.15
_LOG_ODDS_PER_MARGIN = 3.5
# A feature that is the same on all strokes, as in flat areas, must not be magnified without end.
_LEAST_UNIT, _LEAST_TEXTURE_UNIT, _LEAST_SPREAD = 0.02, 0.5, 0.003


class Strokes(NamedTuple):
    """Points on strokes. Each array has a row for each."""

    #: As `PixelFeatures.at` gives them.
    rows: np.ndarray
    #: The number of its class, and of its stroke.
    targets: np.ndarray
    strokes: np.ndarray
    #: In units of the window, with each plane far from the others.
    places: np.ndarray


@dataclass(frozen=True, eq=False)
class PixelHead:
    """The SVMs that turn a pixel's features into the probability of each class.

    Its features are the components in each window, followed by the filters.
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

    @classmethod
    def fit(cls, features: PixelFeatures, points: Strokes, brightness: bool | None) -> Self:
        """Fit to points on strokes. Unless `brightness` says so, levels count only if they must."""
        random = np.random.default_rng(0)
        sizes = np.bincount(points.strokes)[points.strokes]
        members = np.array(
            [_draw(points.targets == n, sizes, random) for n in np.unique(points.targets)]
        )
        windows = features.split(points.rows)[0]
        axes = _principal_axes(features, windows[members[:, : 360 // len(members)].ravel(), 1])
        layout = feature_layout(features)
        blocks = layout.blocks
        copies = _copies(features, points, axes, members.ravel(), random)
        copies = copies.reshape(*members.shape, -1)
        copies += random.normal(0, _SHADING, (*members.shape, 1)) * layout.is_intensity
        mean, units = _mean_and_units(copies, layout)
        pure = (copies - mean) / units
        mixed = pure + _towards_borders(copies, layout, random) / units
        fitted = []
        for pair in np.transpose(np.triu_indices(len(members), 1)):
            both = members[pair, :_WEIGHED_COPIES].ravel()
            values = pure[pair, :_WEIGHED_COPIES].reshape(len(both), -1)
            shares, gammas = _weigh(
                values, blocks, points.targets[both], points.places[both], brightness
            )
            one, other = mixed[pair]
            fitted.append((gammas, *_fit_pair(one, other, gammas[blocks]), shares))
        *pairs, shares = (np.array(part, np.float32) for part in zip(*fitted, strict=True))
        limits = mixed.min(axis=(0, 1)), mixed.max(axis=(0, 1))
        scaling = (np.array(part, np.float32) for part in (mean, units, limits))
        return cls(axes, blocks, *scaling, *pairs, shares.mean(axis=0))  # type: ignore[call-arg, arg-type]

    @property
    def uses_level(self) -> bool:
        """Say whether some classes are told apart by their absolute brightness."""
        return bool(self.weights[_LEVEL_BLOCK:].any())

    @property
    def classes(self) -> int:
        return int(np.sqrt(2 * len(self.intercepts))) + 1

    @property
    def family_weights(self) -> dict[str, float]:
        """Give each family's share of the model. The filters count as intensity."""
        texture = float(self.weights[: len(WINDOW_FACTORS)].sum())
        return {"texture": texture, "intensity": 1 - texture}

    def predict(self, features: PixelFeatures, rows: np.ndarray) -> np.ndarray:
        """Compute the (rows, classes) probabilities of rows of `PixelFeatures.at`."""
        windows, responses, _ = features.split(rows)
        textures = (windows @ self.axes).reshape(len(rows), -1)
        return self.probabilities(np.hstack([textures, responses]).T).T

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        """Turn (features, points) into (classes, points) probabilities."""
        exponents, contests = self._matrices
        count = features.shape[1]
        decisions = np.empty((len(self.intercepts), 1, count), np.float32)
        step = max(64, 2**16 // len(exponents))  # so that the kernel stays in the processor's cache
        features = np.ascontiguousarray(features, np.float32)
        terms = np.ones((exponents.shape[1], step), np.float32)
        kernel = np.empty((len(exponents), step), np.float32)
        scaling = np.vstack([self.mean, 1 / self.units, self.limits])
        by_pair = kernel.reshape(*self.coefficients.shape, step)
        for start in range(0, count, step):
            _fill_terms(features, start, scaling, self.blocks, terms)
            np.exp(np.matmul(exponents, terms, out=kernel), out=kernel)
            scores = self.coefficients[:, None] @ by_pair
            decisions[..., start : start + step] = scores[..., : count - start]
        log_odds = _LOG_ODDS_PER_MARGIN * (decisions[:, 0] + self.intercepts[:, None])
        odds = np.exp(log_odds.clip(-30, 30))
        # Coupled as in `svm.probabilities`.
        shares = 1 / (1 + contests[0] @ (1 / odds) + contests[1] @ odds)
        return np.asarray(shares / shares.sum(axis=0))

    def shapes(self, features: PixelFeatures, classes: int) -> dict[str, tuple[int, ...]]:
        """List the shape that each array must have, against which a stored one is checked."""
        blocks = feature_layout(features).blocks
        pairs = classes * (classes - 1) // 2
        centres = self.coefficients.shape[-1]
        return {
            "axes": (features.width, COMPONENTS),
            **dict.fromkeys(("blocks", "mean", "units"), blocks.shape),
            "limits": (2, len(blocks)),
            "gammas": (pairs, blocks.max() + 1),
            "centres": (pairs, centres, len(blocks)),
            "coefficients": (pairs, centres),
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
    features: np.ndarray, start: int, scaling: np.ndarray, blocks: np.ndarray, terms: np.ndarray
) -> None:
    """Fill in some points' standardised features, and then each block's squared length."""
    width = len(features)
    count = min(terms.shape[1], features.shape[1] - start)
    for row in range(width, len(terms) - 1):
        for point in range(count):
            terms[row, point] = 0
    for number in range(width):
        values = features[number, start:]
        clipped = terms[number]
        lengths = terms[width + blocks[number]]
        mean, factor, least, most = scaling[:, number]
        for point in range(count):
            value = min(max((values[point] - mean) * factor, least), most)
            clipped[point] = value
            lengths[point] += value * value


def feature_layout(features: PixelFeatures) -> Layout:
    """Describe the components of the windows, followed by the filters."""
    blocks, *details = features.filter_layout
    windows = np.arange(len(WINDOW_FACTORS)).repeat(COMPONENTS)
    others = (np.pad(flags, (len(windows), 0)) for flags in details)
    return Layout(np.r_[windows, blocks + len(WINDOW_FACTORS)], *others)


def _draw(is_member: np.ndarray, sizes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Choose the points that a class's copies are made of. A stroke counts by its size's root."""
    members = random.permutation(np.flatnonzero(is_member))
    running = np.cumsum(sizes[members] ** -0.5)
    marks = (random.permutation(_COPIES) + 0.5) / _COPIES * running[-1]
    return np.asarray(members[np.searchsorted(running, marks)])


def _copies(
    features: PixelFeatures,
    points: Strokes,
    axes: np.ndarray,
    chosen: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """Give the features of some points, those of empty ones partly as they would be elsewhere.

    Glass looks flat and bright beside tissue, but far from any it is taken against its own noise.
    Wherever it was painted, it must be known in both places.
    """
    layout = features.filter_layout
    windows, responses, around = features.split(points.rows)
    planes = points.places[:, 2]
    order = np.argsort(planes, kind="stable")
    ends = (np.searchsorted(planes[order], planes[chosen], side) for side in ("left", "right"))
    others = order[random.integers(*ends)]
    rows = responses[chosen]
    old = Neighbourhood(around.level[chosen], around.spread[chosen])
    greys = old.level.shape[1]
    deviation = rows[:, layout.blocks == filters.DEVIATION_BLOCK][:, -greys:]
    intensity = rows[:, layout.is_intensity].reshape(len(rows), -1, greys)
    alone = old.level + intensity.mean(axis=1) * old.spread, deviation * old.spread
    beside = Neighbourhood(around.level[others], around.spread[others])
    chances = random.uniform(0, 2, (len(rows), 1))
    is_alone = chances < np.exp(-((deviation / _EMPTY) ** 2))
    is_beside = old.spread * chances < 3 * _EMPTY * beside.spread * (1 - chances)
    new = Neighbourhood(*np.select([is_beside, is_alone], [beside, alone], np.array(old)))
    textures = (windows @ axes)[chosen]
    textures = np.where(is_alone.all(axis=1)[:, None, None], textures[:, :1], textures)
    moved = filters.against(rows, layout, old, new)
    return np.hstack([textures.reshape(len(rows), -1), moved], dtype=float)


def _mean_and_units(copies: np.ndarray, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Find how to standardise (class, copy, feature) values."""
    mean = copies.mean(axis=(0, 1))
    # Strokes avoid the edges between classes, which must not look outlandish for that.
    step = copies[..., layout.is_intensity].mean(axis=(1, 2)).std()
    least = _LEAST_UNIT * np.where((layout.blocks == _LEVEL_BLOCK) & (mean != 0), abs(mean), 1)
    units = np.hypot(copies.std(axis=(0, 1)), step * layout.at_edge).clip(min=least)
    # The windows share one origin and unit, so that components keep their proportions.
    is_texture = layout.blocks < len(WINDOW_FACTORS)
    mean[is_texture] = np.resize(mean[:COMPONENTS], is_texture.sum())
    units[is_texture] = max(units[0], _LEAST_TEXTURE_UNIT)
    return mean, units


def _principal_axes(features: PixelFeatures, windows: np.ndarray) -> np.ndarray:
    """Fit the axes of the texture. Each kind of weighting counts alike, and a coarse scale less."""
    kinds = np.array(features.kinds)
    scales = np.array(features.texture.scales)
    parts = (windows - windows.mean(axis=0)).reshape(len(windows), len(scales), len(kinds), -1)
    spread = (parts**2).mean(axis=0).sum(axis=2) @ (kinds[:, None] == kinds)
    weights = ((spread.clip(min=_LEAST_SPREAD) * scales[:, None]) ** -0.5).repeat(parts.shape[3])
    vectors = parts.reshape(len(windows), -1) * weights
    leading = np.linalg.svd(vectors, full_matrices=False)[2][:COMPONENTS].T
    axes = np.zeros((features.width, COMPONENTS), np.float32)
    axes[:, : leading.shape[1]] = leading * weights[:, None]
    return axes


def _towards_borders(pure: np.ndarray, layout: Layout, random: np.random.Generator) -> np.ndarray:
    """Find how half of the (class, copy, feature) values would change beside another class."""
    classes, copies, _ = pure.shape
    others = (np.arange(classes)[:, None] + random.integers(1, classes, copies)) % classes
    nearness = random.uniform(0.5, 1, (copies, 1)) * random.integers(0, 2, (copies, 1))
    steps = pure[others, random.permutation(copies)] - pure
    # A border is an edge too, so the local deviation there is more than on either side.
    edges = abs(steps[..., layout.is_intensity].mean(axis=2, keepdims=True)) * layout.at_edge
    changes = _MIXING[layout.blocks] * steps + edges * (layout.blocks == _DEVIATION_BLOCK)
    return np.asarray(nearness * changes)


def _weigh(
    values: np.ndarray,
    blocks: np.ndarray,
    targets: np.ndarray,
    places: np.ndarray,
    brightness: bool | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Find each block's share and γ. A block is worth what it knows about distant strokes."""
    by_block = (values[:, blocks == number].astype(np.float32) for number in range(len(_MIXING)))
    distances = np.array([distances_between(block, block) for block in by_block])
    correlations = _correlations(distances, targets, places).clip(min=0)
    shares = (correlations + _LEAST_CORRELATION) ** _POWER
    shares /= _MIXING  # of two that know as much, the finer draws the truer edge
    lead = correlations[_LEVEL_BLOCK] - correlations[:_LEVEL_BLOCK].max()
    need = np.interp(lead, _LEAD_OF_LEVEL, [0, 1]) if brightness is None else brightness
    shares[_LEVEL_BLOCK] *= need
    shares *= np.bincount(blocks) > 0  # a grey image has no colours
    shares /= shares.sum()
    return shares, _GAMMA * shares / distances.mean(axis=(1, 2)).clip(min=0.5)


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
    """Fit a least-squares SVM whose kernel is taken to a few centres, by Nyström's method."""
    scale = np.sqrt(gammas)
    centres = np.vstack([_cluster_centres(one * scale), _cluster_centres(other * scale)])
    penalty = _RIDGE * (np.exp(-distances_between(centres, centres)) + 1e-4 * np.eye(len(centres)))
    inputs = np.exp(-distances_between(np.vstack([one, other]) * scale, centres))
    mean = inputs.mean(axis=0)  # or the intercept would be penalised
    inputs -= mean
    signs = np.repeat([1, -1], len(one))
    coefficients = np.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ signs)
    return centres / np.where(scale, scale, 1), coefficients, float(-mean @ coefficients)


def _cluster_centres(values: np.ndarray) -> np.ndarray:
    """Run two rounds of k-means. More would add little, and let rounding errors grow."""
    centres = values[:_CENTRES]
    for _ in range(2):
        nearest = distances_between(values, centres).argmin(axis=1) == np.arange(_CENTRES)[:, None]
        centres = (nearest @ values + centres) / (nearest.sum(axis=1, keepdims=True) + 1)
    return centres
