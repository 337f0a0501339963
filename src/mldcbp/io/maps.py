"""Saving a map as a label image, or as polygons for QuPath."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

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


def probability_path(path: Path, name: Any) -> Path:
    """Where one class's probability goes, beside the map at `path`."""
    return beside_map(path, f"probability_{quote(str(name), safe=' +,()')}")


def beside_map(path: Path, ending: str) -> Path:
    """For an image that goes with the map at `path`."""
    suffix = ".tif" if map_format(path) == ".geojson" else path.suffix
    inner = Path(path.stem).suffix if path.stem.lower().endswith(".ome") else ""
    return path.with_name(f"{path.stem.removesuffix(inner)}_{ending}{inner}{suffix}")


def write_map(
    class_map: ClassMap,
    path: PathLike,
    *,
    confidence: bool = False,
    probability: Any = None,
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
    probability : class, optional
        Likewise, save the probability of this class.
    overwrite : bool
    progress : callable, optional
        Called with (done, total). It may raise to stop the work, which leaves no file.

    Examples
    --------
    >>> write_map(model.mapper(image).whole(), "map.geojson")  # doctest: +SKIP
    """
    image = class_map.image
    names, colours, _ = class_map.legend
    of_classes = not confidence and probability is None
    if map_format(path) == ".geojson" and of_classes:
        write_geojson(
            map_outlines(class_map, progress),
            path,
            colours={str(name): to_rgb(colours[value]) for value, name in names.items()},
            like=image,
            overwrite=overwrite,
        )
        return
    array = class_map.confidence if confidence else class_map.labels
    if probability is not None:
        array = dict(zip(names.values(), class_map.probabilities, strict=False)).get(probability)
    if array is None:
        what = "its confidence" if confidence else f"a probability of {probability!r}"
        raise ValueError(f"This map was made without {what}. Make it again, with that.")
    shape = image.shape[-2:]
    places = [(plane, tile.box) for plane in image.plane_indices() for tile in cut(shape, 0)]
    jobs = ((array, shape, box, plane) for plane, box in places)
    tiles = run_jobs(resample_labels_box, jobs, len(places), progress)
    write_label_tiles(
        (((*plane, *box), tile) for tile, (plane, box) in zip(tiles, places, strict=True)),
        path,
        like=image,
        dtype=array.dtype,
        class_names={value: str(name) for value, name in names.items() if of_classes},
        colours=colours,
        overwrite=overwrite,
    )
