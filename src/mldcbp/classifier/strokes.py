"""Brush strokes as training examples: a sample of the windows that lie on them."""

from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.examples import MAX_EXAMPLES, Examples, origins_in
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import PlaneIndex, is_lazy
from mldcbp.core.outlines import Box
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.tiles import tile_at
from mldcbp.features.brightness import brightness_statistics
from mldcbp.features.code_histograms import CodeHistograms
from mldcbp.features.windows import WindowGrid

#: Neighbouring windows overlap, so more of them would slow every map and teach little.
WINDOWS_PER_CLASS = 100
MAX_STROKE_CLASSES = MAX_EXAMPLES // WINDOWS_PER_CLASS


def stroke_examples(
    spec: InputSpec, annotated: AnnotatedImage, window: int, progress: Progress | None = None
) -> list[Examples]:
    """The windows on the regions of each plane. An example's label is its connected stroke.

    If the image has no classes, each painted value is one.
    """
    working, parts = spec.prepare(annotated), []
    (family,), image = spec.families, working.image
    assert isinstance(family, CodeHistograms)
    grid = WindowGrid(image.shape[-2:], window)
    for index in image.plane_indices():
        if (cells := _painted_cells(working, index, grid)).empty:
            continue
        cells = cells.iloc[_take_turns(cells["class"].to_numpy(), cells["stroke"].to_numpy())]
        plane, side = image.data[index], grid.block_side(family)
        blocks = [b for _, b in cells.groupby([cells["row"] // side, cells["column"] // side])]
        statistics = family.plane_statistics(plane)
        jobs = [
            (family, grid, plane[:, *grid.needs(family, grid.around(at)).window], statistics, at)
            for at in (block[["row", "column"]].to_numpy() for block in blocks)
        ]
        measured = run_jobs(_measure, jobs, len(jobs), progress, remote=is_lazy(plane))
        counts, brightness = map(np.concatenate, zip(*measured, strict=True))
        cells, zoom = pd.concat(blocks), annotated.image.shape[-1] / image.shape[-1]
        centres = (cells[["row", "column"]].to_numpy().T + 0.5) * grid.cell
        boxes = (zoom * np.vstack([centres - window / 2, centres + window / 2])).astype(int)
        origins = origins_in(annotated, [index] * len(cells), cells["stroke"].to_numpy(), boxes)
        classes = np.array(cells["class"].tolist())
        parts.append(Examples(spec, "maps", [counts], classes, origins, brightness, window))
    return parts


def spread_over_strokes(examples: Examples) -> Examples:
    """At most `WINDOWS_PER_CLASS` of each class, over all images."""
    pairs = np.column_stack([examples.origins["part"], examples.origins["label"].astype(int)])
    strokes = np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
    return examples.take(_take_turns(examples.classes, strokes))


def _take_turns(classes: np.ndarray, strokes: np.ndarray) -> np.ndarray:
    """The rows to keep: the strokes of a class take turns, so that a short one is heard too."""
    shuffled = pd.DataFrame({"class": classes, "stroke": strokes}).sample(frac=1, random_state=0)
    turns = shuffled.groupby("stroke").cumcount().sort_values(kind="stable")
    return np.sort(shuffled.loc[turns.index].groupby("class").head(WINDOWS_PER_CLASS).index)


def _painted_cells(working: AnnotatedImage, index: PlaneIndex, grid: WindowGrid) -> pd.DataFrame:
    """The class, row, column and stroke of each cell that has paint in it."""
    from scipy.ndimage import label

    sections, frame = working.regions.sections(index), working.regions.frame_of(index)
    values = working.regions.objects(frame)["label"].tolist()
    if min(values, default=1) < 0:
        raise ValueError("Scribbles must be whole numbers: 0 where unpainted, a class above 0.")
    names = dict(zip(values, working.classes_in(frame) if working.classes else values, strict=True))
    if (count := len(set(names.values()))) > MAX_STROKE_CLASSES:
        raise ValueError(
            f"The strokes have {count:,} values, and the limit is {MAX_STROKE_CLASSES}. Paint one "
            "value per class; if these are segmented objects, classify them as regions."
        )
    tiles = list(sections.tiles(np.flatnonzero(sections.extents["area"])))
    if not tiles:
        return pd.DataFrame()
    jobs = ((sections.raster(box, rows), box, grid.cell) for box, rows in tiles)
    cells = pd.concat(run_jobs(_cells_in, jobs, len(tiles)))
    cells["class"] = pd.Series([names[n] for n in cells.pop("label").tolist()], cells.index, object)
    cells = cells.dropna().drop_duplicates().sort_values(["row", "column"], ignore_index=True)
    cells["stroke"] = 0
    for _, own in cells.groupby("class", sort=False):
        at = own[["row", "column"]].to_numpy()
        at = at - at.min(axis=0)
        marked = np.zeros(at.max(axis=0) + 1, bool)
        marked[*at.T] = True
        strokes = label(marked, np.ones((3, 3)))[0][*at.T].astype(int)
        cells.loc[own.index, "stroke"] = cells["stroke"].max() + strokes
    return cells


def _cells_in(painted: np.ndarray, box: Box, cell: int) -> pd.DataFrame:
    rows, columns = np.nonzero(painted)
    at = {"row": (rows + box[0].start) // cell, "column": (columns + box[1].start) // cell}
    return pd.DataFrame({"label": painted[rows, columns].astype(np.int64), **at}).drop_duplicates()


def _measure(
    family: CodeHistograms, grid: WindowGrid, pixels: np.ndarray, statistics: Any, at: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    cells = grid.around(at)
    counts = grid.pooled_at(family, pixels, statistics, at)
    corner = [span.start for span in grid.needs(family, cells).window]
    windows = [
        tile_at(grid.around(centre[None]), pixels.shape[1:], grid.window // 2).window
        for centre in at * grid.cell + grid.cell // 2 - corner
    ]
    return counts, np.array([brightness_statistics(pixels[:, *box]) for box in windows])
