"""Removing the small patches of a map, which may be too large for memory."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mldcbp.core.outlines import Box
from mldcbp.core.parallel import Progress, run_jobs


class _Pieces(NamedTuple):
    """The connected patches of one tile, numbered from 0."""

    values: np.ndarray
    areas: np.ndarray
    #: (n, 3): two patches that touch, and the length of their border.
    borders: np.ndarray
    #: The patches along the top, the left, the bottom and the right.
    rims: list[np.ndarray]


def remove_islands(
    labels: Any, confidence: Any, least: float, boxes: list[Box], progress: Progress | None = None
) -> None:
    """Give each patch under `least` pixels the class that it shares most of its border with.

    Both arrays change in place: the confidence becomes 0 where the class does. `boxes` cover a
    plane in reading order. Pixels without a class neither take one nor give theirs.
    """
    planes = list(np.ndindex(labels.shape[:-2]))
    for number, plane in enumerate(planes):

        def step(done: int, first: int = 2 * number * len(boxes)) -> None:
            if progress:
                progress(first + done, 2 * len(planes) * len(boxes))

        jobs = ((labels[*plane, *box],) for box in boxes)
        tiles = list(run_jobs(_pieces, jobs, len(boxes), lambda done, _: step(done)))
        across = sum(box[0].start == 0 for box in boxes)
        changes = zip(boxes, tiles, _new_values(tiles, across, least), strict=True)
        for done, (box, tile, values) in enumerate(changes, len(boxes) + 1):
            if (changed := values != tile.values).any():
                patches = _numbered(labels[*plane, *box])
                labels[*plane, *box] = values[patches]
                if confidence is not None:
                    confidence[*plane, *box] = confidence[*plane, *box] * ~changed[patches]
            step(done)


def _numbered(labels: np.ndarray) -> np.ndarray:
    from skimage.measure import label

    return np.asarray(label(labels.astype(np.int64), background=-1, connectivity=1) - 1)


def _pieces(labels: np.ndarray) -> _Pieces:
    patches = _numbered(labels)
    areas = np.bincount(patches.ravel())
    values = np.zeros(len(areas), labels.dtype)
    values[patches] = labels
    borders = [_borders(patches[1:], patches[:-1]), _borders(patches[:, 1:], patches[:, :-1])]
    rims = [rim.copy() for rim in (patches[0], patches[:, 0], patches[-1], patches[:, -1])]
    return _Pieces(values, areas, np.vstack(borders), rims)


def _borders(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    differ = one != other
    keys, lengths = np.unique(
        one[differ].astype(np.int64) << 32 | other[differ], return_counts=True
    )
    return np.column_stack([keys >> 32, keys & 0xFFFFFFFF, lengths])


def _new_values(tiles: list[_Pieces], across: int, least: float) -> list[np.ndarray]:
    """The value that each piece of each tile is to have."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    firsts = np.cumsum([0, *(len(tile.areas) for tile in tiles)])
    parts = [tile.borders + np.array([firsts[n], firsts[n], 0]) for n, tile in enumerate(tiles)]
    for n, tile in enumerate(tiles):
        for side, before, exists in ((0, n - across, n >= across), (1, n - 1, n % across)):
            if exists:
                facing = tiles[before].rims[side + 2] + firsts[before]
                parts.append(_borders(tile.rims[side] + firsts[n], facing))
    one, other, lengths = np.vstack(parts).T
    old = np.concatenate([tile.values for tile in tiles])
    same = old[one] == old[other]
    seams = coo_array((lengths[same], (one[same], other[same])), shape=(len(old), len(old)))
    count, patches = connected_components(seams, directed=False)

    values = np.zeros(count, old.dtype)
    values[patches] = old
    areas = np.bincount(patches, np.concatenate([tile.areas for tile in tiles]))
    settled = (areas >= least) & (values != 0)
    patch_ids = patches[np.r_[one, other]]
    beside = patches[np.r_[other, one]]
    lengths = np.tile(lengths, 2)
    # From the large patches inwards, so that an island within an island goes too.
    while (ready := ~settled[patch_ids] & (values[patch_ids] != 0) & settled[beside]).any():
        offers = pd.Series(lengths[ready]).groupby([patch_ids[ready], values[beside[ready]]]).sum()
        best = offers.sort_values(kind="stable").index.to_frame().drop_duplicates(0, keep="last")
        values[best[0]] = best[1]
        settled[best[0]] = True
        waiting = ~settled[patch_ids]
        patch_ids = patch_ids[waiting]
        beside = beside[waiting]
        lengths = lengths[waiting]
    return np.split(values[patches], firsts[1:-1])
