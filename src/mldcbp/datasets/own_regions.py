"""Regions that no file holds, because they were drawn, edited or made in the viewer."""

import uuid
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mldcbp.core.image import as_array
from mldcbp.core.large_labels import empty_labels
from mldcbp.core.runs import runs_of

_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class RunLengths:
    """A label image in about a tenth of the room."""

    shape: tuple[int, ...]
    lengths: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, labels: Any) -> "RunLengths":
        bands = [
            runs_of(np.asarray(labels[*plane, top : top + _ROWS_AT_ONCE]))[1:]
            for plane in np.ndindex(*labels.shape[:-2])
            for top in range(0, labels.shape[-2], _ROWS_AT_ONCE)
        ]
        lengths, ids = map(np.concatenate, zip(*bands, strict=True))
        dtype = labels.dtype if labels.dtype.kind in "iu" else ids.dtype
        return cls(labels.shape, lengths.astype(np.uint32), ids.astype(dtype))

    @property
    def nbytes(self) -> int:
        return self.lengths.nbytes + self.labels.nbytes

    def decode(self) -> Any:
        """As `empty_labels` holds them, so large ones are lazy."""
        decoded = empty_labels(self.shape, self.labels.dtype)
        *stack, height, width = self.shape
        ends = self.lengths.cumsum(dtype=np.int64)
        for number, plane in enumerate(np.ndindex(*stack)):
            for top in range(0, height, _ROWS_AT_ONCE):
                bottom = min(top + _ROWS_AT_ONCE, height)
                # No run goes on into the next row.
                first, last = ends.searchsorted(
                    (number * height + np.r_[top, bottom]) * width, "right"
                )
                if self.labels[first:last].any():
                    band = np.repeat(self.labels[first:last], self.lengths[first:last])
                    decoded[*plane, top:bottom] = band.reshape(-1, width)
        return as_array(decoded)


@dataclass(frozen=True)
class OwnRegions:
    #: A list of outlines, run lengths, or a lazy label image.
    data: Any = field(compare=False, repr=False)
    #: As a table's column `origin` gives it.
    origin: str
    edited: bool = False
    #: Stands for `data` in comparisons.
    version: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, regions: Any, origin: str, *, edited: bool = False) -> "OwnRegions":
        is_in_memory = isinstance(regions, np.ndarray)
        return cls(RunLengths.of(regions) if is_in_memory else regions, origin, edited)

    def read(self) -> Any:
        return self.data.decode() if isinstance(self.data, RunLengths) else self.data
