"""Where to look for the images of a source, and for their regions."""

import os
import re
import shutil
import tarfile
import tempfile
import weakref
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from mldcbp.batch import layouts
from mldcbp.batch.names import REGION_FOLDERS, comparable, composed, folded, stem_of, walk
from mldcbp.batch.pairing import (
    PREVIEWS,
    ImageId,
    Pairing,
    Place,
    Roles,
    assign_roles,
    is_cellpose_pickle,
    is_result,
    mirrors_of,
    pair,
    place_of,
)
from mldcbp.batch.source import Field, FilePlace, ImageSource, Reading, files_of
from mldcbp.core.messages import Option, Refusal
from mldcbp.core.parallel import Progress
from mldcbp.io.images.reading import list_contents, list_labels
from mldcbp.io.images.zarr_stores import is_zarr_store, list_cycles
from mldcbp.io.refusals import BadFileError, refusing_damage
from mldcbp.io.rois.reading import has_roi_suffix

EARLIER_RESULTS = "earlier results"


class Search:
    """The images of a source, and their regions by one of three ways."""

    def __init__(self, source: Path, progress: Progress | None, pattern: str | None = None) -> None:
        self.source = source
        self.progress = progress
        self.root = source if _is_folder(source) else source.parent
        self.passed_over: dict[Path, str] = {}
        self.images: list[ImageId] = []
        self.pairs: dict[ImageId, Pairing] = {}
        self._companions: dict[Path, list[Path]] = {}
        self._pattern = pattern or ""
        self._layouts = [layouts.own_layout(pattern)] if pattern else list(layouts.LAYOUTS.values())
        self._named = cache(self._read_name)
        self._mask_names = cache(
            lambda path: one.mask_names() if (one := self._named(path)) else ()
        )

    def find_images(self, apart: Path | None = None) -> None:
        if self.source == self.root:
            self._add_images(self._assign_roles(self.root, apart=apart).images)
        else:
            self._add_images([self.source])

    def find_regions(self, *, outside: bool, top: Path | None = None) -> None:
        """Pair images with their regions, within the folder `top` that holds both."""
        roles = self._assign_roles(top or self.root, deep=bool(top) or self.source == self.root)
        self._add_images(
            list(dict.fromkeys(roles.images + ([self.source] if self.source != self.root else [])))
        )
        places = {
            path: place_of(path.parent, top if path.parent == top else mask_root)
            for path, mask_root in roles.regions.items()
            if path != self.source and (top or not is_result(path))
        }
        if outside:
            mirrors = list(mirrors_of(self.root, roles.images))
            if self.source != self.root:  # only its own folder has been walked
                inside = filter(Path.is_dir, self.root.iterdir())
                mirrors += [path for path in inside if path.name.lower() in REGION_FOLDERS]
            for mirror in mirrors:
                paired = self._assign_roles(mirror, all_regions=True).regions
                places |= {path: place_of(path.parent, mirror, self.root) for path in paired}
        self.pairs = self._pair(places, top or self.root)
        self.images = [image for image in self.images if image[0].is_relative_to(self.source)]
        for image in self.images:
            missing = isinstance(self.pairs[image], FileNotFoundError) and image[0].is_dir()
            if missing and (stored_labels := list_labels(*image)):
                self.pairs[image] = (
                    stored_labels[0] if len(stored_labels) == 1 else _several(stored_labels)
                )

    def take_own_labels(self, regions: Path) -> None:
        """Give each OME-Zarr image its own label image of that name."""
        self.find_images()
        for path, series in self.images:
            by_name = {labels.name: labels for labels in list_labels(path, series)}
            others = f" It has {', '.join(by_name)}." if by_name else ""
            self.pairs[path, series] = by_name.get(regions.name) or FileNotFoundError(
                f"{path / series} has no label image {regions.name}.{others}"
            )

    def take_regions(self, regions: Path) -> None:
        real = regions.resolve()
        real_root = self.root.resolve()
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
            mask_root = regions
            while folded(mask_root.name) in names:
                mask_root = mask_root.parent
            places = {
                path: Place((), comparable(path.parent.relative_to(mask_root).parts))
                for path in self._assign_roles(regions, all_regions=True).regions
            }
            self.pairs = self._pair(places, self.root)

    def listed(self, reading: Reading) -> list[ImageSource]:
        """Make a source of each image, or of each field that several files make up."""
        named = [self._named(path) for path, series in self.images if not series]
        fields, unused = layouts.find_fields(list(filter(None, named)), self._pattern)
        field_of = {file.path: one for one in fields for file in one.files}
        unused |= dict.fromkeys(self._strays(field_of), layouts.NO_FIELD)
        cycles = self._cycles()
        later_cycles = {(path, one) for (path, _), others in cycles.items() for one in others}
        images = []
        for path, series in self.images:
            field = field_of.get(path)
            if (
                path in unused
                or (path, series) in later_cycles
                or (field and field.files[0].path != path)
            ):
                continue
            image = ImageSource(
                self._name_of(path),
                (path,),
                series,
                reading,
                companions=tuple(self._companions[path]),
            )
            best = self.pairs.get((path, series))
            if field:
                best, masks = self._regions_of(field)
                layout = replace(field.field, masks=masks) if masks else field.field
                image = replace(
                    image, paths=tuple(file.path for file in field.files), layout=layout
                )
            elif others := cycles.get((path, series)):
                places = tuple(FilePlace(0, 0, f"cycle {n + 1}") for n in range(len(others) + 1))
                image = replace(
                    image, paths=(path, *map(path.joinpath, others)), layout=Field(places)
                )
            if isinstance(best, Path):
                image = replace(image, regions=best)
            elif best is not None:
                image = replace(image, problem=best)
            images.append(image)
        self.passed_over |= unused
        for path in files_of(images):
            self.passed_over.pop(path, None)
        if self.source != self.root:  # its neighbours were not asked for
            self.passed_over.clear()
        return images

    def _name_of(self, path: Path) -> str:
        return composed("/".join(path.parts[len(self.root.parts) :]))

    def _read_name(self, path: Path) -> layouts.NamedFile | None:
        is_inside = path.parts[: len(self.root.parts)] == self.root.parts
        name = self._name_of(path) if is_inside else composed(path.name)
        return layouts.read_name(path, name, self._layouts)

    def _strays(self, in_fields: Mapping[Path, layouts.FieldFiles]) -> list[Path]:
        """Find what lies among the fields of a plate and is none, such as correction frames."""
        if self._pattern:
            if not (fitting := {path for path, _ in self.images if self._named(path)}):
                example = self._name_of(self.images[0][0]) if self.images else "a file"
                raise Refusal(
                    Option("pattern"),
                    f" fits no file. It is searched for in names such as {example}.",
                )
            return [path for path, _ in self.images if path not in fitting]
        # They are strays only in a folder where at least as many files are in wells.
        balance: Counter[Path] = Counter()
        others = []
        for path, _ in self.images:
            is_in_well = path in in_fields and bool(in_fields[path].field.group)
            balance[path.parent] += 1 if is_in_well else -1
            others += [] if is_in_well else [path]
        return [path for path in others if balance[path.parent] >= 0]

    def _cycles(self) -> dict[ImageId, list[str]]:
        """Find the images of OME-Zarr plates that were stained again, with their later series."""
        stores = dict.fromkeys(path for path, series in self.images if series and path.is_dir())
        return {(path, first): later for path in stores for first, *later in list_cycles(path)}

    def _regions_of(self, field: layouts.FieldFiles) -> tuple[Pairing | None, tuple[str, ...]]:
        """Find a field's regions, and the `Field.masks` if each plane has its own."""
        by_plane: dict[tuple[int, int], list[Pairing | None]] = {}
        for file, place in zip(field.files, field.field.places, strict=True):
            # A mask may be named after the file of any channel, after the plane or after the field.
            names = file.path, *self._mask_names(file.path)
            by_plane.setdefault(place[:2], []).extend(self.pairs.get((name, "")) for name in names)
        masks = [_best(by_plane[at]) for at in sorted(by_plane)]
        files = [one for one in masks if isinstance(one, Path)]
        if len(set(files)) == len(masks) > 1 and not any(map(has_roi_suffix, files)):
            return files[0], tuple(
                Path(os.path.relpath(one, files[0].parent)).as_posix() for one in files
            )
        return _best(masks), ()

    def _stand_ins(self, paths: Iterable[Path]) -> list[Path]:
        """List the names of planes and fields that masks may go by, though no file has them."""
        paths = set(paths)
        return sorted({name for path in paths for name in self._mask_names(path)} - paths)

    def _pair(self, places: dict[Path, Place], root: Path) -> dict[ImageId, Pairing]:
        stand_ins = self._stand_ins(path for path, _ in self.images)
        return pair([*self.images, *((name, "") for name in stand_ins)], places, root)

    def _assign_roles(
        self,
        folder: Path,
        *,
        apart: Path | None = None,
        deep: bool = True,
        all_regions: bool = False,
    ) -> Roles:
        """Sort files into images, regions and others. Regions count once an image takes them."""
        candidates = {
            path: reason
            for path, reason in walk(folder, deep=deep)
            if apart is None or path.parts[: len(apart.parts)] != apart.parts
        }
        candidates |= dict.fromkeys(filter(layouts.is_thumbnail, candidates), PREVIEWS)
        images = [path for path, _ in self.images]
        named = images if all_regions else [*images, *candidates]
        owners = {folded(stem_of(p.name)) for p in (*images, *self._stand_ins(named))}
        readable = [path for path, reason in candidates.items() if not reason]
        roles = assign_roles(readable, folder, owners, all_regions=all_regions)
        self.passed_over |= {path: reason for path, reason in candidates.items() if reason}
        self.passed_over |= roles.passed_over | {path: _unused(path) for path in roles.regions}
        return roles

    def _add_images(self, paths: Sequence[Path]) -> None:
        for done, path in enumerate(paths):
            if self.progress:
                self.progress(done, len(paths))
            # A plate reader saves one plane in each file, and opening them all would take long.
            named = None if self._pattern or ".ome." in path.name else self._named(path)
            is_plane = named and named.is_plane
            series, self._companions[path] = ([""], []) if is_plane else list_contents(path)
            if not series and path != self.source:
                self.passed_over[path] = "parts of an image that another file opens"
            else:
                self.images += [(path, name) for name in series or [""]]


def names_own_labels(regions: Path, source: Path) -> bool:
    """Say whether a path is labels/NAME, by itself or within an OME-Zarr image of the source."""
    if not regions.exists():
        return regions.parts[:-1] == ("labels",) and (is_zarr_store(source) or _holds_zarr(source))
    is_inside = regions.resolve().is_relative_to(source.resolve())
    return is_inside and regions.parent.name == "labels" and is_zarr_store(regions.parent)


def _holds_zarr(source: Path) -> bool:
    return source.is_dir() and any(is_zarr_store(path) for path, _ in walk(source))


def _several(labels: list[Path]) -> ValueError:
    names = " and ".join(path.name for path in labels)
    cause = (
        f"{labels[0].parents[1]} has the label images {names}. Choose one for all images, as in "
    )
    return Refusal(cause, Option("regions", f"labels/{labels[0].name}"), ".")


def _best(pairings: list[Pairing | None]) -> Pairing | None:
    """Choose the one file of regions that any names of an image have, or else why there is none."""
    files = list(dict.fromkeys(pairing for pairing in pairings if isinstance(pairing, Path)))
    if len(files) > 1:
        return Refusal(
            f"Several files may hold the regions of one field: {', '.join(map(str, files))}. Keep "
            "one of them, or give a folder that holds only one."
        )
    doubts = [pairing for pairing in pairings if isinstance(pairing, ValueError)]
    return doubts[0] if doubts else files[0] if files else pairings[0]


def _unused(path: Path) -> str:
    if is_cellpose_pickle(path):
        return "Cellpose's pickles, which are never opened (save masks as PNG or TIFF instead)"
    return EARLIER_RESULTS if is_result(path) else "masks and ROI files that are not used"


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not is_zarr_store(path)


ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

# Even images that are mostly black shrink by less than this, taken together.
_HIGHEST_RATIO = 200
_HARMLESS_BYTES = 2**29
_MOST_MEMBERS = 1_000_000


class UnpackedArchive:
    """A temporary folder that goes with the last reference to this object, or with Python."""

    def __init__(self, archive: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="mldcbp-"))
        self.remove = weakref.finalize(self, _remove, self.folder, os.getpid())
        try:
            with refusing_damage(archive, "a zip or tar archive"):
                unpack = _unzip if archive.suffix.lower() == ".zip" else _untar
                unpack(archive, self.folder, shutil.disk_usage(self.folder).free)
            if is_zarr_store(self.folder):  # zipped from the inside, so it has no name yet
                name = re.sub(r"(\.zarr)?\.(zip|tgz|tar.*)$", ".zarr", archive.name, flags=re.I)
                members = list(self.folder.iterdir())
                (self.folder / name).mkdir()
                for member in members:
                    member.rename(self.folder / name / member.name)
        except BaseException:
            self.remove()
            raise


def _unzip(archive: Path, folder: Path, free: int) -> None:
    try:
        # macOS writes UTF-8 names without saying so.
        opened = zipfile.ZipFile(archive, metadata_encoding="utf-8")
    except UnicodeDecodeError as error:
        raise BadFileError(
            f"{archive} has file names that are not UTF-8. Unpack it, and give the folder."
        ) from error
    with opened:
        members = opened.infolist()
        _check_room(archive, len(members), sum(m.file_size for m in members), free)
        for member in members:
            member.filename = member.filename.replace("\\", "/")  # as PowerShell 5 writes them
            opened.extract(member, folder)  # which drops any "..", and makes no links


def _untar(archive: Path, folder: Path, free: int) -> None:
    size = 0
    with tarfile.open(archive, encoding="utf-8") as opened:
        for count, member in enumerate(opened, 1):
            size += member.size
            _check_room(archive, count, size, free)
            opened.extract(member, folder, filter="data")  # which refuses to leave the folder


def _check_room(archive: Path, count: int, size: int, free: int) -> None:
    plausible = max(_HARMLESS_BYTES, _HIGHEST_RATIO * archive.stat().st_size)
    if count > _MOST_MEMBERS or size > min(plausible, free):
        raise BadFileError(
            f"{archive} unpacks to at least {size / 2**30:,.1f} GiB in {count:,} files, too much "
            "for a temporary folder. If you trust it, unpack it yourself and give the folder."
        )


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker must leave it to its parent
        shutil.rmtree(folder, ignore_errors=True)
