"""An annotation is some pixels and their class. Which object it is on is worked out, never kept."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mldcbp.core.image import PlaneIndex
from mldcbp.core.outlines import Box, Outline
from mldcbp.core.regions import Regions
from mldcbp.core.sections import SIDES, OutlineSections, Sections, intersect
from mldcbp.core.tracing import trace_labels

#: The plane of an object's largest section, and its label, as in its row of a table.
ObjectKey = tuple[PlaneIndex, int]

# A new object takes an example over if they share half of the smaller and a fifth of both.
_LEAST_SHARE, _LEAST_OVERLAP = 0.5, 0.2
# Larger outlines are compared by their bounding boxes.
_MOST_COMPARED_PIXELS = 2**24


class Kind(StrEnum):
    """What is given a class. The values are those of `TextureClassifier.job_`."""

    IMAGE = "images"
    REGION = "regions"
    STROKE = "maps"


class Forecast(NamedTuple):
    """What the model said of an object that was drawn at random, before the user did."""

    #: The value of that class.
    value: int
    #: The model's `accuracy.model_state` then.
    examples: int
    method: int


@dataclass(frozen=True, eq=False)
class Annotation:
    kind: Kind
    #: Around the pixels as they were when the user chose them. A whole image has no rings.
    outline: Outline
    #: The value of its class.
    value: int
    forecast: Forecast | None = None

    @property
    def plane(self) -> PlaneIndex:
        return tuple(n or 0 for n in self.outline.plane)

    @cached_property
    def id(self) -> int:
        """The same for the same pixels, whatever their class."""
        digest = hashlib.sha256(f"{self.kind} {self.plane}".encode())
        for ring in self.outline.rings:
            digest.update(np.asarray(ring, "<f8").tobytes())
        return int.from_bytes(digest.digest()[:6]) + 1


def outline_of(regions: Regions, plane: PlaneIndex, label: int) -> Outline | None:
    """The outline of an object, on that plane if it lies there. None if it has no pixels."""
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
    frame = regions.frame_of(plane)
    objects = regions.objects(frame)
    return frame[objects["section"][objects["label"] == label][0]], label


def trace_mask(mask: Any, box: Box, plane: PlaneIndex) -> Outline:
    (outline,) = trace_labels(np.asarray(mask, np.uint8)).values()
    corner = np.array([span.start for span in box])
    return Outline([ring + corner for ring in outline.rings], plane)


def object_under(annotation: Annotation, regions: Regions) -> ObjectKey | None:
    """The object that has much the same pixels as an annotation, if one has."""
    sections = regions.sections(annotation.plane)
    outline = annotation.outline
    if (box := outline.box(sections.shape)) is None or not len(rows := sections.near(box)):
        return None
    shared, area, areas = _overlaps(outline, box, sections, rows)
    overlap = shared / (area + areas - shared)
    fits = (shared >= _LEAST_SHARE * np.minimum(area, areas)) & (overlap >= _LEAST_OVERLAP)
    label = int(sections.extents["label"][rows[np.argmax(overlap * fits)]])
    return object_key(regions, annotation.plane, label) if fits.any() else None


def without_conflicts(
    annotations: Iterable[Annotation], found: dict[int, ObjectKey | None]
) -> dict[ObjectKey, list[Annotation]]:
    """The annotations on each object. One that was merged from two classes takes neither."""
    on_object = defaultdict(list)
    for annotation in annotations:
        if key := found.get(annotation.id):
            on_object[key].append(annotation)
    return {key: on for key, on in on_object.items() if len({a.value for a in on}) == 1}


def _overlaps(
    outline: Outline, box: Box, sections: Sections, rows: np.ndarray
) -> tuple[np.ndarray, int, np.ndarray]:
    """The pixels that it shares with each row, its own area, and theirs."""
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
