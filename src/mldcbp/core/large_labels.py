"""Label images that are written part by part, and may be larger than memory."""

import math
from typing import Any

import numpy as np

#: At four bytes a pixel, this is 1 GiB.
MOST_PLAIN_PIXELS = 2**28
_CHUNK_SIDE = 512


def empty_labels(shape: tuple[int, ...], dtype: Any = np.int32) -> Any:
    """Zeros. Large ones are a zarr array whose chunks are kept compressed; see `as_array`."""
    if math.prod(shape) <= MOST_PLAIN_PIXELS:
        return np.zeros(shape, dtype)
    import zarr

    chunks = (*[1] * (len(shape) - 2), _CHUNK_SIDE, _CHUNK_SIDE)
    codec = zarr.codecs.BloscCodec(cname="zstd", clevel=1, shuffle="noshuffle")
    return zarr.create_array({}, shape=shape, dtype=dtype, chunks=chunks, compressors=codec)
