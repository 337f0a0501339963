"""What the makers' formats share: a library that may be missing, and reading piece by piece."""

import importlib
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.io.images.stored import LARGE_BYTES
from mldcbp.io.refusals import BadFileError, OpenedFiles, check_declared_size, refusing_damage


def library(name: str, path: Path) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        raise BadFileError(
            f"{path} is in a microscope maker's format, which needs the package {package}. Install "
            'it with: pip install "napari-mldcbp[formats]". If it has no build for this '
            "computer, convert the file to OME-TIFF with Fiji or QuPath."
        ) from error


def is_large(shape: Sequence[int], dtype: Any) -> bool:
    return math.prod(shape) * np.dtype(dtype).itemsize > LARGE_BYTES


def in_chunks(
    files: Sequence[Path],
    read: Callable[[Path, list[int], list[int]], np.ndarray],
    shape: Sequence[int],
    chunk: Sequence[Any],
    dtype: Any,
    *,
    lazy: bool,
    has_gaps: bool = False,
) -> Any:
    """Make an array whose chunks `read(first file, start, stop)` gives, masked if it `has_gaps`.

    Each call opens the file anew, so that none is held open and any process can make it.
    """
    import dask.array

    check_declared_size(files[0], shape, np.dtype(dtype), in_memory=not lazy)
    chunks = dask.array.core.normalize_chunks(tuple(chunk), tuple(shape))
    meta = np.empty((0,) * len(shape), dtype)
    meta = np.ma.masked_array(meta) if has_gaps else meta
    read_chunk = partial(_chunk, read, files[0].absolute(), OpenedFiles.of(files), meta)
    array = dask.array.map_blocks(read_chunk, chunks=chunks, dtype=dtype, meta=meta)
    return array if lazy else array.compute(scheduler="synchronous")


def _chunk(
    read: Callable[..., np.ndarray],
    path: Path,
    files: OpenedFiles,
    meta: np.ndarray,
    block_info: Any,
) -> Any:
    start, stop = map(list, zip(*block_info[None]["array-location"], strict=True))
    with refusing_damage(path, "an image"):
        files.check()
        pixels = read(path, start, stop).reshape(np.subtract(stop, start))
        files.check()
    return pixels.astype(meta.dtype, copy=False).view(type(meta))
