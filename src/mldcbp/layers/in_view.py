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
    entry, plane = shown.entry, images.plane(shown)
    is_map = entry.kind is Kind.STROKE
    if project.model is None or (project.model.job_ == Kind.STROKE and not is_map):
        yield from prediction.measure_ahead(project, entry, plane)
    elif not is_map:
        if entry.regions_of_kind(entry.kind) is not None:
            yield from predict_planes(images, display, shown, every_plane=False)
    elif project.model.job_ == Kind.STROKE or entry.in_results:
        if maps.is_too_large_for_live(project, entry):
            yield from maps.preview(project, entry, plane, navigation.part_in_view(images, shown))
        else:
            yield from maps.predict_map(project, entry)


def predict_planes(
    images: OpenImages, display: Display, shown: AnnotatedLayer, *, every_plane: bool
) -> Steps[None]:
    """The chosen image, and with it every whole image, or every image on show beside it."""
    shown.source.check_view(images.viewer)
    yield from prediction.predict(
        images.project, shown.entry, None if every_plane else images.plane(shown)
    )
    kind = shown.entry.kind
    others = [images.get(layer) for layer in images.main_layers()] if kind is Kind.IMAGE else images
    with display.paused():
        for other in others:
            seen = other.source.layer.visible and other.entry.in_results
            if other is not shown and other.entry.kind is kind and (seen or kind is Kind.IMAGE):
                with suppress(ValueError):  # its row in the table gives the reason
                    images.sync(other, verify=False)
                    yield from prediction.predict(images.project, other.entry, images.plane(other))
