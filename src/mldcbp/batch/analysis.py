"""What a batch does to each image, and how one image's failure is kept from the others."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.atomic import explaining_write_errors
from mldcbp.core.image import is_lazy
from mldcbp.core.messages import Message
from mldcbp.core.parallel import Progress
from mldcbp.datasets.entries import ListedImage


class Analysis(ABC):
    """It is sent to a cluster once."""

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """Those of the table, from file to note."""

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Plain values that tell this analysis from one with other results."""

    @abstractmethod
    def __call__(
        self, annotated: AnnotatedImage, targets: Sequence[Path], progress: Progress | None
    ) -> Any:
        """Write the image's `targets`, and give its rows or whatever `tabulate` makes them of."""

    def tabulate(self, found: Sequence[Any]) -> pd.DataFrame:
        """One table for several images, which costs little more than a table for one."""
        return pd.concat([rows for rows in found if len(rows)] or found, ignore_index=True)


class Attempt(NamedTuple):
    found: Any = None
    #: On the image's regions, for each of its rows.
    note: str = ""
    error: Message | None = None


def attempt(
    analysis: Analysis,
    image: ListedImage,
    targets: Sequence[Path],
    tile_progress: Progress | None = None,
) -> Attempt | None:
    """Without `tile_progress`, an image that is read in tiles is left for the caller."""
    try:
        annotated, note = image.load_with_note(progress=tile_progress)
        if tile_progress is None and is_lazy(annotated.image.data):
            return None
        for target in targets:
            with explaining_write_errors(target):
                target.parent.mkdir(parents=True, exist_ok=True)
        return Attempt(analysis(annotated, targets, tile_progress), note)
    except (ValueError, TypeError, OSError, MemoryError, ImportError) as error:
        return Attempt(error=_reason(error, image, targets))


def _reason(error: Exception, image: ListedImage, drafts: Sequence[Path]) -> Message:
    """With the names that the user knows the files by."""
    names = {str(image.path): image.file} | {str(draft): draft.name for draft in drafts}
    parts = Message.of(error).parts if str(error) else (repr(error),)
    for path, name in names.items():
        parts = tuple(p.replace(path, name) if isinstance(p, str) else p for p in parts)
    return Message(*parts)
