"""The slide, well or animal of an image, from its name or from its folders."""

import re

from mldcbp.datasets.entries import ListedImage
from mldcbp.datasets.names import composed, drop_generic_folders


def group_of(image: ListedImage, pattern: str | None) -> str:
    """By the pattern, or without one by its folders."""
    if pattern is None:
        return _group_from_folders(image)
    return group_from_pattern(image.name, pattern, image.series)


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
    if not match or not (text := match[min(1, expression.groups)]):
        raise ValueError(
            f"The group pattern {pattern} finds nothing in {name}. Change the pattern, or "
            "rename the file."
        )
    return text


def _group_from_folders(image: ListedImage) -> str:
    """Its folders without that of its class, because one slide may have several classes."""
    folders = list(drop_generic_folders(image.file.split("/")[:-1]))
    if (own := image.class_folder or image.classes.get((None, None), "")) in folders:
        folders.remove(own)
    if not folders:
        raise ValueError(
            f"{image.name} lies in no folder that could be its group. Put the images of each "
            "slide or animal in a folder, inside that of their class if they have one."
        )
    return "/".join(folders)
