"""Which layers can divide an image, and which the user most likely means."""

from typing import NamedTuple

import numpy as np
from napari.layers import Image, Labels, Layer, Shapes

from mldcbp.layers.geometry import label_planes
from mldcbp.layers.snapshot import Kind
from mldcbp.layers.source import Source
from mldcbp.layers.state import State


class Target(NamedTuple):
    """With no layer: the whole image, or strokes that are yet to be painted."""

    layer: Layer | None = None
    strokes: bool = False


def targets(state: State, *, maps: bool) -> list[tuple[str, Target]]:
    """Every choice, with its description."""
    labels = state.user_layers(Labels)
    found = [
        (f"Objects of {layer.name}", Target(layer))
        for layer in labels
        if not layer.metadata.get("strokes")
    ]
    found += [(f"Shapes of {layer.name}", Target(layer)) for layer in state.user_layers(Shapes)]
    found.append(("Whole images" if maps else "The whole image", Target()))
    if maps:
        found.append(("Every pixel, from new strokes", Target(None, True)))
        found += [(f"Every pixel, from {layer.name}", Target(layer, True)) for layer in labels]
    return found


def likely_target(state: State, source: Source, *, maps: bool) -> Target:
    """What was used with this image before; else a layer that was added along with it."""
    used = [
        sheet
        for sheet in state.sheets
        if sheet.source is source
        and (sheet.marks or (maps and sheet.layer is not None and sheet.kind is Kind.STROKES))
    ]
    if used:
        return Target(used[-1].layer, used[-1].kind is Kind.STROKES)
    layers, images = state.user_layers(Image, Labels, Shapes), state.user_layers(Image)
    after = layers[layers.index(source.layer) + 1 :]
    along = after[: next((n for n, layer in enumerate(after) if layer in images), None)]
    named = [layer for layer in layers if layer.name.startswith(source.layer.name)]
    for layer in reversed([*(layers if len(images) == 1 else ()), *along, *named]):
        if target := target_for(layer, source, maps=maps):
            return target
    return Target(None, maps and len(images) == 1 and "class" not in source.layer.metadata)


def target_for(layer: Layer, source: Source, *, maps: bool) -> Target | None:
    """What a layer is most likely for, if it can be used with the image at all."""
    if not isinstance(layer, Labels):
        return Target(layer) if isinstance(layer, Shapes) else None
    try:
        label_planes(layer, source)
    except ValueError:
        return None
    named_so = any(word in layer.name.lower() for word in ("stroke", "scribble"))
    blank = isinstance(layer.data, np.ndarray) and layer.data.size < 2**26 and not layer.data.any()
    if layer.metadata.get("strokes"):
        return Target(layer, True) if maps else None
    return Target(layer, maps and (named_so or blank))


def describe_axes(source: Source) -> str:
    """How an image is read, in a few words."""
    if source.undecided:
        return "Channels or planes? Choose"
    *planes, height, width = source.shape
    own = (
        3
        if source.layer.rgb
        else 1
        if source.channel_axis is None
        else source.layer.level_shapes[0][source.channel_axis]
    )
    count = own * (1 + len(source.companions))
    parts = [
        f"{height}×{width}",
        "grey" if count == 1 else "RGB" if source.layer.rgb and count == 3 else f"{count} channels",
    ]
    if planes:
        parts.append(f"{'×'.join(map(str, planes))} planes")
    if source.layer.multiscale:
        parts.append(f"level {source.level}")
    return ", ".join(parts)
