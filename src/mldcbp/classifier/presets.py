"""What the presets and options of a `TextureClassifier` mean."""

from dataclasses import replace

import numpy as np

from mldcbp.classifier.input_spec import InputSpec, StrokeSpec
from mldcbp.classifier.regions.metric import REDUCTIONS
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import Image
from mldcbp.core.messages import Option, Refusal
from mldcbp.core.options import ClassifierOptions
from mldcbp.core.regions import Regions
from mldcbp.descriptors import MLDCBP, get_descriptor
from mldcbp.features.cytoplasm import check_width
from mldcbp.features.families import choose_families
from mldcbp.features.families.network import NetworkFeatures
from mldcbp.features.families.paper import CodeCounts
from mldcbp.features.families.texture import Texture
from mldcbp.features.family import FeatureFamily, FeatureSettings
from mldcbp.features.pyramid import check_scales

PRESETS = ("default", "paper")
#: The options that the preset "paper" does not have.
DEFAULT_ONLY = "features", "scales", "cytoplasm", "orientation", "brightness", "colour", "network"
#: Among cells with both outlines, the cytoplasm of an object that has only one, in pixels.
_BESIDE_DRAWN_CELLS = 5


def input_spec_for(
    options: ClassifierOptions, annotated: AnnotatedImage, window: int | None = None
) -> InputSpec:
    """Decide what is measured in images like this one. With a `window`, its regions are strokes."""
    image = annotated.image
    picked = None if options.channels is None else image.find_channels(options.channels)
    by_region = window is None and annotated.regions.source is not None
    regions = annotated.regions if by_region else None
    used = image.pick_channels(picked)
    families = tuple(_families_for(options, used, regions, window, rgb=image.rgb))
    inputs = families, image.channels, picked, None, image.channel_names
    if window is None:
        return InputSpec(*inputs).with_pixel_size_of(image)
    by_pixel = options.preset == "default" and not (options.gamma or options.reduction)
    spec = StrokeSpec(*inputs, window=window, by_pixel=by_pixel, downsample=image.downsample)
    return spec.with_pixel_size_of(image)


def check_options(options: ClassifierOptions) -> None:
    """Refuse options that no image could be measured with, or that clash."""
    quick = replace(options, network=False) if options.preset == "default" else options
    _families_for(quick, Image(np.zeros((1, 1, 1))), Regions([], (1, 1)), None, rgb=False)


def _families_for(
    options: ClassifierOptions,
    image: Image,
    regions: Regions | None,
    window: int | None,
    *,
    rgb: bool,
) -> list[FeatureFamily]:
    """Choose the blocks of features for an image that has only the chosen channels.

    `rgb` says whether those are of a colour image. `regions` are None for whole images and strokes.
    """
    if options.preset not in PRESETS:
        raise Refusal(f"There is no preset {options.preset!r}. Choose from {PRESETS}.")
    if options.reduction not in {None, *REDUCTIONS}:
        raise Refusal(f"There is no reduction {options.reduction!r}. Choose from {REDUCTIONS}.")
    descriptor = get_descriptor(options.descriptor or MLDCBP())
    scales = tuple(sorted(map(int, options.scales)))
    if options.preset == "paper":
        is_changed = any(getattr(options, name) for name in DEFAULT_ONLY if name != "scales")
        if is_changed or scales != ClassifierOptions.scales:
            cause = "features, scales, cytoplasm, orientation, brightness, colour and network need "
            raise Refusal(cause, Option("preset", "default"), ".")
        return [CodeCounts(descriptor=descriptor, channels=image.channels)]
    if descriptor != MLDCBP():
        raise Refusal(f"The descriptor {descriptor.name} needs ", Option("preset", "paper"), ".")
    if window is not None:  # a pattern wider than half the window would blur the boundaries
        scales = tuple(scale for scale in scales if 8 * scale <= window) or scales[:1]
    check_scales(scales)
    colour = image.rgb if options.colour is None else bool(options.colour)
    orientation = bool(options.orientation)
    brightness = bool(options.brightness)
    settings = FeatureSettings(image.channels, scales, orientation, brightness, colour)
    if regions is None:
        choose_families(options.features, settings)  # refuses unknown names
        families: list[FeatureFamily] = [*Texture.blocks(settings)]
    else:
        usual_width = _BESIDE_DRAWN_CELLS * regions.have_nuclei
        settings = replace(
            settings,
            short_rows=not orientation,
            levels=not rgb and options.brightness is not False,
            cytoplasm=check_width(usual_width if options.cytoplasm is None else options.cytoplasm),
        )
        families = choose_families(options.features, settings)
    if options.network and window is None:  # maps gain nothing from it
        by_region = regions is not None
        families += NetworkFeatures.blocks_of(options.network, settings, by_region=by_region)
    return families
