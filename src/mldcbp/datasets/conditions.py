"""The condition of each image: from the folder above its group, or from a plate map."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mldcbp.core.wells import find_wells
from mldcbp.datasets.groups import folder_group
from mldcbp.datasets.names import drop_generic_folders, folded, stem_of
from mldcbp.datasets.source import ImageSource
from mldcbp.io.plate_maps import key_column, read_plate_map


def with_folder_conditions(images: Sequence[ImageSource], *, asked: bool) -> list[ImageSource]:
    """Unless conditions are `asked` for, they must be several, and each group must lie in one."""
    conditions = [_upper_folder(image, asked=asked) for image in images]
    groups = [image.group for image in images]
    is_nested = len(set(zip(groups, conditions, strict=True))) == len(set(groups))
    if not asked and not (is_nested and all(conditions) and len(set(conditions)) > 1):
        return list(images)
    return [replace(i, condition=name) for i, name in zip(images, conditions, strict=True)]


def with_plate_map(images: Sequence[ImageSource], path: Path) -> list[ImageSource]:
    """Give the images that a map lists their conditions, and a group if they have none."""
    table = read_plate_map(path)
    key = key_column(table)
    found = _by_well(images, table, path) if key == "well" else _by_name(images, table, path)
    if not any(image.condition for image in found):
        raise ValueError(
            f"{path} lists none of the images. It begins with {table[key][0]}, and they with "
            f"{images[0].name}. Name the wells or the files as the images do."
        )
    return found


def describe_conditions(images: Sequence[ImageSource]) -> tuple[str, ...]:
    """What the user should know before trusting a comparison."""
    if not any(image.condition for image in images):
        return ()
    notes = []
    if lacking := [image.name for image in images if not image.condition]:
        notes.append(f"Images without a condition, which are not compared: {len(lacking):,}.")
        notes[-1] += f" The first is {lacking[0]}."
    if any(image.group == image.name for image in images):
        notes.append("Each image counts as a replicate, because the images have no groups.")
    return tuple(notes)


def _upper_folder(image: ImageSource, *, asked: bool) -> str:
    folders = drop_generic_folders(image.file.split("/")[:-1])
    if image.group != folder_group(image):  # it is from a pattern or a table
        return "/".join(name for name in folders if name != image.group)
    return image.group.rpartition("/")[0] or (image.group if asked else "")


def _by_name(images: Sequence[ImageSource], table: pd.DataFrame, path: Path) -> list[ImageSource]:
    key = key_column(table)
    rows = defaultdict(list)
    for row in table.to_dict("records"):
        rows[folded(stem_of(row[key])).removeprefix("./")].append(row)
    found = []
    for image in images:
        group = image.group or folder_group(image)
        names = [image.name, *map(str, image.paths), group, *group.split("/")[::-1]]
        endings = (
            folded(stem_of("/".join(parts[start:])))
            for parts in (name.replace("\\", "/").split("/") for name in names)
            for start in range(len(parts))
        )
        matches = (_on_plate(rows.get(ending, []), image, path) for ending in endings)
        row = next(filter(None, matches), {})
        new_group = row.get("group") or row.get("well") or group or (image.name if row else "")
        new_group = image.group if key == "group" and image.group else new_group
        found.append(replace(image, group=new_group, condition=row.get("condition", "")))
    return found


def _by_well(images: Sequence[ImageSource], table: pd.DataFrame, path: Path) -> list[ImageSource]:
    """Sites and fields are spelled like wells, so the part of the names that fits best is taken."""
    rows = defaultdict(list)
    for row in table.to_dict("records"):
        rows[row["well"]].append(row)
    candidates = [_possible_wells(image) for image in images]
    readings = [
        [options[place] if place < len(options) else ("", "") for options in candidates]
        for place in range(max(1, *map(len, candidates)))
    ]
    scores = [len({well for _, well in reading} & set(rows)) for reading in readings]
    best, *rivals = (r for r, score in zip(readings, scores, strict=True) if score == max(scores))
    for rival in rivals if max(scores) else ():
        for image, (_, one), (_, other) in zip(images, best, rival, strict=True):
            if one != other:
                raise ValueError(
                    f"The well of {image.name} may be {one} or {other}. Give a group pattern "
                    "that finds the well, or list the files in the plate map."
                )
    found = []
    for image, (folder, well) in zip(images, best, strict=True):
        row = _on_plate(rows.get(well, []), image, path)
        place = "/".join(filter(None, [folder, row.get("plate") if not folder else "", well]))
        group = row.get("group") or place or image.group
        found.append(replace(image, group=group, condition=row.get("condition", "")))
    return found


def _possible_wells(image: ImageSource) -> list[tuple[str, str]]:
    """Each with the folders before it. A group that a pattern has found rules the name out."""
    *folders, file = image.file.split("/")
    name = "/".join([*drop_generic_folders(folders), stem_of(file), image.series]).rstrip("/")
    in_name = find_wells(name)
    if image.group != folder_group(image) and (in_group := find_wells(image.group)):
        in_name = [found for found in in_name if found[1] == in_group[-1][1]][:1] or in_group[-1:]
    return [(folder, str(well)) for folder, well in in_name]


def _on_plate(rows: list[dict[str, str]], image: ImageSource, path: Path) -> dict[str, str]:
    """The one of some rows whose plate the image's path names, or an empty one."""
    words = _words(" ".join([image.name, *(file.parent.name for file in image.paths[:1])]))
    fitting = [row for row in rows if not row.get("plate") or _words(row["plate"]) in words]
    if len({row["condition"] for row in fitting}) > 1:
        raise ValueError(f"{path} gives {image.name} several conditions. Keep one of the rows.")
    return fitting[0] if fitting else {}


def _words(text: str) -> str:
    """So that plate 1 is found in plate_1/a.tif, and not in plate_12/a.tif."""
    return " ".join(["", *re.findall(r"[^\W\d_]+|\d+", folded(text)), ""])
