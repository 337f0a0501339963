"""The feature families. Each module here registers those that it defines."""

import importlib
import pkgutil
from collections.abc import Iterable
from dataclasses import replace

from mldcbp.core.messages import Refusal
from mldcbp.features.family import REGISTRY, FeatureFamily, FeatureSettings

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

#: From the inside of an object outwards. A family that is not listed comes last.
_ORDER = "texture", "edge", "surroundings", "shape", "intensity"
#: In a panel of more channels, only the cheaper families are measured, and only at fine scales.
_MOST_FULL_CHANNELS, _COARSEST_IN_PANELS = 6, 4


def family_names() -> list[str]:
    """List the families that are measured by default."""
    registered = {kind.name for kind in REGISTRY.values() if not kind.is_slow}
    return [name for name in dict.fromkeys([*_ORDER, *sorted(registered)]) if name in registered]


def choose_families(names: Iterable[str] | None, settings: FeatureSettings) -> list[FeatureFamily]:
    """List the blocks of objects for the named families, or for all."""
    known = family_names()
    names = [names] if isinstance(names, str) else names
    chosen = known if names is None else list(names)
    if not chosen or set(chosen) - set(known):
        raise Refusal(f"The features are {chosen}. Choose at least one of {', '.join(known)}.")
    kinds = sorted(
        (k for k in REGISTRY.values() if k.name in chosen), key=lambda k: known.index(k.name)
    )
    is_panel = names is None and not settings.colour and settings.channels > _MOST_FULL_CHANNELS
    if is_panel:
        kinds = [kind for kind in kinds if kind.in_panels]
        scales = tuple(scale for scale in settings.scales if scale <= _COARSEST_IN_PANELS)
        settings = replace(settings, scales=scales or settings.scales[:1])
    blocks = [block for kind in kinds if kind.in_nucleus for block in _blocks(kind, settings)]
    if not settings.cytoplasm:
        return blocks
    return [replace(block, zone="nucleus") for block in blocks] + [
        replace(block, zone="cytoplasm", cytoplasm=settings.cytoplasm)
        for kind in kinds
        if kind.in_cytoplasm
        for block in _blocks(kind, settings)
    ]


def _blocks(kind: type[FeatureFamily], settings: FeatureSettings) -> list[FeatureFamily]:
    is_split = kind.is_by_channel and settings.channels > 1 and not settings.colour
    channels = range(settings.channels) if is_split else [None]
    blocks = kind.blocks(replace(settings, channels=1) if is_split else settings)
    if settings.short_rows:
        copies = len(channels) * (1 + bool(settings.cytoplasm and kind.in_cytoplasm))
        blocks = [block.with_short_rows(copies) for block in blocks]
    return [replace(block, channel=channel) for block in blocks for channel in channels]
