"""Every file under a folder, in the order that a person would list them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mldcbp.datasets.names import folded
from mldcbp.io.images.zarr_stores import is_zarr_store

HIDDEN = "hidden or system files"
_SYSTEM = {
    *("__macosx", "$recycle.bin", "system volume information", "@eadir"),
    *("thumbs.db", "desktop.ini"),
}
_NUMBERS = re.compile(r"([0-9]+)")


def walk(
    folder: Path, *, deep: bool = True, _above: tuple[Path, ...] = ()
) -> Iterator[tuple[Path, str]]:
    """Each file and zarr store, and the reason if it is to be passed over unopened.

    Links to folders are followed, unless they lead in a circle.
    """
    above = (*_above, folder.resolve())
    with os.scandir(folder) as found:
        entries = sorted(found, key=lambda entry: _natural_order(entry.name))
    slides = {f"_{e.name[:-4]}_" for e in entries if e.name.lower().endswith(".vsi")}
    for entry in entries:
        path = folder / entry.name
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM:
            yield path, HIDDEN
        elif entry.is_file():
            yield path, ""
        elif not entry.is_dir():
            yield path, "broken links"
        elif not os.access(path, os.R_OK | os.X_OK):
            yield path, "folders that you may not read"
        elif entry.name in slides:
            yield path, "parts of an image that another file opens"
        elif is_zarr_store(path):
            yield path, ""
        elif deep and path.resolve() not in above:
            yield from walk(path, _above=above)


def _natural_order(name: str) -> tuple[list[int | str], str]:
    pieces = enumerate(_NUMBERS.split(folded(name)))
    return [int(piece) if n % 2 else piece for n, piece in pieces], name
