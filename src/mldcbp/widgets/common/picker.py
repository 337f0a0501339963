"""Choosing an image, how its axes are read, and what divides it."""

from functools import partial
from typing import Any

from napari.layers import Image
from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QMenu, QWidget

from mldcbp.layers import choosing
from mldcbp.layers.choosing import Target
from mldcbp.layers.source import Source
from mldcbp.widgets.common.controls import Choice, MenuButton, add_action, form
from mldcbp.widgets.common.dock import Dock

NO_IMAGE = "Waiting for an image. Open one, or try File > Open Sample > MLD-CBP texture."


class LayerPicker(QWidget):
    """Follows the layer list: a newly opened image or segmentation becomes the choice."""

    picked = Signal()

    def __init__(self, dock: Dock, target_label: str = "", *, maps: bool = False) -> None:
        super().__init__()
        self._workspace, self._state, self._maps = dock.workspace, dock.state, maps
        self.images = Choice("The image whose texture is measured.")
        self.targets = Choice("The regions: objects of a Labels layer, shapes, or the whole image.")
        self.axes = MenuButton("", "How the image is read. Click to change that.", self._fill_axes)
        rows = {"Image": self.images, "Read as": self.axes}
        self.setLayout(form(rows | ({target_label: self.targets} if target_label else {})))
        self._known: set[Any] = set()
        # Layers come in batches, and should be looked at once they are all there.
        self._settle = QTimer(self)
        self._settle.setSingleShot(True)
        self._settle.timeout.connect(self.follow_layers)
        dock.signals.layers_changed.connect(self._on_layers)
        dock.signals.layer_selected.connect(self._on_active)
        self.images.currentIndexChanged.connect(self._on_image)
        self.targets.currentIndexChanged.connect(self.picked)

    @property
    def source(self) -> Source | None:
        image = self.images.value
        return (
            self._state.source(image)
            if image is not None and image in self._state.viewer.layers
            else None
        )

    @property
    def target(self) -> Target:
        return self.targets.value or Target()

    def show_choice(self, image: Any, target: Target | None) -> None:
        """Without a target, the likeliest is chosen."""
        images = self._state.user_layers(Image)
        self.images.offer(
            [(layer.name, layer) for layer in images],
            image if image in images else images[-1] if images else None,
        )
        source, options = self.source, choosing.targets(self._state, maps=self._maps)
        if source is not None and (
            source.layer is not image or target not in [t for _, t in options]
        ):
            target = choosing.likely_target(self._state, source, maps=self._maps)
        self.targets.offer(options, target)
        self.axes.setText(f"{choosing.describe_axes(source)} ▾" if source else "No image")
        self.axes.wait_for("" if source else NO_IMAGE)

    def follow_layers(self, *, keep: bool = False) -> None:
        """With `keep`, only take note of the layers that there are."""
        self._settle.stop()
        layers = self._state.user_layers(object)
        new = [layer for layer in layers if layer.unique_id not in self._known]
        self._known = {layer.unique_id for layer in layers}
        if keep:
            return
        before = image, target = self.images.value, self.targets.value
        current = self._state.current
        if new_images := [layer for layer in new if isinstance(layer, Image)]:
            image, target = new_images[-1], None
        elif (source := self.source) and not (
            current and current.layer is not None and current.marks
        ):
            offers = (
                choosing.target_for(layer, source, maps=self._maps) for layer in reversed(new)
            )
            target = next(filter(None, offers), target)
        self.show_choice(image, target)
        lost = self._maps and current is None  # a layer that it needed has gone
        if lost or before != (self.images.value, self.targets.value):
            self.picked.emit()

    def _on_layers(self) -> None:
        self._settle.start(0)

    def _on_active(self) -> None:
        active, source = self._state.viewer.layers.selection.active, self.source
        in_use = [source.layer, *source.companions] if source else []
        settled = (
            not self._settle.isActive() and active is not None and active.unique_id in self._known
        )
        if settled and isinstance(active, Image) and active not in in_use:
            self.show_choice(active, None)
            self.picked.emit()

    def _on_image(self) -> None:
        self.show_choice(self.images.value, None)
        self.picked.emit()

    def _fill_axes(self, menu: QMenu) -> None:
        if (source := self.source) is None:
            return
        layer = source.layer

        def offer(text: str, tip: str, chosen: bool, **change: Any) -> None:
            add_action(menu, text, tip, partial(self._read_as, **change), checked=chosen)

        plain = source.channel_axis is None and not source.undecided
        tip = "Each plane of a stack is measured on its own."
        offer("Further axes are planes (time or depth)", tip, plain, channel_axis=None)
        for axis in range(0 if layer.rgb else layer.ndim - 2):
            text = f"Axis {layer.axis_labels[axis]} holds {layer.level_shapes[0][axis]} channels"
            offer(
                text,
                "Channels are measured together.",
                source.channel_axis == axis,
                channel_axis=axis,
            )
        menu.addSeparator()
        for level, shape in enumerate(layer.level_shapes if layer.multiscale else ()):
            offer(
                f"Level {level}: {shape[-2]}×{shape[-1]}",
                "The resolution that is measured.",
                source.level == level,
                level=level,
            )
        for other in self._state.user_layers(Image):
            if other is not layer and (other.data.shape, other.rgb) == (
                layer.data.shape,
                layer.rgb,
            ):
                toggled = [
                    c
                    for c in self._state.user_layers(Image)
                    if (c in source.companions) != (c is other)
                ]
                offer(
                    f"{other.name} is another channel",
                    "Measure it together with this layer.",
                    other in source.companions,
                    companions=toggled,
                )

    def _read_as(self, **change: Any) -> None:
        if (source := self.source) is not None:
            reading = {
                name: getattr(source, name) for name in ("channel_axis", "level", "companions")
            }
            self._workspace.read_as(source.layer, **reading | change)
            self.show_choice(source.layer, self.target)
            self.picked.emit()
