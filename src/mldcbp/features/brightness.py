"""How bright a region or a window is, which is all that the control beside a score knows."""

import math
from typing import Any

import numpy as np

_SAMPLE = 2**16


def brightness_statistics(pixels: Any, mask: Any = None) -> np.ndarray:
    """Measure the median, mean and deviation of each channel of (..., channel, row, column)."""
    stride = max(1, math.isqrt(pixels.size // pixels.shape[-3] // _SAMPLE))
    sample = np.asanyarray(pixels[..., ::stride, ::stride]).astype(float)
    sample = np.ma.filled(sample, np.nan).swapaxes(0, -3)
    inside = np.isfinite(sample).all(axis=0)
    if mask is not None:
        inside &= np.asarray(mask[::stride, ::stride])
    if not (count := np.count_nonzero(inside)):
        return np.zeros(3 * len(sample))
    values = np.sort([channel[inside] for channel in sample])
    medians = (values[:, (count - 1) // 2] + values[:, count // 2]) / 2
    return np.concatenate([medians, values.mean(axis=1), values.std(axis=1)])


def window_brightness(pixels: np.ndarray, centres: np.ndarray, window: int) -> np.ndarray:
    """Estimate `brightness_statistics` from 9×9 pixels in the window round each centre."""
    offsets = np.linspace(-window / 2, window / 2, 9).astype(int)
    rows, columns = (
        (coordinates[:, None] + offsets).clip(0, side - 1)
        for coordinates, side in zip(centres.T, pixels.shape[1:], strict=True)
    )
    samples = pixels[:, rows[:, :, None], columns[:, None]].reshape(
        len(pixels), -1, len(offsets) ** 2
    )
    values = np.ma.filled(samples.astype(float), np.nan)
    is_known = np.isfinite(values)
    counts = is_known.sum(axis=2, keepdims=True).clip(min=1)
    ordered = np.sort(np.where(is_known, values, np.inf))
    medians = np.take_along_axis(ordered, np.dstack([(counts - 1) // 2, counts // 2]), 2).mean(2)
    means = np.sum(values / counts, axis=2, where=is_known, keepdims=True)
    variances = np.sum((values - means) ** 2 / counts, axis=2, where=is_known)
    return np.vstack([np.nan_to_num(medians, posinf=0), means[..., 0], np.sqrt(variances)]).T
