"""Version 1 of the examples file, which kept each example with a margin of four pixels."""

from dataclasses import replace
from typing import Any

import numpy as np

from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.archive import Damaged
from mldcbp.core.image import Image, check_pixel_size
from mldcbp.core.outlines import Outline
from mldcbp.core.regions import Regions
from mldcbp.project.annotations import Annotation, Kind, trace_mask
from mldcbp.project.entry import Content, ImageEntry, Interpretation
from mldcbp.project.swatches import Swatch

_KINDS = {
    "objects": Kind.REGION,
    "shapes": Kind.REGION,
    "image": Kind.IMAGE,
    "strokes": Kind.STROKE,
}


def read_sheets(
    sheets: list[dict[str, Any]], arrays: dict[str, np.ndarray]
) -> tuple[list[ImageEntry], dict[str, Any]]:
    """An entry for each image, and the shapes that were drawn on some, by the entry's id."""
    entries: dict[str, ImageEntry] = {}
    shapes = {}
    for number, sheet in enumerate(sheets):
        key, kind = f"{sheet['group']}/{sheet['file']}", _KINDS[sheet["kind"]]
        reading = Interpretation(sheet["reading"]["channel_axis"])
        new = ImageEntry(str(sheet["file"]), Content(reading=reading), kind, id=key)
        entry = entries.setdefault(key, new)
        entry.group, entry.shape = str(sheet["reading"]["group"]), tuple(map(int, sheet["shape"]))
        if not sheet["examples"]:
            raise Damaged(f"{entry.name} has no examples")
        for place, example in enumerate(sheet["examples"]):
            pixels = arrays[f"{number}/{place}/pixels"]
            mask = None if kind is Kind.IMAGE else arrays[f"{number}/{place}/mask"].astype(bool)
            image = Image(pixels, check_pixel_size(sheet["pixel_size"]), bool(sheet["rgb"]))
            _add_example(entry, kind, example, image, mask)
        if sheet["outlines"]:
            shapes[key] = [
                Outline([np.array(r, float).reshape(-1, 2) for r in o["rings"]], tuple(o["plane"]))
                for o in sheet["outlines"]
            ]
    return list(entries.values()), shapes


def _add_example(entry: ImageEntry, kind: Kind, example: Any, image: Image, mask: Any) -> None:
    corner = tuple(map(int, (*example["plane"], *example["corner"])))
    plane, (top, left), (height, width) = corner[:-2], corner[-2:], image.shape
    last = np.array([*plane, top + height - 1, left + width - 1])
    if min(corner) < 0 or last.shape != (len(entry.shape),) or (last >= entry.shape).any():
        raise Damaged(f"an example does not fit {entry.name}")
    box = np.s_[top : top + height, left : left + width]
    outline = Outline([], plane) if mask is None else trace_mask(mask, box, plane)
    annotation = Annotation(kind, outline, example["value"])
    entry.annotations = (*(a for a in entry.annotations if a.id != annotation.id), annotation)
    if len(entry.swatches) < 8:
        entry.swatches += (Swatch.of((*corner, top + height, left + width), image.data),)
    image = replace(image, data=image.data[(None,) * len(plane)])
    label = 1 if mask is None else int(example["label"])
    regions = Regions(None, image.shape) if mask is None else Regions.of(mask * label, image)
    entry.crops += (
        AnnotatedImage(
            image,
            regions,
            {(None, label): annotation.id},
            cut_from=(entry.id, corner),
            isolated=kind is Kind.REGION,
        ),
    )
