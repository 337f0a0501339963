"""Labelling a large image or a stack tile by tile."""

from collections.abc import Callable
from math import ceil, prod
from typing import Any

import numpy as np

from mldcbp.core.messages import Message, Option
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.tiles import Tile, cut

#: The labels are held in memory, at four bytes a pixel.
MAX_PIXELS = 500_000_000
MIN_DIAMETER, MAX_DIAMETER = 4, 500
#: Each tile has its own threshold, so it should be as large as a camera's field.
TILE_SIDE = 2048


def label_in_tiles(
    label: Callable[[np.ndarray], np.ndarray],
    data: Any,
    shape: tuple[int, ...],
    diameter: float,
    progress: Progress | None,
) -> np.ndarray:
    """Join what `label` finds in each window of `data`, with one number for each object."""
    check_pixels(shape)
    # Tiles of equal size, since a sliver would have too few pixels for a threshold.
    height, width = (ceil(side / ceil(side / TILE_SIDE)) for side in shape[-2:])
    tiles = cut(shape[-2:], int(3 * diameter), size=(height, width))
    places = [(plane, tile) for plane in np.ndindex(*shape[:-2]) for tile in tiles]
    jobs = ((data[plane][(..., *tile.window)],) for plane, tile in places)
    labels, count = np.zeros(shape, np.int32), 0
    for found, (plane, tile) in zip(
        run_jobs(label, jobs, len(places), progress), places, strict=True
    ):
        count += _paste(found, labels[plane][tile.window], tile, count)
    return labels


def check_pixels(shape: tuple[int, ...]) -> None:
    if prod(shape) > MAX_PIXELS:
        raise ValueError(
            f"Objects can be found in up to {MAX_PIXELS:,} pixels at a time, and this image has "
            f"{prod(shape):,}. Crop it, take fewer planes, or bring a segmentation."
        )


def check_diameter(diameter: float) -> None:
    if not MIN_DIAMETER <= diameter <= MAX_DIAMETER:
        wanted = f" must be from {MIN_DIAMETER} to {MAX_DIAMETER} pixels, not {diameter:g}."
        raise ValueError(Message("The objects' ", Option("diameter"), wanted))


def _paste(found: np.ndarray, window: np.ndarray, tile: Tile, count: int) -> int:
    """Add the objects that reach the tile and that no earlier tile has. Returns how many."""
    areas = np.bincount(found.ravel())
    taken = np.bincount(found[window > 0], minlength=len(areas))
    new = (np.bincount(found[tile.core].ravel(), minlength=len(areas)) > 0) & (2 * taken < areas)
    new[0] = False
    np.copyto(window, ((count + new.cumsum()) * new).astype(np.int32)[found], where=window == 0)
    return int(new.sum())
