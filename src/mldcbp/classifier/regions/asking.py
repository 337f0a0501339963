"""Which objects to ask the user about: typical ones, doubtful ones, rare ones and random ones."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mldcbp.classifier.regions.metric import distances_between, rbf_kernel, squared_lengths
from mldcbp.classifier.regions.svm import contests, held_out_margins
from mldcbp.features.families.levels import Levels
from mldcbp.features.family import FeatureFamily, has_features
from mldcbp.features.measuring import Features

# Each block is cut to this many principal components, which leaves out most of its noise.
_COMPONENTS = 20
# They are found from at most about so many objects.
_FITTED_OBJECTS = 1000
# With so many clusters, a kind that is 2% of the objects can have one of its own.
_CLUSTERS = 60
# Levels that vary less than about twofold are no kinds of cell, and count less.
_LEAST_LEVEL_VARIANCE = 0.1


@dataclass(frozen=True, eq=False)
class Projection:
    """One block's rows to short vectors, whose mean squared length is its weight."""

    #: Makes vectors of rows, between which distances mean something.
    comparable: Callable[[np.ndarray], np.ndarray]
    axes: np.ndarray
    describes_surroundings: bool = False

    @classmethod
    def fit(
        cls,
        comparable: Callable[[np.ndarray], np.ndarray],
        values: np.ndarray,
        weight: float,
        least_variance: float = 1e-12,
    ) -> "Projection":
        """Find the principal axes of some rows."""
        from sklearn.utils.extmath import randomized_svd  # a second to import

        vectors = comparable(values)
        vectors -= vectors.mean(axis=0)
        axes = randomized_svd(vectors, _COMPONENTS, n_iter=2, random_state=0)[2].T
        variance = max(squared_lengths(vectors @ axes).mean(), least_variance)
        return cls(comparable, axes * np.float32(np.sqrt(weight / variance)))

    def transform(self, values: np.ndarray) -> np.ndarray:
        vectors = self.comparable(values) @ self.axes
        return np.asarray(vectors * has_features(values)[:, None], np.float32)


def project_families(
    families: Sequence[FeatureFamily], features: Features
) -> dict[int, Projection]:
    """Fit a projection for each block that measures some object, by the block's number."""
    projections = {}
    siblings = Counter((type(family), family.zone) for family in families)
    for number, (family, values) in enumerate(zip(families, features, strict=True)):
        if len(rows := np.flatnonzero(has_features(values))):
            fitted = values[rows[:: len(rows) // _FITTED_OBJECTS + 1]]
            embedding = family.embedding.fit(family, fitted, np.zeros(len(fitted), int))
            # The channels share the weight of their kind of block.
            weight = family.prior_weight / siblings[type(family), family.zone]
            least = _LEAST_LEVEL_VARIANCE if isinstance(family, Levels) else 1e-12
            one = Projection.fit(embedding.comparable, fitted, weight, least)
            projections[number] = replace(one, describes_surroundings=family.describes_surroundings)
    return projections


def project_columns(values: np.ndarray) -> Projection:
    """Fit a projection in which every column counts alike."""
    fitted = values[:: len(values) // _FITTED_OBJECTS + 1]
    units = fitted.std(axis=0).clip(min=1e-6)
    return Projection.fit(lambda rows: rows / units, fitted, 1)


@dataclass(frozen=True, eq=False)
class Clustering:
    """Some objects, sorted into kinds without a word from the user."""

    #: By the number of their block. One that measures no object has none.
    projections: dict[int, Projection]
    #: A row for each object.
    vectors: np.ndarray
    clusters: np.ndarray
    #: How many blocks measure nothing of it, as of an object that the image's edge cuts.
    gaps: np.ndarray
    #: A row for each cluster.
    centres: np.ndarray

    @classmethod
    def of(cls, projections: dict[int, Projection], features: Features) -> "Clustering":
        """Cluster the projected features."""
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning

        vectors = _projected(projections, features)
        count = min(_CLUSTERS, max(len(vectors) // 4, 1))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # copies make fewer clusters
            means = KMeans(count, n_init=1, max_iter=20, random_state=0).fit(vectors)
        gaps = np.sum([~has_features(values) for values in features], axis=0)
        return cls(projections, vectors, means.labels_, gaps, means.cluster_centers_)

    def distances(self, features: Features, one: Features) -> np.ndarray:
        """Measure from some objects to one, by how they look and not by where they lie."""
        return squared_lengths(self.looks(features) - self.looks(one))

    def looks(self, features: Features) -> np.ndarray:
        """Describe some objects by short vectors, which leave out their surroundings."""
        of_cells = {n: p for n, p in self.projections.items() if not p.describes_surroundings}
        return _projected(of_cells or self.projections, features)

    def layout(self, features: Features) -> np.ndarray:
        """Place some objects in a plane by t-SNE, so that those which look alike are near."""
        from sklearn.manifold import TSNE

        vectors = self.looks(features)
        if len(np.unique(vectors, axis=0)) < 3:
            return np.pad(vectors[:, :1], [(0, 0), (0, 1)])
        perplexity = min(30, len(vectors) / 4)
        return np.asarray(
            TSNE(perplexity=perplexity, max_iter=500, angle=0.8, random_state=0).fit_transform(
                vectors
            )
        )


def _projected(projections: dict[int, Projection], features: Features) -> np.ndarray:
    return np.hstack([one.transform(features[number]) for number, one in projections.items()])


# Once there is a model, this share of the questions is drawn at random. They test the model, and
# they test it the better the later they come, so the share grows with the examples.
_FIRST_RANDOM_SHARE, _RANDOM_SHARE, _RANDOM_SHARE_PER_EXAMPLE = 0.3, 0.5, 1 / 120
# This share looks for kinds of object that nobody has been asked about.
_RARE_SHARE = 1 / 6
# A cluster with a smaller share of the objects is more likely a few oddities than a kind.
_LEAST_KIND = 0.01
# With a dozen examples, the least certain third of the objects is worth asking about. With more
# examples it is a smaller part, but no fewer than so many objects for each question.
_UNCERTAIN_PER_EXAMPLE, _CANDIDATES_PER_QUESTION = 4, 4
# More objects would only make the choice slower.
_MOST_CANDIDATES, _MOST_REPRESENTED = 800, 1500
# Among regions that are all but tied, the classes' need of examples decides.
_NEAR_TIE = 0.05
# About half of the answers that lie so far on a rival's side are wrong.
_DOUBTFUL_MARGIN = -0.35
# A class needs so many examples to speak against an answer, or for one to stand out from it.
_FEWEST_TO_DOUBT = 4
# An answer is not doubted if one of so many nearest examples has its class.
_NEAREST = 3


@dataclass(frozen=True, eq=False)
class ModelOpinion:
    """What a model makes of the objects."""

    #: (objects, classes)
    probabilities: np.ndarray
    #: How many examples each class has.
    examples: Sequence[int]
    #: Which objects lie in images that are unlike the examples.
    in_new_batch: np.ndarray
    #: In proportion to which they are drawn at random. By default, all alike.
    chances: np.ndarray | None = None


def choose_questions(
    clustering: Clustering,
    is_open: np.ndarray,
    opinion: ModelOpinion | None,
    count: int,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Choose up to `count` objects to ask about, and those of them that were drawn at random.

    Only objects that are `is_open` are chosen. The others have been asked about.
    """
    is_open = is_open.copy()
    before = is_open.copy()
    count = min(count, int(is_open.sum()))
    drawn = np.empty(0, int)
    candidates = np.flatnonzero(is_open)
    if opinion is not None:
        examples = sum(opinion.examples)
        share = min(_FIRST_RANDOM_SHARE + _RANDOM_SHARE_PER_EXAMPLE * examples, _RANDOM_SHARE)
        chances = None if opinion.chances is None else opinion.chances[candidates]
        chances = None if chances is None else chances / chances.sum()
        drawn = random.choice(candidates, round(count * share), replace=False, p=chances)
        is_open[drawn] = False
        strangers = np.flatnonzero(is_open & opinion.in_new_batch)
        first = min(len(strangers), count - len(drawn))
        is_open[_representatives(clustering, strangers, ~is_open, first, random)] = False
        order = most_uncertain_first(opinion.probabilities, opinion.examples)
        uncertain = len(candidates) * _UNCERTAIN_PER_EXAMPLE // max(examples, 1)
        candidates = order[is_open[order]][: max(uncertain, _CANDIDATES_PER_QUESTION * count)]
    left = count - int(np.sum(before & ~is_open))
    rare = min(round(count * _RARE_SHARE), left)
    typical = left - rare
    is_open[_representatives(clustering, candidates, ~is_open, typical, random)] = False
    for _ in range(rare):
        is_open[_from_farthest_cluster(clustering, is_open)] = False
    # In no order, so that nothing tells the user which of them are the test.
    return random.permutation(np.flatnonzero(before & ~is_open)), drawn


def doubtful_examples(vectors: np.ndarray, targets: np.ndarray) -> dict[int, np.ndarray]:
    """Find the examples that the others would clearly give another class, the clearest first.

    Each comes with the others in the order of their likeness to it. The `vectors` are not damped,
    since damping has learnt to overlook just what sets a wrong answer apart from its class.
    """
    distances = distances_between(vectors, vectors).astype(float)
    kernel = rbf_kernel(distances)
    margins = np.ones(len(targets))
    is_known = np.bincount(targets) >= _FEWEST_TO_DOUBT
    for first, second, rows, signs in contests(targets):
        if is_known[first] and is_known[second]:
            against_rival = held_out_margins(kernel[np.ix_(rows, rows)], signs)
            margins[rows] = np.minimum(margins[rows], against_rival)
    np.fill_diagonal(distances, np.inf)
    misplaced = np.argsort(margins)[: np.sum(margins < _DOUBTFUL_MARGIN)].tolist()
    orders = {example: np.argsort(distances[example])[:-1] for example in misplaced}
    return {n: order for n, order in orders.items() if targets[n] not in targets[order[:_NEAREST]]}


def most_uncertain_first(probabilities: np.ndarray, examples: Sequence[int]) -> np.ndarray:
    """Order regions by how much the model would learn from their class.

    A region comes early if its two most probable classes are nearly tied, and have few examples.

    Parameters
    ----------
    probabilities : (regions, classes) array
        A row of NaN, for a region without a prediction, comes last.
    examples : sequence of int
        How many examples each class has.

    Returns
    -------
    (regions,) array of int

    Examples
    --------
    >>> shares = np.array([[0.9, 0.1, 0.0], [0.5, 0.5, 0.0], [0.0, 0.48, 0.52]])
    >>> most_uncertain_first(shares, [20, 20, 3]).tolist()
    [2, 1, 0]
    """
    rivals = np.argsort(probabilities, axis=1)[:, -2:]
    second, first = np.take_along_axis(probabilities, rivals, axis=1).T
    known = (np.asarray(examples) + 1)[rivals].prod(axis=1)
    return np.argsort((first - second + _NEAR_TIE) * known, kind="stable")


def _representatives(
    clustering: Clustering,
    objects: np.ndarray,
    is_asked: np.ndarray,
    count: int,
    random: np.random.Generator,
) -> np.ndarray:
    """Choose by greedy k-medoids: each brings the `objects` nearest to one that was asked about."""
    if not count:
        return np.empty(0, int)
    represented = random.permutation(objects)[: max(_MOST_REPRESENTED, count)]
    # An object with gaps would seem average, and is hard to judge.
    gaps = clustering.gaps[represented]
    vectors = clustering.vectors
    is_complete = gaps <= np.sort(gaps)[max(len(gaps) // 2, count - 1)]
    represented = np.r_[represented[is_complete], represented[~is_complete]]
    candidates = represented[: min(is_complete.sum(), max(_MOST_CANDIDATES, count))]
    distances = np.sqrt(distances_between(vectors[candidates], vectors[represented]))
    np.fill_diagonal(distances, distances.max())  # an outlier must not stand for itself alone
    to_asked = np.sqrt(distances_between(vectors[is_asked], vectors[represented]))
    nearest = to_asked.min(axis=0, initial=distances.max())
    chosen: list[int] = []
    for _ in range(count):
        gains = np.maximum(nearest - distances, 0).sum(axis=1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        nearest = np.minimum(nearest, distances[chosen[-1]])
    return np.asarray(candidates[chosen])


def _from_farthest_cluster(clustering: Clustering, is_open: np.ndarray) -> int:
    """Choose the most typical object of the cluster that is farthest from all that were asked."""
    centres, clusters = clustering.centres, clustering.clusters
    distances = distances_between(centres, centres[np.unique(clusters[~is_open])])
    shares = np.bincount(clusters, minlength=len(centres)) / len(clusters)
    strangeness = distances.min(axis=1, initial=1e9) * np.sqrt(shares.clip(max=_LEAST_KIND))
    cluster = clusters[np.where(is_open, strangeness[clusters], -1).argmax()]
    members = np.flatnonzero(is_open & (clusters == cluster))
    return int(members[distances_between(centres[[cluster]], clustering.vectors[members]).argmin()])
