"""A table that grows file by file, and can be continued however its writer was stopped."""

import json
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from mldcbp.core.atomic import PathLike, check_target
from mldcbp.io.tables import format_rows

_ROWS_AT_ONCE = 1000
_START_AFRESH = "Choose another name, or overwrite it to start afresh."


class GrowingTable:
    """A CSV file, and a hidden journal beside it that vouches for each finished file's rows.

    The journal's first line holds the settings. Each further line holds a file's name, and the
    length and checksum of its rows. Whatever the table has beyond those is unfinished.
    """

    def __init__(
        self,
        path: PathLike,
        columns: Sequence[str],
        settings: Mapping[str, Any],
        *,
        resume: bool,
        overwrite: bool,
    ) -> None:
        """Check that the table may be written, and find what it holds. Nothing changes yet."""
        if resume and overwrite:
            raise ValueError("A table is either resumed or overwritten. Ask for one of the two.")
        self.path = check_target(path, overwrite=overwrite or resume)
        if self.path.is_dir():
            raise IsADirectoryError(f"{self.path} is a folder. Name a file, such as results.csv.")
        self._journal = self.path.with_name(f".{self.path.name}.journal")
        self._header = format_rows(pd.DataFrame(columns=columns), header=True).encode()
        self._settings = dict(settings)
        self.resumed = resume and self.path.exists()
        self.finished: set[str] = set()
        self._sound_lengths = self._recover() if self.resumed else None

    def start(self) -> None:
        """Begin the table, or cut it back to its finished files."""
        if self._sound_lengths:
            for path, length in zip((self._journal, self.path), self._sound_lengths, strict=True):
                with path.open("rb+") as file:
                    file.truncate(length)
        else:
            self.path.unlink(missing_ok=True)  # or the new journal might vouch for old rows
            self._journal.write_bytes(_line(self._settings))
            self.path.write_bytes(self._header)

    def append(self, rows: pd.DataFrame, finishes: str | None = None) -> None:
        """Add rows. Unless they finish a file they must come last, and resuming drops them."""
        length = checksum = 0
        with self.path.open("ab") as table:
            for at in range(0, len(rows), _ROWS_AT_ONCE):
                text = format_rows(rows.iloc[at : at + _ROWS_AT_ONCE], header=False)
                lines = text.encode(errors="replace")
                length, checksum = length + table.write(lines), zlib.crc32(lines, checksum)
        if finishes is not None:
            with self._journal.open("ab") as journal:
                journal.write(_line([finishes, length, checksum]))

    def _recover(self) -> tuple[int, int] | None:
        """How many bytes of the journal and of the table are sound, if any."""
        try:
            first, *entries, _torn = self._journal.read_bytes().split(b"\n")
            settings, records = dict(json.loads(first)), [json.loads(entry) for entry in entries]
        except (FileNotFoundError, ValueError, TypeError):
            raise ValueError(
                f"{self.path} cannot be resumed, because {self._journal.name} beside it is "
                f"missing or damaged. {_START_AFRESH}"
            ) from None
        if changed := [
            name for name in self._settings if settings.get(name) != self._settings[name]
        ]:
            raise ValueError(
                f"{self.path} was begun with another {' and '.join(changed)}, so it cannot be "
                f"resumed with this one. {_START_AFRESH}"
            )
        edited = ValueError(
            f"{self.path} has been edited, so it cannot be resumed. {_START_AFRESH}"
        )
        with self.path.open("rb") as table:
            if (header := table.read(len(self._header))) != self._header:
                if self._header.startswith(header):
                    return None
                raise edited
            in_journal, in_table = len(first) + 1, len(header)
            for entry, (name, length, checksum) in zip(entries, records, strict=True):
                if len(lines := table.read(length)) < length:
                    break
                if zlib.crc32(lines) != checksum:
                    raise edited
                self.finished.add(name)
                in_journal, in_table = in_journal + len(entry) + 1, in_table + length
        return in_journal, in_table


def _line(value: Any) -> bytes:
    return json.dumps(value).encode() + b"\n"
