"""Histograms of codes for the regions of an image, and for the examples of each class."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mldcbp.classifier.objects.tables import histogram_table
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.annotated import RegionKey
from mldcbp.core.parallel import Progress
from mldcbp.descriptors import Descriptor
from mldcbp.features.embedding import scale_to_total
from mldcbp.project.entry import ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.prediction import unannotated
from mldcbp.project.project import Project
from mldcbp.project.training import gather

#: The table of histograms is held in memory.
MAX_HISTOGRAMS = 50_000


def of_regions(project: Project, entry: ImageEntry, descriptor: Descriptor) -> Steps[pd.DataFrame]:
    names = project.classes.names()

    def work(progress: Progress | None) -> pd.DataFrame:
        annotated = unannotated(entry.content, entry.kind, entry.name)
        regions = annotated.regions
        total = sum(len(regions.objects(frame, progress)["label"]) for frame in regions.frames())
        if total > MAX_HISTOGRAMS:
            raise ValueError(
                f"There are {total:,} regions, and the limit here is {MAX_HISTOGRAMS:,}. "
                "Use a crop, or the command `mldcbp features`."
            )
        if not total:
            raise ValueError("The layer has no regions yet. Draw some, or choose the whole image.")
        placed = entry.on_objects(entry.kind).items()
        classes: dict[RegionKey, str] = {key: names[own[0].value] for key, own in placed}
        return histogram_table(
            replace(annotated, classes=classes, group=entry.group), descriptor, progress
        )

    return (yield Task("Counting", work))


def of_classes(project: Project, descriptor: Descriptor) -> Steps[dict[str, np.ndarray]]:
    examples = yield from gather(project, TextureClassifier("paper", descriptor=descriptor))
    names = [name for name in project.classes.values() if name in examples.classes]
    return {name: examples.features[0][examples.classes == name] for name in names}


def mean_shares(counts: np.ndarray) -> np.ndarray:
    return np.asarray(scale_to_total(counts, 1).mean(axis=0))
