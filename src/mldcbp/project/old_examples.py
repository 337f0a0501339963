"""Versions 1 and 2 of the examples file, each rewritten as the version after it."""

from typing import Any

import numpy as np

from mldcbp.classifier.old_models import finder_from_0_2
from mldcbp.core.archive import Damaged
from mldcbp.core.image import UNNAMED
from mldcbp.core.outlines import Outline
from mldcbp.datasets.own_regions import RunLengths
from mldcbp.datasets.signature import Swatch
from mldcbp.project.annotations import Annotation, Kind, trace_mask
from mldcbp.project.examples_header import StoredAnnotation, StoredOutline

Json = dict[str, Any]
Arrays = dict[str, np.ndarray]

_KINDS_OF_1 = {"objects": "regions", "shapes": "regions", "image": "images", "strokes": "maps"}
_MOST_SWATCHES = 8


def upgrade(header: Json, arrays: Arrays) -> Json:
    """The header in the present version. The arrays are changed in place to go with it."""
    if header["version"] == 1:
        header = header | {"images": _images_from_1(header["sheets"], arrays), "current": ""}
    return _from_2(header, arrays) if header["version"] < 3 else header


def _from_2(header: Json, arrays: Arrays) -> Json:
    """It had one list of classes, of which each now goes to the jobs that use it."""
    images = header["images"]
    annotations = [annotation for image in images for annotation in image["annotations"]]
    chosen = [i["kind"] for i in images if i["id"] == header["current"] and i["paths"]]
    used = [
        kind
        for kind in ("regions", "images", "maps")
        if any(a["kind"] == kind for a in annotations)
    ]
    kind = [*chosen, *used, "regions"][0]
    painted = {a["value"] for a in annotations if a["kind"] == "maps"}
    given = {a["value"] for a in annotations if a["kind"] != "maps"}
    unused = {c["value"] for c in header["classes"]} - painted - given
    (painted if kind == "maps" else given).update(unused)
    for name in [name for name in arrays if "/regions/" in name]:  # they also confined its map
        arrays[name.replace("/regions/", "/within/")] = arrays[name]
    shown = [image["id"] for image in images if image["is_open"]]
    return header | {
        "object_classes": [c for c in header["classes"] if c["value"] in given],
        "tissue_classes": [c for c in header["classes"] if c["value"] in painted],
        "kind": kind,
        "finder": finder_from_0_2(header.get("finder")),
        "shown": sorted(shown, key=lambda number: number == header["current"]),
        "images": list(map(_image_from_2, images)),
    }


def _image_from_2(image: Json) -> Json:
    reading, axes = image["reading"], image["axes"]
    overrides = dict(reading["overrides"])
    planes = overrides.pop("plane_axes", None)
    if (axis := reading["channel_axis"]) is not None:
        planes = planes or UNNAMED * (len(image["shape"]) - 2)
        planes = f"{planes[:axis]}C{planes[axis:]}"
        axes = axes and axes.replace("C", UNNAMED)
    downsample = overrides.pop("downsample", 1)
    regions = image["regions_path"] and {"path": image["regions_path"]}
    if stored := image["regions"]:
        regions = stored | {"origin": "drawn" if "outlines" in stored else "layer"}
    kinds = [a["kind"] for a in image["annotations"]] + (
        [image["kind"]] if image["in_results"] else []
    )
    is_confined = image["confined"] and regions
    return image | {
        "file": image["name"].removesuffix(f" [{image['series']}]"),
        "reading": overrides
        | {"axes": axes, "planes": planes, "tracks": reading["tracks"]}
        | {"downsample": None if downsample == 1 else downsample},
        "signature": (image["shape"], image["swatches"]) if image["swatches"] else None,
        "regions": None if is_confined and "regions" not in kinds else regions,
        "within": regions if is_confined else None,
        "kinds": [] if image["is_set_aside"] else kinds,
        "map_downsample": downsample,
    }


def _images_from_1(sheets: list[Json], arrays: Arrays) -> list[Json]:
    """It had a sheet for each image and layer, and each example with a margin of four pixels."""
    old = arrays.copy()
    images = dict[str, Json]()
    arrays.clear()
    for number, sheet in enumerate(sheets):
        key = f"{sheet['group']}/{sheet['file']}"
        kind = Kind(_KINDS_OF_1[sheet["kind"]])
        reading = {
            "channel_axis": sheet["reading"]["channel_axis"],
            "overrides": {},
            "tracks": False,
        }
        new = {"id": key, "name": sheet["file"], "kind": kind, "reading": reading, "series": ""}
        new |= {name: [] for name in ("paths", "annotations", "crops", "swatches")}
        new |= dict.fromkeys(("axes", "regions", "regions_path"))
        new |= dict.fromkeys(
            ("is_open", "is_listed", "in_results", "is_set_aside", "confined"), False
        )
        image = images.setdefault(key, new)
        image |= {"group": sheet["reading"]["group"], "shape": sheet["shape"]}
        if not sheet["examples"]:
            raise Damaged(f"{sheet['file']} has no examples")
        for place, example in enumerate(sheet["examples"]):
            prefix = f"{list(images).index(key)}/{len(image['crops'])}"
            pixels = old[f"{number}/{place}/pixels"]
            mask = old.get(f"{number}/{place}/mask")
            example = example | {"kind": kind, "pixels": pixels, "mask": mask}
            arrays |= {
                f"{prefix}/{name}": a for name, a in _add_example(image, sheet, example).items()
            }
        if sheet["outlines"]:
            outlines = (Outline(o["rings"], o["plane"]) for o in sheet["outlines"])
            image["regions"] = {"outlines": [dict(StoredOutline.of(o)) for o in outlines]}
    return list(images.values())


def _add_example(image: Json, sheet: Json, example: Json) -> Arrays:
    """Add its annotation and its crop to an image, and return the crop's arrays."""
    kind = example["kind"]
    pixels = example["pixels"]
    plane = tuple(example["plane"])
    top, left = example["corner"]
    height, width = pixels.shape[-2:]
    last = np.array([*plane, top + height - 1, left + width - 1])
    if (
        min(*plane, top, left) < 0
        or last.shape != (len(image["shape"]),)
        or (last >= image["shape"]).any()
    ):
        raise Damaged(f"an example does not fit {image['name']}")
    arrays = {"pixels": pixels[(None,) * len(plane)]}
    outline = Outline([], plane)
    label = 1
    regions = None
    if kind is not Kind.IMAGE:
        mask = example["mask"].astype(bool)
        label = int(example["label"])
        outline = trace_mask(mask, np.s_[top : top + height, left : left + width], plane)
        runs = RunLengths.of(mask * label)
        arrays |= {"lengths": runs.lengths, "labels": runs.labels}
        regions = {"shape": runs.shape}
    stored = dict(StoredAnnotation.of(outline, kind=kind, value=example["value"]))
    image["annotations"] = [
        *(a for a in image["annotations"] if a | {"value": example["value"]} != stored),
        stored,
    ]
    if len(image["swatches"]) < _MOST_SWATCHES:
        image["swatches"].append(Swatch.of((*plane, top, left, top + height, left + width), pixels))
    fields = {"pixel_size": sheet["pixel_size"], "rgb": sheet["rgb"]}
    image["crops"].append(
        {
            "image": fields,
            "regions": regions,
            "examples": [(label, Annotation(kind, outline, 0).id)],
            "cut_from": (image["id"], (*plane, top, left)),
            "isolated": kind is Kind.REGION,
        }
    )
    return arrays
