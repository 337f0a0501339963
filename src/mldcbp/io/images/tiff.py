"""TIFF in its dialects: OME, ImageJ, Micro-Manager, slide scanners and plain."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT, TiffFile, TiffPageSeries

from mldcbp.core.image import PixelSize
from mldcbp.io.images.pixel_sizes import from_lengths, from_resolution
from mldcbp.io.images.stored import NOTE_KEY, UNKNOWN, StoredImage
from mldcbp.io.images.tiff_chunks import TiffChunks
from mldcbp.io.refusals import BadFileError, check_declared_size

_LARGE_BYTES = 256 * 2**20
_RESOLUTION_UNITS = {unit.value: unit.name for unit in RESUNIT}
_SLIDE_EXTRAS = {"thumbnail", "label", "macro", "overview", "map", "label image", "macro image"}
# tifffile's letters for a bare sequence of pages, and for wavelengths.
_OUR_LETTERS = str.maketrans({"I": UNKNOWN, "E": "C"})


def read_tiff(path: Path, *, lazy: bool | None) -> StoredImage:
    with TiffFile(path) as tiff:
        numbers = _image_series(path, tiff)
        first = tiff.series[numbers[0]]
        shape = (len(numbers), *first.shape)
        if lazy is None:
            lazy = first.is_pyramidal or len(numbers) * first.nbytes > _LARGE_BYTES
        check_declared_size(path, shape, first.dtype, in_memory=not lazy)

        def read(number: int, level: int) -> Any:
            series = tiff.series[number].levels[level]
            _check_complete(series)
            if lazy:
                return TiffChunks(path, tiff, number, level).to_dask()
            return series.asarray(maxworkers=1)

        depth = min(len(tiff.series[number].levels) for number in numbers)
        parts = [[read(number, level) for number in numbers] for level in range(depth)]
        metadata = tiff.shaped_metadata[0] if tiff.shaped_metadata else {}
        stored = StoredImage(
            levels=[np.stack(part) if len(part) > 1 else part[0] for part in parts],
            axes=_series_axis(first) * (len(numbers) > 1) + first.axes.translate(_OUR_LETTERS),
            pixel_size=_pixel_size(tiff, numbers[0]),
            # Unless told otherwise, tifffile writes any three or four planes as RGB(A).
            axes_assumed=first.kind == "shaped" and "axes" not in metadata and "SYX" in first.axes,
            note=metadata.get(NOTE_KEY),
        )
        return _name_samples(stored, first)


def _image_series(path: Path, tiff: TiffFile) -> list[int]:
    """The series that are no previews or slide labels, provided that they stack."""
    if not tiff.series:
        raise ValueError("it holds no image")
    numbers = [
        number
        for number, series in enumerate(tiff.series)
        if not (series.keyframe.is_reduced or (number and series.name.lower() in _SLIDE_EXTRAS))
    ] or [0]
    kinds = {
        (tiff.series[n].shape, tiff.series[n].axes, tiff.series[n].dtype, _pixel_size(tiff, n))
        for n in numbers
    }
    if len(kinds) > 1:
        shapes = ", ".join(str(tiff.series[number].shape) for number in numbers[:4])
        raise BadFileError(
            f"{path} holds {len(numbers)} images that differ in shape, type or pixel size, such "
            f"as {shapes}. Save each series as a file of its own, for example with Fiji."
        )
    return numbers


def _series_axis(series: TiffPageSeries) -> str:
    return "R" if series.kind == "ome" and "R" not in series.axes else UNKNOWN


def _check_complete(series: TiffPageSeries) -> None:
    """Find a cut-off file now, and not when some later tile is read."""
    layout = series.keyframe
    if layout.compression == COMPRESSION.NONE and not layout.is_tiled:
        declared = layout.size * layout.bitspersample // 8
        if declared > layout.parent.filehandle.size:
            raise ValueError(f"it is too short for an image of shape {layout.shape}")
    if series.dataoffset:
        ends = [(series.dataoffset + series.nbytes, layout.parent)]
    elif any(page is None or len(page.dataoffsets) < math.prod(layout.chunked) for page in series):
        raise ValueError(f"parts of its image of shape {series.shape} are missing")
    else:
        pages: list[Any] = list(series)
        ends = [(np.add(p.dataoffsets, p.databytecounts).max(), p.parent) for p in pages]
    if any(end > file.filehandle.size for end, file in ends):
        raise ValueError("it ends before its pixels do")


def _name_samples(stored: StoredImage, series: TiffPageSeries) -> StoredImage:
    """TIFF keeps colours, alpha and fluorescence channels alike on its samples axis."""
    if "S" not in stored.axes:
        return stored
    axis = stored.axes.index("S")
    count, layout = stored.levels[0].shape[axis], series.keyframe
    alpha = bool({EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA} & set(layout.extrasamples))
    if alpha and series.kind == "shaped" and (stored.axes_assumed or series.dtype != np.uint8):
        alpha = _is_opaque(stored.levels[0], stored.axes)  # tifffile flags any fourth channel
    if layout.photometric in {PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR} and count == 3 + alpha:
        return stored
    kept = (*[slice(None)] * axis, slice(count - alpha))
    levels = [level[kept] for level in stored.levels]
    return replace(stored, levels=levels, axes=stored.axes.replace("S", "C"))


def _is_opaque(pixels: Any, axes: str) -> bool:
    """Judged by the first row, so that a lazy image stays unread."""
    row = pixels[tuple({"S": -1, "X": slice(None)}.get(axis, 0) for axis in axes)]
    return bool((row == (np.iinfo(row.dtype).max if row.dtype.kind in "iu" else 1)).all())


def _pixel_size(tiff: TiffFile, number: int) -> PixelSize | None:
    page = tiff.series[number].keyframe
    if tiff.is_ome and (size := _ome_pixel_size(tiff.ome_metadata or "", number)):
        return size
    if page.is_svs and (match := re.search(r"\|\s*MPP\s*=\s*(\d*\.?\d+)", page.description)):
        return from_lengths([float(match[1])] * 2, ["um"] * 2)
    fractions = [page.tags.valueof(name, (0, 0)) for name in ("YResolution", "XResolution")]
    pixels = [count / length if length else 0 for count, length in fractions]
    imagej = tiff.imagej_metadata or {}
    unit = imagej.get("unit") or _RESOLUTION_UNITS.get(page.resolutionunit)
    return from_resolution(pixels, [imagej.get("yunit", unit), unit])


def _ome_pixel_size(xml: str, number: int) -> PixelSize | None:
    images = ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")
    pixels = images[number].attrib if number < len(images) else {}
    return from_lengths(
        [float(pixels.get(f"PhysicalSize{axis}", 0)) for axis in "YX"],
        [pixels.get(f"PhysicalSize{axis}Unit", "um") for axis in "YX"],
    )
