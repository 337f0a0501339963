"""Recounting random squares, which corrects counts for missed, split and misnamed cells.

A count is the raw one plus what the squares differ by, each over its chance of being drawn: the
regression estimator of survey sampling. It holds whatever the finder and the model do.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from scipy import ndimage as ndi
from scipy.special import stdtrit

from mldcbp.core.columns import (
    NO_REGIONS,
    POINT,
    by_compartment,
    final_classes,
    lie_in,
    text_column,
)
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import is_ignored
from mldcbp.core.regions import SIDES
from mldcbp.results.compartments import Territory
from mldcbp.results.shares import NO_CLASS
from mldcbp.results.table import Part

DEFAULT_SQUARES, MOST_SQUARES = 24, 1000
#: The columns of a table of the cells in a square.
CELL_COLUMNS = ["row", "column", "class"]

_CELLS_PER_SQUARE = 9
# A square is from so many typical diameters wide to so many.
_SIDES_IN_DIAMETERS = 4, 16
# The rest of the chances go by the cells that were found.
_SHARE_BY_AREA = 0.4
# The rest of the chances are as if there were no aim, so that all other numbers hold too.
_SHARE_AIMED = 0.7
# Until so many cells of a class have been seen, its errors are hardly taken to go with its count.
_CELLS_FOR_A_SLOPE = 10
# Squares in which no error showed do not rule errors out. So many are allowed for, downwards and
# upwards.
_UNSEEN_ERRORS = np.array([[1.0], [3.0]])
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Square:
    """One square of a sample."""

    file: str
    #: Its top, left, bottom and right. The last two are outside it.
    box: tuple[int, int, int, int]
    #: That of one draw, and how many draws hit it.
    chance: float
    draws: int = 1
    #: The row, column and class of every cell, once it has been recounted.
    cells: tuple[tuple[float, float, str], ...] | None = None
    #: The finder has learnt from it, so it would flatter the finder.
    is_learnt: bool = False

    @property
    def counts(self) -> bool:
        """Say whether it has a part in the corrections."""
        return self.cells is not None and not self.is_learnt

    @property
    def centres(self) -> np.ndarray:
        """List the (row, column) of each cell that was counted."""
        return np.reshape(
            [cell[:2] for cell in self.cells or () if not is_ignored(cell[2])], (-1, 2)
        )

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Mark each (row, column) that lies in it."""
        return np.asarray(((points >= self.box[:2]) & (points < self.box[2:])).all(axis=1))


@dataclass(frozen=True)
class CountCheck:
    """Random squares of some images, and the cells that a person has seen in them.

    Those do not depend on the model or the finder, so the check outlasts changes to both.
    """

    squares: tuple[Square, ...] = ()
    #: The images of the results at that time.
    drawn_from: tuple[str, ...] = ()
    #: For each of those that could be read, the chance that a draw hits it.
    chances: dict[str, float] = field(default_factory=dict)
    #: The class and the compartment that it is aimed at, if any.
    of: str = ""
    within: str = ""

    def drawing(
        self,
        count: int,
        rows: pd.DataFrame,
        territories: Mapping[str, Territory],
        random: np.random.Generator,
    ) -> Self:
        """Make a copy with so many new squares, in the place of any that are still to be done."""
        grid = _grid(rows, territories, self.of, self.within)
        kept = [square for square in self.squares if square.cells is not None]
        known = {(square.file, square.box): n for n, square in enumerate(kept) if square.counts}
        earlier_draws = sum(square.draws for square in kept if square.counts)
        if not earlier_draws and count >= len(grid):  # a census
            grid["chance"] = 1 / len(grid)
            hits = random.permutation(len(grid))
        else:
            # Any start of this sequence is spread evenly over the images, so one may stop early.
            turns = (random.random() + _GOLDEN_RATIO * np.arange(20 * count)) % 1
            hits = grid["chance"].cumsum().searchsorted(turns).clip(max=len(grid) - 1)
        squares = list(kept)
        for file, *box, chance in grid.iloc[hits].itertuples(False):
            if len(squares) == len(kept) + count:
                break
            number = known.setdefault((file, tuple(box)), len(squares))
            if number == len(squares):
                squares.append(Square(file, tuple(box), chance, 0))
            old = squares[number]
            # The harmonic mean, since each draw counts by the inverse of its own chance.
            chance = (old.draws + 1) / (old.draws / old.chance + 1 / chance)
            squares[number] = replace(old, chance=chance, draws=old.draws + 1)
        new_share = 1 - earlier_draws / sum(one.draws for one in squares if not one.is_learnt)
        by_file = grid.groupby("file")["chance"].sum()
        chances = {
            file: new_share * by_file.get(file, 0) + (1 - new_share) * self.chances.get(file, 0)
            for file in territories
        }
        return replace(self, squares=tuple(squares), chances=chances)

    def table(self) -> pd.DataFrame:
        """List the squares: file, top, left, bottom and right."""
        return pd.DataFrame(
            [(one.file, *one.box) for one in self.squares], columns=["file", *SIDES]
        )

    def recounted(self, number: int, cells: pd.DataFrame) -> Self:
        """Make a copy in which one square has these cells."""
        if number not in range(len(self.squares)):
            raise Refusal(f"There is no square {number}. Give 0 to {len(self.squares) - 1}.")
        square = self.squares[number]
        if len(cells) and not set(CELL_COLUMNS) <= set(cells):
            raise Refusal("Give the cells as a table with the columns row, column and class.")
        cells = cells.reindex(columns=CELL_COLUMNS)
        points = cells[CELL_COLUMNS[:2]].to_numpy(float)
        # A centre at 9.7 lies in pixel 10, so half a pixel beyond the box is no mistake.
        box = np.add(square.box, [-0.5, -0.5, 0, 0])
        if not (is_inside := ((points >= box[:2]) & (points <= box[2:])).all(axis=1)).all():
            raise Refusal(
                f"The cell at {points[~is_inside][0].tolist()} lies outside square {number}, "
                f"{square.box}. Give the image's own rows and columns, of cells centred in it."
            )
        names = [name.strip() or NO_CLASS for name in text_column(cells, "class")]
        given = tuple(zip(*points.T.tolist(), names, strict=True))
        changed = replace(square, cells=given)
        return replace(self, squares=(*self.squares[:number], changed, *self.squares[number + 1 :]))

    def renamed(self, old: str, new: str) -> Self:
        """Make a copy in which a class has another name, which may be that of a second class."""

        def rename(square: Square) -> Square:
            cells = [(y, x, new if name == old else name) for y, x, name in square.cells or ()]
            return replace(square, cells=square.cells and tuple(cells))

        of = new if self.of == old else self.of
        return replace(self, squares=tuple(map(rename, self.squares)), of=of)

    def learnt_from(self) -> Self:
        """Make a copy in which the squares that have been recounted no longer count."""
        squares = (replace(one, is_learnt=one.cells is not None) for one in self.squares)
        return replace(self, squares=tuple(squares))

    @property
    def counted(self) -> list[Square]:
        """List the squares that have a part in the corrections."""
        return [square for square in self.squares if square.counts]

    def squares_to_halve(self) -> int:
        """Estimate how many more squares would make the intervals half as wide."""
        done = len(self.counted)
        # Variance goes with 1/n - 1/N, where the images hold about N squares that matter.
        share = np.mean([square.chance for square in self.counted])
        return max(math.ceil(1 / ((1 / done - share) / 4 + share) - done - 1e-6), 0)


def readable_files(rows: pd.DataFrame) -> list[str]:
    """List the images of a result table that were searched, with or without a find."""
    return list(rows["file"][rows["label"].notna() | (rows["note"] == NO_REGIONS)].unique())


def marked_cells(rows: pd.DataFrame) -> pd.DataFrame:
    """List the objects of a result table as a recount lists cells."""
    rows = rows.dropna(subset=POINT)
    names = pd.Series(final_classes(rows), rows.index).replace("", NO_CLASS)
    return rows[POINT].set_axis(CELL_COLUMNS[:2], axis=1).assign(**{"class": names})


@dataclass(frozen=True, eq=False)
class Recount:
    """A count check, laid beside the results as they are now."""

    check: CountCheck
    #: For each square that counts: its file, chance and draws.
    squares: pd.DataFrame
    #: For each square, compartment and class: how many cells are `true`, and how many `raw`.
    cells: pd.DataFrame
    #: The condition, the group and the chance of each image.
    images: pd.DataFrame

    finds_missed_cells: ClassVar[bool] = True

    @classmethod
    def of(
        cls,
        check: CountCheck,
        rows: pd.DataFrame,
        territories: Mapping[str, Territory],
        *,
        without_border: bool,
    ) -> Self:
        """Compare the squares that count with the rows of the results."""
        images = rows.drop_duplicates("file").set_index("file")[["condition", "group"]]
        images["group"] = images["group"].mask(images["group"] == "", images.index)
        images["chance"] = pd.Series(check.chances)
        found = marked_cells(rows[rows["file"].isin(territories)])
        by_file = dict(list(found.groupby(rows["file"])))
        # A mark has no outline, so any within a radius of the edge is taken to be cut.
        margin = _typical_diameter(rows) / 2 if without_border else -np.inf
        parts = []
        for number, square in enumerate(check.counted):
            raw = by_file.get(square.file, found[:0])
            raw = raw[square.holds(raw[CELL_COLUMNS[:2]].to_numpy(float))]
            listed = [(*cell, 0, 1) for cell in raw.itertuples(False)]
            listed += [(*cell, 1, 0) for cell in square.cells or ()]
            listed = [cell for cell in listed if not is_ignored(cell[2])]
            cells = pd.DataFrame(listed, columns=[*CELL_COLUMNS, "true", "raw"])
            points = cells[CELL_COLUMNS[:2]].to_numpy(float)
            territory = territories[square.file]
            from_edges = np.minimum(points, np.subtract(territory.shape, 1) - points)
            is_clear = (from_edges > margin).all(axis=1)
            cells = cells.assign(square=number, compartment=territory.compartments_at(points))
            parts.append(cells[is_clear & territory.is_searched(points)])
        cells = by_compartment(pd.concat(parts).astype({"true": int, "raw": int}))
        squares = pd.DataFrame(
            [(one.file, one.chance, one.draws) for one in check.counted],
            columns=["file", "chance", "draws"],
        )
        return cls(check, squares, cells, images)

    @property
    def classes(self) -> list[str]:
        """List the classes that were seen in the squares."""
        return sorted(set(self.cells["class"]) - {NO_CLASS})

    def estimate(self, rows: pd.DataFrame, part: Part, raw: pd.Series) -> pd.DataFrame | None:
        """Correct the counts and shares of one part of a summary by the squares that lie in it."""
        images = self.images
        for name in ("condition", "group"):
            images = images[images[name] == getattr(part, name)] if getattr(part, name) else images
        squares = self.squares[self.squares["file"].isin(images.index)]
        cells = self.cells[self.cells["compartment"] == part.compartment]
        cells = cells[cells["square"].isin(squares.index)]
        if cells.empty and (part.compartment or squares.empty):
            return None
        # How many squares of the part each stands for.
        draws = squares["draws"] / squares["draws"].sum()
        weights = (draws * images["chance"].sum() / squares["chance"]).to_numpy()
        has_cells = squares.index.isin(cells["square"]) | cells.empty
        typical = np.sqrt(np.mean(weights[has_cells] ** 2))
        raw = raw[~raw.index.map(is_ignored).astype(bool)]
        true, found = (
            cells.groupby(["square", "class"])[name]
            .sum()
            .unstack(fill_value=0)
            .reindex(index=squares.index, columns=raw.index, fill_value=0)
            .to_numpy(float)
            for name in ("true", "raw")
        )
        seen = true.sum(axis=0)
        errors = true - found
        # A ridge regression of the errors on what was found, over the squares.
        centred = weights[:, None] * found
        centred -= centred.mean(axis=0)
        leverage = centred / (np.sum(centred**2, axis=0) + _CELLS_FOR_A_SLOPE * np.mean(weights**2))
        slopes = weights @ (leverage * errors)
        errors -= slopes * found
        counts = np.maximum((1 + slopes) * raw.to_numpy() + weights @ errors, seen)
        # Where the squares hold less of a class than their share, its slope is stretched.
        errors *= 1 + abs((raw.to_numpy() - weights @ found) * leverage)
        limits = counts + _margins(errors, weights, typical)
        has_share = raw.index != NO_CLASS
        total = counts[has_share].sum() or np.nan
        shares = np.where(has_share, counts / total, np.nan)
        # The error of a ratio, to the first order.
        share_errors = errors - np.outer(errors[:, has_share].sum(axis=1), shares)
        share_limits = shares + _margins(share_errors, weights, typical) / total
        values = [counts, *np.maximum(limits, seen), shares, *share_limits.clip(0, 1)]
        columns = [name + end for name in ("count", "share") for end in ("", "_low", "_high")]
        estimate = pd.DataFrame(np.transpose(values), raw.index, columns)
        # A replicate needs no interval of its own. Anything else does.
        return estimate if part.group or len(squares) > 1 else None


def _margins(errors: np.ndarray, weights: np.ndarray, typical: float) -> np.ndarray:
    """Give how far the 95% interval of each column's weighted sum reaches down and up."""
    count = len(weights)
    if count < 2:
        return np.full((2, errors.shape[1]), np.nan)
    terms = weights[:, None] * errors
    # A square that stands only for itself leaves nothing in doubt.
    variance = (
        (1 - 1 / weights).clip(min=0) @ (terms - terms.mean(axis=0)) ** 2 * count / (count - 1)
    )
    variance = variance + _UNSEEN_ERRORS * max(typical * (typical - 1), 0)
    return np.asarray([[-1], [1]] * np.sqrt(variance) * stdtrit(count - 1, 0.975))


def _grid(
    rows: pd.DataFrame, territories: Mapping[str, Territory], of: str, within: str
) -> pd.DataFrame:
    """Cut the images into squares, and give each its chance of being drawn."""
    cells = marked_cells(rows)  # with those that were taken for debris, which some are not
    side = _side(cells, rows)
    by_file = cells.groupby(rows["file"]).indices
    images = rows.drop_duplicates("file").set_index("file").loc[list(territories)]
    places = np.full(len(cells), -1)
    parts = []
    count = 0
    for file in images.sort_values(["condition", "group"], kind="stable").index:
        own = by_file.get(file, [])
        part, numbers = _squares_of(territories[file], side, cells.iloc[own], within)
        places[own] = count + numbers
        count += len(part)
        parts.append(part.assign(file=file, condition=images["condition"][file]))
    grid = pd.concat(parts, ignore_index=True)
    conditions = pd.factorize(grid["condition"])[0]

    def spread(amounts: np.ndarray) -> np.ndarray:
        """Turn amounts into chances, of which each condition gets as many."""
        chances = amounts / np.bincount(conditions, amounts)[conditions].clip(min=1e-12)
        return np.asarray(chances / (chances.sum() or 1))

    def chances(area: pd.Series, weights: list[np.ndarray]) -> np.ndarray:
        """Mix chances by area with chances by cells, of which each class has its `weights`."""
        by_class = [spread(np.bincount(places, one, len(grid))) for one in weights]
        by_cells = np.mean(by_class, axis=0) if by_class else 0
        mixed = _SHARE_BY_AREA * spread(area.to_numpy()) + (1 - _SHARE_BY_AREA) * by_cells
        return np.asarray(mixed / (mixed.sum() or 1))

    # Where the model hesitates, some cells of a class hide under other names.
    likely = {
        name: (cells["class"] == name).to_numpy()
        + rows.get(f"probability_{name}", 0 * rows["area"])[cells.index].fillna(0).to_numpy(float)
        for name in {*cells["class"], of} - {"", NO_CLASS}
    }
    likely = dict(sorted(likely.items()))
    grid["chance"] = chances(grid["area"], list(likely.values()))
    if of or within:
        inside = lie_in(text_column(rows, "compartment")[cells.index], within)
        wanted = [likely[of]] if of else likely.values()
        aimed = chances(grid["area"] * grid["inside"], [one * inside for one in wanted])
        grid["chance"] = _SHARE_AIMED * aimed + (1 - _SHARE_AIMED) * grid["chance"]
    grid["chance"] /= grid["chance"].sum()
    return grid.loc[grid["chance"] > 0, ["file", *SIDES, "chance"]]


def _squares_of(
    territory: Territory, side: float, cells: pd.DataFrame, within: str
) -> tuple[pd.DataFrame, np.ndarray]:
    """List an image's squares with their areas and shares `inside`, and each cell's square."""
    down, across = (
        np.linspace(0, length, max(round(length / side), 1) + 1).round().astype(int)
        for length in territory.shape
    )
    shape = len(down) - 1, len(across) - 1
    starts = np.reshape(np.meshgrid(down[:-1], across[:-1], indexing="ij"), (2, -1)).T
    stops = np.reshape(np.meshgrid(down[1:], across[1:], indexing="ij"), (2, -1)).T
    at = (
        down.searchsorted(cells["row"], "right") - 1,
        across.searchsorted(cells["column"], "right") - 1,
    )
    numbers = np.ravel_multi_index(at, shape, mode="clip")
    has_cells = np.bincount(numbers, minlength=len(starts)) > 0
    centres = (starts + stops) / 2
    is_searched = territory.is_searched(centres) | has_cells
    # With its neighbours, which may hold a corner of what was searched.
    searched = ndi.uniform_filter(1.0 * is_searched.reshape(shape), 3).round(3)
    areas = (stops - starts).prod(axis=1) * searched.ravel()
    inside = np.ones(len(starts))
    if within:
        is_inside = 1.0 * lie_in(territory.compartments_at(centres), within)
        inside = (is_inside + ndi.uniform_filter(is_inside.reshape(shape), 3).ravel().round(3)) / 2
    table = pd.DataFrame(np.hstack([starts, stops]), columns=list(SIDES))
    return table.assign(area=areas, inside=inside), numbers


def _side(cells: pd.DataFrame, rows: pd.DataFrame) -> float:
    """Choose the side of a square that holds a handful of cells, where there are cells."""
    from scipy.spatial import KDTree  # slow to import

    if cells.empty:
        raise Refusal("There are no cells to check. Find or open some first.")
    # Each image lies far from the others, along a third axis.
    points = np.column_stack(
        [1e9 * pd.factorize(rows["file"][cells.index])[0], cells[CELL_COLUMNS[:2]]]
    )
    some = points[:: len(points) // 5000 + 1]
    radius = np.median(KDTree(points).query(some, [_CELLS_PER_SQUARE + 1])[0])
    least, most = _typical_diameter(rows) * np.array(_SIDES_IN_DIAMETERS)
    return float(np.clip(radius * math.sqrt(math.pi), least, most))


def _typical_diameter(rows: pd.DataFrame) -> float:
    return math.sqrt(4 / math.pi * rows["area"].median())
