"""Reading regions that were drawn in ImageJ or QuPath."""

import zipfile
from pathlib import Path

from mldcbp.core.atomic import PathLike
from mldcbp.core.image import Image
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import Outline
from mldcbp.io.images.reading import ImageFile
from mldcbp.io.refusals import existing, refusing_damage
from mldcbp.io.rois.coordinates import plane_lengths
from mldcbp.io.rois.geojson import is_zipped_export, read_geojson
from mldcbp.io.rois.imagej import read_imagej, roi_members

ROI_SUFFIXES = (".roi", ".zip", ".geojson", ".json", ".geojson.gz", ".json.gz")


def has_roi_suffix(path: Path) -> bool:
    return path.name.lower().endswith(ROI_SUFFIXES)


def is_roi_file(path: PathLike) -> bool:
    """Say whether a file holds ROIs, by its name, and for .zip and .json by a look inside."""
    path = Path(path)
    suffix = path.suffix.lower()
    try:
        if suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                return bool(roi_members(archive)) or is_zipped_export(archive)
        if suffix == ".json":
            with path.open("rb") as file:
                return b'"Feature' in file.read(4096)
    except (OSError, ValueError, zipfile.BadZipFile):
        return False
    return has_roi_suffix(path)


def read_rois(path: PathLike, image_file: ImageFile | Image | None = None) -> list[Outline]:
    """Read regions that were drawn in ImageJ or QuPath.

    Parameters
    ----------
    path : path
        An ImageJ .roi or RoiSet .zip, or QuPath's GeoJSON, which may be in a .zip or .gz.
    image_file : ImageFile or Image, optional
        The stack that they were drawn on. With it, each outline has its plane.

    Returns
    -------
    list of Outline
        One for each region, in the file's order. Points and lines have no rings.

    Examples
    --------
    >>> outlines = read_rois("RoiSet.zip", read_image("stack.tif"))
    >>> outlines[0].name, outlines[0].plane
    ('nucleus', (1,))
    """
    path = existing(path)
    image = image_file.image if isinstance(image_file, ImageFile) else image_file
    if not has_roi_suffix(path):
        raise Refusal(f"{path} is no ROI file. Choose a .roi, .zip or .geojson file.")
    with refusing_damage(path, "an ImageJ ROI file"):
        if _is_from_imagej(path):
            return read_imagej(path, image)
    with refusing_damage(path, "GeoJSON"):
        return read_geojson(path, plane_lengths(image))


def _is_from_imagej(path: Path) -> bool:
    if path.suffix.lower() != ".zip":
        return path.suffix.lower() == ".roi"
    with zipfile.ZipFile(path) as archive:
        return not is_zipped_export(archive)
