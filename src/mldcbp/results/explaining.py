"""What sets classes apart: the examples' places and levels, and the evidence of codes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.classifier.examples import Examples
from mldcbp.classifier.regions.metric import reduce
from mldcbp.core.image import Image, is_lazy
from mldcbp.core.parallel import Progress
from mldcbp.core.smoothing import gaussian
from mldcbp.descriptors import Descriptor
from mldcbp.features.codes import ScaledCodes, codes
from mldcbp.features.embedding import scale_to_total
from mldcbp.features.families.levels import Levels
from mldcbp.features.family import has_features
from mldcbp.features.measuring import Features
from mldcbp.features.pyramid import bins_of_codes


def scatter(model: TextureClassifier, examples: Examples, kind: str) -> np.ndarray:
    """Place the examples along their first two "pca" or "lda" axes.

    Two classes have one LDA axis, and take the second from PCA.
    """
    vectors = model.embed(examples.by_family)
    targets = np.unique(examples.classes, return_inverse=True)[1]
    axes = reduce(vectors, targets, kind)
    if axes.shape[1] < 2:
        axes = np.hstack([axes, reduce(vectors, targets, "pca")])
    return np.asarray(vectors @ axes[:, :2])


def nearest_examples(model: TextureClassifier, examples: Examples, row: Features) -> np.ndarray:
    """Order the examples by their likeness to one row of the model's families."""
    by_family = examples.by_family
    pairs = zip(model.input_spec_.families, row, strict=True)
    vectors = model.embed(
        {family: np.vstack([by_family[family], cell_features]) for family, cell_features in pairs},
    )
    return np.argsort(((vectors[:-1] - vectors[-1]) ** 2).sum(axis=1), kind="stable")


# A class whose mean lies so many deviations from that of all classes gets the full colour.
_FULL_COLOUR = 2
_LOW, _HIGH = (49, 116, 196), (222, 84, 45)
_MOST_NAMED = 6


def class_profiles(examples: Examples) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Average each channel (down) in the examples of each class (across), and score it.

    A score is a mean's distance from those of the other classes, in deviations of the examples.
    The channels that differ most come first.
    """
    labels = examples.spec.channel_labels
    levels = pd.DataFrame(examples.brightness[:, len(labels) : 2 * len(labels)], columns=labels)
    for family, values in zip(examples.spec.families, examples.features, strict=True):
        if isinstance(family, Levels) and family.cytoplasm:
            around = np.where(has_features(values)[:, None], values[:, : len(labels)], np.nan)
            levels[[f"{label}, cytoplasm" for label in labels]] = around
    means = levels.groupby(examples.classes).mean()
    scores = ((means - means.mean()) / levels.std(ddof=0).replace(0, np.inf)).T.fillna(0)
    order = scores.var(axis=1).sort_values(ascending=False, kind="stable").index
    return means.T.loc[order], scores.loc[order]


def has_markers(examples: Examples) -> bool:
    """Say whether examples have several channels that are not the colours of a photograph."""
    is_colour = any(getattr(family, "colour", False) for family in examples.spec.families)
    return len(examples.spec.channel_labels) > 1 and not is_colour


def heat_colour(score: float) -> tuple[int, int, int, float]:
    """Colour a score: red, green and blue up to 255, and an opacity up to 1."""
    return *(_HIGH if score > 0 else _LOW), min(abs(score) / _FULL_COLOUR, 1) * 0.85


def describe_levels(model: TextureClassifier) -> str:
    """Say in a sentence whether the model relies on absolute levels."""
    if not (names := model.level_channels_):
        return ""
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    which = f" of {', '.join(names[:_MOST_NAMED])}{more}" if model.input_spec_.channels > 1 else ""
    return (
        f"The model relies on the absolute brightness{which}, so all images must be stained and "
        "exposed alike."
    )


#: Coarser codes would blur the border between two textures.
EVIDENCE_SCALES = 1, 2, 4
#: Of the Gaussian over which the evidence of single pixels is averaged.
_SIGMA = 8
# Each bin gets this many counts, times the pixels that share a coarse code, before the ratio.
_PRIOR_COUNT = 2
# Where under this share of the pixels stands out from noise, the evidence fades to that factor.
_ENOUGH_CONTRAST, _FAINTEST = 0.3, 0.05


def evidence(
    image: Image,
    counts: Mapping[Descriptor, tuple[np.ndarray, np.ndarray]],
    *,
    labels: Any,
    orientation: bool,
    progress: Progress | None,
) -> Any:
    """Compute the local mean of the log ratio of each code's share in two classes.

    `counts` has the histograms of both classes' examples at each scale. The result is about 1
    where the texture is that of the first class's examples, and -1 for the second's. With
    `labels`, it is 0 outside their objects, whose background is like neither class.
    """
    tables = {}
    gap = 0.0
    for descriptor, pair in counts.items():
        first, second = (
            _shares(class_histograms, orientation, getattr(descriptor, "scale", 1))
            for class_histograms in pair
        )
        ratios = np.log(first / second)
        means = [
            scale_to_total(class_histograms, 1).mean(axis=0) @ ratios for class_histograms in pair
        ]
        gap += means[0] - means[1]
        # A pixel without a code speaks for neither.
        tables[descriptor] = np.pad((ratios - np.mean(means)).reshape(2, -1), [(0, 0), (0, 1)])
    total: Any = 0
    for descriptor, table in tables.items():
        code_maps = codes(image, descriptor=descriptor, progress=progress)
        for plane, values in zip(
            code_maps, (table / max(gap, 1e-9)).astype(np.float32), strict=True
        ):
            total = total + (
                plane.map_blocks(values.take, dtype="f4") if is_lazy(plane) else values[plane]
            )
    quiet = ScaledCodes(above_noise=True)
    has_contrast = (codes(image, descriptor=quiet)[0] != quiet.no_code).astype(np.float32)
    fading = (_smoothed(has_contrast) / _ENOUGH_CONTRAST).clip(_FAINTEST, 1)
    if labels is None:
        return _smoothed(total) * fading
    inside = (labels != 0).astype(np.float32)
    return _smoothed(total * inside) / _smoothed(inside).clip(min=1e-6) * inside * fading


def _shares(counts: np.ndarray, orientation: bool, scale: int) -> np.ndarray:
    """Give each code the share of its bin, with every example counting alike."""
    bins = bins_of_codes(orientation)
    pooled = np.bincount(bins, scale_to_total(counts, 1).mean(axis=0)) * counts.sum()
    pooled += _PRIOR_COUNT * scale**2
    return np.asarray((pooled / pooled.sum())[bins])


def _smoothed(values: Any) -> Any:
    if is_lazy(values):
        margins = dict.fromkeys((values.ndim - 2, values.ndim - 1), 3 * _SIGMA)
        blank = np.empty((0,) * values.ndim, np.float32)
        return values.map_overlap(_smoothed, margins, boundary="nearest", meta=blank)
    return gaussian(values.reshape(-1, *values.shape[-2:]), _SIGMA).reshape(values.shape)
