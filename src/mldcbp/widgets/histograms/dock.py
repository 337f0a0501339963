"""Histograms of regions and of classes, and the codes that tell two classes apart."""

from itertools import cycle
from typing import Any

import numpy as np
from napari.layers import Labels, Shapes
from qtpy.QtCore import QItemSelectionModel
from qtpy.QtWidgets import QTabWidget
from superqt.utils import signals_blocked

from mldcbp.evaluation.explaining import separating_bins
from mldcbp.layers import annotating, describing, preparing
from mldcbp.layers.classes import COLOURS
from mldcbp.layers.describing import Histograms, mean_shares
from mldcbp.layers.sheet import Sheet
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, Choice, check_box, column, note, row
from mldcbp.widgets.common.dock import Dock
from mldcbp.widgets.common.picker import NO_IMAGE, LayerPicker
from mldcbp.widgets.common.settings import DescriptorPicker, fold
from mldcbp.widgets.common.tables import FrameView
from mldcbp.widgets.histograms.patterns import PATTERNS, PatternStrip
from mldcbp.widgets.histograms.plot import HistogramPlot

_MOST_CURVES = 8


class HistogramsWidget(Dock):
    takes_clicks = True

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.picker = LayerPicker(self, "Count in")
        self.descriptor, self.plot = DescriptorPicker(), HistogramPlot(self)
        self.run_button = Button("Count codes", "Make a histogram for each region.", self._count)
        self.export_button = Button("Export CSV…", "Save every region's counts.", self._export)
        self.overlay = check_box(
            "Overlay", "Add each region that you click to the plot, instead of replacing it."
        )
        self.regions = FrameView(
            "Choose regions here or in the image. Ctrl or Shift chooses several."
        )
        self.means_button = Button(
            "Show class means",
            "Plot the mean histogram of each class's examples.",
            self._count_classes,
        )
        self.first, self.second = (
            Choice("A class to compare."),
            Choice("The class to compare it with."),
        )
        self.patterns = PatternStrip()
        self.tabs = QTabWidget()
        self.tabs.addTab(
            column(
                row(self.run_button, self.export_button, self.overlay),
                self.regions,
                stretch=self.regions,
            ),
            "Regions",
        )
        self.tabs.addTab(
            column(
                self.means_button,
                note("The codes that best separate:"),
                row(self.first, self.second),
                self.patterns,
            ),
            "Classes",
        )
        self.tabs.setFixedHeight(215)
        self.fill(
            self.picker,
            self.tabs,
            self.jobs,
            self.plot,
            fold("Advanced", self.descriptor),
            stretch=self.plot,
        )

        self._sheet: Sheet | None = None
        self._found: Histograms | None = None
        self._by_class: dict[str, np.ndarray] = {}
        self._followed: Any = None
        self.picker.picked.connect(self._reset)
        self.descriptor.changed.connect(self._reset)
        self.tabs.currentChanged.connect(self._draw)
        self.regions.selectionModel().selectionChanged.connect(self._draw)
        for source in (self.plot, self.patterns):
            source.chosen.connect(self._highlight)
        for choice in (self.first, self.second):
            choice.currentIndexChanged.connect(self._draw)
        self.signals.clicked.connect(self._on_click)
        self.signals.changed.connect(self._refresh)
        self.signals.plane_changed.connect(self._on_step)
        self.jobs.start("colours", preparing.prepare_colours(self.state))
        self.picker.follow_layers()
        self._reset()

    def _reset(self) -> None:
        self._follow(None)
        self._sheet, self._found, self._by_class = None, None, {}
        self.regions.show_frame(self.regions.frame.iloc[:0])
        self.jobs.say("Press Count codes." if self.picker.source else NO_IMAGE)
        self._refresh()
        self._draw()

    def _refresh(self) -> None:
        self.run_button.wait_for("" if self.picker.source else NO_IMAGE)
        self.export_button.wait_for(
            "" if self._found else "Waiting for histograms. Press Count codes."
        )
        self.means_button.wait_for(
            "" if len(self.state.classes) else "Waiting for examples. Give some in the Classifier."
        )
        if (
            self._sheet is not None
            and self._found is not None
            and self._found.stamp is not self._sheet.stamp
        ):
            self._count()

    def _count(self) -> None:
        if source := self.picker.source:
            with self.jobs.reporting():
                self._sheet = self.state.sheet(source.layer, self.picker.target.layer)
                self.jobs.start(
                    "count",
                    describing.histograms(self.state, self._sheet, self.descriptor.value),
                    self._show,
                )

    def _show(self, found: Histograms) -> str:
        if self._sheet is not found.sheet or found.descriptor != self.descriptor.value:
            return "Press Count codes."
        self._found = found
        shown = ["plane"] * any(found.planes) + ["label", "area", "annotated", "note"]
        self.regions.show_frame(found.regions[shown])
        self._follow(self._sheet.layer)
        self._select([0])
        self._on_selection()
        self._refresh()
        return "Click a region in the image, or a bin in the plot."

    def _export(self) -> None:
        if self._found and (
            path := controls.ask_to_save(self, "Save the histograms", "histograms", ".csv")
        ):
            self.jobs.start("export", self._found.save(path), lambda _: f"Saved {path.name}.")

    def _count_classes(self) -> None:
        self.jobs.start(
            "classes",
            describing.class_histograms(self.state, self.descriptor.value),
            self._show_classes,
        )

    def _show_classes(self, by_class: dict[str, np.ndarray]) -> str:
        self._by_class, options = by_class, [(name, name) for name in by_class]
        self.first.offer(options, self.first.value)
        self.second.offer(options, self.second.value or list(by_class)[-1])
        self._draw()
        return "Click a pattern or a bin to light up its pixels."

    def _draw(self) -> None:
        if self.tabs.currentIndex() == 0:
            rows, found = self.regions.selected_rows()[-_MOST_CURVES:], self._found
            curves = zip(rows, cycle(COLOURS), strict=False)
            self.plot.show_curves(
                [(found.name(n), colour, mean_shares(found.counts[[n]])) for n, colour in curves]
                if found
                else []
            )
            return
        classes = [kind for kind in self.state.classes if kind.name in self._by_class]
        self.plot.show_curves(
            [(kind.name, kind.colour, mean_shares(self._by_class[kind.name])) for kind in classes]
        )
        pair = [
            self._by_class[name]
            for name in dict.fromkeys([self.first.value, self.second.value])
            if name in self._by_class
        ]
        self.patterns.show_bins(
            self.descriptor.value,
            separating_bins(pair[0], pair[1], PATTERNS) if len(pair) == 2 else {},
        )

    def _highlight(self, column: int) -> None:
        if source := self.picker.source:
            self.plot.mark(column)
            descriptor = self.descriptor.value
            steps = describing.highlight(self.state, source, descriptor, column)
            self.jobs.start(
                "highlight", steps, lambda _: f"Lit up: {describing.name_bin(descriptor, column)}."
            )

    def _follow(self, layer: Any) -> None:
        for one, method in ((self._followed, "disconnect"), (layer, "connect")):
            if one is not None:
                event = (
                    one.events.highlight if isinstance(one, Shapes) else one.events.selected_label
                )
                getattr(event, method)(self._on_selection)
        self._followed = layer

    def _on_selection(self) -> None:
        layer = self._followed
        if layer is not None:
            self._select_labels(
                [layer.selected_label]
                if isinstance(layer, Labels)
                else [n + 1 for n in layer.selected_data]
            )

    def _on_click(self, position: Any) -> None:
        with self.jobs.reporting():
            if self._sheet in self.state.sheets and (
                found := annotating.region_under(self.state, self._sheet, position)
            ):
                self._select_labels([found[1][1]])

    def _on_step(self) -> None:
        if self._found is not None:
            self._select_labels(
                self._found.regions["label"].iloc[self.regions.selected_rows()].tolist()
            )

    def _select_labels(self, labels: list[int]) -> None:
        if self._found is not None and (
            rows := self._found.rows_of(labels, self.state.shown_plane(self._found.sheet))
        ):
            self._select(rows)

    def _select(self, rows: list[int]) -> None:
        selection, flags = self.regions.selectionModel(), QItemSelectionModel.SelectionFlag
        if set(rows) == set(self.regions.selected_rows()):
            return
        with signals_blocked(selection):
            if not self.overlay.isChecked():
                selection.clear()
            for number in rows[:_MOST_CURVES]:
                selection.select(self.regions.model().index(number, 0), flags.Select | flags.Rows)
        self.regions.scrollTo(self.regions.model().index(rows[0], 0))
        self.regions.viewport().update()
        self._draw()
