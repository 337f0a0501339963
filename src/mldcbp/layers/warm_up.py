"""Compiling, on a worker thread, what napari would otherwise compile while the window waits."""

from contextlib import suppress

import numpy as np
from napari.layers import Shapes
from numba import from_dtype, typed

from mldcbp.layers import display
from mldcbp.layers.state import State
from mldcbp.layers.steps import Steps, Task

_compiled: set[type] = set()


def prepare_colours(state: State, dtype: type = np.uint8) -> Steps[None]:
    """A direct colormap needs a numba dictionary, which is compiled anew in every process."""

    def work(_: object) -> None:
        # Not by using a colormap: its kernel is parallel, and a second thread in it can abort.
        number = from_dtype(np.dtype(dtype))
        typed.Dict.empty(number, number)[dtype(0)] = dtype(0)
        _compiled.add(dtype)

    if dtype not in _compiled:
        state.colour_pauses += 1
        try:
            yield Task("Preparing", work)
        finally:
            state.colour_pauses -= 1
            for sheet in state.sheets:
                with suppress(ValueError):  # layers that do not fit are refused by the next job
                    display.draw_marks(state, sheet)
            state.restyle()


def prepare_shapes(state: State) -> Steps[None]:
    """The first Shapes layer after installing compiles napari's kernels, for many seconds."""
    if Shapes not in _compiled:
        notched = [(0, 0), (0, 2), (1, 1), (2, 2), (2, 0)]
        with state.frames_paused():
            yield Task("Preparing", lambda _: Shapes([notched], shape_type="polygon"))
        _compiled.add(Shapes)
