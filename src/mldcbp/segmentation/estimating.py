"""Choosing the channel, the contrast and the diameter of an image's objects, by trial."""

import re
from contextlib import suppress
from itertools import product
from math import prod, sqrt
from typing import Any, NamedTuple

import numpy as np

from mldcbp.core.image import Image, PlaneIndex
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import Box
from mldcbp.core.parallel import run_jobs
from mldcbp.segmentation import signals
from mldcbp.segmentation.foreground import Size, without_outliers
from mldcbp.segmentation.signals import Contrast, block_means
from mldcbp.segmentation.tiling import MAX_DIAMETER, MIN_DIAMETER
from mldcbp.segmentation.watershed import CLEAR, find_candidates

NUCLEAR_STAIN = re.compile(r"dapi|hoechst|draq|h2b|\bdna\b|\bnucle(i|us|ar)\b", re.IGNORECASE)
#: The settings are estimated from one square of this side.
SAMPLE_SIDE = 1024
#: That square is placed by probes of this side, up to so many along each side of the image.
_PROBE_SIDE, _MOST_PROBES = 128, 12
_MOST_PLANES = 5


class Settings(NamedTuple):
    diameter: float
    contrast: Contrast
    channel: int | None


def estimate(
    image: Image, diameter: float | None, channel: int | str | None, *, whole_cells: bool
) -> Settings | None:
    """Estimate the settings for an image, or return None if no objects stand out."""
    plane, box = most_detailed_square(image)
    pixels = np.asanyarray(image.data[*plane, :, *box])
    sample = signals.filled(pixels)
    choices = _choices(image, sample, channel)
    if whole_cells and (None, "haematoxylin") in choices:
        choices = {(None, "dark" if signals.is_smear(sample) else "haematoxylin"): 1}
    pixel_size = mean_pixel_size(image) if image.calibrated else None

    def attempt(number: int | None, contrast: Contrast, only: float | None) -> tuple[Trial, Any]:
        signal = signals.signal(pixels if number is None else pixels[[number]], contrast)
        if whole_cells and contrast == "dark":
            signal = signals.without_dark_nuclei(signal)
        if only:
            return trial(signal, contrast, only), signal
        return best_trial(signal, contrast, pixel_size), signal

    # A given diameter is the last resort for a choice, so that changing it changes nothing else.
    for only in dict.fromkeys([None, diameter] if len(choices) > 1 else [diameter]):
        attempts = list(run_jobs(attempt, [(*choice, only) for choice in choices], len(choices)))
        merits = np.multiply([one.merit for one, _ in attempts], list(choices.values()))
        if merits.any():
            number, contrast = list(choices)[merits.argmax()]
            best, signal = attempts[merits.argmax()]
            if diameter is None:
                refined = trial(signal, contrast, best.diameter, across=20).diameter
                diameter = np.clip(round(refined, 1), MIN_DIAMETER, MAX_DIAMETER)
            return Settings(float(diameter), contrast, number)
    return None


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


def most_detailed_square(image: Image) -> tuple[PlaneIndex, Box]:
    """Find the part with the most detail, which on a slide is tissue."""
    side = SAMPLE_SIDE
    stack = image.shape[:-2]
    shape = np.array(image.shape[-2:])
    numbers = _evenly_spaced(prod(stack) - 1, _MOST_PLANES)
    planes = [tuple(map(int, np.unravel_index(n, stack))) if stack else () for n in numbers]
    if len(planes) == 1 and shape.max() <= side:
        return planes[0], np.s_[:side, :side]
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
    return plane, np.s_[top : top + side, left : left + side]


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
    # In stained tissue, glands and vessels are round too, so of two scales the finer is preferred.
    power = 0 if contrast == "bright" else -0.2
    return trials[np.argmax([one.merit for one in trials] * np.power(fitting, power, dtype=float))]


def trial(
    signal: np.ndarray, contrast: Contrast, diameter: float, across: int = TRIAL_DIAMETER
) -> Trial:
    """Look for objects of one diameter in a plane, and measure those that are found."""
    shrink = max(int(diameter / across), 1)
    small = block_means(signal, shrink)
    recipe = CLEAR[contrast]
    candidates = find_candidates(small[None], Size(diameter / shrink), recipe)
    if candidates is None or not (is_kept := candidates.are_objects(recipe.weights)).any():
        return Trial(0.0, diameter)
    pieces = candidates.pieces
    areas = pieces.counts[is_kept]
    widths = shrink * np.sqrt(4 / np.pi * areas)
    # 1 for a disc, less for a long ellipse, and 0 for a clump or a crescent.
    roundness = (np.clip((pieces.fills - 0.9) / 0.1, 0, 1) * pieces.roundness)[is_kept]
    sharpness = candidates.sharpness[is_kept]
    sharpness = np.minimum(sharpness, 3 * np.median(sharpness))
    shares = areas * roundness * sharpness * (widths < 2.5 * diameter)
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
