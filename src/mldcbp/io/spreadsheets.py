"""Class tables and plate maps, as people type them: with any separator, a title, and slips."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from mldcbp.core.atomic import PathLike
from mldcbp.core.messages import Refusal
from mldcbp.core.wells import parse_well, well_at
from mldcbp.io.refusals import existing
from mldcbp.io.tables import Row, fit_row, read_text, split_rows, unmark

_SEPARATORS = ",;\t"
#: What people call a column of files, as `spelling` gives it.
FILE_HEADINGS = "file", "filename", "filepath", "path", "image", "imagename"


def spelling(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def find_header(
    path: Path, is_header: Callable[[list[str]], bool]
) -> tuple[list[str], list[Row]] | None:
    """Find the header and the rows below it. The separator is the one that makes such a header."""
    text = read_text(path)
    for separator in _SEPARATORS:
        for line, cells in split_rows(path, text, separator, strict=False):
            if is_header(cells):
                return cells, [row for row in split_rows(path, text, separator) if row[0] > line]
    return None


def trim(cell: str) -> str:
    """Strip stray and no-break spaces from typed text. Text that we marked is exact."""
    if (text := unmark(cell)) != cell:
        return text
    return unicodedata.normalize("NFC", cell.strip().replace("\xa0", " "))


def check_spellings(path: Path, column: pd.Series) -> None:
    """Refuse names that differ only in case or spaces. The column's index holds their lines."""
    first: dict[str, str] = {}
    for line, text in column.drop_duplicates().items():
        plain = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        if (other := first.setdefault(" ".join(plain.split()), text)) != text:
            raise Refusal(
                f"{path}, line {line}, has the {column.name} {text!r}, and an earlier line "
                f"{other!r}. Spell them alike, or let them differ in more than case and spaces."
            )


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
    if (sheet := find_header(path, _is_header)) is None:
        raise Refusal(
            f"{path} has no header row with the columns file and class. Add one, and save the "
            'table as "CSV UTF-8".'
        )
    header, body = sheet
    positions = _column_positions(path, header)
    records = {}
    for row in body:
        cells = fit_row(path, row, len(header))
        record = {name: trim(cells[position]) for name, position in positions.items()}
        is_filled = record.get("class", record.get("group") or record["file"])
        if is_filled and cells != header:  # joined tables repeat their header
            records[row[0]] = record | {"class": record.get("class", "")}
    if not records:
        raise Refusal(f"{path} has no row with a class. Fill in the class column.")

    table = pd.DataFrame.from_dict(records, orient="index")
    table = table[[name for name in table if name in _REQUIRED or (table[name] != "").any()]]
    if len(blank := table.index[table["file"] == ""]):
        raise Refusal(f"{path}, line {blank[0]}, has a class but no file. Name the image.")
    table["file"] = table["file"].str.replace("\\", "/")
    if "label" in table:
        table["label"] = [_parse_label(path, line, text) for line, text in table["label"].items()]
    for column in table.filter(["class", "group"]):
        check_spellings(path, table[column])
    table = table.drop_duplicates()
    item = [name for name in ("file", "plane", "label") if name in table]
    if len(repeats := table.index[table.duplicated(item)]):
        line = repeats[0]
        raise Refusal(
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
        matching = exact or [n for n, name in enumerate(spellings) if _COLUMNS.get(name) == column]
        if len(matching) > 1:
            raise Refusal(
                f"{path} has several columns that may hold the {column}: "
                f"{', '.join(header[n] for n in matching)}. Name exactly one of them {column}."
            )
        if matching:
            positions[column] = matching[0]
    return positions


def _parse_label(path: Path, line: int, text: str) -> int:
    # 1.000 is left out, because it is a thousand in many countries.
    if not (match := re.fullmatch(r"\+?(\d+)([.,]00?)?", text)):
        raise Refusal(
            f"{path}, line {line}, has the label {text!r}. Give the region's id as a plain whole "
            "number, such as 1234."
        )
    return int(match[1])


_HEADINGS = {
    **dict.fromkeys(FILE_HEADINGS, "file"),
    **dict.fromkeys(("well", "wells", "wellid", "wellname", "wellposition"), "well"),
    **dict.fromkeys(("group", "sample", "animal", "mouse", "patient", "slide"), "group"),
    **dict.fromkeys(("plate", "plateid", "platename", "platenumber", "plateno"), "plate"),
    **dict.fromkeys(("barcode", "platebarcode", "assayplatebarcode"), "plate"),
    **dict.fromkeys(("column", "col"), "column"),
    "row": "row",
}
_CONDITION_HEADINGS = "condition", "treatment", "compound", "drug"
#: These tell wells apart without making them another condition.
_REMARK_HEADINGS = {"replicate", "rep", "repeat", "note", "notes", "comment", "comments"}

Record = tuple[int, dict[str, str]]


def read_plate_map(path: PathLike) -> pd.DataFrame:
    """Read a row for each well, file or group that has a condition.

    The columns are condition, and whichever of plate, well, file and group the map gives. Any
    other column that tells the wells of a condition apart, such as a dose, joins its name.
    """
    path = existing(path)
    if sheet := find_header(path, _is_table_header):
        records = list(_table_records(path, *sheet))
    elif sheet := find_header(path, _is_grid_header):
        records = list(_grid_records(path, *sheet))
    else:
        raise Refusal(
            f"{path} is no plate map. Give a table with the columns well and condition, or file "
            "and condition, or a grid with the columns' numbers above and the rows' letters left."
        )
    if not records:
        raise Refusal(f"{path} names no condition. Fill in some.")
    table = pd.DataFrame([record for _, record in records], [line for line, _ in records])
    check_spellings(path, table["condition"])
    key = key_column(table)
    if len(blank := table.index[table[key] == ""]):
        raise Refusal(f"{path}, line {blank[0]}, has a condition but no {key}. Fill that in.")
    table = _with_details(path, table.drop_duplicates())
    if len(repeats := table[key][table.filter(["plate", key]).duplicated().to_numpy()]):
        line, name = next(repeats.items())
        raise Refusal(
            f"{path}, line {line}, lists {name} again with another condition. Keep one of them. "
            'For several plates, give a table with a column "plate".'
        )
    return table.reset_index(drop=True)


def _with_details(path: Path, table: pd.DataFrame) -> pd.DataFrame:
    """Split the conditions by the further columns, whose names begin with a space."""
    details = [name for name in table if name.startswith(" ")]
    numbers = [*details, *table.filter(["plate"])]
    table = table.assign(**{name: table[name].map(_plain_number) for name in numbers})
    conditions = table["condition"]
    for name in details:
        check_spellings(path, table[name].rename(name.strip()))
        varies = table[name].groupby(conditions).transform("nunique") > 1
        split = conditions.mask(
            varies & (table[name] != ""), conditions + "," + name + " " + table[name]
        )
        if varies.any() and split[varies].is_unique:
            raise Refusal(
                f"In {path}, the column {name.strip()} has another value in each well of "
                f"{conditions[varies].iloc[0]}. If those wells are replicates, delete it or call "
                "it note. If they are not, put its values into the names of the conditions."
            )
        conditions = split
    return table.drop(columns=details).assign(condition=conditions).drop_duplicates()


def _plain_number(text: str) -> str:
    """Drop the decimals that a spreadsheet adds to a whole number, as in 2.0."""
    return re.sub(r"^(\d+)[.,]00?$", r"\1", text)


def _heading(cell: str) -> str:
    """Spell a heading plainly, and without the prefix that CellProfiler gives it."""
    return spelling(cell).removeprefix("metadata")


def key_column(table: pd.DataFrame) -> str:
    """Find the column by which a plate map names the images."""
    return next(name for name in ("file", "well", "group") if name in table)


def _is_table_header(cells: list[str]) -> bool:
    names = {_HEADINGS.get(_heading(cell)) for cell in cells if cell.strip()}
    has_key = bool(names & {"file", "well", "group"}) or names >= {"row", "column"}
    return has_key and None in names and not _is_grid_header(cells)


def _is_grid_header(cells: list[str]) -> bool:
    numbers = [cell.strip() for cell in cells[1:] if cell.strip()]
    numbers = numbers[1:] if numbers and not numbers[0].isdecimal() else numbers  # the corner
    if len(numbers) < 2 or not all(map(str.isdecimal, numbers)):
        return False
    return list(map(int, numbers)) == sorted(set(map(int, numbers)))


def _table_records(path: Path, header: list[str], body: list[Row]) -> Iterator[Record]:
    spellings = list(map(_heading, header))
    positions = {
        _HEADINGS[name]: spellings.index(name) for name in spellings[::-1] if name in _HEADINGS
    }
    others = {
        n: name
        for n, name in enumerate(spellings)
        if name and name not in {*_HEADINGS, *_REMARK_HEADINGS}
    }
    named = (n for heading in _CONDITION_HEADINGS for n, name in others.items() if name == heading)
    if (position := next(named, next(iter(others)) if len(others) == 1 else None)) is None:
        raise Refusal(
            f"{path} does not say which column holds the condition: "
            f"{', '.join(header[n].strip() for n in others) or 'it has none'}. Rename that column "
            "to condition."
        )
    positions |= {" " + header[n].strip(): n for n in others if n != position}
    positions["condition"] = position
    for row in body:
        cells = fit_row(path, row, len(header))
        record = {name: trim(cells[position]) for name, position in positions.items()}
        letter = record.pop("row", "")
        number = record.pop("column", "")
        if cells == header or not record["condition"]:  # joined tables repeat their header
            continue
        if "well" not in positions and {"row", "column"} <= set(positions):
            record["well"] = str(well_at(letter, number) or letter + number)
        if record.get("well"):
            record["well"] = _well_name(path, row[0], record["well"])
        if "file" in record:
            record["file"] = record["file"].replace("\\", "/")
        yield row[0], record


def _grid_records(path: Path, header: list[str], body: list[Row]) -> Iterator[Record]:
    numbers = {n: name.strip() for n, name in enumerate(header) if n and name.strip().isdecimal()}
    first = min(numbers)
    for row in body:
        cells = list(map(trim, fit_row(path, row, len(header))))
        if _is_grid_header(cells) and not cells[first - 1].isalpha():
            raise Refusal(f"{path}, line {row[0]}, begins a second grid. Keep only one.")
        for position, number in numbers.items():
            if cells[position]:
                well = _well_name(path, row[0], cells[first - 1] + number)
                yield row[0], {"well": well, "condition": cells[position]}


def _well_name(path: Path, line: int, text: str) -> str:
    if (well := parse_well(text)) is None:
        raise Refusal(
            f"{path}, line {line}, has the well {text!r}. Give a row's letter and a column's "
            "number, as in B03."
        )
    return str(well)
