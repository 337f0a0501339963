"""Tissue in the viewer: strokes are painted, and the map lies over the image."""

from dataclasses import replace
from functools import partial
from typing import Any

from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer, Shapes

from mldcbp.core.outlines import WORKING_AREA
from mldcbp.layers import features_table, navigation
from mldcbp.layers.binding import OpenImages, ShownImage
from mldcbp.layers.display import Display, TaskView
from mldcbp.layers.geometry import is_our_strokes, new_strokes_layer, shape_outlines
from mldcbp.layers.result_layers import class_style, restyle
from mldcbp.project.annotations import Annotation
from mldcbp.project.jobs import Steps
from mldcbp.project.tissue import Tissue

_CONFIDENCE_STYLE = {"colormap": "magma", "contrast_limits": (0, 1), "opacity": 0.7}


class TissueView(TaskView):
    task_type = Tissue
    marks = (Shapes,)

    def __init__(self, images: OpenImages, display: Display) -> None:
        super().__init__(images, display)
        #: Whether maps come with a layer of their confidence.
        self.with_confidence = False

    def draw(self, shown: ShownImage) -> list[Layer]:
        classes = self.project.tissue.classes
        self._draw_map(shown)
        layers = self._map_layers(shown)
        if labels := self.display.layers.get((shown.source.layer, "map")):
            restyle(labels, classes)
        if shown.strokes is not None:
            is_ours = is_our_strokes(shown.strokes)
            shown.show_strokes()
            restyle(shown.strokes, classes, with_names=is_ours)
            layers += [shown.strokes] if is_ours else []
        return layers

    def follow(self, shown: ShownImage, *, everywhere: bool = False) -> Steps[None]:
        if not (everywhere or self.project.tissue.has_model):
            return
        self.project.enrol(shown.id, self.project.tissue)
        task = self.project.tissue
        yield from task.require_model()
        if everywhere or not task.is_too_large_for_live(shown.id):
            yield from task.map(shown.id, confidence=self.with_confidence)
        elif self.display.shows(shown.source):
            view = navigation.part_in_view(self.images, shown)
            plane = self.images.plane(shown)
            yield from task.preview(shown.id, plane, view, confidence=self.with_confidence)

    def follows_panning(self, shown: ShownImage) -> bool:
        return self.project.tissue.is_too_large_for_live(shown.id)

    def has_results(self, shown: ShownImage) -> bool:
        return self.project.tissue.shown_map(shown.id) is not None

    def hint(self, shown: ShownImage) -> str:
        if (chosen := self.project.chosen_class) is None:
            return "Press Add class for each kind of tissue, and for the background."
        painting = f"Paint a stroke on {chosen.name}"
        if self.project.tissue.has_model:
            return (
                f"{painting} where the map is wrong. Press H to hide the map, so that you see what "
                "you paint on."
            )
        return f"{painting}. The map appears once two classes have one."

    def is_partly_classified(self, shown: ShownImage) -> bool:
        on_show = self.project.tissue.shown_map(shown.id)
        return bool(on_show and not on_show.whole)

    def layer_to_teach_in(self, shown: ShownImage) -> Labels:
        return self.strokes(shown, shown.strokes)

    def pick_tool(self, shown: ShownImage, value: int) -> None:
        layer = self.layer_to_teach_in(shown)
        layer.selected_label = value
        layer.mode = "paint"

    def strokes(self, shown: ShownImage, layer: Labels | str | None = None) -> Labels:
        """Choose the layer to paint in. Without `layer`, one is made."""
        if layer is None and is_our_strokes(shown.strokes):
            layer = shown.strokes
        elif layer is None:
            layer = self.images.viewer.add_layer(new_strokes_layer(shown.source))
        chosen = self.images.choose(shown.source.layer, layer, Tissue)
        return chosen.strokes or self.strokes(chosen)

    def take_classes(self, shown: ShownImage, layer: Layer) -> Steps[int]:
        """Make strokes of shapes. Where some have a class, the others are passed over."""
        if not isinstance(layer, Shapes):
            raise TypeError(f"Strokes come from a Shapes layer, not from {layer!r}.")
        outlines = shape_outlines(layer, shown.source)
        names = features_table.listed_classes(layer) or dict(enumerate(self._class_names(layer), 1))
        classes = self.project.tissue.classes
        strokes = []
        for number, name in names.items():
            outline = outlines[number - 1]
            if len(outline.rings) and name != WORKING_AREA:
                classes = classes.including(name)
                on_plane = replace(outline, plane=outline.plane or self.images.plane(shown))
                strokes.append(Annotation(on_plane, classes.find(name).value))
        with self.project.step():
            self.project.edit(self.project.tissue.with_classes(classes))
            self.project.exchange(Tissue, shown.id, [], strokes)
        yield from ()
        return len(strokes)

    def _map_layers(self, shown: ShownImage) -> list[Layer]:
        roles = ((shown.source.layer, what) for what in ("map", "confidence"))
        return [layer for role in roles if (layer := self.display.layers.get(role)) is not None]

    def _draw_map(self, shown: ShownImage) -> None:
        display = self.display
        source = shown.source
        task = self.project.tissue
        on_show = task.shown_map(shown.id)
        is_outdated = on_show is None and task.has_model
        for layer in self._map_layers(shown):
            display.fade(layer, is_outdated=is_outdated)
        if is_outdated or not display.note_change(shown, "map", on_show):
            return
        if on_show is None or on_show.confidence is None:
            display.layers.remove((source.layer, "confidence"))
        if on_show is None:
            display.layers.remove((source.layer, "map"))
            return
        show = partial(display.layers.show, source, part_of=on_show.part_of)
        name = source.layer.name
        show("map", on_show.labels, name=f"{name} map", opacity=0.4, **class_style(task.classes))
        if on_show.confidence is not None:
            style: dict[str, Any] = {"name": f"{name} confidence", **_CONFIDENCE_STYLE}
            show("confidence", on_show.confidence, ImageLayer, **style)
