"""Jobs written once, which the console runs directly and a widget runs off the GUI thread.

A job is a generator. Its own code reads and writes the project and the layers; what it yields is
slow work on values that do not change, whose result or error is sent back in.
"""

from collections.abc import Callable, Generator
from functools import update_wrapper
from pathlib import Path
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

from mldcbp.core.parallel import Progress

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


class Work(NamedTuple):
    """A slow part of a job, which touches neither the project nor the layers."""

    title: str
    do: Callable[[Progress | None], Any]


Steps = Generator[Work, Any, Result]


def run(steps: Steps[Result]) -> Result:
    """Run a job to its end on this thread."""
    try:
        work = next(steps)
        while True:
            try:
                result = work.do(None)
            except Exception as error:
                work = steps.throw(error)
            else:
                work = steps.send(result)
    except StopIteration as stop:
        return stop.value


def single(title: str, work: Callable[[Progress | None], Result]) -> Steps[Result]:
    """Make a job of one piece of work."""
    return (yield Work(title, work))


class Job(Generic[Arguments, Result]):
    """Marks a method that is a job: a call runs it to its end, and `.steps(...)` hands it over."""

    def __init__(self, method: Callable[Concatenate[Any, Arguments], Steps[Result]]) -> None:
        self._method = method
        self.__doc__ = method.__doc__
        self.__wrapped__ = method

    def __get__(self, owner: Any, _: type) -> "BoundJob[Arguments, Result]":
        return self if owner is None else BoundJob(self._method.__get__(owner))  # type: ignore[return-value]


class BoundJob(Generic[Arguments, Result]):
    def __init__(self, steps: Callable[Arguments, Steps[Result]]) -> None:
        self.steps = steps
        update_wrapper(self, steps)

    def __call__(self, *given: Arguments.args, **named: Arguments.kwargs) -> Result:
        return run(self.steps(*given, **named))


def writing(
    write: Callable[..., object], make: Callable[[], object]
) -> Callable[..., Steps[object]]:
    """Make a job that takes a path and `overwrite`, and writes there what `make` gives."""

    def job(path: Path, *, overwrite: bool) -> Steps[object]:
        return single("Writing", lambda _: write(make(), path, overwrite=overwrite))

    return job
