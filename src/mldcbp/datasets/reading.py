"""What the user says about an image, in place of what its file says."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mldcbp.core.image import Image, PixelSize, check_pixel_size
from mldcbp.core.messages import Message, Option
from mldcbp.io.images.axes import check_axes


@dataclass(frozen=True)
class Reading:
    #: A letter for each axis of the file.
    axes: str | None = None
    #: In µm.
    pixel_size: float | PixelSize | None = None
    #: In the file's order.
    channel_names: Sequence[str] | None = None
    #: Along time, a label is one object.
    tracks: bool = False
    #: Each plane of a stack is classified on its own.
    by_plane: bool = False
    #: A letter for each slider of the image's layer. A "C" makes channels of that one.
    planes: str | None = None
    #: These three are fields of `Image`.
    calibrated: bool = True
    z_spacing: float | None = None
    downsample: float | None = None

    def __post_init__(self) -> None:
        """Refuse bad values now, instead of once for each file."""
        if self.axes:
            check_axes(self.axes)
        check_pixel_size(self.pixel_size)
        names = self.channel_names or ()
        if isinstance(names, str) or "" in names or len({n.casefold() for n in names}) < len(names):
            cause = f" is {names!r}. Give a list with another name for each channel."
            raise ValueError(Message(Option("channel_names"), cause))
        object.__setattr__(self, "channel_names", tuple(names) or None)

    @property
    def channel_axis(self) -> int | None:
        """Which of `planes` holds channels."""
        return self.planes.index("C") if self.planes and "C" in self.planes else None

    def calibrate(self, image: Image) -> Image:
        """Give an image the user's pixel size, spacing and channel names."""
        names = tuple(self.channel_names or image.channel_names)
        if names and len(names) != image.channels:
            cause = f" gives {len(names)} name(s) for {image.channels} channel(s). "
            raise ValueError(Message(Option("channel_names"), cause, "Give one for each."))
        stored_size = image.pixel_size if self.calibrated else None
        return replace(
            image,
            pixel_size=check_pixel_size(self.pixel_size) or stored_size,
            channel_names=names,
            calibrated=self.calibrated,
            z_spacing=self.z_spacing or image.z_spacing,
            downsample=self.downsample or 1.0,
        )

    def name_planes(self, image: Image) -> Image:
        """Give an image's leading axes the meaning that the user has chosen, if that fits."""
        if self.planes is None or len(self.planes) != len(image.shape) - 2:
            return image
        spacing = image.z_spacing if "Z" in self.planes else None
        image = replace(image, plane_axes=self.planes.replace("C", ""), z_spacing=spacing)
        if (axis := self.channel_axis) is None:
            return image

        def merged(level: Any) -> Any:
            level = np.moveaxis(level, axis, -3)
            return level.reshape(*level.shape[:-4], -1, *level.shape[-2:])

        levels = tuple(map(merged, image.coarser_levels))
        return replace(image, data=merged(image.data), coarser_levels=levels, channel_names=())
