"""Short texts by which a file or a zarr store is known."""

import hashlib
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

_BLOCKS, _BLOCK_BYTES, _MOST_FILES = 16, 2**14, 32


def change_stamp(path: Path, pattern: str = "*") -> str:
    """Changes when the file does, without reading it. Empty if it is gone.

    Of a folder, the files that match `pattern` count. A copy can keep a file's size and date,
    but not its time of change.
    """
    try:
        states = map(Path.stat, files_in(path, pattern))
        return digest([(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in states])
    except OSError:
        return ""


def content_stamp(path: Path) -> str:
    """The same for a copy anywhere, from the size and from samples. Empty if it is unreadable."""
    try:
        return digest([_sample(file) for file in islice(_walk(path), _MOST_FILES)])
    except OSError:
        return ""


def files_in(path: Path, pattern: str) -> list[Path]:
    return sorted(filter(Path.is_file, path.glob(pattern))) if path.is_dir() else [path]


def digest(values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


def _walk(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, subfolders, names in os.walk(path):
        subfolders.sort()
        yield from (Path(folder, name) for name in sorted(names) if name != ".DS_Store")


def _sample(path: Path) -> tuple[int, str]:
    size = path.stat().st_size
    checksum = hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
            file.seek(start)
            checksum.update(file.read(_BLOCK_BYTES))
    return size, checksum.hexdigest()
