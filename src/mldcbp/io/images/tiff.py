"""TIFF in its dialects: OME, ImageJ, Micro-Manager, slide scanners and plain."""

import json
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, fromstring

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT, TiffFile, TiffPageSeries

from mldcbp.core.image import UNNAMED
from mldcbp.core.messages import Refusal
from mldcbp.io.images.ome_tiff import (
    begins_elsewhere,
    ome_calibration,
    ome_channel_names,
    ome_images,
    ome_note,
    open_tiff,
    other_files,
)
from mldcbp.io.images.stored import (
    LARGE_BYTES,
    NOTE_KEY,
    Calibration,
    StoredImage,
    calibrate,
    choose_series,
    micrometres,
    name_series,
    pixel_side,
    seconds,
    without_previews,
)
from mldcbp.io.images.tiff_chunks import TiffChunks, has_gaps
from mldcbp.io.refusals import check_declared_size

_RESOLUTION_UNITS = {unit.value: unit.name for unit in RESUNIT}
_THUMBNAIL_SIDE = 256
# tifffile's letters for a bare sequence of pages, and for wavelengths.
_OUR_LETTERS = str.maketrans({"I": UNNAMED, "E": "C"})
# ImageJ labels a slice with the file or the position that it came from, unless someone names it.
_AUTOMATIC_LABEL = re.compile(r"\b[czt]:\d|\.[a-z]\w{2,3}\b|^C\d-|\n", re.I)


def list_series(path: Path) -> list[str]:
    with open_tiff(path) as tiff:
        described = ome_images(path, tiff)
        if described and all(begins_elsewhere(tiff, image) for image in described):
            return []
        return list(_images(tiff, described)) if described or tiff.pages.is_multipage else [""]


def first_look(path: Path) -> tuple[list[Path], bool]:
    """The further files of an OME-TIFF, and whether this is a plain TIFF of one page."""
    with TiffFile(path) as tiff:
        return other_files(path, tiff), not (tiff.is_ome or tiff.pages.is_multipage)


def read(path: Path, series: str, *, lazy: bool | None) -> StoredImage:
    with open_tiff(path) as tiff:
        described = ome_images(path, tiff)
        images = _images(tiff, described)
        numbers = list(images.values())[choose_series(path, list(images), series)]
        first = tiff.series[numbers[0]]
        shape = (len(numbers), *first.shape)
        if lazy is None:
            lazy = first.is_pyramidal or len(numbers) * first.nbytes > LARGE_BYTES
        check_declared_size(path, shape, first.dtype, in_memory=not lazy)

        def pixels(number: int, level: int) -> Any:
            source = tiff.series[number].levels[level]
            _check_complete(source)
            if lazy:
                return TiffChunks(path, tiff, number, level).to_dask()
            if has_gaps(source):
                return TiffChunks(path, tiff, number, level).to_dask().compute()
            return source.asarray(maxworkers=1)

        depth = min(len(tiff.series[number].levels) for number in numbers)
        parts = [[pixels(number, level) for number in numbers] for level in range(depth)]
        metadata = tiff.shaped_metadata[0] if tiff.shaped_metadata else {}
        note = (tiff.imagej_metadata or {}).get(NOTE_KEY) or (described and ome_note(described[0]))
        series_axis = _series_axis(first) if len(numbers) > 1 else ""
        stored = StoredImage(
            [np.stack(part) if len(part) > 1 else part[0] for part in parts],
            series_axis + first.axes.translate(_OUR_LETTERS),
            _calibration(tiff, described, numbers[0]),
            _channel_names(tiff, described, numbers[0]),
            # Unless told otherwise, tifffile writes any three or four planes as RGB(A).
            axes_assumed=first.kind == "shaped" and "axes" not in metadata and "SYX" in first.axes,
            note=json.loads(note) if note else metadata.get(NOTE_KEY),
        )
        return _name_samples(stored, first)


def _images(tiff: TiffFile, described: list[Element]) -> dict[str, list[int]]:
    """The numbers of each image's series. If all are alike, they stack into one image."""
    if not tiff.series:
        raise Refusal("it holds no image")
    numbers = without_previews([series.name for series in tiff.series])
    largest = max(math.prod(_plane_shape(tiff.series[number])) for number in numbers)
    numbers = [number for number in numbers if not _is_thumbnail(tiff.series[number], largest)]
    kinds = {
        (
            (tiff.series[n].shape, tiff.series[n].axes, tiff.series[n].dtype),
            _calibration(tiff, described, n).pixel_size,
            _channel_names(tiff, described, n),
        )
        for n in numbers
    }
    if len(kinds) <= 1:
        return {"": numbers or [0]}
    names = name_series([tiff.series[number].name for number in numbers])
    return {name: [number] for name, number in zip(names, numbers, strict=True)}


def _is_thumbnail(series: TiffPageSeries, largest: int) -> bool:
    """Beside planes of `largest` pixels."""
    if series.keyframe.is_reduced:
        return True
    shape = _plane_shape(series)
    is_small = max(shape) <= _THUMBNAIL_SIDE and 4 * math.prod(shape) <= largest
    return is_small and series.kind != "ome" and len(series) == 1


def _plane_shape(series: TiffPageSeries) -> tuple[int, int]:
    return series.keyframe.imagelength, series.keyframe.imagewidth


def _series_axis(series: TiffPageSeries) -> str:
    return "R" if series.kind == "ome" and "R" not in series.axes else UNNAMED


def _check_complete(series: TiffPageSeries) -> None:
    """Find a cut-off file now, and not when some later tile is read."""
    layout = series.keyframe
    if layout.compression == COMPRESSION.NONE and not layout.is_tiled:
        declared = layout.size * layout.bitspersample // 8
        if declared > layout.parent.filehandle.size:
            raise Refusal(f"it is too short for an image of shape {layout.shape}")
    if series.dataoffset:
        ends = [(series.dataoffset + series.nbytes, layout.parent)]
    elif any(page is None or len(page.dataoffsets) < math.prod(layout.chunked) for page in series):
        raise Refusal(f"parts of its image of shape {series.shape} are missing")
    else:
        pages: list[Any] = list(series)
        ends = [(np.add(p.dataoffsets, p.databytecounts).max(), p.parent) for p in pages]
    if any(end > file.filehandle.size for end, file in ends):
        raise Refusal("it ends before its pixels do")


def _name_samples(stored: StoredImage, series: TiffPageSeries) -> StoredImage:
    """TIFF keeps colours, alpha and fluorescence channels alike on its samples axis."""
    if "S" not in stored.axes:
        return stored
    axis = stored.axes.index("S")
    count = stored.levels[0].shape[axis]
    layout = series.keyframe
    if layout.photometric in {PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR} and count in {3, 4}:
        return stored
    if count == 2 and {EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA} & set(layout.extrasamples):
        grey = (*[slice(None)] * axis, slice(1))
        stored = replace(stored, levels=[level[grey] for level in stored.levels])
    return replace(stored, axes=stored.axes.replace("S", "C"))


def _calibration(tiff: TiffFile, described: list[Element], number: int) -> Calibration:
    page = tiff.series[number].keyframe
    found = ome_calibration(described[number]) if number < len(described) else Calibration()
    if found.pixel_size:
        return found
    if page.is_svs and (match := re.search(r"\|\s*MPP\s*=\s*(\d*\.?\d+)", page.description)):
        return calibrate([0, float(match[1]), float(match[1])])
    if page.is_metaseries:
        plane = (tiff.metaseries_metadata or {}).get("PlaneInfo", {})
        unit = plane.get("spatial-calibration-units")
        is_on = plane.get("spatial-calibration-state") is True
        sides = (micrometres(plane.get(f"spatial-calibration-{axis}", 0), unit) for axis in "yx")
        return calibrate([0, *sides]) if is_on else Calibration()
    imagej = tiff.imagej_metadata or {}
    unit = imagej.get("unit") or _RESOLUTION_UNITS.get(page.resolutionunit)
    steps = []
    for tag, axis_unit in (("YResolution", imagej.get("yunit", unit)), ("XResolution", unit)):
        count, length = page.tags.valueof(tag, (0, 0))
        steps.append(pixel_side(count / length if length else 0, axis_unit))
    # ImageJ leaves out a spacing of 1.
    spacing = imagej.get("spacing", int("unit" in imagej and steps[0] > 0))
    steps.insert(0, micrometres(abs(float(spacing)), imagej.get("zunit", unit)))
    # ImageJ gives the pixel at which the coordinates are 0.
    zero = [float(imagej.get(f"{axis}origin", 0)) for axis in "zyx"]
    origin = [-pixel * step for pixel, step in zip(zero, steps, strict=True)]
    time_step = found.time_step or seconds(imagej.get("finterval", 0), imagej.get("tunit", "s"))
    return calibrate(steps, origin)._replace(time_step=time_step)


def _channel_names(tiff: TiffFile, described: list[Element], number: int) -> tuple[str, ...]:
    if number < len(described):
        return ome_channel_names(described[number])
    if tiff.series[number].kind == "qpi":
        pages: Any = tiff.series[number]
        planes = [fromstring(page.description.encode()) for page in pages]
        return tuple(p.findtext("Biomarker", "").strip() or p.findtext("Name", "") for p in planes)
    imagej = tiff.imagej_metadata or {}
    labels = imagej.get("Labels")
    count = imagej.get("channels", 1)
    if count == 1 or not isinstance(labels, list):
        return ()
    names = labels[:count]
    on_every_plane = all(label in {"", names[n % count]} for n, label in enumerate(labels))
    return tuple(names) if on_every_plane and not any(map(_AUTOMATIC_LABEL.search, names)) else ()
