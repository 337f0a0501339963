"""How much of its surroundings the picture of a cell shows."""

from dataclasses import replace

from mldcbp.widgets.common.controls import Choice
from mldcbp.widgets.common.dock import Dock

_WIDTHS = ("Zoom 140%", 0.7), ("Zoom 100%", 1.0), ("Zoom 50%", 2.0), ("Zoom 25%", 4.0)


class WidthChoice(Choice):
    """It holds for all pictures, those of the report too."""

    def __init__(self, dock: Dock) -> None:
        super().__init__(
            "How much each picture shows. Its channels, colours and contrast are the canvas's.",
            _WIDTHS,
        )
        self._project = dock.project
        self._refresh()
        self.currentIndexChanged.connect(self._on_choice)
        dock.signals.look_changed.connect(self._refresh)

    def _refresh(self) -> None:
        self.offer(_WIDTHS, self._project.look.width)

    def _on_choice(self) -> None:
        self._project.set_look(replace(self._project.look, width=self.value))
