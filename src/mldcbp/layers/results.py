"""The layers that the plugin adds. Each is updated in place; the user's own are never replaced."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels, Layer
from napari.utils.colormaps import DirectLabelColormap

from mldcbp.core.image import PlaneIndex, is_lazy
from mldcbp.layers.classes import Classes, default_colour
from mldcbp.layers.source import Source

#: A result's sheet or source, and then what tells it from their other results.
Key = tuple[Any, ...]

#: The key in a layer's metadata that marks it as a result.
RESULT = "mldcbp_result"

#: A lazy layer with a longer side is given a pyramid, or showing it would compute all of it.
_LONGEST_SIDE = 8192


class Results:
    def __init__(self, viewer: Callable[[], Any]) -> None:
        self._viewer = viewer
        self._layers: dict[Key, Layer] = {}

    def get(self, key: Key) -> Any:
        return self._layers.get(key)

    def of(self, owner: object) -> list[Any]:
        """The layers whose keys begin with this sheet or source."""
        return [layer for key, layer in self._layers.items() if key[0] is owner]

    def owners(self) -> set[Any]:
        return {key[0] for key in self._layers}

    def forget(self, layer: Layer) -> None:
        self._layers = {key: own for key, own in self._layers.items() if own is not layer}

    def remove(self, key: Key) -> None:
        if (layer := self._layers.pop(key, None)) is not None:
            self._viewer().layers.remove(layer)

    def add(self, key: Key, layer: Layer) -> Any:
        """Put a layer in the place of its forerunner, leaving the user's selection as it is."""
        self.remove(key)
        layers = self._viewer().layers
        active = layers.selection.active
        layer.metadata[RESULT], layer.editable = True, False
        self._layers[key] = layer
        layers.append(layer)
        if active is not None:
            layers.selection.active = active
        return layer

    def show(
        self,
        key: Key,
        source: Source,
        data: Any,
        kind: type[Layer] = Labels,
        *,
        blank: int | None = None,
        **style: Any,
    ) -> Any:
        """Show an array of the image's shape. Zoomed out, a huge lazy one is `blank`, if given."""
        levels = [source.to_layer(level) for level in _pyramid(data, blank)]
        multiscale, placement, layer = len(levels) > 1, source.placement(), self.get(key)
        content = levels if multiscale else levels[0]
        if layer is None or (layer.multiscale, layer.data.shape) != (multiscale, levels[0].shape):
            return self.add(key, kind(content, multiscale=multiscale, **placement, **style))
        layer.data, layer.editable = content, False
        place(layer, placement)
        return layer

    def show_planes(
        self,
        key: Key,
        source: Source,
        planes: Mapping[PlaneIndex, Any],
        *,
        keep: bool,
        **style: Any,
    ) -> Any:
        """Show labels on some planes. The others are cleared, unless they are to be kept."""
        layer = self.get(key)
        kept = layer.metadata["planes"] if keep and layer is not None else {}
        planes = {
            i: p
            for i, p in (kept | dict(planes)).items()
            if (*source.shape[: len(i)], *p.shape) == source.shape
        }
        dtype = np.result_type(np.uint8, *(plane.dtype for plane in planes.values()))
        if any(map(is_lazy, planes.values())):
            import dask.array

            empty = dask.array.zeros(source.shape[-2:], dtype=dtype, chunks=2048)
            every = [planes.get(index, empty) for index in np.ndindex(*source.shape[:-2])]
            data = dask.array.stack(every).reshape(source.shape)
        else:
            data = np.zeros(source.shape, dtype)
            for index, plane in planes.items():
                data[index] = plane
            planes = {index: data[index] for index in planes}
        layer = self.show(key, source, data, **style)
        layer.metadata["planes"] = planes
        return layer


def place(layer: Layer, placement: Mapping[str, Any]) -> None:
    for name, value in placement.items():
        present = layer.affine.affine_matrix if name == "affine" else getattr(layer, name)
        if not np.array_equal(present, value):  # each assignment redraws the layer
            setattr(layer, name, value)


def class_style(classes: Classes) -> dict[str, Any]:
    """Colours for a layer of class values, and their names for the status bar."""
    names = {0: "", **classes.names()}
    return {
        "colormap": direct_colours(classes.colours()),
        "features": pd.DataFrame({"index": list(names), "class": list(names.values())}),
    }


def restyle(layer: Labels, classes: Classes) -> None:
    """Assigning colours redraws the layer, so do it only when a class has changed."""
    look = classes.names(), classes.colours()
    if layer.metadata.get("classes") != look:
        layer.metadata["classes"] = look
        for name, value in class_style(classes).items():
            setattr(layer, name, value)


def restyle_strokes(layer: Labels, classes: Classes) -> None:
    """A value shows in its future colour before it is a class. The user's own table stays."""
    look = classes.names(), classes.colours()
    if layer.metadata.get("classes") != look:
        layer.metadata["classes"] = look
        future = {value: default_colour(value) for value in range(1, 100)}
        layer.colormap = direct_colours(future | classes.colours())
        if layer.metadata.get("strokes"):
            layer.features = class_style(classes)["features"]


def direct_colours(colours: Mapping[int, Any]) -> DirectLabelColormap:
    return DirectLabelColormap(color_dict=dict([*colours.items(), (None, "transparent")]))


def _pyramid(data: Any, blank: int | None) -> list[Any]:
    levels = [data]
    if is_lazy(data) and max(data.shape[-2:]) > _LONGEST_SIDE:
        while max(levels[-1].shape[-2:]) > _LONGEST_SIDE // 4:
            smaller = levels[-1][..., ::2, ::2]
            levels.append(smaller if blank is None else np.full_like(smaller, blank))
    return levels
