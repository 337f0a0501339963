"""What the user is looking at, and taking them to an image or an object."""

import numpy as np
from napari.layers import Image, Labels, Layer, Shapes

from mldcbp.core.image import PlaneIndex
from mldcbp.layers.binding import OpenImages, ShownImage
from mldcbp.layers.display import Display
from mldcbp.layers.layer_image import convert

_HIDDEN = "mldcbp_hidden"


def part_in_view(images: OpenImages, shown: ShownImage) -> np.ndarray:
    """Give the first and the last corner of the view, each as (row, column) in the image."""
    viewer = images.viewer
    camera = viewer.scene.camera
    corners = np.array([viewer.dims.point] * 2, float)
    corners[:, -2:] = camera.center[-2:] + np.outer([-0.5, 0.5], viewer.canvas.size) / camera.zoom
    return np.sort(
        [shown.source.pixel_at(corner, viewer.layers.units)[-2:] for corner in corners], axis=0
    )


def look_at(
    images: OpenImages,
    display: Display,
    shown: ShownImage,
    plane: PlaneIndex,
    box: np.ndarray,
    *,
    is_object: bool = True,
) -> None:
    """Put a (top, left, bottom, right) box of a plane in the middle. An object is marked."""
    viewer = images.viewer
    source = shown.source
    start, stop = np.reshape(box, (2, 2)) - 0.5
    middle = (start + stop) / 2
    is_whole = not is_object or bool((stop - start >= source.shape[-2:]).all())
    width = (stop - start).max() * (1.5 if not is_object else 1.3 if is_whole else 6)
    centre, beside = (
        source.world_at((*plane, middle[0], middle[1] + shift), viewer.layers.units)
        for shift in (0, width)
    )
    for axis in source.axes[:-2]:
        viewer.dims.set_point(axis + viewer.dims.ndim - source.layer.ndim, centre[axis])
    camera = viewer.scene.camera
    camera.center = centre[-2:]
    camera.zoom = min(viewer.canvas.size) / np.linalg.norm(beside - centre)
    if not is_whole:
        display.mark(shown, plane, middle, (stop - start).max())


def reveal(images: OpenImages, display: Display, shown: ShownImage) -> None:
    """Show an image's layers, and hide the images that cover it, with all that belongs to them."""

    def layers_of(one: ShownImage) -> list[Layer]:
        return [*one.source.layers, *one.layers, *display.layers.on(one.source.layer)]

    image = shown.source.layer
    layers = list(images.viewer.layers)
    image_layers = layers_of(shown)
    for layer in image_layers:
        if layer.metadata.pop(_HIDDEN, False):
            layer.visible = True
    above = [layer for layer in layers[layers.index(image) + 1 :] if layer not in image_layers]
    theirs = [layer for other in images if other is not shown for layer in layers_of(other)]
    covers = [
        layer for layer in images.user_layers(Image) if layer in above and _covers(layer, image)
    ]
    if covers:  # a segmentation lies above its image
        lowest = layers.index(covers[0])
        theirs += [
            layer for layer in images.user_layers(Labels, Shapes) if layers.index(layer) > lowest
        ]
    for layer in covers + [layer for layer in theirs if layer in above and _overlaps(layer, image)]:
        is_channel = (
            isinstance(layer, Image) and layer not in covers and "mldcbp" not in layer.metadata
        )
        if layer.visible and not is_channel:
            layer.visible = False
            layer.metadata[_HIDDEN] = True


def _covers(layer: Image, image: Image) -> bool:
    """Say whether a layer hides an image. Added channels and faint overlays do not."""
    is_opaque = layer.blending != "additive" or "mldcbp" in layer.metadata
    return is_opaque and layer.opacity == 1 and _overlaps(layer, image)


def _overlaps(one: Layer, other: Layer) -> bool:
    low, high = one.extent.world[:, -2:]
    other_low, other_high = (
        convert(end, other.units, one.units)[-2:] for end in other.extent.world
    )
    return bool(((low < other_high) & (other_low < high)).all())
