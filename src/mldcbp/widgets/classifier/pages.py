"""The Classifier's tabs: the families of features, the channels, the scatter and the map."""

from typing import Any

import pyqtgraph
from napari.layers import Labels, Shapes
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import (
    QGridLayout,
    QHeaderView,
    QProgressBar,
    QSizePolicy,
    QTableWidget,
    QTableWidgetItem,
)
from superqt.utils import signals_blocked

from mldcbp.classifier.examples import Examples
from mldcbp.core.options import MapOptions
from mldcbp.features.families import family_names
from mldcbp.layers.geometry import is_our_strokes
from mldcbp.results.explaining import class_profiles, heat_colour
from mldcbp.widgets.common.controls import Button, Choice, check_box, note, row, stack
from mldcbp.widgets.common.dock import Dock, Panel
from mldcbp.widgets.common.settings import OptionsForm
from mldcbp.widgets.common.views import Plot

_ABOUT = {
    "texture": "The pattern inside the cell.",
    "edge": "The pattern that straddles its outline.",
    "surroundings": "The pattern around it, and its neighbours.",
    "shape": "Its size and its outline.",
    "intensity": "How bright it is against its surroundings.",
}


class FamilyBars(Panel):
    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self.switches = {
            name: check_box(name.capitalize(), _ABOUT.get(name, name)) for name in family_names()
        }
        self.bars = {name: QProgressBar() for name in self.switches}
        layout = QGridLayout(self)
        self._about = note()
        layout.setContentsMargins(4, 4, 4, 4)
        layout.setVerticalSpacing(1)
        for number, (name, switch) in enumerate(self.switches.items()):
            self.bars[name].setFixedHeight(14)
            self.bars[name].setToolTip(
                "This family's share of the model, learnt from your examples."
            )
            layout.addWidget(switch, number, 0)
            layout.addWidget(self.bars[name], number, 1)
            switch.toggled.connect(self._on_switch)
        layout.addWidget(self._about, len(self.switches), 0, 1, 2)
        layout.setRowStretch(len(self.switches) + 1, 1)

    def refresh(self) -> None:
        settings = self.project.document.options
        model = self.project.task.model
        weights = model.feature_weights_ if model else {}
        for name, switch in self.switches.items():
            with signals_blocked(switch):
                switch.setChecked(
                    name in (settings.features or self.switches)
                    if settings.preset == "default"
                    else name == "texture"
                )
            switch.setEnabled(settings.preset == "default")
            self.bars[name].setValue(round(100 * weights.get(name, 0)))
        idle = [
            name
            for name, switch in self.switches.items()
            if switch.isChecked() and name not in weights
        ]
        self._about.setText(
            "After training, the bars show what the model relies on."
            if model is None
            else (f"Not used with these examples: {', '.join(idle)}." if idle else "")
        )
        self._about.setVisible(bool(self._about.text()))

    def _on_switch(self) -> None:
        chosen = tuple(name for name, switch in self.switches.items() if switch.isChecked())
        if chosen:
            with self.jobs.reporting():
                self.workspace.configure(
                    features=None if len(chosen) == len(self.switches) else chosen
                )
        else:
            self.jobs.say("The model needs at least one family of features.", failed=True)
            self.refresh()


class HeatMap(QTableWidget):
    def __init__(self) -> None:
        super().__init__()
        self.title = note("The mean of each channel in your examples:")
        self.setToolTip(
            "Red is above the other classes, and blue below. Those that differ most come first."
        )
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.setSelectionMode(QTableWidget.SelectionMode.NoSelection)
        self.setStyleSheet(
            "QHeaderView::section { padding: 0 2px; } QTableView::item { padding: 0; }"
        )
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)
        self.setMinimumHeight(40)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.horizontalHeader().setTextElideMode(Qt.TextElideMode.ElideRight)
        self.verticalHeader().setMinimumSectionSize(16)
        self.verticalHeader().setDefaultSectionSize(18)
        self._examples: Examples | None = None

    def show_examples(self, examples: Examples | None) -> None:
        """Show the examples' means, or hide unless they have several channels."""
        has_channels = examples is not None and len(examples.spec.channel_labels) > 1
        self.title.setVisible(has_channels)
        self.setVisible(has_channels)
        if examples is None or examples is self._examples or not has_channels:
            return
        self._examples = examples
        means, scores = class_profiles(examples)
        self.setRowCount(len(means))
        self.setColumnCount(means.shape[1])
        self.setVerticalHeaderLabels(list(means.index))
        self.setHorizontalHeaderLabels(list(map(str, means.columns)))
        for line, (values, shades) in enumerate(zip(means.values, scores.values, strict=True)):
            for place, (mean, score) in enumerate(zip(values, shades, strict=True)):
                item = QTableWidgetItem(f"{mean:.0f}" if abs(mean) >= 10 else f"{mean:.2g}")
                *colour, opacity = heat_colour(score)
                item.setBackground(QColor(*colour, int(255 * opacity)))
                item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
                self.setItem(line, place, item)


class ScatterView(Panel):
    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self.kind = Choice(
            "LDA is fitted to these very examples, so it separates them better than new ones.",
            [
                ("PCA: where the examples differ most", "pca"),
                ("LDA: where the classes differ most", "lda"),
            ],
        )
        self.plot = Plot(
            dock, "After training, each point is an example. Click one to see its region."
        )
        self.points = pyqtgraph.ScatterPlotItem(size=9, pen=None)
        self.plot.addItem(self.points)
        for side in ("left", "bottom"):
            self.plot.getAxis(side).setStyle(showValues=False)
        self.setLayout(stack(self.kind, self.plot, stretch=self.plot))
        self._drawn: tuple[Any, str] = None, ""
        self.kind.currentIndexChanged.connect(self.refresh)
        self.points.sigClicked.connect(self._on_click)

    def showEvent(self, event: Any) -> None:
        self.refresh()

    def refresh(self) -> None:
        wanted = self.project.task.examples, self.kind.value
        if self.isVisible() and wanted != self._drawn:
            self._drawn = wanted
            self.points.clear()
            if self.project.task.examples is not None:
                self.jobs.start(
                    "scatter", self.workspace.scatter.steps(self.kind.value), self._draw
                )

    def _draw(self, table: Any) -> None:
        colours = self.project.task.classes.colours_by_name()
        brushes = [colours.get(name, "grey") for name in table["class"]]
        self.points.setData(table["x"].to_numpy(), table["y"].to_numpy(), brush=brushes)

    def _on_click(self, _: Any, points: Any) -> None:
        self.jobs.start("go", self.workspace.go_to_example.steps(points[0].index()))


class MapPage(Panel):
    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self.sizes = OptionsForm(MapOptions, ["min_area", "window"])
        self.sizes.controls["window"].setSuffix(" pixels")
        self.within = Choice("Map only inside these regions, and give the areas in each.")
        self.background = Choice("This class, such as bare glass, is left out of the shares.")
        self.confidence = check_box("Confidence", "Add a layer that shows how sure the map is.")
        self.objects_button = Button(
            "Make objects",
            "Turn the chosen class's patches into objects, to count or classify.",
            self._make_objects,
        )
        layout = self.sizes.layout()
        layout.insertRow(0, "Background", self.background)
        layout.insertRow(1, "Within", self.within)
        layout.addRow("", row(self.confidence, self.objects_button))
        self.setLayout(row(self.sizes))
        for box in self.sizes.controls.values():
            box.setSingleStep(10)
        self.sizes.changed.connect(self._on_size)
        self.within.currentIndexChanged.connect(self._on_within)
        self.background.currentIndexChanged.connect(self._on_background)
        dock.signals.layers_changed.connect(self.refresh)
        self.confidence.toggled.connect(self._on_confidence)

    def refresh(self) -> None:
        project = self.project
        images = self.workspace.images
        shown = images.current
        layers = images.user_layers(Shapes, Labels)
        self.sizes.show_options(project.document.map_options)
        image = shown and shown.picture
        self.sizes.controls["min_area"].setSuffix(
            " µm²" if image and image.pixel_area > 0 else " pixels"
        )
        options = [(layer.name, layer) for layer in layers if not is_our_strokes(layer)]
        self.within.offer([("The whole image", None), *options], shown and shown.within)
        names = [(object_class.name, object_class.name) for object_class in project.tissue.classes]
        self.background.offer(
            [("None", None), *names],
            next((k.name for k in project.tissue.classes if k.background), None),
        )
        self.objects_button.set_disabled_reason(
            "" if project.task.has_model else "Waiting for a map."
        )

    def _on_size(self, name: str, value: Any) -> None:
        self.workspace.configure(**{name: value})

    def _on_within(self) -> None:
        if shown := self.workspace.images.current:
            with self.jobs.reporting():
                self.workspace.confine(shown.source.layer, self.within.value)

    def _on_background(self) -> None:
        chosen = self.background.value
        with self.project.step():
            for object_class in self.project.task.classes:
                self.workspace.change_class(
                    object_class.name, background=object_class.name == chosen
                )

    def _on_confidence(self, wanted: bool) -> None:
        self.workspace.tissue_view.with_confidence = wanted
        self.jobs.start("view", self.workspace.follow_view.steps())

    def _make_objects(self) -> None:
        if (shown := self.workspace.images.current) and (object_class := self.project.chosen_class):
            steps = self.workspace.objects_from_map.steps(shown.source.layer, object_class.name)
            self.jobs.start(
                "objects",
                steps,
                lambda layer: (
                    f"{object_class.name} has {int(layer.data.max()):,} patches." if layer else ""
                ),
            )
