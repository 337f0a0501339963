"""A project as JSON and plain arrays. CONTRIBUTING.md describes the file."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from mldcbp.classifier.model_file import parameters_from_json, parameters_to_json
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.archive import Damaged, read_archive, write_archive
from mldcbp.core.atomic import PathLike
from mldcbp.core.image import Image, as_array, is_lazy, overlay
from mldcbp.datasets.own_regions import OwnRegions, RunLengths
from mldcbp.datasets.source import ImageSource, RegionSource
from mldcbp.evaluation.spot_check import SpotCheck
from mldcbp.features.windows import check_window
from mldcbp.project import examples_header as stored_as
from mldcbp.project import old_examples
from mldcbp.project.annotations import Annotation, Kind
from mldcbp.project.classes import ObjectClass
from mldcbp.project.entry import ImageEntry
from mldcbp.segmentation.finder import ObjectFinder
from mldcbp.segmentation.tiling import MAX_PIXELS

VERSION = 3
EXAMPLES_SUFFIX = ".mldcbp-examples"
#: Pixels. Reading a larger lazy layer would hold up every save.
_MOST_LAZY_LABELS = 2**30

_SOURCE_FIELDS = "file", "paths", "series", "reading", "group", "condition", "signature"
_ENTRY_FIELDS = "id", "is_listed", "content_stamps", "crop_margin", "map_downsample"
_PROJECT_FIELDS = (
    "window",
    "kind",
    "min_area",
    "without_border",
    "finder",
    "spot_check",
    "shown",
    "reference",
    "distance_to",
)

Arrays = dict[str, np.ndarray]


@dataclass(kw_only=True)
class StoredProject:
    object_classes: tuple[ObjectClass, ...]
    tissue_classes: tuple[ObjectClass, ...]
    settings: TextureClassifier
    window: int
    kind: Kind
    finder: ObjectFinder | None
    spot_check: SpotCheck | None
    min_area: float
    without_border: bool
    reference: str
    distance_to: str
    #: They are all closed.
    entries: list[ImageEntry] = field(default_factory=list)
    #: The ids of the entries that were open, with the chosen one last.
    shown: list[str]
    #: Where the file was saved.
    folder: Path | None = None


def write_examples(path: PathLike, project: StoredProject, *, overwrite: bool) -> None:
    arrays: Arrays = {}
    header = stored_as.Header(
        **_fields(project, (*_PROJECT_FIELDS, "object_classes", "tissue_classes")),
        parameters=parameters_to_json(project.settings.get_params()),
        folder=Path(path).expanduser().absolute().parent,
        images=[_store_entry(e, str(n), arrays) for n, e in enumerate(project.entries)],
    )
    content = header.model_dump(mode="json")
    write_archive(path, "examples file", VERSION, content, arrays, overwrite=overwrite)


def read_examples(path: PathLike) -> StoredProject:
    with read_archive(path, "examples file", VERSION) as (content, arrays):
        try:
            header = stored_as.Header(**old_examples.upgrade(content, arrays))
        except ValidationError as error:
            first = error.errors()[0]
            raise Damaged(f"its {'/'.join(map(str, first['loc']))} is wrong") from error
        check_window(header.window)
        project = StoredProject(
            **_fields(header, (*_PROJECT_FIELDS, "folder")),
            object_classes=tuple(ObjectClass(**dict(c)) for c in header.object_classes),
            tissue_classes=tuple(ObjectClass(**dict(c)) for c in header.tissue_classes),
            settings=TextureClassifier(**parameters_from_json(header.parameters)),
            entries=[_read_entry(e, str(n), arrays) for n, e in enumerate(header.images)],
        )
        for entry in project.entries:
            _check(entry, project)
        return project


def _fields(holder: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(holder, name) for name in names}


def _store_entry(entry: ImageEntry, prefix: str, arrays: Arrays) -> stored_as.StoredImage:
    ids = {annotation.id for annotation in entry.annotations}
    crops = [crop for crop in entry.crops if ids & set(crop.classes.values())]
    return stored_as.StoredImage(
        **_fields(entry.source, _SOURCE_FIELDS),
        **_fields(entry, _ENTRY_FIELDS),
        kinds=sorted(entry.kinds),
        regions=_store_regions(entry.source.regions, f"{prefix}/regions", arrays),
        within=_store_regions(entry.within, f"{prefix}/within", arrays),
        annotations=[
            stored_as.StoredAnnotation.of(
                a.outline, kind=a.kind, value=a.value, forecast=a.forecast
            )
            for a in entry.annotations
        ],
        crops=[_store_crop(crop, f"{prefix}/{n}", arrays) for n, crop in enumerate(crops)],
    )


def _read_entry(stored: stored_as.StoredImage, prefix: str, arrays: Arrays) -> ImageEntry:
    regions = _read_regions(stored.regions, f"{prefix}/regions", arrays)
    return ImageEntry(
        ImageSource(**_fields(stored, _SOURCE_FIELDS), regions=regions),
        **_fields(stored, _ENTRY_FIELDS),
        kinds=frozenset(stored.kinds),
        within=_read_regions(stored.within, f"{prefix}/within", arrays),
        annotations=tuple(
            Annotation(a.kind, a.outline(), a.value, a.forecast) for a in stored.annotations
        ),
        crops=tuple(_read_crop(c, f"{prefix}/{n}", arrays) for n, c in enumerate(stored.crops)),
    )


def _store_crop(crop: AnnotatedImage, prefix: str, arrays: Arrays) -> stored_as.StoredCrop:
    pixels, regions = crop.image.data, crop.regions.source
    pixels = pixels.compute() if is_lazy(pixels) else pixels
    arrays[f"{prefix}/pixels"] = np.asarray(pixels)
    if np.ma.is_masked(pixels):
        arrays[f"{prefix}/missing"] = pixels.mask.any(axis=-3)
    if crop.regions.in_nucleus is not None:
        arrays[f"{prefix}/nuclei"] = crop.regions.in_nucleus
    held = None if regions is None else OwnRegions.of(regions, "")
    return stored_as.StoredCrop(
        **_fields(crop, ("image", "cut_from", "isolated")),
        regions=_store_regions(held, prefix, arrays),
        examples=[(label or 1, number) for (_, label), number in crop.classes.items()],
    )


def _read_crop(stored: stored_as.StoredCrop, prefix: str, arrays: Arrays) -> AnnotatedImage:
    image = Image(arrays[f"{prefix}/pixels"], **dict(stored.image))
    if f"{prefix}/missing" in arrays:
        image = image.with_missing(arrays[f"{prefix}/missing"])
    held: Any = _read_regions(stored.regions, prefix, arrays)
    regions = AnnotatedImage.of(image, held and held.read()).regions
    if f"{prefix}/nuclei" in arrays:
        regions = replace(
            regions, in_nucleus=overlay(arrays[f"{prefix}/nuclei"], image, "nuclei") > 0
        )
    classes: Any = {(None, label): number for label, number in stored.examples}
    return AnnotatedImage(image, regions, classes, **_fields(stored, ("cut_from", "isolated")))


def _store_regions(
    regions: RegionSource, prefix: str, arrays: Arrays
) -> stored_as.StoredRegions | None:
    if isinstance(regions, Path):
        return stored_as.StoredRegions(path=regions)
    if not isinstance(regions, OwnRegions):
        return stored_as.StoredRegions(finder=regions) if regions else None
    data = regions.data
    described = _fields(regions, ("origin", "edited"))
    if isinstance(data, list):
        return stored_as.StoredRegions(
            outlines=list(map(stored_as.StoredOutline.of, data)), **described
        )
    if is_lazy(data) and math.prod(data.shape) > _MOST_LAZY_LABELS:
        return None
    runs = data if isinstance(data, RunLengths) else RunLengths.of(as_array(data))
    arrays[f"{prefix}/lengths"] = runs.lengths
    arrays[f"{prefix}/labels"] = runs.labels
    return stored_as.StoredRegions(shape=runs.shape, **described)


def _read_regions(
    stored: stored_as.StoredRegions | None, prefix: str, arrays: Arrays
) -> RegionSource:
    if stored is None or stored.path or stored.finder:
        return (stored.path or stored.finder) if stored else None
    if stored.shape is None:
        outlines = [outline.outline() for outline in stored.outlines or ()]
        return OwnRegions(outlines, stored.origin, stored.edited)
    runs = RunLengths(stored.shape, arrays[f"{prefix}/lengths"], arrays[f"{prefix}/labels"])
    fills = runs.lengths.sum(dtype=float) == math.prod(runs.shape) <= MAX_PIXELS
    if not fills or runs.lengths.shape != runs.labels.shape:
        raise Damaged("a segmentation does not fill its image")
    return OwnRegions(runs, stored.origin, stored.edited)


def _check(entry: ImageEntry, project: StoredProject) -> None:
    shape = entry.source.signature.shape if entry.source.signature else ()
    cropped = {number for crop in entry.crops for number in crop.classes.values()}
    for annotation in entry.annotations:
        annotation.outline.planes(shape[:-2])
        is_stroke = annotation.kind is Kind.STROKE
        classes = project.tissue_classes if is_stroke else project.object_classes
        if annotation.id not in cropped or annotation.value not in {c.value for c in classes}:
            raise Damaged(f"an example of {entry.name} lacks its pixels or its class")
    for crop in entry.crops:
        if crop.image.data.ndim != len(shape) + 1 or not crop.image.data.size:
            raise Damaged(f"an example does not fit {entry.name}")
