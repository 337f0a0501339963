"""OME-Zarr images, plates and labels, and plain zarr arrays."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import product, zip_longest
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import fromstring

import numpy as np

from mldcbp.core.image import UNNAMED, Unitless
from mldcbp.core.resampling import resample_labels
from mldcbp.io.images.stored import (
    NOTE_KEY,
    Calibration,
    StoredImage,
    calibrate,
    choose_series,
    micrometres,
    seconds,
    whole_pieces,
    without_previews,
)
from mldcbp.io.refusals import (
    BadFileError,
    OpenedFiles,
    check_declared_size,
    has_changed,
    refusing_damage,
)

_LETTERS = {"channel": "C", "time": "T", "position": "R"} | {a.lower(): a for a in "TRCZYX"}
_NO_IMAGES = {"OME", "labels", "tables"}


def is_zarr_store(path: Path) -> bool:
    markers = "zarr.json", ".zarray", ".zgroup"
    return path.is_dir() and any((path / marker).is_file() for marker in markers)


def list_series(path: Path) -> list[str]:
    """List the paths of a group's images within it, such as "A/1/0" in a plate."""
    members = [member.relative_to(path).as_posix() for member in _images_under(path)]
    return members if len(members) > 1 else [""]


def list_cycles(path: Path) -> list[list[str]]:
    """List the series that show one field, for a plate whose wells were imaged several times."""
    # OME-Zarr 0.4, "well" metadata: with several acquisitions, each image names its own.
    cycles = []
    with suppress(BadFileError), refusing_damage(path, "a plate"):
        plate = _open(path)[1].get("plate", {})
        for well in plate["wells"] if plate.get("acquisitions", [])[1:] else ():
            by_acquisition = defaultdict(list)
            for image in _open(path / well["path"])[1]["well"]["images"]:
                by_acquisition[image.get("acquisition", 0)].append(
                    f"{well['path']}/{image['path']}"
                )
            rounds = (by_acquisition[number] for number in sorted(by_acquisition))
            cycles += [list(filter(None, field)) for field in zip_longest(*rounds)]
    return cycles


def list_labels(path: Path, series: str) -> list[Path]:
    folder = (path / series if series else _image_folder(path, series)) / "labels"
    return list(_images_under(folder)) if is_zarr_store(folder) else []


def read(path: Path, series: str, *, lazy: bool | None, as_labels: bool) -> StoredImage:
    path = _image_folder(path, series)
    if not is_zarr_store(path):
        raise BadFileError(
            f"{path} is listed in its store, but is not there. Copy the store again."
        )
    node, ome = _open(path)
    is_labels = "image-label" in ome or path.parent.name == "labels"
    pixels = partial(_pixels, lazy=lazy, is_labels=is_labels or as_labels or NOTE_KEY in node.attrs)
    if hasattr(node, "shape"):
        names = getattr(node.metadata, "dimension_names", None)
        axes = _letters(names or ome.get("_ARRAY_DIMENSIONS", []), node.ndim)
        return StoredImage([pixels(path, node, axes)], axes)

    pyramid = ome["multiscales"][0]
    folders = [path / dataset["path"] for dataset in pyramid["datasets"]]
    arrays = [node[dataset["path"]] for dataset in pyramid["datasets"]]
    described, transforms = _coordinates(pyramid)
    axes = _letters(described, arrays[0].ndim)
    levels = [pixels(folder, array, axes) for folder, array in zip(folders, arrays, strict=True)]
    calibration = _calibration(described, transforms, axes)
    if path.parent.name == "labels" and not calibration.pixel_size and axes.endswith("YX"):
        levels = _on_own_image(levels, transforms, path.parents[1])
    return StoredImage(
        levels,
        axes,
        calibration,
        tuple(channel.get("label") or "" for channel in ome.get("omero", {}).get("channels", [])),
        is_labels=is_labels,
        note=node.attrs.get(NOTE_KEY),
    )


def _on_own_image(levels: list[Any], transforms: list[Any], image: Path) -> list[Any]:
    """Enlarge labels to their image's pixels, by scales that have no unit."""
    # OME-Zarr 0.4, "axes" and "multiscales": a scale MUST be given, and its unit only SHOULD.
    node, ome = _open(image) if is_zarr_store(image) else (None, {})
    if node is None or "multiscales" not in ome:
        return levels
    pyramid = ome["multiscales"][0]
    own, theirs = (
        np.prod([[1, 1], *(step["scale"][-2:] for step in steps if "scale" in step)], axis=0)
        for steps in (transforms, _coordinates(pyramid)[1])
    )
    shape = node[pyramid["datasets"][0]["path"]].shape[-2:]
    covers = (abs(levels[0].shape[-2:] * own - shape * theirs) < own).all()
    return [resample_labels(levels[0], shape)] if covers and (own > theirs).all() else levels


def _open(path: Path) -> tuple[Any, dict[str, Any]]:
    import zarr

    node = zarr.open(path.absolute(), mode="r")
    attributes = dict(node.attrs)
    return node, attributes.get("ome", attributes)  # version 0.5 nests what 0.4 keeps at the top


def _images_under(path: Path) -> Iterator[Path]:
    """Yield a group's images, even absent or damaged ones, so that each fails by itself."""
    try:
        with refusing_damage(path, "an image"):
            node, ome = _open(path)
            is_image = "multiscales" in ome or hasattr(node, "shape")
            wells = [path / well["path"] for well in ome.get("plate", {}).get("wells", [])]
            fields = [path / field["path"] for field in ome.get("well", {}).get("images", [])]
            listed = fields + [path / name for name in ome.get("labels", [])]
            previews = _previews(path)
    except BadFileError:
        is_image = True
    if is_image:
        yield path
    elif wells:
        for well in _in_order(wells):
            in_well = [field for field in _images_under(well) if field != well]
            yield from in_well or [well / "0"]
    else:
        present = (p for p in path.iterdir() if p.name not in _NO_IMAGES and is_zarr_store(p))
        for member in _in_order({*listed, *present} - previews):
            yield from [member] if member in listed else _images_under(member)


def _in_order(paths: Iterable[Path]) -> list[Path]:
    """Sort paths by length first, so that well 2 comes before well 10."""
    return sorted(paths, key=lambda path: [(len(part), part) for part in path.parts])


def _previews(path: Path) -> set[Path]:
    """Find a slide's previews by their names, which bioformats2raw keeps in OME's XML."""
    if not (xml := path / "OME" / "METADATA.ome.xml").is_file():
        return set()
    titles = [image.get("Name", "") for image in fromstring(xml.read_bytes()).iterfind("{*}Image")]
    return {path / str(n) for n in set(range(len(titles))) - set(without_previews(titles))}


def _image_folder(path: Path, series: str) -> Path:
    # Without a walk if possible, which would be repeated for each of a plate's fields.
    if series and is_zarr_store(path / series):
        members = list(_images_under(path / series))
        if members == [path / series]:
            return members[0]
    members = list(_images_under(path))
    if len(members) == 1 and not series:
        return members[0]
    names = [member.relative_to(path).as_posix() for member in members]
    return members[choose_series(path, names, series)]


def _coordinates(pyramid: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
    """Read the axes, and the steps that take the finest level's indices to their units."""
    steps = pyramid["datasets"][0].get("coordinateTransformations") or []
    if "coordinateSystems" not in pyramid:
        axes = pyramid.get("axes", "tczyx")  # fixed before version 0.3
        return list(axes), steps + (pyramid.get("coordinateTransformations") or [])
    # In version 0.6 the step names the system that it leads to.
    systems = {system["name"]: system["axes"] for system in pyramid["coordinateSystems"]}
    output = steps[0].get("output")
    name = output.get("name") if isinstance(output, Mapping) else output
    axes = systems.get(name, next(iter(systems.values())))
    return axes, [part for step in steps for part in step.get("transformations", [step])]


def _letters(axes: Any, ndim: int) -> str:
    """Give a letter to each axis, which may be a name, or a mapping with a name and a type."""
    described = [axis if isinstance(axis, Mapping) else {"name": axis} for axis in axes]
    letters = "".join(
        _LETTERS.get(axis.get("type", "")) or _LETTERS.get(str(axis["name"]).lower(), UNNAMED)
        for axis in described
    )
    if len(letters) == ndim and letters.count("Y") == letters.count("X") == 1:
        return letters
    return UNNAMED * (ndim - 2) + "YX"


def _calibration(described: list[Any], transforms: list[Any], axes: str) -> Calibration:
    if not transforms or len(described) != len(axes):
        return Calibration()
    scale, offset = np.ones(len(axes)), np.zeros(len(axes))
    for step in transforms:
        factor = step.get("scale", 1)
        scale = scale * factor
        offset = offset * factor + step.get("translation", 0)
    units = [axis.get("unit") if isinstance(axis, Mapping) else None for axis in described]
    steps, origin = (
        [micrometres(values[n], units[n]) if n >= 0 else 0 for n in map(axes.find, "ZYX")]
        for values in (scale, offset)
    )
    time_step = None
    if (axis := axes.find("T")) >= 0 and (units[axis] or scale[axis] != 1):
        time_step = seconds(scale[axis], units[axis]) if units[axis] else Unitless(scale[axis])
    return calibrate(steps, origin, time_step)


def _pixels(path: Path, array: Any, axes: str, *, lazy: bool | None, is_labels: bool) -> Any:
    if array.ndim < 2:
        raise BadFileError(f"{path} has the shape {array.shape}. An image needs rows and columns.")
    check_declared_size(path, array.shape, array.dtype, in_memory=lazy is False)
    check_declared_size(path, array.chunks, array.dtype, in_memory=True)
    chunks = ZarrChunks(path, array, axes.find("C"), is_labels=is_labels)
    return chunks[(slice(None),) * array.ndim] if lazy is False else chunks.to_dask(axes)


_DESCRIPTIONS = "zarr.json", ".zarray"


class ZarrChunks:
    """zarr itself gives the fill value for any file that it cannot find.

    That is right for a chunk that was never written (Zarr 2, "Chunks"). But a place that every
    channel of an image lacks was not scanned, and a file that goes after opening is an error.
    """

    def __init__(self, folder: Path, array: Any, channel_axis: int, *, is_labels: bool) -> None:
        self._channel_axis = channel_axis
        self._folder = folder.absolute()
        self._array = array
        self._description = OpenedFiles.of(filter(Path.exists, map(folder.joinpath, _DESCRIPTIONS)))
        self.shape = array.shape
        self.dtype = array.dtype
        self.ndim = array.ndim
        self._file_shape = array.shards or array.chunks
        count, self._last_change = _survey(self._folder)
        if not count and not is_labels:
            raise BadFileError(
                f"{folder} holds no pixels. Copy the store again, with all its files."
            )
        expected = math.prod(
            math.ceil(n / side) for n, side in zip(self.shape, self._file_shape, strict=True)
        )
        self._has_gaps = count < expected and not is_labels

    def to_dask(self, axes: str) -> Any:
        import dask.array

        sides = zip(axes, self._array.chunks, strict=True)
        chunks = tuple(whole_pieces(side) if axis in "YX" else side for axis, side in sides)
        meta = np.empty((0,) * self.ndim, self.dtype)
        meta = np.ma.masked_array(meta) if self._has_gaps else meta
        return dask.array.from_array(
            self, chunks, name=False, fancy=False, asarray=False, meta=meta
        )

    def __getitem__(self, index: tuple[slice | int, ...]) -> np.ndarray:
        wanted = [
            np.atleast_1d(np.arange(n)[part]) for n, part in zip(self.shape, index, strict=True)
        ]
        with refusing_damage(self._folder, "a zarr array"):
            pixels = np.asarray(self._array[index])
            self._description.check()
            for numbers in product(*_chunk_numbers(wanted, self._file_shape)):
                self._check(self._folder / self._array.metadata.encode_chunk_key(numbers))
        if not self._has_gaps:
            return pixels
        missing = self._unscanned(wanted)
        return np.ma.masked_array(pixels, missing.reshape(pixels.shape))

    def _check(self, file: Path) -> None:
        """Refuse a store that has lost chunks. A removal shows in the date of its folder."""
        nearest = next(filter(Path.exists, [file, *file.parents]))
        if nearest.stat().st_mtime_ns > self._last_change:
            raise has_changed(self._folder)

    def _unscanned(self, wanted: list[np.ndarray]) -> np.ndarray:
        """Mark the places of which no channel has a chunk."""
        missing = np.zeros(list(map(len, wanted)), bool)
        chunks = self._array.chunks
        for numbers in product(*_chunk_numbers(wanted, chunks)):
            sides = zip(wanted, chunks, numbers, strict=True)
            part = np.ix_(*(places // side == number for places, side, number in sides))
            peers = [[number] for number in numbers]
            if (axis := self._channel_axis) >= 0:
                peers[axis] = list(range(math.ceil(self.shape[axis] / chunks[axis])))
            missing[part] = all(map(self._is_left_out, product(*peers)))
        return missing

    def _is_left_out(self, numbers: tuple[int, ...]) -> bool:
        """Say whether a chunk's file is absent, or its shard holds only the fill value for it."""
        array = self._array
        start = np.multiply(numbers, array.chunks)
        key = array.metadata.encode_chunk_key(tuple((start // self._file_shape).tolist()))
        if not (self._folder / key).exists():
            return True
        box = tuple(map(slice, start.tolist(), (start + array.chunks).tolist()))
        return bool(array.shards and (array[box] == array.fill_value).all())


def _chunk_numbers(wanted: list[np.ndarray], sides: tuple[int, ...]) -> list[list[int]]:
    return [np.unique(places // side).tolist() for places, side in zip(wanted, sides, strict=True)]


def _survey(folder: Path) -> tuple[int, int]:
    """Count the files of chunks, and find when any of them or their folders last changed."""
    count = 0
    last_change = 0
    for parent, _, names in os.walk(folder, followlinks=True):
        chunks = [name for name in names if name.lstrip("c.")[:1].isdecimal()]
        count += len(chunks)
        times = (Path(parent, name).stat().st_mtime_ns for name in ["", *chunks])
        last_change = max(last_change, *times)
    return count, last_change
