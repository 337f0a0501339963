"""A workspace's classes and annotations as JSON and plain arrays. See docs/formats.md."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from mldcbp.classifier.model_file import parameters_from_json, parameters_to_json
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.archive import Damaged, read_archive, write_archive
from mldcbp.core.atomic import PathLike
from mldcbp.core.image import check_pixel_size
from mldcbp.core.outlines import Outline
from mldcbp.features.windows import WindowGrid
from mldcbp.layers.classes import TextureClass
from mldcbp.layers.clippings import Clipping, ClosedSheet
from mldcbp.layers.snapshot import Kind

VERSION = 1
EXAMPLES_SUFFIX = ".mldcbp-examples"


def write_examples(
    path: PathLike,
    classes: Sequence[TextureClass],
    sheets: Sequence[ClosedSheet],
    settings: TextureClassifier,
    window: int,
    *,
    overwrite: bool,
) -> None:
    arrays, stored = {}, []
    for number, sheet in enumerate(sheets):
        for place, clipping in enumerate(sheet.clippings):
            arrays[f"{number}/{place}/pixels"] = clipping.pixels
            if clipping.mask is not None:
                arrays[f"{number}/{place}/mask"] = clipping.mask
        stored.append(
            {
                name: getattr(sheet, name)
                for name in ("file", "group", "kind", "shape", "pixel_size", "rgb", "reading")
            }
            | {
                "examples": [
                    {name: getattr(c, name) for name in ("plane", "label", "value", "corner")}
                    for c in sheet.clippings
                ],
                "outlines": [
                    {"plane": o.plane, "rings": [ring.tolist() for ring in o.rings]}
                    for o in sheet.outlines
                ],
            }
        )
    header = {
        "classes": [asdict(kind) for kind in classes],
        "parameters": parameters_to_json(settings.get_params()),
        "window": window,
        "sheets": stored,
    }
    write_archive(path, "examples file", VERSION, header, arrays, overwrite=overwrite)


def read_examples(
    path: PathLike,
) -> tuple[list[TextureClass], list[ClosedSheet], TextureClassifier, int]:
    with read_archive(path, "examples file", VERSION) as (header, arrays):
        classes = [
            TextureClass(int(c["value"]), str(c["name"]), str(c["colour"]))
            for c in header["classes"]
        ]
        if not all(
            0 < c.value < 2**32 and c.name.strip() and re.fullmatch("#[0-9a-fA-F]{6}", c.colour)
            for c in classes
        ):
            raise Damaged("a class lacks its value, its name or its colour")
        values = {kind.value for kind in classes}
        sheets = [
            _sheet(stored, number, arrays, values) for number, stored in enumerate(header["sheets"])
        ]
        settings = TextureClassifier(**parameters_from_json(header["parameters"]))
        return classes, sheets, settings, WindowGrid((), int(header["window"])).window


def _sheet(
    stored: dict[str, Any], number: int, arrays: dict[str, np.ndarray], values: set[int]
) -> ClosedSheet:
    kind, shape = Kind(stored["kind"]), _whole(stored["shape"])
    clippings = []
    for place, example in enumerate(stored["examples"]):
        pixels = arrays[f"{number}/{place}/pixels"]
        mask = None if kind is Kind.IMAGE else arrays[f"{number}/{place}/mask"].astype(bool)
        plane, (top, left) = _whole(example["plane"]), _whole(example["corner"])
        _, height, width = pixels.shape
        last = np.array([*plane, top + height - 1, left + width - 1])
        inside = (
            min(*plane, top, left) >= 0 and last.shape == (len(shape),) and (last < shape).all()
        )
        masked = mask is None or (mask.shape == (height, width) and mask.any())
        if not (inside and masked and pixels.size and example["value"] in values):
            raise Damaged(
                f"example {place} of {stored['file']} does not fit its image or its class"
            )
        clippings.append(
            Clipping(plane, int(example["label"]), int(example["value"]), (top, left), pixels, mask)
        )
    outlines = [
        Outline([np.array(ring, float).reshape(-1, 2) for ring in o["rings"]], _whole(o["plane"]))
        for o in stored["outlines"]
    ]
    if not clippings or not all(np.isfinite(outline.edges).all() for outline in outlines):
        raise Damaged(f"{stored['file']} has no examples")
    size = check_pixel_size(stored["pixel_size"])
    return ClosedSheet(
        str(stored["file"]),
        str(stored["group"]),
        kind,
        shape,
        size,
        bool(stored["rgb"]),
        clippings,
        outlines,
        dict(stored["reading"]),
    )


def _whole(numbers: Sequence[Any]) -> tuple[int, ...]:
    return tuple(map(int, numbers))
