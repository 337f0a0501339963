"""What most jobs never need: the method, the features, a map's options and the cross-validation."""

from typing import Any

from napari.layers import Labels, Shapes
from qtpy.QtWidgets import (
    QDialog,
    QGridLayout,
    QProgressBar,
)
from superqt.utils import signals_blocked

from mldcbp.core.options import MapOptions
from mldcbp.features.families import family_names
from mldcbp.layers.geometry import is_our_strokes
from mldcbp.project.cells import Cells
from mldcbp.widgets.common.controls import Button, Choice, Tabs, check_box, note, row, stack
from mldcbp.widgets.common.dock import Dock, Panel
from mldcbp.widgets.common.scores import ScoreView
from mldcbp.widgets.common.settings import MethodForm, OptionsForm

_ABOUT = {
    "texture": "The pattern inside the cell.",
    "edge": "The pattern that straddles its outline.",
    "surroundings": "The pattern around it, and its neighbours.",
    "shape": "Its size and its outline.",
    "intensity": "How bright it is against its surroundings.",
}


class SettingsWindow(QDialog):
    def __init__(self, dock: Any) -> None:
        super().__init__(dock, windowTitle="Settings")
        self._dock = dock
        self.method = MethodForm(dock)
        self.families = FamilyBars(dock)
        self.map_options = MapPage(dock)
        self.score = ScoreView("Once there is a model, this shows which classes it confuses.")
        self.tabs = Tabs()
        self.tabs.addTab(self.method, "Method")
        self.tabs.addTab(self.families, "Features")
        self.tabs.addTab(self.map_options, "Map")
        self.tabs.addTab(self.score, "Cross-validation")
        self.setLayout(stack(self.tabs, stretch=self.tabs, margin=8))
        self.resize(440, 340)
        self.score.cell_clicked.connect(self._on_cell)
        self.tabs.currentChanged.connect(self._refresh)
        dock.signals.changed.connect(self._refresh)

    def showEvent(self, event: Any) -> None:
        self._refresh()

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        project = self._dock.project
        task = project.task
        self.tabs.offer(self.families, project.task_type is Cells)
        self.tabs.offer(self.map_options, bool(task.window))
        self.tabs.offer(self.score, not task.window)  # a score on strokes is too high
        self.families.refresh()
        self.map_options.refresh()
        if self.tabs.currentWidget() is self.score:
            self.score.show_score(task.known_score, task.model.gamma_ if task.model else None)
            if task.has_model and not (task.known_score or task.lesson.opened):
                self._dock.jobs.start("score", self._dock.workspace.score.steps())

    def _on_cell(self, actual: str, predicted: str | None) -> None:
        self._dock.show_results()
        self._dock.results.show_held_out(actual, predicted)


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
        remarks = [f"The network has {weights['network']:.0%}."] if "network" in weights else []
        remarks += [f"Not used with these examples: {', '.join(idle)}."] if idle else []
        self._about.setText(
            "Once there is a model, the bars show what the model relies on."
            if model is None
            else " ".join(remarks)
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


class MapPage(Panel):
    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self.sizes = OptionsForm(MapOptions, ["min_area", "window"])
        self.sizes.controls["window"].setSuffix(" pixels")
        self.within = Choice("Map only inside these regions, and give the areas in each.")
        self.confidence = check_box("Confidence", "Add a layer that shows how sure the map is.")
        self.objects_button = Button(
            "Make objects",
            "Turn the chosen class's patches into objects, to count or classify.",
            self._make_objects,
        )
        layout = self.sizes.layout()
        layout.insertRow(0, "Within", self.within)
        layout.addRow("", row(self.confidence, self.objects_button))
        self.setLayout(row(self.sizes))
        for box in self.sizes.controls.values():
            box.setSingleStep(10)
        self.sizes.changed.connect(self._on_size)
        self.within.currentIndexChanged.connect(self._on_within)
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
        self.objects_button.set_disabled_reason(
            "" if project.task.has_model else "Waiting for a map."
        )

    def _on_size(self, name: str, value: Any) -> None:
        self.workspace.configure(**{name: value})

    def _on_within(self) -> None:
        if shown := self.workspace.images.current:
            with self.jobs.reporting():
                self.workspace.confine(shown.source.layer, self.within.value)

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
