"""Labelling a large image, a stack or one class of a map, tile by tile."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby, product
from math import ceil, prod
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np
from scipy import ndimage as ndi

from mldcbp.core.image import as_array
from mldcbp.core.labels import empty_labels
from mldcbp.core.messages import Option, Refusal
from mldcbp.core.outlines import Box
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.regions import Regions
from mldcbp.core.tiles import Tile, cut
from mldcbp.segmentation.foreground import Size
from mldcbp.segmentation.splitting import split

MIN_DIAMETER, MAX_DIAMETER = 4, 500
#: About four slides at 40×.
MAX_PIXELS = 100_000_000_000

#: An index of the leading axes, with a slice for an axis that objects span.
Planes = tuple[int | slice, ...]


def label_in_tiles(
    label: Callable[..., np.ndarray],
    data: Any,
    shape: tuple[int, ...],
    *,
    side: int,
    margin: int,
    depth_axis: int | None = None,
    survey: Callable[[Planes], object] | None = None,
    within: Regions | None = None,
    progress: Progress | None = None,
) -> Any:
    """Join what `label` finds in each window of `data`, with one number for each object.

    A window is one plane, or all along `depth_axis`. With `within`, only the objects that lie
    mostly in those regions are kept. The result is as that of `empty_labels`. Where planes take
    several tiles, `label` is also given their `survey`.
    """
    check_pixels(shape)
    # Tiles of equal size, since a sliver would have too few pixels for a threshold.
    height, width = (ceil(length / ceil(length / side)) for length in shape[-2:])
    tiles = cut(shape[-2:], margin, size=(height, width))
    indices: list[Any] = [
        [slice(None)] if n == depth_axis else range(k) for n, k in enumerate(shape[:-2])
    ]
    places = [
        (planes, tile)
        for planes in product(*indices)
        for tile in tiles
        if within is None or _reaches(within, planes, tile.box)
    ]

    def jobs() -> Iterator[tuple[Any, ...]]:
        for planes, of_planes in groupby(places, itemgetter(0)):
            surveyed = [survey(planes)] if survey and len(tiles) > 1 else []
            yield from ((data[*planes, ..., *tile.window], *surveyed) for _, tile in of_planes)

    labels = empty_labels(shape)
    count = 0
    results = run_jobs(label, jobs(), len(places), progress)
    for found, (planes, tile) in zip(results, places, strict=True):
        if found.any():
            window = labels[*planes, *tile.window]
            inside = None if within is None else _inside(within, planes, tile.window)
            count += _paste(found, window, tile, count, inside)
            labels[*planes, *tile.window] = window
    return labels


def check_pixels(shape: tuple[int, ...], most: int = MAX_PIXELS) -> None:
    if prod(shape) > most:
        raise Refusal(
            f"Objects can be found in up to {most:,} pixels at a time, and this image has "
            f"{prod(shape):,}. Crop it, take fewer planes, or bring a segmentation."
        )


def check_diameter(diameter: float) -> None:
    if not (isinstance(diameter, Real) and MIN_DIAMETER <= diameter <= MAX_DIAMETER):
        given = f"{diameter:g}" if isinstance(diameter, Real) else repr(diameter)
        wanted = f" must be from {MIN_DIAMETER} to {MAX_DIAMETER} pixels, not {given}."
        raise Refusal("The objects' ", Option("diameter"), wanted)


def _each_plane(planes: Planes, shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    return product(
        *(range(shape[n]) if isinstance(at, slice) else [at] for n, at in enumerate(planes))
    )


def _reaches(regions: Regions, planes: Planes, box: Box) -> bool:
    return any(
        len(regions.sections(plane).near(box)) for plane in _each_plane(planes, regions.shape)
    )


def _inside(regions: Regions, planes: Planes, box: Box) -> np.ndarray:
    indices = _each_plane(planes, regions.shape)
    return np.array([regions.sections(index).covered(box) for index in indices])


def _paste(
    tile_labels: np.ndarray, window: np.ndarray, tile: Tile, count: int, inside: np.ndarray | None
) -> int:
    """Add the objects that reach the tile and that no earlier tile has. Returns how many."""
    is_object = tile_labels > 0
    labels = tile_labels[is_object]
    areas = np.bincount(labels)

    def overlaps(mask: np.ndarray) -> np.ndarray:
        return np.bincount(labels[mask.reshape(tile_labels.shape)[is_object]], minlength=len(areas))

    in_core = np.zeros(tile_labels.shape, bool)
    in_core[..., *tile.core] = True
    is_new = (overlaps(in_core) > 0) & (2 * overlaps(window > 0) < areas)
    if inside is not None:
        is_new &= 2 * overlaps(inside) >= areas
    numbers = (count + is_new.cumsum()) * is_new
    taken = window[is_object]
    window[is_object] = np.where(taken, taken, numbers[labels])
    return int(is_new.sum())


#: Sections in neighbouring planes are one object from this intersection over union.
LEAST_OVERLAP = 0.25


def join_sections(labels: Any, axis: int) -> None:
    """Renumber in place labels that no two planes share, so that each object has one number."""
    others = [length for number, length in enumerate(labels.shape[:-2]) if number != axis]
    count = 0
    for index in np.ndindex(*others):
        above = np.zeros(labels.shape[-2:], labels.dtype)
        for depth in range(labels.shape[axis]):
            place = *index[:axis], depth, *index[axis:]
            plane = labels[place]
            sections = np.asarray(np.union1d(plane, 0).searchsorted(plane))
            numbers = _matches_above(sections, above)
            new = np.flatnonzero(numbers == 0)[1:]
            numbers[new] = count + 1 + np.arange(len(new))
            count += len(new)
            labels[place] = above = numbers[sections]


def _matches_above(sections: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Find the object above that each section continues, or 0. Each is continued once."""
    areas = np.bincount(sections.ravel())
    areas_above = np.bincount(above.ravel())
    both = (sections > 0) & (above > 0)
    pairs, shared = np.unique(sections[both] * len(areas_above) + above[both], return_counts=True)
    here, other = np.divmod(pairs, len(areas_above))
    overlaps = shared / (areas[here] + areas_above[other] - shared)
    numbers = np.zeros(len(areas), above.dtype)
    used = set()
    for pair in np.argsort(-overlaps)[: np.count_nonzero(overlaps >= LEAST_OVERLAP)]:
        if not numbers[here[pair]] and other[pair] not in used:
            numbers[here[pair]] = other[pair]
            used.add(other[pair])
    return numbers


#: The labels are held in memory, at four bytes a pixel.
_MOST_MAP_PIXELS = 500_000_000
#: What is narrower than this share of the diameter is a speck.
SMALLEST = 0.45
_TILE_SIDE = 2048


def objects_from_map(
    class_map: Any, value: int, *, diameter: float | None = None, progress: Progress | None = None
) -> np.ndarray:
    """Make an object of each patch of one class.

    Parameters
    ----------
    class_map : (..., rows, columns) array of int
        A class for every pixel. Each plane of a stack is taken by itself.
    value : int
        The number of the class in the map.
    diameter : float, optional
        That of a typical object, in pixels. With it, objects that touch are parted at their
        necks and specks are dropped. Without it, every connected patch is one object.
    progress : callable, optional
        Called with (done, total). It may raise to stop the work.

    Returns
    -------
    labels : (..., rows, columns) array of int32
        0 outside the class, and a number of its own for each object.

    Examples
    --------
    >>> objects_from_map([[2, 1, 2], [2, 1, 1]], 2).tolist()
    [[1, 0, 2], [1, 0, 0]]
    """
    classes = as_array(class_map)
    check_pixels(classes.shape, _MOST_MAP_PIXELS)
    if diameter is not None:
        check_diameter(diameter)
        label = partial(_split_class, value=value, diameter=diameter)
        margin = int(3 * diameter)
        labels = label_in_tiles(
            label, classes, classes.shape, side=_TILE_SIDE, margin=margin, progress=progress
        )
        return np.asarray(labels)
    labels = np.zeros(classes.shape, np.int32)
    count = 0
    planes = list(np.ndindex(*classes.shape[:-2]))
    for done, plane in enumerate(planes, 1):
        mask = np.asarray(classes[plane] == value)
        patches = ndi.label(mask, output=labels[plane])
        np.add(labels[plane], count, out=labels[plane], where=mask)
        count += patches
        if progress:
            progress(done, len(planes))
    return labels


def _split_class(classes: np.ndarray, value: int, diameter: float) -> np.ndarray:
    mask = classes[None] == value
    size = Size(diameter)
    pieces = split(mask, mask.astype(np.float32), size)
    is_kept = pieces.counts >= SMALLEST**2 * size.area
    return np.where(is_kept[pieces.labels[0]], pieces.labels[0], 0)
