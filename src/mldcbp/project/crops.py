"""Examples cut out with their surroundings, so that they measure as they do in the whole image."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mldcbp.classifier.input_spec import InputSpec
from mldcbp.core.annotated import AnnotatedImage, RegionKey, fingerprint
from mldcbp.core.image import Image, PlaneIndex, is_lazy
from mldcbp.core.outlines import Box, Outline
from mldcbp.core.regions import Regions
from mldcbp.core.sections import SIDES
from mldcbp.core.tiles import tile_at
from mldcbp.features.exposure import plane_exposure
from mldcbp.features.pixels import cell_side
from mldcbp.project.annotations import Annotation, Kind
from mldcbp.project.cache import Cache
from mldcbp.project.entry import ImageEntry

#: Examples within such a square share one crop, instead of repeating each other's pixels.
_CLUSTER_SIDE = 512
#: Corners lie on this grid, so that features that pool pixels pool the same ones.
_GRID = 32
#: In a larger plane, each stroke is measured and stored by itself.
MOST_PIXELS_KEPT_WHOLE = 2**22
_STROKE_MARGIN_WINDOWS = 4


class Cropper:
    """Cuts from one image, at the resolution at which it is measured.

    The classes of a crop are the ids of annotations.
    """

    def __init__(
        self, entry: ImageEntry, spec: InputSpec, cache: Cache, window: int | None = None
    ) -> None:
        """Strokes have a `window`."""
        original = entry.content.image
        assert original is not None
        self._entry, self._original, self._shape = entry, original, original.shape
        self._cache = cache
        self._margin = spec.margin if window is None else _STROKE_MARGIN_WINDOWS * window
        self._grid = _GRID if window is None else math.lcm(_GRID, cell_side(window))
        self._image, self._source = spec.resampled(original), fingerprint(original)
        regions = entry.content.regions
        self._regions = regions and regions.resampled(self._image.shape[-2:])

    def regions(self) -> Iterator[AnnotatedImage]:
        by_plane: dict[PlaneIndex, dict[int, list[Annotation]]] = defaultdict(dict)
        for (_, label), own in self._entry.on_objects().items():
            by_plane[own[0].plane][label] = own
        alone = self._entry.detached()
        for plane, annotations in by_plane.items():
            assert self._regions is not None
            sections = self._regions.sections(plane)
            labels, areas = sections.extents["label"], sections.extents["area"]
            rows = np.flatnonzero(np.isin(labels, list(annotations)) & (areas > 0))
            for cluster in sections.clusters(rows, _CLUSTER_SIDE):
                yield self._cluster(
                    plane, {n: annotations.pop(n) for n in labels[cluster].tolist()}
                )
            alone += [a for own in annotations.values() for a in own]  # lost by resampling
        repeats = [a for own in self._entry.on_objects().values() for a in own[1:]]
        yield from map(self.alone, dict.fromkeys(alone + repeats))

    def alone(self, annotation: Annotation) -> AnnotatedImage:
        """An example by its own outline, among whatever regions the image has."""
        plane, (outline,) = annotation.plane, self._scaled([annotation])
        box = self._around(outline.box(self._image.shape[-2:]) or np.s_[0:1, 0:1])
        labels = np.zeros([span.stop - span.start for span in box], np.int64)
        if self._regions is not None:
            labels[:] = self._regions.sections(plane).raster(box, np.empty(0, int))
        labels[outline.mask(box)] = own = -annotation.id
        labels[0, 0] = labels[0, 0] if (labels == own).any() else own  # it says nothing, but counts
        return self._crop([plane], box, labels, {(None, own): annotation.id})

    def planes(self) -> Iterator[AnnotatedImage]:
        everything = tuple(slice(0, side) for side in self._image.shape[-2:])
        for annotation in self._entry.of_kind(Kind.IMAGE):
            yield self._crop([annotation.plane], everything, None, {(None, 1): annotation.id})

    def strokes(self) -> Iterator[AnnotatedImage]:
        by_plane, shape = defaultdict(list), self._image.shape[-2:]
        for annotation in self._entry.of_kind(Kind.STROKE):
            by_plane[annotation.plane].append(annotation)
        is_small = shape[0] * shape[1] <= MOST_PIXELS_KEPT_WHOLE
        for plane, strokes in by_plane.items():
            exposure = plane_exposure(self._original, plane, (shape[0], shape[1]))
            for some in [strokes] if is_small else [[stroke] for stroke in strokes]:
                outlines, whole = self._scaled(some), np.s_[0 : shape[0], 0 : shape[1]]
                box = whole if is_small else self._around(outlines[0].box(shape) or np.s_[0:1, 0:1])
                corner = np.array([span.start for span in box])
                moved = [Outline([ring - corner for ring in o.rings]) for o in outlines]
                classes: Any = {(None, n): stroke.id for n, stroke in enumerate(some, 1)}
                crop = self._crop([plane], box, moved, classes)
                yield replace(crop, image=replace(crop.image, exposure=exposure))

    def _cluster(
        self, plane: PlaneIndex, annotations: dict[int, list[Annotation]]
    ) -> AnnotatedImage:
        regions = self._regions
        assert regions is not None
        frame, labels = regions.frame_of(plane), list(annotations)
        objects = regions.objects(frame)
        top, left, bottom, right = (objects[s][np.isin(objects["label"], labels)] for s in SIDES)
        box = self._around(
            np.s_[int(top.min()) : int(bottom.max()), int(left.min()) : int(right.max())]
        )
        rows = [
            np.flatnonzero(np.isin(regions.sections(i).extents["label"], labels)) for i in frame
        ]
        first, *_, last = [n for n, own in enumerate(rows) if len(own)] * 2
        rasters = [regions.sections(frame[n]).raster(box, rows[n]) for n in range(first, last + 1)]
        classes: Any = {(None, label): own[0].id for label, own in annotations.items()}
        return self._crop(frame[first : last + 1], box, np.stack(rasters), classes)

    def _crop(
        self, planes: Sequence[PlaneIndex], box: Any, regions: Any, classes: dict[RegionKey, int]
    ) -> AnnotatedImage:
        spans = [slice(start, stop + 1) for start, stop in zip(planes[0], planes[-1], strict=True)]
        data = self._image.data[*spans, :, *box]
        if is_lazy(data):  # every recovery copy would read it again
            key = "crop", self._entry.content.token, self._image.shape, repr((spans, box))
            data = self._cache.get(key, data.compute, lambda pixels: pixels.nbytes)
        image: Image = replace(self._image, data=data, coarser_levels=(), downsample=1.0)
        if hasattr(regions, "reshape"):
            regions = np.asarray(regions).reshape(image.shape)
        corner = (*planes[0], box[0].start, box[1].start)
        divided = Regions(None, image.shape) if regions is None else Regions.of(regions, image)
        return AnnotatedImage(image, divided, classes, cut_from=(self._source, corner))

    def _scaled(self, annotations: Sequence[Annotation]) -> list[Outline]:
        drawn = Regions([annotation.outline for annotation in annotations], self._shape)
        return list(drawn.resampled(self._image.shape[-2:]).source)

    def _around(self, box: Box) -> Box:
        rows, columns = tile_at(box, self._image.shape[-2:], self._margin).window
        top, left = (span.start // self._grid * self._grid for span in (rows, columns))
        return slice(top, rows.stop), slice(left, columns.stop)
