"""Plates that are exported as one file for each channel of each field."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mldcbp.core.wells import Well
from mldcbp.datasets.names import stem_of

#: In each, `rest` is the part of the name in which the files of one field differ.
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # Harmony: r02c03f01p01-ch1sk1fk1fl1
        r"r(?P<row>\d\d)c(?P<column>\d\d)f\d+p\d+\w*?(?P<rest>-ch(?P<channel>\d+))(sk|t)\w*$",
        # ImageXpress: plate_B03_s1_w1, perhaps followed by an identifier
        r"(^|_)(?P<well>[A-Z]{1,2}\d\d)(_s\d+)?(?P<rest>_w(?P<channel>\d)([0-9A-F-]{36})?)$",
        # Yokogawa: plate_B03_T0001F001L01A01Z01C01
        r"_(?P<well>[A-Z]{1,2}\d\d)_T\d+F\d+L\d+(?P<rest>A\d+)Z\d+(?P<last>C(?P<channel>\d+))$",
    )
]
_THUMBNAIL = re.compile(r"_[A-Z]{1,2}\d\d(_s\d+)?(_w\d)?_thumb([0-9A-F-]{36})?$", re.IGNORECASE)


class ChannelFile(NamedTuple):
    #: The name that the files of its field have in common.
    field: str
    well: str
    channel: int


def parse(path: Path) -> ChannelFile | None:
    stem = stem_of(path.name)
    if not (match := next(filter(None, (pattern.search(stem) for pattern in _PATTERNS)), None)):
        return None
    parts = match.groupdict()
    field = stem[: match.start("rest")] + stem[match.end("rest") :]
    if "well" not in parts:
        parts["well"] = str(Well(int(parts["row"]), int(parts["column"])))
    field = field.removesuffix(parts.get("last", ""))
    return ChannelFile(field, parts["well"].upper(), int(parts["channel"]))


def is_thumbnail(path: Path) -> bool:
    """ImageXpress saves a small copy beside each file."""
    return bool(_THUMBNAIL.search(stem_of(path.name)))


def fields(paths: Iterable[Path]) -> dict[Path, list[Path]]:
    """The files of each field that has several, in the order of their channels.

    A field goes by a path of its own, after which its mask may be named.
    """
    found = defaultdict(list)
    for path in paths:
        if name := parse(path):
            found[path.with_name(name.field + path.suffix.lower())].append((name.channel, path))
    return {
        field: [path for _, path in sorted(numbered_paths)]
        for field, numbered_paths in found.items()
        if numbered_paths[1:]
    }
