"""Histograms of regions and of classes, and what tells two of them apart."""

from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QTabWidget

from mldcbp.descriptors import MLDCBP, Descriptor
from mldcbp.features.codes import at_scale
from mldcbp.features.patterns import pattern_pictures
from mldcbp.layers import code_layers, warm_up
from mldcbp.layers.geometry import region_at
from mldcbp.project.describing import mean_shares
from mldcbp.project.jobs import Steps, Work
from mldcbp.widgets.common.controls import Button, Choice, note, row
from mldcbp.widgets.common.dock import Dock, Panel
from mldcbp.widgets.common.picker import NO_IMAGE, LayerPicker
from mldcbp.widgets.common.pictures import Gallery
from mldcbp.widgets.common.views import Legend
from mldcbp.widgets.histograms.regions_page import RegionsPage
from mldcbp.widgets.histograms.views import DIFFERING, Curve, HistogramViews


class HistogramsWidget(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.picker = LayerPicker(self, "Count in")
        self.views = HistogramViews(self)
        self.regions = RegionsPage(self)
        self.classes = ClassesPage(self)
        self.nearest = NearestPage(self)
        self.tabs = QTabWidget()
        self.tabs.addTab(self.regions, "Regions")
        self.tabs.addTab(self.classes, "Classes")
        self.tabs.addTab(self.nearest, "Nearest examples")
        self.tabs.setFixedHeight(160)
        self.fill(self.picker, self.tabs, self.views, self.jobs, stretch=self.views)
        self._pictured: object = None
        self._counted: object = None
        self.picker.picked.connect(self._reset)
        for choice in (self.views.kind, self.views.scale):
            choice.currentIndexChanged.connect(self._on_view)
        self.tabs.currentChanged.connect(self._on_tab_chosen)
        self.regions.changed.connect(self._draw)
        self.classes.changed.connect(self._draw)
        self.tab_changed.connect(self._on_front)
        self.views.chosen.connect(self._highlight)
        self.jobs.start("colours", warm_up.warm_up_labels(self.workspace.display))
        self.picker.follow_layers()
        self._reset()

    @property
    def exact_descriptor(self) -> Descriptor:
        return at_scale(MLDCBP(), self.views.scale.value)

    @property
    def choice(self) -> tuple[Any, Any, Descriptor]:
        """Return the image, the regions and the descriptor of the view."""
        scale = self.views.scale.value
        is_readable = self.views.shows_patterns
        descriptor = at_scale(MLDCBP(), scale, above_noise=is_readable)
        return self.picker.image, self.picker.target.layer, descriptor

    def picturing(self) -> Steps[None]:
        """Give the patterns their pictures from the plane shown, unless they have them."""
        if (shown := self.picker.shown) is None or not self.views.shows_patterns:
            return
        index = self.workspace.images.plane(shown)
        descriptor = self.choice[2]
        channel = self.workspace.channel_of(self.picker.image)
        wanted = channel, self.project.snapshot.pixels_of(shown.id).revision, index, descriptor
        if self._pictured != wanted:
            plane = channel.image().plane(index)
            self.views.chart.pictures = yield Work(
                "Picturing",
                lambda _: pattern_pictures(code_layers.working_image(plane), descriptor),
            )
            self._pictured = wanted

    def _reset(self) -> None:
        self._counted = self.choice
        self.regions.reset()
        self.classes.reset()
        self.jobs.say("" if self.picker.shown else NO_IMAGE)
        self._draw()
        if self.is_in_front and self.picker.shown and not self.picker.image.multiscale:
            self.regions.count()  # a slide takes minutes, and waits for the button

    def _on_front(self) -> None:
        shown = self.picker.shown
        lit = shown and self.workspace.display.layers.get((shown.source.layer, "highlight"))
        if lit and not self.is_in_front:
            lit.visible = False
        if self.is_in_front and not (self.regions.is_counted or self.jobs.has_job("count")):
            self._reset()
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


class NearestPage(Panel):
    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.view = Gallery(filled_by=1 + _EXAMPLES)
        self.fill(
            note("Click a cell to see the examples most like it."), self.view, stretch=self.view
        )
        dock.signals.clicked.connect(self._on_click)

    def showEvent(self, event: Any) -> None:
        if (layer := self.dock.picker.target.layer) is not None:
            layer.mode = "pan_zoom"  # napari's tools would take the click

    def _on_click(self, position: Any) -> None:
        space = self.workspace
        shown = self.dock.picker.shown
        regions = self.isVisible() and shown and shown.objects
        if regions and (clicked := region_at(regions, space.images.pixel_at(shown, position))):
            plane, label = clicked
            steps = space.nearest_examples.steps(shown.source.layer, (*plane, label), _EXAMPLES)
            self.jobs.start("nearest", steps, self._show)

    def _show(self, rows: pd.DataFrame) -> str:
        rows = rows.dropna(subset="picture")
        names = [name or "This cell" for name in rows["class"]]
        colours = self.project.task.classes.colours_by_name()
        self.view.show_rows(rows, list(rows["picture"]).__getitem__, colours, judged=names)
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
            image = self.dock.picker.image
            channel = image and self.workspace.channel_of(image).number
            by_class = yield from self.workspace.class_counts.steps(
                descriptor=descriptor, channel=channel
            )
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
