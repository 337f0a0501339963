"""Error messages whose options each front end spells in its own way."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Option(NamedTuple):
    """A parameter that a message names, perhaps with the value to give it."""

    name: str
    value: object = None

    def __str__(self) -> str:
        value = f'"{self.value}"' if isinstance(self.value, str) else self.value
        return self.name if value is None else f"{self.name}={value}"


class Message:
    """Text and options, as the one argument of any exception.

    >>> str(ValueError(Message("That needs ", Option("preset", "paper"), ".")))
    'That needs preset="paper".'
    """

    def __init__(self, *parts: str | Option) -> None:
        self.parts = parts

    @classmethod
    def of(cls, error: BaseException) -> "Message":
        given = error.args[0] if error.args else None
        return given if isinstance(given, cls) else cls(str(error))

    def spelled(self, spell: Callable[[Option], str]) -> str:
        return "".join(spell(part) if isinstance(part, Option) else part for part in self.parts)

    def __str__(self) -> str:
        return self.spelled(str)


def with_name(name: str, reason: str) -> str:
    """A reason that begins with the name of the file that it is about."""
    return reason if reason.startswith(name) else f"{name}: {reason}"


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Say which of many inputs a refusal is about, if it has a name."""
    try:
        yield
    except ValueError as error:
        if not name:
            raise
        raise ValueError(Message(f"{name}: ", *Message.of(error).parts)) from error
