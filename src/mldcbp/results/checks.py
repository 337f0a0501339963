"""Checking a random sample of the predictions, and correcting the classes' shares by it."""

import operator
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from mldcbp.classifier.pixels.class_map import without_overlaps
from mldcbp.core.columns import KEY, POINT, final_classes, lie_in, parse_plane, text_column
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import is_ignored
from mldcbp.core.regions import plane_name
from mldcbp.results.shares import counted_rows, track_numbers
from mldcbp.results.table import Part, Results

DEFAULT_SIZE = 150


class Estimate(NamedTuple):
    """A share from 0 to 1, with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1%} (95% interval {self.low:.1%} to {self.high:.1%})"


@dataclass(frozen=True)
class SpotCheck:
    """A random sample of predictions, in random order, and a person's judgements of them.

    Make one with `draw`. It keeps the predictions as they were then, so retraining cannot spoil
    it. Its fields are plain values, so `dataclasses.asdict` gives JSON from which
    ``SpotCheck(**fields)`` makes it again.

    Attributes
    ----------
    objects : list of [str, str, str]
        The file, plane and label of each object of the sample, as text. Where those do not tell
        the objects apart, their centroids follow.
    predicted, judged : list of str
        The class of each of them. A judgement that has not been made yet is empty.
    population : dict
        How many objects of each predicted class the sample was drawn from.
    annotated : dict
        How many of each class were annotated, and so neither drawn nor in doubt.
    checksums : dict
        For each class, a checksum of the objects that counted under it.
    conditions : list of str
        If it was drawn within each condition, that of each object.
    populations : dict
        Then also, for each condition, its part of `population`.

    Examples
    --------
    >>> table = pd.DataFrame({"label": range(1000), "predicted": ["a", "b"] * 500})
    >>> check = SpotCheck.draw(table, seed=0)
    >>> rows = check.rows_in(table)  # show these in this order, without their predictions
    >>> check = check.judge(range(100), "a")
    >>> check.shares()["corrected"].tolist()
    [1.0, 0.0]
    """

    objects: list[list[str]]
    predicted: list[str]
    judged: list[str]
    population: dict[str, int]
    annotated: dict[str, int]
    checksums: dict[str, int] = field(default_factory=dict)
    conditions: list[str] = field(default_factory=list)
    populations: dict[str, dict[str, int]] = field(default_factory=dict)

    noun: ClassVar[str] = "objects"
    finds_missed_cells: ClassVar[bool] = False

    @classmethod
    def draw(
        cls,
        table: pd.DataFrame,
        size: int = DEFAULT_SIZE,
        *,
        without_border: bool = False,
        by_condition: bool = False,
        seed: int | None = None,
    ) -> "SpotCheck":
        """Draw up to `size` of a result table's predictions, leaving out the examples.

        Parameters
        ----------
        table : DataFrame
            Predictions for objects or whole images.
        size : int
            How many are to be judged.
        without_border : bool
            Leave out the objects that touch the edge of their image.
        by_condition : bool
            Draw as many from each condition, which is best for correcting their differences.
        seed : int, optional
            With one, the same sample is drawn every time.

        Returns
        -------
        SpotCheck
            With no judgements yet.
        """
        keys = _keys(table)
        names, pool, examples = _population(table, without_border)
        if not len(pool):
            raise Refusal(
                "There is nothing to check: every classified object is an example. "
                "Classify more objects or images first."
            )
        random = np.random.default_rng(seed)
        conditions = text_column(table, "condition")
        rows = random.choice(pool, len(pool) if by_condition else min(size, len(pool)), False)
        strata = {}
        if by_condition:
            turns = pd.Series(rows).groupby(conditions[rows]).cumcount()
            rows = random.permutation(rows[np.argsort(turns.to_numpy(), kind="stable")[:size]])
            by_name = pd.Series(names[pool]).groupby(conditions[pool])
            strata = {name: dict(Counter(part)) for name, part in by_name}
        return cls(
            keys.iloc[rows].to_numpy().tolist(),
            names[rows].tolist(),
            [""] * len(rows),
            dict(Counter(names[pool])),
            dict(Counter(names[examples])),
            _checksums(keys, names, pool, examples),
            conditions[rows].tolist() if by_condition else [],
            strata,
        )

    def rows_in(self, table: pd.DataFrame) -> np.ndarray:
        """Find the position in a table of each object of the sample, or -1 if it is not there."""
        rows = {key: row for row, key in enumerate(_keys(table).itertuples(False, None))}
        return np.array([rows.get(tuple(key), -1) for key in self.objects])

    def sample(self, table: pd.DataFrame) -> pd.DataFrame:
        """List the places that are to be judged, in their order and without their classes."""
        return table.iloc[self.rows_in(table)].filter(KEY).reset_index(drop=True)

    def is_current(self, table: pd.DataFrame, *, without_border: bool | None = None) -> bool:
        """Say whether every object of the table still has the class that it had at the draw.

        With `without_border`, the sample must also have been drawn with that setting.
        """
        if without_border is None:
            return any(self.is_current(table, without_border=choice) for choice in (False, True))
        names, pool, examples = _population(table, without_border)
        rows = self.rows_in(table)
        return bool(
            Counter(names[pool]) == self.population
            and Counter(names[examples]) == self.annotated
            and rows.min() >= 0
            and names[rows].tolist() == self.predicted
            and self.checksums in ({}, _checksums(_keys(table), names, pool, examples))
        )

    def judge(self, places: Iterable[int], name: Any) -> Self:
        """Make a copy in which some places of the sample have this class, or for None have none.

        It need not be a class of the model: "debris" gets a share of its own.
        """
        judged = list(self.judged)
        for place in places:
            judged[place] = "" if name is None else str(name)
        return replace(self, judged=judged)

    def renamed(self, old: str, new: str) -> Self:
        """Make a copy in which a class has another name, which may be that of a second class."""

        def rename(names: Iterable[str]) -> list[str]:
            return [new if name == old else name for name in names]

        def merge(by_class: dict[str, int]) -> dict[str, int]:
            merged: Counter[str] = Counter()
            for name, number in zip(rename(by_class), by_class.values(), strict=True):
                merged[name] += number
            return dict(merged)

        return replace(
            self,
            predicted=rename(self.predicted),
            judged=rename(self.judged),
            population=merge(self.population),
            annotated=merge(self.annotated),
            checksums=merge(self.checksums),
            populations={name: merge(part) for name, part in self.populations.items()},
        )

    @property
    def checked(self) -> int:
        """Count the objects that have been judged."""
        return sum(map(bool, self.judged))

    @property
    def skipped(self) -> int:
        """Count the objects that have no judgement although a later one has."""
        return self._reached - self.checked

    def accuracy(self) -> Estimate:
        """Estimate the share of right predictions among the objects that are not examples."""
        hits = self._count(operator.eq)
        return Estimate(*(hits / sum(self.population.values())).tolist())

    def shares(self) -> pd.DataFrame:
        """Give each class its `raw` share, and the `corrected` one from `low` to `high`.

        For a map, its corrected area or volume follows, with limits that end in _low and _high.
        """
        estimates = self._estimates()
        names = {"share": "corrected", "share_low": "low", "share_high": "high"}
        sizes = estimates.drop(columns=estimates.filter(like="count"))
        return sizes.rename(columns=names).reset_index()

    def estimate(self, rows: pd.DataFrame, part: Part, raw: pd.Series) -> pd.DataFrame | None:
        """Correct one part of a table's summary by the objects that were judged in that part."""
        if part == Part():
            return self._estimates()
        is_inside = lie_in(text_column(rows, "compartment"), part.compartment)
        if part.condition:
            is_inside &= text_column(rows, "condition") == part.condition
        if not len(places := np.flatnonzero(is_inside[self.rows_in(rows)][: self._reached])):
            return None
        table = rows[is_inside]
        everything = sum(self.population.values()) == len(_population(rows, False)[1])
        names, pool, examples = _population(table, without_border=not everything)
        by_condition = pd.Series(names[pool]).groupby(text_column(table, "condition")[pool])
        own = replace(
            self,
            predicted=np.take(self.predicted, places).tolist(),
            judged=np.take(self.judged, places).tolist(),
            conditions=np.take(self.conditions, places).tolist() if self.conditions else [],
            population=dict.fromkeys(self.classes, 0) | Counter(names[pool]),
            annotated=Counter(names[examples]),
            populations={name: Counter(some) for name, some in by_condition if self.conditions},
        )
        return own._estimates()

    def corrections(self, table: pd.DataFrame, *, without_border: bool = False) -> pd.DataFrame:
        """Estimate the `shift` of each condition's, group's and class's share, with its variance.

        A group of which nothing was judged has no rows.
        """
        if not self.is_current(table, without_border=without_border):
            raise Refusal("The spot check is of other predictions. Draw a new one.")
        _, pool, examples = _population(table, without_border)
        keys = pd.DataFrame({name: text_column(table, name) for name in ("condition", "group")})
        sample = pd.DataFrame({"judged": self.judged, "predicted": self.predicted})
        sample = sample.set_axis(pd.MultiIndex.from_frame(keys.iloc[self.rows_in(table)]))
        sample = sample[sample["judged"] != ""]
        names = self.classes
        judged, predicted = (
            sample[[name]].to_numpy() == np.array(names, object) for name in sample
        )
        errors = pd.DataFrame(
            judged.astype(int) - predicted, sample.index, pd.Index(names, name="class")
        )
        by_group = errors.groupby(level=[0, 1])
        by_condition = errors.abs().groupby(level=0)
        in_doubt = keys.iloc[pool].value_counts() / keys.iloc[np.r_[pool, examples]].value_counts()
        in_doubt = in_doubt.reindex(by_group.size().index)
        # One error is added, since a few judgements without any do not rule them out.
        rates = (by_condition.sum() + 1).div(by_condition.size() + 2, axis=0)
        rates = rates.loc[in_doubt.index.get_level_values(0)].set_axis(in_doubt.index)
        parts = {
            "shift": by_group.mean().mul(in_doubt, axis=0),
            "shift_variance": rates.mul(in_doubt**2 / by_group.size(), axis=0),
        }
        return pd.DataFrame({name: part.stack() for name, part in parts.items()}).reset_index()

    def __str__(self) -> str:
        if not self.checked:
            return f"None of the {len(self.judged)} {self.noun} of the sample has been judged yet."
        skipped = (
            f" The {self.skipped} that were skipped widen the interval." if self.skipped else ""
        )
        return (
            f"Accuracy {self.accuracy()}, from {self.checked} {self.noun} drawn at random out of "
            f"{sum(self.population.values()):,}.{skipped}"
        )

    @property
    def _reached(self) -> int:
        return max((place for place, name in enumerate(self.judged, 1) if name), default=0)

    @property
    def classes(self) -> list[str]:
        """List the classes that were predicted, given or judged."""
        return sorted({*self.population, *self.annotated, *self.judged} - {""})

    def _has_share(self, name: str) -> bool:
        return not is_ignored(name)

    @property
    def _units(self) -> dict[str, float]:
        """Say what one of the population is, by the columns of a summary."""
        return {"count": 1}

    def _estimates(self) -> pd.DataFrame:
        """Estimate each class's share and amount, with their limits."""
        counted = set(filter(self._has_share, self.classes))

        def amount(names: Collection[str]) -> np.ndarray:
            annotated = sum(self.annotated.get(name, 0) for name in names)
            return self._count(lambda _, true: true in names) + annotated

        raw = Counter(self.population) + Counter(self.annotated)
        rows = {}
        for name in self.classes:
            own = amount({name})
            # A share is least where the other classes are largest.
            totals = own + amount(counted - {name})[[0, 2, 1]]
            shares = (
                raw[name] / max(sum(map(raw.__getitem__, counted)), 1),
                *own / totals.clip(min=1),
            )
            row = dict(zip(("raw", "share", "share_low", "share_high"), shares, strict=True))
            rows[name] = row if name in counted else dict.fromkeys(row, np.nan)
            for unit, size in self._units.items():
                rows[name].update(
                    zip((unit, f"{unit}_low", f"{unit}_high"), own * size, strict=True)
                )
        return pd.DataFrame.from_dict(rows, "index").rename_axis("class")

    def _count(self, is_wanted: Callable[[str, str], bool]) -> np.ndarray:
        """Estimate with limits for how many the predicted and the true class are as wanted."""
        conditions = self.conditions or [""] * len(self.judged)
        strata = list(zip(conditions, self.predicted[: self._reached], strict=False))
        drawn = Counter(strata)
        outcomes = Counter(zip(strata, self.judged, strict=False))
        rows = []
        for condition, population in (self.populations or {"": self.population}).items():
            for name, size in population.items():
                key = condition, name
                found = sum(outcomes[key, true] for true in self.classes if is_wanted(name, true))
                rows.append((name, size, drawn[key], found, outcomes[key, ""]))
        counts = pd.DataFrame(rows)
        sizes, seen, hits, skipped = counts.drop(columns=0).to_numpy().T
        _, all_seen, all_hits, all_skipped = counts.groupby(0).transform("sum").to_numpy().T
        # Where nothing was judged, the other conditions speak, or else the prediction itself.
        rates = np.array([is_wanted(name, name) for name in counts[0]], float)
        for right, judged in ((all_hits, all_seen - all_skipped), (hits, seen - skipped)):
            rates = np.where(judged > 0, right / np.maximum(judged, 1), rates)
        # People skip the hard ones, so each limit takes the skipped objects at their worst.
        low = _lower_limit(hits, seen, sizes)
        high = sizes.sum() - _lower_limit(seen - hits - skipped, seen, sizes)
        return np.array([np.clip(sizes @ rates, low, high), low, high])


@dataclass(frozen=True)
class AreaCheck(SpotCheck):
    """Random points of some maps, by which their areas are corrected, as in stereology.

    Its `objects` are the file, plane, row and column of each point, and its `population` counts
    pixels. Where images differ in their pixel sizes, it counts those of the finest.

    Attributes
    ----------
    background : list of str
        The classes that are left out of the shares and the accuracy.
    sizes : dict
        The size of one of those pixels, by the name of the column that a summary has for it.
    """

    background: list[str] = field(default_factory=list)
    sizes: dict[str, float] = field(default_factory=dict)

    noun: ClassVar[str] = "points"

    @classmethod
    def draw_points(
        cls, results: Results, classes: Sequence[str], size: int, seed: int | None = None
    ) -> Self:
        """Draw `size` points. A class gets them by the root of its area, so rare ones count."""
        areas = _mapped_areas(results.rows)[0].groupby(["file", "class"])["weight"].sum()
        numbers = {name: number for number, name in enumerate(classes, 1)}

        def points(file: str, name: str) -> np.ndarray:
            return np.flatnonzero(results.sketches[file].classes == numbers[name])

        areas = areas[[len(points(*key)) > 0 for key in areas.index]]
        if areas.empty:
            raise Refusal("There is nothing to check, since no pixel has a class.")
        chances = areas / np.sqrt(areas.groupby("class").transform("sum"))
        random = np.random.default_rng(seed)
        drawn = []
        counts = random.multinomial(size, chances / chances.sum())
        for (file, name), count in zip(areas.index, counts, strict=True):
            sketch = results.sketches[file]
            for at in random.permutation(points(file, name))[:count] if count else ():
                *plane, row, column = map(int, np.unravel_index(at, sketch.classes.shape))
                place = plane_name(tuple(plane)), sketch.rows[row], sketch.columns[column]
                drawn.append(([file, *map(str, place)], name))
        objects, names = zip(*(drawn[n] for n in random.permutation(len(drawn))), strict=True)
        check = cls(list(objects), list(names), [""] * len(names), {}, {})
        return replace(check, checksums=_area_checksums(results.rows)).measuring(results.rows)

    def measuring(self, table: pd.DataFrame) -> Self:
        """Make a copy with the pixel sizes and the background that its maps' table has now."""
        rows, sizes = _mapped_areas(table)
        by_class = rows.groupby("class")
        population = {name: round(area) for name, area in by_class["weight"].sum().items() if area}
        background = [name for name, count in by_class["share"].count().items() if not count]
        return replace(self, population=population, background=background, sizes=sizes)

    def sample(self, table: pd.DataFrame) -> pd.DataFrame:
        rows = [(file, parse_plane(plane), *map(int, at)) for file, plane, *at in self.objects]
        return pd.DataFrame(rows, columns=["file", "plane", *POINT])

    def is_current(self, table: pd.DataFrame, *, without_border: bool | None = None) -> bool:
        return "pixels" in table and self.checksums == _area_checksums(table)

    def renamed(self, old: str, new: str) -> Self:
        background = [new if name == old else name for name in self.background]
        return replace(super().renamed(old, new), background=background)

    def accuracy(self) -> Estimate:
        """Estimate the share of the area that is mapped rightly, apart from the background."""
        tissue = {name: n for name, n in self.population.items() if name not in self.background}
        return SpotCheck.accuracy(replace(self, population=tissue or self.population))

    def estimate(self, rows: pd.DataFrame, part: Part, raw: pd.Series) -> pd.DataFrame | None:
        """Correct the areas of all maps together, or of one condition's."""
        if not part.condition:
            return self._estimates()
        rows = rows[rows["condition"] == part.condition]
        files = [file for file, *_ in self.objects[: self._reached]]
        if not len(places := np.flatnonzero(np.isin(files, rows["file"].unique()))):
            return None
        predicted, judged = np.take([self.predicted, self.judged], places, axis=1).tolist()
        own = replace(self, predicted=predicted, judged=judged).measuring(rows)
        return replace(own, background=self.background)._estimates()

    def _has_share(self, name: str) -> bool:
        return name not in self.background

    @property
    def _units(self) -> dict[str, float]:
        return self.sizes


def _mapped_areas(table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, float]]:
    """Give the rows of maps a `weight`, and say what one of that measures, if they agree."""
    rows = without_overlaps(table[table["class"].notna()])
    rows = rows.assign(weight=rows["pixels"].astype(float))
    is_stack = rows["volume"].notna()
    if is_stack.nunique() > 1 or rows["frame"].nunique() > 1:  # these add up to no size
        return rows, {}
    plain, in_microns = ("volume", "volume_um3") if is_stack.any() else ("area", "area_um2")
    if rows[in_microns].isna().any():
        return rows, {plain: 1.0}
    finest = float((rows[in_microns] / rows["weight"]).min())
    return rows.assign(weight=rows[in_microns] / finest), {in_microns: finest}


def _area_checksums(table: pd.DataFrame) -> dict[str, int]:
    rows = table[table["class"].notna()]
    keys = pd.DataFrame({name: text_column(rows, name) for name in ("file", "plane", "pixels")})
    return _checksums(keys, text_column(rows, "class"), np.arange(len(rows)), np.arange(0))


def _lower_limit(hits: np.ndarray, seen: np.ndarray, sizes: np.ndarray) -> float:
    """Find the lower limit of the total over strata of these sizes, with `hits` among `seen`.

    Each stratum's Clopper-Pearson margin shrinks as it is exhausted, and the margins add in
    quadrature (the method of variance estimates recovery, MOVER).
    """
    rates = hits / np.maximum(seen, 1)
    limits = np.where(hits > 0, betaincinv(np.maximum(hits, 1), seen - hits + 1, 0.025), 0)
    margins = (rates - limits) * np.sqrt(sizes * (sizes - seen))
    return float(max(sizes @ rates - np.linalg.norm(margins), hits.sum()))


def _population(table: pd.DataFrame, without_border: bool) -> tuple[np.ndarray, ...]:
    """Give each row's class, the rows that may be drawn, and those that are annotated."""
    names, tracks = final_classes(table), track_numbers(table)
    is_counted = counted_rows(table, without_border=without_border) & (names != "")
    is_example = np.isin(tracks, tracks[text_column(table, "annotated") != ""])
    return names, np.flatnonzero(is_counted & ~is_example), np.flatnonzero(is_counted & is_example)


def _keys(table: pd.DataFrame) -> pd.DataFrame:
    """Make text that tells each row from all others."""
    for columns in (KEY, [*KEY, "centroid_row", "centroid_column"]):
        keys = pd.DataFrame({name: text_column(table, name) for name in columns})
        if not keys.duplicated().any():
            return keys
    raise Refusal(
        "Several rows of the table have the same file, plane and label. Give each image's rows "
        'its name in a column "file".'
    )


def _checksums(
    keys: pd.DataFrame, names: np.ndarray, pool: np.ndarray, examples: np.ndarray
) -> dict[str, int]:
    """Digest rows by sums, which hold in any order and when two classes are merged."""
    rows = np.concatenate([pool, examples])
    texts = ("\n".join(key).encode() for key in keys.iloc[rows].itertuples(False, None))
    # CRC is linear, so sums of it collide for similar keys. Its square does not.
    hashes = pd.Series([zlib.crc32(text) ** 2 % (2**31 - 1) for text in texts], dtype=int)
    return {name: int(total) for name, total in hashes.groupby(names[rows]).sum().items()}


#: With fewer, the interval would span most of the scale.
FEWEST_FORECASTS = 10
# A model with a smaller share of the present examples says little about the present one.
_LEAST_SHARE_OF_EXAMPLES = 0.1
# Errors fall at most about with this power of the number of examples.
_LEARNING_POWER = 0.4
# Under this Cohen's κ the classes are not told apart, unless one class is nearly all there is.
_LEAST_KAPPA, _MOST_CHANCE = 0.15, 0.75


class Forecasts(NamedTuple):
    """What a model predicted for random objects, and the classes that they were then given."""

    predicted: np.ndarray
    given: np.ndarray
    #: The examples that the model had then, as a share of those that it has now.
    shares_of_examples: np.ndarray

    @property
    def were_right(self) -> np.ndarray:
        return np.asarray(self.predicted == self.given)

    @property
    def are_near_chance(self) -> bool:
        """Say whether the predictions are hardly better than they would be in another order."""
        if len(self.given) < FEWEST_FORECASTS:
            return False
        chance = np.mean(self.predicted[:, None] == self.given)
        is_hard = chance < _MOST_CHANCE
        return bool(is_hard and self.were_right.mean() - chance < _LEAST_KAPPA * (1 - chance))

    def recent(self) -> "Forecasts":
        """Leave out those of models that had far fewer examples than the present one."""
        kept = self.shares_of_examples >= _LEAST_SHARE_OF_EXAMPLES
        return Forecasts(*(values[kept] for values in self))

    def accuracy(self) -> Estimate | None:
        """Give Wilson's interval, its upper limit raised by what may have been learnt since."""
        if (count := len(self.were_right)) < FEWEST_FORECASTS:
            return None
        from scipy.stats import binomtest  # slow to import

        right = int(self.were_right.sum())
        low, high = binomtest(right, count).proportion_ci(method="wilson")
        errors_left = np.mean(self.shares_of_examples.clip(max=1) ** _LEARNING_POWER)
        return Estimate(right / count, float(low), float(1 - (1 - high) * errors_left))
