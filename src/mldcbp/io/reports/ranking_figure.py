"""The plot of a comparison: each method's time against its share of wins."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from mldcbp.io.reports.figures import INK

# In points, of 9-point type. The width is generous, because the reader's font is not known.
_LETTER_WIDTH, _LINE_HEIGHT, _DOT_RADIUS = 5.8, 11, 4


def plot_ranking(ranking: pd.DataFrame, ours: Collection[str]) -> Figure:
    figure = Figure((9.5, 5.25), dpi=72)  # so that a pixel is a point
    axes = figure.add_axes((0.08, 0.1, 0.9, 0.88), xscale="log", ylim=(-0.06, 1.06))
    dots = ranking[["milliseconds", "win_ratio"]].to_numpy(float)
    colours = ["#1f6fb2" if method in ours else INK for method in ranking["method"]]
    axes.scatter(dots[:, 0], dots[:, 1], 25, colours, zorder=3)
    axes.set(xlabel="Milliseconds for a 256×256 image", ylabel="Share of contests won")
    axes.set_xlim(dots[:, 0].min() / 1.6, dots[:, 0].max() * 1.6)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(color="#e4e8ed")
    spots = place_labels(ranking["method"], axes.transData.transform(dots), axes.bbox.get_points())
    places = axes.transData.inverted().transform(spots)
    for method, dot, place, colour in zip(ranking["method"], dots, places, colours, strict=True):
        tie = {"arrowstyle": "-", "linewidth": 0.5, "shrinkA": 0}
        axes.annotate(
            method, dot, place, ha="center", va="center", size=9, color=colour, arrowprops=tie
        )
    return figure


def place_labels(texts: Sequence[str], dots: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """The middle of each text, as near to its dot as it can be without covering anything."""
    middles = dots
    halves = np.full(dots.shape, _DOT_RADIUS)
    turns = np.radians([0, 180, 90, 270, *range(15, 360, 30)])
    headings = np.column_stack([np.cos(turns), np.sin(turns)])
    for text, dot in zip(texts, dots, strict=True):
        half = np.array([_LETTER_WIDTH * (len(text) + 1), _LINE_HEIGHT]) / 2
        spots = np.concatenate([dot + headings * (half + gap) for gap in range(5, 200, 5)])
        clashes = (abs(spots[:, None] - middles) < half + halves).all(axis=2).sum(axis=1)
        clashes += ((spots - half < corners[0]) | (spots + half > corners[1])).any(axis=1)
        middles = np.vstack([middles, spots[clashes.argmin()]])
        halves = np.vstack([halves, half])
    return middles[len(dots) :]
