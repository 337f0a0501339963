"""Which images a model takes, and what it counts in them."""

from dataclasses import dataclass, replace

import numpy as np

from mldcbp.core.image import Image, PixelSize, check_size
from mldcbp.features.recipe import Recipe

#: Scanners of one magnification differ by about this much; so does a texture from itself.
PIXEL_SIZE_TOLERANCE = 0.1


@dataclass(frozen=True)
class Intake:
    recipe: Recipe
    #: How many channels an image must have, and those that are used (None for all).
    channels: int
    picked: tuple[int, ...] | None = None
    pixel_size: PixelSize | None = None

    def admit(self, image: Image) -> Image:
        """The channels to count, or a refusal if the counts would not be comparable."""
        if image.channels != self.channels:
            raise ValueError(
                f"The training images have {self.channels} channel(s), but this one has "
                f"{image.channels}. Give the same channels, or train on images like this one."
            )
        self.with_pixel_size(image.pixel_size)
        check_size(image, self.recipe.reach)
        return image.pick_channels(self.picked)

    def with_pixel_size(self, size: PixelSize | None) -> "Intake":
        """Learn the pixel size if it is not yet known, or check it if it is."""
        if size is None or self.pixel_size is None:
            return replace(self, pixel_size=size or self.pixel_size)
        if not np.allclose(size, self.pixel_size, rtol=PIXEL_SIZE_TOLERANCE, atol=0):
            raise ValueError(
                f"The training images have {describe_size(self.pixel_size)}, but this one has "
                f"{describe_size(size)}, and texture depends on scale. Resample it to match, "
                "or train on images of its pixel size."
            )
        return self


def describe_size(size: PixelSize) -> str:
    sides = dict.fromkeys(f"{side:.4g}" for side in size)
    return f"{' × '.join(sides)} µm per pixel"
