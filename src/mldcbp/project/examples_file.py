"""A project as JSON and plain arrays. docs/formats.md describes the file."""

import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.classifier.model_file import parameters_from_json, parameters_to_json
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.archive import Damaged, read_archive, write_archive
from mldcbp.core.atomic import PathLike
from mldcbp.core.image import Image, check_pixel_size
from mldcbp.core.outlines import Outline
from mldcbp.core.regions import Regions
from mldcbp.core.runs import runs_of
from mldcbp.evaluation.spot_check import SpotCheck
from mldcbp.features.windows import check_window
from mldcbp.project import examples_file_1
from mldcbp.project.annotations import Annotation, Kind
from mldcbp.project.classes import ObjectClass
from mldcbp.project.entry import Content, ImageEntry, Interpretation, SourceFiles
from mldcbp.project.swatches import Swatch
from mldcbp.segmentation.finder import ObjectFinder

VERSION = 2
EXAMPLES_SUFFIX = ".mldcbp-examples"
#: What a crop keeps of its image, and what a layer may say of an image beyond its file.
IMAGE_FIELDS = (
    "pixel_size",
    "calibrated",
    "rgb",
    "plane_axes",
    "channel_names",
    "z_spacing",
    "exposure",
)

_WORDS, _FLAGS = (
    ("id", "name", "group"),
    ("in_results", "is_listed", "is_open", "is_set_aside", "confined"),
)
#: Pixels. A larger segmentation is remembered by its file alone.
MOST_STORED_LABELS = 2**30

Arrays = dict[str, np.ndarray]


@dataclass
class StoredProject:
    """Its entries have crops, and no images."""

    classes: tuple[ObjectClass, ...]
    entries: list[ImageEntry]
    settings: TextureClassifier
    window: int
    finder: ObjectFinder | None = None
    spot_check: SpotCheck | None = None
    #: The id of the entry that was chosen.
    current: str = ""
    min_area: float = 0
    without_border: bool = False
    #: The segmentations that no file holds, by the id of their entry.
    regions: dict[str, Any] = field(default_factory=dict)


def write_examples(path: PathLike, project: StoredProject, *, overwrite: bool) -> None:
    arrays: Arrays = {}
    folder = Path(path).expanduser().absolute().parent
    header = {
        "classes": [asdict(kind) for kind in project.classes],
        "parameters": parameters_to_json(project.settings.get_params()),
        "window": project.window,
        "min_area": project.min_area,
        "without_border": project.without_border,
        "finder": project.finder and asdict(project.finder),
        "spot_check": project.spot_check and asdict(project.spot_check),
        "current": project.current,
        "folder": str(folder),
        "images": [
            _entry_to_json(entry, project.regions.get(entry.id), str(number), arrays)
            for number, entry in enumerate(project.entries)
        ],
    }
    write_archive(path, "examples file", VERSION, header, arrays, overwrite=overwrite)


def read_examples(path: PathLike) -> StoredProject:
    """An image that has moved along with the file is looked for in its new place."""
    with read_archive(path, "examples file", VERSION) as (header, arrays):
        classes = tuple(ObjectClass(**kind) for kind in header["classes"])
        if not all(
            0 < c.value < 2**32 and c.name.strip() and re.fullmatch("#[0-9a-fA-F]{6}", c.colour)
            for c in classes
        ):
            raise Damaged("a class lacks its value, its name or its colour")
        settings = TextureClassifier(**parameters_from_json(header["parameters"]))
        project = StoredProject(classes, [], settings, check_window(int(header["window"])))
        if header["version"] == 1:
            project.entries, project.regions = examples_file_1.read_sheets(header["sheets"], arrays)
        else:
            project.finder = header["finder"] and ObjectFinder(**header["finder"])
            project.spot_check = header["spot_check"] and SpotCheck(**header["spot_check"])
            project.current, project.min_area = str(header["current"]), float(header["min_area"])
            project.without_border = bool(header["without_border"])
            for number, stored in enumerate(header["images"]):
                entry = _entry_from_json(stored, str(number), arrays)
                _follow_move(entry, header["folder"], Path(path).expanduser().absolute().parent)
                project.entries.append(entry)
                if stored["regions"] is not None:
                    regions = _regions_from_json(stored["regions"], f"{number}/regions", arrays)
                    project.regions[entry.id] = regions
        for entry in project.entries:
            _check(entry, {kind.value for kind in classes})
        return project


def _entry_to_json(entry: ImageEntry, regions: Any, prefix: str, arrays: Arrays) -> dict[str, Any]:
    files, crops = entry.content.files, []
    for number, crop in enumerate(entry.crops):
        pixels = np.asanyarray(crop.image.data)
        masked = np.ma.is_masked(pixels)
        arrays[f"{prefix}/{number}/pixels"] = (
            pixels.astype(float).filled(np.nan) if masked else pixels
        )
        crops.append(
            {
                "image": {name: getattr(crop.image, name) for name in IMAGE_FIELDS},
                "regions": _regions_to_json(crop.regions.source, f"{prefix}/{number}", arrays),
                "examples": [[label, own] for (_, label), own in crop.classes.items()],
                "cut_from": crop.cut_from,
                "isolated": crop.isolated,
            }
        )
    return {
        name: getattr(entry, name) for name in (*_WORDS, *_FLAGS, "kind", "shape", "swatches")
    } | {
        "paths": list(map(str, files.paths)),
        "series": files.series,
        "axes": files.axes,
        "regions_path": files.regions and str(files.regions),
        "reading": asdict(entry.content.reading),
        "regions": _regions_to_json(regions, f"{prefix}/regions", arrays),
        "annotations": [
            {"kind": a.kind, "value": a.value, **_outline_to_json(a.outline)}
            for a in entry.annotations
        ],
        "crops": crops,
    }


def _entry_from_json(stored: dict[str, Any], prefix: str, arrays: Arrays) -> ImageEntry:
    crops = []
    for number, crop in enumerate(stored["crops"]):
        image = Image(arrays[f"{prefix}/{number}/pixels"], **_image_fields(crop["image"]))
        source = _regions_from_json(crop["regions"], f"{prefix}/{number}", arrays)
        regions = Regions(None, image.shape) if source is None else Regions.of(source, image)
        classes: Any = {(None, int(label)): int(own) for label, own in crop["examples"]}
        cut_from = str(crop["cut_from"][0]), _whole(crop["cut_from"][1])
        crops.append(
            AnnotatedImage(
                image, regions, classes, cut_from=cut_from, isolated=bool(crop["isolated"])
            )
        )
    regions_path = stored["regions_path"] and Path(stored["regions_path"])
    files = SourceFiles(
        tuple(map(Path, stored["paths"])), stored["series"], stored["axes"], regions_path
    )
    reading = stored["reading"] | {"overrides": _image_fields(stored["reading"]["overrides"])}
    return ImageEntry(
        **{name: str(stored[name]) for name in _WORDS},  # type: ignore[arg-type]
        **{name: bool(stored[name]) for name in _FLAGS},  # type: ignore[arg-type]
        content=Content(files=files, reading=Interpretation(**reading)),
        kind=Kind(stored["kind"]),
        annotations=tuple(
            Annotation(Kind(a["kind"]), _outline_from_json(a), a["value"])
            for a in stored["annotations"]
        ),
        crops=tuple(crops),
        shape=_whole(stored["shape"]),
        swatches=tuple(Swatch(*map(_whole, swatch)) for swatch in stored["swatches"]),
    )


def _image_fields(stored: dict[str, Any]) -> dict[str, Any]:
    fields = parameters_from_json(stored)
    if not set(fields) <= {*IMAGE_FIELDS, "downsample"}:
        raise Damaged("it says unknown things of an image")
    if "exposure" in fields:
        fields["exposure"] = tuple((float(level), float(s)) for level, s in fields["exposure"])
    check_pixel_size(fields.get("pixel_size"))
    return fields


def _regions_to_json(source: Any, prefix: str, arrays: Arrays) -> dict[str, Any] | None:
    """Labels are stored as runs, which takes a tenth of the room."""
    if source is None:
        return None
    if isinstance(source, list):
        return {"outlines": list(map(_outline_to_json, source))}
    _, lengths, ids = runs_of(np.asarray(source).reshape(-1, source.shape[-1]))
    arrays[f"{prefix}/lengths"], arrays[f"{prefix}/labels"] = (
        a.astype(np.result_type(*map(np.min_scalar_type, (a.min(), a.max()))))
        if a.min() >= 0
        else a
        for a in (lengths, ids)
    )
    return {"shape": source.shape}


def _regions_from_json(stored: dict[str, Any] | None, prefix: str, arrays: Arrays) -> Any:
    if stored is None:
        return None
    if "outlines" in stored:
        return list(map(_outline_from_json, stored["outlines"]))
    lengths, shape = arrays[f"{prefix}/lengths"], _whole(stored["shape"])
    if not lengths.sum(dtype=float) == np.prod(shape, dtype=float) <= MOST_STORED_LABELS:
        raise Damaged("a segmentation does not fill its image")
    return np.repeat(arrays[f"{prefix}/labels"], lengths).reshape(shape)


def _outline_to_json(outline: Outline) -> dict[str, Any]:
    # As text, since the header has a line for each number of a list.
    rings = [" ".join(map(repr, np.ravel(ring).astype(float).tolist())) for ring in outline.rings]
    return {"plane": outline.plane, "rings": rings}


def _outline_from_json(stored: dict[str, Any]) -> Outline:
    rings = [np.array(ring.split(), float).reshape(-1, 2) for ring in stored["rings"]]
    if not all(np.isfinite(ring).all() for ring in rings):
        raise Damaged("an outline has a vertex that is not a number")
    return Outline(rings, tuple(n if n is None else int(n) for n in stored["plane"]))


def _follow_move(entry: ImageEntry, then: str, now: Path) -> None:
    def moved(path: Path) -> Path:
        try:
            beside = Path(os.path.normpath(now / os.path.relpath(path, then)))
        except ValueError:  # on another drive
            return path
        return beside if beside.exists() else path

    entry.move_files(moved)


def _check(entry: ImageEntry, values: set[int]) -> None:
    stack, cropped = entry.shape[:-2], {n for crop in entry.crops for n in crop.classes.values()}
    for annotation in entry.annotations:
        annotation.outline.planes(stack)
        if annotation.id not in cropped or annotation.value not in values:
            raise Damaged(f"an example of {entry.name} lacks its pixels or its class")
    for crop in entry.crops:
        if crop.image.data.ndim != len(entry.shape) + 1 or not crop.image.data.size:
            raise Damaged(f"an example does not fit {entry.name}")


def _whole(numbers: Any) -> tuple[int, ...]:
    return tuple(map(int, numbers))
