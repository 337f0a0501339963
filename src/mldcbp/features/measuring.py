"""The one way in which regions are measured, whatever the families and however large the image."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import compress
from typing import Any

import numpy as np

from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import Image, check_size, is_lazy, missing_pixels
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import Box
from mldcbp.core.parallel import Progress, free_threads, run_jobs
from mldcbp.core.regions import SIDES, Frame, Sections, WholePlane
from mldcbp.core.tiles import TILE_SIDE, Tile, tile_at
from mldcbp.features import cytoplasm
from mldcbp.features.family import FeatureFamily, Patch
from mldcbp.features.geometry import Geometry

#: For each family, a row per region.
Features = list[np.ndarray]
#: Some labels, and their features.
Measured = tuple[np.ndarray, Features]
_NUMBERS_PER_JOB, _REGIONS_PER_JOB, _LEAST_BAND = 2**24, 4096, 200
#: So that progress is seen, and Cancel is heard, about once a second.
_SLOW_REGIONS_PER_JOB = 32


def measure_regions(
    families: Sequence[FeatureFamily],
    annotated: AnnotatedImage,
    frame: Frame,
    labels: np.ndarray | None = None,
    progress: Progress | None = None,
) -> Iterator[Measured]:
    """Measure the objects of a frame, or those with the given labels, a few at a time.

    Objects without an area are left out.
    """
    image, regions = annotated.image, annotated.regions
    usable = [
        (regions.source is not None or _describes_areas(family))
        and not ((family.needs_surroundings or family.cytoplasm) and annotated.isolated)
        for family in families
    ]
    used = list(compress(families, usable))
    margin = max((family.full_margin for family in used), default=0)
    most = int(np.clip(_NUMBERS_PER_JOB // sum(f.width for f in families), 1, _REGIONS_PER_JOB))
    most = _SLOW_REGIONS_PER_JOB if any(family.is_slow for family in used) else most
    work = []
    for index in frame:
        sections = regions.sections(index, progress)
        work += [(index, sections, *piece) for piece in _pieces(sections, labels, most)]
    pieces = [(s.extents["label"][rows], s.extents["area"][rows]) for _, s, _, rows, _ in work]
    if not pieces:
        return
    every, appearances = np.unique(np.concatenate([ids for ids, _ in pieces]), return_counts=True)
    is_split = appearances > 1

    def jobs() -> Iterator[tuple[Any, ...]]:
        statistics = {i: {f: f.plane_statistics(image.data[i]) for f in used} for i in frame}
        for index, sections, box, rows, whole in work:
            tile = tile_at(box, sections.shape, margin)
            asked = [
                ok and (whole or _describes_areas(f))
                for f, ok in zip(families, usable, strict=True)
            ]
            pixels = image.data[*index, :, *tile.window]
            under = sections.raster(tile.window, rows)
            nuclei = sections.nuclei(tile.window) if whole else None
            ids = sections.extents["label"][rows]
            is_complete = not is_split[np.searchsorted(every, ids)].any()
            yield is_complete, families, asked, pixels, under, nuclei, ids, tile, statistics[index]

    results = run_jobs(_measure_piece, jobs(), len(work), progress, remote=is_lazy(image.data))
    yield from _joined(families, pieces, every, appearances, results)


def _measure_piece(is_complete: bool, families: Sequence[FeatureFamily], *tile: Any) -> Features:
    """Measure a piece, and finish its rows unless some objects go on in another piece."""
    features = measure_tile(families, *tile)
    return _finished(families, features) if is_complete else features


def _finished(families: Sequence[FeatureFamily], features: Features) -> Features:
    by_family = zip(families, features, strict=True)
    return [family.shorten(family.finish(values)) for family, values in by_family]


def measure_image(
    families: Sequence[FeatureFamily], image: Image, progress: Progress | None = None
) -> Features:
    """Measure one row for a whole image, over all its planes."""
    check_size(image, max(family.reach for family in families))
    annotated = AnnotatedImage.of(image)
    (frame,) = annotated.regions.frames()
    ((_, features),) = measure_regions(families, annotated, frame, progress=progress)
    if not any(values.any() for values in features):
        raise Refusal(
            "It has no texture to measure: every window of the image holds a missing pixel, or "
            "the model was trained without texture."
        )
    return features


def collect(
    families: Sequence[FeatureFamily], labels: np.ndarray, measured: Iterable[Measured]
) -> Features:
    """Gather a row for each of the sorted labels. Those that were not measured say nothing."""
    features = [np.zeros((len(labels), family.row_width), np.int8) for family in families]
    for ids, by_family in measured:
        rows = np.searchsorted(labels, ids)
        for number, values in enumerate(by_family):
            wide_enough = np.result_type(features[number], values)
            features[number] = features[number].astype(wide_enough, copy=False)
            features[number][rows] = values
    return features


def _describes_areas(family: FeatureFamily) -> bool:
    """Say whether it measures a whole image, or a region that is larger than a tile."""
    return family.describes_images and not family.cytoplasm


def _pieces(
    sections: Sections, labels: np.ndarray | None, most: int
) -> Iterator[tuple[Box, np.ndarray, bool]]:
    """Yield boxes, the rows to measure in each, and whether these lie in it whole."""
    extents = sections.extents
    if isinstance(sections, WholePlane):
        yield from ((box, rows, False) for box, rows in sections.tiles(np.zeros(1, int)))
        return
    wanted = extents["area"] > 0
    if labels is not None:
        wanted &= np.isin(extents["label"], labels)
    top, left, bottom, right = (extents[side] for side in SIDES)
    large = np.maximum(bottom - top, right - left) > TILE_SIDE
    clusters = sections.clusters(np.flatnonzero(wanted & ~large), TILE_SIDE)
    for cluster in clusters:
        downwards = cluster[np.argsort(top[cluster], kind="stable")]
        # Even one tile is shared among the threads, in bands that outweigh their margins.
        bands = min(free_threads() // len(clusters), np.ptp(top[cluster]) // _LEAST_BAND)
        count = min(max(math.ceil(len(cluster) / most), bands), len(cluster))
        # The work on an object is partly fixed, and partly grows with its area.
        costs = np.cumsum(extents["area"][downwards] + extents["area"][cluster].mean())
        ends = np.searchsorted(costs, costs[-1] * np.arange(1, count) / count)
        for rows in filter(len, np.split(downwards, ends)):
            yield sections.box(rows), np.sort(rows), True
    for box, rows in sections.tiles(np.flatnonzero(wanted & large)):
        for at in range(0, len(rows), most):
            yield box, rows[at : at + most], False


def _joined(
    families: Sequence[FeatureFamily],
    pieces: list[tuple[np.ndarray, np.ndarray]],
    every: np.ndarray,
    appearances: np.ndarray,
    results: Iterable[Features],
) -> Iterator[Measured]:
    """Yield each object once, when the last of its tiles and planes has been measured."""
    is_split = appearances > 1
    left = appearances.copy()
    #: By label: each family's weighted sum, and its weight.
    sums: dict[int, list[list[Any]]] = {}
    for features, (ids, areas) in zip(results, pieces, strict=True):
        places = np.searchsorted(every, ids)
        split = is_split[places]
        if not split.any():  # `_measure_piece` has finished them
            yield ids, features
            continue
        left[places] -= 1
        for row in np.flatnonzero(split).tolist():
            totals = sums.setdefault(int(ids[row]), [[0, 0] for _ in families])
            for total, family, values in zip(totals, families, features, strict=True):
                weight = np.int64(1) if family.adds_up else areas[row] * values[row].any()
                total[:] = total[0] + weight * values[row], total[1] + weight
        if not split.all():
            yield ids[~split], _finished(families, [values[~split] for values in features])
        if len(done := ids[split & (left[places] == 0)]):
            by_family = zip(families, zip(*map(sums.pop, done.tolist()), strict=True), strict=True)
            joined = [
                np.array([total if family.adds_up else total / max(n, 1) for total, n in totals])
                for family, totals in by_family
            ]
            yield done, _finished(families, joined)


def measure_tile(
    families: Sequence[FeatureFamily],
    asked: list[bool],
    pixels: np.ndarray,
    labels: np.ndarray | None,
    in_nucleus: np.ndarray | None,
    ids: np.ndarray,
    tile: Tile,
    statistics: dict[FeatureFamily, Any],
) -> list[np.ndarray]:
    """Measure each family's rows, which are zeros unless it is `asked`.

    `in_nucleus` marks the nuclei that were drawn inside their cells, if there are any.
    """
    objects = Patch(pixels, labels, ids, tile.core)

    @cache
    def zone(name: str, width: int) -> Patch:
        if labels is None or not name or (name == "nucleus" and in_nucleus is None):
            return objects
        if name == "nucleus":
            return Patch(pixels, cytoplasm.nuclei_of(labels, in_nucleus), ids, tile.core)
        zones = cytoplasm.zones(labels, width, in_nucleus)
        # A rectangle is a sample of texture, and a nucleus may be shut in by its neighbours.
        cells = ids[~Geometry.of(objects).is_rectangle & np.isin(ids, zones.cytoplasm)]
        everything = np.s_[0 : labels.shape[0], 0 : labels.shape[1]]
        return Patch(pixels, zones.cytoplasm, cells, everything, zones=zones)

    views = defaultdict(list)
    for family in compress(families, asked):
        views[family.zone, family.cytoplasm, family.channel].append(family)
    measured = {}
    for (name, width, channel), viewers in views.items():
        patch = zone(name, width).seen_by(viewers, channel, statistics)
        if not len(patch.ids):
            continue
        for family in viewers:
            values = family.measure(patch)
            if len(patch.ids) < len(ids):
                measured[family] = np.zeros((len(ids), family.width), values.dtype)
                measured[family][np.searchsorted(ids, patch.ids)] = values
            else:
                measured[family] = values
    features = [
        measured[family] if family in measured else np.zeros((len(ids), family.width), np.float32)
        for family in families
    ]
    if labels is not None and (missing := missing_pixels(pixels)).any():
        # What is left of an object's shape and surroundings must not give it a class.
        owners = objects.owners[tile.core].ravel() + 1
        areas = np.bincount(owners, minlength=len(ids) + 1)
        lost = np.bincount(owners, missing.any(axis=0)[tile.core].ravel(), len(ids) + 1)
        is_kept = (2 * lost <= areas)[1:, None]
        features = [values * is_kept for values in features]
    return features
