"""What every descriptor is, and the registry that lists them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mldcbp.core.image import missing_pixels

NO_CODE = 512
"""The value in a map of MLD-CBP codes where the window leaves the image or lacks a pixel."""

REGISTRY: dict[str, type["Descriptor"]] = {}


@dataclass(frozen=True, kw_only=True)
class Descriptor(ABC):
    """Turns a plane of pixels into one or more planes of codes.

    A subclass is a frozen dataclass whose fields are its parameters. Giving it a `name`
    registers it for the widgets, the command line, the comparison and the contract tests.
    """

    name: ClassVar[str]
    citation: ClassVar[str]
    #: How many codes each code plane has. The histogram joins the planes in this order.
    bins: ClassVar[tuple[int, ...]]
    #: How far from its centre a code looks, in pixels.
    reach: ClassVar[int]
    #: The parameter values that a comparison chooses among.
    candidates: ClassVar[dict[str, tuple[Any, ...]]] = {}
    #: For a reconstruction: what had to be assumed.
    assumed: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            REGISTRY[cls.name] = cls

    @property
    def no_code(self) -> int:
        """Return the value where the window leaves the image or holds a missing pixel."""
        return max(NO_CODE, *self.bins)

    @property
    def takes_survey(self) -> bool:
        return type(self).survey is not Descriptor.survey

    def survey(self, plane: Any) -> Any:
        """Measure what the codes need to know of the whole plane, which may be a dask array.

        Every tile of that plane is encoded with the result, so that tiled equals untiled.
        """
        return None

    def kept_bins(self, training_counts: np.ndarray) -> np.ndarray | None:
        """List the bins that a classifier should use, or None for all of them."""
        return None

    @abstractmethod
    def fill(self, pixels: np.ndarray, survey: Any, codes: np.ndarray) -> None:
        """Write the code of every pixel at least `reach` from the edge into `codes`.

        `pixels` is finite, C-contiguous, in native byte order, and larger than the window.
        """

    def encode(self, window: np.ndarray, survey: Any) -> np.ndarray:
        """Compute the code planes of a 2D array, as (len(bins), *window.shape) uint16."""
        codes = np.full((len(self.bins), *window.shape), self.no_code, np.uint16)
        if min(window.shape) > 2 * self.reach:
            pixels, missing = plain_pixels(window)
            self.fill(pixels, survey, codes)
            if missing is not None:
                from scipy.ndimage import maximum_filter  # slow to import, and seldom needed

                codes[:, maximum_filter(missing, size=2 * self.reach + 1)] = self.no_code
        return codes

    def count(self, window: np.ndarray, survey: Any) -> np.ndarray:
        """Compute the histogram of a 2D array, as (sum(bins),) int64."""
        planes = zip(self.encode(window, survey), self.bins, strict=True)
        return np.concatenate([np.bincount(plane.ravel(), minlength=n)[:n] for plane, n in planes])


def plain_pixels(window: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Make an array that the kernels accept, and mark any pixels that are masked or not finite."""
    missing = missing_pixels(window)
    pixels = np.asarray(window)
    dtype = pixels.dtype.newbyteorder("=")
    if dtype.kind == "f":
        dtype = np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    elif dtype.kind == "b":
        dtype = np.dtype(np.uint8)
    gaps = np.asarray(missing) if missing.any() else None
    if gaps is not None:
        pixels = np.where(gaps, 0, pixels)
    # numba compiles anew for read-only arrays, so let it see no other kind.
    plain = np.ascontiguousarray(pixels, dtype).view()
    plain.flags.writeable = False
    return plain, gaps
