"""What a comparison sets against each other."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from itertools import product

from mldcbp.classifier.texture import TextureClassifier
from mldcbp.descriptors import MLDCBP, REGISTRY, Descriptor, get_descriptor

PAPER = MLDCBP.name
DEFAULT = f"{MLDCBP.name}, default preset"
RECONSTRUCTION_MARK = "†"


@dataclass(frozen=True, eq=False)
class Method:
    #: A reconstruction's name carries its mark, so that no table can list it without.
    name: str
    #: The models to choose among, by their parameters in words. The first wins a tie.
    candidates: dict[str, TextureClassifier]
    assumed: str = ""


def choose_methods(descriptors: Iterable[str | Descriptor] | str | None) -> list[Method]:
    """Both presets, then the given descriptors, or else all that are registered."""
    if isinstance(descriptors, str | Descriptor):
        descriptors = [descriptors]
    methods = [
        Method(DEFAULT, {"": TextureClassifier()}),
        *map(_method, [PAPER, *(REGISTRY if descriptors is None else descriptors)]),
    ]
    return list({method.name: method for method in methods}.values())


def _method(given: str | Descriptor) -> Method:
    """A name leaves the parameters open. A `Descriptor` fixes them."""
    descriptor = get_descriptor(given)
    name = descriptor.name
    open_parameters = descriptor.candidates
    if isinstance(given, Descriptor):
        changed = [
            field.name
            for field in fields(given)
            if field.name in open_parameters or getattr(given, field.name) != field.default
        ]
        name += f" ({_in_words(given, changed)})" if changed else ""
        open_parameters = {}
    settings = [
        replace(descriptor, **dict(zip(open_parameters, values, strict=True)))
        for values in product(*open_parameters.values())
    ]
    candidates = {
        _in_words(setting, open_parameters): TextureClassifier("paper", descriptor=setting)
        for setting in sorted(settings, key=lambda setting: setting != descriptor)
    }
    mark = f" {RECONSTRUCTION_MARK}" if descriptor.assumed else ""
    return Method(name + mark, candidates, descriptor.assumed)


def _in_words(descriptor: Descriptor, parameters: Iterable[str]) -> str:
    return ", ".join(f"{name}={getattr(descriptor, name)}" for name in parameters)
