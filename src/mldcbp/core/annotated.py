"""An image with its regions and their classes: what every job is about."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from mldcbp.core.image import Image, PlaneIndex, is_lazy, missing_pixels
from mldcbp.core.messages import Refusal
from mldcbp.core.regions import Frame, Regions, is_outlines
from mldcbp.core.tiles import cut

#: A region's plane and label. None stands for every plane, or for every label.
RegionKey = tuple[PlaneIndex | None, int | None]
MM2_PER_UM2 = 1e-6

_FINGERPRINT_SIDE, _LAZY_SIDE = 48, 2048


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """Arrays, files, layers and stored crops all become one of these before they are measured."""

    image: Image
    regions: Regions
    classes: Mapping[RegionKey, Any] = field(default_factory=dict)
    name: str = ""
    #: The animal, slide or well. Images of one group are held out together.
    group: str = ""
    #: For a crop: the fingerprint of its image, and its (*plane, row, column) in that.
    cut_from: tuple[str, tuple[int, ...]] | None = None
    #: The regions were cut out without their surroundings.
    isolated: bool = False
    #: Where the regions came from, whether they were then edited by hand, and a remark on them.
    origin: str = ""
    edited: bool = False
    note: str = ""
    #: The share of the image in which the regions were looked for.
    searched_share: float = 1.0

    @classmethod
    def of(
        cls,
        image: Image,
        regions: Any = None,
        classes: Mapping[RegionKey, Any] | None = None,
        *,
        tracks: bool = False,
        name: str = "",
        group: str = "",
    ) -> "AnnotatedImage":
        """Join an image to labels, outlines or None. Without `classes`, outlines give their own."""
        if not classes and is_outlines(regions):
            classes = {(None, n): o.class_name for n, o in enumerate(regions, 1) if o.class_name}
        return cls(image, Regions.of(regions, image, tracks=tracks), classes or {}, name, group)

    @cached_property
    def searched_mm2(self) -> float:
        """Measure the area that was recorded and searched at one time. NaN without a pixel size."""
        image = self.image
        area = math.prod(image.shape[-2:]) * image.pixel_area * MM2_PER_UM2 * self.searched_share
        if area > 0 and image.may_have_missing:
            area *= 1 - _missing_share(image)
        sides = zip(image.shape[:-2], image.axes, strict=False)
        planes_at_a_time = math.prod(side for side, axis in sides if axis != "T")
        return area * planes_at_a_time / self.regions.depth

    def annotated_frames(self) -> list[Frame]:
        frames = self.regions.frames()
        if None in self._by_plane:
            return frames
        return [frame for frame in frames if any(plane in self._by_plane for plane in frame)]

    def classes_in(self, frame: Frame) -> np.ndarray:
        """List the class of each of a frame's objects, or None."""
        given: dict[int | None, Any] = {}
        for plane in frame:
            for label, name in self._by_plane.get(plane, {}).items():
                if given.setdefault(label, name) != name:
                    raise Refusal(
                        f"The object {label} is {given[label]!r} on one plane and {name!r} on "
                        "another. Give it one class, or read the planes as time instead of depth."
                    )
        given = self._by_plane.get(None, {}) | given
        labels = self.regions.objects(frame)["label"].tolist()
        others = given.get(None)
        return np.array([given.get(label, others) for label in labels], object)

    def check_regions_exist(self) -> None:
        present: dict[PlaneIndex | None, set[int]] = defaultdict(set)
        for frame in self.annotated_frames():
            labels = self.regions.objects(frame)["label"].tolist()
            for plane in (None, *(plane for plane in frame if plane in self._by_plane)):
                present[plane].update(labels)
        if missing := [
            (*plane, label) if plane else label
            for plane, label in self.classes
            if label is not None and label not in present[plane]
        ]:
            raise Refusal(f"There is no region {missing[:10]}. Give labels that exist.")

    def with_image(self, image: Image) -> "AnnotatedImage":
        """Lay the same regions on another rendering of the image, such as a coarser one."""
        return replace(self, image=image, regions=self.regions.resampled(image.shape[-2:]))

    @cached_property
    def _by_plane(self) -> dict[PlaneIndex | None, dict[int | None, Any]]:
        by_plane: dict[PlaneIndex | None, dict[int | None, Any]] = defaultdict(dict)
        for (plane, label), name in self.classes.items():
            by_plane[plane][label] = name
        return dict(by_plane)


def fingerprint(image: Image) -> str:
    """Digest an image so that copies match in any format, exposure or turn; empty if flat.

    It is a digest of the order of brightness among a symmetric grid of pixels, in the first channel
    that is not flat.
    """
    channels = image.data[*(side // 2 for side in image.shape[:-2]), :]
    digests = map(_lazy_digest if is_lazy(channels) else _digest, channels)
    return next(filter(None, digests), "")


@cached(LRUCache(1024), key=lambda plane: plane.name, lock=Lock())  # a dask name never changes
def _lazy_digest(plane: Any) -> str:
    top, left = (max(0, side - _LAZY_SIDE) // 2 for side in plane.shape)
    return _digest(plane[top : -top or None, left : -left or None])


def _digest(plane: Any) -> str:
    halves = [np.linspace(0, n // 2, _FINGERPRINT_SIDE // 2).astype(int) for n in plane.shape]
    grid = [np.r_[half, n - 1 - half[::-1]] for half, n in zip(halves, plane.shape, strict=True)]
    levels, ranks = np.unique(np.asarray(plane)[np.ix_(*grid)], return_inverse=True)
    if len(levels) < 2:
        return ""
    ranks = ranks.astype("<u2").reshape(_FINGERPRINT_SIDE, -1)
    turns = (np.rot90(side, turn).tobytes() for side in (ranks, ranks.T) for turn in range(4))
    return hashlib.sha256(min(turns)).hexdigest()[:16]


def _missing_share(image: Image) -> float:
    """Measure the share of the first plane that was never recorded."""
    # A coarser level may be whole where the finest lacks a chunk.
    alike = [level for level in image.coarser_levels if replace(image, data=level).may_have_missing]
    plane = (image.data, *alike)[-1][(0,) * len(image.shape[:-2])]
    if not is_lazy(plane):
        return float(np.broadcast_to(missing_pixels(plane), plane.shape)[0].mean())
    tiles = (plane[:1, *tile.box].compute() for tile in cut(plane.shape[1:], 0))
    return sum(int(np.sum(missing_pixels(tile))) for tile in tiles) / plane[0].size
