"""A square of the count check on the canvas, with marks that the user mends."""

from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Layer

from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import is_ignored
from mldcbp.layers import navigation
from mldcbp.layers.binding import OpenImages, ShownImage
from mldcbp.layers.display import Display
from mldcbp.layers.result_layers import direct_colours
from mldcbp.results.counts import CELL_COLUMNS, Square

#: A mark is so wide, and answers to the pointer from so far, in sides of the square.
_MARK, _REACH = 0.045, 0.04
_HIDDEN_RESULTS = "examples", "predicted", "detached", "cytoplasm", "marker"
_NO_CLASS = "#808080"


class SquareView:
    """Hides the outlines while it is open, so that the cells are judged by the image."""

    def __init__(self, images: OpenImages, display: Display) -> None:
        self._images = images
        self._display = display
        self._shown: ShownImage | None = None
        self._square = Square("", (0, 0, 0, 0), 0)
        self._hidden: list[Layer] = []
        #: The row, column and class of each mark in the square.
        self.cells: list[tuple[float, float, str]] = []
        #: The marks of each square that has been mended, before and after each step.
        self._steps: dict[Square, list[list[tuple[float, float, str]]]] = {}
        #: The objects around the square, and those in it that were taken for debris.
        self._neighbours: list[tuple[float, float, str]] = []

    @property
    def is_open(self) -> bool:
        """Say whether a square is on show."""
        return self._shown is not None and self._shown is self._images.current

    def open(self, shown: ShownImage, square: Square, found: pd.DataFrame) -> None:
        """Show a square with its recount, or else with the `found` cells that lie in it."""
        self._shown = shown
        self._square = square
        points = found[CELL_COLUMNS[:2]].to_numpy(float)
        corners = np.reshape(square.box, (2, 2))
        around = (corners + self._side * np.c_[[-1, 1]]).clip(0, shown.source.shape)
        is_near = ((points >= around[0]) & (points < around[1])).all(axis=1)
        is_inside = square.holds(points) & ~found["class"].map(is_ignored).to_numpy(bool)
        own = found[is_inside].itertuples(False, None)
        first = list(own if square.cells is None else square.cells)
        self.cells = list(self._steps.get(square, [first])[-1])
        self._neighbours = list(found[is_near & ~is_inside].itertuples(False, None))
        layers = self._display.layers
        others = [layers.get((shown.source.layer, what)) for what in _HIDDEN_RESULTS]
        for layer in [shown.regions, *others]:
            if layer is not None and layer.visible:
                layer.visible = False
                self._hidden.append(layer)
        veil = np.ones(around[1] - around[0], np.uint8)
        veil[*map(slice, (corners[0] - around[0] - 1).clip(0), corners[1] - around[0] + 1)] = 2
        veil[*map(slice, *(corners - around[0]))] = 0
        colours = direct_colours({1: (0, 0, 0, 0.4), 2: "yellow"})
        style: dict[str, Any] = {"name": "square", "colormap": colours, "opacity": 1}
        layers.show(shown.source, "square", veil, part_of=(shown.source.shape, around[0]), **style)
        self._draw()
        box = np.array(square.box)
        navigation.look_at(self._images, self._display, shown, (), box, is_object=False)

    def close(self) -> None:
        """Take the square away, and show the outlines again."""
        for role in self._display.layers.roles():
            if role[1] in {"square", "marks"}:
                self._display.layers.remove(role)
        for layer in self._hidden:
            layer.visible = True
        self._hidden = []
        self._shown = None

    def table(self) -> pd.DataFrame:
        """List the cells as `Workspace.recount` takes them."""
        return pd.DataFrame(self.cells, columns=CELL_COLUMNS)

    def click(self, world: Any, name: str) -> None:
        """Mark a cell of this class. A mark that is there gets the class, or goes if it has it."""
        if (number := self._mark_at(world)) is not None:
            self.change(world, None if self.cells[number][2] == name else name)
            return
        point = self._pixel_at(world)
        if not self._square.holds(point[None] + 0.5)[0]:
            raise Refusal("That is outside the square. A cell counts only if its centre is inside.")
        self._mend([*self.cells, (float(point[0]), float(point[1]), name)])

    def change(self, world: Any, name: str | None) -> bool:
        """Give a mark another class, or with None remove it. Returns whether one was there."""
        if (number := self._mark_at(world)) is not None:
            row, column, _ = self.cells[number]
            changed = [(row, column, name)] if name else []
            self._mend([*self.cells[:number], *changed, *self.cells[number + 1 :]])
        return number is not None

    def undo(self) -> None:
        """Take back the last change to this square's marks."""
        if len(steps := self._steps.get(self._square, [])) > 1:
            steps.pop()
            self.cells = steps[-1]
            self._draw()

    def _mend(self, cells: list[tuple[float, float, str]]) -> None:
        self._steps.setdefault(self._square, [self.cells]).append(cells)
        self.cells = cells
        self._draw()

    @property
    def _side(self) -> int:
        top, left, bottom, right = self._square.box
        return max(bottom - top, right - left)

    def _pixel_at(self, world: Any) -> np.ndarray:
        assert self._shown is not None
        return np.asarray(self._shown.source.pixel_at(world, self._images.viewer.layers.units))

    def _mark_at(self, world: Any) -> int | None:
        points = np.reshape([cell[:2] for cell in self.cells], (-1, 2))
        distances = np.linalg.norm(points - self._pixel_at(world), axis=1) / self._side
        return int(distances.argmin()) if distances.min(initial=1) < _REACH else None

    def _draw(self) -> None:
        assert self._shown is not None
        marks = [*self.cells, *self._neighbours]
        pixels = [mark[:2] for mark in marks]
        layer = self._display.layers.show_points(
            self._shown.source, "marks", pixels, name="marks", border_width=0.15
        )
        layer.selected_data = set()
        if marks:
            colours = self._images.project.cells.classes.colours_by_name()
            layer.face_color = [colours.get(name, _NO_CLASS) for *_, name in marks]
            layer.border_color = "black"
            layer.size = (
                _MARK * self._side * np.where(np.arange(len(marks)) < len(self.cells), 1, 0.5)
            )
