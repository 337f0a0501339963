"""The results of a job: its rows, and the areas of their images."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Literal, NamedTuple, Protocol

import numpy as np
import pandas as pd

from mldcbp.classifier.pixels.class_map import Sketch
from mldcbp.core.columns import AREA_COLUMNS, Columns, join, text_column

#: What a row stands for: an object, a whole image, or the area of one class in a map.
ResultKind = Literal["objects", "images", "maps"]
#: The mm² of each compartment by its name, or NaN.
CompartmentAreas = Mapping[str, float]

_IMAGE_KEY = ["condition", "group", "file", "frame"]


class ImageRows(NamedTuple):
    """The results of one image."""

    rows: Columns
    #: By frame. An image without an axis of time is frame 0.
    areas: Mapping[int, CompartmentAreas] = MappingProxyType({})
    #: Only a map has one.
    sketch: Sketch | None = None


class Part(NamedTuple):
    """What one block of a summary's rows counts. An empty name stands for all."""

    condition: str = ""
    group: str = ""
    compartment: str = ""


class Check(Protocol):
    """What a person has said of a random sample of some results, which corrects their summary."""

    @property
    def classes(self) -> list[str]:
        """List the classes that it speaks of."""

    @property
    def finds_missed_cells(self) -> bool:
        """Say whether it also covers what the segmentation got wrong."""

    def estimate(self, rows: pd.DataFrame, part: Part, raw: pd.Series) -> pd.DataFrame | None:
        """Correct a part's `raw` counts by class, or give None if the sample says too little.

        The columns are a summary's, each followed by its limits, as in `share_low`.
        """


@dataclass(frozen=True, eq=False)
class Results:
    """The results of some images. Each frame of a film counts as an image."""

    kind: ResultKind
    rows: pd.DataFrame
    #: For each row, the number of its image.
    images: np.ndarray
    #: The columns image, compartment and mm2. The whole image is the compartment "".
    areas: pd.DataFrame
    #: Of maps, by their files. A table that is read back has none.
    sketches: Mapping[str, Sketch] = field(default_factory=dict)
    check: Check | None = None

    @classmethod
    def of(cls, kind: ResultKind, parts: Sequence[ImageRows], columns: Iterable[str]) -> "Results":
        """Join the results of some images."""
        table = join([part.rows for part in parts], columns)
        owners = np.repeat(np.arange(len(parts)), [len(part.rows["note"]) for part in parts])
        frames = table.reindex(columns=["frame"])["frame"].fillna(0).to_numpy(int)

        def compartments(rows: np.ndarray) -> CompartmentAreas:
            return parts[owners[rows[0]]].areas.get(frames[rows[0]], {})

        sketches = {part.rows["file"][0]: part.sketch for part in parts if part.sketch}
        return replace(cls._with_areas(kind, table, compartments), sketches=sketches)

    @classmethod
    def from_table(cls, table: "pd.DataFrame | Results") -> "Results":
        """Take in what `table` gave, which may since have been saved, filtered or added to."""
        if isinstance(table, Results):
            return table
        kind: ResultKind = "objects" if "label" in table else "images"
        if "pixels" in table and not {"label", "predicted"} & set(table):
            kind = "maps"
        lists = text_column(table, "compartments_mm2")
        names = text_column(table, "compartment")
        own_areas = _numbers(table, "compartment_mm2")
        unknown = dict.fromkeys(filter(None, pd.unique(names)), np.nan)

        def compartments(rows: np.ndarray) -> CompartmentAreas:
            if listed := next(filter(None, lists[rows]), ""):
                areas = json.loads(listed)
                return {name: np.nan if mm2 is None else mm2 for name, mm2 in areas.items()}
            # Without the row that lists them all, one that has no objects left has no known area.
            named = rows[names[rows] != ""]
            present = dict(zip(names[named], own_areas[named], strict=True))
            return present and unknown | present

        return cls._with_areas(kind, table, compartments)

    @classmethod
    def _with_areas(
        cls,
        kind: ResultKind,
        table: pd.DataFrame,
        compartments: Callable[[np.ndarray], CompartmentAreas],
    ) -> "Results":
        """Move the areas out of a table. `compartments` is given the rows of each image."""
        images = np.zeros(len(table), int)
        if kind == "objects" and (keys := list(table.filter(_IMAGE_KEY))):
            images = table.groupby(keys, sort=False, dropna=False).ngroup().to_numpy()
        wholes = _numbers(table, "image_mm2")
        listed = [
            (image, name, mm2)
            for image, rows in pd.Series(images).groupby(images).indices.items()
            for name, mm2 in {"": wholes[rows[0]], **compartments(rows)}.items()
        ]
        types = {"image": int, "compartment": str, "mm2": float}
        areas = pd.DataFrame(listed, columns=list(types)).astype(types)
        return cls(kind, table.drop(columns=table.filter(AREA_COLUMNS)), images, areas)

    def table(self) -> pd.DataFrame:
        """Flatten the results into one table, as users get it. docs/scripting.md describes it."""
        if "compartment" not in self.rows:
            return self.rows.copy()
        mm2 = self.areas.set_index(["image", "compartment"])["mm2"]
        of_images = mm2.reindex(pd.MultiIndex.from_product([self.images, [""]]))
        inside = mm2[mm2.index.get_level_values("compartment") != ""]
        own = inside.reindex(pd.MultiIndex.from_arrays([self.images, self.rows["compartment"]]))
        lists = np.full(len(self.rows), "", object)
        first_rows = np.unique(self.images, return_index=True)[1]
        for image, areas in inside.groupby(level="image"):
            known = {name: None if math.isnan(area) else area for (_, name), area in areas.items()}
            lists[first_rows[image]] = json.dumps(known, ensure_ascii=False)
        added = of_images.to_numpy(), own.to_numpy(), pd.Series(lists, dtype=str)
        end = self.rows.columns.get_loc("compartment") + 1
        middle = pd.DataFrame(dict(zip(AREA_COLUMNS, added, strict=True)))
        return pd.concat([self.rows.iloc[:, :end], middle, self.rows.iloc[:, end:]], axis=1)


def _numbers(table: pd.DataFrame, column: str) -> np.ndarray:
    """Read a column as floats, which are NaN where it or a value is missing."""
    return pd.to_numeric(table.reindex(columns=[column])[column]).to_numpy(float)
