"""Plots, as matplotlib figures that belong to no window."""

import io
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import PIL.Image
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from mldcbp.core.atomic import PathLike, replacing
from mldcbp.core.schema import text_column
from mldcbp.evaluation.summary import describe_strata
from mldcbp.io.reports.pictures import Overlay

INK, GREY = "#1d2430", "#808080"
#: With more images or groups than this, each is a dot instead of a bar.
MOST_BARS = 30
_SVG_METADATA = "Creator", "Date", "Format", "Type"

Colours = Mapping[str, str]


def plot_summary(
    summary: pd.DataFrame, colours: Colours, figure: Figure | None = None, *, ink: str = INK
) -> Figure:
    """Each class's share in each group, or else in each image, from `summarise`'s table.

    A `figure`, such as that of a dock's canvas, is cleared and drawn on, with text in `ink`.
    """
    level = finest_level(summary)
    rows = summary[(summary["level"] == level) & (text_column(summary, "compartment") == "")]
    names = list(dict.fromkeys(rows["class"]))
    units = rows[:: len(names) or 1]
    shares = rows["share"].to_numpy().reshape(len(units), len(names))
    shown = {
        name: class_shares
        for name, class_shares in zip(names, shares.T, strict=True)
        if np.isfinite(class_shares).any()
    }
    as_bars = len(units) <= (5 * figure.get_figheight() - 5 if figure else MOST_BARS)
    figure = figure or Figure((7, 1.3 + 0.32 * len(units if as_bars else shown)))
    figure.clear()
    figure.set_layout_engine("constrained")
    axes = figure.subplots()
    if as_bars:
        left = np.zeros(len(units))
        for name, class_shares in shown.items():
            axes.barh(range(len(units)), class_shares, 0.7, left, color=colours.get(name, GREY))
            left = left + class_shares
        by = units["file" if level == "image" else "group"]
        unnamed = "no group" if level == "group" else "all"
        room = int(4 * figure.get_figwidth())
        strata = zip(by, describe_strata(units), strict=True)
        labels = [shortened(name or unnamed, room) + stratum for name, stratum in strata]
        if "count" in rows:
            counts = (rows["count"].to_numpy().reshape(shares.shape) * np.isfinite(shares)).sum(1)
            labels = [f"{label} (n = {n:,})" for label, n in zip(labels, counts, strict=True)]
        _legend(figure, shown, colours, ink)
    else:
        jitter = np.linspace(-0.25, 0.25, len(units))
        labels = list(map(shortened, shown))
        for place, (name, class_shares) in enumerate(shown.items()):
            axes.scatter(
                class_shares,
                place + jitter,
                9,
                colours.get(name, GREY),
                rasterized=len(class_shares) > 500,
            )
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set(xlim=(0, 1), ylim=(max(len(labels), 1) - 0.5, -0.5), facecolor="none")
    what = "Share" if "count" in rows else "Share of the area"
    axes.set_xlabel(what if as_bars else f"{what}, with a dot for each {level}", color=ink)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(colors=ink, left=False, labelsize=min(2 * figure.get_figwidth(), 10))
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(ink)
    return figure


def finest_level(summary: pd.DataFrame) -> str:
    """That of the replicates, as far as a summary has any."""
    return next((name for name in ("group", "image") if (summary["level"] == name).any()), "all")


def plot_overlay(overlay: Overlay, colours: Colours) -> Figure:
    """The classes over the image, with a legend and a scale bar."""
    height, width = overlay.size
    size = overlay.picture.shape[1::-1]
    values = PIL.Image.fromarray(overlay.values.astype(np.int32))
    drawn = np.asarray(values.resize(size, PIL.Image.Resampling.NEAREST))
    picture = overlay.picture / 255
    for value, name in overlay.names.items():
        is_class = drawn == value
        picture[is_class] += overlay.opacity * (to_rgb(colours.get(name, GREY)) - picture[is_class])
    figure = Figure((8, 0.5 + 8 * min(height / width, 1)), layout="constrained")
    axes = figure.subplots()
    axes.imshow(picture.clip(0, 1), extent=(0, width, height, 0), interpolation="none")
    axes.set_axis_off()
    power = 10 ** np.floor(np.log10(width / 5))
    length = max(digit * power for digit in (1, 2, 5) if digit * power <= width / 4.99)
    label = f"{length:g} {overlay.unit}"
    thickness = max(height, width) / 150
    bar = AnchoredSizeBar(
        axes.transData, length, label, "lower right", 0.4, 0.6, 4, size_vertical=thickness
    )
    bar.patch.set(alpha=0.85, linewidth=0)
    axes.add_artist(bar)
    _legend(figure, [name for name in colours if name in overlay.names.values()], colours, INK)
    return figure


def to_svg(figure: Figure) -> str:
    """As an element for a page."""
    page = io.StringIO()
    _save(figure, page, format="svg", metadata=dict.fromkeys(_SVG_METADATA))
    return "<svg" + page.getvalue().partition("<svg")[2]


def write_figure(figure: Figure, path: PathLike, *, overwrite: bool = False) -> None:
    """In the format that the name ends in, such as .png, .pdf or .svg."""
    with replacing(path, overwrite=overwrite) as draft:
        _save(figure, draft)


def _save(figure: Figure, target: Any, **options: Any) -> None:
    # In SVG, text stays text: it can be edited, and the reader's program finds a font for it.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(target, dpi=300, **options)


def _legend(figure: Figure, names: Iterable[str], colours: Colours, ink: str) -> None:
    handles = {name: Patch(color=colours.get(name, GREY)) for name in names}
    if not handles:
        return
    labels: Sequence[Any] = list(map(shortened, handles))
    fitting = int(figure.get_figwidth() / (0.55 + 0.085 * max(map(len, labels))))
    style = {"ncols": max(fitting, 1), "frameon": False, "labelcolor": ink, "handlelength": 1}
    legend = figure.legend(handles.values(), labels, loc="outside upper center", **style)
    for text in legend.get_texts():
        text.set_parse_math(False)


def shortened(name: str, room: int = 28) -> str:
    """The ends of files' names differ more than their starts."""
    return name if len(name) <= room else "…" + name[1 - room :]
