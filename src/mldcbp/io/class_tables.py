"""Tables that give images or regions their classes, as people and spreadsheets save them."""

import re
from pathlib import Path

import pandas as pd

from mldcbp.core.atomic import PathLike
from mldcbp.io.refusals import existing
from mldcbp.io.tables import fit_row
from mldcbp.io.typed_tables import FILE_HEADINGS, check_spellings, find_header, spelling, trim

_REQUIRED = ("file", "class")
_COLUMNS = {
    **dict.fromkeys(FILE_HEADINGS, "file"),
    **dict.fromkeys(("class", "classname"), "class"),
    **{name: name for name in ("group", "label", "plane")},
}


def read_class_table(path: PathLike) -> pd.DataFrame:
    """Read the columns file and class, and group, label and plane where they are filled in.

    Rows without a class are left out, unless the table is one of files and groups alone. Labels
    are integers, and the rest is text.
    """
    path = existing(path)
    if (found := find_header(path, _is_header)) is None:
        raise ValueError(
            f"{path} has no header row with the columns file and class. Add one, and save the "
            'table as "CSV UTF-8".'
        )
    header, body = found
    positions = _column_positions(path, header)
    records = {}
    for row in body:
        cells = fit_row(path, row, len(header))
        record = {name: trim(cells[position]) for name, position in positions.items()}
        is_filled = record.get("class", record.get("group") or record["file"])
        if is_filled and cells != header:  # joined tables repeat their header
            records[row[0]] = record | {"class": record.get("class", "")}
    if not records:
        raise ValueError(f"{path} has no row with a class. Fill in the class column.")

    table = pd.DataFrame.from_dict(records, orient="index")
    table = table[[name for name in table if name in _REQUIRED or (table[name] != "").any()]]
    if len(blank := table.index[table["file"] == ""]):
        raise ValueError(f"{path}, line {blank[0]}, has a class but no file. Name the image.")
    table["file"] = table["file"].str.replace("\\", "/")
    if "label" in table:
        table["label"] = [_parse_label(path, line, text) for line, text in table["label"].items()]
    for column in table.filter(["class", "group"]):
        check_spellings(path, table[column])
    table = table.drop_duplicates()
    item = [name for name in ("file", "plane", "label") if name in table]
    if len(repeats := table.index[table.duplicated(item)]):
        line = repeats[0]
        raise ValueError(
            f"{path}, line {line}, lists {table.at[line, 'file']} again with another class or "
            "group. Keep one of the rows."
        )
    return table.reset_index(drop=True)


def _is_header(cells: list[str]) -> bool:
    names = {_COLUMNS.get(spelling(cell)) for cell in cells if cell.strip()}
    # With any further column, the classes may be there under a name that we do not know.
    return names >= set(_REQUIRED) or names == {"file", "group"}


def _column_positions(path: Path, header: list[str]) -> dict[str, int]:
    spellings = [spelling(name) for name in header]
    positions = {}
    for column in dict.fromkeys(_COLUMNS.values()):
        exact = [n for n, name in enumerate(spellings) if name == column]
        found = exact or [n for n, name in enumerate(spellings) if _COLUMNS.get(name) == column]
        if len(found) > 1:
            raise ValueError(
                f"{path} has several columns that may hold the {column}: "
                f"{', '.join(header[n] for n in found)}. Name exactly one of them {column}."
            )
        if found:
            positions[column] = found[0]
    return positions


def _parse_label(path: Path, line: int, text: str) -> int:
    # 1.000 is left out, because it is a thousand in many countries.
    if not (match := re.fullmatch(r"\+?(\d+)([.,]00?)?", text)):
        raise ValueError(
            f"{path}, line {line}, has the label {text!r}. Give the region's id as a plain whole "
            "number, such as 1234."
        )
    return int(match[1])
