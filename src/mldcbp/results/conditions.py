"""Whether conditions differ, judged by their replicates and not by their cells."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from mldcbp.core.columns import text_column
from mldcbp.core.messages import Refusal
from mldcbp.core.wells import well_of_group
from mldcbp.results.checks import SpotCheck
from mldcbp.results.shares import (
    NO_CLASS,
    NO_DENSITY,
    STRATA,
    describe_strata,
    summarise,
    with_check,
)
from mldcbp.results.table import Results

ONE_REPLICATE = (
    "There is no interval, because {} has only one replicate. Cells of one well or animal are not "
    "independent, so give each condition at least two groups."
)
NO_CONTROL = "{} is not compared, because its plates have no wells of {}."
NO_VARIATION = "There is no interval, because the replicates do not vary."
_ALPHA = 0.05
_MOST_DESCRIBED = 24
_INTERVAL = ["difference", "low", "high"]


def compare_conditions(
    table: pd.DataFrame | Results,
    reference: Any,
    *,
    of: str = "share",
    classes: Iterable[Any] = (),
    without_border: bool = False,
    spot_check: SpotCheck | None = None,
) -> pd.DataFrame:
    """Give each class's difference from a reference condition, with a 95% interval.

    Each `group` is a replicate, and counts the same however many cells it has. Wells, such as
    "plate 2/B03", are compared only with those of their own plate. The interval is Welch's. It and
    `p_adjusted` allow for the number of conditions that are compared, by Bonferroni's rule.

    Parameters
    ----------
    table : DataFrame
        Results with the columns `condition` and `group`, or their summary.
    reference : str
        The condition that the others are compared with, such as the control.
    of : "share" or "per_mm2"
    classes, without_border
        As for `summarise`.
    spot_check : SpotCheck, optional
        One of this table. It adds `corrected`, `corrected_low` and `corrected_high`: the
        differences without the bias of the classifier's errors.

    Returns
    -------
    DataFrame
        A row for each other condition and class, and for each compartment and frame if there are
        any. It has the `difference` from `low` to `high`, the `mean` and `reference_mean`, the
        numbers of replicates, `p`, `p_adjusted`, and a `note` where there is no interval.

    Examples
    --------
    >>> wells = {"A1": "aaab", "A2": "aabb", "B1": "abbb", "B2": "bbbb"}
    >>> rows = [(well, "drug" if "B" in well else "DMSO", c) for well in wells for c in wells[well]]
    >>> table = pd.DataFrame(rows, columns=["group", "condition", "class"])
    >>> compare_conditions(table, reference="DMSO")["difference"].tolist()
    [-0.5, 0.5]
    """
    rows = table.rows if isinstance(table, Results) else table
    is_summary = "level" in rows
    summary = rows if is_summary else summarise(table, classes, without_border=without_border)
    values = replicates(summary, of)
    reference = find_reference(values["condition"], reference)
    comparison = _compare(values.assign(least_variance=0.0), reference)
    checked = values[:0]
    if isinstance(table, Results) and table.check and table.check.finds_missed_cells:
        checked = _recounted(values, summary, table, of)
    elif spot_check and spot_check.checked and of == "share" and "pixels" not in rows:
        checked = _corrected(values, spot_check.corrections(rows, without_border=without_border))
    if reference in set(checked["condition"]) and checked["condition"].nunique() > 1:
        keys = [name for name in comparison if name in {"condition", "class", *STRATA}]
        corrected = _compare(checked, reference)[[*keys, *_INTERVAL]]
        names = dict(zip(_INTERVAL, ("corrected", "corrected_low", "corrected_high"), strict=True))
        comparison = comparison.merge(corrected.rename(columns=names), how="left")
    if of == "share":  # few replicates give limits that no two shares can differ by
        limits = comparison.filter(["low", "high", "corrected_low", "corrected_high"])
        comparison[limits.columns] = limits.clip(-1, 1)
    return comparison


def replicates(summary: pd.DataFrame, of: str = "share") -> pd.DataFrame:
    """List the `value` of each class in each replicate that has a condition."""
    if of not in {"share", "per_mm2"}:
        raise Refusal(f'Conditions are compared of "share" or "per_mm2", not of {of!r}.')
    if not any(text_column(summary, "condition")):
        raise Refusal(
            "The results have no conditions. Give a plate map, or put each replicate's folder "
            "inside a folder that is named after its condition."
        )
    if of not in summary or (of == "per_mm2" and summary[of].isna().all()):
        raise Refusal(f"{NO_DENSITY} Give the pixel size.")
    level = "group" if (summary["level"] == "group").any() else "condition"
    texts = [name for name in ("condition", "group", *STRATA, "class") if name in summary]
    rows = pd.DataFrame({name: text_column(summary, name) for name in texts})
    rows["value"] = summary[of].to_numpy(float)
    is_used = (summary["level"] == level).to_numpy() & (rows["condition"] != "")
    rows = rows[is_used & (rows["class"] != NO_CLASS)].dropna(subset="value")
    return rows.drop(columns=[name for name in STRATA if name in rows and not any(rows[name])])


def find_reference(conditions: Iterable[str], reference: Any) -> str:
    """Find the condition of that name, in any letter case. There must be another beside it."""
    names = [name for name in dict.fromkeys(conditions) if name]
    alike = [name for name in names if name.casefold() == str(reference).strip().casefold()]
    if reference not in names and len(alike) != 1:
        listed = "; ".join(map(repr, names[:20])) or "none: give a plate map, or a folder for each"
        raise Refusal(f"There is no condition {reference!r}. The conditions are {listed}.")
    if len(names) < 2:
        raise Refusal(f"{names[0]} is the only condition. Give another to compare with it.")
    return str(reference) if reference in names else alike[0]


def choose_reference(conditions: Iterable[str], wanted: str | None) -> str:
    """Choose the wanted one, else one that sounds like a control, else the first of several."""
    names = sorted(set(conditions) - {""})
    if len(names) < 2:
        return ""
    if wanted and wanted in names:
        return wanted
    words = "control", "ctrl", "dmso", "vehicle", "untreated", "mock", "wt"
    usual = (name for word in words for name in names if word in name.casefold().split())
    return next(usual, names[0])


def describe_comparison(comparison: pd.DataFrame) -> list[str]:
    """Describe the first differences in share, and each reason for having no interval."""
    lines = [
        f"{row['class']}{stratum}: {row['condition']} against {row['reference']}, "
        f"{describe_difference(row['difference'], row['low'], row['high'])} points, from "
        f"{row['replicates']:.0f} and {row['reference_replicates']:.0f} replicates."
        for row, stratum in zip(
            comparison[:_MOST_DESCRIBED].to_dict("records"),
            describe_strata(comparison),
            strict=False,
        )
    ]
    intervals = [describe_intervals(comparison)] if comparison["low"].notna().any() else []
    return [*lines, *intervals, *filter(None, comparison["note"].unique()[:3])]


def describe_intervals(comparison: pd.DataFrame) -> str:
    """Say in a sentence what a comparison's intervals are."""
    count = comparison["condition"].nunique()
    widened = f", widened for {count} comparisons" if count > 1 else ""
    return f"The intervals are 95% ones{widened}."


def describe_difference(
    difference: float, low: float = np.nan, high: float = np.nan, *, scale: float = 100
) -> str:
    """Write a difference with its sign and any interval, by default in percentage points."""
    values = scale * np.array([difference, low, high])
    form = "+,.0f" if (abs(values) > 100).any() else "+,.1f"
    middle, start, end = (format(value, form) for value in values)
    interval = "" if np.isnan(low) else f" ({start} to {end})"
    return "" if np.isnan(difference) else middle + interval


def plates_of(values: pd.DataFrame, reference: str) -> pd.Series:
    """Name each replicate's plate, if any plate holds the reference beside another condition."""
    wells = (well_of_group(group) for group in values["group"])
    folders = (well[0].split("/") if well else [] for well in wells)
    own = zip(folders, values["condition"], strict=True)
    plates = pd.Series(
        ["/".join(n for n in names if n != condition) for names, condition in own],
        values.index,
        str,
    )
    is_reference = values["condition"] == reference
    return plates if plates[is_reference].isin(plates[~is_reference]).any() else plates.str[:0]


def _compare(values: pd.DataFrame, reference: str) -> pd.DataFrame:
    """Compare by a linear model with a level for each plate. On one plate, it is Welch's test."""
    keys = ["condition", *(name for name in (*STRATA, "class") if name in values)]
    values = values.assign(plate=plates_of(values, reference))
    moments = values.groupby([*keys, "plate"], sort=False, as_index=False).agg(
        mean=("value", "mean"),
        variance=("value", "var"),
        replicates=("value", "size"),
        least=("least_variance", "mean"),
    )
    moments["squares"] = np.fmax(moments["variance"], moments["least"]).fillna(0) * (
        moments["replicates"] - 1
    )
    is_reference = moments["condition"] == reference
    shared = [*keys[1:], "plate"]
    base = moments[is_reference].drop(columns="condition")
    every = moments[~is_reference].merge(base[keys[1:]].drop_duplicates())
    rows = every[keys].drop_duplicates(ignore_index=True)
    pairs = every.merge(base, on=shared, suffixes=("", "_reference"))
    pairs = pairs.merge(rows.reset_index(names="row"))

    def total(terms: Any) -> np.ndarray:
        """Add up a value or two of each plate, for each row. NaN without a plate."""
        return np.asarray(
            pd.DataFrame(terms).groupby(pairs["row"].to_numpy()).sum().reindex(rows.index), float
        )

    def both(name: str) -> np.ndarray:
        return np.asarray(pairs[[name, f"{name}_reference"]], float)

    counts = both("replicates")
    sizes = counts.sum(axis=1, keepdims=True)
    information = counts.prod(axis=1, keepdims=True) / sizes
    weights = information / total(information)[pairs["row"]]
    means = total(weights * both("mean"))
    difference = means[:, 0] - means[:, 1]
    # Each side's variance is from its own residuals, over the freedom that the fit leaves them.
    misfits = (both("mean") @ [1, -1] - difference[pairs["row"]])[:, None]
    pull = counts * (counts[:, ::-1] / sizes) ** 2
    freedoms = total(counts - counts / sizes - pull * weights / information).round(9)
    with np.errstate(divide="ignore", invalid="ignore"):
        squares = total(both("squares") + pull * misfits**2)
        variances = np.where(freedoms > 0, squares / freedoms, np.nan) * total(weights**2 / counts)
        error = np.sqrt(variances.sum(axis=1))
        error[error < 1e-12 * np.abs(means).max(axis=1).clip(min=1)] = np.nan
        freedom = error**4 / (variances**2 / freedoms).sum(axis=1)
    comparisons = max(rows["condition"].nunique(), 1)
    margin = stdtrit(freedom, 1 - _ALPHA / 2 / comparisons) * error
    p = 2 * stdtr(freedom, -abs(difference) / error)
    used = np.nan_to_num(total(counts)).astype(int)
    lone = np.where(used[:, 0] < 2, rows["condition"], reference)
    notes = np.where(np.isnan(error), NO_VARIATION, "")
    notes = np.where(used.min(axis=1) < 2, list(map(ONE_REPLICATE.format, lone)), notes)
    notes = np.where(
        used[:, 0] == 0, [NO_CONTROL.format(name, reference) for name in rows["condition"]], notes
    )
    intervals = {"difference": difference, "low": difference - margin, "high": difference + margin}
    basis = {
        "mean": means[:, 0],
        "reference_mean": means[:, 1],
        "replicates": used[:, 0],
        "reference_replicates": used[:, 1],
    }
    tests = {"p": p, "p_adjusted": np.minimum(comparisons * p, 1), "note": notes}
    return rows.assign(**intervals, reference=reference, **basis, **tests)


def _recounted(
    values: pd.DataFrame, summary: pd.DataFrame, results: Results, of: str
) -> pd.DataFrame:
    """Correct each replicate by its own squares. One that has none is left out."""
    # Only in the conditions that have enough squares for their own rows to be corrected.
    is_checked = summary.get("checked", False) & (summary["level"] == "condition")
    groups = summary[summary["level"] == "group"]
    groups = groups[groups["condition"].isin(summary["condition"][is_checked])]
    corrected = with_check(groups, results, ["group"])
    if "checked" not in corrected or not corrected["checked"].any():
        return values[:0]
    keys = [name for name in ("condition", *STRATA, "class") if name in values]
    # A few replicates can agree by chance, however noisy their corrections are.
    raw = values.assign(least_variance=values.groupby(keys)["value"].transform("var"))
    return raw.drop(columns="value").merge(replicates(corrected[corrected["checked"]], of))


def _corrected(values: pd.DataFrame, errors: pd.DataFrame) -> pd.DataFrame:
    """Correct each replicate by its own judgements, whose noise then widens the interval."""
    strata = [name for name in STRATA if name in values]
    values = values[(values[strata] == "").all(axis=1)]
    values = values.merge(errors)
    # Four replicates can agree by chance, however noisy their corrections are.
    raw_variance = values.groupby(["condition", "class"])["value"].transform("var")
    least_variance = raw_variance + values["shift_variance"]
    return values.assign(value=values["value"] + values["shift"], least_variance=least_variance)
