"""The paper's features: plain counts of one descriptor's codes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mldcbp.core.archive import stored
from mldcbp.core.image import to_grey
from mldcbp.core.jit import kernel
from mldcbp.core.outlines import Box
from mldcbp.descriptors import Descriptor
from mldcbp.features.codes import plane_statistics
from mldcbp.features.embedding import ScaledCounts
from mldcbp.features.family import CodeHistograms, FeatureSettings


@dataclass(frozen=True, kw_only=True)
class CodeCounts(CodeHistograms, stored_as="CodeCounts"):
    """One descriptor's histogram of the grey image. Windows may reach outside a region."""

    name = "texture"
    embedding = ScaledCounts

    descriptor: Descriptor = stored("descriptor")

    @classmethod
    def blocks(cls, settings: FeatureSettings) -> list[Self]:
        return []

    @property
    def width(self) -> int:
        return sum(self.descriptor.bins)

    @property
    def reach(self) -> int:
        return self.descriptor.reach

    @property
    def margin(self) -> int:
        return self.reach

    def plane_statistics(self, plane: Any) -> Any:
        return plane_statistics(self.descriptor, plane)

    def tally(
        self,
        window: np.ndarray,
        statistics: Any,
        core: Box,
        slots: np.ndarray,
        count: int,
        owners: np.ndarray | None = None,
    ) -> np.ndarray:
        codes = self.descriptor.encode(to_grey(window), statistics)
        table = np.zeros((count, self.width), np.int32)
        first = 0
        for plane, bins in zip(codes, self.descriptor.bins, strict=True):
            _count_slots(plane, core[0].start, core[1].start, slots, first, bins, table)
            first += bins
        return table

    def total(self, window: np.ndarray, statistics: Any, core: Box) -> np.ndarray:
        return self.descriptor.count(to_grey(window), statistics)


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
    flat = table.ravel()
    width = table.shape[1]
    for row in range(slots.shape[0]):
        for column in range(slots.shape[1]):
            slot = slots[row, column]
            code = codes[np.uintp(top + row), np.uintp(left + column)]
            if slot >= 0 and code < bins:
                flat[np.uintp(slot * width + first + code)] += 1
