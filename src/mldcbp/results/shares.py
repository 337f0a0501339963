"""The count, share and area of each class: per image, group and condition, and in all."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.pixels.class_map import without_overlaps
from mldcbp.core.columns import FOUND, KEY, NO_REGIONS, by_compartment, final_classes, text_column
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import is_ignored
from mldcbp.results.table import Part, ResultKind, Results

#: The class in a summary of what the model could not classify. It has no share.
NO_CLASS = "(no class)"
#: Rows that differ in one of these columns are never added up.
STRATA = ["frame", "within", "compartment"]
#: Why a summary may have no densities.
NO_DENSITY = "There are no cells per mm², because the size of the pixels is not known."
#: Of an image, or a group, of which most objects are unfamiliar.
UNLIKE_EXAMPLES = "unlike the examples"
#: Of counts of objects that a finder gave, and that nobody has recounted.
UNCHECKED = "unchecked"
UNCHECKED_COUNTS = (
    "These counts are unchecked. A finder misses some cells and splits others, so they can be far "
    "off. Correct them in napari, under Check > Recount, before you publish them."
)
_MOST_NAMED = 5
_IMAGE = ["condition", "group", "file", *STRATA]
_SIZES = ["area", "area_um2", "volume", "volume_um3"]
_UNKNOWN = [f"unknown_{name}" for name in _SIZES]
#: `weight` is what a row adds to its class's share.
_AMOUNTS = ["weight", "count", "unfamiliar", "found", *_SIZES, *_UNKNOWN]
_NO_FRAME = -1


class Summary:
    """Adds up result tables one by one, keeping only a few numbers for each image.

    Parameters
    ----------
    classes : iterable
        Those that get a row even where there are none of them, in the order of the rows.
    without_border : bool
        Leave out the objects that touch the edge of their image.
    """

    def __init__(self, classes: Iterable[Any] = (), *, without_border: bool = False) -> None:
        self.without_border = without_border
        self._classes = list(dict.fromkeys(map(str, classes)))
        self._sums: list[pd.DataFrame] = []
        self._areas: list[pd.DataFrame] = []
        self._kind: ResultKind = "objects"

    def add(self, results: Results) -> None:
        """Add all the results of some images."""
        self._kind = results.kind
        rows = _amounts(results, self.without_border)
        self._areas.append(_areas(rows, results.areas))
        rows = by_compartment(rows[[*_IMAGE, "class", *_AMOUNTS]])
        self._sums.append(rows.groupby([*_IMAGE, "class"], sort=False, as_index=False).sum())

    def table(self) -> pd.DataFrame:
        """Give the summary that `summarise` describes."""
        sums = pd.concat(self._sums).groupby([*_IMAGE, "class"], sort=False, as_index=False).sum()
        present = set(sums["class"][sums["count"] > 0])
        names = [*self._classes, *sorted(present - {*self._classes, ""}), *present & {""}]
        images = pd.concat(self._areas).drop_duplicates(_IMAGE).assign(images=1)
        if images.empty:
            images = pd.DataFrame(
                [("", "", "", _NO_FRAME, "", "", np.nan, 0)], columns=images.columns
            )
        rows = images.merge(pd.DataFrame({"class": pd.Series(names, dtype=str)}), how="cross")
        rows = rows.merge(sums, how="left")
        rows[_AMOUNTS] = rows[_AMOUNTS].fillna(0)
        if (rows["group"] != "").any():  # an image without a group is a replicate of its own
            rows["group"] = rows["group"].mask(rows["group"] == "", rows["file"])

        levels = {
            "image": _IMAGE,
            "group": ["condition", "group", *STRATA],
            "condition": ["condition", *STRATA],
            "all": STRATA,
        }
        if self._kind == "images" or not images["images"].any():
            del levels["image"]
        for name in ("group", "condition"):
            if (images[name] == "").all():
                del levels[name]
        parts = [_totals(rows, keys).assign(level=level) for level, keys in levels.items()]
        table = pd.concat(parts, ignore_index=True)
        table = table.reindex(columns=list(dict.fromkeys([*_IMAGE, *table])))
        texts = ["condition", "group", "file"]
        table[texts] = table[texts].astype(object).fillna("").astype(str)

        by_class = rows.groupby("class")[["weight", "area", "volume"]].sum()
        has_no_share = (by_class["weight"] == 0) & (by_class["area"] + by_class["volume"] > 0)
        has_no_share |= np.array([not name or is_ignored(name) for name in by_class.index], bool)
        table.loc[table["class"].map(has_no_share).astype(bool), "share"] = np.nan
        table["class"] = table["class"].replace("", NO_CLASS)
        table["frame"] = table["frame"].astype("Int64").mask(table["frame"] == _NO_FRAME)
        strata = [name for name in STRATA[:2] if images[name].nunique() > 1]
        counts = [] if self._kind == "maps" else ["count"]
        sizes = [name for name in _SIZES if rows[name].any()]
        added = ["condition"] if "condition" in levels else []
        if self._kind == "objects":
            added += ["compartment", "mm2", "per_mm2"]
        added += [] if self._kind == "maps" else ["unfamiliar", "note"]
        types = {"count": int, "unfamiliar": int, "area": "Int64", "volume": "Int64"}
        table = table.round(dict.fromkeys(types, 0)).astype(types)
        return table[
            ["level", "group", "file", *strata, "images", "class", *counts, "share", *sizes, *added]
        ]


def summarise(
    table: pd.DataFrame | Results, classes: Iterable[Any] = (), *, without_border: bool = False
) -> pd.DataFrame:
    """Count the classes of a result table, per image, per group and in all.

    An object counts under the class that the user gave it, and else under the predicted one.

    Parameters
    ----------
    table : DataFrame
        Predictions for objects or whole images, or the areas of a map.
    classes : iterable, optional
        Those that get a row even where there are none of them, in the order of the rows.
    without_border : bool
        Leave out the objects that touch the edge of their image.

    Returns
    -------
    DataFrame
        A row for each class at each `level`: "image" (unless whole images were classified), "group"
        and "condition" (if there are any) and "all". `share` is of the classified objects, or for a
        map of its area or volume.
        `area`, `area_um2`, `volume` and `volume_um3` are totals, given where they
        are known. A track counts once, at its mean size. Time points without tracks have rows of
        their own, told apart by `frame`. So have maps that were confined to regions, if others were
        not; they are told apart by `within`. Objects are counted in each `compartment`, and where
        that is empty in the whole image. `per_mm2` is their count over that area. `unfamiliar`
        counts those that are unlike any example, and `note` says where that is most of them. It
        also marks the counts of a finder as "unchecked". A class whose name ends in a star has no
        share, and is in no other's.

    Examples
    --------
    >>> table = pd.DataFrame({"label": [1, 2, 3, 4], "predicted": list("abbb")})
    >>> summarise(table).query("level == 'all'")["share"].tolist()
    [0.25, 0.75]
    """
    results = Results.from_table(table)
    judged = results.check.classes if results.check else []
    summary = Summary([*classes, *judged], without_border=without_border)
    summary.add(results)
    return with_check(summary.table(), results, ["condition", "all"])


def with_check(summary: pd.DataFrame, results: Results, levels: list[str]) -> pd.DataFrame:
    """Put checked numbers with their limits in the place of the raw ones, at some levels."""
    if (check := results.check) is None:
        return summary
    keys = pd.DataFrame(
        {name: text_column(summary, name) for name in ("level", *Part._fields)}, summary.index
    )
    is_whole = (text_column(summary, "frame") == "") & (text_column(summary, "within") == "")
    is_named = (keys["level"] != "condition") | (keys["condition"] != "")
    wanted = keys[keys["level"].isin(levels) & is_whole & is_named]
    estimates = []
    for (_, *part), rows in wanted.groupby(list(keys)):
        raw = summary.loc[rows.index].set_index("class").get("count")
        if (estimate := check.estimate(results.rows, Part(*part), raw)) is not None:
            estimates.append(estimate.reindex(summary["class"][rows.index]).set_axis(rows.index))
    if not estimates:
        return summary
    checked = pd.concat(estimates).dropna(how="all")
    if "per_mm2" in summary:
        densities = checked.filter(like="count").div(
            summary["mm2"].where(summary["mm2"] > 0), axis=0
        )
        checked = checked.join(densities.rename(columns=lambda n: n.replace("count", "per_mm2")))
    summary = summary.assign(checked=summary.index.isin(checked.index))
    for name in [name for name in summary if f"{name}_low" in checked]:
        summary[f"raw_{name}"] = summary[name]
        summary[name] = checked[name].combine_first(summary[name].astype(float))
        summary[[f"{name}_low", f"{name}_high"]] = checked[[f"{name}_low", f"{name}_high"]]
    if check.finds_missed_cells:
        notes = summary["note"][checked.index]
        summary.loc[checked.index, "note"] = notes.str.removeprefix(UNCHECKED).str.lstrip("; ")
    return summary


def is_unchecked(summary: pd.DataFrame) -> bool:
    """Say whether the totals of a summary are a finder's, and have not been recounted."""
    notes = text_column(summary[summary["level"] == "all"], "note")
    return bool(len(notes)) and all(note.startswith(UNCHECKED) for note in notes)


def describe_value(row: Any, column: str) -> str:
    """Write one number of a summary's row, with its interval if it has been checked."""
    values = [row.get(column + end, np.nan) for end in ("", "_low", "_high")]
    if pd.isna(values[0]):
        return ""
    if column == "share":
        texts = [f"{value:.1%}" for value in values]
    else:
        is_whole = column.endswith("count") or values[0] >= 100
        texts = [
            f"{value:,.0f}" if is_whole or value >= 100 else f"{value:.3g}" for value in values
        ]
    return texts[0] if pd.isna(values[1]) else "{} ({} to {})".format(*texts)


def unlike_images(table: pd.DataFrame) -> list[str]:
    """Name the images of which most objects are unfamiliar, each with its count of those."""
    has_class = text_column(table, "predicted") != ""
    by_image = pd.Series(_are_unfamiliar(table)[has_class]).groupby(
        text_column(table, "file")[has_class], sort=False
    )
    return [
        f"{file} ({marked:,} of {total:,})" if total > 1 else str(file)
        for file, marked, total in by_image.agg(["sum", "size"]).itertuples()
        if marked > total / 2
    ]


def describe_unlike(images: Sequence[str]) -> str:
    """Write a warning about `unlike_images`, if there are any."""
    if not images:
        return ""
    more = f" and {len(images) - _MOST_NAMED:,} more" if images[_MOST_NAMED:] else ""
    return (
        f"Unlike the examples, so their classes may be wrong: {', '.join(images[:_MOST_NAMED])}"
        f"{more}. Check their exposure and stain, or give examples in them."
    )


def describe_strata(summary: pd.DataFrame) -> np.ndarray:
    """Give the words to add to the name of each row's image or group, such as ", frame 3"."""
    parts = (text_column(summary, name) for name in STRATA)
    words = zip((", frame ", ", ", ", in "), parts, strict=True)
    return np.sum([np.where(part != "", lead + part, "") for lead, part in words], axis=0)


def name_strata(summary: pd.DataFrame) -> list[str]:
    """Name each row's part of its image or group by itself, as in "frame 3, stroma"."""
    frames, *others = (text_column(summary, name) for name in STRATA)
    parts = zip(np.where(frames != "", "frame " + frames, ""), *others, strict=True)
    return [", ".join(filter(None, words)) for words in parts]


def lacks_density(summary: pd.DataFrame) -> bool:
    """Say whether objects are counted in compartments of which no area is known."""
    return bool(any(text_column(summary, "compartment")) and summary["mm2"].isna().any())


def counted_rows(table: pd.DataFrame, *, without_border: bool) -> np.ndarray:
    """Mark the rows that count as an object. Of a track, only the first does."""
    is_counted = ~(without_border & (text_column(table, "touches_border") == "True"))
    tracks = track_numbers(table)
    is_counted[is_counted] = ~pd.Series(tracks[is_counted]).duplicated()
    return np.asarray(is_counted)


def track_numbers(table: pd.DataFrame) -> np.ndarray:
    """Give each row a number, which only the rows of one track share."""
    numbers = np.arange(len(table))
    is_tracked = text_column(table, "track") != ""
    if is_tracked.any():
        tracked = table[is_tracked]
        if tracked.filter(KEY).duplicated().any():
            raise Refusal(
                "The table has the tracks of several images, and does not say which is which. "
                'Give each image\'s rows its name in a column "file".'
            )
        by_track = tracked.groupby(list(tracked.filter(["file", "track"])), sort=False)
        numbers[is_tracked] = -1 - by_track.ngroup()
    return numbers


def _each_distinct(test: Callable[[str], bool], texts: np.ndarray) -> np.ndarray:
    """Apply a test to many texts, of which few differ."""
    numbers, distinct = pd.factorize(texts)
    return np.array(list(map(test, distinct)), bool)[numbers]


def _are_unfamiliar(table: pd.DataFrame) -> np.ndarray:
    return np.asarray(text_column(table, "unfamiliar") == "True")


def _amounts(results: Results, without_border: bool) -> pd.DataFrame:
    """Work out what each row adds to its image and class. An image that failed is left out."""
    is_map = results.kind == "maps"
    table = results.rows.assign(image=results.images)
    table = without_overlaps(table) if is_map else table
    names = final_classes(table)
    has_results = names != ""
    if "label" in table:
        has_results = text_column(table, "label") != ""
    is_counted = has_results & counted_rows(table, without_border=without_border)
    sizes = table.assign(area=table["pixels"]) if is_map else table
    sizes = sizes.reindex(columns=[*_SIZES, "frame", "share"])
    sizes = sizes.apply(pd.to_numeric, errors="coerce").astype(float).reset_index(drop=True)
    tracks = track_numbers(table)
    frames = sizes.pop("frame").where(tracks >= 0)
    # The background of a map has an area, but no share.
    has_share = (names != "") & ~_each_distinct(is_ignored, names)
    weights = sizes["area"] * sizes.pop("share").notna() if is_map else has_share
    if is_map:  # the planes of a stack add up to a volume, and to no area
        sizes.loc[sizes["volume"].notna(), ["area", "area_um2"]] = np.nan
    if (tracks < 0).any():
        is_cut = without_border & (text_column(table, "touches_border") == "True")
        sizes = sizes.mask(pd.Series(is_cut), axis=0).groupby(tracks).transform("mean")
    amounts = sizes[_SIZES].join(sizes[_SIZES].isna().add_prefix("unknown_"))
    amounts = amounts.assign(
        weight=weights,
        count=1,
        unfamiliar=_are_unfamiliar(table) & has_share,
        found=_each_distinct(lambda text: text.startswith(FOUND), text_column(table, "origin")),
    )
    amounts = amounts[_AMOUNTS].astype(float).fillna(0)
    rows = amounts.mul(is_counted, axis=0).assign(
        condition=text_column(table, "condition"),
        group=text_column(table, "group"),
        compartment=text_column(table, "compartment"),
        image=table["image"].to_numpy(),
        file=text_column(table, "file"),
        frame=frames.fillna(_NO_FRAME).astype(int),
        within=np.where(text_column(table, "region") != "", "regions", "whole images"),
        **{"class": names},
    )
    rows = rows.astype(
        dict.fromkeys(["condition", "group", "file", "within", "compartment", "class"], str)
    )
    return rows[has_results | (text_column(table, "note") == NO_REGIONS)]


def _areas(rows: pd.DataFrame, areas: pd.DataFrame) -> pd.DataFrame:
    """List the area of each whole image, followed by that of each of its compartments."""
    key = [name for name in _IMAGE if name != "compartment"]
    images = rows.drop_duplicates(key)[[*key, "image"]]
    # An overlap is part of each region that it lies in.
    parts = by_compartment(areas.assign(is_whole=areas["compartment"] == ""))
    parts = parts[parts["is_whole"] == (parts["compartment"] == "")]
    sums = parts.groupby(["image", "compartment"], sort=False)["mm2"].sum(min_count=1)
    return images.merge(sums.reset_index(), on="image")[[*_IMAGE, "mm2"]]


def _totals(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Add up the images that agree in `keys`. A size that one of them lacks is not known."""
    rows = rows.assign(lacks_area=rows["mm2"].isna())
    added = ["images", "mm2", "lacks_area", *_AMOUNTS]
    totals = rows.groupby([*keys, "class"], sort=False, as_index=False)[added].sum()
    of_all_classes = totals.groupby(keys, sort=False)[_AMOUNTS].transform("sum")
    is_unlike = of_all_classes["unfamiliar"] > of_all_classes["weight"] / 2
    notes = ["", UNLIKE_EXAMPLES, UNCHECKED, f"{UNCHECKED}; {UNLIKE_EXAMPLES}"]
    totals["note"] = np.take(notes, is_unlike + 2 * (of_all_classes["found"] > 0))
    totals["share"] = totals["weight"] / of_all_classes["weight"]
    totals[_SIZES] = totals[_SIZES].mask(of_all_classes[_UNKNOWN].to_numpy() > 0)
    totals["mm2"] = totals["mm2"].mask(totals["lacks_area"] > 0)
    totals["per_mm2"] = totals["count"] / totals["mm2"].where(totals["mm2"] > 0)
    return totals
