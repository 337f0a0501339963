"""Making thumbnails off the GUI thread, and remembering the latest."""

from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from cachetools import LRUCache
from qtpy.QtGui import QImage

from mldcbp.widgets.common.pictures import to_qimage

#: Gives a row's picture as (row, column, 3) uint8. It is called on one thread of its own.
Thumbnail = Callable[[int], np.ndarray]
#: About 100 MB, and more than the largest screen shows at once.
CACHE_SIZE = 1000


class Loader:
    """Pictures by row. It is polled, so that its thread never touches a widget."""

    def __init__(self, thumbnail: Thumbnail, pool: ThreadPoolExecutor) -> None:
        self.thumbnail = thumbnail
        self._pool = pool
        self._cache: LRUCache[int, QImage | str] = LRUCache(CACHE_SIZE)
        self._pending: dict[int, Future[np.ndarray]] = {}

    @property
    def busy(self) -> bool:
        return bool(self._pending)

    def get(self, row: int) -> QImage | str | None:
        """The picture, or why there is none, or None while it is being made."""
        if row not in self._cache and row not in self._pending:
            self._pending[row] = self._pool.submit(self.thumbnail, row)
        return self._cache.get(row)

    def collect(self, wanted: Collection[int]) -> bool:
        """Take in what is ready, and give up what is no longer wanted. Returns whether any came."""
        ready = {row: future for row, future in self._pending.items() if future.done()}
        self._pending = {
            row: future
            for row, future in self._pending.items()
            if row not in ready and (row in wanted or not future.cancel())
        }
        for row, future in ready.items():
            error = future.exception()
            self._cache[row] = (str(error) or repr(error)) if error else to_qimage(future.result())
        return bool(ready)
