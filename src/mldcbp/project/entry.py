"""One image of a project: its pixels or where they are, its regions, and its annotations."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import Image, PlaneIndex
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import Regions
from mldcbp.io.images.reading import read_image, read_objects
from mldcbp.io.regions.reading import is_roi_file, read_rois
from mldcbp.project.annotations import Annotation, Kind, ObjectKey, object_under, without_conflicts
from mldcbp.project.swatches import Swatch, shows, take_swatches
from mldcbp.segmentation.finder import ObjectFinder


@dataclass(frozen=True)
class SourceFiles:
    """Where an image and its regions can be read again."""

    #: One file, or one for each channel.
    paths: tuple[Path, ...] = ()
    series: str = ""
    axes: str | None = None
    #: Only while the regions are as that file has them.
    regions: Path | None = None

    def read_image(self) -> Image:
        first, *others = (
            read_image(p, series=self.series or None, axes=self.axes).image for p in self.paths
        )
        if not others:
            return first
        data = np.concatenate([image.data for image in (first, *others)], axis=-3)
        return replace(first, data=data, rgb=False, channel_names=(), coarser_levels=())

    def read_regions(self, image: Image) -> Any:
        assert self.regions is not None
        if is_roi_file(self.regions):
            return read_rois(self.regions, image)
        return read_objects(self.regions, like=image)[0]


@dataclass(frozen=True)
class Interpretation:
    """What the user or a layer has said about an image, over and above its file."""

    #: The axis of its layer that holds channels, to recognise that layer by.
    channel_axis: int | None = None
    #: Values for the fields of `Image`.
    overrides: dict[str, Any] = field(default_factory=dict)
    tracks: bool = False


@dataclass(frozen=True, eq=False)
class Content:
    """The pixels and regions of an entry at one time. A worker may read it while they change."""

    image: Image | None = None
    #: The segmentation or the shapes that it last had.
    regions: Regions | None = None
    files: SourceFiles = field(default_factory=SourceFiles)
    reading: Interpretation = field(default_factory=Interpretation)
    #: Whether the regions are as the project's object finder gave them.
    by_finder: bool = False
    #: Stands for these pixels and regions in caches.
    token: object = field(default_factory=object)
    #: The object under each annotation, by its id, once that has been worked out.
    found: dict[int, ObjectKey | None] = field(default_factory=dict)

    def changed(self, **changes: Any) -> "Content":
        return replace(self, **changes, token=object(), found={})

    def with_regions(
        self, source: Any, path: Path | None = None, *, by_finder: bool = False
    ) -> "Content":
        assert self.image is not None
        regions = Regions.of(source, self.image, tracks=self.reading.tracks)
        return self.changed(
            regions=regions, files=replace(self.files, regions=path), by_finder=by_finder
        )


@dataclass(eq=False)
class ImageEntry:
    name: str
    content: Content = field(default_factory=Content)
    #: What the user last chose to classify in it.
    kind: Kind = Kind.REGION
    #: The animal, slide or well.
    group: str = ""
    annotations: tuple[Annotation, ...] = ()
    #: Whether it belongs in the results: it was classified, or came with a folder.
    in_results: bool = False
    #: Whether it came with a folder, whose files Next image steps through.
    is_listed: bool = False
    #: Whether another folder has been opened since. Its examples count, but it has no results.
    is_set_aside: bool = False
    #: Whether its map is confined to its regions.
    confined: bool = False
    #: Whether layers show it.
    is_open: bool = False
    #: From an examples file: the pixels around its examples, whose classes are annotation ids.
    crops: tuple[AnnotatedImage, ...] = ()
    #: From an examples file: labels or outlines that no other file holds.
    stored_regions: Any = None
    #: What to recognise it by while it is closed. Empty if it has never been read.
    shape: tuple[int, ...] = ()
    swatches: tuple[Swatch, ...] = ()
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def of_kind(self, kind: Kind) -> list[Annotation]:
        return [annotation for annotation in self.annotations if annotation.kind is kind]

    def regions_of_kind(self, kind: Kind) -> Regions | None:
        """Each plane of a stack is a whole image of its own."""
        image = self.content.image
        if kind is not Kind.IMAGE:
            return self.content.regions
        return None if image is None else Regions(None, image.shape)

    def on_objects(self, kind: Kind = Kind.REGION) -> dict[ObjectKey, list[Annotation]]:
        """The annotations that lie on an object of its present regions."""
        annotations, found = self.of_kind(kind), self.content.found
        if (regions := self.regions_of_kind(kind)) is None:
            return {}
        for annotation in annotations:
            if annotation.id not in found:
                found[annotation.id] = object_under(annotation, regions)
        return without_conflicts(annotations, found)

    def detached(self) -> list[Annotation]:
        """The examples that have no object any more, and keep their own outlines."""
        placed = {annotation for own in self.on_objects().values() for annotation in own}
        return [a for a in self.of_kind(Kind.REGION) if a not in placed]

    def class_values(self, kind: Kind, plane: PlaneIndex) -> dict[int, int]:
        """The class value of each annotated label in the frame of a plane."""
        regions = self.regions_of_kind(kind)
        first = regions and regions.frame_of(plane)[0]
        return {n: own[0].value for (at, n), own in self.on_objects(kind).items() if at == first}

    @property
    def has_own_regions(self) -> bool:
        """Whether they were drawn or edited, so that neither a file nor the finder gives them."""
        content = self.content
        has_any = content.regions is not None or self.stored_regions is not None
        return has_any and not (content.files.regions or content.by_finder)

    def move_files(self, new_place: Callable[[Path], Path]) -> None:
        files = self.content.files
        regions = files.regions and new_place(files.regions)
        files = replace(files, paths=tuple(map(new_place, files.paths)), regions=regions)
        self.content = replace(self.content, files=files)

    def remember_pixels(self) -> None:
        if (image := self.content.image) is not None:
            self.shape, self.swatches = image.shape, take_swatches(image, self.annotations)

    def is_shown_by(self, image: Image, first_channel: int = 0) -> bool:
        return image.shape == self.shape and shows(image, self.swatches, first_channel)

    def lacks_regions(self, finder: ObjectFinder | None) -> bool:
        """Whether it has none at hand, but could get them from a file or from the finder."""
        can_find = finder is not None and self.kind is Kind.REGION
        is_stored = self.stored_regions is not None or self.content.files.regions
        return self.content.regions is None and bool(is_stored or can_find)

    def read(self, finder: ObjectFinder | None, progress: Progress | None = None) -> Content:
        """Its content with the pixels, and the regions if it can have any. This may be slow."""
        content = self.content
        if (image := content.image) is None:
            if not content.files.paths:
                raise ValueError("It is closed, and came from no file. Open it again.")
            image = replace(content.files.read_image(), **content.reading.overrides)
            if self.swatches and not self.is_shown_by(image):
                raise ValueError("Its file no longer holds the same pixels. Open the image again.")
            content = replace(content, image=image)
        if not self.lacks_regions(finder):
            return content
        if self.stored_regions is not None:
            return content.with_regions(self.stored_regions)
        if path := content.files.regions:
            return content.with_regions(content.files.read_regions(image), path)
        assert finder is not None
        return content.with_regions(finder.find(image, progress), by_finder=True)
