"""Code maps as Labels layers."""

from typing import Any

from mldcbp.widgets.common.controls import Button, note
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.common.picker import NO_IMAGE, LayerPicker
from mldcbp.widgets.common.settings import DescriptorPicker, fold


class CodeMapsWidget(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.picker, self.descriptor = LayerPicker(self), DescriptorPicker()
        self.run_button = Button("Add code maps", "Add a Labels layer for each encoder.", self._run)
        self._hint = note()
        self.fill(
            self.picker, self._hint, self.run_button, self.jobs, fold("Advanced", self.descriptor)
        )
        self.picker.picked.connect(self._refresh)
        self.picker.follow_layers()
        self._refresh()

    def _refresh(self) -> None:
        waiting = "" if self.picker.shown else NO_IMAGE
        self.run_button.set_disabled_reason(waiting)
        self._hint.setText(
            waiting
            or (
                "Each of two encoders sums up the 5×5 pixels around every pixel in a code from "
                "0 to 511."
            )
        )

    def _run(self) -> None:
        if shown := self.picker.shown:
            self.jobs.start(
                "codes",
                self.workspace.code_maps.steps(
                    shown.source.layer, descriptor=self.descriptor.value
                ),
                self._report,
            )

    def _report(self, layers: list[Any]) -> str:
        if layers:
            self.workspace.viewer.layers.selection.active = layers[-1]
        zoom = "Zoom in to see the codes. " if any(layer.multiscale for layer in layers) else ""
        return f"{zoom}Select a map and hover over it: the status bar tells the code."
