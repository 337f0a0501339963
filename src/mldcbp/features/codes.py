"""Code maps and their histograms: exact, at a coarser scale, or only above the noise."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from mldcbp.core.image import Image, as_image, check_size, is_lazy, overlay, to_grey
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import Box
from mldcbp.core.parallel import Progress, run_jobs, thread_count
from mldcbp.core.smoothing import gaussian
from mldcbp.core.tiles import TILE_SIDE, Tile, cut, middle_box
from mldcbp.descriptors import MLDCBP, Descriptor, get_descriptor
from mldcbp.descriptors.base import plain_pixels
from mldcbp.descriptors.cross_binary import encode_span
from mldcbp.features.filters import halved
from mldcbp.features.pyramid import SCALES, pyramid, single_precision


def codes(
    image: Any,
    *,
    channel_axis: int | None = None,
    descriptor: str | Descriptor = "MLD-CBP",
    scale: int = 1,
    progress: Progress | None = None,
) -> Any:
    """Compute the code of every pixel, plane by plane (doi:10.1016/j.engappai.2020.103743).

    Parameters
    ----------
    image : (..., rows, columns) array of any real type
        A plane or a stack: numpy, dask or zarr.
    channel_axis : int, optional
        The axis of the channels, which are merged into grey.
    descriptor : str or Descriptor
        Whose codes to give.
    scale : 1, 2, 4, 8, 16 or 32
        The step in pixels between the samples of MLD-CBP's pattern. The paper's is 1.
    progress : callable, optional
        Called with (done, total). It may raise to stop the work.

    Returns
    -------
    (code planes, ..., rows, columns) uint16 array
        MLD-CBP has two code planes, one for each encoder. They hold `NO_CODE` where the 5×5
        window leaves the image or holds a missing pixel. It is a dask array if `image` is a
        dask or zarr array.

    Examples
    --------
    >>> maps = codes(np.ones((5, 5)))
    >>> maps.shape
    (2, 5, 5)
    >>> maps[0, 2].tolist()  # in a flat area, all nine bits are set
    [512, 512, 511, 512, 512]
    """
    picture = as_image(image, channel_axis=channel_axis)
    coder = at_scale(get_descriptor(descriptor), scale)
    check_size(picture, coder.reach)
    if is_lazy(picture.data):
        return _lazy_codes(picture, coder)
    result: Any = np.empty((len(coder.bins), *picture.shape), np.uint16)

    def write(plane: np.ndarray, statistics: Any, tile: Tile, target: np.ndarray) -> None:
        target[:, *tile.box] = _encode(coder, plane[:, *tile.window], statistics, tile.core)

    tiles = _bands(picture, coder.reach)
    jobs = [
        (picture.data[index], statistics, tile, result[:, *index])
        for index, statistics in _statistics_by_plane(picture, coder).items()
        for tile in tiles
    ]
    list(run_jobs(write, jobs, len(jobs), progress))
    return result


def histogram(
    image: Any,
    mask: Any = None,
    *,
    channel_axis: int | None = None,
    descriptor: str | Descriptor = "MLD-CBP",
    progress: Progress | None = None,
) -> np.ndarray:
    """Count how often each code occurs.

    Parameters
    ----------
    image : (..., rows, columns) array of any real type
        The planes of a stack are added up.
    mask : (..., rows, columns) or (rows, columns) array, optional
        Only codes whose centre lies in it count. Their windows may reach outside.
    channel_axis : int, optional
        The axis of the channels, which are merged into grey.
    descriptor : str or Descriptor
        What to count.
    progress : callable, optional
        Called with (done, total). It may raise to stop the work.

    Returns
    -------
    (bins,) int64 array
        For MLD-CBP, the 512 counts of encoder 1, then the 512 of encoder 2.

    Examples
    --------
    >>> counts = histogram(np.ones((6, 6)))
    >>> counts.shape, counts[[511, 1023]].tolist()
    ((1024,), [4, 4])
    """
    picture = as_image(image, channel_axis=channel_axis)
    coder = get_descriptor(descriptor)
    check_size(picture, coder.reach)
    inside = None if mask is None else overlay(mask, picture, "mask")
    tiles = _bands(picture, coder.reach)
    by_plane = _statistics_by_plane(picture, coder)
    jobs = (
        (
            coder,
            picture.data[*index, :, *tile.window],
            statistics,
            tile.core,
            None if inside is None else inside[*index, *tile.box],
        )
        for index, statistics in by_plane.items()
        for tile in tiles
    )
    total = len(tiles) * len(by_plane)
    counts = np.asarray(
        sum(run_jobs(count_window, jobs, total, progress, remote=is_lazy(picture.data)))
    )
    if not counts.any():
        cause = "Every window of the image holds a missing pixel"
        if mask is not None:
            cause = "The mask is empty, or covers only the border or missing pixels"
        raise Refusal(f"{cause}, so there are no codes to count.")
    return counts


def plane_statistics(descriptor: Descriptor, plane: Any) -> Any:
    """Measure what the descriptor needs to know of (channel, row, column), if anything."""
    return descriptor.survey(to_grey(plane)) if descriptor.takes_survey else None


def _statistics_by_plane(image: Image, descriptor: Descriptor) -> dict[tuple[int, ...], Any]:
    return {
        index: plane_statistics(descriptor, image.data[index]) for index in image.plane_indices()
    }


def _bands(image: Image, margin: int) -> list[Tile]:
    """Cut a plane into bands of whole rows, which need no copy and give the same counts."""
    height, width = image.shape[-2:]
    if is_lazy(image.data):
        return cut((height, width), margin, size=(2 * TILE_SIDE, 2 * TILE_SIDE))
    share = math.ceil(height / thread_count())
    rows = min(max(share, 2**19 // width), 2**21 // width)  # enough work to repay a thread
    return cut((height, width), margin, size=(max(rows, 16), width))


def _encode(descriptor: Descriptor, window: np.ndarray, statistics: Any, core: Box) -> np.ndarray:
    return descriptor.encode(to_grey(window), statistics)[:, *core]


def count_window(
    descriptor: Descriptor, window: np.ndarray, statistics: Any, core: Box, mask: np.ndarray | None
) -> np.ndarray:
    if mask is None:
        return descriptor.count(to_grey(window), statistics)
    inside = _encode(descriptor, window, statistics, core)[:, mask.astype(bool)]
    planes = zip(inside, descriptor.bins, strict=True)
    return np.concatenate([np.bincount(plane, minlength=n)[:n] for plane, n in planes])


def _lazy_codes(image: Image, descriptor: Descriptor) -> Any:
    import dask.array
    from dask.array.overlap import ensure_minimum_chunksize, overlap

    *stack, _, rows, columns = range(image.data.ndim)
    reach = descriptor.reach
    by_plane = _statistics_by_plane(image, descriptor)
    sides = [ensure_minimum_chunksize(reach, _at_most(side)) for side in image.data.chunks[-2:]]
    chunked = image.data.rechunk((*[1] * len(stack), -1, *sides))
    windows = overlap(chunked, {rows: reach, columns: reach}, boundary="none")

    def encode(window: np.ndarray, block_id: tuple[int, ...]) -> np.ndarray:
        *index, _, row, column = block_id
        top, left = reach * (row > 0), reach * (column > 0)
        core = slice(top, top + sides[0][row]), slice(left, left + sides[1][column])
        plane = _encode(descriptor, window[(0,) * len(stack)], by_plane[tuple(index)], core)
        return plane[(None,) * len(stack)]

    chunks = (*chunked.chunks[:-3], (len(descriptor.bins),), *sides)
    meta = np.empty((0,) * windows.ndim, np.uint16)
    return dask.array.moveaxis(windows.map_blocks(encode, chunks=chunks, meta=meta), -3, 0)


def _at_most(chunks: tuple[int, ...], side: int = 4 * TILE_SIDE) -> tuple[int, ...]:
    """Divide any chunks that are longer than `side`."""
    return tuple(b - a for n in chunks for a, b in pairwise([*range(0, n, side), n]))


# Noise is what has less contrast than this many times that of white noise of the plane's size.
_NOISE_FACTOR = 2.5
# That limit is kept within these shares of the plane's highest contrast, so that smooth haze is
# hidden, and a texture that is all fine grain is not.
_LIMIT_SHARES = 0.12, 0.3
_SURVEYED_SIDE = 1024


@dataclass(frozen=True, kw_only=True)
class ScaledCodes(Descriptor):
    """The pattern's samples are `scale` pixels apart, in an image that is smoothed to suit.

    These are the codes that the default classifier counts. At scale 1 they are the paper's.
    """

    bins = MLDCBP.bins

    scale: int = 1
    #: Give no code where there is no more contrast than noise has.
    above_noise: bool = False

    def __post_init__(self) -> None:
        if self.scale not in SCALES:
            raise Refusal(f"The scale is {self.scale!r}. Choose from {SCALES}.")

    @property
    def reach(self) -> int:  # type: ignore[override]
        return 4 * self.scale - 2 + self.above_noise * (self.scale + 2)

    @property
    def takes_survey(self) -> bool:
        return self.above_noise

    def survey(self, plane: Any) -> float:
        """Find the contrast under which a window is noise, from the middle of the plane."""
        box = middle_box(plane.shape, _SURVEYED_SIDE)
        pixels, missing = plain_pixels(np.asanyarray(plane[box]))
        if missing is not None:
            pixels = np.where(
                missing, np.median(pixels[~missing]) if not missing.all() else 0, pixels
            )
        values = single_precision(pixels[None])[0]
        # What is left of a 2×2 square without its mean and its slopes is mostly noise.
        twists = halved(values * (-1) ** np.indices(pixels.shape).sum(axis=0))
        noise = np.random.default_rng(0).normal(size=(1, 96, 96)) * 3 * np.median(abs(twists))
        highest = np.quantile(self._contrast(self.smoothed(values[0])), 0.995)
        expected = np.median(self._contrast(self.smoothed(noise[0])))
        return float(np.clip(_NOISE_FACTOR * expected, *np.multiply(_LIMIT_SHARES, highest)))

    def smoothed(self, pixels: np.ndarray) -> np.ndarray:
        planes = single_precision(pixels[None])[0]
        list(pyramid(planes, None, [self.scale]))
        return np.asarray(planes[0])

    def fill(self, pixels: np.ndarray, survey: Any, codes: np.ndarray) -> None:
        smooth = self.smoothed(pixels)
        height, width = pixels.shape
        reach = self.reach
        kept_codes: Any = np.empty_like(codes)
        if self.scale == 1:
            MLDCBP().fill(pixels, None, kept_codes)
        else:
            start = reach * (width + 1)
            stop = (height - reach) * width - reach
            both, contrast = (np.empty((1, stop - start), kind) for kind in (np.uint32, np.float32))
            steps = self.scale * width, self.scale
            encode_span(
                smooth.reshape(1, -1), np.zeros(1, np.intp), (start, stop), steps, both, contrast
            )
            kept_codes.reshape(2, -1)[:, start:stop] = both[0] & 511, both[0] >> 16 & 511
        if self.above_noise:
            kept_codes[:, self._contrast(smooth) <= survey] = self.no_code
        codes[:, reach:-reach, reach:-reach] = kept_codes[:, reach:-reach, reach:-reach]

    def _contrast(self, smooth: np.ndarray) -> np.ndarray:
        """Measure the deviation around each pixel, once the finest noise is smoothed away."""
        values = gaussian(smooth[None], 0.7)
        values -= values.mean()  # or the squares would lose their digits
        variances = gaussian(values**2, self.scale) - gaussian(values, self.scale) ** 2
        return np.asarray(np.sqrt(variances[0].clip(min=0)))


ScaledCodes.name = MLDCBP.name  # set afterwards, since a name in its body would register it


def at_scale(descriptor: Descriptor, scale: int = 1, *, above_noise: bool = False) -> Descriptor:
    """Give a descriptor at a scale, or above the noise. Only MLD-CBP has either."""
    if isinstance(descriptor, MLDCBP) and (scale != 1 or above_noise):
        return ScaledCodes(scale=scale, above_noise=above_noise)
    if scale != 1:
        raise Refusal(f"{descriptor.name} has only the scale 1. Choose MLD-CBP for others.")
    return descriptor


def is_cross_binary(descriptor: Descriptor) -> bool:
    return isinstance(descriptor, MLDCBP | ScaledCodes)
