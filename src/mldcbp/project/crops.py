"""Examples cut out with their surroundings, so that they measure as they do in the whole image."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mldcbp.batch.source import ImageSource
from mldcbp.classifier.input_spec import InputSpec, StrokeSpec
from mldcbp.classifier.pixels.strokes import at_working_resolution
from mldcbp.core.annotated import AnnotatedImage, RegionKey, fingerprint
from mldcbp.core.image import Image, PlaneIndex, in_memory, is_lazy
from mldcbp.core.outlines import Box, Outline
from mldcbp.core.regions import SIDES, Regions
from mldcbp.core.tiles import tile_at
from mldcbp.features.pixels import cell_side
from mldcbp.project.annotations import Annotation, ObjectKey
from mldcbp.project.memo import ArrayFile, Memo

#: Examples within such a square share one crop, instead of repeating each other's pixels.
_CLUSTER_SIDE = 512
#: Corners lie on this grid, so that features that pool pixels pool the same ones.
_GRID = 32
_STROKE_MARGIN_WINDOWS = 4
#: A larger crop waits in a temporary file.
_MOST_CROP_BYTES = 2**20


@dataclass(frozen=True, eq=False)
class Crops:
    """What is kept of a closed image for one task. The classes of a crop are annotations' ids."""

    images: tuple[AnnotatedImage, ...] = ()
    #: How far they reach beyond their objects.
    margin: int = 0
    #: How much coarser those of strokes are than their image.
    downsample: float = 1.0

    def of(self, annotations: Iterable[Annotation]) -> "Crops":
        """Keep the crops that show any of some annotations."""
        ids = {annotation.id for annotation in annotations}
        showing = (crop for crop in self.images if ids & set(crop.classes.values()))
        return replace(self, images=tuple(showing))

    def cover(self, annotations: Iterable[Annotation]) -> bool:
        """Say whether all of some annotations are shown with their surroundings."""
        shown = {key for crop in self.images if not crop.isolated for key in crop.classes.values()}
        return all(annotation.id in shown for annotation in annotations)

    def with_classes(self, classes: Mapping[int, Any]) -> Iterator[AnnotatedImage]:
        """Yield the crops that show some annotations, each once, with classes for their ids."""
        left = dict(classes)
        for crop in self.images:
            if given := {
                place: left.pop(key) for place, key in crop.classes.items() if key in left
            }:
                yield replace(crop, classes=given)

    def spilled(self) -> "Crops":
        """Move the large ones, such as whole images, into temporary files."""
        return replace(self, images=tuple(map(_spill, self.images)))


class Cropper:
    """Cuts from an image that has its content, at the resolution at which it is measured."""

    def __init__(self, source: ImageSource, spec: InputSpec, memo: Memo) -> None:
        assert source.content is not None and source.content.image is not None
        original = source.content.image
        self.margin = spec.margin
        self._grid = _GRID
        if isinstance(spec, StrokeSpec):
            original = at_working_resolution(original, source.reading.downsample)
            self.margin = _STROKE_MARGIN_WINDOWS * spec.window
            self._grid = math.lcm(_GRID, cell_side(spec.window))
        self._source = source
        self._memo = memo
        self._original = original
        self._fingerprint = fingerprint(original)
        self._image = spec.resampled(original)
        self._shape = self._image.shape[-2], self._image.shape[-1]
        #: How many of the image's pixels are one that is measured.
        self.step = original.shape[-1] / self._shape[1]

    @functools.cached_property
    def _regions(self) -> Regions | None:
        regions = self._source.content.regions if self._source.content else None
        return regions and regions.resampled(self._shape)

    def objects(
        self, annotations: Iterable[Annotation], placed: Mapping[ObjectKey, list[Annotation]]
    ) -> Iterator[AnnotatedImage]:
        """Cut out annotations: those that are `placed` by their objects, and others alone."""
        by_plane: dict[PlaneIndex, dict[int, list[Annotation]]] = defaultdict(dict)
        placed = placed if self._regions else {}
        for (_, label), given in placed.items():
            by_plane[given[0].plane][label] = given
        firsts = {given[0] for given in placed.values()}
        alone = [annotation for annotation in annotations if annotation not in firsts]
        for plane, by_label in by_plane.items():
            assert self._regions is not None
            sections = self._regions.sections(plane)
            labels = sections.extents["label"]
            areas = sections.extents["area"]
            rows = np.flatnonzero(np.isin(labels, list(by_label)) & (areas > 0))
            for cluster in sections.clusters(rows, _CLUSTER_SIDE):
                yield self._cluster(
                    plane, {label: by_label.pop(label) for label in labels[cluster].tolist()}
                )
            alone += [given[0] for given in by_label.values()]  # lost by resampling
        yield from map(self.alone, alone)

    def alone(self, annotation: Annotation) -> AnnotatedImage:
        """Cut out an example by its own outline, among whatever regions the image has."""
        plane = annotation.plane
        outline = self._scaled(annotation)
        box = self._around(outline.box(self._shape) or np.s_[0:1, 0:1])
        labels = np.zeros([span.stop - span.start for span in box], np.int64)
        if self._regions is not None:
            labels[:] = self._regions.sections(plane).raster(box, np.empty(0, int))
        labels[outline.mask(box)] = label = -annotation.id
        if not (labels == label).any():  # it has no features, but it is still an example
            labels[0, 0] = label
        return self._crop([plane], box, labels, {(None, label): annotation.id})

    def whole(self, annotation: Annotation) -> AnnotatedImage:
        """Keep all planes of an image that is an example as a whole."""
        planes = annotation.outline.planes(self._image.shape[:-2])
        everything = tuple(slice(0, side) for side in self._shape)
        return self._crop(planes, everything, None, {(None, 1): annotation.id})

    def stroke(self, stroke: Annotation) -> AnnotatedImage:
        """Cut out a stroke."""
        outline = self._scaled(stroke)
        box = self._around(outline.box(self._shape) or np.s_[0:1, 0:1])
        corner = np.array([span.start for span in box])
        moved = Outline([ring - corner for ring in outline.rings])
        return self._crop([stroke.plane], box, [moved], {(None, 1): stroke.id})

    def _cluster(
        self, plane: PlaneIndex, annotations: dict[int, list[Annotation]]
    ) -> AnnotatedImage:
        """Cut out some neighbouring objects together, on all the planes that they span."""
        regions = self._regions
        assert regions is not None
        frame = regions.frame_of(plane)
        labels = list(annotations)
        objects = regions.objects(frame)
        top, left, bottom, right = (objects[s][np.isin(objects["label"], labels)] for s in SIDES)
        box = self._around(
            np.s_[int(top.min()) : int(bottom.max()), int(left.min()) : int(right.max())]
        )
        rows = [
            np.flatnonzero(np.isin(regions.sections(i).extents["label"], labels)) for i in frame
        ]
        first, last = np.flatnonzero(list(map(len, rows)))[[0, -1]].tolist()
        rasters = [regions.sections(frame[n]).raster(box, rows[n]) for n in range(first, last + 1)]
        classes: Any = {(None, label): given[0].id for label, given in annotations.items()}
        planes = frame[first : last + 1]
        crop = self._crop(planes, box, np.stack(rasters), classes)
        if not regions.have_nuclei:
            return crop
        in_nucleus = np.zeros((len(planes), *rasters[0].shape), bool)
        for mask, index in zip(in_nucleus, planes, strict=True):
            nuclei = regions.sections(index).nuclei(box)
            mask[:] = False if nuclei is None else nuclei
        in_nucleus = in_nucleus.reshape(crop.regions.shape)
        return replace(crop, regions=replace(crop.regions, in_nucleus=in_nucleus))

    def _crop(
        self, planes: Sequence[PlaneIndex], box: Any, regions: Any, classes: dict[RegionKey, int]
    ) -> AnnotatedImage:
        spans = [slice(start, stop + 1) for start, stop in zip(planes[0], planes[-1], strict=True)]
        data = self._image.data[*spans, :, *box]
        if not is_lazy(data):
            data = data.copy()  # a view would keep the whole image in memory
        elif regions is not None:  # every recovery copy would read it again
            key = (
                "crop",
                self._source.with_regions(None).version(),
                self._shape,
                repr((spans, box)),
            )
            data = self._memo.cached(
                key, functools.partial(in_memory, data), lambda pixels: pixels.nbytes
            )
        image: Image = replace(self._image, data=data, coarser_levels=(), downsample=1.0)
        if hasattr(regions, "reshape"):
            regions = np.asarray(regions).reshape(image.shape)
        corner = (*planes[0], box[0].start, box[1].start)
        divided = Regions.of(regions, image)
        return AnnotatedImage(image, divided, classes, cut_from=(self._fingerprint, corner))

    def _scaled(self, annotation: Annotation) -> Outline:
        return Regions([annotation.outline], self._original.shape).resampled(self._shape).source[0]

    def _around(self, box: Box) -> Box:
        rows, columns = tile_at(box, self._shape, self.margin).window
        top, left = (span.start // self._grid * self._grid for span in (rows, columns))
        return slice(top, rows.stop), slice(left, columns.stop)


def _spill(crop: AnnotatedImage) -> AnnotatedImage:
    pixels = crop.image.data
    if type(pixels) is np.ndarray and pixels.nbytes > _MOST_CROP_BYTES:
        import dask.array

        with suppress(OSError):  # on a full disk it stays in memory
            in_file = dask.delayed(ArrayFile(pixels).load, pure=False)()
            lazy = dask.array.from_delayed(in_file, pixels.shape, pixels.dtype)
            return replace(crop, image=replace(crop.image, data=lazy))
    return crop
