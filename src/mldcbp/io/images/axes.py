"""Settling what an image's axes mean, and putting them in the order that we work in."""

from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.core.image import UNNAMED, has_alpha
from mldcbp.core.messages import Message, Option, Refusal
from mldcbp.io.images.stored import StoredImage


class AmbiguousAxesError(Refusal):
    """The file has an axis that may be channels, depth or time, and does not say which."""

    def __init__(self, path: Path, shape: tuple[int, ...], axes: str, given: str | None) -> None:
        misfit = (", and ", Option("axes", given), " does not fit") if given else ()
        super().__init__(
            Message(
                f"{path} has the shape {shape} but does not say what its axes are",
                *misfit,
                ". Give ",
                Option("axes"),
                ', one letter each: for example "CYX" for channels, "ZYX" for depth, "TCYX" for '
                'channels over time or "YXS" for RGB.',
            )
        )
        self.path = path
        self.shape = shape
        self.given = given
        #: What the file does say, with UNNAMED for the rest.
        self.axes = axes

    def __reduce__(self) -> tuple[Any, ...]:  # so that it survives the way back from a worker
        return type(self), (self.path, self.shape, self.axes, self.given)


def check_axes(axes: str) -> str:
    """The letters in upper case, if they can describe an image."""
    if not isinstance(axes, str):
        raise TypeError(f'axes must be text such as "CYX", not {axes!r}.')
    letters = axes.strip().upper()
    named = letters.replace(UNNAMED, "")
    if not named.isalpha() or len(set(named)) < len(named) or not {"Y", "X"} <= set(named):
        raise Refusal(
            Option("axes"),
            f" is {axes!r}. Give each axis its own letter: Y and X, and any of C (channels), "
            'S (RGB), Z (depth), T (time) and R (position), as in "CYX".',
        )
    return letters


def name_axes(stored: StoredImage, given: str | None) -> str:
    """The given axes if they fit the file, and else its own."""
    shape = stored.levels[0].shape
    long = [index for index, length in enumerate(shape) if length > 1]
    if given is None:
        return stored.axes
    if stored.axes.endswith("S") and not {"S", "C"} & set(given) and len(given) < len(shape):
        given += "S"
    if len(given) == len(shape):
        named = given
    elif len(given) == len(long):
        letters = dict(zip(long, given, strict=True))
        named = "".join(letters.get(index, UNNAMED) for index in range(len(shape)))
    else:
        return stored.axes
    is_open = stored.axes_assumed or any(stored.axes[index] == UNNAMED for index in long)
    if not is_open and any(named.find(letter) != stored.axes.find(letter) for letter in "YX"):
        return stored.axes  # a colour picture among stacks, say
    return named if "S" not in named or shape[named.index("S")] in {3, 4} else stored.axes


def name_four_samples(stored: StoredImage, axes: str, given: str | None) -> str:
    """Four samples are RGBA or four channels. The user's word decides, or else the fourth."""
    pixels = stored.levels[0]
    axis = axes.find("S")
    given = given or ""
    if axis < 0 or pixels.shape[axis] != 4 or "S" in given:
        return axes
    called_channels = given.rjust(len(axes))[axis - len(axes)] == "C"
    if not called_channels and (stored.has_alpha or has_alpha(np.moveaxis(pixels, axis, -1))):
        return axes
    return axes.replace("S", "C")


def arrange(levels: list[Any], axes: str) -> tuple[list[Any], str]:
    """Drop axes of length 1 and end the rest in YX or YXS, with one channel axis at most."""
    shape = levels[0].shape
    kept = [axis in "YX" or length > 1 for axis, length in zip(axes, shape, strict=True)]
    levels = [level[tuple(slice(None) if keep else 0 for keep in kept)] for level in levels]
    axes = "".join(axis for axis, keep in zip(axes, kept, strict=True) if keep)

    channels = [index for index, axis in enumerate(axes) if axis in "CS"]
    merge = len(channels) > 1
    last = "CSYX" if merge else "YXS"
    order = sorted(range(len(axes)), key=lambda index: last.find(axes[index]))
    levels = [np.transpose(level, order) for level in levels]
    axes = "".join(axes[index] for index in order)
    if merge:
        planes = len(axes) - len(channels) - 2
        levels = [level.reshape(*level.shape[:planes], -1, *level.shape[-2:]) for level in levels]
        axes = axes[:planes] + "CYX"
    return levels, axes
