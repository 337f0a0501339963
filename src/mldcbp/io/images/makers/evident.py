"""Evident's (Olympus's) VSI, through slideio."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.io.images.makers.common import in_chunks, is_large, library
from mldcbp.io.images.stored import (
    TILE,
    StoredImage,
    calibrate,
    choose_series,
    micrometres,
    name_series,
    without_previews,
)
from mldcbp.io.refusals import BadFileError


def list_series(path: Path) -> list[str]:
    with _open(path) as slide:
        return list(_scenes(slide))


def companions(path: Path) -> list[Path]:
    return sorted(_pixel_folder(path).glob("*/*.ets"))


def read(path: Path, series: str, *, lazy: bool | None) -> StoredImage:
    with _open(path) as slide:
        scenes = _scenes(slide)
        number = list(scenes.values())[choose_series(path, list(scenes), series)]
        with slide.get_scene(number) as scene:
            count = scene.num_channels
            dtype = scene.get_channel_data_type(0)
            names = tuple(scene.get_channel_name(channel) for channel in range(count))
            sizes = [scene.get_zoom_level_info(n).size for n in range(scene.num_zoom_levels)]
            stack = (scene.num_t_frames, scene.num_z_slices)
            shapes = [(*stack, size.height, size.width, count) for size in sizes]
            metres = (scene.z_resolution, *scene.resolution[::-1])
    # Colour is one channel of three samples, which has one name at most.
    is_colour = count == 3 and dtype == np.uint8 and len(set(names) - {""}) <= 1
    if lazy is None:
        lazy = len(shapes) > 1 or is_large(shapes[0], dtype)
    chunk = (1, 1, 2 * TILE, 2 * TILE, count)
    files = [path, *companions(path)]
    levels = [
        in_chunks(files, partial(_block, number, level), shape, chunk, dtype, lazy=lazy)
        for level, shape in enumerate(shapes)
    ]
    calibration = calibrate([micrometres(step, "m") for step in metres])
    return StoredImage(levels, "TZYXS" if is_colour else "TZYXC", calibration, names)


def _pixel_folder(path: Path) -> Path:
    return path.with_name(f"_{path.stem}_")


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    slideio = library("slideio", path)
    if not companions(path):
        raise BadFileError(
            f"{path} lacks its folder {_pixel_folder(path).name}, which holds the image; the file "
            "itself has only a preview. Copy that folder beside it, and rename both or neither."
        )
    # On Windows, slideio takes the name's bytes to be in the system's code page.
    name = str(path).encode("mbcs", "replace") if os.name == "nt" else str(path)
    with slideio.open_slide(name, "VSI") as slide:
        yield slide


def _scenes(slide: Any) -> dict[str, int]:
    titles = [slide.get_scene(number).name for number in range(slide.num_scenes)]
    numbers = without_previews(titles)
    return dict(zip(name_series([titles[number] for number in numbers]), numbers, strict=True))


def _block(number: int, level: int, path: Path, start: list[int], stop: list[int]) -> np.ndarray:
    time, depth, top, left, _ = start
    box = (left, top, stop[3] - left, stop[2] - top)
    with _open(path) as slide, slide.get_scene(number) as scene:
        return scene.read_block_from_level(
            level, box, slices=(depth, depth + 1), frames=(time, time + 1)
        )
