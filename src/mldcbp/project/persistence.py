"""Saving a project, and adding a saved one to it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from mldcbp.core.parallel import Progress
from mldcbp.datasets.own_regions import OwnRegions
from mldcbp.datasets.stamps import change_stamp, content_stamp
from mldcbp.project.annotations import Annotation, Kind, object_under
from mldcbp.project.classes import Classes, ObjectClass
from mldcbp.project.closing import Closer, keep_closed
from mldcbp.project.entry import ImageEntry
from mldcbp.project.examples_file import StoredProject, read_examples, write_examples
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.project import Project
from mldcbp.project.relocation import files_of, relocate


def saver(project: Project, path: Path, *, overwrite: bool) -> Callable[[Progress | None], None]:
    """A function that writes the project as it is now, however it changes meanwhile."""
    entries = [replace(e) for e in project.entries if e.has_work or e.kinds or e.is_listed]
    shown = sorted(project.entries, key=lambda entry: entry is project.current)
    stored = StoredProject(
        object_classes=project.objects.classes.all,
        tissue_classes=project.tissue.classes.all,
        settings=project.settings,
        window=project.window,
        kind=project.kind,
        finder=project.finder,
        spot_check=project.spot_check,
        shown=[entry.id for entry in shown if entry.is_open],
        min_area=project.min_area,
        without_border=project.without_border,
        reference=project.reference,
        distance_to=project.distance_to,
    )
    closer = Closer.of(project)
    cache = project.cache

    def stamp(entry: ImageEntry, file: Path) -> str:
        key = "content", file, change_stamp(file)
        present = cache.get(key, lambda: content_stamp(file), len)
        return present or entry.content_stamps.get(file, "")

    def save(progress: Progress | None) -> None:
        for done, entry in enumerate(entries):
            if progress:
                progress(done, len(entries))
            stamps = {file: found for file in files_of(entry) if (found := stamp(entry, file))}
            stored.entries.append(replace(closer.closed(entry), content_stamps=stamps))
        write_examples(path, stored, overwrite=overwrite)

    return save


def save(project: Project, path: Path, *, overwrite: bool) -> Steps[None]:
    """Refuse to replace what another window has saved since this one read the file."""
    write = saver(project, path, overwrite=overwrite)
    revision = project.revision
    known = project.file_stamps.get(path.resolve())

    def work(progress: Progress | None) -> str:
        if known and path.exists() and content_stamp(path) != known:
            raise ValueError(
                f"Another window has saved {path.name} since you opened it. Take its work over "
                "with Examples > Add those of a saved project and save again, or choose another "
                "name."
            )
        write(progress)
        return content_stamp(path)

    project.file_stamps[path.resolve()] = yield Task("Saving", work)
    project.saved.emit(revision)


def read(path: Path, folder: Path | None) -> Steps[tuple[StoredProject, str]]:
    """A saved project with its files' present places, and the stamp of its own file."""

    def work(progress: Progress | None) -> tuple[StoredProject, str]:
        stamp, stored = content_stamp(path), read_examples(path)
        here = path.absolute().parent
        relocate(stored.entries, stored.folder or here, here, folder, progress)
        return stored, stamp

    return (yield Task("Opening", work))


def add_stored(project: Project, stored: StoredProject) -> None:
    """Add a file's examples to those there are. An empty project takes its settings too."""
    if not any(entry.annotations for entry in project.entries):
        project.settings = stored.settings
        project.window = stored.window
        project.min_area = stored.min_area
        project.without_border = stored.without_border
        project.reference = stored.reference
        project.distance_to = stored.distance_to
        project.set_kind(stored.kind)
    project.spot_check = project.spot_check or stored.spot_check
    object_values = _join_classes(project.objects.classes, stored.object_classes)
    tissue_values = _join_classes(project.tissue.classes, stored.tissue_classes)

    def renumbered(annotation: Annotation) -> Annotation:
        values = tissue_values if annotation.kind is Kind.STROKE else object_values
        forecast = annotation.forecast
        forecast = forecast and forecast._replace(value=values.get(forecast.value, 0))
        return replace(annotation, value=values[annotation.value], forecast=forecast)

    by_id = {entry.id: entry for entry in project.entries}
    by_file = {(e.source.paths, e.source.series): e for e in project.entries if e.source.paths}
    for entry in stored.entries:
        entry.annotations = tuple(map(renumbered, entry.annotations))
        keep_closed(entry, entry)
        if twin := by_id.get(entry.id) or by_file.get((entry.source.paths, entry.source.series)):
            stored.shown = [twin.id if shown == entry.id else shown for shown in stored.shown]
            merge(twin, entry)
        else:
            project.entries.append(entry)
    project.use_finder(project.finder or stored.finder)
    project.history.clear()


def merge(entry: ImageEntry, other: ImageEntry) -> None:
    """Take over another entry of the same image. Where both speak of one object, `entry` wins."""
    known = {annotation.id for annotation in entry.annotations}
    regions = entry.regions
    taken = set(entry.on_objects())
    entry.crop_margin = min(e.crop_margin for e in (entry, other) if e.crops or e is other)
    entry.annotations += tuple(
        a
        for a in other.annotations
        if a.id not in known
        and not (a.kind is Kind.REGION and regions and object_under(a, regions) in taken)
    )
    entry.crops += other.crops
    entry.kinds |= other.kinds
    entry.within = entry.within or other.within
    source, theirs = entry.source, other.source
    if not entry.is_open and not (known and all(map(Path.exists, source.files))):
        regions_source = (
            source.regions if isinstance(source.regions, OwnRegions) else theirs.regions
        )
        source = replace(theirs, file=source.file, group=source.group, regions=regions_source)
    if other.has_edited_regions and not entry.has_edited_regions:
        source = source.with_regions(theirs.regions)
    entry.source = replace(source, group=source.group or theirs.group)


def missing_files(project: Project) -> list[Path]:
    closed = (entry for entry in project.entries if not entry.is_open)
    return [path for entry in closed for path in files_of(entry) if not path.exists()]


def _join_classes(classes: Classes, stored: tuple[ObjectClass, ...]) -> dict[int, int]:
    """Add classes by name. Returns the new value for each old one."""
    values = {}
    for old in stored:
        new = classes.named(old.name, old.value, old.colour)
        classes.change(new, background=new.background or old.background)
        values[old.value] = new.value
    return values
