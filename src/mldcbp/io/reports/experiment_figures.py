"""The figures of an experiment: conditions, densities and plates, with a panel for each class."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mldcbp.core.schema import text_column
from mldcbp.core.wells import are_wells, row_letters, well_of_group
from mldcbp.evaluation.conditions import describe_intervals
from mldcbp.evaluation.summary import NO_CLASS, describe_strata
from mldcbp.io.reports.figures import GREY, INK, Colours, finest_level, shortened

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
    """A dot for each of `replicates`, and each interval, laid off from the reference's mean."""
    values = values.assign(panel=values["class"] + describe_strata(values))
    comparison = comparison.assign(panel=comparison["class"] + describe_strata(comparison))
    order = list(dict.fromkeys([*comparison["reference"][:1], *values["condition"]]))
    titles = list(values["panel"].unique())
    is_for_file = figure is None
    figure, panels = _panels(figure, titles, 1.4 + 0.35 * len(order), ink)
    if is_for_file:
        corrected = " Coloured: corrected by a spot check." if "corrected" in comparison else ""
        caption = (
            "Dots are replicates, and bars their means. Lines are intervals of the difference."
        )
        figure.supxlabel(f"{caption}\n{describe_intervals(comparison)}{corrected}", fontsize=8)
    for title, axes in panels:
        panel_values = values[values["panel"] == title]
        _dots(
            axes,
            panel_values["condition"],
            panel_values["value"],
            order,
            colours.get(panel_values["class"].iloc[0], GREY),
        )
        _bars(axes, panel_values.groupby("condition")["value"].mean(), order, ink)
        for row in comparison[comparison["panel"] == title].to_dict("records"):
            for prefix, below, colour in (
                ("", 0.33, ink),
                ("corrected_", 0.48, colours.get(row["class"], GREY)),
            ):
                ends = np.array([row.get(prefix + end, np.nan) for end in ("low", "high")])
                height = [order.index(row["condition"]) + below] * 2
                axes.plot(row["reference_mean"] + ends, height, "|-", color=colour, linewidth=1)
        if (base := panel_values["value"][panel_values["condition"] == order[0]]).size:
            axes.axvline(base.mean(), color=ink, linewidth=0.7, linestyle=":")
        axes.set_xlabel("Share" if of == "share" else "Cells per mm²", color=ink)
        if of == "share":
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def plot_compartments(
    summary: pd.DataFrame, colours: Colours, figure: Figure | None = None, *, ink: str = INK
) -> Figure:
    """Each class's density in each compartment, or without areas its share of the cells there."""
    level = finest_level(summary)
    rows = summary[(summary["level"] == level) & (summary["compartment"] != "")]
    of = "per_mm2" if rows["per_mm2"].notna().any() else "share"
    rows = rows[rows["class"] != NO_CLASS].dropna(subset=of)
    order = list(rows["compartment"].unique())
    figure, panels = _panels(figure, list(rows["class"].unique()), 0.9 + 0.35 * len(order), ink)
    for name, axes in panels:
        class_rows = rows[rows["class"] == name]
        # Pooled, or a sliver of tissue with one cell in it would rule the mean.
        pooled = summary[(summary["level"] == "all") & (summary["class"] == name)]
        _dots(axes, class_rows["compartment"], class_rows[of], order, colours.get(name, GREY))
        _bars(axes, pooled.groupby("compartment")[of].mean(), order, ink)
        what = "Share" if of == "share" else "Cells per mm²"
        axes.set_xlabel(f"{what}, with a dot for each {level}", color=ink)
        if of == "share":
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def well_shares(summary: pd.DataFrame) -> pd.DataFrame:
    """The share of each class at each plate, row and column. Empty unless the groups are wells."""
    is_whole = text_column(summary, "compartment") == ""
    rows = summary[(summary["level"] == "group") & is_whole & (summary["class"] != NO_CLASS)]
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
    """A heat map of `well_shares`."""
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
    """A `figure`, such as that of a dock's canvas, is cleared and drawn on."""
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
    """A row of dots for each name."""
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
