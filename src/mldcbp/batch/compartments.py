"""The compartments of an image: from a model of tissue, or from regions that the user gave."""

import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.batch.stamps import model_stamp
from mldcbp.classifier import compartments
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import Image
from mldcbp.core.outlines import split_parents
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import Regions
from mldcbp.core.schema import NO_REGIONS, Columns, note_row, searched_share
from mldcbp.datasets.source import ImageSource, RegionSource
from mldcbp.io.images.reading import is_image_file, read_class_names
from mldcbp.io.regions.reading import has_roi_suffix, read_rois


@dataclass(frozen=True)
class Compartments:
    #: A model of tissue. Without one, an image's regions are its compartments.
    model: TextureClassifier | None = None
    window: int | None = None
    #: The compartment to whose border each object's distance is measured.
    border_of: str | None = None

    def __post_init__(self) -> None:
        self.check_name(self.border_of)

    def check_name(self, name: str | None) -> None:
        """Refuse a tissue that the model does not have."""
        names = list(map(str, self.model.classes_)) if self.model else []
        if names and name not in {None, *names}:
            raise ValueError(
                f"There is no tissue {name!r} to measure a distance to. Choose from "
                f"{', '.join(names)}."
            )

    @property
    def columns(self) -> list[str]:
        """Those that it adds to the usual ones."""
        return compartments.DISTANCE_COLUMNS if self.border_of else []

    @property
    def settings(self) -> dict[str, Any]:
        return {"tissue model": self.model and model_stamp(self.model), "border": self.border_of}

    def has_work(self, rows: Columns, source: ImageSource, within: RegionSource) -> bool:
        """Whether `of` may add anything, for which the image has to be read."""
        return bool(self.model or within or _roi_file(source) or not len(rows["note"]))

    def of(
        self,
        rows: Columns,
        source: ImageSource,
        annotated: AnnotatedImage,
        within: RegionSource,
        progress: Progress | None,
    ) -> Columns:
        """The columns that say where some objects lie. `within` is the image's own regions.

        An image without objects gets its one row here, since its area counts in a density.
        """
        image = annotated.image
        blank = {}
        if not len(rows["note"]):
            area = compartments.image_mm2(annotated)
            rows = blank = note_row(NO_REGIONS) | {"image_mm2": np.array([area])}
        regions = _regions(source, image, within)
        if self.model:
            mapper = self.model.mapper(replace(image, downsample=1.0), self.window)
            found = mapper.whole(regions=regions and regions.source, progress=progress)
        elif regions:
            has_names = isinstance(within, Path) and is_image_file(within)
            names = read_class_names(str(within)) if has_names else {}
            found = compartments.regions_as_map(regions, image, names)
        else:
            return blank
        columns = blank | compartments.locate(rows, found, annotated.regions, self.border_of)
        if searched_share(annotated.origin) < 1:
            return _without_larger_areas(columns, rows["image_mm2"])
        if within or regions is None:
            return columns
        # QuPath looked for objects only inside these annotations.
        columns["image_mm2"] = _total_areas(columns)
        first, *others = regions.source
        if self.model or others or first.name or first.class_name:
            return columns
        return blank | {"image_mm2": columns["image_mm2"]}  # it stands for the whole image


def _total_areas(columns: Columns) -> np.ndarray:
    total = cache(lambda text: np.array([*json.loads(text).values()], float).sum())
    return np.array(list(map(total, columns["compartments_mm2"])))


def _without_larger_areas(columns: Columns, searched_mm2: np.ndarray) -> Columns:
    """Compartments that reach beyond the regions which were searched have no true density."""
    if not (_total_areas(columns) > 1.01 * searched_mm2).any():
        return columns
    unknown = json.dumps(dict.fromkeys(json.loads(columns["compartments_mm2"][0])))
    return columns | {"compartments_mm2": np.full(len(searched_mm2), unknown, object)}


def _regions(source: ImageSource, image: Image, within: RegionSource) -> Regions | None:
    """Those that were given, or else the annotations in which QuPath detected the objects."""
    if within:
        given = source.with_regions(within).read_regions(image, strokes=True)[0]
        return source.lay_on(image, given)
    if file := _roi_file(source):
        objects, parents = split_parents(read_rois(file, image))
        return source.lay_on(image, parents) if objects and parents else None
    return None


def _roi_file(source: ImageSource) -> Path | None:
    file = source.regions
    return file if isinstance(file, Path) and has_roi_suffix(file) else None
