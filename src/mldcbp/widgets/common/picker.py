"""Choosing an image, how its axes are read, and what divides it."""

import re
from functools import partial
from typing import Any

from napari.layers import Image, Labels, Shapes
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QMenu, QSizePolicy

from mldcbp.core.image import UNNAMED
from mldcbp.layers import choices, opening
from mldcbp.layers.binding import ShownImage
from mldcbp.layers.choices import Target
from mldcbp.project.cells import Cells
from mldcbp.project.tissue import Tissue
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Choice, MenuButton, add_action, form
from mldcbp.widgets.common.dock import Dock, Panel

NO_IMAGE = "Waiting for an image. Open one, or try File > Open Sample > MLD-CBP texture."
_MEANINGS = {
    "Z": ("depth", "An object that spans these planes is one object, with a volume."),
    "T": ("time", "Each frame has its own row for every object."),
    UNNAMED: ("separate planes", "Each plane is measured and classified on its own."),
}
_SMALLEST_WORKING_SIDE = 256


class LayerPicker(Panel):
    """Follows the layer list: a newly opened image or segmentation becomes the choice."""

    picked = Signal()

    def __init__(self, dock: Dock, target_label: str = "", *, to_classify: bool = False) -> None:
        """Pick an image `to_classify`, or else one of its channels."""
        super().__init__(dock)
        self._open_images = dock.workspace.images
        self._to_classify = to_classify
        self.images = Choice("The image whose texture is measured.")
        self.targets = Choice("The layer that holds the cells or shapes.")
        self.axes = MenuButton("", "How the image is read. Click to change that.", self._fill_axes)
        self.axes.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        rows: dict[str, Any] = {} if to_classify else {"Image": self.images}
        rows["Read as"] = self.axes
        self.setLayout(form(rows | ({target_label: self.targets} if target_label else {})))
        #: The layer that is chosen, and what divides it.
        self.image: Any = None
        self.target = Target()
        #: The image for which the user has chosen the target themselves.
        self._picked_for: Any = None
        self._known: set[Any] = set()
        # Layers come in batches, and should be looked at once they are all there.
        self._settle = controls.single_shot(self, self.follow_layers)
        dock.signals.layers_changed.connect(self._on_layers)
        dock.signals.layer_selected.connect(self._on_active)
        self.images.currentIndexChanged.connect(self._on_image)
        self.targets.currentIndexChanged.connect(self._on_target)

    @property
    def shown(self) -> ShownImage | None:
        images = self._open_images
        if self.image is None or self.image not in images.viewer.layers or images.is_refilling:
            return None
        return images.get(self.image)

    def pick(self, target: Target) -> None:
        """Choose what is classified in the image, as the user has asked."""
        self._picked_for = self.image
        self.show_choice(self.image, target)
        self.picked.emit()

    def show_choice(self, image: Any, target: Target | None) -> None:
        """Show an image with its target, or without one the likeliest."""
        images = self._open_images
        layers = images.main_layers() if self._to_classify else images.user_layers(Image)
        self.image = image if image in layers else layers[-1] if layers else None
        self._offer_images(layers)
        shown = self.shown
        is_gone = target and target.layer is not None and target.layer not in images.viewer.layers
        if shown is not None and (self.image is not image or target is None or is_gone):
            target = choices.likely_target(images, shown, to_classify=self._to_classify)
        self.target = target if shown and target else Target()
        if self._to_classify:
            is_of_objects = self.target.task_type is Cells and self.target.layer is not None
            options = choices.targets(images, (type(self.target.layer),) * is_of_objects)
            self.layout().setRowVisible(self.targets, len(options) > 1)
        else:
            options = [*choices.targets(images, (Labels, Shapes)), ("The whole image", Target())]
        self.targets.offer(options, self.target)
        reading = shown and choices.describe_reading(shown.source, self.target.task_type)
        self.axes.setText(f"{reading} ▾" if shown else "No image")
        self.axes.set_disabled_reason("" if shown else NO_IMAGE)

    def _offer_images(self, layers: list[Image]) -> None:
        """Offer some layers. To classify, the folder's closed images are offered by their names."""
        entries = self.project.document.entries
        listed = self.project.document.collection.listed if self._to_classify else []
        showing = {shown.id: shown.source.layer for shown in self._open_images}
        options = [(entries[n].name, showing.get(n, entries[n].name)) for n in listed]
        of_folder = [showing[n] for n in showing if entries[n].is_listed and self._to_classify]
        options += [(layer.name, layer) for layer in layers if layer not in of_folder]
        self.images.offer(options, self.image)

    def follow_layers(self, *, keep: bool = False) -> None:
        """Choose newly opened layers. With `keep`, only take note of those that there are."""
        self._settle.stop()
        layers = self._open_images.user_layers(object)
        current = self._open_images.current
        new = [layer for layer in layers if opening.filling_of(layer) not in self._known]
        self._known = set(map(opening.filling_of, layers))
        image = self.image
        target: Target | None = self.target
        before = image, target
        mains = [layer for layer in self._open_images.main_layers() if layer in new]
        is_chosen = current and current.source.layer in mains and current.layer in new
        if keep or (self._to_classify and is_chosen):
            return  # the workspace has opened and chosen them itself
        if mains:
            image = [mains[0], *(layer for layer in mains if layer.visible)][-1]
            if not self._to_classify and self.shown and self.shown.source.layer is image:
                image = self.image  # the same channel of the folder's next image
            target = None
        elif (shown := self.shown) and not (shown.layer is not None and shown.has_examples):
            is_meant = self._picked_for is shown.source.layer or shown.source.layer.multiscale
            wants_map = self.target.task_type is Tissue and is_meant
            has_cells = self._to_classify and choices.has_cells_in_use(self._open_images, shown)
            offers = (
                choices.target_for(layer, shown.source, to_classify=self._to_classify)
                for layer in reversed(new)
                # Beside a map or cells, shapes are compartments, strokes or regions to look at.
                if not (isinstance(layer, Shapes) and (wants_map or has_cells))
            )
            target = next(filter(None, offers), target)
        self.show_choice(image, target)
        chosen = current and (
            current.source.layer,
            Target(self._open_images.project.task_type, current.layer),
        )
        is_refilled = self.image in new and not self._to_classify
        now = self.image, self.target
        if is_refilled or (chosen if self._to_classify else before) != now:
            self.picked.emit()

    def _on_layers(self) -> None:
        self._settle.start(0)

    def _on_active(self) -> None:
        images = self._open_images
        active = images.viewer.layers.selection.active
        is_settled = not (self._settle.isActive() or images.is_removing)
        if is_settled and isinstance(active, Image) and opening.filling_of(active) in self._known:
            self._choose(images.get(active).source.layer if self._to_classify else active)

    def _on_target(self) -> None:
        self.pick(self.targets.value)

    def _on_image(self) -> None:
        if isinstance(chosen := self.images.value, str):
            self.jobs.start("image", self.workspace.show_image.steps(chosen), str)
        else:
            self._choose(chosen)

    def _choose(self, layer: Image) -> None:
        if layer is not self.image:
            is_same = self._open_images.get(layer) is self.shown
            self.show_choice(layer, self.target if is_same else None)
            self.picked.emit()

    def _fill_axes(self, menu: QMenu) -> None:
        if (shown := self.shown) is None:
            return
        source = shown.source
        layer = source.layer

        def offer(text: str, tip: str, chosen: bool, **change: Any) -> None:
            add_action(
                menu,
                text,
                tip,
                partial(self._read_as, **change),
                checked=chosen and not source.undecided,
            )

        letters = dict(zip(source.axes, source.letters, strict=False))
        for axis in range(layer.ndim - 2):
            name = f"Axis {layer.axis_labels[axis]} ({layer.level_shapes[0][axis]}) is"
            if not layer.rgb:
                others = "".join(
                    letters.get(n, UNNAMED) for n in range(layer.ndim - 2) if n != axis
                )
                is_so = source.channel_axis == axis
                offer(
                    f"{name} channels",
                    "They are measured together.",
                    is_so,
                    channel_axis=axis,
                    planes=others,
                )
            for letter, (word, tip) in _MEANINGS.items():
                new = {n: UNNAMED if old == letter else old for n, old in letters.items()}
                new[axis] = letter
                channels = None if source.channel_axis == axis else source.channel_axis
                planes = "".join(new[n] for n in sorted(new))
                offer(
                    f"{name} {word}",
                    tip,
                    letters.get(axis) == letter,
                    channel_axis=channels,
                    planes=planes,
                )
            menu.addSeparator()
        if "T" in source.letters:
            tip = "A label is one cell in all frames, and gets one class."
            offer("Labels are tracks", tip, source.tracks, tracks=not source.tracks)
        present = choices.working_resolution(source, self.target.task_type)
        for downsample in (2**n for n in range(8)):
            if downsample == 1 or min(source.shape[-2:]) >= downsample * _SMALLEST_WORKING_SIDE:
                text = f"Measure at {choices.describe_resolution(source, downsample)}"
                tip = "The working resolution for training. Results stay on the image's own pixels."
                offer(text, tip, round(present) == downsample, downsample=downsample)
        tip = "Areas and densities need it. For a folder, it holds for every image."
        size = source.pixel_size and source.pixel_size[1]
        ask = partial(self._ask_for_length, "pixel_size", "The width of a pixel", size)
        add_action(menu, "Pixel size…", tip, ask)
        if "Z" in source.letters:
            tip = "Volumes need it. For a folder, it holds for every image."
            ask = partial(self._ask_for_length, "z_spacing", "The step in depth", source.z_spacing)
            add_action(menu, "Z step…", tip, ask)
        menu.addSeparator()
        images = self._open_images.user_layers(Image)
        for other in images:
            is_alike = other.data.shape == layer.data.shape and other.rgb == layer.rgb
            if is_alike and other is not layer:
                toggled = [c for c in images if (c in source.companions) != (c is other)]
                tip = "Measure it together with this layer."
                offer(
                    f"{other.name} is another channel",
                    tip,
                    other in source.companions,
                    companions=toggled,
                )

    def _ask_for_length(self, name: str, what: str, present: float | None) -> None:
        text = controls.ask_for_text(self, f"{what}, in µm:", f"{present:g}" if present else "")
        if text and (match := re.fullmatch(r"\s*(\d*[.,]?\d+)\s*([uµμ]m)?\s*", text)):
            self._read_as(**{name: float(match[1].replace(",", "."))})
        elif text:
            self.jobs.say(f"{text!r} is no length. Type micrometres, as in 0.25.", failed=True)

    def _read_as(self, **change: Any) -> None:
        if (shown := self.shown) is not None:
            source, target = shown.source, self.target
            names = "channel_axis", "companions", "tracks", "downsample"
            reading: dict[str, Any] = {name: getattr(source, name) for name in names}
            reading["planes"] = source.letters
            steps = self.workspace.read_as.steps(source.layer, **reading | change)
            self.jobs.start(
                "read as",
                steps,
                lambda _: self._on_read(source.layer if self._to_classify else self.image, target),
            )

    def _on_read(self, image: Any, target: Target) -> None:
        self.show_choice(image, target)
        self.picked.emit()
