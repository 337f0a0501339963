"""The compartments of an image: from a model of tissue, or from regions that the user gave."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.batch.journal import model_stamp
from mldcbp.batch.source import ImageSource, OwnRegions, RegionSource
from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.classifier.pixels.class_map import ClassMap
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
from mldcbp.results.compartments import Territory
from mldcbp.results.table import ImageRows


@dataclass(frozen=True)
class Compartments:
    #: A model of tissue. Without one, an image's regions are its compartments.
    model: TextureClassifier | None = None
    window: int | None = None
    #: The compartment to whose border each object's distance is measured.
    border_of: str | None = None

    def __post_init__(self) -> None:
        check_compartment_name(self.border_of, self.model.classes_ if self.model else [])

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
        if (class_map := self._map(image, regions, within, progress)) is None:
            return ImageRows(columns)
        places = compartments.locate(rows, class_map)
        if self.border_of:
            drawn = _drawn_alone(self.border_of, regions, image) if not self.model else None
            places |= compartments.measure_distances(rows, drawn or class_map, self.border_of)
        if not self.model:  # a model's map already leaves out what was never scanned
            class_map = replace(
                class_map, labels=compartments.where_scanned(class_map.labels, image)
            )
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

    def territory(
        self, source: ImageSource, image: Image, within: RegionSource, progress: Progress | None
    ) -> Territory:
        """Say where the objects of a flat image can lie, and in which compartments."""
        searched = _regions(source, image, None)
        if isinstance(own := source.regions, OwnRegions) and own.searched_share < 1:
            if own.searched is None:
                raise Refusal("The shapes around its objects are not known. Find them again.")
            searched = source.lay_on(image, own.searched.read())
        territory = Territory(
            image.shape,
            searched=searched and compartments.regions_as_map(searched, image, {}).labels,
        )
        if class_map := self._map(image, _regions(source, image, within), within, progress):
            names = {value: str(name) for value, name in class_map.legend.names.items()}
            return replace(territory, labels=class_map.labels, names=names)
        return territory

    def _map(
        self, image: Image, regions: Regions | None, within: RegionSource, progress: Progress | None
    ) -> ClassMap | None:
        if self.model:
            mapper = self.model.mapper(replace(image, downsample=1.0), self.window)
            return mapper.whole(regions=regions and regions.source, progress=progress)
        return _regions_as_map(regions, image, within) if regions else None


def check_compartment_name(name: str | None, known: Iterable[Any]) -> None:
    """Refuse a compartment that is not among the `known` ones, which are read until it is found."""
    names: dict[str, None] = {}
    for one in map(str, known if name else ()):
        if one == name:
            return
        names[one] = None
    if names:
        raise Refusal(
            f"There is no compartment {name!r}. Choose from {', '.join(list(names)[:20])}."
        )


def compartment_names(images: Iterable[tuple[ImageSource, RegionSource]]) -> Iterator[str]:
    """Read the names of the regions of some images, one image after another."""
    for source, within in images:
        with suppress(Refusal, OSError):  # its row in the table gives the reason
            if within or _roi_file(source):
                image = source.read()
                if regions := _regions(source, image, within):
                    yield from _regions_as_map(regions, image, within).legend.names.values()


def _drawn_alone(name: str, regions: Regions | None, image: Image) -> ClassMap | None:
    """Paint one compartment's outlines without the others, which would move its border."""
    if regions is None or not regions.are_drawn:
        return None
    titled = zip(regions.source, compartments.titles_of(regions.source), strict=True)
    own = [replace(outline, class_name=name) for outline, title in titled if title == name]
    return compartments.regions_as_map(Regions.of(own, image), image, {}) if own else None


def _regions_as_map(regions: Regions, image: Image, within: RegionSource) -> ClassMap:
    """Make a map of regions, with the names that their label image gives them."""
    names = read_class_names(within) if isinstance(within, Path) and is_image_file(within) else {}
    return compartments.regions_as_map(regions, image, names)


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
