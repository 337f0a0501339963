"""From the annotations of every image, open or closed, to a model and its score."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mldcbp.classifier.examples import Examples, TooFewClasses, check_count
from mldcbp.classifier.gathering import measure_examples, training_set
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.annotated import AnnotatedImage, RegionKey
from mldcbp.core.image import Image
from mldcbp.core.messages import naming
from mldcbp.core.parallel import Progress, one_blas_thread
from mldcbp.core.regions import Regions
from mldcbp.evaluation.report import Report, TooLittleData
from mldcbp.features.families.paper import CodeCounts
from mldcbp.project import crops
from mldcbp.project.annotations import Annotation, Kind, ObjectKey
from mldcbp.project.cache import Cache
from mldcbp.project.entry import ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.project import Project
from mldcbp.project.storage import hold


class _Superseded(Exception):
    """The examples changed while they were being scored."""


def gather(project: Project, settings: TextureClassifier) -> Steps[Examples]:
    """Measure the strokes of every image if strokes are chosen, else the regions and images.

    The origins of the examples also have the id of their `entry`.
    """
    strokes, names, cache = project.learns_from_strokes, project.classes.names(), project.cache
    for entry in list(project.entries):
        if entry.of_kind(Kind.REGION) and not uses_crops(entry, Kind.REGION):
            yield from hold(project, entry)
    kinds = [Kind.STROKE] if strokes else [Kind.REGION, Kind.IMAGE]
    sources = [(replace(e), kind) for kind in kinds for e in project.entries if e.of_kind(kind)]
    if not sources:
        raise TooFewClasses(
            "There are no examples yet. Give a few regions a class, or paint strokes."
        )
    check_count(project.example_counts().total() * (not strokes))
    window = project.window if strokes else None

    def work(progress: Progress | None) -> Examples:
        spec, parts = input_spec(settings, sources, window), []
        for entry, kind in sources:
            where = "" if entry.is_open else ", which is closed (see Examples > Clear)"
            with naming(entry.name + where):
                if window:
                    found = _strokes(entry, spec, window, names, cache, progress)
                else:
                    found = _regions(entry, kind, spec, names, cache, progress)
            words = {"name": entry.name, "group": entry.group, "entry": entry.id}
            parts += [
                replace(
                    p, origins=p.origins | {k: np.full(len(p), w, object) for k, w in words.items()}
                )
                for p in found
            ]
        return training_set(parts)

    return (yield Task("Measuring the examples", work))


def train(project: Project) -> Steps[None]:
    """Fit a model on every example."""
    model, classes = replace(project.settings), project.classes.values()
    examples = yield from gather(project, model)

    @one_blas_thread()
    def fit(_: object) -> Examples:
        model.fit_examples(examples, classes)
        return examples.measurable()

    used = yield Task("Training", fit)
    if not classes.items() <= project.classes.values().items():
        raise ValueError("A class was renamed or removed during training. Train again.")
    model.object_finder_ = project.finder if model.job_ == Kind.REGION else None
    project.set_model(model, used)


def score(project: Project) -> Steps[Report | str]:
    """Cross-validate the last training set, unless it has been overtaken."""
    model, examples, revision = project.model, project.examples, project.revision
    if model is None or examples is None:
        return project.score

    def work(progress: Progress | None) -> Report | str:
        from mldcbp.evaluation.scoring import cross_validate  # loads scikit-learn

        def watch(done: int, total: int) -> None:
            if project.revision != revision:
                raise _Superseded
            if progress:
                progress(done, total)

        try:
            return cross_validate(model, examples, watch)
        except TooLittleData as reason:
            return str(reason)
        except _Superseded:
            return "The examples have changed. Train again for a score."
        except ValueError as error:
            return f"Too little data for a score. {error}"

    result = yield Task("Scoring", work)
    if project.examples is examples:
        project.score = result
        if isinstance(result, Report):
            model.provenance_["score"] = result.accuracy
        project.changed.emit()
    return result


def input_spec(
    settings: TextureClassifier, sources: Sequence[tuple[ImageEntry, Kind]], window: int | None
) -> InputSpec:
    """The first image sets the channels, and the first that has a pixel size sets that."""
    images = [_image_of(entry) for entry, _ in sources]
    (entry, kind), first = sources[0], images[0]
    with naming(entry.name):
        annotated = AnnotatedImage.of(first, None if kind is Kind.IMAGE else [])
        spec = settings.input_spec_for(annotated, window)
    if window and entry.content.image is None:  # its crops are at the working resolution
        spec = replace(spec, downsample=entry.content.reading.overrides.get("downsample", 1.0))
    for image in images:
        spec = spec.with_pixel_size_of(image)
    return spec


def uses_crops(entry: ImageEntry, kind: Kind) -> bool:
    """Without its regions, an image that is open again knows less than its stored crops do."""
    if entry.content.image is None:
        return True
    stored = {n for crop in entry.crops if not crop.isolated for n in crop.classes.values()}
    has_all = all(annotation.id in stored for annotation in entry.of_kind(kind))
    return kind is Kind.REGION and entry.content.regions is None and has_all


def _image_of(entry: ImageEntry) -> Image:
    return entry.content.image or entry.crops[0].image


def _regions(
    entry: ImageEntry,
    kind: Kind,
    spec: InputSpec,
    names: dict[int, str],
    cache: Cache,
    progress: Progress | None,
) -> list[Examples]:
    """Each example is measured once, whatever happens to its class or to the others."""
    values = {annotation.id: annotation.value for annotation in entry.of_kind(kind)}
    placed = {} if uses_crops(entry, kind) else entry.on_objects(kind)
    keys = {own[0].id: key for key, own in placed.items()}
    repeats = {annotation.id for own in placed.values() for annotation in own[1:]}
    about = "examples", entry.content.token, spec
    known: dict[tuple[int, bool], Examples] = cache.peek(about) or {}
    found = {n: known.get((n, n in keys)) for n in values if n not in repeats}
    if missing := {n for n, example in found.items() if example is None}:
        for annotated in _showing(entry, kind, spec, missing, keys, cache):
            for part in measure_examples(spec, None, annotated, progress):
                for row, number in enumerate(part.classes.tolist()):
                    found[number] = known[number, number in keys] = part.take(np.array([row]))
        cache.put(about, known, sum(a.nbytes for one in list(known.values()) for a in one.features))
    # In the order that the array API takes them, so that both fit the same model.
    rows = sorted(
        (one for one in found.values() if one is not None),
        key=lambda one: (one.origins["plane"][0], one.origins["label"][0]),
    )
    if not rows:
        return []
    joined = Examples.join(rows)
    return [replace(joined, classes=np.array([names[values[n]] for n in joined.classes.tolist()]))]


def _showing(
    entry: ImageEntry,
    kind: Kind,
    spec: InputSpec,
    wanted: set[int],
    keys: dict[int, ObjectKey],
    cache: Cache,
) -> Iterator[AnnotatedImage]:
    """Annotated images in which the wanted annotations are regions, with their ids as classes."""
    if uses_crops(entry, kind):
        for crop in entry.crops:
            if classes := {key: n for key, n in crop.classes.items() if n in wanted}:
                if kind is Kind.REGION:
                    _check_needs_no_image(spec)
                wanted = wanted - set(classes.values())
                yield replace(crop, classes=classes)
        return
    image, regions = entry.content.image, entry.regions_of_kind(kind)
    placed: dict[RegionKey, int] = {keys[n]: n for n in wanted if n in keys}
    if image and regions and placed:
        yield AnnotatedImage(image, regions, placed)
    if alone := [a for a in entry.of_kind(kind) if a.id in wanted and a.id not in keys]:
        yield from map(crops.Cropper(entry, spec, cache).alone, alone)


def _check_needs_no_image(spec: InputSpec) -> None:
    for family in spec.families:
        if isinstance(family, CodeCounts) and family.descriptor.takes_survey:
            raise ValueError(f"{family.descriptor.name} needs the whole image. Open it again.")


def _strokes(
    entry: ImageEntry,
    spec: InputSpec,
    window: int,
    names: dict[int, str],
    cache: Cache,
    progress: Progress | None,
) -> list[Examples]:
    """The strokes of a slide are measured one by one, so that old ones are not read again."""
    strokes, image = entry.of_kind(Kind.STROKE), entry.content.image

    def measure(some: list[Annotation]) -> list[Examples]:
        given = {stroke.id: names[stroke.value] for stroke in some}
        if image is None:
            images = [
                replace(crop, classes=classes)
                for crop in entry.crops
                if (classes := {key: given[n] for key, n in crop.classes.items() if n in given})
            ]
        else:
            regions = Regions([stroke.outline for stroke in some], image.shape)
            classes = {(None, n): name for n, name in enumerate(given.values(), 1)}
            images = [AnnotatedImage(image, regions, classes)]
        return cache.get(
            ("strokes", entry.content.token, spec, window, tuple(given.items())),
            lambda: [p for one in images for p in measure_examples(spec, window, one, progress)],
            lambda parts: sum(np.asarray(p.pixels).nbytes + p.features[0].nbytes for p in parts),
        )

    is_slide = image and math.prod(spec.working_shape(image)) > crops.MOST_PIXELS_KEPT_WHOLE
    groups = [[stroke] for stroke in strokes] if is_slide else [strokes]
    return [part for some in groups for part in measure(some)]
