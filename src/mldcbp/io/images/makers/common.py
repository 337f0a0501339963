"""What the makers' formats share: a library that may be missing, and reading piece by piece."""

import importlib
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.io.images.stored import LARGE_BYTES
from mldcbp.io.refusals import BadFileError, check_declared_size, refusing_damage


def library(name: str, path: Path) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise BadFileError(
            f"{path} is in a microscope maker's format, which needs the package {name}. Install "
            'it with: pip install "napari-mldcbp[formats]"'
        ) from error


def is_large(shape: Sequence[int], dtype: Any) -> bool:
    return math.prod(shape) * np.dtype(dtype).itemsize > LARGE_BYTES


def in_chunks(
    path: Path,
    read: Callable[[Path, list[int], list[int]], np.ndarray],
    shape: Sequence[int],
    chunk: Sequence[int],
    dtype: Any,
    *,
    lazy: bool,
) -> Any:
    """The array of which `read(path, start, stop)` gives a chunk.

    Each call opens the file anew, so that none is held open and any process can make it.
    """
    import dask.array

    check_declared_size(path, shape, np.dtype(dtype), in_memory=not lazy)
    chunks = dask.array.core.normalize_chunks(tuple(chunk), tuple(shape))
    array = dask.array.map_blocks(
        _chunk,
        read,
        path.absolute(),
        path.stat().st_mtime_ns,
        chunks=chunks,
        dtype=dtype,
        meta=np.empty((0,) * len(shape), dtype),
    )
    return array if lazy else array.compute(scheduler="synchronous")


def _chunk(read: Callable[..., np.ndarray], path: Path, modified: int, block_info: Any) -> Any:
    start, stop = map(list, zip(*block_info[None]["array-location"], strict=True))
    with refusing_damage(path, "an image"):
        if path.stat().st_mtime_ns != modified:
            raise BadFileError(f"{path} has changed since it was opened. Open it again.")
        return read(path, start, stop).reshape(np.subtract(stop, start))
