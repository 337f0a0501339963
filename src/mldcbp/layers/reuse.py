"""Showing a folder's next image in the layers of the last one.

napari takes about a tenth of a second to add a layer, and longer to remove one.
"""

import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer

from mldcbp.core.regions import Regions
from mldcbp.layers import appearance
from mldcbp.layers.annotated_layer import ORIGIN, AnnotatedLayer, has_been_edited
from mldcbp.layers.display import Display
from mldcbp.layers.layer_image import PLACEMENT, LayerImage, place
from mldcbp.layers.open_images import OpenImages
from mldcbp.layers.reader import LayerData

#: In a layer's metadata: it differs for each image that the layer has shown.
_FILLING = "mldcbp_filling"
#: The results that `Display` redraws for whichever objects it is given.
_KEPT_RESULTS = "examples", "predicted"


def identity(layer: Layer) -> object:
    """Of a layer together with what it was last filled with."""
    return layer.unique_id, layer.metadata.get(_FILLING)


def fits(old: AnnotatedLayer, new: Sequence[LayerData]) -> bool:
    """Whether the layers of one image can show another, with all their settings."""
    layers = old.source.layers
    return len(layers) == len(new) and all(map(_can_show, layers, new))


def _can_show(layer: ImageLayer, new: LayerData) -> bool:
    data, arguments, _ = new
    is_turned = np.any(layer.shear) or not np.array_equal(layer.rotate, np.eye(layer.ndim))
    has_affine = not np.array_equal(layer.affine.affine_matrix, np.eye(layer.ndim + 1))
    if layer.multiscale or arguments["multiscale"] or is_turned or has_affine:
        return False
    planes = slice(layer.ndim - 2)
    present = layer.rgb, layer.dtype, layer.axis_labels, layer.data.shape[planes]
    return bool(
        present == (arguments["rgb"], data.dtype, arguments["axis_labels"], data.shape[planes])
    )


def release(
    images: OpenImages, display: Display, old: AnnotatedLayer, regions: Regions | None
) -> Labels | None:
    """Close an image, but keep its Image layers. Returns its objects' layer, if that is needed."""
    objects: Any = old.regions
    origin = objects and objects.metadata.get(ORIGIN)
    unshared = images.unshared_layers(old)
    is_ours = isinstance(objects, Labels) and origin and origin.entry == old.entry.id
    # One that was painted in has a history, which Undo would apply to the next image.
    is_spare = is_ours and not objects.multiscale and not has_been_edited(objects)
    is_needed = (
        regions and isinstance(regions.source, np.ndarray) and old.source.channel_axis is None
    )
    spare = objects if is_spare and is_needed and objects in unshared else None
    unused = [layer for layer in unshared if layer is not spare]
    images.release(old)
    results = display.forget(old.source.layer, keeping=_KEPT_RESULTS if spare else ())
    images.remove_layers([*results, *unused])
    return spare


def refill_images(layers: Sequence[ImageLayer], new: Sequence[LayerData]) -> list[ImageLayer]:
    for layer, (data, arguments, _) in zip(layers, new, strict=True):
        layer.metadata = arguments["metadata"] | {_FILLING: uuid.uuid4()}
        layer.data = data
        layer.name = arguments["name"]
        place(layer, {name: arguments[name] for name in PLACEMENT if name in arguments})
        if len(layers) == 1 and layer.dtype != np.uint8:  # several channels keep their contrast
            layer.reset_contrast_limits_range()
            layer.reset_contrast_limits()
        elif len(layers) == 1 and list(layer.contrast_limits) != [0, 255]:
            layer.contrast_limits = 0, 255
    return list(layers)


def refill_objects(layer: Labels, source: LayerImage, labels: Any, name: str) -> Labels:
    layer.metadata = {_FILLING: uuid.uuid4()}
    layer.features = {}
    layer.data = labels.copy()
    layer.name = name
    if not layer.visible:
        layer.visible = True
    place(layer, source.placement())
    appearance.recolour_outlines(layer, source.layer)
    return layer
