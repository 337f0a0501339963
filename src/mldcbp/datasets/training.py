"""Training examples from files: whole images, regions or strokes."""

import posixpath
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.examples import TOO_SMALL, Examples, check_classes
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.atomic import PathLike
from mldcbp.core.image import Image
from mldcbp.core.messages import naming
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.regions import plane_name
from mldcbp.datasets.dataset import groups_by_pattern, load_dataset
from mldcbp.datasets.listing import ListedImage, RegionKey, list_inputs
from mldcbp.features.windows import DEFAULT_WINDOW
from mldcbp.io.images.reading import read_class_names


@dataclass(frozen=True, eq=False)
class ListedExamples:
    """The images that have examples, before any is measured."""

    images: list[ListedImage]
    #: What was left out, and why.
    notes: tuple[str, ...] = ()
    archive: object = None

    def measure(
        self, model: TextureClassifier, progress: Progress | None = None
    ) -> tuple[Examples, tuple[str, ...]]:
        """The examples that could be measured, and notes on all that was left out."""
        every = model.measure([image.load for image in self.images], progress=progress)
        examples = every.measurable()
        return examples, self.notes + _left_out(
            len(every) - len(examples), f"region(s), as {TOO_SMALL}"
        )

    def read(self, name: str) -> Image:
        return next(image for image in self.images if image.name == name).read()


def list_examples(
    source: PathLike,
    *,
    regions: PathLike | None = None,
    table: PathLike | None = None,
    group_pattern: str | None = None,
    axes: str | None = None,
    pixel_size: float | None = None,
    sample: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> ListedExamples:
    """List the examples, or `sample` of each class, and refuse too many before any is measured.

    A region's class comes from `table`, or else from its ROI file, or else from the class folder
    that its image is in.
    """
    if regions is None:
        data = load_dataset(source, table=table, group_pattern=group_pattern, axes=axes)
        data = data.sample(sample, seed=seed) if sample else data
        check_classes(data.classes)
        groups = [""] * len(data) if data.groups is None else data.groups.tolist()
        rows = zip(data.names, data.paths, data.classes.tolist(), groups, strict=True)
        images = [
            ListedImage(name, path, path, None, axes, pixel_size, {(None, None): own}, group)
            for name, path, own, group in rows
        ]
        return ListedExamples(images, archive=data)
    inputs = list_inputs(source, regions=regions, table=table, axes=axes, pixel_size=pixel_size)
    listed = [file for file in inputs.files if file.classes]
    files, notes = (listed, ()) if listed else _with_regions(inputs.files)
    by_label = [name for file in listed for (_, label), name in file.classes.items() if label]
    if by_label and not sample:
        check_classes(by_label)
    if group_pattern is not None:
        groups = groups_by_pattern([file.name for file in files], group_pattern)
        files = [replace(file, group=group) for file, group in zip(files, groups, strict=True)]
    found = run_jobs(_regions_in, zip(files), len(files), progress, remote=len(files) > 1)
    table_ = pd.DataFrame(
        [(n, *region) for n, regions_ in enumerate(found) for region in regions_],
        columns=["image", "key", "class"],
    )
    if table_["class"].isna().all():
        table_["class"] = _class_folders(files)[table_["image"]]
    table_ = table_[table_["class"].fillna("") != ""]
    if table_.empty:
        raise ValueError(
            "No region has a class. Give a table of file, label and class, ROI files with "
            "classes, or images in class folders."
        )
    if sample:
        table_ = table_.groupby("class").sample(sample, random_state=seed).sort_index()
    check_classes(table_["class"])
    images = [
        replace(files[n], classes=dict(zip(own["key"], own["class"], strict=True)))
        for n, own in table_.groupby("image")
    ]
    return ListedExamples(images, notes, inputs)


def measure_scribbles(
    model: TextureClassifier,
    source: PathLike,
    scribbles: PathLike,
    window: int | None = None,
    *,
    axes: str | None = None,
    pixel_size: float | None = None,
    progress: Progress | None = None,
) -> tuple[Examples, dict[Any, int], tuple[str, ...]]:
    """The examples that the strokes give, each class's painted value, and notes.

    `scribbles` is a label image, or a folder with one for some of the images. Classes are named
    as in those files, or else after their values.
    """
    inputs = list_inputs(source, regions=scribbles, axes=axes, pixel_size=pixel_size)
    files, notes = _with_regions(inputs.files)
    names: dict[int, str] = {}
    for path in (file.regions_file() for file in files):
        for value, name in read_class_names(path).items():
            if names.setdefault(value, name) != name:
                raise ValueError(
                    f"The value {value} is {name!r} in {path}, but {names[value]!r} elsewhere. "
                    "Paint each class with one value in all images."
                )
    examples = model.measure([file.load for file in files], window or DEFAULT_WINDOW, progress)
    painted = examples.classes.tolist()
    classes = [names.get(value, str(value)) for value in painted] if names else painted
    return (
        replace(examples, classes=np.array(classes)),
        dict(zip(classes, painted, strict=True)),
        notes,
    )


def _regions_in(file: ListedImage) -> list[tuple[RegionKey, Any]]:
    with naming(file.name):
        annotated = file.load()
        annotated.check_regions_exist()
        return [
            ((plane_name(frame[section]), label), name)
            for frame in annotated.regions.frames()
            for objects in [annotated.regions.objects(frame)]
            for section, label, name in zip(
                objects["section"],
                objects["label"].tolist(),
                annotated.classes_in(frame),
                strict=True,
            )
        ]


def _with_regions(files: list[ListedImage]) -> tuple[list[ListedImage], tuple[str, ...]]:
    """People annotate some of their images, not all."""
    found, missing = [], []
    for file in files:
        try:
            file.regions_file()
            found.append(file)
        except FileNotFoundError as error:
            missing.append(error)
    if not found:
        raise missing[0]
    return found, _left_out(len(missing), "image(s) that have no matching file")


def _class_folders(files: list[ListedImage]) -> np.ndarray:
    """The first folder in which the files' paths differ; empty for a file outside of those."""
    folders = [file.name.split("/")[:-1] for file in files]
    depth = len(PurePosixPath(posixpath.commonpath(map("/".join, folders))).parts)
    return np.array([(parts[depth:] or [""])[0] for parts in folders])


def _left_out(count: int, what: str) -> tuple[str, ...]:
    return (f"Left out {count:,} {what}.",) if count else ()
