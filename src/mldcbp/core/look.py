"""How an image is shown: which channels, in what colours and with what contrast."""

import re
from collections.abc import Sequence
from colorsys import hsv_to_rgb
from dataclasses import dataclass

#: By napari's names, in the order in which channels take them.
COLOURS = {
    "green": (0, 1, 0),
    "magenta": (1, 0, 1),
    "cyan": (0, 1, 1),
    "yellow": (1, 1, 0),
    "red": (1, 0, 0),
    "blue": (0, 0, 1),
    "gray": (1, 1, 1),
}
_USUAL_COLOURS = {
    "blue": "dapi|hoechst",
    "green": "gfp|fitc|488",
    "gray": "bright|trans|phase|^dic|^bf",
}
# More channels than the first number add up to white, so only the second number are shown.
_MOST_SHOWN, _SHOWN_OF_MANY = 5, 3


@dataclass(frozen=True)
class ChannelDisplay:
    #: Counted from 0.
    channel: int
    #: Evenly spaced (red, green, blue) from 0 to 1, for the lowest value to the highest.
    colours: tuple[tuple[float, ...], ...]
    #: The lowest and the highest value. Without them, each picture is stretched.
    limits: tuple[float, float] | None = None
    gamma: float = 1.0


@dataclass(frozen=True)
class DisplaySettings:
    #: The channels that are shown, of images that have `count`. Others get `usual_look`.
    channels: tuple[ChannelDisplay, ...] = ()
    count: int = 0
    #: The picture of an object also shows so many pixels of cytoplasm.
    cytoplasm: int = 0
    #: Each channel's highest level in the folder, if that is known.
    brightest: tuple[float, ...] = ()


USUAL_DISPLAY = DisplaySettings()


def colour_names(names: Sequence[str]) -> list[str]:
    """Choose a colour for each channel. Those that have no usual one take the others in turn."""
    usual = [
        next((c for c, words in _USUAL_COLOURS.items() if re.search(words, name, re.I)), "")
        for name in names
    ]
    free = [colour for colour in list(COLOURS)[:-1] if colour not in usual]
    turns = (free[number % len(free)] for number in range(len(names)))
    return [colour or next(turns) for colour in usual] if names[1:] else ["gray"]


def nuclear_stains(names: Sequence[str]) -> list[int]:
    """Find the channels that are named after a stain of nuclei."""
    return [n for n, name in enumerate(names) if re.search(_USUAL_COLOURS["blue"], name, re.I)]


def in_colour(channel: int, colour: str) -> ChannelDisplay:
    """Show a channel from black to one of `COLOURS`."""
    return ChannelDisplay(channel, ((0, 0, 0), COLOURS[colour]))


def shown_at_first(names: Sequence[str]) -> list[int]:
    """Choose the channels to show: all of a few; of many, a nuclear stain and the first others."""
    numbers = list(range(len(names)))
    stains = nuclear_stains(names)
    few = stains[:1] + [n for n in numbers if n not in stains]
    return numbers if len(names) <= _MOST_SHOWN else sorted(few[:_SHOWN_OF_MANY])


def usual_look(names: Sequence[str]) -> tuple[ChannelDisplay, ...]:
    colours = colour_names(names)
    return tuple(in_colour(n, colours[n]) for n in shown_at_first(names))


# Okabe and Ito's colours, which stay apart in colour blindness, and some more.
CLASS_COLOURS = (
    *("#e69f00", "#56b4e9", "#00c08b", "#f0e442", "#e377c2"),
    *("#d55e00", "#3b6bff", "#a6e22e", "#9d6bff", "#ff4d6d"),
)


def default_colour(value: int) -> str:
    """Choose the colour of the class that has this value in a map, as #rrggbb."""
    if 0 < value <= len(CLASS_COLOURS):
        return CLASS_COLOURS[value - 1]
    parts = hsv_to_rgb(value * 0.382 % 1, (0.45, 0.9)[value % 2], (1, 0.8, 0.65)[value % 3])
    return "#" + "".join(f"{round(255 * part):02x}" for part in parts)


def to_rgb(colour: str) -> tuple[int, int, int]:
    red, green, blue = bytes.fromhex(colour.removeprefix("#"))
    return red, green, blue
