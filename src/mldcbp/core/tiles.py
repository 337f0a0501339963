"""Cutting a plane into tiles, each with the margin that its codes look into."""

from collections.abc import Sequence
from typing import NamedTuple

from mldcbp.core.outlines import Box

#: Sums of floats depend on their order, so arrays in memory and on disk share one grid.
TILE_SIDE = 1024


class Tile(NamedTuple):
    #: The pixels that the tile answers for, in the plane.
    box: Box
    #: The box and its margin, in the plane.
    window: Box
    #: The box again, in the window.
    core: Box


def tile_at(box: Box, shape: Sequence[int], margin: int) -> Tile:
    rows, columns = box
    height, width = shape
    top = max(rows.start - margin, 0)
    left = max(columns.start - margin, 0)
    return Tile(
        box,
        (
            slice(top, min(rows.stop + margin, height)),
            slice(left, min(columns.stop + margin, width)),
        ),
        (
            slice(rows.start - top, rows.stop - top),
            slice(columns.start - left, columns.stop - left),
        ),
    )


def cut(
    shape: Sequence[int],
    margin: int,
    *,
    size: tuple[int, int] = (TILE_SIDE, TILE_SIDE),
    within: Box | None = None,
) -> list[Tile]:
    """Cut a plane, or a box within it, into tiles in reading order."""
    box = within or (slice(0, shape[0]), slice(0, shape[1]))
    rows, columns = (
        [slice(start, min(start + side, span.stop)) for start in range(span.start, span.stop, side)]
        for span, side in zip(box, size, strict=True)
    )
    return [tile_at((row, column), shape, margin) for row in rows for column in columns]


def middle_box(shape: tuple[int, ...], side: int) -> tuple[slice, ...]:
    """Find the square of that side in the middle of a plane, or as much of it as the plane has."""
    return tuple(slice(max(n - side, 0) // 2, (n + side) // 2) for n in shape)
