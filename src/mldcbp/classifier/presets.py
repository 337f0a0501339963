"""What the presets and options of a `TextureClassifier` mean."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mldcbp.classifier.examples import Examples
from mldcbp.classifier.head import Head, HeadSettings
from mldcbp.classifier.metric import REDUCTIONS
from mldcbp.classifier.weighing import pair_weights
from mldcbp.core.image import Image
from mldcbp.core.messages import Message, Option
from mldcbp.core.regions import Regions
from mldcbp.descriptors import MLDCBP, get_descriptor
from mldcbp.features.cytoplasm import check_width
from mldcbp.features.families import choose_families
from mldcbp.features.families.paper import CodeCounts
from mldcbp.features.families.texture import Texture
from mldcbp.features.family import FeatureFamily, FeatureSettings, has_features
from mldcbp.features.measuring import Features

PRESETS = ("default", "paper")
#: Among cells with both outlines, the cytoplasm of an object that has only one, in pixels.
_BESIDE_DRAWN_CELLS = 5


def families_for(
    model: Any, image: Image, regions: Regions | None, window: int | None, *, rgb: bool
) -> list[FeatureFamily]:
    """What a classifier's options measure in an image, or a refusal of options that clash.

    The image has only the chosen channels, and `rgb` says whether those are of a colour image.
    `regions` are None for whole images and for strokes.
    """
    if model.preset not in PRESETS:
        raise ValueError(f"There is no preset {model.preset!r}. Choose from {PRESETS}.")
    if model.reduction not in {None, *REDUCTIONS}:
        raise ValueError(f"There is no reduction {model.reduction!r}. Choose from {REDUCTIONS}.")
    descriptor = get_descriptor(model.descriptor or MLDCBP())
    scales = tuple(sorted(map(int, model.scales)))
    if model.preset == "paper":
        options = model.orientation, model.brightness, model.colour, model.features, model.cytoplasm
        if any(options) or scales != Texture.scales:
            cause = "features, scales, cytoplasm, orientation, brightness and colour need "
            raise ValueError(Message(cause, Option("preset", "default"), "."))
        return [CodeCounts(descriptor=descriptor, channels=image.channels)]
    if descriptor != MLDCBP():
        cause = f"The descriptor {descriptor.name} needs "
        raise ValueError(Message(cause, Option("preset", "paper"), "."))
    if window is not None:  # a pattern wider than half the window would blur the boundaries
        scales = tuple(scale for scale in scales if 8 * scale <= window) or scales[:1]
    colour = image.rgb if model.colour is None else bool(model.colour)
    orientation = bool(model.orientation)
    brightness = bool(model.brightness)
    settings = FeatureSettings(image.channels, scales, orientation, brightness, colour)
    if regions is None:
        choose_families(model.features, settings)  # refuses unknown names
        return list(Texture.blocks(settings))
    width = (
        _BESIDE_DRAWN_CELLS * regions.have_nuclei if model.cytoplasm is None else model.cytoplasm
    )
    settings = replace(
        settings,
        short_rows=not orientation,
        levels=not rgb and model.brightness is not False,
        cytoplasm=check_width(width),
    )
    return choose_families(model.features, settings)


def weighed(examples: Examples, targets: np.ndarray) -> tuple[Examples, np.ndarray | None]:
    """The examples with only the blocks that count, and the weights of those if they are several.

    The texture that counts most comes first, since maps and whole images need just that one.
    """
    families = examples.spec.families
    places = examples.places
    if places is None or len(families) == 1:
        return examples, None
    weights = pair_weights(families, examples.features, targets, places)
    totals = weights.sum(axis=(1, 2))
    kept = np.flatnonzero(totals).tolist() or list(range(len(families)))
    textures = [n for n in kept if families[n].describes_images and not families[n].cytoplasm]
    first = max(textures, key=lambda number: totals[number], default=kept[0])
    kept.sort(key=lambda number: number != first)
    spec = replace(examples.spec, families=tuple(families[number] for number in kept))
    examples = replace(examples, spec=spec, features=[examples.features[n] for n in kept])
    return examples, weights[kept] if len(kept) > 1 else None


def fit_head(
    model: Any,
    families: Sequence[FeatureFamily],
    features: Features,
    targets: np.ndarray,
    weights: np.ndarray | None = None,
) -> Head:
    """What a classifier's options learn from features, and their classes numbered from 0.

    Several families need their `pair_weights`.
    """
    if weights is not None:
        order = np.argsort(targets, kind="stable")
        features = [values[order] for values in features]
        targets = targets[order]
    embeddings: list[Any] = []
    for family, values in zip(families, features, strict=True):
        known = has_features(values)
        embeddings.append(family.embedding.fit(family, values[known], targets[known]))
    if model.preset == "paper":
        from mldcbp.classifier.auto_gamma import AutoGammaSVC  # loads scikit-learn

        svc = AutoGammaSVC(gamma=model.gamma, reduction=model.reduction, bins=embeddings[0].bins)
        return svc.fit(features[0], targets).head_
    settings = HeadSettings(gamma=model.gamma or HeadSettings.gamma, reduction=model.reduction)
    return Head.fit(embeddings, features, targets, settings, weights)
