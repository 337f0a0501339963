"""The examples as a model sees them: in two dimensions, and nearest to an object."""

import numpy as np

from mldcbp.classifier.examples import Examples
from mldcbp.classifier.metric import reduce
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.features.family import FeatureFamily, has_features
from mldcbp.features.measuring import Features


def scatter(model: TextureClassifier, examples: Examples, kind: str) -> np.ndarray:
    """(examples, 2) along the first "pca" or "lda" axes. Two classes have one LDA axis, and
    take the second from PCA."""
    vectors = _vectors(model, dict(zip(examples.spec.families, examples.features, strict=True)))
    targets = np.unique(examples.classes, return_inverse=True)[1]
    axes = reduce(vectors, targets, kind)
    if axes.shape[1] < 2:
        axes = np.hstack([axes, reduce(vectors, targets, "pca")])
    return np.asarray(vectors @ axes[:, :2])


def nearest_examples(model: TextureClassifier, examples: Examples, row: Features) -> np.ndarray:
    """The examples in the order of their likeness to one row of the model's families."""
    by_family = dict(zip(examples.spec.families, examples.features, strict=True))
    pairs = zip(model.input_spec_.families, row, strict=True)
    vectors = _vectors(
        model,
        {family: np.vstack([by_family[family], cell_features]) for family, cell_features in pairs},
    )
    return np.argsort(((vectors[:-1] - vectors[-1]) ** 2).sum(axis=1), kind="stable")


def _vectors(model: TextureClassifier, by_family: dict[FeatureFamily, np.ndarray]) -> np.ndarray:
    parts = []
    for family, block in zip(model.input_spec_.families, model.head_.blocks, strict=True):
        values = by_family[family]
        part = block.embedding.transform(values)
        known = has_features(values)
        scale = float(np.sqrt(block.weight / block.scales[1]))
        parts.append((part - part[known].mean(axis=0)) * known[:, None] * scale)
    return np.hstack(parts)
