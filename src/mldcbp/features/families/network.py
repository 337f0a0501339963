"""The network family: what a pretrained network sees in a picture of each object or image."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import PIL.Image
from scipy.ndimage import find_objects

from mldcbp.core.archive import stored
from mldcbp.core.outlines import Box
from mldcbp.descriptors.base import plain_pixels
from mldcbp.features.embedding import Embedding, class_balance
from mldcbp.features.family import FeatureFamily, FeatureSettings, Patch
from mldcbp.features.networks import IMAGE_SIDE, OBJECT_SIDE, Network

#: The width of a picture, in diameters of its object.
_DIAMETERS = 1.4
#: Every picture is brought to this mean and deviation, so that gain and offset drop out.
_MEAN, _DEVIATION = 0.5, 0.17
#: More channels share one picture, since each picture costs as much.
_MOST_PICTURES = 6


@dataclass(frozen=True, eq=False)
class Departures(Embedding):
    """How a vector departs from the examples' mean, with each of its parts counting alike."""

    metric = "damped"

    #: (parts, numbers) and (parts, 1)
    mean: np.ndarray = stored("mean")
    spread: np.ndarray = stored("spread")

    @classmethod
    def fit(cls, family: Any, values: np.ndarray, targets: np.ndarray) -> Self:
        mean = (class_balance(targets) @ values).astype(np.float32).reshape(family.parts, -1)
        squares = ((values.reshape(-1, *mean.shape) - mean) ** 2).mean(axis=0)
        return cls(mean, np.sqrt(squares.sum(axis=1, keepdims=True)).clip(min=1e-6))

    def transform(self, values: np.ndarray) -> np.ndarray:
        parts = (values.reshape(-1, *self.mean.shape) - self.mean) / self.spread
        return np.asarray(parts.reshape(values.shape), np.float32)

    def shapes(self, family: Any) -> dict[str, tuple[int, ...]]:
        return {"mean": (family.parts, family.numbers), "spread": (family.parts, 1)}


@dataclass(frozen=True, kw_only=True)
class NetworkFeatures(FeatureFamily, Network, stored_as="Network"):
    name = "network"
    embedding = Departures
    is_slow = describes_images = True
    needs_surroundings = False
    prior_weight = 3
    margin = 64

    #: The shape of what the network gives for a picture.
    parts: int = stored("parts")
    numbers: int = stored("numbers")
    #: Whether the channels are the colours of a photograph, whose balance counts.
    colour: bool = stored("colour")

    @classmethod
    def blocks_of(cls, wish: Any, settings: FeatureSettings, *, by_region: bool) -> list[Self]:
        """List the blocks of a network: one for each channel of an object, and for each zone."""
        network = Network.of(wish)
        blank = np.full((1, OBJECT_SIDE, OBJECT_SIDE, 3), _MEAN, np.float32)
        _, parts, numbers = network.describe(blank, blank[..., 0]).shape
        colour = settings.colour and settings.channels == 3
        block = cls(
            **vars(network), channels=settings.channels, parts=parts, numbers=numbers, colour=colour
        )
        blocks = [block]
        if by_region and not settings.colour and 1 < settings.channels <= _MOST_PICTURES:
            blocks = [replace(block, channels=1, channel=n) for n in range(settings.channels)]
        if not settings.cytoplasm:
            return blocks
        zones = ("nucleus", 0), ("cytoplasm", settings.cytoplasm)
        return [replace(one, zone=zone, cytoplasm=width) for zone, width in zones for one in blocks]

    @property
    def width(self) -> int:
        return self.parts * self.numbers

    def measure(self, patch: Patch) -> np.ndarray:
        rows = np.zeros((len(patch.ids), self.width), np.float32)
        if patch.labels is None:
            pixels = patch.pixels[:, *patch.core]
            pictures = {0: (self._picture(pixels, IMAGE_SIDE), np.ones((IMAGE_SIDE,) * 2))}
        else:
            boxes = enumerate(find_objects(patch.owners + 1))
            pictures = {row: self._portrait(patch, row, box) for row, box in boxes if box}
        # A flat picture says nothing.
        if seen := {row: pair for row, pair in pictures.items() if np.ptp(pair[0])}:
            levels, masks = map(np.array, zip(*seen.values(), strict=True))
            rows[list(seen)] = self.describe(levels, masks).reshape(len(seen), -1)
        return rows

    def _portrait(self, patch: Patch, row: int, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """Picture an object in a square, and mark its pixels. A rectangle is its own picture."""
        is_own = patch.owners[box] == row
        side = int(max(_DIAMETERS * 2 * np.sqrt(is_own.sum() / np.pi), max(is_own.shape) + 2))
        window, lacking = [], []
        for span, length in zip(box, patch.owners.shape, strict=True):
            around = 0 if is_own.all() else (side - span.stop + span.start) // 2
            reach = min(around, self.margin)
            window.append(slice(max(span.start - reach, 0), min(span.stop + reach, length)))
            lacking.append(
                (window[-1].start - span.start + around, span.stop + around - window[-1].stop)
            )
        pixels = np.pad(patch.pixels[:, *window], [(0, 0), *lacking], "symmetric")
        mask = np.pad(patch.owners[*window] == row, lacking)
        return self._picture(pixels, OBJECT_SIDE), _resized(mask, OBJECT_SIDE).clip(0, 1)

    def _picture(self, pixels: np.ndarray, side: int) -> np.ndarray:
        """Make (side, side, 3) levels. Channels that are no colours are dealt out to the three."""
        values, missing = plain_pixels(pixels)
        values = np.ma.array(values, float, mask=False if missing is None else missing)
        axes = None if self.colour else (1, 2)
        values = values - values.mean(axes, keepdims=True)
        values = np.ma.filled(values / values.std(axes, keepdims=True), 0)
        colours = [values[number % len(values) :: 3].mean(axis=0) for number in range(3)]
        levels = np.dstack([_resized(colour, side) for colour in colours])
        return np.asarray((_MEAN + _DEVIATION * levels).clip(0, 1))


def _resized(plane: np.ndarray, side: int) -> np.ndarray:
    picture = PIL.Image.fromarray(plane.astype(np.float32))
    return np.asarray(picture.resize((side, side), PIL.Image.Resampling.BICUBIC))
