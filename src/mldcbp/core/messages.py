"""Error messages whose options each front end spells in its own way."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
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
    """Text and options, as the one argument of an exception that is no `Refusal`.

    >>> str(OSError(Message("That needs ", Option("preset", "paper"), ".")))
    'That needs preset="paper".'
    """

    def __init__(self, *parts: str | Option) -> None:
        self.parts = parts

    @classmethod
    def of(cls, error: BaseException) -> "Message":
        """Take the message out of any exception."""
        given = error.args[0] if error.args else None
        if isinstance(given, cls):
            return given
        return cls(*error.args) if isinstance(error, Refusal) else cls(str(error))

    def spelled(self, spell: Callable[[Option], str]) -> str:
        return "".join(spell(part) if isinstance(part, Option) else part for part in self.parts)

    def __str__(self) -> str:
        return self.spelled(str)

    def __repr__(self) -> str:
        return repr(str(self))


class Refusal(ValueError):
    """Input that cannot be used, with the cause and the cure. Any other ValueError is a bug.

    Its arguments are the parts of a `Message`.
    """

    def __str__(self) -> str:
        return str(Message.of(self))


def with_name(name: str, reason: str) -> str:
    """Begin a reason with the name of the file that it is about."""
    return reason if reason.startswith(name) else f"{name}: {reason}"


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Say which of many inputs a refusal is about, if it has a name."""
    try:
        yield
    except Refusal as error:
        if not name:
            raise
        raise Refusal(f"{name}: ", *Message.of(error).parts) from error


def numbered(names: Iterable[str]) -> tuple[str, ...]:
    """Tell repeated names apart, as in DAPI and DAPI (2)."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return tuple(distinct)


class MissingWeightsError(Refusal):
    """Nothing is downloaded unasked. The window and the command line catch this, and ask."""
