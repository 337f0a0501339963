"""The cross-sections of regions in one plane: of labels, of outlines, or the plane itself."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from mldcbp.core.image import Image, PlaneIndex, is_lazy, overlay
from mldcbp.core.labels import Extents, combine, region_extents, runs_of
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import Box, Outline
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.resampling import resample_labels
from mldcbp.core.tiles import cut

SIDES = "top", "left", "bottom", "right"


class Sections(ABC):
    """A row for each region in a plane, by rising label."""

    shape: tuple[int, ...]
    #: The label, area, centroid and bounding box of each row, in pixels.
    extents: Extents

    @abstractmethod
    def raster(self, box: Box, on_top: np.ndarray) -> Any:
        """Draw the label of each pixel in a box, with the rows `on_top` whole. None for a plane."""

    @abstractmethod
    def tiles(self, rows: np.ndarray) -> Iterator[tuple[Box, np.ndarray]]:
        """Yield the tiles that some rows reach into, each with those that do."""

    def nuclei(self, box: Box) -> np.ndarray | None:
        """Mark the pixels of a box that lie in nuclei drawn inside cells, or return None."""
        return None

    def apart(self, rows: np.ndarray) -> list[np.ndarray]:
        """Sort the rows into sets whose members do not overlap."""
        return [rows]

    def mask(self, row: int, box: Box) -> Any:
        """Mark the pixels of a box that belong to a row, or return None if all do."""
        labels = self.raster(box, np.array([row]))
        return None if labels is None else labels == self.extents["label"][row]

    def covered(self, box: Box) -> np.ndarray:
        """Mark the pixels of a box that lie in any region."""
        return np.asarray(self.raster(box, np.empty(0, int)) != 0)

    def box(self, rows: int | np.ndarray) -> Box:
        """Find the bounding box of one row, or of several."""
        top, left, bottom, right = (self.extents[side][rows] for side in SIDES)
        return slice(int(top.min()), int(bottom.max())), slice(int(left.min()), int(right.max()))

    def near(self, box: Box) -> np.ndarray:
        """Find the rows whose bounding boxes reach into a box."""
        rows, columns = box
        top, left, bottom, right = (self.extents[side] for side in SIDES)
        return np.flatnonzero(
            (top < rows.stop)
            & (bottom > rows.start)
            & (left < columns.stop)
            & (right > columns.start)
        )

    def clusters(self, rows: np.ndarray, side: int) -> list[np.ndarray]:
        """Sort the rows into squares of that side by their centroids."""
        down, across = (
            self.extents[f"centroid_{axis}"][rows] // side for axis in ("row", "column")
        )
        squares = down * (self.shape[1] // side + 1) + across
        order = np.argsort(squares, kind="stable")
        groups = np.split(rows[order], np.flatnonzero(np.diff(squares[order])) + 1)
        return [part for cluster in groups if len(cluster) for part in self.apart(cluster)]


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
        """Give the labels' runs, which are kept since the viewer repaints after every click."""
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
        combined = combine(
            [
                region_extents(outline.mask(box), box, label)
                for label, outline in outlines.items()
                for box in self._boxes(outline)
            ]
        )
        self.extents = {"label": np.array(list(outlines), int)}
        rows = np.searchsorted(self.extents["label"], combined.pop("label"))
        for name, values in combined.items():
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
        mask = np.zeros([span.stop - span.start for span in box], bool)
        for row in rows:
            shared, inner = intersect(self.box(row), box)
            mask[inner] |= self.outlines[row].nucleus_outline.mask(shared)
        return mask if rows else None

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
    """Find what two boxes share: in the plane, and counted from the corner of the second."""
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


#: The planes in which one label means one object: a single plane, or all along depth.
Frame = tuple[PlaneIndex, ...]


@dataclass(frozen=True, eq=False)
class Regions:
    """Labels, outlines or a whole image. Build one with `Regions.of`."""

    #: A label array of the image's shape; outlines, which count from 1; or None.
    source: Any
    shape: tuple[int, ...]
    #: The leading axes that an object spans.
    spanned_axes: tuple[int, ...] = ()
    #: The leading axis along which a label is a track, which gets one class.
    track_axis: int | None = None
    #: For labels that were cut from drawn cells, which pixels lie in their nuclei.
    in_nucleus: np.ndarray | None = None
    _sections: dict[PlaneIndex, Sections] = field(default_factory=dict, init=False, repr=False)
    _objects: dict[Frame, Extents] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, source: Any, image: Image, *, tracks: bool = False) -> "Regions":
        """Make the regions of an image.

        Objects span its depth, and a whole image spans everything.
        """
        planes = image.axes[:-2]
        if source is None:
            return cls(None, image.shape, tuple(range(len(planes))))
        if tracks and "T" not in planes:
            raise Refusal('Tracks need an axis of time. Name one, as in axes="TYX".')
        if is_outlines(source):
            for outline in {outline.plane: outline for outline in source}.values():
                outline.planes(image.shape[:-2])  # refuses one that lies outside the stack
        else:
            source = overlay(source, image, "labels")
        depth = (planes.index("Z"),) if "Z" in planes else ()
        return cls(source, image.shape, depth, planes.index("T") if tracks else None)

    @property
    def are_drawn(self) -> bool:
        return isinstance(self.source, list | tuple)

    @property
    def have_nuclei(self) -> bool:
        """Say whether some are cells whose nuclei are drawn too."""
        if self.are_drawn:
            return any(len(outline.nucleus) for outline in self.source)
        return self.in_nucleus is not None

    @property
    def depth(self) -> int:
        """Count the planes that show one and the same area."""
        return math.prod(self.shape[axis] for axis in self.spanned_axes)

    def frames(self) -> list[Frame]:
        firsts = (1 if n in self.spanned_axes else side for n, side in enumerate(self.shape[:-2]))
        return [self.frame_of(index) for index in np.ndindex(*firsts)]

    def frame_of(self, index: PlaneIndex) -> Frame:
        spans = (
            range(self.shape[n]) if n in self.spanned_axes else [at] for n, at in enumerate(index)
        )
        return tuple(product(*spans))

    def sections(self, index: PlaneIndex, progress: Progress | None = None) -> Sections:
        """Return the regions in one plane."""
        if index not in self._sections:
            if self.source is None:
                sections: Sections = WholePlane(self.shape[-2:])
            elif self.are_drawn:
                here = {n: o for n, o in enumerate(self.source, 1) if o.lies_on(index)}
                sections = OutlineSections(here, self.shape[-2:])
            else:
                in_nucleus = None if self.in_nucleus is None else self.in_nucleus[index]
                sections = LabelSections(self.source[index], progress, in_nucleus)
            self._sections[index] = sections
        return self._sections[index]

    def objects(self, frame: Frame, progress: Progress | None = None) -> Extents:
        """Make a row for each object of a frame, by rising label.

        Its `area` is that of its largest section, which lies in plane number `section` of the
        frame, and its `volume` the sum of them all.
        """
        if frame not in self._objects:
            parts = [self.sections(index, progress).extents for index in frame]
            area = parts[0]["area"]
            flat = parts[0] | {"volume": area, "section": np.zeros_like(area)}
            self._objects[frame] = flat if len(parts) == 1 else _stacked(parts)
        return self._objects[frame]

    def resampled(self, shape: Sequence[int]) -> "Regions":
        """Resample the regions, with the same labels, to planes of another shape."""
        height, width = shape
        if (height, width) == self.shape[-2:]:
            return self
        source = self.source
        zoom = np.divide(shape, self.shape[-2:])
        if self.are_drawn:
            source = [outline.moved(lambda ring: (ring + 0.5) * zoom - 0.5) for outline in source]
        elif source is not None:
            source = resample_labels(source, (height, width))
        nuclei = self.in_nucleus
        nuclei = None if nuclei is None else resample_labels(nuclei, (height, width))
        new_shape = (*self.shape[:-2], height, width)
        return replace(self, source=source, shape=new_shape, in_nucleus=nuclei)


def is_outlines(regions: Any) -> bool:
    return isinstance(regions, list | tuple) and all(isinstance(r, Outline) for r in regions)


def plane_name(plane: PlaneIndex) -> int | PlaneIndex:
    """Name a plane as tables do: 0 in 2D, a number in a 3D stack, and else the whole index."""
    return plane if len(plane) > 1 else sum(plane)


def plane_index(name: int | PlaneIndex, shape: Sequence[int]) -> PlaneIndex:
    """Turn a `plane_name` back into an index, in an image of that shape."""
    if isinstance(name, tuple):
        return name
    return () if len(shape) == 2 and int(name) == 0 else (int(name),)


def _stacked(parts: list[Extents]) -> Extents:
    centroids = "centroid_row", "centroid_column"
    weighted = [p | {c: np.nan_to_num(p[c]) * p["area"] for c in centroids} for p in parts]
    with np.errstate(invalid="ignore"):  # an outline may have no area
        objects = combine(weighted)
    largest, section = np.zeros((2, len(objects["label"])), int)
    for number, part in enumerate(parts):
        rows = np.searchsorted(objects["label"], part["label"])
        larger = part["area"] > largest[rows]
        largest[rows[larger]] = part["area"][larger]
        section[rows[larger]] = number
    return objects | {"volume": objects["area"], "area": largest, "section": section}
