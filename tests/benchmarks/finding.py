"""The figures of docs/accuracy.md: python tests/benchmarks/finding.py DATA [SET ...]

Objects are found with no settings, in the images as they are and in altered copies. The peer is
a threshold (Li's for fluorescence, else Otsu's) and a watershed. It is told the diameter, and
whether the objects are dark.
"""

import sys
import time
from itertools import starmap
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from scipy import ndimage as ndi
from skimage.color import rgb2gray, rgb2hed
from skimage.feature import peak_local_max
from skimage.filters import threshold_li, threshold_otsu
from skimage.segmentation import watershed

import mldcbp
from mldcbp.core.image import as_image

#: Each set's folder, the fields that are scored, and what the peer thresholds.
SETS = {
    "fluo": ("fields/dsb2018", "fluo_*", lambda image: image),
    "stain": ("fields/dsb2018", "stain_*", lambda image: -rgb2gray(image)),
    "hela": ("fields/hela", "*", lambda image: image),
    "gowt1": ("fields/gowt1", "*", lambda image: image),
    "chula_rbc": ("objects/chula_rbc", "*[05]0.*", lambda image: -rgb2gray(image)),
    "consep": ("objects/consep", "test_*", lambda image: rgb2hed(image)[..., 0]),
}


def fields(data, folder, pattern):
    for path in sorted(Path(data, folder, "images").glob(pattern)):
        truth = next(Path(data, folder, "labels").glob(f"{path.stem}.*"))
        yield iio.imread(path), iio.imread(truth)


def rescaled(zoom):
    def change(image, truth):
        zooms = (zoom, zoom, 1)[: image.ndim]
        return ndi.zoom(image, zooms, order=1), ndi.zoom(truth, zoom, order=0)

    return change


def dimmed(image, truth):
    """To a tenth, with a camera's noise on top."""
    light = (image - image.min() * (image.ndim == 2)) / 10
    deviation = 0.02 * np.quantile(light, 0.99)
    return light + np.random.default_rng(0).normal(0, deviation, image.shape), truth


def unevenly_lit(image, truth):
    """Half as bright in the corners, over a haze that grows from left to right."""
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, n) for n in truth.shape), indexing="ij")
    light = 1 - (rows**2 + columns**2) / 4
    if image.ndim == 3:
        return image * light[..., None], truth
    image = image - image.min()
    return light * (image + 0.1 * np.quantile(image, 0.99) * (2 + columns)), truth


def with_speck(image, truth):
    """As wide as an object, and 60 times as bright or else black."""
    rows, columns = np.indices(truth.shape)
    speck = ndi.gaussian_filter(
        1.0 * (np.hypot(rows - 90, columns - 90) < diameter_of(truth) / 2), 1
    )
    if image.ndim == 3:
        return image * (1 - speck[..., None]), truth
    return image + 60 * np.quantile(image, 0.99) * speck, truth


CHANGES = {
    "as it is": lambda image, truth: (image, truth),
    "half size": rescaled(0.5),
    "1.7 times": rescaled(1.7),
    "dim and noisy": dimmed,
    "unevenly lit": unevenly_lit,
    "with a speck": with_speck,
}


def diameter_of(truth):
    return max(np.sqrt(4 / np.pi * np.median(np.unique_counts(truth[truth > 0]).counts)), 4)


def peer(signal, diameter, threshold):
    smooth = ndi.gaussian_filter(signal.astype(float), diameter / 12)
    mask = ndi.binary_fill_holes(smooth > threshold(smooth))
    depth = ndi.gaussian_filter(ndi.distance_transform_edt(mask), diameter / 12)
    peaks = peak_local_max(depth, int(diameter / 3), diameter / 8, exclude_border=False)
    seeds = np.zeros(mask.shape, int)
    seeds[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    return watershed(-depth, seeds, mask=mask)


def matches(truth, found):
    """The pairs with an intersection over union above a half, and the objects of each."""
    truth, found = truth.ravel().astype(int), found.ravel()
    pairs, shared = np.unique_counts(truth * (found.max() + 1) + found)
    true, own = np.divmod(pairs, found.max() + 1)
    areas, own_areas = np.bincount(truth), np.bincount(found)
    hits = (3 * shared > areas[true] + own_areas[own]) & (true > 0) & (own > 0)
    return np.array([hits.sum(), np.count_nonzero(areas[1:]), np.count_nonzero(own_areas[1:])])


def f1(truth, found):
    hits, true, own = matches(truth, found)
    return 2 * hits / (true + own)


def find(image):
    channel_axis = -1 if image.ndim == 3 else None
    return mldcbp.find_objects(image, None, channel_axis, segmenter="watershed")


def main(data, *names):
    print("| set |", " | ".join(CHANGES), "| the peer | times as fast, given the settings |")
    for name in names or SETS:
        folder, pattern, signal = SETS[name]
        originals = list(fields(data, folder, pattern))
        threshold = threshold_li if originals[0][0].ndim == 2 else threshold_otsu

        def score(truth, found, is_partly_outlined=name == "chula_rbc"):
            return np.divide(*matches(truth, found)[:2]) if is_partly_outlined else f1(truth, found)

        figures = [
            np.mean([score(truth, find(image)) for image, truth in starmap(change, originals)])
            for change in CHANGES.values()
        ]
        peers, seconds = [], np.zeros(2)
        for image, truth in originals:
            diameter = diameter_of(truth)
            picture = as_image(image, channel_axis=-1 if image.ndim == 3 else None)
            finder = mldcbp.ObjectFinder.estimate(picture, diameter, segmenter="watershed")
            start = time.perf_counter()
            theirs = peer(signal(image / 255), diameter, threshold)
            middle = time.perf_counter()
            finder.find(picture)
            seconds += middle - start, time.perf_counter() - middle
            peers.append(score(truth, theirs))
        figures += [np.mean(peers), seconds[0] / seconds[1]]
        print(f"| {name} |", *(f"{figure:.2f} |" for figure in figures), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
