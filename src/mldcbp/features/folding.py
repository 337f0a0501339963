"""Merging the MLD-CBP bins that a turn or a mirror exchanges."""

from functools import cache

import numpy as np

from mldcbp.descriptors.cross_binary import DIRECTIONS, bit_pixel

FOLDED_BINS = 102


def bins_of_codes(orientation: bool) -> np.ndarray:
    """The bin in which each of the 1024 codes counts, with or without its direction."""
    return np.arange(1024, dtype=np.uint16) if orientation else folded_bins()


@cache
def folded_bins() -> np.ndarray:
    """For each of the 1024 bins, its orbit under eighths of a turn and mirrors.

    Quarter turns and mirrors permute each encoder's bins exactly. An eighth of a turn gives
    each encoder the other's directions.
    """
    moves = [_moved_bins(turn, mirror) for turn in range(8) for mirror in (1, -1)]
    return np.unique(np.min(moves, axis=0), return_inverse=True)[1].astype(np.uint16)


def _moved_bins(turn: int, mirror: int) -> np.ndarray:
    """Where each bin goes when direction k becomes direction `mirror * k + turn`."""
    codes = np.arange(512)
    moved = []
    for encoder in (0, 1):
        bins = 512 * ((encoder + turn) % 2) + (codes & 256)
        for bit in range(8):
            direction = DIRECTIONS.index(tuple(np.sign(bit_pixel(encoder, bit))))
            new_bit = bit // 4 * 4 + (mirror * direction + turn) % 8 // 2
            bins += (codes >> bit & 1) << new_bit
        moved.append(bins)
    return np.concatenate(moved)
