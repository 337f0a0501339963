"""Code maps and their histograms."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from mldcbp.core.image import Image, as_image, check_size, is_lazy, overlay, to_grey
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import Box
from mldcbp.core.parallel import Progress, run_jobs, thread_count
from mldcbp.core.tiles import TILE_SIDE, Tile, cut
from mldcbp.descriptors import Descriptor, get_descriptor
from mldcbp.features.scaled_codes import at_scale


def codes(
    image: Any,
    *,
    channel_axis: int | None = None,
    descriptor: str | Descriptor = "MLD-CBP",
    scale: int = 1,
    progress: Progress | None = None,
) -> Any:
    """The code of every pixel, plane by plane (doi:10.1016/j.engappai.2020.103743).

    Parameters
    ----------
    image : (..., rows, columns) array of any real type
        A plane or a stack: numpy, dask or zarr.
    channel_axis : int, optional
        The axis of the channels, which are merged into grey.
    descriptor : str or Descriptor
        Whose codes to give.
    scale : 1, 2, 4, 8, 16 or 32
        The step in pixels between the samples of MLD-CBP's pattern. The paper's is 1.
    progress : callable, optional
        Called with (done, total). It may raise to stop the work.

    Returns
    -------
    (code planes, ..., rows, columns) uint16 array
        MLD-CBP has two code planes, one for each encoder. They hold `NO_CODE` where the 5×5
        window leaves the image or holds a missing pixel. It is a dask array if `image` is a
        dask or zarr array.

    Examples
    --------
    >>> maps = codes(np.ones((5, 5)))
    >>> maps.shape
    (2, 5, 5)
    >>> maps[0, 2].tolist()  # in a flat area, all nine bits are set
    [512, 512, 511, 512, 512]
    """
    picture = as_image(image, channel_axis=channel_axis)
    coder = at_scale(get_descriptor(descriptor), scale)
    check_size(picture, coder.reach)
    if is_lazy(picture.data):
        return _lazy_codes(picture, coder)
    result: Any = np.empty((len(coder.bins), *picture.shape), np.uint16)

    def write(plane: np.ndarray, statistics: Any, tile: Tile, target: np.ndarray) -> None:
        target[:, *tile.box] = _encode(coder, plane[:, *tile.window], statistics, tile.core)

    tiles = _bands(picture, coder.reach)
    jobs = [
        (picture.data[index], statistics, tile, result[:, *index])
        for index, statistics in _statistics_by_plane(picture, coder).items()
        for tile in tiles
    ]
    list(run_jobs(write, jobs, len(jobs), progress))
    return result


def histogram(
    image: Any,
    mask: Any = None,
    *,
    channel_axis: int | None = None,
    descriptor: str | Descriptor = "MLD-CBP",
    progress: Progress | None = None,
) -> np.ndarray:
    """Count how often each code occurs.

    Parameters
    ----------
    image : (..., rows, columns) array of any real type
        The planes of a stack are added up.
    mask : (..., rows, columns) or (rows, columns) array, optional
        Only codes whose centre lies in it count. Their windows may reach outside.
    channel_axis : int, optional
        The axis of the channels, which are merged into grey.
    descriptor : str or Descriptor
        What to count.
    progress : callable, optional
        Called with (done, total). It may raise to stop the work.

    Returns
    -------
    (bins,) int64 array
        For MLD-CBP, the 512 counts of encoder 1, then the 512 of encoder 2.

    Examples
    --------
    >>> counts = histogram(np.ones((6, 6)))
    >>> counts.shape, counts[[511, 1023]].tolist()
    ((1024,), [4, 4])
    """
    picture = as_image(image, channel_axis=channel_axis)
    coder = get_descriptor(descriptor)
    check_size(picture, coder.reach)
    inside = None if mask is None else overlay(mask, picture, "mask")
    tiles = _bands(picture, coder.reach)
    by_plane = _statistics_by_plane(picture, coder)
    jobs = (
        (
            coder,
            picture.data[*index, :, *tile.window],
            statistics,
            tile.core,
            None if inside is None else inside[*index, *tile.box],
        )
        for index, statistics in by_plane.items()
        for tile in tiles
    )
    total = len(tiles) * len(by_plane)
    counts = np.asarray(
        sum(run_jobs(count_window, jobs, total, progress, remote=is_lazy(picture.data)))
    )
    if not counts.any():
        cause = "Every window of the image holds a missing pixel"
        if mask is not None:
            cause = "The mask is empty, or covers only the border or missing pixels"
        raise Refusal(f"{cause}, so there are no codes to count.")
    return counts


def plane_statistics(descriptor: Descriptor, plane: Any) -> Any:
    """What the descriptor needs to know of (channel, row, column), at no cost if it takes none."""
    return descriptor.survey(to_grey(plane)) if descriptor.takes_survey else None


def _statistics_by_plane(image: Image, descriptor: Descriptor) -> dict[tuple[int, ...], Any]:
    return {
        index: plane_statistics(descriptor, image.data[index]) for index in image.plane_indices()
    }


def _bands(image: Image, margin: int) -> list[Tile]:
    """Bands of whole rows need no copy, and whole counts do not depend on where they are cut."""
    height, width = image.shape[-2:]
    if is_lazy(image.data):
        return cut((height, width), margin, size=(2 * TILE_SIDE, 2 * TILE_SIDE))
    share = math.ceil(height / thread_count())
    rows = min(max(share, 2**19 // width), 2**21 // width)  # enough work to repay a thread
    return cut((height, width), margin, size=(max(rows, 16), width))


def _encode(descriptor: Descriptor, window: np.ndarray, statistics: Any, core: Box) -> np.ndarray:
    return descriptor.encode(to_grey(window), statistics)[:, *core]


def count_window(
    descriptor: Descriptor, window: np.ndarray, statistics: Any, core: Box, mask: np.ndarray | None
) -> np.ndarray:
    if mask is None:
        return descriptor.count(to_grey(window), statistics)
    inside = _encode(descriptor, window, statistics, core)[:, mask.astype(bool)]
    planes = zip(inside, descriptor.bins, strict=True)
    return np.concatenate([np.bincount(plane, minlength=n)[:n] for plane, n in planes])


def _lazy_codes(image: Image, descriptor: Descriptor) -> Any:
    import dask.array
    from dask.array.overlap import ensure_minimum_chunksize, overlap

    *stack, _, rows, columns = range(image.data.ndim)
    reach = descriptor.reach
    by_plane = _statistics_by_plane(image, descriptor)
    sides = [ensure_minimum_chunksize(reach, _at_most(side)) for side in image.data.chunks[-2:]]
    chunked = image.data.rechunk((*[1] * len(stack), -1, *sides))
    windows = overlap(chunked, {rows: reach, columns: reach}, boundary="none")

    def encode(window: np.ndarray, block_id: tuple[int, ...]) -> np.ndarray:
        *index, _, row, column = block_id
        top, left = reach * (row > 0), reach * (column > 0)
        core = slice(top, top + sides[0][row]), slice(left, left + sides[1][column])
        plane = _encode(descriptor, window[(0,) * len(stack)], by_plane[tuple(index)], core)
        return plane[(None,) * len(stack)]

    chunks = (*chunked.chunks[:-3], (len(descriptor.bins),), *sides)
    meta = np.empty((0,) * windows.ndim, np.uint16)
    return dask.array.moveaxis(windows.map_blocks(encode, chunks=chunks, meta=meta), -3, 0)


def _at_most(chunks: tuple[int, ...], side: int = 4 * TILE_SIDE) -> tuple[int, ...]:
    """The same chunks, with any longer than `side` divided."""
    return tuple(b - a for n in chunks for a, b in pairwise([*range(0, n, side), n]))
