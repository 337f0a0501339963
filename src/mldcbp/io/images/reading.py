"""Reading an image or a label image, with its axes, channel names and calibration."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import BmpImagePlugin, JpegImagePlugin, PngImagePlugin
from PIL.ImageFile import ImageFile as Picture

from mldcbp.core.atomic import PathLike
from mldcbp.core.image import UNNAMED, Image, PixelSize, is_lazy, without_alpha
from mldcbp.core.labels import label_objects
from mldcbp.core.messages import Refusal, numbered
from mldcbp.core.resampling import resample_labels, source_places
from mldcbp.io.images import tiff, zarr_stores
from mldcbp.io.images.label_formats import restore
from mldcbp.io.images.makers import evident, leica, nikon, zeiss
from mldcbp.io.images.stored import (
    TILE,
    AmbiguousAxesError,
    StoredImage,
    arrange,
    calibrate,
    check_axes,
    choose_series,
    name_axes,
    name_four_samples,
    pixel_side,
)
from mldcbp.io.images.zarr_stores import is_zarr_store
from mldcbp.io.refusals import BadFileError, check_declared_size, existing, refusing_damage

_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
_MAKERS = {".nd2": nikon, ".lif": leica, ".czi": zeiss, ".vsi": evident}
_TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".svs", ".ndpi", ".qptiff")
IMAGE_SUFFIXES = (*_TIFF_SUFFIXES, *_PICTURE_SUFFIXES, *_MAKERS)
# What converters call a channel that has no name. The numbers differ from series to series.
_PLACEHOLDER = re.compile(r"(Channel(:\d+)+)?")


@dataclass(frozen=True, eq=False)
class ImageFile:
    """The pixels of a file, and what the file says about them."""

    path: Path
    #: The resolution levels, finest first, as numpy or dask arrays.
    levels: list[Any]
    #: One letter per axis, ending in YX, or in YXS for RGB(A).
    axes: str
    pixel_size: PixelSize | None = None
    #: None unless the file says that it holds labels; empty if it names no classes.
    class_names: dict[int, str] | None = None
    channel_names: tuple[str, ...] = ()
    z_spacing: float | None = None
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    #: Which of the file's images this is. Empty if it has only one.
    series: str = ""
    #: In seconds.
    time_step: float | None = None

    @property
    def data(self) -> Any:
        return self.levels[0]

    @property
    def rgb(self) -> bool:
        return self.axes.endswith("S")

    @property
    def channel_axis(self) -> int | None:
        return next((index for index, axis in enumerate(self.axes) if axis in "CS"), None)

    @property
    def label_axes(self) -> str:
        """Name the axes of a label image that matches this one."""
        return "".join(axis for axis in self.axes if axis not in "CS")

    @property
    def image(self) -> Image:
        """Make an `Image` of the pixels, in which transparent ones are missing."""
        data, *coarser = map(self._channels_before_rows, self.levels)
        return Image(
            data,
            self.pixel_size,
            rgb=self.rgb,
            plane_axes=self.label_axes[:-2],
            channel_names=self.channel_names,
            z_spacing=self.z_spacing,
            time_step=self.time_step,
            origin=self.origin,
            coarser_levels=tuple(coarser),
        )

    def _channels_before_rows(self, level: Any) -> Any:
        if self.channel_axis is None:
            return level[..., None, :, :]
        return np.moveaxis(without_alpha(level) if self.rgb else level, self.channel_axis, -3)


def is_image_file(path: PathLike) -> bool:
    """Say whether this is a zarr store or is named like an image. Nothing is opened."""
    path = Path(path)
    return is_zarr_store(path) if path.is_dir() else path.suffix.lower() in IMAGE_SUFFIXES


def list_series(path: PathLike) -> list[str]:
    """Name the images in a file, without reading their pixels.

    Parameters
    ----------
    path : path
        Any file or zarr store that `read_image` takes.

    Returns
    -------
    list of str
        What `read_image` takes as `series`. An ordinary file gives ``[""]``, and so does a
        damaged one, whose fault is reported when it is read. A file gives nothing if it only
        continues an image that begins in another.

    Examples
    --------
    >>> list_series("stack.tif")
    ['']
    """
    path = existing(path)
    if path.suffix.lower() in _PICTURE_SUFFIXES:
        return [""]
    try:
        with refusing_damage(path, "an image"):
            module = zarr_stores if is_zarr_store(path) else _MAKERS.get(path.suffix.lower(), tiff)
            return module.list_series(path)
    except (BadFileError, PermissionError):
        return [""]


def list_contents(path: Path) -> tuple[list[str], list[Path]]:
    """Give the `list_series` of a file, and the further files that it needs, present or not."""
    companions = evident.companions(path) if path.suffix.lower() == ".vsi" else []
    if path.suffix.lower() in _TIFF_SUFFIXES:
        with suppress(BadFileError, PermissionError), refusing_damage(path, "an image"):
            companions, is_one_page = tiff.first_look(path)
            if is_one_page:  # as most files of a large folder are, which are then opened only once
                return [""], []
    return list_series(path), companions


def list_labels(path: PathLike, series: str = "") -> list[Path]:
    """List the label images under an OME-Zarr image's ``labels/``; none for other formats."""
    path = existing(path)
    with refusing_damage(path, "an image"):
        return zarr_stores.list_labels(path, series) if is_zarr_store(path) else []


def read_image(
    path: PathLike, *, axes: str | None = None, lazy: bool | None = None, series: str | None = None
) -> ImageFile:
    """Read an image with its axes, channel names, pixel size, z spacing and origin.

    Parameters
    ----------
    path : path
        A TIFF, zarr, PNG, JPEG or BMP image or, with the ``formats`` extra, a maker's file.
    axes : str, optional
        Such as "CYX". It overrides what the file says, if it fits its shape, rows and columns.
    lazy : bool, optional
        Whether to give dask arrays. By default, zarr stores and large or pyramidal images do.
    series : str, optional
        For a file of several images, one of the names from `list_series`.

    Returns
    -------
    ImageFile
        Its ``image`` can be given wherever an array is taken.

    Examples
    --------
    >>> file = read_image("stack.tif")
    >>> file.axes, file.data.shape, file.pixel_size
    ('ZYX', (3, 48, 48), (0.5, 0.5))
    """
    stored, file = _read(existing(path), axes, lazy, series, as_labels=False)
    if UNNAMED in file.axes and stored.note is None and UNNAMED not in (axes or "").upper():
        raise AmbiguousAxesError(file.path, stored.levels[0].shape, stored.axes, axes)
    return file


def read_labels(
    path: PathLike, *, axes: str | None = None, lazy: bool | None = None, series: str | None = None
) -> Any:
    """Read a label image.

    Parameters
    ----------
    path : path
        In any format that `read_image` takes, except JPEG.
    axes, lazy, series
        As for `read_image`.

    Returns
    -------
    (..., rows, columns) numpy or dask array of int
        The values as they are stored. Extra axes are planes.

    Examples
    --------
    >>> write_labels(np.array([[0, 7], [7, 9]]), "labels.tif")
    >>> read_labels("labels.tif").tolist()
    [[0, 7], [7, 9]]
    """
    labels = read_label_file(path, axes=axes, lazy=lazy, series=series).data
    return labels.astype(np.uint8) if labels.dtype == bool else labels


def read_objects(path: PathLike, *, like: Image) -> tuple[Any, str]:
    """Read a segmentation of the image `like`, and a note on it, as `label_objects` gives them."""
    file = read_label_file(path)
    # DeepCell's Mesmer saves cells and nuclei together, along the last axis or the first.
    for axis in (-1, 0):
        if (both := np.moveaxis(file.data, axis, 0)).shape == (2, *like.shape):
            return both[::-1] if np.count_nonzero(both[1]) > np.count_nonzero(both[0]) else both, ""
    labels, note = label_objects(file.data, axes=like.axes)
    return _enlarged(labels, file, like), note


def _enlarged(labels: Any, file: ImageFile, image: Image) -> Any:
    """Enlarge labels that were made on a coarser level, as their shape or pixel size shows."""
    shape = labels.shape[-2:]
    is_level = any(level.shape[-2:] == shape for level in image.coarser_levels)
    if file.pixel_size and image.pixel_size and image.calibrated:
        misfit = np.multiply(shape, file.pixel_size) - np.multiply(
            image.shape[-2:], image.pixel_size
        )
        is_level |= bool((abs(misfit) < file.pixel_size).all())
    if not is_level:
        return labels
    if file.z_spacing and image.z_spacing and "Z" in image.axes:
        old = labels.shape[file.axes.index("Z")]
        new = image.shape[image.axes.index("Z")]
        if old != new and abs(old * file.z_spacing - new * image.z_spacing) < file.z_spacing:
            labels = np.take(labels, source_places(old, new, slice(0, new)), file.axes.index("Z"))
    return resample_labels(labels, (image.shape[-2], image.shape[-1]))


def read_label_file(
    path: PathLike, *, axes: str | None = None, lazy: bool | None = None, series: str | None = None
) -> ImageFile:
    """Read integers or booleans with what the file says of them. Channels become planes."""
    stored, file = _read(existing(path), axes, lazy, series, as_labels=True)
    levels = [_label_pixels(stored, file, level) for level in file.levels]
    planes = file.axes.removesuffix("S")[:-2].replace("C", UNNAMED)
    letters = planes.ljust(levels[0].ndim - 2, UNNAMED) + "YX"
    return replace(file, levels=levels, axes=letters, channel_names=())


def read_class_names(path: PathLike) -> dict[int, str]:
    """Read the names that `write_labels` saved with a label image; none for any other."""
    return _read(existing(path), None, True, None, as_labels=True)[1].class_names or {}


def _read(
    path: Path, axes: str | None, lazy: bool | None, series: str | None, *, as_labels: bool
) -> tuple[StoredImage, ImageFile]:
    given = None if axes is None else check_axes(axes)
    with refusing_damage(path, "an image"):
        stored = _read_format(path, series or "", lazy, as_labels)
        if (dtype := stored.levels[0].dtype).kind not in "buif":
            raise BadFileError(f"{path} holds {dtype} values. Save the image as real numbers.")
        class_names: dict[int, str] | None = {} if stored.is_labels else None
        if stored.note is not None:
            stored, class_names = restore(stored)
        levels = stored.levels
        letters = name_four_samples(stored, name_axes(stored, given), given)
        if stored.note is None or letters != stored.axes:  # ours keep even axes of length 1
            levels, letters = arrange(levels, letters)
    size, spacing, origin, time_step = stored.calibration
    spacing = spacing if "Z" in letters else None
    file = ImageFile(path, levels, letters, size, class_names, (), spacing, origin, series or "")
    names = _usable_names(stored.channel_names, file)
    return stored, replace(file, channel_names=names, time_step=time_step)


def _read_format(path: Path, series: str, lazy: bool | None, as_labels: bool) -> StoredImage:
    if is_zarr_store(path):
        return zarr_stores.read(path, series, lazy=lazy, as_labels=as_labels)
    if module := _MAKERS.get(path.suffix.lower()):
        return module.read(path, series, lazy=lazy)
    if path.is_dir():
        raise BadFileError(f"{path} is a folder, not an image. Choose a file in it.")
    with path.open("rb") as file:
        header = file.read(32)
    if header[:2] in {b"II", b"MM"}:
        return tiff.read(path, series, lazy=lazy)
    if not any(header):
        raise BadFileError(f"{path} is empty. Copy or export it again.")
    if header[:2] not in DECODERS:
        raise BadFileError(
            f"{path} is not a TIFF, PNG, JPEG, BMP, zarr, CZI, ND2, LIF or VSI image. Convert it "
            "to OME-TIFF, for example with Fiji or QuPath."
        )
    choose_series(path, [""], series)
    stored = read_picture(path, header, as_labels=as_labels)
    if lazy:
        import dask.array

        stored.levels[0] = dask.array.from_array(stored.levels[0], chunks=TILE, name=False)
    return stored


def _usable_names(names: tuple[str, ...], file: ImageFile) -> tuple[str, ...]:
    """Keep the channel names, if each channel has one. A panel may repeat its nuclear stain."""
    names = tuple(str(name).strip() for name in names)
    count = 1 if file.channel_axis is None else file.data.shape[file.channel_axis]
    is_telling = len(set(names)) > 1 or count == 1
    is_usable = len(names) == count and is_telling and not any(map(_PLACEHOLDER.fullmatch, names))
    return numbered(names) if is_usable and not file.rgb else ()


def _label_pixels(stored: StoredImage, file: ImageFile, labels: Any) -> Any:
    if np.ma.isMaskedArray(getattr(labels, "_meta", labels)):  # a tile that is left out has none
        labels = labels.map_blocks(np.ma.filled, 0) if is_lazy(labels) else labels.filled(0)
    if file.rgb and stored.axes_assumed:
        labels = np.moveaxis(labels, -1, -3)
    elif file.rgb:
        if (labels[..., :3] != labels[..., :1]).any():
            raise Refusal(
                f"{file.path} is a colour picture, not a label image. Save the labels with one "
                "whole number per region, for example as 16-bit TIFF."
            )
        labels = labels[..., 0]
    if labels.dtype.kind != "f":  # ImageJ has no integers wider than 16 bits
        return labels
    convert = partial(_whole_numbers, file.path)
    return labels.map_blocks(convert, dtype=np.int64) if is_lazy(labels) else convert(labels)


def _whole_numbers(path: Path, values: np.ndarray) -> np.ndarray:
    if not ((np.abs(values) < 2.0**63) & (values == np.round(values))).all():
        raise Refusal(
            f"{path} holds values that are not whole numbers, so it is no label image. Choose the "
            "segmentation, with one whole number per region."
        )
    return values.astype(np.int64)


#: By a file's first two bytes. `PIL.Image.open` would turn away a large scan as a bomb.
DECODERS: dict[bytes, type[Picture]] = {
    b"\x89P": PngImagePlugin.PngImageFile,
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
}
_PNG_BIT_DEPTH = 24


def read_picture(path: Path, header: bytes, *, as_labels: bool) -> StoredImage:
    with DECODERS[header[:2]](path) as picture:
        if as_labels and picture.format == "JPEG":
            raise BadFileError(f"{path} is a JPEG, which alters labels. Save them as TIFF or PNG.")
        if getattr(picture, "n_frames", 1) > 1:
            raise BadFileError(f"{path} is an animation. Save its frames as a TIFF stack.")
        deep = picture.format == "PNG" and header[_PNG_BIT_DEPTH] == 16
        shape = (picture.height, picture.width, len(picture.getbands()))
        check_declared_size(path, shape, np.dtype("u2" if deep else "u1"), in_memory=True)
        if deep and len(picture.getbands()) > 1:  # Pillow would keep only 8 of the bits
            pixels = imagecodecs.png_decode(path.read_bytes())
        elif picture.mode == "P" and not as_labels:
            pixels = _palette_colours(picture)
        else:
            pixels = np.array(picture.convert("RGB") if picture.mode == "CMYK" else picture)
        dpi = picture.info.get("dpi", (0, 0))
    if pixels.shape[2:] == (2,):  # grey and alpha
        pixels = pixels[..., 0]
    calibration = calibrate([0, *(pixel_side(float(count), "inch") for count in dpi[::-1])])
    return StoredImage([pixels], "YXS"[: pixels.ndim], calibration, has_alpha=True)


def _palette_colours(picture: Picture) -> np.ndarray:
    """Look up a picture's colours. Programs reorder palettes, so indices are no intensities."""
    colours = np.array(picture.convert("RGBA"))[..., :3]
    return colours[..., 0] if (colours == colours[..., :1]).all() else colours
