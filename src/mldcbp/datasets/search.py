"""Where to look for the images of a source, and for their regions."""

from collections.abc import Sequence
from pathlib import Path

from mldcbp.core.messages import Message, Option
from mldcbp.core.parallel import Progress
from mldcbp.datasets import channel_files
from mldcbp.datasets.names import REGION_FOLDERS, comparable, composed, folded, stem_of
from mldcbp.datasets.pairing import ImageId, Pairing, Place, is_result, mirrors_of, pair, place_of
from mldcbp.datasets.reading import Reading
from mldcbp.datasets.roles import PREVIEWS, Roles, assign_roles, is_cellpose_pickle
from mldcbp.datasets.source import ImageSource, files_of
from mldcbp.datasets.walking import walk
from mldcbp.io.images.reading import list_contents, list_labels
from mldcbp.io.images.zarr_stores import is_zarr_store

EARLIER_RESULTS = "earlier results"


class Search:
    """The images of a source, and their regions by one of three ways."""

    def __init__(self, source: Path, progress: Progress | None) -> None:
        self.source = source
        self.progress = progress
        self.root = source if _is_folder(source) else source.parent
        self.passed_over: dict[Path, str] = {}
        self.images: list[ImageId] = []
        self.pairs: dict[ImageId, Pairing] = {}
        self._companions: dict[Path, list[Path]] = {}

    def find_images(self, apart: Path | None = None) -> None:
        if self.source == self.root:
            self._add_images(self._assign_roles(self.root, apart=apart).images)
        else:
            self._add_images([self.source])

    def find_regions(self, *, outside: bool, top: Path | None = None) -> None:
        """`top` is a folder that the user gave, which holds the source and the regions."""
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
                found = self._assign_roles(mirror, all_regions=True).regions
                places |= {path: place_of(path.parent, mirror, self.root) for path in found}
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
        images = []
        depth = len(self.root.parts)
        fields = self._fields()
        field_of = {path: field for field, paths in fields.items() for path in paths}
        for path, series in self.images:
            paths = fields[field_of[path]] if path in field_of else [path]
            if path != paths[0]:
                continue
            # Its mask may be named after the field, or after the file of any channel.
            names = [*paths, field_of.get(path, path)]
            found = _best([self.pairs.get((name, series)) for name in names])
            regions, problem = (found, None) if isinstance(found, Path) else (None, found)
            file = composed("/".join(path.parts[depth:]))
            described = file, tuple(paths), series, reading, regions, problem
            images.append(ImageSource(*described, companions=tuple(self._companions[path])))
        for path in files_of(images):
            self.passed_over.pop(path, None)
        if self.source != self.root:  # its neighbours were not asked for
            self.passed_over.clear()
        return images

    def _fields(self) -> dict[Path, list[Path]]:
        return channel_files.fields(path for path, series in self.images if not series)

    def _pair(self, places: dict[Path, Place], root: Path) -> dict[ImageId, Pairing]:
        return pair([*self.images, *((field, "") for field in self._fields())], places, root)

    def _assign_roles(
        self,
        folder: Path,
        *,
        apart: Path | None = None,
        deep: bool = True,
        all_regions: bool = False,
    ) -> Roles:
        """Files of regions count as passed over until an image takes them."""
        found = {
            path: reason
            for path, reason in walk(folder, deep=deep)
            if apart is None or path.parts[: len(apart.parts)] != apart.parts
        }
        found |= dict.fromkeys(filter(channel_files.is_thumbnail, found), PREVIEWS)
        images = [path for path, _ in self.images]
        owners = {
            folded(stem_of(p.name)) for p in (*images, *channel_files.fields([*images, *found]))
        }
        readable = [path for path, reason in found.items() if not reason]
        roles = assign_roles(readable, folder, owners, all_regions=all_regions)
        self.passed_over |= {path: reason for path, reason in found.items() if reason}
        self.passed_over |= roles.passed_over | {path: _unused(path) for path in roles.regions}
        return roles

    def _add_images(self, paths: Sequence[Path]) -> None:
        for done, path in enumerate(paths):
            if self.progress:
                self.progress(done, len(paths))
            series, self._companions[path] = list_contents(path)
            if not series and path != self.source:
                self.passed_over[path] = "parts of an image that another file opens"
            else:
                self.images += [(path, name) for name in series or [""]]


def names_own_labels(regions: Path, source: Path) -> bool:
    """Whether it is labels/NAME, by itself or within one of the OME-Zarr images of the source."""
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
    return ValueError(Message(cause, Option("regions", f"labels/{labels[0].name}"), "."))


def _best(pairings: list[Pairing | None]) -> Pairing | None:
    """The one file of regions that any names of an image have, or else why there is none."""
    files = list(dict.fromkeys(found for found in pairings if isinstance(found, Path)))
    if len(files) > 1:
        return ValueError(
            f"Several files may hold the regions of one field: {', '.join(map(str, files))}. Keep "
            "one of them, or give a folder that holds only one."
        )
    doubts = [found for found in pairings if isinstance(found, ValueError)]
    return doubts[0] if doubts else files[0] if files else pairings[0]


def _unused(path: Path) -> str:
    if is_cellpose_pickle(path):
        return "Cellpose's pickles, which are never opened (save masks as PNG or TIFF instead)"
    return EARLIER_RESULTS if is_result(path) else "masks and ROI files that are not used"


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not is_zarr_store(path)
