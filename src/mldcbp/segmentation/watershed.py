"""Our own finder: a threshold, a watershed, and a test of each piece."""

from typing import NamedTuple

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.segmentation.foreground import Foreground, Size, foreground
from mldcbp.segmentation.signals import LEAST_HEIGHT, Contrast, block_means, enlarge, signal
from mldcbp.segmentation.splitting import Pieces, split

#: Larger objects are found on a smaller copy, in which they are still this many pixels across.
WORKING_DIAMETER = 16
#: The weights of the evidence for an object: a constant; the logarithms of its size, of the
#: sharpness of its outline, of its fit to an ellipse and of its height above the floor; and
#: whether the image's edge cuts it.
WEIGHTS = {
    "bright": np.array([2.2, 1.3, 1.0, 5, 0.5, 0.5]),
    "dark": np.array([1.6, 1.2, 1.0, 5, 0.5, 1.0]),
    "haematoxylin": np.array([1.4, 1.1, 1.0, 5, 0.5, 1.5]),
}


class Objects(NamedTuple):
    """Labels 1, 2, ..., and the measures of each."""

    labels: np.ndarray
    areas: np.ndarray
    fills: np.ndarray
    roundness: np.ndarray
    #: The mean slope of the signal at its outline.
    sharpness: np.ndarray


def label(channels: np.ndarray, contrast: Contrast, size: Size) -> np.ndarray:
    """Labels 1, 2, ... for (channel, row, column) pixels, which may have depth as a first axis."""
    values = signal(channels, contrast)
    volume = values.reshape(-1, *values.shape[-2:])
    shrink = max(int(size.diameter / WORKING_DIAMETER), 1)
    small_size = size._replace(diameter=size.diameter / shrink)
    if found := segment(block_means(volume, shrink), contrast, small_size):
        return enlarge(found.labels, shrink, volume.shape).reshape(values.shape)
    return np.zeros(values.shape, np.int32)


def segment(values: np.ndarray, contrast: Contrast, size: Size) -> Objects | None:
    """The bright objects of a (depth, row, column) signal, or None if there are none."""
    found = foreground(values, size, LEAST_HEIGHT[contrast])
    if found is None or not found.mask.any():
        return None
    pieces = split(found.mask, np.maximum(found.height, found.floor), size)
    sharpness, is_cut = _outlines(pieces.labels, found.height, len(pieces.counts))
    is_kept = _evidence(pieces, found, sharpness, is_cut, size) @ WEIGHTS[contrast] > 0
    is_kept &= pieces.counts > 3
    if not is_kept.any():
        return None
    labels = (is_kept.cumsum() * is_kept).astype(np.int32)[pieces.labels]
    measures = pieces.counts, pieces.fills, pieces.roundness, sharpness
    return Objects(labels, *(measure[is_kept] for measure in measures))


def _evidence(
    pieces: Pieces, found: Foreground, sharpness: np.ndarray, is_cut: np.ndarray, size: Size
) -> np.ndarray:
    """A row for each piece, and a column for each of the `WEIGHTS`."""
    widest_sections = pieces.counts / np.maximum(2 / 3 * pieces.thickness, 1)
    sizes = np.clip(widest_sections / size.area, 1e-6, 1)
    heights = np.maximum(pieces.brightness / found.floor, 1)
    # The clear objects say what sharp is, and one very bright speck cannot outvote them.
    votes = sizes * pieces.fills**8 * np.minimum(heights, 10) * (pieces.counts > 0)
    usual = np.quantile(sharpness, 0.6, weights=votes, method="inverted_cdf")
    return np.column_stack(
        [
            np.ones(len(sizes)),
            np.log(sizes),
            np.log(np.clip(sharpness / (usual or 1), 1e-3, 1.35)),
            np.log(pieces.fills),
            np.log(np.minimum(heights, 4.5)),
            is_cut,
        ]
    )


@kernel
def _outlines(labels: np.ndarray, height: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each label, the mean slope where it meets the background, and whether it is cut."""
    slopes = np.zeros(count)
    lengths = np.full(count, 1e-9)
    is_cut = np.zeros(count)
    _, rows, columns = labels.shape
    for number in range(len(labels)):
        plane, values = labels[number], height[number]
        for row in range(rows):
            for column in range(columns):
                label = plane[row, column]
                if not label:
                    continue
                if not (0 < row < rows - 1 and 0 < column < columns - 1):
                    is_cut[label] = 1
                    continue
                vertical = min(plane[row - 1, column], plane[row + 1, column])
                if not min(vertical, plane[row, column - 1], plane[row, column + 1]):
                    down = values[row + 1, column] - values[row - 1, column]
                    across = values[row, column + 1] - values[row, column - 1]
                    slopes[label] += np.sqrt(down * down + across * across) / 2
                    lengths[label] += 1
    for label in range(count):
        slopes[label] /= lengths[label]
    return slopes, is_cut
