"""What the names of files and folders say, as microscopes, Cellpose and people write them."""

import re
import unicodedata
from collections.abc import Iterable

from mldcbp.io.images.reading import IMAGE_SUFFIXES
from mldcbp.io.regions.reading import ROI_SUFFIXES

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
    """macOS spells é as e and an accent; everything else, as one character."""
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def stem_of(name: str) -> str:
    """Without the extension of an image or ROI file: a.1.ome.tif gives a.1."""
    return _EXTENSION.sub("", composed(name))


def with_series(stem: str, series: str) -> str:
    """What the files that go with one image of a file are named after."""
    return f"{stem}_{_UNFIT_FOR_A_NAME.sub('_', series)}" if series else stem


def drop_generic_folders(folders: Iterable[str]) -> tuple[str, ...]:
    """Without folders such as images and masks, which tell no plate, well or class."""
    plain = IMAGE_FOLDERS | REGION_FOLDERS
    return tuple(composed(name) for name in folders if name.lower() not in plain)


def comparable(folders: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(folded, drop_generic_folders(folders)))
