"""Shape and intensity as a table reports them, under scikit-image's names. No model uses these."""

from dataclasses import dataclass

import numpy as np

from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import PixelSize
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import Frame
from mldcbp.descriptors.base import plain_pixels
from mldcbp.features.family import FeatureFamily, Patch
from mldcbp.features.geometry import Geometry
from mldcbp.features.measuring import collect, measure_regions

_LENGTHS = "perimeter", "axis_minor_length", "axis_major_length"


def measure_columns(channels: list[str], cytoplasm: int) -> list[str]:
    """Name the measures. Those of the cytoplasm are there if that has a width."""
    endings = [f"_{name}" for name in channels] if len(channels) > 1 else [""]
    zones = ["intensity", "cytoplasm"] if cytoplasm else ["intensity"]
    intensities = (
        f"{zone}_{kind}{end}" for zone in zones for kind in ("mean", "std") for end in endings
    )
    return [*_LENGTHS, *(f"{name}_um" for name in _LENGTHS), "solidity", *intensities]


def measure_objects(
    annotated: AnnotatedImage, frame: Frame, cytoplasm: int, progress: Progress | None = None
) -> np.ndarray:
    """Make a row of `measure_columns` for each object, with NaN for what is not known.

    Its shape is that of its largest section, and its intensity that of all its pixels.
    """
    image = annotated.image
    objects = annotated.regions.objects(frame)
    size = image.pixel_size if image.calibrated else None
    families = [_Lengths(pixel_size=size), _Sums(channels=image.channels)]
    if cytoplasm:
        families.append(_Sums(channels=image.channels, zone="cytoplasm", cytoplasm=cytoplasm))
    shape, *sums = (np.zeros((len(objects["label"]), family.width)) for family in families)
    for number, plane in enumerate(frame):
        measured = measure_regions(families, annotated, (plane,), progress=progress)
        plane_shape, *plane_sums = collect(families, objects["label"], measured)
        shape[objects["section"] == number] = plane_shape[objects["section"] == number]
        sums = list(map(np.add, sums, plane_sums))
    columns = [np.where(shape, shape, np.nan)]
    for zone in sums:
        with np.errstate(invalid="ignore"):
            mean, square = np.split(zone[:, 1:] / zone[:, :1], 2, axis=1)
        columns += [mean, np.sqrt((square - mean**2).clip(min=0))]
    return np.hstack(columns)


@dataclass(frozen=True, kw_only=True)
class _Lengths(FeatureFamily):
    """The `_LENGTHS` in pixels, then in µm, then the solidity."""

    name = "shape"
    needs_surroundings = False
    margin = 0
    width = 2 * len(_LENGTHS) + 1

    pixel_size: PixelSize | None

    def measure(self, patch: Patch) -> np.ndarray:
        geometry = Geometry.of(patch)
        lengths = [geometry.perimeter(), *geometry.axes()]
        physical = [np.zeros(len(patch.ids))] * len(_LENGTHS)
        if self.pixel_size:
            physical = [geometry.perimeter(*self.pixel_size), *geometry.axes(*self.pixel_size)]
        return np.column_stack([*lengths, *physical, geometry.solidity])


@dataclass(frozen=True, kw_only=True)
class _Sums(FeatureFamily):
    """The number of pixels, then each channel's sum, then its sum of squares."""

    name = "intensity"
    adds_up = describes_images = True
    needs_surroundings = False
    margin = 0

    @property
    def width(self) -> int:
        return 1 + 2 * self.channels

    def measure(self, patch: Patch) -> np.ndarray:
        pixels, missing = plain_pixels(patch.pixels[:, *patch.core])
        owners = patch.owners[patch.core]
        is_measured = owners >= 0 if missing is None else (owners >= 0) & ~missing.any(axis=0)
        values = pixels[:, is_measured].astype(float)
        rows = owners[is_measured]
        terms = None, *values, *values**2
        return np.column_stack([np.bincount(rows, term, len(patch.ids)) for term in terms])
