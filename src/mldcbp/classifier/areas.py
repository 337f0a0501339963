"""How much of each plane each class covers."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.core.image import PlaneIndex, as_array, is_lazy
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.regions import plane_name
from mldcbp.core.tiles import cut

#: The pixels of each value, plane by plane.
Tally = defaultdict[PlaneIndex, Counter[int]]


def class_areas(
    labels: Any,
    names: Mapping[int, str],
    pixel_area: float | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """A row for each plane and named value of a numpy or dask map: plane, class, pixels, share.

    The share is of the plane's classified pixels. `pixel_area`, in µm², adds `area_um2`.
    """
    labels, tally = as_array(labels), Tally(Counter)
    boxes = [tile.box for tile in cut(labels.shape[-2:], 0)]
    places = [(index, box) for index in np.ndindex(*labels.shape[:-2]) for box in boxes]
    jobs = ((labels[*index, *box],) for index, box in places)
    results = run_jobs(count_values, jobs, len(places), progress, remote=is_lazy(labels))
    for counts, (index, _) in zip(results, places, strict=True):
        tally[index].update(counts)
    return area_table(tally, names, pixel_area)


def count_values(labels: np.ndarray) -> dict[int, int]:
    counts = pd.Series(labels.ravel()).value_counts(sort=False)  # no sort, and any size of value
    return dict(zip(counts.index.tolist(), counts.tolist(), strict=True))


def area_table(tally: Tally, names: Mapping[int, str], pixel_area: float | None) -> pd.DataFrame:
    rows = [
        (plane_name(index), name, counts[value], counts[value] / max(classified, 1))
        for index, counts in tally.items()
        for classified in [sum(counts[value] for value in names)]
        for value, name in names.items()
    ]
    table = pd.DataFrame(rows, columns=["plane", "class", "pixels", "share"])
    return table if pixel_area is None else table.assign(area_um2=table["pixels"] * pixel_area)
