"""What each format's reader reports, before its axes are put in order."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mldcbp.core.image import PixelSize

#: The letter of an axis whose meaning the file does not give.
UNKNOWN = "Q"
#: The metadata key under which the files that we write describe themselves.
NOTE_KEY = "mldcbp"
#: The side of the squares in which large images are read and written.
TILE = 1024


@dataclass(frozen=True)
class StoredImage:
    levels: list[Any]
    #: S is kept for RGB(A) samples; other channels are C.
    axes: str
    pixel_size: PixelSize | None = None
    #: The axes are what the writing program assumes by default, so the user's word overrides them.
    axes_assumed: bool = False
    #: What `write_labels` noted, if the file is its work.
    note: Mapping[str, Any] | None = None


def whole_pieces(piece: int) -> int:
    """A chunk side near `TILE` that cuts through none of the file's own pieces."""
    return max(1, round(TILE / piece)) * piece
