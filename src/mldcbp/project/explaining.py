"""Why the classes differ: the evidence of the codes, and the examples that an object is like."""

from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.image import Image, PlaneIndex
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import Regions, plane_name
from mldcbp.descriptors import MLDCBP
from mldcbp.evaluation import explaining
from mldcbp.evaluation.evidence import EVIDENCE_SCALES, evidence
from mldcbp.features.scaled_codes import at_scale
from mldcbp.io.reports.pictures import thumbnail
from mldcbp.project import review, training
from mldcbp.project.annotations import Kind
from mldcbp.project.entry import ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.project import Project


def evidence_map(
    project: Project, image: Image, cells: Regions | None, first: str, second: str
) -> Steps[Any]:
    """At the resolution at which the examples are measured. With `cells`, only inside those."""
    if project.classes.find(first) is project.classes.find(second):
        raise ValueError("The evidence is for one class against another. Choose two.")
    counts = {}
    settings = project.settings
    for scale in EVIDENCE_SCALES:
        descriptor = at_scale(MLDCBP(), scale)
        counter = TextureClassifier("paper", descriptor=descriptor, channels=settings.channels)
        examples = yield from training.gather(project, counter)
        pair = [examples.features[0][examples.classes == name] for name in (first, second)]
        pair = [rows[rows.any(axis=1)] for rows in pair]
        if all(map(len, pair)):
            counts[descriptor] = pair[0], pair[1]
        elif not counts:
            lacking = second if len(pair[0]) else first
            raise ValueError(f"{lacking!r} has no examples with codes. Give it some first.")
    spec = examples.spec

    def work(progress: Progress | None) -> Any:
        working = spec.prepare_image(spec.for_map(image))
        labels = cells.resampled(working.shape[-2:]).source if cells else None
        return evidence(
            working, counts, labels=labels, orientation=settings.orientation, progress=progress
        )

    return (yield Task("Weighing the codes", work))


def nearest_examples(
    project: Project, entry: ImageEntry, plane: PlaneIndex, label: int, count: int
) -> Steps[pd.DataFrame]:
    """The object, and then the examples that are most like it. Each row has a `picture`."""
    if project.kind is Kind.REGION and not project.objects.model_is_adopted:
        yield from training.train(project)
    model = project.objects.model
    examples = project.objects.examples
    if model is None or examples is None or project.kind is not Kind.REGION:
        raise ValueError("This needs objects, and a model that was trained here. Train one first.")
    review.box_of(entry, Kind.REGION, plane, label)  # refuses a label that is not there
    sources = {other.id: other.source_for(Kind.REGION) for other in project.entries}
    features = project.cache
    look = project.look
    origins = examples.origins
    load = cache(lambda key: features.load(sources[key]))

    def picture(key: str, at: PlaneIndex, number: int) -> np.ndarray | None:
        try:
            return thumbnail(load(key).image, load(key).regions, at, number, look=look)
        except (ValueError, OSError):  # its image or its object is gone
            return None

    def work(progress: Progress | None) -> pd.DataFrame:
        read = partial(load, entry.id)
        (frame,) = features.measure(model.input_spec_, sources[entry.id], read, progress, plane)
        labels, values = next(found for found in frame.features if label in found[0])
        row = [block[labels == label] for block in values]
        places: list[Any] = [(entry.id, plane, label, entry.name, "")]
        for n in explaining.nearest_examples(model, examples, row)[: count + 1]:
            place = tuple(origins[key][n] for key in ("entry", "plane", "label", "name"))
            if place[:3] != places[0][:3]:
                places.append((*place, examples.classes[n]))
        return pd.DataFrame(
            [
                (name, plane_name(at), number, kind, picture(key, at, number))
                for key, at, number, name, kind in places[: count + 1]
            ],
            columns=["file", "plane", "label", "class", "picture"],
        )

    return (yield Task("Comparing", work))
