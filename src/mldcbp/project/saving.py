"""Saving a project, opening one wherever its files now are, and the copy of unsaved work."""

import os
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from glob import escape
from itertools import takewhile
from operator import eq
from pathlib import Path

import platformdirs

from mldcbp.batch.identity import change_stamp, content_stamp
from mldcbp.batch.names import walk
from mldcbp.batch.source import RegionSource
from mldcbp.core.atomic import Lock
from mldcbp.core.messages import Refusal
from mldcbp.core.parallel import Progress
from mldcbp.project.document import Document, ImageEntry, ImageId
from mldcbp.project.file import EXAMPLES_SUFFIX, StoredProject, read_project, write_project
from mldcbp.project.jobs import Steps, Work
from mldcbp.project.project import Project, pixels_when_closed
from mldcbp.project.task import Pixels


def writer(project: Project, path: Path, *, overwrite: bool) -> Callable[[Progress | None], None]:
    """Make a function that writes the project as it is now, however it changes meanwhile."""
    snapshot = project.snapshot
    document = snapshot.document.pruned
    shown = sorted(
        filter(snapshot.is_open, document.entries), key=lambda one: one == project.current
    )
    folder = path.expanduser().absolute().parent
    stored = StoredProject(document, {}, project.task_type, shown, folder)

    def stamp(image: ImageId, file: Path) -> str:
        key = "content", file, change_stamp(file)
        present = snapshot.memo.cached(key, lambda: content_stamp(file), len)
        return present or snapshot.pixels_of(image).content_stamps.get(file, "")

    def write(progress: Progress | None) -> None:
        pixels = {}
        for done, (image, entry) in enumerate(document.entries.items()):
            if progress:
                progress(done, len(document.entries))
            stamps = {file: known for file in entry.files if (known := stamp(image, file))}
            pixels[image] = replace(pixels_when_closed(snapshot, image), content_stamps=stamps)
        write_project(path, stored._replace(pixels=pixels), overwrite=overwrite)

    return write


def save(project: Project, path: Path, *, overwrite: bool) -> Steps[None]:
    """Save the project, but not over what another window has saved since this one read the file."""
    write = writer(project, path, overwrite=overwrite)
    document = project.document.pruned
    known = project.file_stamps.get(path.resolve())

    def work(progress: Progress | None) -> str:
        if known and path.exists() and content_stamp(path) != known:
            raise Refusal(
                f"Another window has saved {path.name} since you opened it. Take its work over "
                "with More > Examples > Add those of a saved project and save again, or choose "
                "another name."
            )
        write(progress)
        return content_stamp(path)

    project.file_stamps[path.resolve()] = yield Work("Saving", work)
    project.saved = document
    project.path = path.resolve()


def read(path: Path, folder: Path | None) -> Steps[tuple[StoredProject, str]]:
    """Read a saved project and find its files. Also gives the stamp of its own file."""

    def work(progress: Progress | None) -> tuple[StoredProject, str]:
        stamp = content_stamp(path)
        stored = relocate(read_project(path), path.absolute().parent, folder, progress)
        pixels = {
            image: _stamped(entry, stored.pixels[image])
            for image, entry in stored.document.entries.items()
        }
        return stored._replace(pixels=pixels), stamp

    return (yield Work("Opening", work))


def _stamped(entry: ImageEntry, pixels: Pixels) -> Pixels:
    """Stamp the files of an image, but leave one that is newer than its crops to be noticed."""
    stamps = entry.stamps()
    for path, saved in pixels.content_stamps.items() if pixels.crops else ():
        if path.exists() and content_stamp(path) != saved:
            stamps[path] = "as it was saved"
    return replace(pixels, stamps=stamps)


def missing_files(project: Project) -> list[Path]:
    """List the files of closed images that are not there."""
    entries = project.document.entries.values()
    closed = (entry for entry in entries if not project.snapshot.is_open(entry.id))
    return [path for entry in closed for path in entry.files if not path.exists()]


class Recovery:
    """The copy of one project's unsaved work. It is locked while that project may write it."""

    def __init__(self, project: Project) -> None:
        self.path = recovery_folder() / f"{uuid.uuid4().hex}{EXAMPLES_SUFFIX}"
        #: Why the last copy could not be written.
        self.error = ""
        #: An abandoned copy that this one takes the place of.
        self.replaces: Path | None = None
        self._project = project
        self._lock = Lock(self.path)
        self._thread = threading.Thread()
        self._written: Document | None = None

    @property
    def has_unsaved_work(self) -> bool:
        """Say whether there is anything to keep a copy of."""
        return self._project.has_unsaved_work

    def write(self, *, wait: bool = False) -> None:
        """Bring the copy up to date on a thread of its own, or delete it if all is saved."""
        if self._thread.is_alive() and wait:
            self._thread.join()
        project = self._project
        unsaved = project.document.pruned if self.has_unsaved_work else None
        if self._thread.is_alive() or (unsaved is not None and unsaved == self._written):
            return
        self._written = unsaved
        if unsaved is None:
            self.path.unlink(missing_ok=True)
            if self.replaces and project.path:
                discard(self.replaces)
            return
        write = writer(project, self.path, overwrite=True)
        self._thread = threading.Thread(target=self._save, args=[write])
        if wait:
            self._thread.run()
        else:
            self._thread.start()

    def close(self) -> None:
        """Write what is unsaved, and leave the copy for the next start."""
        self.write(wait=True)
        self._lock.release()

    def _save(self, write: Callable[[None], None]) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            write(None)
            self.error = ""
            if self.replaces is not None:
                discard(self.replaces)
        except (OSError, ValueError) as error:
            self._written = None
            self.error = f"No recovery copy could be kept: {error} Save the project yourself."


def recovery_folder() -> Path:
    """Say where recovery copies are kept."""
    if chosen := os.environ.get("MLDCBP_RECOVERY"):
        return Path(chosen)
    return platformdirs.user_data_path("napari-mldcbp", False) / "recovery"


def abandoned() -> list[Path]:
    """List the copies that no running viewer is keeping, the newest first."""
    copies = []
    for path in recovery_folder().glob(f"*{EXAMPLES_SUFFIX}"):
        with suppress(OSError):
            if (lock := Lock(path)).acquire():
                lock.release()
                copies.append((path.stat().st_mtime, path))
    return [path for _, path in sorted(copies, reverse=True)]


def discard(path: Path) -> None:
    """Delete a recovery copy."""
    path.unlink(missing_ok=True)
    path.with_suffix(".lock").unlink(missing_ok=True)


def relocate(
    stored: StoredProject, now_in: Path, folder: Path | None, progress: Progress | None
) -> StoredProject:
    """Point a project at its files: in `folder`, else beside its own file, else where they were."""
    entries = list(stored.document.entries.values())
    seen = stored.pixels.values()
    stamps = {path: stamp for pixels in seen for path, stamp in pixels.content_stamps.items()}
    search = _Search(entries, stored.folder or now_in, now_in, folder)
    places: dict[Path, Path] = {}
    for done, entry in enumerate(entries):
        if progress:
            progress(done, len(entries))
        image = next(iter(entry.source.paths), None)
        for path in entry.files:
            # A mask may have been made anew since, so it goes where its image has gone.
            is_mask = path not in entry.source.paths
            follows = is_mask and image and places[image] == search.beside_project(image) != image
            if follows and search.beside_project(path).exists():
                places[path] = search.beside_project(path)
            else:
                places[path] = search.find(path, stamps.get(path, ""))
    _settle_namesakes(places, places.keys() - stamps.keys())

    def moved(regions: RegionSource) -> RegionSource:
        return places[regions] if isinstance(regions, Path) else regions

    relocated = []
    pixels = {}
    for entry in entries:
        paths = tuple(places[path] for path in entry.source.paths)
        source = replace(entry.source, paths=paths, regions=moved(entry.source.regions))
        relocated.append(replace(entry, source=source, within=moved(entry.within)))
        known = {places[path]: stamps[path] for path in entry.files if path in stamps}
        pixels[entry.id] = replace(stored.pixels[entry.id], content_stamps=known)
    return stored._replace(document=stored.document.with_entries(*relocated), pixels=pixels)


class _Search:
    """Looks for the files of a project that was saved in one folder, and is now in another."""

    def __init__(
        self, entries: Sequence[ImageEntry], saved_in: Path, now_in: Path, folder: Path | None
    ) -> None:
        self._saved_in = saved_in
        self._now_in = now_in
        self._folder = folder
        self._stamp = cache(content_stamp)
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for path, reason in walk(folder) if folder else ():
            self._by_name[path.name] += [] if reason else [path]
        files = (path for entry in entries for path in entry.files)
        copies = ((path, self.beside_project(path)) for path in files)
        folders = {path.parent for path, copy in copies if copy != path and copy.exists()}
        is_spread = len({one.anchor for one in folders}) != 1
        #: What was copied along with the project, which then never reads the original.
        self._copied = set() if is_spread else {Path(os.path.commonpath(folders)), saved_in}

    def beside_project(self, path: Path) -> Path:
        """Say where a file is if it has moved together with the project's own."""
        try:
            return Path(os.path.normpath(self._now_in / os.path.relpath(path, self._saved_in)))
        except ValueError:  # on another drive
            return path

    def find(self, path: Path, wanted: str) -> Path:
        """Find the file with this content stamp, or else say where it ought to be."""
        beside = self.beside_project(path)
        expected = beside if self._copied.intersection(path.parents) else path
        usual = list(filter(Path.exists, dict.fromkeys([beside, expected])))
        if not wanted:  # an older project has no stamps
            return usual[0] if usual else next(self._namesakes(path), expected)
        if usual == [expected] and not self._folder:
            return expected
        candidates = *self._namesakes(path), *usual
        if same := next((other for other in candidates if self._stamp(other) == wanted), None):
            return same
        return expected if expected.exists() else self._by_content.get(wanted, expected)

    @cached_property
    def _by_content(self) -> dict[str, Path]:
        return {self._stamp(path): path for paths in self._by_name.values() for path in paths}

    def _namesakes(self, path: Path) -> Iterator[Path]:
        """Yield the files of the same name, first those that share most of the path."""
        if folder := self._folder:
            others = {*self._by_name[path.name], *folder.parent.glob(f"*/{escape(path.name)}")}
            others |= {folder.parent.joinpath(*path.parts[n:]) for n in range(1, len(path.parts))}
            yield from sorted(
                filter(Path.exists, others), key=lambda one: (-_shared(one, path), one)
            )


def _settle_namesakes(places: dict[Path, Path], unstamped: set[Path]) -> None:
    """Let a file that was found by name alone stand for the lost one with the likest path."""
    claims = defaultdict(list)
    for path in unstamped:
        claims[places[path]].append(path)
    for place, paths in claims.items():
        shares = [_shared(place, path) for path in paths]
        for path, share in zip(paths, shares, strict=True):
            if share < max(shares) or shares.count(share) > 1:
                places[path] = path


def _shared(one: Path, other: Path) -> int:
    """Count the parts that two paths have in common, from their ends."""
    return len(list(takewhile(bool, map(eq, one.parts[::-1], other.parts[::-1]))))
