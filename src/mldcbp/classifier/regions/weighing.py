"""How much each block of features counts in telling each two classes apart.

A weight is the product of five factors: the block's prior weight, its evidence, the evidence of
its channel, a guard against classes that each have images of their own, and the examples' variety.
"""

from collections.abc import Sequence

import numpy as np

from mldcbp.classifier.examples import Examples
from mldcbp.classifier.regions.metric import distances_between, mean_over_pairs, rbf_kernel
from mldcbp.features.families.levels import Levels
from mldcbp.features.family import FeatureFamily, has_features

# A block has this much evidence before it has shown any.
_LEAST_EVIDENCE = 0.35
# A channel counts by its separation to this power. Smaller separations than the first are noise.
_NOISE, _CHANNEL_POWER = 0.05, 4
# Levels are picked for fitting the examples, and fail at another exposure. So they must decide.
_LEVEL_POWER = 1.5
# Where classes share images this often, against chance, what lies around a cell counts half.
_HALVING_MIXTURE = 0.12
# So many pairs of examples count as sharing an image before any has been seen.
_PRIOR_PAIRS = 0.3
# What the surroundings lose if the examples of each class lie within about so many pixels.
_ONE_FIELD_DISCOUNT, _FIELD = 0.85, 1500
# A block with under this share of the largest weight is not measured, nor are any beyond so many.
_IDLE_SHARE, _MOST_BLOCKS = 0.03, 24
# More examples of a class would hardly change the weights.
_MOST_PER_CLASS = 100


def pair_weights(examples: Examples, targets: np.ndarray) -> np.ndarray:
    """Weigh the blocks for each pair of classes, as (blocks, classes, classes)."""
    families = examples.spec.families
    rows = _sample(targets)
    members = np.eye(targets.max() + 1)[targets[rows]]
    examples = examples.take(rows)
    blocks = zip(families, examples.features, strict=True)
    separation = np.array([_separation(family, values, members) for family, values in blocks])
    guard = _guard(examples, members, separation)
    separation *= guard

    prior = np.array([family.prior_weight for family in families])[:, None, None]
    weights = prior * _evidence(separation) * _channel_evidence(families, separation) * guard
    weights *= _variety(examples, members)
    return np.asarray(weights * _is_needed(families, weights)[:, None, None])


def _separation(family: FeatureFamily, values: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Correlate, for each two classes, being of one class with being alike in a block.

    Only the choice among levels is fitted to the classes, so fitting cannot fake it.
    """
    is_level = isinstance(family, Levels)
    known = has_features(values)
    values = values[known]
    members = members[known]
    if len(values) < 2:
        return np.zeros((members.shape[1],) * 2)
    embedding = family.embedding.fit(family, values, members.argmax(axis=1) * is_level)
    vectors = embedding.comparable(values)
    likeness = rbf_kernel(distances_between(vectors, vectors).astype(float))

    within, between = _pair_means(likeness, members)
    mean_square = np.mean(_pair_means(likeness**2, members), axis=0)
    variance = mean_square - ((within + between) / 2) ** 2
    correlation = (within - between) / 2 / np.sqrt(np.maximum(variance, 1e-6))
    correlation = np.nan_to_num(correlation).clip(0, 0.99)
    return np.asarray(correlation ** (_LEVEL_POWER if is_level else 1))


def _pair_means(values: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Average over the pairs of examples within, and between, each two classes. NaN if none."""
    others = 1 - np.eye(len(members))
    pairs = members.T @ others @ members
    means = members.T @ (others * values) @ members / np.where(pairs, pairs, np.nan)
    own = means.diagonal()
    # A class of one example has no pairs, and takes the other's mean.
    return (np.fmin(own[:, None], own) + np.fmax(own[:, None], own)) / 2, means


def _evidence(separation: np.ndarray) -> np.ndarray:
    """Judge each block by its separation of each two classes, and of all."""
    steadied = (separation + _overall(separation)) / 2  # one pair of classes has few examples
    return np.asarray((steadied + _LEAST_EVIDENCE) ** 2)


def _channel_evidence(families: Sequence[FeatureFamily], separation: np.ndarray) -> np.ndarray:
    """Judge each block by all those of its channel and zone. The levels are a channel apart."""
    channels = [(isinstance(family, Levels), family.zone, family.channel) for family in families]
    is_peer = np.array([[one == other for other in channels] for one in channels])
    means = np.tensordot(is_peer / is_peer.sum(axis=1, keepdims=True), _overall(separation), 1)
    return np.asarray((means + _NOISE) ** _CHANNEL_POWER)


def _guard(examples: Examples, members: np.ndarray, separation: np.ndarray) -> np.ndarray:
    """Hold back the blocks that could learn the images, where two classes each have their own."""
    families = examples.spec.families
    is_level = np.array([isinstance(family, Levels) for family in families])
    is_around = np.array([family.describes_surroundings for family in families])
    # The cytoplasm is the cell's own, although its patterns reach a little further.
    looks_outside = np.array([family.looks_outside and not family.cytoplasm for family in families])
    trust = _trust(examples.image_numbers, members, separation[is_around].max(axis=0, initial=0))
    guard = np.where(looks_outside[:, None, None], trust, 1)
    # A positive and a negative well may differ in nothing but their levels.
    doubt = 1 - separation[~looks_outside & ~is_level].max(axis=0, initial=0)
    guard[is_level] = trust + (1 - trust) * doubt
    return np.asarray(guard)


def _variety(examples: Examples, members: np.ndarray) -> np.ndarray:
    """Hold back the surroundings as far as each class's examples lie in one field of view.

    They then show one place, and a lymphocyte in a tumour would be taken for a tumour cell.
    """
    images = examples.image_numbers
    places = np.column_stack([examples.origins["row"], examples.origins["column"]]) / _FIELD
    nearness = (images[:, None] == images) * np.exp(-(distances_between(places, places) ** 2))
    in_one_field = np.nan_to_num(_pair_means(nearness, members)[0])
    is_around = np.array([family.describes_surroundings for family in examples.spec.families])
    return np.asarray(1 - _ONE_FIELD_DISCOUNT * in_one_field * is_around[:, None, None])


def _trust(images: np.ndarray, members: np.ndarray, by_surroundings: np.ndarray) -> np.ndarray:
    """Say from 0 to 1 whether each two classes share images as often as chance would have it.

    Examples that all lie in different images cannot show this. Then the sign of trouble is that
    the surroundings alone separate the classes cleanly, which real tissue does not.
    """
    sizes = members.sum(axis=0)
    together = members.T @ (images[:, None] == images) @ members - np.diag(sizes)
    of_one_class = together.diagonal() / 2
    total = sizes[:, None] + sizes
    mixed_by_chance = np.outer(sizes, sizes) / (total * (total - 1) / 2)
    expected = (together + of_one_class[:, None] + of_one_class) * mixed_by_chance
    assumed = _PRIOR_PAIRS * (1 - by_surroundings**4) ** 2
    mixture = (together + assumed) / (expected + _PRIOR_PAIRS)
    return np.asarray(mixture**2 / (mixture**2 + _HALVING_MIXTURE**2))


def _is_needed(families: Sequence[FeatureFamily], weights: np.ndarray) -> np.ndarray:
    """Mark the blocks that are worth measuring.

    Each family keeps its best block, for objects that the others cannot measure. The levels would
    make an idle block depend on exposure, and the network is too slow for that.
    """
    between_classes = 1 - np.eye(weights.shape[1])
    shares = (weights / weights.max(axis=0) * between_classes).max(axis=(1, 2))
    is_needed = np.zeros(len(families), bool)
    kept = set()
    for place, block in enumerate(np.argsort(-shares, kind="stable").tolist()):
        family = families[block]
        is_needed[block] = shares[block] > _IDLE_SHARE and place < _MOST_BLOCKS
        if not (family.is_slow or isinstance(family, Levels)):
            is_needed[block] |= (family.name, family.zone) not in kept
            kept.add((family.name, family.zone))
    return is_needed


def _overall(separation: np.ndarray) -> np.ndarray:
    """Average each block's separation over the pairs of classes, as (blocks, 1, 1)."""
    return np.array([mean_over_pairs(block) for block in separation])[:, None, None]


def _sample(targets: np.ndarray) -> np.ndarray:
    """Choose some examples of each class, spread evenly over them."""
    chosen = []
    for number in range(targets.max() + 1):
        rows = np.flatnonzero(targets == number)
        count = min(len(rows), _MOST_PER_CLASS)
        chosen.append(rows[np.arange(count) * len(rows) // count])
    return np.concatenate(chosen)
