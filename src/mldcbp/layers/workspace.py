"""Everything that can be done in a viewer, for the console and for the widgets alike."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from napari.layers import Image, Labels, Layer, Shapes

from mldcbp.batch.examples import Dataset
from mldcbp.batch.listing import Listing
from mldcbp.batch.placing import check_compartment_name, compartment_names
from mldcbp.batch.source import Content, OwnRegions, Reading
from mldcbp.classifier.estimator import TextureClassifier, load_model
from mldcbp.classifier.presets import check_options
from mldcbp.core.atomic import PathLike, check_target
from mldcbp.core.columns import NO_REGIONS, without_empty_columns
from mldcbp.core.image import UNNAMED, PlaneIndex, check_pixel_size
from mldcbp.core.messages import Option, Refusal
from mldcbp.core.regions import Regions, plane_index
from mldcbp.descriptors import Descriptor, get_descriptor
from mldcbp.io.tables import is_h5ad, require_anndata, write_table
from mldcbp.layers import (
    appearance,
    choices,
    code_layers,
    features_table,
    finding,
    navigation,
    opening,
    reader,
)
from mldcbp.layers.binding import OpenImages, ShownImage
from mldcbp.layers.cell_view import CellView, WholeImageView
from mldcbp.layers.display import Display, TaskView
from mldcbp.layers.geometry import is_our_strokes, labels_on, shape_outlines
from mldcbp.layers.layer_image import Channel, finest
from mldcbp.layers.square_view import SquareView
from mldcbp.layers.tissue_view import TissueView
from mldcbp.project import batches, counting, describing, folders, measuring, review, saving
from mldcbp.project.batches import Applied
from mldcbp.project.cells import Cells, WholeImages
from mldcbp.project.document import ImageId
from mldcbp.project.jobs import Job, Steps, Work, run
from mldcbp.project.memo import Memo
from mldcbp.project.project import Project
from mldcbp.project.saving import Recovery
from mldcbp.project.task import Task
from mldcbp.project.teach import Teacher
from mldcbp.project.tissue import Tissue
from mldcbp.results.checks import DEFAULT_SIZE, Estimate, SpotCheck
from mldcbp.results.counts import DEFAULT_SQUARES, CountCheck, marked_cells
from mldcbp.results.explaining import class_profiles
from mldcbp.results.scores import Report
from mldcbp.results.table import Results
from mldcbp.segmentation.finder import ObjectFinder, Segmenter
from mldcbp.segmentation.tiling import objects_from_map

_WORKSPACES: WeakKeyDictionary[Any, "Workspace"] = WeakKeyDictionary()

ImageLike: TypeAlias = Image | str
LayerLike: TypeAlias = Layer | str | None


def workspace(viewer: Any) -> "Workspace":
    """Return the viewer's one workspace, which its widgets share.

    Parameters
    ----------
    viewer : napari.Viewer or ViewerModel

    Returns
    -------
    Workspace

    Examples
    --------
    >>> space = workspace(viewer)  # doctest: +SKIP
    >>> space.annotate("image", "cells", {1: "mitotic", 2: "interphase"})  # doctest: +SKIP
    >>> space.train()  # doctest: +SKIP
    >>> space.predict("image", "cells")  # doctest: +SKIP
    """
    viewer = getattr(viewer, "__wrapped__", viewer)  # plugins are handed a proxy
    if viewer not in _WORKSPACES:
        _WORKSPACES[viewer] = Workspace(viewer)
    return _WORKSPACES[viewer]


class Workspace:
    """Joins a viewer to the classes, examples and model of a project.

    Layers may be given by name. `regions` is a Labels or Shapes layer, or None for the whole
    image. Shapes count from 1.
    """

    def __init__(self, viewer: Any) -> None:
        self.project = Project()
        self.images = OpenImages(viewer, self.project)
        self.display = Display(self.images)
        self.cell_view = CellView(self.images, self.display)
        self.tissue_view = TissueView(self.images, self.display)
        for view in self.cell_view, WholeImageView(self.images, self.display), self.tissue_view:
            self.display.views[view.task_type] = view
        self.square_view = SquareView(self.images, self.display)
        #: The files of the folder that is open, if `open_folder` listed them.
        self.listing: Listing | None = None
        self.recovery = Recovery(self.project)
        viewer.layers.events.inserted.connect(reader.outline_new_labels)

    @property
    def viewer(self) -> Any:
        """Give the viewer."""
        return self.images.viewer

    @property
    def view(self) -> TaskView:
        """Give what draws the chosen task, and takes the user's gestures for it."""
        return self.display.views[self.project.task_type]

    @property
    def model(self) -> TextureClassifier | None:
        """Give the model of the chosen task, trained on the examples as they are now.

        Set it to use one of your own, which chooses its task. Its classes join by name.
        """
        self.images.sync_all(verify=False, strict=False)
        return run(self.project.task.train()) if self.project.task.has_model else None

    @model.setter
    def model(self, model: TextureClassifier) -> None:
        self.project.open_model(model, self.project.task_for(model))

    # Images

    def choose(self, image: ImageLike, regions: LayerLike = None, *, strokes: bool = False) -> None:
        """Make these the layers that clicks, `train`, `summary` and `export` are about."""
        self._choose(image, regions, strokes=strokes)

    @Job
    def read_as(
        self,
        image: ImageLike,
        *,
        channel_axis: int | None = None,
        level: int = 0,
        companions: Sequence[ImageLike] = (),
        planes: str | None = None,
        tracks: bool = False,
        downsample: float | None = None,
        pixel_size: float | None = None,
        z_spacing: float | None = None,
    ) -> Steps[None]:
        """Say how an image is read. For an image of a folder, this holds for the whole folder.

        Parameters
        ----------
        channel_axis : int, optional
            The axis of the layer that holds channels.
        level : int
            The level of a pyramid to measure. Tables stay in the finest level's pixels.
        companions : list of Image layers
            Further channels of the same image.
        planes : str, optional
            A letter for each other leading axis: Z for depth, T for time, or Q for neither.
        tracks : bool
            Along T, a label is one track and gets one class.
        downsample : float, optional
            Measure at one part in so many of the full resolution, in place of a `level`.
        pixel_size, z_spacing : float, optional
            In µm, in place of what the file says. Each holds until you give another.
        """
        shown = self.images.get(image)
        layer = shown.source.layer
        if channel_axis is not None and (layer.rgb or not 0 <= channel_axis < layer.ndim - 2):
            raise Refusal(
                f"Axis {channel_axis} of {layer.name!r} cannot hold channels. Only an axis before "
                "the rows and columns can, counted from 0."
            )
        if not 0 <= level < len(layer.level_shapes):
            raise Refusal(
                f"{layer.name!r} has levels 0 to {len(layer.level_shapes) - 1}, not {level}."
            )
        count = layer.ndim - 2 - (channel_axis is not None)
        if planes is not None and (len(planes) != count or set(planes.upper()) - {*"ZTR", UNNAMED}):
            raise Refusal(f"{layer.name!r} has {count} axes of planes. Give Z, T or Q for each.")
        if downsample is not None and not downsample >= 1:
            raise Refusal(f"downsample is {downsample}. Give 1 for the full resolution, or more.")
        before = shown.source.reading()
        reading = {
            "channel_axis": channel_axis,
            "companions": [self.images.layer(other) for other in companions],
            "plane_axes": planes and planes.upper(),
            "tracks": tracks,
            "downsample": float(layer.downsample_factors[level][-1]) if level else downsample,
            "given_size": check_pixel_size(pixel_size) or shown.source.given_size,
            "given_spacing": Reading(z_spacing=z_spacing).z_spacing or shown.source.given_spacing,
        }
        with self.project.changing():
            shown.reread(self.images.plane(shown), **reading)
            with suppress(Refusal):  # layers that no longer fit are refused by the next job
                self.images.sync(shown)
        if shown.entry.is_listed:
            old = vars(before)
            new = vars(shown.source.reading())
            changes = {n: new[n] for n in ("planes", "tracks", "downsample") if new[n] != old[n]}
            changes |= {"pixel_size": new["pixel_size"], "calibrated": True} if pixel_size else {}
            changes |= {"z_spacing": z_spacing} if z_spacing else {}
            yield from folders.read_alike(self.project, changes)

    def set_group(self, image: ImageLike, group: str) -> None:
        """Put an image in a group, such as an animal, which is held out and summed together."""
        shown = self.images.get(image)
        document = self.project.document
        replicate = document.replicate_of(shown.id)._replace(group=group.strip())
        self.project.edit(document.with_replicates({shown.id: replicate}))

    def group_by_name(self, pattern: str) -> None:
        """Give every image the group that a regular expression finds in its file's name."""
        folders.group_by_pattern(self.project, pattern)

    def set_condition(self, group: str, condition: str) -> None:
        """Say which treatment a group had. An image without a group is given by its name."""
        folders.set_condition(self.project, group, condition)

    def open_plate_map(self, path: PathLike) -> str:
        """Take each well's or file's condition from a CSV file. Returns any remarks."""
        return folders.use_plate_map(self.project, Path(path))

    @Job
    def open_listing(self, listing: Listing) -> Steps[None]:
        """Make the images of a listing those of the results, and open the first."""
        folders.check_listing(listing)
        listing = yield Work("Listing", lambda _: listing.stamped())
        opening.close_folder(self.images, self.display)
        folders.add_listing(self.project, listing)
        self.listing = listing
        yield from self._step_to(self.project.document.collection.listed)

    @Job
    def show_batch(self, applied: Applied) -> Steps[None]:
        """Take over the model, images and results of a batch, and open its first image."""
        folders.check_listing(applied.listing)
        opening.close_folder(self.images, self.display)
        batches.take_over(self.project, applied)
        self.listing = None
        yield from self._step_to(self.project.document.collection.listed)

    @Job
    def open_folder(
        self, folder: PathLike, *, axes: str | None = None, pattern: str | None = None
    ) -> Steps[int]:
        """Open the first image of a folder, with its mask. Returns how many images there are.

        The results are then of this folder, while examples from other images still count.
        `axes`, such as "CYX", overrides what the files say. Subfolders become groups.
        `pattern` is as for `mldcbp.list_folder`, and `listing` then says how the folder was read.
        """
        listing = yield from folders.list_images(self.project.document, folder, axes, pattern)
        yield from self.open_listing.steps(listing)
        return len(listing.images)

    @Job
    def next_image(self, step: int = 1) -> Steps[str]:
        """Close the folder's image that is open, and open and classify the one after it.

        Returns a sentence about any files that were passed over because they cannot be read.
        """
        return (yield from self._step_to(folders.onwards(self.project, step)))

    @Job
    def show_image(self, file: str) -> Steps[str]:
        """Open and classify any image of the folder, by the name that its rows have as `file`."""
        document = self.project.document
        if not (
            named := [n for n in document.collection.listed if document.entries[n].name == file]
        ):
            raise Refusal(f"The folder has no image {file!r}. Give a row's file.")
        return (yield from self._step_to(named))

    @Job
    def open_regions(self, image: ImageLike, path: PathLike) -> Steps[Shapes]:
        """Add an ImageJ or QuPath file as shapes that lie on the image."""
        source = self.images.get(image).source
        return (yield from opening.open_regions(self.images, self.display, source, path))

    @Job
    def open_sample(self, dataset: Dataset, per_class: int = 4) -> Steps[list[Image]]:
        """Add some images of each class as layers that are examples of it."""
        sample = dataset.sample(per_class)
        return (
            yield from opening.lay_out(
                self.images, self.display, sample, range(len(sample)), with_classes=True
            )
        )

    @Job
    def look_at(self, dataset: Dataset, numbers: Sequence[int]) -> Steps[list[Image]]:
        """Lay out some images of a data set, in the place of those last looked at."""
        return (
            yield from opening.lay_out(
                self.images, self.display, dataset, numbers, with_classes=False
            )
        )

    @Job
    def find_objects(
        self,
        image: ImageLike,
        *,
        diameter: float | None = None,
        channel: int | str | None = None,
        segmenter: Segmenter | None = None,
        whole_cells: bool = False,
        within: LayerLike = None,
    ) -> Steps[Labels | None]:
        """Find nuclei or cells, and choose them. Images without a mask then get theirs alike.

        The options are those of `mldcbp.find_objects`, and are estimated for all of an image's
        folder. `within` is a layer of regions in this image. Densities are then taken over
        their area.
        """
        regions = None if within is None else self.regions_of(image, within).source
        shown = self.images.choose(image, None, Cells)
        options = {
            "diameter": diameter,
            "channel": channel,
            "segmenter": segmenter,
            "whole_cells": whole_cells,
        }
        finder = yield from counting.choose_finder(self.project.cells, shown.id, options)
        layer = yield from finding.find(self.images, self.display, shown, finder, regions)
        if layer is not None and within is not None:
            layer.metadata[finding.WITHIN] = self.images.layer(within).unique_id
        return layer

    @Job
    def preview_objects(self, image: ImageLike, **options: Any) -> Steps[Labels | None]:
        """Outline what `find_objects` would find with these options, in the part in view."""
        return (
            yield from finding.preview(self.images, self.display, self.images.get(image), options)
        )

    def outline_object(self, image: ImageLike, pixel: Sequence[int]) -> int:
        """Outline a missed object at a (*plane, row, column), and return its label.

        If an object is there, it is removed instead.
        """
        return finding.outline_object(self.images, self.images.get(image), tuple(map(round, pixel)))

    def join_objects(self, image: ImageLike, path: Sequence[Sequence[int]]) -> int:
        """Join the objects that a line through some pixels crosses, and return their label."""
        return finding.join_objects(self.images, self.images.get(image), np.round(path).astype(int))

    @Job
    def objects_from_map(self, image: ImageLike, name: str) -> Steps[Labels | None]:
        """Turn one class of an image's map into objects, and choose them."""
        shown = self._choose_map(image)
        value = self.project.tissue.classes.find(name).value
        whole = yield from self.project.tissue.map(shown.id)
        labels = yield Work(
            "Finding objects",
            lambda progress: whole.on_image_grid(
                objects_from_map(whole.labels, value, progress=progress)
            ),
        )
        if not self.display.shows(shown.source):
            return None
        return opening.show_objects(self.images, shown, labels, OwnRegions.of(labels, "map"))

    # Codes and histograms

    @Job
    def code_maps(
        self,
        image: ImageLike,
        *,
        descriptor: str | Descriptor = "MLD-CBP",
        scale: int = 1,
        full: bool = False,
    ) -> Steps[list[Labels]]:
        """Add a Labels layer of codes for each of the descriptor's encoders, and return those.

        Unless `full`, they are hidden, and a further layer shows the codes above the noise.
        `scale` is as for `mldcbp.codes`. Of several channels, they are those of the layer given.
        """
        channel = self.channel_of(image)
        coder = get_descriptor(descriptor)
        channel.source.check_view(self.viewer)
        return (yield from code_layers.code_maps(self.display, channel, coder, scale, full=full))

    def channel_of(self, image: ImageLike) -> Channel:
        """Find the channel that a layer shows."""
        return Channel.on_show(self.images.get(image).source, self.images.layer(image), self.viewer)

    @Job
    def histograms(
        self,
        image: ImageLike,
        regions: LayerLike = None,
        *,
        descriptor: str | Descriptor = "MLD-CBP",
    ) -> Steps[pd.DataFrame]:
        """Count each region's codes in a layer's channel, in the rows of `mldcbp features`."""
        shown = self.images.get(image)
        shown.source.check_view(self.viewer)
        layer = None if regions is None else self.images.layer(regions)
        if layer and features_table.is_new(layer) and features_table.listed_classes(layer):
            self._choose(image, layer)  # so that the classes which it came with count
        content = Content(self.channel_of(image).image(), self.regions_of(image, regions))
        # With a memo of its own, since these regions need not be the image's objects.
        snapshot = replace(self.project.snapshot.seeing(shown.id, content=content), memo=Memo())
        task = WholeImages(snapshot) if layer is None else Cells(snapshot)
        coder = get_descriptor(descriptor)
        return (yield from describing.region_histograms(task, shown.id, coder))

    def regions_of(self, image: ImageLike, regions: LayerLike) -> Regions:
        """Read what a layer divides an image into."""
        source = self.images.get(image).source
        if regions is None:
            return Regions(None, source.shape)
        layer = self.images.layer(regions)
        labels = (
            shape_outlines(layer, source)
            if isinstance(layer, Shapes)
            else labels_on(layer, source).copy()
        )
        return Regions.of(labels, source.image())

    @Job
    def class_counts(
        self, *, descriptor: str | Descriptor = "MLD-CBP", channel: int | None = None
    ) -> Steps[dict[str, np.ndarray]]:
        """Give each class's histograms of its examples, in one `channel` or added up over all."""
        self.images.sync_all()
        coder = get_descriptor(descriptor)
        return (yield from describing.class_counts(self.project.task, coder, channel))

    def class_histograms(self, *, descriptor: str | Descriptor = "MLD-CBP") -> pd.DataFrame:
        """Give a row per class: the mean share of each bin over its examples."""
        by_class = self.class_counts(descriptor=descriptor)
        return pd.DataFrame(
            {name: describing.mean_shares(counts) for name, counts in by_class.items()}
        ).T

    @Job
    def highlight(
        self,
        image: ImageLike,
        column: int | Sequence[int],
        *,
        descriptor: str | Descriptor = "MLD-CBP",
    ) -> Steps[Labels]:
        """Light up the pixels of the plane shown that count in one or more bins."""
        channel = self.channel_of(image)
        plane = channel.source.shown_plane(self.viewer)
        coder = get_descriptor(descriptor)
        columns = np.atleast_1d(column).tolist()
        return (yield from code_layers.highlight(self.display, channel, plane, coder, columns))

    @Job
    def evidence_map(self, image: ImageLike, first: str, second: str) -> Steps[Image]:
        """Add a layer that is positive where the local codes speak for the first class.

        It is negative where they speak for the second. Shape and intensity have no part in it.
        If the image has a segmentation, the layer is 0 outside its cells.
        """
        shown = self.images.get(image)
        source = shown.source
        source.check_view(self.viewer)
        self.images.sync_all()
        layer = shown.regions or choices.likely_target(self.images, shown, to_classify=False).layer
        has_cells = self.view is self.cell_view and isinstance(layer, Labels)
        cells = self.regions_of(image, layer) if has_cells else None
        values = yield from describing.evidence_map(
            self.project.task, source.image(), cells, first, second
        )
        if not self.display.shows(source):
            return None
        colours = [self.project.task.classes.find(name).colour for name in (first, second)]
        return code_layers.show_evidence(self.display, source, values, (first, second), colours)

    @Job
    def nearest_examples(
        self, image: ImageLike, label: int | tuple[int, ...], count: int = 4
    ) -> Steps[pd.DataFrame]:
        """List an object, and then the examples that the model finds most like it."""
        shown = self.images.get(image)
        self.images.sync_all()
        project = self.project
        place = self.cell_view.place_of(shown, label)
        steps = describing.nearest_examples(project.cells, shown.id, place, count, project.look)
        return (yield from steps)

    # Classes and examples

    def add_class(self, name: str = "", *, colour: str = "") -> None:
        """Add a class to the chosen task. Without a name or a colour, it gets one."""
        task = self.project.task
        self.project.edit(task.with_classes(task.classes.adding(name, colour=colour)))

    def rename_class(self, name: str, new_name: str) -> None:
        """Give a class another name."""
        self.change_class(name, name=new_name)

    def change_class(self, old_name: str, /, **changes: Any) -> None:
        """Give a class another `name` or `colour`, or say that it is `background` in maps."""
        self.project.change_class(old_name, **changes)

    def remove_class(self, name: str) -> None:
        """Remove a class with its examples, and a model that predicts it."""
        task = self._task_that_can_drop(name)
        self.project.edit(
            task.with_lesson(task.lesson.without_class(task.classes.find(name).value))
        )

    def merge_classes(self, names: Sequence[str], new_name: str) -> None:
        """Make one class of several, with all their examples. It may keep one of their names."""
        for name in [] if isinstance(names, str) else set(names) - {new_name}:
            self._task_that_can_drop(name)
        self.project.merge_classes(names, new_name)

    def choose_class(self, name: str | None) -> None:
        """Make the next click, stroke or drawn shape give this class; for shapes, perhaps None."""
        chosen = self.project.choose_class(name)
        if (shown := self.images.current) is not None:
            self.view.pick_tool(shown, chosen.value if chosen else 0)
            if shown.layer is not None:
                self.viewer.layers.selection.active = shown.layer

    def annotate(
        self, image: ImageLike, regions: LayerLike, classes: str | Mapping[Any, str | None]
    ) -> None:
        """Give labels a class; None takes it away.

        In a stack, a key (*plane, label) names its plane. A whole image takes just a class.
        """
        if regions is not None and not isinstance(classes, Mapping):
            raise TypeError('Give the regions their classes by label, as in {7: "mitotic"}.')
        shown = self._choose(image, regions)
        if not isinstance(view := self.view, CellView):
            raise Refusal("A map has no objects. Paint on it, or choose the objects first.")
        given = classes if isinstance(classes, Mapping) else {1: classes}
        names = {view.place_of(shown, key): name for key, name in given.items()}
        self.project.annotate(view.task_type, shown.id, names)

    def click(self, position: Sequence[float]) -> None:
        """Give the region at a world position the chosen class, or take that away again."""
        if (shown := self.images.current) is not None:
            self.view.click(shown, position)

    def box(self, corner: Sequence[float], opposite: Sequence[float]) -> int:
        """Give the chosen class to the regions between two world positions. Returns how many."""
        shown = self.images.current
        return 0 if shown is None else self.view.box(shown, corner, opposite)

    @Job
    def annotate_from(self, image: ImageLike, regions: LayerLike, marks: Layer | str) -> Steps[int]:
        """Take classes from Points or a painted Labels layer, or strokes from Shapes.

        Returns how many regions or strokes got a class.
        """
        shown = self._choose(image, regions)
        return (yield from self.view.take_classes(shown, self.images.layer(marks)))

    def shapes(self, image: ImageLike) -> Shapes:
        """Choose the layer in which the regions of an image are drawn, making one if need be."""
        return self.cell_view.shapes(self.images.get(image))

    def strokes(self, image: ImageLike, layer: Labels | str | None = None) -> Labels:
        """Choose the layer to paint in for a map; without `layer`, one is made."""
        return self.tissue_view.strokes(self.images.get(image), layer)

    @property
    def can_undo(self) -> bool:
        """Say whether there is a step to take back."""
        shown = self.images.current
        was_drawn = shown is not None and self.cell_view.was_drawn_last(shown)
        return bool(self.project.history or was_drawn or finding.was_mended_last(self.images))

    def undo(self) -> None:
        """Take back the last step; or the last stroke of a brush in one of your own layers."""
        active = self.viewer.layers.selection.active
        shown = self.images.current
        strokes = shown.strokes if shown and shown.layer is shown.strokes else None
        if shown and self.cell_view.was_drawn_last(shown):
            self.cell_view.undo_drawing(shown)
        elif shown and finding.was_mended_last(self.images):
            finding.undo_mending(shown.regions)
            shown.invalidate_checksum(shown.regions)
        elif (
            isinstance(active, Labels) and active.mode != "pan_zoom" and not is_our_strokes(active)
        ):
            active.undo()
        elif strokes is not None and not is_our_strokes(strokes):
            strokes.undo()
        else:
            self.images.sync_all(verify=False)
            self.project.undo()
        self.images.sync_all(verify=False)

    def forget(self, image: ImageLike | None = None) -> None:
        """Drop the examples of one image, or of all."""
        chosen = list(self.images) if image is None else [self.images.get(image)]
        for shown in chosen:
            with suppress(Refusal):
                self.images.sync(shown, verify=False)
            shown.strokes = shown.strokes if is_our_strokes(shown.strokes) else None
        document = self.project.document
        self.project.edit(
            document.without_examples(document.entries if image is None else [chosen[0].id])
        )

    def forget_closed(self) -> None:
        """Drop the examples and the results of images that are no longer open."""
        document = self.project.document
        closed = [image for image in document.entries if not self.images.showing(image)]
        self.project.edit(document.without_entries(closed))

    def new_project(self, *, close_samples: bool = False) -> None:
        """Forget all classes, examples, results and settings, and close the folder."""
        self.forget()
        opening.close_project(self.images, self.display, samples=close_samples)
        self.listing = None

    # Training and predicting

    def configure(
        self, *, window: int | None = None, min_area: float | None = None, **parameters: Any
    ) -> None:
        """Set `TextureClassifier` parameters, a map's window, or the area of its smallest island.

        The area is in µm² if the image has a pixel size, and else in pixels.
        """
        document = self.project.document
        given = {"window": window, "min_area": min_area}
        of_maps: dict[str, Any] = {
            name: value for name, value in given.items() if value is not None
        }
        frozen: dict[str, Any] = {
            name: tuple(one) if isinstance(one, list) else one for name, one in parameters.items()
        }
        options = replace(document.options, **frozen)
        check_options(options)
        map_options = replace(document.map_options, **of_maps)
        self.project.edit(replace(document, options=options, map_options=map_options))

    def confine(self, image: ImageLike, regions: LayerLike) -> None:
        """Map only inside these regions, with areas for each; or with None, everywhere."""
        self._choose_map(image)
        self.set_compartments(image, regions)

    def set_compartments(self, image: ImageLike, regions: LayerLike) -> None:
        """Count an image's objects in each of these regions, by their classes or names.

        With a model of tissue, its classes are the compartments, and it maps only these regions.
        """
        layer = None if regions is None else self.images.layer(regions)
        shown = self.images.get(image)
        self.images.confine(shown, layer)
        appearance.clear_white_fill(layer, shown.source.layer)

    def measure_distance(self, compartment: str | None) -> None:
        """Give each object its distance to this compartment's border, which is negative inside."""
        tissue = self.project.tissue
        entries = self.project.document.entries
        drawn = compartment_names((tissue.snapshot.source(n), entries[n].within) for n in entries)
        check_compartment_name(
            compartment, tissue.model_classes if tissue.gives_compartments else drawn
        )
        self.project.edit(replace(self.project.document, distance_to=compartment or ""))

    @Job
    def train(
        self, image: ImageLike | None = None, regions: LayerLike = None
    ) -> Steps[Report | str]:
        """Learn from the examples of every image. Returns the score, or why there is none."""
        if image is not None:
            self._choose(image, regions)
        yield from self._catch_up()
        yield from self._train()
        return (yield from self.score.steps())

    @Job
    def score(self) -> Steps[Report | str]:
        """Cross-validate the examples. Returns the score, or why there is none."""
        task = self.project.task

        def is_wanted() -> bool:
            lesson = getattr(self.project.document, task.lesson_name)
            return lesson.examples is task.lesson.examples

        return (yield from task.score(is_wanted))

    @Job
    def update(self, *, live: bool = False) -> Steps[bool]:
        """Train, repaint what is in view, and score. Returns whether there was anything to learn.

        The `live` loop does not score, leaves an opened model alone, and waits quietly for
        examples.
        """
        if live:
            with self.display.keeping_results():
                self.images.sync_all(verify=False)
                yield from self.follow_view.steps()
                yield Work("Drawing", lambda _: None)  # before the slower features table
            return self.project.task.has_model
        with self.display.keeping_results():
            yield from self._catch_up()
            yield from self._train()
            yield from self.follow_view.steps()
        yield from self.score.steps()
        return True

    @Job
    def follow_view(self) -> Steps[None]:
        """Classify what is in view: the plane shown, or on a slide the part shown."""
        if (shown := self.images.current) is not None:
            yield from opening.add_objects(self.images, shown)
        if self.project.task.has_model:
            yield from self.project.task.train()
        if (shown := self.images.current) is not None:
            yield from self.view.follow(shown)

    @Job
    def predict(self, image: ImageLike, regions: LayerLike = None) -> Steps[pd.DataFrame]:
        """Classify the regions on every plane, show them, and return their table."""
        shown = self._choose(image, regions)
        shown.source.check_view(self.viewer)
        self.project.enrol(shown.id, self.project.task)
        results = yield from self.project.task.results({shown.entry.name: shown.id})
        self.display.redraw(shown)
        table = results.table()
        return table[table["note"] != NO_REGIONS]

    @Job
    def predict_map(self, image: ImageLike, *, confidence: bool = False) -> Steps[Labels]:
        """Give every pixel a class, and return the layer that shows them.

        In a project with no strokes and no model of tissue, this maps by the objects' model.
        """
        shown = self._choose_map(image)
        project = self.project
        if project.cells.has_model and not (
            project.tissue.gives_compartments or project.tissue.annotated
        ):
            model = yield from project.cells.train()
            project.open_model(model, Tissue, "The model is that of the objects.")
        self.tissue_view.with_confidence = confidence
        yield from self.predict_chosen.steps()
        return self.display.layers.get((shown.source.layer, "map"))

    @Job
    def predict_chosen(self) -> Steps[None]:
        """Classify all of the chosen image. Whole images are classified all at once."""
        if (shown := self.images.current) is None:
            raise Refusal("No image is chosen. Open one first.")
        self.images.sync(shown)
        shown.source.check_view(self.viewer)
        yield from opening.add_objects(self.images, shown)
        yield from self.view.follow(shown, everywhere=True)
        self.display.redraw(shown)

    # Looking over the results

    @Job
    def suggest(
        self, count: int = 12, *, like: Any = None, wait: bool = True
    ) -> Steps[pd.DataFrame]:
        """Train, and choose the cells of the whole folder whose classes would teach the most.

        Answer them with `correct`, also where the prediction is right, since `accuracy` counts
        those. One that you skip does not come again. A folder without objects is asked about
        image by image. An answer that disagrees with your others comes once more, with your class
        in `annotated`, and images that are unlike your examples come first.

        With tissue chosen, the rows are points: file, plane, centroid_row and centroid_column.

        Parameters
        ----------
        count : int
            How many cells to choose.
        like : a row of a table, optional
            Choose those that look most like this one instead.
        wait : bool
            Measure all images first. If not, begin with those that are ready.

        Returns
        -------
        DataFrame
            Rows like those of `table`. They have no predictions until two classes have examples.
        """
        project = self.project
        yield from self._catch_up(thoroughly=wait)
        images = project.cells.images.values()
        if (
            project.task is project.cells
            and images
            and not any(map(project.cells.is_ready, images))
        ):
            project.choose_task(WholeImages)
        with self.display.keeping_results():
            teacher = Teacher(project.task, project.question_log)
            return (yield from teacher.suggest(count, like, wait=wait))

    def accuracy(self) -> Estimate | None:
        """Say how often the model is right on this folder: `value`, from `low` to `high`.

        It comes from those rows of `suggest` that were drawn at random, and predicted before
        they were answered. It is None until ten of them are, which takes about three rounds,
        and again once images or classes are added.
        """
        return self.project.task.forecasts().accuracy()

    @Job
    def next_uncertain(self) -> Steps[tuple[PlaneIndex, Any]]:
        """Go to the region whose class would teach the most, and return its plane and label.

        In a folder it may be in another image, which is then opened. A point of tissue has its
        (row, column) in the place of a label.
        """
        self.images.sync_all(verify=False)
        task = self.project.task
        row = yield from Teacher(
            task, self.project.question_log, task.near_current
        ).next_uncertain()
        place = review.place_in(row, 0)
        yield from self.go_to.steps(**place)
        shape = self._shown(self.project.task.images[place["file"]]).source.shape
        return plane_index(place.get("plane", 0), shape), place.get("label", place.get("point", 1))

    @Job
    def go_to(
        self,
        file: str,
        plane: int | PlaneIndex = 0,
        label: int = 1,
        *,
        point: tuple[int, int] | None = None,
    ) -> Steps[None]:
        """Show the object of one row of `table`, or a map or a `point` in it, opening its image."""
        if (image := self.project.task.images.get(file)) is None:
            raise Refusal(f"There is no image {file!r} among the results. Give a row's file.")
        if not self.images.showing(image):
            yield from self._step_to([image])
        index = plane_index(plane, self._shown(image).source.shape)
        box = self.project.task.box_of(image, index, point or label)
        navigation.look_at(self.images, self.display, self._bring_forward(image), index, box)

    @Job
    def correct(self, rows: pd.DataFrame, name: str | None) -> Steps[None]:
        """Make rows of `table` or `suggest` examples of a class, also in closed images."""
        self.images.sync_all(verify=False, strict=False)
        yield from self.project.correct(rows, name)

    @Job
    def scatter(self, kind: str = "pca") -> Steps[pd.DataFrame]:
        """Place the examples along their first two "pca" or "lda" axes: x, y and class."""
        return (yield from review.scatter(self.project.task, kind))

    @Job
    def overview(self) -> Steps[pd.DataFrame]:
        """Place a sample of the folder's cells or images so that those which look alike are near.

        It needs no class. The rows are like those of `suggest`, with the columns x and y, and
        the mean of each marker.
        """
        yield from self._catch_up()
        return (yield from Teacher(self.project.task, self.project.question_log).overview())

    def class_profiles(self) -> pd.DataFrame:
        """Give the mean of each channel (down) in the examples of each class (across)."""
        self.images.sync_all(verify=False, strict=False)
        task = self.project.cells
        run(task.require_model())
        if task.examples is None:
            raise Refusal("The means are of the examples of a model. Train one first.")
        return class_profiles(task.examples)[0]

    @Job
    def summary(self) -> Steps[pd.DataFrame]:
        """Give the count and the area or volume of each class in the chosen image."""
        shown = self.images.current
        task = self.project.task
        if shown and task.has_model and shown.id in task.images.values():
            yield from self.predict_chosen.steps()
        return self.project.task.totals()

    @Job
    def results(self, *, measures: bool = False) -> Steps[Results]:
        """Classify every image of the results, and give the rows with their areas and check."""
        yield from self._catch_up()
        if (current := self.project.current) and current in self.project.task.images.values():
            self.project.enrol(current, self.project.task)
        return (yield from self.project.task.checked_results(measures=measures))

    @Job
    def table(self, *, measures: bool = False) -> Steps[pd.DataFrame]:
        """List every region, or each map's areas, of every image in the results.

        The results are the images that have been annotated or classified, and those of an opened
        folder, for the chosen task. Whatever its model has not seen yet is classified now.
        `measures` adds the shape and the intensity of each object, and needs no model.
        """
        if measures and not self.project.task.has_model:
            yield from self._catch_up()
            return (yield from measuring.measures_table(self.project))
        return (yield from self.results.steps(measures=measures)).table()

    @Job
    def shares(self, *, without_border: bool | None = None) -> Steps[pd.DataFrame]:
        """Give the count, share and area of each class per image, per group and in all.

        After a check, the totals are the corrected ones, with their limits. `without_border` leaves
        out the objects that an image's edge cuts, from now on.
        """
        if without_border is not None:
            self.project.edit(replace(self.project.document, without_border=without_border))
        results = yield from self.results.steps()
        return self.project.task.shares(results)

    @Job
    def compare_conditions(
        self, reference: str | None = None, *, of: str = "share"
    ) -> Steps[pd.DataFrame]:
        """Do as `mldcbp.compare_conditions`. The reference then holds for the report too."""
        results = yield from self.results.steps()
        task = self.project.task
        comparison = task.compare(results, reference or task.reference, of)
        if reference and len(comparison):
            self.project.edit(
                replace(self.project.document, reference=comparison["reference"].iloc[0])
            )
        return comparison

    @Job
    def start_spot_check(
        self, size: int = DEFAULT_SIZE, *, by_condition: bool = False
    ) -> Steps[pd.DataFrame]:
        """Draw a random sample of the objects, or of the maps' points. Returns no classes."""
        results = yield from self.results.steps()
        task = self.project.task
        check = task.draw_spot_check(results, size, by_condition=by_condition)
        self.project.edit(task.with_spot_check(check))
        return check.sample(results.rows)

    def judge(self, places: Sequence[int], name: str | None) -> SpotCheck:
        """Say what some rows of the spot check's sample really are. They are never trained on."""
        task = self.project.task
        if task.spot_check is None:
            raise Refusal("There is no spot check. Start one first.")
        check = task.spot_check.judge(places, name)
        self.project.edit(task.with_spot_check(check))
        return check

    @Job
    def start_count_check(
        self, size: int = DEFAULT_SQUARES, *, of: str | None = None, within: str | None = None
    ) -> Steps[pd.DataFrame]:
        """Draw random squares, whose cells you then give to `recount`.

        Parameters
        ----------
        size : int
            How many squares to draw. Each holds a handful of cells.
        of, within : str, optional
            The class and the compartment whose count you are after. More squares then lie where
            they narrow its interval.

        Returns
        -------
        DataFrame
            The file, top, left, bottom and right of each square. The last two are outside it.
        """
        results = yield from self.results.steps()
        aim = CountCheck(of=of or "", within=within or "")
        return (yield from counting.draw_squares(self.project, results, size, aim)).table()

    @Job
    def add_squares(
        self, size: int = DEFAULT_SQUARES, *, of: str | None = None, within: str | None = None
    ) -> Steps[pd.DataFrame]:
        """Go on with the count check, with the same aim unless you give another.

        Returns the squares that have been recounted, followed by the new ones.
        """
        results = yield from self.results.steps()
        aim: dict[str, Any] = {"of": of, "within": within}
        given = {name: value for name, value in aim.items() if value is not None}
        check = replace(counting.current_check(self.project), **given)
        return (yield from counting.draw_squares(self.project, results, size, check)).table()

    @Job
    def show_square(self, number: int) -> Steps[None]:
        """Show one square of the count check on the canvas, with its cells marked."""
        square = counting.current_check(self.project).squares[number]
        image = self.project.cells.images[square.file]
        if not self.images.showing(image):
            yield from self._step_to([image])
        rows = (yield from self.project.cells.results({square.file: image})).rows
        self.square_view.open(self._bring_forward(image), square, marked_cells(rows))

    def recount(self, number: int, cells: pd.DataFrame) -> None:
        """List every cell whose centre lies in a square, by row, column and class."""
        check = counting.current_check(self.project).recounted(number, pd.DataFrame(cells))
        self.project.edit(replace(self.project.document, count_check=check))

    @Job
    def checked_counts(self) -> Steps[pd.DataFrame]:
        """Give each class's `raw` count, and the `corrected` one with its 95% limits.

        There are rows for the whole images, whose `compartment` is empty, and for each compartment.
        `low` and `high` are the limits. The same four follow per mm², as in `corrected_per_mm2`.
        """
        counting.current_check(self.project)
        results = yield from self.results.steps()
        return counting.checked_counts(results, self.project.task.shares(results))

    @Job
    def learn_to_find(self) -> Steps[ObjectFinder]:
        """Fit the finder to the recounted squares, and find the objects of all images anew.

        Those squares then no longer count in the check. Objects that you have mended stay.
        """
        project = self.project
        self.images.sync_all(verify=False)
        learnt = counting.current_check(project).learnt_from()
        finder = yield from counting.fit_finder(project)
        self.square_view.close()
        project.edit(replace(project.document, count_check=learnt))
        project.history.clear()  # Undo would bring the squares back, but not the old objects
        yield from finding.find_again(self.images, self.display, finder)
        return finder

    # Files

    @Job
    def export(
        self,
        path: PathLike,
        *,
        measures: bool = False,
        probabilities: bool = False,
        empty_columns: bool = True,
        overwrite: bool = False,
    ) -> Steps[Path]:
        """Write results in the format that the file's ending names.

        A .csv file gets `table`, and an .html file a report. An .h5ad file gets the measures and
        the features as AnnData, and needs no model. A .geojson, .tif or .zarr file gets the classes
        of the chosen image, and with `probabilities` a map gets an image for each class beside it.
        Without `empty_columns`, a table leaves out the columns in which no row has anything.
        """
        target = check_target(path, overwrite=overwrite)
        suffix = target.suffix.lower()
        if suffix in {".csv", ".html"} and (probabilities or (measures and suffix == ".html")):
            wish = Option("probabilities" if probabilities else "measures")
            raise Refusal(f"A {suffix} file cannot hold ", wish, ". Leave that out.")
        if suffix == ".csv":
            rows = yield from self.table.steps(measures=measures)
            rows = rows if empty_columns else without_empty_columns(rows)
            yield Work("Writing", lambda _: write_table(rows, target, overwrite=overwrite))
            return target
        if is_h5ad(target) and ".h5ad" in self.project.task.formats and not probabilities:
            require_anndata()
            rows = yield from self.table.steps(measures=True)
            yield from measuring.write_with_features(
                self.project, rows, target, overwrite=overwrite
            )
            return target
        yield from self._catch_up()
        task = self.project.task
        if suffix == ".html":
            yield from review.write_report(task, self.project.look, target, overwrite=overwrite)
        else:
            wishes = {"measures": measures, "probabilities": probabilities}
            yield from task.export(target, **wishes, overwrite=overwrite)
        return target

    @Job
    def export_shares(self, path: PathLike, *, overwrite: bool = False) -> Steps[None]:
        """Write `shares` as CSV."""
        check_target(path, overwrite=overwrite)
        rows = yield from self.shares.steps()
        yield Work("Writing", lambda _: write_table(rows, path, overwrite=overwrite))

    @Job
    def save_model(self, path: PathLike, *, overwrite: bool = False) -> Steps[None]:
        """Write the chosen task's model to a file."""
        self.images.sync_all()
        model = yield from self.project.task.require_model()
        yield Work("Saving", lambda _: model.save(path, overwrite=overwrite))

    @Job
    def open_model(self, path: PathLike) -> Steps[TextureClassifier]:
        """Use a saved model in the place of one from the examples, and choose its task."""
        model = yield Work("Opening", lambda _: load_model(path))
        note = f"The model is from {Path(path).name}."
        self.project.open_model(model, self.project.task_for(model), note)
        return (yield from self.project.task.train())

    @Job
    def save_examples(self, path: PathLike, *, overwrite: bool = False) -> Steps[None]:
        """Save the project: all that you have said, to go on another day."""
        target = check_target(path, overwrite=overwrite)
        self.images.sync_all(strict=False)
        yield from saving.save(self.project, target, overwrite=overwrite)
        self.recovery.write(wait=not self.project.has_unsaved_work)

    @Job
    def open_examples(
        self, path: PathLike, *, folder: PathLike | None = None, replace: bool = False
    ) -> Steps[list[Path]]:
        """Add saved examples, and bring back the layers that were open.

        `folder` is where the images are now, if they have moved. Returns the files that were
        not found; their examples still count. With `replace`, the present project is
        forgotten first.
        """
        file = Path(path).expanduser()
        stored, stamp = yield from saving.read(file, Path(folder).expanduser() if folder else None)
        project = self.project
        if replace:
            self.new_project()
        project.file_stamps[file.resolve()] = stamp
        was_blank = project.document.is_blank
        is_resumed = yield from opening.restore(self.images, self.display, stored)
        is_recovery_copy = file.parent == self.recovery.path.parent
        if was_blank and is_resumed and not is_recovery_copy:
            project.saved = project.document.pruned
            project.path = file.resolve()
        return saving.missing_files(project)

    def _task_that_can_drop(self, name: str) -> Task:
        """Find a class's task, or refuse if a layer of the user's would bring the class back."""
        self.images.sync_all(verify=False, strict=False)
        task = self.project.task_with_class(name)
        value = task.classes.find(name).value
        for shown in self.images:
            layer = shown.strokes if shown.layer_for(type(task)) is shown.strokes else None
            if layer is not None and not is_our_strokes(layer) and (finest(layer) == value).any():
                raise Refusal(
                    f"Your layer {layer.name!r} has strokes of {name!r}. Erase its value {value} "
                    "there, or clear that image's examples, and try again."
                )
        return task

    def _choose(self, image: ImageLike, regions: LayerLike, *, strokes: bool = False) -> ShownImage:
        layer = None if regions is None else self.images.layer(regions)
        if strokes or is_our_strokes(layer):
            return self.images.choose(image, layer, Tissue)
        return self.images.choose(image, layer, WholeImages if layer is None else Cells)

    def _choose_map(self, image: ImageLike) -> ShownImage:
        return self.images.choose(image, self.images.get(image).strokes, Tissue)

    def _step_to(self, candidates: Sequence[ImageId]) -> Steps[str]:
        shown, remark = yield from opening.step_to_first(self.images, self.display, candidates)
        if self.project.task.has_model:
            yield from self.view.follow(shown)
        chosen = self.project.chosen_class
        if chosen and self.project.task.window:  # or the brush would be that of the image's mask
            self.choose_class(chosen.name)
        elif self.project.task.is_drawn:
            self.cell_view.shapes(shown)
        return remark

    def _catch_up(self, *, thoroughly: bool = True) -> Steps[None]:
        """Take in what has changed in the layers and, if `thoroughly`, on disk."""
        self.images.sync_all(verify=thoroughly)
        outdated = (yield from folders.notice_changes(self.project)) if thoroughly else []
        for shown in filter(None, map(self.images.showing, outdated)):
            opening.close_layers(self.images, self.display, shown)
            yield from folders.notice_changes(self.project)
            with suppress(Refusal, OSError):  # its row in the table gives the reason
                yield from opening.step_to_first(self.images, self.display, [shown.id])

    def _train(self) -> Steps[None]:
        """Train on the examples. An opened model gives way only once that has worked."""
        task = self.project.task
        document = task.with_lesson(replace(task.lesson, opened=None))
        yield from type(task)(replace(task.snapshot, document=document)).train()
        task = self.project.view(type(task))
        self.project.edit(task.with_lesson(replace(task.lesson, opened=None)))

    def _shown(self, image: ImageId) -> ShownImage:
        if (shown := self.images.showing(image)) is None:
            raise Refusal("That image has been closed. Open it again to see it.")
        return shown

    def _bring_forward(self, image: ImageId) -> ShownImage:
        shown = self._shown(image)
        if image != self.project.current:
            self.images.choose(shown.source.layer, shown.layer, self.project.task_type)
            navigation.reveal(self.images, self.display, shown)
        return shown
