"""A project's file: the document, the pixels of its examples, and what was on show."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from mldcbp.batch.source import ImageSource, OwnRegions, Reading, RegionSource, RunLengths
from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.classifier.model_file import from_json, to_json
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.archive import Arrays, Damaged, read_archive, write_archive
from mldcbp.core.atomic import PathLike
from mldcbp.core.image import Image, in_memory, overlay
from mldcbp.core.options import ClassifierOptions, MapOptions
from mldcbp.core.regions import Regions
from mldcbp.project import file_header as stored
from mldcbp.project import old_files
from mldcbp.project.annotations import Annotation, Forecast
from mldcbp.project.cells import Cells
from mldcbp.project.crops import Crops
from mldcbp.project.document import (
    Classes,
    Collection,
    Document,
    ImageEntry,
    ImageId,
    Lesson,
    ObjectClass,
    OpenedModel,
    Replicate,
)
from mldcbp.project.project import TASKS
from mldcbp.project.task import Pixels, Task
from mldcbp.project.tissue import Tissue
from mldcbp.segmentation.tiling import MAX_PIXELS

VERSION = 4
EXAMPLES_SUFFIX = ".mldcbp-examples"


class StoredProject(NamedTuple):
    """What a file holds. All its images are closed."""

    document: Document
    pixels: Mapping[ImageId, Pixels]
    task_type: type[Task]
    #: The images that were open, with the chosen one last.
    shown: list[ImageId]
    #: Where the file was saved.
    folder: Path | None


def write_project(path: PathLike, project: StoredProject, *, overwrite: bool) -> None:
    """Write a file that `read_project` reads."""
    document = project.document
    arrays: Arrays = {}
    header = stored.Header(
        object_classes=list(map(stored.StoredClass.model_validate, document.cells.classes)),
        tissue_classes=list(map(stored.StoredClass.model_validate, document.tissue.classes)),
        object_model=_store_model(document.cells.opened, "object_model", arrays),
        tissue_model=_store_model(document.tissue.opened, "tissue_model", arrays),
        parameters=to_json(document.options.as_dict()),
        window=document.map_options.window,
        min_area=document.map_options.min_area,
        without_border=document.without_border,
        reference=document.reference,
        distance_to=document.distance_to,
        spot_check=document.spot_check,
        area_check=document.area_check,
        count_check=document.count_check,
        finder=document.collection.finder,
        kind=project.task_type.name,  # type: ignore[arg-type]
        shown=project.shown,
        folder=project.folder,
        images=[
            _store_image(document, image, project.pixels[image], str(number), arrays)
            for number, image in enumerate(document.entries)
        ],
    )
    content = header.model_dump(mode="json")
    write_archive(path, "examples file", VERSION, content, arrays, overwrite=overwrite)


def read_project(path: PathLike) -> StoredProject:
    """Read the file of this release or of any earlier one, or refuse it as damaged."""
    with read_archive(path, "examples file", VERSION) as (content, arrays):
        try:
            header = stored.Header(**old_files.upgrade(content, arrays))
        except ValidationError as error:
            first = error.errors()[0]
            raise Damaged(f"its {'/'.join(map(str, first['loc']))} is wrong") from error
        entries = {}
        pixels = {}
        examples: dict[str, dict[ImageId, tuple[Annotation, ...]]] = {"cells": {}, "tissue": {}}
        for number, image in enumerate(header.images):
            annotations = list(map(_read_annotation, image.annotations))
            entries[image.id] = _read_entry(image, str(number), arrays)
            pixels[image.id] = _read_pixels(image, annotations, str(number), arrays)
            for as_stored, annotation in zip(image.annotations, annotations, strict=True):
                by_image = examples[TASKS[as_stored.kind].lesson_name]
                by_image[image.id] = (*by_image.get(image.id, ()), annotation)
        objects = _read_model(header.object_model, "object_model", arrays)
        tissue = _read_model(header.tissue_model, "tissue_model", arrays)
        document = Document(
            collection=Collection(entries, header.finder),
            cells=_read_lesson(header.object_classes, examples["cells"], objects),
            tissue=_read_lesson(header.tissue_classes, examples["tissue"], tissue),
            options=ClassifierOptions(**from_json(header.parameters)),
            map_options=MapOptions(header.window, header.min_area),
            replicates={
                one.id: Replicate(*one.replicate) for one in header.images if one.replicate
            },
            reference=header.reference,
            distance_to=header.distance_to,
            without_border=header.without_border,
            spot_check=header.spot_check,
            area_check=header.area_check,
            count_check=header.count_check,
        )
        return StoredProject(document, pixels, TASKS[header.kind], header.shown, header.folder)


def _store_model(
    opened: OpenedModel | None, prefix: str, arrays: Arrays
) -> stored.StoredModel | None:
    if opened is None:
        return None
    header, own_arrays = opened.estimator.contents()
    arrays.update({f"{prefix}/{name}": array for name, array in own_arrays.items()})
    return stored.StoredModel(header=header, values=opened.values, note=opened.note)


def _read_model(
    model: stored.StoredModel | None, prefix: str, arrays: Arrays
) -> OpenedModel | None:
    if model is None:
        return None
    names = (name for name in arrays if name.startswith(f"{prefix}/"))
    own_arrays = {name.removeprefix(f"{prefix}/"): arrays[name] for name in names}
    estimator = TextureClassifier.from_contents(model.header, own_arrays)
    if len(model.values) != len(estimator.classes_):
        raise Damaged("the classes of its model do not add up")
    return OpenedModel(estimator, model.values, model.note)


def _read_lesson(
    classes: list[stored.StoredClass],
    examples: Mapping[ImageId, tuple[Annotation, ...]],
    opened: OpenedModel | None,
) -> Lesson:
    known = tuple(ObjectClass(**dict(one)) for one in classes)
    lesson = Lesson(Classes(known), examples, opened)
    if {*lesson.counts, *(opened.values if opened else ())} - lesson.classes.names().keys():
        raise Damaged("an example or a model has a class that it does not list")
    return lesson


def _store_image(
    document: Document, image: ImageId, pixels: Pixels, prefix: str, arrays: Arrays
) -> stored.StoredImage:
    entry = document.entries[image]
    source = entry.source
    annotations: list[stored.StoredAnnotation] = []
    crops: list[stored.StoredCrop] = []
    for name, task_type in TASKS.items():
        own = task_type.annotations_in(document, image)
        places = {one.id: place for place, one in enumerate(own, len(annotations))}
        annotations += [
            stored.StoredAnnotation.of(
                one.outline, kind=name, value=one.value, forecast=one.forecast
            )
            for one in own
        ]
        for crop in pixels.crops.get(name, Crops()).of(own).images:
            crops.append(_store_crop(crop, places, f"{prefix}/{len(crops)}", arrays))
    return stored.StoredImage(
        id=image,
        file=source.file,
        paths=source.paths,
        series=source.series,
        reading=source.reading,
        layout=source.layout,
        group=source.group,
        condition=source.condition,
        replicate=document.replicates.get(image),
        signature=pixels.signature,
        content_stamps=dict(pixels.content_stamps),
        regions=_store_regions(source.regions, f"{prefix}/regions", arrays),
        within=_store_regions(entry.within, f"{prefix}/within", arrays),
        is_listed=entry.is_listed,
        is_sample=entry.is_sample,
        folder_reading=dict(entry.folder_reading),
        kinds=sorted(entry.tasks),  # type: ignore[arg-type]
        annotations=annotations,
        crops=crops,
        crop_margin=pixels.crops.get(Cells.name, Crops()).margin,
        map_downsample=pixels.crops.get(Tissue.name, Crops()).downsample,
    )


def _read_entry(image: stored.StoredImage, prefix: str, arrays: Arrays) -> ImageEntry:
    regions = _read_regions(image.regions, f"{prefix}/regions", arrays)
    source = ImageSource(image.file, image.paths, image.series, image.reading, regions)
    if image.layout and len(image.layout.places) != len(image.paths):
        raise Damaged(f"the files of {image.file} do not add up")
    folder_reading = from_json(image.folder_reading)
    Reading(**folder_reading)  # refuses what no image could be read with
    return ImageEntry(
        replace(source, group=image.group, condition=image.condition, layout=image.layout),
        within=_read_regions(image.within, f"{prefix}/within", arrays),
        is_listed=image.is_listed,
        tasks=frozenset(image.kinds),
        is_sample=image.is_sample,
        folder_reading=folder_reading,
        id=image.id,
    )


def _read_annotation(annotation: stored.StoredAnnotation) -> Annotation:
    forecast = Forecast(*annotation.forecast) if annotation.forecast else None
    return Annotation(annotation.outline(), annotation.value, forecast)


def _read_pixels(
    image: stored.StoredImage, annotations: list[Annotation], prefix: str, arrays: Arrays
) -> Pixels:
    shape = image.signature.shape if image.signature else ()
    cropped = {place for crop in image.crops for _, place in crop.examples}
    for place, annotation in enumerate(annotations):
        annotation.outline.planes(shape[:-2])  # refuses one that lies outside the stack
        if place not in cropped:
            raise Damaged(f"an example of {image.file} lacks its pixels")
    by_task: dict[str, list[AnnotatedImage]] = {}
    for number, as_stored in enumerate(image.crops):
        crop = _read_crop(as_stored, annotations, f"{prefix}/{number}", arrays)
        if crop.image.data.ndim != len(shape) + 1 or not crop.image.data.size:
            raise Damaged(f"an example does not fit {image.file}")
        for _, place in as_stored.examples[:1]:
            by_task.setdefault(image.annotations[place].kind, []).append(crop)
    crops = {
        name: Crops(tuple(some), image.crop_margin, image.map_downsample).spilled()
        for name, some in by_task.items()
    }
    return Pixels(signature=image.signature, crops=crops, content_stamps=image.content_stamps)


def _store_crop(
    crop: AnnotatedImage, places: Mapping[int, int], prefix: str, arrays: Arrays
) -> stored.StoredCrop:
    pixels = in_memory(crop.image.data)
    arrays[f"{prefix}/pixels"] = np.asarray(pixels)
    if np.ma.is_masked(pixels):
        arrays[f"{prefix}/missing"] = pixels.mask.any(axis=-3)
    if crop.regions.in_nucleus is not None:
        arrays[f"{prefix}/nuclei"] = crop.regions.in_nucleus
    regions = None if crop.regions.source is None else OwnRegions.of(crop.regions.source, "")
    shown = ((label or 1, id_) for (_, label), id_ in crop.classes.items())
    assert crop.cut_from is not None
    return stored.StoredCrop(
        image=stored.CropImage.model_validate(crop.image),
        regions=_store_regions(regions, prefix, arrays),
        examples=[(label, places[id_]) for label, id_ in shown if id_ in places],
        cut_from=crop.cut_from,
        isolated=crop.isolated,
    )


def _read_crop(
    crop: stored.StoredCrop, annotations: list[Annotation], prefix: str, arrays: Arrays
) -> AnnotatedImage:
    image = Image(arrays[f"{prefix}/pixels"], **dict(crop.image))
    if f"{prefix}/missing" in arrays:
        image = image.with_missing(arrays[f"{prefix}/missing"])
    own: Any = _read_regions(crop.regions, prefix, arrays)
    regions = Regions.of(own and own.read(), image)
    if f"{prefix}/nuclei" in arrays:
        in_nucleus = overlay(arrays[f"{prefix}/nuclei"], image, "nuclei") > 0
        regions = replace(regions, in_nucleus=in_nucleus)
    classes: Any = {(None, label): annotations[place].id for label, place in crop.examples}
    return AnnotatedImage(image, regions, classes, cut_from=crop.cut_from, isolated=crop.isolated)


def _store_regions(
    regions: RegionSource, prefix: str, arrays: Arrays
) -> stored.StoredRegions | None:
    if isinstance(regions, Path):
        return stored.StoredRegions(path=regions)
    if not isinstance(regions, OwnRegions):
        return stored.StoredRegions(finder=regions) if regions else None
    data = regions.data
    described = stored.StoredRegions(
        origin=regions.origin,
        edited=regions.edited,
        searched_share=regions.searched_share,
        searched=_store_regions(regions.searched, f"{prefix}/searched", arrays),
    )
    if isinstance(data, list):
        return described.model_copy(update={"outlines": list(map(stored.StoredOutline.of, data))})
    if math.prod(data.shape) > MAX_PIXELS:
        return None
    runs = regions.runs
    arrays[f"{prefix}/lengths"] = runs.lengths
    arrays[f"{prefix}/labels"] = runs.labels
    return described.model_copy(update={"shape": runs.shape})


def _read_regions(
    regions: stored.StoredRegions | None, prefix: str, arrays: Arrays
) -> RegionSource:
    if regions is None or regions.path or regions.finder:
        return (regions.path or regions.finder) if regions else None
    data: Any = [outline.outline() for outline in regions.outlines or ()]
    if regions.shape is not None:
        data = RunLengths(regions.shape, arrays[f"{prefix}/lengths"], arrays[f"{prefix}/labels"])
        fills = data.lengths.sum(dtype=float) == math.prod(data.shape) <= MAX_PIXELS
        if not fills or data.lengths.shape != data.labels.shape:
            raise Damaged("a segmentation does not fill its image")
    searched: Any = _read_regions(regions.searched, f"{prefix}/searched", arrays)
    return OwnRegions(data, regions.origin, regions.edited, regions.searched_share, searched)
