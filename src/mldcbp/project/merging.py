"""Adding a saved project to the one that is open."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from mldcbp.batch.source import Content, OwnRegions
from mldcbp.project.annotations import Annotation
from mldcbp.project.cells import Cells
from mldcbp.project.document import Collection, Document, ImageEntry, ImageId, Lesson
from mldcbp.project.file import StoredProject
from mldcbp.project.project import Project
from mldcbp.project.task import Pixels, Task
from mldcbp.project.tissue import Tissue


def add_stored(project: Project, stored: StoredProject) -> StoredProject | None:
    """Add a saved project. Returns it under the ids that its images have here, if it is resumed.

    It is resumed if it is about the images that are here, or if none are in use, and then brings
    whatever has not been said here. Any other project brings its examples, and nothing else.
    """
    if entries := stored.document.entries.values():
        project.keep_apart(is_sample=all(entry.is_sample for entry in entries))
    mine = project.document
    stored = _with_ids_of(mine, stored)
    is_in_use = mine.collection.listed or mine.cells.examples or mine.tissue.examples
    shared = filter(None, map(mine.entries.get, stored.document.entries))
    is_resumed = not is_in_use or any(
        entry.is_listed or entry.tasks or project.snapshot.is_open(entry.id) for entry in shared
    )
    theirs = stored.document if is_resumed else _examples_only(stored.document)
    with project.step():
        document = replace(
            _fill_blanks(mine, theirs),
            collection=replace(
                _fill_blanks(mine.collection, theirs.collection), entries=mine.entries
            ),
            cells=replace(mine.cells, classes=mine.cells.classes.joining(theirs.cells.classes)),
            tissue=replace(mine.tissue, classes=mine.tissue.classes.joining(theirs.tissue.classes)),
            replicates={**theirs.replicates, **mine.replicates},
        )
        new = [entry for image, entry in theirs.entries.items() if image not in mine.entries]
        if mine.collection.listed:
            new = [replace(entry, is_listed=False) for entry in new]
        project.edit(document.with_entries(*new))
        project.see({entry.id: stored.pixels[entry.id] for entry in new})
        for image in theirs.entries.keys() & mine.entries.keys():
            merge_images(project, image, theirs.entries[image], stored.pixels[image])
        for task_type in (Cells, Tissue):
            _add_lesson(project, task_type, getattr(theirs, task_type.lesson_name))
        project.use_finder(project.document.collection.finder)
    project.history.clear()
    return stored if is_resumed else None


def merge_images(project: Project, image: ImageId, other: ImageEntry, seen: Pixels) -> None:
    """Take over what another entry knows of the same image, apart from its examples."""
    entry = project.document.entries[image]
    pixels = project.snapshot.pixels_of(image)
    source = entry.source
    is_settled = project.document.has_examples(image) and all(map(Path.exists, source.files))
    if not (project.snapshot.is_open(image) or is_settled):
        own = source.regions if isinstance(source.regions, OwnRegions) else None
        regions = own or other.source.regions or source.regions
        names = {"file": source.file, "group": source.group, "condition": source.condition}
        source = replace(other.source, regions=regions, **names)  # type: ignore[arg-type]
        pixels = replace(seen, crops=pixels.crops)
    if other.has_edited_regions and not entry.has_edited_regions:
        source = source.with_regions(other.source.regions)
        pixels = replace(pixels, content=pixels.content and Content(pixels.content.image))
    crops = dict(pixels.crops)
    for name, theirs in seen.crops.items():
        mine = crops.get(name, replace(theirs, images=()))
        images = *mine.images, *theirs.images
        crops[name] = replace(mine, images=images, margin=min(mine.margin, theirs.margin))
    within = entry.within or other.within
    project.update_entry(image, source=source, within=within, tasks=entry.tasks | other.tasks)
    project.see({image: replace(pixels, crops=crops)})


def add_examples(
    project: Project, task: Task, image: ImageId, examples: Iterable[Annotation]
) -> None:
    """Add the examples of another entry of an image. Where both speak of one object, ours wins."""
    known = {one.id for one in task.lesson.examples.get(image, ())}
    new = [one for one in examples if one.id not in known and not task.is_taken(image, one)]
    project.edit(task.with_lesson(task.lesson.exchanging(image, (), new)))


def _add_lesson(project: Project, task_type: type[Task], theirs: Lesson) -> None:
    """Add another project's examples and opened model, under the values of our classes."""
    task = project.view(task_type)
    values = {one.value: task.classes.find(one.name).value for one in theirs.classes}

    def renumbered(one: Annotation) -> Annotation:
        forecast = one.forecast and one.forecast._replace(value=values.get(one.forecast.value, 0))
        return replace(one, value=values[one.value], forecast=forecast)

    if theirs.opened and not (task.lesson.opened or task.lesson.examples):
        opened = theirs.opened._replace(values=tuple(map(values.__getitem__, theirs.opened.values)))
        project.edit(task.with_lesson(replace(task.lesson, opened=opened)))
    for image, examples in theirs.examples.items():
        add_examples(project, project.view(task_type), image, map(renumbered, examples))


def _with_ids_of(mine: Document, stored: StoredProject) -> StoredProject:
    """Give the images of a saved project the ids that the same files have here."""
    by_file = {one.source.identity: one.id for one in mine.entries.values() if one.source.paths}
    theirs = stored.document
    ids = {
        image: image if image in mine.entries else by_file.get(entry.source.identity, image)
        for image, entry in theirs.entries.items()
    }

    def renamed(by_image: Mapping[ImageId, Any]) -> dict[ImageId, Any]:
        return {ids[image]: value for image, value in by_image.items()}

    entries = {image: replace(one, id=image) for image, one in renamed(theirs.entries).items()}
    document = replace(
        theirs.with_collection(entries=entries),
        cells=replace(theirs.cells, examples=renamed(theirs.cells.examples)),
        tissue=replace(theirs.tissue, examples=renamed(theirs.tissue.examples)),
        replicates=renamed(theirs.replicates),
    )
    shown = [ids[image] for image in stored.shown if image in ids]
    return stored._replace(document=document, pixels=renamed(stored.pixels), shown=shown)


def _examples_only(document: Document) -> Document:
    """Keep the classes and the examples, and put their images in no results."""
    entries = {
        image: entry.unlisted()
        for image, entry in document.entries.items()
        if document.has_examples(image)
    }
    return Document(
        Collection(entries),
        Lesson(document.cells.classes, document.cells.examples),
        Lesson(document.tissue.classes, document.tissue.examples),
        replicates={image: document.replicate_of(image) for image in entries},
    )


def _fill_blanks(mine: Any, theirs: Any) -> Any:
    """Take from one dataclass the fields that another of its type has left at their defaults."""
    blank = type(mine)()
    names = (one.name for one in fields(mine))
    unsaid = (name for name in names if getattr(mine, name) == getattr(blank, name))
    return replace(mine, **{name: getattr(theirs, name) for name in unsaid})


def merge_twin(project: Project, image: ImageId, twin: ImageId) -> None:
    """Fold a closed image into an open one that has turned out to have the same pixels."""
    before = project.document
    with project.changing():
        merge_images(project, image, before.entries[twin], project.snapshot.pixels_of(twin))
        for task_type, lesson in (Cells, before.cells), (Tissue, before.tissue):
            add_examples(project, project.view(task_type), image, lesson.examples.get(twin, ()))
        if not any(before.replicate_of(image)):
            project.edit(project.document.with_replicates({image: before.replicate_of(twin)}))
        project.edit(project.document.without_entries([twin]))
        project.history.clear()
