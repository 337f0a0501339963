"""Label images read as runs of equal pixels, so that nothing depends on how large the ids are."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from mldcbp.core.image import as_array, is_lazy
from mldcbp.core.outlines import Box

#: Columns of arrays, with a row per label.
Extents = dict[str, np.ndarray]

_MERGE = {
    "area": np.add,
    "centroid_row": np.add,
    "centroid_column": np.add,
    "top": np.minimum,
    "left": np.minimum,
    "bottom": np.maximum,
    "right": np.maximum,
}


def region_extents(labels: np.ndarray, box: Box, label: int | None = None) -> Extents:
    """Measure the extent of each object in a `box` of a plane, or of one given its mask."""
    starts, lengths, ids = runs_of(labels)
    starts = starts[ids != 0]
    lengths = lengths[ids != 0]
    ids = ids[ids != 0]
    row, column = np.divmod(starts, labels.shape[1])
    row, column = row + box[0].start, column + box[1].start
    return _merge(
        {
            "label": ids if label is None else np.full(len(ids), label),
            "area": lengths,
            "centroid_row": row * lengths,
            "centroid_column": (column + (lengths - 1) / 2) * lengths,
            "top": row,
            "left": column,
            "bottom": row + 1,
            "right": column + lengths,
        }
    )


def combine(parts: Sequence[Extents]) -> Extents:
    """Compute the label, area, centroid and bounding box of each object from its parts."""
    columns = ["label", *_MERGE]
    parts = parts or [dict.fromkeys(columns, np.empty(0, int))]
    table = _merge({name: np.concatenate([part[name] for part in parts]) for name in columns})
    for name in ("centroid_row", "centroid_column"):
        table[name] = table[name] / table["area"]
    return table


def relabel(
    labels: Any, ids: np.ndarray, values: np.ndarray, otherwise: int = 0, runs: Any = None
) -> Any:
    """Replace each of the sorted `ids` in a plane by its value; lazily if `labels` is lazy.

    `runs` are those of `runs_of`, if they are at hand.
    """
    if is_lazy(labels):
        lookup = partial(relabel, ids=ids, values=values, otherwise=otherwise)
        return labels.map_blocks(lookup, meta=np.empty((0, 0), values.dtype))
    if not len(ids):
        return np.full(labels.shape, otherwise, values.dtype)
    _, lengths, run_labels = runs or runs_of(labels)
    ids = ids.astype(run_labels.dtype, copy=False)
    places = np.searchsorted(ids, run_labels).clip(max=len(ids) - 1)
    replaced = np.where(ids[places] == run_labels, values[places], otherwise).astype(values.dtype)
    return np.repeat(replaced, lengths).reshape(labels.shape)


def runs_of(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the flat start, the length and the id of each run within a row."""
    begins = np.ones(labels.shape, bool)
    np.not_equal(labels[:, 1:], labels[:, :-1], out=begins[:, 1:])
    starts = np.flatnonzero(begins)
    ids = labels[np.divmod(starts, labels.shape[1])]
    if ids.dtype.kind not in "bui" and not (ids.dtype.kind == "f" and (ids % 1 == 0).all()):
        raise TypeError(f"Labels must be whole numbers, but these {ids.dtype} values are not.")
    wide = np.uint64 if ids.dtype.kind == "u" and ids.itemsize == 8 else np.int64
    return starts, np.diff(starts, append=labels.size), ids.astype(wide)


def _merge(rows: Extents) -> Extents:
    order = np.argsort(rows["label"], kind="stable")
    ids, firsts = np.unique(rows["label"][order], return_index=True)
    merged = {name: how.reduceat(rows[name][order], firsts) for name, how in _MERGE.items()}
    return {"label": ids, **merged}


_SIDE = 1024
_WHITE = 255

#: A plane's index, and the top row and left column of a tile in it.
_Corner = tuple[int, ...]


def label_objects(mask: Any, *, axes: str = "") -> tuple[Any, str]:
    """Give each piece of a mask of 255 or True an id. Other label images stay as they are.

    Pixels that touch at a corner are connected, and so are pixels next to each other along Z.
    Ids count from 1, in the order of the pieces' first pixels. Not for strokes, whose values
    are classes.

    Parameters
    ----------
    mask : (..., row, column) numpy or dask array of integers or booleans
    axes : str, optional
        Those of the image that the mask lies on, such as "TZYX".

    Returns
    -------
    labels : array
        Lazy if the mask is. A lazy black and white mask is read through to find its pieces.
    note : str
        Empty, unless several pieces share some other lone value and so stay one region.

    Examples
    --------
    >>> label_objects(np.array([[255, 0, 255]]))[0].tolist()
    [[1, 0, 2]]
    """
    mask = as_array(mask)
    value = _lone_value(mask) if mask.ndim >= 2 else None
    if value is None:
        return mask.astype(np.uint8) if mask.dtype == bool else mask, ""
    ids, count = _join_pieces(mask, axes[-mask.ndim :].rjust(mask.ndim).find("Z"))
    if mask.dtype != bool and value != _WHITE:
        note = (
            f"The mask's {count} pieces all have the value {value}, so they are one region. For "
            f"one object each, save the mask with the value {_WHITE}, or label its pieces."
        )
        return mask, note if count > 1 else ""
    if is_lazy(mask):
        tiles = mask.rechunk((*[1] * (mask.ndim - 2), _SIDE, _SIDE))
        return tiles.map_blocks(_Numbering(ids), dtype=np.int32, meta=np.empty(0, np.int32)), ""
    labels = np.empty(mask.shape, np.int32)
    for corner in ids:
        labels[_window(corner)] = ids[corner][_pieces(mask[_window(corner)])]
    return labels, ""


class _Numbering:
    """Gives the pieces of a tile their ids. In a partial, dask would search the ids for tasks."""

    def __init__(self, ids: dict[_Corner, np.ndarray]) -> None:
        self.ids = ids

    def __call__(self, tile: np.ndarray, block_id: tuple[int, ...] = ()) -> np.ndarray:
        corner = (*block_id[:-2], *(_SIDE * index for index in block_id[-2:]))
        return self.ids[corner][_pieces(tile.reshape(tile.shape[-2:]))].reshape(tile.shape)


def _corners(shape: tuple[int, ...]) -> Iterator[_Corner]:
    return product(*map(range, shape[:-2]), *(range(0, side, _SIDE) for side in shape[-2:]))


def _window(corner: _Corner) -> tuple[Any, ...]:
    return *corner[:-2], *(slice(start, start + _SIDE) for start in corner[-2:])


def _lone_value(mask: Any) -> int | None:
    """Find the one value beside 0, if there is just one.

    A label image is known by its first tiles.
    """
    values: set[int] = set()
    for corner in _corners(mask.shape):
        tile = np.asarray(mask[_window(corner)])
        if (shown := tile[tile != 0]).size:
            values |= {int(shown.min()), int(shown.max())}
        if len(values) > 1:
            return None
    return min(values, default=None)


def _pieces(tile: Any) -> np.ndarray:
    """Label a mask's connected pieces, in the order of their first pixels."""
    from scipy import ndimage

    return ndimage.label(np.asarray(tile) != 0, np.ones((3, 3)))[0]


def _join_pieces(mask: Any, depth_axis: int) -> tuple[dict[_Corner, np.ndarray], int]:
    """Join pieces across tiles. Return each tile's final ids, from 0, and the last id."""
    from scipy.sparse import coo_array, csgraph

    # Each piece of each tile is a node, and node 0 is the background.
    nodes: dict[_Corner, np.ndarray] = {}
    firsts = [np.array([-1])]
    links = [np.zeros((2, 0), int)]
    count = 1
    seams: dict[tuple[Any, ...], np.ndarray] = {}
    corners = list(_corners(mask.shape))
    if depth_axis >= 0:  # through the depth first, so that one tile is all that must be kept
        corners.sort(key=lambda corner: corner[:depth_axis] + corner[depth_axis + 1 :])
    previous = np.empty(0, int)
    for corner in corners:
        *plane, top, left = corner
        pieces = _pieces(mask[_window(corner)])
        reached = np.maximum.accumulate(pieces.ravel())
        rows, columns = np.divmod(reached.searchsorted(np.arange(reached[-1]) + 1), len(pieces[0]))
        firsts.append(np.ravel_multi_index((*plane, top + rows, left + columns), mask.shape))
        nodes[corner] = np.append(0, count + np.arange(len(rows)))
        count += len(rows)

        tile = nodes[corner][pieces]
        if depth_axis >= 0 and corner[depth_axis]:
            links.append(_links(previous, tile))
        previous = tile
        for axis, (at, start) in enumerate([(top, left), (left, top)]):
            for side, line in enumerate([at + _SIDE, at]):  # this tile lies before or after it
                blank = np.zeros((2, mask.shape[-1 - axis]), np.int32)
                seam = seams.setdefault((*plane, axis, line), blank)
                seam[side, start : start + _SIDE] = tile.take(side - 1, axis)
    for before, after in seams.values():
        links += [_links(before, after), _links(before[1:], after[:-1])]
        links += [_links(before[:-1], after[1:])]

    starts, ends = np.hstack(links)
    graph = coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(count, count))
    total, objects = csgraph.connected_components(graph, directed=False)
    first = np.full(total, mask.size)
    np.minimum.at(first, objects, np.concatenate(firsts))
    ids = first.argsort().argsort().astype(np.int32)[objects]
    return {corner: ids[piece] for corner, piece in nodes.items()}, total - 1


def _links(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Pair (2, n) nodes that lie at the same places, with the repeats along a run left out."""
    both = (one > 0) & (other > 0)
    pairs = np.stack([one[both], other[both]])
    return pairs[:, np.diff(pairs, prepend=0).any(axis=0)]


#: At four bytes a pixel, this is 1 GiB.
MOST_PLAIN_PIXELS = 2**28
_CHUNK_SIDE = 512


def empty_labels(shape: tuple[int, ...], dtype: Any = np.int32) -> Any:
    """Make zeros. Large ones are a zarr array with compressed chunks; see `as_array`."""
    if math.prod(shape) <= MOST_PLAIN_PIXELS:
        return np.zeros(shape, dtype)
    import zarr

    chunks = (*[1] * (len(shape) - 2), _CHUNK_SIDE, _CHUNK_SIDE)
    codec = zarr.codecs.BloscCodec(cname="zstd", clevel=1, shuffle="noshuffle")
    return zarr.create_array({}, shape=shape, dtype=dtype, chunks=chunks, compressors=codec)
