"""The task of cells: it learns from some objects, and gives the others a class.

A whole image is one object, which fills its image.
"""

import zlib
from collections import deque
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from mldcbp.batch.engine import Outcome, failures_last, on_one_bar
from mldcbp.batch.placing import Compartments, with_places
from mldcbp.batch.predict import Classify
from mldcbp.batch.source import Content, ImageSource, origin_of
from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.classifier.examples import Examples, region_examples
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.presets import input_spec_for
from mldcbp.classifier.regions.predictions import as_classified, with_user_classes
from mldcbp.core.annotated import AnnotatedImage, RegionKey
from mldcbp.core.columns import Columns, join, named
from mldcbp.core.image import PlaneIndex
from mldcbp.core.messages import Message, Option, Refusal
from mldcbp.core.outlines import Outline
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import SIDES, Frame, Regions, plane_index, plane_name
from mldcbp.features.families.paper import CodeCounts
from mldcbp.io.rois.exports import export_predictions
from mldcbp.project.annotations import (
    Annotation,
    ObjectKey,
    object_key,
    object_of_row,
    object_under,
    outline_of,
)
from mldcbp.project.crops import Cropper, Crops
from mldcbp.project.document import Document, ImageId
from mldcbp.project.jobs import Steps, Work, single
from mldcbp.project.pool import RegionSubjects, Subjects
from mldcbp.project.task import Placements, Task
from mldcbp.project.tissue import Tissue
from mldcbp.results.checks import SpotCheck
from mldcbp.results.compartments import Territory
from mldcbp.results.counts import CountCheck, Recount, readable_files
from mldcbp.results.methods import ReportContent
from mldcbp.results.shares import counted_rows
from mldcbp.results.table import ImageRows, Results
from mldcbp.results.thumbnails import Overlay

_NO_OBJECTS = "It has no objects yet. Choose its segmentation, or press Find cells."


class Cells(Task):
    """Classifies the objects of a segmentation, or drawn shapes."""

    name = "regions"
    lesson_name = "cells"
    check_names = "spot_check", "count_check"
    judged_subjects = "cells that were found"
    noun = subject = "cell"
    formats: ClassVar[tuple[str, ...]] = ".geojson", ".h5ad"
    #: Whether rows have labels.
    by_region = True

    # Objects, and the examples that lie on them

    @classmethod
    def annotations_in(cls, document: Document, image: ImageId) -> Sequence[Annotation]:
        examples = document.cells.examples.get(image, ())
        return [one for one in examples if bool(len(one.outline.rings)) == cls.by_region]

    def source(self, image: ImageId) -> ImageSource:
        source = self.snapshot.source(image)
        has_none = source.regions is None and source.problem is None
        return replace(source, problem=Refusal(_NO_OBJECTS)) if has_none else source

    def is_ready(self, image: ImageId) -> bool:
        return self.document.entries[image].source.regions is not None

    @cached_property
    def is_folder_drawn(self) -> bool:
        collection = self.document.collection
        origins = (origin_of(collection.entries[n].source.regions) for n in collection.listed)
        return self.by_region and not collection.finder and "drawn" in origins

    @property
    def is_drawn(self) -> bool:
        if not self.by_region or (image := self.snapshot.current) is None:
            return False
        regions = self.document.entries[image].source.regions
        return origin_of(regions) == "drawn" if regions else self.is_folder_drawn

    def loaded(self, image: ImageId, progress: Progress | None = None) -> Self:
        source = self.source(image)
        annotated = self.memo.recall_recent(source) or self.memo.load(source, progress)
        content = Content(annotated.image, annotated.regions, annotated.note)
        return type(self)(self.snapshot.seeing(image, content=content))

    def regions(self, image: ImageId) -> Regions | None:
        """Give the objects of an open image, as its layers last had them."""
        content = self.snapshot.pixels_of(image).content
        return content.regions if content else None

    def placements(self, image: ImageId) -> Placements:
        known: Placements = self.memo.get(("placements", image), self.source(image).version(), dict)
        if regions := self.regions(image):
            new = (one for one in self.annotations(image) if one.id not in known)
            known |= {one.id: object_under(one, regions) for one in new}
        return known

    def detached(self, image: ImageId) -> list[Annotation]:
        """List the examples that have no object any more, and keep their own outlines."""
        placed = {one for on_object in self.on_objects(image).values() for one in on_object}
        return [one for one in self.annotations(image) if one not in placed]

    def is_taken(self, image: ImageId, annotation: Annotation) -> bool:
        regions = self.regions(image)
        return bool(regions and object_under(annotation, regions) in self.on_objects(image))

    def class_values(self, image: ImageId, plane: PlaneIndex) -> dict[int, int]:
        """Give the class value of each annotated label in the frame of a plane."""
        regions = self.regions(image)
        frame = regions.frame_of(plane) if regions else ()
        placed = self.on_objects(image).items()
        return {label: given[0].value for (at, label), given in placed if at in frame}

    def outline_objects(
        self, image: ImageId, names: Mapping[ObjectKey, str | None]
    ) -> dict[ObjectKey, tuple[Outline, str | None]]:
        """Trace the objects at some (plane, label) of an open image, and give each its class."""
        regions = self.regions(image)
        assert regions is not None
        outlines = {place: outline_of(regions, *place) for place in names}
        lacking = (place for place, outline in outlines.items() if outline is None)
        if missing := [(*plane, label) if plane else label for plane, label in lacking]:
            name = self.document.entries[image].name
            raise Refusal(f"{name} has no region {missing[:10]}. Give labels that exist.")
        return {
            object_key(regions, *place): (outline, names[place])
            for place, outline in outlines.items()
            if outline
        }

    def outline_rows(
        self, image: ImageId, rows: pd.DataFrame, name: str | None
    ) -> dict[ObjectKey, tuple[Outline, str | None]]:
        regions = self.regions(image)
        assert regions is not None
        names: dict[ObjectKey, str | None] = {}
        for row in rows.to_dict("records"):
            if (place := object_of_row(row, regions)) is None:
                raise Refusal(
                    f"The objects of {row['file']} have changed, and none lies where "
                    f"{row['label']} was. Ask for the cells again."
                )
            names[place] = name
        return self.outline_objects(image, names)

    def question(self, image: ImageId, plane: Any, label: int) -> object:
        # With other regions, a label means another object.
        regions = self.document.entries[image].source.regions if self.by_region else None
        return image, regions, plane, label

    def box_of(self, image: ImageId, plane: PlaneIndex, label: Any) -> np.ndarray:
        regions = self.regions(image)
        objects = regions.objects(regions.frame_of(plane)) if regions else {"label": np.empty(0)}
        for row in np.flatnonzero(objects["label"] == label):
            return np.array([objects[side][row] for side in SIDES])
        name = self.document.entries[image].name
        raise Refusal(f"{name} has no region {label} any more. Choose another.")

    def place_examples(self, images: Iterable[ImageId]) -> Steps[None]:
        unplaced = [
            image
            for image in images
            if (annotations := self.annotations(image))
            and {one.id for one in annotations} - self.placements(image).keys()
        ]

        def work(progress: Progress | None) -> None:
            for done, image in enumerate(unplaced):
                if progress:
                    progress(done, len(unplaced))
                with suppress(Refusal, OSError):  # its row gives the reason
                    self.loaded(image).placements(image)

        if unplaced:
            yield Work("Reading", work)

    # Training

    @cached_property
    def teachers(self) -> list[Task]:
        return [Cells(self.snapshot), WholeImages(self.snapshot)]

    def measure_examples(
        self, image: ImageId, spec: InputSpec, progress: Progress | None
    ) -> list[Examples]:
        """Measure each example once, whatever happens to its class or to the others."""
        values = {one.id: one.value for one in self.annotations(image)}
        placed = self.on_objects(image).values()
        repeats = {one.id for on_object in placed for one in on_object[1:]}
        alone = self.placements(image).keys() - {on_object[0].id for on_object in placed}
        version = self.source(image).version()
        key = "examples", version, spec
        known: dict[tuple[int, bool], Examples] = self.memo.recall(key) or {}
        wanted = {id_: known.get((id_, id_ in alone)) for id_ in values if id_ not in repeats}
        if missing := {id_ for id_, example in wanted.items() if example is None}:
            for annotated in self._showing(image, spec, missing, progress):
                has_all_objects = annotated.regions is self.regions(image) and not spec.by_plane
                measured = partial(self.memo.measured, spec, version) if has_all_objects else None
                for part in region_examples(spec, annotated, progress, measured):
                    for row, id_ in enumerate(part.classes.tolist()):
                        wanted[id_] = known[id_, id_ in alone] = part.take(np.array([row]))
            size = sum(block.nbytes for one in list(known.values()) for block in one.features)
            self.memo.store(key, known, size)
        # In the order that the array API takes them, so that both fit the same model.
        rows = [example for example in wanted.values() if example is not None]
        rows.sort(key=lambda example: (example.origins["plane"][0], example.origins["label"][0]))
        if not rows:
            return []
        joined = Examples.join(rows)
        names = self.classes.names()
        classes = np.array([names[values[id_]] for id_ in joined.classes.tolist()])
        return [replace(joined, classes=classes)]

    def cut_crops(self, image: ImageId, earlier: Sequence[Annotation]) -> Crops:
        annotations = [*self.annotations(image), *earlier]
        regions = self.regions(image)
        if regions is None and self.crops(image).cover(annotations):
            return self.crops(image).of(annotations)  # they know more of its objects than it does
        if regions:  # now, while they are at hand
            self.placements(image).update({one.id: object_under(one, regions) for one in earlier})
        cropper = self.cropper(image)
        return Crops(tuple(cropper.objects(annotations, self.on_objects(image))), cropper.margin)

    def measure_ahead(self, image: ImageId, plane: PlaneIndex) -> Steps[None]:
        """Measure a frame while the user is still naming classes, so that predictions are quick."""
        source = self.source(image)

        def work(progress: Progress | None) -> None:
            load = cache(partial(self.memo.load, source))
            spec = input_spec_for(replace(self.document.options, network=False), load())
            for frame in self.memo.measure(spec, source, load, progress, plane):
                deque(frame.features, maxlen=0)  # they are measured as they are consumed

        if self.by_region and self.regions(image) is not None:
            yield Work("Measuring the objects", work)

    # Predicting

    def classify(
        self, images: Iterable[ImageId], *, plane: PlaneIndex | None = None, measures: bool = False
    ) -> Steps[dict[ImageId, Outcome]]:
        images = list(images)
        failed = yield from super().classify(images, plane=plane, measures=measures)
        yield from self.place_examples(images)
        return failed

    def predict(self, image: ImageId, plane: PlaneIndex | None) -> Steps[None]:
        """Classify the frame of one plane, or every frame, or refuse."""
        regions = self.regions(image)
        if plane is not None and regions and regions.track_axis is None and regions.frames()[1:]:
            plane = regions.frame_of(plane)[0]
        else:
            plane = None
        for outcome in (yield from self.classify([image], plane=plane)).values():
            raise outcome.refusal

    def frame_tables(self, image: ImageId) -> dict[Frame, pd.DataFrame]:
        """Look up the predictions for the frames of an open image that have been classified."""
        predicted = self.predicted(image)
        regions = self.regions(image)
        if predicted is None or regions is None:
            return {}
        slot = "frames", self.name, image
        return self.memo.get(slot, predicted, partial(_by_frame, predicted.rows, regions))

    def final_rows(self, image: ImageId) -> Columns:
        predicted = self.predicted(image)
        if predicted is None:
            raise Refusal("The examples changed while the images were classified. Try again.")
        rows = predicted.rows
        numbers, in_file = pd.factorize(rows["annotated"])
        annotated = np.array(list(map(self.classes.present_name, in_file)), object)[numbers]
        # The classes of a ROI file become examples when its image is first opened or corrected.
        if self.annotations(image) or self.snapshot.is_open(image):
            names = self.classes.names()
            placed = self.on_objects(image).items()
            given = {(plane_name(at), label): names[on[0].value] for (at, label), on in placed}
            keys: Any = list(given) or [None]
            if self.by_region or len(annotated) > 1:
                keys = zip(rows["plane"].tolist(), rows["label"].tolist(), strict=True)
            own = np.array([given.get(key, "") for key in keys], object)
            has_table = self.document.entries[image].source.classes
            annotated = np.where(own == "", annotated, own) if has_table else own
        return with_user_classes(rows, annotated, np.array(self.model_classes))

    # Asking

    def subjects(self, spec: InputSpec) -> Subjects:
        return RegionSubjects(spec.quick, self.by_region)

    def draw_spot_check(self, results: Results, size: int, *, by_condition: bool) -> SpotCheck:
        border = self.document.without_border
        return SpotCheck.draw(results.rows, size, without_border=border, by_condition=by_condition)

    def spot_check_of(self, results: Results) -> SpotCheck | None:
        check = self.document.spot_check
        without_border = self.document.without_border
        is_current = check and check.is_current(results.rows, without_border=without_border)
        return check if is_current else None

    @property
    def is_checked_by_squares(self) -> bool:
        """Say whether the images are flat, and their objects are meant to be all their cells."""
        regions = self.regions(self.snapshot.current or "")
        outlines = regions.source if regions and regions.are_drawn else []
        are_picked = outlines and not any(one.is_detection for one in outlines)
        is_flat = not regions or len(regions.shape) == 2
        return self.by_region and is_flat and not are_picked

    @property
    def count_check(self) -> CountCheck | None:
        """Give the count check, if it was drawn from these very images."""
        check = self.document.count_check
        is_current = self.by_region and check and set(check.drawn_from) == set(self.images)
        return check if is_current else None

    def checked_results(self, *, measures: bool = False) -> Steps[Results]:
        results = yield from super().checked_results(measures=measures)
        if not ((check := self.count_check) and check.counted):
            return results
        if set(check.chances) != set(readable_files(results.rows)):
            return results  # other images can be read now
        territories = yield from self.territories({square.file for square in check.counted})
        border = self.document.without_border
        recount = partial(Recount.of, check, results.rows, territories, without_border=border)
        return replace(results, check=(yield Work("Correcting", lambda _: recount())))

    def territories(self, files: Collection[str]) -> Steps[dict[str, Territory]]:
        """Find where the objects of some images of the results can lie."""
        compartments = yield from self._tissue.compartments()

        def territory(image: ImageId, progress: Progress) -> Territory:
            source = self.source(image)
            if len((picture := source.read()).shape) > 2:
                raise Refusal(f"{source.name} is a stack, which has no squares. Make a spot check.")
            within = self.document.entries[image].within
            return compartments.territory(source, picture, within, progress)

        def work(progress: Progress | None) -> dict[str, Territory]:
            on_image, on_tile = on_one_bar(progress)
            found = {}
            for done, file in enumerate(files):
                on_image(done, len(files))
                image = self.images[file]
                key = "territory", self._placing_inputs(image, compartments)
                compute = partial(territory, image, on_tile)
                found[file] = self.memo.cached(key, compute, attrgetter("nbytes"))
            return found

        return (yield Work("Reading", work))

    # Exporting

    def export(
        self, target: Path, *, measures: bool, probabilities: bool, overwrite: bool
    ) -> Steps[None]:
        if probabilities:
            raise Refusal("Only a map has images of probabilities. The table has those of objects.")
        model = yield from self.require_model()
        if measures:
            raise Refusal("Only a .csv or .h5ad file holds ", Option("measures"), ". Export one.")
        if (image := self.snapshot.current) is None:
            raise Refusal("No image is chosen. Open one first.")
        yield from self.predict(image, None)
        source = self.source(image)
        columns = Classify(model, by_region=True).columns
        rows = join([named(self.final_rows(image), source.name, source.group)], columns)
        write = partial(export_predictions, target, rows, model=model, overwrite=overwrite)
        yield Work("Writing", lambda _: write(self.memo.load(source)))

    def complete_report(self, content: ReportContent, chosen: str | None) -> Steps[ReportContent]:
        results = content.results
        read = content.read
        assert results is not None and read is not None
        if self.by_region and (tissue := self._tissue).gives_compartments:
            content = replace(content, tissue_model=tissue.model, tissue_examples=tissue.examples)
        rows = results.rows
        rows = rows[(rows["file"] == chosen) & rows["class"].notna()]

        def draw(_: object) -> Overlay | None:
            annotated = read(chosen) if chosen and self.by_region and len(rows) else None
            return Overlay.of_objects(annotated, rows, content.look) if annotated else None

        overlay = yield Work("Drawing", draw)
        return replace(content, overlay=overlay)

    @cached_property
    def _tissue(self) -> Tissue:
        return Tissue(self.snapshot)

    def _stand_in(self, image: ImageId) -> AnnotatedImage:
        crops = self.crops(image).of(self.annotations(image)).images
        picture = self.snapshot.picture(image) or crops[0].image
        # The regions say whether cells have both outlines.
        regions = self.regions(image) or (crops[0].regions if crops else Regions.of([], picture))
        return AnnotatedImage(picture, regions)

    def _showing(
        self, image: ImageId, spec: InputSpec, wanted: set[int], progress: Progress | None
    ) -> Iterator[AnnotatedImage]:
        """Yield images in which the wanted examples are regions, with their ids as classes."""
        descriptors = (one.descriptor for one in spec.families if isinstance(one, CodeCounts))
        surveying = [descriptor.name for descriptor in descriptors if descriptor.takes_survey]
        crops = self.crops(image)
        needs_more = surveying or spec.margin > crops.margin
        task = self.loaded_if_possible(image, progress) if needs_more else self
        picture = task.snapshot.picture(image)
        regions = task.regions(image)
        if picture is None or (regions is None and crops.cover(self.annotations(image))):
            if surveying:
                raise Refusal(f"{surveying[0]} needs the whole image. Open it again.")
            yield from crops.with_classes({id_: id_ for id_ in wanted})
            return
        on_objects = task.on_objects(image).items() if regions else ()
        placed: dict[RegionKey, int] = {
            key: on[0].id for key, on in on_objects if on[0].id in wanted
        }
        if regions and placed:
            yield AnnotatedImage(picture, regions, placed)
        unplaced = wanted - set(placed.values())
        if alone := [one for one in self.annotations(image) if one.id in unplaced]:
            yield from map(Cropper(task.source(image), spec, self.memo).alone, alone)

    def _analysis(
        self, model: TextureClassifier, *, plane: PlaneIndex | None, measures: bool
    ) -> Classify:
        return Classify(model, self.by_region, measures=measures, plane=plane)

    def _tabulate(
        self, model: TextureClassifier, outcomes: dict[ImageId, Outcome], *, measures: bool
    ) -> Steps[Results]:
        """Add the compartments. Only images of which something has changed are read."""
        compartments = yield from self._tissue.compartments()
        analysis = Classify(model, by_region=True, measures=measures, compartments=compartments)

        def work(progress: Progress | None) -> Results:
            on_image, on_tile = on_one_bar(progress)
            placed = []
            for done, (image, outcome) in enumerate(outcomes.items()):
                on_image(done, len(outcomes))
                try:
                    placed.append(self._placed(image, outcome, model, compartments, on_tile))
                except (Refusal, OSError) as error:
                    placed.append(outcome._replace(error=Message.of(error)))
            return analysis.tabulate(failures_last(placed))

        return (yield Work("Placing the objects", work))

    def _placed(
        self,
        image: ImageId,
        outcome: Outcome,
        model: TextureClassifier,
        compartments: Compartments,
        progress: Progress,
    ) -> Outcome:
        source = self.source(image)
        within = self.document.entries[image].within
        if outcome.error or not compartments.has_work(outcome.result.rows, source, within):
            return outcome
        rows = outcome.result.rows

        def place() -> ImageRows:
            annotated = as_classified(model.input_spec_, self.memo.load(source))
            return compartments.place(rows, source, annotated, within, progress)

        order = zlib.crc32(np.asarray(rows.get("centroid_row", []), float).tobytes())
        inputs = self._placing_inputs(image, compartments), compartments.border_of, order
        places = self.memo.get(("places", image), inputs, place)
        return outcome._replace(result=with_places(rows, places))

    def _placing_inputs(self, image: ImageId, compartments: Compartments) -> Hashable:
        """Identify all that an image's compartments depend on."""
        tissue = self._tissue
        model = compartments.model and (tissue.map_inputs, tuple(tissue.model_classes))
        return model, self.source(image).version(), tissue.source(image).version()

    def _add_up(self, parts: Sequence[Columns]) -> pd.DataFrame:
        rows = join(parts, ["track", "area"])
        numbers, names = pd.factorize(np.concatenate([part["class"] for part in parts]))
        is_counted = counted_rows(rows, without_border=False) & (numbers >= 0)
        numbers = numbers[is_counted]
        totals = pd.DataFrame({"count": np.bincount(numbers, minlength=len(names))}, names)
        if self.by_region:
            areas = rows["area"].to_numpy(float, na_value=0)[is_counted]
            totals["area"] = np.bincount(numbers, areas, len(names)).astype(np.int64)
        return totals

    def _without_model(self) -> str:
        if self._tissue.has_model:
            return "There is only a model of tissue. Give examples of two classes first."
        return "There is no model yet. Give examples of two classes, or open a saved model."

    def _model_settings(self) -> dict[str, Any]:
        entries = (self.document.entries[image] for image in self.teachers[0].annotated)
        were_found = any(entry.has_found_regions for entry in entries)
        finder = self.document.collection.finder
        is_ours = (finder and finder.weights) or (were_found and not self.lesson.opened)
        return {"object_finder_": finder} if is_ours else {}


class WholeImages(Cells):
    """Classifies images, each as one object."""

    name = "images"
    noun = subject = "image"
    judged_subjects = "images in this folder"
    formats = ()
    by_region = False
    first_images = 48

    def source(self, image: ImageId) -> ImageSource:
        source = self.snapshot.source(image).with_regions(None)
        # A folder's stack is one image, as in a batch. A lone stack is a series of images.
        by_plane = source.reading.by_plane or not self.document.entries[image].is_listed
        return replace(source, reading=replace(source.reading, by_plane=by_plane, tracks=False))

    def is_ready(self, image: ImageId) -> bool:
        return False

    @property
    def can_ask(self) -> bool:
        return len(self.images) > 1

    def regions(self, image: ImageId) -> Regions | None:
        picture = self.snapshot.picture(image)
        return None if picture is None else self.source(image).lay_on(picture, None)

    def loaded(self, image: ImageId, progress: Progress | None = None) -> Self:
        return Task.loaded(self, image, progress)

    def placements(self, image: ImageId) -> Placements:
        by_plane = self.source(image).reading.by_plane
        return {
            one.id: (tuple(position * by_plane for position in one.plane), 1)
            for one in self.annotations(image)
        }

    def detached(self, image: ImageId) -> list[Annotation]:
        return []

    def cut_crops(self, image: ImageId, earlier: Sequence[Annotation]) -> Crops:
        return Crops(tuple(map(self.cropper(image).whole, [*self.annotations(image), *earlier])))

    def classify(
        self, images: Iterable[ImageId], *, plane: PlaneIndex | None = None, measures: bool = False
    ) -> Steps[dict[ImageId, Outcome]]:
        return super().classify(images, plane=plane)

    def export(self, target: Path, **_: Any) -> Steps[None]:
        raise Refusal("The classes of whole images can be exported only as a table (.csv).")

    def _totalled(self) -> list[ImageId]:
        return list(filter(self.snapshot.is_open, self.document.entries))

    def _stand_in(self, image: ImageId) -> AnnotatedImage:
        return AnnotatedImage.of(super()._stand_in(image).image)

    def _showing(
        self, image: ImageId, spec: InputSpec, wanted: set[int], progress: Progress | None
    ) -> Iterator[AnnotatedImage]:
        if (picture := self.snapshot.picture(image)) is None:
            yield from self.crops(image).with_classes({id_: id_ for id_ in wanted})
            return
        for one in self.annotations(image):
            if one.id in wanted:
                spanned = tuple(axis for axis, at in enumerate(one.outline.plane) if at is None)
                regions = Regions(None, picture.shape, spanned)
                yield AnnotatedImage(picture, regions, {(one.plane, 1): one.id})

    def _tabulate(
        self, model: TextureClassifier, outcomes: dict[ImageId, Outcome], *, measures: bool
    ) -> Steps[Results]:
        by_plane = any(one.result and len(one.result.rows["note"]) > 1 for one in outcomes.values())
        analysis = Classify(model, by_region=False, by_plane=by_plane)
        return single("Listing", lambda _: analysis.tabulate(failures_last(outcomes.values())))


def _by_frame(rows: Columns, regions: Regions) -> dict[Frame, pd.DataFrame]:
    count = len(rows["note"])
    rows = {"plane": np.zeros(count, int), "label": np.ones(count, int)} | rows
    table = join([rows], rows)
    numbers, planes = pd.factorize(table["plane"])
    frames = [regions.frame_of(plane_index(name, regions.shape)) for name in planes]
    distinct = list(dict.fromkeys(frames))
    numbers = np.array([distinct.index(frame) for frame in frames], int)[numbers]
    return {distinct[number]: part for number, part in table.groupby(numbers)}
