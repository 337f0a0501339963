"""The Classifier's rows under the image: Find objects, the channels and the cytoplasm."""

from typing import Any

import numpy as np
from napari.layers import Shapes
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFormLayout, QListWidget, QListWidgetItem, QSpinBox
from superqt.utils import signals_blocked

from mldcbp.core.image import Image, is_lazy
from mldcbp.core.messages import Refusal
from mldcbp.core.options import WIDEST_CYTOPLASM
from mldcbp.features.cytoplasm import USUAL_WIDTH, suggested_width
from mldcbp.layers import finding, opening
from mldcbp.project.jobs import Steps, Work
from mldcbp.segmentation import pretrained
from mldcbp.segmentation.finder import INSTANSEG, WATERSHED
from mldcbp.segmentation.tiling import MAX_DIAMETER, MIN_DIAMETER
from mldcbp.widgets.classifier import guidance
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, Choice, add_action, check_box, row, spin_box
from mldcbp.widgets.common.dock import Dock, Panel

_DOWNLOAD, _FROM_FOLDER = "Download", "I have them in a folder…"
_FIRST_WIDTH = 20


class _Width(QSpinBox):
    def __init__(self) -> None:
        super().__init__()
        self.setToolTip("How wide a typical object is. A change is previewed in the part in view.")
        self.setRange(MIN_DIAMETER - 1, MAX_DIAMETER)
        self.setSuffix(" px wide")
        self.setSpecialValueText("Any size")
        self.setKeyboardTracking(False)

    def stepBy(self, steps: int) -> None:
        if self.value() == self.minimum() and steps > 0:
            self.setValue(_FIRST_WIDTH)
        else:
            super().stepBy(steps)


class FindingRow(Panel):
    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self.button = Button("Find objects", "Find the nuclei or cells in this image.", self._find)
        self.diameter = _Width()
        self.channel = Choice("The channel in which the objects are found.")
        self.segmenter = Choice(
            "InstanSeg is a network for nuclei in stained sections. Automatic uses it for H&E.",
            [("Automatic", None), ("InstanSeg", INSTANSEG), ("Watershed", WATERSHED)],
        )
        self.whole_cells = check_box(
            "Whole cells",
            "In a smear, that is all that is stained. Else they grow from the nuclei.",
        )
        self.setLayout(
            row(self.button, self.diameter, self.channel, self.segmenter, self.whole_cells)
        )
        self._finder: Any = None
        self._has_instanseg = pretrained.is_installed()
        #: Whether the settings have been changed since the last search began.
        self._is_choosing = False
        self._after_panning = controls.single_shot(
            self, self._follow_view, controls.MILLISECONDS_AFTER_PANNING
        )
        dock.signals.view_moved.connect(self._after_panning.start)
        dock.signals.plane_changed.connect(self._after_panning.start)
        dock.signals.layer_selected.connect(self.refresh)
        dock.signals.pointer_moved.connect(self._name_button)  # a shape may have been drawn
        self.diameter.valueChanged.connect(self._preview)
        self.whole_cells.toggled.connect(self._on_whole_cells)
        for choice in (self.channel, self.segmenter):
            choice.currentIndexChanged.connect(self._preview)

    @property
    def is_wanted(self) -> bool:
        """Say whether to show the row: not for an image that has a segmentation of the user's."""
        shown = self.workspace.images.current
        if shown is None or self.workspace.view is not self.workspace.cell_view:
            return False
        if isinstance(shown.regions, Shapes):
            return not shown.has_examples
        return shown.regions is None or opening.origin_is_found(shown)

    def refresh(self) -> None:
        shown = self.workspace.images.current
        finder = self.project.document.collection.finder
        image = shown and shown.picture
        names = image.channel_labels if image and not image.rgb else []
        options = [("Any channel", None), *((f"In {name}", n) for n, name in enumerate(names))]
        is_new = finder is not self._finder
        self.channel.offer(options, finder.channel if finder and is_new else self.channel.value)
        self.channel.setVisible(len(names) > 1)
        self.segmenter.setVisible(self._has_instanseg and bool(image and image.channels == 3))
        self._name_button()
        self._finder = finder
        if is_new and not self._is_choosing:
            with signals_blocked(self.diameter), signals_blocked(self.whole_cells):
                self.diameter.setValue(round(finder.diameter or 0) if finder else 0)
                self.whole_cells.setChecked(bool(finder and finder.whole_cells))

    def _on_whole_cells(self) -> None:
        """Estimate the width anew, since that of nuclei does not suit the cells of a smear."""
        with signals_blocked(self.diameter):
            self.diameter.setValue(self.diameter.minimum())
        self._preview()

    def _name_button(self) -> None:
        self.button.setText("Find objects" if self._within() is None else "Find inside shapes")

    def _within(self) -> Any:
        """Find the shapes that are chosen or selected, or those in which the objects were found."""
        images = self.workspace.images
        if (shown := images.current) is None:
            return None
        shapes = [layer for layer in images.user_layers(Shapes) if layer.nshapes]
        searched = shown.regions and shown.regions.metadata.get(finding.WITHIN)
        meant = [shown.regions, images.viewer.layers.selection.active]
        meant += [layer for layer in shapes if layer.unique_id == searched]
        return next((layer for layer in meant if layer in shapes), None)

    def _options(self) -> dict[str, Any]:
        is_given = self.diameter.value() > self.diameter.minimum()
        return {
            "diameter": self.diameter.value() if is_given else None,
            "channel": self.channel.value,
            "whole_cells": self.whole_cells.isChecked(),
            "segmenter": None if self.segmenter.isHidden() else self.segmenter.value,
        }

    def _follow_view(self) -> None:
        shown = self.workspace.images.current
        if shown and self._is_choosing and finding.is_previewing(self.workspace.display, shown):
            self._preview()

    def _preview(self) -> None:
        self._is_choosing = True
        if shown := self.workspace.images.current:
            job = self.workspace.preview_objects
            text = "This is a preview of the part in view. Press Find objects for all of it."
            self.jobs.start("preview", self._run(job, shown.source.layer), lambda _: text)

    def _find(self) -> None:
        self._is_choosing = False
        if shown := self.workspace.images.current:
            steps = self._run(
                self.workspace.find_objects, shown.source.layer, within=self._within()
            )
            self.jobs.start("find", steps, self._report)

    def _run(self, job: Any, image: Any, **more: Any) -> Steps[Any]:
        try:
            return (yield from job.steps(image, **self._options(), **more))
        except pretrained.MissingWeightsError:
            answer = controls.ask_which(self, pretrained.QUESTION, [_DOWNLOAD, _FROM_FOLDER])
            folder = answer == _FROM_FOLDER and controls.ask_for_folder(self, "InstanSeg's weights")
            if answer == _DOWNLOAD or folder:
                yield Work("Getting the weights", lambda _: pretrained.get_weights(folder or None))
            else:
                self.segmenter.select(WATERSHED)
            return (yield from job.steps(image, **self._options(), **more))

    def _report(self, _: object) -> str:
        self.dock.signals.plane_changed.emit()  # so that they are measured and classified
        return guidance.caveats(self.workspace)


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
