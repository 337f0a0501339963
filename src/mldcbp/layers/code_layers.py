"""Code maps as layers, and histograms as tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels

from mldcbp.classifier.embedding import scale_to_total
from mldcbp.classifier.examples import reasons_for_no_codes
from mldcbp.classifier.texture import TextureClassifier, plane_name, region_rows
from mldcbp.core.atomic import PathLike
from mldcbp.core.image import PlaneIndex
from mldcbp.core.parallel import Progress
from mldcbp.descriptors import Descriptor
from mldcbp.features.codes import codes
from mldcbp.io.tables import write_table
from mldcbp.layers import training
from mldcbp.layers.predicting import describe_rows
from mldcbp.layers.preparing import prepare_colours
from mldcbp.layers.results import direct_colours
from mldcbp.layers.sheet import Sheet
from mldcbp.layers.source import Source
from mldcbp.layers.state import State
from mldcbp.layers.steps import Steps, Task

#: The table of histograms is held in memory.
MAX_HISTOGRAMS = 50_000

HIGHLIGHT = "#ff2bd6"


@dataclass(frozen=True, eq=False)
class Histograms:
    #: A row per region: file, plane, label, centroid, area, annotated and note.
    regions: pd.DataFrame
    planes: list[PlaneIndex]
    counts: np.ndarray
    #: What was counted.
    sheet: Sheet
    stamp: object
    descriptor: Descriptor

    def name(self, row: int) -> str:
        what = "image" if self.sheet.layer is None else f"region {self.regions['label'].iat[row]}"
        return what + (f", plane {plane_name(self.planes[row])}" if self.planes[row] else "")

    def rows_of(self, labels: list[int], plane: PlaneIndex) -> list[int]:
        rows = np.flatnonzero(self.regions["label"].isin(labels)).tolist()
        return [row for row in rows if self.planes[row] == plane]

    def save(self, path: PathLike) -> Steps[None]:
        yield Task("Writing", lambda _: write_table(self.table(), path, overwrite=True))

    def table(self) -> pd.DataFrame:
        return pd.concat([self.regions, pd.DataFrame(self.counts)], axis="columns")


def code_maps(state: State, source: Source, descriptor: Descriptor) -> Steps[list[Labels]]:
    source.check_view(state.viewer)
    image = source.image()
    maps = yield Task(
        "Encoding", lambda progress: codes(image, descriptor=descriptor, progress=progress)
    )
    yield from prepare_colours(state, np.uint16)
    if source.layer not in state.viewer.layers:
        return []
    layers = []
    for number, bins in enumerate(descriptor.bins):
        part = f" encoder {number + 1}" if len(descriptor.bins) > 1 else ""
        layer = state.results.show(
            (source, descriptor.name, number),
            source,
            maps[number],
            blank=descriptor.no_code,
            name=f"{source.layer.name} {descriptor.name}{part}",
            colormap=direct_colours(dict(enumerate(code_colours(bins)))),
            features=_code_features(bins, descriptor.no_code),
            opacity=1.0,
        )
        layers.append(layer)
    return layers


def code_colours(bins: int) -> np.ndarray:
    """A colour of its own for every code, from the corners of a cube that leaves out black."""
    side = int(np.ceil(np.cbrt(bins) - 1e-9))
    places = np.array(np.unravel_index(np.arange(bins), (side,) * 3)).T
    return np.column_stack([(places + 1) / side, np.ones(bins)])


def histograms(state: State, sheet: Sheet, descriptor: Descriptor) -> Steps[Histograms]:
    sheet.source.check_view(state.viewer)
    snapshot = sheet.snapshot(state.cache)
    intake = TextureClassifier("paper", descriptor=descriptor).intake_for(snapshot.image)

    def work(progress: Progress | None) -> tuple[dict[PlaneIndex, pd.DataFrame], np.ndarray]:
        found = {
            index: snapshot.regions(index, progress).table
            for index in snapshot.image.plane_indices()
        }
        if (total := sum(map(len, found.values()))) > MAX_HISTOGRAMS:
            raise ValueError(
                f"There are {total:,} regions, and the limit here is {MAX_HISTOGRAMS:,}. "
                "Use a crop, or the command `mldcbp features`."
            )
        if not total:
            raise ValueError("The layer has no regions yet. Draw some, or choose the whole image.")
        counts, tables, start = np.zeros((total, intake.recipe.width), np.int64), {}, 0
        for index, regions in found.items():
            for rows, batch in snapshot.counts(intake, index, progress):
                counts[start + rows] = batch
            coded = counts[start : start + len(regions)].any(axis=1)
            note = reasons_for_no_codes(coded, regions["area"])
            tables[index], start = (
                region_rows(index, regions).assign(note=note),
                start + len(regions),
            )
        return tables, counts

    tables, counts = yield Task("Counting", work)
    planes = [index for index, table in tables.items() for _ in range(len(table))]
    regions = describe_rows(snapshot, sheet.source, tables, state.classes.names())
    return Histograms(regions, planes, counts, sheet, snapshot.stamp, descriptor)


def class_histograms(state: State, descriptor: Descriptor) -> Steps[dict[str, np.ndarray]]:
    """For each class, the histograms of its examples in every image."""
    found = yield from training.gather(state, TextureClassifier("paper", descriptor=descriptor))
    examples = found.examples
    names = [kind.name for kind in state.classes if kind.name in examples.classes]
    return {name: examples.counts[examples.classes == name] for name in names}


def mean_shares(counts: np.ndarray) -> np.ndarray:
    return np.asarray(scale_to_total(counts, 1).mean(axis=0))


def highlight(state: State, source: Source, descriptor: Descriptor, column: int) -> Steps[Any]:
    """Light up the pixels of the plane shown that count in one bin of the histogram."""
    number, code = split_bin(descriptor, column)
    index = source.shown_plane(state.viewer)
    plane = source.image().plane(index)
    lit = yield Task(
        "Finding the code",
        lambda _: (codes(plane, descriptor=descriptor)[number] == code).astype(np.uint8),
    )
    yield from prepare_colours(state)
    if source.layer not in state.viewer.layers:
        return None
    style = {"colormap": direct_colours({1: HIGHLIGHT}), "opacity": 1.0}
    layer = state.results.show_planes(
        (source, "highlight"), source, {index: lit}, keep=False, **style
    )
    layer.name = f"{source.layer.name} {name_bin(descriptor, column)}"
    return layer


def split_bin(descriptor: Descriptor, column: int) -> tuple[int, int]:
    """The code plane and the code that a bin of the joined histogram counts."""
    starts = np.cumsum([0, *descriptor.bins])
    if not 0 <= column < starts[-1]:
        raise ValueError(
            f"{descriptor.name} has no bin {column}. Choose from 0 to {starts[-1] - 1}."
        )
    number = int(np.searchsorted(starts, column, "right")) - 1
    return number, int(column - starts[number])


def name_bin(descriptor: Descriptor, column: int) -> str:
    number, code = split_bin(descriptor, column)
    return f"code {code}" + (f" of encoder {number + 1}" if len(descriptor.bins) > 1 else "")


def _code_features(bins: int, no_code: int) -> pd.DataFrame:
    """What hovering shows."""
    digits = (bins - 1).bit_length()
    names = [f"{code} = {code:0{digits}b}" for code in range(bins)]
    return pd.DataFrame({"index": [*range(bins), no_code], "code": [*names, "none"]})
