"""Sample data: simulated fluorescent nuclei, and a stained section that ships in scikit-image."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter
from skimage import data, draw, morphology

#: The staining patterns of the nuclei: thick bands of chromatin, fine threads, and foci.
CLASSES = "banded", "fibrous", "granular"
#: The (row, column) corners of each stroke on the section.
STROKES = {
    "epithelium": (
        [(50, 30), (110, 70), (180, 130)],
        [(40, 345), (100, 400), (170, 425), (245, 400)],
        [(350, 290), (410, 335), (465, 320)],
        [(330, 95), (400, 125), (470, 95)],
    ),
    "lumen": (
        [(105, 324), (140, 344), (178, 368)],
        [(305, 12), (345, 26), (385, 16)],
        [(412, 440), (445, 452)],
    ),
    "stroma": (
        [(265, 150), (330, 190), (420, 200), (480, 215)],
        [(225, 280), (275, 270), (290, 330)],
        [(40, 475), (150, 488), (270, 480), (350, 420)],
    ),
}
#: The key in a layer's metadata that marks it as a sample.
SAMPLE = "mldcbp_sample"
_SIDE, _ACROSS = 512, 7


def cells() -> list[tuple[Any, dict[str, Any], str]]:
    """Simulate segmented nuclei with three staining patterns, four of each annotated."""
    image, labels, classes = make_cells()
    annotated = [
        label for name in CLASSES for label in [n for n in classes if classes[n] == name][1::4][:4]
    ]
    features = {"index": annotated, "class": [classes[label] for label in annotated]}
    return [
        (image, {"name": "sample", "metadata": {SAMPLE: True}}, "image"),
        (labels, {"name": "cells", "features": features, "metadata": {SAMPLE: True}}, "labels"),
    ]


def tissue() -> list[tuple[Any, dict[str, Any], str]]:
    """Load colonic glands stained with DAB and haematoxylin, with a few strokes on each tissue."""
    image, strokes = make_tissue()
    features = {"index": [1, 2, 3], "class": list(STROKES)}
    style = {
        "name": "strokes",
        "features": features,
        "metadata": {"strokes": True, SAMPLE: True},
        "opacity": 1,
    }
    return [
        (image, {"name": "tissue", "rgb": True, "metadata": {SAMPLE: True}}, "image"),
        (strokes, style, "labels"),
    ]


def make_cells(seed: int = 0) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
    """Simulate a field of nuclei. Return it with its labels and the true class of each."""
    random = np.random.default_rng(seed)
    labels = _nuclei(random)
    kinds = np.r_[1, random.permutation(np.arange(_ACROSS**2 - 1) % 3)]
    patterns = _patterns(random)
    light = np.zeros(labels.shape)
    for label, kind in enumerate(kinds, 1):
        # Brightness varies from one nucleus to the next and says nothing of the pattern.
        stain = patterns[kind][labels == label]
        light[labels == label] = random.uniform(70, 125) * stain / stain.mean()
    blurred = 0.9 * gaussian_filter(light, 0.8) + 0.1 * gaussian_filter(light, 8)
    image = (random.poisson(4 * (blurred + 8)) / 4).clip(0, 255).astype(np.uint8)
    return image, labels, {label: CLASSES[kind] for label, kind in enumerate(kinds, 1)}


def make_tissue() -> tuple[np.ndarray, np.ndarray]:
    """Make the RGB image, and strokes whose values count the classes of `STROKES` from 1."""
    image = data.immunohistochemistry()
    strokes = np.zeros(image.shape[:2], np.uint8)
    for value, lines in enumerate(STROKES.values(), 1):
        for start, end in (pair for line in lines for pair in pairwise(line)):
            strokes[draw.line(*start, *end)] = value
    return image, morphology.dilation(strokes, morphology.disk(2))


def _nuclei(random: np.random.Generator) -> np.ndarray:
    """Draw uneven ellipses that start on a grid, and wander as far as their neighbours let them."""
    centres = (np.indices((_ACROSS, _ACROSS)).reshape(2, -1).T + 0.5) * _SIDE / _ACROSS
    for number in random.integers(1, len(centres), 4000):
        moved = np.clip(centres[number] + random.normal(0, 6, 2), 30, _SIDE - 30)
        if np.delete(np.linalg.norm(centres - moved, axis=1), number).min() > 56:
            centres[number] = moved
    labels = np.zeros((_SIDE, _SIDE), np.uint16)
    angles = np.linspace(0, 2 * np.pi, 48)
    for label, (row, column) in enumerate(centres, 1):
        turn, dent = random.uniform(0, 2 * np.pi, 2)
        oval = random.uniform(0.05, 0.16) * np.cos(2 * angles + turn)
        radii = random.uniform(20, 24) * (1 + oval + 0.03 * np.cos(3 * angles + dent))
        outline = row + radii * np.sin(angles), column + radii * np.cos(angles)
        labels[draw.polygon(*outline, labels.shape)] = label
    return labels


def _patterns(random: np.random.Generator) -> list[np.ndarray]:
    """Simulate a whole field of each of `CLASSES`."""

    def ripples(sigma: float) -> np.ndarray:
        noise = random.normal(size=(_SIDE, _SIDE))
        band = gaussian_filter(noise, sigma) - gaussian_filter(noise, 1.3 * sigma)
        return band / band.std()

    bands = 1 + 0.45 * np.tanh(2 * ripples(3))
    threads = 0.6 + np.exp(-((ripples(2.2) / 0.35) ** 2))
    foci = 1 + 28 * gaussian_filter(1.0 * (random.random((_SIDE, _SIDE)) < 0.012), 1.3).clip(0, 0.1)
    return [bands, threads, foci]
