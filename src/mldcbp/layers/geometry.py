"""Labels, Shapes and Points layers in the pixels of an image."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from napari.layers import Labels, Points, Shapes

from mldcbp.core.image import PlaneIndex, as_array, is_lazy
from mldcbp.core.outlines import Outline
from mldcbp.layers.source import Source

_CIRCLE = np.exp(2j * np.pi * np.arange(128) / 128)


def finest_labels(layer: Labels) -> Any:
    return as_array(layer.data[0] if layer.multiscale else layer.data)


def label_planes(layer: Labels, source: Source) -> Callable[[PlaneIndex], Any]:
    """A function that gives the labels under each plane of the image, on the image's grid."""
    labels, shape = finest_labels(layer), source.shape
    matrix, offset = source.mapping_from(layer)
    # napari lines layers up by their last axes.
    lead = source.layer.ndim - labels.ndim
    channel = None if source.channel_axis is None else source.channel_axis - lead
    if channel is not None and channel > 0 and labels.shape == shape:
        channel = None  # a segmentation that simply lacks the channel axis
    own_axes = [axis for axis in range(labels.ndim) if axis != channel]
    own_shape = tuple(labels.shape[axis] for axis in own_axes)
    in_plane, corner = matrix[-2:, own_axes[-2:]], offset[-2:]
    same_grid = np.allclose(in_plane, np.eye(2), atol=1e-5) and np.allclose(corner, 0, atol=1e-2)

    if own_shape[:-2] != shape[max(0, len(shape) - len(own_shape)) : -2]:
        raise ValueError(
            f"{layer.name!r} has the shape {own_shape}, which does not fit the planes of "
            f"{source.layer.name!r}, {shape}. Choose labels that belong to this image."
        )
    if own_shape[-2:] == shape[-2:] and not same_grid:
        raise ValueError(
            f"{layer.name!r} has the size of {source.layer.name!r} but does not lie on it. Give "
            "both layers the same scale, translation and rotation."
        )
    as_it_is = same_grid and own_shape[-2:] == shape[-2:]
    if not as_it_is and is_lazy(labels):
        raise ValueError(
            f"{layer.name!r} is on another pixel grid than the level of {source.layer.name!r} that "
            "is read. Choose the level that it was made for."
        )
    if channel is not None and channel >= 0:
        labels = np.moveaxis(labels, channel, -3)

    def plane(index: PlaneIndex) -> Any:
        found = labels[index[len(shape) - len(own_shape) :]]
        found = found.max(axis=0) if found.ndim == 3 else found  # painted on any channel
        if as_it_is:
            return found
        from scipy.ndimage import affine_transform

        back = np.linalg.inv(in_plane)
        return affine_transform(
            found, back, -back @ corner, shape[-2:], order=0, mode="grid-constant"
        )

    return plane


def shape_outlines(layer: Shapes, source: Source) -> list[Outline]:
    """One outline per shape. Lines and shapes on no plane of the image have no area."""
    (matrix, offset), stack = source.mapping_from(layer), source.shape[:-2]
    # A slider that the shapes do not have puts them on every plane along it.
    has_planes = len(stack) > 0 and matrix[:-2].any(axis=1).all()
    outlines = []
    for vertices, kind in zip(layer.data, layer.shape_type, strict=True):
        points = np.asarray(vertices, float) @ matrix.T + offset
        ring, plane = points[:, -2:], tuple(np.round(points[0, :-2]).astype(int).tolist())
        if kind == "ellipse":  # given by the corners of its box
            half_axes = np.array([ring[1] - ring[0], ring[3] - ring[0]]) / 2
            ring = ring.mean(axis=0) + np.column_stack([_CIRCLE.real, _CIRCLE.imag]) @ half_axes
        on_image = not has_planes or all(0 <= at < n for at, n in zip(plane, stack, strict=True))
        rings = [ring] if on_image and kind not in {"line", "path"} else []
        outlines.append(Outline(rings, plane if has_planes and on_image else ()))
    return outlines


def _outline_path(outline: Outline) -> np.ndarray:
    """One polygon for napari, which goes to each further ring and back along the same line."""
    first, *others = outline.rings
    detours = [part for ring in others for part in (first[:1], ring, ring[:1])]
    return np.concatenate([first, *detours, first[:1]]) if others else first


def shapes_layer(outlines: Sequence[Outline], source: Source, name: str) -> Shapes:
    """The outlines that have an area, with their classes, lying on the image."""
    drawn = [outline for outline in outlines if len(outline.rings)]
    placement, paths = source.placement(), [_outline_path(outline) for outline in drawn]
    if any(outline.plane for outline in drawn):
        flat, paths = paths, [np.zeros((len(path), source.layer.ndim)) for path in paths]
        for points, path, outline in zip(paths, flat, drawn, strict=True):
            points[:, source.axes[-2:]], points[:, source.axes[:-2]] = path, outline.plane or 0
    else:
        placement = _in_plane(placement)
    features = {"name": [o.name for o in drawn], "class": [o.class_name for o in drawn]}
    style = {"shape_type": "polygon", "face_color": "transparent", "edge_color": "yellow"}
    return Shapes(paths, name=name, features=features, **style, **placement)


def _in_plane(placement: dict[str, Any]) -> dict[str, Any]:
    shear = np.asarray(placement["shear"])
    return {
        name: placement[name][-2:] for name in ("scale", "translate", "units", "axis_labels")
    } | {
        "rotate": placement["rotate"][-2:, -2:],
        "shear": shear[-1:] if shear.ndim == 1 else shear[-2:, -2:],
        "affine": placement["affine"][-3:, -3:],
    }


def point_pixels(layer: Points, source: Source, shown: PlaneIndex) -> np.ndarray:
    """The (*plane, row, column) of each point. Points without planes are on the one shown."""
    matrix, offset = source.mapping_from(layer)
    pixels = np.round(layer.data @ matrix.T + offset).astype(int)
    for axis in np.flatnonzero(~matrix[:-2].any(axis=1)):
        pixels[:, axis] = shown[axis]
    return np.asarray(pixels)
