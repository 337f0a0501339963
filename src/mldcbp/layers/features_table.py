"""Classes in the features table of a Labels or Shapes layer, beside the user's own columns.

The table only shows the project's classes. What the user changes in its column "class" is passed
on, and nothing else that happens to the table changes an example.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels, Shapes

from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import Outline
from mldcbp.io.images.reading import read_class_names

_BLANK: dict[str, Any] = {"class": "", "predicted": "", "confidence": np.nan, "note": ""}
#: Columns that name a row's label. napari itself reads "index", which may be a mere row number.
_KEYS = "label", "Label", "label_id", "index"
#: In the layer's metadata, so that a copy of the layer does not pass for new annotations.
_RECORD = "mldcbp_table"


@dataclass(frozen=True)
class _Record:
    """The table as it was last seen."""

    classes: dict[int, str] = field(default_factory=dict)
    columns: tuple[str, ...] = ()
    #: The columns that we wrote, by label.
    ours: pd.DataFrame = field(default_factory=pd.DataFrame)


def is_new(layer: Labels | Shapes) -> bool:
    return _RECORD not in layer.metadata


def listed_classes(layer: Labels | Shapes) -> dict[int, str]:
    """List the labels that have something in the column "class"."""
    table = _by_label(layer)
    if "class" not in table:
        return {}
    names = table["class"].dropna()
    names = names[(names.to_numpy() != "") & (names.index != 0)].astype(str).str.strip()
    named = names[names != ""]
    if not named.index.is_unique:  # a row for each frame, say
        named = named[named.groupby(level=0).transform("nunique") == 1]
    return {int(label): name for label, name in named.items()}


def shape_names(layer: Shapes) -> list[list[str]]:
    """List the name and the class of each shape."""
    table = layer.features.reindex(columns=["name", "class"])
    return list(table.astype(object).fillna("").astype(str).to_numpy().tolist())


def with_names(layer: Shapes, outlines: list[Outline]) -> list[Outline]:
    """Give the outlines of a layer's shapes the names that its table has for them."""
    pairs = zip(outlines, shape_names(layer), strict=True)
    return [replace(outline, name=name, class_name=kind) for outline, (name, kind) in pairs]


def value_names(layer: Labels) -> dict[int, str]:
    """Read the class that each value stands for, in a class image that this plugin wrote."""
    table = _by_label(layer)
    if "name" in table:
        return {int(value): str(name) for value, name in table["name"].dropna().items()}
    with suppress(Refusal, OSError):  # another reader may have opened it
        return read_class_names(layer.source.path) if layer.source.path else {}
    return {}


def take_edits(layer: Labels | Shapes) -> dict[int, str | None]:
    """Take the classes that were given or, as None, erased since the table was last seen."""
    table, classes = _by_label(layer), listed_classes(layer)
    seen = layer.metadata.get(_RECORD, _Record())
    edits: dict[int, str | None] = {n: c for n, c in classes.items() if seen.classes.get(n) != c}
    # A blank erases a class only in the table that we wrote, not in one that took its place.
    if tuple(table.columns) == seen.columns and table.index.equals(seen.ours.index):
        edits |= dict.fromkeys(seen.classes.keys() - classes.keys())
    layer.metadata[_RECORD] = _Record(classes, seen.columns, seen.ours)
    return edits


def show(layer: Labels | Shapes, columns: pd.DataFrame) -> None:
    """Write our columns from a table indexed by label. Other labels get blanks."""
    table = _by_label(layer)
    seen = layer.metadata.get(_RECORD, _Record())
    if not table.index.is_unique or (columns.empty and seen.ours.empty):
        return
    still_ours = [
        name for name in seen.ours if name in table and _same(table[name], seen.ours[name])
    ]
    table = table.drop(columns=[name for name in still_ours if name != "class"])
    if isinstance(layer, Labels):
        labels = table.index.union(columns.index) if len(table) else columns.index.sort_values()
        # napari's table selects the label that equals a row's position, so fill small gaps.
        if len(labels) and 0 <= labels.min() <= labels.max() <= 2 * len(labels) + 100:
            labels = pd.RangeIndex(labels.max() + 1)
        keys = dict.fromkeys([_key(table) or "index", "index"], labels)
        table = table.reindex(labels).assign(**keys)
    ours = columns.reindex(index=table.index, columns=list(_BLANK))
    ours = ours.astype(dict.fromkeys(_BLANK, object) | {"confidence": float})
    ours = ours.mask(ours.isna() & (ours.dtypes == "object"), "")
    titles = {
        name: f"mldcbp_{name}" if name in table and name != "class" else name for name in _BLANK
    }
    ours = ours.rename(columns=titles)
    table = table.assign(**ours)
    classes = {int(label): name for label, name in ours["class"][ours["class"] != ""].items()}
    layer.metadata[_RECORD] = _Record(classes, tuple(table.columns), ours)
    layer.features = table.reset_index(drop=True)
    if isinstance(layer, Shapes):
        blanks = {titles[name]: blank for name, blank in _BLANK.items()}
        layer.feature_defaults = layer.feature_defaults.assign(**blanks)


def follow_shapes(layer: Shapes) -> None:
    """Keep track of rows that adding or deleting a shape moves, which are no edits."""
    table = _by_label(layer)
    seen = layer.metadata.get(_RECORD, _Record())
    take_edits(layer)
    ours = table.filter(seen.ours.columns)
    layer.metadata[_RECORD] = _Record(layer.metadata[_RECORD].classes, seen.columns, ours)


def _same(now: pd.Series, then: pd.Series) -> bool:
    now, then = now.align(then, join="inner")
    differs = now.to_numpy(object, na_value=None) != then.to_numpy(object, na_value=None)
    return not differs.any()


def _key(table: pd.DataFrame) -> str | None:
    whole = (
        k for k in _KEYS if k in table and table[k].dtype.kind in "iuf" and table[k].notna().all()
    )
    return next(whole, None)


def _by_label(layer: Labels | Shapes) -> pd.DataFrame:
    table = layer.features
    if isinstance(layer, Shapes):
        return table.set_axis(pd.RangeIndex(1, len(table) + 1))
    if key := _key(table):
        return table.set_axis(pd.Index(table[key].to_numpy().astype(np.int64)))
    return table.reset_index(drop=True)
