"""The rows of a result table: where each object is, and what class it gets."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mldcbp.classifier.examples import TOO_SMALL
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.regions.head import Head, Prediction
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.columns import AREA_COLUMNS, OBJECT_COLUMNS, Columns
from mldcbp.core.image import PlaneIndex
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import SIDES, Frame, plane_name
from mldcbp.descriptors import Descriptor
from mldcbp.features.family import has_features
from mldcbp.features.measures import measure_columns, measure_objects
from mldcbp.features.measuring import Measured, measure_regions
from mldcbp.features.region_histograms import count_codes

NO_AREA = "no area inside the image"
NEEDS_TEXTURE = "a rectangle, a very large region or a cut one, which needs the texture family"
MOSTLY_MISSING = "most of its pixels are missing"
OTHER_EXPOSURE = "the background or the brightness is far from that of the examples"
# A few cells beyond the examples' range are no sign of another exposure, but this share is.
_OFF_RANGE_SHARE = 0.25
# The median of an image stays under this. Cells that differ by noise alone come to two thirds.
_USUAL_STRANGENESS = 0.72
# The last digit of a matrix product depends on its number of rows, so that is always the same.
_IMAGES_AT_ONCE = 48


class Measurement(NamedTuple):
    """The regions of one frame, before they are classified."""

    #: From `describe_regions`.
    rows: Columns
    features: Iterable[Measured]


def prediction_columns(
    classes: Iterable[Any], *, by_region: bool, by_plane: bool = False, measures: Iterable[str] = ()
) -> list[str]:
    """List the columns of a table of objects, or of whole images.

    `measures` are any further ones.
    """
    place = OBJECT_COLUMNS if by_region else (["plane"] if by_plane else [])
    shares = [f"probability_{name}" for name in classes]
    answers = ["annotated", "predicted", "confidence", "unfamiliar", *shares, "class"]
    source = ["frame", "track", "origin", "edited", "compartment", *AREA_COLUMNS]
    source = source if by_region else []
    return ["file", "group", *place, *answers, "condition", *source, *measures, "note"]


def histogram_columns(descriptor: Descriptor, *, by_region: bool, by_plane: bool) -> list[str]:
    place = OBJECT_COLUMNS if by_region else (["plane"] if by_plane else [])
    return ["file", "group", *place, "annotated", *_bin_columns(descriptor), "note"]


def as_classified(spec: InputSpec, annotated: AnnotatedImage) -> AnnotatedImage:
    """Split objects into their planes, if this model classifies each plane on its own."""
    regions = annotated.regions
    if spec.by_plane and regions.spanned_axes and regions.source is not None:
        return replace(annotated, regions=replace(regions, spanned_axes=()))
    return annotated


def measure_frames(
    spec: InputSpec,
    annotated: AnnotatedImage,
    progress: Progress | None = None,
    plane: PlaneIndex | None = None,
) -> list[Measurement]:
    """Describe every frame, or that of one plane. Features are measured as they are consumed."""
    annotated = as_classified(spec, annotated)
    working = spec.prepare(annotated)
    return [
        Measurement(
            describe_regions(spec, annotated, frame, progress),
            measure_regions(spec.families, working, frame, progress=progress),
        )
        for frame in annotated.regions.frames()
        if plane is None or plane in frame
    ]


def describe_regions(
    spec: InputSpec, annotated: AnnotatedImage, frame: Frame, progress: Progress | None = None
) -> Columns:
    """Say where each region of a frame is, how large it is, and what class came with it.

    Beside the table's columns, `reason` is the note for a region that gets no class, and
    `track_key` is equal in all rows of a track.
    """
    image, regions = annotated.image, annotated.regions
    objects = regions.objects(frame, progress)
    count = len(objects["label"])
    planes = [frame[number] for number in objects["section"].tolist()]
    has_texture = not spec.families or spec.families[0].describes_images
    reason = TOO_SMALL if has_texture else NEEDS_TEXTURE
    if regions.source is not None and image.may_have_missing:
        reason = f"{MOSTLY_MISSING}, or it is {reason}"
    given = ["" if name is None else str(name) for name in annotated.classes_in(frame)]
    rows = {
        "plane": np.fromiter(map(cache(plane_name), planes), object if image.shape[3:] else int),
        "label": objects["label"],
        "annotated": np.array(given, object),
        "note": np.full(count, f"{annotated.note} {spec.note(image)}".strip(), object),
        "reason": np.where(objects["area"], reason, NO_AREA).astype(object),
    }
    if regions.source is None:
        return rows
    volume = objects["volume"] * (1.0 if regions.spanned_axes else np.nan)
    rows |= {name: objects[name] for name in ("centroid_row", "centroid_column", "area")}
    rows |= {
        "area_um2": objects["area"] * image.pixel_area,
        "volume": volume,
        "volume_um3": volume * image.pixel_area * (image.z_spacing or np.nan),
        "touches_border": _touches_border(annotated, frame),
        "origin": np.full(count, annotated.origin, object),
        "edited": np.full(count, annotated.edited),
        "image_mm2": np.full(count, annotated.searched_mm2),
    }
    if "T" in image.axes:
        rows["frame"] = np.full(count, frame[0][image.axes.index("T")])
    if regions.track_axis is not None:
        position = [at for axis, at in enumerate(frame[0]) if axis != regions.track_axis]
        keys = ((label, *position) for label in objects["label"].tolist())
        rows["track_key"] = np.fromiter(keys, object, count)
    return rows


def classify_objects(head: Head, classes: np.ndarray, frames: Sequence[Measurement]) -> Columns:
    """Make a row for each object of some frames. All rows of a track get one class."""
    predictions = []
    for rows, features in frames:
        prediction = Prediction.of(np.zeros((len(rows["label"]), len(classes))))
        for labels, values in features:
            for column, part in zip(prediction, head.predict(values), strict=True):
                column[np.searchsorted(rows["label"], labels)] = part
        predictions.append(taken_together(prediction))
    prediction = Prediction.concatenate(predictions)
    rows = stack([frame.rows for frame in frames])
    if (is_off := prediction.off_range).any():
        rows["note"][is_off] = [f"{note} {OTHER_EXPOSURE}".strip() for note in rows["note"][is_off]]
    if "track_key" in rows:
        rows["track"] = pd.factorize(rows.pop("track_key"))[0] + 1
        prediction = _mean_by_track(prediction, rows["track"])
    return with_prediction(rows, prediction, classes)


def taken_together(prediction: Prediction) -> Prediction:
    """Judge the objects of one image as a whole. If it is unlike the examples, most get marked.

    A shift that is too small to show in one object shows in the median of many.
    """
    strangeness = prediction.strangeness[prediction.confidence > 0]
    if prediction.off_range.sum() > _OFF_RANGE_SHARE * len(strangeness):
        everywhere = np.ones(len(prediction.winners), bool)
        return prediction._replace(strangeness=np.inf * everywhere, off_range=everywhere)
    limit = _USUAL_STRANGENESS + (1 - _USUAL_STRANGENESS) / max(len(strangeness), 1) ** 0.5
    is_unlike = np.sum(strangeness > limit) > len(strangeness) / 2
    return prediction._replace(
        strangeness=prediction.strangeness / (limit if is_unlike else 1),
        off_range=np.zeros_like(prediction.off_range),
    )


def classify_images(
    head: Head, classes: np.ndarray, images: Sequence[Sequence[Measurement]]
) -> list[Columns]:
    """Make the rows of many whole images, which are much quicker to classify together."""
    frames = [frame for image in images for frame in image]
    features = (values for frame in frames for _, values in frame.features)
    blocks = list(map(np.concatenate, zip(*features, strict=True)))
    parts = []
    for start in range(0, len(frames), _IMAGES_AT_ONCE):
        padded = np.arange(start, start + _IMAGES_AT_ONCE).clip(max=len(frames) - 1)
        parts.append(head.predict([block[padded] for block in blocks]))
    prediction = Prediction.concatenate(parts).take(slice(len(frames)))
    rows = with_prediction(stack([frame.rows for frame in frames]), prediction, classes)
    ends = np.cumsum(list(map(len, images))).tolist()
    return [
        {name: values[end - len(image) : end] for name, values in rows.items()}
        for image, end in zip(images, ends, strict=True)
    ]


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


def with_user_classes(rows: Columns, annotated: np.ndarray, classes: np.ndarray) -> Columns:
    """Set `annotated`, and `class` from it. A class given in one frame holds for its track."""
    final = rows["predicted"].copy()
    by_name = {str(name): name for name in classes.tolist()}
    given = np.flatnonzero(annotated != "")
    names = [by_name.get(name, name) for name in annotated[given]]
    if "track" in rows:
        by_track = dict(zip(rows["track"][given], names, strict=True))
        is_given = np.isin(rows["track"], rows["track"][given])
        final[is_given] = [by_track[track] for track in rows["track"][is_given]]
    final[given] = names
    return rows | {"annotated": annotated, "class": final}


def shape_and_intensity(
    spec: InputSpec, annotated: AnnotatedImage, progress: Progress | None = None
) -> Columns:
    """Take the optional measures of the objects of every frame."""
    picked = replace(as_classified(spec, annotated), image=spec.matching_channels(annotated.image))
    parts = [
        measure_objects(picked, frame, spec.cytoplasm, progress)
        for frame in picked.regions.frames()
    ]
    return dict(
        zip(
            measure_columns(spec.used_channels, spec.cytoplasm),
            np.concatenate(parts).T,
            strict=True,
        )
    )


def histogram_rows(
    annotated: AnnotatedImage, descriptor: Descriptor, progress: Progress | None = None
) -> Columns:
    """Make a row for each region, with the counts of its codes in bin_0, bin_1 and so on."""
    frames = annotated.regions.frames()
    spec = InputSpec((), annotated.image.channels)
    working = annotated.with_image(spec.resampled(annotated.image))
    counts = np.concatenate([count_codes(working, f, descriptor, progress) for f in frames])
    rows = stack([describe_regions(spec, annotated, frame) for frame in frames])
    rows["note"] = np.where(has_features(counts), rows["note"], rows["reason"])
    return rows | dict(zip(_bin_columns(descriptor), counts.T, strict=True))


def _bin_columns(descriptor: Descriptor) -> list[str]:
    return [f"bin_{n}" for n in range(sum(descriptor.bins))]


def stack(parts: Sequence[Columns]) -> Columns:
    """Put the rows of some frames one below another."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def with_prediction(rows: Columns, prediction: Prediction, classes: np.ndarray) -> Columns:
    rows = rows | describe_prediction(prediction, classes)
    rows["note"] = np.where(prediction.confidence > 0, rows["note"], rows.pop("reason"))
    return with_user_classes(rows, rows["annotated"], classes)


def _touches_border(annotated: AnnotatedImage, frame: Frame) -> np.ndarray:
    regions = annotated.regions
    objects = regions.objects(frame)
    top, left, bottom, right = (objects[side] for side in SIDES)
    height, width = annotated.image.shape[-2:]
    touches = (top == 0) | (left == 0) | (bottom == height) | (right == width)
    if len(frame) > 1 and not regions.are_drawn:
        outer = [regions.sections(plane).extents["label"] for plane in (frame[0], frame[-1])]
        # A flat mask that stands for every plane says nothing about depth.
        is_flat = objects["volume"] == objects["area"] * len(frame)
        touches |= np.isin(objects["label"], np.concatenate(outer)) & ~is_flat
    return np.asarray(touches & (objects["area"] > 0))


def _mean_by_track(prediction: Prediction, tracks: np.ndarray) -> Prediction:
    sums = np.zeros((tracks.max(initial=0) + 1, prediction.probabilities.shape[1]))
    np.add.at(sums, tracks, prediction.probabilities)
    means = (sums / sums.sum(axis=1, keepdims=True).clip(min=1e-12))[tracks]
    return prediction._replace(winners=means.argmax(axis=1), probabilities=means)
