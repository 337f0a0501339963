"""Keeping the result layers in step with the project. Each task's view draws its own."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer, Points, Shapes

from mldcbp.core.image import PlaneIndex
from mldcbp.core.messages import Refusal
from mldcbp.layers.binding import OpenImages, ShownImage
from mldcbp.layers.geometry import is_our_strokes, lay_on
from mldcbp.layers.layer_image import LayerImage, finest, place
from mldcbp.layers.result_layers import ResultLayers
from mldcbp.project.jobs import Steps
from mldcbp.project.task import Task

#: In a layer's metadata: it is hidden because another task is chosen.
_OTHER_TASK = "mldcbp_other_task"
#: In a layer's metadata: the opacity that it gets back when it is up to date again.
_OPACITY = "mldcbp_opacity"
_FADED = 0.35


class TaskView(ABC):
    """A task in the viewer: how it is drawn, and what the user's gestures mean for it."""

    task_type: ClassVar[type[Task]]
    #: The types of layer that it can take classes from.
    marks: ClassVar[tuple[type[Layer], ...]] = ()

    def __init__(self, images: OpenImages, display: "Display") -> None:
        self.images = images
        self.display = display
        self.project = images.project

    @abstractmethod
    def draw(self, shown: ShownImage) -> list[Layer]:
        """Bring an image's layers up to date. Returns those that are hidden for other tasks."""

    def draw_overview(self) -> None:  # noqa: B027
        """Bring up to date what belongs to no single image."""

    @abstractmethod
    def follow(self, shown: ShownImage, *, everywhere: bool = False) -> Steps[None]:
        """Classify what is in view of an image, or all of it."""

    def follows_panning(self, shown: ShownImage) -> bool:
        """Say whether only the part in view is classified."""
        return False

    @abstractmethod
    def has_results(self, shown: ShownImage) -> bool:
        """Say whether some of an image has been classified by the present model."""

    @abstractmethod
    def hint(self, shown: ShownImage) -> str:
        """Say what the user should do next on the image."""

    def is_partly_classified(self, shown: ShownImage) -> bool:
        """Say whether only a preview of the part in view is on show."""
        return False

    def caveats(self, shown: ShownImage) -> list[str]:
        """List what the user should know about an image's examples and predictions."""
        return []

    def layer_to_teach_in(self, shown: ShownImage) -> Any:
        """Give the layer that holds an image's examples, making one if the task can."""
        return shown.layer

    @abstractmethod
    def pick_tool(self, shown: ShownImage, value: int) -> None:
        """Make the next gesture on an image give the class of this value."""

    def click(self, shown: ShownImage, world: Any) -> None:  # noqa: B027
        """Act on a click at a world position."""

    def box(self, shown: ShownImage, corner: Any, opposite: Any) -> int:
        """Act on a box between two world positions. Returns how many examples it made."""
        return 0

    @abstractmethod
    def take_classes(self, shown: ShownImage, layer: Layer) -> Steps[int]:
        """Make examples from a layer of one of the types of `marks`. Returns how many."""

    def _class_names(self, layer: Points | Shapes) -> list[str]:
        """Read each point's or shape's class. One that has none gets the chosen class."""
        chosen = self.project.chosen_class
        given = layer.features.get("class", pd.Series("", range(len(layer.data)))).fillna("")
        names = [str(name) or (chosen.name if chosen else "") for name in given]
        if "" in names:
            raise Refusal(f'Not all of {layer.name!r} has a "class". Add a class to give the rest.')
        return names


class Display:
    """Redraws whatever no longer shows the project, each time that the project changes."""

    def __init__(self, images: OpenImages) -> None:
        self._images = images
        self._project = images.project
        self.layers = ResultLayers(lambda: images.viewer)
        #: By their tasks.
        self.views: dict[type[Task], TaskView] = {}
        #: What each drawing was last made from.
        self._drawn: dict[tuple[Any, str], list[Any]] = {}
        self._pauses = 0
        self._is_outdated = False
        self._keeps_old_results = 0
        self._project.changed.connect(self.refresh)
        images.viewer.dims.events.current_step.connect(self._on_step)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Redraw once after many changes."""
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            self.refresh()

    @contextmanager
    def keeping_results(self, *, until_next: bool = False) -> Iterator[None]:
        """Leave old results as they are while new ones are on their way.

        The features tables, which are slow to write, wait too: for the end, or for the next change.
        """
        self._keeps_old_results += 1
        try:
            yield
        finally:
            self._keeps_old_results -= 1
            if not until_next:
                self._project.notify()

    def redraw(self, shown: ShownImage) -> None:
        """Bring back the result layers of an image that the user has deleted."""
        image = shown.source.layer
        self._drawn = {
            r: made for r, made in self._drawn.items() if r[0] is not image or self.layers.get(r)
        }
        self.refresh()

    def forget(self, image: ImageLayer, keeping: Sequence[str]) -> list[Any]:
        """Prepare a layer to show another image. Returns its results, but for some kept."""
        self._drawn = {role: made for role, made in self._drawn.items() if role[0] is not image}
        kept = [self.layers.get((image, what)) for what in keeping]
        return [layer for layer in self.layers.on(image) if layer not in kept]

    def shows(self, source: LayerImage) -> bool:
        """Say whether an image is still in the viewer, after work that took a while."""
        return self._images.viewer is not None and source.layer in self._images.viewer.layers

    def mark(self, shown: ShownImage, plane: PlaneIndex, centre: np.ndarray, size: float) -> None:
        """Ring an object, until the next example is given."""
        style = {"face_color": "transparent", "border_color": "white", "border_width": 0.04}
        pixels = [(*plane, *centre)]
        layer = self.layers.show_points(shown.source, "marker", pixels, name="marker", **style)
        layer.size = 1.5 * size + 4
        layer.visible = True
        self.note_change(shown, "marker", self._examples_of(shown))

    def refresh(self) -> None:
        """Redraw whatever no longer shows the project."""
        self._is_outdated = True
        if self._pauses or self._images.is_removing or self._images.viewer is None:
            return
        self._pauses += 1  # adding a layer sets off events that would lead back here
        try:
            while self._is_outdated:
                self._is_outdated = False
                self._refresh()
        finally:
            self._pauses -= 1

    def _on_step(self) -> None:
        if any(len(shown.source.shape) > 2 for shown in self._images):
            self.refresh()

    def _refresh(self) -> None:
        present = self._images.viewer.layers
        for role in self.layers.roles():
            if role[0] is not None and role[0] not in present:
                self.layers.remove(role)
        self._drawn = {
            r: made for r, made in self._drawn.items() if r[0] is None or r[0] in present
        }
        for shown in self._images:
            image = shown.picture
            if image is not None and image.shape == shown.source.shape:
                with shown.writing(), suppress(Refusal):  # the next job says what does not fit
                    self._draw(shown)
        for view in self.views.values():
            view.draw_overview()

    def _draw(self, shown: ShownImage) -> None:
        image = shown.source.layer
        if self.note_change(shown, "placement", shown.moves, shown.layer, self.owns_regions(shown)):
            self._follow_image(shown)
        marker = self.layers.get((image, "marker"))
        if self.note_change(shown, "marker", self._examples_of(shown)) and marker:
            marker.visible = False
        for task_type, view in self.views.items():
            for layer in view.draw(shown):
                _show_for_own_task(layer, is_chosen=task_type is self._project.task_type)

    def _examples_of(self, shown: ShownImage) -> object:
        return self._project.document.cells.examples.get(shown.id)

    def _follow_image(self, shown: ShownImage) -> None:
        source = shown.source
        strokes = shown.strokes
        self.layers.follow(source)
        if isinstance(shown.regions, Labels) and self.owns_regions(shown):
            lay_on(shown.regions, source)
        if strokes is not None and is_our_strokes(strokes) and strokes.ndim == source.layer.ndim:
            place(strokes, source.placement(finest(strokes).shape))

    def owns_regions(self, shown: ShownImage) -> bool:
        """Say whether a regions layer is this image's. One that is shared is the chosen one's."""
        sharers = [other for other in self._images if other.regions is shown.regions]
        return shown is self._images.current or len(sharers) == 1

    @property
    def is_waiting(self) -> bool:
        """Say whether new results are on their way."""
        return bool(self._keeps_old_results)

    def fade(self, layer: Layer | None, *, is_outdated: bool) -> None:
        """Fade a result that no longer holds, unless a new one is on its way, or restore it."""
        if layer is None:
            return
        if is_outdated and not self.is_waiting and _OPACITY not in layer.metadata:
            layer.metadata[_OPACITY] = layer.opacity
            layer.opacity *= _FADED
        elif not is_outdated and _OPACITY in layer.metadata:
            layer.opacity = layer.metadata.pop(_OPACITY)

    def note_change(self, shown: ShownImage | None, what: str, *sources: Any) -> bool:
        """Record what a drawing is made from. Returns whether it must be drawn again."""
        role = shown and shown.source.layer, what
        old = self._drawn.get(role, [])
        self._drawn[role] = list(sources)
        return old != list(sources)

    def remove(self, shown: ShownImage, what: str) -> None:
        """Remove one of an image's drawings."""
        self.layers.remove((shown.source.layer, what))
        self._drawn.pop((shown.source.layer, what), None)


def _show_for_own_task(layer: Layer, *, is_chosen: bool) -> None:
    """Hide another task's layer, whose colours would mislead. The user may still show it."""
    if not is_chosen and _OTHER_TASK not in layer.metadata:
        layer.metadata[_OTHER_TASK] = layer.visible
        layer.visible = False
    elif is_chosen and layer.metadata.pop(_OTHER_TASK, False):
        layer.visible = True
