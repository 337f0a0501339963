"""Sorting an outline's rings into the shells and holes that GeoJSON asks for."""

from collections.abc import Iterator, Sequence

import numpy as np


def nest(rings: Sequence[np.ndarray]) -> list[list[np.ndarray]]:
    """Polygons, each a shell followed by its holes, that cover what the rings do."""
    loops = [loop for ring in rings for loop in _simple_loops(ring)]
    around = _enclosing(loops) if len(loops) > 1 else [[] for _ in loops]
    polygons: dict[int, list[np.ndarray]] = {}
    for index in sorted(range(len(loops)), key=lambda n: len(around[n])):
        parent = max(around[index], key=lambda n: len(around[n]), default=None)
        if parent in polygons:
            polygons[parent].append(_wound(loops[index], clockwise=False))
        else:
            polygons[index] = [_wound(loops[index], clockwise=True)]
    return list(polygons.values())


def _simple_loops(ring: np.ndarray) -> Iterator[np.ndarray]:
    """Cut a ring where it meets itself, which QuPath's geometry library does not allow."""
    path: dict[tuple[float, ...], int] = {}
    vertices = list(map(tuple, np.asarray(ring, float).tolist()))
    for vertex in vertices + vertices[:1]:
        if vertex in path:
            loop = [path.popitem()[0] for _ in range(len(path) - path[vertex])]
            if len(loop) >= 3:  # or else it is a bridge to a hole, there and back
                yield np.array(loop[::-1])
        path[vertex] = len(path)


def _enclosing(loops: list[np.ndarray]) -> list[list[int]]:
    """For each loop, those that it lies in. Only edges level with its probe are looked at."""
    probes = np.array([(loop[0] + loop[1]) / 2 for loop in loops])  # loops may share vertices
    by_row = np.argsort(probes[:, 0])
    rows = probes[by_row, 0]
    around: list[list[int]] = [[] for _ in loops]
    for index, starts in enumerate(loops):
        ends = np.roll(starts, -1, axis=0)
        first, last = np.searchsorted(rows, np.sort([starts[:, 0], ends[:, 0]], axis=0))
        counts = last - first
        edge = np.repeat(np.arange(len(starts)), counts)
        probe = by_row[np.arange(len(edge)) + (last - counts.cumsum())[edge]]
        (y0, x0), (y1, x1), (y, x) = starts[edge].T, ends[edge].T, probes[probe].T
        crossed = probe[x0 + (y - y0) * (x1 - x0) / (y1 - y0) < x]
        inner, crossings = np.unique(crossed, return_counts=True)
        for other in inner[(crossings % 2 == 1) & (inner != index)]:
            around[other].append(index)
    return around


def _wound(loop: np.ndarray, *, clockwise: bool) -> np.ndarray:
    """Clockwise on the screen, where y points down, is anticlockwise to GeoJSON."""
    rows, columns = (loop - loop[0]).T
    is_clockwise = columns[:-1] @ rows[1:] > columns[1:] @ rows[:-1]
    return loop if is_clockwise == clockwise else loop[::-1]
