"""All that the user has said, as one value that never changes.

An edit makes a new document. Undo goes back to an earlier one, work is unsaved while the document
differs from the saved one, and a project's file holds it.
"""

import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mldcbp.batch.identity import change_stamp
from mldcbp.batch.source import ImageSource, OwnRegions, RegionSource, origin_of
from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.core.columns import FOUND
from mldcbp.core.look import default_colour
from mldcbp.core.messages import Refusal
from mldcbp.core.options import ClassifierOptions, MapOptions
from mldcbp.core.outlines import NOT_A_CELL, is_ignored
from mldcbp.project.annotations import Annotation
from mldcbp.results.checks import AreaCheck, SpotCheck
from mldcbp.results.counts import CountCheck
from mldcbp.segmentation.finder import ObjectFinder

ImageId = str

_GREY = "#9a9a9a"


@dataclass(frozen=True)
class ObjectClass:
    """A kind of cell, image or tissue."""

    #: Stands for the class in annotations and result layers, and never changes.
    value: int
    name: str
    colour: str
    #: It is left out of the shares. Of cells, that is any class whose name ends in a star.
    background: bool = False
    #: Files of regions may still call it by these.
    former_names: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Classes:
    """Some classes, in the order of their keys."""

    all: tuple[ObjectClass, ...] = ()

    def __iter__(self) -> Iterator[ObjectClass]:
        return iter(self.all)

    def __len__(self) -> int:
        return len(self.all)

    @property
    def value_type(self) -> np.dtype:
        """Choose the smallest type that holds every value."""
        return np.min_scalar_type(max(self.names(), default=1))

    def names(self) -> dict[int, str]:
        """List the names by value."""
        return {one.value: one.name for one in self}

    def values(self) -> dict[str, int]:
        """List the values by name."""
        return {one.name: one.value for one in self}

    def colours(self) -> dict[int, str]:
        """List the colours by value."""
        return {one.value: one.colour for one in self}

    def colours_by_name(self) -> dict[str, str]:
        """List the colours by name."""
        return {one.name: one.colour for one in self}

    def find(self, name: object) -> ObjectClass:
        """Return the class of that name, or refuse."""
        for one in self:
            if one.name == str(name).strip():
                return one
        raise Refusal(f"There is no class {name!r}. Choose from {list(self.values())}.")

    def present_name(self, name_in_file: str) -> str:
        """Say what a class that a file names is called now."""
        renamed = (one.name for one in self if name_in_file in one.former_names)
        return name_in_file if name_in_file in self.values() else next(renamed, name_in_file)

    def adding(self, name: str = "", value: int | None = None, colour: str = "") -> "Classes":
        """Add a new class at the end. It takes `value` if that is free."""
        if value is None or value in self.names():
            value = next(number for number in count(1) if number not in self.names())
        usual_names = (f"class {number}" for number in count(value))
        name = name or next(usual for usual in usual_names if usual not in self.values())
        colour = _as_hex(colour or (_GREY if name == NOT_A_CELL else default_colour(value)))
        return Classes((*self, ObjectClass(value, self._checked(name), colour, is_ignored(name))))

    def including(self, name: object, value: int | None = None, colour: str = "") -> "Classes":
        """Add a class of that name, unless there is one."""
        text = str(name).strip()
        return self if text in self.values() else self.adding(self._checked(text), value, colour)

    def including_value(self, value: int) -> "Classes":
        """Add a class for a painted value, unless it has one."""
        return self if value in self.names() else self.adding(value=value)

    def joining(self, others: Iterable[ObjectClass]) -> "Classes":
        """Add the classes of a model or of another project, which are matched by name."""
        classes = self
        for other in others:
            classes = classes.including(other.name, other.value, other.colour)
            own = classes.find(other.name)
            background = own.background or other.background
            former_names = own.former_names | other.former_names
            classes = classes.changing(own, background=background, former_names=former_names)
        return classes

    def changing(self, old: ObjectClass, **changes: Any) -> "Classes":
        """Give one class another name, colour or background."""
        new = replace(old, **changes)
        name = old.name if new.name.strip() == old.name else self._checked(new.name)
        former_names = (new.former_names | {old.name}) - {name}
        if is_ignored(name) != is_ignored(old.name):
            new = replace(new, background=is_ignored(name))
        new = replace(new, name=name, colour=_as_hex(new.colour), former_names=former_names)
        return Classes(tuple(new if one.value == old.value else one for one in self))

    def _checked(self, name: str) -> str:
        name = name.strip()
        if not name:
            raise Refusal("A class needs a name. Type one.")
        if name in self.values():
            raise Refusal(f"There is a class {name!r} already. Choose another name, or merge them.")
        return name


class OpenedModel(NamedTuple):
    """A model that was fitted elsewhere, and stands in for one of the examples."""

    estimator: TextureClassifier
    #: For each of its classes, the value of the project's.
    values: tuple[int, ...]
    #: Says where it is from.
    note: str = ""


@dataclass(frozen=True)
class Lesson:
    """What one model is taught: the classes, and their examples."""

    classes: Classes = Classes()
    examples: Mapping[ImageId, tuple[Annotation, ...]] = field(default_factory=dict)
    opened: OpenedModel | None = None

    @cached_property
    def counts(self) -> Counter[int]:
        """Count the examples of each class value."""
        return Counter(one.value for of_image in self.examples.values() for one in of_image)

    def exchanging(
        self, image: ImageId, old: Iterable[Annotation], new: Iterable[Annotation] = ()
    ) -> "Lesson":
        """Remove some examples and add others, which replace any on the very same pixels."""
        removed = set(old)
        present = {one.id: one for one in self.examples.get(image, ())}
        kept = {key: one for key, one in present.items() if one not in removed}
        for one in new:
            is_same = one.id in present and present[one.id].value == one.value
            kept[one.id] = present[one.id] if is_same else one
        if kept == present:
            return self
        examples = {**self.examples, image: tuple(kept.values())}
        return replace(self, examples={key: some for key, some in examples.items() if some})

    def without_images(self, images: Iterable[ImageId]) -> "Lesson":
        """Drop the examples of some images."""
        dropped = set(images)
        kept = {image: some for image, some in self.examples.items() if image not in dropped}
        return replace(self, examples=kept)

    def without_class(self, value: int) -> "Lesson":
        """Drop a class with its examples, and an opened model that predicts it."""
        lesson = self
        for image, examples in self.examples.items():
            lesson = lesson.exchanging(image, [one for one in examples if one.value == value])
        classes = Classes(tuple(one for one in self.classes if one.value != value))
        opened = None if self.opened and value in self.opened.values else self.opened
        return replace(lesson, classes=classes, opened=opened)

    def merging(self, old: ObjectClass, into: ObjectClass) -> "Lesson":
        """Give a class's examples to another class, and drop it."""
        if self.opened and old.value in self.opened.values:
            raise Refusal(f"The opened model predicts {old.name!r}. Train one here first.")
        lesson = self
        for image, examples in self.examples.items():
            moved = [replace(one, value=into.value) for one in examples if one.value == old.value]
            lesson = lesson.exchanging(image, (), moved)
        former_names = into.former_names | old.former_names | {old.name}
        lesson = lesson.without_class(old.value)
        return replace(lesson, classes=lesson.classes.changing(into, former_names=former_names))

    def opening(self, model: TextureClassifier, note: str) -> "Lesson":
        """Use a model that was fitted elsewhere. Its classes join these by name."""
        columns = model.map_values_.tolist(), model.classes_.tolist(), model.colours_
        theirs = [
            ObjectClass(value, str(name), colour, name in model.background_)
            for value, name, colour in zip(*columns, strict=True)
        ]
        # By value, so that the classes have the keys that they were taught with.
        classes = self.classes.joining(sorted(theirs, key=lambda one: one.value))
        values = tuple(classes.find(one.name).value for one in theirs)
        return replace(self, classes=classes, opened=OpenedModel(copy(model), values, note))


@dataclass(frozen=True)
class ImageEntry:
    """One image of a project."""

    source: ImageSource
    #: The regions that confine its map, or are its compartments.
    within: RegionSource = None
    #: Whether it came with the folder that is open, whose images are all in the results.
    is_listed: bool = False
    #: Any other image is in the results of the tasks for which it was annotated or classified.
    tasks: frozenset[str] = frozenset()
    #: Whether it is one of the plugin's samples.
    is_sample: bool = False
    #: The fields of its `Reading` that the user has set for all images of its folder.
    folder_reading: Mapping[str, Any] = field(default_factory=dict)
    id: ImageId = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def name(self) -> str:
        """Give the name by which tables call it."""
        return self.source.name

    @property
    def files(self) -> list[Path]:
        """List the files of the image, its regions and its compartments."""
        return [*self.source.files, *([self.within] if isinstance(self.within, Path) else [])]

    def unlisted(self) -> "ImageEntry":
        """Take it out of all results."""
        return replace(self, is_listed=False, tasks=frozenset())

    def stamps(self) -> dict[Path, str]:
        """Look at its files, to tell later whether they have changed."""
        files = *self.files, *self.source.companions
        return {path: change_stamp(path, self.source.series) for path in files}

    @property
    def has_regions(self) -> bool:
        """Say whether it has objects, or a way to them. A layer without a shape is neither."""
        regions = self.source.regions
        data = regions.data if isinstance(regions, OwnRegions) else None
        return bool(data if isinstance(data, list) else regions)

    @property
    def has_found_regions(self) -> bool:
        """Say whether its objects come from a finder."""
        return origin_of(self.source.regions).startswith(FOUND)

    @property
    def has_edited_regions(self) -> bool:
        """Say whether some of its regions were drawn or edited by hand."""
        own = (one for one in (self.source.regions, self.within) if isinstance(one, OwnRegions))
        return any(regions.edited or regions.origin == "drawn" for regions in own)


@dataclass(frozen=True)
class Collection:
    """Which images there are, and how they are read and divided."""

    entries: Mapping[ImageId, ImageEntry] = field(default_factory=dict)
    #: How objects are found in images that have no segmentation.
    finder: ObjectFinder | None = None

    @cached_property
    def listed(self) -> list[ImageId]:
        """List the images of the folder that is open."""
        return [entry.id for entry in self.entries.values() if entry.is_listed]


class Replicate(NamedTuple):
    """The well or animal of an image, and the treatment that it had."""

    group: str
    condition: str


@dataclass(frozen=True)
class Document:
    """All that the user has said, and nothing that can be worked out from it."""

    collection: Collection = field(default_factory=Collection)
    #: Objects and whole images share one model, and tissue has the other.
    cells: Lesson = field(default_factory=Lesson)
    tissue: Lesson = field(default_factory=Lesson)
    options: ClassifierOptions = field(default_factory=ClassifierOptions)
    map_options: MapOptions = field(default_factory=MapOptions)
    #: Those that were typed or came from a plate map, in place of what the folders say.
    replicates: Mapping[ImageId, Replicate] = field(default_factory=dict)
    #: The condition that the others are compared with.
    reference: str = ""
    #: The compartment to whose border the objects' distances are measured.
    distance_to: str = ""
    #: Whether summaries leave out the objects at an image's border.
    without_border: bool = False
    #: Of the objects or whole images, and of the tissue.
    spot_check: SpotCheck | None = None
    area_check: AreaCheck | None = None
    count_check: CountCheck | None = None

    @property
    def entries(self) -> Mapping[ImageId, ImageEntry]:
        """List the images by their ids."""
        return self.collection.entries

    @cached_property
    def is_blank(self) -> bool:
        """Say whether nothing has been done but to open images."""
        return (
            not any(map(self.has_work, self.entries))
            and self.with_collection(entries={}) == Document()
        )

    @cached_property
    def pruned(self) -> "Document":
        """Leave out the images that are merely open."""
        in_use = {key: entry for key, entry in self.entries.items() if self.uses(key)}
        return self.with_collection(entries=in_use)

    def has_examples(self, image: ImageId) -> bool:
        """Say whether an image has examples of any kind."""
        return image in self.cells.examples or image in self.tissue.examples

    def has_work(self, image: ImageId) -> bool:
        """Say whether an image holds something that the user would have to do again."""
        entry = self.entries[image]
        is_described = image in self.replicates or bool(entry.folder_reading)
        return self.has_examples(image) or entry.has_edited_regions or is_described

    def uses(self, image: ImageId) -> bool:
        """Say whether an image holds work, or is in some results."""
        entry = self.entries[image]
        return entry.is_listed or bool(entry.tasks) or self.has_work(image)

    def replicate_of(self, image: ImageId) -> Replicate:
        """Give an image's group and condition."""
        source = self.entries[image].source
        return self.replicates.get(image) or Replicate(source.group, source.condition)

    def with_collection(self, **changes: Any) -> "Document":
        """Change some fields of the collection."""
        return replace(self, collection=replace(self.collection, **changes))

    def with_entries(self, *entries: ImageEntry) -> "Document":
        """Add images, or replace those with the same ids."""
        changed = {entry.id: entry for entry in entries if self.entries.get(entry.id) != entry}
        return self.with_collection(entries={**self.entries, **changed}) if changed else self

    def without_entries(self, images: Iterable[ImageId]) -> "Document":
        """Drop some images with their examples."""
        dropped = set(images)
        kept = {key: entry for key, entry in self.entries.items() if key not in dropped}
        return self.without_examples(dropped).with_collection(entries=kept)

    def without_examples(self, images: Iterable[ImageId]) -> "Document":
        """Drop the examples of some images."""
        dropped = set(images)
        cells = self.cells.without_images(dropped)
        return replace(self, cells=cells, tissue=self.tissue.without_images(dropped))

    def with_replicates(self, replicates: Mapping[ImageId, Replicate]) -> "Document":
        """Give some images their groups and conditions."""
        return replace(self, replicates={**self.replicates, **replicates})

    def back_to(self, earlier: "Document") -> "Document":
        """Return to an earlier document, but with the images as the layers and files now are."""
        gone = [entry for image, entry in earlier.entries.items() if image not in self.entries]
        if set(self.collection.listed) <= set(earlier.collection.listed):
            returning = [entry for entry in gone if earlier.uses(entry.id)]
        else:  # the results are now of another folder
            worked_on = (entry for entry in gone if earlier.has_work(entry.id))
            returning = [entry.unlisted() for entry in worked_on]
        restored = replace(earlier, collection=self.collection)
        if not returning:
            return restored
        entries = restored.with_entries(*returning).entries
        in_order = {image: entries[image] for image in earlier.entries if image in entries}
        return restored.with_collection(entries={**in_order, **entries})


def _as_hex(colour: str) -> str:
    if colour.startswith("#") and len(colour) == 7:
        return colour.lower()
    from matplotlib.colors import to_hex  # slow to import

    return str(to_hex(colour))
