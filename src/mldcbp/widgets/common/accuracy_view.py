"""How often the model is right on the folder, and what to do next about it."""

from qtpy.QtWidgets import QVBoxLayout, QWidget

from mldcbp.project import accuracy
from mldcbp.project.project import Project
from mldcbp.widgets.common.controls import note


class AccuracyView(QWidget):
    def __init__(self, project: Project) -> None:
        super().__init__()
        self._project = project
        self.headline = note()
        self.headline.setStyleSheet("font-weight: bold")
        self.headline.setToolTip(
            "Some of the cells in Teach are drawn at random, and predicted before you answer.\n"
            "This is how often those predictions were right, with its 95% interval."
        )
        self.advice = note()
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(2)
        layout.addWidget(self.headline)
        layout.addWidget(self.advice)

    def refresh(self) -> None:
        self.headline.setText(accuracy.headline(self._project))
        self.advice.setText(accuracy.advice(self._project))
        self.advice.setVisible(bool(self.advice.text()))
