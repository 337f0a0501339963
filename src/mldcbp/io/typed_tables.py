"""What the tables that people type have in common: any separator, a title, and slips."""

import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from mldcbp.io.tables import Row, read_text, split_rows, unmark

_SEPARATORS = ",;\t"
#: What people call a column of files, as `spelling` gives it.
FILE_HEADINGS = "file", "filename", "filepath", "path", "image", "imagename"


def spelling(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def find_header(
    path: Path, is_header: Callable[[list[str]], bool]
) -> tuple[list[str], list[Row]] | None:
    """The header and the rows below it. The separator is the one that makes such a header."""
    text = read_text(path)
    for separator in _SEPARATORS:
        for line, cells in split_rows(path, text, separator, strict=False):
            if is_header(cells):
                return cells, [row for row in split_rows(path, text, separator) if row[0] > line]
    return None


def trim(cell: str) -> str:
    """Stray and no-break spaces in typed text are slips; text that we marked is exact."""
    return cell.strip().replace("\xa0", " ") if (text := unmark(cell)) == cell else text


def check_spellings(path: Path, column: pd.Series) -> None:
    """Refuse names that differ only in case or spaces. The column's index holds their lines."""
    first: dict[str, str] = {}
    for line, text in column.drop_duplicates().items():
        if (other := first.setdefault(" ".join(text.casefold().split()), text)) != text:
            raise ValueError(
                f"{path}, line {line}, has the {column.name} {text!r}, and an earlier line "
                f"{other!r}. Spell them alike, or let them differ in more than case and spaces."
            )
