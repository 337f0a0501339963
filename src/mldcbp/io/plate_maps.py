"""Plate maps: which condition each well, file or group had, as a table or as a grid."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from mldcbp.core.atomic import PathLike
from mldcbp.core.wells import parse_well
from mldcbp.io.refusals import existing
from mldcbp.io.tables import Row, fit_row
from mldcbp.io.typed_tables import FILE_HEADINGS, check_spellings, find_header, spelling, trim

_HEADINGS = {
    **dict.fromkeys(FILE_HEADINGS, "file"),
    **dict.fromkeys(
        ("well", "wells", "wellid", "wellname", "wellposition", "metadatawell"), "well"
    ),
    **dict.fromkeys(("group", "sample", "animal", "mouse", "patient", "slide"), "group"),
    **dict.fromkeys(("plate", "plateid", "platename", "barcode"), "plate"),
    **dict.fromkeys(("column", "col"), "column"),
    "row": "row",
}
_CONDITION_HEADINGS = "condition", "treatment"
_DOSE_HEADINGS = "dose", "conc"

Record = tuple[int, dict[str, str]]


def read_plate_map(path: PathLike) -> pd.DataFrame:
    """A row for each well, file or group that has a condition.

    The columns are condition, and whichever of plate, well, file and group the map gives.
    """
    path = existing(path)
    if found := find_header(path, _is_table_header):
        records = list(_table_records(path, *found))
    elif found := find_header(path, _is_grid_header):
        records = list(_grid_records(path, *found))
    else:
        raise ValueError(
            f"{path} is no plate map. Give a table with the columns well and condition, or file "
            "and condition, or a grid with the columns' numbers above and the rows' letters left."
        )
    if not (records := [(line, record) for line, record in records if record["condition"]]):
        raise ValueError(f"{path} names no condition. Fill in some.")
    table = pd.DataFrame([record for _, record in records], [line for line, _ in records])
    check_spellings(path, table["condition"])
    key = key_column(table)
    if len(blank := table.index[table[key] == ""]):
        raise ValueError(f"{path}, line {blank[0]}, has a condition but no {key}. Fill that in.")
    table = table.drop_duplicates()
    if len(repeats := table[key][table.filter(["plate", key]).duplicated().to_numpy()]):
        line, name = next(repeats.items())
        raise ValueError(
            f"{path}, line {line}, lists {name} again with another condition. Keep one of them. "
            'For several plates, give a table with a column "plate".'
        )
    return table.reset_index(drop=True)


def key_column(table: pd.DataFrame) -> str:
    """The column by which a plate map names the images."""
    return next(name for name in ("file", "well", "group") if name in table)


def _is_table_header(cells: list[str]) -> bool:
    names = {_HEADINGS.get(spelling(cell)) for cell in cells if cell.strip()}
    has_key = bool(names & {"file", "well", "group"}) or names >= {"row", "column"}
    return has_key and None in names and not _is_grid_header(cells)


def _is_grid_header(cells: list[str]) -> bool:
    numbers = [cell.strip() for cell in cells[1:] if cell.strip()]
    numbers = numbers[1:] if numbers and not numbers[0].isdecimal() else numbers  # the corner
    if len(numbers) < 2 or not all(map(str.isdecimal, numbers)):
        return False
    return list(map(int, numbers)) == sorted(set(map(int, numbers)))


def _table_records(path: Path, header: list[str], body: list[Row]) -> Iterator[Record]:
    spellings = list(map(spelling, header))
    positions = {_HEADINGS[name]: spellings.index(name) for name in spellings if name in _HEADINGS}
    positions["condition"] = _condition_position(path, header)
    for row in body:
        cells = fit_row(path, row, len(header))
        record = {name: trim(cells[position]) for name, position in positions.items()}
        letter = record.pop("row", "")
        number = record.pop("column", "")
        if cells == header or not record["condition"]:  # joined tables repeat their header
            continue
        if "well" not in positions and {"row", "column"} <= set(positions):
            record["well"] = f"r{letter:0>2}c{number}" if letter.isdecimal() else letter + number
        if record.get("well"):
            record["well"] = _well_name(path, row[0], record["well"])
        if "file" in record:
            record["file"] = record["file"].replace("\\", "/")
        yield row[0], record


def _condition_position(path: Path, header: list[str]) -> int:
    names = {n: spelling(name) for n, name in enumerate(header) if spelling(name)}
    others = {n: name for n, name in names.items() if name not in _HEADINGS}
    # Doses of one treatment must not be pooled unasked.
    has_doses = any(name.startswith(_DOSE_HEADINGS) for name in others.values())
    for heading in ["condition"] if has_doses else _CONDITION_HEADINGS:
        if len(named := [n for n, name in others.items() if name == heading]) == 1:
            return named[0]
    if len(others) == 1:
        return next(iter(others))
    raise ValueError(
        f"{path} has several columns that may hold the condition: "
        f"{', '.join(header[n].strip() for n in others)}. Name exactly one of them condition."
    )


def _grid_records(path: Path, header: list[str], body: list[Row]) -> Iterator[Record]:
    numbers = {n: name.strip() for n, name in enumerate(header) if n and name.strip().isdecimal()}
    first = min(numbers)
    for row in body:
        cells = list(map(trim, fit_row(path, row, len(header))))
        if _is_grid_header(cells) and not cells[first - 1].isalpha():
            raise ValueError(f"{path}, line {row[0]}, begins a second grid. Keep only one.")
        for position, number in numbers.items():
            if cells[position]:
                well = _well_name(path, row[0], cells[first - 1] + number)
                yield row[0], {"well": well, "condition": cells[position]}


def _well_name(path: Path, line: int, text: str) -> str:
    if (well := parse_well(text)) is None:
        raise ValueError(
            f"{path}, line {line}, has the well {text!r}. Give a row's letter and a column's "
            "number, as in B03."
        )
    return str(well)
