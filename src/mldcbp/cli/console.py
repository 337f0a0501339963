"""What makes a function a command, and how it speaks: results to stdout, all else to stderr."""

import errno
import inspect
import io
import json
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Annotated, Any

import rich.progress
import typer
from rich.console import Console
from rich.table import Table
from typer.core import TyperGroup

from mldcbp.cli.options import declared
from mldcbp.core.messages import Message, Option
from mldcbp.core.options import Options

_stdout, _stderr = (
    Console(stderr=stderr, markup=False, emoji=False, highlight=False) for stderr in (False, True)
)


def show(text: str) -> None:
    _stdout.print(text, soft_wrap=True)


def tell(text: str, style: str | None = None) -> None:
    _stderr.print(text, style=style, soft_wrap=True)


def show_json(value: Any) -> None:
    typer.echo(json.dumps(value, indent=2, allow_nan=False))


def show_csv(lines: str) -> None:
    lines = lines.removeprefix("\ufeff")  # a byte-order mark is for files, not for pipes
    if _stdout.is_terminal and _stderr.is_terminal:
        tell(lines.removesuffix("\n"))  # the same screen, but above the progress bars
    else:
        try:
            typer.echo(lines.encode(errors="replace"), nl=False)
        except OSError as error:  # Windows calls a closed pipe an invalid argument
            raise (
                BrokenPipeError(errno.EPIPE, "") if error.errno == errno.EINVAL else error
            ) from None


def show_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table with names in the first column, and figures in the others."""
    table = Table(box=None, pad_edge=False)
    for position, name in enumerate(header):
        table.add_column(name, justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    _stdout.print(table)


@contextmanager
def progress_bars() -> Iterator[Callable[[str], Callable[[int, int], None]]]:
    """Yield a maker of named progress callbacks. A bar appears when it is first called."""
    bars = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=_stderr,
        transient=True,
        redirect_stdout=False,
        disable=not _stderr.is_terminal,
    )

    def bar(description: str) -> Callable[[int, int], None]:
        task = bars.add_task(description, visible=False)

        def update(done: int, total: int) -> None:
            if done:
                bars.update(task, completed=done, total=total, visible=True)
            else:
                bars.reset(task, total=total, visible=total > 1)

        return update

    with bars:
        yield bar


class InUtf8(TyperGroup):
    """Windows gives a pipe or a file the local code page, which has no γ and few class names."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="replace")
        return super().main(*arguments, **options)


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Let each dataclass parameter stand for its fields, since Typer has no shared options."""
    parameters = inspect.signature(function, eval_str=True).parameters
    groups = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if is_dataclass(parameter.annotation)
    }

    @wraps(function)
    def command(**values: Any) -> None:
        with _errors_in_one_line(), _tidy_when_terminated(can_resume="resume" in values):
            grouped = {name: _take_group(group, values) for name, group in groups.items()}
            function(**values, **grouped)

    flat = [
        member.replace(kind=member.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        for member in (_members(groups[name]) if name in groups else [parameter])
    ]
    command.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return command


def _members(group: Any) -> Iterator[inspect.Parameter]:
    """List the options of a group as the parameters of a command."""
    if not issubclass(group, Options):
        yield from inspect.signature(group).parameters.values()
        return
    for name, declaration in group.declarations().items():
        annotation = Annotated[declaration.kind | None, declared(group, name)]  # type: ignore[name-defined]
        kind = inspect.Parameter.KEYWORD_ONLY
        yield inspect.Parameter(name, kind, default=None, annotation=annotation)


def _take_group(group: Any, values: dict[str, Any]) -> Any:
    """Build a group, and take its options out of a command's values."""
    if not issubclass(group, Options):
        return group(**{field.name: values.pop(field.name) for field in fields(group)})
    given = {}
    for name, declaration in group.declarations().items():
        if (value := values.pop(name)) is not None:
            given[name] = declaration.parse(value) if declaration.parse else value
    return group.from_command(**given)


def in_option_terms(message: Message) -> str:
    """Make one line, with each parameter that it names spelled as its option."""
    return " ".join(message.spelled(_as_option).split())


def _as_option(option: Option) -> str:
    flag = "--find-objects" if option.name == "finder" else "--" + option.name.replace("_", "-")
    return flag if option.value is None or option.value is True else f"{flag} {option.value}"


@contextmanager
def _tidy_when_terminated(*, can_resume: bool) -> Iterator[None]:
    """Treat a job scheduler's SIGTERM like Ctrl+C, so that it leaves no drafts behind."""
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


@contextmanager
def connected(scheduler: str | None) -> Iterator[None]:
    """Send the block's tiles and files to the scheduler at that address, if one is given."""
    if scheduler is None:
        yield
        return
    from distributed import Client

    try:
        client = Client(scheduler)
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"No dask scheduler answers at {scheduler} ({error}). Check the address, or leave "
            "out --scheduler to work on this machine."
        ) from error
    with client:
        if not client.nthreads():
            tell(f"Waiting for a worker to join {scheduler}.")
            client.wait_for_workers(1)
        yield
