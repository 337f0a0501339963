"""The images of a folder as entries of a project, which are read when they are needed."""

from dataclasses import replace
from pathlib import PurePosixPath

from mldcbp.core.atomic import PathLike
from mldcbp.core.image import check_pixel_size
from mldcbp.datasets.entries import Reading
from mldcbp.datasets.groups import group_from_pattern
from mldcbp.datasets.listing import Listing, list_folder
from mldcbp.io.images.axes import AmbiguousAxesError
from mldcbp.project.annotations import Kind
from mldcbp.project.entry import Content, ImageEntry, Interpretation, SourceFiles
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.project import Project
from mldcbp.segmentation.finder import ObjectFinder


def add_folder(project: Project, folder: PathLike, axes: str | None) -> Steps[list[ImageEntry]]:
    def work(progress: object) -> Listing:
        listing = list_folder(folder, find_regions=True, axes=axes)
        try:
            listing.images[0].read()
        except ValueError as error:  # a refusal now, before the project has changed
            if isinstance(error, AmbiguousAxesError) or len(listing.images) == 1:
                raise
        return listing

    return add_listing(project, (yield Task("Listing", work)))


def add_listing(project: Project, listing: Listing) -> list[ImageEntry]:
    """They take the place of earlier folders and closed images, of which only examples count.

    Images that lie in several subfolders are grouped by them, unless they have groups.
    """
    if listing.archive is not None:
        raise ValueError("An archive cannot be stepped through. Unpack it, and give the folder.")
    for image in listing.images:
        if isinstance(image.problem, ValueError):
            raise image.problem
    known = {(e.content.files.paths[:1], e.content.files.series): e for e in project.entries}
    parents = [str(PurePosixPath(image.file).parent) for image in listing.images]
    has_groups, job, entries = len(set(parents)) > 1, project.model and project.model.job_, []
    has_regions = listing.by_region and job != Kind.STROKE
    kind = (
        Kind.REGION if has_regions else Kind(job or (Kind.IMAGE if project.model else Kind.REGION))
    )
    for old in project.entries:
        old.is_set_aside, old.is_listed = old.is_listed or not old.is_open, False
    for image, parent in zip(listing.images, parents, strict=True):
        files = SourceFiles(
            (image.path.absolute(),), image.series, image.reading.axes, image.regions
        )
        if (entry := known.get((files.paths, files.series))) is None:
            content = Content(files=files, reading=_interpretation(image.reading))
            project.entries.append(entry := ImageEntry(image.name, content, kind))
        elif entry.content.regions is None:
            entry.content = entry.content.changed(
                files=replace(entry.content.files, regions=image.regions)
            )
        entry.name, entry.is_listed, entry.in_results = image.name, True, True
        entry.is_set_aside = False
        entry.group = entry.group or image.group or parent * has_groups
        entries.append(entry)
    project.entries = [
        entry
        for entry in project.entries
        if not entry.is_set_aside or entry.is_open or entry.annotations or entry.has_own_regions
    ]
    project.changed.emit()
    return entries


def _interpretation(reading: Reading) -> Interpretation:
    given = {
        "pixel_size": check_pixel_size(reading.pixel_size),
        "channel_names": tuple(reading.channel_names or ()),
    }
    return Interpretation(None, {name: v for name, v in given.items() if v}, reading.tracks)


def listed(project: Project) -> list[ImageEntry]:
    return [entry for entry in project.entries if entry.is_listed]


def onwards(project: Project, step: int) -> list[ImageEntry]:
    """The folder's images in turn, from so many on from the one that is open."""
    if not (entries := listed(project)):
        raise ValueError("There is no folder to step through. Open one first.")
    shown = [entry for entry in entries if entry.is_open]
    here = project.current if project.current in entries else shown[-1] if shown else None
    first, way = 0 if here is None else entries.index(here) + step, -1 if step < 0 else 1
    return [entries[(first + way * n) % len(entries)] for n in range(len(entries))]


def follow_kind(project: Project, entry: ImageEntry) -> None:
    """The rest of a folder is classified in the way that one of its images is."""
    for other in listed(project) if entry.is_listed else ():
        if not other.is_open:
            other.kind = entry.kind


def group_by_pattern(project: Project, pattern: str) -> None:
    groups = [group_from_pattern(e.name, pattern, e.content.files.series) for e in project.entries]
    for entry, group in zip(project.entries, groups, strict=True):
        entry.group = group
    project.note_edit()


def use_finder(project: Project, finder: ObjectFinder) -> None:
    """Closed images get their objects anew. Those on show in other images stay as they are."""
    if finder == project.finder:
        return
    project.finder = finder
    for entry in project.entries:
        if entry.content.by_finder and entry is not project.current:
            stays = replace(entry.content, by_finder=False)
            entry.content = stays if entry.is_open else stays.changed(regions=None)
