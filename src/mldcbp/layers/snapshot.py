"""One sheet as plain data, which a worker thread may measure while the layers change."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.examples import Examples, plane_examples
from mldcbp.classifier.intake import Intake
from mldcbp.classifier.strokes import stroke_examples
from mldcbp.core.image import Image, PlaneIndex, is_lazy
from mldcbp.core.outlines import Outline
from mldcbp.core.parallel import Progress
from mldcbp.features.regions import Batch, LabelRegions, Regions, WholePlane, regions_on
from mldcbp.layers.cache import BUDGET, Cache, digest

#: A region's plane and label.
Key = tuple[PlaneIndex, int]


class Kind(StrEnum):
    """What is given a class."""

    IMAGE = "image"
    OBJECTS = "objects"
    SHAPES = "shapes"
    STROKES = "strokes"


@dataclass(frozen=True, eq=False)
class Snapshot:
    file: str
    group: str
    kind: Kind
    image: Image
    #: The objects or the strokes under a plane.
    labels: Callable[[PlaneIndex], Any] | None
    outlines: list[Outline]
    #: The class value of each annotated region.
    marks: dict[Key, int]
    cache: Cache
    #: Tells this sheet from others, and changes when a layer says that its data did.
    stamp: Hashable
    #: The digests of each plane's pixels and regions, for as long as they are trusted.
    versions: dict[PlaneIndex, tuple[Hashable, Hashable]]

    def regions(self, index: PlaneIndex, progress: Progress | None = None) -> Regions:
        def find() -> Regions:
            if self.labels is not None:
                return LabelRegions(self.labels(index).copy(), progress)
            if self.kind is Kind.IMAGE:
                return WholePlane(self.image.shape[-2:])
            return regions_on(self.image, self.outlines, index)

        return self.cache.get(
            ("regions", self._version(index)[1]), find, lambda found: found.nbytes
        )

    def counts(
        self, intake: Intake, index: PlaneIndex, progress: Progress | None = None
    ) -> Iterable[Batch]:
        """The counts of every region of a plane, kept unless they would fill the cache."""
        regions, plane = self.regions(index, progress), intake.admit(self.image).plane(index)
        if 8 * len(regions.table) * intake.recipe.width > BUDGET // 2:
            return regions.counts(intake.recipe, plane, progress=progress)
        counts = self.cache.get(
            self._key("counts", intake, index),
            lambda: regions.all_counts(intake.recipe, plane, progress=progress),
            lambda counts: counts.nbytes,
        )
        return [(np.arange(len(counts)), counts)]

    def examples(self, intake: Intake, progress: Progress | None = None) -> dict[Key, Examples]:
        """One example, as yet without a class, for each annotated region that still exists."""
        image = intake.admit(self.image)
        found: dict[Key, Examples] = {}
        for index in self.marked_planes():
            known = self.cache.peek(key := self._key("examples", intake, index)) or {}
            wanted = [label for plane, label in self.marks if plane == index]
            if missing := set(wanted) - set(known):
                known = known | self._measure(intake, image, index, missing, progress)
                self.cache.put(key, known, 8 * intake.recipe.width * len(known))
            found |= {(index, label): known[label] for label in wanted if known[label] is not None}
        return found

    def stroke_examples(
        self, intake: Intake, window: int, progress: Progress | None = None
    ) -> dict[PlaneIndex, Examples]:
        def measure(index: PlaneIndex) -> Examples:
            assert self.labels is not None
            plane, painted = self.image.plane(index), self.labels(index)
            return self.cache.get(
                (*self._key("strokes", intake, index), window),
                lambda: stroke_examples(intake, plane, painted, window, progress),
                lambda examples: examples.counts.nbytes,
            )

        return {index: measure(index) for index in self.painted_planes()}

    def check_exist(self, keys: list[Key]) -> None:
        planes = {plane for plane, _ in keys} & set(self.image.plane_indices())
        present = {
            (plane, n) for plane in planes for n in self.regions(plane).table["label"].tolist()
        }
        if missing := [
            (*plane, label) if plane else label
            for plane, label in keys
            if (plane, label) not in present
        ]:
            raise ValueError(f"{self.file} has no region {missing[:10]}. Give labels that exist.")

    def marked_planes(self) -> list[PlaneIndex]:
        """Marks made while the axes were read otherwise wait until they are read so again."""
        marked = {plane for plane, _ in self.marks}
        return [index for index in self.image.plane_indices() if index in marked]

    def painted_planes(self) -> list[PlaneIndex]:
        return [i for i in self.image.plane_indices() if self.labels and self.labels(i).any()]

    def all_regions(self) -> Any:
        """The regions as the array functions take them."""
        if self.labels is None:
            return self.outlines
        planes = [self.labels(index) for index in self.image.plane_indices()]
        return np.stack(planes).reshape(self.image.shape)

    def annotated(self, index: PlaneIndex, labels: pd.Series, names: dict[int, str]) -> list[str]:
        """The class that the user gave each of some regions, or an empty text."""
        return [names.get(self.marks.get((index, label), 0), "") for label in labels.tolist()]

    def _measure(
        self,
        intake: Intake,
        image: Image,
        index: PlaneIndex,
        labels: set[int],
        progress: Progress | None,
    ) -> dict[int, Examples | None]:
        regions = self.regions(index)
        rows = np.flatnonzero(regions.table["label"].isin(labels)).tolist()
        measured: dict[int, Examples | None] = dict.fromkeys(labels)
        if rows:
            every = self.cache.peek(self._key("counts", intake, index))
            plane = image.plane(index)
            counts = (
                regions.all_counts(intake.recipe, plane, rows, progress)
                if every is None
                else every[rows]
            )
            examples = plane_examples(intake, plane, regions, rows, counts)
            for number, row in enumerate(rows):
                measured[int(regions.table["label"].iat[row])] = examples.take(np.array([number]))
        return measured

    def _key(self, what: str, intake: Intake, index: PlaneIndex) -> tuple[Hashable, ...]:
        return what, self._version(index), intake.recipe, intake.picked

    def _version(self, index: PlaneIndex) -> tuple[Hashable, Hashable]:
        if index not in self.versions:
            if self.labels is not None:
                regions = [self.labels(index)]
            else:
                shapes = [(*outline.rings, np.array(outline.plane)) for outline in self.outlines]
                regions = [
                    np.array(self.image.shape),
                    *(part for shape in shapes for part in shape),
                ]
            pixels, places = (
                self.stamp if any(map(is_lazy, arrays)) else digest(*arrays)
                for arrays in ([self.image.data[index]], regions)
            )
            self.versions[index] = pixels, (self.kind, index, places)
        return self.versions[index]
