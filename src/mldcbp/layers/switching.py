"""Changing what the viewer shows: to another image of a folder, or to another project."""

from contextlib import suppress

from mldcbp.datasets.listing import Listing
from mldcbp.layers import files, navigation, reader
from mldcbp.layers.display import Display
from mldcbp.layers.in_view import follow_view
from mldcbp.layers.open_images import OpenImages
from mldcbp.layers.samples import SAMPLE
from mldcbp.layers.strokes import is_our_strokes
from mldcbp.project import folders, persistence
from mldcbp.project.entry import ImageEntry
from mldcbp.project.examples_file import StoredProject
from mldcbp.project.jobs import Steps


def open_listing(
    images: OpenImages, display: Display, listing: Listing, *, confining: bool = False
) -> None:
    """Put a folder in the place of the last one. No image of it is opened yet."""
    folders.check_listing(listing)
    for shown in images:
        if shown.entry.is_listed:
            files.close_layers(images, display, shown)
    folders.add_listing(images.project, listing, confining=confining)


def step_to_first(images: OpenImages, display: Display, entries: list[ImageEntry]) -> Steps[str]:
    """To the first that can be read. Returns a sentence about any that were passed over."""
    refusals: list[Exception] = []
    for entry in entries:
        try:
            read = yield from files.read_entry(images.project, entry)
        except (ValueError, OSError) as error:
            refusals.append(error)
            continue
        # Of a folder's images, one is open at a time.
        others = [other for other in images if other.entry.is_listed and other.entry is not entry]
        for other in others[:-1]:
            files.close_layers(images, display, other)
        shown = yield from files.open_entry(images, display, entry, read, *others[-1:])
        navigation.reveal(images, display, shown)
        images.viewer.fit_to_view(layers=[shown.source.layer])
        if images.project.model is not None:
            yield from follow_view(images, display)
        return f"Passed over {refusals[0]}" if refusals else ""
    raise refusals[0]


def close_project(images: OpenImages, display: Display, *, samples: bool) -> None:
    """Remove the layers that came with the project, and with `samples` those of our samples."""
    project = images.project
    layers = images.viewer.layers
    with display.paused():
        for shown in images:
            if shown.entry.is_listed:
                files.close_layers(images, display, shown)
            elif is_our_strokes(shown.strokes):
                layers.remove(shown.strokes)
        for layer in [layer for layer in layers if samples and SAMPLE in layer.metadata]:
            layers.remove(layer)
        project.objects.set_model(None)
        project.tissue.set_model(None)
    for role in display.layers.roles():
        display.layers.remove(role)
    images.reset()


def restore(images: OpenImages, display: Display, stored: StoredProject) -> Steps[None]:
    """Add a saved project, with the layers that it had open, or else its last annotated image."""
    project = images.project
    persistence.add_stored(project, stored)
    images.recognise()
    stored_ids = {entry.id for entry in stored.entries}
    by_id = {entry.id: entry for entry in project.entries}
    wanted = stored.shown or [entry.id for entry in stored.entries if entry.annotations][-1:]
    with display.paused():
        for shown in images:
            yield from files.add_stored_layers(images, shown)
        for entry in filter(None, map(by_id.get, wanted[-reader.MOST_LAYERS :])):
            has_turn = not (entry.is_listed and any(one.entry.is_listed for one in images))
            if not entry.is_open and entry.source.paths and has_turn:
                with suppress(ValueError, OSError):  # its file has gone, or changed
                    read = yield from files.read_entry(project, entry)
                    yield from files.open_entry(images, display, entry, read)
        recognised = [shown for shown in images if shown.entry.id in stored_ids]
        if images.current is None and recognised:
            images.choose(recognised[-1].source.layer, recognised[-1].layer, project.kind)
    project.note_edit()
