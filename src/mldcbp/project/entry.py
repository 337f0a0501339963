"""One image of a project: its source, and what the user has said about it."""

import uuid
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from mldcbp.batch.cache import FeatureCache
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import Image, PlaneIndex
from mldcbp.core.outlines import Outline
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import Regions
from mldcbp.datasets.own_regions import OwnRegions
from mldcbp.datasets.source import Content, ImageSource, RegionSource
from mldcbp.project.annotations import (
    Annotation,
    Kind,
    ObjectKey,
    object_key,
    object_under,
    outline_of,
    without_conflicts,
)

_NO_OBJECTS = "It has no objects yet. Choose its segmentation, or press Find objects."

Placements = dict[int, ObjectKey | None]


@dataclass(eq=False)
class ImageEntry:
    """Its source has content only while layers show it. A worker is given a copy."""

    source: ImageSource
    annotations: tuple[Annotation, ...] = ()
    #: The regions that its map is confined to.
    within: RegionSource = None
    #: Whether it came with the folder that is open, whose images are all in the results.
    is_listed: bool = False
    #: Other images are in the results of what they were annotated or classified for.
    kinds: frozenset[Kind] = frozenset()
    #: The pixels around its examples, from when it was last closed. Classes are annotation ids.
    crops: tuple[AnnotatedImage, ...] = ()
    #: How far the crops of objects reach, and how much coarser those of strokes are.
    crop_margin: int = 0
    map_downsample: float = 1.0
    #: The `content_stamp` of each of its files, from when it was last saved.
    content_stamps: dict[Path, str] = field(default_factory=dict)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    #: For the present version of its source. Copies of the entry share it.
    known_placements: dict[Hashable, Placements] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def is_open(self) -> bool:
        return self.source.content is not None

    @property
    def image(self) -> Image | None:
        return self.source.content.image if self.source.content else None

    @property
    def regions(self) -> Regions | None:
        """The segmentation or the shapes that its layers last had."""
        return self.source.content.regions if self.source.content else None

    @property
    def has_edited_regions(self) -> bool:
        """Whether some of its regions were drawn or edited by hand."""
        held = (r for r in (self.source.regions, self.within) if isinstance(r, OwnRegions))
        return any(regions.edited or regions.origin == "drawn" for regions in held)

    @property
    def has_work(self) -> bool:
        """Whether it holds something that the user would have to do again."""
        return bool(self.annotations) or self.has_edited_regions

    def source_for(self, kind: Kind) -> ImageSource:
        """The image, divided as one kind of job needs it."""
        source = self.source
        if kind is Kind.REGION:
            has_none = source.regions is None and source.problem is None
            return replace(source, problem=ValueError(_NO_OBJECTS)) if has_none else source
        # A folder's stack is one image, as in a batch. A lone stack is a series of images.
        by_plane = source.reading.by_plane or (kind is Kind.IMAGE and not self.is_listed)
        source = source.with_regions(self.within if kind is Kind.STROKE else None)
        return replace(source, reading=replace(source.reading, by_plane=by_plane, tracks=False))

    def loaded(
        self, kind: Kind, cache: FeatureCache, progress: Progress | None = None
    ) -> "ImageEntry":
        """A copy that has its pixels, and for objects its regions. This may be slow."""
        stamps = self.source.stamps()
        if kind is Kind.REGION:
            annotated = cache.load(self.source_for(kind), progress)
            content = Content(annotated.image, annotated.regions, annotated.note, stamps)
        else:
            content = Content(self.source.read(), stamps=stamps)
        return replace(self, source=replace(self.source, content=content))

    def of_kind(self, kind: Kind) -> list[Annotation]:
        return [annotation for annotation in self.annotations if annotation.kind is kind]

    def regions_of_kind(self, kind: Kind) -> Regions | None:
        if kind is not Kind.IMAGE:
            return self.regions
        return None if self.image is None else self.source_for(kind).lay_on(self.image, None)

    def placements(self, kind: Kind = Kind.REGION) -> Placements:
        """The object under each annotation, by its id. Without regions, as far as it is known."""
        annotations = self.of_kind(kind)
        if kind is Kind.IMAGE:
            by_plane = self.source_for(kind).reading.by_plane
            return {a.id: (tuple(n * by_plane for n in a.plane), 1) for a in annotations}
        if (version := self.source.version()) not in self.known_placements:
            self.known_placements.clear()
        known = self.known_placements.setdefault(version, {})
        if regions := self.regions:
            known |= {a.id: object_under(a, regions) for a in annotations if a.id not in known}
        return known

    def on_objects(self, kind: Kind = Kind.REGION) -> dict[ObjectKey, list[Annotation]]:
        """The annotations that are known to lie on an object."""
        annotations = self.of_kind(kind)
        return without_conflicts(annotations, self.placements(kind)) if annotations else {}

    def detached(self) -> list[Annotation]:
        """The examples that have no object any more, and keep their own outlines."""
        placed = {annotation for found in self.on_objects().values() for annotation in found}
        return [a for a in self.of_kind(Kind.REGION) if a not in placed]

    def class_values(self, kind: Kind, plane: PlaneIndex) -> dict[int, int]:
        """The class value of each annotated label in the frame of a plane."""
        regions = self.regions_of_kind(kind)
        frame = regions.frame_of(plane) if regions else ()
        placed = self.on_objects(kind).items()
        return {label: found[0].value for (at, label), found in placed if at in frame}

    def outline_objects(
        self, kind: Kind, places: Iterable[tuple[PlaneIndex, int]]
    ) -> list[tuple[ObjectKey, Outline]]:
        """The key and the outline of the object at each (plane, label)."""
        regions = self.regions_of_kind(kind)
        assert regions is not None
        outlines = {place: outline_of(regions, *place) for place in places}
        if missing := [(*p, n) if p else n for (p, n), found in outlines.items() if found is None]:
            raise ValueError(f"{self.name} has no region {missing[:10]}. Give labels that exist.")
        return [(object_key(regions, *place), o) for place, o in outlines.items() if o]

    def move_planes(self, before: list[int], after: list[int], shown: PlaneIndex = ()) -> None:
        """Keep the examples in place when other axes of the image's layer become its planes."""

        def moved(annotation: Annotation) -> Annotation:
            position = dict(zip(before, annotation.outline.plane or shown, strict=False))
            plane = tuple(position.get(axis, 0) for axis in after)
            return replace(annotation, outline=Outline(annotation.outline.rings, plane))

        self.annotations = tuple({a.id: a for a in map(moved, self.annotations)}.values())
        self.crops = ()
