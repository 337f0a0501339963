"""The counts of many families from one reading of each image, and how long a family takes."""

import math
from collections.abc import Iterator, Sequence
from timeit import repeat

import numpy as np

from mldcbp.classifier.input_spec import InputSpec
from mldcbp.core.annotated import fingerprint
from mldcbp.core.image import Image, ImageSequence
from mldcbp.core.messages import naming
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.core.tiles import TILE_SIDE
from mldcbp.features.code_histograms import CodeHistograms
from mldcbp.features.measuring import measure_image

#: The side of the image that the paper times its descriptors on.
TIMED_SIDE = 256


def count_all(
    images: ImageSequence, spec: InputSpec, families: Sequence[CodeHistograms], progress: Progress
) -> tuple[dict[CodeHistograms, np.ndarray], list[str]]:
    """Each family's counts, with a row per image, and each image's fingerprint."""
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
    """The middle of the first plane, cut or mirrored to `TIMED_SIDE` on each side."""
    plane = image.data[next(image.plane_indices())]
    top, left = (max(0, side - TIMED_SIDE) // 2 for side in plane.shape[1:])
    middle = np.asarray(plane[:, top : top + TIMED_SIDE, left : left + TIMED_SIDE])
    lacking = [(0, TIMED_SIDE - side) for side in middle.shape[1:]]
    return np.pad(middle, [(0, 0), *lacking], mode="symmetric")


def milliseconds(family: CodeHistograms, patch: np.ndarray) -> float:
    """On one thread. The best of several runs holds neither compilation nor other programs."""
    whole = slice(0, TIMED_SIDE), slice(0, TIMED_SIDE)
    runs = repeat(
        lambda: family.total(patch, family.plane_statistics(patch), whole), number=1, repeat=7
    )
    return 1000 * min(runs)


def _counts(
    image: Image, families: Sequence[CodeHistograms], progress: Progress
) -> Iterator[np.ndarray]:
    """The threads share the families, or a large image's tiles, so that no job takes long."""
    if math.prod(image.shape) > TILE_SIDE**2:
        return (measure_image([family], image, progress)[0][0] for family in families)
    jobs = (([family], image) for family in families)
    return (found[0][0] for found in run_jobs(measure_image, jobs, len(families), progress))


def _compact(counts: np.ndarray) -> np.ndarray:
    """Some 20,000 counts are kept for each image, and most fit into two bytes."""
    return counts.astype(np.min_scalar_type(counts.max())) if counts.dtype.kind == "i" else counts
