"""A class for every pixel of an image, computed tile by tile."""

import math
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import product, starmap
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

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
from mldcbp.features.pixels import taper

#: A map with more pixels than this is kept compressed.
COMPRESSED_PIXELS = 2**25
# Enough for the tiles of an RGB image of 2048×2048.
_KEPT_BYTES = 400 * 2**20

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
    #: Where to keep this image's measured tiles for the next model, if anywhere.
    kept: "KeptTiles | None" = None

    @classmethod
    def of(
        cls, model: RegionModel | PixelModel, image: Image, legend: Legend, options: MapOptions
    ) -> "Mapper":
        """Prepare a model to map an image, or refuse an image that does not fit it."""
        spec = model.spec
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

    def class_at(self, plane: PlaneIndex, point: tuple[int, int]) -> tuple[Any, float]:
        """Give the class, or None, and the confidence at one of the image's own pixels."""
        row, column = ((np.add(point, 0.5) * self.shape) // self.image.shape[-2:]).astype(int)
        value, confidence = self.preview(plane, np.s_[row : row + 1, column : column + 1])
        return self.legend.names.get(value.item()), confidence.item()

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
        sums = np.zeros((*labels.shape[:-2], 2))
        for (plane, box), found in self._tiles(self._places(inside), progress, probabilities):
            mask = True if inside is None else inside.sections(plane).covered(box)
            for target, values in zip((labels, certainty, *shares), found, strict=True):
                if target is not None:
                    target[*plane, *box] = values * mask
            sums[plane] += self._sum_confidence(*found[:2], mask)
        if min_area:
            image_pixels = math.prod(self.image.shape[-2:]) / math.prod(self.shape)
            pixel_area = image_pixels * np.nan_to_num(self.image.pixel_area, nan=1)
            remove_islands(labels, certainty, min_area / pixel_area, self._boxes(), progress)
        means = np.where(sums[..., 1], sums[..., 0] / sums[..., 1].clip(min=1), np.nan)
        return ClassMap(
            labels, certainty, self.image, self.legend, inside, self.note, shares, means
        )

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

    def _sum_confidence(self, *tile: Any) -> tuple[float, int]:
        """Add up and count a sample of a tile's (labels, confidence, mask), without background."""
        labels, confidence, mask = (part[::4, ::4] for part in np.broadcast_arrays(*tile))
        is_tissue = mask & ~np.isin(labels, [0, *self.legend.background])
        return confidence[is_tissue].sum(), is_tissue.sum()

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
        estimate = opaque(partial(_estimate, self.method))
        decide = dask.delayed(partial(_decide, self.method, self.legend), nout=2, traverse=False)
        estimates = {}
        for plane in self.image.plane_indices():
            statistics = dask.delayed(self.method.statistics)(opaque(self.image), plane)
            for box in boxes:
                pixels = window_of(level[plane], self.shape, self.method.needs(box))
                estimates[_key(plane, box)] = estimate(pixels, statistics, opaque(box))
        layers: tuple[list[Any], list[Any]] = [], []
        for plane, box in product(self.image.plane_indices(), boxes):
            rows, columns = (
                indices[(span.start <= indices) & (indices < span.stop)] - span.start
                for indices, span in zip(sources, box, strict=True)
            )
            near = self._neighbours(plane)
            parts = [estimates[_key(other, box)] for other in near]
            results = decide(parts, list(near.values()), opaque(box))
            for layer, result, dtype in zip(
                layers, results, (self.legend.dtype, "f4"), strict=True
            ):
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
            for box in boxes
            for plane in self.image.plane_indices()
            if inside is None or len(inside.sections(plane).near(box))
        ]
        if not places:
            raise Refusal(
                "None of the regions has an area inside the image. Choose regions that were drawn "
                "on this image."
            )
        return places

    def _neighbours(self, plane: PlaneIndex) -> dict[PlaneIndex, float]:
        """Weigh a plane, and then those along Z that lie within a few pixels of it."""
        image = self.image
        weights = {plane: 1.0}
        if "Z" in image.axes and image.z_spacing and image.pixel_size and self.method.depth_sigma:
            axis = image.axes.index("Z")
            pixel = image.pixel_size[1] * image.shape[-1] / self.shape[1]
            step = max(image.z_spacing / pixel, 1)
            distances = (np.arange(image.shape[axis]) - plane[axis]) * step
            heights = taper(distances, self.method.depth_sigma)
            for depth in np.flatnonzero(heights).tolist():
                weights[(*plane[:axis], depth, *plane[axis + 1 :])] = float(heights[depth])
        return weights

    def _tiles(
        self, places: list[Place], progress: Progress | None, probabilities: bool = False
    ) -> Iterator[tuple[Place, list[np.ndarray]]]:
        """Map some tiles. An estimate is made once, and held until its last neighbour is done."""
        level = nearest_level(self.image, self.shape)
        neighbours = cache(self._neighbours)
        statistics = cache(partial(self.method.statistics, self.image))
        sources = [(other, box) for plane, box in places for other in neighbours(plane)]
        uses = Counter(starmap(_key, sources))
        distinct = {_key(*source): source for source in sources}
        kept = self.kept

        def job(plane: PlaneIndex, box: Box) -> tuple[Any, ...]:
            key = self.method.measuring, plane, repr(box)
            tile = kept and kept.recall(key)
            pixels = tile or window_of(level[plane], self.shape, self.method.needs(box))
            return pixels, statistics(plane), box, kept and partial(kept.store, key)

        jobs = starmap(job, distinct.values())
        is_remote = is_lazy(level) and not kept
        work = partial(_estimate, self.method)
        made = run_jobs(work, jobs, len(uses), progress, remote=is_remote)
        decide = partial(_decide, self.method, self.legend, probabilities=probabilities)
        held = {}
        waiting = deque(places)
        with one_blas_thread():
            for estimate, key in zip(made, distinct, strict=True):
                held[key] = estimate
                while waiting:
                    plane, box = waiting[0]
                    keys = [_key(other, box) for other in neighbours(plane)]
                    if not held.keys() >= set(keys):
                        break
                    parts = [held[key] for key in keys]
                    yield waiting.popleft(), decide(parts, list(neighbours(plane).values()), box)
                    uses.subtract(keys)
                    held = {key: part for key, part in held.items() if uses[key]}

    def _blank(self, dtype: Any, path: Path | None) -> Any:
        shape = (*self.image.shape[:-2], *self.shape)
        side = self.method.tile_side
        if math.prod(shape) <= COMPRESSED_PIXELS:
            return np.zeros(shape, dtype)
        import zarr

        chunks = (*[1] * len(shape[:-2]), side, side)
        return zarr.create_array(path or {}, shape=shape, dtype=dtype, chunks=chunks, fill_value=0)


class _MeasuredTile(NamedTuple):
    arrays: Sequence[np.ndarray]
    #: None if every pixel was recorded.
    is_missing: np.ndarray | None


class KeptTiles:
    """One image's measured tiles, so that the next stroke need not wait for them."""

    def __init__(self) -> None:
        self._tiles: LRUCache[Hashable, _MeasuredTile] = LRUCache(
            _KEPT_BYTES, lambda tile: sum(array.nbytes for array in tile.arrays)
        )
        self._lock = Lock()

    def recall(self, key: Hashable) -> _MeasuredTile | None:
        """Return a tile, if it is still there."""
        with self._lock:
            return self._tiles.get(key)

    def store(self, key: Hashable, tile: _MeasuredTile) -> None:
        """Keep a tile, in the place of those that were used longest ago."""
        with self._lock, suppress(ValueError):  # it is larger than all the room
            self._tiles[key] = tile


def _key(plane: PlaneIndex, box: Box) -> tuple[int, ...]:
    return *plane, box[0].start, box[1].start


def _estimate(
    method: ByPixel | ByWindow,
    tile: Any,
    statistics: Any,
    box: Box,
    store: Callable[..., None] | None = None,
) -> tuple[np.ndarray, Any]:
    """Give a tile's probabilities and missing pixels, from its pixels or its `_MeasuredTile`."""
    if not isinstance(tile, _MeasuredTile):
        is_missing = None
        if (missing := missing_pixels(tile)).any():
            is_missing = missing.any(axis=0)[intersect(box, method.needs(box))[1]]
        tile = _MeasuredTile(method.measure(tile, statistics, box), is_missing)
        if store:
            store(tile)
    return method.shares(tile.arrays, box), tile.is_missing


def _decide(
    method: ByPixel | ByWindow,
    legend: Legend,
    estimates: list[Any],
    weights: list[float],
    box: Box,
    probabilities: bool = False,
) -> list[np.ndarray]:
    """Give a tile's labels, confidence and perhaps probabilities, from its planes' estimates."""
    (shares, is_missing), *others = estimates
    if others:
        shares = np.tensordot(np.array(weights, np.float32), [part for part, _ in estimates], 1)
        shares /= shares.sum(axis=0).clip(min=1e-12)
    winners, confidence = method.winners(shares, box)
    by_class = [method.winners(one[None], box)[1] for one in shares] if probabilities else []
    if is_missing is not None:
        for values in (winners, confidence, *by_class):
            values[is_missing] = 0
    values = np.array([0, *legend.names], legend.dtype)
    return [values.take(winners), confidence, *by_class]
