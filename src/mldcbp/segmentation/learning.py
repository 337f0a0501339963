"""Fitting our finder to squares in which a person has marked every cell."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage as ndi
from scipy.optimize import linear_sum_assignment, minimize
from scipy.spatial.distance import cdist

from mldcbp.core.image import Image
from mldcbp.core.messages import Refusal
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.segmentation.finder import TILE_SIDE, WATERSHED, WATERSHEDS, ObjectFinder
from mldcbp.segmentation.signals import Contrast
from mldcbp.segmentation.tiling import MAX_DIAMETER, MIN_DIAMETER
from mldcbp.segmentation.watershed import RECIPES

#: The diameters that are tried, as doublings of the present one.
_DOUBLINGS = np.arange(-3, 5) / 4
#: Another setting must raise F1 by this much for each doubling, or for another contrast.
_COST_OF_CHANGE = 0.05
#: How firmly the weights are held to the usual ones.
_STIFFNESS = 2.0


class MarkedSquare(NamedTuple):
    """A square of an image, and the (row, column) of every cell in it."""

    #: Its top, left, bottom and right.
    box: tuple[int, int, int, int]
    centres: np.ndarray
    #: How many squares of the folder it stands for.
    weight: float


def learn_finder(
    finder: ObjectFinder,
    images: Iterable[tuple[Image, Sequence[MarkedSquare]]],
    count: int,
    progress: Progress | None = None,
) -> ObjectFinder:
    """Choose the diameter, contrast and weights that best find the cells marked in some images."""
    if finder.segmenter not in WATERSHEDS or finder.diameter is None:
        raise Refusal(
            'Only the built-in finder can learn. Find the objects with "watershed" first.'
        )
    tried: dict[ObjectFinder, float] = {}
    parts: dict[ObjectFinder, list[np.ndarray]] = {}
    marked = []
    for done, (image, squares) in enumerate(images):
        if progress:
            progress(done, count)
        tried = tried or _settings_to_try(finder, image)
        marked += [square.weight for square in squares for _ in square.centres]
        work = partial(_candidates_in, image, squares, finder.diameter_in(image))
        for one, rows in zip(tried, run_jobs(work, zip(tried), len(tried)), strict=True):
            parts.setdefault(one, []).extend(rows)
    scores = {}
    for one, cost in tried.items():
        if parts[one]:
            weights, f1 = _fit(np.array(parts[one]), RECIPES[one.contrast].weights, marked)
            scores[replace(one, weights=weights)] = f1 - cost
    if not marked or not scores:
        raise Refusal("These squares hold no cell that the finder can see. Recount more of them.")
    return max(scores, key=scores.__getitem__)


def _settings_to_try(finder: ObjectFinder, image: Image) -> dict[ObjectFinder, float]:
    """List some finders like this one, each with the cost of changing to it."""
    assert finder.diameter is not None
    is_stained = image.channels == 3 and finder.channel is None and finder.contrast != "bright"
    contrasts: list[Contrast] = ["dark", "haematoxylin"] if is_stained else [finder.contrast]
    return {
        replace(finder, diameter=diameter, contrast=contrast, segmenter=WATERSHED, weights=None): (
            _COST_OF_CHANGE * (abs(doublings) + (contrast != finder.contrast))
        )
        for contrast in contrasts
        for doublings in _DOUBLINGS.tolist()
        if MIN_DIAMETER <= (diameter := round(finder.diameter * 2**doublings, 1)) <= MAX_DIAMETER
    }


def _candidates_in(
    image: Image, squares: Sequence[MarkedSquare], diameter: float, finder: ObjectFinder
) -> list[np.ndarray]:
    """Make a row for each candidate: its square's weight, whether it is a cell, its evidence."""
    watershed = finder.watershed(image)
    shape = np.array(image.shape)
    is_tiled = shape.max() > TILE_SIDE
    standard = finder.survey(image) if is_tiled else None
    margin = int(10 * watershed.size.diameter) if is_tiled else shape.max()
    by_window: dict[tuple[int, ...], list[MarkedSquare]] = {}
    for square in squares:
        corners = (np.reshape(square.box, (2, 2)) + np.c_[[-margin, margin]]).clip(0, shape)
        by_window.setdefault(tuple(corners.ravel().tolist()), []).append(square)
    rows: list[np.ndarray] = []
    for (top, left, bottom, right), inside in by_window.items():
        pixels = np.asanyarray(finder.channels_of(image)[:, top:bottom, left:right])
        if (candidates := watershed.candidates(pixels, standard)) is None:
            continue
        labels = candidates.pieces.labels[0]
        numbers = np.flatnonzero(candidates.pieces.counts > 3)
        small = np.reshape(ndi.center_of_mass(labels > 0, labels, numbers), (-1, 2))
        centres = (small + 0.5) * watershed.shrink - 0.5 + (top, left)
        for square in inside:
            is_inside = ((centres >= square.box[:2]) & (centres < square.box[2:])).all(axis=1)
            evidence = candidates.evidence[numbers[is_inside]]
            # Of two pieces of one cell, the more convincing is taken for it.
            preference = np.tanh(evidence @ watershed.recipe.weights / 4)
            is_cell = _are_matched(
                centres[is_inside] / diameter, square.centres / diameter, preference
            )
            rows.extend(np.column_stack([np.full(len(evidence), square.weight), is_cell, evidence]))
    return rows


def _are_matched(found: np.ndarray, marked: np.ndarray, preference: np.ndarray) -> np.ndarray:
    """Pair each mark with at most one centre within half a diameter, and mark those centres."""
    distances = cdist(found, marked)
    gains = np.where(distances < 0.5, 2 - distances + preference[:, None] / 2, 0)
    pairs = linear_sum_assignment(gains, maximize=True)
    return np.isin(np.arange(len(found)), pairs[0][gains[pairs] > 0])


def _fit(
    rows: np.ndarray, usual: Sequence[float], marked: Sequence[float]
) -> tuple[tuple[float, ...], float]:
    """Fit the weights by logistic regression, so that as many are found as marked. Adds the F1."""
    stands_for, is_cell, evidence = rows[:, 0], rows[:, 1], rows[:, 2:]

    def loss(weights: np.ndarray) -> float:
        misfit = np.logaddexp(0, (1 - 2 * is_cell) * (evidence @ weights)).sum()
        return float(misfit + _STIFFNESS * np.sum((weights - usual)[1:] ** 2))

    weights = minimize(loss, usual).x
    scores = evidence @ weights
    order = np.argsort(-scores)
    kept = int(np.abs(stands_for[order].cumsum() - sum(marked)).argmin()) + 1
    # Halfway to the next candidate. Where all were needed, any others are welcome too.
    weights[0] -= np.r_[scores[order], scores.min() - 2][kept - 1 : kept + 1].mean()
    return tuple(weights.round(3)), 2 * is_cell[order[:kept]].sum() / (kept + len(marked))
