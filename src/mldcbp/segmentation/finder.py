"""Finding objects: the settings, how they are estimated, and how they are applied."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod, sqrt
from typing import Any

import numpy as np

from mldcbp.core.image import Image, as_image, check_size
from mldcbp.core.messages import Message, Option
from mldcbp.core.parallel import Progress
from mldcbp.segmentation.depth import join_sections
from mldcbp.segmentation.diameters import Trial, best_trial, trial
from mldcbp.segmentation.signals import CONTRASTS, Contrast, filled, plausible_contrasts, signal
from mldcbp.segmentation.tiling import check_diameter, check_pixels, label_in_tiles
from mldcbp.segmentation.watershed import segment

#: Larger objects are found on a smaller copy, in which they are still this many pixels across.
WORKING_DIAMETER = 24
#: The settings are estimated from one square of this side.
SAMPLE_SIDE = 1024
NUCLEAR_STAIN = re.compile(r"dapi|hoechst|draq|h2b|\bdna\b|\bnucle(i|us|ar)\b", re.IGNORECASE)


@dataclass(frozen=True)
class ObjectFinder:
    """Settings that find the same kind of object in every image of an experiment.

    Make one with `estimate`. Its fields are plain values, so `dataclasses.asdict` gives JSON
    from which ``ObjectFinder(**fields)`` makes it again.

    Parameters
    ----------
    diameter : float
        That of a typical object, in pixels.
    contrast : {"bright", "dark", "haematoxylin"}
        What sets the objects apart from their background.
    channel : int or None
        The channel that shows them, counted from 0, or None for all channels together.
    channel_name : str or None
        Its name. In an image whose channels have names, this decides.
    pixel_size : float or None
        The micrometres per pixel at which `diameter` holds. It is rescaled for other sizes.

    Examples
    --------
    >>> from skimage import data
    >>> finder = ObjectFinder.estimate(data.coins(), diameter=45)
    >>> print(finder)
    bright objects about 45 pixels across
    >>> finder.find(data.coins()[:100]).shape
    (100, 384)
    """

    diameter: float
    contrast: Contrast = "bright"
    channel: int | None = None
    channel_name: str | None = None
    pixel_size: float | None = None

    def __post_init__(self) -> None:
        check_diameter(self.diameter)
        if self.contrast not in CONTRASTS:
            raise ValueError(f"contrast is {self.contrast!r}. Use one of {', '.join(CONTRASTS)}.")

    @classmethod
    def estimate(
        cls, image: Any, diameter: float | None = None, channel: int | str | None = None
    ) -> "ObjectFinder":
        """Decide from an `Image` or a grey array whatever is not given.

        Raises ValueError if it shows no objects to decide from.
        """
        if finder := _estimate(as_image(image), diameter, channel):
            return finder
        raise ValueError(
            Message(
                "No objects stand out from the background of this image. Try another image, ",
                *("or set ", Option("diameter"), " or ", Option("channel"), "."),
            )
        )

    def find(self, image: Any, progress: Progress | None = None) -> np.ndarray:
        """Labels for an `Image` or a grey array, as `find_objects` gives them."""
        image = as_image(image)
        check_size(image, 2)
        size = _mean_pixel_size(image)
        diameter = self.diameter * (self.pixel_size / size if self.pixel_size and size else 1)
        check_diameter(diameter)
        label = partial(_label, contrast=self.contrast, diameter=diameter)
        labels = label_in_tiles(label, self._channels(image), image.shape, diameter, progress)
        if "Z" in image.axes:
            join_sections(labels, image.axes.index("Z"))
        return labels

    def __str__(self) -> str:
        kind = {"haematoxylin": "haematoxylin-stained"}.get(self.contrast, self.contrast)
        text = f"{kind} objects about {self.diameter:.0f} pixels across"
        if self.channel is None:
            return text
        return f"{text} in {self.channel_name or f'channel {self.channel + 1}'}"

    def _channels(self, image: Image) -> Any:
        if self.channel is not None:
            named = self.channel_name if image.channel_names else None
            return image.pick_channels([_channel_number(image, named or self.channel)]).data
        if image.channels not in ((3,) if self.contrast == "haematoxylin" else (1, 3)):
            raise ValueError(
                f"The settings for finding {self} were made for another kind of image: this one "
                f"has {image.channels} channel(s). Find the objects anew in an image like it."
            )
        return image.data


def find_objects(
    image: Any,
    diameter: float | None = None,
    channel_axis: int | None = None,
    *,
    channel: int | str | None = None,
    progress: Progress | None = None,
) -> np.ndarray:
    """Find nuclei or other roundish objects, by a threshold and a watershed.

    Whether they are bright (fluorescence), dark (brightfield) or stained with haematoxylin is
    decided from the image.

    Parameters
    ----------
    image : (..., rows, columns) array, or the `image` of what `read_image` returns
        Each plane of a stack is searched by itself. Where the image says that an axis is depth,
        sections that overlap along it are then joined into one object.
    diameter : float, optional
        That of a typical object, in pixels. By default it is estimated.
    channel_axis : int, optional
        The axis of an array that holds channels or colours.
    channel : int or str, optional
        The number (from 0) or the name of the channel that shows the objects. By default it is
        one named after a nuclear stain, or else the one with the clearest round objects.
    progress : callable, optional
        Called with (done, total). It may raise to stop the work.

    Returns
    -------
    labels : (..., rows, columns) array of int32
        0 for the background, and a number of its own for each object.

    Examples
    --------
    >>> from skimage import data
    >>> labels = find_objects(data.coins())
    >>> int(labels.max())
    24
    """
    image = as_image(image, channel_axis=channel_axis)
    finder = _estimate(image, diameter, channel)
    return finder.find(image, progress) if finder else np.zeros(image.shape, np.int32)


def _label(channels: np.ndarray, contrast: Contrast, diameter: float) -> np.ndarray:
    return segment(signal(channels, contrast), diameter, max(int(diameter / WORKING_DIAMETER), 1))


def _estimate(
    image: Image, diameter: float | None, channel: int | str | None
) -> ObjectFinder | None:
    check_size(image, 2)
    check_pixels(image.shape)
    if diameter is not None:
        check_diameter(diameter)
    sample = _busiest_square(image)
    attempt: Callable[[np.ndarray], Trial] = (
        best_trial if diameter is None else partial(trial, diameter=diameter)
    )
    choices = _choices(image, sample, channel)
    signals = [signal(sample if n is None else sample[[n]], contrast) for n, contrast in choices]
    trials = [attempt(plane) for plane in signals]
    best = int(np.argmax(np.multiply([t.merit for t in trials], list(choices.values()))))
    if not trials[best].merit:
        return None
    if diameter is None:
        diameter = max(round(trial(signals[best], trials[best].diameter, 20).diameter, 1), 4.0)
    number, contrast = list(choices)[best]
    name = image.channel_names[number] if image.channel_names and number is not None else None
    return ObjectFinder(float(diameter), contrast, number, name, _mean_pixel_size(image))


def _choices(
    image: Image, sample: np.ndarray, channel: int | str | None
) -> dict[tuple[int | None, Contrast], float]:
    """The channels and contrasts that are worth a trial, and the weight of each."""
    stains = [n for n, name in enumerate(image.channel_names) if NUCLEAR_STAIN.search(name)]
    numbers = (
        (stains or range(image.channels)) if channel is None else [_channel_number(image, channel)]
    )
    if image.channels == 1 or (image.rgb and (sample == sample[0]).all()):
        return {(None, c): w for c, w in plausible_contrasts(sample[:1], rgb=False).items()}
    if channel is None and image.rgb:
        contrasts = plausible_contrasts(sample, rgb=True)
        if "bright" not in contrasts:
            return {(None, c): w for c, w in contrasts.items()}
    return {
        (n, c): w for n in numbers for c, w in plausible_contrasts(sample[[n]], rgb=False).items()
    }


def _busiest_square(image: Image) -> np.ndarray:
    """Of a few that are spread over the planes and the field, as (channel, row, column)."""

    def spread(last: int, count: int) -> list[int]:
        return sorted({round(last * n / (count - 1)) for n in range(count)})

    stack = image.shape[:-2]
    planes = [np.unravel_index(n, stack) for n in spread(prod(stack) - 1, 5)] if stack else [()]
    tops, lefts = (spread(max(side - SAMPLE_SIDE, 0), 3) for side in image.shape[-2:])
    squares = (
        image.data[plane][:, top : top + SAMPLE_SIDE, left : left + SAMPLE_SIDE]
        for plane, top, left in product(planes, tops, lefts)
    )
    read = (filled(np.asanyarray(square)) for square in squares)
    return max(read, key=lambda square: square[:, ::4, ::4].std(axis=(1, 2)).sum())


def _channel_number(image: Image, channel: int | str) -> int:
    with suppress(ValueError):
        (number,) = image.find_channels([channel])
        if 0 <= number < image.channels:
            return number
    wanted = repr(channel) if isinstance(channel, str) else f"{channel}, counted from 0"
    has = ", ".join(image.channel_labels)
    raise ValueError(f"Objects are to be found in channel {wanted}, but the image has {has}.")


def _mean_pixel_size(image: Image) -> float | None:
    return sqrt(prod(image.pixel_size)) if image.pixel_size else None
