"""Which layers can divide an image, and which the user most likely means."""

from typing import NamedTuple

import numpy as np
from napari.layers import Image, Labels, Layer, Shapes

from mldcbp.batch.names import stem_of
from mldcbp.batch.source import origin_of
from mldcbp.core.messages import Refusal
from mldcbp.core.resampling import working_downsample
from mldcbp.layers.binding import OpenImages, ShownImage
from mldcbp.layers.geometry import MOST_NEW_CLASSES, is_our_strokes, labels_on
from mldcbp.layers.layer_image import LayerImage
from mldcbp.project.cells import Cells, WholeImages
from mldcbp.project.project import Project
from mldcbp.project.task import Task
from mldcbp.project.tissue import Tissue

_AXIS_WORDS = {"Z": "slices", "T": "frames", "R": "positions"}


class Target(NamedTuple):
    """What is classified. Regions and strokes may have no layer yet."""

    task_type: type[Task] = WholeImages
    layer: Layer | None = None


def targets(images: OpenImages, kinds: tuple[type, ...]) -> list[tuple[str, Target]]:
    """List the layers of some types that could hold regions, by their names."""
    layers = images.user_layers(*kinds)
    return [(layer.name, Target(Cells, layer)) for layer in layers if not is_our_strokes(layer)]


def likely_target(images: OpenImages, shown: ShownImage, *, to_classify: bool) -> Target:
    """Guess what is meant: what was used with this image, or a layer that came with it."""
    project = images.project
    entry = shown.entry
    source = shown.source
    chosen = project.task_type
    used = [task for task in (chosen, WholeImages, Cells, Tissue) if task.name in entry.tasks]
    used = [chosen] if entry.is_listed else used
    if used:
        last = Target(used[0], shown.layer_for(used[0]))
        if last != Target(Cells) and (to_classify or last.task_type is not Tissue):
            return last
    for layer in _near(images, shown):
        if target := target_for(layer, source, to_classify=to_classify):
            return target
    if not to_classify or "class" in source.layer.metadata:
        return Target()
    is_slide = source.layer.multiscale or (
        source.layer.rgb and len(images.main_layers()) == 1 and not entry.is_listed
    )
    first_guess = Tissue if is_slide else Cells
    return Target(used[0] if used else chosen if _is_under_way(project) else first_guess)


def likely_cells(images: OpenImages, shown: ShownImage) -> Layer | None:
    """Find the layer that most likely holds an image's cells, if it has any."""
    if shown.regions is not None and origin_of(shown.entry.source.regions) != "drawn":
        return shown.regions
    offers = (target_for(layer, shown.source, to_classify=True) for layer in _near(images, shown))
    cells = (one.layer for one in offers if one and one.task_type is Cells)
    return next((layer for layer in cells if isinstance(layer, Labels)), None)


def _near(images: OpenImages, shown: ShownImage) -> list[Layer]:
    """List the layers that came with an image or are named after it, the likeliest first."""
    source = shown.source
    layers = images.user_layers(Image, Labels, Shapes)
    pictures = images.main_layers()
    after = layers[layers.index(source.layer) + 1 :]
    along = after[: next((n for n, layer in enumerate(after) if layer in pictures), None)]
    stem = source.layer.name if not source.companions else stem_of(source.file)
    named = [
        candidate
        for candidate in layers
        if candidate.name.startswith(stem) and not candidate.name[len(stem) :][:1].isdigit()
    ]
    return [*(layers if len(pictures) == 1 else ()), *along, *named][::-1]


def has_cells_in_use(images: OpenImages, shown: ShownImage) -> bool:
    """Say whether an image's segmentation is part of a folder, or of work that has begun."""
    is_in_use = shown.entry.is_listed or _is_under_way(images.project)
    return is_in_use and isinstance(shown.regions, Labels)


def _is_under_way(project: Project) -> bool:
    document = project.document
    return project.task.has_model or bool(document.cells.examples or document.tissue.examples)


def target_for(layer: Layer, source: LayerImage, *, to_classify: bool) -> Target | None:
    """Guess what a layer is for, if it can be used with the image at all."""
    if not isinstance(layer, Labels):
        return Target(Cells, layer) if isinstance(layer, Shapes) else None
    try:
        labels_on(layer, source)
    except Refusal:
        return None
    if is_our_strokes(layer):
        return Target(Tissue, layer) if to_classify else None
    named_so = any(word in layer.name.lower() for word in ("stroke", "scribble"))
    blank = isinstance(layer.data, np.ndarray) and layer.data.size < 2**26 and not layer.data.any()
    return Target(Tissue if to_classify and (named_so or blank) else Cells, layer)


def may_hold_classes(layer: Layer, known: int) -> bool:
    """Tell a layer of classes from a segmentation, which has far more values."""
    if not isinstance(layer, Labels):
        return True
    return (
        isinstance(layer.data, np.ndarray)
        and int(layer.data.max(initial=0)) <= known + MOST_NEW_CLASSES
    )


def working_resolution(source: LayerImage, task_type: type[Task]) -> float:
    """Say how many of an image's pixels across make one that training measures."""
    is_chosen = source.downsample or task_type is not Tissue or not source.layer.multiscale
    return (source.downsample or 1.0) if is_chosen else working_downsample(source.image())


def describe_reading(source: LayerImage, task_type: type[Task]) -> str:
    """Say in a few words how an image is read."""
    if source.undecided:
        return "Channels or planes? Choose"
    *planes, height, width = source.shape
    layer = source.layer
    layer_channels = (
        1 if source.channel_axis is None else layer.level_shapes[0][source.channel_axis]
    )
    count = (3 if layer.rgb else layer_channels) * len(source.layers)
    colour = "grey" if count == 1 else "RGB" if layer.rgb and count == 3 else f"{count} channels"
    downsample = working_resolution(source, task_type)
    parts = [f"{round(height / downsample)}×{round(width / downsample)}", colour]
    parts += [
        f"{n} {_AXIS_WORDS.get(a, 'planes')}" for n, a in zip(planes, source.letters, strict=True)
    ]
    if source.pixel_size or downsample != 1:
        parts.append(describe_resolution(source, downsample))
    return ", ".join(parts + (["tracks"] if source.reading().tracks else []))


def describe_resolution(source: LayerImage, downsample: float) -> str:
    if source.pixel_size and source.reading().calibrated:
        return f"{source.pixel_size[1] * downsample:.3g} µm per pixel"
    return "full size" if downsample == 1 else f"1/{downsample:.3g} size"
