"""A batch's record of finished images, from which its table is written, whole or not at all."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from mldcbp.batch.identity import change_stamp, digest, files_in
from mldcbp.batch.listing import Listing
from mldcbp.batch.source import ImageSource
from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.core.atomic import Lock, explaining_write_errors, replacing
from mldcbp.core.messages import Option, Refusal

_START_AFRESH = " Choose another name, or start afresh with ", Option("overwrite", True), "."


class Finished(NamedTuple):
    #: Of the image's inputs, when it was read.
    stamp: str
    #: The stamp of each file that was written for it.
    results: dict[str, str]
    #: Where its line starts in the journal.
    offset: int


class Journal:
    """A hidden file of JSON lines beside a table, which is only ever added to.

    Every version of the table and of each result is entered before it is put in place. So
    whenever a run is killed, a file that the journal does not know is the user's.
    """

    def __init__(self, table: Path) -> None:
        self.table = table
        self.path = table.with_name(f".{table.name}.journal")
        self.settings: dict[str, Any] = {}
        self.finished: dict[str, Finished] = {}
        #: The path and stamp of every result that may be replaced.
        self.replaceable: set[tuple[str, str]] = set()
        #: The stamp of each version of the table, and whether that one is complete.
        self._tables: dict[str, bool] = {}
        self._length = 0

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = Lock(self.path)
        with explaining_write_errors(self.table):
            is_free = lock.acquire()
        if not is_free:
            raise BlockingIOError(
                f"Another run is writing {self.table}. Wait for it, or choose another name."
            )
        try:
            yield
        finally:
            lock.release()

    def _read(self) -> None:
        """Read the records, up to the first line that a stopped writer has left torn."""
        damage = FileNotFoundError, ValueError, TypeError, KeyError, AttributeError
        with suppress(*damage), self.path.open("rb") as file:
            for line in file:
                if line.endswith(b"\n"):
                    self._note(json.loads(line), len(line))
        if not self.settings:
            cause = f"{self.path.name} beside {self.table} is missing, damaged or too old."
            raise Refusal(cause, *_START_AFRESH)

    def start(self, settings: Mapping[str, Any], results: Iterable[Path]) -> None:
        """Begin afresh. The table and `results` that are there now may be replaced."""
        old = {str(path): result_stamp(path) for path in results if path.exists()}
        tables = {result_stamp(self.table): True} if self.table.exists() else {}
        self.add([{"settings": settings, "results": old, "tables": tables}])

    def resume(self, settings: Mapping[str, Any]) -> None:
        self._read()
        if changed := [name for name in settings if self.settings.get(name) != settings[name]]:
            cause = f"{self.table} was begun with another {' and '.join(changed)}, so it cannot "
            raise Refusal(cause, "be resumed with this one.", *_START_AFRESH)
        self.table_is_complete()  # which refuses an edited table

    def add(self, records: Iterable[dict[str, Any]]) -> None:
        """Append a record. That of a finished image has `image`, `stamp`, `rows` and `results`."""
        with explaining_write_errors(self.table), self.path.open("ab") as file:
            file.truncate(self._length)
            for record in records:
                self._note(record, file.write(json.dumps(record).encode() + b"\n"))

    def table_is_complete(self) -> bool:
        """Say whether the table is that of a finished run. One that was edited is refused."""
        if not self.table.exists():
            return False
        if (stamp := result_stamp(self.table)) not in self._tables:
            cause = f"{self.table} has been edited. To keep your changes, save it under another "
            raise Refusal(cause, "name. Replace it with ", Option("overwrite", True), ".")
        return self._tables[stamp]

    def write_table(self, header: str, names: Iterable[str], end: str, *, complete: bool) -> None:
        """Write the rows of these images. Only a complete table replaces a complete one."""
        if self.table_is_complete() and not complete:
            return
        with replacing(self.table, overwrite=True) as draft, self.path.open("rb") as journal:
            with draft.open("w", encoding="utf-8", errors="replace", newline="") as table:
                table.write(header)
                for name in names:
                    journal.seek(self.finished[name].offset)
                    table.write(json.loads(journal.readline())["rows"])
                table.write(end)
            self.add([{"tables": {result_stamp(draft): complete}}])

    def _note(self, record: dict[str, Any], length: int) -> None:
        if "image" in record:
            done = Finished(record["stamp"], record["results"], self._length)
            self.finished[record["image"]] = done
        self.settings = record.get("settings", self.settings)
        self.replaceable.update(record.get("results", {}).items())
        self._tables.update(record.get("tables", {}))
        self._length += length


#: Up to this size a result is known by its bytes, and so also as a copy or on a coarse clock.
_MOST_BYTES_READ = 2**26


def model_stamp(model: TextureClassifier) -> str:
    """Digest a model, so that it equals its reloaded file and differs from any other model."""
    header, arrays = model.contents()
    checksum = hashlib.sha256(json.dumps(header | {"provenance": None}, sort_keys=True).encode())
    for name in sorted(arrays):
        checksum.update(arrays[name].astype(float).tobytes())
    return checksum.hexdigest()


def image_stamps(listing: Listing) -> dict[str, str]:
    """Stamp all that each image's rows depend on, by the image's name."""
    stamp = cache(change_stamp)
    source = listing.source

    def of(path: Path, series: str) -> object:
        if listing.archive and path.is_relative_to(listing.root):  # unpacked just now
            return str(path.relative_to(listing.root)), stamp(source)
        return path.parts[-2:], stamp(path, series)

    def stamp_of(image: ImageSource) -> str:
        files = [of(path, image.series) for path in (*image.files, *image.companions)]
        return digest(
            [
                *files,
                image.reading,
                image.classes,
                image.group,
                image.condition,
                image.finder,
                *filter(None, [image.layout]),
            ]
        )

    return {image.name: stamp_of(image) for image in listing.images}


def result_stamp(path: Path) -> str:
    """Stamp a result's file in a way that holds after it is moved into place."""
    if path.is_file() and path.stat().st_size <= _MOST_BYTES_READ:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return digest([(s.st_size, s.st_mtime_ns) for s in map(Path.stat, files_in(path))])
