"""The slide, well or animal of an image, from its name or from its folders."""

import re

from mldcbp.datasets import channel_files
from mldcbp.datasets.names import composed, drop_generic_folders, stem_of
from mldcbp.datasets.source import ImageSource

#: The series of an OME-Zarr plate, such as B/03/0.
_FIELD_OF_WELL = re.compile(r"(\w+)/(\w+)/[^/]+")


def group_of(image: ImageSource, pattern: str | None) -> str:
    """By the pattern, or without one by its folders."""
    if pattern is not None:
        return group_from_pattern(image.name, pattern, image.series)
    if not (group := folder_group(image)):
        raise ValueError(
            f"{image.name} lies in no folder that could be its group. Put the images of each "
            "slide or animal in a folder, inside that of their class if they have one."
        )
    return group


def group_from_pattern(name: str, pattern: str, series: str = "") -> str:
    """What a regular expression finds in the file's name, or else in its folders."""
    try:
        expression = re.compile(composed(pattern))
    except re.error as error:
        raise ValueError(
            f"The group pattern {pattern} is no regular expression ({error}). One that takes the "
            "text before the first underscore is ^[^_]+"
        ) from error
    file_name = name[name.removesuffix(series).rfind("/") + 1 :]
    match = ("/" not in pattern and expression.search(file_name)) or expression.search(name)
    if not match or not (text := _bracketed(match)):
        raise ValueError(
            f"The group pattern {pattern} finds nothing in {name}. Change the pattern, or "
            "rename the file."
        )
    return text


def _bracketed(match: re.Match[str]) -> str:
    """The text in each outermost pair of brackets, or without any, all of the match."""
    parts = []
    end = 0
    for number in range(1, match.re.groups + 1):
        if match[number] and match.start(number) >= end:
            parts.append(match[number])
            end = match.end(number)
    return "/".join(parts) if match.re.groups else match[0]


def folder_group(image: ImageSource) -> str:
    """Its folders and its well, without its class's folder: one slide may have several classes."""
    *parents, file = image.file.split("/")
    folders = list(drop_generic_folders(parents))
    if (name := image.class_folder or image.classes.get((None, None), "")) in folders:
        folders.remove(name)
    if (well := _FIELD_OF_WELL.fullmatch(image.series)) and image.path.is_dir():
        folders += [stem_of(file), well[1] + well[2]]  # a row of wells is no condition
    if image.paths[1:] and (named := channel_files.parse(image.path)):
        folders += [named.well] if named.well not in folders else []
    return "/".join(folders)
