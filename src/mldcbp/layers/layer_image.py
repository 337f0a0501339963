"""An Image layer as an `Image`, and other layers' places on it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Layer

from mldcbp.core.image import UNNAMED, Image, PixelSize, PlaneIndex, as_array, is_lazy
from mldcbp.project.entry import Interpretation, SourceFiles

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
    #: The user's choice of working resolution, and else the one that suits the job.
    downsample: float | None = None
    usual_downsample: float = 1.0
    tracks: bool = False
    #: The file did not say what its axes are, and nor has the user.
    undecided: bool = False

    @classmethod
    def guess(cls, layer: ImageLayer, others: Iterable[ImageLayer] = ()) -> "LayerImage":
        """The channels that our reader opened from one image belong together."""
        letters = [_LETTERS.get(label.lower()) for label in layer.axis_labels[:-2]]
        axis = letters.index("C") if "C" in letters and not layer.rgb else None
        token = _from_reader(layer).get("token")
        kin = {
            _from_reader(o)["channel"]: o
            for o in others
            if token and _from_reader(o).get("token") == token
        }
        first, *rest = [kin[n] for n in sorted(kin)] if layer in kin.values() else [layer]
        return cls(first, axis, rest, undecided=bool(layer.metadata.get("axes_unknown")))

    @property
    def layers(self) -> list[ImageLayer]:
        return [self.layer, *self.companions]

    @property
    def name(self) -> str:
        """What a table calls the image."""
        files = self.files()
        named = files.paths and files.paths[0].name + f" [{files.series}]" * bool(files.series)
        return str(self.layer.metadata.get("file") or named or self.layer.name)

    @property
    def axes(self) -> list[int]:
        """The layer's axes that are the image's planes, rows and columns."""
        return [axis for axis in range(self.layer.ndim) if axis != self.channel_axis]

    @property
    def letters(self) -> str:
        """What each axis of planes is."""
        labels = (self.layer.axis_labels[axis].lower() for axis in self.axes[:-2])
        own = "".join(_LETTERS.get(label, UNNAMED) for label in labels).replace("C", UNNAMED)
        return self.plane_axes if self.plane_axes and len(self.plane_axes) == len(own) else own

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(self.layer.level_shapes[0][axis]) for axis in self.axes)

    @property
    def pixel_size(self) -> PixelSize | None:
        """In µm. A scale without units still counts, so that a change of it is noticed."""
        row, column = (abs(self._microns(axis, self.layer.scale)) for axis in self.axes[-2:])
        return None if row == column == 1 and not self._has_length(self.axes[-1]) else (row, column)

    def files(self) -> SourceFiles:
        paths = (_from_reader(layer).get("path") or layer.source.path for layer in self.layers)
        letters = self.letters + "YX"
        if self.channel_axis is not None:
            letters = f"{letters[: self.channel_axis]}C{letters[self.channel_axis :]}"
        found = tuple(dict.fromkeys(Path(path).absolute() for path in paths if path))
        return SourceFiles(found, _from_reader(self.layer).get("series") or "", letters)

    def reading(self) -> Interpretation:
        """What the layers say about the image, apart from its pixels."""
        depth = [a for a, letter in zip(self.axes, self.letters, strict=False) if letter == "Z"]
        spacing = [self._microns(a, self.layer.scale) for a in depth if self._has_length(a)]
        overrides = {
            "pixel_size": self.pixel_size,
            "calibrated": self._has_length(self.axes[-1]),
            "plane_axes": self.letters,
            "z_spacing": abs(spacing[0]) if spacing else None,
            "downsample": self.downsample or self.usual_downsample,
        }
        return Interpretation(self.channel_axis, overrides, self.tracks and "T" in self.letters)

    def image(self) -> Image:
        if self.undecided:
            raise ValueError(
                f"The file of {self.layer.name!r} does not say what its axes are. Choose whether "
                "they are channels or planes, under Read as."
            )
        pyramids = [self._levels(layer) for layer in self.layers]
        if len({(*own[0].shape[:-3], *own[0].shape[-2:]) for own in pyramids}) > 1:
            raise ValueError("Layers that are channels of one image need one shape. Choose others.")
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
            origin=(starts.get("Z", 0.0), starts.get("Y", 0.0), starts.get("X", 0.0)),
            coarser_levels=tuple(coarser),
        )
        return replace(image, **self.reading().overrides)

    def placement(self, shape: Sequence[int] | None = None, corner: Any = (0, 0)) -> dict[str, Any]:
        """The arguments that lay a new layer exactly on the image.

        Its planes may have any `shape`, or be the part of such a plane that starts at `corner`.
        """
        zoom, start = np.ones(self.layer.ndim), np.zeros(self.layer.ndim)
        zoom[-2:], start[-2:] = np.divide(self.shape[-2:], (shape or self.shape)[-2:]), corner
        shift = self.layer.rotate @ (self.layer.scale * ((start + 0.5) * zoom - 0.5))
        return {name: getattr(self.layer, name) for name in PLACEMENT} | {
            "scale": self.layer.scale * zoom,
            "translate": self.layer.translate + shift,
            "affine": self.layer.affine.affine_matrix,
        }

    def to_layer(self, array: Any) -> Any:
        """An array of the image's planes, repeated along the channel axis so that sliders agree."""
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
        return np.asarray(self.layer.world_to_data(world), float)[self.axes]

    def world_at(self, pixel: Any) -> np.ndarray:
        data = np.zeros(self.layer.ndim)
        data[self.axes] = pixel
        return np.asarray(self.layer.data_to_world(data))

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
        if len(self.shape) == 2:
            return ()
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

    def _has_length(self, axis: int) -> bool:
        return bool(self.layer.units[axis].is_compatible_with("um"))

    def _microns(self, axis: int, values: Any) -> float:
        factor = (1 * self.layer.units[axis]).to("um").magnitude if self._has_length(axis) else 1
        return float(values[axis] * factor)

    def _levels(self, layer: ImageLayer) -> list[Any]:
        levels = [as_array(level) for level in (layer.data if layer.multiscale else [layer.data])]
        if layer.rgb:
            return [np.moveaxis(level[..., :3], -1, -3) for level in levels]
        if self.channel_axis is None:
            return [level[..., None, :, :] for level in levels]
        return [np.moveaxis(level, self.channel_axis, -3) for level in levels]


def finest(layer: Layer) -> Any:
    """The array that a layer holds, at full resolution."""
    return layer.data[0] if layer.multiscale else layer.data


def place(layer: Layer, placement: dict[str, Any]) -> None:
    for name, value in placement.items():
        present = layer.affine.affine_matrix if name == "affine" else getattr(layer, name)
        if not np.array_equal(present, value):  # each assignment redraws the layer
            setattr(layer, name, value)


def _from_reader(layer: Layer) -> dict[str, Any]:
    return dict(layer.metadata.get("mldcbp", {}))
