"""The classes of listed images, from a class table or from their folders."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from mldcbp.batch.names import (
    IMAGE_FOLDERS,
    comparable,
    composed,
    drop_generic_folders,
    folded,
    stem_of,
)
from mldcbp.batch.source import ImageSource, TableKey
from mldcbp.core.atomic import PathLike
from mldcbp.core.columns import parse_plane
from mldcbp.core.messages import Refusal
from mldcbp.io.spreadsheets import read_class_table

_DIGITS = re.compile(r"\d+")


def with_table(images: Sequence[ImageSource], table: PathLike, root: Path) -> list[ImageSource]:
    """Give the images the classes and groups that a class table lists."""
    match = cache(_Matcher(images, root).match)
    classes: dict[int, dict[TableKey, str]] = defaultdict(dict)
    groups: dict[int, str] = {}
    origins: dict[int, tuple[str, ...]] = {}
    for row in read_class_table(table).to_dict("records"):
        key = (parse_plane(row.get("plane")), row.get("label"))
        name = composed(row["class"])
        group = composed(row.get("group", ""))
        indices, origin = match(row["file"])
        for index in indices:
            image = images[index].name
            if "group" in row and not group:
                raise Refusal(f"{table} gives {image} no group. Fill it in.")
            if origins.setdefault(index, origin) != origin:
                raise Refusal(
                    f"{table} lists {image} in several folders, such as {row['file']}. Keep only "
                    "the rows of these images."
                )
            if groups.setdefault(index, group) != group or (
                name and classes[index].setdefault(key, name) != name
            ):
                raise Refusal(
                    f"{table} gives {image} several groups, or it or one of its regions several "
                    "classes. Keep one."
                )
    return [
        replace(image, classes=classes[n], group=groups[n]) if n in groups else image
        for n, image in enumerate(images)
    ]


def with_class_folders(images: Sequence[ImageSource]) -> list[ImageSource]:
    """Give each image the first folder in which the paths differ as its class, if it has one."""
    paths = {image.file.rpartition("/")[0] for image in images}
    folders = {path: PurePosixPath(path).parts for path in paths}
    inside = [folder_parts for folder_parts in folders.values() if folder_parts]
    depth = 0
    while len({folder_parts[depth] for folder_parts in inside}) == 1 and (
        deeper := [folder_parts for folder_parts in inside if folder_parts[depth + 1 :]]
    ):
        inside = deeper
        depth += 1
    if {folder_parts[depth].lower() for folder_parts in inside} <= IMAGE_FOLDERS:
        return list(images)
    class_of = {path: "".join(parts[depth : depth + 1]) for path, parts in folders.items()}
    return [replace(i, class_folder=class_of[i.file.rpartition("/")[0]]) for i in images]


class _Matcher:
    """Which images a table means by a file.

    It may give fewer folders, another letter case or no extension. Folders that it does give
    must be the image's own, except for where the whole source lay on another computer.
    """

    def __init__(self, images: Sequence[ImageSource], root: Path) -> None:
        self.images = images
        self.root = root
        self.above = comparable(root.parts)
        #: By the name as it stands, by the path within the source, and by each end of the path.
        self.named: dict[Any, list[int]] = defaultdict(list)
        self.within: dict[Any, list[int]] = defaultdict(list)
        self.ending: dict[Any, list[int]] = defaultdict(list)
        for index, image in enumerate(images):
            *parts, last = image.file.split("/")
            inside = comparable(parts)
            for name in {image.name, image.file}:
                self.named[name].append(index)
            for name in {folded(n) for n in (last, stem_of(last), f"{last} [{image.series}]")}:
                self.within[inside, name].append(index)
                for tail in _tails(self.above + inside):
                    self.ending[tail, name].append(index)

    def match(self, listed: str) -> tuple[list[int], tuple[str, ...]]:
        """Find the images of one file, and any folders that are given but not theirs."""
        path = re.sub(r" \[.*\]$", lambda series: series[0].replace("/", "\0"), listed)
        *parts, last = [p for p in PurePosixPath(path).parts if p != ".."] or [""]
        given = comparable(parts)
        last = folded(last.replace("\0", "/"))
        foreign: tuple[str, ...] = ()
        matching = (
            self.named.get(composed(listed))
            or self.within.get((given, last))
            or self.ending.get((given, last))
        )
        for tail in () if matching else _tails(given):
            prefix = given[: len(given) - len(tail)]
            if (tail, last) in self.within and self._is_source(prefix, listed):
                matching = self.within[tail, last]
                foreign = prefix
                break
        if not matching:
            raise FileNotFoundError(
                f"The table lists {listed}, which is not among the images. Correct or remove "
                "that row, or give its path within the folder of images."
            )
        first = self.images[matching[0]]
        other = self.images[matching[-1]]
        if first.file != other.file:
            raise Refusal(
                f"The table lists {listed}, which may be {first.file} or {other.file}. Give its "
                "folder and extension too."
            )
        return matching, foreign

    def _is_source(self, prefix: tuple[str, ...], listed: str) -> bool:
        """Say whether these folders can be where the source lay, and not another plate."""
        folders = [
            folder
            for folder in [self.root, *self.root.parents]
            if drop_generic_folders([folder.name])
        ]
        for depth, (theirs, ours) in enumerate(zip(prefix[::-1], folders, strict=False)):
            if theirs != folded(ours.name):
                siblings = {folded(path.name) for path in ours.parent.glob("*/")}
                numbered = _DIGITS.sub("", theirs) == _DIGITS.sub("", folded(ours.name))
                moved = depth > 0 or bool(PureWindowsPath(listed).anchor)
                return moved and not numbered and theirs not in siblings
        return True


def _tails(folders: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    return (folders[start:] for start in range(len(folders) + 1))
