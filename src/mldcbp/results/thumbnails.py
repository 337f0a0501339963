"""Pixels as people see them: thumbnails of objects, and classes drawn over an image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
import PIL.Image
import PIL.ImageColor
import PIL.ImageDraw
from scipy.ndimage import maximum_filter
from skimage.segmentation import find_boundaries

from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import Image, PlaneIndex
from mldcbp.core.look import OUTLINE_GREEN, USUAL_DISPLAY, DisplaySettings, usual_look
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import Box
from mldcbp.core.regions import Regions, plane_index

THUMBNAIL_SIDE = 160
_OVERLAY_SIDE = 1200
#: The contrast is that of this much of the surroundings, so that a dim object looks dim.
_CONTEXT = 512
#: The colours of an outline.
_ON_LIGHT, _ON_DARK = PIL.ImageColor.getrgb(OUTLINE_GREEN), (200, 200, 200)
_CROSS = "yellow"


def thumbnail(
    image: Image,
    regions: Regions | None = None,
    plane: PlaneIndex | None = None,
    label: int | None = None,
    box: Box | None = None,
    *,
    least_side: float = 0,
    look: DisplaySettings = USUAL_DISPLAY,
) -> np.ndarray:
    """Picture an outlined object in `least_side` pixels or more, as (row, column, 3) uint8.

    Without a `label` it shows the `box`, or else the whole plane. Without a `plane`, that is the
    middle one. The longer side has THUMBNAIL_SIDE pixels.
    """
    plane = tuple(side // 2 for side in image.shape[:-2]) if plane is None else plane
    shape = image.shape[-2:]
    mask = None
    if regions is not None and regions.source is not None and label is not None:
        sections = regions.sections(plane)
        rows = np.flatnonzero((sections.extents["label"] == label) & (sections.extents["area"] > 0))
        if not len(rows):
            raise Refusal(f"The object {label} has no pixels in this image.")
        object_box = sections.box(rows)
        length = _longer_side(object_box)
        side = max(1.5 * length, length + 2 * look.cytoplasm) + 12
        box = _square(object_box, look.width * max(side, least_side), shape)
        if _longer_side(box) <= 8 * _CONTEXT:
            mask = np.asarray(sections.mask(int(rows[0]), box))
    box = box or (slice(0, shape[0]), slice(0, shape[1]))
    context = _square(box, max(_CONTEXT, _longer_side(box)), shape)
    pixels = _to_rgb(image, _read(image, plane, box, 320), _read(image, plane, context, 128), look)
    zoom = THUMBNAIL_SIDE / max(pixels.shape[:2])
    size = ceil(zoom * pixels.shape[1] - 1e-6), ceil(zoom * pixels.shape[0] - 1e-6)
    picture = np.array(PIL.Image.fromarray(pixels).resize(size, PIL.Image.Resampling.BICUBIC))
    if mask is not None:
        grown = PIL.Image.fromarray(mask * np.uint8(255)).resize(size, PIL.Image.Resampling.BICUBIC)
        # A little way out, where it hides nothing and cannot be taken for a stained rim.
        near, far = (maximum_filter(np.asarray(grown) > 127, side) for side in (7, 11))
        picture[far & ~near] = _ON_LIGHT if np.median(picture) > 100 else _ON_DARK
    return picture


def point_thumbnail(
    image: Image,
    plane: PlaneIndex | None,
    point: tuple[int, int],
    side: float,
    look: DisplaySettings,
) -> np.ndarray:
    """Picture `side` pixels round a point, with a cross whose arms leave the point itself free."""
    row, column = point
    box = _square(np.s_[row : row + 1, column : column + 1], look.width * side, image.shape[-2:])
    picture = PIL.Image.fromarray(thumbnail(image, plane=plane, box=box, look=look))
    zoom = THUMBNAIL_SIDE / _longer_side(box)
    centre = zoom * (np.array([column - box[1].start, row - box[0].start]) + 0.5)
    drawing = PIL.ImageDraw.Draw(picture)
    for colour, width in ("black", 5), (_CROSS, 3):
        for way in np.array([(1, 0), (-1, 0), (0, 1), (0, -1)]):
            drawing.line([*(centre + 7 * way), *(centre + 22 * way)], colour, width)
    return np.asarray(picture)


def map_thumbnail(
    image: Image,
    plane: PlaneIndex,
    classes: np.ndarray,
    colours: Sequence[str],
    look: DisplaySettings,
) -> np.ndarray:
    """Picture a plane in grey, tinted by a coarse map whose classes count from 1."""
    grey = PIL.Image.fromarray(thumbnail(image, plane=plane, look=look)).convert("L")
    palette = np.array([(0, 0, 0), *map(PIL.ImageColor.getrgb, colours)], np.uint8)
    tints = PIL.Image.fromarray(palette[classes]).resize(grey.size, PIL.Image.Resampling.NEAREST)
    return np.asarray(PIL.Image.blend(grey.convert("RGB"), tints, 0.55))


@dataclass(frozen=True, eq=False)
class Overlay:
    """One plane, or a part of it, with the classes to draw over it."""

    name: str
    #: (row, column, 3) uint8.
    picture: np.ndarray
    #: A key of `names` for each pixel that is to be coloured, and else 0.
    values: np.ndarray
    names: Mapping[int, str]
    opacity: float
    #: The (height, width) of what is shown, in `unit`.
    size: tuple[float, float]
    unit: str

    @classmethod
    def of_objects(
        cls, annotated: AnnotatedImage, table: pd.DataFrame, look: DisplaySettings
    ) -> "Overlay":
        """Draw an image's rows of a result table, on the plane that has most of them."""
        image = annotated.image
        shape = image.shape
        plane = plane_index(table["plane"].value_counts().index[0], shape)
        frame = annotated.regions.frame_of(plane)
        rows = table[[plane_index(name, shape) in frame for name in table["plane"]]]
        sections = annotated.regions.sections(plane)
        known = np.flatnonzero(np.isin(sections.extents["label"], rows["label"].tolist()))
        box = _square(sections.box(known[len(known) // 2]), _OVERLAY_SIDE, shape[-2:])
        labels = np.asarray(sections.raster(box, known[:0]))
        numbers, names = pd.factorize(rows["class"])
        places = pd.Index(rows["label"].tolist()).get_indexer(labels.ravel()).reshape(labels.shape)
        rim = find_boundaries(labels, mode="inner")
        if _longer_side(box) > _OVERLAY_SIDE / 3:
            rim |= find_boundaries(labels * ~rim, mode="inner")
        values = np.append(numbers + 1, 0)[places] * rim
        named = dict(enumerate(map(str, names), 1))
        return cls._of(annotated.name, image, plane, box, look, values, named, 1.0)

    @classmethod
    def of_map(
        cls, image: Image, labels: Any, names: Mapping[int, str], name: str, look: DisplaySettings
    ) -> "Overlay":
        """Draw the middle plane of an image's map, which may be coarser."""
        plane = tuple(side // 2 for side in image.shape[:-2])
        step = ceil(max(labels.shape[-2:]) / _OVERLAY_SIDE)
        box = slice(0, image.shape[-2]), slice(0, image.shape[-1])
        values = np.asarray(labels[*plane, ::step, ::step])
        return cls._of(name, image, plane, box, look, values, names, 0.4)

    @classmethod
    def _of(
        cls,
        name: str,
        image: Image,
        plane: PlaneIndex,
        box: Box,
        look: DisplaySettings,
        *drawn: Any,
    ) -> "Overlay":
        pixels = _read(image, plane, box, _OVERLAY_SIDE)
        height, width = np.multiply([s.stop - s.start for s in box], image.pixel_size or 1).tolist()
        values, names, opacity = drawn
        picture = _to_rgb(image, pixels, pixels, look)
        unit = "µm" if image.pixel_size else "pixels"
        return cls(name, picture, values, names, opacity, (height, width), unit)


def _longer_side(box: Box) -> int:
    return int(max(span.stop - span.start for span in box))


def _square(box: Box, side: float, shape: tuple[int, ...]) -> Box:
    """Round the middle of a box, and moved or cut to lie inside the plane."""

    def span(extent: slice, length: int) -> slice:
        start = max(min((extent.start + extent.stop - int(side)) // 2, length - int(side)), 0)
        return slice(start, min(start + int(side), length))

    return span(box[0], shape[0]), span(box[1], shape[1])


def _read(image: Image, plane: PlaneIndex, box: Box, side: int) -> np.ndarray:
    """Read (channel, row, column), at most `side` across, from the coarsest level that will do."""
    wanted = min(side / _longer_side(box), 1) * image.shape[-1]
    level = [image.data, *(a for a in image.coarser_levels if a.shape[-1] >= wanted)][-1]
    zoom = level.shape[-1] / image.shape[-1]
    step = ceil(zoom * _longer_side(box) / side)
    spans = (slice(int(zoom * span.start), ceil(zoom * span.stop), step) for span in box)
    return np.asarray(level[*plane, :, *spans])


def _to_rgb(
    image: Image, channels: np.ndarray, context: np.ndarray, look: DisplaySettings
) -> np.ndarray:
    """Colour photographs stay as they are. Channels that have no limits are stretched."""
    if image.rgb and channels.dtype == np.uint8:
        return np.ascontiguousarray(np.moveaxis(channels, 0, -1))
    if image.rgb:
        picture = np.moveaxis(_levels(channels, context, None), 0, -1)
    else:
        fits = look.channels and look.count == image.channels
        picture = np.zeros((*channels.shape[1:], 3))
        for shown in look.channels if fits else usual_look(image.channel_labels):
            levels = _levels(channels[shown.channel], context[shown.channel], shown.limits)
            stops = np.linspace(0, 1, len(shown.colours))
            for number, colour in enumerate(zip(*shown.colours, strict=True)):
                picture[..., number] += np.interp(levels**shown.gamma, stops, colour)
    return np.asarray((255 * picture).clip(0, 255).round(), np.uint8)


def _levels(values: np.ndarray, context: np.ndarray, limits: Any) -> np.ndarray:
    """Scale pixels from 0 to 1."""
    values, context = (
        np.nan_to_num(a.astype(np.float32), posinf=0, neginf=0) for a in (values, context)
    )
    low, high = limits or np.quantile(context, [0.001, 0.999])
    high = high if limits else max(high, np.quantile(values, 0.99))
    return np.asarray(((values - low) / (high - low if high > low else 1)).clip(0, 1))
