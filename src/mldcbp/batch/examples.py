"""Training examples from a listing: whole images, regions or strokes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.batch.dataset import check_sample, sample_rows, with_image_classes
from mldcbp.batch.listing import Listing
from mldcbp.batch.source import ImageSource, TableKey
from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.classifier.examples import MAX_EXAMPLES, TOO_SMALL, Examples, check_classes
from mldcbp.classifier.pixels.strokes import at_working_resolution
from mldcbp.classifier.training import TrainingImage
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.messages import Refusal, naming
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.regions import plane_name
from mldcbp.io.images.reading import is_image_file, read_class_names
from mldcbp.results.scores import Report, score_or_reason


@dataclass(frozen=True, eq=False)
class ListedExamples:
    """The examples of a listing, before any is measured. Build one with `list_examples`."""

    listing: Listing
    #: For each example: the number of its image, its region in that, and its class.
    rows: list[tuple[int, TableKey, str]]
    #: What was left out, and why.
    notes: tuple[str, ...] = ()

    @property
    def classes(self) -> np.ndarray:
        return np.array([name for *_, name in self.rows], str)

    def sample(self, per_class: int, seed: int = 0) -> "ListedExamples":
        check_sample(self.classes, per_class)
        return self._at_most(per_class, seed)

    def within_limit(self) -> "ListedExamples":
        """All examples, or if they are too many, a balanced sample and a note on it."""
        if len(self.rows) <= MAX_EXAMPLES:
            return self
        most = max(1, MAX_EXAMPLES // len(np.unique(self.classes)))
        sample = self._at_most(most, 0)
        note = (
            f"Of {len(self.rows):,} examples, a random sample of {len(sample.rows):,} is used, "
            f"with up to {most:,} of each class."
        )
        return replace(sample, notes=(*self.notes, note))

    def measure(
        self, model: TextureClassifier, progress: Progress | None = None
    ) -> tuple[Examples, tuple[str, ...]]:
        """The examples that could be measured, and notes on all that was left out."""
        check_classes(self.classes)
        chosen: dict[int, dict[TableKey, str]] = {}
        for number, key, name in self.rows:
            chosen.setdefault(number, {})[key] = name
        images = [
            TrainingImage(replace(self.listing.images[n], classes=image_classes).load)
            for n, image_classes in chosen.items()
        ]
        examples = model.measure(images, progress=progress).measurable()
        small = _left_out(len(self.rows) - len(examples), f"region(s), as {TOO_SMALL}")
        return examples, (*self.notes, *small, *self.listing.notes())

    def _at_most(self, per_class: int, seed: int) -> "ListedExamples":
        rows = sample_rows(self.classes, per_class, seed)
        return replace(self, rows=[self.rows[n] for n in rows])


def list_examples(listing: Listing, progress: Progress | None = None) -> ListedExamples:
    """Each image that has a class, or in a listing with regions, each region that has one.

    A region's class comes from the table, or else from its ROI file, or else from the class
    folder that its image is in.
    """
    if not listing.by_region:
        listing = with_image_classes(listing)
        whole = [(n, *item) for n, i in enumerate(listing.images) for item in i.classes.items()]
        return ListedExamples(listing, whole)
    if any(image.classes for image in listing.images):
        listing = listing.keeping(
            (i for i in listing.images if i.classes), "images without a class"
        )
    listing, notes = _with_regions(listing)
    images = listing.images
    rows = []
    found = run_jobs(_regions_in, zip(images), len(images), progress, remote=len(images) > 1)
    remarks = []
    for number, (regions, note) in enumerate(found):
        rows += [(number, key, name) for key, name in regions]
        remarks += [f"{images[number].name}: {note}"] if note else []
    if not any(name for *_, name in rows):
        rows = [(number, key, images[number].class_folder) for number, key, _ in rows]
    if not (rows := [row for row in rows if row[2]]):
        raise Refusal(
            "No region has a class. Give a table of file, label and class, ROI files with "
            "classes, or images in class folders."
        )
    if len(remarks) > 1:
        remarks = [f"{remarks[0]} So it is with {len(remarks) - 1:,} more."]
    return ListedExamples(listing, rows, (*notes, *remarks))


def measure_scribbles(
    model: TextureClassifier,
    listing: Listing,
    window: int,
    progress: Progress | None = None,
    downsample: float | None = None,
) -> tuple[Examples, dict[Any, int] | None, tuple[str, ...]]:
    """The examples of a listing whose regions are strokes, each class's value, and notes.

    Classes are named as in the files of strokes, or else after their values. The first image
    sets the working resolution.
    """
    listing, notes = _with_regions(listing)
    loaders = [partial(image.load, strokes=True) for image in listing.images]
    loaders[0] = partial(_at_working_resolution, loaders[0], downsample)
    paths = [image.regions for image in listing.images if isinstance(image.regions, Path)]
    names: dict[int, str] = {}
    for path in filter(is_image_file, paths):
        for value, name in read_class_names(path).items():
            if names.setdefault(value, name) != name:
                raise Refusal(
                    f"The value {value} is {name!r} in {path}, but {names[value]!r} elsewhere. "
                    "Paint each class with one value in all images."
                )
    examples = model.measure(list(map(TrainingImage, loaders)), window, progress)
    values = None
    if names:
        painted = examples.classes.tolist()
        classes = [names.get(value, str(value)) for value in painted]
        examples = replace(examples, classes=np.array(classes))
        values = dict(zip(classes, painted, strict=True))
    return examples, values, (*notes, *listing.notes())


def fit_and_score(
    model: TextureClassifier,
    examples: Examples,
    map_values: dict[Any, int] | None = None,
    progress: Progress | None = None,
) -> Report | str:
    """Fit the model, and give its cross-validated score, or the reason why there is none."""
    model.fit_examples(examples, map_values)
    return score_or_reason(model, examples, progress)


def _at_working_resolution(
    load: Callable[[], AnnotatedImage], downsample: float | None
) -> AnnotatedImage:
    annotated = load()
    return replace(annotated, image=at_working_resolution(annotated.image, downsample))


def _regions_in(image: ImageSource) -> tuple[list[tuple[TableKey, Any]], str]:
    """Each region with its class or None, and the note on them."""

    def regions() -> Iterator[tuple[TableKey, Any]]:
        for frame in annotated.regions.frames():
            objects = annotated.regions.objects(frame)
            planes = (plane_name(frame[number]) for number in objects["section"])
            keys = zip(planes, objects["label"].tolist(), strict=True)
            yield from zip(keys, annotated.classes_in(frame), strict=True)

    with naming(image.name):
        annotated = image.load()
        annotated.check_regions_exist()
        return list(regions()), annotated.note


def _with_regions(listing: Listing) -> tuple[Listing, tuple[str, ...]]:
    """People annotate some of their images, not all. But a table's regions must be there."""
    kept = [image for image in listing.images if image.regions]
    for image in listing.images:
        listed = any(label is not None for _, label in image.classes)
        if image.problem and (isinstance(image.problem, ValueError) or listed or not kept):
            raise image.problem
    notes = _left_out(len(listing.images) - len(kept), "image(s) that have no matching file")
    return listing.keeping(kept, "images without regions"), notes


def _left_out(count: int, what: str) -> tuple[str, ...]:
    return (f"Left out {count:,} {what}.",) if count > 0 else ()
