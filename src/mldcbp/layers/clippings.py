"""Annotations with the pixels that they were made on, for when their layers are gone."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mldcbp.classifier.examples import Examples, plane_examples
from mldcbp.classifier.intake import Intake
from mldcbp.classifier.strokes import painted_cells, stroke_examples
from mldcbp.core.image import Image, PixelSize, PlaneIndex
from mldcbp.core.outlines import Box, Outline
from mldcbp.core.tiles import tile_at
from mldcbp.features.recipe import CodeCounts
from mldcbp.features.regions import LabelRegions, Regions, WholePlane
from mldcbp.features.windows import WindowGrid
from mldcbp.layers.snapshot import Kind, Snapshot

# A region's codes look this far outside it at the most; a stroke's windows look further.
_REGION_MARGIN, _STROKE_MARGIN_CELLS = 4, 8


@dataclass(frozen=True, eq=False)
class Clipping:
    plane: PlaneIndex
    label: int
    value: int
    #: The (row, column) in its plane at which `pixels` begins.
    corner: tuple[int, int]
    #: (channel, row, column)
    pixels: Any
    #: None for a whole image.
    mask: Any

    @property
    def place(self) -> tuple[Any, ...]:
        return self.plane, self.corner, self.pixels.shape

    @property
    def box(self) -> Box:
        (top, left), (_, height, width) = self.corner, self.pixels.shape
        return slice(top, top + height), slice(left, left + width)


@dataclass(eq=False)
class ClosedSheet:
    """It goes on training, and becomes a sheet again when its image is opened."""

    file: str
    group: str
    kind: Kind
    shape: tuple[int, ...]
    pixel_size: PixelSize | None
    rgb: bool
    clippings: list[Clipping]
    #: Every shape, annotated or not.
    outlines: list[Outline] = field(default_factory=list)
    #: How the layer was read: channel_axis, level, group, and the names of companions.
    reading: dict[str, Any] = field(default_factory=dict)
    #: The image layer that it was on, where its shapes or strokes must not be drawn again.
    deleted_from: object = None

    @classmethod
    def cut(cls, snapshot: Snapshot, reading: dict[str, Any], window: int) -> "ClosedSheet":
        image = snapshot.image
        clippings = (
            _cut_strokes(snapshot, window)
            if snapshot.kind is Kind.STROKES
            else _cut_regions(snapshot)
        )
        return cls(
            snapshot.file,
            snapshot.group,
            snapshot.kind,
            image.shape,
            image.pixel_size,
            image.rgb,
            clippings,
            snapshot.outlines,
            reading,
        )

    def image_of(self, clipping: Clipping) -> Image:
        return Image(clipping.pixels, self.pixel_size, self.rgb)

    def examples(self, clipping: Clipping, intake: Intake, window: int | None) -> Examples:
        recipe, image = intake.recipe, self.image_of(clipping)
        if (
            isinstance(recipe, CodeCounts)
            and clipping.mask is not None
            and recipe.descriptor.needs_plane_statistics
        ):
            raise ValueError(f"{recipe.descriptor.name} needs the whole image. Open it again.")
        if window:
            return stroke_examples(intake, image, clipping.mask, window)
        image = intake.admit(image)
        regions: Regions = (
            WholePlane(image.shape) if clipping.mask is None else LabelRegions(clipping.mask)
        )
        return plane_examples(intake, image, regions, [0], regions.all_counts(recipe, image))

    def is_from(self, image: Image) -> bool:
        """By the pixels themselves, since files are moved and layers renamed."""
        return image.shape == self.shape and all(
            np.array_equal(
                np.asarray(image.data[*c.plane, :, *c.box]), np.asarray(c.pixels), equal_nan=True
            )
            for c in self.clippings[:8]
        )

    def found_in(self, mask_of: Callable[[Clipping], Any]) -> list[Clipping]:
        """The clippings whose labels still name much the same regions; none unless most do."""

        def is_found(clipping: Clipping) -> bool:
            then, now = np.asarray(clipping.mask), np.asarray(mask_of(clipping))
            return bool(2 * np.sum(then & now) > np.sum(then | now))

        found = list(filter(is_found, self.clippings))
        return found if 2 * len(found) >= len(self.clippings) else []

    def drop_empty_outlines(self) -> None:
        """Lines cannot be drawn again from their outlines, and later shapes move up."""
        kept = [number for number, outline in enumerate(self.outlines, 1) if len(outline.rings)]
        self.clippings = [replace(c, label=kept.index(c.label) + 1) for c in self.clippings]
        self.outlines = [self.outlines[number - 1] for number in kept]

    def is_twin_of(self, other: "ClosedSheet") -> bool:
        """Whether both hold an example that is the same to the pixel."""
        theirs = {clipping.place: clipping for clipping in other.clippings}
        return self.kind is other.kind and any(
            c.place in theirs and np.array_equal(c.pixels, theirs[c.place].pixels, equal_nan=True)
            for c in self.clippings
        )

    def merged(self, twins: list["ClosedSheet"]) -> "ClosedSheet":
        clippings = {c.place: c for sheet in (self, *twins) for c in sheet.clippings}
        return replace(self, clippings=list(clippings.values()))

    def with_values(self, values: dict[int, int]) -> "ClosedSheet":
        """With class values changed, and without the classes that `values` lacks."""
        kept = [replace(c, value=values[c.value]) for c in self.clippings if c.value in values]
        return replace(self, clippings=kept)


def _cut_regions(snapshot: Snapshot) -> list[Clipping]:
    clippings = []
    for index in snapshot.marked_planes():
        regions = snapshot.regions(index)
        for row, label in enumerate(regions.table["label"].tolist()):
            if (value := snapshot.marks.get((index, label))) and regions.table["area"].iat[row]:
                box = tile_at(regions.box(row), snapshot.image.shape[-2:], _REGION_MARGIN).window
                clippings.append(_clip(snapshot, index, label, value, box, regions.mask(row, box)))
    return clippings


def _cut_strokes(snapshot: Snapshot, window: int) -> list[Clipping]:
    grid = WindowGrid(snapshot.image.shape[-2:], window)
    clippings: list[Clipping] = []
    for index in snapshot.painted_planes():
        assert snapshot.labels is not None
        painted = snapshot.labels(index)
        for (value, _), cells in painted_cells(painted, grid).groupby(["value", "stroke"]):
            at = cells[["row", "column"]].to_numpy()
            box = grid.pixels(tile_at(grid.around(at), grid.cells, _STROKE_MARGIN_CELLS).window)
            own = np.zeros(grid.cells, bool)
            own[*at.T] = True
            rows, columns = (np.arange(span.start, span.stop) // grid.cell for span in box)
            mask = (painted[box] == value) & own[np.ix_(rows, columns)]
            clippings.append(_clip(snapshot, index, len(clippings) + 1, int(value), box, mask))
    return clippings


def _clip(
    snapshot: Snapshot, index: PlaneIndex, label: int, value: int, box: Box, mask: Any
) -> Clipping:
    pixels = snapshot.image.data[*index, :, *box].copy()  # a view would keep the whole image
    if np.ma.is_masked(pixels):
        pixels = pixels.astype(float).filled(np.nan)
    return Clipping(index, label, value, (box[0].start, box[1].start), pixels, mask)
