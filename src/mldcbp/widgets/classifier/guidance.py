"""What the user should do next, and what they should know."""

import pandas as pd
from napari.layers import Shapes

from mldcbp.classifier.objects.tables import OTHER_EXPOSURE
from mldcbp.layers import finding
from mldcbp.layers.workspace import Workspace
from mldcbp.project import folders, maps, prediction, results
from mldcbp.project.annotations import Kind
from mldcbp.project.project import Project

NO_IMAGE = "Press Open a folder, or open one image. Or try File > Open Sample > MLD-CBP texture."
_SUBJECTS = {Kind.REGION: "cell", Kind.STROKE: "tissue", Kind.IMAGE: "image"}


def training_needs(project: Project) -> str:
    """Empty if training may be tried."""
    enough = len(project.example_counts(strokes=project.kind is Kind.STROKE)) > 1
    return "" if enough else "Waiting for examples of at least two classes."


def can_teach(project: Project) -> bool:
    """Whether there are objects to ask about, or else a folder of whole images."""
    entries = results.entries_in_results(project).values()
    has_objects = project.kind is Kind.REGION and any(entry.source.regions for entry in entries)
    return project.kind is not Kind.STROKE and (has_objects or len(entries) > 1)


def next_step(space: Workspace) -> str:
    project = space.project
    shown = space.images.current
    if shown is None:
        return NO_IMAGE
    entry = shown.entry
    painting = project.kind is Kind.STROKE
    found = (
        maps.shown_map(project, entry)
        if painting
        else prediction.tables(project, entry, project.kind)
    )
    if project.kind is Kind.REGION and shown.regions is None:
        if entry.is_listed and not any(e.source.regions for e in folders.listed(project)):
            return "To classify cells, press Find objects. To classify whole images, press Teach."
        return (
            "Press Find objects, or open this image's mask. If a mask opens as an image, "
            "right-click its layer and choose Convert to Labels."
        )
    if project.active.model_is_adopted:
        return (
            "This model was trained elsewhere, so Live is paused. Train replaces it, using only "
            "the examples here."
            if found
            else "Press Predict to classify this image."
        )
    if isinstance(shown.layer, Shapes) and shown.layer.nshapes and not len(project.classes):
        return (
            "For the cells in these shapes, press Find inside shapes. To classify the "
            "shapes themselves, press Add class."
        )
    if painting and not len(project.classes):
        return (
            "Press Add class for each kind of tissue. To classify cells instead, "
            "change the choice under Classify."
        )
    if can_teach(project) and not project.example_counts() and len(project.classes) < 2:
        return "Press Teach, and name what it shows you. Or press Add class, and click examples."
    if len(project.classes) < 2:
        return f"Press Add class for each kind of {_SUBJECTS[project.kind]} you can see."
    if isinstance(shown.layer, Shapes) and not shown.layer.nshapes:
        return "Draw some shapes. Then choose a class and click one."
    how = "paint a stroke on it" if painting else "click a few that have it"
    if training_needs(project):
        return f"Choose a class (keys 1–9), then {how}."
    if project.model is None:
        return f"Press Train. For more examples, choose a class and {how}."
    if isinstance(found, maps.MapResult):
        return "Paint where the map is wrong." + (
            " Predict maps all of the image." if not found.whole else ""
        )
    if not found:
        return "Press Predict to classify this image."
    onwards = "then Next image" if len(folders.listed(project)) > 1 else "then see Results"
    return f"Filled: examples. Outlined: predicted. Click or Shift-drag to correct, {onwards}."


def key_help(layer_help: str, taken: int) -> str:
    """napari's hints for a layer, without those for the number keys that choose classes."""
    if not taken:
        return layer_help
    keys = tuple(f"use <{number}> " for number in range(1, taken + 1))
    others = [hint for hint in layer_help.split(", ") if hint and not hint.startswith(keys)]
    numbers = "<1>" if taken == 1 else f"<1> to <{taken}>"
    return ", ".join([f"use {numbers} to choose a class", *others])


def caveats(space: Workspace) -> str:
    """About the objects that were just found, or the last training and prediction."""
    project = space.project
    shown = space.images.current
    notes = []
    entry = project.current
    count = shown and shown.regions and shown.regions.metadata.get(finding.COUNT)
    if count is not None and project.finder and not project.example_counts():
        advice = project.finder.advice or "If they look wrong, change the width."
        notes.append(f"Found {count:,} objects. {advice}")
    kinds = [Kind.STROKE] if project.kind is Kind.STROKE else [Kind.REGION, Kind.IMAGE]
    if entry and project.kind is Kind.REGION and entry.regions and (kept := entry.detached()):
        notes.append(
            f"Examples that no longer lie on an object: {len(kept)}. They keep their outlines and "
            "still count; click one to remove it."
        )
    closed = [
        e for e in project.entries if not (e.is_open or e.is_listed) and any(map(e.of_kind, kinds))
    ]
    if closed:
        notes.append(f"Closed images whose examples still count: {len(closed)}.")
    if entry and (tables := list(prediction.tables(project, entry, project.kind).values())):
        table = pd.concat(
            [frame_table[["predicted", "unfamiliar", "note"]] for frame_table in tables]
        )
        if unclassified := table["predicted"].isna().sum():
            reason = table["note"][table["predicted"].isna()].mode()[0]
            notes.append(f"Unclassified: {unclassified} ({reason}).")
        if table["note"].str.contains(OTHER_EXPOSURE).any():
            notes.append(f"In this image {OTHER_EXPOSURE}. Check its exposure.")
        elif unfamiliar := table["unfamiliar"].sum():
            notes.append(f"Unlike any example: {unfamiliar} of {len(table)}.")
    image = entry and entry.image
    if image and project.model and (scale := project.model.input_spec_.note(image)):
        notes.append(f"This image is {scale}.")
    return " ".join(notes)
