"""What the presets and options of a `TextureClassifier` mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mldcbp.classifier.head import Head, HeadSettings
from mldcbp.classifier.metric import REDUCTIONS
from mldcbp.classifier.weighing import Places, pair_weights
from mldcbp.core.image import Image
from mldcbp.core.messages import Message, Option
from mldcbp.descriptors import MLDCBP, get_descriptor
from mldcbp.features.families import choose_families
from mldcbp.features.families.paper import CodeCounts
from mldcbp.features.families.texture import Texture
from mldcbp.features.family import FeatureFamily, FeatureSettings, has_features
from mldcbp.features.measuring import Features

PRESETS = ("default", "paper")


def families_for(
    model: Any, image: Image, by_region: bool, window: int | None
) -> list[FeatureFamily]:
    """What a classifier's options measure in an image, or a refusal of options that clash."""
    if model.preset not in PRESETS:
        raise ValueError(f"There is no preset {model.preset!r}. Choose from {PRESETS}.")
    if model.reduction not in {None, *REDUCTIONS}:
        raise ValueError(f"There is no reduction {model.reduction!r}. Choose from {REDUCTIONS}.")
    descriptor = get_descriptor(model.descriptor or MLDCBP())
    scales = tuple(sorted(map(int, model.scales)))
    if model.preset == "paper":
        options = model.orientation, model.brightness, model.colour, model.features
        if any(options) or scales != Texture.scales:
            cause = "features, scales, orientation, brightness and colour need "
            raise ValueError(Message(cause, Option("preset", "default"), "."))
        return [CodeCounts(descriptor=descriptor, channels=image.channels)]
    if descriptor != MLDCBP():
        cause = f"The descriptor {descriptor.name} needs "
        raise ValueError(Message(cause, Option("preset", "paper"), "."))
    if window is not None:  # a pattern wider than half the window would blur the boundaries
        scales = tuple(scale for scale in scales if 8 * scale <= window) or scales[:1]
    colour = image.rgb if model.colour is None else bool(model.colour)
    orientation, brightness = bool(model.orientation), bool(model.brightness)
    short_rows = by_region and not orientation
    settings = FeatureSettings(image.channels, scales, orientation, brightness, colour, short_rows)
    chosen = choose_families(model.features, settings)
    return chosen if by_region else choose_families(["texture"], settings)


def fit_head(
    model: Any,
    families: Sequence[FeatureFamily],
    features: Features,
    targets: np.ndarray,
    places: Places | None = None,
) -> Head:
    """What a classifier's options learn from features, and their classes numbered from 0.

    Several families need the examples' `places`.
    """
    weights = None
    if places is not None and len(families) > 1:
        weights = pair_weights(families, features, targets, places)
        order = np.argsort(targets, kind="stable")
        features, targets = [values[order] for values in features], targets[order]
    embeddings: list[Any] = [
        family.embedding.fit(family, values[known], targets[known])
        for family, values in zip(families, features, strict=True)
        for known in [has_features(values)]
    ]
    if model.preset == "paper":
        from mldcbp.classifier.auto_gamma import AutoGammaSVC  # loads scikit-learn

        svc = AutoGammaSVC(gamma=model.gamma, reduction=model.reduction, bins=embeddings[0].bins)
        return svc.fit(features[0], targets).head_
    settings = HeadSettings(gamma=model.gamma or HeadSettings.gamma, reduction=model.reduction)
    return Head.fit(embeddings, features, targets, settings, weights)
