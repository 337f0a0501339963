"""Brush strokes as training examples: a sample of the windows that lie on them."""

from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.examples import MAX_EXAMPLES, Examples
from mldcbp.classifier.intake import Intake
from mldcbp.core.image import Image, is_lazy, overlay
from mldcbp.core.outlines import Box
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.tiles import cut, tile_at
from mldcbp.features.brightness import brightness_statistics
from mldcbp.features.recipe import Recipe
from mldcbp.features.windows import WindowGrid

#: Neighbouring windows overlap, so more of them would slow every map and teach little.
WINDOWS_PER_CLASS = 100
MAX_STROKE_CLASSES = MAX_EXAMPLES // WINDOWS_PER_CLASS


def stroke_examples(
    intake: Intake, image: Image, scribbles: Any, window: int, progress: Progress | None = None
) -> Examples:
    """Each painted value is a class, and each connected stroke a group."""
    image, grid = intake.admit(image), WindowGrid(image.shape[-2:], window)
    painted = overlay(scribbles, image, "scribbles")
    indices = list(image.plane_indices())
    cells = pd.concat(
        [painted_cells(painted[index], grid).assign(plane=n) for n, index in enumerate(indices)]
    )
    if cells.empty:
        raise ValueError("Nothing is painted. Paint a stroke on each of at least two textures.")
    cells["stroke"] = cells.groupby(["plane", "value", "stroke"]).ngroup()
    cells = cells.iloc[spread_over_strokes(cells["value"].to_numpy(), cells["stroke"].to_numpy())]

    recipe, side = intake.recipe, grid.block_side(intake.recipe)
    surveys = {n: recipe.survey(image.data[indices[n]]) for n in set(cells["plane"])}
    cells = cells.assign(down=cells["row"] // side, across=cells["column"] // side)
    blocks = [block for _, block in cells.groupby(["plane", "down", "across"])]

    def job(block: pd.DataFrame) -> tuple[Any, ...]:
        plane, at = block["plane"].iat[0], block[["row", "column"]].to_numpy()
        pixels = image.data[*indices[plane], :, *grid.needs(recipe, grid.around(at)).window]
        return recipe, grid, pixels, surveys[plane], at

    jobs = map(job, blocks)
    measured = run_jobs(_measure, jobs, len(blocks), progress, remote=is_lazy(image.data))
    counts, brightness = map(np.concatenate, zip(*measured, strict=True))
    cells = pd.concat(blocks)
    intake = intake.with_pixel_size(image.pixel_size)
    classes, strokes = cells["value"].to_numpy(), cells["stroke"].to_numpy()
    centres = cells[["row", "column"]].to_numpy() * grid.cell + grid.cell // 2
    examples = Examples(intake, counts, classes, strokes, brightness, window, centres)
    return examples.take(np.flatnonzero(counts.any(axis=1)))


def spread_over_strokes(classes: np.ndarray, strokes: np.ndarray) -> np.ndarray:
    """The rows to keep: the strokes of a class take turns, so that a short one is heard too."""
    shuffled = pd.DataFrame({"class": classes, "stroke": strokes}).sample(frac=1, random_state=0)
    turns = shuffled.groupby("stroke").cumcount().sort_values(kind="stable")
    return np.sort(shuffled.loc[turns.index].groupby("class").head(WINDOWS_PER_CLASS).index)


def painted_cells(painted: Any, grid: WindowGrid) -> pd.DataFrame:
    """The value, row, column and stroke of each cell that has paint in it."""
    from scipy.ndimage import label

    boxes = [tile.box for tile in cut(painted.shape, 0)]
    jobs = ((painted[box], box, grid.cell) for box in boxes)
    found = pd.concat(run_jobs(_cells_in, jobs, len(boxes), remote=is_lazy(painted)))
    cells = found.drop_duplicates(ignore_index=True).assign(stroke=0)
    if (count := cells["value"].nunique()) > MAX_STROKE_CLASSES:
        raise ValueError(
            f"The strokes have {count:,} values, and the limit is {MAX_STROKE_CLASSES}. Paint one "
            "value per class; if these are segmented objects, classify them as regions."
        )
    for _, own in cells.groupby("value"):
        at = own[["row", "column"]].to_numpy()
        at = at - at.min(axis=0)
        marked = np.zeros(at.max(axis=0) + 1, bool)
        marked[*at.T] = True
        cells.loc[own.index, "stroke"] = label(marked, np.ones((3, 3)))[0][*at.T].astype(int)
    return cells


def _cells_in(painted: np.ndarray, box: Box, cell: int) -> pd.DataFrame:
    rows, columns = np.nonzero(painted)
    values = painted[rows, columns]
    if (values % 1 != 0).any() or (values < 0).any():
        raise ValueError("Scribbles must be whole numbers: 0 where unpainted, a class above 0.")
    at = {"row": (rows + box[0].start) // cell, "column": (columns + box[1].start) // cell}
    return pd.DataFrame({"value": values.astype(np.int64), **at}).drop_duplicates()


def _measure(
    recipe: Recipe, grid: WindowGrid, pixels: np.ndarray, survey: Any, at: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    cells = grid.around(at)
    counts = grid.pooled_at(recipe, pixels, survey, at)
    corner = [span.start for span in grid.needs(recipe, cells).window]
    windows = [
        tile_at(grid.around(centre[None]), pixels.shape[1:], grid.window // 2).window
        for centre in at * grid.cell + grid.cell // 2 - corner
    ]
    return counts, np.array([brightness_statistics(pixels[:, *box]) for box in windows])
