"""The colours that classes get unless the user chooses others."""

from colorsys import hsv_to_rgb

# Okabe and Ito's colours, which stay apart in colour blindness, and some more.
COLOURS = (
    *("#e69f00", "#56b4e9", "#00c08b", "#f0e442", "#e377c2"),
    *("#d55e00", "#3b6bff", "#a6e22e", "#9d6bff", "#ff4d6d"),
)


def default_colour(value: int) -> str:
    """The colour of the class that has this value in a map, as #rrggbb."""
    if 0 < value <= len(COLOURS):
        return COLOURS[value - 1]
    parts = hsv_to_rgb(value * 0.382 % 1, (0.45, 0.9)[value % 2], (1, 0.8, 0.65)[value % 3])
    return "#" + "".join(f"{round(255 * part):02x}" for part in parts)


def to_rgb(colour: str) -> tuple[int, int, int]:
    red, green, blue = bytes.fromhex(colour.removeprefix("#"))
    return red, green, blue
