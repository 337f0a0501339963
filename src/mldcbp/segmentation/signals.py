"""Turning channels into one plane in which the objects are bright."""

from typing import Literal, get_args

import numpy as np
from scipy.ndimage import gaussian_gradient_magnitude
from skimage.color import hed_from_rgb

#: What sets the objects apart from their background.
Contrast = Literal["bright", "dark", "haematoxylin"]
CONTRASTS: tuple[Contrast, ...] = get_args(Contrast)


def signal(channels: np.ndarray, contrast: Contrast) -> np.ndarray:
    """From (channel, row, column). Missing pixels count as background."""
    values = filled(channels)
    if contrast == "bright":
        return values.mean(axis=0)
    return _density(values).mean(axis=0) if contrast == "dark" else _stains(values)[0]


def filled(channels: np.ndarray) -> np.ndarray:
    """As floats, with the median for what is missing: NaN, or the zeros round an aligned image."""
    values = np.ma.filled(channels.astype(np.float32), np.nan)
    for plane in values:
        if 0 < np.mean(plane == 0) < 0.3:
            low, middle = np.nanquantile(plane[plane != 0], [0.001, 0.5])
            plane[(plane == 0) & (low > middle / 2)] = np.nan
        if not (known := np.isfinite(plane)).all():
            plane[~known] = np.median(plane[known]) if known.any() else 0
    return values


def plausible_contrasts(channels: np.ndarray, *, rgb: bool) -> dict[Contrast, float]:
    """Those that a first look does not rule out, each with the weight that its trial gets."""
    values = channels[:, ::2, ::2]
    low, middle, high = np.quantile(values.mean(axis=0), [0.001, 0.5, 0.999])
    if high - middle > 4 * (middle - low) or low < -0.1 * high:
        return {"bright": 1}
    if not rgb:
        return {"bright": 1, "dark": 1}
    # Transmitted light shows in all three colours somewhere.
    if np.quantile(values.min(axis=0), 0.97) < 0.35 * np.quantile(values, 0.999):
        return {"bright": 1}
    # Between the cells of a smear lies smooth glass. Between nuclei lies more tissue.
    slopes = gaussian_gradient_magnitude(signal(channels, "dark"), 1.5)
    gentle, steep = np.quantile(slopes[::2, ::2], [0.4, 0.95])
    if gentle < 0.1 * steep:
        return {"dark": 1}
    # Haematoxylin outlines nuclei better, unless they are brown with DAB, which hides it.
    haematoxylin, _, dab = _stains(values)
    is_brown = np.mean(dab > haematoxylin.clip(min=0.5)) > 0.01
    return {"dark": 1, "haematoxylin": 0.9 if is_brown else 1.4}


def _density(values: np.ndarray) -> np.ndarray:
    """Optical density, in which uneven light is an offset. A slight veil keeps black finite."""
    values = np.maximum(values, 0)
    return -np.log(values / (values.max() or 1) + 0.03)


def _stains(rgb: np.ndarray) -> np.ndarray:
    """Haematoxylin, eosin and DAB, by Ruifrok and Johnston's colour deconvolution."""
    return np.tensordot(hed_from_rgb.T.astype(np.float32), _density(rgb), 1)
