"""The geometry of a report's charts, in the units of their SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# Of a label in 12-unit type. The width is generous, because the reader's font is not known.
_LETTER_WIDTH, _LINE_HEIGHT = 7.6, 14
_DOT_RADIUS = 5


@dataclass(frozen=True)
class Axis:
    """Places the first and the last of its ticks at `start` and `end`."""

    ticks: Sequence[float]
    start: float
    end: float
    logarithmic: bool = False

    def __call__(self, value: float) -> float:
        scale = math.log if self.logarithmic else float
        low, high = scale(self.ticks[0]), scale(self.ticks[-1])
        return round(self.start + (self.end - self.start) * (scale(value) - low) / (high - low), 1)


class Label(NamedTuple):
    """A dot, the middle of its text, and the point of that text which is nearest to the dot."""

    x: float
    y: float
    text_x: float
    text_y: float
    tie_x: float
    tie_y: float


def logarithmic_ticks(values: Sequence[float]) -> list[float]:
    """The run of 1, 2, 5, 10, … that encloses the values."""
    low, high = min(values), max(values)
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    ticks = [digit * 10.0**power for power in powers for digit in (1, 2, 5)]
    return ticks[np.searchsorted(ticks, low) - 1 : np.searchsorted(ticks, high, "right") + 1]


def place_labels(
    texts: Sequence[str], values: Sequence[tuple[float, float]], across: Axis, up: Axis
) -> list[Label]:
    """Put each text as near to its dot as it can be without covering a dot or another text."""
    dots = np.array([(across(x), up(y)) for x, y in values])
    middles, halves = dots, np.full(dots.shape, _DOT_RADIUS)
    corner, far_corner = (across.start, up.end - _LINE_HEIGHT), (across.end, up.start)
    turns = np.radians([0, 180, 90, 270, *range(15, 360, 30)])
    headings = np.column_stack([np.cos(turns), -np.sin(turns)])
    labels = []
    for text, dot in zip(texts, dots, strict=True):
        half = np.array([_LETTER_WIDTH * (len(text) + 1), _LINE_HEIGHT]) / 2
        spots = np.concatenate([dot + headings * (half + gap) for gap in range(7, 200, 7)])
        clashes = (abs(spots[:, None] - middles) < half + halves).all(axis=2).sum(axis=1)
        clashes += ((spots - half < corner) | (spots + half > far_corner)).any(axis=1)
        spot = spots[clashes.argmin()]
        middles, halves = np.vstack([middles, spot]), np.vstack([halves, half])
        points = np.concatenate([dot, spot, dot.clip(spot - half, spot + half)])
        labels.append(Label(*points.round(1).tolist()))
    return labels
