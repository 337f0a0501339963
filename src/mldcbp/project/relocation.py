"""Finding the files of a project that has moved. A file is known by its content, not its name."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from glob import escape
from itertools import takewhile
from operator import eq
from pathlib import Path

from mldcbp.core.parallel import Progress
from mldcbp.datasets.stamps import content_stamp
from mldcbp.datasets.walking import walk
from mldcbp.project.entry import ImageEntry


def files_of(entry: ImageEntry) -> list[Path]:
    return [*entry.source.files, *([entry.within] if isinstance(entry.within, Path) else [])]


def relocate(
    entries: Sequence[ImageEntry],
    saved_in: Path,
    now_in: Path,
    folder: Path | None,
    progress: Progress | None = None,
) -> None:
    """Point entries at their files: in `folder`, else beside the project, else where they were.

    The project file was `saved_in` one folder, and is `now_in` another.
    """
    stamp = cache(content_stamp)
    by_name: dict[str, list[Path]] = defaultdict(list)
    for path, reason in walk(folder) if folder else ():
        by_name[path.name] += [] if reason else [path]
    by_content = cache(lambda: {stamp(p): p for paths in by_name.values() for p in paths})

    def beside_project(path: Path) -> Path:
        try:
            return Path(os.path.normpath(now_in / os.path.relpath(path, saved_in)))
        except ValueError:  # on another drive
            return path

    def namesakes(path: Path) -> Iterator[Path]:
        """Those that share most of the path come first."""
        if folder:
            found = {*by_name[path.name], *folder.parent.glob(f"*/{escape(path.name)}")}
            found |= {folder.parent.joinpath(*path.parts[n:]) for n in range(1, len(path.parts))}
            yield from sorted(filter(Path.exists, found), key=lambda p: (-_shared(p, path), p))

    def find(path: Path, wanted: str) -> Path:
        usual = list(filter(Path.exists, dict.fromkeys([beside_project(path), path])))
        if not wanted:  # an older project has no stamps
            return usual[0] if usual else next(namesakes(path), path)
        if usual == [path] and not folder:
            return path
        same = (other for other in (*namesakes(path), *usual) if stamp(other) == wanted)
        return next(same, None) or (path if path.exists() else by_content().get(wanted, path))

    places: dict[Path, Path] = {}
    for done, entry in enumerate(entries):
        if progress:
            progress(done, len(entries))
        for path in files_of(entry):
            # A mask may have been made anew since, so it goes where its image has gone.
            images = [image for image in entry.source.paths if image != path and image in places]
            follows = path not in entry.source.paths and images and beside_project(path).exists()
            if follows and places[images[0]] == beside_project(images[0]) != images[0]:
                places[path] = beside_project(path)
            else:
                places[path] = find(path, entry.content_stamps.get(path, ""))
    unstamped = {p for entry in entries for p in files_of(entry) if p not in entry.content_stamps}
    _settle_namesakes(places, unstamped)
    for entry in entries:
        source = entry.source
        paths = tuple(places[path] for path in source.paths)
        regions = places[source.regions] if isinstance(source.regions, Path) else source.regions
        entry.source = replace(source, paths=paths, regions=regions)
        entry.within = places[entry.within] if isinstance(entry.within, Path) else entry.within
        entry.content_stamps = {places.get(p, p): s for p, s in entry.content_stamps.items()}


def _settle_namesakes(places: dict[Path, Path], unstamped: set[Path]) -> None:
    """A file that was found by name alone stands for one lost file: that with the likest path."""
    claims = defaultdict(list)
    for path in unstamped:
        claims[places[path]].append(path)
    for place, paths in claims.items():
        shares = [_shared(place, path) for path in paths]
        for path, share in zip(paths, shares, strict=True):
            if share < max(shares) or shares.count(share) > 1:
                places[path] = path


def _shared(one: Path, other: Path) -> int:
    """How many parts two paths have in common, from their ends."""
    return len(list(takewhile(bool, map(eq, one.parts[::-1], other.parts[::-1]))))
