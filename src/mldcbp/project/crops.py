"""Examples cut out with their surroundings, so that they measure as they do in the whole image."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mldcbp.batch.cache import FeatureCache
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.maps.strokes import at_working_resolution
from mldcbp.core.annotated import AnnotatedImage, RegionKey, fingerprint
from mldcbp.core.image import Image, PlaneIndex, is_lazy
from mldcbp.core.outlines import Box, Outline
from mldcbp.core.regions import Regions
from mldcbp.core.sections import SIDES
from mldcbp.core.tiles import tile_at
from mldcbp.features.exposure import plane_exposure
from mldcbp.features.pixels import cell_side
from mldcbp.project.annotations import Annotation, Kind
from mldcbp.project.entry import ImageEntry

#: Examples within such a square share one crop, instead of repeating each other's pixels.
_CLUSTER_SIDE = 512
#: Corners lie on this grid, so that features that pool pixels pool the same ones.
_GRID = 32
_STROKE_MARGIN_WINDOWS = 4


def crops_of(entry: ImageEntry, kind: Kind) -> list[AnnotatedImage]:
    ids = {annotation.id for annotation in entry.of_kind(kind)}
    return [crop for crop in entry.crops if ids & set(crop.classes.values())]


def has_better_crops(entry: ImageEntry, kind: Kind) -> bool:
    """Without its regions, an image knows less of its objects than its crops do."""
    cropped = {n for crop in entry.crops if not crop.isolated for n in crop.classes.values()}
    has_all = all(annotation.id in cropped for annotation in entry.of_kind(kind))
    return kind is Kind.REGION and entry.regions is None and has_all


class Cropper:
    """Cuts from one image, at the resolution at which it is measured.

    The classes of a crop are the ids of annotations.
    """

    def __init__(
        self, entry: ImageEntry, spec: InputSpec, cache: FeatureCache, window: int | None = None
    ) -> None:
        """Strokes have a `window`."""
        original = entry.image
        assert original is not None
        if window:
            original = at_working_resolution(original, entry.source.reading.downsample)
        self.margin = spec.margin if window is None else _STROKE_MARGIN_WINDOWS * window
        self._entry = entry
        self._cache = cache
        self._grid = _GRID if window is None else math.lcm(_GRID, cell_side(window))
        self._original = original
        self._fingerprint = fingerprint(original)
        self._image = spec.resampled(original)
        self._shape = self._image.shape[-2], self._image.shape[-1]
        self._exposure = functools.cache(lambda at: plane_exposure(original, at, self._shape))

    @functools.cached_property
    def _regions(self) -> Regions | None:
        return self._entry.regions and self._entry.regions.resampled(self._shape)

    def objects(self, extra: Sequence[Annotation]) -> Iterator[AnnotatedImage]:
        """The crops of all annotated objects, and of some `extra` annotations."""
        by_plane: dict[PlaneIndex, dict[int, list[Annotation]]] = defaultdict(dict)
        placed = self._entry.on_objects() if self._regions else {}
        for (_, label), given in placed.items():
            by_plane[given[0].plane][label] = given
        firsts = {given[0] for given in placed.values()}
        alone = [a for a in self._entry.of_kind(Kind.REGION) if a not in firsts]
        for plane, annotations in by_plane.items():
            assert self._regions is not None
            sections = self._regions.sections(plane)
            labels = sections.extents["label"]
            areas = sections.extents["area"]
            rows = np.flatnonzero(np.isin(labels, list(annotations)) & (areas > 0))
            for cluster in sections.clusters(rows, _CLUSTER_SIDE):
                yield self._cluster(
                    plane, {n: annotations.pop(n) for n in labels[cluster].tolist()}
                )
            alone += [given[0] for given in annotations.values()]  # lost by resampling
        yield from map(self.alone, [*alone, *extra])

    def alone(self, annotation: Annotation) -> AnnotatedImage:
        """An example by its own outline, among whatever regions the image has."""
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
        planes = annotation.outline.planes(self._image.shape[:-2])
        everything = tuple(slice(0, side) for side in self._shape)
        return self._crop(planes, everything, None, {(None, 1): annotation.id})

    def stroke(self, stroke: Annotation) -> AnnotatedImage:
        outline = self._scaled(stroke)
        box = self._around(outline.box(self._shape) or np.s_[0:1, 0:1])
        corner = np.array([span.start for span in box])
        moved = Outline([ring - corner for ring in outline.rings])
        crop = self._crop([stroke.plane], box, [moved], {(None, 1): stroke.id})
        return replace(crop, image=replace(crop.image, exposure=self._exposure(stroke.plane)))

    def _cluster(
        self, plane: PlaneIndex, annotations: dict[int, list[Annotation]]
    ) -> AnnotatedImage:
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
            mask[:] = False if (found := regions.sections(index).nuclei(box)) is None else found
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
                self._entry.source.with_regions(None).version(),
                self._shape,
                repr((spans, box)),
            )
            data = self._cache.get(key, data.compute, lambda pixels: pixels.nbytes)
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
