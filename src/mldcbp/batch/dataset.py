"""Whole images with their classes, as the arrays that `fit` and `evaluate` take."""

import posixpath
from collections import Counter
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.batch.listing import Listing, list_folder
from mldcbp.batch.source import ImageSource
from mldcbp.core.atomic import PathLike
from mldcbp.core.image import Image, ImageSequence
from mldcbp.core.messages import Option, Refusal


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
        """The images of a listing that have a class."""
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
    def paths(self) -> list[Path]:
        return [image.path for image in self.images.listed]

    @property
    def names(self) -> list[str]:
        """Paths relative to the folder that holds the classes, with forward slashes."""
        return self.images.names

    @property
    def counts(self) -> dict[str, int]:
        return dict(sorted(Counter(self.classes.tolist()).items()))

    def sample(self, per_class: int, *, seed: int = 0) -> "Dataset":
        """A random choice of so many images of each class, in their present order."""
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
    """Only the images that have a class as a whole, from the table or from their folder."""
    images = []
    for image in listing.images:
        names = {*image.classes.values()} or {image.class_folder} - {""}
        if len(names) > 1:
            cause = f"The table gives {image.name} several classes. Keep one row, or give its "
            raise Refusal(cause, "regions with ", Option("regions"), ".")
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
    """At most so many random rows of each class, in order."""
    random = np.random.default_rng(seed)
    members = (np.flatnonzero(classes == name) for name in np.unique(classes))
    return np.sort(np.concatenate([random.permutation(m)[:per_class] for m in members]))
