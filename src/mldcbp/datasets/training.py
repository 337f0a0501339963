"""Training examples from files: whole images, regions or strokes."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.examples import (
    TOO_SMALL,
    Examples,
    check_classes,
    naming,
    plane_examples,
)
from mldcbp.classifier.intake import Intake
from mldcbp.classifier.strokes import spread_over_strokes, stroke_examples
from mldcbp.classifier.texture import TextureClassifier, region_rows
from mldcbp.core.atomic import PathLike
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.datasets.dataset import Dataset, groups_by_pattern, load_dataset
from mldcbp.datasets.listing import InputFile, Inputs, list_inputs
from mldcbp.features.regions import regions_on
from mldcbp.features.windows import DEFAULT_WINDOW
from mldcbp.io.images.reading import read_class_names, read_labels

_BOX = ["top", "left", "bottom", "right"]


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Each image is an example."""

    dataset: Dataset
    pixel_size: float | None = None
    #: What was left out, and why.
    notes: tuple[str, ...] = ()

    @property
    def classes(self) -> np.ndarray:
        return self.dataset.classes

    @property
    def groups(self) -> np.ndarray | None:
        return self.dataset.groups

    @property
    def unit(self) -> str:
        """What is held out whole."""
        return "image" if self.groups is None else "group"

    def name(self, index: int) -> str:
        return self.dataset.names[index]

    def pixels(self, index: int) -> Any:
        """An example's middle plane, as (channel, row, column)."""
        data = self.dataset.images.image(index).data
        return data[tuple(length // 2 for length in data.shape[:-3])]

    def measure(
        self, model: TextureClassifier, progress: Progress | None = None
    ) -> tuple[Examples, "ImageSet"]:
        """The examples, and the set of those that could be measured."""
        examples = model.measure(
            self.dataset.images, self.classes, pixel_size=self.pixel_size, progress=progress
        )
        return examples if self.groups is None else replace(examples, groups=self.groups), self


@dataclass(frozen=True, eq=False)
class RegionSet:
    """Each region that has a class is an example. Its members mirror those of `ImageSet`."""

    inputs: Inputs
    #: input, index (of the plane), row (in that plane's regions), label, box, class and group.
    rows: pd.DataFrame
    unit: str
    notes: tuple[str, ...] = ()

    @property
    def classes(self) -> np.ndarray:
        return np.array(self.rows["class"], str)

    @property
    def groups(self) -> np.ndarray:
        return np.array(self.rows["group"], str)

    def name(self, index: int) -> str:
        row = self.rows.iloc[index]
        plane = f", plane {', '.join(map(str, row['index']))}" if row["index"] else ""
        return f"{self.inputs.files[row['input']].name}{plane}, label {row['label']}"

    def pixels(self, index: int) -> Any:
        row = self.rows.iloc[index]
        plane = self.inputs.files[row["input"]].read().image.data[row["index"]]
        return plane[:, row["top"] : row["bottom"], row["left"] : row["right"]]

    def measure(
        self, model: TextureClassifier, progress: Progress | None = None
    ) -> tuple[Examples, "RegionSet"]:
        by_file = [(self.inputs.files[n], rows) for n, rows in self.rows.groupby("input")]
        intake = model.intake_for(by_file[0][0].read().image)
        jobs = ((intake, file, rows) for file, rows in by_file)
        parts = run_jobs(_measure_regions, jobs, len(by_file), progress, remote=len(by_file) > 1)
        examples = replace(Examples.join(list(parts)), classes=self.classes, groups=self.groups)
        usable = np.flatnonzero(examples.counts.any(axis=1))
        if lost := set(self.classes.tolist()) - set(self.classes[usable].tolist()):
            raise ValueError(f"Each region of {sorted(lost)} is {TOO_SMALL}. Choose larger ones.")
        notes = _left_out(len(examples) - len(usable), f"region(s), as {TOO_SMALL}")
        measured = replace(self, rows=self.rows.iloc[usable], notes=self.notes + notes)
        return examples.take(usable), measured


TrainingSet = ImageSet | RegionSet


def load_training_set(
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
) -> TrainingSet:
    """List the examples, or `sample` of each class, and refuse too many before any is measured.

    A region's class comes from `table`, or else from its ROI file, or else from the class folder
    that its image is in.
    """
    found: TrainingSet
    if regions is None:
        dataset = load_dataset(source, table=table, group_pattern=group_pattern, axes=axes)
        found = ImageSet(dataset.sample(sample, seed=seed) if sample else dataset, pixel_size)
    else:
        inputs = list_inputs(source, regions=regions, table=table, axes=axes, pixel_size=pixel_size)
        found = _list_regions(inputs, group_pattern, sample, seed, progress)
    check_classes(found.classes)
    return found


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
    (files, notes), window = _with_regions(inputs.files), window or DEFAULT_WINDOW
    intake = model.intake_for(files[0].read().image, window)
    parts: list[Examples] = []
    names: dict[int, str] = {}
    for number, file in enumerate(files):
        with naming(file.name):
            image, path = file.read(), file.regions_file()
            part = stroke_examples(intake, image.image, read_labels(path), window, progress)
        parts.append(replace(part, groups=np.array([f"{number}/{n}" for n in part.groups])))
        for value, name in read_class_names(path).items():
            if names.setdefault(value, name) != name:
                raise ValueError(
                    f"The value {value} is {name!r} in {path}, but {names[value]!r} elsewhere. "
                    "Paint each class with one value in all images."
                )
    examples = Examples.join(parts)
    examples = examples.take(spread_over_strokes(examples.classes, examples.groups))
    painted = examples.classes.tolist()
    classes = [names.get(value, str(value)) for value in painted] if names else painted
    return (
        replace(examples, classes=np.array(classes)),
        dict(zip(classes, painted, strict=True)),
        notes,
    )


def _list_regions(
    inputs: Inputs, pattern: str | None, sample: int | None, seed: int, progress: Progress | None
) -> RegionSet:
    listed = [file for file in inputs.files if file.classes]
    files, notes = (listed, ()) if listed else _with_regions(inputs.files)
    by_label = [name for file in listed for (_, label), name in file.classes.items() if label]
    if by_label and not sample:
        check_classes(by_label)
    groups = [file.group or file.name for file in files]
    if pattern is not None:
        groups = groups_by_pattern([file.name for file in files], pattern)
    tables = run_jobs(_regions_in, zip(files), len(files), progress, remote=len(files) > 1)
    rows = pd.concat(
        [table.assign(input=n, group=groups[n]) for n, table in enumerate(tables)],
        ignore_index=True,
    )
    if (rows["class"] == "").all():
        rows["class"] = _class_folders(files)[rows["input"]]
    rows = rows[rows["class"] != ""]
    if rows.empty:
        raise ValueError(
            "No region has a class. Give a table of file, label and class, ROI files with "
            "classes, or images in class folders."
        )
    if sample:
        if (counts := rows["class"].value_counts()).min() < sample:
            raise ValueError(
                f"The class {counts.idxmin()!r} has {counts.min()} regions, too few for a sample "
                f"of {sample}. Ask for fewer."
            )
        rows = rows.groupby("class").sample(sample, random_state=seed).sort_index()
    unit = "group" if pattern is not None or files[0].group else "image"
    return RegionSet(replace(inputs, files=files), rows, unit, notes)


def _regions_in(file: InputFile) -> pd.DataFrame:
    image = file.read()
    regions, picture = file.read_regions(image), image.image

    def tables() -> Iterator[pd.DataFrame]:
        for index in picture.plane_indices():
            found = regions_on(picture, regions, index).table
            rows = region_rows(index, found).join(found[_BOX])
            yield rows.assign(index=[index] * len(rows), row=range(len(rows)))

    with naming(file.name):
        rows = pd.concat(tables(), ignore_index=True)
        labels = rows["label"].tolist()
        present = {*zip(rows["plane"], labels, strict=True), *((None, n) for n in labels)}
        for plane, label in (key for key in file.classes if key[1] is not None):
            if (plane, label) not in present:
                where = "" if plane is None else f" on plane {plane}"
                raise ValueError(f"There is no region {label}{where}. Correct or remove its row.")
    return rows.assign(**{"class": file.annotated(regions, rows)})


def _measure_regions(intake: Intake, file: InputFile, rows: pd.DataFrame) -> Examples:
    image = file.read()
    regions = file.read_regions(image)
    with naming(file.name):
        picture, parts = intake.admit(image.image), []
        for index, own in rows.groupby("index", sort=False):
            plane, found = picture.plane(index), regions_on(picture, regions, index)
            wanted = own["row"].astype(int).tolist()
            counts = found.all_counts(intake.recipe, plane, wanted)
            parts.append(plane_examples(intake, plane, found, wanted, counts))
    return Examples.join(parts)


def _with_regions(files: list[InputFile]) -> tuple[list[InputFile], tuple[str, ...]]:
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


def _class_folders(files: list[InputFile]) -> np.ndarray:
    """The first folder in which the files' paths differ; empty for a file outside of those."""
    folders = [file.name.split("/")[:-1] for file in files]
    depth = len(PurePosixPath(posixpath.commonpath(map("/".join, folders))).parts)
    return np.array([(parts[depth:] or [""])[0] for parts in folders])


def _left_out(count: int, what: str) -> tuple[str, ...]:
    return (f"Left out {count:,} {what}.",) if count else ()
