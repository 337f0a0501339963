"""Telling images from the masks and by-products that lie among them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mldcbp.datasets.names import (
    CELLPOSE_ENDING,
    PREVIEW_ENDING,
    REGION_FOLDERS,
    REGIONS_ENDING,
    RESULT_ENDING,
    folded,
    stem_of,
)
from mldcbp.io.images.reading import IMAGE_SUFFIXES
from mldcbp.io.images.zarr_stores import is_zarr_store
from mldcbp.io.regions.reading import is_roi_file

NO_IMAGE = "files of other kinds"
PREVIEWS = "thumbnails and photographs of slides"
_LABEL_PHOTOGRAPHS = "label.jpg", "label.jpeg"
_SEPARATOR = re.compile(r"[-_. ]")


class Roles(NamedTuple):
    images: list[Path]
    #: Each file of regions, with the folder of masks that it lies under, if any.
    regions: dict[Path, Path | None]
    #: With the reason.
    passed_over: dict[Path, str]


def assign_roles(
    paths: Sequence[Path], root: Path, known: set[str], *, all_regions: bool = False
) -> Roles:
    """Sort the files under `root` by their names. With `all_regions`, none is an image.

    An ending such as _mask, or a folder such as labels, counts only where at least one file that
    has it is named after another picture. So images may well be called cell_seg.tif. `known`
    are the stems of images that lie elsewhere.
    """
    stems = {path: folded(stem_of(path.name)) for path in paths if _is_picture(path)}
    mask_roots = {folder: _mask_folder(folder, root) for folder in {path.parent for path in paths}}
    owners = known | {stem for path, stem in stems.items() if not mask_roots[path.parent]}
    in_use: set[str] = set()
    for path, stem in stems.items():
        for ending in _endings(stem):
            if not owners.isdisjoint(_beginnings(stem[: ending.start()])):
                in_use.add(ending[0])
        if (mask_root := mask_roots[path.parent]) and not owners.isdisjoint(_beginnings(stem)):
            in_use.add(f"{mask_root.name}/")

    roles = Roles([], {}, {})
    for path in paths:
        mask_root = mask_roots[path.parent]
        stem = stems.get(path, "")
        kind = next((e.re for e in _endings(stem) if e[0] in in_use), None)
        if not stem and not (is_roi_file(path) or is_cellpose_pickle(path)):
            roles.passed_over[path] = NO_IMAGE
        elif kind is CELLPOSE_ENDING:
            roles.passed_over[path] = "by-products of Cellpose"
        elif kind is PREVIEW_ENDING or (kind and path.name.lower().endswith(_LABEL_PHOTOGRAPHS)):
            roles.passed_over[path] = PREVIEWS
        elif all_regions or not stem or kind or (mask_root and f"{mask_root.name}/" in in_use):
            roles.regions[path] = mask_root
        else:
            roles.images.append(path)
    return roles


def is_cellpose_pickle(path: Path) -> bool:
    return path.name.lower().endswith("_seg.npy")


def _is_picture(path: Path) -> bool:
    return path.name.lower().endswith(IMAGE_SUFFIXES) or is_zarr_store(path)


def _mask_folder(folder: Path, root: Path) -> Path | None:
    for part in folder.relative_to(root).parts:
        root /= part
        if part.lower() in REGION_FOLDERS:
            return root
    return None


def _endings(stem: str) -> Iterator[re.Match[str]]:
    for pattern in (CELLPOSE_ENDING, PREVIEW_ENDING, RESULT_ENDING, REGIONS_ENDING):
        # Among images, slide_ROI.tif is a crop.
        if (ending := pattern.search(stem)) and ending[1] != "roi":
            yield ending


def _beginnings(stem: str) -> list[str]:
    """An image's name may be followed by its extension, a series or a word such as nuclei."""
    return [stem, *(stem[: gap.start()] for gap in _SEPARATOR.finditer(stem))]
