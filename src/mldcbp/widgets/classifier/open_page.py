"""The first step: opening images, saying what is to be classified, and finding the cells."""

from functools import partial
from typing import Any

from napari.layers import Shapes
from qtpy.QtWidgets import QGridLayout, QSpinBox
from superqt.utils import signals_blocked

from mldcbp.batch.listing import Listing
from mldcbp.core.image import is_lazy
from mldcbp.core.options import WIDEST_CYTOPLASM
from mldcbp.features.cytoplasm import USUAL_WIDTH, suggested_width
from mldcbp.layers import choices, finding, warm_up
from mldcbp.layers.binding import ShownImage
from mldcbp.layers.choices import Target
from mldcbp.layers.geometry import region_at
from mldcbp.project.cells import Cells, WholeImages
from mldcbp.project.jobs import Steps, Work
from mldcbp.project.tissue import Tissue
from mldcbp.segmentation import pretrained
from mldcbp.segmentation.finder import INSTANSEG, WATERSHED
from mldcbp.segmentation.tiling import MAX_DIAMETER, MIN_DIAMETER
from mldcbp.widgets.common import controls
from mldcbp.widgets.common.controls import (
    Button,
    Choice,
    check_box,
    note,
    row,
    spin_box,
)
from mldcbp.widgets.common.dock import Dock, Panel

_DOWNLOAD, _FROM_FOLDER = "Download", "I have them in a folder…"
_FIRST_WIDTH = 20
_SHAPES, _CELLS, _TISSUE, _WHOLES = "Shapes that I draw", "Cells", "Tissue", "Whole images"
_JOBS = {
    _SHAPES: "a class for each shape",
    _CELLS: "a class for each cell",
    _TISSUE: "a class for each pixel",
    _WHOLES: "a class for each image",
}
_HOW_TO_MEND = (
    "Click a missed cell to outline it, or a wrong outline to remove it. Drag from one piece "
    "across others to join them."
)


class OpenPage(Panel):
    def __init__(self, dock: Any) -> None:
        super().__init__(dock)
        self.folder_button = Button(
            "Open a folder…", "All its images, with any masks.", dock.menus.open_folder
        )
        self.image_button = Button(
            "Open an image…", "One image, which may be a whole slide.", self._open_image
        )
        self.sample_button = Button(
            "Try a sample", "Simulated nuclei, with a few examples.", self._open_sample
        )
        self.understood = note()
        self.question = note("What do you want to classify?", is_bold=True)
        self.job_buttons = {
            name: Button(f"{name}\n{about}", f"Give {about}.", partial(self._choose_job, name))
            for name, about in _JOBS.items()
        }
        grid = QGridLayout()
        for number, button in enumerate(self.job_buttons.values()):
            button.setCheckable(True)
            button.setMinimumHeight(56)
            grid.addWidget(button, *divmod(number, 2))
        self._about_image = controls.column(self.understood, dock.picker, self.question, grid)
        self.remark = note()
        self.finding = FindingRow(dock)
        self.mend = check_box("Mend outlines by hand", _HOW_TO_MEND)
        self.undo_button = Button("Undo", "Take back the last step.", self._undo)
        self.cytoplasm = CytoplasmRow(dock)
        self.next_button = Button(
            "Next: teach", "Give examples of your classes.", dock.begin_teaching
        )
        self.next_button.point_out()
        mending = row(self.mend, self.undo_button)
        self._about_cells = controls.column(
            self.remark, self.finding, mending, self.cytoplasm, self.next_button
        )
        self._welcome = note(
            "Classify cells, tissue or shapes by their texture. Begin with your images.",
            is_bold=True,
        )
        buttons = row(self.folder_button, self.image_button, self.sample_button)
        self.fill(self._welcome, buttons, self._about_image, self._about_cells)
        #: Until the user has chosen a job, the project's is only a guess.
        self._is_chosen = False
        self._described: Listing | None = None
        self.mend.toggled.connect(self.refresh)
        self.signals.clicked.connect(self._on_click)
        self.signals.dragged.connect(self._on_drag)
        self.signals.takes_drag = self._is_mending_at

    @property
    def job(self) -> str:
        """Name the job that the user has chosen or begun, if any."""
        shown = self.workspace.images.current
        if shown is None or not (self._is_chosen or self.project.task.classes):
            return ""
        is_drawn = self.project.task.is_drawn and isinstance(shown.layer, Shapes)
        names: dict[type, str] = {Cells: _SHAPES if is_drawn else _CELLS, Tissue: _TISSUE}
        return names.get(self.project.task_type, _WHOLES)

    def showEvent(self, event: Any) -> None:
        self.refresh()

    def hideEvent(self, event: Any) -> None:
        self.mend.setChecked(False)

    def refresh(self) -> None:
        if not self.isVisible():
            return
        shown = self.workspace.images.current
        has_image = self.dock.picker.image is not None
        self._is_chosen &= has_image
        for part in (self._welcome, self.sample_button):
            part.setVisible(not has_image)
        self.folder_button.point_out(not has_image)
        self._about_image.setVisible(has_image)
        if (listing := self.workspace.listing) is not self._described:
            self._described = listing
            self.understood.setText(_describe(listing) if listing else "")
        self.understood.setVisible(bool(listing and self.project.document.collection.listed))
        for name, button in self.job_buttons.items():
            button.setChecked(name == self.job)
        self._about_cells.setVisible(self.job == _CELLS)
        if shown is None or self.job != _CELLS:
            return
        self.finding.refresh()
        self.cytoplasm.refresh(shown)
        self.mend.setVisible(finding.can_mend(shown))
        self.undo_button.setVisible(self.mend.isChecked())
        self.next_button.setVisible(shown.regions is not None and not self.project.task.is_drawn)
        self.remark.setText(_HOW_TO_MEND if self.mend.isChecked() else self._describe_cells(shown))

    def _describe_cells(self, shown: ShownImage) -> str:
        finder = self.project.document.collection.finder
        if shown.regions is None or self.project.task.is_drawn:
            return (
                "Press Find cells, or open this image's mask. If a mask opens as an image, "
                "right-click its layer and choose Convert to Labels."
            )
        if (count := shown.regions.metadata.get(finding.COUNT)) is None or not finder:
            return f"The cells are those of the layer {shown.regions.name}."
        return f"Found {count:,} cells. {finder.advice or 'If they look wrong, change the width.'}"

    def _choose_job(self, name: str) -> None:
        self._is_chosen = True
        if shown := self.dock.picker.shown:
            self.jobs.start("job", self._choosing(name, shown))
        self.refresh()

    def _choosing(self, name: str, shown: ShownImage) -> Steps[None]:
        space = self.workspace
        image = shown.source.layer
        unused = (
            shown.regions
            if isinstance(shown.regions, Shapes) and not shown.regions.nshapes
            else None
        )
        if name == _SHAPES:
            yield from warm_up.warm_up_shapes(space.display)
            space.shapes(image)
        elif name == _CELLS:
            if unused is not None:
                space.viewer.layers.remove(unused)
            self.dock.picker.pick(Target(Cells, choices.likely_cells(space.images, shown)))
        else:
            task_type = Tissue if name == _TISSUE else WholeImages
            self.dock.picker.pick(Target(task_type, shown.layer_for(task_type)))
        if name != _CELLS:
            self.dock.begin_teaching()
        # A slide takes minutes, and is better searched in part.
        elif shown.regions is None and not image.multiscale:
            self.finding.button.click()
        if name == _SHAPES and not self.project.task.classes:
            self.dock.on_image.classes.add_class()
        self.refresh()

    def _open_image(self) -> None:
        if path := controls.ask_to_open(self, "Open an image", "*"):
            self.jobs.start("folder", self.dock.menus.opening(path), lambda _: "")

    def _open_sample(self) -> None:
        self.workspace.viewer.open_sample("napari-mldcbp", "cells")

    def _pixel_at(self, position: Any) -> Any:
        shown = self.workspace.images.current
        return shown and self.workspace.images.pixel_at(shown, position)

    def _is_mending_at(self, position: Any) -> bool:
        shown = self.workspace.images.current
        regions = shown.objects if shown and self.mend.isChecked() else None
        return bool(regions and region_at(regions, self._pixel_at(position)))

    def _on_click(self, position: Any) -> None:
        if (shown := self.workspace.images.current) and self.mend.isChecked():
            with self.jobs.reporting():
                self.workspace.outline_object(shown.source.layer, self._pixel_at(position))

    def _on_drag(self, path: list[Any]) -> None:
        if shown := self.workspace.images.current:
            with self.jobs.reporting():
                self.workspace.join_objects(shown.source.layer, list(map(self._pixel_at, path)))

    def _undo(self) -> None:
        self.dock.on_image.undo()


def _describe(listing: Listing) -> str:
    if understood := listing.describe():
        return f"{understood} More > Project > Files lists them."
    return f"The folder has {len(listing.images):,} images." if listing.images[1:] else ""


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
        self.button = Button("Find cells", "Find the nuclei or cells in this image.", self._find)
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

    def refresh(self) -> None:
        """Show the row, unless the image has a segmentation of the user's."""
        shown = self.workspace.images.current
        lacks_cells = shown is None or shown.regions is None or self.project.task.is_drawn
        self.setVisible(lacks_cells or bool(shown and shown.entry.has_found_regions))
        self.button.point_out(lacks_cells)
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
        self.button.setText("Find cells" if self._within() is None else "Find inside shapes")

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
            text = "This is a preview of the part in view. Press Find cells for all of it."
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
        return ""


class CytoplasmRow(Panel):
    """It is offered for nuclei in images whose channels are no colours."""

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self.tick = check_box(
            "Measure the cytoplasm, up to",
            "For a protein that lies around the nuclei. It ends halfway to the next nucleus.",
        )
        self.reach = spin_box("How far beyond each nucleus.", 1, WIDEST_CYTOPLASM, " px")
        self.reach.setValue(USUAL_WIDTH)
        self.setLayout(row(self.tick, self.reach))
        self._suggested_for: object = None
        self.tick.toggled.connect(self._configure)
        self.reach.valueChanged.connect(self._configure)

    def refresh(self, shown: ShownImage) -> None:
        options = self.project.document.options
        image = shown.picture
        regions: Any = shown.objects
        has_channels = image is not None and image.channels > 1 and not image.rgb
        is_offered = regions and options.preset == "default" and (has_channels or options.cytoplasm)
        self.setVisible(bool(is_offered and not regions.have_nuclei))
        with signals_blocked(self.tick), signals_blocked(self.reach):
            self.tick.setChecked(bool(options.cytoplasm))
            if options.cytoplasm:
                self.reach.setValue(options.cytoplasm)
            elif is_offered and self._suggested_for is not regions and not is_lazy(regions.source):
                self._suggested_for = regions
                self.reach.setValue(suggested_width(regions))

    def _configure(self) -> None:
        with self.jobs.reporting():
            self.workspace.configure(
                cytoplasm=self.reach.value() if self.tick.isChecked() else None
            )
