"""A finished map, and the table of its areas."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mldcbp.core.columns import Columns, join, named
from mldcbp.core.image import Image, PlaneIndex
from mldcbp.core.jit import kernel
from mldcbp.core.labels import relabel
from mldcbp.core.messages import Option, Refusal
from mldcbp.core.outlines import Box, is_ignored
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.regions import Regions, plane_name
from mldcbp.core.resampling import resample_labels, source_places
from mldcbp.core.tiles import cut

_SKETCH_SIDE = 160


class Legend(NamedTuple):
    """What the values of a map stand for. 0 is no class."""

    #: In the order of the model's classes.
    names: dict[int, Any]
    #: As #rrggbb.
    colours: dict[int, str]
    #: The values that are left out of shares.
    background: frozenset[int] = frozenset()

    @property
    def dtype(self) -> np.dtype:
        return np.min_scalar_type(max(self.names))


def area_columns(*, by_region: bool) -> list[str]:
    """List the columns of `ClassMap.areas`."""
    place = ["plane", *(["region", "region_name"] if by_region else [])]
    amounts = ["pixels", "share", "area_um2"]
    added = ["condition", "frame", "volume", "volume_um3"]
    return ["file", "group", *place, "class", *amounts, *added, "note"]


def with_shares(rows: Columns, classes: int, background: Collection[Any]) -> Columns:
    """Set each class's share of its plane and region. These have a row for each of `classes`."""
    is_background = np.array([name in background for name in rows["class"]], bool)
    pixels = np.where(is_background, np.nan, rows["pixels"]).reshape(-1, classes)
    with np.errstate(invalid="ignore"):
        return rows | {"share": (pixels / np.nansum(pixels, axis=1, keepdims=True)).ravel()}


def without_overlaps(areas: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows of `ClassMap.areas`, for one image or many, that may be added up."""
    if "region" not in areas:
        return areas
    is_all = pd.to_numeric(areas["region"], errors="coerce").eq(0).fillna(False).astype(bool)
    return areas[is_all | ~areas["file"].isin(areas["file"][is_all])]


class Sketch(NamedTuple):
    """A map at a grid of points: enough to look it over, and to draw random points from."""

    #: (..., rows, columns) a place among the model's classes, from 1, or 0 for no class.
    classes: np.ndarray
    #: The image's own row and column that each of those lies in.
    rows: np.ndarray
    columns: np.ndarray
    #: As in `ClassMap`.
    mean_confidence: np.ndarray


@dataclass(frozen=True, eq=False)
class ClassMap:
    """The class of every pixel. `io.maps.write_map` saves one."""

    #: (..., rows, columns) in working pixels: numpy, or compressed zarr if the map is huge.
    labels: Any
    #: Likewise, from 0 to 1, if it was asked for.
    confidence: Any
    image: Image
    legend: Legend
    #: Those that it is confined to, in working pixels.
    regions: Regions | None = None
    note: str = ""
    #: Like the confidence, for each class of the legend.
    probabilities: Sequence[Any] = ()
    #: For each plane, over what is not background.
    mean_confidence: Any = np.nan

    def on_image_grid(self, array: Any) -> Any:
        """Enlarge the labels or the confidence to the image's shape; lazily if that is huge."""
        return resample_labels(array, (self.image.shape[-2], self.image.shape[-1]))

    def sketch(self) -> Sketch:
        """Sample every plane."""
        shape = self.labels.shape[-2:]
        step = math.ceil(max(shape) / _SKETCH_SIDE)
        spans = [slice(min(step, side) // 2, side, step) for side in shape]
        rows, columns = (
            ((np.r_[span] + 0.5) * full / side).astype(int)
            for span, full, side in zip(spans, self.image.shape[-2:], shape, strict=True)
        )
        values = np.array([0, *self.legend.names])
        order = np.argsort(values).astype(np.uint8)
        classes = order[np.searchsorted(values, self.labels[..., *spans], sorter=order.astype(int))]
        return Sketch(classes, rows, columns, self.mean_confidence)

    def areas(self, name: str = "", group: str = "") -> pd.DataFrame:
        """Make a row for each plane, region and class, in the image's own pixels and in µm².

        A class's share is of the classified pixels that are not background. Where regions
        overlap, their areas do not add up, so region 0 stands for all of them together. A plane
        of a z-stack also has its part of the volume, in voxels and in µm³.
        """
        columns = area_columns(by_region=self.regions is not None)
        return join([named(self.area_rows(), name, group)], columns)

    def area_rows(self) -> Columns:
        """Make the rows of `areas`, for a table of many images."""
        names, axes = self.legend.names, self.image.axes
        keys = [(*key, value) for key in self._counts for value in names]
        planes, regions, values = zip(*keys, strict=True)
        pixels = np.concatenate(list(self._counts.values()))
        rows = {
            "plane": np.fromiter(map(plane_name, planes), object if axes[3:] else int),
            "class": np.array([names[value] for value in values], object),
            "pixels": pixels,
            "area_um2": pixels * self.image.pixel_area,
            "note": np.full(len(keys), self.note, object),
        }
        if "Z" in axes and self.image.shape[axes.index("Z")] > 1:
            rows["volume"] = pixels
            rows["volume_um3"] = rows["area_um2"] * (self.image.z_spacing or np.nan)
        if "T" in axes:
            rows["frame"] = np.array([plane[axes.index("T")] for plane in planes])
        if self.regions:
            rows["region"] = np.array(regions)
        if self.regions and self.regions.are_drawn:
            titles = ["all", *(outline.name for outline in self.regions.source)]
            rows["region_name"] = np.array(titles, object)[rows["region"]]
        return with_shares(rows, len(names), {names[value] for value in self.legend.background})

    @cached_property
    def _counts(self) -> dict[tuple[PlaneIndex, int], np.ndarray]:
        """Count the pixels of each class, in the legend's order, by plane and region."""
        values = np.array(sorted({0, *self.legend.names}), self.labels.dtype)
        # How many of the image's own rows and columns each working row and column stands for.
        down, across = (
            np.bincount(source_places(working, full, slice(0, full)), minlength=working)
            for working, full in zip(self.labels.shape[-2:], self.image.shape[-2:], strict=True)
        )
        places = np.searchsorted(values, list(self.legend.names))
        by_region = {}
        for plane in self.image.plane_indices():
            ids = self.regions.sections(plane).extents["label"] if self.regions else np.ones(1, int)
            counts = np.zeros((len(ids), len(values)), np.int64)
            for box, owners in self._owners(plane):
                labels = np.ascontiguousarray(self.labels[*plane, *box])
                _count(labels, values, owners, down[box[0]], across[box[1]], counts)
            for region, row in zip(ids.tolist(), counts[:, places], strict=True):
                by_region[plane, region] = row
        if self.regions and self.regions.are_drawn:
            together = replace(self, regions=None)._counts
            if sum(map(sum, by_region.values())) > sum(map(sum, together.values())):  # they overlap
                by_region |= {(plane, 0): counts for (plane, _), counts in together.items()}
        return by_region

    def _owners(self, plane: PlaneIndex) -> Iterator[tuple[Box, np.ndarray]]:
        """Yield boxes with the row of each pixel's region, or -1.

        Overlapping regions take turns.
        """
        if self.regions is None:
            for box in (tile.box for tile in cut(self.labels.shape[-2:], 0)):
                yield box, np.zeros([span.stop - span.start for span in box], np.int32)
            return
        sections = self.regions.sections(plane)
        for box, rows in sections.tiles(np.flatnonzero(sections.extents["area"])):
            raster = np.asarray(sections.raster(box, rows))
            ids = sections.extents["label"][rows]
            yield box, relabel(raster, ids, rows.astype(np.int32), -1)


@kernel
def _count(
    labels: np.ndarray,
    values: np.ndarray,
    owners: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add up the areas by region and by the place of the label among `values`, run by run."""
    height, width = labels.shape
    for row in range(height):
        length = 0
        for at in range(width):
            length += across[at]
            label = labels[row, at]
            owner = owners[row, at]
            if at + 1 == width or labels[row, at + 1] != label or owners[row, at + 1] != owner:
                if owner >= 0:
                    out[owner, np.searchsorted(values, label)] += down[row] * length
                length = 0


class _Pieces(NamedTuple):
    """The connected patches of one tile, numbered from 0."""

    values: np.ndarray
    areas: np.ndarray
    #: (n, 3): two patches that touch, and the length of their border.
    borders: np.ndarray
    #: The patches along the top, the left, the bottom and the right.
    rims: list[np.ndarray]


def remove_islands(
    labels: Any, confidence: Any, least: float, boxes: list[Box], progress: Progress | None = None
) -> None:
    """Give each patch under `least` pixels the class that it shares most of its border with.

    Both arrays change in place: the confidence becomes 0 where the class does. `boxes` cover a
    plane in reading order. Pixels without a class neither take one nor give theirs.
    """
    planes = list(np.ndindex(labels.shape[:-2]))
    for number, plane in enumerate(planes):

        def step(done: int, first: int = 2 * number * len(boxes)) -> None:
            if progress:
                progress(first + done, 2 * len(planes) * len(boxes))

        jobs = ((labels[*plane, *box],) for box in boxes)
        tiles = list(run_jobs(_pieces, jobs, len(boxes), lambda done, _: step(done)))
        across = sum(box[0].start == 0 for box in boxes)
        changes = zip(boxes, tiles, _new_values(tiles, across, least), strict=True)
        for done, (box, tile, values) in enumerate(changes, len(boxes) + 1):
            if (changed := values != tile.values).any():
                patches = _numbered(labels[*plane, *box])
                labels[*plane, *box] = values[patches]
                if confidence is not None:
                    confidence[*plane, *box] = confidence[*plane, *box] * ~changed[patches]
            step(done)


def _numbered(labels: np.ndarray) -> np.ndarray:
    from skimage.measure import label

    return np.asarray(label(labels.astype(np.int64), background=-1, connectivity=1) - 1)


def _pieces(labels: np.ndarray) -> _Pieces:
    patches = _numbered(labels)
    areas = np.bincount(patches.ravel())
    values = np.zeros(len(areas), labels.dtype)
    values[patches] = labels
    borders = [_borders(patches[1:], patches[:-1]), _borders(patches[:, 1:], patches[:, :-1])]
    rims = [rim.copy() for rim in (patches[0], patches[:, 0], patches[-1], patches[:, -1])]
    return _Pieces(values, areas, np.vstack(borders), rims)


def _borders(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    differ = one != other
    keys, lengths = np.unique(
        one[differ].astype(np.int64) << 32 | other[differ], return_counts=True
    )
    return np.column_stack([keys >> 32, keys & 0xFFFFFFFF, lengths])


def _new_values(tiles: list[_Pieces], across: int, least: float) -> list[np.ndarray]:
    """Decide the value that each piece of each tile is to have."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    firsts = np.cumsum([0, *(len(tile.areas) for tile in tiles)])
    parts = [tile.borders + np.array([firsts[n], firsts[n], 0]) for n, tile in enumerate(tiles)]
    for n, tile in enumerate(tiles):
        for side, before, exists in ((0, n - across, n >= across), (1, n - 1, n % across)):
            if exists:
                facing = tiles[before].rims[side + 2] + firsts[before]
                parts.append(_borders(tile.rims[side] + firsts[n], facing))
    one, other, lengths = np.vstack(parts).T
    old = np.concatenate([tile.values for tile in tiles])
    same = old[one] == old[other]
    seams = coo_array((lengths[same], (one[same], other[same])), shape=(len(old), len(old)))
    count, patches = connected_components(seams, directed=False)

    values = np.zeros(count, old.dtype)
    values[patches] = old
    areas = np.bincount(patches, np.concatenate([tile.areas for tile in tiles]))
    settled = (areas >= least) & (values != 0)
    patch_ids = patches[np.r_[one, other]]
    beside = patches[np.r_[other, one]]
    lengths = np.tile(lengths, 2)
    # From the large patches inwards, so that an island within an island goes too.
    while (ready := ~settled[patch_ids] & (values[patch_ids] != 0) & settled[beside]).any():
        offers = pd.Series(lengths[ready]).groupby([patch_ids[ready], values[beside[ready]]]).sum()
        best = offers.sort_values(kind="stable").index.to_frame().drop_duplicates(0, keep="last")
        values[best[0]] = best[1]
        settled[best[0]] = True
        waiting = ~settled[patch_ids]
        patch_ids = patch_ids[waiting]
        beside = beside[waiting]
        lengths = lengths[waiting]
    return np.split(values[patches], firsts[1:-1])


def background_classes(classes: np.ndarray, wanted: Any = ()) -> list[Any]:
    """List the classes that are asked for as background, and those whose names end in a star."""
    return list(
        dict.fromkeys([*find_classes(classes, wanted), *filter(is_ignored, classes.tolist())])
    )


def find_classes(classes: np.ndarray, wanted: Any) -> list[Any]:
    """Find the classes with some names, or with one. A number may be given as text."""
    by_name = {str(name): name for name in classes.tolist()}
    names = [str(name) for name in np.atleast_1d(np.array(wanted, object))]
    if unknown := [name for name in names if name not in by_name]:
        cause = f" names {', '.join(unknown)}, but the classes are {', '.join(by_name)}."
        raise Refusal(Option("background"), cause, " Choose from those.")
    return [by_name[name] for name in names]
