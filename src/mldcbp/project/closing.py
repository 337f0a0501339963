"""What is kept of an image once its pixels go: its signature, and the crops of its examples."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from mldcbp.batch.cache import ArrayFile, FeatureCache
from mldcbp.classifier.maps.strokes import at_working_resolution
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.datasets.signature import Signature
from mldcbp.project.annotations import Annotation, Kind
from mldcbp.project.crops import Cropper, crops_of, has_better_crops
from mldcbp.project.entry import ImageEntry
from mldcbp.project.project import Project
from mldcbp.project.training import input_spec

#: A larger crop, such as a whole image that is an example, waits in a temporary file.
_MOST_CROP_BYTES = 2**20


@dataclass(frozen=True)
class Closer:
    """Closes copies of entries. It holds the project as it was, so a worker may use it."""

    #: With every family, since any of them may be switched on later.
    settings: TextureClassifier
    window: int
    annotated: Sequence[ImageEntry]
    cache: FeatureCache

    @classmethod
    def of(cls, project: Project) -> "Closer":
        annotated = [replace(entry) for entry in project.entries if entry.annotations]
        settings = TextureClassifier(
            scales=project.settings.scales, cytoplasm=project.settings.cytoplasm
        )
        return cls(settings, project.window, annotated, project.cache)

    def closed(self, entry: ImageEntry, earlier: Sequence[Annotation] = ()) -> ImageEntry:
        """A copy without pixels. It has crops for the `earlier` annotations too."""
        source = replace(entry.source, content=None)
        if (image := entry.image) is None:
            return replace(entry, source=source)
        if entry.is_listed and not (entry.has_work or earlier):  # its file may change freely
            return replace(entry, source=replace(source, signature=None, revision=""), crops=())
        signature = Signature.of(image, [annotation.outline for annotation in entry.annotations])
        closed = replace(entry, source=replace(source, signature=signature), crops=())
        present = {annotation.id for annotation in entry.annotations}
        extra = {a.id: a for a in earlier if a.id not in present}.values()
        with_extra = replace(entry, annotations=(*entry.annotations, *extra))
        with_extra.placements()  # now, while its regions are at hand
        for kind in filter(with_extra.of_kind, Kind):
            if has_better_crops(with_extra, kind):
                closed.crops += tuple(crops_of(with_extra, kind))
                continue
            cropper = self._cropper(entry, kind)
            if kind is Kind.REGION:
                closed.crops += tuple(cropper.objects([a for a in extra if a.kind is kind]))
                closed.crop_margin = cropper.margin
            else:
                cut = cropper.stroke if kind is Kind.STROKE else cropper.whole
                closed.crops += tuple(map(cut, with_extra.of_kind(kind)))
        closed.map_downsample = at_working_resolution(image, source.reading.downsample).downsample
        return closed

    def _cropper(self, entry: ImageEntry, kind: Kind) -> Cropper:
        """It cuts at the pixel size at which all examples of this kind are measured."""
        window = self.window if kind is Kind.STROKE else None
        by_id = {peer.id: peer for peer in self.annotated if peer.of_kind(kind)} | {entry.id: entry}
        peers = [(peer, kind) for peer in by_id.values()]
        spec = input_spec(self.settings, [(entry, kind)], window)
        spec = replace(spec, pixel_size=input_spec(self.settings, peers, window).pixel_size)
        return Cropper(entry, spec, self.cache, window)


def keep_closed(entry: ImageEntry, closed: ImageEntry) -> None:
    """Give an entry of the project what `Closer.closed` made of it."""
    entry.source = closed.source
    entry.crops = tuple(map(_out_of_memory, closed.crops))
    entry.crop_margin = closed.crop_margin
    entry.map_downsample = closed.map_downsample


def close(project: Project, entry: ImageEntry) -> None:
    """Let go of an image's pixels, now that no layer shows it."""
    keep_closed(entry, Closer.of(project).closed(entry, project.earlier_annotations(entry)))
    project.maps.pop(entry, None)
    if not (entry.has_work or entry.kinds or entry.is_listed):
        project.entries.remove(entry)
    if project.current is entry:
        project.current = None


def _out_of_memory(crop: AnnotatedImage) -> AnnotatedImage:
    pixels = crop.image.data
    if type(pixels) is np.ndarray and pixels.nbytes > _MOST_CROP_BYTES:
        import dask.array

        with suppress(OSError):  # on a full disk it stays in memory
            stored = dask.delayed(ArrayFile(pixels).load, pure=False)()
            lazy = dask.array.from_delayed(stored, pixels.shape, pixels.dtype)
            return replace(crop, image=replace(crop.image, data=lazy))
    return crop
