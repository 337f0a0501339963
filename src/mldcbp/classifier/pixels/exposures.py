"""Which exposure a plane is mapped at.

A plane's own level and spread depend on what lies in it, so a tile's are not those of its slide.
A model therefore keeps those of the planes that were painted, and takes a plane's own only if it
was plainly exposed otherwise.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from mldcbp.core.archive import stored
from mldcbp.core.image import Exposure, Image, PlaneIndex, missing_pixels
from mldcbp.core.resampling import Shape
from mldcbp.features.exposure import plane_exposure, sample_plane, window_brightness

# A plane's own exposure must fit this many times as well, and more so the more of what was painted
# is absent from the plane, as it is from a tile.
_FACTOR, _FACTOR_PER_ABSENCE = 1.3, 8
_LEAST_DISTANCE = 0.01
# In spreads. The logarithm of a smaller deviation says little.
_LEAST_DEVIATION = 0.05
_PATCHES_ACROSS, _POINT_STEP = 3, 20


@dataclass(frozen=True, eq=False)
class KnownExposures:
    #: (planes, channels, 2) the level and the spread of each painted plane.
    exposures: np.ndarray = stored("exposures")
    #: (examples, 2 × channels) the mean and the log deviation round each example, in those units.
    windows: np.ndarray = stored("windows")

    @classmethod
    def of(cls, brightness: np.ndarray, exposures: np.ndarray) -> Self:
        """Collect the known exposures from each example's brightness and its plane's exposure."""
        planes, distinct = pd.factorize(exposures)
        known = np.array(distinct.tolist())
        return cls(known, _in_spreads(brightness, known[planes]).astype(np.float32))

    def choose(self, image: Image, index: PlaneIndex, shape: Shape, window: int) -> Exposure:
        measured = plane_exposure(image, index, shape)
        if measured in self._known:
            return measured
        measure = partial(_sample_windows, window)
        sample = np.vstack(list(sample_plane(measure, image, index, shape, _PATCHES_ACROSS)))
        return self._best(sample, measured) if len(sample) else measured

    def choose_for_examples(self, brightness: np.ndarray, exposures: np.ndarray) -> np.ndarray:
        """Choose an exposure for each example's plane, of which only those windows are known."""
        planes, measured = pd.factorize(exposures)
        best = (self._best(brightness[planes == n], e) for n, e in enumerate(measured))
        return np.fromiter(best, object)[planes]

    @property
    def _known(self) -> list[Exposure]:
        return [tuple(map(tuple, exposure)) for exposure in self.exposures.tolist()]

    def _best(self, sample: np.ndarray, measured: Exposure) -> Exposure:
        if measured in self._known:
            return measured
        candidates = [*self._known, measured]
        strange, absent = np.transpose([self._distances(sample, e) for e in candidates])
        misfits = (strange + _LEAST_DISTANCE) * (absent + _LEAST_DISTANCE)
        misfits[-1] *= _FACTOR + _FACTOR_PER_ABSENCE * absent[-1]
        return candidates[int(misfits.argmin())]

    def _distances(self, sample: np.ndarray, exposure: Exposure) -> tuple[float, float]:
        """Measure from a plane's windows to the nearest painted ones, and back."""
        from scipy.spatial import KDTree  # slow to import, and most commands do without

        windows = _in_spreads(sample, np.array([exposure]))
        strange = KDTree(self.windows).query(windows)[0].mean()
        absent = KDTree(windows).query(self.windows)[0].mean()
        return strange, absent


def towards_common(exposures: np.ndarray, share: float) -> np.ndarray:
    """Move each example's exposure a share of the way to that of all planes taken as one."""
    planes, distinct = pd.factorize(exposures)
    separate = np.array(distinct.tolist())
    levels = separate[..., 0]
    spreads = separate[..., 1]
    spread = np.sqrt(np.mean(spreads**2, axis=0) + levels.var(axis=0))
    common = np.column_stack([levels.mean(axis=0), spread])
    moved = (1 - share) * separate + share * common
    return np.fromiter((tuple(map(tuple, plane)) for plane in moved.tolist()), object)[planes]


def _sample_windows(window: int, pixels: np.ndarray) -> np.ndarray:
    is_recorded = ~np.broadcast_to(missing_pixels(pixels), pixels.shape)[0]
    centres = np.argwhere(is_recorded[::_POINT_STEP, ::_POINT_STEP]) * _POINT_STEP
    return window_brightness(pixels, centres, window)


def _in_spreads(brightness: np.ndarray, exposures: np.ndarray) -> np.ndarray:
    _, means, deviations = np.split(brightness, 3, axis=1)
    levels = exposures[..., 0]
    spreads = np.where(exposures[..., 1], exposures[..., 1], 1)
    return np.hstack([(means - levels) / spreads, np.log(deviations / spreads + _LEAST_DEVIATION)])
