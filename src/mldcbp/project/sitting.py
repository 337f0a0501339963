"""What has been asked since the project was opened."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mldcbp.project.annotations import Forecast, Kind
from mldcbp.project.entry import ImageEntry

# Fewer answers may change little by luck.
_FEWEST_ANSWERS = 20


class Change(NamedTuple):
    """What some answers have done to the predictions."""

    answers: int
    share_of_objects: float


@dataclass(eq=False)
class Sitting:
    #: By `question`. Those that were drawn at random have the model's forecast.
    asked: dict[Hashable, Forecast | None] = field(default_factory=dict)
    #: The questions that Next uncertain has gone to.
    visited: set[Hashable] = field(default_factory=set)
    #: The class values of one pool's objects, by how many examples the model had.
    _predictions: dict[int, np.ndarray] = field(default_factory=dict)
    _pool: object = None

    def note_predictions(self, pool: object, examples: int, values: np.ndarray) -> None:
        earlier = self._predictions if pool is self._pool else {}
        self._predictions = {n: old for n, old in earlier.items() if n < examples}
        self._predictions[examples] = values
        self._pool = pool

    def last_change(self) -> Change | None:
        now = max(self._predictions, default=0)
        if not (earlier := [n for n in self._predictions if now - n >= _FEWEST_ANSWERS]):
            return None
        changed = self._predictions[now] != self._predictions[max(earlier)]
        return Change(now - max(earlier), float(changed.mean()))


def question(entry: ImageEntry, kind: Kind, plane: Any, label: int) -> Hashable:
    """One object, by its plane's name. With other regions, its label means another."""
    return entry, kind, entry.source.regions if kind is Kind.REGION else None, plane, label
