"""TIFF in its dialects: OME, ImageJ, Micro-Manager, slide scanners and plain."""

import json
import math
import re
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, product
from operator import mul
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, fromstring, tostring

import numpy as np
from tifffile import (
    COMPRESSION,
    EXTRASAMPLE,
    PHOTOMETRIC,
    RESUNIT,
    TiffFile,
    TiffPageSeries,
    tiffcomment,
)

from mldcbp.core.image import UNNAMED
from mldcbp.core.messages import Refusal
from mldcbp.io.images.stored import (
    LARGE_BYTES,
    NOTE_KEY,
    TILE,
    Calibration,
    StoredImage,
    calibrate,
    choose_series,
    micrometres,
    name_series,
    pixel_side,
    seconds,
    whole_pieces,
    without_previews,
)
from mldcbp.io.refusals import BadFileError, OpenedFiles, check_declared_size, refusing_damage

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
    """Find the further files of an OME-TIFF, and whether this is a plain TIFF of one page."""
    with TiffFile(path) as tiff:
        if not tiff.is_ome:
            return [], not tiff.pages.is_multipage
        root = fromstring(tiff.ome_metadata or "")
    names = [pointer.attrib["MetadataFile"] for pointer in root.iterfind("{*}BinaryOnly")]
    return [path.parent / name for name in names + _referenced(_part_in_file(path, root))], False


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
            if not (lazy or has_gaps(source)):
                return source.asarray(maxworkers=1)
            chunks = TiffChunks(path, tiff, number, level).to_dask()
            return chunks if lazy else chunks.compute()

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
    """List the numbers of each image's series. If all are alike, they stack into one image."""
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
    """Say whether a series is a thumbnail beside planes of `largest` pixels."""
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
    """Decide whether TIFF's samples axis holds colours, alpha or fluorescence channels."""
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
    calibration = ome_calibration(described[number]) if number < len(described) else Calibration()
    if calibration.pixel_size:
        return calibration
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
    time_step = calibration.time_step or seconds(
        imagej.get("finterval", 0), imagej.get("tunit", "s")
    )
    return calibrate(steps, origin, time_step)


def _channel_names(tiff: TiffFile, described: list[Element], number: int) -> tuple[str, ...]:
    if number < len(described):
        return ome_channel_names(described[number])
    if tiff.series[number].kind == "qpi":
        pages: Any = tiff.series[number]
        # As text, since Akoya declares UTF-16 but stores UTF-8.
        planes = [fromstring(page.description) for page in pages]
        return tuple(p.findtext("Biomarker", "").strip() or p.findtext("Name", "") for p in planes)
    imagej = tiff.imagej_metadata or {}
    labels = imagej.get("Labels")
    count = imagej.get("channels", 1)
    if count == 1 or not isinstance(labels, list):
        return ()
    names = labels[:count]
    on_every_plane = all(label in {"", names[n % count]} for n, label in enumerate(labels))
    return tuple(names) if on_every_plane and not any(map(_AUTOMATIC_LABEL.search, names)) else ()


_FILE_REFERENCES = ".//{*}TiffData/{*}UUID"


def open_tiff(path: Path) -> TiffFile:
    """Open the file with only those images of its XML in which it has a part."""
    tiff = TiffFile(path)
    if not tiff.is_ome:
        return tiff
    with tiff:
        root = fromstring(tiff.ome_metadata or "")
        # By Micro-Manager's own index, tifffile would gather the positions of other files too.
        is_mmstack = tiff.is_mmstack and _holds_every_position(tiff)
    files = {uuid.text for uuid in root.iterfind(_FILE_REFERENCES)}
    stands_alone = len(files) <= 1 if is_mmstack else files <= {root.get("UUID")}
    if stands_alone and root.find("{*}BinaryOnly") is None:
        return TiffFile(path, is_mmstack=is_mmstack)
    root = _part_in_file(path, root)
    if root.find("{*}Image") is None:  # copied out without its description: its own pages
        return TiffFile(path, is_mmstack=False, is_ome=False)
    for name in _referenced(root):
        if not (path.parent / name).exists():
            raise BadFileError(
                f"{path} is only a part of an image, which goes on in {name}. Put that file "
                "beside it, under that name."
            )
    return TiffFile(path, is_mmstack=False, omexml=tostring(root, encoding="unicode"))


def ome_images(path: Path, tiff: TiffFile) -> list[Element]:
    """Describe each series of a file from `open_tiff`, if it is OME-TIFF."""
    if tiff.is_ome:
        root = fromstring(tiff.ome_metadata or "")
    elif tiff.pages.first.is_ome:
        root = _part_in_file(path, fromstring(tiff.pages.first.description))
    else:
        return []
    return [image for image in root.findall("{*}Image") if image.find(".//{*}TiffData") is not None]


def begins_elsewhere(tiff: TiffFile, image: Element) -> bool:
    """Say whether the image's first plane is in another file, which stands for the whole of it."""
    first = min(
        image.findall(".//{*}TiffData"),
        key=lambda data: [int(data.get(f"First{axis}", 0)) for axis in "TZC"],
    )
    is_rewritten = tiff.is_ome and tiff.ome_metadata != tiff.pages.first.description
    return is_rewritten and first.find("{*}UUID") is not None


def ome_calibration(image: Element) -> Calibration:
    pixels, plane = (image.find(path) for path in ("{*}Pixels", "{*}Pixels/{*}Plane"))
    sizes, position = ({} if element is None else element.attrib for element in (pixels, plane))
    return calibrate(
        [_length(sizes, f"PhysicalSize{axis}", "um") for axis in "ZYX"],
        [_length(position, f"Position{axis}", "reference frame") for axis in "ZYX"],
        seconds(sizes.get("TimeIncrement", 0), sizes.get("TimeIncrementUnit", "s")),
    )


def ome_note(image: Element) -> str:
    """Read the JSON that `write_labels` noted. It is empty in the files of other programs."""
    key, _, note = image.findtext("{*}Description", "").partition("=")
    return note if key == NOTE_KEY else ""


def ome_channel_names(image: Element) -> tuple[str, ...]:
    channels = image.findall("{*}Pixels/{*}Channel")
    return tuple(channel.get("Name") or channel.get("Fluor", "") for channel in channels)


def _referenced(root: Element) -> list[str]:
    return sorted({uuid.attrib["FileName"] for uuid in root.iterfind(_FILE_REFERENCES)})


def _holds_every_position(tiff: TiffFile) -> bool:
    settings = tiff.micromanager_metadata or {}
    positions = {position for _, _, _, position, _ in settings.get("IndexMap", [])}
    return len(positions) >= int(settings.get("Summary", {}).get("Positions", 1))


def _length(attributes: dict[str, str], name: str, default_unit: str) -> float:
    return micrometres(attributes.get(name, 0), attributes.get(f"{name}Unit", default_unit))


def _part_in_file(path: Path, root: Element) -> Element:
    """Drop from the XML the images of other files, and its references to this one."""
    uuid = root.get("UUID")
    if (pointer := root.find("{*}BinaryOnly")) is not None:
        companion = path.parent / pointer.attrib["MetadataFile"]
        if companion.is_file():
            is_xml = companion.suffix.lower() in {".ome", ".xml"}
            root = fromstring(companion.read_bytes() if is_xml else tiffcomment(companion) or "")
    files = {uuid.text: uuid.get("FileName", "") for uuid in root.iterfind(_FILE_REFERENCES)}
    if uuid not in files:  # Micro-Manager knows its files by name alone
        named = (key for key, name in files.items() if name.lower() == path.name.lower())
        uuid = next(iter(files) if len(files) == 1 else named, None)

    foreign = set()
    for image in root.findall("{*}Image"):
        parts = image.findall(".//{*}TiffData")
        here = [data for data in parts if data.findtext("{*}UUID", uuid) == uuid]
        for data in here:
            del data[:]
        if not here:
            foreign.add(image)
    root[:] = [element for element in root if element not in foreign]
    return root


_CACHE_BYTES = 256 * 2**20


class TiffChunks:
    """One level of a series as (*pages, separate samples, depth, row, column, samples).

    Unlike tifffile's zarr store it pickles, holds no file open, and reads a window of an
    uncompressed page without the rest of its strip.
    """

    def __init__(self, path: Path, tiff: TiffFile, series: int, level: int) -> None:
        source = tiff.series[series].levels[level]
        self._path = path.absolute()
        self._series_shape = source.shape
        self._layout = layout = source.keyframe
        self._start = source.dataoffset
        # Pages that lie end to end need no table, and ImageJ writes none beyond 4 GiB.
        self._pages = [] if self._start else [_locate(page) for page in source]
        self._files = OpenedFiles.of(dict.fromkeys([path, *(page[0] for page in self._pages)]))
        self._identity = (self._path, self._files, series, level)
        self._has_gaps = has_gaps(source)
        page_axes = [1, *accumulate(source.shape, mul)].index(source.size // layout.size)
        self.shape = (*source.shape[:page_axes], *layout.shaped)
        self.ndim = len(self.shape)
        self.dtype = np.dtype(source.dtype)
        self._segment_shape = (
            (layout.tiledepth, layout.tilelength, layout.tilewidth)
            if layout.is_tiled
            else (1, layout.rowsperstrip, layout.imagewidth)
        )
        segment = (*self._segment_shape, layout.shaped[-1])
        check_declared_size(path, segment, self.dtype, in_memory=not layout.is_final)
        # A strip spans many chunks, and would be decoded again for each of them.
        budget = _CACHE_BYTES // (8 if layout.is_tiled else 1)
        cached = max(1, budget // (math.prod(segment) * self.dtype.itemsize))
        self._segment = lru_cache(cached)(self._decode_segment)
        self._decode = layout.decode

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, self._identity

    def to_dask(self) -> Any:
        import dask.array
        from dask.base import tokenize

        sides = [whole_pieces(side) if side <= TILE else TILE for side in self._segment_shape[1:]]
        return dask.array.from_array(
            self,
            chunks=(*[1] * (self.ndim - 3), *sides, -1),
            name=f"tiff-{tokenize(self._identity)}",
            fancy=False,
            asarray=False,
            meta=self._blank((0,) * self.ndim),
        ).reshape(self._series_shape)

    def __getitem__(self, index: tuple[slice | int, ...]) -> np.ndarray:
        wanted = [np.arange(length)[part] for length, part in zip(self.shape, index, strict=True)]
        *planes, rows, columns, samples = map(np.atleast_1d, wanted)
        result = self._blank([np.size(part) for part in wanted])
        if result.size:
            window = slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)
            steps = [slice(None, None, getattr(part, "step", None)) for part in index[-3:-1]]
            all_samples = isinstance(index[-1], slice)  # which is many times as fast as a list
            with refusing_damage(self._path, "a TIFF image"):
                self._files.check()
                for at, plane in zip(np.ndindex(result.shape[:-3]), product(*planes), strict=True):
                    pixels = self._read(plane, *window)
                    result[at] = pixels[*steps][..., index[-1] if all_samples else samples]
                self._files.check()
        return result.reshape([len(part) for part in wanted if np.ndim(part)])

    def _blank(self, shape: Any) -> np.ndarray:
        """Make an empty chunk.

        If tiles were never scanned, it is masked until pixels are assigned.
        """
        zeros = np.zeros(shape, self.dtype)
        return np.ma.masked_array(zeros, True) if self._has_gaps else zeros

    def _read(self, plane: tuple[int, ...], rows: slice, columns: slice) -> np.ndarray:
        *page_index, sample, depth = plane
        if self._start:
            return self._map(self._path, self._start, self.shape)[plane][rows, columns]
        page = int(np.ravel_multi_index((0, *page_index), (1, *self.shape[:-5])))
        if self._layout.is_final:
            file, offsets, _ = self._pages[page]
            return self._map(file, offsets[0], self.shape[-5:])[sample, depth, rows, columns]

        thickness, height, width = self._segment_shape
        segments = np.ceil(np.divide(self.shape[-4:-1], self._segment_shape)).astype(int)
        grid = (self.shape[-5], *segments)
        down = range(rows.start // height, (rows.stop - 1) // height + 1)
        across = range(columns.start // width, (columns.stop - 1) // width + 1)
        shape = (rows.stop - rows.start, columns.stop - columns.start, self.shape[-1])
        pixels = self._blank(shape)
        for row, column in product(down, across):
            number = np.ravel_multi_index((sample, depth // thickness, row, column), grid)
            if (segment := self._segment(page, int(number))) is not None:
                to_rows, from_rows = _overlap(rows, row * height, height)
                to_columns, from_columns = _overlap(columns, column * width, width)
                pixels[to_rows, to_columns] = segment[depth % thickness, from_rows, from_columns]
        return pixels

    def _map(self, file: Path, offset: int, shape: tuple[int, ...]) -> np.ndarray:
        dtype = self.dtype.newbyteorder(self._layout.parent.byteorder)
        return np.memmap(file, dtype, "r", offset, shape)

    def _decode_segment(self, page: int, number: int) -> np.ndarray | None:
        """Decode a strip or tile to (depth, row, column, samples), or None if the file lacks it."""
        file, offsets, counts = self._pages[page]
        if not offsets[number] or not counts[number]:
            return None
        encoded = np.fromfile(file, np.uint8, counts[number], offset=offsets[number]).tobytes()
        layout = self._layout
        return self._decode(
            encoded, number, jpegtables=layout.jpegtables, jpegheader=layout.jpegheader
        )[0]


def has_gaps(series: TiffPageSeries) -> bool:
    """Say whether the file leaves out tiles, as scanners do where they saw no tissue."""
    pages: Any = () if series.dataoffset else series
    return any(0 in page.databytecounts or 0 in page.dataoffsets for page in pages)


def _locate(page: Any) -> tuple[Path, tuple[int, ...], tuple[int, ...]]:
    """Find a page's file and place, since an OME-TIFF series may go on in other files."""
    return Path(page.parent.filehandle.path), page.dataoffsets, page.databytecounts


def _overlap(window: slice, start: int, length: int) -> tuple[slice, slice]:
    """Find what a window and a segment share, counted from the start of each."""
    first = max(window.start, start)
    last = min(window.stop, start + length)
    return slice(first - window.start, last - window.start), slice(first - start, last - start)


@lru_cache(4)  # a worker gets many tasks for one file, and should parse it once
def _reopen(path: Path, files: OpenedFiles, series: int, level: int) -> TiffChunks:
    files.check()
    with refusing_damage(path, "a TIFF image"), open_tiff(path) as tiff:
        return TiffChunks(path, tiff, series, level)
