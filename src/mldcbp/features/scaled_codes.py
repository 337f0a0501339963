"""MLD-CBP codes as they are shown to people: at a coarser scale, or only above the noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mldcbp.core.messages import Refusal
from mldcbp.core.smoothing import gaussian
from mldcbp.core.tiles import middle_box
from mldcbp.descriptors import MLDCBP, Descriptor
from mldcbp.descriptors.base import plain_pixels
from mldcbp.descriptors.cross_binary import encode_span
from mldcbp.features.filters import halved
from mldcbp.features.pyramid import SCALES, pyramid, single_precision

# Noise is what has less contrast than this many times that of white noise of the plane's size.
_NOISE_FACTOR = 2.5
# That limit is kept within these shares of the plane's highest contrast, so that smooth haze is
# hidden, and a texture that is all fine grain is not.
_LIMIT_SHARES = 0.12, 0.3
_SURVEYED_SIDE = 1024


@dataclass(frozen=True, kw_only=True)
class ScaledCodes(Descriptor):
    """The pattern's samples are `scale` pixels apart, in an image that is smoothed to suit.

    These are the codes that the default classifier counts. At scale 1 they are the paper's.
    """

    bins = MLDCBP.bins

    scale: int = 1
    #: Give no code where there is no more contrast than noise has.
    above_noise: bool = False

    def __post_init__(self) -> None:
        if self.scale not in SCALES:
            raise Refusal(f"The scale is {self.scale!r}. Choose from {SCALES}.")

    @property
    def reach(self) -> int:  # type: ignore[override]
        return 4 * self.scale - 2 + self.above_noise * (self.scale + 2)

    @property
    def takes_survey(self) -> bool:
        return self.above_noise

    def survey(self, plane: Any) -> float:
        """The contrast under which a window is noise, from the middle of the plane."""
        box = middle_box(plane.shape, _SURVEYED_SIDE)
        pixels, missing = plain_pixels(np.asanyarray(plane[box]))
        if missing is not None:
            pixels = np.where(
                missing, np.median(pixels[~missing]) if not missing.all() else 0, pixels
            )
        values = single_precision(pixels[None])[0]
        # What is left of a 2×2 square without its mean and its slopes is mostly noise.
        twists = halved(values * (-1) ** np.indices(pixels.shape).sum(axis=0))
        noise = np.random.default_rng(0).normal(size=(1, 96, 96)) * 3 * np.median(abs(twists))
        highest = np.quantile(self._contrast(self.smoothed(values[0])), 0.995)
        expected = np.median(self._contrast(self.smoothed(noise[0])))
        return float(np.clip(_NOISE_FACTOR * expected, *np.multiply(_LIMIT_SHARES, highest)))

    def smoothed(self, pixels: np.ndarray) -> np.ndarray:
        planes = single_precision(pixels[None])[0]
        list(pyramid(planes, None, [self.scale]))
        return np.asarray(planes[0])

    def fill(self, pixels: np.ndarray, survey: Any, codes: np.ndarray) -> None:
        smooth = self.smoothed(pixels)
        height, width = pixels.shape
        reach = self.reach
        found: Any = np.empty_like(codes)
        if self.scale == 1:
            MLDCBP().fill(pixels, None, found)
        else:
            start = reach * (width + 1)
            stop = (height - reach) * width - reach
            both, contrast = (np.empty((1, stop - start), kind) for kind in (np.uint32, np.float32))
            steps = self.scale * width, self.scale
            encode_span(
                smooth.reshape(1, -1), np.zeros(1, np.intp), (start, stop), steps, both, contrast
            )
            found.reshape(2, -1)[:, start:stop] = both[0] & 511, both[0] >> 16 & 511
        if self.above_noise:
            found[:, self._contrast(smooth) <= survey] = self.no_code
        codes[:, reach:-reach, reach:-reach] = found[:, reach:-reach, reach:-reach]

    def _contrast(self, smooth: np.ndarray) -> np.ndarray:
        """The deviation around each pixel, after the finest noise has been smoothed away."""
        values = gaussian(smooth[None], 0.7)
        values -= values.mean()  # or the squares would lose their digits
        variances = gaussian(values**2, self.scale) - gaussian(values, self.scale) ** 2
        return np.asarray(np.sqrt(variances[0].clip(min=0)))


ScaledCodes.name = MLDCBP.name  # set afterwards, since a name in its body would register it


def at_scale(descriptor: Descriptor, scale: int = 1, *, above_noise: bool = False) -> Descriptor:
    """Only MLD-CBP has other scales, and a limit for noise."""
    if isinstance(descriptor, MLDCBP) and (scale != 1 or above_noise):
        return ScaledCodes(scale=scale, above_noise=above_noise)
    if scale != 1:
        raise Refusal(f"{descriptor.name} has only the scale 1. Choose MLD-CBP for others.")
    return descriptor


def is_cross_binary(descriptor: Descriptor) -> bool:
    return isinstance(descriptor, MLDCBP | ScaledCodes)
