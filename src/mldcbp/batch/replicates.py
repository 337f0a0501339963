"""The slide, well or animal of an image, from its name or from its folders."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mldcbp.batch.names import composed, drop_generic_folders, folded, stem_of
from mldcbp.batch.source import ImageSource
from mldcbp.core.messages import Refusal
from mldcbp.core.wells import find_wells, parse_well, well_of_group
from mldcbp.io.spreadsheets import key_column, read_plate_map

#: The series of an OME-Zarr plate, such as B/03/0.
_FIELD_OF_WELL = re.compile(r"(\w+)/(\w+)/[^/]+")


def group_of(image: ImageSource, pattern: str | None) -> str:
    """Find an image's group by the pattern, or without one by its folders."""
    if pattern is not None:
        return group_from_pattern(image.name, pattern, image.series)
    if not (group := folder_group(image)):
        raise Refusal(
            f"{image.name} lies in no folder that could be its group. Put the images of each "
            "slide or animal in a folder, inside that of their class if they have one."
        )
    return group


def group_from_pattern(name: str, pattern: str, series: str = "") -> str:
    """Find the group with a regular expression in the file's name, or else in its folders."""
    try:
        expression = re.compile(composed(pattern))
    except re.error as error:
        raise Refusal(
            f"The group pattern {pattern} is no regular expression ({error}). One that takes the "
            "text before the first underscore is ^[^_]+"
        ) from error
    file_name = name[name.removesuffix(series).rfind("/") + 1 :]
    match = ("/" not in pattern and expression.search(file_name)) or expression.search(name)
    if not match or not (text := _bracketed(match)):
        raise Refusal(
            f"The group pattern {pattern} finds nothing in {name}. Change the pattern, or "
            "rename the file."
        )
    return text


def _bracketed(match: re.Match[str]) -> str:
    """Join the text in each outermost pair of brackets, or without any, all of the match."""
    parts = []
    end = 0
    for number in range(1, match.re.groups + 1):
        if match[number] and match.start(number) >= end:
            parts.append(match[number])
            end = match.end(number)
    return "/".join(parts) if match.re.groups else match[0]


def has_well(image: ImageSource) -> bool:
    """Say whether a layout, or an OME-Zarr plate, gives an image's well."""
    return bool(image.layout and image.layout.group) or bool(_well_in_store(image))


def folder_group(image: ImageSource) -> str:
    """Name a group by an image's folders and well, not by its class: a slide may have several."""
    *parents, file = image.file.split("/")
    folders = list(drop_generic_folders(parents))
    if image.layout and image.layout.group:
        folders = image.layout.group.split("/")
    elif well := _well_in_store(image):
        folders += [stem_of(file), well]  # a row of wells is no condition
    if (name := image.class_folder or image.classes.get((None, None), "")) in folders:
        folders.remove(name)
    return "/".join(folders)


def _well_in_store(image: ImageSource) -> str:
    match = _FIELD_OF_WELL.fullmatch(image.series)
    return match[1] + match[2] if match and image.path.is_dir() else ""


def with_folder_conditions(images: Sequence[ImageSource], *, asked: bool) -> list[ImageSource]:
    """Take each image's condition from its folder.

    Unless conditions are `asked` for, they must be several, and each group must lie in one. Folders
    that hold the same wells are plates.
    """
    conditions = [_upper_folder(image, asked=asked) for image in images]
    groups = [image.group for image in images]
    is_nested = len(set(zip(groups, conditions, strict=True))) == len(set(groups))
    wells = set(map(folder_group, filter(has_well, images)))
    are_plates = len({well.rpartition("/")[2] for well in wells}) < len(wells)
    if not asked and (
        are_plates or not (is_nested and all(conditions) and len(set(conditions)) > 1)
    ):
        return list(images)
    return [replace(i, condition=name) for i, name in zip(images, conditions, strict=True)]


def with_plate_map(images: Sequence[ImageSource], path: Path) -> list[ImageSource]:
    """Give the images that a map lists their conditions, and a group if they have none."""
    table = read_plate_map(path)
    key = key_column(table)
    replicates = _by_well(images, table, path) if key == "well" else _by_name(images, table, path)
    if not any(image.condition for image in replicates):
        raise Refusal(
            f"{path} lists none of the images. It begins with {table[key][0]}, and they with "
            f"{images[0].name}. Name the wells or the files as the images do."
        )
    return replicates


def describe_conditions(images: Sequence[ImageSource]) -> tuple[str, ...]:
    """Say what the user should know before trusting a comparison."""
    if not any(image.condition for image in images):
        return ()
    notes = []
    if lacking := [image.name for image in images if not image.condition]:
        count = f"Images without a condition, which are not compared: {len(lacking):,}."
        notes.append(f"{count} The first is {lacking[0]}.")
    if any(image.group == image.name for image in images):
        notes.append("Each image counts as a replicate, because the images have no groups.")
    layouts = defaultdict(set)
    for image in images:
        if image.condition and (well := well_of_group(image.group)):
            layouts[well[0]].add((well[1], image.condition))
    if len(layouts) > 1 and len(set(map(frozenset, layouts.values()))) == 1:
        notes.append(
            f"All {len(layouts)} plates are taken to have one layout. If they differ, give the map "
            "a column plate."
        )
    return tuple(notes)


def _upper_folder(image: ImageSource, *, asked: bool) -> str:
    folders = drop_generic_folders(image.file.split("/")[:-1])
    if has_well(image):
        folders = tuple(folder_group(image).split("/")[:-1])
    if image.group != folder_group(image):  # it is from a pattern or a table
        return "/".join(name for name in folders if name != image.group)
    return image.group.rpartition("/")[0] or (image.group if asked else "")


def _by_name(images: Sequence[ImageSource], table: pd.DataFrame, path: Path) -> list[ImageSource]:
    key = key_column(table)
    rows = defaultdict(list)
    for row in table.to_dict("records"):
        rows[folded(stem_of(row[key])).removeprefix("./")].append(row)
    replicates = []
    plates = _plates_in_map(images, [one.file.rpartition("/")[0] for one in images], table, path)
    for image, plate in zip(images, plates, strict=True):
        group = image.group or folder_group(image)
        names = [image.name, *map(str, image.paths), group, *group.split("/")[::-1]]
        endings = (
            folded(stem_of("/".join(parts[start:])))
            for parts in (name.replace("\\", "/").split("/") for name in names)
            for start in range(len(parts))
        )
        matches = (_on_plate(rows.get(ending, []), plate, image, path) for ending in endings)
        row = next(filter(None, matches), {})
        new_group = row.get("group") or row.get("well") or group or (image.name if row else "")
        new_group = image.group if key == "group" and image.group else new_group
        replicates.append(replace(image, group=new_group, condition=row.get("condition", "")))
    return replicates


def _by_well(images: Sequence[ImageSource], table: pd.DataFrame, path: Path) -> list[ImageSource]:
    """Match images to a plate map's wells, by the part of their names that fits best."""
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
                raise Refusal(
                    f"The well of {image.name} may be {one} or {other}. Give a group pattern "
                    "that finds the well, or list the files in the plate map."
                )
    replicates = []
    plates = _plates_in_map(images, [before for before, _ in best], table, path)
    folders = {
        (before.rpartition("/")[0], plate)
        for (before, _), plate in zip(best, plates, strict=True)
        if plate
    }
    are_apart = len(folders) == len({folder for folder, _ in folders})
    for image, (before, well), plate in zip(images, best, plates, strict=True):
        row = _on_plate(rows.get(well, []), plate, image, path)
        parts = before.rpartition("/")[0], "" if are_apart or has_well(image) else plate, well
        place = "/".join(filter(None, parts))
        group = row.get("group") or place or image.group
        replicates.append(replace(image, group=group, condition=row.get("condition", "")))
    return replicates


def _possible_wells(image: ImageSource) -> list[tuple[str, str]]:
    """List the wells in an image's path, each with all that stands before it."""
    if has_well(image):
        folders, slash, well = folder_group(image).rpartition("/")
        plate = image.layout.plate if image.layout else ""
        return [(folders + slash + plate, str(parse_well(well) or well))]
    *parents, file = image.file.split("/")
    name = "/".join([*drop_generic_folders(parents), stem_of(file), image.series]).rstrip("/")
    in_name = find_wells(name)
    if image.group != folder_group(image) and (in_group := find_wells(image.group)):
        in_name = [match for match in in_name if match[1] == in_group[-1][1]][:1] or in_group[-1:]
    return [(before, str(well)) for before, well in in_name]


def _plates_in_map(
    images: Sequence[ImageSource], places: Sequence[str], table: pd.DataFrame, path: Path
) -> list[str]:
    """Find what a map calls each image's plate, from the part of its path that could name one."""
    listed = {name: _words(name) for name in table.get("plate", ()) if name}
    parts = {place: re.split(r"[/_]", place) for place in places}
    # In exp1/plate2, the 1 is that of all plates, and so names none.
    shared = set.intersection(*map(set, parts.values())) if len(parts) > 1 else set()
    plates = {}
    for place, image in dict(zip(places, images, strict=True)).items():
        own_parts = " ".join(part for part in parts[place] if part not in shared)
        root = image.path.parents[image.file.count("/")]
        root_name = root.parent.name if root.name == "Images" else root.name
        texts = own_parts, place, root_name
        # A number alone is too easily found where it means something else.
        fitting = (
            [
                name
                for name, words in listed.items()
                if words in _words(text) and not (shared and n and name.isdecimal())
            ]
            for n, text in enumerate(texts)
        )
        names = next(filter(None, fitting), [""])
        longest = [
            one
            for one in names
            if not any(listed[one] in listed[other] for other in names if other != one)
        ]
        if len(longest) != 1:
            raise Refusal(
                f"{image.name} may be on plate {names[0]} or {names[1]} of {path}. In the map, "
                "give each plate the whole name of its folder."
            )
        plates[place] = longest[0]
    return [plates[place] for place in places]


def _on_plate(
    rows: list[dict[str, str]], plate: str, image: ImageSource, path: Path
) -> dict[str, str]:
    """Choose the row of an image's plate, or an empty one."""
    fitting = [row for row in rows if row.get("plate", "") in {"", plate}]
    if len({row["condition"] for row in fitting}) > 1:
        raise Refusal(f"{path} gives {image.name} several conditions. Keep one of the rows.")
    return fitting[0] if fitting else {}


def _words(text: str) -> str:
    """Split a text into words, so that plate 1 is found in plate_01 and not in plate_12."""
    words = re.findall(r"[^\W\d_]+|\d+", folded(text))
    return " ".join(["", *(str(int(word)) if word.isdecimal() else word for word in words), ""])
