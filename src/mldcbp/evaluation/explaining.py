"""Why classes differ: the codes that separate them, and their examples in two dimensions."""

import numpy as np

from mldcbp.classifier.examples import Examples
from mldcbp.classifier.metric import reduce
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.descriptors.cross_binary import bit_pixel
from mldcbp.features.embedding import scale_to_total
from mldcbp.features.family import has_features


def separating_bins(one: np.ndarray, other: np.ndarray, count: int) -> dict[int, float]:
    """The bins that differ most between two sets of histograms, against their spread.

    Each comes with how many times as common it is in the first set as in the second.
    """
    roots = [np.sqrt(scale_to_total(counts, 1)) for counts in (one, other)]
    # The root of a share of n counts varies by 1/4n even if the texture does not vary at all.
    spread = sum(
        r.var(axis=0) + np.mean(1 / (4 * c.sum(axis=1)))
        for r, c in zip(roots, (one, other), strict=True)
    )
    separation = (roots[0].mean(axis=0) - roots[1].mean(axis=0)) ** 2 / spread
    first, second = (scale_to_total(counts + 0.5, 1).mean(axis=0) for counts in (one, other))
    best = np.argsort(-separation, kind="stable")[:count]
    return dict(zip(best.tolist(), (first / second)[best].tolist(), strict=True))


def code_pattern(encoder: int, code: int) -> np.ndarray:
    """5×5: 1 where a pixel is at least as bright as its surroundings, 0 if darker, else NaN."""
    pattern = np.full((5, 5), np.nan)
    for bit in range(9):
        row, column = bit_pixel(encoder, bit)
        pattern[2 + row, 2 + column] = code >> bit & 1
    return pattern


def scatter(model: TextureClassifier, examples: Examples, kind: str) -> np.ndarray:
    """(examples, 2) along the first "pca" or "lda" axes. Two classes have one LDA axis, and
    take the second from PCA."""
    by_family, parts = dict(zip(examples.spec.families, examples.features, strict=True)), []
    for family, block in zip(model.input_spec_.families, model.head_.blocks, strict=True):
        values = by_family[family]
        part, known = block.embedding.transform(values), has_features(values)
        scale = float(np.sqrt(block.weight / block.scales[1]))
        parts.append((part - part[known].mean(axis=0)) * known[:, None] * scale)
    vectors = np.hstack(parts)
    targets = np.unique(examples.classes, return_inverse=True)[1]
    axes = reduce(vectors, targets, kind)
    if axes.shape[1] < 2:
        axes = np.hstack([axes, reduce(vectors, targets, "pca")])
    return np.asarray(vectors @ axes[:, :2])
