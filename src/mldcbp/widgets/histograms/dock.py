"""Histograms of regions and of classes, and the codes that tell two classes apart."""

from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels, Shapes
from qtpy.QtCore import QItemSelectionModel, QTimer
from qtpy.QtWidgets import QTabWidget
from superqt.utils import signals_blocked

from mldcbp.core.colours import COLOURS
from mldcbp.core.regions import plane_index
from mldcbp.evaluation.explaining import separating_bins
from mldcbp.io.tables import write_table
from mldcbp.layers import clicks, code_layers, warm_up
from mldcbp.project.histograms import mean_shares
from mldcbp.project.jobs import Steps, single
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

        self._found: pd.DataFrame | None = None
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
        self._recount = QTimer(self)  # napari announces a change before it has made it
        self._recount.setSingleShot(True)
        self._recount.timeout.connect(self._count)
        self.signals.changed.connect(self._refresh)
        self.signals.plane_changed.connect(self._on_step)
        self.jobs.start("colours", warm_up.warm_up_labels(self.workspace.display))
        self.picker.follow_layers()
        self._reset()

    def _reset(self) -> None:
        self._follow(None)
        self._found, self._by_class = None, {}
        self.regions.show_frame(self.regions.frame.iloc[:0])
        self.jobs.say("Press Count codes." if self.picker.shown else NO_IMAGE)
        self._refresh()
        self._draw()

    def _refresh(self) -> None:
        self.run_button.set_disabled_reason("" if self.picker.shown else NO_IMAGE)
        self.export_button.set_disabled_reason(
            "" if self._found is not None else "Waiting for histograms. Press Count codes."
        )
        self.means_button.set_disabled_reason(
            ""
            if len(self.project.classes)
            else "Waiting for examples. Give some in the Classifier."
        )

    def _choice(self) -> tuple[Any, ...]:
        return self.picker.images.value, self.picker.target.layer, self.descriptor.value

    def _count(self) -> None:
        if self.picker.shown:
            image, regions, descriptor = choice = self._choice()
            steps = self.workspace.histograms.steps(image, regions, descriptor=descriptor)
            self.jobs.start("count", steps, partial(self._show, choice))

    def _show(self, choice: tuple[Any, ...], table: pd.DataFrame) -> str:
        if choice != self._choice() or (shown := self.picker.shown) is None:
            return "Press Count codes."
        self._found, self._counts = table, table.filter(like="bin_").to_numpy()
        self._labels = table["label"].tolist() if "label" in table else [1] * len(table)
        self._planes = [plane_index(name, shown.source.shape) for name in table.get("plane", [0])]
        columns = ["plane"] * any(self._planes) + ["label", "area", "annotated", "note"]
        self.regions.show_frame(table.filter(columns))
        self._follow(choice[1])
        self._select([0])
        self._on_selection()
        self._refresh()
        return "Click a region in the image, or a bin in the plot."

    def _name(self, row: int) -> str:
        what = "image" if self._followed is None else f"region {self._labels[row]}"
        return what + "".join(f", plane {n}" for n in self._planes[row])

    def _export(self) -> None:
        table = self._found

        def write(path: Path) -> Steps[object]:
            return single("Writing", lambda _: write_table(table, path, overwrite=True))

        self.jobs.save_as("histograms", ".csv", write)

    def _count_classes(self) -> None:
        self.jobs.start(
            "classes",
            self.workspace.class_counts.steps(descriptor=self.descriptor.value),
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
            rows = self.regions.selected_rows()[-_MOST_CURVES:]
            curves = zip(rows, cycle(COLOURS), strict=False)
            self.plot.show_curves(
                [(self._name(n), colour, mean_shares(self._counts[[n]])) for n, colour in curves]
            )
            return
        classes = [kind for kind in self.project.classes if kind.name in self._by_class]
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
        if shown := self.picker.shown:
            self.plot.mark(column)
            descriptor = self.descriptor.value
            steps = self.workspace.highlight.steps(
                shown.source.layer, column, descriptor=descriptor
            )
            self.jobs.start(
                "highlight", steps, lambda _: f"Lit up: {code_layers.name_bin(descriptor, column)}."
            )

    def _follow(self, layer: Any) -> None:
        for one, method in ((self._followed, "disconnect"), (layer, "connect")):
            if one is not None:
                event = (
                    one.events.highlight if isinstance(one, Shapes) else one.events.selected_label
                )
                getattr(event, method)(self._on_selection)
                for name in ("data", "paint")[: 1 + isinstance(one, Labels)]:
                    getattr(getattr(one.events, name), method)(self._on_edit)
        self._followed = layer

    def _on_selection(self) -> None:
        layer = self._followed
        if layer is not None:
            self._select_labels(
                [layer.selected_label]
                if isinstance(layer, Labels)
                else [n + 1 for n in layer.selected_data]
            )

    def _on_edit(self) -> None:
        self._recount.start(100)

    def _on_click(self, position: Any) -> None:
        if self._found is not None and (shown := self.picker.shown):
            with self.jobs.reporting():
                regions = self.workspace.regions_of(shown.source.layer, self._followed)
                if found := clicks.region_at(
                    regions,
                    shown.source.pixel_at(position, self.workspace.viewer.layers.units)
                    .round()
                    .astype(int),
                ):
                    self._select_labels([found[1]])

    def _on_step(self) -> None:
        self._select_labels([self._labels[row] for row in self.regions.selected_rows()])

    def _select_labels(self, labels: list[int]) -> None:
        """On the plane shown, or else wherever the object's row puts it."""
        if self._found is not None and (shown := self.picker.shown):
            plane = self.workspace.images.plane(shown)
            rows = np.flatnonzero(np.isin(self._labels, labels)).tolist()
            if rows := [row for row in rows if self._planes[row] == plane] or rows[:1]:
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
