"""The counts of many recipes from one reading of each image, and how long a recipe takes."""

import math
from collections.abc import Iterator, Sequence
from timeit import repeat

import numpy as np

from mldcbp.classifier.examples import naming
from mldcbp.classifier.intake import Intake
from mldcbp.core.image import Image, ImageSequence
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.tiles import TILE_SIDE
from mldcbp.features.recipe import Recipe, image_counts

#: The side of the image that the paper times its descriptors on.
TIMED_SIDE = 256


def count_all(
    images: ImageSequence, intake: Intake, recipes: Sequence[Recipe], progress: Progress
) -> dict[Recipe, np.ndarray]:
    """Each recipe's counts, with a row per image. `intake` says which images are comparable."""
    rows: list[list[np.ndarray]] = []

    def report(*_: int) -> None:
        progress(len(rows), len(images))

    for index in range(len(images)):
        image = images.image(index)
        with naming(images.name(index)):
            intake = intake.with_pixel_size(image.pixel_size)
            rows.append(list(map(_compact, _counts(intake.admit(image), recipes, report))))
    return dict(zip(recipes, map(np.array, zip(*rows, strict=True)), strict=True))


def timing_patch(image: Image) -> np.ndarray:
    """The middle of the first plane, cut or mirrored to `TIMED_SIDE` on each side."""
    plane = image.data[next(image.plane_indices())]
    top, left = (max(0, side - TIMED_SIDE) // 2 for side in plane.shape[1:])
    middle = np.asarray(plane[:, top : top + TIMED_SIDE, left : left + TIMED_SIDE])
    lacking = [(0, TIMED_SIDE - side) for side in middle.shape[1:]]
    return np.pad(middle, [(0, 0), *lacking], mode="symmetric")


def milliseconds(recipe: Recipe, patch: np.ndarray) -> float:
    """On one thread. The best of several runs holds neither compilation nor other programs."""
    whole = slice(0, TIMED_SIDE), slice(0, TIMED_SIDE)
    runs = repeat(lambda: recipe.total(patch, recipe.survey(patch), whole), number=1, repeat=7)
    return 1000 * min(runs)


def _counts(image: Image, recipes: Sequence[Recipe], progress: Progress) -> Iterator[np.ndarray]:
    """The threads share the recipes, or a large image's tiles, so that no job takes long."""
    if math.prod(image.shape) > TILE_SIDE**2:
        return (image_counts(recipe, image, progress) for recipe in recipes)
    return run_jobs(image_counts, ((recipe, image) for recipe in recipes), len(recipes), progress)


def _compact(counts: np.ndarray) -> np.ndarray:
    """Some 20,000 counts are kept for each image, and most fit into two bytes."""
    return counts.astype(np.min_scalar_type(counts.max())) if counts.dtype.kind == "i" else counts
