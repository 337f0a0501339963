"""Training examples, measured once: from whole images, from regions or from strokes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mldcbp.classifier.intake import Intake
from mldcbp.core.image import Image, ImageSequence, PixelSize
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.features.brightness import brightness_statistics
from mldcbp.features.recipe import image_counts
from mldcbp.features.regions import Regions, regions_on

#: The kernel between all examples is held in memory, and the time to fit grows with its cube.
MAX_EXAMPLES = 5000

TOO_SMALL = "too small, too thin or too near the edge for a code"
NO_AREA = "no area inside the image"


class TooFewClasses(ValueError):
    """There is nothing to tell apart yet."""


@dataclass(frozen=True, eq=False)
class Examples:
    """Arrays with a row per example."""

    intake: Intake
    counts: np.ndarray
    classes: np.ndarray
    #: Examples of one group are held out together.
    groups: np.ndarray
    #: What the brightness control learns from.
    brightness: np.ndarray
    #: For strokes, the size of the window that was counted.
    window: int | None = None
    #: For strokes that have not been joined to others, the (row, column) of each window.
    centres: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.counts)

    def take(self, rows: np.ndarray) -> "Examples":
        centres = None if self.centres is None else self.centres[rows]
        return replace(
            self, centres=centres, **{name: getattr(self, name)[rows] for name in _COLUMNS}
        )

    @staticmethod
    def join(parts: Sequence["Examples"]) -> "Examples":
        intake = parts[0].intake
        for part in parts:
            intake = intake.with_pixel_size(part.intake.pixel_size)
        columns: Any = {
            name: np.concatenate([getattr(p, name) for p in parts]) for name in _COLUMNS
        }
        return replace(parts[0], intake=intake, centres=None, **columns)


_COLUMNS = "counts", "classes", "groups", "brightness"


def reasons_for_no_codes(coded: Any, areas: Any) -> np.ndarray:
    """A note for each region, which is empty if it has codes."""
    return np.where(coded, "", np.where(areas, TOO_SMALL, NO_AREA))


def check_classes(classes: Any, count: int | None = None) -> np.ndarray:
    """Classes as an array, refused before anything is measured if they cannot be learnt."""
    values = list(classes)
    if count is not None and len(values) != count:
        raise ValueError(f"There are {count} images but {len(values)} classes. Give one for each.")
    if len(values) > MAX_EXAMPLES:
        raise ValueError(
            f"There are {len(values):,} examples, and the limit is {MAX_EXAMPLES:,}. "
            "Use a sample of each class."
        )
    if any(value is None or value != value or np.ndim(value) for value in values):
        raise ValueError("Every example needs one class, as text or a number, but some have none.")
    array = np.asarray(values)
    if len(found := np.unique(array)) < 2:
        raise TooFewClasses(
            f"Training needs examples of at least two classes, but has {found.tolist()}."
        )
    return array


def measure_images(
    intake: Intake,
    images: Sequence[Any],
    wrap: Callable[[Any], Image],
    progress: Progress | None = None,
) -> Iterator[tuple[np.ndarray, np.ndarray, PixelSize | None]]:
    """The counts, the brightness statistics and the pixel size of each image."""
    from_files = isinstance(images, ImageSequence)
    jobs = (
        (intake, images[n : n + 1] if from_files else [wrap(images[n])], name_of(images, n))
        for n in range(len(images))
    )
    return run_jobs(_measure_image, jobs, len(images), progress, remote=from_files)


def image_at(images: Sequence[Any], index: int) -> Any:
    """An item, with whatever its file says of its axes and pixel size."""
    return images.image(index) if isinstance(images, ImageSequence) else images[index]


def name_of(images: Sequence[Any], index: int) -> str:
    return images.name(index) if isinstance(images, ImageSequence) else f"Image {index}"


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Say which of many inputs a refusal is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error


def _measure_image(intake: Intake, one: Sequence[Any], name: str) -> tuple[Any, ...]:
    image = image_at(one, 0)
    with naming(name):
        image = intake.admit(image)
        return (
            image_counts(intake.recipe, image),
            brightness_statistics(image.data),
            image.pixel_size,
        )


def region_examples(
    intake: Intake,
    image: Image,
    regions: Any,
    classes: Mapping[Any, Any],
    progress: Progress | None = None,
) -> Examples:
    """`classes` is keyed by label, or in a stack by (*plane, label) to name one plane."""
    image, parts, unseen = intake.admit(image), [], set(classes)
    labels_alone = any(not isinstance(key, tuple) for key in classes)
    planes = {key[:-1] for key in classes if isinstance(key, tuple)}
    for index in image.plane_indices():
        if not labels_alone and index not in planes:
            continue
        found = regions_on(image, regions, index)
        keys = {
            row: key
            for row, label in enumerate(found.table["label"].tolist())
            for key in (label, (*index, label))
            if key in classes
        }
        unseen -= set(keys.values())
        if keys:
            plane, rows = image.plane(index), list(keys)
            counts = found.all_counts(intake.recipe, plane, rows, progress)
            part = plane_examples(intake, plane, found, rows, counts)
            parts.append(replace(part, classes=np.array([classes[key] for key in keys.values()])))
    if unseen:
        raise ValueError(
            f"There is no region {sorted(unseen, key=str)[:10]}. Give labels that exist."
        )
    examples = Examples.join(parts)
    usable = examples.take(np.flatnonzero(examples.counts.any(axis=1)))
    if lost := set(examples.classes.tolist()) - set(usable.classes.tolist()):
        raise ValueError(f"Every example of {sorted(lost)} is {TOO_SMALL}. Choose larger regions.")
    return usable


def plane_examples(
    intake: Intake, plane: Image, regions: Regions, rows: Sequence[int], counts: np.ndarray
) -> Examples:
    """Some counted regions of an admitted plane, as yet without classes or groups."""
    brightness = [
        brightness_statistics(plane.data[:, *regions.box(row)], regions.mask(row, regions.box(row)))
        for row in rows
    ]
    unknown = np.zeros(len(rows), int)
    intake = intake.with_pixel_size(plane.pixel_size)
    return Examples(intake, counts, unknown, unknown, np.array(brightness))
