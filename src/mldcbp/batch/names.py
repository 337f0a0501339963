"""What the names of files and folders say, as microscopes, Cellpose and people write them."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from mldcbp.io.images.reading import IMAGE_SUFFIXES
from mldcbp.io.images.zarr_stores import is_zarr_store
from mldcbp.io.rois.reading import ROI_SUFFIXES

IMAGE_FOLDERS = {"images", "image", "imgs", "img"}
REGION_FOLDERS = {
    *("masks", "mask", "labels", "label", "rois", "annotations"),
    *("segmentation", "segmentations"),
}

#: Each finds an ending that is added to the name of an image. Its one group is the kind.
REGIONS_ENDING = re.compile(
    r"[-_. ](cp_masks|labels?|masks?|seg|segmentation|roiset|rois?|annotations?"
    r"|scribbles|strokes)$",
    re.IGNORECASE,
)
CELLPOSE_ENDING = re.compile(r"_(outlines|flows|dp|cp_output)(?:_cp_masks)?$", re.IGNORECASE)
PREVIEW_ENDING = re.compile(r"[-_. ](thumb|thumbnail|preview|macro)$", re.IGNORECASE)
RESULT_ENDING = re.compile(r"_(predicted|map|map_confidence|map_probability_.+)$")

_SUFFIXES = "|".join(map(re.escape, (*IMAGE_SUFFIXES, *ROI_SUFFIXES, ".zarr", ".npy")))
_EXTENSION = re.compile(rf"(\.ome)?({_SUFFIXES})$", re.IGNORECASE)
_UNFIT_FOR_A_NAME = re.compile(r'[<>:"/\\|?*\x00-\x1f]')


def composed(name: str) -> str:
    """Join accents to their letters, since macOS alone spells é as two characters."""
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def stem_of(name: str) -> str:
    """Drop the extension of an image or ROI file: a.1.ome.tif gives a.1."""
    return _EXTENSION.sub("", composed(name))


def with_series(stem: str, series: str) -> str:
    """Give the stem after which the files that go with one image of a file are named."""
    return f"{stem}_{_UNFIT_FOR_A_NAME.sub('_', series)}" if series else stem


def drop_generic_folders(folders: Iterable[str]) -> tuple[str, ...]:
    """Drop folders such as images and masks, which tell no plate, well or class."""
    plain = IMAGE_FOLDERS | REGION_FOLDERS
    return tuple(composed(name) for name in folders if name.lower() not in plain)


def comparable(folders: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(folded, drop_generic_folders(folders)))


HIDDEN = "hidden or system files"
_SYSTEM = {
    *("__macosx", "$recycle.bin", "system volume information", "@eadir"),
    *("thumbs.db", "desktop.ini"),
}
_NUMBERS = re.compile(r"([0-9]+)")


def walk(
    folder: Path, *, deep: bool = True, _above: tuple[Path, ...] = ()
) -> Iterator[tuple[Path, str]]:
    """Yield each file and zarr store, and the reason if it is to be passed over unopened.

    Links to folders are followed, unless they lead in a circle.
    """
    above = (*_above, folder.resolve())
    with os.scandir(folder) as found:
        entries = sorted(found, key=lambda entry: natural_order(entry.name))
    slides = {f"_{e.name[:-4]}_" for e in entries if e.name.lower().endswith(".vsi")}
    for entry in entries:
        path = folder / entry.name
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM:
            yield path, HIDDEN
        elif entry.is_file():
            yield path, ""
        elif not entry.is_dir():
            yield path, "broken links"
        elif not os.access(path, os.R_OK | os.X_OK):
            yield path, "folders that you may not read"
        elif entry.name in slides:
            yield path, "parts of an image that another file opens"
        elif is_zarr_store(path):
            yield path, ""
        elif deep and path.resolve() not in above:
            yield from walk(path, _above=above)


def natural_order(name: str) -> tuple[list[int | str], str]:
    """Make a key by which 2 sorts before 10."""
    pieces = enumerate(_NUMBERS.split(folded(name)))
    return [int(piece) if n % 2 else piece for n, piece in pieces], name
