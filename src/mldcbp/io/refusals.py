"""Turning away files that are missing, damaged or too large, in words that a user can act on."""

import logging
import math
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from mldcbp.core.atomic import PathLike
from mldcbp.core.messages import Refusal

MOST_BYTES_IN_MEMORY = 4 * 2**30
_MOST_BYTES_ON_DISK = 2**42
_LONGEST_AXIS = 2**23

# tifffile and roifile only log these, and go on with fewer planes or with zeros.
_LOST_DATA = re.compile(
    r"invalid (page offset|offset to)|corrupted (file|tag list)|(MMStack|series) is missing"
    r"|series failed to read|failed to reshape|cannot handle"
)

_complaints: ContextVar[list[str] | None] = ContextVar("complaints", default=None)


class BadFileError(Refusal):
    """An error that already names the file, the cause and the cure."""


class OpenedFiles(NamedTuple):
    """The files from which an image is read piece by piece, as they were when it was opened."""

    states: tuple[tuple[Path, int, int], ...]

    @classmethod
    def of(cls, paths: Iterable[Path]) -> "OpenedFiles":
        return cls(tuple(_state(path.absolute()) for path in paths))

    def check(self) -> None:
        """Refuse to go on with files that are gone, or that now hold something else."""
        for path, *state in self.states:
            if not path.exists():
                raise BadFileError(
                    f"{path} cannot be found any more. Put it back or reconnect its disk. A "
                    "cluster's workers must see it under the same name."
                )
            if _state(path) != (path, *state):
                raise has_changed(path)


def has_changed(path: Path) -> BadFileError:
    return BadFileError(f"{path} has changed since it was opened. Open it again.")


def _state(path: Path) -> tuple[Path, int, int]:
    status = path.stat()
    return path, status.st_size, status.st_mtime_ns


def existing(path: PathLike) -> Path:
    expanded = Path(path).expanduser()
    if not expanded.exists():
        raise FileNotFoundError(f"{expanded} does not exist. Check the name and the folder.")
    return expanded


@contextmanager
def refusing_damage(path: Path, kind: str) -> Iterator[None]:
    """Report whatever a parser raises or logs about a damaged file as one plain error."""
    complaints: list[str] = []
    token = _complaints.set(complaints)
    try:
        yield
        for complaint in filter(_LOST_DATA.search, complaints):
            raise Refusal(complaint)
    except (BadFileError, PermissionError):
        raise
    except Exception as error:  # parsers fail on bad bytes with errors of every type
        raise BadFileError(
            f"{path} is damaged, or is not {kind} ({str(error)[:200] or type(error).__name__}). "
            "Copy or export it again."
        ) from error
    finally:
        _complaints.reset(token)


def check_declared_size(
    path: Path, shape: Sequence[int], dtype: np.dtype, *, in_memory: bool
) -> None:
    """Judge an array by its header, before anything is allocated for it."""
    size = math.prod(shape) * dtype.itemsize
    declares = f"{path} declares an array of shape {tuple(shape)}, or {size / 2**30:,.1f} GiB"
    if not size or size > _MOST_BYTES_ON_DISK or max(shape, default=0) > _LONGEST_AXIS:
        raise BadFileError(f"{declares}. It is probably damaged; export it again.")
    if in_memory and size > MOST_BYTES_IN_MEMORY:
        raise BadFileError(
            f"{declares}, which is too much to read at once. Save it as tiled TIFF or OME-Zarr, "
            "and read it lazily."
        )


def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    """Open a zip's member if it is stored or deflated: only those stop at the size asked for."""
    if member.compress_type not in {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise Refusal("it is not compressed as ImageJ and QuPath do it")
    return archive.open(member)


def _divert_complaint(record: logging.LogRecord) -> bool:
    """Keep what is logged during our own reads; let other users of the parser log as ever."""
    complaints = _complaints.get()
    if complaints is not None:
        complaints.append(record.getMessage())
    return complaints is None


for _parser in ("tifffile", "roifile", "imagecodecs"):
    logging.getLogger(_parser).addFilter(_divert_complaint)
