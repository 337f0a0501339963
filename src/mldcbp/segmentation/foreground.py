"""Which pixels belong to objects. Arrays are (depth, row, column), with one plane for 2D."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import ndimage as ndi

# Not on first use, when two threads could meet in the circle of scikit-image's own imports.
from skimage.filters import threshold_otsu

from mldcbp.core.smoothing import gaussian
from mldcbp.segmentation.signals import interpolate, repeat

#: The width of the square that sees only background, in diameters.
BACKGROUND = 5
#: An outline lies at this share of the brightest level nearby, so dim objects keep their size.
EDGE = 0.41
#: What is fainter than this share of the bright objects is taken for haze.
FAINTEST = 0.02


class Size(NamedTuple):
    """The size of a typical object."""

    #: In pixels.
    diameter: float
    #: How many planes it would span if it were a ball.
    planes: float = 1.0

    @property
    def area(self) -> float:
        return np.pi / 4 * self.diameter**2

    def smooth(self, volume: np.ndarray, share: float) -> np.ndarray:
        """Smooth with a σ of that share of the diameter, and at least 0.6 pixels."""
        smooth = gaussian(volume, max(share * self.diameter, 0.6))
        if len(volume) == 1:
            return smooth
        return ndi.gaussian_filter1d(smooth, share * self.planes, axis=0, mode="nearest")


class Recipe(NamedTuple):
    """The constants for one kind of image."""

    #: The weights of the evidence for an object: a constant; the logarithms of its size, of the
    #: sharpness of its outline, of its fit to an ellipse and of its height above the floor; and
    #: whether the image's edge cuts it.
    weights: tuple[float, ...]
    #: The faintest outline. In transmitted light, less than this is bare glass.
    least_height: float = 0.0
    #: The σ of the smoothing against noise, and of that which evens out an object, in diameters.
    fine: float = 0.06
    coarse: float = 0.1
    #: How much of the detail between those two is added, which opens the gaps between neighbours.
    sharpening: float = 0.6
    #: The floor, as a share of the level that parts the clear objects from the background.
    floor_share: float = 1.0


class Foreground(NamedTuple):
    mask: np.ndarray
    #: The smoothed signal above its background.
    height: np.ndarray
    #: No outline lies below this height.
    floor: float


def foreground(
    signal: np.ndarray, size: Size, recipe: Recipe, floor: float | None = None
) -> Foreground | None:
    """Threshold a signal whose missing pixels are NaN. None if nothing stands out.

    A tile is given the `floor` of its slide.
    """
    known = ~np.isnan(signal)
    # The levels are judged at every third pixel.
    grid = np.s_[:, ::3, ::3]
    sampled = known[grid]
    if not sampled.any():
        return None
    raised = signal - _background(signal, known, size)
    if not known.all():
        raised[~known] = np.median(raised[known][::7])
    height = size.smooth(raised, recipe.fine)
    even = size.smooth(height, recipe.coarse)
    peaks = _peaks(even, size)

    if _is_noise(height[grid][sampled]):
        return None
    sigma = max(recipe.fine * size.diameter, 0.6)
    least = max(recipe.least_height, 5 * _noise(signal, height, sigma, sampled))
    # Glass and empty fields would pass for a very clean background.
    reach = 1, *[int(2 * size.diameter / 3) | 1] * 2
    rise = peaks[grid] - np.quantile(height[grid][sampled], 0.16)
    near_objects = ndi.maximum_filter(rise > 1.5 * least, reach) & sampled
    if not near_objects.any():
        return None
    level, clear = _levels(height[grid][near_objects], least)
    floor = max(floor or recipe.floor_share * clear, least)

    height -= level
    peaks -= level
    sharpened = height + recipe.sharpening * (height - (even - level))
    mask = (sharpened > np.maximum(EDGE * peaks, floor)) & known
    return Foreground(_fill_holes(mask, size), height, floor)


def without_outliers(values: np.ndarray, noise: float) -> np.ndarray:
    """Clip what is far brighter than both the rest and the noise, such as a speck of dye."""
    low, high = np.quantile(values, [0.16, 0.84])
    return np.minimum(values, values.dtype.type(high + max(2 * (high - low), 50 * noise)))


def _background(signal: np.ndarray, known: np.ndarray, size: Size) -> np.ndarray:
    """Find the lower envelope of each plane, by a grey opening of a smaller copy."""
    block = min(max(int(size.diameter / 3), 1), *signal.shape[1:])
    if known.all():
        means = _block_sums(signal, block) / block**2
    else:
        with np.errstate(invalid="ignore"):
            sums = _block_sums(np.where(known, signal, 0), block)
            means = sums / _block_sums(known.astype(np.float32), block)
    half = int(BACKGROUND * size.diameter / block / 2)
    window = 1, 2 * half + 1, 2 * half + 1
    if np.isnan(means).all():
        return np.full_like(signal, np.nanmin(signal))
    means[np.isnan(means)] = np.inf
    lowest = ndi.minimum_filter(_padded(means, half), window)
    lowest[np.isinf(lowest)] = lowest.min()
    opened = ndi.maximum_filter(lowest, window)[:, half:-half, half:-half]
    return interpolate(opened, block, signal.shape)


def _padded(means: np.ndarray, width: int) -> np.ndarray:
    """Repeat the edge, so that light which rises towards it counts as background too."""
    padded = np.pad(means, [(0, 0), (width, width), (width, width)], "edge")
    # An object in a corner must not be repeated into a whole square of background.
    for down, across in product((1, -1), repeat=2):
        corner = means[:, ::down, ::across][:, : width // 2 + 1, : width // 2 + 1]
        level = np.maximum(corner[:, 0].min(axis=1), corner[:, :, 0].min(axis=1))
        padded[:, ::down, ::across][:, :width, :width] = level[:, None, None]
    return padded


def _block_sums(volume: np.ndarray, side: int) -> np.ndarray:
    """Sum the pixels of whole squares."""
    depth, height, width = volume.shape
    whole = volume[:, : height - height % side, : width - width % side]
    bands = whole.reshape(depth, height // side, side, -1).sum(axis=2)
    return bands.reshape(depth, height // side, -1, side).sum(axis=3)


def _peaks(even: np.ndarray, size: Size) -> np.ndarray:
    """Find the highest value within half a diameter, at every second pixel."""
    across = int(size.diameter / 2) | 1
    window = int(size.planes) | 1, across, across
    return repeat(ndi.maximum_filter(even[:, ::2, ::2], window), 2, even.shape)


def _levels(heights: np.ndarray, least: float) -> tuple[float, float]:
    """Find the level of the background, and the lowest threshold above it."""
    heights = without_outliers(heights, least / 5)
    otsu = threshold_otsu(heights)
    # In a crowded field, Otsu's threshold parts the dim objects from the bright ones.
    if np.mean(heights > otsu) > 0.4 and otsu > 2 * least:
        otsu = threshold_otsu(heights[heights <= otsu])
    low, level = np.quantile(heights[heights <= otsu], [0.16, 0.5])
    bright = np.median(heights[heights >= otsu]) - level
    # A clean background lets the threshold fall far below Otsu's. That of tissue does not.
    floor = min(max(4 * (level - low), FAINTEST * bright), otsu - level)
    return float(level), float(floor)


def _is_noise(heights: np.ndarray) -> bool:
    """Say whether ripples are Gaussian, as those of noise are however coarse its grain."""
    scores = (heights - heights.mean()) / (heights.std() or 1)
    squares = scores * scores
    return bool(abs(np.mean(squares * scores)) < 0.15 and abs(np.mean(squares * squares) - 3) < 0.3)


def _noise(signal: np.ndarray, height: np.ndarray, sigma: float, sampled: np.ndarray) -> float:
    """Estimate the deviation of the noise that smoothing has left."""
    detail = (height - gaussian(height, sigma))[:, ::3, ::3]
    energy = gaussian(detail * detail, max(sigma / 2.5, 0.8))[sampled]
    # In the quietest fifth of white noise, the detail is about 0.3 of that deviation.
    by_detail = np.sqrt(np.quantile(energy, 0.2)) / 0.3
    # A crowded field has no quiet part. Neighbouring pixels tell too, but miss a coarse grain.
    steps = np.abs(np.diff(signal[:, ::5]))
    steps = steps[~np.isnan(steps)]
    by_neighbours = (
        without_outliers(steps, steps.mean() / 10).mean() / (4 * sigma) if steps.size else 0
    )
    # In a nearly black image the noise is single photons, and in a computed one it is rounding.
    photon = steps.min(where=steps > 0, initial=steps.max(initial=0))
    rounding = 1e-5 * np.nanmax(np.abs(signal[:, ::3, ::3]))
    by_photons = photon / (5 * np.pi * max(sigma, 0.8) ** 2)
    return float(max(min(by_detail, 1.5 * by_neighbours), by_photons, rounding, 1e-30))


def _fill_holes(mask: np.ndarray, size: Size) -> np.ndarray:
    for plane in mask:
        holes = ndi.label(~plane)[0]
        plane |= (np.bincount(holes.ravel()) < size.area)[holes]
    return mask
