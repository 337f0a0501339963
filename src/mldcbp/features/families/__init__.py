"""The feature families. Each module here registers those that it defines."""

import importlib
import inspect
import pkgutil
from collections.abc import Iterable

from mldcbp.features.family import REGISTRY, FeatureFamily, FeatureSettings

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

#: From the inside of an object outwards. A family that is not listed comes last.
_ORDER = "texture", "edge", "surroundings", "shape", "intensity"


def family_names() -> list[str]:
    found = {kind.name for kind in _kinds()}
    return [name for name in dict.fromkeys([*_ORDER, *sorted(found)]) if name in found]


def choose_families(names: Iterable[str] | None, settings: FeatureSettings) -> list[FeatureFamily]:
    """The blocks of the named families, or of all."""
    known = family_names()
    chosen = known if names is None else [names] if isinstance(names, str) else list(names)
    if not chosen or set(chosen) - set(known):
        raise ValueError(f"The features are {chosen}. Choose at least one of {', '.join(known)}.")
    kinds = sorted((k for k in _kinds() if k.name in chosen), key=lambda k: known.index(k.name))
    return [block for kind in kinds for block in kind.blocks(settings)]


def _kinds() -> list[type[FeatureFamily]]:
    return [kind for kind in REGISTRY.values() if not inspect.isabstract(kind)]
