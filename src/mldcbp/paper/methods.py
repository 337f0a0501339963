"""The methods of a comparison, and how each is counted, timed and tried on one split."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import product
from timeit import repeat
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.models import fit_head
from mldcbp.core.annotated import fingerprint
from mldcbp.core.image import Image, ImageSequence
from mldcbp.core.messages import naming
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.tiles import TILE_SIDE, middle_box
from mldcbp.descriptors import MLDCBP, REGISTRY, Descriptor, get_descriptor
from mldcbp.features.embedding import scale_to_total
from mldcbp.features.family import CodeHistograms, FeatureFamily
from mldcbp.features.measuring import measure_image
from mldcbp.results.splits import Holdout, Split, TooLittleData, cross_validation

PAPER = MLDCBP.name
DEFAULT = f"{MLDCBP.name}, default preset"
RECONSTRUCTION_MARK = "†"


@dataclass(frozen=True, eq=False)
class Method:
    #: A reconstruction's name carries its mark, so that no table can list it without.
    name: str
    #: The models to choose among, by their parameters in words. The first wins a tie.
    candidates: dict[str, TextureClassifier]
    assumed: str = ""


def choose_methods(descriptors: Iterable[str | Descriptor] | str | None) -> list[Method]:
    """List both presets, then the given descriptors, or else all that are registered."""
    if isinstance(descriptors, str | Descriptor):
        descriptors = [descriptors]
    methods = [
        Method(DEFAULT, {"": TextureClassifier()}),
        *map(_method, [PAPER, *(REGISTRY if descriptors is None else descriptors)]),
    ]
    return list({method.name: method for method in methods}.values())


def _method(given: str | Descriptor) -> Method:
    """Make a method. A name leaves the parameters open, and a `Descriptor` fixes them."""
    descriptor = get_descriptor(given)
    name = descriptor.name
    open_parameters = descriptor.candidates
    if isinstance(given, Descriptor):
        changed = [
            field.name
            for field in fields(given)
            if field.name in open_parameters or getattr(given, field.name) != field.default
        ]
        name += f" ({_in_words(given, changed)})" if changed else ""
        open_parameters = {}
    settings = [
        replace(descriptor, **dict(zip(open_parameters, values, strict=True)))
        for values in product(*open_parameters.values())
    ]
    candidates = {
        _in_words(setting, open_parameters): TextureClassifier("paper", descriptor=setting)
        for setting in sorted(settings, key=lambda setting: setting != descriptor)
    }
    mark = f" {RECONSTRUCTION_MARK}" if descriptor.assumed else ""
    return Method(name + mark, candidates, descriptor.assumed)


def _in_words(descriptor: Descriptor, parameters: Iterable[str]) -> str:
    return ", ".join(f"{name}={getattr(descriptor, name)}" for name in parameters)


#: The side of the image that the paper times its descriptors on.
TIMED_SIDE = 256


def count_all(
    images: ImageSequence, spec: InputSpec, families: Sequence[CodeHistograms], progress: Progress
) -> tuple[dict[CodeHistograms, np.ndarray], list[str]]:
    """Count each family's codes, with a row per image, and take each image's fingerprint."""
    rows: list[list[np.ndarray]] = []
    fingerprints = []

    def report(*_: int) -> None:
        progress(len(rows), len(images))

    for index in range(len(images)):
        image = images.image(index)
        with naming(images.name(index)):
            spec = spec.with_pixel_size_of(image)
            fingerprints.append(fingerprint(image) or images.name(index))
            rows.append(list(map(_compact, _counts(spec.prepare_image(image), families, report))))
    return dict(zip(families, map(np.array, zip(*rows, strict=True)), strict=True)), fingerprints


def timing_patch(image: Image) -> np.ndarray:
    """Cut or mirror the middle of the first plane to `TIMED_SIDE` on each side."""
    plane = image.data[next(image.plane_indices())]
    middle = np.asarray(plane[:, *middle_box(plane.shape[1:], TIMED_SIDE)])
    lacking = [(0, TIMED_SIDE - side) for side in middle.shape[1:]]
    return np.pad(middle, [(0, 0), *lacking], mode="symmetric")


def milliseconds(family: CodeHistograms, patch: np.ndarray) -> float:
    """Time a family on one thread, as the best of several runs, which leaves out compiling."""
    whole = slice(0, TIMED_SIDE), slice(0, TIMED_SIDE)
    runs = repeat(
        lambda: family.total(patch, family.plane_statistics(patch), whole), number=1, repeat=7
    )
    return 1000 * min(runs)


def _counts(
    image: Image, families: Sequence[CodeHistograms], progress: Progress
) -> Iterator[np.ndarray]:
    """Count codes. Threads share the families, or a large image's tiles, so jobs are short."""
    if math.prod(image.shape) > TILE_SIDE**2:
        return (measure_image([family], image, progress)[0][0] for family in families)
    jobs = (([family], image) for family in families)
    return (features[0][0] for features in run_jobs(measure_image, jobs, len(families), progress))


def _compact(counts: np.ndarray) -> np.ndarray:
    """Narrow counts to two bytes where they fit, since some 20,000 are kept for each image."""
    return counts.astype(np.min_scalar_type(counts.max())) if counts.dtype.kind == "i" else counts


#: From the rows to learn from, their classes numbered from 0, and the rows to test on, to the
#: class of each test row.
Learner = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
_INNER_FOLDS = 3
_ROWS_PER_JOB = 32


class TrialScore(NamedTuple):
    accuracy: float
    #: The candidate that was chosen.
    parameters: str


def inner_folds(classes: np.ndarray, holdout: Holdout, train: np.ndarray) -> list[Split]:
    """Make folds of the training rows alone; none if a class is too small for them."""
    inner = Holdout(holdout.units[train], holdout.groups[train], holdout.group_name)
    try:
        folds = cross_validation(classes[train], inner, folds=_INNER_FOLDS)
    except TooLittleData:
        return []
    return [(train[learn], train[check]) for learn, check in folds.pairs]


def run_trial(
    candidates: Mapping[str, Learner], classes: np.ndarray, split: Split, folds: list[Split]
) -> TrialScore:
    """Test the candidate that does best in the `folds` of the split's training rows."""

    def merit(candidate: str) -> int:
        return sum(_right_answers(candidates[candidate], classes, fold) for fold in folds)

    chosen = max(candidates, key=merit) if len(candidates) > 1 else next(iter(candidates))
    return TrialScore(_right_answers(candidates[chosen], classes, split) / len(split[1]), chosen)


def svm_learner(model: TextureClassifier, family: FeatureFamily, counts: np.ndarray) -> Learner:
    def learn(train: np.ndarray, targets: np.ndarray, test: np.ndarray) -> np.ndarray:
        return fit_head(model, [family], [counts[train]], targets).predict([counts[test]]).winners

    return learn


def nearest_neighbour(counts: np.ndarray, progress: Progress) -> Learner:
    """Find the class of the nearest training histogram by L1 distance, with areas made equal."""
    shares = scale_to_total(counts, 1)
    starts = range(0, len(shares), _ROWS_PER_JOB)
    jobs = ((shares[start : start + _ROWS_PER_JOB], shares, "cityblock") for start in starts)
    distances = np.concatenate(list(run_jobs(cdist, jobs, len(starts), progress)))

    def learn(train: np.ndarray, targets: np.ndarray, test: np.ndarray) -> np.ndarray:
        return targets[distances[np.ix_(test, train)].argmin(axis=1)]

    return learn


def _right_answers(learner: Learner, classes: np.ndarray, split: Split) -> int:
    train, test = split
    names, targets = np.unique(classes[train], return_inverse=True)
    winners = learner(train, targets, test)
    return int(np.sum(names[winners] == classes[test]))
