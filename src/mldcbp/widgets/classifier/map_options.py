"""The settings of a map."""

from napari.layers import Labels, Shapes
from qtpy.QtWidgets import QSpinBox, QWidget
from superqt.utils import signals_blocked

from mldcbp.features.windows import WINDOW_RANGE
from mldcbp.layers.strokes import is_our_strokes
from mldcbp.widgets.common.controls import Button, Choice, check_box, form, row, spin_box
from mldcbp.widgets.common.dock import Dock


class MapOptions(QWidget):
    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self._dock = dock
        self._workspace = dock.workspace
        self._project = dock.project
        self.window_size: QSpinBox = spin_box(
            "How much of its surroundings decides a pixel's texture.\nLarger is steadier.",
            *WINDOW_RANGE,
            " pixels",
        )
        self.min_area = spin_box("Smaller patches take the class around them.", 0, 10**9, "")
        self.min_area.setSpecialValueText("Keep all")
        self.within = Choice("Map only inside these regions, and give the areas in each.")
        self.background = Choice("This class, such as bare glass, is left out of the shares.")
        self.confidence = check_box("Confidence", "Add a layer that shows how sure the map is.")
        self.objects_button = Button(
            "Make objects",
            "Turn the chosen class's patches into objects, to count or classify.",
            self._make_objects,
        )
        self.setLayout(
            form(
                {
                    "Background": self.background,
                    "Within": self.within,
                    "Smallest patch": self.min_area,
                    "Window": self.window_size,
                    "": row(self.confidence, self.objects_button),
                }
            )
        )
        for box in (self.window_size, self.min_area):
            box.setSingleStep(10)
            box.valueChanged.connect(self._on_number)
        self.within.currentIndexChanged.connect(self._on_within)
        self.background.currentIndexChanged.connect(self._on_background)
        dock.signals.layers_changed.connect(self.refresh)
        self.confidence.toggled.connect(self._on_confidence)

    def refresh(self) -> None:
        project = self._project
        images = self._workspace.images
        shown = images.current
        layers = images.user_layers(Shapes, Labels)
        for box, value in (self.window_size, project.window), (self.min_area, project.min_area):
            with signals_blocked(box):
                box.setValue(round(value))
        image = shown and shown.entry.image
        self.min_area.setSuffix(" µm²" if image and image.pixel_area > 0 else " pixels")
        options = [(layer.name, layer) for layer in layers if not is_our_strokes(layer)]
        self.within.offer([("The whole image", None), *options], shown and shown.within)
        names = [(object_class.name, object_class.name) for object_class in project.tissue.classes]
        self.background.offer(
            [("None", None), *names],
            next((k.name for k in project.tissue.classes if k.background), None),
        )
        self.objects_button.set_disabled_reason("" if project.model else "Waiting for a map.")

    def _on_number(self) -> None:
        self._workspace.configure(window=self.window_size.value(), min_area=self.min_area.value())

    def _on_within(self) -> None:
        if shown := self._workspace.images.current:
            with self._dock.jobs.reporting():
                self._workspace.confine(shown.source.layer, self.within.value)

    def _on_background(self) -> None:
        chosen = self.background.value
        with self._project.step():
            for object_class in self._project.classes:
                self._workspace.change_class(
                    object_class.name, background=object_class.name == chosen
                )

    def _on_confidence(self, wanted: bool) -> None:
        self._project.with_confidence = wanted
        self._dock.jobs.start("view", self._workspace.follow_view.steps())

    def _make_objects(self) -> None:
        if (shown := self._workspace.images.current) and (
            object_class := self._project.classes.current
        ):
            steps = self._workspace.objects_from_map.steps(shown.source.layer, object_class.name)
            self._dock.jobs.start(
                "objects",
                steps,
                lambda layer: (
                    f"{object_class.name} has {int(layer.data.max()):,} patches." if layer else ""
                ),
            )
