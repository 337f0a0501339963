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
from mldcbp.project.annotations import Kind
from mldcbp.project.entry import ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.prediction import basis, read_content, require_model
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
    found = project.results.get(entry)
    return found if isinstance(found, MapResult) and found.basis == basis(project, entry) else None


def whole_map(project: Project, entry: ImageEntry) -> ClassMap | None:
    """If there is one, with the classes' present names and colours."""
    if (found := shown_map(project, entry)) is None or found.whole is None:
        return None
    return replace(found.whole, legend=legend_of(require_model(project)))


def is_too_large_for_live(project: Project, entry: ImageEntry) -> bool:
    if project.model is None or (image := entry.content.image) is None:
        return False
    working = project.model.input_spec_.working_shape(image)
    return bool(np.prod([*image.shape[:-2], *working], dtype=float) > _MOST_LIVE_PIXELS)


def predict_map(project: Project, entry: ImageEntry, title: str = "Mapping") -> Steps[None]:
    """Map all of an image, unless that has been done."""
    model, known = require_model(project), shown_map(project, entry)
    with_confidence = project.with_confidence
    if known and known.whole and (known.confidence is not None) == with_confidence:
        return
    before, window, then = replace(entry), project.window, basis(project, entry)

    def work(progress: Progress | None) -> ClassMap:
        with naming(before.name):
            content = read_content(before, project, progress)
            assert content.image is not None
            within = content.regions.source if before.confined and content.regions else None
            return model.mapper(content.image, window).whole(
                confidence=with_confidence, regions=within, progress=progress
            )

    whole = yield Task(title, work)
    confidence = None if whole.confidence is None else as_array(whole.confidence)
    entry.in_results = True
    _keep(project, entry, MapResult(then, as_array(whole.labels), confidence, whole))


def preview(
    project: Project, entry: ImageEntry, plane: PlaneIndex, view: np.ndarray
) -> Steps[None]:
    """Map a square of the part in view, which is given by two corners in the image's pixels.

    If the view is larger than the square, that lies as near to the last stroke as it can.
    """
    model, image, known = require_model(project), entry.content.image, shown_map(project, entry)
    if image is None or (known and known.whole):
        return
    mapper, then = model.mapper(image, project.window), basis(project, entry)
    shape, with_confidence = np.array(mapper.shape[-2:]), project.with_confidence
    zoom, strokes = shape / image.shape[-2:], entry.of_kind(Kind.STROKE)
    middle, last = view.mean(axis=0), strokes[-1].outline.rings[0] if strokes else view
    slack = (np.ptp(view, axis=0) * zoom - _PREVIEW_SIDE).clip(min=0) / 2
    start = (
        middle * zoom
        + ((last.mean(axis=0) - middle) * zoom).clip(-slack, slack)
        - _PREVIEW_SIDE / 2
    )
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
    shown = in_stack(labels), in_stack(confidence) if with_confidence else None
    _keep(project, entry, MapResult(then, *shown, None, (tuple(shape.tolist()), corner)))


def _keep(project: Project, entry: ImageEntry, result: MapResult) -> None:
    with suppress(AttributeError, OSError, TypeError):  # only glibc has it, and needs it
        ctypes.CDLL(None).malloc_trim(0)  # or each thread keeps the memory of its last tiles
    if entry in project.entries and result.basis == basis(project, entry):
        project.results[entry] = result
        project.changed.emit()
