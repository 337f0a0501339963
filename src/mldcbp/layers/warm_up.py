"""Compiling, on a worker thread, what would otherwise be compiled while the window waits."""

import numpy as np
from napari.layers import Shapes
from numba import from_dtype, typed

from mldcbp.core.tracing import trace_labels
from mldcbp.layers.display import Display
from mldcbp.project.jobs import Steps, Task

_compiled: set[type] = set()


def warm_up_labels(display: Display, dtype: type = np.uint8) -> Steps[None]:
    """A direct colormap needs a numba dictionary, which is compiled anew in every process."""

    def work(_: object) -> None:
        # Not by using a colormap: its kernel is parallel, and a second thread in it can abort.
        number = from_dtype(np.dtype(dtype))
        typed.Dict.empty(number, number)[dtype(0)] = dtype(0)
        trace_labels(np.ones((1, 1), np.uint8))[1].mask(np.s_[0:1, 0:1])  # for the first click
        _compiled.add(dtype)

    if dtype not in _compiled:
        with display.paused():
            yield Task("Preparing", work)


def warm_up_shapes(display: Display) -> Steps[None]:
    """The first Shapes layer after installing compiles napari's kernels, for many seconds."""
    if Shapes not in _compiled:
        notched = [(0, 0), (0, 2), (1, 1), (2, 2), (2, 0)]
        with display.paused():
            yield Task("Preparing", lambda _: Shapes([notched], shape_type="polygon"))
        _compiled.add(Shapes)
