"""Histograms of regions and of classes, and what tells two of them apart."""

from typing import Any

from qtpy.QtWidgets import QTabWidget

from mldcbp.descriptors import Descriptor
from mldcbp.features.patterns import pattern_pictures
from mldcbp.features.scaled_codes import at_scale, is_cross_binary
from mldcbp.layers import code_layers, warm_up
from mldcbp.project.jobs import Steps, Task
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.common.picker import NO_IMAGE, LayerPicker
from mldcbp.widgets.common.settings import DescriptorPicker, fold
from mldcbp.widgets.histograms.classes_page import ClassesPage
from mldcbp.widgets.histograms.nearest_page import NearestPage
from mldcbp.widgets.histograms.regions_page import RegionsPage
from mldcbp.widgets.histograms.views import DIFFERING, HistogramViews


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
        """The image, the regions and the descriptor of the view."""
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
        if self._pictured != (wanted := (shown, shown.entry.source.revision, index, descriptor)):
            plane = shown.source.image().plane(index)
            self.views.chart.pictures = yield Task(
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
        """Whatever had been counted is counted again, if the new view needs other codes."""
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
