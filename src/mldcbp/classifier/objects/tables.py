"""The one way from an annotated image to a table, for the viewer, the API and batches."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mldcbp.classifier.examples import TOO_SMALL
from mldcbp.classifier.head import Head, Prediction
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.messages import naming
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import Frame, plane_name
from mldcbp.core.sections import SIDES
from mldcbp.descriptors import Descriptor
from mldcbp.features.family import has_features
from mldcbp.features.measures import measure_columns, measure_objects
from mldcbp.features.measuring import Features, Measured, measure_regions
from mldcbp.features.region_histograms import count_codes

NO_AREA = "no area inside the image"
NEEDS_TEXTURE = "a rectangle, a very large region or a cut one, which needs the texture family"
#: Which region a row is about. A whole image has none of these.
REGION_COLUMNS = (
    *("plane", "label", "centroid_row", "centroid_column", "area", "area_um2"),
    *("volume", "volume_um3", "touches_border"),
)

Columns = dict[str, Any]
#: Measures a frame of a prepared image. The viewer brings one that remembers.
Measure = Callable[[AnnotatedImage, Frame], Iterable[Measured]]
# The last digit of a matrix product depends on its number of rows, so that is always the same.
_IMAGES_AT_ONCE = 48


class WholeImage(NamedTuple):
    """All that its row is made of, so that many small images can be classified together."""

    features: Features
    file: str
    group: str
    annotated: str
    note: str


def prediction_columns(
    classes: Iterable[Any], *, by_region: bool, measures: InputSpec | None = None
) -> list[str]:
    """The columns of `prediction_rows`, which a batch needs before it has read a file.

    `measures` is the model's input, if the table is to have them.
    """
    own = ["predicted", "confidence", "unfamiliar", *(f"probability_{name}" for name in classes)]
    if measures and by_region:
        own += measure_columns(measures.used_channels)
    return _columns(own, by_region)


def histogram_columns(descriptor: Descriptor, *, by_region: bool) -> list[str]:
    return _columns([f"bin_{n}" for n in range(sum(descriptor.bins))], by_region)


def prediction_rows(
    spec: InputSpec,
    head: Head,
    classes: np.ndarray,
    annotated: AnnotatedImage,
    frames: Sequence[Frame] | None = None,
    progress: Progress | None = None,
    measure: Measure | None = None,
    measures: bool = False,
) -> Columns:
    """A row for each object of some frames, or of all. One without a class has a note why."""
    annotated = as_classified(spec, annotated)
    frames, regions = frames or annotated.regions.frames(), annotated.regions
    if regions.source is None and len(regions.spanned_axes) == len(regions.shape) - 2:
        whole = measure_whole(spec, annotated, progress, measure)
        return whole_image_rows(head, classes, [whole])
    with naming(annotated.name):
        working, parts = spec.prepare(annotated), []
        for frame in frames:
            labels = regions.objects(frame, progress)["label"]
            found = Prediction(
                np.zeros(len(labels), int),
                np.zeros((len(labels), len(classes))),
                np.zeros(len(labels), bool),
            )
            measured = (
                measure(working, frame)
                if measure
                else measure_regions(spec.families, working, frame, progress=progress)
            )
            for ids, features in measured:
                for column, values in zip(found, head.predict(features), strict=True):
                    column[np.searchsorted(labels, ids)] = values
            parts.append(found)
        rows = _describe(annotated, frames)
    prediction = Prediction(*map(np.concatenate, zip(*parts, strict=True)))
    if regions.track_axis is not None:
        prediction = _by_track(prediction, rows, regions.track_axis, regions.spanned_axes)
    cause = TOO_SMALL if spec.families[0].describes_images else NEEDS_TEXTURE
    rows["note"] = _notes(prediction.confidence > 0, rows, spec.note(annotated.image), cause)
    own = describe_prediction(prediction, classes)
    if measures and regions.source is not None:
        picked = replace(annotated, image=spec.matching_channels(annotated.image))
        values = np.concatenate([measure_objects(picked, frame, progress) for frame in frames])
        own |= dict(zip(measure_columns(spec.used_channels), values.T, strict=True))
    return _in_order(rows, own, annotated)


def measure_whole(
    spec: InputSpec,
    annotated: AnnotatedImage,
    progress: Progress | None = None,
    measure: Measure | None = None,
) -> WholeImage:
    (frame,) = annotated.regions.frames()
    with naming(annotated.name):
        working = spec.prepare(annotated)
        ((_, features),) = (
            measure(working, frame)
            if measure
            else measure_regions(spec.families, working, frame, progress=progress)
        )
        (given,) = annotated.classes_in(frame) if annotated.classes else [None]
    name = "" if given is None else str(given)
    return WholeImage(features, annotated.name, annotated.group, name, spec.note(annotated.image))


def whole_image_rows(head: Head, classes: np.ndarray, images: Sequence[WholeImage]) -> Columns:
    features, *words = zip(*images, strict=True)
    blocks, parts = list(map(np.concatenate, zip(*features, strict=True))), []
    for start in range(0, len(images), _IMAGES_AT_ONCE):
        rows = np.arange(start, start + _IMAGES_AT_ONCE).clip(max=len(images) - 1)
        parts.append(head.predict([block[rows] for block in blocks]))
    found = Prediction(*(np.concatenate(c)[: len(images)] for c in zip(*parts, strict=True)))
    found = found._replace(probabilities=found.probabilities.astype(float))
    own = describe_prediction(found, classes)
    every = own | dict(zip(WholeImage._fields[1:], np.array(words, object), strict=True))
    every["note"] = np.where(found.confidence > 0, every["note"], TOO_SMALL)
    return {name: every[name] for name in _columns(list(own), by_region=False)}


def as_table(images: Sequence[Columns]) -> pd.DataFrame:
    """One table of the rows of some images."""
    columns = {name: np.concatenate([rows[name] for rows in images]) for name in images[0]}
    if "predicted" in columns:  # or pandas would make text of it, and lose the Nones
        columns["predicted"] = pd.Series(columns["predicted"], dtype=object)
    return pd.DataFrame(columns)


def histogram_table(
    annotated: AnnotatedImage, descriptor: Descriptor, progress: Progress | None = None
) -> pd.DataFrame:
    """A row for each object, with the counts of its codes in bin_0, bin_1 and so on."""
    frames, image = annotated.regions.frames(), annotated.image
    spec = InputSpec((), image.channels)
    working = annotated.with_image(spec.resampled(image))
    counts = np.concatenate([count_codes(working, f, descriptor, progress) for f in frames])
    rows = _describe(annotated, frames)
    rows["note"] = _notes(has_features(counts), rows, spec.note(image))
    table = as_table([_in_order(rows, {}, annotated)])
    bins = pd.DataFrame(counts, columns=[f"bin_{n}" for n in range(counts.shape[1])], copy=False)
    return pd.concat([table.drop(columns="note"), bins, table["note"]], axis="columns")


def as_classified(spec: InputSpec, annotated: AnnotatedImage) -> AnnotatedImage:
    """With objects that span what this model lets them span."""
    regions = annotated.regions
    if spec.by_plane and regions.spanned_axes and regions.source is not None:
        return replace(annotated, regions=replace(regions, spanned_axes=()))
    return annotated


def describe_prediction(prediction: Prediction, classes: np.ndarray) -> Columns:
    has_class = prediction.confidence > 0
    shares = np.where(has_class[:, None], prediction.probabilities, np.nan)
    predicted = np.where(has_class, classes.astype(object)[prediction.winners], np.array(None))
    return {
        "predicted": predicted,
        "confidence": np.where(has_class, prediction.confidence, np.nan),
        "unfamiliar": prediction.unfamiliar,
        **{f"probability_{name}": share for name, share in zip(classes, shares.T, strict=True)},
    }


def _columns(own: list[str], by_region: bool) -> list[str]:
    return ["file", "group", *REGION_COLUMNS * by_region, "annotated", *own, "note"]


def _in_order(rows: Columns, own: Columns, annotated: AnnotatedImage) -> Columns:
    regions = annotated.regions
    columns = _columns(list(own), by_region=regions.source is not None)
    if regions.source is None and len(regions.shape) > 2 and not regions.spanned_axes:
        columns.insert(2, "plane")
    planes = np.fromiter(
        map(cache(plane_name), rows["plane"]), object if regions.shape[3:] else int
    )
    file, group = (np.full(len(planes), text, object) for text in (annotated.name, annotated.group))
    every = rows | own | {"file": file, "group": group, "plane": planes}
    return {name: every[name] for name in columns}


def _describe(annotated: AnnotatedImage, frames: Sequence[Frame]) -> Columns:
    """Where each object is, how large, and what class the user gave it."""
    image, regions = annotated.image, annotated.regions
    parts = [regions.objects(frame) for frame in frames]
    rows: Columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    (top, left, bottom, right), (height, width) = (rows[side] for side in SIDES), image.shape[-2:]
    volume = rows["volume"] * (1.0 if regions.spanned_axes else np.nan)
    given = np.concatenate([annotated.classes_in(frame) for frame in frames])
    return rows | {
        "plane": [f[n] for f, p in zip(frames, parts, strict=True) for n in p["section"].tolist()],
        "area_um2": rows["area"] * image.pixel_area,
        "volume": volume,
        "volume_um3": volume * image.pixel_area * (image.z_spacing or np.nan),
        "touches_border": (rows["area"] > 0)
        & ((top == 0) | (left == 0) | (bottom == height) | (right == width)),
        "annotated": np.array(["" if name is None else str(name) for name in given], str),
    }


def _notes(
    measured: np.ndarray, rows: Columns, about_scale: str, cause: str = TOO_SMALL
) -> np.ndarray:
    return np.where(measured, about_scale, np.where(rows["area"], cause, NO_AREA))


def _by_track(
    prediction: Prediction, rows: Columns, time_axis: int, spanned: tuple[int, ...]
) -> Prediction:
    """Every row of a track takes the mean of its frames' probabilities."""
    others = {time_axis, *spanned}
    keys = (
        (label, *(at for axis, at in enumerate(plane) if axis not in others))
        for label, plane in zip(rows["label"].tolist(), rows["plane"], strict=True)
    )
    tracks, distinct = pd.factorize(np.fromiter(keys, object))
    sums = np.zeros((len(distinct), prediction.probabilities.shape[1]))
    np.add.at(sums, tracks, prediction.probabilities)
    means = (sums / sums.sum(axis=1, keepdims=True).clip(min=1e-12))[tracks]
    return Prediction(means.argmax(axis=1), means, prediction.unfamiliar)
