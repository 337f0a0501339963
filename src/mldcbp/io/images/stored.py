"""What each format's reader reports, before its axes are put in order."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mldcbp.io.images.calibration import Calibration

#: The metadata key under which the files that we write describe themselves.
NOTE_KEY = "mldcbp"
#: The side of the squares in which large images are read and written.
TILE = 1024
#: Unless the caller says otherwise, a larger image is read lazily.
LARGE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class StoredImage:
    levels: list[Any]
    #: S is kept for what may be RGB(A) samples; other channels are C.
    axes: str
    calibration: Calibration = field(default_factory=Calibration)
    channel_names: tuple[str, ...] = ()
    #: The axes are what the writing program assumes by default, so the user's word overrides them.
    axes_assumed: bool = False
    #: The format itself makes a fourth sample alpha. TIFF writers flag any fourth channel so.
    has_alpha: bool = False
    #: The file says that it holds labels.
    is_labels: bool = False
    #: What `write_labels` noted, if the file is its work.
    note: Mapping[str, Any] | None = None


def whole_pieces(piece: int) -> int:
    """A chunk side near `TILE` that cuts through none of the file's own pieces."""
    return max(1, round(TILE / piece)) * piece
