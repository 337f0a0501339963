"""The project drawn into layers: examples filled, predictions outlined, and maps."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Points, Shapes
from napari.utils.colormaps.standardize_color import transform_color
from skimage.segmentation import find_boundaries

from mldcbp.core.image import PlaneIndex, is_lazy
from mldcbp.core.look import OUTLINE_GREEN
from mldcbp.core.runs import relabel
from mldcbp.features import cytoplasm
from mldcbp.layers import appearance, features_table
from mldcbp.layers.annotated_layer import AnnotatedLayer
from mldcbp.layers.contours import outline
from mldcbp.layers.geometry import lay_on, outline_paths
from mldcbp.layers.layer_image import PLACEMENT, LayerImage, finest, place
from mldcbp.layers.open_images import OpenImages
from mldcbp.layers.result_layers import ResultLayers, class_style, direct_colours, restyle
from mldcbp.layers.strokes import is_our_strokes
from mldcbp.project import maps, prediction
from mldcbp.project.annotations import Kind

UNFAMILIAR = "unlike any example"
_FILL = 0.45
#: In a larger image, drawing the cytoplasm would hold up the window.
_MOST_PIXELS_WITH_CYTOPLASM = 2**25
_FRAMES = (None, "frames")
#: The kind of job that each result layer belongs to.
_KINDS = dict.fromkeys(("examples", "predicted", "detached", "cytoplasm"), Kind.REGION)
_KINDS |= dict.fromkeys(("map", "confidence"), Kind.STROKE)
#: In a layer's metadata: it is hidden because another job is chosen.
_OTHER_JOB = "mldcbp_other_job"


class Display:
    """Redraws whatever no longer shows the project, each time that the project changes."""

    def __init__(self, images: OpenImages) -> None:
        self._images = images
        self._project = images.project
        self.layers = ResultLayers(lambda: images.viewer)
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
        """Leave old results on screen while new ones are on their way. The features tables, which
        are slow to write, wait too: for the end, or else for the next change."""
        self._keeps_old_results += 1
        try:
            yield
        finally:
            self._keeps_old_results -= 1
            if not until_next:
                self.refresh()

    def redraw(self, shown: AnnotatedLayer) -> None:
        """Bring back the result layers of an image that the user has deleted."""
        image = shown.source.layer
        self._drawn = {
            r: made for r, made in self._drawn.items() if r[0] is not image or self.layers.get(r)
        }
        self.refresh()

    def forget(self, image: ImageLayer, keeping: Sequence[str]) -> list[Any]:
        """A layer will show another image. Returns its results, but for those to be redrawn."""
        self._drawn = {role: made for role, made in self._drawn.items() if role[0] is not image}
        kept = [self.layers.get((image, what)) for what in keeping]
        return [layer for layer in self.layers.on(image) if layer not in kept]

    def shows(self, source: LayerImage) -> bool:
        """Whether an image is still in the viewer, after work that took a while."""
        return self._images.viewer is not None and source.layer in self._images.viewer.layers

    def mark(
        self, shown: AnnotatedLayer, plane: PlaneIndex, centre: np.ndarray, size: float
    ) -> None:
        """Ring an object, until the next example is given."""
        point = np.zeros(shown.source.layer.ndim)
        point[shown.source.axes] = *plane, *centre
        role = (shown.source.layer, "marker")
        look = {"face_color": "transparent", "border_color": "white"}
        if (layer := self.layers.get(role)) is None:
            layer = self.layers.add(
                role,
                Points(point, name="marker", border_width=0.04, **look, **shown.source.placement()),
            )
        layer.data = point[None]
        layer.size = 1.5 * size + 4
        layer.visible = True
        layer.editable = False
        self._note_change(shown, "marker", shown.entry.annotations)

    def refresh(self) -> None:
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
            image = shown.entry.image
            if image is not None and image.shape == shown.source.shape:
                with shown.writing(), suppress(ValueError):  # the next job says what does not fit
                    self._draw(shown)
        self._draw_frames()

    def _draw(self, shown: AnnotatedLayer) -> None:
        source = shown.source
        entry = shown.entry
        project = self._project
        if self._note_change(
            shown, "placement", shown.moves, shown.layer, self._uses_regions_layer(shown)
        ):
            self._follow_image(shown)
        regions = entry.regions
        if regions is None or shown.regions is None:
            for what in ("examples", "predicted"):
                self._remove(shown, what)
        elif regions.are_drawn:
            self._remove(shown, "examples")
            self._draw_shapes(shown)
        else:
            self._draw_objects(shown)
        if regions is not None and shown.regions is not None and self._uses_regions_layer(shown):
            self._draw_table(shown)
        marker = self.layers.get((source.layer, "marker"))
        if self._note_change(shown, "marker", entry.annotations) and marker:
            marker.visible = False
        self._draw_cytoplasm(shown)
        self._draw_detached(shown)
        self._draw_map(shown)
        if shown.strokes is not None:
            shown.show_strokes()
            restyle(shown.strokes, project.tissue.classes, with_names=is_our_strokes(shown.strokes))
            if is_our_strokes(shown.strokes):
                self._show_in_own_job(shown.strokes, Kind.STROKE)
        for what, kind in _KINDS.items():
            if (layer := self.layers.get((source.layer, what))) is not None:
                self._show_in_own_job(layer, kind)
            if isinstance(layer, Labels) and what != "cytoplasm":
                restyle(layer, project.job(kind).classes)

    def _show_in_own_job(self, layer: Any, kind: Kind) -> None:
        """Two jobs' colours would be taken for each other. The user may still show both."""
        is_other = kind is not self._project.kind
        if is_other and _OTHER_JOB not in layer.metadata:
            layer.metadata[_OTHER_JOB] = layer.visible
            layer.visible = False
        elif not is_other and layer.metadata.pop(_OTHER_JOB, False):
            layer.visible = True

    def _follow_image(self, shown: AnnotatedLayer) -> None:
        source, strokes = shown.source, shown.strokes
        self.layers.follow(source)
        if isinstance(shown.regions, Labels) and self._uses_regions_layer(shown):
            lay_on(shown.regions, source)
        if strokes is not None and is_our_strokes(strokes) and strokes.ndim == source.layer.ndim:
            place(strokes, source.placement(finest(strokes).shape))

    def _uses_regions_layer(self, shown: AnnotatedLayer) -> bool:
        """A regions layer that several images share shows the table of the chosen one."""
        current = self._images.current
        sharers = [other for other in self._images if other.regions is shown.regions]
        return shown is current or len(sharers) == 1

    def _note_change(self, shown: AnnotatedLayer | None, what: str, *sources: Any) -> bool:
        """Record what a drawing is made from. Returns whether it must be drawn again."""
        role = shown and shown.source.layer, what
        old = self._drawn.get(role, [])
        self._drawn[role] = list(sources)
        return old != list(sources)

    def _remove(self, shown: AnnotatedLayer, what: str) -> None:
        self.layers.remove((shown.source.layer, what))
        self._drawn.pop((shown.source.layer, what), None)

    def _draw_objects(self, shown: AnnotatedLayer) -> None:
        entry, project = shown.entry, self._project
        regions = entry.regions
        tables = prediction.tables(project, entry, Kind.REGION)
        assert regions is not None
        if self._note_change(shown, "examples", regions, entry.annotations):
            frames = {regions.frame_of(at) for at, _ in entry.on_objects()}
            values = {
                frame: pd.Series(entry.class_values(Kind.REGION, frame[0])) for frame in frames
            }
            self._draw_values(shown, "examples", values, _FILL)
        is_first = (shown.source.layer, "predicted") not in self._drawn
        keeps_old = self._keeps_old_results and not (tables or is_first)
        if not keeps_old and self._note_change(shown, "predicted", regions, _Same(tables)):
            by_name = project.objects.classes.values()
            values = {
                frame: table["predicted"].map(by_name).fillna(0).set_axis(table["label"])
                for frame, table in tables.items()
            }
            self._draw_values(shown, "predicted", values, 1.0)

    def _draw_values(
        self, shown: AnnotatedLayer, what: str, values: dict[Any, pd.Series], opacity: float
    ) -> None:
        """`values` has the class value of some labels, for some frames."""
        source = shown.source
        classes = self._project.objects.classes
        regions_layer = shown.regions
        assert shown.entry.regions is not None and regions_layer is not None
        labels = shown.entry.regions.source
        before = self.layers.get((source.layer, what))
        if not values and before is None:
            return
        is_flat = labels.ndim == 2 and not is_lazy(labels)
        planes = {}
        for frame, found in values.items():
            found = found.sort_index()
            ids = found.index.to_numpy()
            new = found.to_numpy(classes.value_type)
            for index in frame:
                runs = shown.entry.regions.sections(index).runs if is_flat else None  # type: ignore[attr-defined]
                planes[index] = relabel(labels[index], ids, new, runs=runs)
        name = f"{regions_layer.name} {what}"
        style = {} if isinstance(before, Labels) else class_style(classes)
        layer = self.layers.show_planes(
            source, what, planes, labels, name=name, opacity=opacity, **style
        )
        if layer is not before:  # once, so that the user may fill them again
            layer.metadata["classes"] = classes.all if style else None
            if what == "predicted":
                outline(layer, 2)
        if layer.metadata.get("of") != (regions_layer.unique_id, shown.entry.id):
            layer.metadata["of"] = regions_layer.unique_id, shown.entry.id
            layer.name = name
            # The segmentation's own colours would be taken for classes, and hide the texture.
            regions_layer.contour = regions_layer.contour or 1

    def _draw_cytoplasm(self, shown: AnnotatedLayer) -> None:
        """How far each cell of the plane on show is measured."""
        regions = shown.entry.regions
        width = self._project.settings.cytoplasm
        is_small = math.prod(shown.source.shape) <= _MOST_PIXELS_WITH_CYTOPLASM
        if not (width and regions and shown.regions is not None and is_small):
            self._remove(shown, "cytoplasm")
        elif self._note_change(
            shown, "cytoplasm", regions, width, plane := self._images.plane(shown)
        ):
            sections = regions.sections(plane)
            box = np.s_[0 : sections.shape[0], 0 : sections.shape[1]]
            labels = np.asarray(sections.raster(box, np.empty(0, int)))
            found = cytoplasm.zones(labels, width, sections.nuclei(box))
            edges = find_boundaries(found.nucleus + found.cytoplasm, mode="inner").astype(np.uint8)
            style = {"name": f"{shown.regions.name} cytoplasm", "opacity": 0.5}
            colours = direct_colours({1: appearance.outline_colour(shown.source.layer)})
            self.layers.show_planes(
                shown.source, "cytoplasm", {plane: edges}, edges, colormap=colours, **style
            )

    def _draw_table(self, shown: AnnotatedLayer) -> None:
        regions_layer: Any = shown.regions
        entry = shown.entry
        tables = prediction.tables(self._project, entry, Kind.REGION)
        if self._keeps_old_results:
            return
        plane = self._images.plane(shown)
        classes = self._project.objects.classes.all
        about = regions_layer, entry.regions, entry.annotations, classes, plane, _Same(tables)
        if self._note_change(shown, "table", *about, _Same(regions_layer.features)):
            features_table.show(regions_layer, self._columns(shown, tables, Kind.REGION))
            self._note_change(shown, "table", *about, _Same(regions_layer.features))

    def _columns(self, shown: AnnotatedLayer, tables: Any, kind: Kind) -> pd.DataFrame:
        """What is known of each label: on its shape's own plane, or else on the one shown."""
        entry = shown.entry
        names = self._project.objects.classes.names()
        plane = self._images.plane(shown)
        regions = entry.regions_of_kind(kind)
        assert regions is not None

        def is_meant(at: PlaneIndex, label: int) -> bool:
            has_plane = regions.are_drawn and regions.source[label - 1].plane
            return bool(has_plane) or at in regions.frame_of(plane)

        placed = entry.on_objects(kind).items()
        given = {
            key[1]: names[annotations[0].value] for key, annotations in placed if is_meant(*key)
        }
        columns = pd.DataFrame({"class": pd.Series(given, dtype=object)})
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

    def _draw_shapes(self, shown: AnnotatedLayer) -> None:
        shapes: Any = shown.regions
        entry = shown.entry
        tables = prediction.tables(self._project, entry, Kind.REGION)
        if not shapes.nshapes or not (entry.on_objects() or tables or Kind.REGION in entry.kinds):
            self._remove(shown, "predicted")
            return
        about = (
            entry.regions,
            entry.annotations,
            self._project.objects.classes.all,
            self._images.plane(shown),
        )
        if not self._note_change(shown, "predicted", *about, _Same(tables)):
            return
        role = shown.source.layer, "predicted"
        if self.layers.get(role) is None:
            clear_white_fill(shapes)
        placement = {name: getattr(shapes, name) for name in PLACEMENT}
        placement["affine"] = shapes.affine.affine_matrix
        size = np.median([np.ptp(vertices, axis=0).max() for vertices in shapes.data])
        style = {"shape_type": shapes.shape_type, "edge_width": max(size / 25, *shapes.edge_width)}
        layer = self.layers.show_shapes(
            role, shapes.data, name=f"{shapes.name} classes", **style, **placement
        )
        place(layer, placement)
        self._colour(
            layer,
            self._columns(shown, tables, Kind.REGION).reindex(range(1, shapes.nshapes + 1)),
            _FILL,
        )

    def _draw_detached(self, shown: AnnotatedLayer) -> None:
        entry = shown.entry
        names = self._project.objects.classes.names()
        if shown.regions is None or not (kept := entry.detached()):
            self._remove(shown, "detached")
        elif self._note_change(shown, "detached", kept, self._project.objects.classes.all):
            paths, placement = outline_paths([example.outline for example in kept], shown.source)
            style = {
                "name": f"{shown.source.layer.name} examples without an object",
                "edge_width": 1,
            }
            role = shown.source.layer, "detached"
            layer = self.layers.show_shapes(role, paths, shape_type="polygon", **style, **placement)
            given = [names[example.value] for example in kept]
            self._colour(layer, pd.DataFrame({"class": given, "predicted": given}), _FILL)

    def _draw_map(self, shown: AnnotatedLayer) -> None:
        source = shown.source
        found = maps.shown_map(self._project, shown.entry)
        if (found is None and self._keeps_old_results) or not self._note_change(
            shown, "map", found
        ):
            return
        if found is None:
            for what in ("map", "confidence"):
                self.layers.remove((source.layer, what))
            return
        name = source.layer.name
        style = class_style(self._project.tissue.classes)
        self.layers.show(
            source,
            "map",
            found.labels,
            part_of=found.part_of,
            name=f"{name} map",
            opacity=0.4,
            **style,
        )
        if found.confidence is None:
            self.layers.remove((source.layer, "confidence"))
        else:
            look: Any = {
                "colormap": "magma",
                "contrast_limits": (0, 1),
                "opacity": 0.7,
                "part_of": found.part_of,
            }
            self.layers.show(
                source,
                "confidence",
                found.confidence,
                ImageLayer,
                name=f"{name} confidence",
                **look,
            )

    def _draw_frames(self) -> None:
        """One layer frames every whole image that has a class."""
        project = self._project
        frames = {}
        wholes = [
            (shown, self._images.plane(shown), prediction.tables(project, shown.entry, Kind.IMAGE))
            for shown in sorted(self._images, key=lambda shown: shown.entry is project.current)
            if project.kind is Kind.IMAGE and shown.entry.image and shown.source.layer.visible
        ]
        about = [
            (s.entry.annotations, plane, _Same(t), s.source.layer.extent.world.tolist())
            for s, plane, t in wholes
        ]
        if not self._note_change(None, "frames", about, project.objects.classes.all):
            return
        units = wholes and wholes[0][0].source.layer.units
        for shown, plane, tables in wholes:
            if len(columns := self._columns(shown, tables, Kind.IMAGE)):
                *_, height, width = shown.source.shape
                corners = [(0, 0), (0, width), (height, width), (height, 0)]
                frame = np.array(
                    [
                        shown.source.world_at((*plane, y - 0.5, x - 0.5), units)[-2:]
                        for y, x in corners
                    ]
                )
                frames[frame[0].round(3).tobytes()] = frame, columns  # the chosen one covers others
        if not frames:
            self.layers.remove(_FRAMES)
            return
        outlines, rows = zip(*frames.values(), strict=True)
        side = min(np.ptp(frame, axis=0).min() for frame in outlines)
        style = {
            "shape_type": "polygon",
            "edge_width": side / 40,
            "units": units[-2:],
        }
        layer = self.layers.show_shapes(_FRAMES, list(outlines), name="image classes", **style)
        self._colour(layer, pd.concat(rows), fill=0.2)
        layer.text = {
            "string": "caption",
            "color": "white",
            "size": 8,
            "translation": (-0.36 * side, 0),
        }
        layers = self._images.viewer.layers
        if layers.index(layer) < max(layers.index(shown.source.layer) for shown, *_ in wholes):
            active = layers.selection.active
            layers.move(layers.index(layer), len(layers))
            layers.selection.active = active

    def _colour(self, layer: Shapes, table: pd.DataFrame, fill: float) -> None:
        table = table.reindex(columns=["class", "predicted", "confidence"]).reset_index(drop=True)
        given, predicted = (
            table[name].astype(object).fillna("") for name in ("class", "predicted")
        )
        colours = {
            object_class.name: transform_color(object_class.colour)[0]
            for object_class in self._project.objects.classes
        }
        face, edge = (
            np.array([colours.get(n, np.zeros(4)) for n in class_names])
            for class_names in (given, predicted)
        )
        caption = given.where(given != "", predicted)
        layer.features = table.assign(**{"class": given}, predicted=predicted, caption=caption)
        layer.face_color = face * (1, 1, 1, fill)
        layer.edge_color = edge


def clear_white_fill(layer: Labels | Shapes) -> None:
    """napari fills new shapes with white, which hides the texture."""
    if isinstance(layer, Shapes) and layer.nshapes and (layer.face_color == 1).all():
        layer.face_color = layer.current_face_color = "transparent"
        if not np.ptp(layer.edge_color[:, :3]):  # a grey edge alone is lost on tissue
            layer.edge_color = layer.current_edge_color = OUTLINE_GREEN


class _Same:
    """Equal only to the very same value, or to another empty one. Tables cannot be compared."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Same):
            return False
        return self.value is other.value or not (len(self.value) or len(other.value))
