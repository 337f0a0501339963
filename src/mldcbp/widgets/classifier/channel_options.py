"""Which channels are measured, and how far beyond each nucleus."""

from typing import Any

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFormLayout, QListWidget, QListWidgetItem
from superqt.utils import signals_blocked

from mldcbp.core.image import Image, is_lazy
from mldcbp.core.messages import Refusal
from mldcbp.core.options import WIDEST_CYTOPLASM
from mldcbp.features.cytoplasm import USUAL_WIDTH, suggested_width
from mldcbp.widgets.common.controls import add_action, check_box, row, spin_box

_LINE_HEIGHT = 22


class ChannelOptions:
    """Two rows of a form, which show only for images whose channels are no colours."""

    def __init__(self, dock: Any, form: QFormLayout) -> None:
        self._dock = dock
        self._form = form
        self.channels = QListWidget()
        self.channels.setToolTip(
            "The channels that are measured. One that does not help costs only time.\n"
            "Right-click to tick all, or those on the canvas."
        )
        self.channels.setFlow(QListWidget.Flow.LeftToRight)
        self.channels.setWrapping(True)
        self.channels.setResizeMode(QListWidget.ResizeMode.Adjust)
        self.channels.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.channels.setStyleSheet("QListWidget::item { padding: 0 4px 0 0; }")
        self.channels.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        add_action(self.channels, "Tick all", "", lambda: self._configure(channels=None))
        add_action(self.channels, "Tick those on the canvas", "", self._tick_visible)
        self.cytoplasm = check_box(
            "Measure it too, as far as",
            "For a protein that lies around the nuclei. It ends halfway to the next nucleus.",
        )
        self.width = spin_box("How far beyond each nucleus.", 1, WIDEST_CYTOPLASM, " px")
        self.width.setValue(USUAL_WIDTH)
        self._cytoplasm_row = row(self.cytoplasm, self.width)
        form.addRow("Channels", self.channels)
        form.addRow("Cytoplasm", self._cytoplasm_row)
        self._labels: list[str] = []
        self._suggested_for: object = None
        self.channels.itemChanged.connect(lambda _: self._on_channel())
        self.cytoplasm.toggled.connect(lambda _: self._on_cytoplasm())
        self.width.valueChanged.connect(lambda _: self._on_cytoplasm())

    def refresh(self) -> None:
        project = self._dock.project
        settings = project.document.options
        shown = self._dock.workspace.images.current
        image = shown and shown.picture
        has_channels = image is not None and image.channels > 1 and not image.rgb
        self._form.setRowVisible(self.channels, has_channels)
        if has_channels:
            self._show_channels(image)
        regions: Any = shown.objects if shown and shown.layer is shown.regions else None
        is_default = settings.preset == "default"
        is_offered = bool(regions and is_default and (has_channels or settings.cytoplasm))
        self._form.setRowVisible(self._cytoplasm_row, is_offered and not regions.have_nuclei)
        with signals_blocked(self.cytoplasm), signals_blocked(self.width):
            self.cytoplasm.setChecked(bool(settings.cytoplasm))
            if settings.cytoplasm:
                self.width.setValue(settings.cytoplasm)
            elif is_offered and self._suggested_for is not regions:
                self._suggested_for = regions
                is_slow = is_lazy(regions.source)
                self.width.setValue(self.width.value() if is_slow else suggested_width(regions))

    def _show_channels(self, image: Image) -> None:
        wanted = self._dock.project.document.options.channels
        labels = image.channel_labels
        try:
            ticked = range(len(labels)) if wanted is None else image.find_channels(wanted)
        except Refusal:  # training says so
            ticked = ()
        with signals_blocked(self.channels):
            if labels != self._labels:
                self._labels = labels
                self.channels.clear()
                for label in labels:
                    self.channels.addItem(QListWidgetItem(label))
                lines = 1 + (sum(len(label) + 5 for label in labels) > 45)
                self.channels.setFixedHeight(lines * _LINE_HEIGHT + 2)
            for number in range(len(labels)):
                state = Qt.CheckState.Checked if number in ticked else Qt.CheckState.Unchecked
                self.channels.item(number).setCheckState(state)

    def _on_channel(self) -> None:
        items = map(self.channels.item, range(len(self._labels)))
        self._tick([item.checkState() == Qt.CheckState.Checked for item in items])

    def _tick_visible(self) -> None:
        shown = {look.channel for look in self._dock.project.look.channels}
        self._tick([number in shown for number in range(len(self._labels))])

    def _tick(self, is_ticked: list[bool]) -> None:
        if any(is_ticked):
            names = tuple(np.array(self._labels)[is_ticked].tolist())
            self._configure(channels=None if all(is_ticked) else names)
        else:
            self._dock.jobs.say("The model needs at least one channel.", failed=True)
            self.refresh()

    def _on_cytoplasm(self) -> None:
        width = self.width.value() if self.cytoplasm.isChecked() else None
        if width != self._dock.project.document.options.cytoplasm:
            self._configure(cytoplasm=width)

    def _configure(self, **parameters: Any) -> None:
        with self._dock.jobs.reporting():
            self._dock.workspace.configure(**parameters)
