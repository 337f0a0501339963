"""Families that count codes, and so describe any set of pixels: image, region or window."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from mldcbp.core.outlines import Box
from mldcbp.core.tiles import tile_at
from mldcbp.features.family import FeatureFamily, Patch


@dataclass(frozen=True, kw_only=True)
class CodeHistograms(FeatureFamily):
    adds_up = describes_images = True
    needs_surroundings = False

    @abstractmethod
    def tally(
        self,
        window: np.ndarray,
        statistics: Any,
        core: Box,
        slots: np.ndarray,
        count: int,
        owners: np.ndarray | None = None,
    ) -> np.ndarray:
        """Count the core of a (channel, row, column) window into a (count, width) table.

        `slots` gives each pixel of the core its row, or -1. `owners` numbers the regions of
        the whole window, with -1 between them, for a family that keeps regions apart.
        """

    def total(self, window: np.ndarray, statistics: Any, core: Box) -> np.ndarray:
        """The counts of the whole core."""
        slots = np.zeros(window[0][core].shape, np.int32)
        return self.tally(window, statistics, core, slots, 1)[0]

    def measure(self, patch: Patch) -> np.ndarray:
        statistics = patch.statistics[self]
        if patch.labels is None:
            return self.total(patch.pixels, statistics, patch.core)[None]
        # Other families may have asked for a much wider margin.
        tile = tile_at(patch.core, patch.owners.shape, self.margin)
        pixels = patch.pixels[:, *tile.window]
        owners = np.ascontiguousarray(patch.owners[tile.window])
        slots = owners[tile.core].copy()
        return self.tally(pixels, statistics, tile.core, slots, len(patch.ids), owners)
