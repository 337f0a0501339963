"""An Image layer as an array with named axes, and other layers' places on it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Layer

from mldcbp.core.image import Image, PixelSize, PlaneIndex, as_array, as_image, is_lazy

_PLACEMENT = "scale", "translate", "rotate", "shear", "affine", "units", "axis_labels"
_CHANNEL_NAMES = {"c", "ch", "channel", "channels"}


@dataclass(eq=False)
class Source:
    """How one Image layer is read. An axis that holds no channels holds planes."""

    layer: ImageLayer
    channel_axis: int | None = None
    #: Of a multiscale layer; 0 is the finest.
    level: int = 0
    #: Layers that are further channels of the same image.
    companions: list[ImageLayer] = field(default_factory=list)
    #: Images that share a group, such as an animal or a slide, are held out together.
    group: str = ""
    #: The file did not say what its axes are, and nor has the user.
    undecided: bool = False

    @classmethod
    def guess(cls, layer: ImageLayer) -> "Source":
        named = [n for n, label in enumerate(layer.axis_labels) if label.lower() in _CHANNEL_NAMES]
        axis = named[0] if named and layer.ndim > 2 and not layer.rgb else None
        return cls(layer, axis, undecided=bool(layer.metadata.get("axes_unknown")))

    @property
    def file(self) -> str:
        """What a table calls the image."""
        path = self.layer.metadata.get("file") or self.layer.source.path
        return str(Path(path)) if path else str(self.layer.name)

    @property
    def axes(self) -> list[int]:
        """The layer's axes that are the image's planes, rows and columns."""
        return [axis for axis in range(self.layer.ndim) if axis != self.channel_axis]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(self.layer.level_shapes[self.level][axis]) for axis in self.axes)

    @property
    def pixel_size(self) -> PixelSize | None:
        """In µm. A scale without units still counts, so that a change of it is noticed."""
        axes = self.axes[-2:]
        rows, columns = abs(self.layer.scale * self._shrinkage)[axes]
        if self.is_calibrated:
            to_microns = [(1 * self.layer.units[axis]).to("um").magnitude for axis in axes]
            return float(rows * to_microns[0]), float(columns * to_microns[1])
        return None if rows == columns == 1 else (float(rows), float(columns))

    @property
    def is_calibrated(self) -> bool:
        return all(self.layer.units[axis].is_compatible_with("um") for axis in self.axes[-2:])

    @property
    def pixel_area(self) -> float | None:
        """In µm², if the layer has units of length."""
        return float(np.prod(self.pixel_size or 1)) if self.is_calibrated else None

    def image(self) -> Image:
        if self.undecided:
            raise ValueError(
                f"The file of {self.layer.name!r} does not say what its axes are. Choose whether "
                "they are channels or planes, under the image's name."
            )
        image = self._read(self.layer)
        if not self.companions:
            return image
        parts = [image, *map(self._read, self.companions)]
        if any(part.shape != image.shape for part in parts):
            raise ValueError("Layers that are channels of one image need one shape. Choose others.")
        return Image(np.concatenate([part.data for part in parts], axis=-3), image.pixel_size)

    def placement(self) -> dict[str, Any]:
        """The arguments that lay a new layer exactly on the pixels that are read."""
        placement = {name: getattr(self.layer, name) for name in _PLACEMENT}
        to_centre = self.layer.rotate @ (self.layer.scale * (self._shrinkage - 1) / 2)
        return placement | {
            "scale": self.layer.scale * self._shrinkage,
            "translate": self.layer.translate + to_centre,
            "affine": self.layer.affine.affine_matrix,
        }

    def to_layer(self, array: Any) -> Any:
        """An array of the image's shape, repeated along the channel axis so that sliders agree."""
        if self.channel_axis is None:
            return array
        shape = list(array.shape)
        shape.insert(self.channel_axis, int(self.layer.level_shapes[0][self.channel_axis]))
        repeated = np.broadcast_to(array[(*[slice(None)] * self.channel_axis, None)], shape)
        if not is_lazy(repeated):
            repeated.flags.writeable = True  # so a stroke on one channel shows on them all
        return repeated

    def pixel_at(self, world: Any) -> np.ndarray:
        """The (*plane, row, column) of a world position, not rounded."""
        data = np.asarray(self.layer.world_to_data(world), float)
        return np.asarray(((data + 0.5) / self._shrinkage - 0.5)[self.axes])

    def world_at(self, pixel: Any) -> np.ndarray:
        data = np.zeros(self.layer.ndim)
        data[self.axes] = pixel
        return np.asarray(self.layer.data_to_world((data + 0.5) * self._shrinkage - 0.5))

    def mapping_from(self, other: Layer) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the offset that take another layer's data coordinates to pixels."""
        # napari maps one point at a time, and converts no units.
        shared = min(other.ndim, self.layer.ndim)
        units = zip(other.units[-shared:], self.layer.units[-shared:], strict=True)
        factors = [(1 * a).to(b).magnitude if a.is_compatible_with(b) else 1 for a, b in units]
        origin, *steps = (
            self.pixel_at(np.multiply(other.data_to_world(point)[-shared:], factors))
            for point in np.eye(other.ndim + 1, other.ndim, k=-1)
        )
        return (np.array(steps) - origin).T, origin

    def shown_plane(self, viewer: Any) -> PlaneIndex:
        position = np.round(self.pixel_at(viewer.dims.point))[:-2]
        return tuple(position.clip(0, np.array(self.shape[:-2]) - 1).astype(int).tolist())

    def check_view(self, viewer: Any) -> None:
        """Refuse if the user is looking at other planes than those that would be measured."""
        ours = {axis + viewer.dims.ndim - self.layer.ndim for axis in self.axes[-2:]}
        if viewer.dims.ndisplay == 2 and set(viewer.dims.displayed) != ours:
            raise ValueError(
                f"The axes are rolled, but texture is measured in the last two of "
                f"{self.layer.name!r}. Roll them back, or transpose the data so that the plane "
                "you want comes last."
            )

    @property
    def _shrinkage(self) -> np.ndarray:
        return np.asarray(self.layer.downsample_factors[self.level], float)

    def _read(self, layer: ImageLayer) -> Image:
        data = as_array(layer.data[self.level] if layer.multiscale else layer.data)
        if layer.rgb:
            return as_image(data[..., :3], channel_axis=-1, pixel_size=self.pixel_size)
        if self.channel_axis is None:
            return as_image(data, pixel_size=self.pixel_size)
        return Image(np.moveaxis(data, self.channel_axis, -3), self.pixel_size)
