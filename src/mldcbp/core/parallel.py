"""Running jobs on threads or on a dask cluster, with progress and bounded memory."""

import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import islice
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from mldcbp.core.image import in_memory, is_lazy

#: Called with (steps done, steps in all). Whatever it raises stops the work.
Progress = Callable[[int, int], object]

Result = TypeVar("Result")

WORKER_DIED = (
    "The worker died on it, most likely for lack of memory. Give the workers more, or save the "
    "image as tiled TIFF or OME-Zarr."
)

_inside_job = threading.local()
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


def thread_count() -> int:
    """Read MLDCBP_THREADS, or else count the cores that this process may use, up to 8."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, int(os.environ.get("MLDCBP_THREADS") or min(cores or 1, 8)))


def free_threads() -> int:
    """Count the threads that `run_jobs` would use here: within a job, the others are taken."""
    return 1 if getattr(_inside_job, "active", False) else thread_count()


def run_jobs(
    function: Callable[..., Result],
    jobs: Iterable[tuple[Any, ...]],
    total: int,
    progress: Progress | None = None,
    *,
    remote: bool = False,
    if_killed: Callable[..., Result] | None = None,
) -> Iterator[Result]:
    """Yield `function(*job)` for each job, in order, with few jobs under way at a time.

    Dask arrays in a job arrive as numpy arrays. With `remote`, the jobs read their own input
    and so are worth sending to the active dask.distributed client, if there is one. A job
    that kills its worker gives `if_killed(*job)`, or else an error.
    """
    nested = getattr(_inside_job, "active", False)
    client = _active_client() if remote and not nested else None
    if client is not None:
        results = _on_cluster(client, function, jobs, if_killed)
    elif nested or total <= 1 or thread_count() == 1:
        results = (function(*map(in_memory, job)) for job in jobs)
    else:
        results = _on_threads(function, jobs)
    try:
        if progress:
            progress(0, total)
        for done, result in enumerate(results, 1):
            yield result
            if progress:
                progress(done, total)
    finally:
        results.close()


def is_worker() -> bool:
    """Say whether this runs on a worker of a dask cluster."""
    with suppress(KeyError, ValueError):
        return bool(sys.modules["distributed"].get_worker())
    return False


def _active_client() -> Any:
    if "distributed" not in sys.modules:
        return None
    from distributed import default_client  # waits, if another thread is still importing it

    try:
        return default_client()
    except ValueError:
        return None


def _run(function: Callable[..., Result], *job: Any) -> Result:
    _inside_job.active = True
    try:
        return function(*map(in_memory, job))
    finally:
        _inside_job.active = False


def _on_threads(function: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]) -> Any:
    # A pool per call: nothing is left running, and a forked child inherits no dead threads.
    with ThreadPoolExecutor(thread_count(), thread_name_prefix="mldcbp") as pool:
        futures = (pool.submit(_run, function, *job) for job in jobs)
        yield from _in_order(futures, 2 * thread_count(), Future.result)


def _on_cluster(
    client: Any,
    function: Callable[..., Any],
    jobs: Iterable[tuple[Any, ...]],
    if_killed: Callable[..., Any] | None,
) -> Any:
    from dask import delayed
    from distributed import KilledWorker, wait

    # The function may carry a model, so it travels once: as a task, because unlike scattered
    # data a task outlives the worker that holds it.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(partial(_same, function), pure=False)

    def task(job: tuple[Any, ...]) -> Any:
        # Left to itself, dask would search the other arguments for collections, field by field.
        parts = [part if is_lazy(part) else delayed(part, traverse=False) for part in job]
        return delayed(_run)(shared, *parts)

    submitted: dict[Any, tuple[Any, ...]] = {}

    def submit(job: tuple[Any, ...]) -> Any:
        future = client.compute(task(job))
        submitted[future] = job
        return future

    def result(future: Any) -> Any:
        job = submitted.pop(future)
        with suppress(KilledWorker):
            return future.result()
        # All the jobs on a worker die with it, so only a run by itself shows which one is to blame.
        wait(list(submitted))
        with suppress(KilledWorker):
            return client.compute(task(job)).result()
        if if_killed is None:
            raise ChildProcessError(WORKER_DIED)
        return if_killed(*job)

    ahead = 2 * max(1, sum(client.nthreads().values()))
    yield from _in_order(map(submit, jobs), ahead, result)


def _same(value: Result) -> Result:
    return value


def _in_order(futures: Iterator[Any], ahead: int, result_of: Callable[[Any], Any]) -> Iterator[Any]:
    pending = deque(islice(futures, ahead))
    try:
        while pending:
            result = result_of(pending.popleft())
            pending.extend(islice(futures, 1))
            yield result
    finally:
        for future in pending:
            future.cancel()


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  It has a BLAS of its own, which must be loaded to be seen.

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, for work that shares the cores already and would be slowed."""
    with _blas_lock:
        _blas_limits.append(_blas().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:  # jobs end in any order, and the last restores what the first found
            _blas_limits.pop().restore_original_limits()
