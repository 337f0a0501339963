"""Training examples: the features of annotated regions, and where each came from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.input_spec import InputSpec
from mldcbp.core.annotated import AnnotatedImage, fingerprint
from mldcbp.core.messages import Option, Refusal
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import SIDES, Frame
from mldcbp.features.brightness import brightness_statistics
from mldcbp.features.family import FeatureFamily, has_features
from mldcbp.features.measuring import Features, collect, measure_regions

#: The kernel between all examples is held in memory, and the time to fit grows with its cube.
MAX_EXAMPLES = 5000
#: There is an SVM for each pair of classes.
MAX_CLASSES = 200
TOO_SMALL = "too small, too thin or too near the edge for a code"

#: Arrays with a row per example: its image's `name`, `group` and `fingerprint`, its `plane` and
#: `label`, and its bounding box. Regions also have their `row` and `column` as they are measured.
#: In a training set, `part` numbers the frames that the examples came from.
Origins = dict[str, np.ndarray]


class TooFewClasses(Refusal):
    """There is nothing to tell apart yet."""


@dataclass(frozen=True, eq=False)
class Examples:
    """Arrays with a row per example."""

    spec: InputSpec
    #: What an example is: "images", "regions", or "maps" for the windows along strokes.
    job: str
    features: Features
    classes: np.ndarray
    origins: Origins
    #: What the brightness control learns from.
    brightness: np.ndarray
    #: For maps that decide pixel by pixel, the rows of `PixelFeatures.at`.
    pixels: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def by_family(self) -> dict[FeatureFamily, np.ndarray]:
        """List the features by their families."""
        return dict(zip(self.spec.families, self.features, strict=True))

    def take(self, rows: np.ndarray) -> "Examples":
        return replace(
            self,
            features=[values[rows] for values in self.features],
            classes=self.classes[rows],
            origins={name: values[rows] for name, values in self.origins.items()},
            brightness=self.brightness[rows],
            pixels=None if self.pixels is None else self.pixels[rows],
        )

    @staticmethod
    def join(parts: Sequence["Examples"]) -> "Examples":
        first = parts[0]
        by_family = zip(*(part.features for part in parts), strict=True)
        pixels = [part.pixels for part in parts if part.pixels is not None]
        return replace(
            first,
            job=next((part.job for part in parts if part.job != "images"), "images"),
            features=list(map(np.concatenate, by_family)),
            classes=np.array([name for part in parts for name in part.classes.tolist()]),
            origins={n: np.concatenate([part.origins[n] for part in parts]) for n in first.origins},
            brightness=np.concatenate([part.brightness for part in parts]),
            pixels=np.concatenate(pixels) if pixels else None,
        )

    def only(self, wanted: Callable[[FeatureFamily], bool]) -> "Examples":
        """Keep only some of the families."""
        kept = list(map(wanted, self.spec.families))
        spec = replace(self.spec, families=tuple(compress(self.spec.families, kept)))
        return replace(self, spec=spec, features=list(compress(self.features, kept)))

    def described(self) -> np.ndarray:
        """Mark the examples that have features in at least one family, or as pixels."""
        blocks = self.features if self.pixels is None else [self.pixels[:, :1]]
        return np.asarray(np.any([has_features(values) for values in blocks], axis=0))

    def measurable(self) -> "Examples":
        """Drop the examples that have no features."""
        has_any = self.described()
        if lost := set(self.classes.tolist()) - set(self.classes[has_any].tolist()):
            raise Refusal(f"Every example of {sorted(lost)} is {TOO_SMALL}. Choose larger ones.")
        return self if has_any.all() else self.take(np.flatnonzero(has_any))

    def without_empty_families(self) -> "Examples":
        """Drop the families that measure fewer than two examples, and then what has no features."""
        counts = (int(has_features(values).sum()) for values in self.features)
        by_family = dict(zip(self.spec.families, counts, strict=True))
        kept = self.only(lambda family: by_family[family] > 1)
        if not kept.features:
            raise Refusal(f"The examples of a class are all {TOO_SMALL}. Choose larger ones.")
        return kept.measurable()

    @property
    def image_numbers(self) -> np.ndarray:
        """Number the examples' images, so that copies of one image count as one."""
        origins = self.origins
        # A flat image has no fingerprint, and so is a copy of nothing but itself.
        keys = np.where(origins["fingerprint"] == "", origins["part"], origins["fingerprint"])
        return np.asarray(pd.factorize(keys)[0])


def check_classes(classes: Any, count: int | None = None) -> np.ndarray:
    """Make an array of the classes, or refuse them before anything is measured."""
    values = list(classes)
    if count is not None and len(values) != count:
        raise Refusal(f"There are {count} images but {len(values)} classes. Give one for each.")
    check_count(len(values))
    if any(value is None or value != value or np.ndim(value) for value in values):
        raise Refusal("Every example needs one class, as text or a number, but some have none.")
    array = np.asarray(values)
    if len(distinct := np.unique(array)) < 2:
        raise TooFewClasses(
            f"Training needs examples of at least two classes, but has {distinct.tolist()}."
        )
    if len(distinct) > MAX_CLASSES:
        raise Refusal(
            f"There are {len(distinct):,} classes, and the limit is {MAX_CLASSES}. Check that the "
            "classes are not the names of single images or objects, or merge some."
        )
    return array


def check_count(count: int) -> None:
    if count > MAX_EXAMPLES:
        cause = f"There are {count:,} examples, and the limit is {MAX_EXAMPLES:,}. "
        raise Refusal(cause, "Use a sample of each class, with ", Option("sample"), ".")


def region_examples(
    spec: InputSpec,
    annotated: AnnotatedImage,
    progress: Progress | None = None,
    known: Callable[[Frame], Mapping[Any, np.ndarray]] | None = None,
) -> list[Examples]:
    """Measure an example for each object that has a class, frame by frame.

    `known` gives the rows of all of a frame's objects, for any families that have them already.
    """
    annotated.check_regions_exist()
    working = spec.prepare(annotated)
    parts = []
    for frame in annotated.annotated_frames():
        classes = annotated.classes_in(frame)
        objects = annotated.regions.objects(frame)
        if not len(rows := np.flatnonzero([name is not None for name in classes])):
            continue
        check_count(len(rows))
        labels = objects["label"][rows]
        planes = [frame[number] for number in objects["section"][rows].tolist()]
        by_family = {
            family: values[rows] for family, values in (known(frame) if known else {}).items()
        }
        if missing := [family for family in spec.families if family not in by_family]:
            measured = measure_regions(missing, working, frame, labels, progress)
            by_family |= zip(missing, collect(missing, labels, measured), strict=True)
        origins = origins_in(annotated, planes, labels, [objects[side][rows] for side in SIDES])
        parts.append(
            Examples(
                spec,
                "images" if annotated.regions.source is None else "regions",
                [by_family[family] for family in spec.families],
                np.array(classes[rows].tolist()),
                origins | _middles(working, frame, labels),
                np.array([_brightness(working, *key) for key in zip(planes, labels, strict=True)]),
            )
        )
    return parts


def origins_in(
    annotated: AnnotatedImage, planes: Frame | list[Any], labels: np.ndarray, boxes: Any
) -> Origins:
    """Record where examples lie, from their `boxes` (top, left, bottom, right) in image pixels."""
    image = annotated.image
    count = len(labels)
    source, corner = annotated.cut_from or (fingerprint(image), (0,) * len(image.shape))
    indices = (tuple(a + b for a, b in zip(p, corner[:-2], strict=True)) for p in planes)
    words = {"name": annotated.name, "group": annotated.group, "fingerprint": source}
    return {
        **{name: np.full(count, text, object) for name, text in words.items()},
        "plane": np.fromiter(indices, object, count),
        "label": labels.astype(object),
        **{
            side: at + corner[n % 2 - 2]
            for n, (side, at) in enumerate(zip(SIDES, boxes, strict=True))
        },
    }


def _middles(working: AnnotatedImage, frame: Frame, labels: np.ndarray) -> Origins:
    """Locate objects in the pixels that are measured, which an image and its crops share."""
    objects = pd.DataFrame(working.regions.objects(frame)).set_index("label")
    top, left, bottom, right = objects.reindex(labels, fill_value=0)[list(SIDES)].to_numpy().T
    *_, row, column = working.cut_from[1] if working.cut_from else (0, 0)
    return {"row": row + (top + bottom) / 2, "column": column + (left + right) / 2}


def _brightness(working: AnnotatedImage, plane: tuple[int, ...], label: int) -> np.ndarray:
    sections = working.regions.sections(plane)
    data = working.image.data
    if working.regions.source is None and working.regions.spanned_axes:
        return brightness_statistics(data)
    has_label = (sections.extents["label"] == label) & (sections.extents["area"] > 0)
    for row in np.flatnonzero(has_label).tolist():
        box = sections.box(row)
        return brightness_statistics(data[*plane, :, *box], sections.mask(row, box))
    return np.zeros(3 * working.image.channels)
