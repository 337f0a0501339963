"""The arguments of the array API as annotated images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from mldcbp.classifier.examples import check_classes
from mldcbp.classifier.pixels.strokes import at_working_resolution
from mldcbp.classifier.training import TrainingImage
from mldcbp.core.annotated import AnnotatedImage, RegionKey
from mldcbp.core.image import Image, ImageSequence, as_array, as_image
from mldcbp.core.messages import Refusal, naming
from mldcbp.core.outlines import WORKING_AREA
from mldcbp.core.regions import is_outlines

Size = float | Sequence[float] | None


@dataclass(frozen=True)
class ArrayReading:
    """What the caller says about bare arrays."""

    channel_axis: int | None
    pixel_size: Size = None
    axes: str | None = None
    #: A fitted model finds the axis that has its number of channels.
    channels: int | None = None

    def image(self, data: Any) -> Image:
        axis = self.channel_axis
        if not isinstance(data, Image):
            data = as_array(data)
            if data.ndim == 2:
                axis = None
            elif axis is None and self.channels and data.ndim > len(self.axes or "YX"):
                if data.shape[-1] <= 4:
                    axis = -1
                elif self.channels > 1 and data.shape.count(self.channels) == 1:
                    axis = data.shape.index(self.channels)
        return as_image(data, channel_axis=axis, pixel_size=self.pixel_size, axes=self.axes)


def whole_images(
    images: Sequence[Any], reading: ArrayReading, classes: Any = None, groups: Any = None
) -> list[TrainingImage]:
    """Wrap each image as its one region. Files are read when their turn comes."""
    is_one = isinstance(images, str | Image) or getattr(images, "ndim", 0) == 2
    if is_one or not hasattr(images, "__len__"):
        raise TypeError("Give a list of images. For a single one, that is [image].")
    count = len(images)
    from_files = isinstance(images, ImageSequence)
    names = [None] * count if classes is None else check_classes(classes, count).tolist()
    sources = [images[n : n + 1] if from_files else [images[n]] for n in range(count)]
    held = [""] * count if groups is None else list(map(str, groups))
    return [
        TrainingImage(partial(_whole, sources[n], n, reading, *given), is_portable=from_files)
        for n, given in enumerate(zip(names, held, strict=True))
    ]


def with_regions(
    image: Any, labels: Any, classes: Any, reading: ArrayReading
) -> list[AnnotatedImage]:
    """Wrap one image with its labels and a mapping of classes, or a list of each."""
    several = isinstance(classes, Sequence) and all(
        hasattr(image_classes, "keys") for image_classes in classes
    )
    images, regions, given = (image, labels, classes) if several else ([image], [labels], [classes])
    if not len(images) == len(regions) == len(given):
        raise Refusal(
            f"There are {len(images)} images, {len(regions)} sets of labels and {len(given)} sets "
            "of classes. Give one of each for every image."
        )
    keyed = [by_region_key(dict(image_classes)) for image_classes in given]
    check_classes([name for image_classes in keyed for name in image_classes.values()])
    annotated_images = []
    for number, image_classes in enumerate(keyed):
        with naming(name := f"Image {number}" if several else ""):
            picture = reading.image(_item(images, number))
            annotated_images.append(
                AnnotatedImage.of(picture, regions[number], image_classes, name=name)
            )
    return annotated_images


def with_strokes(
    image: Any, scribbles: Any, reading: ArrayReading, downsample: float | None
) -> list[AnnotatedImage]:
    """Wrap one image with its painted labels or its outlines, or a list of each."""
    are_lists = isinstance(image, list | tuple) and isinstance(scribbles, list | tuple)
    several = are_lists and all(hasattr(one, "shape") or is_outlines(one) for one in scribbles)
    images, painted = (image, scribbles) if several else ([image], [scribbles])
    if len(images) != len(painted):
        raise Refusal(
            f"There are {len(images)} images and {len(painted)} sets of strokes. Give one set "
            "for every image."
        )
    annotated_images = []
    for number, strokes in enumerate(painted):
        if is_outlines(strokes):
            strokes = [outline for outline in strokes if outline.class_name != WORKING_AREA]
        with naming(name := f"Image {number}" if several else ""):
            picture = at_working_resolution(reading.image(images[number]), downsample)
            annotated_images.append(AnnotatedImage.of(picture, strokes, name=name))
    return annotated_images


def by_region_key(classes: Mapping[Any, Any]) -> dict[RegionKey, Any]:
    """Key classes by (plane, label). A label given alone stands for every plane."""
    return {
        (key[:-1], key[-1]) if isinstance(key, tuple) else (None, key): name
        for key, name in classes.items()
    }


def _item(images: Sequence[Any], index: int) -> Any:
    return images.image(index) if isinstance(images, ImageSequence) else images[index]


def _whole(
    one: Sequence[Any], number: int, reading: ArrayReading, name: Any, group: str
) -> AnnotatedImage:
    title = one.name(0) if isinstance(one, ImageSequence) else f"Image {number}"
    item = _item(one, 0)
    with naming(title):
        classes: dict[RegionKey, Any] = {} if name is None else {(None, None): name}
        return AnnotatedImage.of(reading.image(item), None, classes, name=title, group=group)
