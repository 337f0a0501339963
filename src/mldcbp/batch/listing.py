"""The one listing of a folder: its images, with their regions, classes and groups."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.batch.class_tables import with_class_folders, with_table
from mldcbp.batch.layouts import suspect_layout
from mldcbp.batch.names import HIDDEN, composed, folded, stem_of, with_series
from mldcbp.batch.pairing import NO_IMAGE
from mldcbp.batch.replicates import (
    describe_conditions,
    folder_group,
    group_of,
    has_well,
    with_folder_conditions,
    with_plate_map,
)
from mldcbp.batch.search import (
    ARCHIVE_SUFFIXES,
    EARLIER_RESULTS,
    Search,
    UnpackedArchive,
    names_own_labels,
)
from mldcbp.batch.source import ImageSource, Reading, files_of
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.atomic import PathLike
from mldcbp.core.messages import Option, Refusal, naming
from mldcbp.core.parallel import Progress
from mldcbp.io.images.zarr_stores import is_zarr_store
from mldcbp.io.refusals import existing
from mldcbp.segmentation.finder import WATERSHED, ObjectFinder, check_segmenter

_COLUMNS = ["file", "role", "class", "group", "regions", "note", "condition"]


@dataclass(frozen=True, eq=False)
class Listing:
    """What `list_folder` found. Every file is an image, the regions of one, or passed over."""

    images: list[ImageSource]
    #: With the reason, as a plural noun.
    passed_over: dict[Path, str]
    #: The folder that names are relative to.
    root: Path
    #: The image, folder or archive that was given.
    source: Path
    class_table: Path | None
    #: Whether regions were looked for.
    by_region: bool
    #: Held to keep the unpacked files in place.
    archive: UnpackedArchive | None = field(default=None, repr=False)
    plate_map: Path | None = None

    def finding(self, finder: ObjectFinder) -> "Listing":
        """Make the objects that a finder finds the regions of every image."""
        if not isinstance(finder, ObjectFinder):
            raise TypeError("finder must be an ObjectFinder, as ObjectFinder(segmenter=function).")
        finder.check_ready()
        images = [image.with_regions(finder) for image in self.images]
        return replace(self, images=images, by_region=True)

    def stamped(self) -> "Listing":
        """Look at every file, so that a memo can tell later whether it has changed."""
        return replace(self, images=[image.stamped() for image in self.images])

    def table(self) -> pd.DataFrame:
        """Make a row for each image and other file: file, role, class, group, regions, note."""
        rows: list[tuple[str, ...]] = []
        served: dict[str, list[str]] = {}
        for image in self.images:
            given = ", ".join(sorted({*image.classes.values()})) or image.class_folder
            regions = self._shown(image.regions) if isinstance(image.regions, Path) else ""
            joined = f"joined from {len(image.paths)} files" if len(image.paths) > 1 else ""
            note = str(image.problem or joined)
            rows.append((image.name, "image", given, image.group, regions, note, image.condition))
            for path in image.paths[1:]:
                rows.append((self._shown(path), "channel", "", "", "", f"of {image.name}", ""))
            for path in image.region_files:
                served.setdefault(self._shown(path), []).append(image.name)
        for file, (first, *more) in served.items():
            note = f"of {first}" + (f" and {len(more):,} more" if more else "")
            rows.append((file, "regions", "", "", "", note, ""))
        for path, reason in self.passed_over.items():
            rows.append((self._shown(path), "passed over", "", "", "", reason, ""))
        table = pd.DataFrame(rows, columns=_COLUMNS).astype(str)
        return table if any(table["condition"]) else table.drop(columns="condition")

    def describe(self) -> str:
        """Say in one line how the names were understood, if they say more than that of an image."""
        wells = Counter(map(folder_group, filter(has_well, self.images)))
        layouts = [image.layout for image in self.images if image.layout]
        amounts = {
            "time point": [layout.shape[0] for layout in layouts],
            "plane": [layout.shape[1] for layout in layouts],
            "channel": [len(layout.channels) for layout in layouts],
        }
        joined = [
            _amount(counts, noun)
            for noun, counts in reversed(amounts.items())
            if max(counts, default=1) > 1
        ]
        if not wells:
            loose = [image.file for image in self.images if not (image.layout or image.series)]
            line = (
                ", ".join([_amount([len(self.images)], "image"), *joined]) + "." if joined else ""
            )
            return " ".join(filter(None, [line, suspect_layout(loose)]))
        plates = {well.rpartition("/")[0] for well in wells}
        counted = _amount([len(plates)], "plate"), _amount([len(wells)], "well")
        return ", ".join([*counted, _amount(wells.values(), "field") + " each", *joined]) + "."

    def notes(self) -> tuple[str, ...]:
        """Write a sentence on the conditions, and for each reason why files were passed over."""
        counts = Counter(reason for reason in self.passed_over.values() if reason != HIDDEN)
        firsts = {reason: path for path, reason in reversed(self.passed_over.items())}
        passed_over = (
            f"Passed over {reason}: {self._shown(firsts[reason])}"
            + (f" and {count - 1:,} more." if count > 1 else ".")
            for reason, count in counts.items()
        )
        return tuple(
            filter(None, [self.describe(), *describe_conditions(self.images), *passed_over])
        )

    def keeping(self, images: Iterable[ImageSource], reason: str) -> "Listing":
        """Keep these images alone, and count the files of the others as passed over."""
        kept = list(images)
        used = set(files_of(kept))
        dropped = {path: reason for path in files_of(self.images) if path not in used}
        return replace(self, images=kept, passed_over=self.passed_over | dropped)

    def load(self, name: str) -> AnnotatedImage:
        """Load the image that a table calls by this name, with its regions."""
        return next(image for image in self.images if image.name == name).load()

    def result_paths(self, folder: PathLike, ending: str) -> list[Path]:
        """Give each image a path in the same subfolders of `folder`: a.tif gives a + `ending`."""
        stems = [with_series(stem_of(image.file), image.series) for image in self.images]
        uses = Counter(map(folded, stems))
        top = Path(folder).expanduser().absolute()
        names = (
            stem if uses[folded(stem)] == 1 else with_series(image.file, image.series)
            for image, stem in zip(self.images, stems, strict=True)
        )
        return [top / f"{name}{ending}" for name in names]

    def check_results(self, paths: Iterable[PathLike]) -> None:
        """Refuse results that would replace an input, by whatever path, or each other."""
        expendable = {EARLIER_RESULTS, NO_IMAGE, HIDDEN}
        inputs = [
            *files_of(self.images),
            *(path for path, reason in self.passed_over.items() if reason not in expendable),
            *filter(None, [self.source, self.class_table, self.plate_map]),
        ]
        results = [Path(path).expanduser().resolve() for path in paths]
        stores = {folder for path in results for folder in path.parents if folder.suffix}
        present = [*filter(Path.exists, results), *filter(is_zarr_store, stores)]
        taken = {_identity(path) for path in inputs if path.exists()} if present else set()
        twice = [path for path, count in Counter(results).items() if count > 1]
        if clashes := [*twice, *(path for path in present if _identity(path) in taken)]:
            raise Refusal(
                f"{clashes[0]} is an input or another result. Give each result its own name."
            )

    def _shown(self, path: Path) -> str:
        beside = path.is_relative_to(self.root.parent) and not self.archive
        if path.is_relative_to(self.root) or beside:
            path = Path(os.path.relpath(path, self.root))
        return composed(path.as_posix())


def list_folder(
    source: PathLike,
    *,
    regions: PathLike | None = None,
    find_regions: bool = False,
    table: PathLike | None = None,
    class_folders: bool = False,
    pattern: str | None = None,
    group_pattern: str | None = None,
    group_by_folder: bool = False,
    plate_map: PathLike | None = None,
    condition_folders: bool = False,
    progress: Progress | None = None,
    **reading: Any,
) -> Listing:
    """Decide what each file is for, without reading any pixels.

    Parameters
    ----------
    source : path
        An image, a folder at any depth, or a zip or tar archive.
    regions : path, optional
        A label image or ROI file for all images, or a folder with one for each. For OME-Zarr,
        "labels/NAME" chooses one of each image's own label images.
    find_regions : bool
        Without `regions`, take the masks beside the images, or in a folder such as masks or
        labels that lies inside or beside theirs.
    table : path, optional
        A CSV file with the columns file and class, and perhaps label, plane and group.
    class_folders : bool
        Unless the table gives classes, take each image's class from its folder.
    pattern : str, optional
        A regular expression for the files' paths, in place of the makers' layouts. It names any
        of the parts plate, well, field, channel, plane, time and cycle, as in ``(?P<well>...)``.
        Files that differ only in the last four are joined into one image.
    group_pattern : str, optional
        A regular expression that finds the group in each file's name, or else in its folders.
    group_by_folder : bool
        Each folder of images, and each well of a plate, is a group. A folder above the groups
        is their condition.
    plate_map : path, optional
        A CSV file that gives each well or file its condition, as a table or as a grid.
    condition_folders : bool
        Without a plate map, take groups and conditions from the folders, however they are nested.
    progress : callable, optional
        Called with (done, total). It may raise to stop the work.
    **reading
        `axes`, such as "CYX", `pixel_size` and `z_spacing` in µm and `channel_names`, in place of
        what the files say; `tracks`, if a label is one object through time; and `by_plane`, to
        classify each plane of a stack on its own.

    Returns
    -------
    Listing
        Its `table()` has a row for every file, and its `images` are those that will be used.

    Examples
    --------
    >>> table = list_folder("cells", class_folders=True).table()
    >>> table.loc[0, ["file", "role", "class"]].tolist()
    ['coarse/4.png', 'image', 'coarse']
    """
    if unknown := reading.keys() - {known.name for known in fields(Reading)}:
        name = min(unknown)
        is_for_finder = name in {known.name for known in fields(ObjectFinder)}
        cure = f"Give finder=ObjectFinder({name}=...)." if is_for_finder else "Check its spelling."
        raise TypeError(f"There is no option {name!r}. {cure}")
    how = Reading(**reading)
    if group_pattern is not None and group_by_folder:
        options = Option("group_pattern"), " or ", Option("group_by_folder", True)
        raise Refusal("Give either ", *options, ".")
    given = _absolute(source)
    table = None if table is None else _absolute(table)
    is_archive = given.is_file() and given.name.lower().endswith(ARCHIVE_SUFFIXES)
    archive = UnpackedArchive(given) if is_archive else None
    search = Search(archive.folder if archive else given, progress, pattern)
    if regions is not None and names_own_labels(Path(regions).expanduser(), search.source):
        search.take_own_labels(Path(regions))
    elif regions is not None:
        regions = _absolute(regions)
        search.take_regions(search.source if regions == given else regions)
    elif find_regions:
        search.find_regions(outside=archive is None)
    else:
        search.find_images()
    images = search.listed(how)
    if not images:
        raise Refusal(
            f"{given} holds no images that can be read, or only masks and results. Choose another "
            "folder, give an archive by its own name, or convert the images to OME-TIFF."
        )
    if table is not None:
        images = with_table(images, table, given if archive else search.root)
        search.passed_over.pop(table, None)
    if class_folders and not any(image.classes for image in images):
        images = with_class_folders(images)
    # In training, an image without a class is no example and needs no group.
    examples = {i.name for i in images if class_folders and (i.classes or i.class_folder)}
    if group_pattern is not None or group_by_folder:
        images = [
            replace(i, group=group_of(i, group_pattern))
            if not examples or i.name in examples
            else i
            for i in images
        ]
    elif condition_folders or all(map(has_well, images)):
        images = [replace(image, group=image.group or folder_group(image)) for image in images]
    if plate_map is not None:
        plate_map = _absolute(plate_map)
        images = with_plate_map(images, plate_map)
        search.passed_over.pop(plate_map, None)
    elif not class_folders:
        images = with_folder_conditions(images, asked=condition_folders)
    ungrouped = [image.name for image in images if image.name in examples and not image.group]
    if ungrouped and any(image.group for image in images):
        raise Refusal(f"{table} gives {ungrouped[0]} no group. Add a row for it.")
    by_region = regions is not None or find_regions
    return Listing(
        images, search.passed_over, search.root, given, table, by_region, archive, plate_map
    )


def _amount(counts: Collection[int], noun: str) -> str:
    """Write a number or a range of things, as in "2 to 4 fields"."""
    least, most = min(counts), max(counts)
    number = f"{least:,} to {most:,}" if least < most else f"{most:,}"
    return f"{number} {noun}s" if most > 1 else f"{number} {noun}"


def _absolute(path: PathLike) -> Path:
    """Make a path absolute, but keep the names of links, which tables and masks may go by."""
    absolute = existing(path).absolute()
    return absolute.resolve() if ".." in absolute.parts else absolute


def _identity(path: Path) -> Any:
    """Identify a file through links, and in any letter case where the disk ignores that."""
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path).casefold()


_WANTED, _MOST_TRIED = 5, 12


def estimate_finder(images: Sequence[ImageSource], **options: Any) -> ObjectFinder:
    """Estimate a finder from a few images, and take the middle one, so no odd field decides."""
    check_segmenter(options.get("segmenter") or WATERSHED)
    finders, refusals = [], []
    for number in np.random.default_rng(0).permutation(len(images))[:_MOST_TRIED]:
        try:
            with naming(images[number].name):
                finders.append(ObjectFinder.estimate(images[number].read(), **options))
        except (Refusal, OSError) as error:
            refusals.append(error)
        if len(finders) == _WANTED:
            break
    if not finders:
        raise refusals[0]
    usual = mode((finder.contrast, finder.channel) for finder in finders)
    alike = [finder for finder in finders if (finder.contrast, finder.channel) == usual]
    # The lower of two, since clumps and glands make an estimate too large.
    return sorted(alike, key=lambda finder: finder.diameter or 0)[(len(alike) - 1) // 2]
