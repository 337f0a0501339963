"""The regions of a plane, from a label image or from outlines, and their counts."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.core.image import Image, PlaneIndex, as_image, check_size, is_lazy, overlay
from mldcbp.core.outlines import Box, Outline
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.runs import census, combine, relabel
from mldcbp.core.tiles import Tile, cut
from mldcbp.descriptors import Descriptor, get_descriptor
from mldcbp.features.recipe import CodeCounts, Recipe, image_counts

#: Rows of a region table, and the counts of each.
Batch = tuple[np.ndarray, np.ndarray]


class Regions(ABC):
    """`table` has a row per region: label, area, centroid and bounding box, in pixels."""

    table: pd.DataFrame

    @property
    def nbytes(self) -> int:
        return 8 * int(self.table.size)

    @abstractmethod
    def counts(
        self,
        recipe: Recipe,
        plane: Image,
        rows: Sequence[int] | None = None,
        progress: Progress | None = None,
    ) -> Iterator[Batch]:
        """The finished counts of all or some regions, in batches that may omit empty ones."""

    @abstractmethod
    def mask(self, row: int, box: Box) -> Any:
        """Which pixels of `box` belong to a region; None if all do."""

    def box(self, row: int) -> Box:
        top, left, bottom, right = (
            int(self.table[side].iat[row]) for side in ("top", "left", "bottom", "right")
        )
        return slice(top, bottom), slice(left, right)

    def all_counts(
        self,
        recipe: Recipe,
        plane: Image,
        rows: Sequence[int] | None = None,
        progress: Progress | None = None,
    ) -> np.ndarray:
        """The counts of all regions, or of some in ascending order, as one table."""
        wanted = np.arange(len(self.table)) if rows is None else np.asarray(rows)
        whole = np.int32 if (self.table["area"] < 2**31).all() else np.int64
        dtype = recipe.finish(np.zeros((0, recipe.width), whole)).dtype
        counts = np.zeros((len(wanted), recipe.width), dtype)
        for done, batch in self.counts(recipe, plane, rows, progress):
            counts[np.searchsorted(wanted, done)] = batch
        return counts


class LabelRegions(Regions):
    """The objects of a label image, counted in one pass however many there are."""

    def __init__(self, labels: Any, progress: Progress | None = None) -> None:
        self.labels = labels
        boxes = [tile.box for tile in cut(labels.shape, 0)]
        jobs = ((labels[box], box) for box in boxes)
        parts = list(run_jobs(census, jobs, len(boxes), progress, remote=is_lazy(labels)))
        self.table = combine(parts)
        ids = self.table["label"].to_numpy()
        self._rows_by_tile = [np.searchsorted(ids, part["label"]) for part in parts]

    @property
    def nbytes(self) -> int:
        return super().nbytes + (0 if is_lazy(self.labels) else int(self.labels.nbytes))

    def mask(self, row: int, box: Box) -> Any:
        return self.labels[box] == self.table["label"].iat[row]

    def counts(
        self,
        recipe: Recipe,
        plane: Image,
        rows: Sequence[int] | None = None,
        progress: Progress | None = None,
    ) -> Iterator[Batch]:
        ids, wanted = self.table["label"].to_numpy(), np.full(len(self.table), rows is None)
        wanted[[] if rows is None else list(rows)] = True
        tiles = cut(self.labels.shape, recipe.margin)
        work = [
            (tile, present[wanted[present]])
            for tile, present in zip(tiles, self._rows_by_tile, strict=True)
            if wanted[present].any()
        ]
        # Tiny objects come by the hundred thousand in a tile; take them a share at a time.
        share = max(1, 2**24 // recipe.width)
        work = [
            (tile, some[at : at + share])
            for tile, some in work
            for at in range(0, len(some), share)
        ]
        tiles_left = np.zeros(len(ids), int)
        for _, present in work:
            tiles_left[present] += 1
        survey = recipe.survey(plane.data)
        jobs = (
            (
                recipe,
                plane.data[:, *tile.window],
                survey,
                tile.core,
                self.labels[tile.window],
                ids[present],
            )
            for tile, present in work
        )
        tables = run_jobs(_tally_labels, jobs, len(work), progress, remote=is_lazy(plane.data))
        is_split = tiles_left > 1
        sums: dict[int, Any] = {}
        for table, (_, present) in zip(tables, work, strict=True):
            tiles_left[present] -= 1
            split = is_split[present]
            for row, piece in zip(present[split].tolist(), table[split], strict=True):
                sums[row] = sums.get(row, np.int64(0)) + piece  # a tile's counts are narrower
            yield present[~split], recipe.finish(table[~split] if split.any() else table)
            if len(joined := present[split & (tiles_left[present] == 0)]):
                yield joined, recipe.finish(np.array([sums.pop(row) for row in joined]))


class OutlineRegions(Regions):
    """Drawn regions, which may overlap. A region's label is its place in the list, from 1."""

    def __init__(self, outlines: dict[int, Outline], shape: Sequence[int]) -> None:
        self.outlines, self._shape = list(outlines.values()), shape
        parts = [
            census(outline.mask(tile.box), tile.box, label)
            for label, outline in outlines.items()
            for tile in self._tiles(outline, 0)
        ]
        found = combine(parts).set_index("label").reindex(list(outlines)).reset_index()
        whole = dict.fromkeys(["area", "top", "left", "bottom", "right"], 0)
        self.table = found.fillna(whole).astype(dict.fromkeys(["label", *whole], int))

    def mask(self, row: int, box: Box) -> Any:
        return self.outlines[row].mask(box)

    def counts(
        self,
        recipe: Recipe,
        plane: Image,
        rows: Sequence[int] | None = None,
        progress: Progress | None = None,
    ) -> Iterator[Batch]:
        work = [
            (row, tiles)
            for row in (range(len(self.outlines)) if rows is None else rows)
            if (tiles := self._tiles(self.outlines[row], recipe.margin))
        ]
        survey, total = recipe.survey(plane.data), sum(len(tiles) for _, tiles in work)
        jobs = (
            (recipe, plane.data[:, *tile.window], survey, tile, self.outlines[row])
            for row, tiles in work
            for tile in tiles
        )
        parts = run_jobs(_tally_outline, jobs, total, progress, remote=is_lazy(plane.data))
        for start in range(0, len(work), 256):
            batch = work[start : start + 256]
            counts = np.array([np.sum([next(parts) for _ in tiles], axis=0) for _, tiles in batch])
            yield np.array([row for row, _ in batch]), recipe.finish(counts)
        next(parts, None)  # lets the jobs report their end

    def _tiles(self, outline: Outline, margin: int) -> list[Tile]:
        box = outline.box(self._shape)
        return cut(self._shape, margin, within=box) if box else []


class WholePlane(Regions):
    """A plane as its one region, counted as a whole image is."""

    def __init__(self, shape: Sequence[int]) -> None:
        height, width = shape
        centre = {"centroid_row": (height - 1) / 2, "centroid_column": (width - 1) / 2}
        extent = {"top": 0, "left": 0, "bottom": height, "right": width}
        self.table = pd.DataFrame([{"label": 1, "area": height * width, **centre, **extent}])

    def mask(self, row: int, box: Box) -> Any:
        return None

    def counts(
        self,
        recipe: Recipe,
        plane: Image,
        rows: Sequence[int] | None = None,
        progress: Progress | None = None,
    ) -> Iterator[Batch]:
        yield np.zeros(1, int), image_counts(recipe, plane, progress)[None]


def regions_on(
    image: Image, regions: Any, index: PlaneIndex, progress: Progress | None = None
) -> Regions:
    """The regions that lie on one plane, given a label image or a list of outlines."""
    if not is_outlines(regions):
        return LabelRegions(overlay(regions, image, "labels")[index], progress)
    for outline in regions:
        stack = image.shape[:-2]
        inside = len(outline.plane) == len(stack) and all(
            0 <= i < n for i, n in zip(outline.plane, stack, strict=True)
        )
        if outline.plane and not inside:
            raise ValueError(
                f"The region {outline.name!r} lies on plane {outline.plane}, which an image of "
                f"shape {image.shape} does not have."
            )
    here = {n: outline for n, outline in enumerate(regions, 1) if outline.lies_on(index)}
    return OutlineRegions(here, image.shape[-2:])


def is_outlines(regions: Any) -> bool:
    return isinstance(regions, list | tuple) and all(isinstance(r, Outline) for r in regions)


def region_histograms(
    image: Any,
    labels: Any,
    *,
    channel_axis: int | None = None,
    descriptor: str | Descriptor = "MLD-CBP",
    progress: Progress | None = None,
) -> pd.DataFrame:
    """The histogram of the codes whose centres lie in each region.

    `labels` is a label image, where 0 is background, or a list of `Outline`s. The result has a
    row for each label, summed over a stack's planes; a region with no codes has a row of zeros.
    """
    picture = as_image(image, channel_axis=channel_axis)
    recipe = CodeCounts(descriptor=get_descriptor(descriptor))
    check_size(picture, recipe.reach)
    frames = []
    for index in picture.plane_indices():
        regions = regions_on(picture, labels, index)
        counts = regions.all_counts(recipe, picture.plane(index), progress=progress)
        frames.append(pd.DataFrame(counts, index=pd.Index(regions.table["label"]), copy=False))
    return frames[0] if len(frames) == 1 else pd.concat(frames).groupby("label").sum()


def _tally_labels(
    recipe: Recipe, window: np.ndarray, survey: Any, core: Box, labels: np.ndarray, ids: np.ndarray
) -> np.ndarray:
    owners = relabel(labels, ids, np.arange(len(ids), dtype=np.int32), otherwise=-1)
    return recipe.tally(window, survey, core, owners[core].copy(), len(ids), owners)


def _tally_outline(
    recipe: Recipe, window: np.ndarray, survey: Any, tile: Tile, outline: Outline
) -> np.ndarray:
    owners = outline.mask(tile.window).astype(np.int32) - 1
    return recipe.tally(
        window, survey, tile.core, np.ascontiguousarray(owners[tile.core]), 1, owners
    )[0]
