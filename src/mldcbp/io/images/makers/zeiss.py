"""Zeiss's CZI, through Zeiss's own library."""

from collections import defaultdict
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, fromstring

import numpy as np

from mldcbp.io.images.makers.common import in_chunks, is_large, library
from mldcbp.io.images.stored import (
    TILE,
    Calibration,
    StoredImage,
    calibrate,
    choose_series,
    micrometres,
    name_series,
    seconds,
)

_TYPES = {
    **{"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4"},
    **{"Bgr24": "u1", "Bgr48": "u2", "Bgr96Float": "f4"},
}

#: (x, y, width, height), in the file's own coordinates, which may be negative.
Rectangle = tuple[int, int, int, int]


class _Tile(NamedTuple):
    """What Zeiss calls a subblock."""

    #: Its time, depth and channel. These need not count from 0.
    plane: tuple[int, int, int]
    rectangle: Rectangle
    pixel_type: str
    #: 1, or more for a level of the pyramid.
    downsample: int


class _Layout(NamedTuple):
    """How the array (time, depth, channel, row, column) of one image lies in the file."""

    #: Its scene, and any view, phase or the like.
    position: dict[str, int]
    times: range
    depths: range
    #: The number and the pixel type of the channel that begins at each index of the array.
    channels: dict[int, tuple[int, str]]
    rectangle: Rectangle
    has_gaps: bool


def list_series(path: Path) -> list[str]:
    with _open(path) as file:
        return name_series(["scene"] * len(_tiles_by_image(file)))


def read(path: Path, series: str, *, lazy: bool | None) -> StoredImage:
    with _open(path) as file:
        images = _tiles_by_image(file)
        metadata = fromstring(file.raw_metadata)
    position = sorted(images)[choose_series(path, name_series(["scene"] * len(images)), series)]
    tiles = images[position]
    layout = _layout(dict(position), [tile for tile in tiles if tile.downsample == 1])
    types = [pixel_type for _, pixel_type in layout.channels.values()]
    samples = tuple(map(_samples, types))
    dtype = np.result_type(*(_TYPES[pixel_type] for pixel_type in types))
    _, _, width, height = layout.rectangle
    planes = len(layout.times), len(layout.depths), sum(samples)
    steps = sorted(
        {tile.downsample for tile in tiles if tile.downsample < min(width, height)} | {1}
    )
    if lazy is None:
        lazy = len(steps) > 1 or is_large((*planes, height, width), dtype)
    levels = [
        in_chunks(
            [path],
            partial(_block, layout, step),
            (*planes, height // step, width // step),
            (1, 1, samples, 2 * TILE, 2 * TILE),
            dtype,
            lazy=lazy,
            has_gaps=layout.has_gaps,
        )
        for step in steps
    ]
    axes = "TZSYX" if samples == (3,) else "TZCYX"
    return StoredImage(levels, axes, _calibration(metadata, layout), _channel_names(metadata))


def _open(path: Path) -> Any:
    return library("pylibCZIrw.czi", path).open_czi(str(path))


def _samples(pixel_type: str) -> int:
    return 3 if pixel_type.startswith("Bgr") else 1


def _tiles_by_image(file: Any) -> dict[tuple[tuple[str, int], ...], list[_Tile]]:
    images = defaultdict(list)

    def add(_: int, block: Any) -> bool:
        position = block.coordinate.to_dict()
        plane = position.pop("T", 0), position.pop("Z", 0), position.pop("C", 0)
        downsample = round(block.logicalRect.w / block.physicalSize.w)
        tile = _Tile(plane, _rectangle(block), block.pixelType.name, max(downsample, 1))
        images[tuple(sorted(position.items()))].append(tile)
        return True

    file.enumerate_subblocks(add)
    return images


def _rectangle(block: Any) -> Rectangle:
    rectangle = block.logicalRect
    return rectangle.x, rectangle.y, rectangle.w, rectangle.h


def _layout(position: dict[str, int], tiles: list[_Tile]) -> _Layout:
    import shapely

    planes = np.array([tile.plane for tile in tiles])
    times, depths = (range(indices.min(), indices.max() + 1) for indices in planes.T[:2])
    types = sorted({tile.plane[2]: tile.pixel_type for tile in tiles}.items())
    starts = accumulate((_samples(pixel_type) for _, pixel_type in types), initial=0)
    by_plane = defaultdict(set)
    for tile in tiles:
        by_plane[tile.plane].add(tile.rectangle)
    scanned = [
        shapely.union_all(
            [shapely.box(x, y, x + width, y + height) for x, y, width, height in tile_boxes]
        )
        for tile_boxes in set(map(frozenset, by_plane.values()))
    ]
    left, top, right, bottom = map(int, shapely.total_bounds(scanned))
    has_gaps = len(by_plane) < len(times) * len(depths) * len(types) or any(
        part.area < (right - left) * (bottom - top) for part in scanned
    )
    rectangle = left, top, right - left, bottom - top
    return _Layout(
        position, times, depths, dict(zip(starts, types, strict=False)), rectangle, has_gaps
    )


def _calibration(metadata: Element, layout: _Layout) -> Calibration:
    steps = [
        micrometres(
            metadata.findtext(f"Metadata/Scaling/Items/Distance[@Id='{a}']/Value") or 0, "m"
        )
        for a in "ZYX"
    ]
    left, top, _, _ = layout.rectangle
    interval = metadata.findtext(".//Image/Dimensions/T/Positions/Interval/Increment") or 0
    return calibrate(steps, (0, top * steps[1], left * steps[2]), seconds(interval, "s"))


def _channel_names(metadata: Element) -> tuple[str, ...]:
    """Read the channels' names, which a file put together in ZEN has only for display."""
    acquired, shown = (
        tuple(
            channel.get("Name", "") for channel in metadata.iterfind(f"Metadata/{part}/Channels/*")
        )
        for part in ("Information/Image/Dimensions", "DisplaySetting")
    )
    return acquired if any(acquired) else shown


def _block(layout: _Layout, step: int, path: Path, start: list[int], stop: list[int]) -> np.ndarray:
    time, depth, first_sample, top, left = start
    channel, pixel_type = layout.channels[first_sample]
    plane = layout.position | {"T": layout.times[time], "Z": layout.depths[depth], "C": channel}
    scene = plane.pop("S", None)
    height, width = stop[3] - top, stop[4] - left
    x = layout.rectangle[0] + left * step
    y = layout.rectangle[1] + top * step
    with _open(path) as file:
        # A little more than is needed, because the library rounds a smaller copy's size down.
        area = x, y, (width + 1) * step - 1, (height + 1) * step - 1
        pixels = file.read(area, plane, scene, 1 / step, pixel_type)
        pixels = np.moveaxis(pixels[:height, :width, ::-1], -1, 0).copy()  # stored as BGR
        if not layout.has_gaps:
            return pixels
        missing = np.ones(pixels.shape, bool)
        wanted = plane | layout.position

        def uncover(_: int, block: Any) -> bool:
            if block.coordinate.to_dict().items() <= wanted.items():
                tile_x, tile_y, tile_width, tile_height = _rectangle(block)
                rows = (np.array([tile_y, tile_y + tile_height]) - y).clip(0) // step
                columns = (np.array([tile_x, tile_x + tile_width]) - x).clip(0) // step
                missing[:, slice(*rows), slice(*columns)] = False
            return True

        file.enumerate_subblocks_subset(uncover, roi=area, only_layer0=True)
    return np.ma.masked_array(pixels, missing)
