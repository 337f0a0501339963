"""The images of a folder as entries of a project, which are read when they are needed."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from mldcbp.core.atomic import PathLike
from mldcbp.core.parallel import Progress
from mldcbp.core.schema import columns_of
from mldcbp.datasets.conditions import describe_conditions, with_folder_conditions, with_plate_map
from mldcbp.datasets.groups import folder_group, group_from_pattern
from mldcbp.datasets.listing import Listing, list_folder
from mldcbp.datasets.own_regions import OwnRegions
from mldcbp.datasets.reading import Reading
from mldcbp.datasets.source import ImageSource
from mldcbp.io.images.axes import AmbiguousAxesError
from mldcbp.project import prediction
from mldcbp.project.annotations import Kind
from mldcbp.project.closing import Closer, keep_closed
from mldcbp.project.entry import ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.project import Project


def list_images(project: Project, folder: PathLike, axes: str | None) -> Steps[Listing]:
    """List a folder, with its subfolders as groups. A group that the user has named stays."""

    def work(progress: Progress | None) -> Listing:
        listing = list_folder(folder, find_regions=True, axes=axes, progress=progress)
        try:
            listing.images[0].read()
        except ValueError as error:  # a refusal now, before the project has changed
            if isinstance(error, AmbiguousAxesError) or len(listing.images) == 1:
                raise
        return listing

    listing: Listing = yield Task("Listing", work)
    named = {
        _identity(source): source.group
        for source in (entry.source for entry in project.entries)
        if source.paths
        and source.group not in {folder_group(source), str(PurePosixPath(source.file).parent)}
    }
    images = [replace(i, group=named.get(_identity(i)) or folder_group(i)) for i in listing.images]
    typed = {_identity(entry.source): entry.source.condition for entry in project.entries}
    images = [
        replace(i, condition=typed.get(_identity(i)) or i.condition)
        for i in with_folder_conditions(images, asked=False)
    ]
    return replace(listing, images=images)


def check_listing(listing: Listing) -> None:
    if listing.archive is not None:
        raise ValueError("An archive cannot be stepped through. Unpack it, and give the folder.")
    for image in listing.images:
        if isinstance(image.problem, ValueError):
            raise image.problem


def add_listing(project: Project, listing: Listing, *, confining: bool = False) -> None:
    """Its images take the place of an earlier folder and of closed images in the results.

    With `confining`, its regions are what maps are confined to.
    """
    known = {_identity(entry.source): entry for entry in project.entries}
    for entry in project.entries:
        entry.is_listed = False
        entry.kinds = entry.kinds if entry.is_open else frozenset()
    listed = []
    for image in listing.images:
        source = image.with_regions(None) if confining else image
        entry = known.get(_identity(image)) or ImageEntry(source)
        entry.source = _updated(entry, source)
        entry.within = image.regions if confining else entry.within
        entry.is_listed = True
        listed.append(entry)
    others = [e for e in project.entries if not e.is_listed and (e.is_open or e.has_work)]
    project.entries = others + listed

    model = project.objects.model if project.objects.model_is_adopted else None
    finder = listing.images[0].finder or project.finder
    if model and model.object_finder_ and finder in {None, model.object_finder_}:
        project.finder = None
        project.offer_finder(model.object_finder_)
    else:
        project.use_finder(finder)
    has_examples = any(entry.of_kind(Kind.IMAGE) for entry in project.entries)
    if project.kind is Kind.IMAGE and not (project.model or has_examples):
        project.set_kind(Kind.REGION)
    project.changed.emit()


def take_results(
    project: Project, table: pd.DataFrame, classes: list[Any], versions: Mapping[str, Hashable]
) -> None:
    """Keep a batch's table as the results of the folder, for the images that are as it saw them."""
    kind = project.kind
    by_name = {entry.name: entry for entry in listed(project)}
    for name, rows in table.groupby("file", sort=False):
        entry = by_name[name]
        if entry.source_for(kind).version() == versions.get(name) and rows["class"].notna().any():
            basis = prediction.basis(project, entry, kind)
            prediction.keep(
                project, entry, kind, prediction.Result(basis, classes, columns_of(rows))
            )


def listed(project: Project) -> list[ImageEntry]:
    return [entry for entry in project.entries if entry.is_listed]


def onwards(project: Project, step: int) -> list[ImageEntry]:
    """The folder's images in turn, from so many on from the one that is open."""
    if not (entries := listed(project)):
        raise ValueError("There is no folder to step through. Open one first.")
    shown = [entry for entry in entries if entry.is_open]
    here = project.current if project.current in entries else shown[-1] if shown else None
    first = 0 if here is None else entries.index(here) + step
    way = -1 if step < 0 else 1
    return [entries[(first + way * n) % len(entries)] for n in range(len(entries))]


def read_alike(project: Project, changes: Mapping[str, Any]) -> Steps[None]:
    """Change fields of the `Reading` of the folder's closed images, and cut their crops anew."""
    closer = Closer.of(project)
    cache = project.cache

    def reread(entry: ImageEntry, source: ImageSource, _: object) -> ImageEntry:
        entry.source.read()  # refuses a file that has been replaced
        axes = range(len(source.read_files().shape) - 2)
        before, after = (
            [axis for axis in axes if axis != one.reading.channel_axis]
            for one in (entry.source, source)
        )
        moved = replace(entry, source=source)
        moved.move_planes(before, after)
        has_objects = source.regions is not None and moved.of_kind(Kind.REGION)
        return closer.closed(moved.loaded(Kind.REGION if has_objects else Kind.IMAGE, cache))

    for entry in listed(project):
        reading = replace(entry.source.reading, **changes)
        source = replace(entry.source, reading=reading, signature=None)
        if not entry.is_open and not entry.annotations:
            entry.source = source
        elif not entry.is_open:
            with suppress(ValueError, OSError):  # without its file, its examples stay as they are
                moved = yield Task("Reading", partial(reread, replace(entry), source))
                entry.annotations = moved.annotations
                keep_closed(entry, moved)
                project.history.clear()


def group_by_pattern(project: Project, pattern: str) -> None:
    groups = [group_from_pattern(e.name, pattern, e.source.series) for e in project.entries]
    for entry, group in zip(project.entries, groups, strict=True):
        entry.source = replace(entry.source, group=group)
    project.note_edit()


def use_plate_map(project: Project, entries: Sequence[ImageEntry], path: Path) -> str:
    """Returns what the user should know about the conditions that it gives."""
    if not entries:
        raise ValueError("There are no images to give conditions. Open a folder first.")
    sources = with_plate_map([entry.source for entry in entries], path)
    for entry, source in zip(entries, sources, strict=True):
        entry.source = source
    project.note_edit()
    return " ".join(describe_conditions(sources))


def set_condition(project: Project, group: str, condition: str) -> None:
    """An image that has no group is named in place of one, and becomes a group of its own."""
    entries = [entry for entry in project.entries if (entry.source.group or entry.name) == group]
    if not entries:
        raise ValueError(f"There is no group {group!r}. Give one from the column group.")
    text = " ".join(condition.split())
    others = (entry.source.condition for entry in project.entries if entry not in entries)
    spelled = next((name for name in others if name.casefold() == text.casefold()), text)
    for entry in entries:
        entry.source = replace(entry.source, group=group, condition=spelled)
    project.note_edit()


def _identity(source: ImageSource) -> Hashable:
    return source.paths[:1], source.series


def _updated(entry: ImageEntry, new: ImageSource) -> ImageSource:
    """A known image under its new listing. What the user has done to it stays."""
    old = entry.source
    is_settled = isinstance(old.regions, OwnRegions) or entry.regions is not None
    source = old if is_settled or not new.regions else old.with_regions(new.regions)
    keeps_reading = entry.annotations or entry.is_open or new.reading == Reading()
    return replace(
        source,
        file=new.file,
        group=new.group,
        condition=new.condition,
        classes=new.classes,
        problem=None if source.regions else new.problem,
        reading=old.reading if keeps_reading else new.reading,
    )
