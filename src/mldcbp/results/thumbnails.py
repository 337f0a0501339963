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
import PIL.ImageOps
from scipy.ndimage import distance_transform_edt, find_objects
from skimage.segmentation import find_boundaries

from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import Image, PlaneIndex
from mldcbp.core.look import (
    COLOURS,
    USUAL_DISPLAY,
    ChannelDisplay,
    DisplaySettings,
    in_colour,
    nuclear_stains,
    shown_at_first,
    usual_look,
)
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import Box
from mldcbp.core.regions import plane_index
from mldcbp.core.tiles import tile_at

THUMBNAIL_SIDE = 160
_OVERLAY_SIDE = 1200
#: The contrast is that of this much of the surroundings, so that a dim object looks dim.
_CONTEXT, _CONTEXT_SAMPLES = 1024, 256
#: A field that is ten times dimmer than the brightest is shown at 40% of its brightness. So it can
#: be read, and yet a difference in level is seen.
_DIMMING = 0.4
_MARK = "yellow"
_MARKERS_IN_COLOUR, _STEP_AMONG_OTHERS = 3, 6


@dataclass(frozen=True, eq=False)
class Portrait:
    """An object or a point in its surroundings, or a whole plane."""

    image: Image
    look: DisplaySettings = USUAL_DISPLAY
    #: By default, the middle one.
    plane: PlaneIndex | None = None
    #: What is in question. By default, the whole plane.
    box: Box | None = None
    #: So many pixels of the image are shown across, or more if the box needs them.
    side: float = 0
    #: The objects of the plane, and the row of this one among them.
    sections: Any = None
    row: int = 0
    is_point: bool = False

    @classmethod
    def of_object(
        cls,
        annotated: AnnotatedImage,
        plane: PlaneIndex,
        label: int,
        look: DisplaySettings = USUAL_DISPLAY,
        side: float = 0,
    ) -> "Portrait":
        """Frame an object with its cytoplasm. An image without regions is one object."""
        if annotated.regions.source is None:
            return cls(annotated.image, look, plane)
        sections = annotated.regions.sections(plane)
        rows = np.flatnonzero((sections.extents["label"] == label) & (sections.extents["area"] > 0))
        if not len(rows):
            raise Refusal(f"The object {label} has no pixels in this image.")
        box = sections.box(rows)
        side = max(side, _longer_side(box) + 12) + 2 * look.cytoplasm
        return cls(annotated.image, look, plane, box, side, sections, int(rows[0]))

    def picture(
        self,
        size: int = THUMBNAIL_SIDE,
        *,
        width: float = 1,
        channels: Sequence[ChannelDisplay] = (),
        is_marked: bool = True,
    ) -> np.ndarray:
        """Picture `width` times its side, as (row, column, 3) uint8 that is `size` across."""
        box = self._around(width * self.side) if self.side else self._subject
        pixels = _read(self.image, self._plane, box, 2 * size)
        picture = PIL.Image.fromarray(self._in_colour(pixels, channels or self.channels))
        picture = PIL.ImageOps.contain(picture, (size, size), PIL.Image.Resampling.BICUBIC)
        if is_marked and self.is_point:
            self._draw_cross(picture, box)
        elif is_marked and self.sections is not None and _longer_side(box) <= 4 * _CONTEXT:
            mask = PIL.Image.fromarray(
                np.asarray(self.sections.mask(self.row, box)) * np.uint8(255)
            )
            is_inside = np.asarray(mask.resize(picture.size, PIL.Image.Resampling.BICUBIC)) > 127
            # A little way out, where it hides no membrane.
            near = find_objects(is_inside.view(np.uint8))[:1] or [np.s_[0:0, 0:0]]
            rows, columns = tile_at(near[0], is_inside.shape, size // 32 + 2).window
            distance = distance_transform_edt(~is_inside[rows, columns]) - size / 32
            ring = PIL.Image.fromarray((distance > 0) & (distance <= 1.5))
            picture.paste(_MARK, (columns.start, rows.start), ring)
        return np.asarray(picture)

    @property
    def channels(self) -> Sequence[ChannelDisplay]:
        """Choose the channels of the canvas, if it shows an image like this one."""
        fits = self.look.channels and self.look.count == self.image.channels
        return self.look.channels if fits else usual_look(self.image.channel_labels)

    @property
    def are_channels_guessed(self) -> bool:
        """Say whether there are too many channels to show, and the user has chosen none."""
        usual = shown_at_first(self.image.channel_labels)
        return len(usual) < self.image.channels and [one.channel for one in self.channels] == usual

    def markers(self) -> list[int]:
        """Order the channels by how far an object's mean exceeds those of the objects around."""
        if self.sections is None or self.side > _CONTEXT:
            return list(range(self.image.channels))
        box = self._around(max(_CONTEXT // 2, 2 * self.side))
        own_box = self._subject
        inside = np.asarray(self.sections.mask(self.row, own_box))
        own_pixels = np.asarray(self.image.data[*self._plane, :, *own_box])[:, inside]
        own = _finite(own_pixels).mean(axis=1)
        sparse = [slice(span.start, span.stop, _STEP_AMONG_OTHERS) for span in box]
        pixels = _finite(np.asarray(self.image.data[*self._plane, :, *sparse]))
        labels = np.asarray(self.sections.raster(box, np.array([self.row])))
        labels = labels[::_STEP_AMONG_OTHERS, ::_STEP_AMONG_OTHERS]
        labels, owners, areas = np.unique(labels, return_inverse=True, return_counts=True)
        means = np.array([np.bincount(owners.ravel(), one.ravel()) / areas for one in pixels])
        others = means[:, labels != 0] if labels.any() else means
        excess = (own - others.mean(axis=1)) / others.std(axis=1).clip(min=1e-12)
        return np.argsort(-excess, kind="stable").tolist()

    def own_channels(self, markers: Sequence[int]) -> Sequence[ChannelDisplay]:
        """Choose its first `markers` in the place of guessed channels."""
        if not self.are_channels_guessed:
            return self.channels
        stains = nuclear_stains(self.image.channel_labels)
        markers = [n for n in markers if n not in stains][:_MARKERS_IN_COLOUR]
        colours = [*zip(stains[:1], ["blue"], strict=False), *zip(markers, COLOURS, strict=False)]
        return [in_colour(number, colour) for number, colour in colours]

    def highest_levels(self) -> tuple[float, ...]:
        """Find the level of each channel that only a few hot pixels exceed."""
        return tuple(np.quantile(self._context(), 0.999, axis=(1, 2)).tolist())

    @property
    def _plane(self) -> PlaneIndex:
        return middle_plane(self.image.shape) if self.plane is None else self.plane

    @property
    def _subject(self) -> Box:
        return self.box or np.s_[0 : self.image.shape[-2], 0 : self.image.shape[-1]]

    def _around(self, side: float) -> Box:
        return _square(self._subject, side, self.image.shape[-2:])

    def _context(self, channels: slice = slice(None)) -> np.ndarray:
        box = self._around(max(_CONTEXT, _longer_side(self._subject)))
        return _finite(_read(self.image, self._plane, box, _CONTEXT_SAMPLES, channels))

    def _limits(self, channel: int) -> tuple[float, float]:
        """Stretch a channel, but the less the dimmer it is here than in the folder's brightest."""
        low, high = _extremes(self._context(slice(channel, channel + 1)))
        brightest = self.look.brightest
        if len(brightest) == self.image.channels and brightest[channel] > high > low:
            high = low + (high - low) * ((brightest[channel] - low) / (high - low)) ** _DIMMING
        return low, high

    def _in_colour(self, pixels: np.ndarray, channels: Sequence[ChannelDisplay]) -> np.ndarray:
        """Leave colour photographs as they are, and add up any other channels in their colours."""
        if self.image.rgb and pixels.dtype == np.uint8:
            return np.ascontiguousarray(np.moveaxis(pixels, 0, -1))
        if self.image.rgb:
            return _as_bytes(_stretched(np.moveaxis(pixels, 0, -1), *_extremes(self._context())))
        picture = np.zeros((*pixels.shape[1:], 3))
        for shown in channels:
            levels = _stretched(pixels[shown.channel], *shown.limits or self._limits(shown.channel))
            stops = np.linspace(0, 1, len(shown.colours))
            for number, colour in enumerate(zip(*shown.colours, strict=True)):
                picture[..., number] += np.interp(levels**shown.gamma, stops, colour)
        return _as_bytes(picture)

    def _draw_cross(self, picture: PIL.Image.Image, box: Box) -> None:
        """Draw a cross whose arms leave the point itself free."""
        place = [
            own.start - shown.start + 0.5 for own, shown in zip(self._subject, box, strict=True)
        ]
        centre = np.array(place[::-1]) * max(picture.size) / _longer_side(box)
        drawing = PIL.ImageDraw.Draw(picture)
        for colour, width in ("black", 5), (_MARK, 3):
            for way in np.array([(1, 0), (-1, 0), (0, 1), (0, -1)]):
                drawing.line([*(centre + 7 * way), *(centre + 22 * way)], colour, width)


def map_thumbnail(
    image: Image,
    plane: PlaneIndex,
    classes: np.ndarray,
    colours: Sequence[str],
    look: DisplaySettings,
) -> np.ndarray:
    """Picture a plane in grey, tinted by a coarse map whose classes count from 1."""
    grey = PIL.Image.fromarray(Portrait(image, look, plane).picture()).convert("L")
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
        plane = middle_plane(image.shape)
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
        values: np.ndarray,
        names: Mapping[int, str],
        opacity: float,
    ) -> "Overlay":
        height, width = np.multiply([s.stop - s.start for s in box], image.pixel_size or 1).tolist()
        picture = Portrait(image, look, plane, box).picture(min(_longer_side(box), _OVERLAY_SIDE))
        unit = "µm" if image.pixel_size else "pixels"
        return cls(name, picture, values, names, opacity, (height, width), unit)


def middle_plane(shape: tuple[int, ...]) -> PlaneIndex:
    """Find the plane that stands for a stack."""
    return tuple(side // 2 for side in shape[:-2])


def _longer_side(box: Box) -> int:
    return int(max(span.stop - span.start for span in box))


def _square(box: Box, side: float, shape: tuple[int, ...]) -> Box:
    """Put a square round the middle of a box, moved or cut to lie inside the plane."""

    def span(extent: slice, length: int) -> slice:
        start = max(min((extent.start + extent.stop - int(side)) // 2, length - int(side)), 0)
        return slice(start, min(start + int(side), length))

    return span(box[0], shape[0]), span(box[1], shape[1])


def _read(
    image: Image, plane: PlaneIndex, box: Box, side: int, channels: slice = slice(None)
) -> np.ndarray:
    """Read (channel, row, column), at most `side` across, from the coarsest level that will do."""
    wanted = min(side / _longer_side(box), 1) * image.shape[-1]
    level = [image.data, *(a for a in image.coarser_levels if a.shape[-1] >= wanted)][-1]
    zoom = level.shape[-1] / image.shape[-1]
    step = ceil(zoom * _longer_side(box) / side)
    spans = (slice(int(zoom * span.start), ceil(zoom * span.stop), step) for span in box)
    return np.asarray(level[*plane, channels, *spans])


def _extremes(pixels: np.ndarray) -> tuple[float, float]:
    """Find the levels beyond which a thousandth of the pixels lie."""
    ordered = np.sort(pixels, axis=None)  # quicker than a quantile
    return ordered[len(ordered) // 1000], ordered[-1 - len(ordered) // 1000]


def _finite(pixels: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(pixels), pixels, 0).astype(np.float32)


def _stretched(pixels: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.asarray(((_finite(pixels) - low) / (high - low if high > low else 1)).clip(0, 1))


def _as_bytes(picture: np.ndarray) -> np.ndarray:
    return np.asarray((255 * picture).clip(0, 255).round(), np.uint8)
