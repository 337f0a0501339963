"""Between outlines and pixels: what a drawn region covers, and the outlines of a label image.

A traced outline is fixed by its corners: along any grid line, a label's corners pair up into edges.
So tiles can be searched for corners one by one, and nothing has to be stitched.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from mldcbp.core.image import PlaneIndex, as_array
from mldcbp.core.jit import kernel
from mldcbp.core.messages import Refusal
from mldcbp.core.parallel import run_jobs

Box = tuple[slice, slice]

# Vertices that went through a transform or float32 miss a pixel centre by about this much.
_ON_EDGE = 1e-3
#: The class with which QuPath marks where to work. Nothing is trained on it.
WORKING_AREA = "Region*"


@dataclass(frozen=True, eq=False)
class Outline:
    """A drawn region: the pixels whose centres lie inside it or on its edge.

    Parameters
    ----------
    rings : sequence of (vertices, 2) arrays
        Closed paths of (row, column) vertices, where whole numbers are pixel centres. A ring
        inside another is a hole. A line or a point has no rings.
    plane : tuple of int or None
        Its index on each axis of a stack, or None for every index. Empty for every plane.
    name, class_name : str
        What it is called, and the class that it was given where it was drawn.
    nucleus : sequence of (vertices, 2) arrays
        For a cell, the rings of its nucleus, if that was drawn too.
    object_type, id : str
        As QuPath gives them. The type is "annotation", "detection", "cell" or the like.

    Examples
    --------
    >>> square = Outline([np.array([(1, 1), (1, 2), (2, 2), (2, 1)])])
    >>> square.mask(np.s_[0:3, 0:4]).astype(int).tolist()
    [[0, 0, 0, 0], [0, 1, 1, 0], [0, 1, 1, 0]]
    """

    rings: Sequence[np.ndarray]
    plane: tuple[int | None, ...] = ()
    name: str = ""
    class_name: str = ""
    nucleus: Sequence[np.ndarray] = ()
    object_type: str = ""
    id: str = ""

    @cached_property
    def nucleus_outline(self) -> "Outline":
        return Outline(self.nucleus, self.plane, self.name)

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Outline":
        """Copy the outline with other vertices for each ring."""
        rings, nucleus = (list(map(move, rings)) for rings in (self.rings, self.nucleus))
        return replace(self, rings=rings, nucleus=nucleus)

    def lies_on(self, plane_index: PlaneIndex) -> bool:
        """Say whether the region is on this plane of a stack."""
        return all(
            position in {None, n} for position, n in zip(self.plane, plane_index, strict=False)
        )

    def planes(self, stack: Sequence[int]) -> list[PlaneIndex]:
        """List the planes that it lies on, in a stack whose leading axes have these lengths."""
        plane = self.plane or (None,) * len(stack)
        if len(plane) != len(stack) or not all(
            position is None or 0 <= position < n for position, n in zip(plane, stack, strict=True)
        ):
            raise Refusal(
                f"The region {self.name!r} lies on plane {self.plane}, which an image of "
                f"{tuple(stack)} planes does not have. Choose the image that it was drawn on."
            )
        spans = (
            range(n) if position is None else [position]
            for position, n in zip(plane, stack, strict=True)
        )
        return list(product(*spans))

    @cached_property
    def edges(self) -> np.ndarray:
        """List (n, 4) edges, less the two-way bridges by which one path reaches its holes."""
        ends = [np.hstack([ring, np.roll(ring, -1, axis=0)]) for ring in self.rings]
        edges = np.concatenate([np.empty((0, 4)), *ends])
        if not np.isfinite(edges).all():
            raise Refusal(f"The region {self.name!r} has a vertex that is not a number.")
        uses = Counter(min((a, b, c, d), (c, d, a, b)) for a, b, c, d in edges.tolist())
        kept = [edge for edge, n in uses.items() if n % 2 and edge[:2] != edge[2:]]
        return np.array(kept, float).reshape(-1, 4)

    def box(self, shape: Sequence[int]) -> Box | None:
        """Find the part of a plane that the region may cover, or None if there is no such part."""
        if not len(self.edges):
            return None
        vertices = self.edges.reshape(-1, 2)
        start = np.ceil(vertices.min(axis=0) - _ON_EDGE).clip(0, shape).astype(int)
        stop = (np.floor(vertices.max(axis=0) + _ON_EDGE) + 1).clip(0, shape).astype(int)
        if (stop <= start).any():
            return None
        return slice(int(start[0]), int(stop[0])), slice(int(start[1]), int(stop[1]))

    def contains(self, row: float, column: float) -> bool:
        """Say whether a point lies inside, without making a click wait for `mask` to compile."""
        top, top_x, bottom, bottom_x = self.edges[
            (self.edges[:, 0] <= row) & (row < self.edges[:, 2])
        ].T
        return bool(np.sum(top_x + (row - top) * (bottom_x - top_x) / (bottom - top) > column) % 2)

    @property
    def is_detection(self) -> bool:
        """Say whether QuPath found it, as one of all the objects that there are."""
        return self.object_type in {"detection", "cell"}

    def mask(self, box: Box) -> np.ndarray:
        """Mark the pixels of `box` that belong to the region."""
        rows, columns = box
        mask = np.zeros((rows.stop - rows.start, columns.stop - columns.start), bool)
        _scan(self.edges - (rows.start, columns.start, rows.start, columns.start), mask)
        return mask


#: The class of debris, and of whatever else the finder should not have outlined.
NOT_A_CELL = "not a cell*"


def is_ignored(class_name: object) -> bool:
    """Say whether a class is learnt but left out of shares: as in QuPath, it ends in a star."""
    return str(class_name).endswith("*")


def split_parents(outlines: Sequence[Outline]) -> tuple[list[Outline], list[Outline]]:
    """Split a QuPath file into objects, and the annotations that only say where those lie."""
    has_detections = any(outline.is_detection for outline in outlines)
    objects: list[Outline] = []
    parents: list[Outline] = []
    for outline in outlines:
        holds_objects = has_detections and outline.object_type in {"annotation", "tmaCore"}
        if holds_objects or outline.class_name == WORKING_AREA:
            parents.append(outline)
        else:
            objects.append(outline)
    return objects, parents


@kernel
def _scan(edges: np.ndarray, mask: np.ndarray) -> None:
    """Fill by the even-odd rule, one row at a time. Each edge starts at its upper end."""
    crossings = np.empty(len(edges))
    for row in range(mask.shape[0]):
        count = 0
        for index in range(len(edges)):
            top, top_x, bottom, bottom_x = edges[index]
            if top <= row < bottom:
                crossings[count] = top_x + (row - top) * (bottom_x - top_x) / (bottom - top)
                count += 1
            at_top = abs(row - top) <= _ON_EDGE
            at_bottom = abs(row - bottom) <= _ON_EDGE
            if at_top or at_bottom:
                one = top_x if at_top else bottom_x
                other = bottom_x if at_bottom else top_x
                _fill_span(mask[row], min(one, other), max(one, other))
        crossings[:count].sort()
        for index in range(0, count - 1, 2):
            _fill_span(mask[row], crossings[index], crossings[index + 1])


@kernel
def _fill_span(line: np.ndarray, left: float, right: float) -> None:
    start = min(max(np.ceil(left - _ON_EDGE), 0), len(line))
    stop = min(max(np.floor(right + _ON_EDGE) + 1, 0), len(line))
    line[int(start) : int(stop)] = True


_SIDE = 1024


def trace_labels(labels: Any) -> dict[int, Outline]:
    """Outline exactly the pixels of each id but 0, in a 2D numpy or dask array."""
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
    """Find each corner's label, row and column, and whether its edges lead down and right."""
    margins = [(int(at == 0), int(at + _SIDE >= n)) for at, n in zip(origin, shape, strict=True)]
    tile = np.pad(tile, margins)
    differs_across = tile[:, 1:] != tile[:, :-1]
    differs_down = tile[1:] != tile[:-1]
    rows, columns = np.nonzero(
        (differs_across[1:] | differs_across[:-1]) & (differs_down[:, 1:] | differs_down[:, :-1])
    )
    traced = []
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
            traced.append((label[at], rows[at] + origin[0], columns[at] + origin[1], *ways))
    return [np.concatenate(part) for part in zip(*traced, strict=True)]


def _partners(order: np.ndarray) -> np.ndarray:
    """Find the other end of each corner's edge, given the corners in order along their lines."""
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
