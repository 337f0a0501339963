"""Which examples are too much alike to lie on opposite sides of a split."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mldcbp.classifier.examples import Examples
from mldcbp.core.messages import Refusal
from mldcbp.core.regions import SIDES

Links = tuple[np.ndarray, np.ndarray]

_BETWEEN_IMAGES = 1e7  # pixels


class Holdout(NamedTuple):
    """Two numberings of the examples. Each unit lies within one group."""

    #: Never divided: an object across its planes, a track, a stroke, the copies of an image.
    units: np.ndarray
    #: Held out whole where every class occurs in two of them.
    groups: np.ndarray
    #: What a group is: "group", "image" or "stroke".
    group_name: str
    #: For objects, where each lies. Different images are far apart.
    positions: np.ndarray | None = None


def find_holdout(examples: Examples) -> Holdout:
    """Find the examples that must stay on one side of a split, and those that should."""
    origins = examples.origins
    count = len(examples)
    images = examples.image_numbers
    links = [
        _same_thing(examples, rows)
        for rows in pd.Series(images).groupby(images).indices.values()
        if len(rows) > 1
    ]
    units = _components(count, links)
    if examples.job == "maps":
        return Holdout(units, units, "stroke")
    holdout = _grouped(units, images, origins["group"])
    if examples.job == "images":
        return holdout
    positions = origins["row"], origins["column"], _BETWEEN_IMAGES * images
    return holdout._replace(positions=np.column_stack(positions))


def of_images(fingerprints: np.ndarray, groups: np.ndarray | None) -> Holdout:
    """Describe whole images that are not `Examples`."""
    units = pd.factorize(fingerprints)[0]
    return _grouped(units, fingerprints, np.full(len(units), "") if groups is None else groups)


def are_classes_apart(examples: Examples) -> bool:
    """Say whether some classes have images of their own, in which none of the others occurs."""
    rows = np.arange(len(examples))
    links = [_equal(examples.image_numbers, rows), _equal(examples.classes, rows)]
    return bool(_components(len(rows), links).any())


def _grouped(units: np.ndarray, images: np.ndarray, groups: np.ndarray) -> Holdout:
    named = groups != ""
    count = len(units)
    links = [_equal(images, np.arange(count)), _equal(groups, np.flatnonzero(named))]
    return Holdout(units, _components(count, links), "group" if named.any() else "image")


def _same_thing(examples: Examples, rows: np.ndarray) -> Links:
    """Pair the examples that show one thing, in one image and its copies."""
    origins = {name: values[rows] for name, values in examples.origins.items()}
    top, left, bottom, right = (origins[side] for side in SIDES)
    down = (top + bottom)[:, None] / 2
    across = (left + right)[:, None] / 2
    inside = (top <= down) & (down < bottom) & (left <= across) & (across < right)
    together = inside & inside.T
    one_label = _pairs(origins["label"])
    one_part = _pairs(origins["part"])
    if examples.job == "images":
        linked = np.ones_like(together)
    elif examples.job == "maps":  # strokes of two classes may run side by side
        linked = (one_part & one_label) | (together & (~one_part | _pairs(examples.classes[rows])))
    else:
        # Where one place has other ids on other planes, an id says nothing beyond its plane.
        stacked = together & ~_pairs(origins["plane"])
        renumbered = np.sum(stacked & ~one_label) > np.sum(stacked & one_label)
        linked = together if renumbered else together | one_label
    first, second = np.nonzero(linked)
    return rows[first], rows[second]


def _pairs(values: np.ndarray) -> np.ndarray:
    numbers = pd.factorize(values)[0]
    return np.asarray(numbers[:, None] == numbers)


def _equal(values: np.ndarray, rows: np.ndarray) -> Links:
    _, firsts, inverse = np.unique(values[rows], return_index=True, return_inverse=True)
    return rows, rows[firsts[inverse]]


def _components(count: int, links: list[Links]) -> np.ndarray:
    ends: Any = [np.concatenate([[0], *(link[side] for link in links)]) for side in (0, 1)]
    graph = coo_array((np.ones(len(ends[0]), bool), ends), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


Split = tuple[np.ndarray, np.ndarray]

_NO_GROUPS = (
    " No groups were given, so it holds for more images of these slides or animals, not for a "
    "new one."
)
_TOGETHER = " Copies of an example, and its planes, stayed together."


class Splits(NamedTuple):
    pairs: list[Split]
    #: The protocol, in words.
    protocol: str


@dataclass(frozen=True)
class Protocol:
    """The splits of `evaluate`, whose docstring describes the fields."""

    splits: int = 100
    train_size: float = 0.5
    per_class: int | None = None
    seed: int = 0

    def divide_examples(self, examples: Examples, *, by_image: bool = True) -> Splits:
        """Divide examples into splits.

        Named groups are held out whole. With `by_image` so are the images of regions, where
        every class occurs in two of them.
        """
        units, groups, name, _ = find_holdout(examples)
        classes = examples.classes
        of_regions = examples.job == "regions"
        if name == "group" or (of_regions and by_image and _spread(classes, groups) > 1):
            return self._whole_groups(classes, groups, name)
        pairs, protocol = self.divide(classes, units=units)
        caveat = " Regions of one image are on both sides, so a new image may score lower."
        return Splits(pairs, protocol + (caveat if of_regions else _NO_GROUPS))

    def divide(self, classes: np.ndarray, groups: Any = None, units: Any = None) -> Splits:
        """Divide classes into splits. With `units`, examples that share one stay on one side."""
        if self.splits < 1:
            raise Refusal(f"splits is {self.splits}. Ask for at least one.")
        if groups is not None:
            return self._whole_groups(classes, np.asarray(groups), "group")
        if units is None or len(np.unique(units)) == len(units):
            return self._random(classes)
        _, firsts, members = np.unique(units, return_index=True, return_inverse=True)
        if len(np.unique(classes[firsts])) < len(np.unique(classes)):
            raise TooLittleData("A class has only copies of another's examples. Remove them.")
        pairs, protocol = self._random(classes[firsts])
        whole = [(np.isin(members, train), np.isin(members, test)) for train, test in pairs]
        return Splits(
            [(np.flatnonzero(a), np.flatnonzero(b)) for a, b in whole], protocol + _TOGETHER
        )

    def _random(self, classes: np.ndarray) -> Splits:
        names, sizes = np.unique(classes, return_counts=True)
        mean = f"Mean of {self.splits}"
        if sizes.min() <= (needed := 1 if self.per_class is None else self.per_class) or needed < 1:
            raise TooLittleData(
                f"The class {names[sizes.argmin()].item()!r} has {sizes.min()} example(s). To "
                f"learn from {needed} of each class, every class needs more than that, and at "
                "least two."
            )
        if self.per_class is None:
            from sklearn.model_selection import StratifiedShuffleSplit  # slow to import

            splitter = StratifiedShuffleSplit(
                self.splits, train_size=self.train_size, random_state=self.seed
            )
            pairs = list(splitter.split(classes, classes))
            used = f"{len(pairs[0][0])} of {len(classes)} examples"
            return Splits(pairs, f"{mean} random splits, learning from {used}.")
        random = np.random.default_rng(self.seed)
        members = [np.flatnonzero(classes == name) for name in names]
        chosen = [
            np.concatenate([random.choice(m, needed, replace=False) for m in members])
            for _ in range(self.splits)
        ]
        pairs = [(train, np.setdiff1d(np.arange(len(classes)), train)) for train in chosen]
        return Splits(pairs, f"{mean} random splits, learning from {needed} examples per class.")

    def _whole_groups(self, classes: np.ndarray, groups: np.ndarray, name: str) -> Splits:
        if groups.shape != classes.shape:
            raise Refusal(
                f"There are {len(classes)} images but {groups.size} groups. Give one each."
            )
        if (count := len(np.unique(groups))) < 2:
            raise TooLittleData(
                "All images are in one group, so none can be held out. Give at least two."
            )
        from sklearn.model_selection import GroupKFold  # slow to import

        folds = GroupKFold(max(2, min(self.splits, count)), shuffle=True, random_state=self.seed)
        pairs = list(folds.split(classes, classes, groups))
        if any(len(np.unique(classes[train])) < 2 for train, _ in pairs):
            raise TooLittleData(
                "Holding out a group leaves one class to learn from. Add more groups."
            )
        protocol = f"Each of {count} {name}s held out whole, in {len(pairs)} folds."
        lone = [
            str(kind) for kind in np.unique(classes) if len(np.unique(groups[classes == kind])) < 2
        ]
        if lone:
            protocol += f" Found in one group only, and so never recognised: {', '.join(lone)}."
        return Splits(pairs, protocol)


def cross_validation(classes: np.ndarray, holdout: Holdout, folds: int = 5) -> Splits:
    """Make folds that keep each group whole if they can, else neighbours, and each unit always."""
    units, groups, name, positions = holdout
    if pairs := _stratified_folds(classes, groups, folds):
        caveat = _NO_GROUPS if name == "image" else ""
        return Splits(
            pairs, f"{len(pairs)}-fold cross-validation, holding out whole {name}s.{caveat}"
        )
    if positions is not None and (pairs := _neighbourhoods(classes, units, positions, folds)):
        return Splits(
            pairs,
            f"{len(pairs)}-fold cross-validation, holding out neighbouring examples together. "
            f"Whole {name}s could not be held out, as that needs each class in two of them, so it "
            f"speaks only for the places of the examples, and a new {name} may score much lower.",
        )
    if pairs := _stratified_folds(classes, units, folds):
        return Splits(
            pairs,
            f"{len(pairs)}-fold cross-validation over single examples. Whole {name}s could not be "
            f"held out, as that needs each class in two of them, so a new {name} may score lower.",
        )
    what = "separate strokes" if name == "stroke" else "examples that are not one object or image"
    raise TooLittleData(f"Too little data for a score: each class needs two {what}.")


def _spread(classes: np.ndarray, groups: np.ndarray) -> int:
    """Count the fewest groups that any class occurs in."""
    return min(len(np.unique(groups[classes == name])) for name in np.unique(classes))


def _neighbourhoods(
    classes: np.ndarray, units: np.ndarray, positions: np.ndarray, folds: int
) -> list[Split]:
    """Make folds of one cluster of places from each class, or none unless all can be learnt."""
    _, firsts, members = np.unique(units, return_index=True, return_inverse=True)
    fold_of_unit = np.zeros(len(firsts), int)
    for name in np.unique(classes):
        if len(of_class := np.flatnonzero(classes[firsts] == name)) < 2:
            return []
        from sklearn.cluster import AgglomerativeClustering  # slow to import

        clusters = AgglomerativeClustering(min(folds, len(of_class)))
        fold_of_unit[of_class] = clusters.fit_predict(positions[firsts[of_class]])
    fold = fold_of_unit[members]
    return [(np.flatnonzero(fold != n), np.flatnonzero(fold == n)) for n in np.unique(fold)]


def _stratified_folds(classes: np.ndarray, groups: np.ndarray, folds: int) -> list[Split]:
    """Make stratified folds, or none unless every fold can learn every class."""
    names, sizes = np.unique(classes, return_counts=True)
    distinct = np.unique(groups)
    if _spread(classes, groups) < 2:
        return []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        from sklearn.model_selection import StratifiedGroupKFold  # slow to import

        splitter = StratifiedGroupKFold(min(folds, len(distinct), sizes.max()))
        pairs = [
            (train, test) for train, test in splitter.split(classes, classes, groups) if len(test)
        ]
    if all(len(np.unique(classes[train])) == len(names) for train, _ in pairs):
        return pairs
    return [(np.flatnonzero(groups != name), np.flatnonzero(groups == name)) for name in distinct]


class TooLittleData(Refusal):
    """No split leaves every class something to learn from."""
