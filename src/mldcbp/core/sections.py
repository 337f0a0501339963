"""The cross-sections of regions in one plane: of labels, of outlines, or the plane itself."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mldcbp.core.image import is_lazy
from mldcbp.core.outlines import Box, Outline
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.runs import Extents, combine, region_extents, runs_of
from mldcbp.core.tiles import cut

SIDES = "top", "left", "bottom", "right"


class Sections(ABC):
    """A row for each region in a plane, by rising label."""

    shape: tuple[int, ...]
    #: The label, area, centroid and bounding box of each row, in pixels.
    extents: Extents

    @abstractmethod
    def raster(self, box: Box, on_top: np.ndarray) -> Any:
        """The label of each pixel in a box, with the rows `on_top` whole. None for a plane."""

    @abstractmethod
    def tiles(self, rows: np.ndarray) -> Iterator[tuple[Box, np.ndarray]]:
        """The tiles that some rows reach into, each with those that do."""

    def nuclei(self, box: Box) -> np.ndarray | None:
        """Which pixels of a box lie in the nuclei that are drawn inside cells. None if none are."""
        return None

    def apart(self, rows: np.ndarray) -> list[np.ndarray]:
        """The rows in sets whose members do not overlap."""
        return [rows]

    def mask(self, row: int, box: Box) -> Any:
        """Which pixels of a box belong to a row; None if all do."""
        labels = self.raster(box, np.array([row]))
        return None if labels is None else labels == self.extents["label"][row]

    def box(self, rows: int | np.ndarray) -> Box:
        """The bounding box of one row, or of several."""
        top, left, bottom, right = (self.extents[side][rows] for side in SIDES)
        return slice(int(top.min()), int(bottom.max())), slice(int(left.min()), int(right.max()))

    def near(self, box: Box) -> np.ndarray:
        """The rows whose bounding boxes reach into a box."""
        rows, columns = box
        top, left, bottom, right = (self.extents[side] for side in SIDES)
        return np.flatnonzero(
            (top < rows.stop)
            & (bottom > rows.start)
            & (left < columns.stop)
            & (right > columns.start)
        )

    def clusters(self, rows: np.ndarray, side: int) -> list[np.ndarray]:
        """The rows, sorted into squares of that side by their centroids."""
        down, across = (
            self.extents[f"centroid_{axis}"][rows] // side for axis in ("row", "column")
        )
        squares = down * (self.shape[1] // side + 1) + across
        order = np.argsort(squares, kind="stable")
        found = np.split(rows[order], np.flatnonzero(np.diff(squares[order])) + 1)
        return [part for cluster in found if len(cluster) for part in self.apart(cluster)]


class LabelSections(Sections):
    """The objects of a label image, found in one pass however many there are."""

    def __init__(
        self, labels: Any, progress: Progress | None = None, in_nucleus: np.ndarray | None = None
    ) -> None:
        self.labels = labels
        self.shape = labels.shape
        self._in_nucleus = in_nucleus
        self._boxes = [tile.box for tile in cut(labels.shape, 0)]
        jobs = ((labels[box], box) for box in self._boxes)
        total = len(self._boxes)
        parts = list(run_jobs(region_extents, jobs, total, progress, remote=is_lazy(labels)))
        self.extents = combine(parts)
        self._rows_by_tile = [np.searchsorted(self.extents["label"], p["label"]) for p in parts]

    def raster(self, box: Box, on_top: np.ndarray) -> Any:
        return self.labels[box]

    @cached_property
    def runs(self) -> Any:
        """Kept for the viewer, which paints the objects anew after every click."""
        return runs_of(self.labels)

    def nuclei(self, box: Box) -> np.ndarray | None:
        return None if self._in_nucleus is None else self._in_nucleus[box]

    def tiles(self, rows: np.ndarray) -> Iterator[tuple[Box, np.ndarray]]:
        wanted = np.zeros(len(self.extents["label"]), bool)
        wanted[rows] = True
        for box, present in zip(self._boxes, self._rows_by_tile, strict=True):
            if wanted[present].any():
                yield box, present[wanted[present]]


class OutlineSections(Sections):
    """Drawn regions, which may overlap, and may have no area."""

    def __init__(self, outlines: dict[int, Outline], shape: Sequence[int]) -> None:
        self.outlines = list(outlines.values())
        self.shape = tuple(shape)
        found = combine(
            [
                region_extents(outline.mask(box), box, label)
                for label, outline in outlines.items()
                for box in self._boxes(outline)
            ]
        )
        self.extents = {"label": np.array(list(outlines), int)}
        rows = np.searchsorted(self.extents["label"], found.pop("label"))
        for name, values in found.items():
            self.extents[name] = np.full(len(outlines), np.nan if "centroid" in name else 0)
            self.extents[name][rows] = values

    def raster(self, box: Box, on_top: np.ndarray) -> Any:
        labels = np.zeros([span.stop - span.start for span in box], np.int32)
        near = self.near(box)
        for row in near[np.argsort(np.isin(near, on_top), kind="stable")].tolist():
            shared, inner = intersect(self.box(row), box)
            labels[inner][self.outlines[row].mask(shared)] = self.extents["label"][row]
        return labels

    def nuclei(self, box: Box) -> np.ndarray | None:
        rows = [row for row in self.near(box).tolist() if len(self.outlines[row].nucleus)]
        found = np.zeros([span.stop - span.start for span in box], bool)
        for row in rows:
            shared, inner = intersect(self.box(row), box)
            found[inner] |= self.outlines[row].nucleus_outline.mask(shared)
        return found if rows else None

    def mask(self, row: int, box: Box) -> Any:
        return self.outlines[row].mask(box)

    def tiles(self, rows: np.ndarray) -> Iterator[tuple[Box, np.ndarray]]:
        for row in rows.tolist():
            for box in self._boxes(self.outlines[row]):
                yield box, np.array([row])

    def apart(self, rows: np.ndarray) -> list[np.ndarray]:
        if len(rows) == 1:
            return [rows]
        whole = self.box(rows)
        taken = np.zeros([span.stop - span.start for span in whole], bool)
        fits = np.zeros(len(rows), bool)
        for place, row in enumerate(rows.tolist()):
            region_box, inner = intersect(self.box(row), whole)
            mask = self.outlines[row].mask(region_box)
            if not taken[inner][mask].any():
                taken[inner] |= mask
                fits[place] = True
        return [rows[fits], *rows[~fits, None]]

    def _boxes(self, outline: Outline) -> list[Box]:
        box = outline.box(self.shape)
        return [tile.box for tile in cut(self.shape, 0, within=box)] if box else []


class WholePlane(Sections):
    """A plane as its one region."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = height, width = tuple(shape)
        centre = {"centroid_row": (height - 1) / 2, "centroid_column": (width - 1) / 2}
        box = dict(zip(SIDES, (0, 0, height, width), strict=True))
        row = {"label": 1, "area": height * width, **centre, **box}
        self.extents = {name: np.array([value]) for name, value in row.items()}

    def raster(self, box: Box, on_top: np.ndarray) -> Any:
        return None

    def tiles(self, rows: np.ndarray) -> Iterator[tuple[Box, np.ndarray]]:
        return ((tile.box, rows) for tile in cut(self.shape, 0) if len(rows))


def intersect(box: Box, outer: Box) -> tuple[Box, Box]:
    """What two boxes share: in the plane, and counted from the corner of the second."""
    rows, columns = (
        slice(max(one.start, other.start), min(one.stop, other.stop))
        for one, other in zip(box, outer, strict=True)
    )
    top, left = outer[0].start, outer[1].start
    inner = (
        slice(rows.start - top, rows.stop - top),
        slice(columns.start - left, columns.stop - left),
    )
    return (rows, columns), inner
