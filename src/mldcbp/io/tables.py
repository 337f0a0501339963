"""CSV tables whose text stays text, in a spreadsheet and when read back."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.core.atomic import PathLike, replacing
from mldcbp.core.image import PlaneIndex
from mldcbp.io.refusals import existing

#: Where a row ends in the file, and its cells.
Row = tuple[int, list[str]]

# Without it, Excel takes UTF-8 for the local code page.
_BYTE_ORDER_MARK = "\ufeff"
_TEXT_MARK = "'"
_MONTHS = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_LOOKS_LIKE_NO_TEXT = re.compile(
    rf"""[=+\-@#'\s].* | .*\s | true | false | inf
    | (?=.*\d) (?>(?:  # digits, with nothing but what numbers, dates and times are spelled with
        [\d\s.,:/()%$€£¥+\-]
        | (?<![a-z]) (?:{_MONTHS}) (?![a-z])
        | (?<=[\d\s]) (?:[ap]m?(?![a-z]) | [et](?=[\d+-]))
    )+)""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
# Spreadsheets may split at any of these, whichever the file uses.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
_INTEGER = re.compile(r"-?(0|[1-9]\d*)")
_NUMBER = re.compile(r"-?(inf|(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?)|")
_SEPARATORS = ",;\t"
_REQUIRED = ("file", "class")
_COLUMNS = {
    **dict.fromkeys(("file", "filename", "filepath", "path", "image", "imagename"), "file"),
    **dict.fromkeys(("class", "classname"), "class"),
    **{name: name for name in ("group", "label", "plane")},
}


def write_table(frame: pd.DataFrame, path: PathLike, *, overwrite: bool = False) -> None:
    """Write the columns, without the index, as CSV."""
    with replacing(path, overwrite=overwrite) as draft:
        draft.write_text(format_rows(frame, header=True), encoding="utf-8", newline="")


def format_rows(frame: pd.DataFrame, *, header: bool) -> str:
    """CSV lines for a file opened as plain "utf-8": the header brings the byte-order mark.

    Text that a spreadsheet would take for a formula, a number or a date gets a leading
    apostrophe, which `read_table` and `read_class_table` remove.
    """
    lines = "".join(format_lines(frame))
    if not header:
        return lines
    return _BYTE_ORDER_MARK + ",".join(map(_format_cell, frame.columns)) + "\n" + lines


def format_lines(frame: pd.DataFrame) -> list[str]:
    """The text of each row, as `format_rows` writes it."""
    # All at once, because a histogram has a thousand such columns.
    whole = [n for n, dtype in enumerate(frame.dtypes) if dtype == np.int64]
    ready = dict(zip(whole, frame.iloc[:, whole].to_numpy().T.astype(str).tolist(), strict=True))
    columns = [ready.get(n) or _format_column(frame.iloc[:, n]) for n in range(frame.shape[1])]
    return [(",".join(row) or '""') + "\n" for row in zip(*columns, strict=True)]


def read_table(path: PathLike) -> pd.DataFrame:
    """Read what `write_table` wrote. Only an empty cell among numbers is a missing value."""
    path = existing(path)
    rows = [row for row in _rows(path, _read_text(path), ",") if row[1]]
    if not rows:
        raise ValueError(f"{path} is empty. A table starts with a row of column names.")
    (_, header), *body = rows
    cells = [_fit(path, row, len(header)) for row in body]
    columns = {n: _parse_column([row[n] for row in cells]) for n in range(len(header))}
    return pd.DataFrame(columns).set_axis([_unmark(name) for name in header], axis="columns")


def read_class_table(path: PathLike) -> pd.DataFrame:
    """Read the columns file and class, and group, label and plane where they are filled in.

    Rows without a class are left out, unless the table is one of files and groups alone. Labels
    are integers, and the rest is text.
    """
    path = existing(path)
    header, body = _find_header(path, _read_text(path))
    positions = _column_positions(path, header)
    records = {}
    for row in body:
        cells = _fit(path, row, len(header))
        record = {name: _trim(cells[position]) for name, position in positions.items()}
        if (
            record.get("class", record.get("group") or record["file"]) and cells != header
        ):  # joined tables repeat their header
            records[row[0]] = record | {"class": record.get("class", "")}
    if not records:
        raise ValueError(f"{path} has no row with a class. Fill in the class column.")

    table = pd.DataFrame.from_dict(records, orient="index")
    table = table[[name for name in table if name in _REQUIRED or (table[name] != "").any()]]
    for line in table.index[table["file"] == ""]:
        raise ValueError(f"{path}, line {line}, has a class but no file. Name the image.")
    table["file"] = table["file"].str.replace("\\", "/")
    if "label" in table:
        table["label"] = [_parse_label(path, line, text) for line, text in table["label"].items()]
    for column in table.filter(["class", "group"]):
        _check_spellings(path, table[column])
    table = table.drop_duplicates()
    item = [name for name in ("file", "plane", "label") if name in table]
    for line in table.index[table.duplicated(item)]:
        raise ValueError(
            f"{path}, line {line}, lists {table.at[line, 'file']} again with another class or "
            "group. Keep one of the rows."
        )
    return table.reset_index(drop=True)


def parse_plane(cell: Any) -> int | PlaneIndex | None:
    """A table's plane as `predict_regions` gives it: a number, or a tuple beyond 3D."""
    text = str(cell)
    if pd.isna(cell) or not text:
        return None
    if match := re.fullmatch(r"(\d+)([.,]00?)?", text):
        return int(match[1])
    if re.fullmatch(r"\(\d+(, ?\d+)+\)", text):
        return tuple(map(int, re.findall(r"\d+", text)))
    raise ValueError(
        f"The table has the plane {text!r}. Give a number from 0, or several as in (0, 2)."
    )


def _check_spellings(path: Path, column: pd.Series) -> None:
    first: dict[str, str] = {}
    for line, text in column.drop_duplicates().items():
        if (other := first.setdefault(" ".join(text.casefold().split()), text)) != text:
            raise ValueError(
                f"{path}, line {line}, has the {column.name} {text!r}, and an earlier line "
                f"{other!r}. Spell them alike, or let them differ in more than case and spaces."
            )


def _format_column(column: pd.Series) -> list[str]:
    values, missing = column.array, column.isna().to_numpy()
    if column.dtype.kind in "biuf" and not missing.any():
        return column.to_numpy().astype(str).tolist()
    return ["" if gap else _format_cell(value) for value, gap in zip(values, missing, strict=True)]


def _format_cell(value: Any) -> str:
    text = str(value)
    if pd.api.types.is_number(value) or pd.api.types.is_bool(value):
        return text
    if _LOOKS_LIKE_NO_TEXT.fullmatch(text):
        text = _TEXT_MARK + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _unmark(cell: str) -> str:
    marked = cell.startswith(_TEXT_MARK) and _LOOKS_LIKE_NO_TEXT.fullmatch(cell[1:])
    return cell[1:] if marked else cell


def _trim(cell: str) -> str:
    """Stray and no-break spaces in typed text are slips; text that we marked is exact."""
    return cell.strip().replace("\xa0", " ") if (text := _unmark(cell)) == cell else text


def _parse_column(cells: list[str]) -> list[Any]:
    if all(map(_INTEGER.fullmatch, cells)):
        return [int(cell) for cell in cells]
    if any(cells) and all(map(_NUMBER.fullmatch, cells)):
        return [float(cell or "nan") for cell in cells]
    if set(cells) <= {"True", "False"}:
        return [cell == "True" for cell in cells]
    return [_unmark(cell) for cell in cells]


def _parse_label(path: Path, line: int, text: str) -> int:
    # 1.000 is left out, because it is a thousand in many countries.
    if not (match := re.fullmatch(r"\+?(\d+)([.,]00?)?", text)):
        raise ValueError(
            f"{path}, line {line}, has the label {text!r}. Give the region's id as a plain whole "
            "number, such as 1234."
        )
    return int(match[1])


def _read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f'{path} is not UTF-8 text. In the spreadsheet, save it as "CSV UTF-8".'
        ) from error


def _rows(path: Path, text: str, separator: str, *, strict: bool = True) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(
            f"{path} has a stray quotation mark at or before line {reader.line_num} ({error}). "
            "Remove it, or save the table again as CSV."
        ) from error


def _fit(path: Path, row: Row, width: int) -> list[str]:
    line, cells = row
    if any(cell.strip() for cell in cells[width:]):
        raise ValueError(
            f"{path}, line {line}, has more cells than there are column names. Put quotation "
            "marks around text that holds the separator."
        )
    return (cells + [""] * width)[:width]


def _spelling(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _find_header(path: Path, text: str) -> tuple[list[str], list[Row]]:
    """The separator is the one that makes a row with the required names."""
    for separator in _SEPARATORS:
        for line, cells in _rows(path, text, separator, strict=False):
            names = {_COLUMNS.get(_spelling(cell)) for cell in cells if cell.strip()}
            # With any further column, the classes may be there under a name that we do not know.
            if names >= set(_REQUIRED) or names == {"file", "group"}:
                return cells, [row for row in _rows(path, text, separator) if row[0] > line]
    raise ValueError(
        f"{path} has no header row with the columns file and class. Add one, and save the table "
        'as "CSV UTF-8".'
    )


def _column_positions(path: Path, header: list[str]) -> dict[str, int]:
    spellings = [_spelling(name) for name in header]
    positions = {}
    for column in dict.fromkeys(_COLUMNS.values()):
        exact = [n for n, spelling in enumerate(spellings) if spelling == column]
        found = exact or [n for n, name in enumerate(spellings) if _COLUMNS.get(name) == column]
        if len(found) > 1:
            raise ValueError(
                f"{path} has several columns that may hold the {column}: "
                f"{', '.join(header[n] for n in found)}. Name exactly one of them {column}."
            )
        if found:
            positions[column] = found[0]
    return positions
