"""The images of a folder in a project: listing them, reading them alike, and their conditions."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mldcbp.batch.listing import Listing, list_folder
from mldcbp.batch.replicates import (
    describe_conditions,
    folder_group,
    group_from_pattern,
    with_folder_conditions,
    with_plate_map,
)
from mldcbp.batch.source import ImageSource, OwnRegions, Reading
from mldcbp.core.atomic import PathLike
from mldcbp.core.messages import Refusal
from mldcbp.core.parallel import Progress
from mldcbp.io.images.stored import AmbiguousAxesError
from mldcbp.project.cells import Cells
from mldcbp.project.document import Document, ImageEntry, ImageId, Replicate
from mldcbp.project.jobs import Steps, Work
from mldcbp.project.project import Project, pixels_when_closed, with_moved_planes
from mldcbp.project.task import Pixels, Snapshot
from mldcbp.project.tissue import Tissue


def list_images(
    document: Document, folder: PathLike, axes: str | None, pattern: str | None
) -> Steps[Listing]:
    """List a folder, with its subfolders as groups. It keeps the pattern that it was given."""
    sources = (entry.source for entry in document.entries.values() if entry.source.layout)
    inside = (
        one for one in sources if one.path.is_relative_to(Path(folder).expanduser().absolute())
    )
    if pattern is None and (known := next(inside, None)) and known.layout:
        pattern = known.layout.pattern

    def work(progress: Progress | None) -> Listing:
        listing = list_folder(
            folder, find_regions=True, axes=axes, pattern=pattern, progress=progress
        )
        try:
            listing.images[0].read()
        except Refusal as error:  # now, before the project has changed
            if isinstance(error, AmbiguousAxesError) or len(listing.images) == 1:
                raise
        grouped = [replace(image, group=folder_group(image)) for image in listing.images]
        return replace(listing, images=with_folder_conditions(grouped, asked=False))

    return (yield Work("Listing", work))


def check_listing(listing: Listing) -> None:
    """Refuse a listing that the viewer cannot step through."""
    if listing.archive is not None:
        raise Refusal("An archive cannot be stepped through. Unpack it, and give the folder.")
    for image in listing.images:
        if isinstance(image.problem, ValueError):
            raise image.problem


def add_listing(project: Project, listing: Listing, *, confining: bool = False) -> None:
    """Put a stamped listing in the place of the last folder, and of closed images in the results.

    With `confining`, its regions are what maps are confined to.
    """
    project.keep_apart(is_sample=False)
    document = project.document
    snapshot = project.snapshot
    known = {entry.source.identity: entry for entry in document.entries.values()}
    # What was said of a folder, or of a group, holds for the images that are added to it.
    old = [known[one.identity] for one in listing.images if one.identity in known]
    reading = next((entry.folder_reading for entry in old if entry.folder_reading), {})
    said = (document.replicates[entry.id] for entry in old if entry.id in document.replicates)
    by_group = {replicate.group: replicate for replicate in said if replicate.group}
    replicates = {}
    listed = {}
    pixels = {}
    for image in listing.images:
        source = replace(image, stamps={}, reading=replace(image.reading, **reading))
        source = source.with_regions(None) if confining else source
        entry = known.get(image.identity) or ImageEntry(source)
        source = _listed_anew(snapshot, entry, source, keeps_reading=image.reading == Reading())
        within = image.regions if confining else entry.within
        entry = replace(entry, source=source, within=within, folder_reading=reading)
        listed[entry.id] = replace(entry, is_listed=True)
        if entry.id not in document.replicates and source.group in by_group:
            replicates[entry.id] = by_group[source.group]
        pixels[entry.id] = with_stamps(snapshot.pixels_of(entry.id), source, image.stamps)
    others = {
        image: replace(entry, is_listed=False) if snapshot.is_open(image) else entry.unlisted()
        for image, entry in document.entries.items()
        if image not in listed and (snapshot.is_open(image) or document.has_work(image))
    }
    entries = others | listed
    opened = document.cells.opened and document.cells.opened.estimator
    finder = listing.images[0].finder or document.collection.finder
    with project.step():
        project.edit(document.with_collection(entries=entries).with_replicates(replicates))
        project.see(pixels)
        if opened and opened.object_finder_ and finder in {None, opened.object_finder_}:
            project.use_finder(None)
            project.offer_finder(opened.object_finder_)
        else:
            project.use_finder(finder)
    snapshot.memo.release(lambda slot: slot[-1] in document.entries and slot[-1] not in entries)
    if not (project.task.annotated or project.task.has_model or project.task.window):
        project.choose_task(Cells)


def notice_changes(project: Project) -> Steps[list[ImageId]]:
    """Look whether files have changed. Returns the folder's open images that must be read again."""
    entries = project.document.entries

    def work(progress: Progress | None) -> dict[ImageId, dict[Path, str]]:
        return {image: entry.stamps() for image, entry in entries.items()}

    stamps = yield Work("Looking for changed files", work)
    snapshot = project.snapshot
    changed = {}
    outdated = []
    with_old_crops = []
    for image, entry in project.document.entries.items():
        pixels = snapshot.pixels_of(image)
        now = stamps.get(image, {})
        if now.items() <= pixels.stamps.items():
            continue
        is_replaced = any(pixels.stamps.get(path, stamp) != stamp for path, stamp in now.items())
        if is_replaced and snapshot.is_open(image):  # its layers hold what the files held
            outdated += [image] if entry.is_listed else []
        else:
            changed[image] = with_stamps(pixels, entry.source, now)
            with_old_crops += [entry] if is_replaced and pixels.crops else []
    project.see(changed)
    for entry in with_old_crops:
        with suppress(Refusal, OSError):  # without its pixels, its examples stay as they are
            before = project.snapshot
            _, pixels = yield Work("Reading", partial(_cut_anew, before, entry, project.history))
            if project.snapshot.pixels_of(entry.id) is before.pixels_of(entry.id):
                project.see({entry.id: pixels})
    return outdated


def onwards(project: Project, step: int) -> list[ImageId]:
    """List the folder's images in turn, from so many on from the one that is open."""
    if not (images := project.document.collection.listed):
        raise Refusal("There is no folder to step through. Open one first.")
    shown = list(filter(project.snapshot.is_open, images))
    here = project.current if project.current in shown else shown[-1] if shown else None
    first = 0 if here is None else images.index(here) + step
    way = -1 if step < 0 else 1
    return [images[(first + way * number) % len(images)] for number in range(len(images))]


def read_alike(project: Project, changes: Mapping[str, Any]) -> Steps[None]:
    """Change fields of the `Reading` of the folder's images, and cut their crops anew."""
    listed = map(project.document.entries.__getitem__, project.document.collection.listed)
    noted = (replace(one, folder_reading={**one.folder_reading, **changes}) for one in listed)
    document = project.document.with_entries(*noted)
    closed = [image for image in document.collection.listed if not project.snapshot.is_open(image)]
    reread = {}
    for image in closed:
        entry = document.entries[image]
        reading = replace(entry.source.reading, **changes)
        reread[image] = replace(entry, source=replace(entry.source, reading=reading))
    plain = [image for image in closed if not document.has_examples(image)]
    with project.step():
        project.edit(document.with_entries(*(reread.pop(image) for image in plain)))
        seen = project.snapshot.pixels_of
        project.see({image: replace(seen(image), signature=None) for image in plain})
    for image, entry in reread.items():
        with suppress(Refusal, OSError):  # without its file, its examples stay as they are
            axes, pixels = yield Work("Reading", partial(_cut_anew, project.snapshot, entry, []))
            with project.step():
                project.edit(with_moved_planes(project.document.with_entries(entry), image, *axes))
                project.see({image: pixels})
            project.history.clear()


def group_by_pattern(project: Project, pattern: str) -> None:
    """Give every image the group that a regular expression finds in its name."""
    document = project.document
    replicates = {}
    for image, entry in document.entries.items():
        group = group_from_pattern(entry.name, pattern, entry.source.series)
        replicates[image] = document.replicate_of(image)._replace(group=group)
    project.edit(document.with_replicates(replicates))


def use_plate_map(project: Project, path: Path) -> str:
    """Take groups and conditions from a plate map. Returns what the user should know of them."""
    if not (images := project.task.images.values()):
        raise Refusal("There are no images to give conditions. Open a folder first.")
    sources = with_plate_map(list(map(project.snapshot.source, images)), path)
    replicates = (Replicate(source.group, source.condition) for source in sources)
    project.edit(project.document.with_replicates(dict(zip(images, replicates, strict=True))))
    return " ".join(describe_conditions(sources))


def set_condition(project: Project, group: str, condition: str) -> None:
    """Give a group its condition. An image that has no group is named in place of one."""
    document = project.document
    present = {image: document.replicate_of(image) for image in document.entries}
    images = {
        key for key, one in present.items() if (one.group or document.entries[key].name) == group
    }
    if not images:
        raise Refusal(f"There is no group {group!r}. Give one from the column group.")
    text = " ".join(condition.split())
    others = (one.condition for image, one in present.items() if image not in images)
    spelled = next((name for name in others if name.casefold() == text.casefold()), text)
    project.edit(document.with_replicates(dict.fromkeys(images, Replicate(group, spelled))))


def with_stamps(pixels: Pixels, source: ImageSource, stamps: Mapping[Path, str]) -> Pixels:
    """Record new stamps. An image that has changed on disk is no longer what its layer was."""
    is_same = all(pixels.stamps.get(path) in {None, stamps.get(path)} for path in source.paths)
    revision = pixels.revision if is_same or pixels.content else ""
    return replace(pixels, stamps={**pixels.stamps, **stamps}, revision=revision)


def _listed_anew(
    snapshot: Snapshot, entry: ImageEntry, new: ImageSource, *, keeps_reading: bool
) -> ImageSource:
    """Give a known image its new listing. What the user has done to it stays."""
    old = entry.source
    content = snapshot.pixels_of(entry.id).content
    is_settled = isinstance(old.regions, OwnRegions) or (content and content.regions)
    regions = old.regions if is_settled or not new.regions else new.regions
    keeps_reading |= bool(content) or snapshot.document.has_examples(entry.id)
    return replace(
        new,
        paths=old.paths if keeps_reading and content else new.paths,
        layout=old.layout if keeps_reading and content else new.layout,
        regions=regions,
        problem=None if regions else new.problem,
        reading=old.reading if keeps_reading else new.reading,
    )


def _cut_anew(
    snapshot: Snapshot, entry: ImageEntry, history: Sequence[Document], _: object
) -> tuple[tuple[list[int], list[int]], Pixels]:
    """Cut a closed image's crops as it is now to be read. Also gives its old and new planes."""
    image = entry.id
    snapshot.source(image).read()  # refuses a file that has been replaced
    axes = range(len(entry.source.read_files().shape) - 2)
    old_reading = snapshot.document.entries[image].source.reading
    before = [axis for axis in axes if axis != old_reading.channel_axis]
    after = [axis for axis in axes if axis != entry.source.reading.channel_axis]
    document = with_moved_planes(snapshot.document.with_entries(entry), image, before, after)
    moved = replace(snapshot.seeing(image, signature=None), document=document)
    has_objects = entry.source.regions is not None and Cells.annotations_in(document, image)
    opened = (Cells(moved) if has_objects else Tissue(moved)).loaded(image)
    return (before, after), pixels_when_closed(
        opened.snapshot.seeing(image, crops={}), image, history
    )
