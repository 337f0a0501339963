"""From the annotations of every image, open or closed, to a model and its score."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from mldcbp.batch.cache import FeatureCache
from mldcbp.classifier.examples import Examples, TooFewClasses, check_count, region_examples
from mldcbp.classifier.gathering import measure_examples, training_set
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.maps.strokes import at_working_resolution
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.annotated import AnnotatedImage, RegionKey
from mldcbp.core.image import Image
from mldcbp.core.messages import naming
from mldcbp.core.parallel import Progress, one_blas_thread
from mldcbp.core.regions import Regions
from mldcbp.core.schema import FOUND
from mldcbp.datasets.source import origin_of
from mldcbp.datasets.training import score_or_reason
from mldcbp.evaluation.report import Report
from mldcbp.features.families.paper import CodeCounts
from mldcbp.project.annotations import Annotation, Kind
from mldcbp.project.crops import Cropper, crops_of, has_better_crops
from mldcbp.project.entry import ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.project import Project

#: In a larger plane, each stroke is measured by itself, so that old ones are not read again.
_MOST_PIXELS_AT_ONCE = 2**22

Sources = Sequence[tuple[ImageEntry, Kind]]


class _Superseded(Exception):
    """The examples changed while they were being scored."""


def gather(project: Project, settings: TextureClassifier) -> Steps[Examples]:
    """Measure the examples of the present job. Their origins also have the id of their `entry`."""
    is_tissue = project.kind is Kind.STROKE
    names = project.classes.names()
    if not (sources := [(replace(entry), kind) for entry, kind in _annotated(project)]):
        raise TooFewClasses(
            "There are no examples yet. Give a few regions a class, or paint strokes."
        )
    check_count(0 if is_tissue else project.example_counts().total())
    window = project.window if is_tissue else None
    features = project.cache

    def work(progress: Progress | None) -> Examples:
        measurer = _Measurer(input_spec(settings, sources, window), features, progress)
        parts = []
        for entry, kind in sources:
            where = "" if entry.is_open else ", which is closed (see Examples > Clear)"
            with naming(entry.name + where):
                if window:
                    found = measurer.strokes(entry, window, names)
                else:
                    found = measurer.objects(entry, kind, names)
            words = {"name": entry.name, "group": entry.source.group, "entry": entry.id}
            for part in found:
                origins = {key: np.full(len(part), word, object) for key, word in words.items()}
                parts.append(replace(part, origins=part.origins | origins))
        return training_set(parts)

    return (yield Task("Measuring the examples", work))


def train(project: Project) -> Steps[None]:
    """Fit the present job's model on all its examples, unless it has been fitted on just these."""
    job = project.active
    model = replace(project.settings)
    classes = project.classes.values()
    sources, inputs = _annotated(project), _inputs(project)
    if inputs == job.trained_on:
        return
    examples = yield from gather(project, model)

    @one_blas_thread()
    def fit(_: object) -> Examples:
        model.fit_examples(examples, classes)
        return examples.measurable()

    used = yield Task("Training", fit)
    if not classes.items() <= job.classes.values().items():
        raise ValueError("A class was renamed or removed during training. Train again.")
    if job is project.active and job.trained_on == _inputs(project):
        return  # another dock has trained on these examples, or on newer ones, meanwhile
    origins = (origin_of(entry.source.regions) for entry, kind in sources if kind is Kind.REGION)
    if any(origin.startswith(FOUND) for origin in origins):
        model.object_finder_ = project.finder
    model.min_area_ = project.min_area if job is project.tissue else 0.0
    job.set_model(model, used)
    job.trained_on = inputs
    project.changed.emit()


def score(project: Project) -> Steps[Report | str]:
    """Cross-validate the last training set, unless that has been done or overtaken."""
    job, revision = project.active, project.revision
    model, examples = job.model, job.examples
    if model is None or examples is None or isinstance(job.score, Report):
        return job.score

    def work(progress: Progress | None) -> Report | str:
        def watch(done: int, total: int) -> None:
            if project.revision != revision:
                raise _Superseded
            if progress:
                progress(done, total)

        try:
            return score_or_reason(model, examples, watch)
        except _Superseded:
            return "The examples have changed. Train again for a score."

    result = yield Task("Scoring", work)
    if job.examples is examples:
        job.score = result
        project.changed.emit()
    return result


def input_spec(settings: TextureClassifier, sources: Sources, window: int | None) -> InputSpec:
    """The first image sets the channels, and the first that has a pixel size sets that."""
    images = [_working_image(entry, kind) for entry, kind in sources]
    entry, kind = sources[0]
    with naming(entry.name):
        annotated = AnnotatedImage.of(images[0], None if kind is Kind.IMAGE else [])
        if kind is Kind.REGION:  # they say whether cells have both outlines
            crops = (crop.regions for crop in crops_of(entry, kind))
            annotated = replace(annotated, regions=entry.regions or next(crops, annotated.regions))
        spec = settings.input_spec_for(annotated, window)
    if window and entry.image is None:  # its crops are at the working resolution
        spec = replace(spec, downsample=entry.map_downsample)
    for image in images:
        spec = spec.with_pixel_size_of(image)
    return spec


def _inputs(project: Project) -> list[object]:
    """Everything that the present job's model depends on."""
    inputs: list[object] = [project.settings.get_params()]
    inputs.append(project.kind is Kind.STROKE and project.window)
    for entry, kind in _annotated(project):
        inputs += entry.of_kind(kind), entry.source_for(kind).version(), entry.source.group
    return inputs


def _annotated(project: Project) -> Sources:
    kinds = [Kind.STROKE] if project.kind is Kind.STROKE else [Kind.REGION, Kind.IMAGE]
    return [(entry, kind) for kind in kinds for entry in project.entries if entry.of_kind(kind)]


def _working_image(entry: ImageEntry, kind: Kind) -> Image:
    """The image, or of a closed one a crop."""
    if entry.image is None:
        return crops_of(entry, kind)[0].image
    if kind is Kind.STROKE:
        return at_working_resolution(entry.image, entry.source.reading.downsample)
    return entry.image


class _Measurer:
    """Measures each example once, whatever happens to its class or to the others."""

    def __init__(self, spec: InputSpec, features: FeatureCache, progress: Progress | None) -> None:
        self._spec = spec
        self._cache = features
        self._progress = progress

    def objects(self, entry: ImageEntry, kind: Kind, names: dict[int, str]) -> list[Examples]:
        """The examples that are regions, or whole images."""
        values = {annotation.id: annotation.value for annotation in entry.of_kind(kind)}
        placed = entry.on_objects(kind).values()
        repeats = {annotation.id for on_one in placed for annotation in on_one[1:]}
        alone = entry.placements(kind).keys() - {on_one[0].id for on_one in placed}
        version = entry.source_for(kind).version()
        key = "examples", version, self._spec
        known: dict[tuple[int, bool], Examples] = self._cache.peek(key) or {}
        found = {n: known.get((n, n in alone)) for n in values if n not in repeats}
        if missing := {n for n, example in found.items() if example is None}:
            for annotated in self._as_regions(entry, kind, missing):
                is_whole = annotated.regions is entry.regions and not self._spec.by_plane
                rows_of = partial(self._cache.measured, self._spec, version) if is_whole else None
                for part in region_examples(self._spec, annotated, self._progress, rows_of):
                    for row, number in enumerate(part.classes.tolist()):
                        found[number] = known[number, number in alone] = part.take(np.array([row]))
            size = sum(block.nbytes for one in list(known.values()) for block in one.features)
            self._cache.put(key, known, size)
        # In the order that the array API takes them, so that both fit the same model.
        rows = sorted(
            (one for one in found.values() if one is not None),
            key=lambda one: (one.origins["plane"][0], one.origins["label"][0]),
        )
        if not rows:
            return []
        joined = Examples.join(rows)
        classes = np.array([names[values[number]] for number in joined.classes.tolist()])
        return [replace(joined, classes=classes)]

    def strokes(self, entry: ImageEntry, window: int, names: dict[int, str]) -> list[Examples]:
        readable = cache(lambda: self._with_pixels(entry, Kind.STROKE))

        def measure(some: list[Annotation]) -> list[Examples]:
            given = {stroke.id: names[stroke.value] for stroke in some}
            if readable().image is None:
                images = list(_from_crops(entry, given))
            else:
                image = _working_image(readable(), Kind.STROKE)
                regions = Regions([stroke.outline for stroke in some], image.shape)
                classes = {(None, n): name for n, name in enumerate(given.values(), 1)}
                images = [AnnotatedImage(image, regions, classes)]  # type: ignore[arg-type]
            return [
                p for i in images for p in measure_examples(self._spec, window, i, self._progress)
            ]

        def remembered(some: list[Annotation]) -> list[Examples]:
            given = tuple((stroke.id, names[stroke.value]) for stroke in some)
            return self._cache.get(
                ("strokes", entry.source.with_regions(None).version(), self._spec, window, given),
                lambda: measure(some),
                lambda parts: sum(
                    np.asarray(p.pixels).nbytes + p.features[0].nbytes for p in parts
                ),
            )

        strokes = entry.of_kind(Kind.STROKE)
        sized = entry.image or entry.source.signature
        is_large = sized and math.prod(sized.shape[-2:]) > _MOST_PIXELS_AT_ONCE
        groups = [[stroke] for stroke in strokes] if is_large else [strokes]
        return [part for some in groups for part in remembered(some)]

    def _as_regions(
        self, entry: ImageEntry, kind: Kind, wanted: set[int]
    ) -> Iterator[AnnotatedImage]:
        """Images in which the wanted annotations are regions, with their ids as classes."""
        spec = self._spec
        coders = (f.descriptor for f in spec.families if isinstance(f, CodeCounts))
        surveying = [coder.name for coder in coders if coder.takes_survey and kind is Kind.REGION]
        if kind is Kind.REGION and (surveying or spec.margin > entry.crop_margin):
            entry = self._with_pixels(entry, kind)
        if (image := entry.image) is None or has_better_crops(entry, kind):
            if surveying:
                raise ValueError(f"{surveying[0]} needs the whole image. Open it again.")
            yield from _from_crops(entry, {number: number for number in wanted})
            return
        annotations = [a for a in entry.of_kind(kind) if a.id in wanted]
        if kind is Kind.IMAGE:
            for a in annotations:
                spanned = tuple(axis for axis, at in enumerate(a.outline.plane) if at is None)
                yield AnnotatedImage(
                    image, Regions(None, image.shape, spanned), {(a.plane, 1): a.id}
                )
            return
        on_objects = entry.on_objects().items() if entry.regions else ()
        placed: dict[RegionKey, int] = {k: on[0].id for k, on in on_objects if on[0].id in wanted}
        if entry.regions and placed:
            yield AnnotatedImage(image, entry.regions, placed)
        if alone := [a for a in annotations if a.id not in placed.values()]:
            yield from map(Cropper(entry, spec, self._cache).alone, alone)

    def _with_pixels(self, entry: ImageEntry, kind: Kind) -> ImageEntry:
        """Read a closed image. If its file is gone, its crops must do."""
        with suppress(ValueError, OSError):
            return entry if entry.is_open else entry.loaded(kind, self._cache, self._progress)
        return entry


def _from_crops(
    entry: ImageEntry, classes: dict[int, int] | dict[int, str]
) -> Iterator[AnnotatedImage]:
    """The crops that show some annotations, each once, with these classes for their ids."""
    left = dict(classes)
    for crop in entry.crops:
        if given := {key: left.pop(n) for key, n in crop.classes.items() if n in left}:
            yield replace(crop, classes=given)
