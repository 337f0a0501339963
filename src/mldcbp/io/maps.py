"""Saving a map as a label image, or as polygons for QuPath."""

from pathlib import Path

from mldcbp.classifier.class_map import ClassMap
from mldcbp.core.atomic import PathLike
from mldcbp.core.colours import to_rgb
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.resampling import resample_labels_box
from mldcbp.core.tiles import cut
from mldcbp.io.images.writing import write_label_tiles
from mldcbp.io.regions.geojson import write_geojson
from mldcbp.io.regions.map_polygons import map_outlines


def map_format(path: PathLike) -> str:
    """The suffix in lower case, if a map can be saved under it."""
    if (suffix := Path(path).suffix.lower()) not in {".tif", ".tiff", ".zarr", ".geojson"}:
        raise ValueError(f"A map cannot be saved as {path}. End it in .geojson, .tif or .zarr.")
    return suffix


def write_map(
    class_map: ClassMap,
    path: PathLike,
    *,
    confidence: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> None:
    """Save a map on the grid of its image.

    Parameters
    ----------
    class_map : ClassMap
    path : str or Path
        Ending in .tif or .zarr for a label image, or in .geojson for QuPath annotations.
    confidence : bool
        Save the confidence instead of the classes, as a .tif or a .zarr.
    overwrite : bool
    progress : callable, optional
        Called with (done, total). It may raise to stop the work, which leaves no file.

    Examples
    --------
    >>> write_map(model.mapper(image).whole(), "map.geojson")  # doctest: +SKIP
    """
    image, (names, colours, _) = class_map.image, class_map.legend
    if map_format(path) == ".geojson" and not confidence:
        write_geojson(
            map_outlines(class_map, progress),
            path,
            colours={str(name): to_rgb(colours[value]) for value, name in names.items()},
            axes=image.axes,
            overwrite=overwrite,
        )
        return
    array, shape = class_map.confidence if confidence else class_map.labels, image.shape[-2:]
    if array is None:
        raise ValueError("This map was made without its confidence. Make it again, with that.")
    places = [(plane, tile.box) for plane in image.plane_indices() for tile in cut(shape, 0)]
    jobs = ((array, shape, box, plane) for plane, box in places)
    tiles = run_jobs(resample_labels_box, jobs, len(places), progress)
    write_label_tiles(
        (((*plane, *box), tile) for tile, (plane, box) in zip(tiles, places, strict=True)),
        path,
        like=image,
        dtype=array.dtype,
        class_names=None if confidence else {value: str(name) for value, name in names.items()},
        overwrite=overwrite,
    )
