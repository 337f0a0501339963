"""Measurements kept under the token of the pixels and regions behind them."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")

BUDGET = 2**30


class Cache:
    """Drops what was used longest ago once it holds more than BUDGET bytes."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()  # two docks may be at work at once

    def peek(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: Any, size: int) -> None:
        with self._lock:
            self._bytes += size - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = value, size
            while self._bytes > BUDGET:
                self._bytes -= self._entries.popitem(last=False)[1][1]

    def get(
        self, key: Hashable, compute: Callable[[], Value], size: Callable[[Value], int]
    ) -> Value:
        if (value := self.peek(key)) is None:
            value = compute()
            self.put(key, value, size(value))
        return value
