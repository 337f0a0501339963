"""A Gaussian filter that is several times as fast as scipy's."""

import numpy as np

from mldcbp.core.jit import kernel


def gaussian(planes: np.ndarray, sigma: float) -> np.ndarray:
    """Smooth (plane, row, column) float32 values, repeating those at the edge."""
    reach = round(3 * sigma)
    weights = np.exp(-(np.arange(-reach, reach + 1) ** 2) / (2 * sigma**2))
    return _separable(np.ascontiguousarray(planes), (weights / weights.sum()).astype(np.float32))


@kernel
def _separable(planes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    count, height, width = planes.shape
    out = np.zeros_like(planes)
    reach = len(weights) // 2
    line = np.empty(width + 2 * reach, np.float32)
    for number, row in np.ndindex(count, height):
        inner = line[reach : reach + width]
        target = out[number, row]
        inner[:] = 0
        for tap, weight in enumerate(weights):
            source = planes[number, min(max(row + tap - reach, 0), height - 1)]
            for column in range(width):
                inner[column] += weight * source[column]
        line[:reach] = inner[0]
        line[reach + width :] = inner[-1]
        for tap, weight in enumerate(weights):
            shifted = line[tap : tap + width]
            for column in range(width):
                target[column] += weight * shifted[column]
    return out
