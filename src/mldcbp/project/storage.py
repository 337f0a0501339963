"""The pixels of closed images: in their files, in memory, or in a temporary folder."""

import tempfile
import uuid
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.core.image import as_array
from mldcbp.core.messages import naming
from mldcbp.core.tiles import TILE_SIDE
from mldcbp.project.entry import Content, ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.project import Project

#: Beyond so many bytes of closed images, the oldest go to the temporary folder.
MOST_BYTES_CLOSED = 2**29


def hold(project: Project, entry: ImageEntry, *, find: bool = True) -> Steps[None]:
    """Have an entry's pixels and regions at hand, reading or finding what is not."""
    before, finder = replace(entry), project.finder if find else None
    if before.content.image is None or before.lacks_regions(finder):
        with naming(entry.name):
            content = yield Task("Reading", lambda progress: before.read(finder, progress))
        if entry.content is before.content:
            entry.content = content


def close(project: Project, entry: ImageEntry) -> None:
    """Keep of an image what training and the results need, now that no layer shows it."""
    entry.is_open = False
    entry.remember_pixels()
    content = entry.content
    if not (entry.annotations or entry.in_results):
        project.entries.remove(entry)
    elif entry.is_listed and not entry.annotations and not entry.has_own_regions:
        entry.content = content.changed(image=None, regions=None)
    if project.current is entry:
        project.current = None
    held = 0
    for other in reversed(project.entries):
        if not other.is_open and (size := bytes_in_memory(other.content)):
            held += size
            if held > MOST_BYTES_CLOSED:
                other.content = _on_disk(other.content)


def bytes_in_memory(content: Content) -> int:
    arrays = content.image and content.image.data, content.regions and content.regions.source
    return sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))


def _on_disk(content: Content) -> Content:
    image, regions = content.image, content.regions
    return replace(
        content,
        image=image and replace(image, data=_stored(image.data), coarser_levels=()),
        regions=regions and replace(regions, source=_stored(regions.source)),
    )


def _stored(array: Any) -> Any:
    if not isinstance(array, np.ndarray):
        return array
    import zarr

    plain = (
        np.ma.filled(array.astype(float), np.nan) if np.ma.is_masked(array) else np.asarray(array)
    )
    chunks = (*[1] * (array.ndim - 2), TILE_SIDE, TILE_SIDE)
    path = Path(_scratch_folder().name, uuid.uuid4().hex)
    return as_array(zarr.create_array(path, data=plain, chunks=chunks))


@cache
def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="mldcbp-", ignore_cleanup_errors=True)
