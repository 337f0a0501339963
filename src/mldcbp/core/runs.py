"""Label images read as runs of equal pixels, so that nothing depends on how large the ids are."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mldcbp.core.image import is_lazy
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
    """The extent of each object in the part `box` of a plane, or of one object given its mask."""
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
    """The label, area, centroid and bounding box of each object, from those of its parts."""
    columns = ["label", *_MERGE]
    parts = parts or [dict.fromkeys(columns, np.empty(0, int))]
    table = _merge({name: np.concatenate([part[name] for part in parts]) for name in columns})
    for name in ("centroid_row", "centroid_column"):
        table[name] = table[name] / table["area"]
    return table


def relabel(
    labels: Any, ids: np.ndarray, values: np.ndarray, otherwise: int = 0, runs: Any = None
) -> Any:
    """A plane with each of the sorted `ids` replaced by its value; lazy if `labels` is.

    `runs` are those of `runs_of`, if they are at hand.
    """
    if is_lazy(labels):
        lookup = partial(relabel, ids=ids, values=values, otherwise=otherwise)
        return labels.map_blocks(lookup, meta=np.empty((0, 0), values.dtype))
    if not len(ids):
        return np.full(labels.shape, otherwise, values.dtype)
    _, lengths, found = runs or runs_of(labels)
    ids = ids.astype(found.dtype, copy=False)
    places = np.searchsorted(ids, found).clip(max=len(ids) - 1)
    replaced = np.where(ids[places] == found, values[places], otherwise).astype(values.dtype)
    return np.repeat(replaced, lengths).reshape(labels.shape)


def runs_of(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The flat start, the length and the id of each run within a row."""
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
