"""Turning channels into one signal in which the objects are bright."""

from typing import Literal, get_args

import numpy as np
from scipy import ndimage as ndi

from mldcbp.core.smoothing import gaussian

#: What sets the objects apart from their background.
Contrast = Literal["bright", "dark", "haematoxylin"]
CONTRASTS: tuple[Contrast, ...] = get_args(Contrast)

#: Less haematoxylin than this is bare glass.
FAINTEST_STAIN = 0.04
# Weights of the optical densities of red, green and blue. Haematoxylin absorbs red, and so do
# blood and dirt, but they absorb blue too. Full colour deconvolution would amplify the noise.
_HAEMATOXYLIN = np.array([1, 0.1, -0.7], np.float32)


def signal(channels: np.ndarray, contrast: Contrast) -> np.ndarray:
    """Make the signal of (..., channel, row, column), with NaN where pixels are missing."""
    values = with_nan(channels)
    if contrast == "bright":
        return values.mean(axis=-3)
    density = _density(values)
    if contrast == "dark":
        return density.mean(axis=-3)
    return np.einsum("c,...cij->...ij", _HAEMATOXYLIN, density)


def without_dark_nuclei(density: np.ndarray) -> np.ndarray:
    """Cap the density at that of usual stain, so that a cell is outlined and not its nucleus."""
    known = density[np.isfinite(density)][::7]
    stained = known[known > np.quantile(known, 0.05) + 0.1] if known.size else known
    return np.minimum(density, np.median(stained)) if stained.size else density


def with_nan(channels: np.ndarray) -> np.ndarray:
    """Convert to floats, with NaN for what is masked, infinite, or an aligned image's margin."""
    values = np.ma.filled(channels.astype(np.float32, order="C"), np.nan)
    if channels.dtype.kind == "f":
        values[np.isinf(values)] = np.nan
    for plane in values.reshape(-1, *values.shape[-3:]):
        if not plane[0].all():
            plane[:, _margin(plane.any(axis=0))] = np.nan
    return values


def filled(channels: np.ndarray) -> np.ndarray:
    """Convert to floats, with each channel's median where `with_nan` gives NaN."""
    values = with_nan(channels)
    for plane in values:
        if not (known := np.isfinite(plane)).all():
            plane[~known] = np.median(plane[known]) if known.any() else 0
    return values


def is_transmitted_colour(rgb: np.ndarray) -> bool:
    """Say whether three channels look like one colour picture in transmitted light."""
    values = rgb[:, ::4, ::4]
    if _is_dark_field(values) or not values.std(axis=(1, 2)).all():
        return False
    # White light shows in all three colours somewhere, and a stain dims them together.
    has_white = np.quantile(values.min(axis=0), 0.97) > 0.35 * np.quantile(values, 0.999)
    return bool(
        has_white and np.corrcoef(values.reshape(3, -1)).max(where=np.eye(3) == 0, initial=0) > 0.5
    )


def grey_contrasts(plane: np.ndarray) -> dict[Contrast, float]:
    """List the contrasts that a first look does not rule out, with the weights of their trials."""
    return {"bright": 1} if _is_dark_field(plane[None, ::2, ::2]) else {"bright": 1, "dark": 1}


def colour_contrasts(rgb: np.ndarray) -> dict[Contrast, float]:
    """List the contrasts of a colour picture in transmitted light, with their trials' weights."""
    density = _density(rgb)
    # Haematoxylin outlines nuclei better, unless they are brown with DAB, which hides it.
    red, green, blue = density[:, ::4, ::4]
    is_brown = np.mean((blue > green) & (blue > red + 0.4)) > 0.01
    return {"dark": 1, "haematoxylin": 0.9 if is_brown or is_smear(rgb) else 2.5}


def is_smear(rgb: np.ndarray) -> bool:
    """Say whether smooth glass lies between the objects. In a section, more tissue does."""
    smooth = gaussian(_density(rgb).mean(axis=0, keepdims=True), 1.5)[0, ::2, ::2]
    gentle, steep = np.quantile(np.hypot(*np.gradient(smooth)), [0.4, 0.95])
    return bool(gentle < 0.1 * steep)


def _is_dark_field(channels: np.ndarray) -> bool:
    low, middle, high = np.quantile(channels.mean(axis=0), [0.001, 0.5, 0.999])
    return bool(high - middle > 4 * (middle - low) or low < -0.1 * high)


def _margin(is_lit: np.ndarray) -> np.ndarray:
    """Mark the zeros around one field. Around many separate objects, zeros are the background."""
    nothing = np.zeros_like(is_lit)
    if is_lit[[0, -1]].all() and is_lit[:, [0, -1]].all():
        return nothing
    pieces = np.bincount(ndi.label(is_lit)[0].ravel())[1:]
    if 2 * pieces.max(initial=0) <= pieces.sum():
        return nothing
    # Single zeros are dark pixels, so a margin is a straight run of them.
    down, across = (ndi.grey_closing(is_lit, size) for size in ((15, 1), (1, 15)))
    dark = ndi.label(~is_lit)[0]
    at_edge = np.concatenate([dark[[0, -1]].ravel(), dark[:, [0, -1]].ravel()])
    return np.isin(dark, np.intersect1d(at_edge, dark[~(down & across)]))


def _density(values: np.ndarray) -> np.ndarray:
    """Compute optical density, in which uneven light is an offset. A veil keeps black finite."""
    density = np.maximum(values, 0)
    density /= np.fmax.reduce(density, axis=None) or 1
    density += 0.03
    return np.negative(np.log(density, out=density), out=density)


def block_means(planes: np.ndarray, side: int) -> np.ndarray:
    """Take the mean of each square of that side. The edge is repeated to fill the last squares."""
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
