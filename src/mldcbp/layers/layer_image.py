"""An Image layer as an `Image`, and other layers' places on it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Layer

from mldcbp.batch.source import Reading
from mldcbp.core.image import (
    UNNAMED,
    Image,
    PixelSize,
    PlaneIndex,
    as_array,
    check_pixel_size,
    is_lazy,
    without_alpha,
)
from mldcbp.core.messages import Refusal

PLACEMENT = "scale", "translate", "rotate", "shear", "affine", "units", "axis_labels"
_LETTERS = {
    **dict.fromkeys(("c", "ch", "channel", "channels"), "C"),
    **dict.fromkeys(("z", "depth"), "Z"),
    **dict.fromkeys(("t", "time", "frame"), "T"),
    **dict.fromkeys(("r", "position"), "R"),
}


@dataclass(eq=False)
class LayerImage:
    """How one Image layer is read. An axis that holds no channels holds planes."""

    layer: ImageLayer
    channel_axis: int | None = None
    #: Layers that are further channels of the same image.
    companions: list[ImageLayer] = field(default_factory=list)
    #: A letter for each axis of planes, in place of the layer's own axis labels.
    plane_axes: str | None = None
    #: The user's choice of working resolution.
    downsample: float | None = None
    tracks: bool = False
    #: In µm, if the user has typed it. The layer's scale stays, so that other layers still fit.
    given_size: PixelSize | None = None
    given_spacing: float | None = None
    #: The file did not say what its axes are, and nor has the user.
    undecided: bool = False

    @classmethod
    def guess(cls, layer: ImageLayer, others: Iterable[ImageLayer] = ()) -> "LayerImage":
        """Guess which layers are one image: the channels that our reader opened from it."""
        letters = [_LETTERS.get(label.lower()) for label in layer.axis_labels[:-2]]
        axis = letters.index("C") if "C" in letters and not layer.rgb else None
        token = _from_reader(layer).get("token")
        kin = {
            _from_reader(o)["channel"]: o
            for o in reversed(list(others))
            if token and _from_reader(o).get("token") == token
        }
        first, *rest = [kin[n] for n in sorted(kin)] if layer in kin.values() else [layer]
        undecided = layer.ndim > 2 and bool(layer.metadata.get("axes_unknown"))
        return cls(first, axis, rest, undecided=undecided)

    @classmethod
    def read_as(cls, layers: Sequence[ImageLayer], reading: Reading) -> "LayerImage":
        """Read layers as one image, in the way that the user has said before."""
        first, *companions = layers
        source = cls(first, None, companions, None, reading.downsample, reading.tracks)
        if reading.planes is not None and len(reading.planes) == first.ndim - 2:
            source.channel_axis = reading.channel_axis
            source.plane_axes = reading.planes.replace("C", "")
        size = check_pixel_size(reading.pixel_size) if reading.calibrated else None
        if size and not np.allclose(size, source.pixel_size or 0):
            source.given_size = size
        if reading.z_spacing and not np.isclose(reading.z_spacing, source.z_spacing or 0):
            source.given_spacing = reading.z_spacing
        return source

    @property
    def layers(self) -> list[ImageLayer]:
        return [self.layer, *self.companions]

    @property
    def file(self) -> str:
        """Say what a table calls the image, apart from its series."""
        listed = self.layer.metadata.get("file") if self.layer.source.parent is None else None
        return str(listed or (self.paths and self.paths[0].name) or self.layer.name)

    @property
    def paths(self) -> tuple[Path, ...]:
        paths = (_from_reader(layer).get("path") or layer.source.path for layer in self.layers)
        return tuple(dict.fromkeys(Path(path).absolute() for path in paths if path))

    @property
    def series(self) -> str:
        return str(_from_reader(self.layer).get("series") or "")

    @property
    def axes(self) -> list[int]:
        """List the layer's axes that are the image's planes, rows and columns."""
        return [axis for axis in range(self.layer.ndim) if axis != self.channel_axis]

    @property
    def letters(self) -> str:
        """Say what each axis of planes is."""
        labels = (self.layer.axis_labels[axis].lower() for axis in self.axes[:-2])
        named = "".join(_LETTERS.get(label, UNNAMED) for label in labels).replace("C", UNNAMED)
        return self.plane_axes if self.plane_axes and len(self.plane_axes) == len(named) else named

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(self.layer.level_shapes[0][axis]) for axis in self.axes)

    @property
    def pixel_size(self) -> PixelSize | None:
        """Give the pixel size in µm. A scale without units counts, so that a change is noticed."""
        if self.given_size:
            return self.given_size
        row, column = (abs(self._microns(axis, self.layer.scale)) for axis in self.axes[-2:])
        return None if row == column == 1 and not self._has_length(self.axes[-1]) else (row, column)

    @property
    def z_spacing(self) -> float | None:
        """Give the distance between the planes of a stack in µm, if that is known."""
        if "Z" not in self.letters:
            return None
        axis = self.axes[self.letters.index("Z")]
        own = abs(self._microns(axis, self.layer.scale)) if self._has_length(axis) else None
        return self.given_spacing or own

    def reading(self) -> Reading:
        """Say how its files are read so that they give the image that the layers show."""
        planes = self.letters
        if self.channel_axis is not None:
            planes = f"{planes[: self.channel_axis]}C{planes[self.channel_axis :]}"
        as_shown = UNNAMED * len(planes) + "YX" + ("S" if self.layer.rgb else "")
        return Reading(
            axes=_from_reader(self.layer).get("axes", as_shown),
            pixel_size=self.pixel_size,
            tracks=self.tracks and "T" in self.letters,
            planes=planes,
            calibrated=bool(self.given_size) or self._has_length(self.axes[-1]),
            z_spacing=self.z_spacing,
            downsample=self.downsample,
        )

    def image(self) -> Image:
        if self.undecided:
            raise Refusal(
                f"The file of {self.layer.name!r} does not say what its axes are. Choose whether "
                "they are channels or planes, under Read as."
            )
        pyramids = [self._levels(layer) for layer in self.layers]
        if len({(*pyramid[0].shape[:-3], *pyramid[0].shape[-2:]) for pyramid in pyramids}) > 1:
            raise Refusal("Layers that are channels of one image need one shape. Choose others.")
        data, *coarser = (
            np.concatenate(parts, axis=-3) if parts[1:] else parts[0]
            for parts in zip(*pyramids, strict=False)
        )
        names = tuple(_from_reader(layer).get("channel_name", "") for layer in self.layers)
        starts = {
            letter: self._microns(axis, self.layer.translate)
            for axis, letter in zip(self.axes, self.letters + "YX", strict=True)
            if self._has_length(axis)
        }
        image = Image(
            data,
            rgb=self.layer.rgb and not self.companions,
            channel_names=names if all(names) and len(names) == data.shape[-3] else (),
            time_step=_from_reader(self.layer).get("time_step"),
            origin=(starts.get("Z", 0.0), starts.get("Y", 0.0), starts.get("X", 0.0)),
            coarser_levels=tuple(coarser),
            plane_axes=self.letters,
        )
        return self.reading().calibrate(image)

    def placement(self, shape: Sequence[int] | None = None, corner: Any = (0, 0)) -> dict[str, Any]:
        """Make the arguments that lay a new layer exactly on the image.

        Its planes may have any `shape`, or be the part of such a plane that starts at `corner`.
        """
        zoom = np.ones(self.layer.ndim)
        start = np.zeros(self.layer.ndim)
        zoom[-2:] = np.divide(self.shape[-2:], (shape or self.shape)[-2:])
        start[-2:] = corner
        shift = self.layer.rotate @ (self.layer.scale * ((start + 0.5) * zoom - 0.5))
        return {name: getattr(self.layer, name) for name in PLACEMENT} | {
            "scale": self.layer.scale * zoom,
            "translate": self.layer.translate + shift,
            "affine": self.layer.affine.affine_matrix,
        }

    def to_layer(self, array: Any) -> Any:
        """Repeat an array of the image's planes along the channel axis, so that sliders agree."""
        if self.channel_axis is None:
            return array
        shape = list(array.shape)
        shape.insert(self.channel_axis, int(self.layer.level_shapes[0][self.channel_axis]))
        repeated = np.broadcast_to(array[(*[slice(None)] * self.channel_axis, None)], shape)
        if not is_lazy(repeated):
            repeated.flags.writeable = True  # so a stroke on one channel shows on them all
        return repeated

    def pixel_at(self, world: Any, units: Any) -> np.ndarray:
        """Find the (*plane, row, column) of a world position in some units, not rounded."""
        position = convert(world, units, self.layer.units)
        return np.asarray(self.layer.world_to_data(position), float)[self.axes]

    def world_at(self, pixel: Any, units: Any) -> np.ndarray:
        data = np.zeros(self.layer.ndim)
        data[self.axes] = pixel
        return convert(self.layer.data_to_world(data), self.layer.units, units)

    def mapping_from(self, other: Layer) -> tuple[np.ndarray, np.ndarray]:
        """Find the matrix and the offset that take another layer's data coordinates to pixels."""
        origin, *steps = (  # napari maps one point at a time
            self.pixel_at(other.data_to_world(point), other.units)
            for point in np.eye(other.ndim + 1, other.ndim, k=-1)
        )
        return (np.array(steps) - origin).T, origin

    def shown_plane(self, viewer: Any) -> PlaneIndex:
        if len(self.shape) == 2:
            return ()
        position = np.round(self.pixel_at(viewer.dims.point, viewer.layers.units))[:-2]
        return tuple(position.clip(0, np.array(self.shape[:-2]) - 1).astype(int).tolist())

    def check_view(self, viewer: Any) -> None:
        """Refuse if the user is looking at other planes than those that would be measured."""
        ours = {axis + viewer.dims.ndim - self.layer.ndim for axis in self.axes[-2:]}
        if viewer.dims.ndisplay == 2 and set(viewer.dims.displayed) != ours:
            raise Refusal(
                f"The axes are rolled, but texture is measured in the last two of "
                f"{self.layer.name!r}. Roll them back, or transpose the data so that the plane "
                "you want comes last."
            )

    def _has_length(self, axis: int) -> bool:
        return _microns_in(self.layer.units[axis]) is not None

    def _microns(self, axis: int, values: Any) -> float:
        return float(values[axis] * (_microns_in(self.layer.units[axis]) or 1))

    def _levels(self, layer: ImageLayer) -> list[Any]:
        levels = [as_array(level) for level in (layer.data if layer.multiscale else [layer.data])]
        if layer.rgb:
            return [np.moveaxis(without_alpha(level), -1, -3) for level in levels]
        if self.channel_axis is None:
            return [level[..., None, :, :] for level in levels]
        return [np.moveaxis(level, self.channel_axis, -3) for level in levels]


class Channel(NamedTuple):
    """The channel of an image that one of its layers shows, or all of a colour image."""

    source: LayerImage
    layer: ImageLayer
    #: Along the axis of channels, if the layer has one.
    position: int | None = None

    @classmethod
    def on_show(cls, source: LayerImage, layer: ImageLayer, viewer: Any) -> "Channel":
        """Take a layer, at the place where its slider of channels stands."""
        if (axis := source.channel_axis) is None:
            return cls(source, layer)
        place = layer.world_to_data(convert(viewer.dims.point, viewer.layers.units, layer.units))
        return cls(source, layer, int(np.clip(round(place[axis]), 0, layer.data.shape[axis] - 1)))

    @property
    def name(self) -> str:
        return self.layer.name + ("" if self.position is None else f" channel {self.position + 1}")

    @property
    def number(self) -> int | None:
        """Count it among the image's channels, unless it is the only one or is in colour."""
        if self.layer.rgb or (self.position is None and not self.source.companions):
            return None
        axis = self.source.channel_axis
        each = 1 if axis is None else self.layer.data.shape[axis]
        return self.source.layers.index(self.layer) * each + (self.position or 0)

    def image(self) -> Image:
        """Read its pixels."""
        image = replace(self.source, layer=self.layer, companions=[]).image()
        return image.pick_channels(None if self.position is None else [self.position])


def finest(layer: Layer) -> Any:
    """Return the array that a layer holds, at full resolution."""
    return layer.data[0] if layer.multiscale else layer.data


def place(layer: Layer, placement: dict[str, Any]) -> None:
    for name, value in placement.items():
        present = layer.affine.affine_matrix if name == "affine" else getattr(layer, name)
        if not np.array_equal(present, value):  # each assignment redraws the layer
            setattr(layer, name, value)


def convert(position: Any, units: Any, new_units: Any) -> np.ndarray:
    """Convert a position to other units. As in napari, axes are matched from the last."""
    converted = np.array(position, float)
    pairs = zip(converted[::-1], (units or ())[::-1], (new_units or ())[::-1], strict=False)
    for back, (value, old, new) in enumerate(pairs, 1):
        if old != new and old.is_compatible_with(new):
            converted[-back] = (value * old).to(new).magnitude
    return converted


@cache
def _microns_in(unit: Any) -> float | None:
    return (1 * unit).to("um").magnitude if unit.is_compatible_with("um") else None


def _from_reader(layer: Layer) -> dict[str, Any]:
    """Read what our reader noted, which a layer that napari derived from it inherits."""
    noted = layer.metadata.get("mldcbp", {})
    is_derived = layer.source.parent is not None or noted.get("shape") != finest(layer).shape
    return {} if is_derived else dict(noted)
