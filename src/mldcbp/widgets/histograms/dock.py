"""Histograms of regions and of classes, and what tells two of them apart."""

from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtCore import QSize, Signal
from qtpy.QtWidgets import QGridLayout, QLabel, QTabWidget

from mldcbp.descriptors import Descriptor
from mldcbp.features.codes import at_scale, is_cross_binary
from mldcbp.features.patterns import pattern_pictures
from mldcbp.layers import code_layers, warm_up
from mldcbp.layers.geometry import region_at
from mldcbp.project.describing import mean_shares
from mldcbp.project.jobs import Steps, Work
from mldcbp.widgets.common.controls import Button, Choice, note, row
from mldcbp.widgets.common.dock import Dock, Panel
from mldcbp.widgets.common.picker import NO_IMAGE, LayerPicker
from mldcbp.widgets.common.pictures import fitted, to_qimage
from mldcbp.widgets.common.settings import DescriptorPicker, fold
from mldcbp.widgets.common.views import Legend
from mldcbp.widgets.histograms.regions_page import RegionsPage
from mldcbp.widgets.histograms.views import DIFFERING, Curve, HistogramViews


class HistogramsWidget(Dock):
    takes_clicks = True

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.picker = LayerPicker(self, "Count in")
        self.descriptor = DescriptorPicker()
        self.views = HistogramViews(self)
        self.regions = RegionsPage(self)
        self.classes = ClassesPage(self)
        self.nearest = NearestPage(self)
        self.tabs = QTabWidget()
        self.tabs.addTab(self.regions, "Regions")
        self.tabs.addTab(self.classes, "Classes")
        self.tabs.addTab(self.nearest, "Nearest examples")
        self.tabs.setFixedHeight(160)
        advanced = fold("Advanced", self.descriptor)
        self.fill(self.picker, self.tabs, self.views, self.jobs, advanced, stretch=self.views)
        self._pictured: object = None
        self._counted: object = None
        self.picker.picked.connect(self._reset)
        self.descriptor.changed.connect(self._reset)
        for choice in (self.views.kind, self.views.scale):
            choice.currentIndexChanged.connect(self._on_view)
        self.tabs.currentChanged.connect(self._on_tab_chosen)
        self.regions.changed.connect(self._draw)
        self.classes.changed.connect(self._draw)
        self.views.chosen.connect(self._highlight)
        self.jobs.start("colours", warm_up.warm_up_labels(self.workspace.display))
        self.picker.follow_layers()
        self._reset()

    @property
    def exact_descriptor(self) -> Descriptor:
        return at_scale(self.descriptor.value, self.views.scale.value)

    @property
    def choice(self) -> tuple[Any, Any, Descriptor]:
        """Return the image, the regions and the descriptor of the view."""
        scale = self.views.scale.value
        is_readable = self.views.shows_patterns
        descriptor = at_scale(self.descriptor.value, scale, above_noise=is_readable)
        return self.picker.images.value, self.picker.target.layer, descriptor

    def picturing(self) -> Steps[None]:
        """Give the patterns their pictures from the plane shown, unless they have them."""
        if (shown := self.picker.shown) is None or not self.views.shows_patterns:
            return
        index = self.workspace.images.plane(shown)
        descriptor = self.choice[2]
        if self._pictured != (
            wanted := (shown, self.project.snapshot.pixels_of(shown.id).revision, index, descriptor)
        ):
            plane = shown.source.image().plane(index)
            self.views.chart.pictures = yield Work(
                "Picturing",
                lambda _: pattern_pictures(code_layers.working_image(plane), descriptor),
            )
            self._pictured = wanted

    def _reset(self) -> None:
        self.views.allow_patterns(is_cross_binary(self.descriptor.value))
        self._counted = self.choice
        self.regions.reset()
        self.classes.reset()
        self.jobs.say("Press Count codes." if self.picker.shown else NO_IMAGE)
        self._draw()

    def _on_view(self) -> None:
        """Count again what had been counted, if the new view needs other codes."""
        if self._counted == self.choice:
            self._draw()
            return
        self._counted = self.choice
        for page in (self.regions, self.classes):
            if page.is_counted:
                page.count()

    def _on_tab_chosen(self) -> None:
        if self.tabs.currentWidget() is self.classes and self.views.shows_patterns:
            self.views.kind.select(DIFFERING)
        self._draw()

    def _draw(self) -> None:
        page = self.classes if self.tabs.currentWidget() is self.classes else self.regions
        self.views.show_curves(page.curves())

    def _highlight(self, columns: list[int]) -> None:
        if self.picker.shown:
            image, _, descriptor = self.choice
            steps = self.workspace.highlight.steps(image, columns, descriptor=descriptor)
            self.jobs.start("highlight", steps, lambda _: "Those pixels are lit up in a new layer.")


_EXAMPLES = 4
_SIZE = QSize(70, 70)


class NearestPage(Panel):
    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.pictures = [QLabel() for _ in range(1 + _EXAMPLES)]
        self.captions = [note() for _ in self.pictures]
        layout = QGridLayout(self)
        layout.setContentsMargins(2, 2, 2, 2)
        layout.setSpacing(2)
        layout.addWidget(note("Click a cell to see the examples most like it."), 0, 0, 1, -1)
        for number, parts in enumerate(zip(self.pictures, self.captions, strict=True)):
            for line, part in enumerate(parts, 1):
                layout.addWidget(part, line, number)
            layout.setColumnStretch(number, 1)
        dock.signals.clicked.connect(self._on_click)

    def showEvent(self, event: Any) -> None:
        if (layer := self.dock.picker.target.layer) is not None:
            layer.mode = "pan_zoom"  # napari's tools would take the click

    def _on_click(self, position: Any) -> None:
        space = self.workspace
        shown = self.dock.picker.shown
        if self.isVisible() and shown and shown.objects:
            pixel = shown.source.pixel_at(position, space.viewer.layers.units).round().astype(int)
            if clicked := region_at(shown.objects, pixel):
                steps = space.nearest_examples.steps(
                    shown.source.layer, (*clicked[0], clicked[1]), _EXAMPLES
                )
                self.jobs.start("nearest", steps, self._show)

    def _show(self, rows: pd.DataFrame) -> str:
        for label in (*self.pictures, *self.captions):
            label.clear()
        for number, example in enumerate(rows.to_dict("records")):
            if example["picture"] is not None:
                self.pictures[number].setPixmap(fitted(to_qimage(example["picture"]), _SIZE))
            self.captions[number].setText(example["class"] or "This cell")
        return ""


class ClassesPage(Panel):
    changed = Signal()

    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.first = Choice("A class to compare.")
        self.second = Choice("The class to compare it with.")
        self.means_button = Button(
            "Compare", "Plot the mean histograms of their examples.", self.count
        )
        self.evidence_button = Button(
            "Show evidence", "Colour the image by the class that its codes speak for.", self._weigh
        )
        self.legend = Legend()
        self._hint = note()
        classes = row(self.first, self.second)
        self.fill(classes, row(self.means_button, self.evidence_button), self.legend, self._hint)
        self._by_class: dict[str, np.ndarray] = {}
        for choice in (self.first, self.second):
            choice.currentIndexChanged.connect(self.changed)
        dock.signals.changed.connect(self._refresh)
        self._refresh()

    @property
    def is_counted(self) -> bool:
        return bool(self._by_class)

    def reset(self) -> None:
        self._by_class = {}
        self.legend.hide()

    def count(self) -> None:
        descriptor = self.dock.choice[2]

        def steps() -> Steps[str]:
            by_class = yield from self.workspace.class_counts.steps(descriptor=descriptor)
            yield from self.dock.picturing()
            self._by_class = by_class if descriptor == self.dock.choice[2] else {}
            self.changed.emit()
            return "Click the plot to light up those pixels."

        self.jobs.start("classes", steps(), str)

    def curves(self) -> list[Curve]:
        colours = self.project.task.classes.colours_by_name()
        names = dict.fromkeys([self.first.value, self.second.value])
        return [
            (n, colours[n], mean_shares(self._by_class[n])) for n in names if n in self._by_class
        ]

    def _refresh(self) -> None:
        options = [
            (object_class.name, object_class.name) for object_class in self.project.task.classes
        ]
        self.first.offer(options, self.first.value)
        others = (name for name, _ in options if name != self.first.value)
        is_open = self.second.value in {None, self.first.value}
        self.second.offer(options, next(others, None) if is_open else self.second.value)
        reason = (
            "" if len(options) > 1 else "Waiting for two classes. Give examples in the Classifier."
        )
        self._hint.setText(reason)
        for button in (self.means_button, self.evidence_button):
            button.set_disabled_reason(reason)

    def _weigh(self) -> None:
        image = self.dock.choice[0]
        first = self.first.value
        second = self.second.value

        def show(_: object) -> str:
            colours = self.project.task.classes.colours_by_name()
            shades = [colours.get(second, "grey"), "transparent", colours.get(first, "grey")]
            self.legend.show_range(shades, f"Like {second}", f"Like {first}")
            return "This is the evidence of texture alone, not of shape or brightness."

        if image is not None:
            steps = self.workspace.evidence_map.steps(image, first, second)
            self.jobs.start("evidence", steps, show)
