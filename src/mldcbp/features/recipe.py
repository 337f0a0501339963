"""What a classifier counts in an image, and the paper's choice: plain counts of codes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from mldcbp.core.image import Image, check_size, is_lazy, to_grey
from mldcbp.core.jit import kernel
from mldcbp.core.outlines import Box
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.tiles import cut
from mldcbp.descriptors import Descriptor
from mldcbp.features.codes import survey_of


@dataclass(frozen=True, kw_only=True)
class Recipe(ABC):
    """Turns pixels into counts that add up, so that a region can be counted tile by tile."""

    channels: int = 1

    @property
    @abstractmethod
    def width(self) -> int:
        """How many counts describe one region."""

    @property
    @abstractmethod
    def reach(self) -> int:
        """How far the finest code looks, in pixels."""

    @property
    def margin(self) -> int:
        """How far any count looks, in pixels."""
        return self.reach

    def survey(self, plane: Any) -> Any:
        """What `tally` needs to know of the whole (channel, row, column) plane."""
        return None

    @abstractmethod
    def tally(
        self,
        window: np.ndarray,
        survey: Any,
        core: Box,
        slots: np.ndarray,
        count: int,
        owners: np.ndarray | None = None,
    ) -> np.ndarray:
        """Count the core of a (channel, row, column) window into a (count, width) table.

        `slots` gives each pixel of the core its row, or -1. `owners` numbers the regions of
        the whole window, with -1 between them, for a recipe that keeps regions apart.
        """

    def total(self, window: np.ndarray, survey: Any, core: Box) -> np.ndarray:
        """The counts of the whole core."""
        return self.tally(window, survey, core, np.zeros(window[0][core].shape, np.int32), 1)[0]

    def finish(self, counts: np.ndarray) -> np.ndarray:
        """Complete counts as a classifier takes them. They may no longer be added up."""
        return counts


@dataclass(frozen=True, kw_only=True)
class CodeCounts(Recipe):
    """One descriptor's histogram of the grey image. Windows may reach outside a region."""

    descriptor: Descriptor

    @property
    def width(self) -> int:
        return sum(self.descriptor.bins)

    @property
    def reach(self) -> int:
        return self.descriptor.reach

    def survey(self, plane: Any) -> Any:
        return survey_of(self.descriptor, plane)

    def tally(
        self,
        window: np.ndarray,
        survey: Any,
        core: Box,
        slots: np.ndarray,
        count: int,
        owners: np.ndarray | None = None,
    ) -> np.ndarray:
        codes = self.descriptor.encode(to_grey(window), survey)
        table, first = np.zeros((count, self.width), np.int32), 0
        for plane, bins in zip(codes, self.descriptor.bins, strict=True):
            _count_slots(plane, core[0].start, core[1].start, slots, first, bins, table)
            first += bins
        return table

    def total(self, window: np.ndarray, survey: Any, core: Box) -> np.ndarray:
        return self.descriptor.count(to_grey(window), survey)


def image_counts(recipe: Recipe, image: Image, progress: Progress | None = None) -> np.ndarray:
    """The counts of a whole image, summed over its planes."""
    check_size(image, recipe.reach)
    tiles = cut(image.shape[-2:], recipe.margin)
    surveys = {index: recipe.survey(image.data[index]) for index in image.plane_indices()}
    jobs = (
        (image.data[*index, :, *tile.window], survey, tile.core)
        for index, survey in surveys.items()
        for tile in tiles
    )
    total = len(tiles) * len(surveys)
    counts = np.asarray(
        sum(run_jobs(recipe.total, jobs, total, progress, remote=is_lazy(image.data)))
    )
    if not counts.any():
        raise ValueError("Every window of the image holds a missing pixel, so it has no codes.")
    return recipe.finish(counts)


@kernel
def _count_slots(
    codes: np.ndarray,
    top: int,
    left: int,
    slots: np.ndarray,
    first: int,
    bins: int,
    table: np.ndarray,
) -> None:
    flat, width = table.ravel(), table.shape[1]
    for row in range(slots.shape[0]):
        for column in range(slots.shape[1]):
            slot, code = slots[row, column], codes[np.uintp(top + row), np.uintp(left + column)]
            if slot >= 0 and code < bins:
                flat[np.uintp(slot * width + first + code)] += 1
