"""The wells of a plate, as names and paths spell them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

MOST_ROWS, MOST_COLUMNS = 32, 48
_WELL = re.compile(
    r"(?<![a-z\d])(?:r(?P<number>\d\d)c|(?:well)?(?P<letters>a[a-f]|[a-z])(?:[/ -]|_(?=\d\d))?)"
    r"(?P<column>\d{1,3})(?!\d)",
    re.IGNORECASE,
)


class Well(NamedTuple):
    """A place on a plate. Rows and columns count from 1."""

    row: int
    column: int

    def __str__(self) -> str:
        return f"{row_letters(self.row)}{self.column:02}"


def row_letters(row: int) -> str:
    first, last = divmod(row - 1, 26)
    return "A" * first + chr(ord("A") + last)


def parse_well(text: str) -> Well | None:
    """Read a well from B03, b3, B/3 or r02c03."""
    match = _WELL.fullmatch(text.strip())
    return match and _well(match)


@lru_cache(MOST_ROWS * MOST_COLUMNS)  # it is asked of every file of a plate
def well_at(row: str, column: str) -> Well | None:
    """Read a well from its row, as a letter or a number, and its column."""
    return parse_well(f"r{int(row):02}c{column}" if row.isdecimal() else row + column)


def find_wells(path: str) -> list[tuple[str, Well]]:
    """Find whatever looks like a well in a path, each with all that stands before it."""
    candidates = ((match, _well(match)) for match in _WELL.finditer(path))
    return [(path[: match.start()], well) for match, well in candidates if well]


def well_of_group(group: str) -> tuple[str, Well] | None:
    """Find the folders and the well of a group whose name ends in one."""
    wells = find_wells(group)
    if not (wells and re.search(f"{wells[-1][1].column}$", group)):
        return None
    before, well = wells[-1]
    return before.rstrip("/_- "), well


def are_wells(groups: Iterable[str]) -> bool:
    """Say whether there are several groups, and each is another well."""
    places = list(map(well_of_group, set(groups)))
    return len(set(places)) == len(places) > 1 and all(places)


def _well(match: re.Match[str]) -> Well | None:
    letters = (match["letters"] or "").upper()
    row = 26 * (len(letters) - 1) + ord(letters[-1]) - 64 if letters else int(match["number"])
    column = int(match["column"])
    return Well(row, column) if 1 <= row <= MOST_ROWS and 1 <= column <= MOST_COLUMNS else None
