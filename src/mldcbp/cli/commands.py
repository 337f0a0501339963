"""What makes a function a command: its groups of options, and errors in one line."""

import inspect
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Any

import typer
from typer.core import TyperGroup

from mldcbp.cli.console import tell
from mldcbp.core.messages import Message, Option


class InUtf8(TyperGroup):
    """Windows gives a pipe or a file the local code page, which has no γ and few class names."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="replace")
        return super().main(*arguments, **options)


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Typer has no shared options, so a parameter that is a dataclass stands for its fields."""
    declared = inspect.signature(function, eval_str=True).parameters
    groups: dict[str, Any] = {
        n: p.annotation for n, p in declared.items() if is_dataclass(p.annotation)
    }

    @wraps(function)
    def command(**values: Any) -> None:
        with _errors_in_one_line(), _tidy_when_terminated(can_resume="resume" in values):
            grouped = {
                name: group(**{field.name: values.pop(field.name) for field in fields(group)})
                for name, group in groups.items()
            }
            function(**values, **grouped)

    flat = [
        member.replace(kind=member.KEYWORD_ONLY)
        for name, parameter in declared.items()
        for member in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]
        )
    ]
    command.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return command


def in_option_terms(message: Message) -> str:
    """One line, with each parameter that it names spelled as its option."""
    return " ".join(message.spelled(_as_option).split())


def _as_option(option: Option) -> str:
    flag = "--find-objects" if option.name == "finder" else "--" + option.name.replace("_", "-")
    return flag if option.value is None or option.value is True else f"{flag} {option.value}"


@contextmanager
def _tidy_when_terminated(*, can_resume: bool) -> Iterator[None]:
    """A job scheduler stops a run with SIGTERM. Like Ctrl+C, it must leave no drafts behind."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except SystemExit:
        cure = " A table holds the images that were done: use --resume." if can_resume else ""
        tell(f"Stopped before the end.{cure}")
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _errors_in_one_line() -> Iterator[None]:
    try:
        yield
    except (typer.Exit, typer.Abort, typer.BadParameter, BrokenPipeError):
        raise
    except Exception as error:
        if os.environ.get("MLDCBP_DEBUG"):
            raise
        message = in_option_terms(Message.of(error))
        if not isinstance(error, ValueError | TypeError | OSError | ImportError):
            message = f"{type(error).__name__}: {message} (MLDCBP_DEBUG=1 shows the traceback.)"
        tell(f"Error: {message}", style="red")
        raise typer.Exit(1) from None
