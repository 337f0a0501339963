"""From the annotations of every image to a model and its score."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mldcbp.classifier.examples import TOO_SMALL, Examples, TooFewClasses, naming
from mldcbp.classifier.strokes import spread_over_strokes
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.parallel import Progress, one_blas_thread
from mldcbp.evaluation.report import Report, TooLittleData
from mldcbp.layers import keeping
from mldcbp.layers.cache import Cache
from mldcbp.layers.clippings import ClosedSheet
from mldcbp.layers.sheet import Sheet
from mldcbp.layers.snapshot import Key, Kind, Snapshot
from mldcbp.layers.state import State
from mldcbp.layers.steps import Steps, Task

_MOST_NEW_CLASSES = 12


class Origin(NamedTuple):
    """Where an example is. It has no sheet if its image is closed."""

    sheet: Sheet | None
    key: Key | None
    #: The (row, column) of a window on a stroke.
    centre: list[int] | None = None


@dataclass(frozen=True, eq=False)
class TrainingSet:
    examples: Examples
    origins: list[Origin]
    #: How many annotated regions could not be used.
    left_out: int


class _Superseded(Exception):
    """The examples changed while they were being scored."""


def gather(state: State, settings: TextureClassifier, *, verify: bool = True) -> Steps[TrainingSet]:
    """Measure the strokes of every image if strokes are chosen, else the annotated regions."""
    state.adopt_classed_images()
    keeping.reattach(state)
    strokes = state.learns_from_strokes
    snapshots = {}
    for sheet in state.sheets:
        if verify:
            sheet.read_classes(state.classes, state.shown_plane(sheet))
        if sheet.kind is Kind.STROKES if strokes else sheet.marks:
            snapshots[sheet] = sheet.snapshot(state.cache, verify=verify or sheet is state.current)
    closed = [sheet for sheet in state.closed if (sheet.kind is Kind.STROKES) == strokes]
    if not snapshots and not closed:
        raise TooFewClasses(
            "There are no examples yet. Give a few regions a class, or paint strokes."
        )
    measure = partial(
        _measure, settings, snapshots, closed, state.window if strokes else None, state.cache
    )
    found: TrainingSet = yield Task("Measuring the examples", measure)

    values = found.examples.classes.tolist()
    if strokes:
        if (unknown := len(set(values) - set(state.classes.names()))) > _MOST_NEW_CLASSES:
            raise ValueError(
                f"The strokes have {unknown} values that are no class, like a segmentation. "
                "Classify its objects instead, or add that many classes first."
            )
        for value in sorted(set(values)):
            state.classes.valued(value)
        for sheet in snapshots:
            sheet.is_painted_in = sheet.layer is not None
        state.restyle()
    names = state.classes.names()
    rows = np.flatnonzero([value in names for value in values])  # a class may have been removed
    examples = replace(
        found.examples.take(rows), classes=np.array([names[values[row]] for row in rows])
    )
    return TrainingSet(examples, [found.origins[row] for row in rows], found.left_out)


def train(state: State, *, verify: bool = True) -> Steps[TextureClassifier]:
    """Fit a model on every example."""
    model = replace(state.settings)
    training = yield from gather(state, model, verify=verify)
    values = state.classes.values()
    yield Task(
        "Training", one_blas_thread()(lambda _: model.fit_examples(training.examples, values))
    )
    if not values.items() <= state.classes.values().items():
        raise ValueError("A class was renamed or removed during training. Train again.")
    state.model, state.score, state.training = model, "", training
    state.model_is_adopted = False
    state.changed.emit()
    return model


def score(state: State) -> Steps[Report | str]:
    """Cross-validate the last training set, unless it has been overtaken."""
    model, training, revision = state.model, state.training, state.revision
    if model is None or training is None:
        return state.score
    unit = "group" if any(sheet.source.group for sheet in state.sheets) else "image"

    def work(progress: Progress | None) -> Report | str:
        from mldcbp.evaluation.scoring import cross_validate  # loads scikit-learn

        def watch(done: int, total: int) -> None:
            if state.revision != revision:
                raise _Superseded
            if progress:
                progress(done, total)

        try:
            return cross_validate(model, training.examples, unit, watch)
        except TooLittleData as reason:
            return str(reason)
        except _Superseded:
            return "The examples have changed. Train again for a score."
        except ValueError as error:
            return f"Too little data for a score. {error}"

    result = yield Task("Scoring", work)
    if state.model is model:
        state.score = result
        state.changed.emit()
    return result


def _measure(
    settings: TextureClassifier,
    snapshots: dict[Sheet, Snapshot],
    closed: list[ClosedSheet],
    window: int | None,
    cache: Cache,
    progress: Progress | None,
) -> TrainingSet:
    first = (
        next(iter(snapshots.values())).image
        if snapshots
        else closed[0].image_of(closed[0].clippings[0])
    )
    intake = settings.intake_for(first, window)
    parts: list[Examples] = []
    origins: list[Origin] = []

    def add(part: Examples, value: int | None, group: str, origin: Origin) -> None:
        classes = part.classes if value is None else np.full(len(part), value)
        # Each stroke is a group of its own.
        groups = [f"{len(parts)} {stroke}" if window else group for stroke in part.groups]
        parts.append(replace(part, intake=intake, classes=classes, groups=np.array(groups, str)))
        centres = [None] * len(part) if part.centres is None else part.centres.tolist()
        origins.extend(origin._replace(centre=centre) for centre in centres)

    for sheet, snapshot in snapshots.items():
        with naming(snapshot.file):
            intake = intake.with_pixel_size(snapshot.image.pixel_size)
            if window:
                for index, part in snapshot.stroke_examples(intake, window, progress).items():
                    add(part, None, snapshot.group, Origin(sheet, (index, 0)))
            for key, part in snapshot.examples(intake, progress).items():
                add(part, snapshot.marks[key], snapshot.group, Origin(sheet, key))
    for old in closed:
        with naming(f"{old.file}, which is closed (see Examples > Clear)"):
            intake = intake.with_pixel_size(old.pixel_size)
            for done, clipping in enumerate(old.clippings):
                part = cache.get(
                    (clipping, intake.recipe, intake.picked, window),
                    partial(old.examples, clipping, intake, window),
                    lambda part: part.counts.nbytes,
                )
                add(part, clipping.value, old.group, Origin(None, None))
                if progress:
                    progress(done, len(old.clippings))
    if not parts:
        raise TooFewClasses(
            "Nothing is painted or annotated. Give at least two classes an example."
        )
    examples = Examples.join(parts)
    rows = (
        spread_over_strokes(examples.classes, examples.groups)
        if window
        else np.flatnonzero(examples.counts.any(axis=1))
    )
    marked = sum(len(s.marks) for s in snapshots.values()) + sum(len(s.clippings) for s in closed)
    if len(np.unique(examples.classes[rows])) < min(2, len(np.unique(examples.classes))):
        raise ValueError(f"The examples of a class are all {TOO_SMALL}. Choose larger regions.")
    return TrainingSet(
        examples.take(rows), [origins[row] for row in rows], 0 if window else marked - len(rows)
    )
