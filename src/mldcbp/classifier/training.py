"""The one way from annotated images to a training set, whether they are arrays, files or layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mldcbp.classifier.examples import Examples, TooFewClasses, region_examples
from mldcbp.classifier.input_spec import InputSpec, StrokeSpec
from mldcbp.classifier.pixels.strokes import spread_over_strokes, stroke_examples
from mldcbp.classifier.presets import input_spec_for
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.messages import naming
from mldcbp.core.options import ClassifierOptions
from mldcbp.core.parallel import Progress, run_jobs


@dataclass(frozen=True, eq=False)
class TrainingImage:
    """An image that has examples. It is read when its turn comes."""

    load: Callable[[], AnnotatedImage]
    #: Whether another machine may read and measure it.
    is_portable: bool = True

    @classmethod
    def of(cls, annotated: AnnotatedImage) -> "TrainingImage":
        """Wrap an image that is in memory already."""
        return cls(lambda: annotated, is_portable=False)

    def measure(
        self, annotated: AnnotatedImage, spec: InputSpec, progress: Progress | None
    ) -> list[Examples]:
        """Measure the examples of what `load` gave. A project remembers them instead."""
        return measure_examples(annotated, spec, progress)


def gather_examples(
    options: ClassifierOptions,
    images: Sequence[TrainingImage],
    window: int | None = None,
    progress: Progress | None = None,
) -> Examples:
    """Measure the annotated regions, or with a `window` the strokes, of every image.

    The first image sets the channels, and the first that has a pixel size sets that.
    """
    if not images:
        raise TooFewClasses("There is no image to learn from. Give at least one.")
    first = images[0].load()
    with naming(first.name):
        spec = input_spec_for(options, first, window)
        alone = images[0].measure(first, spec, progress) if len(images) == 1 else None
    if alone is not None:
        return _join(alone)

    def measure_all(spec: InputSpec) -> list[tuple[list[Examples], InputSpec]]:
        work = partial(_measure_one, spec)
        remote = images[0].is_portable
        return list(run_jobs(work, zip(images), len(images), progress, remote=remote))

    measured = measure_all(spec)
    if sized := next((other for _, other in measured if other != spec), None):
        measured = measure_all(sized)
    return _join([part for parts, _ in measured for part in parts])


def measure_examples(
    annotated: AnnotatedImage, spec: InputSpec, progress: Progress | None = None
) -> list[Examples]:
    """Measure the annotated regions or strokes of one image, frame by frame."""
    if isinstance(spec, StrokeSpec):
        return stroke_examples(spec, annotated, progress)
    return region_examples(spec, annotated, progress)


def _measure_one(spec: InputSpec, image: TrainingImage) -> tuple[list[Examples], InputSpec]:
    """Measure an image, and say what the spec would be if this image gave it a pixel size."""
    annotated = image.load()
    with naming(annotated.name):
        return image.measure(annotated, spec, None), spec.with_pixel_size_of(annotated.image)


def _join(parts: Sequence[Examples]) -> Examples:
    if not parts:
        raise TooFewClasses(
            "Nothing is painted or annotated. Give at least two classes an example."
        )
    numbered = [
        replace(part, origins=part.origins | {"part": np.full(len(part), number)})
        for number, part in enumerate(parts)
    ]
    examples = Examples.join(numbered)
    return spread_over_strokes(examples.measurable()) if examples.job == "maps" else examples
