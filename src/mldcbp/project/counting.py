"""From raw images to counts: choosing a finder, recounting squares, and learning from them."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.batch.listing import estimate_finder
from mldcbp.batch.placing import check_compartment_name
from mldcbp.core.image import Image
from mldcbp.core.messages import Refusal
from mldcbp.core.outlines import is_ignored
from mldcbp.core.parallel import Progress
from mldcbp.project.cells import Cells
from mldcbp.project.document import ImageId
from mldcbp.project.jobs import Steps, Work
from mldcbp.project.project import Project
from mldcbp.results.counts import MOST_SQUARES, CountCheck, Recount, readable_files
from mldcbp.results.shares import NO_CLASS
from mldcbp.results.table import Results
from mldcbp.segmentation.estimating import mean_pixel_size
from mldcbp.segmentation.finder import ObjectFinder
from mldcbp.segmentation.learning import MarkedSquare, learn_finder


def choose_finder(task: Cells, image: ImageId, options: dict[str, Any]) -> Steps[ObjectFinder]:
    """Estimate what the options of `find_objects` leave open, from all of an image's folder."""
    snapshot = task.snapshot
    collection = task.document.collection
    peers = collection.listed if image in collection.listed else [image]
    sources = list(map(snapshot.source, peers))
    diameter = options.get("diameter")
    others = options | {"diameter": None}

    def work(_: object) -> ObjectFinder:
        inputs = [source.with_regions(None).version() for source in sources], others
        with suppress(Refusal) if diameter else nullcontext():  # it may need the diameter
            return task.memo.get(("finder",), inputs, partial(estimate_finder, sources, **others))
        return estimate_finder(sources, **options)

    finder = yield Work("Estimating the size", work)
    if diameter is None or (picture := snapshot.picture(image)) is None:
        return finder
    finder = replace(finder, diameter=diameter, pixel_size=mean_pixel_size(picture))
    learnt = collection.finder
    if learnt and learnt.weights:  # another width does not undo what it has learnt
        kept = replace(finder, contrast=learnt.contrast, weights=learnt.weights)
        if kept == replace(learnt, diameter=kept.diameter, pixel_size=kept.pixel_size):
            return kept
    return finder


def draw_squares(
    project: Project, results: Results, count: int, earlier: CountCheck, seed: int | None = None
) -> Steps[CountCheck]:
    """Add squares to a check, and make that the project's."""
    task = project.task
    if not (isinstance(task, Cells) and task.by_region):
        raise Refusal("Squares are for counting cells. Choose those, or make a spot check.")
    if not 2 <= count <= MOST_SQUARES:
        raise Refusal(f"Ask for 2 to {MOST_SQUARES:,} squares, not {count}.")
    if earlier.of:
        task.classes.find(earlier.of)
    compartments = list(filter(None, results.areas["compartment"].unique()))
    if earlier.within and not compartments:
        raise Refusal("There are no compartments. Map the tissue or draw regions first.")
    check_compartment_name(earlier.within, compartments)
    territories = yield from task.territories(readable_files(results.rows))
    random = np.random.default_rng(seed)
    check = yield Work(
        "Drawing", lambda _: earlier.drawing(count, results.rows, territories, random)
    )
    check = replace(check, drawn_from=tuple(task.images))
    project.edit(replace(project.document, count_check=check))
    return check


def current_check(project: Project) -> CountCheck:
    """Give the count check, or say why there is none."""
    if check := project.cells.count_check:
        return check
    if project.document.count_check:
        raise Refusal("The squares were drawn from other images. Start a new check.")
    raise Refusal("There is no count check. Start one first.")


def checked_counts(results: Results, summary: pd.DataFrame) -> pd.DataFrame:
    """Cut a summary that a count check has corrected down to its counts and densities."""
    if not (isinstance(results.check, Recount) and "checked" in summary):
        raise Refusal("Recount at least two squares that the finder has not learnt from.")
    rows = summary[(summary["level"] == "all") & ~summary["class"].map(is_ignored)]
    table = rows[["class", "compartment"]].assign(raw=rows["raw_count"])
    names = {"count": "corrected", "count_low": "low", "count_high": "high"}
    counts = table.join(rows[list(names)][rows["checked"]].rename(columns=names))
    densities = counts[["raw", *names.values()]].div(rows["mm2"].where(rows["mm2"] > 0), axis=0)
    counts = counts.join(densities.add_suffix("_per_mm2"))
    return counts[counts["class"] != NO_CLASS].reset_index(drop=True)


def fit_finder(project: Project) -> Steps[ObjectFinder]:
    """Fit the project's finder to the squares that have been recounted."""
    task = project.cells
    squares = [one for one in current_check(project).squares if one.cells is not None]
    if not squares:
        raise Refusal("There is nothing to learn from. Recount some squares first.")
    if (finder := usable_finder(task)) is None:
        raise Refusal("These objects are not the finder's. Press Find cells first.")
    files = list(dict.fromkeys(square.file for square in squares))

    def marked() -> Iterator[tuple[Image, list[MarkedSquare]]]:
        for file in files:
            own = (one for one in squares if one.file == file)
            marks = [MarkedSquare(one.box, one.centres, one.draws / one.chance) for one in own]
            yield task.source(task.images[file]).read(), marks

    def work(progress: Progress | None) -> ObjectFinder:
        return learn_finder(finder, marked(), len(files), progress)

    return (yield Work("Learning", work))


def usable_finder(task: Cells) -> ObjectFinder | None:
    """Give the project's finder, if it found the objects of any image of the results."""
    entries = task.document.entries
    were_found = any(entries[image].has_found_regions for image in task.images.values())
    return task.document.collection.finder if were_found else None
