"""The named, coloured classes of a project."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from mldcbp.core.colours import default_colour
from mldcbp.core.outlines import is_ignored


@dataclass(frozen=True)
class ObjectClass:
    #: Stands for the class in annotations and result layers, and never changes.
    value: int
    name: str
    colour: str
    #: It is left out of the shares of a map.
    background: bool = False


class Classes:
    def __init__(self) -> None:
        self.all: tuple[ObjectClass, ...] = ()
        self._chosen = 0

    def __iter__(self) -> Iterator[ObjectClass]:
        return iter(self.all)

    def __len__(self) -> int:
        return len(self.all)

    @property
    def current(self) -> ObjectClass | None:
        """The class that a click or a stroke gives."""
        return next(
            (object_class for object_class in self if object_class.value == self._chosen),
            next(iter(self), None),
        )

    @property
    def value_type(self) -> np.dtype:
        return np.min_scalar_type(max(self.names(), default=1))

    def choose(self, object_class: ObjectClass) -> None:
        self._chosen = object_class.value

    def names(self) -> dict[int, str]:
        return {object_class.value: object_class.name for object_class in self}

    def values(self) -> dict[str, int]:
        return {object_class.name: object_class.value for object_class in self}

    def colours(self) -> dict[int, str]:
        return {object_class.value: object_class.colour for object_class in self}

    def colours_by_name(self) -> dict[str, str]:
        return {object_class.name: object_class.colour for object_class in self}

    def add(self, name: str = "", value: int | None = None, colour: str = "") -> ObjectClass:
        """A new class. It takes `value` if that is free."""
        names, values = self.names(), self.values()
        if value is None or value in names:
            value = next(n for n in count(1) if n not in names)
        name = name or next(f"class {n}" for n in count(value) if f"class {n}" not in values)
        colour = _hex(colour or default_colour(value))
        kind = ObjectClass(value, self._checked(name), colour, is_ignored(name))
        self.all += (kind,)
        return kind

    def named(self, name: object, value: int | None = None, colour: str = "") -> ObjectClass:
        """The class of that name, which is added if it is new."""
        text = str(name).strip()
        known = (object_class for object_class in self if object_class.name == text)
        return next(known, None) or self.add(self._checked(text), value, colour)

    def valued(self, value: int) -> ObjectClass:
        """The class that a painted value stands for, which is added if it is new."""
        return next(
            (object_class for object_class in self if object_class.value == value), None
        ) or self.add(value=value)

    def find(self, name: str) -> ObjectClass:
        if name not in self.values():
            raise ValueError(f"There is no class {name!r}. Choose from {list(self.values())}.")
        return self.named(name)

    def change(self, object_class: ObjectClass, **changes: Any) -> None:
        new = replace(object_class, **changes)
        name = (
            object_class.name if new.name.strip() == object_class.name else self._checked(new.name)
        )
        new = replace(new, name=name, colour=_hex(new.colour))
        self.all = tuple(new if listed.value == object_class.value else listed for listed in self)

    def remove(self, object_class: ObjectClass) -> None:
        self.all = tuple(listed for listed in self if listed.value != object_class.value)

    def _checked(self, name: str) -> str:
        name = name.strip()
        if not name:
            raise ValueError("A class needs a name. Type one.")
        if name in self.values():
            raise ValueError(f"There is a class {name!r} already. Choose another name.")
        return name


def _hex(colour: str) -> str:
    if colour.startswith("#") and len(colour) == 7:
        return colour.lower()
    from matplotlib.colors import to_hex  # slow to import

    return str(to_hex(colour))
