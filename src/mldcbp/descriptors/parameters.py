"""Checks for a descriptor's `__post_init__`. Each leaves a plain number, which JSON can hold."""

import math
from collections.abc import Sequence
from numbers import Real

from mldcbp.core.messages import Refusal
from mldcbp.descriptors.base import Descriptor


def require_choice(descriptor: Descriptor, parameter: str, choices: Sequence[int]) -> None:
    if _number(descriptor, parameter) not in choices:
        raise _refusal(descriptor, parameter, f"one of {', '.join(map(str, choices))}")
    object.__setattr__(descriptor, parameter, int(getattr(descriptor, parameter)))


def require_positive(
    descriptor: Descriptor, parameter: str, *, or_zero: bool = False, below: float = math.inf
) -> None:
    value = _number(descriptor, parameter)
    if not (0 < value < below or (or_zero and value == 0)):
        least = "0 or more" if or_zero else "above 0"
        most = f" and below {below}" if below < math.inf else ""
        raise _refusal(descriptor, parameter, f"a finite number, {least}{most}")
    object.__setattr__(descriptor, parameter, int(value) if value.is_integer() else value)


def _number(descriptor: Descriptor, parameter: str) -> float:
    """Read the parameter's value, or NaN, which fails every check, if it is not a number."""
    value = getattr(descriptor, parameter)
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan


def _refusal(descriptor: Descriptor, parameter: str, wanted: str) -> ValueError:
    value = getattr(descriptor, parameter)
    return Refusal(f"The {parameter} of {descriptor.name} must be {wanted}, not {value!r}.")
