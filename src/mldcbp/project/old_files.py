"""Earlier versions of a project's file, each rewritten as the version after it."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from mldcbp.batch.identity import Swatch
from mldcbp.batch.layouts import LAYOUTS, find_fields, read_name
from mldcbp.batch.names import drop_generic_folders
from mldcbp.batch.replicates import folder_group
from mldcbp.batch.source import ImageSource, RunLengths
from mldcbp.classifier.model_file import finder_from_0_2, finder_from_0_3
from mldcbp.core.archive import Arrays, Damaged
from mldcbp.core.image import UNNAMED
from mldcbp.core.outlines import Outline
from mldcbp.project.annotations import scope_checksum, trace_mask
from mldcbp.project.file_header import StoredAnnotation, StoredOutline

Json = dict[str, Any]

_KINDS_OF_1 = {"objects": "regions", "shapes": "regions", "image": "images", "strokes": "maps"}
_MOST_SWATCHES = 8
#: Version 3 had it only in the words of the origin.
_SEARCHED_SHARE = re.compile(r", inside regions that cover (\S+)% of the image$")


def upgrade(header: Json, arrays: Arrays) -> Json:
    """Rewrite a header in the present version. The arrays are changed to go with it."""
    if header["version"] == 1:
        header = header | {"images": _images_from_1(header["sheets"], arrays), "current": ""}
    if header["version"] < 3:
        header = _from_2(header, arrays)
    return _from_3(header) if header["version"] < 4 else header


def _from_3(header: Json) -> Json:
    """Upgrade a file whose forecasts did not say for which images and classes they were made.

    They are taken to be for those that it has.
    """
    scopes = {}
    for kind in ("regions", "images"):
        meant = [one for one in header["images"] if one["is_listed"] or kind in one["kinds"]]
        names = [ImageSource(one["file"], series=one["series"]).name for one in meant]
        scopes[kind] = scope_checksum(names, [one["value"] for one in header["object_classes"]])
    images = [_image_from_3(image, scopes) for image in header["images"]]
    return header | {"images": images, "finder": finder_from_0_3(header.get("finder"))}


def _image_from_3(image: Json, scopes: dict[str, int]) -> Json:
    annotations = [
        one | {"forecast": one.get("forecast") and [*one["forecast"], scopes[one["kind"]]]}
        for one in image["annotations"]
    ]
    outlines = [StoredOutline(**one).outline() for one in annotations]
    kinds = [one["kind"] for one in annotations]
    places = {id_: place for place, id_ in enumerate(map(_id_in_3, kinds, outlines))}
    crops = []
    for crop in image["crops"]:
        shown = [(label, places[id_]) for label, id_ in crop["examples"] if id_ in places]
        crops.append(crop | {"examples": shown})
    # It did not say whether a group was typed, so one that the folders give is taken to be theirs.
    source = ImageSource(image["file"], tuple(map(Path, image["paths"])), image["series"])
    named = [
        read_name(path, path.name, LAYOUTS.values()) for path in source.paths[:-1] and source.paths
    ]
    if named and all(named):  # the channels of one field
        (joined,), _ = find_fields(list(filter(None, named)))
        folders = drop_generic_folders(source.file.split("/")[:-1])
        group = "/".join(dict.fromkeys([*folders, joined.field.group]))
        source = replace(source, layout=replace(joined.field, group=group))
    by_folder = {"", str(PurePosixPath(source.file).parent), source.paths and folder_group(source)}
    condition = image.get("condition", "")
    is_typed = condition or image["group"] not in by_folder
    regions = image["regions"]
    if regions and (share := _SEARCHED_SHARE.search(regions.get("origin", ""))):
        regions = regions | {"searched_share": float(share[1]) / 100}
    regions = regions and regions | {"finder": finder_from_0_3(regions.get("finder"))}
    replicate = (image["group"], condition) if is_typed else None
    changes = {"annotations": annotations, "crops": crops, "regions": regions}
    return image | changes | {"replicate": replicate, "layout": source.layout}


def _id_in_3(kind: str, outline: Outline) -> int:
    """Compute the number by which the crops of versions 2 and 3 name an annotation."""
    plane = tuple(position or 0 for position in outline.plane)
    digest = hashlib.sha256(f"{kind} {plane}".encode())
    for ring in outline.rings:
        digest.update(np.asarray(ring, "<f8").tobytes())
    return int.from_bytes(digest.digest()[:6]) + 1


def _from_2(header: Json, arrays: Arrays) -> Json:
    """Upgrade a file with one list of classes, each of which goes to the tasks that use it."""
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
    """Upgrade a sheet for each image and layer, with four pixels around each example."""
    old = arrays.copy()
    images = dict[str, Json]()
    arrays.clear()
    for number, sheet in enumerate(sheets):
        key = f"{sheet['group']}/{sheet['file']}"
        kind = _KINDS_OF_1[sheet["kind"]]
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
    if kind != "images":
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
            "examples": [(label, _id_in_3(kind, outline))],
            "cut_from": (image["id"], (*plane, top, left)),
            "isolated": kind == "regions",
        }
    )
    return arrays
