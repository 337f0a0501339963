"""What the user should do next, and what they should know."""

from mldcbp.layers import finding
from mldcbp.layers.workspace import Workspace
from mldcbp.project.task import Task

NO_IMAGE = "Press Open a folder, or open one image. Or try File > Open Sample > MLD-CBP texture."
HOW_TO_MEND = (
    "Click a missed cell to outline it, or a wrong outline to remove it. Drag from one piece "
    "across others to join them."
)


def training_needs(task: Task) -> str:
    """Say what training is waiting for, if anything."""
    return "" if len(task.lesson.counts) > 1 else "Waiting for examples of at least two classes."


def next_step(space: Workspace) -> str:
    """Say what the user should do next."""
    task = space.project.task
    view = space.view
    if (shown := space.images.current) is None:
        return NO_IMAGE
    is_classified = view.has_results(shown)
    if is_classified and task.lesson.opened:
        return (
            "This model was trained elsewhere, so Live is paused. Train replaces it, using only "
            "the examples here."
        )
    if hint := view.hint(shown, is_classified=is_classified):
        return hint
    if task.trained:
        return "Press Predict to classify this image."
    if task.can_ask and not task.lesson.examples and len(task.classes) < 2:
        return "Press Teach, and name what it shows you. Or press Add class, and click examples."
    if len(task.classes) < 2:
        return f"Press Add class for each kind of {task.noun} you can see."
    if training_needs(task):
        return f"Choose a class (keys 1–9), then {view.gesture}."
    return f"Press Train. For more examples, choose a class and {view.gesture}."


def key_help(layer_help: str, taken: int) -> str:
    """Rewrite napari's hints for a layer, without those for the keys that choose classes."""
    if not taken:
        return layer_help
    keys = tuple(f"use <{number}> " for number in range(1, taken + 1))
    others = [hint for hint in layer_help.split(", ") if hint and not hint.startswith(keys)]
    numbers = "<1>" if taken == 1 else f"<1> to <{taken}>"
    return ", ".join([f"use {numbers} to choose a class", *others])


def caveats(space: Workspace) -> str:
    """Remark on the objects that were just found, or on the last training and prediction."""
    task = space.project.task
    entries = task.document.entries
    finder = task.document.collection.finder
    shown = space.images.current
    notes = []
    count = shown and shown.regions and shown.regions.metadata.get(finding.COUNT)
    if count is not None and finder and not task.document.cells.examples:
        advice = finder.advice or "If they look wrong, change the width."
        notes.append(f"Found {count:,} objects. {advice}")
    unlisted = (image for image in task.lesson.examples if not entries[image].is_listed)
    if closed := [image for image in unlisted if not task.snapshot.is_open(image)]:
        notes.append(f"Closed images whose examples still count: {len(closed)}.")
    notes += space.view.caveats(shown) if shown else []
    if (
        shown
        and shown.picture
        and task.model
        and (scale := task.model.input_spec_.note(shown.picture))
    ):
        notes.append(f"This image is {scale}.")
    return " ".join(notes)
