"""An annotation is some pixels and their class. Which object it is on is worked out, never kept."""

import hashlib
import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mldcbp.core.columns import parse_plane
from mldcbp.core.image import PlaneIndex
from mldcbp.core.outlines import Box, Outline, trace_labels
from mldcbp.core.regions import SIDES, OutlineSections, Regions, Sections, intersect, plane_index

#: The plane of an object's largest section and its label, or a point's plane and (row, column).
ObjectKey = tuple[PlaneIndex, Any]

# A new object takes an example over if they share half of the smaller and a fifth of both.
_LEAST_SHARE, _LEAST_OVERLAP = 0.5, 0.2
# Larger outlines are compared by their bounding boxes.
_MOST_COMPARED_PIXELS = 2**24
_POINT_TYPE = "point"
_OCTAGON = np.array([(1, 2), (2, 1), (2, -1), (1, -2), (-1, -2), (-2, -1), (-2, 1), (-1, 2)])


class Forecast(NamedTuple):
    """What the model said of an object that was drawn at random, before the user did."""

    #: The value of that class.
    value: int
    #: How many examples the model had.
    examples: int
    #: Checksums of how the model was made, and of the images and classes of the draw.
    method: int
    scope: int


def scope_checksum(image_names: Iterable[str], class_values: Iterable[int]) -> int:
    """Identify what a random draw speaks for: some images, and a choice of classes."""
    return zlib.crc32(json.dumps([sorted(image_names), sorted(class_values)]).encode())


@dataclass(frozen=True)
class Annotation:
    """An example: an object, a whole image, a stroke or a point, with its class."""

    #: Around the pixels as they were when the user chose them. A whole image has no rings.
    outline: Outline = field(compare=False)
    #: The value of its class.
    value: int
    forecast: Forecast | None = None
    #: The same for the same pixels, whatever their class.
    id: int = field(init=False)

    def __post_init__(self) -> None:
        digest = hashlib.sha256(repr(self.plane).encode())
        for ring in self.outline.rings:
            digest.update(np.asarray(ring, "<f8").tobytes())
        object.__setattr__(self, "id", int.from_bytes(digest.digest()[:6]) + 1)

    @property
    def plane(self) -> PlaneIndex:
        """Give its plane, or the first of those that it spans."""
        return tuple(int(position or 0) for position in self.outline.plane)

    @property
    def point(self) -> tuple[int, int] | None:
        """Give its pixel, if it is an answer about a point."""
        if self.outline.object_type != _POINT_TYPE:
            return None
        row, column = self.outline.rings[0].mean(axis=0).round().astype(int).tolist()
        return row, column


def outline_point(plane: PlaneIndex, point: tuple[int, int], step: float) -> Outline:
    """Make the dab that an answer about a point stands for. A working pixel is `step` wide."""
    return Outline([step * _OCTAGON + point], plane, object_type=_POINT_TYPE)


def plane_of_row(row: Mapping[str, Any], shape: tuple[int, ...]) -> PlaneIndex:
    """Read the plane of a table's row, in an image of some shape."""
    plane = plane_index(parse_plane(row.get("plane")) or 0, shape) if "plane" in row else ()
    return plane or (0,) * len(shape[:-2])


def outline_of(regions: Regions, plane: PlaneIndex, label: int) -> Outline | None:
    """Trace an object, on that plane if it lies there. None if it has no pixels."""
    for index in (plane, *regions.frame_of(plane)):
        sections = regions.sections(index)
        has_label = (sections.extents["label"] == label) & (sections.extents["area"] > 0)
        for row in np.flatnonzero(has_label).tolist():
            if isinstance(sections, OutlineSections):
                return Outline(sections.outlines[row].rings, index)
            box = sections.box(row)
            mask = sections.mask(row, box)
            if mask is None:
                return Outline([], (None,) * len(index) if regions.spanned_axes else index)
            return trace_mask(mask, box, index)
    return None


def object_key(regions: Regions, plane: PlaneIndex, label: int) -> ObjectKey:
    """Name an object as its row of a table does, given any plane that it lies on."""
    frame = regions.frame_of(plane)
    objects = regions.objects(frame)
    return frame[objects["section"][objects["label"] == label][0]], label


def trace_mask(mask: Any, box: Box, plane: PlaneIndex) -> Outline:
    """Trace the mask of one object, which fills a box of a plane."""
    (outline,) = trace_labels(np.asarray(mask, np.uint8)).values()
    corner = np.array([span.start for span in box])
    return Outline([ring + corner for ring in outline.rings], plane)


def object_under(annotation: Annotation, regions: Regions) -> ObjectKey | None:
    """Find the object that has much the same pixels as an annotation, if one has."""
    sections = regions.sections(annotation.plane)
    outline = annotation.outline
    if (box := outline.box(sections.shape)) is None or not len(rows := sections.near(box)):
        return None
    shared, area, areas = _overlaps(outline, box, sections, rows)
    overlap = shared / (area + areas - shared)
    fits = (shared >= _LEAST_SHARE * np.minimum(area, areas)) & (overlap >= _LEAST_OVERLAP)
    label = int(sections.extents["label"][rows[np.argmax(overlap * fits)]])
    return object_key(regions, annotation.plane, label) if fits.any() else None


def object_of_row(row: Mapping[str, Any], regions: Regions) -> ObjectKey | None:
    """Find the object that a row of a table showed, although labels may have changed since.

    It is the nearest to the row's centroid. A row without one is taken by its label.
    """
    plane = plane_of_row(row, regions.shape)
    label = 1 if pd.isna(row.get("label")) else int(row["label"])
    if pd.isna(row.get("centroid_row")):
        return plane, label
    objects = regions.objects(regions.frame_of(plane))
    down = objects["centroid_row"] - row["centroid_row"]
    across = objects["centroid_column"] - row["centroid_column"]
    distances = np.hypot(down, across).round(3)
    on_plane = np.isin(objects["label"], regions.sections(plane).extents["label"])
    near = np.flatnonzero(on_plane & (distances <= np.sqrt(objects["area"] / np.pi)))
    if not len(near):
        return None
    nearest = min(near, key=lambda number: (distances[number], objects["label"][number] != label))
    return plane, int(objects["label"][nearest])


def without_conflicts(
    annotations: Iterable[Annotation], placements: dict[int, ObjectKey | None]
) -> dict[ObjectKey, list[Annotation]]:
    """Group annotations by object. One that was merged from two classes takes neither."""
    on_object = defaultdict(list)
    for annotation in annotations:
        if key := placements.get(annotation.id):
            on_object[key].append(annotation)
    return {key: on for key, on in on_object.items() if len({a.value for a in on}) == 1}


def _overlaps(
    outline: Outline, box: Box, sections: Sections, rows: np.ndarray
) -> tuple[np.ndarray, int, np.ndarray]:
    """Count the pixels that an outline shares with each row, its own, and theirs."""
    parts = [intersect(sections.box(row), box) for row in rows.tolist()]
    if _size(box) > _MOST_COMPARED_PIXELS:
        top, left, bottom, right = (sections.extents[side][rows] for side in SIDES)
        return (
            np.array([_size(part) for part, _ in parts]),
            _size(box),
            (bottom - top) * (right - left),
        )
    mask = outline.mask(box)
    shared = [
        np.count_nonzero(mask[inner] & np.asarray(sections.mask(row, part)))
        for row, (part, inner) in zip(rows.tolist(), parts, strict=True)
    ]
    return np.array(shared), int(np.count_nonzero(mask)), sections.extents["area"][rows]


def _size(box: Box) -> int:
    return int(np.prod([span.stop - span.start for span in box]))
