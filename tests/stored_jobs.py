"""The inputs and the jobs whose results are kept in tests/stored, as version 0.3.0 gave them."""

from pathlib import Path

import numpy as np
from textures import cells, mosaic

STORED = Path(__file__).parent / "stored"
STUDY = STORED / "study"
_FIELDS = "images", "--group-by-folder", "--pixel-size", "0.5"

#: The arguments of a command that is run in STUDY, by the name of its stored table.
COMMANDS = {
    "cells": ("predict", "cells.mldcbp", *_FIELDS, "--measures"),
    "compartments": (
        *("predict", "cells.mldcbp", *_FIELDS),
        *("--within", "tissue.mldcbp", "--distance-to", "left"),
    ),
    "images": ("predict", "cells.mldcbp", *_FIELDS, "--whole-images"),
}
MAP_COMMAND = "map", "tissue.mldcbp", *_FIELDS


def coloured(grey):
    return np.dstack([grey, np.roll(grey, 1, axis=0), 255 - grey])


def with_markers(grey, labels):
    """(channel, row, column): a nuclear stain, the texture, and a marker of every third cell."""
    noise = np.random.default_rng(0).poisson(20, (3, *grey.shape))
    return (noise + np.stack([200 * (labels > 0), grey, 300 * (labels % 3 == 1)])).astype("u2")


def model_inputs(seed):
    """For each stored model, an image with its labels or strokes, and the labels' classes."""
    grey, labels, classes = cells((2, 6), seed=seed)
    rows, columns = np.indices(labels.shape) % 32 - 15.5
    nuclei = labels * (np.hypot(rows, columns) < 8)
    tissue, _, strokes = mosaic(96, seed=seed)
    return {
        "rgb": (coloured(grey), labels, classes),
        "channels": (with_markers(grey, labels), labels, classes),
        "cytoplasm": (with_markers(grey, nuclei), nuclei, classes),
        "tissue-rgb": (coloured(tissue), strokes, None),
    }
