"""Measurements, kept under the version of the pixels and regions that they are of."""

import functools
import shutil
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from cachetools import LRUCache

from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.objects.tables import Measurement, as_classified, describe_regions
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import PlaneIndex, is_lazy
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import Frame
from mldcbp.datasets.own_regions import OwnRegions
from mldcbp.datasets.source import ImageSource
from mldcbp.features.measuring import Measured, collect, measure_regions

Value = TypeVar("Value")

#: Bytes on disk, where the features of objects go. It never takes over a quarter of what is free.
BUDGET = 2**34
#: A byte in memory counts as this many on disk.
_MEMORY_COST = 64
#: About how much smaller the labels of a slide are, as they are kept.
_COMPRESSION = 50
#: The features of a frame are gathered in memory first, so larger ones are not kept.
_MOST_FRAME_NUMBERS = 2**28


class ArrayFile:
    """An array in a temporary file, which goes with the last reference to this object."""

    def __init__(self, array: np.ndarray) -> None:
        self.path = Path(_folder().name, f"{uuid.uuid4().hex}.bin")
        weakref.finalize(self, _remove, self.path)
        self._layout = array.dtype, array.shape
        array.tofile(self.path)

    def load(self) -> np.ndarray:
        dtype, shape = self._layout
        if 0 in shape:  # an empty file cannot be mapped
            return np.empty(shape, dtype)
        return np.asarray(np.memmap(self.path, dtype, "c", shape=shape))


class FeatureCache:
    """Drops what was used longest ago when it is full. Threads may share it."""

    def __init__(self) -> None:
        budget = min(BUDGET, shutil.disk_usage(tempfile.gettempdir()).free // 4)
        self._items: LRUCache[Hashable, tuple[Any, int]] = LRUCache(budget, lambda item: item[1])
        self._lock = threading.Lock()

    def peek(self, key: Hashable) -> Any:
        with self._lock:
            return self._items.get(key, (None, 0))[0]

    def put(self, key: Hashable, value: Any, size: int) -> None:
        cost = size if isinstance(value, ArrayFile) else size * _MEMORY_COST
        with self._lock, suppress(ValueError):  # it is larger than the whole cache
            self._items[key] = value, cost

    def get(
        self, key: Hashable, compute: Callable[[], Value], size: Callable[[Value], int]
    ) -> Value:
        if (value := self.peek(key)) is None:
            value = compute()
            self.put(key, value, size(value))
        return value

    def load(self, source: ImageSource, progress: Progress | None = None) -> AnnotatedImage:
        """Load an image, finding its objects only the first time."""
        if not source.finder or (source.content and source.content.regions):
            return source.load(progress=progress)
        key = "objects", source.version()
        if found := self.peek(key):
            return source.with_regions(found).load()
        annotated = source.load(progress=progress)
        found = OwnRegions.of(annotated.regions.source, annotated.origin)
        self.put(key, found, found.data.nbytes // (_COMPRESSION if is_lazy(found.data) else 1))
        return annotated

    def measure(
        self,
        spec: InputSpec,
        source: ImageSource,
        load: Callable[[], AnnotatedImage],
        progress: Progress | None = None,
        plane: PlaneIndex | None = None,
    ) -> list[Measurement]:
        """As `measure_frames`, for every frame or for that of one plane.

        `load` is called only if something has not been measured yet.
        """
        version = _version(spec, source.version())
        annotated = functools.cache(lambda: as_classified(spec, load()))
        working = functools.cache(lambda: spec.prepare(annotated()))

        def features(frame: Frame, labels: np.ndarray) -> Iterator[Measured]:
            families = spec.families
            if len(labels) * sum(family.row_width for family in families) > _MOST_FRAME_NUMBERS:
                yield from measure_regions(families, working(), frame, progress=progress)
                return
            found = self.measured(spec, version[0], frame)
            if missing := [family for family in families if family not in found]:
                measured = measure_regions(missing, working(), frame, progress=progress)
                for family, values in zip(missing, collect(missing, labels, measured), strict=True):
                    found[family] = values
                    with suppress(OSError):  # a full disk only costs time
                        self.put((version, frame, family), ArrayFile(values), values.nbytes)
            yield labels, [found[family] for family in families]

        def measurement(frame: Frame) -> Measurement:
            rows = self.get(
                (version, frame, spec.families[0].describes_images),
                lambda: describe_regions(spec, annotated(), frame, progress),
                lambda rows: sum(column.nbytes for column in rows.values()),
            )
            return Measurement(rows, features(frame, rows["label"]))

        frames = self.get(version, lambda: annotated().regions.frames(), lambda f: 64 * len(f))
        return [measurement(frame) for frame in frames if plane is None or plane in frame]

    def measured(
        self, spec: InputSpec, source_version: Hashable, frame: Frame
    ) -> dict[Any, np.ndarray]:
        """The rows of all of a frame's objects, for the families that have measured them."""
        version = _version(spec, source_version)
        found = {family: self._read((version, frame, family)) for family in spec.families}
        return {family: values for family, values in found.items() if values is not None}

    def has_measured(self, spec: InputSpec, source: ImageSource) -> bool:
        version = _version(spec, source.version())
        frames = self.peek(version)
        keys = ((version, frame, family) for frame in frames or () for family in spec.families)
        return frames is not None and all(map(self.peek, keys))

    def _read(self, key: Hashable) -> Any:
        with suppress(FileNotFoundError):  # the system has tidied its temporary folder
            if file := self.peek(key):
                return file.load()
        return None


def _version(spec: InputSpec, source_version: Hashable) -> tuple[Hashable, InputSpec]:
    """What the rows of every family depend on."""
    return source_version, replace(spec, families=())


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="mldcbp-", ignore_cleanup_errors=True)


def _remove(path: Path) -> None:
    with suppress(OSError):  # Windows keeps a file that is still mapped
        path.unlink()
