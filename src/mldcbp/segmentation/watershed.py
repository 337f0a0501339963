"""Our own finder: a threshold, a watershed and a test of each piece, and its settings by trial."""

import re
from contextlib import suppress
from itertools import product
from math import prod, sqrt
from typing import Any, NamedTuple

import numpy as np

from mldcbp.core.image import Image
from mldcbp.core.jit import kernel
from mldcbp.core.messages import Refusal
from mldcbp.core.parallel import run_jobs
from mldcbp.segmentation import signals
from mldcbp.segmentation.foreground import Foreground, Size, foreground, without_outliers
from mldcbp.segmentation.signals import LEAST_HEIGHT, Contrast, block_means, enlarge, signal
from mldcbp.segmentation.splitting import Pieces, split

#: Larger objects are found on a smaller copy, in which they are still this many pixels across.
WORKING_DIAMETER = 16
#: The weights of the evidence for an object: a constant; the logarithms of its size, of the
#: sharpness of its outline, of its fit to an ellipse and of its height above the floor; and
#: whether the image's edge cuts it.
WEIGHTS = {
    "bright": np.array([2.2, 1.3, 1.0, 5, 0.5, 0.5]),
    "dark": np.array([1.6, 1.2, 1.0, 5, 0.5, 1.0]),
    "haematoxylin": np.array([1.4, 1.1, 1.0, 5, 0.5, 1.5]),
}


class Objects(NamedTuple):
    """Labels 1, 2, ..., and the measures of each."""

    labels: np.ndarray
    areas: np.ndarray
    fills: np.ndarray
    roundness: np.ndarray
    #: The mean slope of the signal at its outline.
    sharpness: np.ndarray


def label(channels: np.ndarray, contrast: Contrast, size: Size) -> np.ndarray:
    """Label (channel, row, column) pixels from 1. They may have depth as a first axis."""
    values = signal(channels, contrast)
    volume = values.reshape(-1, *values.shape[-2:])
    shrink = max(int(size.diameter / WORKING_DIAMETER), 1)
    small_size = size._replace(diameter=size.diameter / shrink)
    if shrunk := segment(block_means(volume, shrink), contrast, small_size):
        return enlarge(shrunk.labels, shrink, volume.shape).reshape(values.shape)
    return np.zeros(values.shape, np.int32)


def segment(values: np.ndarray, contrast: Contrast, size: Size) -> Objects | None:
    """Find the bright objects of a (depth, row, column) signal, or None if there are none."""
    mask = foreground(values, size, LEAST_HEIGHT[contrast])
    if mask is None or not mask.mask.any():
        return None
    pieces = split(mask.mask, np.maximum(mask.height, mask.floor), size)
    sharpness, is_cut = _outlines(pieces.labels, mask.height, len(pieces.counts))
    is_kept = _evidence(pieces, mask, sharpness, is_cut, size) @ WEIGHTS[contrast] > 0
    is_kept &= pieces.counts > 3
    if not is_kept.any():
        return None
    labels = (is_kept.cumsum() * is_kept).astype(np.int32)[pieces.labels]
    measures = pieces.counts, pieces.fills, pieces.roundness, sharpness
    return Objects(labels, *(measure[is_kept] for measure in measures))


def _evidence(
    pieces: Pieces, mask: Foreground, sharpness: np.ndarray, is_cut: np.ndarray, size: Size
) -> np.ndarray:
    """Make a row for each piece, and a column for each of the `WEIGHTS`."""
    widest_sections = pieces.counts / np.maximum(2 / 3 * pieces.thickness, 1)
    sizes = np.clip(widest_sections / size.area, 1e-6, 1)
    heights = np.maximum(pieces.brightness / mask.floor, 1)
    # The clear objects say what sharp is, and one very bright speck cannot outvote them.
    votes = sizes * pieces.fills**8 * np.minimum(heights, 10) * (pieces.counts > 0)
    usual = np.quantile(sharpness, 0.6, weights=votes, method="inverted_cdf")
    return np.column_stack(
        [
            np.ones(len(sizes)),
            np.log(sizes),
            np.log(np.clip(sharpness / (usual or 1), 1e-3, 1.35)),
            np.log(pieces.fills),
            np.log(np.minimum(heights, 4.5)),
            is_cut,
        ]
    )


@kernel
def _outlines(labels: np.ndarray, height: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Measure each label's mean slope where it meets the background, and whether it is cut."""
    slopes = np.zeros(count)
    lengths = np.full(count, 1e-9)
    is_cut = np.zeros(count)
    _, rows, columns = labels.shape
    for number in range(len(labels)):
        plane, values = labels[number], height[number]
        for row in range(rows):
            for column in range(columns):
                label = plane[row, column]
                if not label:
                    continue
                if not (0 < row < rows - 1 and 0 < column < columns - 1):
                    is_cut[label] = 1
                    continue
                vertical = min(plane[row - 1, column], plane[row + 1, column])
                if not min(vertical, plane[row, column - 1], plane[row, column + 1]):
                    down = values[row + 1, column] - values[row - 1, column]
                    across = values[row, column + 1] - values[row, column - 1]
                    slopes[label] += np.sqrt(down * down + across * across) / 2
                    lengths[label] += 1
    for label in range(count):
        slopes[label] /= lengths[label]
    return slopes, is_cut


NUCLEAR_STAIN = re.compile(r"dapi|hoechst|draq|h2b|\bdna\b|\bnucle(i|us|ar)\b", re.IGNORECASE)
#: The settings are estimated from one square of this side, or if the diameter is given, of so
#: many diameters.
SAMPLE_SIDE, SAMPLE_DIAMETERS = 1024, 20
#: That square is placed by probes of this side, up to so many along each side of the image.
_PROBE_SIDE, _MOST_PROBES = 128, 12
_MOST_PLANES = 5


class Settings(NamedTuple):
    diameter: float
    contrast: Contrast
    channel: int | None


def estimate(image: Image, diameter: float | None, channel: int | str | None) -> Settings | None:
    """Estimate the settings for an image, or return None if no objects stand out."""
    side = SAMPLE_SIDE if diameter is None else max(int(SAMPLE_DIAMETERS * diameter), 256)
    pixels = _most_detailed_square(image, min(side, 2 * SAMPLE_SIDE))
    choices = _choices(image, signals.filled(pixels), channel)
    pixel_size = mean_pixel_size(image) if image.calibrated else None

    def attempt(number: int | None, contrast: Contrast) -> tuple[float, float, np.ndarray]:
        plane = signals.signal(pixels if number is None else pixels[[number]], contrast)
        if diameter is None:
            return *best_trial(plane, contrast, pixel_size), plane
        return *trial(plane, contrast, diameter), plane

    merits, diameters, planes = zip(*run_jobs(attempt, choices, len(choices)), strict=True)
    best = int(np.argmax(np.multiply(merits, list(choices.values()))))
    if not merits[best]:
        return None
    number, contrast = list(choices)[best]
    if diameter is None:
        refined = trial(planes[best], contrast, diameters[best], across=20)
        diameter = max(round(refined.diameter, 1), 4.0)
    return Settings(float(diameter), contrast, number)


def channel_number(image: Image, channel: int | str) -> int:
    with suppress(Refusal):
        (number,) = image.find_channels([channel])
        if 0 <= number < image.channels:
            return number
    wanted = repr(channel) if isinstance(channel, str) else f"{channel}, counted from 0"
    has = ", ".join(image.channel_labels)
    raise Refusal(f"Objects are to be found in channel {wanted}, but the image has {has}.")


def mean_pixel_size(image: Image) -> float | None:
    return sqrt(prod(image.pixel_size)) if image.pixel_size else None


def _choices(
    image: Image, sample: np.ndarray, channel: int | str | None
) -> dict[tuple[int | None, Contrast], float]:
    """List the channels and contrasts that are worth a trial, and the weight of each."""
    stains = [n for n, name in enumerate(image.channel_names) if NUCLEAR_STAIN.search(name)]
    numbers = (
        (stains or range(image.channels)) if channel is None else [channel_number(image, channel)]
    )
    if image.channels == 1 or (image.rgb and (sample == sample[0]).all()):
        return {(None, c): weight for c, weight in signals.grey_contrasts(sample[0]).items()}
    # OME-Zarr has no axis for colours, so any three channels may be red, green and blue.
    may_be_colour = image.channels == 3 and channel is None and not stains
    if may_be_colour and signals.is_transmitted_colour(sample):
        return {(None, c): weight for c, weight in signals.colour_contrasts(sample).items()}
    return {
        (number, contrast): weight
        for number in numbers
        for contrast, weight in signals.grey_contrasts(sample[number]).items()
    }


def _most_detailed_square(image: Image, side: int) -> np.ndarray:
    """Find the part with the most detail, which on a slide is tissue, as (channel, row, column)."""
    stack = image.shape[:-2]
    shape = np.array(image.shape[-2:])
    numbers = _evenly_spaced(prod(stack) - 1, _MOST_PLANES)
    planes = [tuple(map(int, np.unravel_index(n, stack))) if stack else () for n in numbers]
    if len(planes) == 1 and shape.max() <= side:
        return np.asanyarray(image.data[planes[0]])
    # On the coarsest level of a pyramid, the probes cover more of the slide.
    overview = (image.data, *image.coarser_levels)[-1]
    lengths = np.array(overview.shape[-2:])
    most = max(int(_MOST_PROBES / sqrt(len(planes))), 2)
    corners = (
        _evenly_spaced(max(n - _PROBE_SIDE, 0), min(n // _PROBE_SIDE + 1, most)) for n in lengths
    )
    places: list[Any] = list(product(planes, *corners))
    probes = (
        (overview[*plane, :, top : top + _PROBE_SIDE, left : left + _PROBE_SIDE],)
        for plane, top, left in places
    )
    plane, *corner = places[int(np.argmax(list(run_jobs(_detail, probes, len(places)))))]
    centre = (np.array(corner) + np.minimum(lengths, _PROBE_SIDE) / 2) * shape / lengths
    top, left = (centre - side / 2).clip(0, np.maximum(shape - side, 0)).astype(int)
    return np.asanyarray(image.data[*plane, :, top : top + side, left : left + side])


def _detail(probe: np.ndarray) -> float:
    """Sum the roots of the steps, so that many objects count for more than a bright speck."""
    values = np.ma.filled(probe[:, ::2, ::4].astype(np.float32), np.nan)
    with np.errstate(invalid="ignore"):
        steps = np.abs(np.diff(values))
    return float(np.sqrt(steps[np.isfinite(steps)]).sum())


def _evenly_spaced(last: int, count: int) -> list[int]:
    return sorted({round(last * n / max(count - 1, 1)) for n in range(count)})


#: Trials shrink the image until the objects that they look for are this many pixels across.
TRIAL_DIAMETER = 12
#: In µm. Where the pixel size is known, objects of other sizes need far clearer evidence.
CELL_DIAMETERS = 3, 25


class Trial(NamedTuple):
    #: How much of the signal's variation is round objects. Zero if there are none.
    merit: float
    diameter: float


def best_trial(signal: np.ndarray, contrast: Contrast, pixel_size: float | None) -> Trial:
    """Try diameters from 12 to 192 pixels, each of which also finds its neighbours."""
    diameters = [TRIAL_DIAMETER * 2**n for n in range(5)]
    fitting = [d for d in diameters if d <= max(min(signal.shape), TRIAL_DIAMETER)]
    trials = [trial(signal, contrast, diameter) for diameter in fitting]
    if pixel_size:
        microns = pixel_size * np.array([one.diameter for one in trials])
        usual = microns.clip(*CELL_DIAMETERS)
        priors = np.maximum(np.minimum(microns / usual, usual / microns) ** 2, 0.1)
        trials = [
            Trial(t.merit * prior, t.diameter) for t, prior in zip(trials, priors, strict=True)
        ]
    return max(trials)


def trial(
    signal: np.ndarray, contrast: Contrast, diameter: float, across: int = TRIAL_DIAMETER
) -> Trial:
    """Look for objects of one diameter in a plane, and measure those that are found."""
    shrink = max(int(diameter / across), 1)
    small = block_means(signal, shrink)
    segmented = segment(small[None], contrast, Size(diameter / shrink))
    if segmented is None:
        return Trial(0.0, diameter)
    widths = shrink * np.sqrt(4 / np.pi * segmented.areas)
    # 1 for a disc, less for a long ellipse, and 0 for a clump or a crescent.
    roundness = np.clip((segmented.fills - 0.9) / 0.1, 0, 1) * segmented.roundness
    sharpness = np.minimum(segmented.sharpness, 3 * np.median(segmented.sharpness))
    shares = segmented.areas * roundness * sharpness * (widths < 2.5 * diameter)
    if not shares.any():
        return Trial(0.0, diameter)
    # One or two round things may be chance: a gland, a fold or a colony.
    count = shares.sum() ** 2 / (shares**2).sum()
    known = signal[::3, ::3][np.isfinite(signal[::3, ::3])]
    spread = without_outliers(known, np.median(sharpness) / 5).std() or 1
    merit = shares.sum() / (small.size * spread) * count / (count + 4)
    # By area rather than by number, so that many specks do not outvote the objects.
    typical = np.quantile(widths, 0.5, weights=shares, method="inverted_cdf")
    return Trial(float(merit), float(typical))
