"""Pixels to codes. Each module here registers the descriptors that it defines."""

import importlib
import pkgutil

from mldcbp.core.messages import Refusal
from mldcbp.descriptors.base import NO_CODE, REGISTRY, Descriptor
from mldcbp.descriptors.cross_binary import MLDCBP

__all__ = ["MLDCBP", "NO_CODE", "REGISTRY", "Descriptor", "get_descriptor"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def get_descriptor(descriptor: str | Descriptor, **parameters: float | None) -> Descriptor:
    """Look up MLD-CBP or one of its rivals.

    Parameters
    ----------
    descriptor : str or Descriptor
        A name, in any letter case. A `Descriptor` is given back as it is.
    **parameters
        Those of the named descriptor, such as LTP's `threshold`.

    Returns
    -------
    Descriptor

    Examples
    --------
    >>> ltp = get_descriptor("ltp", threshold=5)
    >>> ltp.name, ltp.bins, ltp.threshold
    ('LTP', (256, 256), 5)
    """
    if isinstance(descriptor, Descriptor):
        return descriptor
    for name, kind in REGISTRY.items():
        if name.casefold() == str(descriptor).casefold():
            return kind(**parameters)
    raise Refusal(f"There is no descriptor {descriptor!r}. Choose from {', '.join(REGISTRY)}.")
