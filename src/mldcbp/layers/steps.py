"""Jobs written once, which the console runs directly and a widget runs off the GUI thread.

A job is a generator. Its own code reads and writes layers; what it yields is slow work on plain
arrays, whose result or error is sent back in.
"""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar

from mldcbp.core.parallel import Progress

Result = TypeVar("Result")


class Task(NamedTuple):
    title: str
    work: Callable[[Progress | None], Any]


Steps = Generator[Task, Any, Result]


def run(steps: Steps[Result]) -> Result:
    try:
        task = next(steps)
        while True:
            try:
                result = task.work(None)
            except Exception as error:
                task = steps.throw(error)
            else:
                task = steps.send(result)
    except StopIteration as stop:
        return stop.value


def single(title: str, work: Callable[[Progress | None], Result]) -> Steps[Result]:
    """A job that touches no layer."""
    return (yield Task(title, work))
