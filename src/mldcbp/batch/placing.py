"""The compartments of an image: from a model of tissue, or from regions that the user gave."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.batch.journal import model_stamp
from mldcbp.batch.source import ImageSource, RegionSource
from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.columns import NO_REGIONS, Columns, note_row
from mldcbp.core.image import Image
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import split_parents
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import Regions
from mldcbp.io.images.reading import is_image_file, read_class_names
from mldcbp.io.rois.reading import has_roi_suffix, read_rois
from mldcbp.results import compartments
from mldcbp.results.table import ImageRows


@dataclass(frozen=True)
class Compartments:
    #: A model of tissue. Without one, an image's regions are its compartments.
    model: TextureClassifier | None = None
    window: int | None = None
    #: The compartment to whose border each object's distance is measured.
    border_of: str | None = None

    def __post_init__(self) -> None:
        check_tissue_name(self.border_of, self.model.classes_ if self.model else [])

    @property
    def columns(self) -> list[str]:
        """List the columns that it adds to the usual ones."""
        return compartments.DISTANCE_COLUMNS if self.border_of else []

    @property
    def settings(self) -> dict[str, Any]:
        return {"tissue model": self.model and model_stamp(self.model), "border": self.border_of}

    def has_work(self, rows: Columns, source: ImageSource, within: RegionSource) -> bool:
        """Say whether `place` may add anything, for which the image has to be read."""
        return bool(self.model or within or _roi_file(source) or not len(rows["note"]))

    def place(
        self,
        rows: Columns,
        source: ImageSource,
        annotated: AnnotatedImage,
        within: RegionSource,
        progress: Progress | None,
    ) -> ImageRows:
        """Find the columns that say where objects lie. `within` is the image's own regions.

        An image without objects gets its one row here, since its area counts in a density.
        """
        image = annotated.image
        columns: Columns = {}
        if not len(rows["note"]):
            columns = note_row(NO_REGIONS) | {"image_mm2": np.array([annotated.searched_mm2])}
            rows = columns
        regions = _regions(source, image, within)
        if self.model:
            mapper = self.model.mapper(replace(image, downsample=1.0), self.window)
            class_map = mapper.whole(regions=regions and regions.source, progress=progress)
        elif regions:
            has_names = isinstance(within, Path) and is_image_file(within)
            names = read_class_names(str(within)) if has_names else {}
            class_map = compartments.regions_as_map(regions, image, names)
        else:
            return ImageRows(columns)
        places = compartments.locate(rows, class_map, self.border_of)
        areas = compartments.measure_areas(class_map, annotated.regions)
        totals = {frame: sum(by_name.values()) for frame, by_name in areas.items()}
        if annotated.searched_share < 1:
            if max(totals.values()) > 1.01 * annotated.searched_mm2:
                # Compartments that reach beyond what was searched have no true density.
                areas = {frame: dict.fromkeys(areas[frame], np.nan) for frame in areas}
        elif regions and not within:  # QuPath looked for objects only inside these annotations
            frames = rows.get("frame", np.zeros(len(rows["note"]), int)).tolist()
            columns = columns | {"image_mm2": np.array([totals[frame] for frame in frames])}
            first, *others = regions.source
            if not (self.model or others or first.name or first.class_name):
                return ImageRows(columns)  # it stands for the whole image
        return ImageRows(columns | places, areas)


def check_tissue_name(name: str | None, tissues: Iterable[Any]) -> None:
    """Refuse a distance to a tissue that is not among those of a model, if there is a model."""
    names = list(map(str, tissues))
    if names and name not in {None, *names}:
        raise Refusal(
            f"There is no tissue {name!r} to measure a distance to. Choose from {', '.join(names)}."
        )


def with_places(rows: Columns, places: ImageRows) -> ImageRows:
    """Add what `Compartments.place` found to the rows of an image."""
    columns = rows | places.rows if len(rows["note"]) else places.rows
    return ImageRows(columns, places.areas)


def _regions(source: ImageSource, image: Image, within: RegionSource) -> Regions | None:
    """Read the regions that were given, or else those in which QuPath found the objects."""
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
