"""The finder of version 0.2, with which stored models find the objects that they found before.

Any change to its results would break that.
"""

import numpy as np
from scipy import ndimage as ndi

# Not on first use, when two threads could meet in the circle of scikit-image's own imports.
from skimage.color import hed_from_rgb
from skimage.filters import threshold_otsu
from skimage.morphology import local_maxima, reconstruction
from skimage.segmentation import watershed

from mldcbp.segmentation.signals import Contrast, block_means, enlarge

#: Larger objects are found on a smaller copy, in which they are still this many pixels across.
WORKING_DIAMETER = 24
#: The width of the square that sees only background, in diameters.
BACKGROUND = 5
#: An outline lies at this share of the brightest level nearby, so dim objects keep their size.
EDGE = 0.45
#: What is fainter than this share of the bright objects is taken for haze.
FAINTEST = 0.04
#: An object must reach this multiple of the lowest threshold.
CLEAR = 1.5
#: Two objects are parted where their neck is narrower than this share of the smaller one.
NECK = 0.85
#: What is narrower than this share of the diameter is debris.
SMALLEST = 0.45


def label_plane(channels: np.ndarray, contrast: Contrast, diameter: float) -> np.ndarray:
    """Label the objects of (channel, row, column) pixels from 1."""
    signal = _signal(channels, contrast)
    shrink = max(int(diameter / WORKING_DIAMETER), 1)
    diameter /= shrink
    mask, clear = _threshold(block_means(signal, shrink), diameter)
    labels = _split(_fill_holes(mask, diameter), diameter)
    # What barely passes the threshold anywhere is a swell of the background.
    clear_areas = np.bincount(labels.ravel(), clear.ravel())
    labels = _keep(labels, clear_areas > 0.1 * np.bincount(labels.ravel()))
    return enlarge(labels, shrink, signal.shape)


def _signal(channels: np.ndarray, contrast: Contrast) -> np.ndarray:
    values = _filled(channels)
    if contrast == "bright":
        return values.mean(axis=0)
    values = np.maximum(values, 0)
    density = -np.log(values / (values.max() or 1) + 0.03)
    if contrast == "dark":
        return density.mean(axis=0)
    return np.tensordot(hed_from_rgb.T.astype(np.float32), density, 1)[0]


def _filled(channels: np.ndarray) -> np.ndarray:
    """Convert to floats, with the median for NaN and for the zeros round an aligned image."""
    values = np.ma.filled(channels.astype(np.float32), np.nan)
    for plane in values:
        if 0 < np.mean(plane == 0) < 0.3:
            low, middle = np.nanquantile(plane[plane != 0], [0.001, 0.5])
            plane[(plane == 0) & (low > middle / 2)] = np.nan
        if not (known := np.isfinite(plane)).all():
            plane[~known] = np.median(plane[known]) if known.any() else 0
    return values


def _split(mask: np.ndarray, diameter: float) -> np.ndarray:
    """Label a mask, parted at its necks and without its specks."""
    pieces = ndi.label(mask)[0]
    areas = np.bincount(pieces.ravel())
    least = _disc_area(SMALLEST * diameter)
    depths = ndi.gaussian_filter(ndi.distance_transform_edt(mask).astype(np.float32), 0.7)
    labels = np.zeros(mask.shape, np.int32)
    count = 0
    for number, box in enumerate(ndi.find_objects(pieces), 1):
        if areas[number] < least:
            continue
        inside = pieces[box] == number
        depth = np.pad(depths[box] * inside, 1)
        # Summits that no real neck parts become one plateau. Half a pixel is the grid's own ripple.
        levelled = reconstruction(np.minimum(NECK * depth, depth - 0.5), depth)
        summits = local_maxima(levelled) & (depth > diameter / 10)
        seeds, seed_count = ndi.label(summits, np.ones((3, 3)))
        parts = inside * seed_count
        if seed_count > 1:
            parts = watershed(-depth, seeds, mask=depth > 0)[1:-1, 1:-1]
        labels[box][parts > 0] = parts[parts > 0] + count
        count += seed_count
    return _keep(labels, np.bincount(labels.ravel()) >= least)


def _keep(labels: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Keep the labels for which `kept` is true, and number them anew."""
    kept[0] = False
    return (kept.cumsum() * kept).astype(np.int32)[labels]


def _threshold(signal: np.ndarray, diameter: float) -> tuple[np.ndarray, np.ndarray]:
    """Find the foreground, and the pixels that stand well clear of the background."""
    sigma = max(diameter / 14, 0.8)
    side = int(BACKGROUND * diameter)
    signal = signal - signal.min()
    smooth = ndi.gaussian_filter(signal, sigma)
    # Continued outwards, so that light which rises towards a border counts as background too.
    opened = ndi.grey_opening(np.pad(smooth, side // 2, "edge"), side | 1)
    inner = (slice(side // 2, -(side // 2)),) * 2
    height = smooth - opened[inner]

    otsu = threshold_otsu(height.ravel())
    if not (bright := height[height > otsu]).size or _is_noise(smooth, side):
        return np.zeros(signal.shape, bool), np.zeros(signal.shape, bool)
    noise = _noise(signal, smooth, sigma)
    # In a crowded field, Otsu's threshold parts the dim objects from the bright ones.
    if bright.size > 0.4 * height.size and otsu > 10 * noise:
        otsu = threshold_otsu(height[height <= otsu])
    low, level = np.quantile(height[height <= otsu], [0.16, 0.5])
    # A clean background lets the threshold fall far below Otsu's. That of tissue does not.
    floor = min(max(4 * (level - low), FAINTEST * (np.median(bright) - level)), otsu - level)
    # In a nearly black image, the noise is single photons.
    two_photons = np.diff(np.unique(signal)).min() / (np.pi * sigma**2)
    floor = max(floor, 5 * noise, two_photons, 1e-4 * smooth.max())
    height -= level
    nearby = ndi.maximum_filter(ndi.gaussian_filter(height, 1.5 * sigma), int(diameter) | 1)
    return height > np.maximum(EDGE * nearby, floor), height > CLEAR * floor


def _is_noise(smooth: np.ndarray, side: int) -> bool:
    """Say whether the ripples are Gaussian, as those of noise are however coarse its grain."""
    ripples = (smooth - ndi.uniform_filter(smooth, side))[::2, ::2].astype(float)
    scores = (ripples - ripples.mean()) / (ripples.std() or 1)
    squares = scores * scores
    return bool(abs(np.mean(squares * scores)) < 0.1 and abs(np.mean(squares**2) - 3) < 0.2)


def _noise(signal: np.ndarray, smooth: np.ndarray, sigma: float) -> float:
    """Estimate the deviation of the noise that smoothing has left, from the quieter pixels."""
    detail = smooth - ndi.gaussian_filter(smooth, sigma)
    quiet = np.quantile(ndi.uniform_filter(detail**2, int(4 * sigma))[::2, ::2], 0.2)
    # In the quietest fifth of white noise, the detail is about 0.3 of that deviation.
    by_detail = np.sqrt(max(quiet, 0)) / 0.3
    # A crowded field has no quiet part. Neighbouring pixels tell too, but miss a coarse grain.
    by_neighbours = np.abs(np.diff(signal[::2])).mean() / (4 * sigma)
    return float(min(by_detail, 1.5 * by_neighbours))


def _fill_holes(mask: np.ndarray, diameter: float) -> np.ndarray:
    holes = ndi.label(~mask)[0]
    return mask | (np.bincount(holes.ravel()) < _disc_area(diameter))[holes]


def _disc_area(diameter: float) -> float:
    return np.pi / 4 * diameter**2
