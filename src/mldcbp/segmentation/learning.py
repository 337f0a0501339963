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


class _Sample(NamedTuple):
    """The candidates in and around some squares, with a row for each."""

    evidence: np.ndarray
    #: That of its square, or 0 if it lies in none.
    weights: np.ndarray
    is_cell: np.ndarray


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
    finder = replace(finder, segmenter=WATERSHED)
    tried: dict[ObjectFinder, float] = {}
    parts: dict[ObjectFinder, list[_Sample]] = {}
    marked = []
    for done, (image, squares) in enumerate(images):
        if progress:
            progress(done, count)
        tried = tried or _settings_to_try(finder, image)
        marked += [square.weight for square in squares for _ in square.centres]
        finders = list(dict.fromkeys([finder, *tried]))
        work = partial(_samples, image, squares, finder.diameter_in(image))
        for one, samples in zip(finders, run_jobs(work, zip(finders), len(finders)), strict=True):
            parts.setdefault(one, []).extend(samples)
    joined = {
        one: _Sample(*map(np.concatenate, zip(*some, strict=True)))
        for one, some in parts.items()
        if some
    }
    if not marked or not (old := joined.get(finder)):
        raise Refusal("These squares hold no cell that the finder can see. Recount more of them.")
    # The squares say by what factor the count is off. Their surroundings hold far more candidates,
    # so a threshold that is set there is steadier.
    was_found = old.evidence @ (finder.weights or RECIPES[finder.contrast].weights) > 0
    wanted = round(was_found.sum() * sum(marked) / max(old.weights[was_found].sum(), min(marked)))
    scores = {}
    for one in tried.keys() & joined.keys():
        sample = joined[one]
        weights = _fit(sample, RECIPES[one.contrast].weights, wanted)
        is_kept = (sample.evidence @ weights > 0) & (sample.weights > 0)
        f1 = 2 * sample.is_cell[is_kept].sum() / (is_kept.sum() + len(marked))
        scores[replace(one, weights=weights)] = f1 - tried[one]
    return max(scores, key=lambda one: (scores[one], one.diameter))


def _settings_to_try(finder: ObjectFinder, image: Image) -> dict[ObjectFinder, float]:
    """List some finders like this one, each with the cost of changing to it."""
    assert finder.diameter is not None
    is_stained = image.channels == 3 and finder.channel is None and finder.contrast != "bright"
    contrasts: list[Contrast] = ["dark", "haematoxylin"] if is_stained else [finder.contrast]
    return {
        replace(finder, diameter=diameter, contrast=contrast, weights=None): (
            _COST_OF_CHANGE * (abs(doublings) + (contrast != finder.contrast))
        )
        for contrast in contrasts
        for doublings in _DOUBLINGS.tolist()
        if MIN_DIAMETER <= (diameter := round(finder.diameter * 2**doublings, 1)) <= MAX_DIAMETER
    }


def _samples(
    image: Image, squares: Sequence[MarkedSquare], diameter: float, finder: ObjectFinder
) -> list[_Sample]:
    """Find the candidates around an image's squares, and match those inside to the marks."""
    watershed = finder.watershed(image)
    shape = np.array(image.shape)
    is_tiled = shape.max() > TILE_SIDE
    standard = finder.survey(image) if is_tiled else None
    margin = int(15 * diameter) if is_tiled else shape.max()
    by_window: dict[tuple[int, ...], list[MarkedSquare]] = {}
    for square in squares:
        corners = (np.reshape(square.box, (2, 2)) + np.c_[[-margin, margin]]).clip(0, shape)
        by_window.setdefault(tuple(corners.ravel().tolist()), []).append(square)
    samples = []
    for (top, left, bottom, right), inside in by_window.items():
        pixels = np.asanyarray(finder.channels_of(image)[:, top:bottom, left:right])
        if (candidates := watershed.candidates(pixels, standard)) is None:
            continue
        labels = candidates.pieces.labels[0]
        numbers = np.flatnonzero(candidates.pieces.counts > 3)
        small = np.reshape(ndi.center_of_mass(labels > 0, labels, numbers), (-1, 2))
        centres = (small + 0.5) * watershed.shrink - 0.5 + (top, left)
        sample = _Sample(
            candidates.evidence[numbers], np.zeros(len(numbers)), np.zeros(len(numbers), bool)
        )
        # Of two pieces of one cell, the more convincing is taken for it.
        preference = np.tanh(sample.evidence @ watershed.recipe.weights / 4)
        for square in inside:
            own = ((centres >= square.box[:2]) & (centres < square.box[2:])).all(axis=1)
            sample.weights[own] += square.weight
            sample.is_cell[own] = _are_matched(
                centres[own] / diameter, square.centres / diameter, preference[own]
            )
        samples.append(sample)
    return samples


def _are_matched(found: np.ndarray, marked: np.ndarray, preference: np.ndarray) -> np.ndarray:
    """Pair each mark with at most one centre within half a diameter, and mark those centres."""
    distances = cdist(found, marked)
    gains = np.where(distances < 0.5, 2 - distances + preference[:, None] / 2, 0)
    pairs = linear_sum_assignment(gains, maximize=True)
    return np.isin(np.arange(len(found)), pairs[0][gains[pairs] > 0])


def _fit(sample: _Sample, usual: Sequence[float], wanted: int) -> tuple[float, ...]:
    """Fit the weights by logistic regression, with a constant that keeps so many candidates."""
    evidence = sample.evidence[sample.weights > 0]
    signs = np.where(sample.is_cell[sample.weights > 0], -1, 1)

    def loss(weights: np.ndarray) -> float:
        misfit = np.logaddexp(0, signs * (evidence @ weights)).sum()
        return float(misfit + _STIFFNESS * np.sum((weights - usual)[1:] ** 2))

    weights = minimize(loss, usual).x
    scores = np.sort(sample.evidence @ weights)[::-1]
    kept = int(np.clip(wanted, 1, len(scores)))
    # Halfway to the next candidate. Where all are needed, any others are welcome too.
    weights[0] -= np.r_[scores, scores[-1] - 2][kept - 1 : kept + 1].mean()
    return tuple(weights.round(3))
