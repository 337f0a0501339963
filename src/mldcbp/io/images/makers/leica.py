"""Leica's LIF."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.core.image import UNNAMED
from mldcbp.io.images.makers.common import in_chunks, is_large, library
from mldcbp.io.images.stored import (
    Calibration,
    StoredImage,
    calibrate,
    choose_series,
    micrometres,
    name_series,
    seconds,
)
from mldcbp.io.refusals import check_declared_size

# A sweep of emission or excitation wavelengths gives channels, and a mosaic's tiles are positions.
_OUR_LETTERS = {"λ": "C", "Λ": "C", "M": "R"} | {letter: letter for letter in "TZCYXS"}
_DIMENSION_IDS = {"X": 1, "Y": 2, "Z": 3, "T": 4}


def list_series(path: Path) -> list[str]:
    with library("liffile", path).LifFile(path) as file:
        return name_series([image.path for image in _images(file)])


def read(path: Path, series: str, *, lazy: bool | None) -> StoredImage:
    with library("liffile", path).LifFile(path) as file:
        images = _images(file)
        number = choose_series(path, name_series([image.path for image in images]), series)
        image = images[number]
        if is_large(image.shape, image.dtype) if lazy is None else lazy:
            frame = image.frames.frame_sizes
            planes = {axis: n for axis, n in image.sizes.items() if axis not in frame}
            sizes = planes | frame
            chunk = [1] * len(planes) + list(frame.values())
            read_frame = partial(_frame, number, list(planes))
            pixels = in_chunks([path], read_frame, [*sizes.values()], chunk, image.dtype, lazy=True)
        else:
            check_declared_size(path, image.shape, image.dtype, in_memory=True)
            sizes = image.sizes
            pixels = image.asarray()
        return StoredImage(
            [pixels],
            "".join(_OUR_LETTERS.get(axis, UNNAMED) for axis in sizes),
            _calibration(image),
            _channel_names(image),
        )


def _images(file: Any) -> list[Any]:
    """List the images, without line scans and the lifetime data that liffile cannot decode."""
    return [image for image in file.images if not image.is_flim and {"Y", "X"} <= set(image.dims)]


def _calibration(image: Any) -> Calibration:
    """Read the calibration from the XML, since liffile's coordinates have no unit."""

    def step(axis: str) -> tuple[float, str]:
        where = f"./Data/Image/ImageDescription/Dimensions/*[@DimID='{_DIMENSION_IDS[axis]}']"
        described = getattr(image.xml_element.find(where), "attrib", {})
        steps = max(int(described.get("NumberOfElements", 1)) - 1, 1)
        return abs(float(described.get("Length", 0))) / steps, described.get("Unit", "")

    return calibrate([micrometres(*step(axis)) for axis in "ZYX"], time_step=seconds(*step("T")))


def _channel_names(image: Any) -> tuple[str, ...]:
    """Name the channels after their dyes, where the file gives them by channel."""
    channels = image.xml_element.findall("./Data/Image/ImageDescription/Channels/*")
    return tuple(
        channel.findtext("./ChannelProperty[Key='DyeName']/Value", "").removeprefix("Leica/")
        for channel in channels
    )


def _frame(
    number: int, axes: list[str], path: Path, start: list[int], stop: list[int]
) -> np.ndarray:
    with library("liffile", path).LifFile(path) as file:
        return _images(file)[number].frame(**dict(zip(axes, start, strict=False)))
