"""Images with their classes, from class folders or from a table."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.core.atomic import PathLike
from mldcbp.core.image import Image, ImageSequence
from mldcbp.datasets.archives import ARCHIVE_SUFFIXES, UnpackedArchive
from mldcbp.datasets.folders import (
    composed,
    find_images,
    find_regions_file,
    name_matcher,
    without_companions,
)
from mldcbp.io.images.reading import read_image
from mldcbp.io.refusals import existing
from mldcbp.io.tables import read_class_table

__all__ = [
    "Dataset",
    "ImageFiles",
    "find_images",
    "find_regions_file",
    "load_dataset",
    "name_matcher",
    "without_companions",
]


@dataclass(frozen=True, eq=False, repr=False)
class ImageFiles(ImageSequence):
    """Image files as a sequence of arrays, channels last, which are read on demand."""

    paths: list[Path]
    names: list[str]
    axes: str | None = None
    #: Held only to keep the unpacked files in place.
    archive: UnpackedArchive | None = None

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, Integral):
            pixels = np.moveaxis(np.asarray(self.image(int(index)).data), -3, -1)
            return pixels[..., 0] if pixels.shape[-1] == 1 else pixels
        chosen = np.arange(len(self))[index].tolist()
        paths, names = [self.paths[n] for n in chosen], [self.names[n] for n in chosen]
        return replace(self, paths=paths, names=names)

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageFiles, (self.paths, self.names, self.axes)  # the archive stays with its owner

    def __repr__(self) -> str:
        return f"<{len(self)} image files>"

    def image(self, index: int) -> Image:
        return read_image(self.paths[index], axes=self.axes).image

    def name(self, index: int) -> str:
        return self.names[index]


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Images, each with a class and perhaps a group, such as its slide or patient."""

    images: ImageFiles
    classes: np.ndarray
    groups: np.ndarray | None
    #: -1 if the first image has channels, else None.
    channel_axis: int | None

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        return f"<Dataset of {len(self)} images: {self.counts}>"

    @property
    def paths(self) -> list[Path]:
        return self.images.paths

    @property
    def names(self) -> list[str]:
        """Paths relative to the folder that holds the classes, with forward slashes."""
        return self.images.names

    @property
    def counts(self) -> dict[str, int]:
        return dict(sorted(Counter(self.classes.tolist()).items()))

    def sample(self, per_class: int, *, seed: int = 0) -> "Dataset":
        """A random choice of so many images of each class, in their present order."""
        rarest, count = min(self.counts.items(), key=lambda item: item[1])
        if not isinstance(per_class, Integral) or not 1 <= per_class <= count:
            raise ValueError(
                f"per_class is {per_class!r}, and the class {rarest!r} has {count} images. Give a "
                f"whole number from 1 to {count}."
            )
        random = np.random.default_rng(seed)
        members = (np.flatnonzero(self.classes == name) for name in self.counts)
        chosen = np.sort(np.concatenate([random.permutation(m)[:per_class] for m in members]))
        groups = None if self.groups is None else self.groups[chosen]
        return replace(
            self, images=self.images[chosen], classes=self.classes[chosen], groups=groups
        )


def load_dataset(
    source: PathLike,
    *,
    table: PathLike | None = None,
    group_pattern: str | None = None,
    axes: str | None = None,
) -> Dataset:
    """List the images in a folder of class folders, or in its zip or tar archive.

    With `table`, a CSV file, its rows give the images, their classes and perhaps their groups.
    `group_pattern` is a regular expression that finds the group in each file name: its first
    capture group, or else all that it matches. `axes` is as for `read_image`.
    """
    source = existing(source).absolute()
    paths, folder, archive = open_source(source)
    if paths == [source]:
        raise ValueError(f"{source} is one file. Give a folder of class folders, or its archive.")

    groups = None
    if table is None:
        images = _in_class_folders(without_companions(paths), folder, source)
        classes = [name.split("/")[0] for name in images.names]
    else:
        images, classes, groups = _listed(paths, table)
    if group_pattern is not None:
        groups = groups_by_pattern(images.names, group_pattern)
    images = replace(images, axes=axes, archive=archive)
    return Dataset(
        images,
        classes=np.array(classes, str),
        groups=None if groups is None else np.array(groups, str),
        channel_axis=-1 if images.image(0).channels > 1 else None,
    )


def open_source(source: Path) -> tuple[list[Path], Path, UnpackedArchive | None]:
    """The images of a file, folder or archive, the folder that they lie in, and its keeper."""
    if not source.is_file() or not source.name.lower().endswith(ARCHIVE_SUFFIXES):
        paths = find_images(source)
        return paths, source.parent if paths == [source] else source, None
    archive = UnpackedArchive(source)
    try:
        return find_images(archive.folder), archive.folder, archive
    except ValueError as error:
        raise ValueError(str(error).replace(str(archive.folder), str(source))) from None


def _under(root: Path, paths: list[Path]) -> ImageFiles:
    return ImageFiles(paths, [composed(path.relative_to(root).as_posix()) for path in paths])


def _in_class_folders(paths: list[Path], root: Path, source: Path) -> ImageFiles:
    """Look through wrapper folders, and pass over pictures that lie beside the class folders."""
    while True:
        paths = [path for path in paths if root in path.parent.parents]
        if not paths:
            raise ValueError(
                f"{source} has no class folders. Put the images of each class in a folder named "
                "after it, or give a table of file and class."
            )
        tops = {root / path.relative_to(root).parts[0] for path in paths}
        if len(tops) > 1 or {path.parent for path in paths} == tops:
            return _under(root, paths)
        (root,) = tops


def _listed(paths: list[Path], table: PathLike) -> tuple[ImageFiles, list[str], list[str] | None]:
    rows = read_class_table(table)
    found = _under(Path(os.path.commonpath([path.parent for path in paths])), paths)
    rows = rows.assign(file=rows["file"].map(name_matcher(found.names))).sort_values("file")
    rows = rows.filter(["file", "class", "group"]).drop_duplicates()
    for index in rows["file"][rows.duplicated("file")]:
        raise ValueError(
            f"{table} gives {found.names[index]} several classes or groups. A dataset has one of "
            "each per image; keep one row."
        )
    groups = None
    if "group" in rows:
        for index in rows["file"][rows["group"] == ""]:
            raise ValueError(f"{table} gives {found.names[index]} no group. Fill it in.")
        groups = [composed(group) for group in rows["group"]]
    return found[rows["file"].tolist()], [composed(name) for name in rows["class"]], groups


def groups_by_pattern(names: Sequence[str], pattern: str) -> list[str]:
    """What a regular expression finds in each file name."""
    try:
        expression = re.compile(composed(pattern))
    except re.error as error:
        raise ValueError(
            f"The group pattern {pattern} is no regular expression ({error}). One that takes the "
            "text before the first underscore is ^[^_]+"
        ) from error

    def group(name: str) -> str:
        match = expression.search(name.rpartition("/")[2])
        if not match or not (text := match[min(1, expression.groups)]):
            raise ValueError(
                f"The group pattern {pattern} finds nothing in the file name of {name}. Change "
                "the pattern, or rename the file."
            )
        return text

    return [group(name) for name in names]
