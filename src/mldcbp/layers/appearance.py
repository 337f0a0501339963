"""The display settings of an image's layers, for its pictures and for the folder's next image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Shapes
from napari.utils.colormaps import CyclicLabelColormap

from mldcbp.core.look import COLOURS, ChannelDisplay, nuclear_stains, shown_at_first

#: The events of a layer after which its pictures look different.
EVENTS = "visible", "colormap", "contrast_limits", "gamma"
_KEPT = "visible", "colormap", "gamma", "opacity", "blending", "interpolation2d"
#: In a layer's metadata: the contrast limits that it was opened with.
_FIRST_LIMITS = "mldcbp_limits"
_COLOUR_STOPS, _SAMPLED_SIDE = 17, 256


def stretch(pixels: np.ndarray) -> dict[str, Any]:
    """Make the arguments of a layer whose contrast a few hot pixels do not decide."""
    step = max(pixels.shape[-2:]) // _SAMPLED_SIDE + 1
    sample = np.asarray(pixels[..., ::step, ::step], np.float32)
    sample = sample[np.isfinite(sample)]
    low, high = np.quantile(sample, [0.001, 0.999]).tolist() if sample.size else (0, 0)
    return {"contrast_limits": (low, high)} if high > low else {}


def outline_colour(layer: ImageLayer) -> str:
    """Choose white for outlines on a dark image, and black on a light one. No class has either."""
    grey = layer.thumbnail[..., :3].mean(axis=-1)
    # The thumbnail of an oblong image has black margins on two sides.
    level = max(np.median(grey[len(grey) // 2]), np.median(grey[:, len(grey) // 2]))
    return "black" if level > 100 else "white"


def outline_style(layer: ImageLayer) -> dict[str, Any]:
    """Style objects on an image. napari's own colours are dim, and would be taken for classes."""
    return {"opacity": 1, "colormap": CyclicLabelColormap([outline_colour(layer)] * 2)}


def recolour_outlines(objects: Labels, image: ImageLayer) -> None:
    colormap = outline_style(image)["colormap"]
    if not np.array_equal(colormap.colors, objects.colormap.colors):  # an assignment redraws it
        objects.colormap = colormap


def toggle_channel(layers: Sequence[ImageLayer], number: int, names: Sequence[str]) -> None:
    """Show a channel in a colour of its own, or hide it. The user's first replaces our guesses."""
    guessed = shown_at_first(names)
    if len(guessed) < len(names) and [n for n, one in enumerate(layers) if one.visible] == guessed:
        for other in set(guessed) - set(nuclear_stains(names)):
            layers[other].visible = False
    layer = layers[number]
    taken = {one.colormap.name for one in layers if one.visible}
    if not layer.visible and layer.colormap.name in taken:
        layer.colormap = next((name for name in COLOURS if name not in taken), "gray")
    layer.visible = not layer.visible


def note_first_limits(layer: ImageLayer) -> None:
    """Take a layer's contrast for one that the user has not set."""
    layer.metadata[_FIRST_LIMITS] = tuple(layer.contrast_limits)


def look_of(layers: Sequence[ImageLayer]) -> tuple[ChannelDisplay, ...]:
    """Read how layers show an image's channels, or nothing if they do not say."""
    looks = []
    for channel, layer in enumerate(layers):
        if layer.visible and not layer.rgb:
            colours = layer.colormap.map(np.linspace(0, 1, _COLOUR_STOPS))[:, :3].tolist()
            limits = _users_limits(layer)
            looks.append(ChannelDisplay(channel, tuple(map(tuple, colours)), limits, layer.gamma))
    return tuple(looks)


def settings_of(layers: Sequence[ImageLayer]) -> list[dict[str, Any]]:
    """Read the settings that are to hold for the folder's next image.

    A single channel is stretched in each image, until the user sets its contrast. Several
    keep theirs, or a marker that is absent would be stretched until its noise shone.
    """
    return [
        {name: getattr(layer, name) for name in (*_KEPT, "rgb", "dtype")}
        | ({"contrast_limits": layer.contrast_limits} if layers[1:] or _users_limits(layer) else {})
        | {"is_set_by_user": bool(_users_limits(layer))}
        for layer in layers
    ]


def apply_settings(layers: Sequence[ImageLayer], settings: Sequence[dict[str, Any]]) -> None:
    """Apply the settings of another image, if that had the same kind of channels."""
    kinds = [(layer.rgb, layer.dtype) for layer in layers]
    if kinds == [(kept["rgb"], kept["dtype"]) for kept in settings]:
        for layer, kept in zip(layers, settings, strict=True):
            for name in kept.keys() & {*_KEPT, "contrast_limits"}:
                if getattr(layer, name) != kept[name]:  # each assignment redraws the layer
                    setattr(layer, name, kept[name])
            is_set = kept["is_set_by_user"]
            layer.metadata[_FIRST_LIMITS] = None if is_set else tuple(layer.contrast_limits)


def _users_limits(layer: ImageLayer) -> tuple[float, float] | None:
    low, high = map(float, layer.contrast_limits)
    first = layer.metadata.get(_FIRST_LIMITS, tuple(layer.contrast_limits_range))
    return None if (low, high) == first else (low, high)


def clear_white_fill(layer: Labels | Shapes, image: ImageLayer) -> None:
    """Take away the white with which napari fills new shapes, since it hides the texture."""
    if isinstance(layer, Shapes) and layer.nshapes and (layer.face_color == 1).all():
        layer.face_color = layer.current_face_color = "transparent"
        if not np.ptp(layer.edge_color[:, :3]):  # a grey edge alone is lost on tissue
            layer.edge_color = layer.current_edge_color = outline_colour(image)
