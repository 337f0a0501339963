"""Two classes side by side: their histograms, and where an image speaks for each."""

from typing import Any

import numpy as np
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QVBoxLayout, QWidget

from mldcbp.project.histograms import mean_shares
from mldcbp.project.jobs import Steps
from mldcbp.widgets.common.controls import Button, Choice, note, row
from mldcbp.widgets.common.legend import Legend
from mldcbp.widgets.histograms.patterns import Curve


class ClassesPage(QWidget):
    changed = Signal()

    def __init__(self, dock: Any) -> None:
        super().__init__()
        self._dock = dock
        self._project = dock.project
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
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 4, 4, 4)
        layout.addLayout(row(self.first, self.second))
        layout.addLayout(row(self.means_button, self.evidence_button))
        layout.addWidget(self.legend)
        layout.addWidget(self._hint)
        layout.addStretch()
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
        descriptor = self._dock.choice[2]

        def steps() -> Steps[str]:
            found = yield from self._dock.workspace.class_counts.steps(descriptor=descriptor)
            yield from self._dock.picturing()
            self._by_class = found if descriptor == self._dock.choice[2] else {}
            self.changed.emit()
            return "Click the plot to light up those pixels."

        self._dock.jobs.start("classes", steps(), str)

    def curves(self) -> list[Curve]:
        colours = self._project.classes.colours_by_name()
        names = dict.fromkeys([self.first.value, self.second.value])
        return [
            (n, colours[n], mean_shares(self._by_class[n])) for n in names if n in self._by_class
        ]

    def _refresh(self) -> None:
        options = [(object_class.name, object_class.name) for object_class in self._project.classes]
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
        image = self._dock.choice[0]
        first = self.first.value
        second = self.second.value

        def show(_: object) -> str:
            colours = self._project.classes.colours_by_name()
            shades = [colours.get(second, "grey"), "transparent", colours.get(first, "grey")]
            self.legend.show_range(shades, f"Like {second}", f"Like {first}")
            return "This is the evidence of texture alone, not of shape or brightness."

        if image is not None:
            steps = self._dock.workspace.evidence_map.steps(image, first, second)
            self._dock.jobs.start("evidence", steps, show)
