"""Reading an image or a label image, with its axes and pixel size."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.core.atomic import PathLike
from mldcbp.core.image import Image, PixelSize, as_image, is_lazy
from mldcbp.io.images.axes import AmbiguousAxesError, arrange, check_axes, name_axes
from mldcbp.io.images.pictures import DECODERS, read_picture
from mldcbp.io.images.stored import TILE, UNKNOWN, StoredImage
from mldcbp.io.images.tiff import read_tiff
from mldcbp.io.images.zarr_stores import is_zarr_store, read_zarr
from mldcbp.io.refusals import BadFileError, existing, refusing_damage

__all__ = [
    "IMAGE_SUFFIXES",
    "AmbiguousAxesError",
    "ImageFile",
    "is_image_file",
    "read_class_names",
    "read_image",
    "read_labels",
]

IMAGE_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".svs", ".png", ".jpg", ".jpeg", ".bmp")


@dataclass(frozen=True, eq=False)
class ImageFile:
    """The pixels of a file, and what the file says about them."""

    path: Path
    #: The resolution levels, finest first, as numpy or dask arrays.
    levels: list[Any]
    #: One letter per axis, ending in YX, or in YXS for RGB(A).
    axes: str
    pixel_size: PixelSize | None = None
    #: None unless this is a label image from `write_labels`; empty if that names no classes.
    class_names: dict[int, str] | None = None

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
    def plane_axes(self) -> dict[str, int]:
        """The letter and length of each axis that a plane index runs over."""
        lengths = zip(self.axes, self.data.shape, strict=True)
        return {axis: length for axis, length in lengths if axis not in "CSYX"}

    @property
    def label_axes(self) -> str:
        """The axes of a label image that matches this one."""
        return "".join(self.plane_axes) + "YX"

    @property
    def image(self) -> Image:
        """The finest level, without alpha."""
        data = self.data[..., :3] if self.rgb else self.data
        return as_image(data, channel_axis=self.channel_axis, pixel_size=self.pixel_size)


def is_image_file(path: PathLike) -> bool:
    """Whether this is a zarr store or is named like an image. Nothing is opened."""
    path = Path(path)
    return is_zarr_store(path) if path.is_dir() else path.suffix.lower() in IMAGE_SUFFIXES


def read_image(path: PathLike, *, axes: str | None = None, lazy: bool | None = None) -> ImageFile:
    """Read a TIFF, zarr, PNG, JPEG or BMP image.

    `axes`, such as "CYX", is used only if the file does not say what its axes are. With
    `lazy=None`, zarr stores and large or pyramidal TIFFs come as dask arrays.
    """
    path = existing(path)
    stored, levels, letters = _read(path, axes, lazy, as_labels=False)
    if UNKNOWN in letters:
        raise AmbiguousAxesError(path, stored.levels[0].shape, axes)
    if stored.note is None:
        return ImageFile(path, levels, letters, stored.pixel_size)
    with refusing_damage(path, "a label image"):
        size, names = stored.note["pixel_size"], stored.note["class_names"]
        class_names = names and {int(value): name for value, name in names.items()}
        return ImageFile(path, levels, letters, size and (size[0], size[1]), class_names)


def read_labels(path: PathLike, *, axes: str | None = None, lazy: bool | None = None) -> Any:
    """Read a label image as integers of shape (..., row, column). Extra axes are planes."""
    path = existing(path)
    stored, (labels, *_), letters = _read(path, axes, lazy, as_labels=True)
    if letters.endswith("S") and stored.axes_assumed:
        labels = np.moveaxis(labels, -1, -3)
    elif letters.endswith("S"):
        if (labels[..., :3] != labels[..., :1]).any():
            raise ValueError(
                f"{path} is a colour picture, not a label image. Save the labels with one whole "
                "number per region, for example as 16-bit TIFF."
            )
        labels = labels[..., 0]
    if labels.dtype.kind == "f":  # ImageJ has no integers wider than 16 bits
        convert = partial(_whole_numbers, path)
        return labels.map_blocks(convert, dtype=np.int64) if is_lazy(labels) else convert(labels)
    return labels.astype(np.uint8) if labels.dtype == bool else labels


def read_class_names(path: PathLike) -> dict[int, str]:
    """The names that `write_labels` saved with a label image; none for any other."""
    stored, *_ = _read(existing(path), None, lazy=True, as_labels=True)
    return (read_image(path, lazy=True).class_names or {}) if stored.note else {}


def _read(
    path: Path, axes: str | None, lazy: bool | None, *, as_labels: bool
) -> tuple[StoredImage, list[Any], str]:
    given = None if axes is None else check_axes(axes)
    with refusing_damage(path, "an image"):
        stored = _read_format(path, lazy, as_labels)
        if (dtype := stored.levels[0].dtype).kind not in "buif":
            raise BadFileError(f"{path} holds {dtype} values. Save the image as real numbers.")
        if stored.note is not None:  # comes back as it was written, even with axes of length 1
            return stored, stored.levels, stored.note["axes"]
        return stored, *arrange(stored.levels, name_axes(stored, given))


def _read_format(path: Path, lazy: bool | None, as_labels: bool) -> StoredImage:
    if is_zarr_store(path):
        return read_zarr(path, lazy=lazy is not False)
    if path.is_dir():
        raise BadFileError(f"{path} is a folder, not an image. Choose a file in it.")
    with path.open("rb") as file:
        header = file.read(32)
    if header[:2] in {b"II", b"MM"}:
        return read_tiff(path, lazy=lazy)
    if header[:2] not in DECODERS:
        raise BadFileError(
            f"{path} is not a TIFF, PNG, JPEG, BMP or zarr image. Convert it to OME-TIFF, for "
            "example with Fiji or QuPath."
        )
    stored = read_picture(path, header, as_labels=as_labels)
    if lazy:
        import dask.array

        stored.levels[0] = dask.array.from_array(stored.levels[0], chunks=TILE, name=False)
    return stored


def _whole_numbers(path: Path, values: np.ndarray) -> np.ndarray:
    if not ((np.abs(values) < 2.0**63) & (values == np.round(values))).all():
        raise ValueError(
            f"{path} holds values that are not whole numbers, so it is no label image. Choose the "
            "segmentation, with one whole number per region."
        )
    return values.astype(np.int64)
