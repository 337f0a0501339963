"""Which examples are too much alike to lie on opposite sides of a split."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mldcbp.classifier.examples import Examples
from mldcbp.core.sections import SIDES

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
    origins = examples.origins
    count = len(examples)
    images = _images(examples)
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
    positions = origins["row"], origins["column"], _BETWEEN_IMAGES * pd.factorize(images)[0]
    return holdout._replace(positions=np.column_stack(positions))


def of_images(fingerprints: np.ndarray, groups: np.ndarray | None) -> Holdout:
    """For whole images that are not `Examples`."""
    units = pd.factorize(fingerprints)[0]
    return _grouped(units, fingerprints, np.full(len(units), "") if groups is None else groups)


def are_classes_apart(examples: Examples) -> bool:
    """Whether some classes have images of their own, in which none of the others occurs."""
    rows = np.arange(len(examples))
    links = [_equal(_images(examples), rows), _equal(examples.classes, rows)]
    return bool(_components(len(rows), links).any())


def _images(examples: Examples) -> np.ndarray:
    origins = examples.origins
    # A flat image has no fingerprint, and so is a copy of nothing but itself.
    part_names = origins["name"] + np.char.add("/", origins["part"].astype(str)).astype(object)
    return np.where(origins["fingerprint"] == "", part_names, origins["fingerprint"])


def _grouped(units: np.ndarray, images: np.ndarray, groups: np.ndarray) -> Holdout:
    named = groups != ""
    count = len(units)
    links = [_equal(images, np.arange(count)), _equal(groups, np.flatnonzero(named))]
    return Holdout(units, _components(count, links), "group" if named.any() else "image")


def _same_thing(examples: Examples, rows: np.ndarray) -> Links:
    """Among the examples of one image and its copies, the pairs that show one thing."""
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
