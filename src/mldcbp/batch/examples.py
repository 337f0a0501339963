"""Training examples from a listing: whole images, regions or strokes."""

import posixpath
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.batch.listing import Listing, list_folder
from mldcbp.batch.source import ImageSource, TableKey
from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.classifier.examples import MAX_EXAMPLES, TOO_SMALL, Examples, check_classes
from mldcbp.classifier.pixels.strokes import at_working_resolution
from mldcbp.classifier.training import TrainingImage
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.atomic import PathLike
from mldcbp.core.image import Image, ImageSequence
from mldcbp.core.messages import Option, Refusal, naming
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.regions import plane_name
from mldcbp.io.images.reading import is_image_file, read_class_names
from mldcbp.results.scores import Report, score_or_reason


@dataclass(frozen=True, eq=False, repr=False)
class ImageFiles(ImageSequence):
    """Image files as a sequence of arrays, channels last, which are read on demand."""

    listed: list[ImageSource]
    #: Held only to keep the files of an archive in place.
    listing: Listing | None = None

    def __len__(self) -> int:
        return len(self.listed)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, Integral):
            pixels = np.moveaxis(np.asarray(self.image(int(index)).data), -3, -1)
            return pixels[..., 0] if pixels.shape[-1] == 1 else pixels
        if isinstance(index, slice):
            return replace(self, listed=self.listed[index])
        return replace(self, listed=[self.listed[n] for n in np.arange(len(self))[index]])

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageFiles, (self.listed,)  # the archive stays with its owner

    def __repr__(self) -> str:
        return f"<{len(self)} image files>"

    @property
    def names(self) -> list[str]:
        return [image.name for image in self.listed]

    def image(self, index: int) -> Image:
        return self.listed[index].read()

    def name(self, index: int) -> str:
        return self.listed[index].name


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Images, each with a class and perhaps a group, such as its slide or patient."""

    images: ImageFiles
    classes: np.ndarray
    groups: np.ndarray | None
    #: -1 if the first image has channels, else None.
    channel_axis: int | None
    #: What became of every file.
    listing: Listing

    @classmethod
    def of(cls, listing: Listing) -> "Dataset":
        """Collect the images of a listing that have a class."""
        listing = with_image_classes(listing)
        top = posixpath.commonpath([posixpath.dirname(image.file) for image in listing.images])
        listed = [replace(i, file=i.file.removeprefix(f"{top}/")) for i in listing.images]
        groups = [image.group for image in listed]
        return cls(
            ImageFiles(listed, listing),
            np.array([image.classes[None, None] for image in listed], str),
            np.array(groups, str) if any(groups) else None,
            -1 if listed[0].read().channels > 1 else None,
            listing,
        )

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        return f"<Dataset of {len(self)} images: {self.counts}>"

    @property
    def names(self) -> list[str]:
        """List paths relative to the folder that holds the classes, with forward slashes."""
        return self.images.names

    @property
    def counts(self) -> dict[str, int]:
        return dict(sorted(Counter(self.classes.tolist()).items()))

    def sample(self, per_class: int, *, seed: int = 0) -> "Dataset":
        """Draw a random choice of so many images of each class, in their present order."""
        check_sample(self.classes, per_class)
        return self.take(sample_rows(self.classes, per_class, seed))

    def take(self, rows: np.ndarray) -> "Dataset":
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, images=self.images[rows], classes=self.classes[rows], groups=groups)


def load_dataset(source: PathLike, *, table: PathLike | None = None, **options: Any) -> Dataset:
    """List the images in a folder of class folders, or in its zip or tar archive.

    Parameters
    ----------
    source : path
        A folder with one folder of images for each class, or with a `table`, any folder.
    table : path, optional
        A CSV file whose rows give the images, their classes and perhaps their groups.
    **options
        `group_pattern`, `group_by_folder`, `axes`, `pixel_size` and `channel_names`, as for
        `list_folder`.

    Returns
    -------
    Dataset
        Its `images` are read on demand, and its `listing` accounts for every file.

    Examples
    --------
    >>> data = load_dataset("cells")
    >>> data.counts
    {'coarse': 4, 'fine': 4, 'streaked': 4}
    >>> model = TextureClassifier().fit(data.images, data.classes)
    """
    return Dataset.of(list_folder(source, table=table, class_folders=True, **options))


def with_image_classes(listing: Listing) -> Listing:
    """Keep only the images that have a class as a whole, from the table or from their folder."""
    images = []
    for image in listing.images:
        names = {*image.classes.values()} or {image.class_folder} - {""}
        if len(names) > 1:
            cause = f"The table gives {image.name} several classes. If they are of its cells, give "
            raise Refusal(
                cause, "the masks' folder with ", Option("regions"), ". Else keep one row."
            )
        images += [replace(image, classes={(None, None): name}) for name in names]
    if not images:
        raise Refusal(
            f"{listing.source} has no class folders. Put the images of each class in a folder "
            "named after it, or give a table of file and class."
        )
    return listing.keeping(images, "images without a class")


def check_sample(classes: np.ndarray, per_class: int) -> None:
    rarest, count = min(Counter(classes.tolist()).items(), key=lambda item: item[1])
    if not isinstance(per_class, Integral) or not 1 <= per_class <= count:
        raise Refusal(
            f"The sample is {per_class!r}, and the class {rarest!r} has {count} examples. Give a "
            f"whole number from 1 to {count}."
        )


def sample_rows(classes: np.ndarray, per_class: int, seed: int) -> np.ndarray:
    """Draw at most so many random rows of each class, in order."""
    random = np.random.default_rng(seed)
    members = (np.flatnonzero(classes == name) for name in np.unique(classes))
    return np.sort(np.concatenate([random.permutation(m)[:per_class] for m in members]))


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
        """Keep all examples, or if they are too many, a balanced sample with a note on it."""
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
        """Measure the examples, and return them with notes on all that was left out."""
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
    """List each image that has a class, or in a listing with regions, each region that has one.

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
    per_image = run_jobs(_regions_in, zip(images), len(images), progress, remote=len(images) > 1)
    remarks = []
    for number, (regions, note) in enumerate(per_image):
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
    """Measure a listing whose regions are strokes. Also return each class's value, and notes.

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
    """List each region with its class or None, and the note on them."""
    regions: list[tuple[TableKey, Any]] = []
    with naming(image.name):
        annotated = image.load()
        annotated.check_regions_exist()
        for frame in annotated.regions.frames():
            objects = annotated.regions.objects(frame)
            planes = (plane_name(frame[number]) for number in objects["section"])
            keys = zip(planes, objects["label"].tolist(), strict=True)
            regions += zip(keys, annotated.classes_in(frame), strict=True)
    return regions, annotated.note


def _with_regions(listing: Listing) -> tuple[Listing, tuple[str, ...]]:
    """Keep the images that have regions, and refuse if one that a table names has none."""
    kept = [image for image in listing.images if image.regions]
    for image in listing.images:
        listed = any(label is not None for _, label in image.classes)
        if image.problem and (isinstance(image.problem, ValueError) or listed or not kept):
            raise image.problem
    notes = _left_out(len(listing.images) - len(kept), "image(s) that have no matching file")
    return listing.keeping(kept, "images without regions"), notes


def _left_out(count: int, what: str) -> tuple[str, ...]:
    return (f"Left out {count:,} {what}.",) if count > 0 else ()
