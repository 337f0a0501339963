"""Compiling, on a worker thread, what would otherwise be compiled while the window waits."""

import numpy as np
from napari.layers import Shapes
from numba import from_dtype, typed

from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.core.outlines import trace_labels
from mldcbp.layers.display import Display
from mldcbp.project.jobs import Steps, Work
from mldcbp.segmentation.finder import find_objects

_compiled: set[type] = set()


def warm_up_labels(display: Display, dtype: type = np.uint8) -> Steps[None]:
    """Compile the numba dictionary of a direct colormap, which every process needs anew."""

    def work(_: object) -> None:
        # Not by using a colormap: its kernel is parallel, and a second thread in it can abort.
        number = from_dtype(np.dtype(dtype))
        typed.Dict.empty(number, number)[dtype(0)] = dtype(0)
        trace_labels(np.ones((1, 1), np.uint8))[1].mask(np.s_[0:1, 0:1])  # for the first click
        _compiled.add(dtype)

    if dtype not in _compiled:
        with display.paused():
            yield Work("Preparing", work)


def warm_up_shapes(display: Display) -> Steps[None]:
    """Compile napari's kernels for shapes, which takes many seconds after installing."""
    if Shapes not in _compiled:
        notched = [(0, 0), (0, 2), (1, 1), (2, 2), (2, 0)]
        with display.paused():
            yield Work("Preparing", lambda _: Shapes([notched], shape_type="polygon"))
        _compiled.add(Shapes)


def warm_up_training() -> Steps[None]:
    """Do each job on a tiny image, while the user is still choosing a folder.

    After installing, that compiles the kernels. Later, it loads them and scikit-learn.
    """
    if TextureClassifier in _compiled:
        return
    _compiled.add(TextureClassifier)
    rows, columns = np.indices((96, 96))
    labels = (np.hypot(rows % 48 - 24, columns % 48 - 24) < 14) * (
        rows // 48 * 2 + columns // 48 + 1
    )
    image = np.random.default_rng(0).poisson(10 + 40 * (labels > 0)).astype(np.uint8)
    classes = {1: "a", 2: "a", 3: "b", 4: "b"}
    for job in (
        lambda: TextureClassifier().fit_regions(image, labels, classes).predict([image]),
        lambda: find_objects(image, 40),
        lambda: TextureClassifier().fit_scribbles(image, (labels + 1) // 2).predict_map(image),
    ):
        yield Work("Preparing", lambda _, job=job: job())  # type: ignore[misc]
