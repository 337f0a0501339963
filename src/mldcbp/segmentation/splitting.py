"""Parting a mask into objects. Arrays are (depth, row, column), with one plane for 2D.

A watershed of the distance to the background gives pieces. Neighbouring pieces are then merged,
unless a neck or a dark line lies between them, or two ellipses fit them better than one.
"""

from typing import NamedTuple

import numpy as np

from mldcbp.core.jit import inlined, kernel
from mldcbp.segmentation.foreground import Size

#: The weights of the evidence for two objects: a constant, the neck, the better fit of two
#: ellipses, the dark line, and the logarithm of the smaller piece's size.
WEIGHTS = np.array([-0.2, 1.4, 2.7, 0.5, 0.1])
# The columns of a piece's sums: its pixels, their coordinates and products, and its brightness.
_COUNT, _FIRST, _SECOND, _BRIGHTNESS, _COLUMNS = 0, 1, 4, 13, 14


class Pieces(NamedTuple):
    """Labels, and for each label from 0 its measures. Some labels have no pixels."""

    labels: np.ndarray
    counts: np.ndarray
    #: The share of the ellipse or ellipsoid with its moments that it fills: at most 1.
    fills: np.ndarray
    #: Within the planes: 1 for a disc, and less for a long shape.
    roundness: np.ndarray
    #: The number of planes that it spans, if it is an ellipsoid.
    thickness: np.ndarray
    brightness: np.ndarray


def split(mask: np.ndarray, brightness: np.ndarray, size: Size) -> Pieces:
    """Split a mask into objects, given a `brightness` that is positive in it."""
    distances = size.smooth(_distances(mask, int(2 * size.diameter)), 0.05)
    # A frame of background spares the kernels every check of bounds.
    frame = [(int(len(mask) > 1),) * 2, (1, 1), (1, 1)]
    inner = tuple(slice(before, -after or None) for before, after in frame)
    relief = np.pad(distances * mask, frame)
    brightness = np.pad(brightness, frame)
    shifts = np.indices([1 + 2 * before for before, _ in frame]).reshape(3, -1).T
    offsets = (shifts - shifts[len(shifts) // 2]) @ (np.array(relief.strides) // relief.itemsize)
    basins, summits = _basins(relief.ravel(), offsets)
    basins = basins.reshape(relief.shape)

    sums = _sums(basins, brightness, len(summits))
    dimensions = 2 + (len(mask) > 1)
    typical = size.area * max(1, min(2 / 3 * size.planes, len(mask)))
    borders = _borders(basins, relief, brightness)
    merged = _merge(sums, summits, *borders, dimensions, typical, WEIGHTS)
    counts = sums[:, _COUNT] * (merged == np.arange(len(merged)))
    fills, roundness, thickness = _shapes(sums, dimensions)
    means = sums[:, _BRIGHTNESS] / np.maximum(counts, 1)
    return Pieces(merged[basins[inner]], counts, fills, roundness, thickness, means)


def _borders(
    basins: np.ndarray, relief: np.ndarray, brightness: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List each pair of neighbours with their border's width and brightness, widest first."""
    labels = basins.ravel()
    places, beside = [], []
    for step in np.array(basins.strides)[np.array(basins.shape) > 1] // basins.itemsize:
        here = labels[:-step]
        there = labels[step:]
        places.append(np.flatnonzero((here != there) & (here > 0) & (there > 0)))
        beside.append(places[-1] + step)
    sides = np.array([np.concatenate(places), np.concatenate(beside)])
    first, second = np.sort(labels[sides].astype(np.int64), axis=0)
    keys, border = np.unique(first << 32 | second, return_inverse=True)
    depths = relief.ravel()[sides].min(axis=0)
    widths = np.zeros(len(keys), np.float32)
    np.maximum.at(widths, border, depths)
    # Weighted by depth, because every border is dark at its ends.
    weighted = np.bincount(border, depths * brightness.ravel()[sides].min(axis=0))
    levels = weighted / np.bincount(border, depths)
    order = np.argsort(-widths, kind="stable")
    pairs = np.column_stack([keys >> 32, keys & 0xFFFFFFFF])
    return pairs[order], widths[order], levels[order]


@kernel
def _distances(mask: np.ndarray, most: int) -> np.ndarray:
    """Measure the Euclidean distance to the background within each plane, up to `most`.

    Not across planes: in flat nuclei that distance would be their thickness everywhere.
    """
    depth, height, width = mask.shape
    distances = np.zeros(mask.shape, np.float32)
    vertical = np.empty((height, width), np.int32)
    for plane in range(depth):
        for row in range(height):
            for column in range(width):
                above = vertical[row - 1, column] if row else most
                vertical[row, column] = min(above + 1, most) if mask[plane, row, column] else 0
        for row in range(height - 2, -1, -1):
            for column in range(width):
                vertical[row, column] = min(vertical[row, column], vertical[row + 1, column] + 1)
        for row in range(height):
            line = vertical[row]
            for column in range(width):
                best = line[column] * line[column]
                step = 1
                while step * step < best:
                    left = line[column - step] if column >= step else most
                    right = line[column + step] if column + step < width else most
                    best = min(best, step * step + min(left, right) ** 2)
                    step += 1
                distances[plane, row, column] = np.sqrt(np.float32(best))
    return distances


@kernel
def _basins(relief: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Label each positive pixel by the summit that it climbs to. Returns their heights too."""
    uphill = np.zeros(len(relief), np.int32)
    labels = np.zeros(len(relief), np.int32)
    count = 0
    for place in range(len(relief)):
        if relief[place] > 0:
            best = place
            for offset in offsets:  # rising, so that a tie always goes the same way
                if relief[place + offset] >= relief[best]:
                    best = place + offset
            uphill[place] = best
            if best == place:
                count += 1
                labels[place] = count
    summits = np.zeros(count + 1, np.float32)
    for place in range(len(relief)):
        if relief[place] > 0:
            known = place
            while not labels[known]:
                known = uphill[known]
            label = labels[known]
            labels[place] = label
            summits[label] = max(summits[label], relief[place])
    return labels, summits


@kernel
def _sums(labels: np.ndarray, brightness: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((count, _COLUMNS))
    for plane in range(labels.shape[0]):
        for row in range(labels.shape[1]):
            for column in range(labels.shape[2]):
                label = labels[plane, row, column]
                if label:
                    position = plane, row, column
                    sums[label, _COUNT] += 1
                    sums[label, _BRIGHTNESS] += brightness[position]
                    for axis in range(3):
                        sums[label, _FIRST + axis] += position[axis]
                        for other in range(axis + 1):
                            product = position[axis] * position[other]
                            sums[label, _SECOND + 3 * axis + other] += product
    return sums


@inlined
def _covariance(sums: np.ndarray, axis: int, other: int) -> float:
    count = sums[_COUNT]
    product = sums[_SECOND + 3 * axis + other] / count
    means = sums[_FIRST + axis] * sums[_FIRST + other] / count**2
    return product - means + (axis == other) / 12  # a pixel has a variance of its own


@kernel
def _shape(sums: np.ndarray, dimensions: int) -> tuple[float, float, float]:
    """Measure the ellipse or ellipsoid with these moments: size, roundness and thickness."""
    zz = _covariance(sums, 0, 0)
    yy = _covariance(sums, 1, 1)
    xx = _covariance(sums, 2, 2)
    yz = _covariance(sums, 1, 0)
    xz = _covariance(sums, 2, 0)
    xy = _covariance(sums, 2, 1)
    flat = yy * xx - xy * xy
    roundness = 2 * np.sqrt(flat) / (yy + xx)
    if dimensions == 2:
        return 4 * np.pi * np.sqrt(flat), roundness, 1.0
    determinant = zz * flat - yz * (yz * xx - xy * xz) + xz * (yz * xy - yy * xz)
    return 4 / 3 * np.pi * np.sqrt(125 * determinant), roundness, np.sqrt(20 * zz)


@kernel
def _shapes(sums: np.ndarray, dimensions: int) -> np.ndarray:
    shapes = np.ones((3, len(sums)))
    for label in range(1, len(sums)):
        fitted, shapes[1, label], shapes[2, label] = _shape(sums[label], dimensions)
        shapes[0, label] = sums[label, _COUNT] / fitted
    return shapes


@inlined
def _root(parents: np.ndarray, label: int) -> int:
    while parents[label] != label:
        parents[label] = parents[parents[label]]
        label = parents[label]
    return label


@kernel
def _merge(
    sums: np.ndarray,
    summits: np.ndarray,
    pairs: np.ndarray,
    widths: np.ndarray,
    levels: np.ndarray,
    dimensions: int,
    typical: float,
    weights: np.ndarray,
) -> np.ndarray:
    """Find the label that each piece ends up with. `sums` and `summits` grow in place."""
    parents = np.empty(len(sums), np.int32)
    for label in range(len(parents)):
        parents[label] = label
    both = np.empty(_COLUMNS)
    # The plainest cases go first, and each merge can make another one plain.
    for limit in (weights[0], 0.0, 0.0):
        for border in range(len(pairs)):
            one = _root(parents, pairs[border, 0])
            other = _root(parents, pairs[border, 1])
            if one == other:
                continue
            for column in range(_COLUMNS):
                both[column] = sums[one, column] + sums[other, column]
            count, other_count = sums[one, _COUNT], sums[other, _COUNT]
            apart = _shape(sums[one], dimensions)[0] + _shape(sums[other], dimensions)[0]
            misfit = (_shape(both, dimensions)[0] - apart) / np.sqrt(count * other_count)
            dimmer = min(sums[one, _BRIGHTNESS] / count, sums[other, _BRIGHTNESS] / other_count)
            evidence = (
                weights[0]
                + weights[1] * (1 - widths[border] / min(summits[one], summits[other]))
                + weights[2] * min(misfit, 0.4)
                + weights[3] * (1 - levels[border] / dimmer)
                + weights[4] * np.log(min(count, other_count) / typical)
            )
            if evidence < limit:
                parents[other] = one
                summits[one] = max(summits[one], summits[other])
                for column in range(_COLUMNS):
                    sums[one, column] = both[column]
    for label in range(len(parents)):
        parents[label] = _root(parents, label)
    return parents
