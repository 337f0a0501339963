"""Saving a project, opening one, and the copy of unsaved work that outlives a quit or a crash."""

import os
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import platformdirs

from mldcbp.batch.identity import change_stamp, content_stamp
from mldcbp.core.atomic import Lock
from mldcbp.core.messages import Refusal
from mldcbp.core.parallel import Progress
from mldcbp.project.document import Document, ImageEntry, ImageId
from mldcbp.project.file import EXAMPLES_SUFFIX, StoredProject, read_project, write_project
from mldcbp.project.jobs import Steps, Work
from mldcbp.project.project import Project, pixels_when_closed
from mldcbp.project.relocation import relocate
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
                "with Examples > Add those of a saved project and save again, or choose another "
                "name."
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
