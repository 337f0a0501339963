"""Nikon's ND2."""

import math
from functools import partial
from pathlib import Path

import numpy as np

from mldcbp.core.image import UNNAMED
from mldcbp.io.images.makers.common import in_chunks, is_large, library
from mldcbp.io.images.stored import StoredImage, calibrate, choose_series, seconds

_OUR_LETTERS = str.maketrans({"P": "R", "U": UNNAMED})


def list_series(path: Path) -> list[str]:
    return [""]  # its positions are alike, and so are an axis


def read(path: Path, series: str, *, lazy: bool | None) -> StoredImage:
    choose_series(path, [""], series)
    with library("nd2", path).ND2File(path) as file:
        sizes = dict(file.sizes)
        dtype = file.dtype
        channels = file.metadata.channels
        recorded = file.attributes.sequenceCount
        periods = [loop.parameters.periodMs for loop in file.experiment if loop.type == "TimeLoop"]
    volume = channels[0].volume
    steps = np.multiply(volume.axesCalibration, volume.axesCalibrated)[::-1]
    shape = tuple(sizes.values())
    frames = [length for axis, length in sizes.items() if axis not in "CYXS"]
    chunk = (*[1] * len(frames), *shape[len(frames) :])
    lazy = is_large(shape, dtype) if lazy is None else lazy
    has_gaps = recorded < math.prod(frames)  # the experiment was stopped early
    pixels = in_chunks(
        [path], partial(_frame, frames), shape, chunk, dtype, lazy=lazy, has_gaps=has_gaps
    )
    return StoredImage(
        # Nikon stores blue, green and red, and the nd2 package leaves them in that order.
        [pixels[..., ::-1] if "S" in sizes else pixels],
        "".join(sizes).translate(_OUR_LETTERS),
        calibrate(steps.tolist(), time_step=seconds(sum(periods), "ms")),
        tuple(channel.channel.name for channel in channels),
    )


def _frame(frames: list[int], path: Path, start: list[int], stop: list[int]) -> np.ndarray:
    number = np.ravel_multi_index((0, *start[: len(frames)]), (1, *frames))
    with library("nd2", path).ND2File(path) as file:
        if number >= file.attributes.sequenceCount:
            return np.ma.masked_array(np.zeros(np.subtract(stop, start), file.dtype), True)
        return file.read_frame(number).copy()  # or it would be a view of the closed file
