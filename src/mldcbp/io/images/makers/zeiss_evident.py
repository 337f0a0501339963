"""Zeiss's CZI and Evident's (Olympus's) VSI, both through slideio."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from mldcbp.io.images.calibration import calibrate
from mldcbp.io.images.makers.common import in_chunks, is_large, library
from mldcbp.io.images.series import choose_series, name_series
from mldcbp.io.images.stored import TILE, StoredImage
from mldcbp.io.refusals import BadFileError


def list_series(path: Path) -> list[str]:
    with _open(path) as slide:
        return _names(path, slide)


def read(path: Path, series: str, *, lazy: bool | None) -> StoredImage:
    with _open(path) as slide:
        number = choose_series(path, _names(path, slide), series)
        with slide.get_scene(number) as scene:
            count, dtype = scene.num_channels, scene.get_channel_data_type(0)
            names = tuple(scene.get_channel_name(channel) for channel in range(count))
            sizes = [scene.get_zoom_level_info(n).size for n in range(scene.num_zoom_levels)]
            stack = (scene.num_t_frames, scene.num_z_slices)
            shapes = [(*stack, size.height, size.width, count) for size in sizes]
            metres = (scene.z_resolution, *scene.resolution[::-1])
        if _is_czi(path):  # slideio numbers the samples of a colour channel after its name
            is_colour = [name[-2:] for name in names] == [":1", ":2", ":3"]
            names = _zen_names(slide.raw_metadata, names)
        else:  # one channel of three samples, which has one name at most
            is_colour = count == 3 and dtype == np.uint8 and len(set(names) - {""}) <= 1
    if lazy is None:
        lazy = len(shapes) > 1 or is_large(shapes[0], dtype)
    _block(number, 0, path, [0] * 5, [1] * 5)  # so that a codec that is lacking shows now
    chunk = (1, 1, 2 * TILE, 2 * TILE, count)
    levels = [
        in_chunks(path, partial(_block, number, level), shape, chunk, dtype, lazy=lazy)
        for level, shape in enumerate(shapes)
    ]
    if is_colour and _is_czi(path):  # stored as blue, green, red
        levels = [level[..., ::-1] for level in levels]
    calibration = calibrate([float(f"{step * 1e6:.9g}") for step in metres])
    return StoredImage(levels, "TZYXS" if is_colour else "TZYXC", calibration, names)


def _is_czi(path: Path) -> bool:
    return path.suffix.lower() == ".czi"


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    slideio = library("slideio", path)
    pixels = path.with_name(f"_{path.stem}_")
    if not _is_czi(path) and not pixels.is_dir():
        raise BadFileError(
            f"{path} lacks its folder {pixels.name}, which holds the image; the file itself has "
            "only a preview. Copy that folder beside it, and rename both or neither."
        )
    with slideio.open_slide(str(path), path.suffix[1:].upper()) as slide:
        yield slide


def _names(path: Path, slide: Any) -> list[str]:
    # For a CZI, slideio's name is a list of indices.
    titles = [
        "scene" if _is_czi(path) else slide.get_scene(n).name for n in range(slide.num_scenes)
    ]
    return name_series(titles)


def _zen_names(xml: str, names: tuple[str, ...]) -> tuple[str, ...]:
    """A file that was put together in ZEN has names only in its display settings."""
    if not all(name.startswith("Channel:") for name in names):
        return names
    shown = ElementTree.fromstring(xml).findall("./Metadata/DisplaySetting/Channels/Channel")
    return tuple(channel.get("Name", "") for channel in shown)


def _block(number: int, level: int, path: Path, start: list[int], stop: list[int]) -> np.ndarray:
    time, depth, top, left, _ = start
    box = (left, top, stop[3] - left, stop[2] - top)
    with _open(path) as slide, slide.get_scene(number) as scene:
        try:
            return scene.read_block_from_level(
                level, box, slices=(depth, depth + 1), frames=(time, time + 1)
            )
        except RuntimeError as error:
            if "Unsupported compression" not in str(error):
                raise
            raise BadFileError(
                f"{path} is compressed in a way that cannot be read here, such as Zstandard. "
                "Save it from ZEN without compression, or export it as OME-TIFF."
            ) from error
