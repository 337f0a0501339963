"""The one listing of a folder: its images, with their regions, classes and groups."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.atomic import PathLike
from mldcbp.core.messages import Message, Option
from mldcbp.core.parallel import Progress
from mldcbp.datasets import classes
from mldcbp.datasets.archives import ARCHIVE_SUFFIXES, UnpackedArchive
from mldcbp.datasets.entries import ListedImage, Reading
from mldcbp.datasets.names import REGION_FOLDERS, comparable, composed, folded, stem_of, with_series
from mldcbp.datasets.pairing import ImageId, Pairing, Place, is_result, mirrors_of, pair, place_of
from mldcbp.datasets.roles import NO_IMAGE, Roles, assign_roles, is_cellpose_pickle
from mldcbp.datasets.walking import HIDDEN, walk
from mldcbp.io.images.reading import list_labels, list_series
from mldcbp.io.images.zarr_stores import is_zarr_store
from mldcbp.io.refusals import existing
from mldcbp.segmentation.finder import ObjectFinder

_RESULTS = "earlier results"
_COLUMNS = ["file", "role", "class", "group", "regions", "note"]


@dataclass(frozen=True, eq=False)
class Listing:
    """What `list_folder` found. Every file is an image, the regions of one, or passed over."""

    images: list[ListedImage]
    #: With the reason, as a plural noun.
    passed_over: dict[Path, str]
    #: The folder that names are relative to.
    root: Path
    #: The arguments of `list_folder` that give it again, as plain values.
    arguments: dict[str, Any]
    #: Held to keep the unpacked files in place.
    archive: UnpackedArchive | None = field(default=None, repr=False)

    @property
    def by_region(self) -> bool:
        """Whether regions were looked for."""
        return any(self.arguments[name] for name in ("regions", "find_regions", "finder"))

    def finding(self, finder: ObjectFinder) -> "Listing":
        """With the objects that this finds as the regions of every image."""
        images = [replace(i, finder=finder, regions=None, problem=None) for i in self.images]
        return replace(self, images=images, arguments=self.arguments | {"finder": asdict(finder)})

    def table(self) -> pd.DataFrame:
        """A row for each image and each other file: file, role, class, group, regions, note."""
        rows = []
        served: dict[str, list[str]] = {}
        for image in self.images:
            given = ", ".join(sorted({*image.classes.values()})) or image.class_folder
            regions = self._shown(image.regions) if image.regions else ""
            rows.append((image.name, "image", given, image.group, regions, image.problem or ""))
            if regions:
                served.setdefault(regions, []).append(image.name)
        for file, (first, *more) in served.items():
            note = f"of {first}" + f" and {len(more):,} more" * bool(more)
            rows.append((file, "regions", "", "", "", note))
        for path, reason in self.passed_over.items():
            rows.append((self._shown(path), "passed over", "", "", "", reason))
        return pd.DataFrame(rows, columns=_COLUMNS).astype(str)

    def notes(self) -> tuple[str, ...]:
        """A sentence for each reason why files were passed over, with their number."""
        counts = Counter(reason for reason in self.passed_over.values() if reason != HIDDEN)
        firsts = {reason: path for path, reason in reversed(self.passed_over.items())}
        return tuple(
            f"Passed over {reason}: {self._shown(firsts[reason])}"
            + (f" and {count - 1:,} more." if count > 1 else ".")
            for reason, count in counts.items()
        )

    def keeping(self, images: Iterable[ListedImage], reason: str) -> "Listing":
        """With these images alone. The files of the others are passed over."""
        kept = list(images)
        used = set(_files_of(kept))
        dropped = {path: reason for path in _files_of(self.images) if path not in used}
        return replace(self, images=kept, passed_over=self.passed_over | dropped)

    def load(self, name: str) -> AnnotatedImage:
        """The image that a table calls by this name, with its regions."""
        return next(image for image in self.images if image.name == name).load()

    def result_paths(self, folder: PathLike, ending: str) -> list[Path]:
        """A path in `folder` for each image, in the same subfolders: a.tif gives a + `ending`."""
        stems = [with_series(stem_of(image.file), image.series) for image in self.images]
        uses, top = Counter(map(folded, stems)), Path(folder).expanduser().absolute()
        return [
            top / f"{stem if alone else with_series(image.file, image.series)}{ending}"
            for image, stem in zip(self.images, stems, strict=True)
            for alone in [uses[folded(stem)] == 1]
        ]

    def check_results(self, paths: Iterable[PathLike]) -> None:
        """Refuse results that would replace an input, by whatever path, or each other."""
        expendable = {_RESULTS, NO_IMAGE, HIDDEN}
        inputs: list[Any] = [
            *_files_of(self.images),
            *(path for path, reason in self.passed_over.items() if reason not in expendable),
            *(self.arguments[name] for name in ("source", "table") if self.arguments[name]),
        ]
        results = [Path(path).expanduser().resolve() for path in paths]
        stores = {folder for path in results for folder in path.parents if folder.suffix}
        present = [*filter(Path.exists, results), *filter(is_zarr_store, stores)]
        taken = {_identity(path) for path in inputs if Path(path).exists()} if present else set()
        twice = [path for path, count in Counter(results).items() if count > 1]
        for path in [*twice, *(path for path in present if _identity(path) in taken)]:
            raise ValueError(
                f"{path} is an input or another result. Give each result its own name."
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
    finder: dict[str, Any] | None = None,
    table: PathLike | None = None,
    class_folders: bool = False,
    group_pattern: str | None = None,
    group_by_folder: bool = False,
    progress: Progress | None = None,
    **reading: Any,
) -> Listing:
    """Decide what each file is for, without reading any pixels.

    Parameters
    ----------
    source : path
        An image, a folder at any depth, or a zip or tar archive.
    regions : path, optional
        A label image or ROI file for all images, or a folder with one for each.
    find_regions : bool
        Without `regions`, take the masks beside the images, or in a folder such as masks or
        labels that lies inside or beside theirs.
    finder : dict, optional
        The fields of an `ObjectFinder`, whose objects are the regions.
    table : path, optional
        A class table.
    class_folders : bool
        Unless the table gives classes, take each image's class from its folder.
    group_pattern : str, optional
        A regular expression that finds the group in each file's name, or else in its folders.
    group_by_folder : bool
        Each folder of images is a group.
    progress : callable, optional
        Called with (done, total). It may raise to stop the work.
    **reading
        `axes`, `pixel_size`, `channel_names`, `tracks` and `by_plane`, as in `Reading`.

    Returns
    -------
    Listing

    Examples
    --------
    >>> list_folder("plate", find_regions=True).table()  # doctest: +SKIP
    """
    how = Reading(**reading)
    if group_pattern is not None and group_by_folder:
        options = Option("group_pattern"), " or ", Option("group_by_folder", True)
        raise ValueError(Message("Give either ", *options, "."))
    given = _absolute(source)
    regions, table = (None if path is None else _absolute(path) for path in (regions, table))
    arguments = {
        "source": str(given),
        "regions": regions and str(regions),
        "find_regions": find_regions,
        "finder": None,
        "table": table and str(table),
        "class_folders": class_folders,
        "group_pattern": group_pattern,
        "group_by_folder": group_by_folder,
        **vars(how),
    }
    is_archive = given.is_file() and given.name.lower().endswith(ARCHIVE_SUFFIXES)
    archive = UnpackedArchive(given) if is_archive else None
    search = _Search(archive.folder if archive else given, progress)
    if regions is not None:
        search.take_regions(search.source if regions == given else regions)
    elif find_regions:
        search.find_regions(outside=archive is None)
    else:
        search.find_images()
    images = search.listed(how)
    if not images:
        raise ValueError(
            f"{given} holds no images that can be read, or only masks and results. Choose another "
            "folder, or convert the images to OME-TIFF."
        )
    if table is not None:
        images = classes.with_table(images, table, given if archive else search.root)
        search.passed_over.pop(Path(table), None)
    if class_folders and not any(image.classes for image in images):
        images = classes.with_class_folders(images)
    # In training, an image without a class is no example and needs no group.
    examples = {i.name for i in images if class_folders and (i.classes or i.class_folder)}
    if group_pattern is not None or group_by_folder:
        images = [
            replace(i, group=_group(i, group_pattern)) if not examples or i.name in examples else i
            for i in images
        ]
    if any(image.group for image in images):
        for name in (i.name for i in images if i.name in examples and not i.group):
            raise ValueError(f"{table} gives {name} no group. Add a row for it.")
    listing = Listing(images, search.passed_over, search.root, arguments, archive)
    return listing.finding(ObjectFinder(**finder)) if finder else listing


class _Search:
    """The images of a source, and their regions by one of three ways."""

    def __init__(self, source: Path, progress: Progress | None) -> None:
        self.source, self.progress = source, progress
        self.root = source if _is_folder(source) else source.parent
        self.passed_over: dict[Path, str] = {}
        self.images: list[ImageId] = []
        self.pairs: dict[ImageId, Pairing] = {}

    def find_images(self, apart: Path | None = None) -> None:
        if self.source == self.root:
            self._open(self._sort(self.root, apart=apart).images)
        else:
            self._open([self.source])

    def find_regions(self, *, outside: bool, top: Path | None = None) -> None:
        """`top` is a folder that the user gave, which holds the source and the regions."""
        roles = self._sort(top or self.root, deep=bool(top) or self.source == self.root)
        self._open(list(dict.fromkeys(roles.images + [self.source] * (self.source != self.root))))
        places = {
            path: place_of(path.parent, top if path.parent == top else shelf)
            for path, shelf in roles.regions.items()
            if path != self.source and (top or not is_result(path))
        }
        if outside:
            mirrors = list(mirrors_of(self.root, roles.images))
            if self.source != self.root:  # only its own folder has been walked
                inside = filter(Path.is_dir, self.root.iterdir())
                mirrors += [path for path in inside if path.name.lower() in REGION_FOLDERS]
            for mirror in mirrors:
                found = self._sort(mirror, all_regions=True).regions
                places |= {path: place_of(path.parent, mirror, self.root) for path in found}
        self.pairs = pair(self.images, places, top or self.root)
        self.images = [image for image in self.images if image[0].is_relative_to(self.source)]
        for image in self.images:
            missing = isinstance(self.pairs[image], FileNotFoundError) and image[0].is_dir()
            if missing and len(own := list_labels(*image)) == 1:
                self.pairs[image] = own[0]

    def take_regions(self, regions: Path) -> None:
        real, real_root = regions.resolve(), self.root.resolve()
        if real.is_relative_to(real_root):
            regions = self.root / real.relative_to(real_root)
        if not _is_folder(regions):
            self.find_images(apart=regions)
            self.pairs = dict.fromkeys(self.images, regions)
        elif self.root.is_relative_to(regions):
            self.find_regions(outside=False, top=regions)
        else:
            self.find_images(apart=regions)
            # Given as masks/plate2, it is still not for the images of plate1.
            folders = {path.parent for path, _ in self.images}
            names = {n for f in folders for n in comparable(f.relative_to(self.root).parts)}
            shelf = regions
            while folded(shelf.name) in names:
                shelf = shelf.parent
            places = {
                path: Place((), comparable(path.parent.relative_to(shelf).parts))
                for path in self._sort(regions, all_regions=True).regions
            }
            self.pairs = pair(self.images, places, self.root)

    def listed(self, reading: Reading) -> list[ListedImage]:
        images, depth = [], len(self.root.parts)
        for path, series in self.images:
            found = self.pairs.get((path, series))
            regions, problem = (found, None) if isinstance(found, Path) else (None, found)
            file = composed("/".join(path.parts[depth:]))
            images.append(ListedImage(file, path, series, reading, regions, problem))
        for path in _files_of(images):
            self.passed_over.pop(path, None)
        if self.source != self.root:  # its neighbours were not asked for
            self.passed_over.clear()
        return images

    def _sort(
        self, folder: Path, *, apart: Path | None = None, deep: bool = True, **kind: bool
    ) -> Roles:
        """Files of regions count as passed over until an image takes them."""
        found = {
            path: reason
            for path, reason in walk(folder, deep=deep)
            if apart is None or path.parts[: len(apart.parts)] != apart.parts
        }
        owners = {folded(stem_of(path.name)) for path, _ in self.images}
        roles = assign_roles(
            [p for p, reason in found.items() if not reason], folder, owners, **kind
        )
        self.passed_over |= {path: reason for path, reason in found.items() if reason}
        self.passed_over |= roles.passed_over | {path: _unused(path) for path in roles.regions}
        return roles

    def _open(self, paths: Sequence[Path]) -> None:
        for done, path in enumerate(paths):
            if self.progress:
                self.progress(done, len(paths))
            series = list_series(path)
            if not series and path != self.source:
                self.passed_over[path] = "parts of an image that another file opens"
            else:
                self.images += [(path, name) for name in series or [""]]


def _group(image: ListedImage, pattern: str | None) -> str:
    if pattern is None:
        return classes.group_from_folders(image)
    return classes.group_from_pattern(image.name, pattern, image.series)


def _unused(path: Path) -> str:
    if is_cellpose_pickle(path):
        return "Cellpose's pickles, which are never opened (save masks as PNG or TIFF instead)"
    return _RESULTS if is_result(path) else "masks and ROI files that are not used"


def _files_of(images: Iterable[ListedImage]) -> list[Path]:
    return [path for image in images for path in (image.path, image.regions) if path]


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not is_zarr_store(path)


def _absolute(path: PathLike) -> Path:
    """Links keep their names, which may be those that tables and masks go by."""
    found = existing(path).absolute()
    return found.resolve() if ".." in found.parts else found


def _identity(path: PathLike) -> Any:
    """The same through links, and in any letter case where the disk ignores that."""
    status = Path(path).stat()
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path).casefold()
