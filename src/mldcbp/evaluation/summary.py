"""The count, share and area of each class: per image, per group and in all."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.class_map import without_overlaps

#: The class in a summary of what the model could not classify. It has no share.
NO_CLASS = "(no class)"
#: The note of the one row that a batch gives an image without objects.
NO_REGIONS = "no regions"
_SIZES = "area", "area_um2", "volume", "volume_um3"
#: What is added up. The first is what counts towards the shares.
_AMOUNTS = "counted", "count", *_SIZES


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
        self._classes = dict.fromkeys(map(str, classes))
        self._images: dict[tuple[str, str], dict[str, np.ndarray]] = {}
        self._are_whole = False

    def add(self, table: pd.DataFrame) -> None:
        """Add predictions for objects or whole images, or the areas of a map."""
        table = without_overlaps(table)
        # A batch gives an image that has no objects, or that failed, one row with only a note.
        is_note = np.zeros(len(table), bool)
        if (column := "label" if "predicted" in table else "class") in table:
            is_note = text_column(table, column) == ""
        has_failed = is_note & (text_column(table, "note") != NO_REGIONS)
        table, is_note = table[~has_failed], is_note[~has_failed]
        images = text_column(table, "group"), text_column(table, "file")
        is_map = "predicted" not in table
        self._are_whole = not is_map and "label" not in table
        names = text_column(table, "class" if is_map else "predicted")
        sizes = table.rename(columns={"pixels": "area"}).reindex(columns=_SIZES)
        sizes = sizes.where(sizes != "").to_numpy(float)  # as a saved table gives an empty column
        if is_map:  # its background has an area, but no share
            counts = sizes[:, 0] * table["share"].notna(), np.full(len(table), np.nan)
        else:
            counts = names != "", np.ones(len(table))
        amounts = np.column_stack([*counts, sizes])
        kept = counted_rows(table, without_border=self.without_border) & ~is_note
        for group, file, name, amount, keep in zip(*images, names, amounts, kept, strict=True):
            own = self._images.setdefault((group, file), {})
            if keep:
                own[name] = own.get(name, 0) + amount

    def clear(self) -> None:
        self._images.clear()

    def table(self) -> pd.DataFrame:
        """See `summarise`."""
        found = {name for own in self._images.values() for name in own}
        names = [*self._classes, *sorted(found - {*self._classes, ""}), *found & {""}]
        amounts = np.zeros((len(self._images), len(names), len(_AMOUNTS)))
        for row, own in zip(amounts, self._images.values(), strict=True):
            for place, name in enumerate(names):
                row[place] = own.get(name, 0)
        unknown = np.isnan(amounts)
        is_known = ((amounts != 0) & ~unknown).any(axis=(0, 1))
        # No pixel size, no area in µm²: not even for a class that is absent.
        amounts = np.where(unknown.any(axis=1, keepdims=True), np.nan, amounts)

        keys = [("image", *key) for key in self._images]
        parts = [] if self._are_whole else list(zip(keys, amounts[:, None], strict=True))
        groups = pd.Series([group for group, _ in self._images], dtype=object)
        if (groups != "").any():
            members = groups.groupby(groups, sort=False).indices
            parts += [(("group", group, ""), amounts[rows]) for group, rows in members.items()]
        parts.append((("all", "", ""), amounts))

        columns = ["level", "group", "file", "images", "class"]
        rows = [(*key, len(part), name or NO_CLASS) for key, part in parts for name in names]
        totals = np.array([part.sum(axis=0) for _, part in parts])
        with np.errstate(invalid="ignore"):
            shares = totals[..., 0] / totals[..., 0].sum(axis=1, keepdims=True)
        has_no_share = (totals[-1, :, 0] == 0) & (totals[-1, :, 1:] > 0).any(axis=1)
        shares[:, has_no_share] = np.nan
        figures = dict(zip(_AMOUNTS, totals.reshape(-1, len(_AMOUNTS)).T, strict=True))
        table = pd.DataFrame(rows, columns=columns)
        if not unknown[..., 1].any():
            table["count"] = figures["count"].astype(int)
        table["share"] = shares.ravel()
        for name, known in zip(_SIZES, is_known[2:], strict=True):
            if known:
                table[name] = figures[name] if "um" in name else pd.array(figures[name], "Int64")
        return table


def summarise(
    table: pd.DataFrame, classes: Iterable[Any] = (), *, without_border: bool = False
) -> pd.DataFrame:
    """Count the predicted classes of a result table, per image, per group and in all.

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
        A row for each class at each `level`: "image" (unless whole images were classified),
        "group" (if there are groups) and "all". The planes of a stack are added up. `share` is of
        the classified objects, or for a map of its area. `area`, `area_um2`, `volume` and
        `volume_um3` are totals, given where they are known.

    Examples
    --------
    >>> table = pd.DataFrame({"label": [1, 2, 3, 4], "predicted": list("abbb")})
    >>> summarise(table).query("level == 'all'")["share"].tolist()
    [0.25, 0.75]
    """
    summary = Summary(classes, without_border=without_border)
    summary.add(table)
    return summary.table()


def counted_rows(table: pd.DataFrame, *, without_border: bool) -> np.ndarray:
    if without_border and "touches_border" in table:
        return ~table["touches_border"].isin([True, "True"]).to_numpy()
    return np.ones(len(table), bool)


def text_column(table: pd.DataFrame, column: str) -> np.ndarray:
    """A column as text, which is empty where the column or a value is missing."""
    if column not in table:
        return np.full(len(table), "", object)
    return np.where(table[column].isna(), "", table[column].astype(str).to_numpy(object))
