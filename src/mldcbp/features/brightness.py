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
    values = np.ma.masked_invalid(samples.astype(float))
    return np.ma.vstack([np.ma.median(values, axis=2), values.mean(2), values.std(2)]).filled(0).T
