"""Which images a model takes, and how each is made like those that it was trained on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.archive import stored
from mldcbp.core.image import Image, PixelSize, channel_labels, check_size, is_lazy
from mldcbp.core.messages import Option, Refusal
from mldcbp.core.options import MapOptions
from mldcbp.core.resampling import resample_image
from mldcbp.features.family import FeatureFamily
from mldcbp.features.networks import Network

#: Scanners of one magnification differ by about this much; so does a texture from itself.
PIXEL_SIZE_TOLERANCE = 0.1
#: Enlarged by more, an image has nothing at the finer half of the default's scales.
MAX_ENLARGEMENT = 4


@dataclass(frozen=True)
class InputSpec:
    """What is measured in the regions of an image, or in the image as a whole."""

    families: tuple[FeatureFamily, ...]
    #: How many channels an image must have, and those that are used (None for all).
    channels: int = stored("channels")
    picked: tuple[int, ...] | None = stored("picked", None)
    pixel_size: PixelSize | None = stored("pixel_size", None)
    channel_names: tuple[str, ...] = stored("channel_names", ())
    #: Each plane of an object is classified on its own, as in version 1 of the model file.
    by_plane: bool = stored("by_plane", False)

    @property
    def cytoplasm(self) -> int:
        """Say how far beyond an object its cytoplasm is measured, if at all."""
        return max(family.cytoplasm for family in self.families)

    @property
    def margin(self) -> int:
        return max(family.full_margin for family in self.families)

    @property
    def quick(self) -> Self:
        """Leave out the families that are slow to measure."""
        return replace(self, families=tuple(one for one in self.families if not one.is_slow))

    @property
    def network(self) -> Network | None:
        """Give the pretrained network, if one is used."""
        return next((family for family in self.families if isinstance(family, Network)), None)

    @property
    def used_channels(self) -> list[str]:
        """List the names of the channels that are used, or else their numbers."""
        numbers = self.picked or range(self.channels)
        names = [self.channel_names[n] for n in numbers] if self.channel_names else []
        return names if len(set(names)) == len(numbers) else list(map(str, numbers))

    @property
    def channel_labels(self) -> list[str]:
        """List the channels that are used, as people call them."""
        labels = channel_labels(self.channel_names, self.channels)
        return [labels[n] for n in self.picked or range(self.channels)]

    def prepare(self, annotated: AnnotatedImage) -> AnnotatedImage:
        """Resample an image and its regions for measuring. The labels stay the same."""
        return annotated.with_image(self.prepare_image(annotated.image))

    def prepare_image(self, image: Image) -> Image:
        """Pick the channels to measure and resample them to the model's pixel size, or refuse."""
        image = self.resampled(self.matching_channels(image))
        check_size(image, max(family.reach for family in self.families))
        return image

    def for_map(self, image: Image) -> Image:
        """Set the resolution at which an image is mapped."""
        return image

    def resampled(self, image: Image) -> Image:
        shape = self.working_shape(image)
        return image if shape == image.shape[-2:] else resample_image(image, shape)

    def working_shape(self, image: Image) -> tuple[int, int]:
        """Count the rows and columns of a plane at the model's pixel size."""
        if image.downsample == 1 and not (self.pixel_size and image.pixel_size):
            return image.shape[-2], image.shape[-1]
        zoom = np.full(2, 1 / image.downsample)
        if self.pixel_size and image.pixel_size:
            zoom = np.divide(image.pixel_size, self.pixel_size)
            if zoom.max() > MAX_ENLARGEMENT * (1 + PIXEL_SIZE_TOLERANCE):
                raise Refusal(
                    f"The training images have {describe_size(self.pixel_size)}, and this one has "
                    f"{describe_size(image.pixel_size)}. It cannot be enlarged more than "
                    f"{MAX_ENLARGEMENT} times; check its pixel size, or train on images like it."
                )
        wanted = zoom * image.shape[-2:]
        for level in (image.data, *image.coarser_levels):
            if (abs(wanted / level.shape[-2:] - 1) <= PIXEL_SIZE_TOLERANCE).all():
                return level.shape[-2], level.shape[-1]
        height, width = wanted.round().clip(min=1).astype(int).tolist()
        return height, width

    def note(self, image: Image) -> str:
        """Describe for a table the scale at which an image was measured."""
        if (shape := self.working_shape(image)) != image.shape[-2:]:
            if self.pixel_size and image.pixel_size:
                return f"resampled to {describe_size(self.pixel_size)}"
            return f"resampled to 1/{image.shape[-1] / shape[-1]:.3g} of its size"
        if self.pixel_size and not image.pixel_size:
            return f"assumed to have {describe_size(self.pixel_size)}"
        return ""

    def matching_channels(self, image: Image) -> Image:
        """Find an image's channels that the model uses, in its order, or refuse."""
        if self.channel_names and image.channel_names not in {(), self.channel_names}:
            wanted = [self.channel_names[n] for n in self.picked or range(self.channels)]
            given_names = [name.casefold() for name in image.channel_names]
            names = [name.casefold() for name in wanted]
            if len(set(names)) < len(names) or any(given_names.count(name) != 1 for name in names):
                cause = (
                    f"The model needs the channels {', '.join(wanted)}, but this image has "
                    f"{', '.join(image.channel_names)}. "
                )
                if len(given_names) < len(names):
                    raise Refusal(f"{cause}Check whether the file of a channel is missing.")
                cure = "If those are other names for them, give the model's names in this image's "
                raise Refusal(cause, cure, "order with ", Option("channel_names"), ".")
            return image.pick_channels([given_names.index(name) for name in names])
        if self.channels == 1 and image.rgb and _is_grey(image):
            return image.pick_channels([0])
        if image.channels != self.channels:
            raise Refusal(
                f"The training images have {self.channels} channel(s), but this one has "
                f"{image.channels}. Give the same channels, or train on images like this one."
            )
        return image.pick_channels(self.picked)

    def with_pixel_size_of(self, image: Image) -> Self:
        """Take the pixel size of an image's working resolution, unless there is one already."""
        if self.pixel_size or not image.pixel_size:
            return self
        row, column = (side * image.downsample for side in image.pixel_size)
        return replace(self, pixel_size=(row, column))


@dataclass(frozen=True, kw_only=True)
class StrokeSpec(InputSpec):
    """What is measured along brush strokes."""

    window: int
    #: Whether the map decides pixel by pixel, rather than window by window.
    by_pixel: bool = stored("by_pixel", False)
    #: That of the training image, which holds for others that have no pixel size.
    downsample: float = stored("downsample", 1.0)

    def __post_init__(self) -> None:
        MapOptions(self.window)  # refuses a size that cannot map

    def for_map(self, image: Image) -> Image:
        """Take the working resolution of the strokes, unless the image has its own."""
        return replace(image, downsample=self.downsample) if image.downsample == 1 else image


def describe_size(size: PixelSize) -> str:
    sides = dict.fromkeys(f"{side:.4g}" for side in size)
    return f"{' × '.join(sides)} µm per pixel"


def _is_grey(image: Image) -> bool:
    pixels = (
        image.coarser_levels[-1] if image.coarser_levels and is_lazy(image.data) else image.data
    )
    return bool((pixels == pixels[..., :1, :, :]).all())
