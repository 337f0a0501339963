"""The present model's map of an image: whole, or of the part that the user is looking at."""

import ctypes
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mldcbp.classifier.class_map import ClassMap
from mldcbp.classifier.maps.mapper import legend_of
from mldcbp.core.image import PlaneIndex, as_array
from mldcbp.core.messages import naming
from mldcbp.core.parallel import Progress, one_blas_thread
from mldcbp.core.schema import Columns
from mldcbp.project.annotations import Kind
from mldcbp.project.entry import ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.prediction import Result, basis, keep, require_model
from mldcbp.project.project import Project

#: An image with more pixels at its working resolution is not mapped whole at every stroke.
_MOST_LIVE_PIXELS = 2**22
_PREVIEW_SIDE = 768


@dataclass(frozen=True, eq=False)
class MapResult:
    basis: tuple[object, ...]
    labels: Any
    confidence: Any
    #: None for a preview, which is `part_of` planes of some shape, from some corner.
    whole: ClassMap | None
    part_of: tuple[Any, Any] | None = None


def shown_map(project: Project, entry: ImageEntry) -> MapResult | None:
    found = project.maps.get(entry)
    return found if found and found.basis == basis(project, entry, Kind.STROKE) else None


def whole_map(project: Project, entry: ImageEntry) -> ClassMap | None:
    """If there is one, with the classes' present names and colours."""
    if (found := shown_map(project, entry)) is None or found.whole is None:
        return None
    return replace(found.whole, legend=legend_of(require_model(project, Kind.STROKE)))


def is_too_large_for_live(project: Project, entry: ImageEntry) -> bool:
    model = project.tissue.model
    image = entry.image
    if model is None or image is None:
        return False
    working = model.input_spec_.working_shape(model.input_spec_.for_map(image))
    return bool(np.prod([*image.shape[:-2], *working], dtype=float) > _MOST_LIVE_PIXELS)


def predict_map(project: Project, entry: ImageEntry) -> Steps[ClassMap]:
    """Map all of an open image, unless that has been done."""
    model = require_model(project, Kind.STROKE)
    with_confidence = project.with_confidence
    known = whole_map(project, entry)
    if known and (known.confidence is not None) == with_confidence:
        return known
    source = entry.source_for(Kind.STROKE)
    window = project.window
    then = basis(project, entry, Kind.STROKE)

    def work(progress: Progress | None) -> tuple[ClassMap, Columns]:
        with naming(source.name):
            annotated = source.load()
            whole = model.mapper(annotated.image, window).whole(
                confidence=with_confidence, regions=annotated.regions.source, progress=progress
            )
            return whole, whole.area_rows()

    whole, areas = yield Task("Mapping", work)
    confidence = None if whole.confidence is None else as_array(whole.confidence)
    keep(project, entry, Kind.STROKE, Result(then, model.classes_.tolist(), areas))
    _show(project, entry, MapResult(then, as_array(whole.labels), confidence, whole))
    return whole


def preview(
    project: Project, entry: ImageEntry, plane: PlaneIndex, view: np.ndarray
) -> Steps[None]:
    """Map a square of the part in view, which is given by two corners in the image's pixels.

    If the view is larger than the square, that lies as near to the last stroke as it can.
    """
    if (image := entry.image) is None or whole_map(project, entry):
        return
    mapper = require_model(project, Kind.STROKE).mapper(image, project.window)
    then = basis(project, entry, Kind.STROKE)
    shape = np.array(mapper.shape[-2:])
    zoom = shape / image.shape[-2:]
    strokes = entry.of_kind(Kind.STROKE)
    middle = view.mean(axis=0)
    last = strokes[-1].outline.rings[0] if strokes else view
    slack = (np.ptp(view, axis=0) * zoom - _PREVIEW_SIDE).clip(min=0) / 2
    towards_stroke = ((last.mean(axis=0) - middle) * zoom).clip(-slack, slack)
    start = middle * zoom + towards_stroke - _PREVIEW_SIDE / 2
    corner = start.clip(0, (shape - _PREVIEW_SIDE).clip(min=0)).astype(int)
    box: Any = tuple(
        slice(at, min(at + _PREVIEW_SIDE, n))
        for at, n in zip(corner.tolist(), shape.tolist(), strict=True)
    )

    def in_stack(found: np.ndarray) -> np.ndarray:
        stack = np.zeros((*image.shape[:-2], *found.shape), found.dtype)
        stack[plane] = found
        return stack

    labels, confidence = yield Task(
        "Mapping the view", one_blas_thread()(lambda _: mapper.preview(plane, box))
    )
    shown = in_stack(labels), in_stack(confidence) if project.with_confidence else None
    _show(project, entry, MapResult(then, *shown, None, (tuple(shape.tolist()), corner)))


def _show(project: Project, entry: ImageEntry, result: MapResult) -> None:
    with suppress(AttributeError, OSError, TypeError):  # only glibc has it, and needs it
        ctypes.CDLL(None).malloc_trim(0)  # or each thread keeps the memory of its last tiles
    if entry.is_open and result.basis == basis(project, entry, Kind.STROKE):
        project.maps[entry] = result
        project.changed.emit()
