"""Smaller copies of planes, and the way back. The last two axes are rows and columns."""

import numpy as np
from scipy import ndimage as ndi


def block_means(planes: np.ndarray, side: int) -> np.ndarray:
    """The mean of each square of that side. The edge is repeated to fill the last squares."""
    if side == 1:
        return planes
    *stack, height, width = planes.shape
    padding = [(0, 0)] * len(stack) + [(0, -height % side), (0, -width % side)]
    padded = np.pad(planes, padding, "edge")
    squares = padded.reshape(*stack, padded.shape[-2] // side, side, -1, side)
    return squares.mean(axis=(-3, -1), dtype=np.float32)


def repeat(planes: np.ndarray, factor: int, shape: tuple[int, ...]) -> np.ndarray:
    return planes.repeat(factor, -2).repeat(factor, -1)[..., : shape[-2], : shape[-1]]


def interpolate(planes: np.ndarray, factor: int, shape: tuple[int, ...]) -> np.ndarray:
    """Enlarge the means of squares linearly, and continue their slope up to the edge."""
    for axis in (-1, -2):
        last = planes.shape[axis] - 1
        positions = (np.arange(shape[axis], dtype=np.float32) + 0.5) / factor - 0.5
        before = positions.astype(np.int32).clip(0, max(last - 1, 0))
        shares = (positions - before).astype(np.float32).reshape(-1, *[1] * (-1 - axis))
        lower = planes.take(before, axis)
        planes = lower + shares * (planes.take(np.minimum(before + 1, last), axis) - lower)
    return planes


def enlarge(labels: np.ndarray, factor: int, shape: tuple[int, ...]) -> np.ndarray:
    """Enlarge labels with rounded outlines, since steps would be measured as shape."""
    if factor == 1:
        return labels
    is_object = repeat(labels > 0, factor, shape).astype(np.float32)
    inside = ndi.uniform_filter(is_object, 2 * factor + 1, axes=(-2, -1)) > 0.5
    grown = np.where(labels, labels, ndi.maximum_filter(labels, 3, axes=(-2, -1)))
    return repeat(grown, factor, shape) * inside
