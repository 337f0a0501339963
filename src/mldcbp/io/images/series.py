"""Naming the images of a file that holds several, and choosing one."""

import re
from collections.abc import Sequence
from pathlib import Path

from mldcbp.core.messages import Message, Option
from mldcbp.io.refusals import BadFileError

_PREVIEW = re.compile(
    r"(thumbnail|label|macro|overview|map|preview)|(.*\W)?(thumbnail|label|macro|overview) image",
    re.IGNORECASE,
)


def without_previews(titles: Sequence[str]) -> list[int]:
    """The numbers of the images that are not photographs of a slide or its label, if any are."""
    numbers = [n for n, title in enumerate(titles) if not _PREVIEW.fullmatch(title.strip())]
    return numbers or list(range(len(titles)))[:1]


def name_series(titles: Sequence[str]) -> list[str]:
    """The file's own titles if they tell the images apart, or else with a number from 1."""
    titles = [title.strip() for title in titles]
    if len(titles) == 1:
        return [""]
    if all(titles) and len({title.casefold() for title in titles}) == len(titles):
        return titles
    return [f"{title or 'series'} {number}" for number, title in enumerate(titles, 1)]


def choose_series(path: Path, names: list[str], series: str) -> int:
    if not names:
        raise BadFileError(f"{path} holds no image. Export it again.")
    if series in names:
        return names.index(series)
    if names == [""]:
        raise BadFileError(f"{path} holds one image, and no series {series!r}.")
    listed = ", ".join(map(repr, names[:5])) + (", …" if len(names) > 5 else "")
    raise BadFileError(
        Message(
            f"{path} holds {len(names)} images ({listed}). Open one of them, with ",
            Option("series", names[0]),
            " for example, or give the file to a batch, which takes each in turn.",
        )
    )
