"""Which tissue or region each object of the results lies in."""

import zlib
from collections.abc import Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from mldcbp.batch.compartments import Compartments
from mldcbp.batch.engine import Outcome, on_one_bar
from mldcbp.classifier.objects.tables import as_classified
from mldcbp.core.messages import Message
from mldcbp.core.parallel import Progress
from mldcbp.core.schema import Columns, with_columns
from mldcbp.project.entry import ImageEntry
from mldcbp.project.jobs import Steps, Task
from mldcbp.project.project import Project


def compartments_of(project: Project) -> Compartments:
    model = project.tissue.model
    if model is None or model.job_ != "maps":
        return Compartments(border_of=project.distance_to or None)
    # A distance to a tissue that has been renamed or removed is no longer asked for.
    border_of = project.distance_to if project.distance_to in model.classes_ else None
    return Compartments(copy(model), project.window, border_of)


def with_places(
    project: Project, outcomes: Mapping[ImageEntry, Outcome]
) -> Steps[dict[ImageEntry, Outcome]]:
    """Add the columns of `Compartments`. Only images of which something has changed are read."""
    compartments = compartments_of(project)
    cache = project.cache
    assert project.objects.model is not None
    spec = project.objects.model.input_spec_
    bases = {
        entry: basis(project, entry, outcome.rows)
        for entry, outcome in outcomes.items()
        if not outcome.error and compartments.has_work(outcome.rows, entry.source, entry.within)
    }
    known = {entry: project.places.get(entry, (None, {})) for entry in bases}
    pending = {entry: replace(entry) for entry in bases if known[entry][0] != bases[entry]}
    errors = {}

    def work(progress: Progress | None) -> None:
        on_image, on_tile = on_one_bar(progress)
        for done, (entry, frozen) in enumerate(pending.items()):
            on_image(done, len(pending))
            try:
                annotated = as_classified(spec, cache.load(frozen.source))
                rows = outcomes[entry].rows
                found = compartments.of(rows, frozen.source, annotated, frozen.within, on_tile)
                known[entry] = bases[entry], found
            except (ValueError, OSError) as error:
                errors[entry] = Message.of(error)

    try:
        if pending:
            yield Task("Placing the objects", work)
    finally:  # a cancel keeps what is finished
        project.places |= known.copy()
    placed = dict(outcomes)
    for entry, (_, columns) in known.items():
        rows = with_columns(outcomes[entry].rows, columns)
        placed[entry] = outcomes[entry]._replace(rows=rows, error=errors.get(entry))
    return placed


def basis(project: Project, entry: ImageEntry, rows: Columns) -> object:
    """Everything that the places of some rows depend on."""
    chosen = compartments_of(project)
    model = chosen.model
    tissue = model and (model.head_, model.classes_.tolist(), model.background_, model.min_area_)
    order = zlib.crc32(np.asarray(rows.get("centroid_row", []), float).tobytes())
    return (
        tissue,
        model and chosen.window,
        chosen.border_of,
        entry.source.version(),
        entry.within,
        order,
    )
