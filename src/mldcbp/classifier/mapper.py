"""A class for every pixel of an image, computed tile by tile."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.classifier.models import PixelModel, RegionModel
from mldcbp.classifier.pixels.class_map import ClassMap, Legend, remove_islands
from mldcbp.classifier.pixels.tiles import ByPixel, ByWindow
from mldcbp.core.image import Image, PlaneIndex, check_size, is_lazy, missing_pixels
from mldcbp.core.messages import Refusal
from mldcbp.core.options import MapOptions
from mldcbp.core.outlines import Box
from mldcbp.core.parallel import Progress, one_blas_thread, run_jobs, thread_count
from mldcbp.core.regions import Regions, intersect
from mldcbp.core.resampling import Shape, nearest_level, source_places, window_of
from mldcbp.core.tiles import cut
from mldcbp.features.family import CodeHistograms

#: A map with more pixels than this is kept compressed.
COMPRESSED_PIXELS = 2**25

Place = tuple[PlaneIndex, Box]


@dataclass(frozen=True, eq=False)
class Mapper:
    """One model, ready to map one image. Get one from `TextureClassifier.mapper`.

    Boxes and results are in working pixels: those of the image at the model's pixel size.
    """

    #: With the model's channels, but on its own grid.
    image: Image
    #: The rows and columns of a plane in working pixels.
    shape: Shape
    method: ByPixel | ByWindow
    legend: Legend
    #: What a table should say about the scale at which the image is mapped.
    note: str
    #: The model's own least area of an island.
    min_area: float

    @classmethod
    def of(
        cls, model: RegionModel | PixelModel, image: Image, legend: Legend, options: MapOptions
    ) -> "Mapper":
        """Prepare a model to map an image, or refuse an image that does not fit it."""
        spec = model.regions.spec
        family = spec.families[0]
        if not (isinstance(family, CodeHistograms) and not family.cytoplasm):
            raise Refusal("This model has no texture to map by. Train one that has.")
        image = spec.for_map(spec.matching_channels(image))
        image = image.pick_channels(None if family.channel is None else [family.channel])
        shape = spec.working_shape(image)
        check_size(Image(np.broadcast_to(0, (*image.data.shape[:-2], *shape))), family.reach)
        method = model.tile_classifier(shape, options.window)
        return cls(image, shape, method, legend, spec.note(image), options.min_area)

    def preview(self, plane: PlaneIndex, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """Compute the labels and the confidence in one box of a plane, as in the whole map."""
        rows, columns = (
            slice(*span.indices(n)[:2]) for span, n in zip(box, self.shape, strict=True)
        )
        height = rows.stop - rows.start
        width = columns.stop - columns.start
        labels = np.empty((height, width), self.legend.dtype)
        confidence = np.empty(labels.shape, np.float32)
        side = self.method.tile_side
        size = min(side, max(256, math.ceil(height / min(thread_count(), 4)))), side
        places = [(plane, t.box) for t in cut(self.shape, 0, size=size, within=(rows, columns))]
        for (_, tile_box), found in self._tiles(places, None):
            inner = intersect(tile_box, (rows, columns))[1]
            labels[inner], confidence[inner] = found
        return labels, confidence

    def whole(
        self,
        *,
        confidence: bool = False,
        probabilities: bool = False,
        regions: Any = None,
        min_area: float | None = None,
        progress: Progress | None = None,
        folder: Path | None = None,
    ) -> ClassMap:
        """Map every plane.

        Parameters
        ----------
        confidence, probabilities : bool
            Whether to keep each pixel's confidence too, and its probability of each class.
        regions : array of the image's shape, or list of Outline, optional
            Map only what lies in these, and measure each on its own.
        min_area : float, optional
            A patch of one class that is smaller than this takes the class around it. The area is
            in µm² if the image has a pixel size, and in its pixels if not. By default, the model's.
        progress : callable, optional
            Called with (done, total). It may raise to stop the work.
        folder : Path, optional
            Where a huge map is kept, instead of in memory. The caller removes it.
        """
        min_area = self.min_area if min_area is None else min_area
        MapOptions(min_area=min_area)  # refuses an impossible area
        inside = None if regions is None else Regions.of(regions, self.image).resampled(self.shape)
        labels = self._blank(self.legend.dtype, folder and folder / "labels")
        certainty = (
            self._blank(np.float32, folder and folder / "confidence") if confidence else None
        )
        shares = [
            self._blank(np.float32, folder and folder / f"probability {value}")
            for value in (self.legend.names if probabilities else ())
        ]
        for (plane, box), found in self._tiles(self._places(inside), progress, probabilities):
            mask = True if inside is None else inside.sections(plane).raster(box, np.empty(0)) != 0
            for target, values in zip((labels, certainty, *shares), found, strict=True):
                if target is not None:
                    target[*plane, *box] = values * np.asarray(mask)
        if min_area:
            image_pixels = math.prod(self.image.shape[-2:]) / math.prod(self.shape)
            pixel_area = image_pixels * np.nan_to_num(self.image.pixel_area, nan=1)
            remove_islands(labels, certainty, min_area / pixel_area, self._boxes(), progress)
        return ClassMap(labels, certainty, self.image, self.legend, inside, self.note, shares)

    def arrays(
        self, confidence: bool, regions: Any, min_area: float | None, progress: Progress | None
    ) -> tuple[Any, Any]:
        """Compute the labels, and perhaps the confidence, on the image's grid; lazy if it is."""
        lazy = is_lazy(self.image.data)
        if lazy and regions is None and not (self.min_area if min_area is None else min_area):
            return self._lazy()
        whole = self.whole(
            confidence=confidence, regions=regions, min_area=min_area, progress=progress
        )

        def on_own_grid(array: Any) -> Any:
            if not lazy:
                return np.asarray(whole.on_image_grid(array))
            import dask.array

            return dask.array.asarray(whole.on_image_grid(array), name=False)

        return on_own_grid(whole.labels), on_own_grid(whole.confidence) if confidence else None

    def _lazy(self) -> tuple[Any, Any]:
        """Make dask arrays on the image's grid. A chunk is a tile, so that none is mapped twice."""
        import dask.array

        def opaque(value: Any) -> Any:  # or dask would search it for arrays, and compute them
            return dask.delayed(value, traverse=False)

        boxes = self._boxes()
        level = nearest_level(self.image, self.shape)
        across = sum(box[0].start == 0 for box in boxes)
        sources = [
            source_places(working, full, slice(0, full))
            for working, full in zip(self.shape, self.image.shape[-2:], strict=True)
        ]
        work = dask.delayed(_TileWork(self.method, self.legend), nout=2, traverse=False)
        layers: tuple[list[Any], list[Any]] = [], []
        for plane in self.image.plane_indices():
            statistics = dask.delayed(self.method.statistics)(opaque(self.image), plane)
            for box in boxes:
                pixels = window_of(level[plane], self.shape, self.method.needs(box))
                rows, columns = (
                    indices[(span.start <= indices) & (indices < span.stop)] - span.start
                    for indices, span in zip(sources, box, strict=True)
                )
                results = work(pixels, statistics, opaque(box))
                dtypes = (self.legend.dtype, "f4")
                for layer, result, dtype in zip(layers, results, dtypes, strict=True):
                    chunk = result.take(columns, axis=1).take(rows, axis=0)
                    layer.append(dask.array.from_delayed(chunk, (len(rows), len(columns)), dtype))
        labels, confidence = (
            dask.array.block(
                [layer[at : at + across] for at in range(0, len(layer), across)]
            ).reshape(self.image.shape)
            for layer in layers
        )
        return labels, confidence

    def _boxes(self) -> list[Box]:
        side = self.method.tile_side
        return [tile.box for tile in cut(self.shape, 0, size=(side, side))]

    def _places(self, inside: Regions | None) -> list[Place]:
        boxes = self._boxes()
        places = [
            (plane, box)
            for plane in self.image.plane_indices()
            for box in boxes
            if inside is None or len(inside.sections(plane).near(box))
        ]
        if not places:
            raise Refusal(
                "None of the regions has an area inside the image. Choose regions that were drawn "
                "on this image."
            )
        return places

    def _tiles(
        self, places: list[Place], progress: Progress | None, probabilities: bool = False
    ) -> Iterator[tuple[Place, list[np.ndarray]]]:
        level = nearest_level(self.image, self.shape)

        def jobs() -> Iterator[tuple[Any, Any, Box]]:
            known: dict[PlaneIndex, Any] = {}
            for plane, box in places:
                if plane not in known:
                    known = {plane: self.method.statistics(self.image, plane)}
                yield window_of(level[plane], self.shape, self.method.needs(box)), known[plane], box

        work = _TileWork(self.method, self.legend, probabilities)
        results = run_jobs(work, jobs(), len(places), progress, remote=is_lazy(level))
        with one_blas_thread():
            for mapped, place in zip(results, places, strict=True):
                yield place, mapped

    def _blank(self, dtype: Any, path: Path | None) -> Any:
        shape = (*self.image.shape[:-2], *self.shape)
        side = self.method.tile_side
        if math.prod(shape) <= COMPRESSED_PIXELS:
            return np.zeros(shape, dtype)
        import zarr

        chunks = (*[1] * len(shape[:-2]), side, side)
        return zarr.create_array(path or {}, shape=shape, dtype=dtype, chunks=chunks, fill_value=0)


@dataclass(frozen=True, eq=False)
class _TileWork:
    """What travels to a cluster's workers: the model, without the image."""

    method: ByPixel | ByWindow
    legend: Legend
    probabilities: bool = False

    def __call__(self, pixels: np.ndarray, statistics: Any, box: Box) -> list[np.ndarray]:
        winners, *shares = self.method.classify(pixels, statistics, box, self.probabilities)
        if (missing := missing_pixels(pixels)).any():
            is_missing = missing.any(axis=0)[intersect(box, self.method.needs(box))[1]]
            for values in (winners, *shares):
                values[is_missing] = 0
        return [np.array([0, *self.legend.names], self.legend.dtype).take(winners), *shares]
