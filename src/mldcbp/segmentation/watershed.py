"""Our own finder: a threshold, a watershed, and a test of each piece."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mldcbp.core.jit import kernel
from mldcbp.segmentation.foreground import Recipe, Size, foreground
from mldcbp.segmentation.signals import (
    FAINTEST_STAIN,
    Contrast,
    block_means,
    enlarge,
    signal,
    without_dark_nuclei,
)
from mldcbp.segmentation.splitting import Pieces, split

#: Larger objects are found on a smaller copy, in which they are still this many pixels across.
WORKING_DIAMETER = 16
#: For the objects that stand out clearly, by which the settings are estimated.
CLEAR: dict[Contrast, Recipe] = {
    "bright": Recipe((2.2, 1.3, 1.0, 5, 0.5, 0.5)),
    "dark": Recipe((1.6, 1.2, 1.0, 5, 0.5, 1.0), 0.01),
    "haematoxylin": Recipe((1.4, 1.1, 1.0, 5, 0.5, 1.5), FAINTEST_STAIN),
}
#: In a section, many nuclei are paler than those. Their shape has to vouch for them.
RECIPES: dict[Contrast, Recipe] = CLEAR | {
    "haematoxylin": Recipe((1.0, 1.0, 0.5, 6, 0.7, 1.5), FAINTEST_STAIN, 0.03, 0.15, 1.2, 0.55)
}


class Standard(NamedTuple):
    """What all tiles of a slide are judged by, or a tile without nuclei would lower its bar."""

    floor: float
    #: That of the outlines of clear objects.
    sharpness: float


class Candidates(NamedTuple):
    """What may be objects, with a row of measures for each label from 0."""

    pieces: Pieces
    #: The mean slope of the signal at its outline.
    sharpness: np.ndarray
    #: A column for each of a recipe's weights.
    evidence: np.ndarray
    standard: Standard

    def are_objects(self, weights: Sequence[float]) -> np.ndarray:
        """Mark those whose evidence is enough."""
        return np.asarray((self.evidence @ weights > 0) & (self.pieces.counts > 3))


class Watershed(NamedTuple):
    """Finds objects in (channel, row, column) pixels, which may have depth as a first axis."""

    contrast: Contrast
    size: Size
    recipe: Recipe
    whole_cells: bool = False

    @property
    def shrink(self) -> int:
        """Say how many times smaller the copy is on which objects are found."""
        return max(int(self.size.diameter / WORKING_DIAMETER), 1)

    def candidates(
        self, channels: np.ndarray, standard: Standard | None = None
    ) -> Candidates | None:
        """Find the candidates on the smaller copy, or None if nothing stands out."""
        values = signal(channels, self.contrast)
        small = block_means(values.reshape(-1, *values.shape[-2:]), self.shrink)
        if self.whole_cells and self.contrast == "dark":
            small = without_dark_nuclei(small)
        size = self.size._replace(diameter=self.size.diameter / self.shrink)
        return find_candidates(small, size, self.recipe, standard)

    def label(self, channels: np.ndarray, standard: Standard | None = None) -> np.ndarray:
        """Label the objects from 1."""
        shape = *channels.shape[:-3], *channels.shape[-2:]
        if (candidates := self.candidates(channels, standard)) is None:
            return np.zeros(shape, np.int32)
        is_kept = candidates.are_objects(self.recipe.weights)
        labels = (is_kept.cumsum() * is_kept).astype(np.int32)[candidates.pieces.labels]
        return enlarge(labels, self.shrink, shape).reshape(shape)


def find_candidates(
    values: np.ndarray, size: Size, recipe: Recipe, standard: Standard | None = None
) -> Candidates | None:
    """Split what is bright in a (depth, row, column) signal, and weigh up each piece."""
    thresholded = foreground(values, size, recipe, standard and standard.floor)
    if thresholded is None or not thresholded.mask.any():
        return None
    mask, height, floor = thresholded
    pieces = split(mask, np.maximum(height, floor), size)
    sharpness, is_cut = _outlines(pieces.labels, height, len(pieces.counts))
    widest_sections = pieces.counts / np.maximum(2 / 3 * pieces.thickness, 1)
    sizes = np.clip(widest_sections / size.area, 1e-6, 1)
    heights = np.maximum(pieces.brightness / floor, 1)
    if standard is None:
        # The clear objects say what sharp is, and one very bright speck cannot outvote them.
        votes = sizes * pieces.fills**8 * np.minimum(heights, 10) * (pieces.counts > 0)
        usual = np.quantile(sharpness, 0.6, weights=votes, method="inverted_cdf")
        standard = Standard(floor, float(usual) or 1)
    evidence = [
        np.ones(len(sizes)),
        np.log(sizes),
        np.log(np.clip(sharpness / standard.sharpness, 1e-3, 1.35)),
        np.log(pieces.fills),
        np.log(np.minimum(heights, 4.5)),
        is_cut,
    ]
    return Candidates(pieces, sharpness, np.column_stack(evidence), standard)


@kernel
def _outlines(labels: np.ndarray, height: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Measure each label's mean slope where it meets the background, and whether it is cut."""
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
