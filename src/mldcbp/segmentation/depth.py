"""Joining the sections of one object through the planes of a z-stack."""

from typing import Any

import numpy as np

#: Sections in neighbouring planes are one object from this intersection over union.
LEAST_OVERLAP = 0.25


def join_sections(labels: Any, axis: int) -> None:
    """Renumber in place labels that no two planes share, so that each object has one number."""
    others = [length for number, length in enumerate(labels.shape[:-2]) if number != axis]
    count = 0
    for index in np.ndindex(*others):
        above = np.zeros(labels.shape[-2:], labels.dtype)
        for depth in range(labels.shape[axis]):
            place = *index[:axis], depth, *index[axis:]
            plane = labels[place]
            sections = np.asarray(np.union1d(plane, 0).searchsorted(plane))
            numbers = _matches_above(sections, above)
            new = np.flatnonzero(numbers == 0)[1:]
            numbers[new] = count + 1 + np.arange(len(new))
            count += len(new)
            labels[place] = above = numbers[sections]


def _matches_above(sections: np.ndarray, above: np.ndarray) -> np.ndarray:
    """For each section, the object above that it continues, or 0. Each is continued once."""
    areas = np.bincount(sections.ravel())
    areas_above = np.bincount(above.ravel())
    both = (sections > 0) & (above > 0)
    pairs, shared = np.unique(sections[both] * len(areas_above) + above[both], return_counts=True)
    here, other = np.divmod(pairs, len(areas_above))
    overlaps = shared / (areas[here] + areas_above[other] - shared)
    numbers = np.zeros(len(areas), above.dtype)
    used = set()
    for pair in np.argsort(-overlaps)[: np.count_nonzero(overlaps >= LEAST_OVERLAP)]:
        if not numbers[here[pair]] and other[pair] not in used:
            numbers[here[pair]] = other[pair]
            used.add(other[pair])
    return numbers
