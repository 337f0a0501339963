"""The files that a batch writes. Each is replaced only by a whole new one, and never unasked."""

import secrets
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from mldcbp.batch.journal import Journal, image_stamps, result_stamp
from mldcbp.batch.listing import Listing
from mldcbp.core.atomic import PathLike, check_target, replacing
from mldcbp.core.messages import Message, Option, Refusal


class Outputs:
    """A table, perhaps, and other results, which are written as drafts and then put in place.

    Their names are checked at once. `targets` has a path per image for each kind of file.
    """

    def __init__(
        self,
        listing: Listing,
        table: PathLike | None,
        targets: Sequence[Sequence[Path]] = (),
        *,
        resume: bool,
        overwrite: bool,
    ) -> None:
        if resume and table is None:
            cause = "Only a batch with a table can be resumed. Name it with "
            raise Refusal(cause, Option("output"), ", or for maps ", Option("areas"), ".")
        if resume and overwrite:
            raise Refusal("A table is either resumed or overwritten. Ask for one of the two.")
        self.table = None if table is None else Path(table).expanduser().resolve()
        if self.table and self.table.exists() and not self.table.is_file():
            raise Refusal(f"{table} is a folder or a device. Name a file, such as results.csv.")
        self.listing = listing
        self._resume = resume
        self._overwrite = overwrite
        #: The results of each image, by its name.
        self.targets = {
            image.name: list(map(_placed, image_targets))
            for image, *image_targets in zip(listing.images, *targets, strict=True)
        }
        #: The images whose rows and results are saved.
        self.done: set[str] = set()
        self.journal: Journal | None = None
        self._shared: list[Path] = []
        self._stamps: dict[str, str] = {}
        # The same for each run on one table, so that the next clears what a killed one left.
        token = zlib.crc32(bytes(self.table)) if self.table else secrets.randbits(32)
        self._drafts = f".mldcbp-{token:x}"
        self.add([])

    def add(self, paths: Sequence[Path]) -> list[Path]:
        """Check the names of further results, which belong to no single image."""
        added = list(map(_placed, paths))
        self._shared += added
        self.listing.check_results([*self._results(), *filter(None, [self.table])])
        for folder in {path.parent for path in self._results()}:
            nearest = next(filter(Path.exists, [folder, *folder.parents]))
            if not nearest.is_dir():
                raise NotADirectoryError(f"{nearest} is a file. Name a folder for the results.")
            check_target(nearest / self._drafts, overwrite=True)  # or every image would fail
        self._check_existing()
        return added

    @contextmanager
    def opened(self, settings: Mapping[str, Any]) -> Iterator[None]:
        """Hold the table's lock, and find the images that are `done`."""
        with ExitStack() as stack:
            self.done = set()
            if self.table:
                self.journal = Journal(self.table)
                stack.enter_context(self.journal.locked())
                self._stamps = image_stamps(self.listing)
                if self._check_existing():
                    self.journal.resume(settings)
                    self.done = {name for name in self.targets if self._is_done(name, self.journal)}
                else:
                    self.journal.start(settings, self._results())
            for path in self._results(self.done):
                self._check_replaceable(path)
            for folder in {path.parent for path in self._results()}:
                stack.callback(shutil.rmtree, folder / self._drafts, ignore_errors=True)
            yield

    def drafts(self, paths: Sequence[Path]) -> list[Path]:
        return [path.parent / self._drafts / path.name for path in paths]

    def save(self, rows: Mapping[str, str]) -> None:
        """Finish some images, given the text of their rows."""
        if self.journal:
            self.journal.add(
                {"image": name, "stamp": self._stamps[name], "rows": text}
                | self._record(self.targets[name])
                for name, text in rows.items()
            )
        for name in rows:
            self._put_in_place(self.targets[name])
            self.done.add(name)

    def save_shared(self, paths: Sequence[Path]) -> None:
        if self.journal:
            self.journal.add([self._record(paths)])
        self._put_in_place(paths)

    def _results(self, skipped: Any = ()) -> list[Path]:
        of_images = (
            path for name, paths in self.targets.items() if name not in skipped for path in paths
        )
        return [*of_images, *self._shared]

    def _record(self, paths: Sequence[Path]) -> dict[str, Any]:
        stamps = map(result_stamp, self.drafts(paths))
        return {"results": dict(zip(map(str, paths), stamps, strict=True))}

    def _put_in_place(self, paths: Sequence[Path]) -> None:
        for path, draft in zip(paths, self.drafts(paths), strict=True):
            self._check_replaceable(path)
            with replacing(path, overwrite=True) as place:
                draft.rename(place)

    def _is_done(self, name: str, journal: Journal) -> bool:
        done = journal.finished.get(name)
        if done is None or done.stamp != self._stamps[name]:
            return False

        def is_current(path: Path) -> bool:
            """A result that the user has edited since counts, and an older one of ours does not."""
            now = result_stamp(path)
            return now == done.results[str(path)] or (str(path), now) not in journal.replaceable

        return all(
            str(p) in done.results and p.exists() and is_current(p) for p in self.targets[name]
        )

    def _check_existing(self) -> bool:
        """Refuse to replace anything unasked, and say whether there is a table to resume."""
        if self.table:
            check_target(self.table, overwrite=self._overwrite or self._resume)
            if self._resume and self.table.exists():
                return True
        for path in filter(Path.exists, self._results()):
            check_target(path, overwrite=self._overwrite)
        return False

    def _check_replaceable(self, path: Path) -> None:
        known = self.journal.replaceable if self.journal else ()
        if path.exists() and not self._overwrite and (str(path), result_stamp(path)) not in known:
            cause = f"{path} was edited, or is not from this batch. Move it away, or start afresh "
            raise FileExistsError(Message(cause, "with ", Option("overwrite", True), "."))


def _placed(path: Path) -> Path:
    return path.expanduser().parent.resolve() / path.name
