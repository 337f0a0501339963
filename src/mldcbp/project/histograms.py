"""Histograms of codes for the regions of an image, and for the examples of each class."""

from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.objects.tables import histogram_columns, histogram_rows
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.annotated import AnnotatedImage, RegionKey
from mldcbp.core.image import Image
from mldcbp.core.outlines import Outline
from mldcbp.core.parallel import Progress
from mldcbp.core.schema import join, named
from mldcbp.core.tiles import tile_at
from mldcbp.descriptors import Descriptor
from mldcbp.features.codes import count_window
from mldcbp.features.embedding import scale_to_total
from mldcbp.project.annotations import Kind
from mldcbp.project.entry import ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.project import Project
from mldcbp.project.training import gather

#: The table of histograms is held in memory.
MAX_HISTOGRAMS = 50_000


def of_regions(
    project: Project, entry: ImageEntry, kind: Kind, descriptor: Descriptor
) -> Steps[pd.DataFrame]:
    names = project.objects.classes.names()

    def work(progress: Progress | None) -> pd.DataFrame:
        image = entry.image
        regions = entry.regions_of_kind(kind)
        assert image is not None and regions is not None
        total = sum(len(regions.objects(frame, progress)["label"]) for frame in regions.frames())
        if total > MAX_HISTOGRAMS:
            raise ValueError(
                f"There are {total:,} regions, and the limit here is {MAX_HISTOGRAMS:,}. "
                "Use a crop, or the command `mldcbp features`."
            )
        if not total:
            raise ValueError("The layer has no regions yet. Draw some, or choose the whole image.")
        placed = entry.on_objects(kind).items()
        classes: dict[RegionKey, str] = {key: names[on[0].value] for key, on in placed}
        rows = histogram_rows(AnnotatedImage(image, regions, classes), descriptor, progress)
        columns = histogram_columns(descriptor, by_region=kind is Kind.REGION, by_plane=total > 1)
        return join([named(rows, entry.name, entry.source.group)], columns)

    return (yield Task("Counting", work))


def of_classes(project: Project, descriptor: Descriptor) -> Steps[dict[str, np.ndarray]]:
    examples = yield from gather(project, TextureClassifier("paper", descriptor=descriptor))
    names = [name for name in project.classes.values() if name in examples.classes]
    return {name: examples.features[0][examples.classes == name] for name in names}


def of_outline(plane: Image, outline: Outline, descriptor: Descriptor, survey: Any) -> np.ndarray:
    """The counts of one region at once, for following it while it is drawn."""
    if (box := outline.box(plane.shape)) is None:
        return np.zeros(sum(descriptor.bins), np.int64)
    tile = tile_at(box, plane.shape, descriptor.reach)
    return count_window(
        descriptor, plane.data[:, *tile.window], survey, tile.core, outline.mask(box)
    )


def mean_shares(counts: np.ndarray) -> np.ndarray:
    return np.asarray(scale_to_total(counts, 1).mean(axis=0))
