"""The columns of result tables, and the one way in which their rows are joined and typed.

A table lists objects, whole images, or the areas of maps. docs/scripting.md explains the columns.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.core.image import PlaneIndex
from mldcbp.core.messages import Refusal

#: The rows of one image, as an array for each column: a DataFrame for each would take longer than
#: classifying a small image. Every row has a note; a column that is left out is empty.
Columns = dict[str, Any]

#: What tells one row from all others. Whole images have no label, and most have no plane.
KEY = ["file", "plane", "label"]
#: A point of a map has these in the place of a label.
POINT = ["centroid_row", "centroid_column"]
OBJECT_COLUMNS = [
    *("plane", "label", "centroid_row", "centroid_column", "area", "area_um2"),
    *("volume", "volume_um3", "touches_border"),
]
#: The areas from which densities are made: an object's image, its compartment, and all of those.
AREA_COLUMNS = ["image_mm2", "compartment_mm2", "compartments_mm2"]
#: The note of the one row that an image without objects gets.
NO_REGIONS = "no regions"
#: How `origin` begins for objects that were found. Others are "file", "layer", "drawn" or "map".
FOUND = "found: "

#: Joins the names of regions in the `compartment` of an object that lies in several.
OVERLAP = " ∩ "

_TEXTS = {
    *("file", "group", "condition", "origin", "annotated", "region_name", "note"),
    *("compartment", "compartments_mm2"),
}
_FLAGS = {"touches_border", "edited", "unfamiliar"}
_INTEGERS = {"plane", "label", "area", "frame", "track", "region", "pixels"}
_CLASSES = {"class", "predicted"}


def note_row(note: str) -> Columns:
    """Make the only row of an image that has no results."""
    return {"note": np.array([note], object)}


def named(rows: Columns, file: str, group: str, condition: str = "") -> Columns:
    words = {"file": file, "group": group, "condition": condition}
    return rows | {name: np.full(len(rows["note"]), text, object) for name, text in words.items()}


def join(parts: Sequence[Columns], columns: Iterable[str]) -> pd.DataFrame:
    """Make one table of the rows of some images. Whole numbers stay exact, even among gaps."""
    sizes = [len(part["note"]) for part in parts]
    table = {}
    for name in columns:
        is_given = np.repeat(np.array([name in part for part in parts], bool), sizes)
        values = _concatenate([part[name] for part in parts if name in part])
        table[name] = _with_gaps(name, values, is_given)
    return pd.DataFrame(table, copy=False)


def without_empty_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Leave out the columns in which no row has anything."""
    return table.loc[:, (table.notna() & (table.astype(object) != "")).any()]


def columns_of(table: pd.DataFrame) -> Columns:
    """Turn the rows of one image back into columns, as they were before `join`."""
    return {
        name: cells.to_numpy(getattr(cells.dtype, "numpy_dtype", None))
        for name, cells in table.items()
        if name not in _INTEGERS or cells.notna().all()
    }


def typed(table: pd.DataFrame, classes: Iterable[Any]) -> pd.DataFrame:
    """Give a table that was read from a file the types that `join` gave it."""
    by_name = {str(name): name for name in classes}
    columns = {}
    for name in table:
        text = text_column(table, name)
        is_given = text != ""
        if name in _TEXTS:
            values = text[is_given]
        elif name in _FLAGS:
            values = text[is_given] == "True"
        elif name in _CLASSES:
            values = np.array([by_name.get(cell, cell) for cell in text[is_given]], object)
        elif name in _INTEGERS:
            values = pd.Series(list(map(parse_plane, text[is_given]))).to_numpy()
        else:
            values = text[is_given].astype(float)
        columns[name] = _with_gaps(name, values, is_given)
    return pd.DataFrame(columns)


def parse_plane(cell: Any) -> int | PlaneIndex | None:
    """Read a table's plane as `predict_regions` gives it: a number, or a tuple beyond 3D."""
    text = str(cell)
    if pd.isna(cell) or not text:
        return None
    if match := re.fullmatch(r"(\d+)([.,]00?)?", text):
        return int(match[1])
    if re.fullmatch(r"\(\d+(, ?\d+)+\)", text):
        return tuple(map(int, re.findall(r"\d+", text)))
    raise Refusal(
        f"The table has the plane {text!r}. Give a number from 0, or several as in (0, 2)."
    )


def point_of(row: Any) -> tuple[int, int]:
    """Read the pixel that a row's centroid lies in."""
    down, across = (round(row[name]) for name in POINT)
    return down, across


def text_column(table: pd.DataFrame, column: str) -> np.ndarray:
    """Read a column as text, which is empty where the column or a value is missing."""
    if column not in table:
        return np.full(len(table), "", object)
    return np.where(table[column].isna(), "", table[column].astype(str).to_numpy(object))


def compartments_of(table: pd.DataFrame) -> list[str]:
    """List the compartments that a table's rows lie in."""
    names = filter(None, pd.unique(text_column(table, "compartment")))
    return list(dict.fromkeys(member for name in names for member in name.split(OVERLAP)))


def lie_in(compartments: np.ndarray, name: str) -> np.ndarray:
    """Mark the cells of a column `compartment` that lie in one of them, or for "" mark all."""
    numbers, distinct = pd.factorize(compartments)
    return np.array([not name or name in one.split(OVERLAP) for one in distinct], bool)[numbers]


def by_compartment(table: pd.DataFrame) -> pd.DataFrame:
    """Repeat each row for the whole image, whose compartment is "", and for each that it is in."""
    inside = table[table["compartment"] != ""]
    members = {name: name.split(OVERLAP) for name in inside["compartment"].unique()}
    inside = inside.assign(compartment=inside["compartment"].map(members)).explode("compartment")
    return pd.concat([table.assign(compartment=""), inside]).astype({"compartment": str})


def final_classes(table: pd.DataFrame) -> np.ndarray:
    """Give the class that counts for each row: the user's if there is one, and else the model's."""
    for column in ("class", "predicted"):
        if column in table:
            given = text_column(table, "annotated")
            return np.where(given != "", given, text_column(table, column))
    raise Refusal('The table has no column "class" or "predicted". Give a table of results.')


def _concatenate(arrays: list[np.ndarray]) -> np.ndarray:
    if {array.dtype.kind for array in arrays} == {"i", "u"}:  # numpy would make floats of these
        arrays = [array.astype(np.uint64) for array in arrays]
    return np.concatenate(arrays) if arrays else np.empty(0)


def _with_gaps(name: str, values: np.ndarray, is_given: np.ndarray) -> Any:
    """Make a whole column, from the values of some rows."""

    def filled(blank: Any, dtype: Any) -> np.ndarray:
        column = np.full(len(is_given), blank, dtype)
        column[is_given] = values
        return column

    if name in _TEXTS:
        return pd.Series(filled("", object), dtype=str)
    if name in _FLAGS:
        return filled(False, bool)
    if name in _CLASSES or (len(values) and values.dtype == object):
        return pd.Series(filled(None, object), dtype=object)
    if name in _INTEGERS or values.dtype.kind in "iu":
        is_huge = values.dtype.kind == "u" and values.max(initial=0) >= 2**63
        column = filled(0, np.uint64 if is_huge else np.int64)
        return column if is_given.all() else pd.arrays.IntegerArray(column, ~is_given)
    return filled(np.nan, float)
