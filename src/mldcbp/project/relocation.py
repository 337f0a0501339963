"""Finding the files of a project that has moved. A file is known by its content, not its name."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from glob import escape
from itertools import takewhile
from operator import eq
from pathlib import Path

from mldcbp.batch.identity import content_stamp
from mldcbp.batch.names import walk
from mldcbp.batch.source import RegionSource
from mldcbp.core.parallel import Progress
from mldcbp.project.document import ImageEntry
from mldcbp.project.file import StoredProject


def relocate(
    stored: StoredProject, now_in: Path, folder: Path | None, progress: Progress | None = None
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
            is_mask = image and path not in entry.source.paths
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
