"""Changing what the viewer shows: to another image of a folder, or to another project."""

from contextlib import suppress
from pathlib import Path

from mldcbp.core.atomic import PathLike
from mldcbp.layers import files, navigation, reader
from mldcbp.layers.display import Display
from mldcbp.layers.in_view import follow_view
from mldcbp.layers.open_images import OpenImages
from mldcbp.layers.strokes import is_our_strokes
from mldcbp.project import persistence
from mldcbp.project.entry import ImageEntry
from mldcbp.project.examples_file import StoredProject
from mldcbp.project.jobs import Steps
from mldcbp.project.storage import hold


def step_to_first(images: OpenImages, display: Display, entries: list[ImageEntry]) -> Steps[str]:
    """To the first that can be read. Returns a sentence about any that were passed over."""
    refusals: list[Exception] = []
    for entry in entries:
        try:
            yield from hold(images.project, entry, find=False)
        except (ValueError, OSError) as error:
            refusals.append(error)
        else:
            yield from step_to(images, display, entry)
            return f"Passed over {refusals[0]}" if refusals else ""
    raise refusals[0]


def step_to(images: OpenImages, display: Display, entry: ImageEntry) -> Steps[None]:
    """Of a folder's images, one is open at a time."""
    yield from hold(images.project, entry, find=False)
    for other in images:
        if (other.entry.is_listed or other.entry.is_set_aside) and other.entry is not entry:
            files.close_layers(images, display, other)
    shown = yield from files.open_entry(images, display, entry)
    navigation.reveal(images, display, shown)
    images.viewer.fit_to_view(layers=[shown.source.layer])
    if images.project.model is not None:
        yield from follow_view(images, display)


def close_project(images: OpenImages, display: Display) -> None:
    with display.paused():
        for shown in images:
            if shown.entry.is_listed:
                files.close_layers(images, display, shown)
            elif is_our_strokes(shown.strokes):
                images.viewer.layers.remove(shown.strokes)
        images.project.set_model(None)
    for role in display.layers.roles():
        display.layers.remove(role)
    images.reset()


def restore(
    images: OpenImages, display: Display, stored: StoredProject, folder: PathLike | None
) -> Steps[None]:
    """Add a saved project, with the layers that it had open."""
    wanted = persistence.entries_to_show(stored)[-reader.MOST_LAYERS :]
    persistence.add_stored(images.project, stored)
    if folder is not None:
        persistence.relocate(images.project, Path(folder).expanduser())
    images.recognise()
    with display.paused():
        for shown in images:
            files.add_own_layers(images, shown, labels=False)
        by_id = {entry.id: entry for entry in images.project.entries}
        for entry in (by_id[own] for own in wanted if own in by_id):
            if not entry.is_open and entry.content.files.paths:
                with suppress(ValueError, OSError):  # its file has gone, or changed
                    yield from files.open_entry(images, display, entry)
    images.project.note_edit()
