"""An array together with what its axes mean."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mldcbp.core.messages import Refusal

#: The position of a plane in a stack; empty for a 2D image.
PlaneIndex = tuple[int, ...]
#: Micrometres per pixel, as (row, column).
PixelSize = tuple[float, float]
#: The letter of an axis whose meaning nobody has given.
UNNAMED = "Q"


class Unitless(float):
    """A time step whose file does not say that it is in seconds, or in what else."""


@dataclass(frozen=True, eq=False)
class Image:
    """Pixels as (..., channel, row, column), in numpy or dask. Build one with `as_image`."""

    data: Any
    pixel_size: PixelSize | None = None
    #: Whether the channels are the colours of one exposure, rather than separate recordings.
    rgb: bool = False
    #: A letter for each leading axis: Z depth, T time, R position or UNNAMED. Empty if none is.
    plane_axes: str = ""
    #: One for each channel, or none.
    channel_names: tuple[str, ...] = ()
    #: Micrometres between planes along Z.
    z_spacing: float | None = None
    #: Seconds between frames along T.
    time_step: float | None = None
    #: Where the first pixel lies, as (depth, row, column) in micrometres.
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    #: The rest of a pyramid, finest first, with axes like those of `data`.
    coarser_levels: tuple[Any, ...] = ()
    #: How many pixels across make one that is measured, where no model's pixel size says so.
    downsample: float = 1.0
    #: False for a pixel size without units, which serves to compare images but gives no areas.
    calibrated: bool = True

    def __post_init__(self) -> None:
        # A level that is also halved in depth has other planes, and so cannot stand for them.
        if levels := self.coarser_levels:
            alike = (level for level in levels if level.shape[:-2] == self.data.shape[:-2])
            object.__setattr__(self, "coarser_levels", tuple(alike))

    @property
    def channels(self) -> int:
        return int(self.data.shape[-3])

    @property
    def shape(self) -> tuple[int, ...]:
        """Return the shape without the channel axis, which is that of matching labels."""
        return (*self.data.shape[:-3], *self.data.shape[-2:])

    @property
    def axes(self) -> str:
        """Return a letter for each axis of `shape`."""
        return (self.plane_axes or UNNAMED * (self.data.ndim - 3)) + "YX"

    @property
    def pixel_area(self) -> float:
        """Give a pixel's area in µm², or NaN if it is not known."""
        return float(np.prod(self.pixel_size)) if self.pixel_size and self.calibrated else np.nan

    @cached_property
    def may_have_missing(self) -> bool:
        """Say whether any pixel is masked or not finite.

        A lazy image is judged by its type alone.
        """
        if is_lazy(self.data):
            return self.data.dtype.kind == "f" or np.ma.isMaskedArray(self.data._meta)
        return bool(missing_pixels(self.data).any())

    def with_missing(self, missing: Any) -> "Image":
        """Mark pixels that were not recorded, so that nothing measures them.

        `missing` is True at those pixels, and has the image's shape or that of one plane.
        """
        mask = np.broadcast_to(overlay(missing, self, "mask")[..., None, :, :], self.data.shape)
        if is_lazy(self.data):
            import dask.array

            data = dask.array.ma.masked_array(self.data, dask.array.asarray(mask))
        else:
            data = np.ma.masked_array(self.data, np.array(mask))
        return replace(self, data=data, coarser_levels=())

    def plane_indices(self) -> Iterator[PlaneIndex]:
        return np.ndindex(*self.data.shape[:-3])

    def plane(self, index: PlaneIndex) -> "Image":
        levels = tuple(level[index] for level in self.coarser_levels)
        return replace(self, data=self.data[index], plane_axes="", coarser_levels=levels)

    @property
    def channel_labels(self) -> list[str]:
        return channel_labels(self.channel_names, self.channels, rgb=self.rgb)

    def find_channels(self, channels: Iterable[int | str] | str) -> tuple[int, ...]:
        """Find the numbers of channels that are given by number or, in any letter case, by name."""
        labels = self.channel_labels
        folded = [label.casefold() for label in labels]
        numbers = []
        for channel in [channels] if isinstance(channels, str) else channels:
            name = channel.strip().casefold() if isinstance(channel, str) else None
            if name is not None and name not in folded and not name.isdecimal():
                raise Refusal(f"There is no channel {channel!r}. Choose from {', '.join(labels)}.")
            numbers.append(folded.index(name) if name in folded else int(channel))
        return tuple(dict.fromkeys(numbers))

    def pick_channels(self, channels: Sequence[int] | None) -> "Image":
        """Keep only the given channels, counted from 0; all of them for None."""
        if channels is None or list(channels) == list(range(self.channels)):
            return self
        if not len(channels) or not all(0 <= channel < self.channels for channel in channels):
            raise Refusal(
                f"channels={list(channels)} does not fit an image with {self.channels} "
                "channel(s). Give at least one, counting from 0."
            )
        data, *levels = (a[..., list(channels), :, :] for a in (self.data, *self.coarser_levels))
        names = tuple(self.channel_names[n] for n in channels) if self.channel_names else ()
        return replace(
            self, data=data, coarser_levels=tuple(levels), rgb=False, channel_names=names
        )


def channel_labels(names: Sequence[str], count: int, *, rgb: bool = False) -> list[str]:
    """Give each channel a name that no other has. Unnamed ones count from 1, as people do."""
    names = names or (("red", "green", "blue") if rgb else [""] * count)
    return [
        name if name and names.count(name) == 1 else f"{name} channel {number}".strip()
        for number, name in enumerate(names, 1)
    ]


class ImageSequence(Sequence[Any]):
    """Arrays that are read on demand, and whose files say what their axes and pixels mean."""

    @abstractmethod
    def image(self, index: int) -> Image:
        """Read the item with its channels and pixel size."""

    @abstractmethod
    def name(self, index: int) -> str:
        """Say what to call the item in a message."""


def as_image(
    data: Any,
    *,
    channel_axis: int | None = None,
    pixel_size: float | Sequence[float] | None = None,
    axes: str | None = None,
) -> Image:
    """Check an array and name its axes, without copying its pixels.

    Three channels on the last axis are RGB. Four are RGBA if the fourth looks like alpha, and their
    transparent pixels are missing. An `Image` keeps its own axes.
    """
    if axes is not None:
        letters = axes.upper()
        colour = [n for n, letter in enumerate(letters) if letter in "CS"]
        axis = colour[0] if colour else channel_axis
        image = as_image(data, channel_axis=axis, pixel_size=pixel_size)
        planes = letters.replace("C", "").replace("S", "").removesuffix("YX")
        if len(planes) != image.data.ndim - 3 or set(planes) - {*"TZR", UNNAMED}:
            raise Refusal(
                f"axes={axes!r} does not fit an image of shape {image.shape}. Give each axis a "
                'letter out of T (time), Z (depth), R (position) and C (channels), then "YX".'
            )
        return replace(image, plane_axes=planes)
    size = check_pixel_size(pixel_size)
    if isinstance(data, Image):
        return data if size is None else replace(data, pixel_size=size)
    if isinstance(data, str | os.PathLike):
        raise TypeError(
            "Give an image, not its file's name. mldcbp.read_image(path).image reads it."
        )
    array = as_array(data)
    if array.dtype.kind not in "buif":
        raise TypeError(f"An image must hold real numbers, not {array.dtype}.")
    if array.ndim < 2 + (channel_axis is not None):
        wanted = "rows and columns" if channel_axis is None else "rows, columns and channels"
        raise Refusal(f"An image needs {wanted}, but its shape is {array.shape}.")
    if channel_axis is None:
        return Image(array[..., None, :, :], size)
    if not -array.ndim <= channel_axis < array.ndim:
        raise Refusal(f"An image of shape {array.shape} has no channel_axis {channel_axis}.")
    last = channel_axis % array.ndim == array.ndim - 1
    if last and array.shape[-1] == 4 and has_alpha(array):
        array = without_alpha(array)
    return Image(np.moveaxis(array, channel_axis, -3), size, rgb=last and array.shape[-1] == 3)


def check_size(image: Image, reach: int) -> None:
    """Refuse an image that is too small for a single code."""
    side = 2 * reach + 1
    rows, columns = image.shape[-2:]
    if min(rows, columns) < side or 0 in image.data.shape:
        like_colour = len(image.shape) > 2 and columns <= 4
        hint = " If its last axis is colour, pass channel_axis=-1." if like_colour else ""
        raise Refusal(
            f"An image of shape {image.shape} is too small: "
            f"a code needs {side}×{side} pixels.{hint}"
        )


def overlay(data: Any, image: Image, what: str) -> Any:
    """Bring labels or a mask into the image's shape. A single plane stands for every plane."""
    array = as_array(data)
    if array.ndim < 2 or array.shape != image.shape[-array.ndim :]:
        like_colour = array.shape == image.shape[:-1]
        hint = " If the image's last axis is colour, pass channel_axis=-1." if like_colour else ""
        raise Refusal(
            f"The shape of the {what}, {array.shape}, is not that of the image, "
            f"{image.shape}.{hint}"
        )
    if isinstance(array, np.ma.MaskedArray):
        array = array.filled(0)
    return array if array.shape == image.shape else np.broadcast_to(array, image.shape)


def as_array(data: Any) -> Any:
    """Make a numpy array, or a dask array for anything that is read in chunks."""
    if is_lazy(data):
        return data
    if getattr(data, "chunks", None) is not None and isinstance(data.dtype, np.dtype):
        import dask.array

        if is_lazy(getattr(data, "data", None)):  # xarray
            return data.data
        is_on_disk = hasattr(getattr(data, "store", None), "root")
        return dask.array.from_array(
            _LocalZarr(data) if is_on_disk else data, data.chunks, name=False
        )
    if isinstance(data, list | tuple) and len({np.shape(part) for part in data}) > 1:
        raise Refusal("These images differ in shape, so they are no stack. Give one at a time.")
    return np.asanyarray(data)


class _LocalZarr:
    """zarr gives zeros for a store that it cannot see, as on a worker of another machine."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    def __getitem__(self, index: Any) -> Any:
        if not (root := self._array.store.root).is_dir():
            raise FileNotFoundError(
                f"{root} cannot be seen. Give a full path that all workers have."
            )
        return self._array[index]


def missing_pixels(pixels: np.ndarray) -> Any:
    """Mark where an array is masked or not finite; a single False if it cannot be either."""
    missing = np.ma.getmask(pixels)
    return missing | ~np.isfinite(np.asarray(pixels)) if pixels.dtype.kind == "f" else missing


def in_memory(array: Any) -> Any:
    """Compute a lazy array on this thread, which works even while Python shuts down."""
    return array.compute(scheduler="synchronous") if is_lazy(array) else array


def is_lazy(array: Any) -> bool:
    return hasattr(array, "numblocks")  # a dask array, recognised without importing dask


def to_grey(channels: Any) -> Any:
    """Reduce (channel, row, column) to one plane: Rec. 601 for three channels, else their mean."""
    if len(channels) == 1:
        return channels[0]
    # Whole weights and one division, so that equal sums of integers stay equal.
    weights = (299, 587, 114) if len(channels) == 3 else (1,) * len(channels)
    total: Any = sum(channels[i].astype(float) * weight for i, weight in enumerate(weights))
    narrow = channels.dtype.kind == "f" and channels.dtype.itemsize <= 4
    return (total / sum(weights)).astype(np.float32 if narrow else float, copy=False)


def has_alpha(pixels: Any) -> bool:
    """Say whether the last of (..., 4) samples is constant but for blank parts, where it is 0.

    A lazy array is judged by its middle chunk.
    """
    if is_lazy(pixels):
        pixels = pixels.blocks[tuple(count // 2 for count in pixels.numblocks[:-1])]
    samples = np.asarray(pixels).reshape(-1, 4)
    is_opaque = samples[:, 3] != 0
    opaque = samples[is_opaque, 3]
    blank = samples[~is_opaque]
    return bool(len(opaque) and (opaque == opaque[0]).all() and (blank == blank[:1]).all())


def without_alpha(pixels: Any) -> Any:
    """Take (..., 3) colours from RGB or RGBA, masked where they are transparent."""
    if pixels.shape[-1] == 3 or (not is_lazy(pixels) and pixels[..., 3].all()):
        return pixels[..., :3]
    if is_lazy(pixels):
        meta = np.ma.masked_array(pixels._meta)
        return pixels.rechunk({pixels.ndim - 1: -1}).map_blocks(
            without_alpha, chunks=(*pixels.chunks[:-1], (3,)), meta=meta
        )
    return np.ma.masked_array(pixels[..., :3], (pixels[..., 3:] == 0).repeat(3, axis=-1))


def check_pixel_size(pixel_size: float | Sequence[float] | None) -> PixelSize | None:
    if pixel_size is None:
        return None
    size = np.atleast_1d(np.asarray(pixel_size, float))
    if size.shape not in {(1,), (2,)} or not (np.isfinite(size) & (size > 0)).all():
        raise Refusal(
            f"pixel_size is {pixel_size!r}. Give micrometres per pixel, as one positive number "
            "or as (row, column)."
        )
    return float(size[0]), float(size[-1])
