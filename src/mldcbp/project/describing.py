"""What sets textures apart: histograms of codes, their evidence, and the likest examples."""

from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.regions.predictions import histogram_columns, histogram_rows
from mldcbp.core.annotated import AnnotatedImage, RegionKey
from mldcbp.core.columns import join, named
from mldcbp.core.image import Image, PlaneIndex
from mldcbp.core.look import DisplaySettings
from mldcbp.core.messages import Refusal
from mldcbp.core.options import ClassifierOptions
from mldcbp.core.outlines import Outline
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import Regions, plane_name
from mldcbp.core.tiles import tile_at
from mldcbp.descriptors.base import Descriptor
from mldcbp.descriptors.cross_binary import MLDCBP
from mldcbp.features.codes import at_scale, count_window
from mldcbp.features.embedding import scale_to_total
from mldcbp.project.annotations import ObjectKey
from mldcbp.project.cells import Cells
from mldcbp.project.document import ImageId
from mldcbp.project.jobs import Steps, Work
from mldcbp.project.task import Task
from mldcbp.results import explaining
from mldcbp.results.explaining import EVIDENCE_SCALES
from mldcbp.results.thumbnails import Portrait

#: The table of histograms is held in memory.
MAX_HISTOGRAMS = 50_000


def region_histograms(task: Cells, image: ImageId, descriptor: Descriptor) -> Steps[pd.DataFrame]:
    """Count the codes in each region of an open image."""
    picture = task.snapshot.picture(image)
    regions = task.regions(image)
    assert picture is not None and regions is not None

    def work(progress: Progress | None) -> pd.DataFrame:
        total = sum(len(regions.objects(frame, progress)["label"]) for frame in regions.frames())
        if total > MAX_HISTOGRAMS:
            raise Refusal(
                f"There are {total:,} regions, and the limit here is {MAX_HISTOGRAMS:,}. "
                "Use a crop, or the command `mldcbp features`."
            )
        if not total:
            raise Refusal("The layer has no regions yet. Draw some, or choose the whole image.")
        names = task.classes.names()
        placed = task.on_objects(image).items()
        classes: dict[RegionKey, str] = {key: names[given[0].value] for key, given in placed}
        rows = histogram_rows(AnnotatedImage(picture, regions, classes), descriptor, progress)
        columns = histogram_columns(descriptor, by_region=task.by_region, by_plane=total > 1)
        source = task.source(image)
        return join([named(rows, source.name, source.group)], columns)

    return (yield Work("Counting", work))


def class_counts(
    task: Task, descriptor: Descriptor, channel: int | None
) -> Steps[dict[str, np.ndarray]]:
    """Count the codes of every example, and group the histograms by class."""
    channels = None if channel is None else (channel,)
    examples = yield from task.gather(
        ClassifierOptions("paper", descriptor=descriptor, channels=channels)
    )
    names = [name for name in task.classes.values() if name in examples.classes]
    return {name: examples.features[0][examples.classes == name] for name in names}


def outline_counts(
    plane: Image, outline: Outline, descriptor: Descriptor, survey: Any
) -> np.ndarray:
    """Count the codes of one outline at once, to follow it while it is drawn."""
    if (box := outline.box(plane.shape)) is None:
        return np.zeros(sum(descriptor.bins), np.int64)
    tile = tile_at(box, plane.shape, descriptor.reach)
    return count_window(
        descriptor, plane.data[:, *tile.window], survey, tile.core, outline.mask(box)
    )


def mean_shares(counts: np.ndarray) -> np.ndarray:
    """Average some histograms, each scaled to a sum of 1."""
    return np.asarray(scale_to_total(counts, 1).mean(axis=0))


def evidence_map(
    task: Task, image: Image, cells: Regions | None, first: str, second: str
) -> Steps[Any]:
    """Weigh the codes of an image for one class against another; with `cells`, only in those."""
    if task.classes.find(first) is task.classes.find(second):
        raise Refusal("The evidence is for one class against another. Choose two.")
    options = task.document.options
    counts = {}
    for scale in EVIDENCE_SCALES:
        descriptor = at_scale(MLDCBP(), scale)
        counting = ClassifierOptions("paper", descriptor=descriptor, channels=options.channels)
        examples = yield from task.gather(counting)
        pair = [examples.features[0][examples.classes == name] for name in (first, second)]
        pair = [rows[rows.any(axis=1)] for rows in pair]
        if all(map(len, pair)):
            counts[descriptor] = pair[0], pair[1]
        elif not counts:
            lacking = second if len(pair[0]) else first
            raise Refusal(f"{lacking!r} has no examples with codes. Give it some first.")
    spec = examples.spec

    def work(progress: Progress | None) -> Any:
        working = spec.prepare_image(spec.for_map(image))
        labels = cells.resampled(working.shape[-2:]).source if cells else None
        return explaining.evidence(
            working, counts, labels=labels, orientation=options.orientation, progress=progress
        )

    return (yield Work("Weighing the codes", work))


def nearest_examples(
    task: Cells, image: ImageId, place: ObjectKey, count: int, look: DisplaySettings
) -> Steps[pd.DataFrame]:
    """List an object, and then the examples that are most like it. Each row has a `picture`."""
    model = yield from task.require_model()
    if (examples := task.examples) is None:
        raise Refusal("This needs objects, and a model that was trained here. Train one first.")
    plane, label = place
    task.box_of(image, plane, label)  # refuses a label that is not there
    load = cache(lambda key: task.memo.load(task.source(key)))

    def picture(key: ImageId, at: PlaneIndex, number: int) -> np.ndarray | None:
        try:
            return Portrait.of_object(load(key), at, number, look).picture()
        except (Refusal, OSError):  # its image or its object is gone
            return None

    def work(progress: Progress | None) -> pd.DataFrame:
        source = task.source(image)
        (frame,) = task.memo.measure(
            model.input_spec_, source, partial(load, image), progress, plane
        )
        labels, features = next(part for part in frame.features if label in part[0])
        row = [block[labels == label] for block in features]
        shown: list[Any] = [(image, plane, label, source.name, "")]
        for number in explaining.nearest_examples(model, examples, row)[: count + 1]:
            origin = [examples.origins[key][number] for key in ("entry", "plane", "label", "name")]
            if origin[:3] != [image, plane, label]:
                shown.append((*origin, examples.classes[number]))
        rows = [
            (name, plane_name(at), number, class_name, picture(key, at, number))
            for key, at, number, name, class_name in shown[: count + 1]
        ]
        return pd.DataFrame(rows, columns=["file", "plane", "label", "class", "picture"])

    return (yield Work("Comparing", work))
