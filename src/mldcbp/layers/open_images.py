"""Which layers of a viewer show which images of the project."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import product
from typing import Any

from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer, Shapes

from mldcbp.core.image import PlaneIndex
from mldcbp.datasets.source import Content, ImageSource
from mldcbp.layers import appearance
from mldcbp.layers.annotated_layer import AnnotatedLayer
from mldcbp.layers.layer_image import LayerImage
from mldcbp.layers.result_layers import RESULT
from mldcbp.layers.strokes import is_our_strokes
from mldcbp.project import closing
from mldcbp.project.annotations import Kind
from mldcbp.project.entry import ImageEntry
from mldcbp.project.persistence import merge
from mldcbp.project.project import Project


class OpenImages:
    def __init__(self, viewer: Any, project: Project) -> None:
        self._viewer = weakref.ref(viewer)
        self.project = project
        self._open: dict[ImageLayer, AnnotatedLayer] = {}
        #: While napari removes a layer, no other may be added or removed.
        self.is_removing = False
        #: Meanwhile, layers show neither their last image nor their next one.
        self.is_refilling = False
        #: The pairs of entry and layer that were found not to be one image.
        self._compared: set[tuple[str, object]] = set()
        project.changed.connect(self.follow_look)
        viewer.layers.events.removing.connect(self._on_removing)
        viewer.layers.events.removed.connect(self._on_removed)

    def __iter__(self) -> Iterator[AnnotatedLayer]:
        return iter(list(self._open.values()))

    @property
    def viewer(self) -> Any:
        return self._viewer()

    @property
    def current(self) -> AnnotatedLayer | None:
        return self.showing(self.project.current)

    def showing(self, entry: ImageEntry | None) -> AnnotatedLayer | None:
        return next((shown for shown in self if shown.entry is entry), None)

    def user_layers(self, *kinds: type) -> list[Any]:
        added_by_user = (layer for layer in self.viewer.layers if RESULT not in layer.metadata)
        return [layer for layer in added_by_user if isinstance(layer, kinds)]

    def main_layers(self) -> list[ImageLayer]:
        """The Image layers that are not further channels of another."""
        images = self.user_layers(ImageLayer)
        sources = (
            self._open[i].source if i in self._open else LayerImage.guess(i, images) for i in images
        )
        channels = {layer for source in sources for layer in source.companions}
        return [layer for layer in images if layer not in channels]

    def layer(self, layer: Any) -> Any:
        """The viewer's layer, given itself, its name, or the proxy that plugins are handed."""
        if not isinstance(layer, str | Layer):
            raise TypeError(f"Give a layer or its name, not a {type(layer).__name__}.")
        if layer not in self.viewer.layers:
            raise ValueError(f"{layer!r} is not in the viewer. Add it first.")
        return self.viewer.layers[self.viewer.layers.index(layer)]

    def get(self, image: ImageLayer | str) -> AnnotatedLayer:
        """What belongs to an Image layer, or to the image of which it is a channel."""
        layer = self.layer(image)
        if not isinstance(layer, ImageLayer):
            raise TypeError(f"Give an Image layer, not {layer!r}.")
        self.recognise()
        for shown in self:
            if layer in shown.source.companions:
                return shown
        source = LayerImage.guess(layer, self.user_layers(ImageLayer))
        layer = layer if layer in self._open else source.layer
        return self._open.get(layer) or self.show(source, ImageEntry(ImageSource(source.file)))

    def show(self, source: LayerImage, entry: ImageEntry) -> AnnotatedLayer:
        """Make layers the ones that show an entry."""
        if entry not in self.project.entries:
            self.project.entries.append(entry)
        entry.source = replace(entry.source, content=entry.source.content or Content())
        entry.kinds |= {annotation.kind for annotation in entry.annotations}
        shown = self._open[source.layer] = AnnotatedLayer(source, entry, self.project)
        source.layer.events.data.connect(self._on_image)
        for name in ("scale", "translate", "rotate", "shear", "affine", "units"):
            getattr(source.layer.events, name).connect(self._on_edit)
        for layer, name in product(source.layers, appearance.EVENTS):
            getattr(layer.events, name).connect(self.follow_look)
        return shown

    def follow_look(self) -> None:
        """Let pictures show every image as the canvas shows the current one."""
        project, shown = self.project, self.current
        settings = project.objects.model or project.settings
        look = replace(project.look, cytoplasm=settings.cytoplasm or 0)
        if shown is not None and shown.source.channel_axis is None:
            layers = shown.source.layers
            look = replace(look, channels=appearance.look_of(layers), count=len(layers))
        project.set_look(look)

    def choose(self, image: ImageLayer | str, layer: Any, kind: Kind) -> AnnotatedLayer:
        """Make an image the current one, with the layer in which it is annotated."""
        shown = self.get(image)
        project = self.project
        layer = None if layer is None else self.layer(layer)
        allowed = Labels if kind is Kind.STROKE else Labels | Shapes
        if layer is not None and not isinstance(layer, allowed):
            raise TypeError(f"Regions come from a Labels or a Shapes layer, not from {layer!r}.")
        before = project.kind
        project.current = shown.entry
        project.set_kind(kind)
        try:
            self.attach(shown, layer, kind)
        except ValueError:
            project.set_kind(before)
            raise
        finally:
            project.changed.emit()
        return shown

    def attach(self, shown: AnnotatedLayer, layer: Any, kind: Kind) -> None:
        """Make a layer the one that holds an image's regions, or its strokes."""
        if layer is not None and kind is Kind.REGION:
            shown.use_regions(layer)
        self.sync(shown)
        if layer is not None and kind is Kind.STROKE:
            shown.use_strokes(layer)
        if layer is not None:
            self.watch(layer)

    def confine(self, shown: AnnotatedLayer, layer: Labels | Shapes | None) -> None:
        shown.use_regions(layer, confining=True)
        self.sync(shown)
        if layer is not None:
            self.watch(layer)

    def reset(self) -> None:
        """Start an empty project. The layers that stay are like newly opened ones."""
        self._open.clear()
        self._compared.clear()
        self.project.reset()
        self.project.note_edit()

    def watch(self, layer: Labels | Shapes) -> None:
        layer.events.data.connect(self._on_edit)
        layer.events.features.connect(self._on_edit)
        if isinstance(layer, Labels):
            layer.events.paint.connect(self._on_edit)

    def plane(self, shown: AnnotatedLayer) -> PlaneIndex:
        return shown.source.shown_plane(self.viewer)

    def sync(self, shown: AnnotatedLayer, *, verify: bool = True) -> None:
        shown.sync(self.plane(shown), verify=verify)

    def sync_all(self, *, verify: bool = True, strict: bool = True) -> None:
        """Every image that is in use. Unless `strict`, layers that do not fit are passed over."""
        self.recognise()
        for layer in self.main_layers():
            if "class" in layer.metadata:
                self.get(layer)
        for shown in self:
            entry = shown.entry
            is_current = shown.entry is self.project.current
            has_class = "class" in shown.source.layer.metadata
            if is_current or has_class or entry.annotations or shown.layers or entry.kinds:
                with nullcontext() if strict else suppress(ValueError):
                    self.sync(shown, verify=verify)

    def recognise(self) -> None:
        """Give closed images back to the layers that show their pixels."""
        closed = [e for e in self.project.entries if not e.is_open and e.source.signature]
        if not closed:
            return
        images = self.user_layers(ImageLayer)
        for same_name in (True, False):  # of equal images, each goes to its namesake
            for entry, layer in product(closed, images):
                is_waiting = not entry.is_open and entry in self.project.entries
                if is_waiting and (LayerImage(layer).file == entry.source.file) == same_name:
                    self._reopen_in(entry, layer)

    def _reopen_in(self, entry: ImageEntry, layer: ImageLayer) -> None:
        """Make a layer show a closed entry, if it has that entry's pixels."""
        if (pair := (entry.id, layer.unique_id)) in self._compared:
            return
        shown = self._open.get(layer)
        signature = entry.source.signature
        assert signature is not None
        # Two images with examples of their own stay two, unless one of them is from a file.
        was_closed = entry.source.revision or (shown and shown.entry.source.signature)
        is_twin = shown and shown.entry.annotations and was_closed
        paths = entry.source.paths
        is_copy = shown and shown.entry.is_listed and paths and paths[0].exists()
        if is_twin or is_copy or (source := self._reading_that_shows(entry, layer)) is None:
            if signature.channels == 1 or signature.shape[-2:] != LayerImage(layer).shape[-2:]:
                self._compared.add(pair)  # else its other channels may yet be opened
            return
        if shown is not None and (shown.entry.has_work or shown.entry.is_listed):
            merge(shown.entry, entry)
            self.project.entries.remove(entry)
            self.project.history.clear()
            return
        new = self.show(source, entry)
        if shown is not None:
            new.regions = None if entry.has_edited_regions else shown.regions
            self.project.entries.remove(shown.entry)
            if self.project.current is shown.entry:
                self.project.current = entry
        with suppress(ValueError):  # its regions may not fit; the next job says so
            self.sync(new)

    def _reading_that_shows(self, entry: ImageEntry, layer: ImageLayer) -> LayerImage | None:
        """How to read a layer, and perhaps others as its channels, so that it shows an entry."""
        reading = entry.source.reading
        signature = entry.source.signature
        assert signature is not None
        found: list[ImageLayer] = []
        channels = 0
        while channels < signature.channels:
            unused = [other for other in self.user_layers(ImageLayer) if other not in found]
            for other in unused if found else [layer]:
                with suppress(ValueError, IndexError, TypeError):  # it cannot be read in that way
                    image = LayerImage.read_as([other], reading).image()
                    if signature.matches(image, channels):
                        found.append(other)
                        channels += image.channels
                        break
            else:
                return None
        return LayerImage.read_as(found, reading)

    def unshared_layers(self, shown: AnnotatedLayer) -> list[Layer]:
        """Its regions and strokes, unless another open image uses them too."""
        shared = {layer for other in self if other is not shown for layer in other.layers}
        return [layer for layer in dict.fromkeys(shown.layers) if layer not in shared]

    def remove_layers(self, layers: list[Layer]) -> None:
        """As one batch, since napari collects garbage after each, which takes 0.3 s."""
        with self.viewer.layers.batched_update() if layers else nullcontext():
            for layer in layers:
                self.viewer.layers.remove(layer)

    @contextmanager
    def refilling(self) -> Iterator[None]:
        self.is_refilling = True
        try:
            yield
        finally:
            self.is_refilling = False

    def release(self, shown: AnnotatedLayer) -> None:
        """Close an image, but leave its layers in the viewer for another one."""
        with suppress(ValueError):  # its last edits
            self.sync(shown, verify=False)
        self._close(shown)

    def _close(self, shown: AnnotatedLayer) -> None:
        del self._open[shown.source.layer]
        self._compared.clear()
        closing.close(self.project, shown.entry)

    def _on_image(self, event: Any) -> None:
        if shown := self._open.get(event.source):
            with suppress(ValueError):
                if shown.entry.annotations and shown.has_other_pixels():
                    # The examples stay with the pixels that they were given on.
                    was_current = shown.entry is self.project.current
                    old = shown.entry
                    self._close(shown)
                    source = ImageSource(old.source.file, group=old.source.group)
                    new = self.show(shown.source, ImageEntry(source))
                    new.regions = shown.regions
                    self.project.current = new.entry if was_current else self.project.current
            self._on_edit(event)

    def _on_edit(self, event: Any) -> None:
        # Shapes announce each change before they make it, too.
        layer = event.source
        is_under_way = str(getattr(event, "action", "")).endswith("ing")
        for shown in self:
            if shown.is_writing or is_under_way:
                continue
            if layer is shown.source.layer or layer in shown.layers:
                if event.type in {"data", "paint"}:
                    shown.invalidate_checksum(layer)
                shown.moves += layer is shown.source.layer
                if event.type == "paint":  # napari announces a stroke before its pixels change
                    self.project.revision += 1
                    self.project.edited.emit()
                elif not isinstance(layer, Shapes) or len(layer.features) == layer.nshapes:
                    with suppress(ValueError):  # layers that do not fit are refused by the next job
                        self.sync(shown, verify=False)
                    self.project.changed.emit()

    def _on_removing(self) -> None:
        self.is_removing = True
        # napari 0.10 sends a removal's OpenGL commands to whichever context is current, and
        # can crash at the next paint if that is the window's and not the canvas's.
        with suppress(AttributeError):  # there may be no window
            self.viewer.window._qt_viewer.canvas.native.makeCurrent()

    def _on_removed(self, event: Any) -> None:
        gone = event.value
        try:
            for shown in self:
                if gone in (shown.source.layer, *shown.layers):
                    with suppress(ValueError):  # its last edits
                        self.sync(shown, verify=False)
                if gone is shown.source.layer or gone in shown.source.companions:
                    self._close(shown)
                shown.regions = None if gone is shown.regions else shown.regions
                shown.strokes = None if gone is shown.strokes else shown.strokes
                shown.within = None if gone is shown.within else shown.within
            self.project.changed.emit()
        finally:
            self.is_removing = False


def kind_of(layer: Layer | None, *, strokes: bool = False) -> Kind:
    if strokes or is_our_strokes(layer):
        return Kind.STROKE
    return Kind.IMAGE if layer is None else Kind.REGION
