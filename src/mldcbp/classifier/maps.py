"""A class for every pixel, computed block by block."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mldcbp.classifier.head import Head
from mldcbp.core.image import Image, is_lazy
from mldcbp.core.parallel import Progress, one_blas_thread, run_jobs
from mldcbp.core.tiles import Tile
from mldcbp.features.code_histograms import CodeHistograms
from mldcbp.features.windows import WindowGrid


@dataclass(frozen=True, eq=False)
class Mapper:
    family: CodeHistograms
    head: Head
    #: The label value of each class. 0 is for pixels with no code anywhere near.
    values: np.ndarray
    grid: WindowGrid

    def tiles(
        self, image: Image, progress: Progress | None = None
    ) -> Iterator[tuple[tuple[Any, ...], np.ndarray, np.ndarray]]:
        """The index, the labels and the confidence of each tile, in reading order."""
        blocks = self.grid.blocks(self.family)
        places = [
            (*index, *self.grid.pixels(b.box)) for index in image.plane_indices() for b in blocks
        ]
        results = run_jobs(
            self._map_block, self._jobs(image), len(places), progress, remote=is_lazy(image.data)
        )
        with one_blas_thread():
            for (labels, confidence), place in zip(results, places, strict=True):
                yield place, labels, confidence

    def whole(
        self, image: Image, with_confidence: bool, progress: Progress | None = None
    ) -> tuple[Any, Any]:
        """The labels and perhaps the confidence of an image; lazy if the image is."""
        if is_lazy(image.data):
            return self._lazy(image)
        labels = np.empty(image.shape, self.values.dtype)
        confidence = np.empty(image.shape, np.float32) if with_confidence else None
        for place, some_labels, some_confidence in self.tiles(image, progress):
            labels[place] = some_labels
            if confidence is not None:
                confidence[place] = some_confidence
        return labels, confidence

    def _jobs(self, image: Image) -> Iterator[tuple[Any, Any, Tile]]:
        blocks = self.grid.blocks(self.family)
        for index in image.plane_indices():
            plane = image.data[index]
            statistics = self.family.plane_statistics(plane)
            for block in blocks:
                yield (
                    plane[:, *self.grid.needs(self.family, block.window).window],
                    statistics,
                    block,
                )

    def _map_block(
        self, pixels: np.ndarray, statistics: Any, block: Tile
    ) -> tuple[np.ndarray, np.ndarray]:
        pooled = self.grid.pooled(self.family, pixels, statistics, block.window)
        counts = pooled.reshape(-1, self.family.width)
        shares = self.head.predict([counts]).probabilities
        spread = self.grid.spread(shares.T.reshape(-1, *pooled.shape[:2]).astype(np.float32), block)
        confidence, labels = (
            np.zeros(spread.shape[1:], np.float32),
            np.zeros(spread.shape[1:], self.values.dtype),
        )
        for value, share in zip(self.values, spread, strict=True):
            np.copyto(labels, value, where=share > confidence)
            np.maximum(confidence, share, out=confidence)
        return labels, confidence

    def _lazy(self, image: Image) -> tuple[Any, Any]:
        import dask.array

        map_block = dask.delayed(self._map_block, nout=2, pure=False)
        across = sum(block.box[0].start == 0 for block in self.grid.blocks(self.family))
        layers: tuple[list[Any], list[Any]] = [], []
        for pixels, statistics, block in self._jobs(image):
            shape = [span.stop - span.start for span in self.grid.pixels(block.box)]
            results = map_block(
                pixels, *(dask.delayed(a, traverse=False) for a in (statistics, block))
            )
            for layer, result, dtype in zip(
                layers, results, (self.values.dtype, np.float32), strict=True
            ):
                layer.append(dask.array.from_delayed(result, shape, dtype))
        labels, confidence = (
            dask.array.block(
                [layer[at : at + across] for at in range(0, len(layer), across)]
            ).reshape(image.shape)
            for layer in layers
        )
        return labels, confidence
