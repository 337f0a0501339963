"""How often the model is right on the folder, and what to do next about it."""

from qtpy.QtWidgets import QVBoxLayout, QWidget

from mldcbp.evaluation.profiles import describe_levels
from mldcbp.project import accuracy
from mldcbp.project.project import Project
from mldcbp.widgets.common.controls import note


class AccuracyView(QWidget):
    def __init__(self, project: Project, *, with_levels: bool = False) -> None:
        super().__init__()
        self._with_levels = with_levels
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
        layout.addStretch(1)

    def refresh(self) -> None:
        self.headline.setText(accuracy.headline(self._project))
        model = self._project.model if self._with_levels else None
        sentences = accuracy.advice(self._project), describe_levels(model) if model else ""
        self.advice.setText(" ".join(filter(None, sentences)))
        self.advice.setVisible(bool(self.advice.text()))
