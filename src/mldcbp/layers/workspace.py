"""Everything that can be done in a viewer, for the console and for the widgets alike."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from napari.layers import Image, Labels, Layer, Shapes

from mldcbp.batch.runs import Batch
from mldcbp.classifier.examples import TooFewClasses
from mldcbp.classifier.texture import TextureClassifier, load_model
from mldcbp.core.atomic import PathLike, check_target
from mldcbp.core.image import UNNAMED, PlaneIndex, check_pixel_size
from mldcbp.core.regions import Regions, plane_index
from mldcbp.core.schema import NO_REGIONS, is_area_table
from mldcbp.datasets.dataset import Dataset
from mldcbp.datasets.listing import Listing
from mldcbp.datasets.own_regions import OwnRegions
from mldcbp.datasets.source import Content
from mldcbp.descriptors import Descriptor, get_descriptor
from mldcbp.evaluation import profiles
from mldcbp.evaluation.report import Report
from mldcbp.evaluation.spot_check import DEFAULT_SIZE, Estimate, SpotCheck
from mldcbp.features.cytoplasm import check_width
from mldcbp.features.windows import check_window
from mldcbp.io.h5ad import is_h5ad
from mldcbp.io.tables import write_table
from mldcbp.layers import (
    choices,
    clicks,
    code_layers,
    features_table,
    files,
    finding,
    in_view,
    navigation,
    reader,
    switching,
)
from mldcbp.layers.annotated_layer import AnnotatedLayer
from mldcbp.layers.display import Display, clear_white_fill
from mldcbp.layers.geometry import labels_on, shape_outlines
from mldcbp.layers.layer_image import finest
from mldcbp.layers.open_images import OpenImages, kind_of
from mldcbp.layers.strokes import is_our_strokes, new_strokes_layer
from mldcbp.project import (
    accuracy,
    compartments,
    explaining,
    folders,
    histograms,
    maps,
    persistence,
    prediction,
    results,
    review,
    teaching,
    training,
)
from mldcbp.project.annotations import Kind
from mldcbp.project.entry import ImageEntry
from mldcbp.project.jobs import Job, Steps, Task
from mldcbp.project.project import Project
from mldcbp.project.recovery import Recovery
from mldcbp.segmentation.finder import ObjectFinder, Segmenter
from mldcbp.segmentation.from_maps import objects_from_map

_WORKSPACES: WeakKeyDictionary[Any, "Workspace"] = WeakKeyDictionary()

ImageLike: TypeAlias = Image | str
LayerLike: TypeAlias = Layer | str | None


def workspace(viewer: Any) -> "Workspace":
    """The viewer's one workspace, which its widgets share.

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
        self.recovery = Recovery(self.project)
        viewer.layers.events.inserted.connect(reader.outline_new_labels)

    @property
    def viewer(self) -> Any:
        return self.images.viewer

    @property
    def model(self) -> TextureClassifier | None:
        """The model of the chosen job: of objects and whole images, or of tissue.

        Set it to use one of your own, which chooses its job. Its classes join by name.
        """
        return self.project.model

    @model.setter
    def model(self, model: TextureClassifier) -> None:
        self.project.adopt_model(model, None)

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
        pixel_size : float, optional
            In µm, in place of what the file says. It holds until you give another.
        """
        shown = self.images.get(image)
        layer = shown.source.layer
        if channel_axis is not None and (layer.rgb or not 0 <= channel_axis < layer.ndim - 2):
            raise ValueError(
                f"Axis {channel_axis} of {layer.name!r} cannot hold channels. Only an axis before "
                "the rows and columns can, counted from 0."
            )
        if not 0 <= level < len(layer.level_shapes):
            raise ValueError(
                f"{layer.name!r} has levels 0 to {len(layer.level_shapes) - 1}, not {level}."
            )
        count = layer.ndim - 2 - (channel_axis is not None)
        if planes is not None and (len(planes) != count or set(planes.upper()) - {*"ZTR", UNNAMED}):
            raise ValueError(f"{layer.name!r} has {count} axes of planes. Give Z, T or Q for each.")
        if downsample is not None and not downsample >= 1:
            raise ValueError(
                f"downsample is {downsample}. Give 1 for the full resolution, or more."
            )
        before = shown.source.reading()
        shown.reread(
            self.images.plane(shown),
            channel_axis=channel_axis,
            companions=[self.images.layer(other) for other in companions],
            plane_axes=planes and planes.upper(),
            tracks=tracks,
            downsample=float(layer.downsample_factors[level][-1]) if level else downsample,
            given_size=check_pixel_size(pixel_size) or shown.source.given_size,
        )
        with suppress(ValueError):  # layers that no longer fit are refused by the next job
            self.images.sync(shown)
        if shown.entry.is_listed:
            old = vars(before)
            new = vars(shown.source.reading())
            changes = {n: new[n] for n in ("planes", "tracks", "downsample") if new[n] != old[n]}
            changes |= {"pixel_size": new["pixel_size"], "calibrated": True} if pixel_size else {}
            yield from folders.read_alike(self.project, changes)
        self.project.note_edit()

    def set_group(self, image: ImageLike, group: str) -> None:
        """Images of one group, such as an animal or a slide, are held out and summed together."""
        entry = self.images.get(image).entry
        entry.source = dataclasses.replace(entry.source, group=group.strip())
        self.project.note_edit()

    def group_by_name(self, pattern: str) -> None:
        """Give every image the group that a regular expression finds in its file's name."""
        folders.group_by_pattern(self.project, pattern)

    def set_condition(self, group: str, condition: str) -> None:
        """Say which treatment a group had. An image without a group is given by its name."""
        folders.set_condition(self.project, group, condition)

    def open_plate_map(self, path: PathLike) -> str:
        """Take each well's or file's condition from a CSV file. Returns any remarks."""
        entries = list(results.entries_in_results(self.project).values())
        return folders.use_plate_map(self.project, entries, Path(path))

    @Job
    def open_listing(self, listing: Listing) -> Steps[None]:
        """Make the images of a listing those of the results, and open the first."""
        switching.open_listing(self.images, self.display, listing)
        yield from self._step_to(folders.listed(self.project))

    @Job
    def show_batch(self, batch: Batch, table: pd.DataFrame) -> Steps[None]:
        """Take over the model, images and `table` of a finished batch, and open its first image."""
        project, model, listing = self.project, batch.analysis.model, batch.listing  # type: ignore[attr-defined]
        kind = Kind.REGION if listing.by_region else Kind.IMAGE
        kind = Kind.STROKE if is_area_table(table) else kind
        switching.open_listing(self.images, self.display, listing, confining=kind is Kind.STROKE)
        project.set_kind(kind)
        if project.model is None or project.model.head_ is not model.head_:
            project.adopt_model(model, kind)
        folders.take_results(project, table, model.classes_.tolist(), batch.versions)
        yield from self._step_to(folders.listed(project))

    @Job
    def open_folder(self, folder: PathLike, *, axes: str | None = None) -> Steps[int]:
        """Open the first image of a folder, with its mask. Returns how many images there are.

        The results are then of this folder, while examples from other images still count.
        `axes`, such as "CYX", overrides what the files say. Subfolders become groups.
        """
        listing = yield from folders.list_images(self.project, folder, axes)
        yield from self.open_listing.steps(listing)
        return len(listing.images)

    @Job
    def next_image(self, step: int = 1) -> Steps[str]:
        """Close the folder's image that is open, and open and classify the one after it.

        Returns a sentence about any files that were passed over because they cannot be read.
        """
        return (yield from self._step_to(folders.onwards(self.project, step)))

    @Job
    def open_regions(self, image: ImageLike, path: PathLike) -> Steps[Shapes]:
        """Add an ImageJ or QuPath file as shapes that lie on the image."""
        source = self.images.get(image).source
        return (yield from files.open_regions(self.images, self.display, source, path))

    @Job
    def open_sample(self, dataset: Dataset, per_class: int = 4) -> Steps[list[Image]]:
        """Add some images of each class as layers that are examples of it."""
        sample = dataset.sample(per_class)
        return (
            yield from files.lay_out(
                self.images, self.display, sample, range(len(sample)), with_classes=True
            )
        )

    @Job
    def look_at(self, dataset: Dataset, numbers: Sequence[int]) -> Steps[list[Image]]:
        """Lay out some images of a data set, in the place of those last looked at."""
        return (
            yield from files.lay_out(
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
        within: LayerLike = None,
    ) -> Steps[Labels | None]:
        """Find nuclei or cells, and choose them. Images without a mask then get theirs alike.

        The options are those of `mldcbp.find_objects`. `within` is a layer of regions in this
        image. Densities are then taken over their area.
        """
        regions = None if within is None else self.regions_of(image, within).source
        shown = self.images.choose(image, None, Kind.REGION)
        estimate = partial(ObjectFinder.estimate, shown.entry.image, diameter, channel)
        finder = yield Task("Estimating the size", lambda _: estimate(segmenter=segmenter))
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

    @Job
    def objects_from_map(self, image: ImageLike, name: str) -> Steps[Labels | None]:
        """Turn one class of an image's map into objects, and choose them."""
        shown = self._choose_map(image)
        value = self.project.classes.find(name).value
        whole = yield from maps.predict_map(self.project, shown.entry)
        labels = yield Task(
            "Finding objects",
            lambda progress: whole.on_image_grid(
                objects_from_map(whole.labels, value, progress=progress)
            ),
        )
        if not self.display.shows(shown.source):
            return None
        return files.show_objects(self.images, shown, labels, OwnRegions.of(labels, "map"))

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
        `scale` is as for `mldcbp.codes`.
        """
        source = self.images.get(image).source
        coder = get_descriptor(descriptor)
        source.check_view(self.viewer)
        return (yield from code_layers.code_maps(self.display, source, coder, scale, full=full))

    @Job
    def histograms(
        self,
        image: ImageLike,
        regions: LayerLike = None,
        *,
        descriptor: str | Descriptor = "MLD-CBP",
    ) -> Steps[pd.DataFrame]:
        """A row per region: what it is, and then its counts, as `mldcbp features` gives them."""
        shown = self.images.get(image)
        shown.source.check_view(self.viewer)
        layer = None if regions is None else self.images.layer(regions)
        if layer and features_table.is_new(layer) and features_table.listed_classes(layer):
            self._choose(image, layer)  # so that the classes which it came with count
        content = Content(shown.source.image(), self.regions_of(image, regions))
        source = dataclasses.replace(shown.entry.source, content=content)
        entry = dataclasses.replace(shown.entry, source=source, known_placements={})
        coder = get_descriptor(descriptor)
        return (yield from histograms.of_regions(self.project, entry, kind_of(layer), coder))

    def regions_of(self, image: ImageLike, regions: LayerLike) -> Regions:
        """What a layer divides an image into."""
        source = self.images.get(image).source
        if regions is None:
            return Regions(None, source.shape)
        layer = self.images.layer(regions)
        found = (
            shape_outlines(layer, source)
            if isinstance(layer, Shapes)
            else labels_on(layer, source).copy()
        )
        return Regions.of(found, source.image())

    @Job
    def class_counts(
        self, *, descriptor: str | Descriptor = "MLD-CBP"
    ) -> Steps[dict[str, np.ndarray]]:
        """For each class, the histograms of its examples in every image."""
        self.images.sync_all()
        return (yield from histograms.of_classes(self.project, get_descriptor(descriptor)))

    def class_histograms(self, *, descriptor: str | Descriptor = "MLD-CBP") -> pd.DataFrame:
        """A row per class: the mean share of each bin over its examples."""
        found = self.class_counts(descriptor=descriptor)
        return pd.DataFrame(
            {name: histograms.mean_shares(counts) for name, counts in found.items()}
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
        shown = self.images.get(image)
        plane = self.images.plane(shown)
        coder = get_descriptor(descriptor)
        columns = np.atleast_1d(column).tolist()
        return (yield from code_layers.highlight(self.display, shown.source, plane, coder, columns))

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
        has_cells = self.project.kind is Kind.REGION and isinstance(layer, Labels)
        cells = self.regions_of(image, layer) if has_cells else None
        values = yield from explaining.evidence_map(
            self.project, source.image(), cells, first, second
        )
        if not self.display.shows(source):
            return None
        colours = [self.project.classes.find(name).colour for name in (first, second)]
        return code_layers.show_evidence(self.display, source, values, (first, second), colours)

    @Job
    def nearest_examples(
        self, image: ImageLike, label: int | tuple[int, ...], count: int = 4
    ) -> Steps[pd.DataFrame]:
        """A row for an object, and then for the examples that the model finds most like it."""
        shown = self.images.get(image)
        self.images.sync_all()
        plane, number = clicks.place_of(self.images, shown, label)
        return (
            yield from explaining.nearest_examples(self.project, shown.entry, plane, number, count)
        )

    # Classes and examples

    def add_class(self, name: str = "", *, colour: str = "") -> None:
        with self.project.step():
            self.project.classes.add(name, colour=colour)

    def rename_class(self, name: str, new_name: str) -> None:
        self.change_class(name, name=new_name)

    def change_class(self, old_name: str, /, **changes: Any) -> None:
        """Give a class another `name` or `colour`, or say that it is `background` in maps."""
        classes = self.project.job_with_class(old_name).classes
        with self.project.step():
            classes.change(classes.find(old_name), **changes)

    def remove_class(self, name: str) -> None:
        """Remove a class with its examples, and a model that predicts it."""
        job = self.project.job_with_class(name)
        object_class = job.classes.find(name)
        for layer in (shown.strokes for shown in self.images if job is self.project.tissue):
            if (
                layer is not None
                and not is_our_strokes(layer)
                and (finest(layer) == object_class.value).any()
            ):
                raise ValueError(
                    f"Your layer {layer.name!r} has strokes of {name!r}. Erase its value "
                    f"{object_class.value} there, or clear that image's examples, and try again."
                )
        self.images.sync_all(verify=False)
        self.project.remove_class(job, object_class)

    def choose_class(self, name: str) -> None:
        """Make the next click, or the next stroke, give this class."""
        object_class = self.project.take_class(name)
        shown = self.images.current
        self.project.classes.choose(object_class)
        if shown is not None and self.project.kind is Kind.STROKE:
            layer = self.strokes(shown.source.layer, shown.strokes)
            layer.selected_label = object_class.value
            layer.mode = "paint"
        elif shown is not None and shown.layer is not None:
            shown.layer.mode = "pan_zoom"
        if shown is not None and shown.layer is not None:
            self.viewer.layers.selection.active = shown.layer
        self.project.changed.emit()

    def annotate(
        self, image: ImageLike, regions: LayerLike, classes: str | Mapping[Any, str | None]
    ) -> None:
        """Give labels a class; None takes it away.

        In a stack, a key (*plane, label) names its plane. A whole image takes just a class.
        """
        if regions is not None and not isinstance(classes, Mapping):
            raise TypeError('Give the regions their classes by label, as in {7: "mitotic"}.')
        shown = self._choose(image, regions)
        project = self.project
        given = classes if isinstance(classes, Mapping) else {1: classes}
        with project.step():
            values = {
                clicks.place_of(self.images, shown, key): None
                if name is None
                else project.classes.named(name).value
                for key, name in given.items()
            }
            project.annotate(shown.entry, project.kind, values)

    def click(self, position: Sequence[float]) -> None:
        """Give the region at a world position the chosen class, or take that away again."""
        clicks.click(self.images, position)

    def box(self, corner: Sequence[float], opposite: Sequence[float]) -> int:
        """Give the chosen class to the regions between two world positions. Returns how many."""
        return clicks.box(self.images, corner, opposite)

    @Job
    def annotate_from(self, image: ImageLike, regions: LayerLike, marks: Layer | str) -> Steps[int]:
        """Take classes from Points or a painted Labels layer, or strokes from Shapes.

        Returns how many regions or strokes got a class.
        """
        shown = self._choose(image, regions)
        return (yield from clicks.take_classes(self.images, shown, self.images.layer(marks)))

    def strokes(self, image: ImageLike, layer: Labels | str | None = None) -> Labels:
        """Choose the layer to paint in for a map; without `layer`, one is made."""
        shown = self.images.get(image)
        if layer is None and is_our_strokes(shown.strokes):
            layer = shown.strokes
        elif layer is None:
            layer = self.viewer.add_layer(new_strokes_layer(shown.source))
        return self.images.choose(image, layer, Kind.STROKE).strokes or self.strokes(image)

    def undo(self) -> None:
        """Take back the last step; or the last stroke of a brush in one of your own layers."""
        active = self.viewer.layers.selection.active
        shown = self.images.current
        if isinstance(active, Labels) and active.mode != "pan_zoom" and not is_our_strokes(active):
            active.undo()
        elif (
            shown
            and self.project.kind is Kind.STROKE
            and shown.layer
            and not is_our_strokes(shown.layer)
        ):
            shown.layer.undo()
        else:
            self.images.sync_all(verify=False)
            self.project.undo()
        self.images.sync_all(verify=False)

    def forget(self, image: ImageLike | None = None) -> None:
        """Drop the examples of one image, or of all."""
        chosen = list(self.images) if image is None else [self.images.get(image)]
        for shown in chosen:
            with suppress(ValueError):
                self.images.sync(shown, verify=False)
            shown.strokes = shown.strokes if is_our_strokes(shown.strokes) else None
        self.project.forget(self.project.entries if image is None else [chosen[0].entry])

    def forget_closed(self) -> None:
        """Drop the examples and the results of images that are no longer open."""
        closed = [entry for entry in self.project.entries if not entry.is_open]
        self.project.forget(closed)
        self.project.entries = [entry for entry in self.project.entries if entry.is_open]
        self.project.changed.emit()

    def new_project(self, *, close_samples: bool = False) -> None:
        """Forget all classes, examples, results and settings, and close the folder."""
        self.forget()
        switching.close_project(self.images, self.display, samples=close_samples)

    # Training and predicting

    def configure(
        self, *, window: int | None = None, min_area: float | None = None, **parameters: Any
    ) -> None:
        """Set `TextureClassifier` parameters, a map's window, or the area of its smallest island.

        The area is in µm² if the image has a pixel size, and else in pixels.
        """
        check_width(parameters.get("cytoplasm") or 0)
        area = self.project.min_area if min_area is None else min_area
        self.project.configure(check_window(window or self.project.window), area, **parameters)

    def confine(self, image: ImageLike, regions: LayerLike) -> None:
        """Map only inside these regions, with areas for each; or with None, everywhere."""
        self._choose_map(image)
        self.set_compartments(image, regions)

    def set_compartments(self, image: ImageLike, regions: LayerLike) -> None:
        """Count an image's objects in each of these regions, by their classes or names.

        With a model of tissue, its classes are the compartments, and it maps only these regions.
        """
        layer = None if regions is None else self.images.layer(regions)
        self.images.confine(self.images.get(image), layer)
        clear_white_fill(layer)
        self.project.note_edit()

    def measure_distance(self, compartment: str | None) -> None:
        """Give each object its distance to this compartment's border, which is negative inside."""
        compartments.compartments_of(self.project).check_name(compartment)
        self.project.distance_to = compartment or ""
        self.project.changed.emit()

    @Job
    def train(
        self, image: ImageLike | None = None, regions: LayerLike = None
    ) -> Steps[Report | str]:
        """Learn from the examples of every image. Returns the score, or why there is none."""
        if image is not None:
            self._choose(image, regions)
        self.images.sync_all()
        yield from training.train(self.project)
        return (yield from training.score(self.project))

    @Job
    def update(self, *, live: bool = False) -> Steps[bool]:
        """Train, repaint what is in view, and score. Returns whether there was anything to learn.

        The `live` loop does not score, leaves a model from elsewhere alone, and waits quietly for
        examples.
        """
        self.images.sync_all(verify=not live)
        if live and self.project.active.model_is_adopted:
            yield from self.follow_view.steps()
            return True
        try:
            with self.display.keeping_results():
                yield from training.train(self.project)
                yield from self.follow_view.steps()
                yield Task("Drawing", lambda _: None)  # before the slower features table
            if not live:
                yield from training.score(self.project)
        except TooFewClasses:
            if not live:
                raise
            if (job := self.project.active).examples is not None:
                job.score = "This model is from examples that you have since removed."
                self.project.changed.emit()
            return False
        return True

    @Job
    def follow_view(self) -> Steps[None]:
        """Classify what is in view: the plane shown, or on a slide the part shown."""
        yield from in_view.follow_view(self.images, self.display)

    @Job
    def predict(self, image: ImageLike, regions: LayerLike = None) -> Steps[pd.DataFrame]:
        """Classify the regions on every plane, show them, and return their table."""
        shown = self._choose(image, regions)
        shown.source.check_view(self.viewer)
        entries = {shown.entry.name: shown.entry}
        table = yield from prediction.table(self.project, entries, self.project.kind)
        self.display.redraw(shown)
        return table[table["note"] != NO_REGIONS]

    @Job
    def predict_map(self, image: ImageLike, *, confidence: bool = False) -> Steps[Labels]:
        """Give every pixel a class, and return the layer that shows them.

        In a project with no strokes and no model of tissue, this maps by the objects' model.
        """
        shown = self._choose_map(image)
        project = self.project
        shown.source.check_view(self.viewer)
        if project.objects.model and not (project.model or project.example_counts(strokes=True)):
            project.adopt_model(
                project.objects.model, Kind.STROKE, "The model is that of the objects."
            )
        project.with_confidence = confidence
        yield from maps.predict_map(self.project, shown.entry)
        self.display.redraw(shown)
        return self.display.layers.get((shown.source.layer, "map"))

    @Job
    def predict_chosen(self) -> Steps[None]:
        """Classify all of the chosen image. Whole images are classified all at once."""
        if (shown := self.images.current) is None:
            raise ValueError("No image is chosen. Open one first.")
        self.images.sync(shown)
        if self.project.kind is Kind.STROKE:
            shown.source.check_view(self.viewer)
            yield from maps.predict_map(self.project, shown.entry)
        else:
            yield from in_view.predict_planes(self.images, self.display, shown, every_plane=True)
        self.display.redraw(shown)

    # Looking over the results

    @Job
    def suggest(
        self, count: int = 12, *, like: Any = None, wait: bool = True
    ) -> Steps[pd.DataFrame]:
        """Train, and choose the cells of the whole folder whose classes would teach the most.

        Answer them with `correct`, also where the prediction is right, since `accuracy` counts
        those. One that you skip does not come again. A folder without objects is asked about
        image by image.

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
        self.images.sync_all(verify=False)
        entries = results.entries_in_results(self.project).values()
        lacks_objects = entries and not any(entry.source.regions for entry in entries)
        if self.project.kind is Kind.REGION and lacks_objects:
            self.project.set_kind(Kind.IMAGE)
            self.project.changed.emit()
        with self.display.keeping_results():
            return (yield from teaching.suggest(self.project, count, like, wait=wait))

    def accuracy(self) -> Estimate | None:
        """How often the model is right on this folder: `value`, from `low` to `high`.

        It comes from those cells of `suggest` that were drawn at random, and predicted before
        they were answered. It is None until ten of them are, which takes about three rounds.
        """
        return accuracy.forecasts(self.project).accuracy()

    @Job
    def next_uncertain(self) -> Steps[tuple[PlaneIndex, int]]:
        """Go to the region whose class would teach the most, and return its plane and label.

        In a folder it may be in another image, which is then opened.
        """
        self.images.sync_all(verify=False)
        place = review.place_in((yield from teaching.next_uncertain(self.project)), 0)
        yield from self.go_to.steps(**place)
        shape = self._shown(results.entries_in_results(self.project)[place["file"]]).source.shape
        return plane_index(place.get("plane", 0), shape), place.get("label", 1)

    @Job
    def go_to(self, file: str, plane: int | PlaneIndex = 0, label: int = 1) -> Steps[None]:
        """Show the object of one row of `table`, opening its image if that is closed."""
        if (entry := results.entries_in_results(self.project).get(file)) is None:
            raise ValueError(f"There is no image {file!r} among the results. Give a row's file.")
        if not entry.is_open:
            yield from self._step_to([entry])
        self._look_at(entry, plane_index(plane, self._shown(entry).source.shape), label)

    @Job
    def go_to_example(self, number: int) -> Steps[None]:
        """Show the example in one row of `scatter`."""
        entry, plane, box = review.example_place(self.project, number)
        if not entry.is_open:
            yield from self._step_to([entry])
        self._look_at_box(entry, plane, box)

    @Job
    def correct(self, rows: pd.DataFrame, name: str | None) -> Steps[None]:
        """Make some rows of `table` examples of a class, whether or not their images are open."""
        yield from review.correct(self.project, rows, name)

    @Job
    def scatter(self, kind: str = "pca") -> Steps[pd.DataFrame]:
        """The examples along their first two "pca" or "lda" axes: x, y and class."""
        return (yield from review.scatter(self.project, kind))

    def class_profiles(self) -> pd.DataFrame:
        """The mean of each channel (down) in the examples of each class (across)."""
        if (examples := self.project.objects.examples) is None:
            raise ValueError("The means are of the examples of a model. Train one first.")
        return profiles.class_profiles(examples)[0]

    @Job
    def summary(self) -> Steps[pd.DataFrame]:
        """The count and the area of each class in the chosen image."""
        entry = self.project.current
        if entry and self.project.kind in entry.kinds and self.model:
            yield from self.predict_chosen.steps()
        return results.totals(self.project)

    @Job
    def table(self, *, measures: bool = False) -> Steps[pd.DataFrame]:
        """Every region, or each map's areas, of every image in the results, open or closed.

        The results are the images that have been annotated or classified, and those of an opened
        folder, for the chosen job. Whatever its model has not seen yet is classified now.
        `measures` adds the shape and the intensity of each object.
        """
        self.images.sync_all()
        return (yield from results.table(self.project, measures=measures))

    @Job
    def shares(self, *, without_border: bool | None = None) -> Steps[pd.DataFrame]:
        """The count, share and area of each class per image, per group and in all.

        `without_border` leaves out the objects that an image's edge cuts, from now on.
        """
        if without_border is not None:
            self.project.without_border = without_border
        return results.summarise(self.project, (yield from self.table.steps()))

    @Job
    def compare_conditions(
        self, reference: str | None = None, *, of: str = "share"
    ) -> Steps[pd.DataFrame]:
        """As `mldcbp.compare_conditions`. The reference holds from now on, for the report too."""
        table = yield from self.table.steps()
        project = self.project
        comparison = results.compare(project, table, reference or results.reference_of(project), of)
        project.reference = next(iter(comparison["reference"]), project.reference)
        return comparison

    @Job
    def start_spot_check(
        self, size: int = DEFAULT_SIZE, *, by_condition: bool = False
    ) -> Steps[pd.DataFrame]:
        """Draw a random sample of the predictions. Returns their places, not their classes."""
        table = yield from self.table.steps()
        project = self.project
        if is_area_table(table):
            raise ValueError("A spot check is of objects or whole images. Choose those first.")
        check = SpotCheck.draw(
            table, size, without_border=project.without_border, by_condition=by_condition
        )
        project.spot_check = check
        project.changed.emit()
        return (
            table.iloc[check.rows_in(table)]
            .filter(["file", "plane", "label"])
            .reset_index(drop=True)
        )

    def judge(self, places: Sequence[int], name: str | None) -> SpotCheck:
        """Say what some rows of the spot check's sample really are. They are never trained on."""
        if self.project.spot_check is None:
            raise ValueError("There is no spot check. Start one first.")
        check = self.project.spot_check = self.project.spot_check.judge(places, name)
        self.project.changed.emit()
        return check

    # Files

    @Job
    def export(
        self,
        path: PathLike,
        *,
        measures: bool = False,
        probabilities: bool = False,
        overwrite: bool = False,
    ) -> Steps[Path]:
        """Write results in the format that the file's ending names.

        A .csv file gets `table`, an .h5ad file the same as AnnData, and an .html file a report. A
        .geojson, .tif or .zarr file gets the classes of the chosen image, and with `probabilities`
        a map gets an image for each class beside it.
        """
        target = check_target(path, overwrite=overwrite)
        if is_h5ad(target):
            self.images.sync_all()
            yield from results.export_h5ad(self.project, target, overwrite=overwrite)
        elif (suffix := target.suffix.lower()) in {".csv", ".html"}:
            rows = yield from self.table.steps(measures=measures)
            if suffix == ".csv":
                yield Task("Writing", lambda _: write_table(rows, target, overwrite=overwrite))
            else:
                yield from review.write_report(self.project, rows, target, overwrite=overwrite)
        else:
            self.images.sync_all()
            if probabilities:
                yield from results.export_probabilities(self.project, target, overwrite=overwrite)
            yield from results.export_image(self.project, target, overwrite=overwrite)
        return target

    @Job
    def export_shares(self, path: PathLike, *, overwrite: bool = False) -> Steps[None]:
        """Write `shares` as CSV."""
        check_target(path, overwrite=overwrite)
        rows = yield from self.shares.steps()
        yield Task("Writing", lambda _: write_table(rows, path, overwrite=overwrite))

    @Job
    def save_model(self, path: PathLike, *, overwrite: bool = False) -> Steps[None]:
        model = prediction.require_model(self.project)
        yield Task("Saving", lambda _: model.save(path, overwrite=overwrite))

    @Job
    def open_model(self, path: PathLike) -> Steps[TextureClassifier]:
        model = yield Task("Opening", lambda _: load_model(path))
        self.project.adopt_model(model, None, f"The model is from {Path(path).name}.")
        return prediction.require_model(self.project)

    @Job
    def save_examples(self, path: PathLike, *, overwrite: bool = False) -> Steps[None]:
        """Keep the classes, examples, edited masks, groups and settings, to go on another day."""
        target = check_target(path, overwrite=overwrite)
        self.images.sync_all(strict=False)
        yield from persistence.save(self.project, target, overwrite=overwrite)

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
        stored, stamp = yield from persistence.read(
            file, Path(folder).expanduser() if folder else None
        )
        if replace:
            self.new_project()
        self.project.file_stamps[file.resolve()] = stamp
        was_empty = not any(entry.has_work for entry in self.project.entries)
        yield from switching.restore(self.images, self.display, stored)
        if was_empty:
            self.recovery.note_opened(file)
        return persistence.missing_files(self.project)

    def _choose(
        self, image: ImageLike, regions: LayerLike, *, strokes: bool = False
    ) -> AnnotatedLayer:
        layer = None if regions is None else self.images.layer(regions)
        return self.images.choose(image, layer, kind_of(layer, strokes=strokes))

    def _choose_map(self, image: ImageLike) -> AnnotatedLayer:
        return self.images.choose(image, self.images.get(image).strokes, Kind.STROKE)

    def _step_to(self, entries: list[ImageEntry]) -> Steps[str]:
        remark = yield from switching.step_to_first(self.images, self.display, entries)
        if self.project.kind is Kind.STROKE and (object_class := self.project.classes.current):
            self.choose_class(object_class.name)  # or the brush would be that of the image's mask
        return remark

    def _shown(self, entry: ImageEntry) -> AnnotatedLayer:
        if (shown := self.images.showing(entry)) is None:
            raise ValueError(f"{entry.name} has been closed. Open it again to see it.")
        return shown

    def _look_at(self, entry: ImageEntry, plane: PlaneIndex, label: int) -> None:
        self._look_at_box(entry, plane, review.box_of(entry, self.project.kind, plane, label))

    def _look_at_box(self, entry: ImageEntry, plane: PlaneIndex, box: np.ndarray) -> None:
        shown = self._shown(entry)
        if entry is not self.project.current:
            self.images.choose(shown.source.layer, shown.layer, self.project.kind)
            navigation.reveal(self.images, self.display, shown)
        navigation.look_at(self.images, self.display, shown, plane, box)
