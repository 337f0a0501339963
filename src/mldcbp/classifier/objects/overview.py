"""How alike the objects of a folder are, before any of them has a class."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mldcbp.classifier.gamma import squared_lengths
from mldcbp.features.embedding import Embedding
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
class _Projection:
    """One block's rows to short vectors, whose mean squared length is its weight."""

    family: FeatureFamily
    embedding: Embedding
    axes: np.ndarray

    @classmethod
    def fit(cls, family: FeatureFamily, values: np.ndarray, weight: float) -> "_Projection":
        from sklearn.utils.extmath import randomized_svd  # a second to import

        embedding = family.embedding.fit(family, values, np.zeros(len(values), int))
        vectors = embedding.comparable(values)
        vectors -= vectors.mean(axis=0)
        axes = randomized_svd(vectors, _COMPONENTS, n_iter=2, random_state=0)[2].T
        least = _LEAST_LEVEL_VARIANCE if isinstance(family, Levels) else 1e-12
        variance = max(squared_lengths(vectors @ axes).mean(), least)
        return cls(family, embedding, axes * np.float32(np.sqrt(weight / variance)))

    def transform(self, values: np.ndarray) -> np.ndarray:
        vectors = self.embedding.comparable(values) @ self.axes
        return np.asarray(vectors * has_features(values)[:, None], np.float32)


@dataclass(frozen=True, eq=False)
class Overview:
    #: By the number of their block. One that measures no object has none.
    projections: dict[int, _Projection]
    #: A row for each object.
    vectors: np.ndarray
    clusters: np.ndarray
    #: How many blocks measure nothing of it, as of an object that the image's edge cuts.
    gaps: np.ndarray
    #: A row for each cluster.
    centres: np.ndarray

    @classmethod
    def of(cls, families: Sequence[FeatureFamily], features: Features) -> "Overview":
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning

        projections = {}
        siblings = Counter((type(family), family.zone) for family in families)
        for number, (family, values) in enumerate(zip(families, features, strict=True)):
            if len(rows := np.flatnonzero(has_features(values))):
                fitted = rows[:: len(rows) // _FITTED_OBJECTS + 1]
                # The channels share the weight of their kind of block.
                weight = family.prior_weight / siblings[type(family), family.zone]
                projections[number] = _Projection.fit(family, values[fitted], weight)
        vectors = np.hstack([p.transform(features[number]) for number, p in projections.items()])
        count = min(_CLUSTERS, max(len(vectors) // 4, 1))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # copies make fewer clusters
            means = KMeans(count, n_init=1, max_iter=20, random_state=0).fit(vectors)
        gaps = np.sum([~has_features(values) for values in features], axis=0)
        return cls(projections, vectors, means.labels_, gaps, means.cluster_centers_)

    def distances(self, features: Features, one: Features) -> np.ndarray:
        """From some objects to one, by how they look and not by where they lie."""
        of_cells = {n: p for n, p in self.projections.items() if not p.family.describes_ground}
        parts = [
            squared_lengths(projection.transform(features[n]) - projection.transform(one[n]))
            for n, projection in (of_cells or self.projections).items()
        ]
        return np.asarray(np.sum(parts, axis=0))
