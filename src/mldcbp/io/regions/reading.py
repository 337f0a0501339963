"""Regions drawn in ImageJ or QuPath, and regions written for them."""

import zipfile
from pathlib import Path

from mldcbp.core.atomic import PathLike
from mldcbp.core.outlines import Outline
from mldcbp.core.tracing import trace_labels
from mldcbp.io.images.reading import ImageFile
from mldcbp.io.refusals import existing, refusing_damage
from mldcbp.io.regions.geojson import read_geojson, write_geojson
from mldcbp.io.regions.imagej import read_imagej, roi_members

__all__ = ["ROI_SUFFIXES", "is_roi_file", "read_rois", "trace_labels", "write_geojson"]

ROI_SUFFIXES = (".roi", ".zip", ".geojson", ".json")


def is_roi_file(path: PathLike) -> bool:
    """Judged by the name, and for .zip and .json, which may be anything, by a look inside."""
    path = Path(path)
    suffix = path.suffix.lower()
    try:
        if suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                return bool(roi_members(archive))
        if suffix == ".json":
            with path.open("rb") as file:
                return b'"Feature' in file.read(4096)
    except (OSError, ValueError, zipfile.BadZipFile):
        return False
    return suffix in ROI_SUFFIXES


def read_rois(path: PathLike, image_file: ImageFile | None = None) -> list[Outline]:
    """Read an ImageJ .roi or RoiSet .zip, or QuPath's GeoJSON. Points and lines have no rings.

    With `image_file`, each outline has the plane of that image on which it was drawn.
    """
    path = existing(path)
    suffix = path.suffix.lower()
    if suffix not in ROI_SUFFIXES:
        raise ValueError(f"{path} is no ROI file. Choose a .roi, .zip or .geojson file.")
    if suffix in {".roi", ".zip"}:
        with refusing_damage(path, "an ImageJ ROI file"):
            return read_imagej(path, image_file)
    with refusing_damage(path, "GeoJSON"):
        return read_geojson(path, image_file.plane_axes if image_file else {})
