"""Cells and whole images in the viewer: examples are clicked and filled, predictions outlined."""

import math
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from napari.layers import Labels, Layer, Points, Shapes
from napari.utils.colormaps.standardize_color import transform_color
from skimage.measure import points_in_poly
from skimage.segmentation import find_boundaries

from mldcbp.classifier.examples import MAX_EXAMPLES
from mldcbp.classifier.regions.predictions import OTHER_EXPOSURE
from mldcbp.core.image import PlaneIndex, is_lazy
from mldcbp.core.labels import relabel
from mldcbp.core.messages import Refusal
from mldcbp.core.regions import SIDES, Frame, Regions
from mldcbp.features import cytoplasm
from mldcbp.layers import appearance, features_table
from mldcbp.layers.binding import ShownImage
from mldcbp.layers.display import TaskView
from mldcbp.layers.geometry import (
    MOST_NEW_CLASSES,
    labels_on,
    outline_paths,
    paint_on_regions,
    point_pixels,
    region_at,
    shapes_layer,
)
from mldcbp.layers.layer_image import PLACEMENT, place
from mldcbp.layers.result_layers import class_style, direct_colours, outline, restyle
from mldcbp.project.annotations import ObjectKey
from mldcbp.project.cells import Cells, WholeImages
from mldcbp.project.document import Classes
from mldcbp.project.jobs import Steps, Work
from mldcbp.results.shares import UNLIKE_EXAMPLES

UNFAMILIAR = "unlike any example"

_NO_CLASS = "There is no class to give yet. Press Add class first."
_FILL, _SHAPE_FILL = 0.45, 0.15
#: In a layer's metadata: by each drawn shape's label, how long the history was before and after.
_DRAWN = "mldcbp_drawn"
_MOST_CAPTIONS = 100
#: In a larger image, drawing the cytoplasm would hold up the window.
_MOST_PIXELS_WITH_CYTOPLASM = 2**25
_FRAMES = (None, "frames")


class CellView(TaskView):
    task_type: ClassVar[type[Cells]] = Cells
    marks: ClassVar[tuple[type[Layer], ...]] = Points, Labels

    @property
    def task(self) -> Cells:
        """Give the task as of now."""
        return self.project.view(self.task_type)

    # Classifying

    def follow(self, shown: ShownImage, *, everywhere: bool = False) -> Steps[None]:
        """Classify the plane on show or all planes, and the images that are on show beside it."""
        plane = self.images.plane(shown)
        if not (everywhere or self.task.has_model):
            yield from self.task.measure_ahead(shown.id, plane)
        elif everywhere or self.task.regions(shown.id) is not None:
            shown.source.check_view(self.images.viewer)
            yield from self._predict(shown, None if everywhere else plane)
            with self.display.paused():
                for other in self._beside(shown):
                    with suppress(Refusal):  # its row in the table gives the reason
                        self.images.sync(other, verify=False)
                        yield from self._predict(other, self.images.plane(other))

    def has_results(self, shown: ShownImage) -> bool:
        return self.task.predicted(shown.id) is not None

    def hint(self, shown: ShownImage) -> str:
        task = self.task
        chosen = self.project.chosen_class
        if task.is_drawn:
            return self._hint_for_shapes()
        if task.by_region and shown.regions is None:
            return "This image has no cells yet. Go back to Open, and press Find cells."
        if chosen is None:
            return f"Press Add class for each kind of {task.noun} that you can see."
        clicking = (
            f"A click on {'a cell' if task.by_region else 'the image'} makes it an example of "
            f"{chosen.name}"
        )
        if task.has_model:
            return f"{clicking}. Examples are filled, and predictions are outlined."
        return f"{clicking}. The others are classified once two classes have one."

    def _hint_for_shapes(self) -> str:
        task = self.task
        chosen = self.project.chosen_class
        if not task.classes:
            return "Press Add class for each kind of texture that you can see."
        if chosen is None:
            return (
                "Drag a box on the image, and it is classified. If that is wrong, choose the "
                "right class and click the box."
            )
        if not task.lesson.counts[chosen.value]:
            return f"Drag a box on the image, round an example of {chosen.name}."
        if not task.has_model:
            return f"Draw more examples of {chosen.name}, or press Add class for the next kind."
        return f"Each box that you draw is an example of {chosen.name}. Give each class a few."

    def caveats(self, shown: ShownImage) -> list[str]:
        notes = []
        if shown.objects and (detached := self.task.detached(shown.id)):
            notes.append(
                f"Examples that no longer lie on an object: {len(detached)}. They keep their "
                "outlines and still count; click one to remove it."
            )
        if (predicted := self.task.predicted(shown.id)) is None:
            return notes
        rows = predicted.rows
        remarks = pd.Series(rows["note"], dtype=object)
        if (is_unclassified := pd.isna(rows["predicted"])).any():
            reason = remarks[is_unclassified].mode()[0]
            notes.append(f"Unclassified: {is_unclassified.sum()} ({reason}).")
        if any(OTHER_EXPOSURE in remark for remark in remarks.unique()):
            notes.append(f"In this image {OTHER_EXPOSURE}. Check its exposure.")
        elif (unfamiliar := rows["unfamiliar"].sum()) > max((~is_unclassified).sum() / 2, 1):
            notes.append(f"This image is {UNLIKE_EXAMPLES}. Give some examples in it.")
        elif unfamiliar:
            notes.append(f"Unlike any example: {unfamiliar} of {len(remarks)}.")
        return notes

    def _predict(self, shown: ShownImage, plane: PlaneIndex | None) -> Steps[None]:
        if self.images.showing(shown.id):
            self.project.enrol(shown.id, self.task)
            yield from self.task.predict(shown.id, plane)

    def _beside(self, shown: ShownImage) -> list[ShownImage]:
        others = (one for one in self.images if one is not shown and one.source.layer.visible)
        return [other for other in others if self.task.name in other.entry.tasks]

    # Giving classes

    def pick_tool(self, shown: ShownImage, value: int) -> None:
        if shown.layer is not None and not shown.layer.mode.startswith("add_"):
            shown.layer.mode = "pan_zoom"

    def shapes(self, shown: ShownImage) -> Shapes:
        """Choose the layer in which an image's regions are drawn, with a tool to draw them."""
        layer = shown.regions
        if not isinstance(layer, Shapes):
            layer = shapes_layer([], shown.source, f"{shown.source.layer.name} shapes")
            self.images.viewer.add_layer(layer)
        self.images.choose(shown.source.layer, layer, Cells)
        self.images.viewer.layers.selection.active = layer
        layer.mode = layer.mode if layer.mode.startswith("add_") else "add_rectangle"
        return layer

    def take_drawn_shape(self, shown: ShownImage) -> None:
        """Make the shape that was just drawn an example, if a class is chosen."""
        layer: Any = shown.regions
        self.images.sync(shown, verify=False)
        steps_before = len(self.project.history)
        if chosen := self.project.chosen_class:
            place = self.place_of(shown, layer.nshapes)
            self.project.annotate(Cells, shown.id, {place: chosen.name})
        drawn = layer.metadata.setdefault(_DRAWN, {})
        drawn[layer.nshapes] = steps_before, len(self.project.history)

    def was_drawn_last(self, shown: ShownImage) -> bool:
        """Say whether the user's last step was to draw an image's last shape."""
        layer = shown.layer
        drawn = layer.metadata.get(_DRAWN, {}) if isinstance(layer, Shapes) else {}
        return bool(drawn and drawn.get(layer.nshapes, (0, -1))[1] == len(self.project.history))

    def undo_drawing(self, shown: ShownImage) -> None:
        """Remove the shape that `was_drawn_last`, with its example."""
        before, after = shown.layer.metadata[_DRAWN].pop(shown.layer.nshapes)
        if after > before:
            self.project.undo()
        shown.layer.remove([shown.layer.nshapes - 1])

    def place_of(self, shown: ShownImage, key: int | tuple[int, ...]) -> ObjectKey:
        """Read (*plane, label). A label alone means its shape's plane, or else the plane shown."""
        if isinstance(key, tuple):
            plane = tuple(map(int, key[:-1]))
            stack = shown.source.shape[:-2]
            if len(plane) != len(stack) or not all(
                0 <= n < side for n, side in zip(plane, stack, strict=True)
            ):
                raise Refusal(f"{shown.entry.name} has no plane {plane}. Give (*plane, label).")
            return plane, int(key[-1])
        regions = self.task.regions(shown.id)
        is_shape = regions and regions.are_drawn and 1 <= key <= len(regions.source)
        own_plane = regions.source[key - 1].plane if regions and is_shape else ()
        return own_plane or self.images.plane(shown), int(key)

    def click(self, shown: ShownImage, world: Any) -> None:
        """Give the region there the chosen class, or take that away if the region has it."""
        project = self.project
        self._check_view(shown)
        self.images.sync(shown, verify=False)
        pixel = self.images.pixel_at(shown, world)
        *plane, row, column = pixel.tolist()
        regions = self.task.regions(shown.id)
        place = regions and region_at(regions, pixel)
        detached = (one for one in self.task.detached(shown.id) if one.plane == tuple(plane))
        under = [one for one in detached if one.outline.contains(row, column)]
        chosen = project.chosen_class
        if place and not self.task.classes:
            raise Refusal(_NO_CLASS)
        with project.step():
            project.exchange(self.task_type, shown.id, under)
            if place:
                present = self.task.class_values(shown.id, place[0]).get(place[1])
                name = chosen.name if chosen and chosen.value != present else None
                project.annotate(self.task_type, shown.id, {place: name})

    def box(self, shown: ShownImage, corner: Any, opposite: Any) -> int:
        """Give the chosen class to the regions of the plane shown whose middles lie in a box."""
        self._check_view(shown)
        self.images.sync(shown, verify=False)
        if not self.task.by_region or (regions := shown.objects) is None:
            return 0
        if (chosen := self.project.chosen_class) is None:
            raise Refusal(_NO_CLASS)
        # All four corners, since the image may be turned on the canvas.
        corners = np.array([corner, corner, opposite, opposite], float)
        corners[[1, 3], -1] = opposite[-1], corner[-1]
        units = self.images.viewer.layers.units
        polygon = [shown.source.pixel_at(position, units)[-2:] for position in corners]
        plane = self.images.plane(shown)
        extents = regions.sections(plane).extents
        top, left, bottom, right = (extents[side] for side in SIDES)
        middles = np.column_stack([top + bottom - 1, left + right - 1]) / 2
        labels = extents["label"][points_in_poly(middles, polygon) & (extents["area"] > 0)].tolist()
        if (total := self.task.lesson.counts.total() + len(labels)) > MAX_EXAMPLES:
            raise Refusal(
                f"That would make {total:,} examples, and the limit is {MAX_EXAMPLES:,}. Drag a "
                "smaller box."
            )
        self.project.annotate(Cells, shown.id, {(plane, label): chosen.name for label in labels})
        return len(labels)

    def take_classes(self, shown: ShownImage, layer: Layer) -> Steps[int]:
        """Give regions the classes of the points, or of the paint, that lie on them."""
        regions = self.task.regions(shown.id)
        if regions is None or not isinstance(layer, Points | Labels):
            raise TypeError(f"Classes come from a Points or a Labels layer, not from {layer!r}.")
        classes = self.task.classes
        names: dict[ObjectKey, str | None]
        if isinstance(layer, Points):
            pixels = point_pixels(layer, shown.source, self.images.plane(shown))
            places = (region_at(regions, pixel) for pixel in pixels)
            marked = zip(places, self._class_names(layer), strict=True)
            names = {place: name for place, name in marked if place}
        else:
            paint = np.broadcast_to(labels_on(layer, shown.source), regions.shape)
            values = yield Work("Reading the paint", partial(paint_on_regions, regions, paint))
            if self.task.by_region and self.task.regions(shown.id) is not regions:
                raise Refusal("The regions changed meanwhile. Take the classes again.")
            classes, by_value = _classes_of_paint(self.task.classes, layer, list(values.values()))
            names = {place: by_value[value] for place, value in values.items()}
        if not names:
            raise Refusal(
                f"Nothing in {layer.name!r} lies on a region. Mark some regions in it first."
            )
        with self.project.step():
            self.project.edit(self.task.with_classes(classes))
            self.project.annotate(self.task_type, shown.id, names)
        return len(names)

    def _check_view(self, shown: ShownImage) -> None:
        if self.images.viewer.dims.ndisplay != 2:
            raise Refusal("Regions are annotated in the 2D view. Switch to it first.")
        shown.source.check_view(self.images.viewer)

    # Drawing

    def draw(self, shown: ShownImage) -> list[Layer]:
        display = self.display
        regions = shown.objects
        if regions is None or shown.regions is None:
            display.remove(shown, "examples")
            display.remove(shown, "predicted")
        elif regions.are_drawn:
            display.remove(shown, "examples")
            self._draw_shapes(shown)
        else:
            self._draw_objects(shown, regions)
        if regions is not None and shown.regions is not None and display.owns_regions(shown):
            self._draw_table(shown)
        self._draw_cytoplasm(shown)
        self._draw_detached(shown)
        drawings = "examples", "predicted", "detached", "cytoplasm"
        layers = [display.layers.get((shown.source.layer, what)) for what in drawings]
        for layer in layers[:2]:
            if isinstance(layer, Labels):
                restyle(layer, self.task.classes)
        is_ours = isinstance(shown.regions, Labels) and shown.entry.has_found_regions
        return [
            layer for layer in (*layers, shown.regions if is_ours else None) if layer is not None
        ]

    def _draw_objects(self, shown: ShownImage, regions: Regions) -> None:
        display = self.display
        task = self.task
        if display.note_change(shown, "examples", regions, task.annotations(shown.id)):
            frames = {regions.frame_of(plane) for plane, _ in task.on_objects(shown.id)}
            values = {frame: pd.Series(task.class_values(shown.id, frame[0])) for frame in frames}
            self._draw_values(shown, "examples", values, _FILL)
        predicted = task.predicted(shown.id)
        are_same_objects = not display.note_change(shown, "predicted objects", regions)
        is_outdated = predicted is None and task.has_model and are_same_objects
        display.fade(display.layers.get((shown.source.layer, "predicted")), is_outdated=is_outdated)
        if not is_outdated and display.note_change(shown, "predicted", regions, predicted):
            by_name = task.classes.values()
            values = {
                frame: table["predicted"].map(by_name).fillna(0).set_axis(table["label"])
                for frame, table in task.frame_tables(shown.id).items()
            }
            self._draw_values(shown, "predicted", values, 1.0)

    def _draw_values(
        self, shown: ShownImage, what: str, values: dict[Frame, pd.Series], opacity: float
    ) -> None:
        """Draw objects in their classes' colours. `values` has those of some labels by frame."""
        classes = self.task.classes
        regions = shown.objects
        regions_layer = shown.regions
        assert regions is not None and regions_layer is not None
        labels = regions.source
        before = self.display.layers.get((shown.source.layer, what))
        if not values and before is None:
            return
        is_flat = labels.ndim == 2 and not is_lazy(labels)
        planes = {}
        for frame, by_label in values.items():
            by_label = by_label.sort_index()
            ids = by_label.index.to_numpy()
            new = by_label.to_numpy(classes.value_type)
            for index in frame:
                runs = regions.sections(index).runs if is_flat else None  # type: ignore[attr-defined]
                planes[index] = relabel(labels[index], ids, new, runs=runs)
        name = f"{regions_layer.name} {what}"
        style = {} if isinstance(before, Labels) else class_style(classes)
        layer = self.display.layers.show_planes(
            shown.source, what, planes, labels, name=name, opacity=opacity, **style
        )
        if layer is not before:  # once, so that the user may fill them again
            layer.metadata["classes"] = classes.all if style else None
            if what == "predicted":
                outline(layer, 2)
        if layer.metadata.get("of") != (regions_layer.unique_id, shown.id):
            layer.metadata["of"] = regions_layer.unique_id, shown.id
            layer.name = name
            # The segmentation's own colours would be taken for classes, and hide the texture.
            regions_layer.contour = regions_layer.contour or 1
            regions_layer.opacity = 1
            appearance.recolour_outlines(regions_layer, shown.source.layer)

    def _draw_cytoplasm(self, shown: ShownImage) -> None:
        """Outline how far each cell of the plane on show is measured."""
        regions = shown.objects
        width = self.project.document.options.cytoplasm
        is_small = math.prod(shown.source.shape) <= _MOST_PIXELS_WITH_CYTOPLASM
        if not (width and regions and shown.regions is not None and is_small):
            self.display.remove(shown, "cytoplasm")
            return
        plane = self.images.plane(shown)
        if self.display.note_change(shown, "cytoplasm", regions, width, plane):
            sections = regions.sections(plane)
            box = np.s_[0 : sections.shape[0], 0 : sections.shape[1]]
            labels = np.asarray(sections.raster(box, np.empty(0, int)))
            zones = cytoplasm.zones(labels, width, sections.nuclei(box))
            edges = find_boundaries(zones.nucleus + zones.cytoplasm, mode="inner").astype(np.uint8)
            style = {"name": f"{shown.regions.name} cytoplasm", "opacity": 0.5}
            colours = direct_colours({1: appearance.outline_colour(shown.source.layer)})
            self.display.layers.show_planes(
                shown.source, "cytoplasm", {plane: edges}, edges, colormap=colours, **style
            )

    def _draw_table(self, shown: ShownImage) -> None:
        if self.display.is_waiting:
            return
        layer: Any = shown.regions
        sources = self._drawn_from(shown), layer
        if self.display.note_change(shown, "table", sources, _Identity(layer.features)):
            features_table.show(layer, self._columns(shown))
            self.display.note_change(shown, "table", sources, _Identity(layer.features))

    def _drawn_from(self, shown: ShownImage) -> object:
        """Identify all that `_columns` depends on."""
        task = self.task
        plane = self.images.plane(shown)
        return (
            shown.objects,
            task.annotations(shown.id),
            task.classes,
            plane,
            task.predicted(shown.id),
        )

    def _columns(self, shown: ShownImage) -> pd.DataFrame:
        """List what is known of each label: on its shape's own plane, or else on the one shown."""
        task = self.task
        names = task.classes.names()
        plane = self.images.plane(shown)
        regions = task.regions(shown.id)
        assert regions is not None

        def is_meant(at: PlaneIndex, label: int) -> bool:
            has_plane = regions.are_drawn and regions.source[label - 1].plane
            return bool(has_plane) or at in regions.frame_of(plane)

        placed = task.on_objects(shown.id).items()
        given = {label: names[on[0].value] for (at, label), on in placed if is_meant(at, label)}
        columns = pd.DataFrame({"class": pd.Series(given, dtype=object)})
        tables = task.frame_tables(shown.id)
        frames = sorted(tables, key=lambda frame: plane not in frame)
        parts = [tables[frame] for frame in frames if plane in frame or regions.are_drawn]
        if not parts:
            return columns
        table = pd.concat(parts)
        table = table.set_axis(table.get("label", [1] * len(table))).rename_axis(None)
        table = table[~table.index.duplicated()]
        notes = table["note"].mask(table["unfamiliar"] & (table["note"] == ""), UNFAMILIAR)
        known = table[["predicted", "confidence"]].round({"confidence": 3}).assign(note=notes)
        return known.join(columns, how="outer") if given else known.assign(**{"class": ""})

    def _awaits_results(self, shown: ShownImage) -> bool:
        return self.display.is_waiting and self.task.has_model and not self.has_results(shown)

    def _draw_shapes(self, shown: ShownImage) -> None:
        shapes: Any = shown.regions
        display = self.display
        role = shown.source.layer, "predicted"
        is_used = self.task.on_objects(shown.id) or self.task.name in shown.entry.tasks
        if not shapes.nshapes or not (is_used or self.has_results(shown)):
            display.remove(shown, "predicted")
            return
        if self._awaits_results(shown) or not display.note_change(
            shown, "predicted", self._drawn_from(shown)
        ):
            return
        if display.layers.get(role) is None:
            appearance.clear_white_fill(shapes, shown.source.layer)
        placement = {name: getattr(shapes, name) for name in PLACEMENT}
        placement["affine"] = shapes.affine.affine_matrix
        size = np.median([np.ptp(vertices, axis=0).max() for vertices in shapes.data])
        style = {"shape_type": shapes.shape_type, "edge_width": max(size / 25, *shapes.edge_width)}
        name = f"{shapes.name} classes"
        layer = display.layers.show_shapes(role, shapes.data, name=name, **style, **placement)
        place(layer, placement)
        self._colour(layer, self._columns(shown).reindex(range(1, shapes.nshapes + 1)), _SHAPE_FILL)
        colour = appearance.outline_colour(shown.source.layer)
        layer.text = {"string": "caption", "anchor": "upper_left", "color": colour, "size": 10}
        layer.text.translation = np.r_[np.zeros(layer.ndim - 2), -style["edge_width"], 0]
        layer.text.visible = shapes.nshapes <= _MOST_CAPTIONS

    def _draw_detached(self, shown: ShownImage) -> None:
        classes = self.task.classes
        if shown.regions is None or not (detached := self.task.detached(shown.id)):
            self.display.remove(shown, "detached")
        elif self.display.note_change(shown, "detached", detached, classes):
            paths, placement = outline_paths([one.outline for one in detached], shown.source)
            name = f"{shown.source.layer.name} examples without an object"
            style = {"name": name, "edge_width": 1, "shape_type": "polygon"}
            role = shown.source.layer, "detached"
            layer = self.display.layers.show_shapes(role, paths, **style, **placement)
            given = [classes.names()[one.value] for one in detached]
            self._colour(layer, pd.DataFrame({"class": given, "predicted": given}), _FILL)

    def _colour(self, layer: Shapes, table: pd.DataFrame, fill: float) -> None:
        """Fill shapes by their classes, and outline them by their predictions."""
        table = table.reindex(columns=["class", "predicted", "confidence"]).reset_index(drop=True)
        given = table["class"].astype(object).fillna("")
        predicted = table["predicted"].astype(object).fillna("")
        colours = {one.name: transform_color(one.colour)[0] for one in self.task.classes}

        def colours_of(names: pd.Series) -> np.ndarray:
            return np.array([colours.get(name, np.zeros(4)) for name in names])

        confidence = table["confidence"].astype(float).map(" {:.0%}".format, na_action="ignore")
        caption = (given + " ✓").where(
            given != "", predicted + confidence.astype(object).fillna("")
        )
        layer.features = table.assign(**{"class": given}, predicted=predicted, caption=caption)
        layer.face_color = colours_of(given) * (1, 1, 1, fill)
        layer.edge_color = colours_of(given.where(given != "", predicted))


class WholeImageView(CellView):
    """A click means the topmost image there, and one layer frames every image that has a class."""

    task_type = WholeImages
    marks = ()

    def click(self, shown: ShownImage, world: Any) -> None:
        self._check_view(shown)
        for layer in reversed(self.images.main_layers()):
            under = self.images.get(layer)
            pixel = self.images.pixel_at(under, world)
            if layer.visible and ((pixel >= 0) & (pixel < under.source.shape)).all():
                super().click(self.images.choose(layer, None, WholeImages), world)
                return

    def draw(self, shown: ShownImage) -> list[Layer]:
        return []

    def draw_overview(self) -> None:
        display = self.display
        is_chosen = self.project.task_type is self.task_type
        seen = (
            one for one in self.images if is_chosen and one.picture and one.source.layer.visible
        )
        wholes = sorted(seen, key=lambda shown: shown.id == self.project.current)
        if any(map(self._awaits_results, wholes)):
            return
        sources = [
            (self._drawn_from(one), one.source.layer.extent.world.tolist()) for one in wholes
        ]
        if not display.note_change(None, "frames", sources):
            return
        units = wholes and wholes[0].source.layer.units
        frames = {}
        for shown in wholes:
            if len(columns := self._columns(shown)):
                frame = self._frame_around(shown, units)
                frames[frame[0].round(3).tobytes()] = frame, columns  # the chosen one covers others
        if not frames:
            display.layers.remove(_FRAMES)
            return
        outlines, rows = zip(*frames.values(), strict=True)
        side = min(np.ptp(frame, axis=0).min() for frame in outlines)
        style = {"shape_type": "polygon", "edge_width": side / 40, "units": units[-2:]}
        layer = display.layers.show_shapes(_FRAMES, list(outlines), name="image classes", **style)
        self._colour(layer, pd.concat(rows), fill=0.2)
        above = -0.36 * side, 0
        layer.text = {"string": "caption", "color": "white", "size": 8, "translation": above}
        layers = self.images.viewer.layers
        if layers.index(layer) < max(layers.index(shown.source.layer) for shown in wholes):
            display.layers.move(layer, len(layers))

    def _beside(self, shown: ShownImage) -> list[ShownImage]:
        others = map(self.images.get, self.images.main_layers())
        is_sample = shown.entry.is_sample
        return [
            one
            for one in others
            if one is not shown and not one.layers and one.entry.is_sample == is_sample
        ]

    def _frame_around(self, shown: ShownImage, units: Any) -> np.ndarray:
        plane = self.images.plane(shown)
        *_, height, width = shown.source.shape
        corners = np.array([(0, 0), (0, width), (height, width), (height, 0)]) - 0.5
        return np.array([shown.source.world_at((*plane, *at), units)[-2:] for at in corners])


class _Identity:
    """Equal only to the very same table, or to another empty one. Tables cannot be compared."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Identity):
            return False
        return self.table is other.table or not (len(self.table) or len(other.table))


def _classes_of_paint(
    classes: Classes, layer: Labels, values: list[int]
) -> tuple[Classes, dict[int, str]]:
    """Add the classes that the values on some regions stand for, and name each value."""
    own_names = features_table.value_names(layer)
    new = set(values) - {*classes.names(), *own_names}
    are_all_different = len(new) > 2 and len(set(values)) == len(values) > 3
    if len(new) > MOST_NEW_CLASSES or are_all_different:
        raise Refusal(
            f"{layer.name!r} has another value on each region, like a segmentation. Take "
            "classes from a layer with one value for each class, or add the classes first."
        )
    names = {}
    for value in sorted(set(values)) if own_names else dict.fromkeys(values):
        name = own_names.get(value)
        classes = classes.including(name, value) if name else classes.including_value(value)
        names[value] = name or classes.names()[value]
    return classes, names
