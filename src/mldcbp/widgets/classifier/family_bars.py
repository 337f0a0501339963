"""What the model relies on: a bar for each family of features, with its switch."""

from qtpy.QtWidgets import QGridLayout, QProgressBar, QWidget
from superqt.utils import signals_blocked

from mldcbp.features.families import family_names
from mldcbp.widgets.common.controls import check_box, note
from mldcbp.widgets.common.dock import Dock

_ABOUT = {
    "texture": "The pattern inside the cell.",
    "edge": "The pattern that straddles its outline.",
    "surroundings": "The pattern around it, and its neighbours.",
    "shape": "Its size and its outline.",
    "intensity": "How bright it is against its surroundings.",
}


class FamilyBars(QWidget):
    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self._workspace = dock.workspace
        self._jobs = dock.jobs
        self._project = dock.project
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
        settings = self._project.settings
        model = self._project.model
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
            self._workspace.configure(
                features=None if len(chosen) == len(self.switches) else chosen
            )
        else:
            self._jobs.say("The model needs at least one family of features.", failed=True)
            self.refresh()
