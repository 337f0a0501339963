"""The one place where a project remembers what it has worked out.

A value is kept together with the inputs that it was made from, and is handed out only for equal
inputs. So nothing has to be told that it is out of date.
"""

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
from psygnal import Signal

from mldcbp.batch.engine import Measurer
from mldcbp.batch.source import ImageSource, OwnRegions
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.regions.predictions import Measurement, as_classified, describe_regions
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import PlaneIndex, is_lazy
from mldcbp.core.parallel import Progress
from mldcbp.core.regions import Frame
from mldcbp.features.measuring import Measured, collect, measure_regions
from mldcbp.project.jobs import Steps

Value = TypeVar("Value")
#: What a value is, followed by what it is of, such as ("rows", "regions", an image's id).
Slot = tuple[Hashable, ...]

#: Bytes on disk, where the features of objects go. It never takes over a quarter of what is free.
BUDGET = 2**34
#: A byte in memory counts as this many on disk.
_MEMORY_COST = 64
#: About how much smaller the labels of a slide are, as they are kept.
_COMPRESSION = 50
#: The features of a frame are gathered in memory first, so larger ones are not kept.
_MOST_FRAME_NUMBERS = 2**28
#: So many bytes of the closed images that were last looked at stay in memory.
_RECENT_BYTES = 2**28
#: With two, work that has been overtaken cannot push the newest value out, and Undo is instant.
_VALUES_PER_SLOT = 2


class Memo(Measurer):
    """Keeps results until newer ones fill their slot, and measurements while there is room.

    Threads may share it.
    """

    #: A result has been worked out, which something may be waiting to show.
    updated = Signal()
    is_portable = False

    def __init__(self) -> None:
        budget = min(BUDGET, shutil.disk_usage(_folder().name).free // 4)
        self._results: dict[Slot, list[tuple[object, Any]]] = {}
        self._measurements: LRUCache[Hashable, tuple[Any, int]]
        self._measurements = LRUCache(budget, lambda item: item[1])
        self._recent: LRUCache[Hashable, AnnotatedImage] = LRUCache(_RECENT_BYTES, _bytes_of)
        self._lock = threading.Lock()

    # Results

    def peek(self, slot: Slot, inputs: object) -> Any:
        """Return the result of these inputs, or None if it has not been worked out."""
        return next((value for then, value in self._results.get(slot, ()) if then == inputs), None)

    def keep(self, slot: Slot, inputs: object, value: object) -> None:
        """Store a result, in the place of the slot's oldest."""
        with self._lock:
            others = [pair for pair in self._results.get(slot, ()) if pair[0] != inputs]
            self._results[slot] = [(inputs, value), *others][:_VALUES_PER_SLOT]

    def get(self, slot: Slot, inputs: object, compute: Callable[[], Value]) -> Value:
        """Return a result, working it out on this thread if need be."""
        if (value := self.peek(slot, inputs)) is None:
            value = compute()
            self.keep(slot, inputs, value)
        return value

    def derive(self, slot: Slot, inputs: object, steps: Steps[Value]) -> Steps[Value]:
        """Return a result, running the job that makes it if need be."""
        if (value := self.peek(slot, inputs)) is None:
            made = yield from steps
            value = self.get(slot, inputs, lambda: made)  # another dock may have been quicker
            self.updated.emit()
        return value

    def release(self, is_unwanted: Callable[[Slot], bool]) -> None:
        """Free the memory of some slots."""
        with self._lock:
            for slot in list(filter(is_unwanted, self._results)):
                del self._results[slot]

    # Measurements, whose keys hold all their inputs

    def recall(self, key: Hashable) -> Any:
        """Return a measurement, or None if it has not been made or has been dropped."""
        with self._lock:
            return self._measurements.get(key, (None, 0))[0]

    def store(self, key: Hashable, value: Any, size: int) -> None:
        """Keep a measurement of so many bytes, dropping those that were used longest ago."""
        cost = size if isinstance(value, ArrayFile) else size * _MEMORY_COST
        with self._lock, suppress(ValueError):  # it is larger than the whole budget
            self._measurements[key] = value, cost

    def store_array(self, key: Hashable, array: np.ndarray) -> None:
        """Keep a measurement on disk."""
        with suppress(OSError):  # a full disk only costs time
            self.store(key, ArrayFile(array), array.nbytes)

    def read_array(self, key: Hashable) -> Any:
        """Return a measurement that is kept on disk, or None."""
        with suppress(FileNotFoundError):  # the system has tidied its temporary folder
            if file := self.recall(key):
                return file.load()
        return None

    def cached(
        self, key: Hashable, compute: Callable[[], Value], size: Callable[[Value], int]
    ) -> Value:
        """Return a measurement, making it if need be."""
        if (value := self.recall(key)) is None:
            value = compute()
            self.store(key, value, size(value))
        return value

    def load(self, source: ImageSource, progress: Progress | None = None) -> AnnotatedImage:
        """Load an image, finding its objects only the first time."""
        if not source.finder or (source.content and source.content.regions):
            return source.load(progress=progress)
        key = "objects", source.version()
        if objects := self.recall(key):
            return source.with_regions(objects).load()
        annotated = source.load(progress=progress)
        objects = OwnRegions.of(annotated.regions.source, annotated.origin)
        self.store(
            key, objects, objects.data.nbytes // (_COMPRESSION if is_lazy(objects.data) else 1)
        )
        return annotated

    def recall_recent(self, source: ImageSource) -> AnnotatedImage | None:
        """Return a closed image that `load_recent` still keeps, or None."""
        with self._lock:
            return None if source.content else self._recent.get(_recent_key(source))

    def load_recent(self, source: ImageSource) -> AnnotatedImage:
        """Load an image that the user is looking at, and keep it a while if it is closed."""
        annotated = self.recall_recent(source) or self.load(source)
        if not source.content:
            with self._lock:
                self._recent[_recent_key(source)] = annotated
        return annotated

    def measure(
        self,
        spec: InputSpec,
        source: ImageSource,
        load: Callable[[], AnnotatedImage],
        progress: Progress | None = None,
        plane: PlaneIndex | None = None,
    ) -> list[Measurement]:
        """Measure every frame, or that of one plane, unless that has been done.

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
            by_family = self.measured(spec, version[0], frame)
            if missing := [family for family in families if family not in by_family]:
                measured = measure_regions(missing, working(), frame, progress=progress)
                for family, values in zip(missing, collect(missing, labels, measured), strict=True):
                    by_family[family] = values
                    self.store_array((version, frame, family), values)
            yield labels, [by_family[family] for family in families]

        def measurement(frame: Frame) -> Measurement:
            rows = self.cached(
                (version, frame, spec.families[0].describes_images),
                lambda: describe_regions(spec, annotated(), frame, progress),
                lambda rows: sum(column.nbytes for column in rows.values()),
            )
            return Measurement(rows, features(frame, rows["label"]))

        frames = self.cached(version, lambda: annotated().regions.frames(), lambda f: 64 * len(f))
        return [measurement(frame) for frame in frames if plane is None or plane in frame]

    def measured(
        self, spec: InputSpec, source_version: Hashable, frame: Frame
    ) -> dict[Any, np.ndarray]:
        """Return the rows of all of a frame's objects, for the families that are measured."""
        version = _version(spec, source_version)
        by_family = {one: self.read_array((version, frame, one)) for one in spec.families}
        return {family: values for family, values in by_family.items() if values is not None}

    def has_measured(self, spec: InputSpec, source: ImageSource) -> bool:
        """Say whether every family has measured all of an image."""
        version = _version(spec, source.version())
        frames = self.recall(version)
        keys = ((version, frame, family) for frame in frames or () for family in spec.families)
        return frames is not None and all(map(self.recall, keys))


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


def _recent_key(source: ImageSource) -> Hashable:
    return source.version(), source.name, source.group


def _bytes_of(annotated: AnnotatedImage) -> int:
    arrays = annotated.image.data, annotated.regions.source
    size = sum(getattr(array, "nbytes", 0) for array in arrays if not is_lazy(array))
    return int(np.clip(size, 2**20, _RECENT_BYTES))


def _version(spec: InputSpec, source_version: Hashable) -> tuple[Hashable, InputSpec]:
    """Identify what the rows of every family depend on."""
    return source_version, replace(spec, families=())


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="mldcbp-", ignore_cleanup_errors=True)


def _remove(path: Path) -> None:
    with suppress(OSError):  # Windows keeps a file that is still mapped
        path.unlink()
