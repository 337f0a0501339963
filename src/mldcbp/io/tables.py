"""Tables as files: CSV whose text stays text in a spreadsheet, and AnnData for scanpy."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.core.atomic import PathLike, replacing
from mldcbp.core.columns import KEY, text_column
from mldcbp.core.messages import Refusal, numbered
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


def write_table(frame: pd.DataFrame, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a table as CSV, in which text stays text when a spreadsheet opens it.

    Parameters
    ----------
    frame : DataFrame
        Its columns are written, and its index is not.
    path : path
    overwrite : bool
        Whether to replace a file that exists.

    Examples
    --------
    >>> write_table(pd.DataFrame({"gene": ["SEPT2", "actin"], "cells": [4, 7]}), "genes.csv")
    >>> print(Path("genes.csv").read_text("utf-8-sig"), end="")
    gene,cells
    'SEPT2,4
    actin,7
    """
    with replacing(path, overwrite=overwrite) as draft:
        draft.write_text(format_rows(frame, header=True), encoding="utf-8", newline="")


def format_rows(frame: pd.DataFrame, *, header: bool) -> str:
    """Make CSV lines for a file opened as plain "utf-8": the header brings the byte-order mark.

    Text that a spreadsheet would take for a formula, a number or a date gets a leading
    apostrophe, which `read_table` and `read_class_table` remove.
    """
    lines = "".join(format_lines(frame))
    if not header:
        return lines
    return _BYTE_ORDER_MARK + ",".join(map(_format_cell, frame.columns)) + "\n" + lines


def format_lines(frame: pd.DataFrame) -> list[str]:
    """Make the text of each row, as `format_rows` writes it."""
    columns: list[list[str]] = []
    is_whole = [dtype == np.int64 for dtype in frame.dtypes]
    for are_whole, run in groupby(range(frame.shape[1]), is_whole.__getitem__):
        part = frame.iloc[:, list(run)]
        if are_whole:  # row by row, because a histogram has a thousand such columns
            columns.append([",".join(map(str, row)) for row in part.to_numpy().tolist()])
        else:
            columns += [_format_column(column) for _, column in part.items()]
    return [(",".join(row) or '""') + "\n" for row in zip(*columns, strict=True)]


def read_table(path: PathLike) -> pd.DataFrame:
    """Read what `write_table` wrote. Only an empty cell among numbers is a missing value."""
    path = existing(path)
    rows = [row for row in split_rows(path, read_text(path), ",") if row[1]]
    if not rows:
        raise Refusal(f"{path} is empty. A table starts with a row of column names.")
    (_, header), *body = rows
    cells = [fit_row(path, row, len(header)) for row in body]
    columns = {n: _parse_column([row[n] for row in cells]) for n in range(len(header))}
    return pd.DataFrame(columns).set_axis([unmark(name) for name in header], axis="columns")


def read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Refusal(
            f'{path} is not UTF-8 text. In the spreadsheet, save it as "CSV UTF-8".'
        ) from error


def split_rows(path: Path, text: str, separator: str, *, strict: bool = True) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise Refusal(
            f"{path} has a stray quotation mark at or before line {reader.line_num} ({error}). "
            "Remove it, or save the table again as CSV."
        ) from error


def fit_row(path: Path, row: Row, width: int) -> list[str]:
    """Cut or pad a row to as many cells as there are column names."""
    line, cells = row
    if any(cell.strip() for cell in cells[width:]):
        raise Refusal(
            f"{path}, line {line}, has more cells than there are column names. Put quotation "
            "marks around text that holds the separator."
        )
    return (cells + [""] * width)[:width]


def unmark(cell: str) -> str:
    """Drop the apostrophe that `format_rows` may have put before a text."""
    marked = cell.startswith(_TEXT_MARK) and _LOOKS_LIKE_NO_TEXT.fullmatch(cell[1:])
    return cell[1:] if marked else cell


def _format_column(column: pd.Series) -> list[str]:
    missing = column.isna().to_numpy()
    texts = np.full(len(column), "", object)
    values = column[~missing]
    if column.dtype.kind in "biuf":
        texts[~missing] = values.to_numpy().astype(str)
    else:
        texts[~missing] = [_format_cell(value) for value in values.tolist()]
    return list(texts.tolist())


def _format_cell(value: Any) -> str:
    is_number = pd.api.types.is_number(value) or pd.api.types.is_bool(value)
    return str(value) if is_number else _format_text(str(value))


@lru_cache(1024)  # most cells repeat, as the name of their file does
def _format_text(text: str) -> str:
    if _LOOKS_LIKE_NO_TEXT.fullmatch(text):
        text = _TEXT_MARK + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _parse_column(cells: list[str]) -> Any:
    if all(map(_INTEGER.fullmatch, cells)):
        return [int(cell) for cell in cells]
    if any(cells) and all(map(_INTEGER.fullmatch, filter(None, cells))):
        numbers = [int(cell) if cell else None for cell in cells]
        return pd.array(numbers, "UInt64" if max(filter(None, [1, *numbers])) >= 2**63 else "Int64")
    if any(cells) and all(map(_NUMBER.fullmatch, cells)):
        return [float(cell or "nan") for cell in cells]
    if set(cells) <= {"True", "False"}:
        return [cell == "True" for cell in cells]
    return [unmark(cell) for cell in cells]


def is_h5ad(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".h5ad"


def require_anndata() -> Any:
    try:
        import anndata
    except ImportError as error:
        raise ImportError(
            'Writing .h5ad files needs anndata. Run: pip install "napari-mldcbp[anndata]"'
        ) from error
    return anndata


def write_h5ad(
    table: pd.DataFrame,
    path: PathLike,
    *,
    channels: Sequence[str],
    features: np.ndarray | None = None,
    overwrite: bool = False,
) -> None:
    """Write as AnnData a table with measures, whose means are those of `channels`."""
    anndata = require_anndata()
    table = table.dropna(subset="label")
    means = [name for name in table if name.startswith("intensity_mean")]
    names = [":".join(key) for key in zip(*(text_column(table, n) for n in KEY), strict=True)]
    around = [name for name in table if name.startswith("cytoplasm_mean")]
    others = [name for name in table if name not in {*means, *around}]
    # HDF5 takes a slash in a name for a folder.
    headings = numbered(name.replace("/", "_") for name in others)
    columns = {heading: _plain(table, name) for heading, name in zip(headings, others, strict=True)}
    places = table[["centroid_column", "centroid_row"]]
    if table["volume"].notna().any():
        places = places.assign(z=[np.ravel(plane)[-1] for plane in table["plane"]])
    cells = anndata.AnnData(
        table[means].to_numpy(np.float32),
        obs=pd.DataFrame(columns, _plain_index(names)),
        var=pd.DataFrame(index=_plain_index(channels)),
        obsm={"spatial": places.to_numpy(float)}
        | ({} if features is None else {"X_mldcbp": features}),
        layers={"cytoplasm": table[around].to_numpy(np.float32)} if around else None,
    )
    with replacing(path, overwrite=overwrite) as draft:
        cells.write_h5ad(draft)


def _plain_index(texts: Sequence[str]) -> pd.Index:
    """Make an index of objects, since most releases of anndata refuse the strings of pandas 3."""
    return pd.Index(texts, dtype=object)


def _plain(table: pd.DataFrame, name: str) -> Any:
    """Convert a column to numbers or flags, or else to categories of text."""
    column = table[name]
    if column.dtype.kind not in "biuf":
        text = text_column(table, name)
        return pd.Categorical(
            np.where(text == "", np.array(None), text),
            _plain_index(sorted(set(text) - {""})),
        )
    return column.to_numpy(
        float if column.isna().any() else getattr(column.dtype, "numpy_dtype", None)
    )
