"""The task of tissue: it learns from strokes and named points, and gives every pixel a class."""

import ctypes
import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.batch.engine import Outcome, failures_last
from mldcbp.batch.placing import Compartments
from mldcbp.batch.predict import MapImage
from mldcbp.batch.source import ImageSource
from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.classifier.examples import Examples
from mldcbp.classifier.input_spec import InputSpec, StrokeSpec
from mldcbp.classifier.mapper import KeptTiles, Mapper
from mldcbp.classifier.pixels.class_map import ClassMap, with_shares, without_overlaps
from mldcbp.classifier.pixels.strokes import at_working_resolution
from mldcbp.classifier.training import measure_examples
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.atomic import check_target
from mldcbp.core.columns import POINT, Columns, join, point_of
from mldcbp.core.image import Image, PlaneIndex, as_array
from mldcbp.core.messages import Option, Refusal, naming
from mldcbp.core.outlines import Outline
from mldcbp.core.parallel import Progress, one_blas_thread, run_jobs
from mldcbp.core.regions import Regions
from mldcbp.features.families.texture import Texture
from mldcbp.io.maps import probability_path, write_map
from mldcbp.io.tables import is_h5ad
from mldcbp.project.annotations import Annotation, ObjectKey, outline_point, plane_of_row
from mldcbp.project.crops import Crops
from mldcbp.project.document import ImageId
from mldcbp.project.jobs import Steps, Work, single
from mldcbp.project.pool import PointSubjects, Subjects
from mldcbp.project.task import Placements, Predicted, Task
from mldcbp.results.checks import AreaCheck, SpotCheck
from mldcbp.results.methods import ReportContent
from mldcbp.results.table import Results
from mldcbp.results.thumbnails import Overlay

#: An image with more pixels at its working resolution is not mapped whole at every stroke.
_MOST_LIVE_PIXELS = 2**22
_PREVIEW_SIDE, _PREVIEW_STEP = 768, 384


@dataclass(frozen=True, eq=False)
class ShownMap:
    """A map as layers show it."""

    labels: Any
    confidence: Any
    #: None for a preview, which is `part_of` planes of some shape, from some corner.
    whole: ClassMap | None
    part_of: tuple[Any, Any] | None = None


class Tissue(Task):
    """Maps images, and measures the area of each class."""

    name = "maps"
    lesson_name = "tissue"
    check_names = ("area_check",)
    judged_subjects = "points of tissue"
    noun = "tissue"
    subject = "point"
    formats = ".geojson", "probabilities"

    @property
    def window(self) -> int:
        return self.document.map_options.window

    def source(self, image: ImageId) -> ImageSource:
        source = self.snapshot.source(image).with_regions(self.document.entries[image].within)
        return replace(source, reading=replace(source.reading, tracks=False))

    def is_ready(self, image: ImageId) -> bool:
        return True

    def measure_examples(
        self, image: ImageId, spec: InputSpec, progress: Progress | None
    ) -> list[Examples]:
        """Measure each stroke once, whatever happens to its class or to the others."""
        names = self.classes.names()
        version = self.source(image).with_regions(None).version()
        strokes = self.annotations(image)
        known = {one.id: self.memo.recall(("stroke", version, spec, one.id)) for one in strokes}
        new = [one for one in strokes if known[one.id] is None]
        task = self.loaded_if_possible(image, progress) if new else self

        def measure(stroke: Annotation) -> None:
            if task.snapshot.picture(image) is None:
                images = list(self.crops(image).with_classes({stroke.id: "stroke"}))
            else:
                picture = task._stand_in(image).image
                regions = Regions([stroke.outline], picture.shape)
                images = [AnnotatedImage(picture, regions, {(None, 1): "stroke"})]
            parts = [part for one in images for part in measure_examples(one, spec, None)]
            size = sum(np.asarray(part.pixels).nbytes + part.features[0].nbytes for part in parts)
            self.memo.store(("stroke", version, spec, stroke.id), parts, size)
            known[stroke.id] = parts

        deque(run_jobs(measure, zip(new), len(new), progress), maxlen=0)
        return [
            replace(part, classes=np.full(len(part), names[stroke.value]))
            for stroke in strokes
            for part in known[stroke.id]
        ]

    def cut_crops(self, image: ImageId, earlier: Sequence[Annotation]) -> Crops:
        crops = map(self.cropper(image).stroke, [*self.annotations(image), *earlier])
        return Crops(tuple(crops), downsample=self._stand_in(image).image.downsample)

    def final_rows(self, image: ImageId) -> Columns:
        predicted = self.predicted(image)
        model = self.model
        if predicted is None or model is None:
            raise Refusal("The strokes changed while the images were being mapped. Try again.")
        return with_shares(predicted.rows, len(model.classes_), model.background_)

    def shown_map(self, image: ImageId) -> ShownMap | None:
        """Look up the whole map of an open image, or else the last preview of it."""
        inputs = self._prediction_inputs(image)
        return self.memo.peek(("map", image), inputs) or self.memo.peek(("preview", image), inputs)

    def is_too_large_for_live(self, image: ImageId) -> bool:
        """Say whether only the part in view is mapped after each stroke."""
        model = self.model
        picture = self.snapshot.picture(image)
        if model is None or picture is None:
            return False
        working = model.input_spec_.working_shape(model.input_spec_.for_map(picture))
        return math.prod([*picture.shape[:-2], *working]) > _MOST_LIVE_PIXELS

    def map(self, image: ImageId, *, confidence: bool | None = None) -> Steps[ClassMap]:
        """Map all of an open image. By default, it does not matter whether with its confidence."""
        model = yield from self.require_model()
        source = self.source(image)
        is_live = not self.is_too_large_for_live(image)

        def work(progress: Progress | None) -> ShownMap:
            with naming(source.name):
                annotated = source.load()
                mapper = self._mapper(model, image, annotated.image, keeping=is_live)
                whole = mapper.whole(
                    confidence=bool(confidence), regions=annotated.regions.source, progress=progress
                )
                predicted = Predicted(whole.area_rows(), self.model_classes, sketch=whole.sketch())
                self.keep_predicted(image, predicted)
            if not is_live:
                with suppress(AttributeError, OSError, TypeError):  # only glibc has it
                    ctypes.CDLL(None).malloc_trim(0)  # or each thread keeps its last tiles
            certainty = None if whole.confidence is None else as_array(whole.confidence)
            return ShownMap(as_array(whole.labels), certainty, whole)

        shown = self.shown_map(image)
        if not (shown and shown.whole and confidence in {None, shown.confidence is not None}):
            shown = yield Work("Mapping", work)
            self._show("map", image, shown)
        assert shown is not None and shown.whole is not None
        return replace(shown.whole, legend=model.legend())

    def preview(
        self, image: ImageId, plane: PlaneIndex, view: np.ndarray, *, confidence: bool
    ) -> Steps[None]:
        """Map a square of the part in view, which is given by two corners in the image's pixels."""
        model = yield from self.require_model()
        picture = self.snapshot.picture(image)
        shown = self.shown_map(image)
        if picture is None or (shown and shown.whole):
            return
        mapper = self._mapper(model, image, picture, keeping=True)
        shape = np.array(mapper.shape[-2:])
        zoom = shape / picture.shape[-2:]
        strokes = self.annotations(image)
        last_stroke = strokes[-1].outline.rings[0] if strokes else view
        corner = _preview_corner(view * zoom, last_stroke.mean(axis=0) * zoom, shape)
        ends = np.minimum(corner + _PREVIEW_SIDE, shape)
        box: Any = tuple(map(slice, corner.tolist(), ends.tolist()))

        def in_stack(values: np.ndarray) -> np.ndarray:
            stack = np.zeros((*picture.shape[:-2], *values.shape), values.dtype)
            stack[plane] = values
            return stack

        work = one_blas_thread()(lambda _: mapper.preview(plane, box))
        labels, certainty = yield Work("Mapping the view", work)
        layers = in_stack(labels), in_stack(certainty) if confidence else None
        self._show("preview", image, ShownMap(*layers, None, (tuple(shape.tolist()), corner)))

    def compartments(self) -> Steps[Compartments]:
        """Give what places objects: the model of tissue, or without one each image's regions."""
        distance_to = self.document.distance_to or None
        if not self.gives_compartments:
            return Compartments(border_of=distance_to)
        with naming("The map of the tissue"):
            model = yield from self.train()
        # A distance to a tissue that has been renamed or removed is no longer asked for.
        border_of = distance_to if distance_to in self.model_classes else None
        return Compartments(model, self.window, border_of)

    @property
    def gives_compartments(self) -> bool:
        """Say whether there is a model that learnt from strokes."""
        opened = self.lesson.opened
        return opened.estimator.job_ == self.name if opened else self.has_model

    @property
    def map_inputs(self) -> object:
        """Identify all that changes the map of any image."""
        return self._fitted, self.document.map_options

    def draw_spot_check(self, results: Results, size: int, *, by_condition: bool) -> SpotCheck:
        if by_condition:
            raise Refusal("A map is checked as a whole. Leave out ", Option("by_condition"), ".")
        return AreaCheck.draw_points(results, self.model_classes, size)

    def spot_check_of(self, results: Results) -> SpotCheck | None:
        check = self.document.area_check
        return check.measuring(results.rows) if check and check.is_current(results.rows) else None

    def subjects(self, spec: InputSpec) -> Subjects:
        if not (isinstance(spec, StrokeSpec) and isinstance(spec.families[0], Texture)):
            texture = Texture(channels=len(spec.channel_labels), scales=(1,))
            inputs = (texture,), spec.channels, spec.picked, spec.pixel_size, spec.channel_names
            spec = StrokeSpec(
                *inputs, window=self.window, downsample=getattr(spec, "downsample", 1)
            )
        return PointSubjects(replace(spec, window=self.window))

    def box_of(self, image: ImageId, plane: PlaneIndex, label: Any) -> np.ndarray:
        picture = self._stand_in(image).image
        if not isinstance(label, tuple):  # a row of a map's areas
            return np.array([0, 0, *picture.shape[-2:]])
        half = self.window * picture.downsample / 2
        return np.r_[np.subtract(label, half), np.add(label, half)] + 0.5

    def placements(self, image: ImageId) -> Placements:
        return {one.id: (one.plane, one.point) for one in self.annotations(image) if one.point}

    def outline_rows(
        self, image: ImageId, rows: pd.DataFrame, name: str | None
    ) -> dict[ObjectKey, tuple[Outline, str | None]]:
        if "label" in rows or rows.reindex(columns=POINT).isna().any(axis=None):
            raise Refusal(
                "A map is taught by strokes, or by points with a centroid_row and a "
                "centroid_column and no label. Give rows of `suggest`, or choose the objects first."
            )
        shape = self._stand_in(image).image.shape
        step = self.cropper(image).step
        places = [(plane_of_row(row, shape), point_of(row)) for row in rows.to_dict("records")]
        for _, point in places:
            if not all(0 <= at < side for at, side in zip(point, shape[-2:], strict=True)):
                file = self.document.entries[image].name
                raise Refusal(f"The point {point} lies outside {file}. Give its row and column.")
        return {place: (outline_point(*place, step), name) for place in places}

    def export(
        self, target: Path, *, measures: bool, probabilities: bool, overwrite: bool
    ) -> Steps[None]:
        if is_h5ad(target):
            raise Refusal("An .h5ad file holds objects. Choose those, or export a table (.csv).")
        if measures:
            raise Refusal("Only objects have ", Option("measures"), ". Leave that out for a map.")
        if (image := self.snapshot.current) is None:
            raise Refusal("No image is chosen. Open one first.")
        if probabilities:
            yield from self._export_probabilities(image, target, overwrite=overwrite)
        whole = yield from self.map(image)
        yield Work("Writing", lambda _: write_map(whole, target, overwrite=overwrite))

    def complete_report(self, content: ReportContent, chosen: str | None) -> Steps[ReportContent]:
        entries = self.document.entries
        if confined := [name for name, image in self.images.items() if entries[image].within]:
            note = f"Mapped only inside the regions that were chosen: {', '.join(confined)}."
            content = replace(content, notes=[note, *content.notes])
        if chosen is None:
            return content
        whole = yield from self.map(self.images[chosen])
        parts = whole.image, whole.labels, whole.legend.names, chosen, content.look
        overlay = yield Work("Drawing", lambda _: Overlay.of_map(*parts))
        return replace(content, overlay=overlay)

    def _stand_in(self, image: ImageId) -> AnnotatedImage:
        if (picture := self.snapshot.picture(image)) is not None:
            chosen = self.document.entries[image].source.reading.downsample
            return AnnotatedImage.of(at_working_resolution(picture, chosen), [])
        # A crop is at the working resolution already.
        crops = self.crops(image).of(self.annotations(image))
        crop = crops.images[0].image
        size: Any = crop.pixel_size and tuple(side / crops.downsample for side in crop.pixel_size)
        return AnnotatedImage.of(replace(crop, pixel_size=size, downsample=crops.downsample), [])

    def _analysis(self, model: TextureClassifier, **_: Any) -> MapImage:
        return MapImage(model, self.window, self.document.map_options.min_area, by_region=False)

    def _tabulate(
        self, model: TextureClassifier, outcomes: dict[ImageId, Outcome], *, measures: bool
    ) -> Steps[Results]:
        by_region = any(one.result and "region" in one.result.rows for one in outcomes.values())
        analysis = replace(self._analysis(model), by_region=by_region)
        return single("Listing", lambda _: analysis.tabulate(failures_last(outcomes.values())))

    def _add_up(self, parts: Sequence[Columns]) -> pd.DataFrame:
        rows = without_overlaps(join(parts, ["file", "region", "class", "pixels", "volume"]))
        size = "volume" if rows["volume"].notna().any() else "area"
        return rows.groupby("class")["pixels"].sum().to_frame(size)

    def _without_model(self) -> str:
        return "There is no model of tissue yet. Give examples of two classes, or open a model."

    def _model_settings(self) -> dict[str, Any]:
        return {"min_area_": self.document.map_options.min_area}

    def _prediction_inputs(self, image: ImageId) -> object:
        return self.map_inputs, self.source(image).version()

    def _mapper(
        self, model: TextureClassifier, image: ImageId, picture: Image, *, keeping: bool
    ) -> Mapper:
        """Prepare to map an image, perhaps `keeping` its tiles for the model of the next stroke."""
        mapper = model.mapper(picture, self.window)
        if not keeping:
            return mapper
        self.memo.release(lambda slot: slot[0] == "tiles" and slot[1] != image)
        inputs = self.source(image).with_regions(None).version(), model.input_spec_
        return replace(mapper, kept=self.memo.get(("tiles", image), inputs, KeptTiles))

    def _show(self, what: str, image: ImageId, shown: ShownMap) -> None:
        self.memo.keep((what, image), self._prediction_inputs(image), shown)
        self.memo.updated.emit()

    def _export_probabilities(
        self, image: ImageId, target: Path, *, overwrite: bool
    ) -> Steps[None]:
        """Write each tissue's probability in a file beside `target`."""
        model = yield from self.require_model()
        source = self.source(image)
        paths = {name: probability_path(target, name) for name in self.model_classes}
        for path in paths.values():
            check_target(path, overwrite=overwrite)

        def work(progress: Progress | None) -> None:
            annotated = source.load()
            whole = model.mapper(annotated.image, self.window).whole(
                probabilities=True, regions=annotated.regions.source, progress=progress
            )
            for name, path in paths.items():
                write_map(whole, path, probability=name, overwrite=overwrite, progress=progress)

        yield Work("Mapping", work)


def _preview_corner(view: np.ndarray, stroke: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Place a preview in the middle of the view, or in a larger view as near a stroke as it can."""
    middle = view.mean(axis=0)
    slack = (np.ptp(view, axis=0) - _PREVIEW_SIDE).clip(min=0) / 2
    # In large steps, so that the next stroke is likely to find the same tiles measured.
    shift = ((stroke - middle) / _PREVIEW_STEP).round() * _PREVIEW_STEP
    start = middle + shift.clip(-slack, slack) - _PREVIEW_SIDE / 2
    return np.asarray(start.clip(0, (shape - _PREVIEW_SIDE).clip(min=0)).astype(int))
