"""The layers that the plugin adds. Each is updated in place; the user's own are never replaced."""

import inspect
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels, Layer, Points, Shapes
from napari.utils.colormaps import DirectLabelColormap

from mldcbp.core.image import PlaneIndex, is_lazy
from mldcbp.core.look import default_colour
from mldcbp.layers.layer_image import LayerImage, place
from mldcbp.project.document import Classes

#: The Image layer that a result lies on, or None, and what tells it from its other results.
Role = tuple[Any, str]

#: The key in a layer's metadata that marks it as a result.
RESULT = "mldcbp_result"
#: A layer with a longer side is given a pyramid, or showing it would read all of it.
_LONGEST_SIDE = 8192


class ResultLayers:
    """Finds each result's layer by its `Role`, for as long as the user has not deleted it."""

    def __init__(self, viewer: Callable[[], Any]) -> None:
        self._viewer = viewer
        self._layers: dict[Role, Layer] = {}

    @property
    def layer_list(self) -> Any:
        return self._viewer().layers

    def get(self, role: Role) -> Any:
        layer = self._layers.get(role)
        return layer if layer is not None and layer in self._viewer().layers else None

    def roles(self) -> list[Role]:
        return list(self._layers)

    def on(self, image: Layer) -> list[Any]:
        return [layer for role in self._layers if role[0] is image and (layer := self.get(role))]

    def remove(self, role: Role) -> None:
        layer = self.get(role)
        self._layers.pop(role, None)
        if layer is not None:
            self._viewer().layers.remove(layer)

    def add(self, role: Role, layer: Layer) -> Any:
        """Put a layer in the place of its forerunner, leaving the user's selection as it is."""
        self.remove(role)
        layers = self._viewer().layers
        active = layers.selection.active
        layer.metadata[RESULT] = True
        layer.editable = False
        self._layers[role] = layer
        layers.append(layer)
        if active is not None:
            layers.selection.active = active
        return layer

    def move(self, layer: Layer, index: int) -> None:
        """Move a layer in the viewer's list, leaving the user's selection as it is."""
        layers = self.layer_list
        active = layers.selection.active
        layers.move(layers.index(layer), index)
        layers.selection.active = active

    def show(
        self,
        source: LayerImage,
        what: str,
        data: Any,
        kind: type[Layer] = Labels,
        *,
        blank: int | None = None,
        part_of: tuple[Any, Any] | None = None,
        **style: Any,
    ) -> Any:
        """Show an array that spans the image, or is `part_of` a (shape, corner) that does.

        Zoomed out, a huge one is `blank`, if that is given.
        """
        extent = part_of or (data.shape, (0, 0))
        levels = [source.to_layer(level) for level in pyramid(data, blank)]
        role = (source.layer, what)
        multiscale = len(levels) > 1
        placement = source.placement(*extent)
        content = levels if multiscale else levels[0]
        layer = self.get(role)
        fits = isinstance(layer, kind) and layer.multiscale == multiscale
        if not (fits and layer.ndim == levels[0].ndim):
            layer = self.add(role, kind(content, multiscale=multiscale, **placement, **style))
        else:
            layer.data = content
            layer.editable = False
            place(layer, placement)
        layer.metadata["extent"] = extent
        return layer

    def show_planes(
        self,
        source: LayerImage,
        what: str,
        planes: Mapping[PlaneIndex, Any],
        like: Any,
        **style: Any,
    ) -> Any:
        """Show labels on some planes, and nothing on the others. `like` is one such plane."""
        stack = source.shape[:-2]
        dtype = np.result_type(np.uint8, *(p.dtype for p in planes.values()))
        if is_lazy(like):
            import dask.array

            empty = dask.array.zeros(like.shape[-2:], dtype=dtype, chunks=2048)
            every = [planes.get(index, empty) for index in np.ndindex(*stack)]
            data = dask.array.stack(every).reshape(*stack, *like.shape[-2:])
        elif () in planes:
            data = planes[()]
        else:
            data = np.zeros((*stack, *like.shape[-2:]), dtype)
            for index, plane in planes.items():
                data[index] = plane
        return self.show(source, what, data, **style)

    def show_points(self, source: LayerImage, what: str, pixels: Any, **style: Any) -> Any:
        """Show a point at each (*plane, row, column). Only a new layer takes the `style`."""
        points = np.zeros((len(pixels), source.layer.ndim))
        points[:, source.axes] = np.reshape(pixels, (-1, len(source.axes)))
        role = source.layer, what
        placement = source.placement()
        if (layer := self.get(role)) is None:
            layer = self.add(role, Points(points, ndim=source.layer.ndim, **placement, **style))
        elif not np.array_equal(layer.data, points):  # an assignment redraws the layer
            layer.data = points
            layer.editable = False
        place(layer, placement)
        layer.metadata["extent"] = source.shape, (0, 0)
        return layer

    def show_shapes(self, role: Role, data: list[np.ndarray], **style: Any) -> Shapes:
        """Colour shapes. Triangulating is slow, so the layer keeps them until they change."""
        layer = self.get(role)
        geometry = [shape.tobytes() for shape in data]
        if not isinstance(layer, Shapes) or layer.ndim != data[0].shape[1]:
            layer = self.add(role, Shapes(data, opacity=1, **style))
        elif layer.metadata["geometry"] != geometry:
            layer.data = []
            layer.add(data, shape_type=style["shape_type"], edge_width=style["edge_width"])
            layer.editable = False
        layer.metadata["geometry"] = geometry
        return layer

    def follow(self, source: LayerImage) -> None:
        """Keep the results on an image that has been moved."""
        for layer in self.on(source.layer):
            if "extent" in layer.metadata and layer.ndim == source.layer.ndim:
                place(layer, source.placement(*layer.metadata["extent"]))


def class_style(classes: Classes) -> dict[str, Any]:
    """Choose colours for a layer of class values, and their names for the status bar."""
    names = {0: None, **classes.names()}
    # A value that is painted shows in its future colour before it is a class.
    future = {value: default_colour(value) for value in range(1, 21)}
    return {
        "colormap": direct_colours(future | classes.colours()),
        "features": pd.DataFrame({"index": list(names), "class": list(names.values())}),
    }


def restyle(layer: Labels, classes: Classes, *, with_names: bool = True) -> None:
    """Assign colours, but only if a class has changed, since that redraws the layer."""
    if layer.metadata.get("classes") != classes.all:
        layer.metadata["classes"] = classes.all
        style = class_style(classes)
        layer.colormap = style["colormap"]
        if with_names:
            layer.features = style["features"]


def direct_colours(colours: Mapping[int, Any]) -> DirectLabelColormap:
    return DirectLabelColormap(color_dict=dict([*colours.items(), (None, "transparent")]))


def pyramid(data: Any, blank: int | None, shown: int = 1) -> list[Any]:
    """Make levels for a layer, if it is too large for one.

    If the data is lazy and `blank` is given, the levels after the first `shown` hold only that.
    """
    levels = [data]
    if max(data.shape[-2:]) > _LONGEST_SIDE:
        while max(levels[-1].shape[-2:]) > _LONGEST_SIDE // 4:
            smaller = levels[-1][..., ::2, ::2]
            is_blank = blank is not None and is_lazy(data) and len(levels) >= shown
            levels.append(np.full_like(smaller, blank) if is_blank else smaller)
    return levels


def outline(layer: Labels, width: int) -> None:
    """Show one of our own layers as outlines.

    napari finds them by grey-level morphology on the GUI thread, which takes most of a click's
    time. While it has the method that we know, give this layer a faster one; else leave it be.
    """
    napari_contour = getattr(layer, "_calculate_contour", None)
    parameters = list(inspect.signature(napari_contour).parameters) if napari_contour else []
    if parameters == ["labels", "data_slice"]:
        layer._calculate_contour = partial(_contour, weakref.proxy(layer))
    layer.contour = width


def _contour(layer: Any, labels: np.ndarray, data_slice: tuple[slice, ...]) -> np.ndarray | None:
    width = int(layer.contour)
    if width < 1 or labels.ndim > 2:
        return None
    corner = [max(span.start - width, 0) for span in data_slice]
    around = labels[
        *(slice(at, span.stop + width) for at, span in zip(corner, data_slice, strict=True))
    ]
    near_edge = np.zeros(around.shape, bool)
    for plane, edge in ((around, near_edge), (around.T, near_edge.T)):
        for step in range(1, width + 1):
            differs = plane[step:] != plane[:-step]
            edge[step:] |= differs
            edge[:-step] |= differs
    inner = (
        slice(span.start - at, span.stop - at) for at, span in zip(corner, data_slice, strict=True)
    )
    return np.asarray((around * near_edge)[*inner])
