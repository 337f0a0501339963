"""The histogram of each region, which follows what is chosen, drawn or moved in the image."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels, Shapes
from qtpy.QtCore import QItemSelectionModel, Signal
from superqt.utils import qdebounced, qthrottled, signals_blocked

from mldcbp.core.columns import text_column
from mldcbp.core.image import is_lazy
from mldcbp.core.look import CLASS_COLOURS
from mldcbp.core.regions import plane_index
from mldcbp.features.codes import plane_statistics
from mldcbp.io.tables import write_table
from mldcbp.layers import code_layers
from mldcbp.layers.appearance import clear_white_fill
from mldcbp.layers.geometry import region_at, shape_outlines
from mldcbp.project import describing
from mldcbp.project.jobs import Steps, Work
from mldcbp.widgets.common.controls import Button, check_box, row
from mldcbp.widgets.common.dock import Panel
from mldcbp.widgets.common.views import FrameView
from mldcbp.widgets.histograms.views import Curve

_MOST_CURVES = 8
#: A shape is followed while it is dragged if its box has no more pixels than this.
_MOST_LIVE_PIXELS = 2**21


class RegionsPage(Panel):
    changed = Signal()

    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.run_button = Button("Count codes", "Make a histogram for each region.", self.count)
        self.export_button = Button("Export CSV…", "Save every region's counts.", self._export)
        self.overlay = check_box("Compare", "Add each region that you click to the plot.")
        self.view = FrameView("Choose regions here or in the image. Ctrl or Shift chooses several.")
        buttons = row(self.run_button, self.export_button, self.overlay)
        self.fill(buttons, self.view, stretch=self.view)
        self.is_counted = False
        self._counts = np.empty((0, 0))
        self._labels: list[int] = []
        self._planes: list[Any] = []
        self._corners = np.empty((0, 2))
        #: The counts and a corner of the shapes that have changed since all were counted.
        self._live: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._survey: Any = None
        self._followed: Any = None
        # napari announces a change before it has made it.
        self._count_soon = qdebounced(self.count, 100, parent=self)
        self._follow_soon = qthrottled(self.follow_drag, 25, leading=False, parent=self)
        self.view.selectionModel().selectionChanged.connect(self.changed)
        dock.signals.clicked.connect(self._on_click)
        dock.signals.plane_changed.connect(self._on_step)
        dock.closing.connect(self._stop_following)

    def reset(self) -> None:
        self._follow(None)
        self.is_counted = False
        self._live = {}
        self.view.show_frame(self.view.frame.iloc[:0])
        self.run_button.setVisible(
            bool(self.dock.picker.shown and self.dock.picker.image.multiscale)
        )
        self.export_button.set_disabled_reason("Waiting for histograms.")

    def count(self) -> None:
        if shown := self.dock.picker.shown:
            choice = self.dock.choice
            self.jobs.start(
                "count",
                self._counting(shown, *choice),
                lambda counted: self._show(choice, *counted),
            )

    def curves(self) -> list[Curve]:
        """List the chosen regions' curves, and number those on the image in the same colours."""
        shown = self.dock.picker.shown
        rows = self.view.selected_rows()[-_MOST_CURVES:]
        plotted = {
            self._labels[n]: (self._counts[n], self._corners[n], self._planes[n]) for n in rows
        }
        if shown and self._live:
            plane = self.workspace.images.plane(shown)
            plotted = plotted if self.overlay.isChecked() else {}
            plotted |= {label: (*live, plane) for label, live in self._live.items()}
        if shown and not self._live:  # moving a number takes longer than counting
            self._number(shown, plotted)
        return [
            (
                self._name(label, plane, counts.sum()),
                _colour(label),
                describing.mean_shares(counts[None]),
            )
            for label, (counts, _, plane) in plotted.items()
        ]

    def follow_drag(self) -> None:
        """Count the shapes in hand now. All are counted again when the drag ends."""
        shown = self.dock.picker.shown
        layer = self._followed
        if shown is None or not isinstance(layer, Shapes) or layer.mode == "pan_zoom":
            return
        plane = self._plane(shown)
        if is_lazy(plane.data) or plane.downsample != 1:
            return
        outlines = shape_outlines(layer, shown.source)
        self._live = {}
        for number in sorted(layer.selected_data)[:_MOST_CURVES]:
            outline = outlines[number]
            if len(outline.rings) and np.ptp(outline.rings[0], axis=0).prod() <= _MOST_LIVE_PIXELS:
                counts = describing.outline_counts(
                    plane, outline, self.dock.choice[2], self._survey
                )
                self._live[number + 1] = counts, outline.rings[0].min(axis=0)
        if self._live:
            self.changed.emit()

    def _plane(self, shown: Any) -> Any:
        channel = self.workspace.channel_of(self.dock.picker.image)
        return channel.image().plane(self.workspace.images.plane(shown))

    def _counting(self, shown: Any, image: Any, regions: Any, descriptor: Any) -> Steps[Any]:
        table = pd.DataFrame(columns=["label", "plane"])
        if not (isinstance(regions, Shapes) and not regions.nshapes):
            table = yield from self.workspace.histograms.steps(
                image, regions, descriptor=descriptor
            )
        plane = self._plane(shown)
        survey = None
        if isinstance(regions, Shapes) and not is_lazy(plane.data):
            survey = yield Work("Counting", lambda _: plane_statistics(descriptor, plane.data))
        yield from self.dock.picturing()
        return table, survey

    def _show(self, choice: tuple[Any, ...], table: pd.DataFrame, survey: Any) -> str:
        if choice != self.dock.choice or (shown := self.dock.picker.shown) is None:
            return ""
        chosen = [self._labels[n] for n in self.view.selected_rows()]
        self.is_counted = True
        self._live = {}
        self._survey = survey
        self._counts = table.filter(like="bin_").to_numpy()
        places = table.reindex(columns=["centroid_row", "centroid_column", "area"]).to_numpy(float)
        self._corners = places[:, :2] + [0.55, -0.55] * places[:, 2:] ** 0.5
        self._labels = table["label"].tolist() if "label" in table else [1] * len(table)
        self._planes = [plane_index(name, shown.source.shape) for name in table.get("plane", [0])]
        self.view.show_frame(_listed(table, with_planes=any(self._planes)))
        self.export_button.set_disabled_reason("")
        is_new = choice[1] is not self._followed
        self._follow(choice[1])
        self._select_labels(chosen or self._labels[-1:])
        if is_new or isinstance(choice[1], Shapes):
            self._on_selection()
        self.changed.emit()
        return (
            "Choose a region to plot it. Click the plot to light up those pixels."
            if len(table)
            else "Draw a shape."
        )

    def _name(self, label: int, plane: tuple[int, ...], codes: int) -> str:
        what = "image" if self._followed is None else f"region {label}"
        return what + "".join(f", plane {n}" for n in plane) + f" ({codes:,} codes)"

    def _number(self, shown: Any, plotted: dict[int, Any]) -> None:
        """Number every shape, or of a segmentation only the plotted objects."""
        places = {}
        if isinstance(self._followed, Shapes) and len(self._labels) <= 100:
            rows = zip(self._labels, self._planes, self._corners, strict=True)
            places = {label: (*plane, *corner) for label, plane, corner in rows}
        places |= {label: (*plane, *corner) for label, (_, corner, plane) in plotted.items()}
        places = places if self.is_seen else {}
        labels = [label for label, place in places.items() if np.isfinite(place).all()]
        points = np.array([places[label] for label in labels])
        colours = list(map(_colour, labels))
        code_layers.number_regions(self.workspace.display, shown.source, points, labels, colours)

    def _export(self) -> None:
        def write(path: Path, *, overwrite: bool) -> Steps[None]:
            image, regions, _ = self.dock.choice
            descriptor = self.dock.exact_descriptor
            table = yield from self.workspace.histograms.steps(
                image, regions, descriptor=descriptor
            )
            yield Work("Writing", lambda _: write_table(table, path, overwrite=overwrite))

        self.jobs.save_as("histograms", ".csv", write)

    def _stop_following(self) -> None:
        self._follow(None)

    def _follow(self, layer: Any) -> None:
        for one, method in ((self._followed, "disconnect"), (layer, "connect")):
            handlers: dict[str, Any] = {} if one is None else {"data": self._on_edit}
            if isinstance(one, Shapes):
                handlers |= {"highlight": self._on_selection, "set_data": self._on_drag}
            elif isinstance(one, Labels):
                handlers |= {"selected_label": self._on_selection, "paint": self._on_edit}
            for name, handler in handlers.items():
                getattr(getattr(one.events, name), method)(handler)
        clear_white_fill(layer, self.dock.picker.image)
        self._followed = layer

    def _on_selection(self) -> None:
        if isinstance(layer := self._followed, Labels):
            self._select_labels([layer.selected_label])
        elif layer is not None:
            self._select_labels([n + 1 for n in layer.selected_data])

    def _on_edit(self, event: Any) -> None:
        if not str(getattr(event, "action", "")).endswith("ing"):  # else the drag has only begun
            self._count_soon()

    def _on_drag(self) -> None:
        self._follow_soon()

    def _on_click(self, position: Any) -> None:
        if self.is_counted and (shown := self.dock.picker.shown):
            with self.jobs.reporting():
                regions = self.workspace.regions_of(shown.source.layer, self._followed)
                if clicked := region_at(regions, self.workspace.images.pixel_at(shown, position)):
                    self._select_labels([clicked[1]])

    def _on_step(self) -> None:
        self._select_labels([self._labels[row] for row in self.view.selected_rows()])

    def _select_labels(self, labels: list[int]) -> None:
        """Select labels on the plane shown, or else wherever the object's row puts it."""
        if not self.is_counted or (shown := self.dock.picker.shown) is None:
            return
        plane = self.workspace.images.plane(shown)
        rows = np.flatnonzero(np.isin(self._labels, labels)).tolist()
        rows = [row for row in rows if self._planes[row] == plane] or rows[:1]
        if not rows or set(rows) == set(self.view.selected_rows()):
            return
        selection = self.view.selectionModel()
        flags = QItemSelectionModel.SelectionFlag
        with signals_blocked(selection):
            if not self.overlay.isChecked():
                selection.clear()
            for number in rows[:_MOST_CURVES]:
                selection.select(self.view.model().index(number, 0), flags.Select | flags.Rows)
        self._live = {}
        self.view.scrollTo(self.view.model().index(rows[0], 0))
        self.view.viewport().update()
        self.changed.emit()


def _listed(table: pd.DataFrame, *, with_planes: bool) -> pd.DataFrame:
    """Keep the columns that tell the regions apart, without any that are empty."""
    names = ["label", "area"] if "label" in table else ["file"]
    remarks = [name for name in ("annotated", "note") if any(text_column(table, name))]
    return table.filter((["plane"] if with_planes else []) + names + remarks)


def _colour(label: int) -> str:
    """Take the colours from the end, which the classes get last."""
    return CLASS_COLOURS[-label % len(CLASS_COLOURS)]
