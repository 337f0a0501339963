"""Code maps as Labels layers, with what their colours and each pixel's code mean."""

from typing import Any

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel
from superqt.utils import qthrottled

from mldcbp.descriptors import MLDCBP
from mldcbp.features.codes import at_scale
from mldcbp.features.patterns import PixelCode, explain_pixel
from mldcbp.layers import code_layers
from mldcbp.layers.layer_image import Channel
from mldcbp.widgets.common.controls import Button, Choice, note, row
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.common.picker import NO_IMAGE, LayerPicker
from mldcbp.widgets.common.settings import scale_choice
from mldcbp.widgets.common.views import Legend

_ABOUT = "A code sums up the pattern of light and dark in the 5×5 pixels around a pixel."
_MILLISECONDS_BETWEEN_READINGS = 40


class CodeMapsWidget(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.picker = LayerPicker(self)
        self.scale = scale_choice()
        self.run_button = Button("Add code maps", "Add a Labels layer for each encoder.", self._run)
        self.shown_map = Choice("The first leaves out the background, and lets the image show.")
        self.legend = Legend()
        self.pixel = PixelView()
        self._hint = note()
        self._layers: list[Any] = []
        self._made_from: Any = None
        self._lit: Any = None
        self.fill(
            self.picker,
            self._hint,
            row(self.run_button, self.scale),
            self.shown_map,
            self.legend,
            self.pixel,
            self.jobs,
        )
        self.picker.picked.connect(self._refresh)
        self.scale.currentIndexChanged.connect(self._on_scale)
        self.shown_map.currentIndexChanged.connect(self._on_map)
        self.picker.picked.connect(self._on_scale)
        self.signals.plane_changed.connect(self._refresh)
        self.signals.clicked.connect(self._on_click)
        hover = qthrottled(self._on_hover, _MILLISECONDS_BETWEEN_READINGS, parent=self)
        self.signals.pointer_moved.connect(hover)
        self.picker.follow_layers()
        self._refresh()

    @property
    def _encoder(self) -> int:
        return self.shown_map.value or 0

    def _choice(self) -> tuple[Channel, int] | None:
        if self.picker.shown is None:
            return None
        return self.workspace.channel_of(self.picker.image), self.scale.value

    def _refresh(self) -> None:
        waiting = "" if self.picker.shown else NO_IMAGE
        has_maps = bool(self._layers) and self._made_from == self._choice()
        self.run_button.point_out(not has_maps)
        self.run_button.setText("Show them again" if has_maps else "Add code maps")
        self.run_button.set_disabled_reason(waiting)
        self._hint.setText(waiting or _ABOUT)
        self.shown_map.setVisible(has_maps)
        self.legend.show_range(
            code_layers.LEGEND, "Middle darker than rim", "Middle brighter than rim"
        )
        for part in (self.legend, self.pixel):
            part.setVisible(has_maps)
        self.pixel.show_code(None, 0)

    def _run(self) -> None:
        if choice := self._choice():
            steps = self.workspace.code_maps.steps(self.picker.image, scale=self.scale.value)
            self.jobs.start("codes", steps, lambda layers: self._show(choice, layers))

    def _show(self, choice: Any, layers: list[Any]) -> str:
        self._made_from = choice
        self._layers = layers
        options = [(f"Show the full map of encoder {n + 1}", n) for n in range(len(layers))]
        quiet = "Show the codes that stand out from noise", None
        self.shown_map.offer([quiet, *options], self.shown_map.value)
        self._on_map()
        self._refresh()
        zoom = "Zoom in to see the codes. " if any(layer.multiscale for layer in layers) else ""
        return zoom + "Click a pixel to light up all that have its code."

    def _on_scale(self) -> None:
        """Follow another scale or channel of the image that has maps."""
        choice = self._choice()
        if (
            choice
            and self._layers
            and choice != self._made_from
            and self._layers[0] in self.workspace.display.layers.on(choice[0].source.layer)
        ):
            self._run()

    def _on_map(self) -> None:
        if shown := self.picker.shown:
            display = self.workspace.display
            code_layers.show_encoder(display, shown.source, self._layers, self.shown_map.value)
        self._hide_highlight()

    def _hide_highlight(self) -> bool:
        """Hide the highlight, and say whether any pixels were lit."""
        is_lit = self._lit in self.workspace.viewer.layers and self._lit.visible
        if is_lit:
            self._lit.visible = False
        return bool(is_lit)

    def _code_at(self, world: Any) -> PixelCode | None:
        if (shown := self.picker.shown) is None or not self.pixel.isVisible() or not self._layers:
            return None
        source = shown.source
        plane = self._made_from[0].image().plane(self.workspace.images.plane(shown))
        place = source.pixel_at(world, self.workspace.viewer.layers.units)[-2:]
        return explain_pixel(
            plane,
            self._layers[0].metadata["extent"][0][-2:],
            place,
            self._encoder,
            self._made_from[1],
        )

    def _on_hover(self) -> None:
        with self.jobs.reporting():
            self.pixel.show_code(
                self._code_at(self.workspace.viewer.cursor.position), self._encoder
            )

    def _on_click(self, position: Any) -> None:
        if self._hide_highlight():
            self.jobs.say("Click a pixel to light up all that have its code.")
        elif pixel := self._code_at(position):
            channel, scale = self._made_from
            column = 512 * self._encoder + pixel.code
            coder = at_scale(MLDCBP(), scale)
            steps = self.workspace.highlight.steps(channel.layer, column, descriptor=coder)
            self.jobs.start("highlight", steps, self._on_lit)

    def _on_lit(self, layer: Any) -> str:
        self._lit = layer
        return "Click again to show all codes."


_LETTERS = "abcdefghi"


class PixelView(QLabel):
    def __init__(self) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.RichText)
        self.setWordWrap(True)
        self.setMinimumHeight(230)
        self.setAlignment(Qt.AlignmentFlag.AlignTop)

    def show_code(self, pixel: PixelCode | None, encoder: int) -> None:
        if pixel is None:
            self.setText("Move the pointer over the image to see how a code is made.")
            return
        named = dict(zip((c.place for c in pixel.comparisons), _LETTERS, strict=True))
        low = pixel.window.min()
        span = np.ptp(pixel.window) or 1

        def cell(place: tuple[int, int]) -> str:
            grey = round(255 * (pixel.window[place] - low) / span)
            style = (
                f"background:rgb({grey},{grey},{grey}); color:{'black' if grey > 127 else 'white'}"
            )
            return f'<td width=30 align=center style="{style}"><b>{named.get(place, "&nbsp;")}</b>'

        window = "".join("<tr>" + "".join(cell((r, c)) for c in range(5)) for r in range(5))
        tests = "".join(
            f"<tr><td width=24>{letter}<td>{_short(c.value)}"
            f"<td width=24 align=center>{'≥' if c.is_set else '&lt;'}"
            f"<td>{_short(c.mean)}&nbsp;<td>→ <b>{c.is_set:d}</b>"
            for letter, c in zip(_LETTERS, pixel.comparisons, strict=True)
        )
        self.setText(
            "Each lettered pixel against the mean beside it:"
            f"<table><tr><td><table cellspacing=1 cellpadding=5>{window}</table><td width=12>"
            f"<td><table cellspacing=0 style='white-space:nowrap'>{tests}</table></table>"
            f"<p>Encoder {encoder + 1}: <b>{pixel.code:09b}</b> is code <b>{pixel.code}</b>.</p>"
        )


def _short(value: float) -> str:
    return f"{value:.4g}" if abs(value) < 1e4 else f"{value:.0f}"
