"""Saving a project's examples, and adding saved ones to a project."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.atomic import PathLike
from mldcbp.core.parallel import Progress
from mldcbp.project.annotations import Kind, object_under
from mldcbp.project.cache import Cache
from mldcbp.project.crops import Cropper
from mldcbp.project.entry import ImageEntry
from mldcbp.project.examples_file import MOST_STORED_LABELS, StoredProject, write_examples
from mldcbp.project.project import Project
from mldcbp.project.training import input_spec, uses_crops


def saver(
    project: Project, path: PathLike, *, overwrite: bool
) -> Callable[[Progress | None], None]:
    """A function that writes the project as it is now, however it changes meanwhile."""
    kept = [entry for entry in project.entries if entry.annotations or entry.in_results]
    stored = StoredProject(
        project.classes.all,
        [replace(entry) for entry in kept],
        project.settings,
        project.window,
        project.finder,
        project.spot_check,
        project.current.id if project.current else "",
        project.min_area,
        project.without_border,
    )

    def save(progress: Progress | None) -> None:
        for done, entry in enumerate(stored.entries):
            if progress:
                progress(done, len(stored.entries))
            entry.remember_pixels()
            entry.crops = _crops(entry, stored, project.cache)
            content = entry.content
            source = entry.stored_regions if content.regions is None else content.regions.source
            is_small = isinstance(source, np.ndarray) and source.size <= MOST_STORED_LABELS
            if (is_small or isinstance(source, list)) and entry.has_own_regions:
                stored.regions[entry.id] = source
        write_examples(path, stored, overwrite=overwrite)

    return save


def add_stored(project: Project, stored: StoredProject) -> None:
    """Add a file's examples to those there are. An empty project takes its settings too."""
    if not any(entry.annotations for entry in project.entries):
        project.settings, project.window = stored.settings, stored.window
        project.min_area, project.without_border = stored.min_area, stored.without_border
    project.finder = project.finder or stored.finder
    project.spot_check = project.spot_check or stored.spot_check
    values = {}
    for kind in stored.classes:
        own = project.classes.named(kind.name, kind.value, kind.colour)
        project.classes.change(own, background=own.background or kind.background)
        values[kind.value] = own.value
    known = {entry.id: entry for entry in project.entries}
    for entry in stored.entries:
        entry.annotations = tuple(replace(a, value=values[a.value]) for a in entry.annotations)
        entry.stored_regions, entry.is_open = stored.regions.get(entry.id), False
        if entry.id in known:
            merge(known[entry.id], entry)
        else:
            project.entries.append(entry)
    project.history.clear()


def entries_to_show(stored: StoredProject) -> list[str]:
    """The ids of those that were open, the chosen one last; or else of the last annotated."""
    were_open = [entry.id for entry in stored.entries if entry.is_open]
    annotated = [entry.id for entry in stored.entries if entry.annotations]
    return sorted(were_open, key=lambda own: own == stored.current) or annotated[-1:]


def merge(entry: ImageEntry, other: ImageEntry) -> None:
    """Take over another entry of the same image. Where both speak of one object, `entry` wins."""
    known, regions = {annotation.id for annotation in entry.annotations}, entry.content.regions
    taken = set(entry.on_objects())
    entry.annotations += tuple(
        a
        for a in other.annotations
        if a.id not in known
        and not (a.kind is Kind.REGION and regions and object_under(a, regions) in taken)
    )
    entry.crops += other.crops
    entry.group, entry.in_results = entry.group or other.group, entry.in_results or other.in_results


def missing_files(project: Project) -> list[Path]:
    closed = (entry for entry in project.entries if entry.content.image is None)
    return [path for entry in closed for path in entry.content.files.paths if not path.exists()]


def relocate(project: Project, folder: Path) -> None:
    """Look for the files that have gone in a folder, keeping as much of each path as fits."""

    def found(path: Path) -> Path:
        tails = (Path(*path.parts[n:]) for n in range(1, len(path.parts)))
        places = (root / tail for tail in tails for root in (folder, folder.parent))
        return path if path.exists() else next((p for p in places if p.exists()), path)

    for entry in project.entries:
        entry.move_files(found)


def _crops(entry: ImageEntry, stored: StoredProject, cache: Cache) -> tuple[AnnotatedImage, ...]:
    """With the margin of every family, since any of them may be switched on later."""
    crops: list[AnnotatedImage] = []
    for kind in (Kind.REGION, Kind.IMAGE, Kind.STROKE):
        if not (ids := {annotation.id for annotation in entry.of_kind(kind)}):
            continue
        if uses_crops(entry, kind):
            crops += [crop for crop in entry.crops if ids & set(crop.classes.values())]
            continue
        settings = TextureClassifier(scales=stored.settings.scales)
        peers = [(own, kind) for own in stored.entries if own.of_kind(kind)]
        own = input_spec(settings, [(entry, kind)], None)
        spec = replace(own, pixel_size=input_spec(settings, peers, None).pixel_size)
        if kind is Kind.STROKE:
            crops += Cropper(entry, spec, cache, stored.window).strokes()
        else:
            cropper = Cropper(entry, spec, cache)
            crops += cropper.regions() if kind is Kind.REGION else cropper.planes()
    return tuple(crops)
