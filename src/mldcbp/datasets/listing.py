"""The files of a batch: each image, with its regions and the classes that people gave them."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.atomic import PathLike
from mldcbp.core.image import Image, PlaneIndex, check_pixel_size
from mldcbp.core.regions import plane_index
from mldcbp.datasets.archives import UnpackedArchive
from mldcbp.datasets.dataset import open_source
from mldcbp.datasets.folders import composed, find_regions_file, name_matcher, without_companions
from mldcbp.io.images.axes import check_axes
from mldcbp.io.images.reading import is_image_file, read_image, read_labels
from mldcbp.io.refusals import existing
from mldcbp.io.regions.reading import ROI_SUFFIXES, read_rois
from mldcbp.io.tables import read_class_table

#: (plane, label) as in a table of regions, with None for "every".
RegionKey = tuple[Any, int | None]


@dataclass(frozen=True, slots=True)
class ListedImage:
    """All that a thread or another machine needs to read one image and its regions."""

    #: The path relative to `root`, with forward slashes.
    name: str
    path: Path
    root: Path
    #: A label image, an ROI file, or a folder with one of them for each image.
    regions: Path | None = None
    axes: str | None = None
    pixel_size: float | None = None
    #: What a class table says of this file.
    classes: Mapping[RegionKey, str] = field(default_factory=dict)
    group: str = ""

    def read(self) -> Image:
        image = read_image(self.path, axes=self.axes).image
        return replace(image, pixel_size=check_pixel_size(self.pixel_size) or image.pixel_size)

    def load(self) -> AnnotatedImage:
        image, regions = self.read(), None
        if self.regions is not None:
            path = self.regions_file()
            drawn = path.name.lower().endswith(ROI_SUFFIXES)
            regions = read_rois(path, image) if drawn else read_labels(path)
        classes = {
            (None if plane is None else plane_index(plane, image.shape), label): name
            for (plane, label), name in self.classes.items()
        }
        return AnnotatedImage.of(image, regions, classes, name=self.name, group=self.group)

    def regions_file(self) -> Path:
        assert self.regions is not None
        if self.regions.is_dir() and not is_image_file(self.regions):
            return find_regions_file(self.path, self.regions, root=self.root)
        return self.regions


@dataclass(frozen=True, eq=False)
class Inputs:
    files: list[ListedImage]
    #: What was asked for, as plain values, so that a batch is resumed only with the same.
    settings: dict[str, Any]
    #: Held only to keep the unpacked files in place.
    archive: UnpackedArchive | None = None


def list_inputs(
    source: PathLike,
    *,
    regions: PathLike | None = None,
    table: PathLike | None = None,
    axes: str | None = None,
    pixel_size: float | None = None,
    results: PathLike | None = None,
) -> Inputs:
    """The images in a file, a folder or an archive. None of them is opened.

    The folders of `regions` and of `results` are passed over where they lie inside `source`.
    """
    axes = axes and check_axes(axes)
    check_pixel_size(pixel_size)  # one refusal now, instead of one for each file
    source = existing(source).absolute()
    regions = None if regions is None else existing(regions).absolute()
    paths, root, archive = open_source(source)
    apart = {Path(path).expanduser().absolute() for path in (regions, results) if path}
    apart -= {source, root, *root.parents}
    paths = [path for path in without_companions(paths) if apart.isdisjoint([path, *path.parents])]
    if not paths:
        raise ValueError(f"{source} holds only regions and results. Give the folder of images.")
    files = [
        ListedImage(
            composed(path.relative_to(root).as_posix()), path, root, regions, axes, pixel_size
        )
        for path in paths
    ]
    places = {"source": source, "regions": regions, "table": table}
    settings = {name: path and str(Path(path).resolve()) for name, path in places.items()}
    return Inputs(
        files if table is None else _with_classes(files, table),
        settings | {"axes": axes, "pixel size": pixel_size},
        archive,
    )


def result_paths(files: Sequence[ListedImage], folder: PathLike, ending: str) -> list[Path]:
    """A path in `folder` for each file, in the same subfolders: a.tif gives a + `ending`."""
    stems = [str(PurePosixPath(file.name).with_suffix("")).removesuffix(".ome") for file in files]
    uses = Counter(stem.casefold() for stem in stems)
    return [
        Path(folder).expanduser().absolute() / f"{stem if alone else file.name}{ending}"
        for file, stem in zip(files, stems, strict=True)
        for alone in [uses[stem.casefold()] == 1]
    ]


def parse_plane(cell: Any) -> int | PlaneIndex | None:
    """A table's plane as `predict_regions` gives it: a number, or a tuple beyond 3D."""
    text = str(cell)
    if pd.isna(cell) or not text:
        return None
    if match := re.fullmatch(r"(\d+)([.,]00?)?", text):
        return int(match[1])
    if re.fullmatch(r"\(\d+(, ?\d+)+\)", text):
        return tuple(map(int, re.findall(r"\d+", text)))
    raise ValueError(
        f"The table has the plane {text!r}. Give a number from 0, or several as in (0, 2)."
    )


def _with_classes(files: list[ListedImage], table: PathLike) -> list[ListedImage]:
    match = name_matcher([file.name for file in files])
    classes: dict[int, dict[RegionKey, str]] = defaultdict(dict)
    groups: dict[int, str] = {}
    for row in read_class_table(table).to_dict("records"):
        index, group = match(row["file"]), composed(row.get("group", ""))
        key = parse_plane(row.get("plane")), row.get("label")
        name = composed(row["class"])
        if classes[index].setdefault(key, name) != name or groups.setdefault(index, group) != group:
            raise ValueError(
                f"{table} gives {files[index].name} several groups, or one of its regions several "
                "classes. Keep one."
            )
    return [
        replace(file, classes=classes[n], group=groups[n]) if n in groups else file
        for n, file in enumerate(files)
    ]
