"""Making sure that the image which takes the clicks is the one that the user sees."""

from napari.layers import Image, Labels, Layer, Shapes

from mldcbp.layers.sheet import Sheet
from mldcbp.layers.state import State


def reveal(state: State, sheet: Sheet) -> None:
    """Show a sheet's layers, and hide the images that cover it, with all that belongs to them."""
    image, layers = sheet.source.layer, list(state.viewer.layers)
    own = [image, *sheet.source.companions, *([sheet.layer] if sheet.layer is not None else [])]
    own += state.results.of(sheet) + state.results.of(sheet.source)
    for layer in own:
        if layer.metadata.pop("mldcbp_hidden", False):
            layer.visible = True
    above = layers[layers.index(image) + 1 :]
    covers = [
        layer
        for layer in state.user_layers(Image)
        if layer in above and layer not in own and _covers(layer, image)
    ]
    others = [one for one in state.sheets if one.source is not sheet.source]
    theirs = [
        layer
        for one in others
        for layer in (one.layer, *state.results.of(one), *state.results.of(one.source))
    ]
    if covers:  # a segmentation lies above its image
        theirs += [
            layer
            for layer in state.user_layers(Labels, Shapes)
            if layers.index(layer) > layers.index(covers[0])
        ]
    for layer in covers + [
        layer for layer in theirs if layer in above and layer not in own and _overlaps(layer, image)
    ]:
        if layer.visible:
            layer.visible, layer.metadata["mldcbp_hidden"] = False, True


def _covers(layer: Image, image: Image) -> bool:
    """Channels that are added together, and faint overlays, hide nothing."""
    return layer.blending != "additive" and layer.opacity == 1 and _overlaps(layer, image)


def _overlaps(one: Layer, other: Layer) -> bool:
    (low, high), (other_low, other_high) = (layer.extent.world[:, -2:] for layer in (one, other))
    return bool(((low < other_high) & (other_low < high)).all())
