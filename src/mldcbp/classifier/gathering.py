"""The one way from annotated images, wherever they come from, to a training set."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from mldcbp.classifier.examples import Examples, TooFewClasses, region_examples
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.maps.strokes import spread_over_strokes, stroke_examples
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.messages import naming
from mldcbp.core.parallel import Progress, run_jobs

#: Reads an image when its turn comes, perhaps on another machine.
Loader = Callable[[], AnnotatedImage]


def gather_examples(
    spec_for: Callable[[AnnotatedImage], InputSpec],
    images: Sequence[AnnotatedImage | Loader],
    window: int | None = None,
    progress: Progress | None = None,
) -> Examples:
    """Measure the annotated regions, or with a `window` the strokes, of every image.

    The first image sets the channels, and the first that has a pixel size sets that.
    """
    first = _loaded(images[0])
    with naming(first.name):
        spec = spec_for(first)
    if len(images) == 1:
        return training_set(measure_examples(spec, window, first, progress))

    def measure_all(spec: InputSpec) -> list[tuple[list[Examples], InputSpec]]:
        work = partial(_measure_one, spec, window)
        return list(run_jobs(work, zip(images), len(images), progress, remote=callable(images[0])))

    measured = measure_all(spec)
    if sized := next((other_spec for _, other_spec in measured if other_spec != spec), None):
        measured = measure_all(sized)
    return training_set(list(chain.from_iterable(parts for parts, _ in measured)))


def measure_examples(
    spec: InputSpec, window: int | None, annotated: AnnotatedImage, progress: Progress | None = None
) -> list[Examples]:
    with naming(annotated.name):
        if window is None:
            return region_examples(spec, annotated, progress)
        return stroke_examples(spec, annotated, window, progress)


def training_set(parts: Sequence[Examples]) -> Examples:
    """The examples of all images as one set."""
    if not parts:
        raise TooFewClasses(
            "Nothing is painted or annotated. Give at least two classes an example."
        )
    numbered = [
        replace(p, origins=p.origins | {"part": np.full(len(p), n)}) for n, p in enumerate(parts)
    ]
    examples = Examples.join(numbered)
    return spread_over_strokes(examples.measurable()) if examples.job == "maps" else examples


def _loaded(image: AnnotatedImage | Loader) -> AnnotatedImage:
    return image() if callable(image) else image


def _measure_one(
    spec: InputSpec, window: int | None, source: AnnotatedImage | Loader
) -> tuple[list[Examples], InputSpec]:
    annotated = _loaded(source)
    return measure_examples(spec, window, annotated), spec.with_pixel_size_of(annotated.image)
