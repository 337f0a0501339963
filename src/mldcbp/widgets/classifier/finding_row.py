"""Find objects, with its settings and their preview."""

from typing import Any

from napari.layers import Shapes
from qtpy.QtWidgets import QSpinBox, QWidget
from superqt.utils import signals_blocked

from mldcbp.layers import finding, opening
from mldcbp.project.jobs import Steps, Work
from mldcbp.segmentation import pretrained
from mldcbp.segmentation.finder import INSTANSEG, WATERSHED
from mldcbp.segmentation.tiling import MAX_DIAMETER, MIN_DIAMETER
from mldcbp.widgets.classifier import guidance
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import Button, Choice, row
from mldcbp.widgets.common.dock import Dock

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


class FindingRow(QWidget):
    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self._dock = dock
        self._workspace = dock.workspace
        self.button = Button("Find objects", "Find the nuclei or cells in this image.", self._find)
        self.diameter = _Width()
        self.channel = Choice("The channel in which the objects are found.")
        self.segmenter = Choice(
            "InstanSeg is a network for nuclei in stained sections. Automatic uses it for H&E.",
            [("Automatic", None), ("InstanSeg", INSTANSEG), ("Watershed", WATERSHED)],
        )
        self.setLayout(row(self.button, self.diameter, self.channel, self.segmenter))
        self.layout().setStretch(2, 1)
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
        self.channel.currentIndexChanged.connect(self._preview)
        self.segmenter.currentIndexChanged.connect(self._preview)

    @property
    def is_wanted(self) -> bool:
        """Not for an image that has a segmentation of the user's."""
        shown = self._workspace.images.current
        if shown is None or self._workspace.view is not self._workspace.cell_view:
            return False
        if isinstance(shown.regions, Shapes):
            return not shown.has_examples
        return shown.regions is None or opening.origin_is_found(shown)

    def refresh(self) -> None:
        shown = self._workspace.images.current
        finder = self._dock.project.document.collection.finder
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
            with signals_blocked(self.diameter):
                self.diameter.setValue(round(finder.diameter or 0) if finder else 0)

    def _name_button(self) -> None:
        self.button.setText("Find objects" if self._within() is None else "Find inside shapes")

    def _within(self) -> Any:
        """The shapes that are chosen or selected, or those in which the objects were found."""
        images = self._workspace.images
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
            "segmenter": None if self.segmenter.isHidden() else self.segmenter.value,
        }

    def _follow_view(self) -> None:
        shown = self._workspace.images.current
        if shown and self._is_choosing and finding.is_previewing(self._workspace.display, shown):
            self._preview()

    def _preview(self) -> None:
        self._is_choosing = True
        if shown := self._workspace.images.current:
            job = self._workspace.preview_objects
            text = "This is a preview of the part in view. Press Find objects for all of it."
            self._dock.jobs.start("preview", self._run(job, shown.source.layer), lambda _: text)

    def _find(self) -> None:
        self._is_choosing = False
        if shown := self._workspace.images.current:
            steps = self._run(
                self._workspace.find_objects, shown.source.layer, within=self._within()
            )
            self._dock.jobs.start("find", steps, self._report)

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
        self._dock.signals.plane_changed.emit()  # so that they are measured and classified
        return guidance.caveats(self._workspace)
