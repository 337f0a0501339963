"""Classifying what the user is looking at, and no more."""

from contextlib import suppress

from mldcbp.layers import navigation
from mldcbp.layers.annotated_layer import AnnotatedLayer
from mldcbp.layers.display import Display
from mldcbp.layers.open_images import OpenImages
from mldcbp.project import maps, prediction
from mldcbp.project.annotations import Kind
from mldcbp.project.jobs import Steps


def follow_view(images: OpenImages, display: Display) -> Steps[None]:
    project, shown = images.project, images.current
    if shown is None:
        return
    entry = shown.entry
    plane = images.plane(shown)
    kind = project.kind
    if project.model is None:
        if kind is Kind.REGION:
            yield from prediction.measure_ahead(project, entry, plane)
    elif kind is not Kind.STROKE:
        if entry.regions_of_kind(kind) is not None:
            yield from predict_planes(images, display, shown, every_plane=False)
    elif maps.is_too_large_for_live(project, entry):
        yield from maps.preview(project, entry, plane, navigation.part_in_view(images, shown))
    else:
        yield from maps.predict_map(project, entry)


def predict_planes(
    images: OpenImages, display: Display, shown: AnnotatedLayer, *, every_plane: bool
) -> Steps[None]:
    """The chosen image, and with it every whole image, or every image on show beside it."""
    project = images.project
    kind = project.kind
    shown.source.check_view(images.viewer)
    plane = None if every_plane else images.plane(shown)
    yield from prediction.predict(project, shown.entry, kind, plane)
    others = [images.get(layer) for layer in images.main_layers()] if kind is Kind.IMAGE else images
    with display.paused():
        for other in others:
            is_seen = other.source.layer.visible and kind in other.entry.kinds
            if other is not shown and (not other.layers if kind is Kind.IMAGE else is_seen):
                with suppress(ValueError):  # its row in the table gives the reason
                    images.sync(other, verify=False)
                    yield from prediction.predict(project, other.entry, kind, images.plane(other))
