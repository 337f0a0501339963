"""What divides an image into the things that get a class."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from mldcbp.core.image import Image, PlaneIndex, overlay
from mldcbp.core.outlines import Outline
from mldcbp.core.parallel import Progress
from mldcbp.core.resampling import resample_labels
from mldcbp.core.runs import Extents, combine
from mldcbp.core.sections import LabelSections, OutlineSections, Sections, WholePlane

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
        """The regions of an image. Objects span its depth, and a whole image spans everything."""
        planes = image.axes[:-2]
        if source is None:
            return cls(None, image.shape, tuple(range(len(planes))))
        if tracks and "T" not in planes:
            raise ValueError('Tracks need an axis of time. Name one, as in axes="TYX".')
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
        """Whether some are cells whose nuclei are drawn too."""
        if self.are_drawn:
            return any(len(outline.nucleus) for outline in self.source)
        return self.in_nucleus is not None

    def frames(self) -> list[Frame]:
        firsts = (1 if n in self.spanned_axes else side for n, side in enumerate(self.shape[:-2]))
        return [self.frame_of(index) for index in np.ndindex(*firsts)]

    def frame_of(self, index: PlaneIndex) -> Frame:
        spans = (
            range(self.shape[n]) if n in self.spanned_axes else [at] for n, at in enumerate(index)
        )
        return tuple(product(*spans))

    def sections(self, index: PlaneIndex, progress: Progress | None = None) -> Sections:
        """The regions in one plane."""
        if index not in self._sections:
            if self.source is None:
                found: Sections = WholePlane(self.shape[-2:])
            elif self.are_drawn:
                here = {n: o for n, o in enumerate(self.source, 1) if o.lies_on(index)}
                found = OutlineSections(here, self.shape[-2:])
            else:
                in_nucleus = None if self.in_nucleus is None else self.in_nucleus[index]
                found = LabelSections(self.source[index], progress, in_nucleus)
            self._sections[index] = found
        return self._sections[index]

    def objects(self, frame: Frame, progress: Progress | None = None) -> Extents:
        """A row for each object of a frame, by rising label.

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
        """The same regions, with the same labels, on planes of another shape."""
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
    """As tables give it: 0 in 2D, a number in a 3D stack, and the whole index beyond that."""
    return plane if len(plane) > 1 else sum(plane)


def plane_index(name: int | PlaneIndex, shape: Sequence[int]) -> PlaneIndex:
    """The inverse of `plane_name`, in an image of that shape."""
    return (
        name
        if isinstance(name, tuple)
        else ((int(name),) if len(shape) > 2 or int(name) != 0 else ())
    )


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
