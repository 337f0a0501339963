"""Measuring one tile: each family is shown only its own channel and its own zone of the cells."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import compress
from typing import Any

import numpy as np

from mldcbp.core.image import missing_pixels
from mldcbp.core.tiles import Tile
from mldcbp.features import cytoplasm
from mldcbp.features.family import FeatureFamily, Patch
from mldcbp.features.geometry import Geometry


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
    """Each family's rows, which are zeros unless it is `asked`.

    `in_nucleus` marks the nuclei that were drawn inside their cells, if there are any.
    """
    objects = Patch(pixels, labels, ids, tile.core)

    @cache
    def zone(name: str, width: int) -> Patch:
        if labels is None or not name or (name == "nucleus" and in_nucleus is None):
            return objects
        if name == "nucleus":
            return Patch(pixels, cytoplasm.nuclei_of(labels, in_nucleus), ids, tile.core)
        found = cytoplasm.zones(labels, width, in_nucleus)
        # A rectangle is a sample of texture, and a nucleus may be shut in by its neighbours.
        cells = ids[~Geometry.of(objects).is_rectangle & np.isin(ids, found.cytoplasm)]
        everything = np.s_[0 : labels.shape[0], 0 : labels.shape[1]]
        return Patch(pixels, found.cytoplasm, cells, everything, zones=found)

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
