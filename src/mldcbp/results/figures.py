"""Plots, as matplotlib figures that belong to no window."""

import io
import math
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import PIL.Image
from matplotlib.colors import LinearSegmentedColormap, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from mldcbp.core.atomic import PathLike, replacing
from mldcbp.core.columns import text_column
from mldcbp.core.wells import are_wells, row_letters, well_of_group
from mldcbp.results.conditions import describe_intervals
from mldcbp.results.shares import NO_CLASS, UNCHECKED, describe_strata, is_unchecked
from mldcbp.results.thumbnails import Overlay

INK, GREY = "#1d2430", "#808080"
#: With more images or groups than this, each is a dot instead of a bar.
MOST_BARS = 30
_SVG_METADATA = "Creator", "Date", "Format", "Type"

Colours = Mapping[str, str]


def plot_summary(
    summary: pd.DataFrame, colours: Colours, figure: Figure | None = None, *, ink: str = INK
) -> Figure:
    """Plot each class's share in each group, or else in each image, from `summarise`'s table.

    A `figure`, such as that of a dock's canvas, is cleared and drawn on, with text in `ink`.
    """
    if "checked" in summary:
        rows = summary[summary["checked"] & (text_column(summary, "compartment") == "")]
        where = [name or "all" for name in text_column(rows, "condition")]
        return _plot_checked(rows.assign(where=where), "share", colours, figure, ink)
    level = finest_level(summary)
    rows = summary[(summary["level"] == level) & (text_column(summary, "compartment") == "")]
    if "frame" in rows and rows["frame"].nunique() > 1:
        return _plot_over_time(rows, "Share" + _caution(summary), level, colours, figure, ink)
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
            colour = colours.get(name, GREY)
            axes.scatter(class_shares, place + jitter, 9, colour, rasterized=len(units) > 500)
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set(xlim=(0, 1), ylim=(max(len(labels), 1) - 0.5, -0.5), facecolor="none")
    what = ("Share" if "count" in rows else "Share of the area") + _caution(summary)
    axes.set_xlabel(what if as_bars else f"{what}, with a dot for each {level}", color=ink)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(colors=ink, left=False, labelsize=min(2 * figure.get_figwidth(), 10))
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(ink)
    return figure


def _plot_over_time(
    rows: pd.DataFrame, what: str, level: str, colours: Colours, figure: Figure | None, ink: str
) -> Figure:
    """Plot a curve for each class in each film or group, with a panel for each condition."""
    rows = rows.dropna(subset=["frame", "share"]).sort_values("frame", kind="stable")
    conditions = text_column(rows, "condition")
    figure, panels = _panels(figure, list(dict.fromkeys(conditions)), 3, ink)
    for condition, axes in panels:
        own = rows[conditions == condition]
        curves = own.groupby(list(own.filter(["class", "group", "file", "within"])), dropna=False)
        for (name, *_), curve in curves:
            axes.plot(curve["frame"], curve["share"], color=colours.get(name, GREY), linewidth=1.2)
        several = f", with curves for each {level}" if len(curves) > own["class"].nunique() else ""
        axes.set_xlabel(f"Frame{several}", color=ink)
        axes.set_ylabel(what, color=ink)
        axes.set_ylim(-0.02, 1.02)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    _legend(figure, dict.fromkeys(rows["class"]), colours, ink)
    return figure


def _plot_checked(
    rows: pd.DataFrame, of: str, colours: Colours, figure: Figure | None, ink: str
) -> Figure:
    """Plot checked numbers as bars with their intervals: a line for each class and `where`."""
    rows = rows.dropna(subset=[f"{of}_low", "share"])
    rows = rows.iloc[np.argsort(pd.factorize(rows["class"])[0], kind="stable")][:_MOST_PANELS]
    figure, panels = _panels(figure, [""], 0.9 + 0.3 * len(rows), ink)
    _, axes = next(panels)
    places = np.arange(len(rows))
    axes.barh(places, rows[of], 0.7, color=[colours.get(name, GREY) for name in rows["class"]])
    axes.hlines(places, rows[f"{of}_low"], rows[f"{of}_high"], ink)
    parts = [column for column in ("class", "where") if rows[column].nunique() > 1] or ["where"]
    labels = (", ".join(map(shortened, words)) for words in rows[parts].to_numpy())
    axes.set_yticks(places, list(labels), parse_math=False)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    _label_amounts(axes, of, ", checked (95% interval)", ink)
    return figure


def _label_amounts(axes: Any, of: str, remark: str, ink: str) -> None:
    """Label a horizontal axis of the column "share" or "per_mm2"."""
    axes.set_xlabel(("Share" if of == "share" else "Cells per mm²") + remark, color=ink)
    if of == "share":
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _caution(summary: pd.DataFrame) -> str:
    """Give what follows the title of an axis if the counts are unchecked."""
    return f" ({UNCHECKED})" if is_unchecked(summary) else ""


def finest_level(summary: pd.DataFrame) -> str:
    """Find the level of the replicates, as far as a summary has any."""
    return next((name for name in ("group", "image") if (summary["level"] == name).any()), "all")


def plot_overlay(overlay: Overlay, colours: Colours) -> Figure:
    """Draw the classes over the image, with a legend and a scale bar."""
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
    """Render a figure as an SVG element for a page."""
    page = io.StringIO()
    _save(figure, page, format="svg", metadata=dict.fromkeys(_SVG_METADATA))
    return "<svg" + page.getvalue().partition("<svg")[2]


def write_figure(figure: Figure, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a figure in the format that the name ends in, such as .png, .pdf or .svg."""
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
    """Shorten a name to its end, where files' names differ more than at their starts."""
    return name if len(name) <= room else "…" + name[1 - room :]


_PANELS_ACROSS, _MOST_PANELS = 3, 48
_PLATES = (2, 3), (4, 6), (8, 12), (16, 24), (32, 48)


def plot_conditions(
    values: pd.DataFrame,
    comparison: pd.DataFrame,
    colours: Colours,
    figure: Figure | None = None,
    *,
    ink: str = INK,
    of: str = "share",
) -> Figure:
    """Plot a dot for each of `replicates`, and each interval from the reference's mean."""
    values = values.assign(panel=values["class"] + describe_strata(values))
    comparison = comparison.assign(panel=comparison["class"] + describe_strata(comparison))
    order = list(dict.fromkeys([*comparison["reference"][:1], *values["condition"]]))
    titles = list(values["panel"].unique())
    is_for_file = figure is None
    figure, panels = _panels(figure, titles, 1.4 + 0.35 * len(order), ink)
    if is_for_file:
        corrected = " Coloured: corrected by a check." if "corrected" in comparison else ""
        caption = (
            "Dots are replicates, and bars their means. Lines are intervals of the difference."
        )
        figure.supxlabel(f"{caption}\n{describe_intervals(comparison)}{corrected}", fontsize=8)
    for title, axes in panels:
        panel_values = values[values["panel"] == title]
        colour = colours.get(panel_values["class"].iloc[0], GREY)
        _dots(axes, panel_values["condition"], panel_values["value"], order, colour)
        _bars(axes, panel_values.groupby("condition")["value"].mean(), order, ink)
        for row in comparison[comparison["panel"] == title].to_dict("records"):
            for prefix, below, shade in ("", 0.33, ink), ("corrected_", 0.48, colour):
                ends = np.array([row.get(prefix + end, np.nan) for end in ("low", "high")])
                height = [order.index(row["condition"]) + below] * 2
                axes.plot(row["reference_mean"] + ends, height, "|-", color=shade, linewidth=1)
        if (base := panel_values["value"][panel_values["condition"] == order[0]]).size:
            axes.axvline(base.mean(), color=ink, linewidth=0.7, linestyle=":")
        _label_amounts(axes, of, "", ink)
    return figure


def plot_compartments(
    summary: pd.DataFrame, colours: Colours, figure: Figure | None = None, *, ink: str = INK
) -> Figure:
    """Plot each class's density in each compartment, or without areas its share there."""
    level = finest_level(summary)
    rows = summary[(summary["level"] == level) & (summary["compartment"] != "")]
    of = "per_mm2" if rows["per_mm2"].notna().any() else "share"
    if "checked" in summary:
        rows = summary[(summary["level"] == "all") & (summary["compartment"] != "")]
        return _plot_checked(rows.assign(where=rows["compartment"]), of, colours, figure, ink)
    rows = rows[rows["class"] != NO_CLASS].dropna(subset=[of, "share"])
    order = list(rows["compartment"].unique())
    figure, panels = _panels(figure, list(rows["class"].unique()), 0.9 + 0.35 * len(order), ink)
    for name, axes in panels:
        class_rows = rows[rows["class"] == name]
        # Pooled, or a sliver of tissue with one cell in it would rule the mean.
        pooled = summary[(summary["level"] == "all") & (summary["class"] == name)]
        _dots(axes, class_rows["compartment"], class_rows[of], order, colours.get(name, GREY))
        _bars(axes, pooled.groupby("compartment")[of].mean(), order, ink)
        _label_amounts(axes, of, f"{_caution(summary)}, with a dot for each {level}", ink)
    return figure


def well_shares(summary: pd.DataFrame) -> pd.DataFrame:
    """Give each class's share at each plate, row and column, if the groups are wells."""
    is_whole = text_column(summary, "compartment") == ""
    rows = summary[(summary["level"] == "group") & is_whole & (summary["class"] != NO_CLASS)]
    rows = rows[rows.groupby("class")["share"].transform("count") > 0]  # no background has one
    if not are_wells(rows["group"]):
        return pd.DataFrame(columns=["class", "share", "plate", "row", "column", "frame"])
    places = filter(None, map(well_of_group, rows["group"]))
    wells = pd.DataFrame([(plate, *well) for plate, well in places], rows.index)
    wells = rows[["class", "share"]].join(wells.set_axis(["plate", "row", "column"], axis=1))
    wells["frame"] = describe_strata(rows)
    if not wells.duplicated(["class", "frame", "row", "column"]).any():
        wells["plate"] = ""  # the folders are those of conditions
    return wells


def plot_plate(
    wells: pd.DataFrame, colours: Colours, figure: Figure | None = None, *, ink: str = INK
) -> Figure:
    """Draw a heat map of `well_shares`."""
    plates = wells["plate"].where(wells["plate"] == "", ", " + wells["plate"])
    wells = wells.assign(panel=wells["class"] + plates + wells["frame"])
    last = wells[["row", "column"]].to_numpy(int).max(axis=0, initial=0)
    height, width = next(shape for shape in _PLATES if (last <= shape).all())
    figure, panels = _panels(figure, list(wells["panel"].unique()), 2.4, ink)
    for title, axes in panels:
        panel_wells = wells[wells["panel"] == title]
        name = panel_wells["class"].iloc[0]
        shares = np.full((height, width), np.nan)
        shares[panel_wells["row"] - 1, panel_wells["column"] - 1] = panel_wells["share"]
        colour = np.array(to_rgb(colours.get(name, GREY)))
        shades = LinearSegmentedColormap.from_list("", np.array([np.ones(3), colour, colour / 2]))
        most = max(wells["share"][wells["class"] == name].max(), 0.01)
        edges = np.arange(width + 1) + 0.5, np.arange(height + 1) + 0.5
        mesh = axes.pcolormesh(
            *edges, shares, cmap=shades, vmin=0, vmax=most, edgecolors=GREY, linewidth=0.2
        )
        step = math.ceil(width / 12)
        axes.set_yticks(range(1, height + 1, step), map(row_letters, range(1, height + 1, step)))
        axes.set(xticks=range(1, width + 1, step), ylim=(height + 0.5, 0.5), aspect="equal")
        axes.spines[:].set_visible(False)
        bar = figure.colorbar(mesh, ax=axes, format=PercentFormatter(1, decimals=0), shrink=0.8)
        bar.ax.tick_params(colors=ink, labelsize=8)
    return figure


def _panels(
    figure: Figure | None, titles: Sequence[str], height: float, ink: str
) -> tuple[Figure, Iterator[tuple[str, Any]]]:
    """Make axes on a new figure, or on a cleared `figure`, such as that of a dock's canvas."""
    titles = titles[:_MOST_PANELS]
    across = max(min(len(titles), _PANELS_ACROSS), 1)
    down = max(math.ceil(len(titles) / across), 1)
    figure = figure or Figure((max(3.4 * across, 4.5), height * down))
    figure.clear()
    figure.set_layout_engine("constrained")
    panels = [figure.add_subplot(down, across, number + 1) for number in range(len(titles))]
    for title, axes in zip(titles, panels, strict=True):
        axes.set_title(shortened(title, 40), color=ink, fontsize=10, parse_math=False)
        axes.set_facecolor("none")
        axes.tick_params(colors=ink, left=False, labelsize=9)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.spines["bottom"].set_color(ink)
    return figure, zip(titles, panels, strict=True)


def _dots(axes: Any, names: pd.Series, values: pd.Series, order: list[str], colour: Any) -> None:
    """Draw a row of dots for each name."""
    for place, name in enumerate(order):
        if (dot_values := values[names == name]).size:
            jitter = np.linspace(-0.15, 0.15, len(dot_values)) * (len(dot_values) > 1)
            axes.scatter(
                dot_values, place + jitter, 26, colour, rasterized=len(dot_values) > 500, zorder=3
            )
    axes.set_yticks(range(len(order)), list(map(shortened, order)), parse_math=False)
    axes.set_ylim(len(order) - 0.4, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _bars(axes: Any, values: pd.Series, order: list[str], ink: str) -> None:
    places = np.arange(len(order))
    axes.vlines(values.reindex(order), places - 0.25, places + 0.25, ink, linewidth=2)


# In points, of 9-point type. The width is generous, because the reader's font is not known.
_LETTER_WIDTH, _LINE_HEIGHT, _DOT_RADIUS = 5.8, 11, 4


def plot_ranking(ranking: pd.DataFrame, ours: Collection[str]) -> Figure:
    """Plot each descriptor's wins against its time, with `ours` in colour."""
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
    """Place the middle of each text, as near to its dot as it can be without covering anything."""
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
