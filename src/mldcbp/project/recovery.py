"""A copy of unsaved examples in the user's own data folder, which outlives a quit or a crash."""

import os
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from mldcbp.core.locks import Lock
from mldcbp.project.examples_file import EXAMPLES_SUFFIX
from mldcbp.project.persistence import saver
from mldcbp.project.project import Project


def recovery_folder() -> Path:
    chosen = os.environ.get("MLDCBP_RECOVERY")
    return (
        Path(chosen) if chosen else platformdirs.user_data_path("napari-mldcbp", False) / "recovery"
    )


class Recovery:
    """The copy of one project. It is locked for as long as that project may write it."""

    def __init__(self, project: Project) -> None:
        self.path = recovery_folder() / f"{uuid.uuid4().hex}{EXAMPLES_SUFFIX}"
        self._project = project
        self._lock = Lock(self.path)
        self._writer = threading.Thread()
        self._written: object = None
        self._saved: object = None
        #: Why the last copy could not be written.
        self.error = ""
        #: An abandoned copy that this one takes the place of, once it is written.
        self.replaces: Path | None = None
        project.saved.connect(self._on_saved)

    @property
    def has_unsaved_work(self) -> bool:
        has_work = any(entry.has_work for entry in self._project.entries)
        return has_work and self._state() != self._saved

    def write(self, *, wait: bool = False) -> None:
        """Write the copy on a thread of its own, if the examples have changed since the last."""
        if self._writer.is_alive() and wait:
            self._writer.join()
        if self._writer.is_alive() or (state := self._state()) == self._written:
            return
        self._written = state
        if not any(entry.has_work for entry in self._project.entries):
            self.path.unlink(missing_ok=True)
            return
        self._writer = threading.Thread(
            target=self._save, args=[saver(self._project, self.path, overwrite=True)]
        )
        if wait:
            self._writer.run()
        else:
            self._writer.start()

    def note_opened(self, path: Path) -> None:
        """The project is now what this file holds, so it needs no copy until it changes."""
        if path.parent != self.path.parent:  # an abandoned copy is taken over
            self._written = self._saved = self._state()
            self.path.unlink(missing_ok=True)

    def close(self) -> None:
        """Write what is unsaved, and leave the copy for the next start."""
        self.write(wait=True)
        self._lock.release()

    def _state(self) -> object:
        project = self._project
        entries = [
            (entry.annotations, entry.within, entry.source.reading, entry.source.regions)
            for entry in project.entries
            if entry.has_work
        ]
        sources = (entry.source for entry in project.entries)
        groups = [(s.group, s.condition) for s in sources if s.group or s.condition]
        settings = project.settings, project.window, project.min_area, project.finder
        counting = project.without_border, project.reference, project.distance_to
        classes = project.objects.classes.all, project.tissue.classes.all
        return settings, counting, classes, entries, groups, project.spot_check

    def _save(self, save: Callable[[Any], None]) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            save(None)
            self.error = ""
            if self.replaces is not None:
                discard(self.replaces)
        except (OSError, ValueError) as error:
            self.error = f"No recovery copy could be kept: {error} Save the examples yourself."

    def _on_saved(self, revision: int) -> None:
        if revision == self._project.revision:
            if self._writer.is_alive():
                self._writer.join()
            self._written = self._saved = self._state()
            for path in filter(None, (self.path, self.replaces)):
                path.unlink(missing_ok=True)


def abandoned() -> list[Path]:
    """The copies that no running viewer is keeping, the newest first."""
    found = []
    for path in recovery_folder().glob(f"*{EXAMPLES_SUFFIX}"):
        with suppress(OSError):
            if (lock := Lock(path)).acquire():
                lock.release()
                found.append((path.stat().st_mtime, path))
    return [path for _, path in sorted(found, reverse=True)]


def discard(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".lock").unlink(missing_ok=True)
