"""The outlines of a label image, along the edges of its pixels.

An outline is fixed by its corners: along any grid line, a label's corners pair up into edges.
So tiles can be searched for corners one by one, and nothing has to be stitched.
"""

from itertools import product
from typing import Any

import numpy as np

from mldcbp.core.image import as_array
from mldcbp.core.jit import kernel
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import Outline
from mldcbp.core.parallel import run_jobs

_SIDE = 1024


def trace_labels(labels: Any) -> dict[int, Outline]:
    """An outline that covers exactly the pixels of each id but 0, in a 2D numpy or dask array."""
    labels = as_array(labels)
    if labels.dtype.kind not in "biu":
        raise TypeError(f"Labels must be whole numbers, not {labels.dtype}.")
    if labels.ndim != 2:
        raise Refusal(f"Labels of shape {labels.shape} cannot be traced. Give one plane.")
    origins = list(product(*(range(0, max(side, 1), _SIDE) for side in labels.shape)))
    jobs = (
        (labels[max(y - 1, 0) : y + _SIDE, max(x - 1, 0) : x + _SIDE], (y, x), labels.shape)
        for y, x in origins
    )
    parts = zip(*run_jobs(_corners, jobs, len(origins)), strict=True)
    ids, rows, columns, down, right = map(np.concatenate, parts)

    # Where a label touches itself diagonally, the edge that ends there sorts first.
    across = _partners(np.lexsort((right, columns, rows, ids)))
    along = _partners(np.lexsort((down, rows, columns, ids)))
    order = np.empty(len(ids), np.intp)
    is_first = np.zeros(len(ids), bool)
    _follow_rings(across, along, order, is_first)

    vertices = np.column_stack([rows[order], columns[order]]) - 0.5
    starts = np.flatnonzero(is_first)
    rings: dict[int, list[np.ndarray]] = {}
    for label, ring in zip(ids[order[starts]], np.split(vertices, starts)[1:], strict=True):
        rings.setdefault(int(label), []).append(ring)
    return {label: Outline(rings[label], name=str(label)) for label in sorted(rings)}


def _corners(tile: np.ndarray, origin: tuple[int, int], shape: tuple[int, int]) -> list[np.ndarray]:
    """Each corner's label, row and column, and whether its edges lead down and right."""
    margins = [(int(at == 0), int(at + _SIDE >= n)) for at, n in zip(origin, shape, strict=True)]
    tile = np.pad(tile, margins)
    differs_across = tile[:, 1:] != tile[:, :-1]
    differs_down = tile[1:] != tile[:-1]
    rows, columns = np.nonzero(
        (differs_across[1:] | differs_across[:-1]) & (differs_down[:, 1:] | differs_down[:, :-1])
    )
    found = []
    for down, right in product((0, 1), repeat=2):
        here, beside, over, opposite = (
            tile[rows + row, columns + column]
            for row, column in product((down, 1 - down), (right, 1 - right))
        )
        convex = (here != beside) & (here != over)
        concave = convex & (beside == over) & (beside == opposite)
        for label, is_corner in ((here, convex), (beside, concave)):
            at = np.flatnonzero(is_corner & (label != 0))
            ways = np.full(len(at), down, bool), np.full(len(at), right, bool)
            found.append((label[at], rows[at] + origin[0], columns[at] + origin[1], *ways))
    return [np.concatenate(part) for part in zip(*found, strict=True)]


def _partners(order: np.ndarray) -> np.ndarray:
    """For each corner, the other end of its edge, given the corners in order along their lines."""
    partners = np.empty_like(order)
    partners[order[::2]] = order[1::2]
    partners[order[1::2]] = order[::2]
    return partners


@kernel
def _follow_rings(
    across: np.ndarray, along: np.ndarray, order: np.ndarray, is_first: np.ndarray
) -> None:
    seen = np.zeros(len(across), np.bool_)
    count = 0
    for start in range(len(across)):
        corner = start
        while not seen[corner]:
            is_first[count] = corner == start
            order[count] = corner
            order[count + 1] = across[corner]
            seen[corner] = seen[across[corner]] = True
            corner = along[across[corner]]
            count += 2
