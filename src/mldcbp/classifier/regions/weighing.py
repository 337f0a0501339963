"""How much each block of features counts in telling each two classes apart."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy.special import ndtri

from mldcbp.classifier.examples import Places
from mldcbp.classifier.regions.metric import distances_between
from mldcbp.features.families.levels import LevelEmbedding, Levels
from mldcbp.features.family import FeatureFamily, has_features

# A block that describes the object itself has this much evidence before it has shown any.
_LEAST_EVIDENCE = 0.2
# The ground has the most evidence that it can have at this separation. With more, a cell that
# is unlike its neighbours would take their class.
_GROUND_SEPARATION = 0.3
# Examples that are about so many pixels apart share their surroundings.
_NEIGHBOURHOOD = 100
# What is taken from the ground's weight if the examples of each class share one image.
_ONE_IMAGE_DISCOUNT = 0.3
# The pairs of examples that count as mixed in an image before any has been seen.
_PRIOR_PAIRS = 0.3
# Where classes share images this often, against chance, what looks outside counts half.
_HALVING_MIXTURE = 0.12
# More examples of a class would hardly change the weights.
_MOST_PER_CLASS = 100
# Where each class has its own images, levels lose their weight as other blocks separate so well.
ENOUGH_WITHOUT_LEVELS = 0.5, 0.75
# A channel or zone counts by its separation against the best one's, to this power. The constant is
# added to both, since smaller separations are noise.
_VIEW_POWER, _LEAST_VIEW_SEPARATION = 5, 0.05
# Its separation is the mean of its best two blocks.
_BLOCKS_OF_A_VIEW = 2
# Luck moves a separation by about this, times the sum of 1 / examples over the two classes.
_LUCK = 0.6
# A block with no larger share in any decision is dropped, and so are any beyond so many.
_IDLE_SHARE, _MOST_BLOCKS = 0.01, 24


def pair_weights(
    families: Sequence[FeatureFamily],
    features: Sequence[np.ndarray],
    targets: np.ndarray,
    places: Places,
) -> np.ndarray:
    """Weigh the blocks for each pair of classes, as (blocks, classes, classes)."""
    members = np.eye(targets.max() + 1)[targets]
    coverage = [has_features(values) @ members / members.sum(axis=0) for values in features]
    rows = _sample(targets)
    members = members[rows]
    in_one_image = places.images[rows, None] == places.images[rows]
    gaps = distances_between(places.centres[rows], places.centres[rows])
    nearness = in_one_image * np.exp(-gaps / (2 * _NEIGHBOURHOOD**2))
    evidence = [
        level_evidence(family, values, targets)
        if isinstance(family, Levels)
        else (
            1,
            _separation(
                family, values[rows], members, 1 - nearness * family.describes_surroundings
            ),
        )
        for family, values in zip(families, features, strict=True)
    ]
    counts, separation = (np.array(part, float) for part in zip(*evidence, strict=True))
    is_ground = np.array([family.describes_surroundings for family in families])
    is_level = np.array([isinstance(family, Levels) for family in families])
    is_forced = np.array([isinstance(family, Levels) and family.forced for family in families])
    # The cytoplasm is the cell's own, although its patterns reach a little further.
    looks_outside = np.array([f.looks_outside and not f.cytoplasm for f in families])

    trust = _trust(in_one_image, members, separation[is_ground].max(axis=0, initial=0))
    factors = np.where(looks_outside[:, None, None], trust, 1.0)
    # Between images, a level may differ by exposure. It then counts only if little else tells.
    without_levels = separation[~looks_outside & ~is_level].max(axis=0, initial=0)
    in_doubt = np.interp(without_levels, ENOUGH_WITHOUT_LEVELS, [1, 0])
    is_believed = np.maximum(np.interp(trust, [0.5, 0.9], [0, 1]), in_doubt)
    factors[is_level & ~is_forced] = counts[is_level & ~is_forced, None, None] * is_believed
    separation *= factors
    # In a control well, a dim cell is as bright against its neighbours as a bright one elsewhere.
    is_relative = np.array([family.is_relative for family in families])
    factors[is_relative] *= 1 - separation[is_level & ~is_forced].max(axis=0, initial=0)

    # The root evens out middling evidence, which is noisy. A clean separation outweighs the rest.
    weights = np.sqrt(separation / (1 - separation**2)) + _LEAST_EVIDENCE
    weights[is_ground] = np.minimum(separation[is_ground] / _GROUND_SEPARATION, 1)
    weights[is_ground] *= 1 - _ONE_IMAGE_DISCOUNT * _within(in_one_image, members)
    # The ground is needed only as far as the objects themselves leave doubt.
    weights[is_ground] *= 1 - separation[~is_ground].max(axis=0, initial=0) ** 2
    weights *= factors * _view_shares(families, separation, members.sum(axis=0))
    weights[~is_level] += 1e-4  # so that the other blocks share the decision if all are in doubt
    for block, family, shares in zip(weights, families, coverage, strict=True):
        block *= family.prior_weight * np.outer(shares, shares)
    return _without_idle_blocks(families, weights * (1 - np.eye(len(trust))))


def _view_shares(
    families: Sequence[FeatureFamily], separation: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Compare each block's channel and zone with the best ones, from 0 to 1."""
    views = [(isinstance(family, Levels), family.zone, family.channel) for family in families]
    numbers = np.array([views.index(view) for view in views])
    best = {n: np.sort(separation[numbers == n], axis=0)[-_BLOCKS_OF_A_VIEW:] for n in set(numbers)}
    of_view = np.array([best[number].mean(axis=0) for number in numbers])
    # Among many channels one separates two classes by luck, but not the others as well. So each
    # pair's figure moves towards the mean of all pairs, as far as luck could explain.
    overall = of_view.sum(axis=(1, 2), keepdims=True) / (len(sizes) * (len(sizes) - 1))
    luck = _LUCK * (1 / sizes[:, None] + 1 / sizes)
    steadied = overall.clip(of_view - luck, of_view + luck) + _LEAST_VIEW_SEPARATION
    return np.asarray((steadied / steadied.max(axis=0)) ** _VIEW_POWER)


def _without_idle_blocks(families: Sequence[FeatureFamily], weights: np.ndarray) -> np.ndarray:
    """Give no weight to channels that have next to none, so that they need not be measured.

    Each kind of block keeps its best channel, for objects that the others cannot measure.
    """
    peaks = (weights / np.maximum(weights.sum(axis=0), 1e-30)).max(axis=(1, 2))
    kinds = [(type(family), family.zone) for family in families]
    is_kept = np.zeros(len(families), bool)
    for place, block in enumerate(np.argsort(-peaks, kind="stable").tolist()):
        is_first = kinds[block] not in compress(kinds, is_kept)
        is_kept[block] = is_first or (peaks[block] > _IDLE_SHARE and place < _MOST_BLOCKS)
    return np.asarray(weights * is_kept[:, None, None])


def _sample(targets: np.ndarray) -> np.ndarray:
    """Choose some examples of each class, spread evenly over them."""
    chosen = []
    for number in range(targets.max() + 1):
        rows = np.flatnonzero(targets == number)
        count = min(len(rows), _MOST_PER_CLASS)
        chosen.append(rows[np.arange(count) * len(rows) // count])
    return np.concatenate(chosen)


def _separation(
    family: FeatureFamily, values: np.ndarray, members: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    """Correlate, for each two classes, being of different ones with being far apart.

    `pairs` says how much each two examples count. The distances are not fitted to the classes.
    """
    known = has_features(values)
    if not known.any():
        return np.zeros((members.shape[1],) * 2)
    values = values[known]
    vectors = family.embedding.fit(family, values, np.zeros(len(values), int)).comparable(values)
    members = members[known]
    pairs = pairs[np.ix_(known, known)]
    distances = distances_between(vectors, vectors).astype(float)
    between = [_between(distances**power, members, pairs) for power in (1, 2)]
    within = [_within(distances**power, members, pairs) for power in (1, 2)]
    mean, square = np.add(between, within) / 2
    correlation = (between[0] - within[0]) / 2 / np.sqrt(np.maximum(square - mean**2, 1e-6))
    return np.asarray(correlation.clip(0, 0.99) * (within[0] > 0))


def _trust(in_one_image: np.ndarray, members: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """Give near 0 where two classes each have images of their own, whose look could decide.

    Examples that are all in different images cannot show this. Then the sign of it is that the
    `ground` alone separates the classes cleanly, which real tissue does not.
    """
    sizes = members.sum(axis=0)
    together = members.T @ in_one_image @ members - np.diag(sizes)
    of_one_class = together.diagonal() / 2
    total = sizes[:, None] + sizes
    mixed_by_chance = np.outer(sizes, sizes) / (total * (total - 1) / 2)
    expected = (together + of_one_class[:, None] + of_one_class) * mixed_by_chance
    mixture = (together + _PRIOR_PAIRS * (1 - ground**4) ** 2) / (expected + _PRIOR_PAIRS)
    return np.asarray(mixture**2 / (mixture**2 + _HALVING_MIXTURE**2))


def _between(values: np.ndarray, members: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Average over the pairs of examples with one from each of two classes."""
    total = members.T @ pairs @ members
    return np.asarray(members.T @ (pairs * values) @ members / np.maximum(total, 1e-9))


def _within(values: np.ndarray, members: np.ndarray, pairs: np.ndarray | float = 1) -> np.ndarray:
    """Average over the pairs within either of two classes, which count alike. 0 if none."""
    pairs = pairs * (1 - np.eye(len(members)))
    means = _between(values, members, pairs).diagonal()
    has_pairs = 1 * ((members.T @ pairs @ members).diagonal() > 1e-9)
    return np.asarray((means[:, None] + means) / np.maximum(has_pairs[:, None] + has_pairs, 1))


# The chance that levels count although no class differs in any of them.
_FALSE_ALARMS = 0.01
# Before any example, cells of one class are taken to vary this much on the scale of fold changes,
# with the weight of so many examples. No class is taken to vary less than the third.
_PRIOR_DEVIATION, _PRIOR_EXAMPLES, _LEAST_DEVIATION = 0.15, 2, 0.05
# Levels begin to count, and count fully, where two classes differ by so many deviations.
_DECIDING_EFFECTS = 2.0, 3.0
# They count fully where the evidence is this many times what chance could give.
_CLEAR_EVIDENCE = 1.25


def level_evidence(
    family: Levels, values: np.ndarray, targets: np.ndarray
) -> tuple[float, np.ndarray]:
    """Say how far levels count, from 0 to 1, and how well they separate each two classes.

    The best of many channels separates a little by chance, which is taken off.
    """
    classes = targets.max() + 1
    known = has_features(values)
    members = np.eye(classes)[targets[known]]
    sizes = members.sum(axis=0)
    if np.count_nonzero(sizes) < 2:
        return 0.0, np.zeros((classes, classes))
    values = values[known]
    folds = LevelEmbedding.fit(family, values, np.zeros(len(values), int)).transform(values)
    means = members.T @ folds / np.maximum(sizes, 1)[:, None]
    squares = np.sum((folds - members @ means) ** 2, axis=0) + _PRIOR_EXAMPLES * _PRIOR_DEVIATION**2
    freedom = len(folds) - np.count_nonzero(sizes) + _PRIOR_EXAMPLES
    means /= np.maximum(np.sqrt(squares / freedom), _LEAST_DEVIATION)
    effects = np.array([abs(means - row).max(axis=1) for row in means])
    precision = np.sqrt(np.outer(sizes, sizes) / np.maximum(sizes[:, None] + sizes, 1))

    by_chance = -ndtri(_FALSE_ALARMS / (family.channels * classes * (classes - 1)))
    is_real = np.interp(effects * precision / by_chance, [1, _CLEAR_EVIDENCE], [0, 1])
    counts = float(np.max(is_real * np.interp(effects, _DECIDING_EFFECTS, [0, 1])))
    squared = np.maximum(
        effects**2 - 2 * np.log(2 * family.channels) / precision.clip(1e-9) ** 2, 0
    )
    return (1.0 if family.forced else counts), np.minimum(squared / (squared + 2), 0.99)
