"""Code maps, and the pixels of one code, as Labels layers."""

from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels

from mldcbp.classifier.input_spec import InputSpec
from mldcbp.core.image import Image, PlaneIndex
from mldcbp.descriptors import Descriptor
from mldcbp.features.codes import codes
from mldcbp.layers.display import Display
from mldcbp.layers.layer_image import LayerImage
from mldcbp.layers.result_layers import direct_colours
from mldcbp.layers.warm_up import warm_up_labels
from mldcbp.project.jobs import Steps, Task

HIGHLIGHT = "#ff2bd6"


def code_maps(display: Display, source: LayerImage, descriptor: Descriptor) -> Steps[list[Labels]]:
    image = source.image()
    maps = yield Task(
        "Encoding",
        lambda progress: codes(_working(image), descriptor=descriptor, progress=progress),
    )
    yield from warm_up_labels(display, np.uint16)
    if not display.shows(source):
        return []
    return [
        display.layers.show(
            source,
            f"{descriptor.name} {number}",
            maps[number],
            blank=descriptor.no_code,
            name=f"{source.layer.name} {descriptor.name}"
            + f" encoder {number + 1}" * (len(descriptor.bins) > 1),
            colormap=direct_colours(dict(enumerate(_code_colours(bins)))),
            features=_code_features(bins, descriptor.no_code),
            opacity=1.0,
        )
        for number, bins in enumerate(descriptor.bins)
    ]


def highlight(
    display: Display, source: LayerImage, index: PlaneIndex, descriptor: Descriptor, column: int
) -> Steps[Any]:
    """Light up the pixels of a plane that count in one bin of the histogram."""
    (number, code), plane = split_bin(descriptor, column), source.image().plane(index)
    lit = yield Task(
        "Finding the code",
        lambda _: (codes(_working(plane), descriptor=descriptor)[number] == code).astype(np.uint8),
    )
    yield from warm_up_labels(display)
    if not display.shows(source):
        return None
    style = {"colormap": direct_colours({1: HIGHLIGHT}), "opacity": 1.0}
    layer = display.layers.show_planes(source, "highlight", {index: lit}, lit, **style)
    layer.name = f"{source.layer.name} {name_bin(descriptor, column)}"
    return layer


def split_bin(descriptor: Descriptor, column: int) -> tuple[int, int]:
    """The code plane and the code that a bin of the joined histogram counts."""
    starts = np.cumsum([0, *descriptor.bins])
    if not 0 <= column < starts[-1]:
        raise ValueError(
            f"{descriptor.name} has no bin {column}. Choose from 0 to {starts[-1] - 1}."
        )
    number = int(np.searchsorted(starts, column, "right")) - 1
    return number, int(column - starts[number])


def name_bin(descriptor: Descriptor, column: int) -> str:
    number, code = split_bin(descriptor, column)
    return f"code {code}" + (f" of encoder {number + 1}" if len(descriptor.bins) > 1 else "")


def _working(image: Image) -> Image:
    return InputSpec((), image.channels).resampled(image)


def _code_colours(bins: int) -> np.ndarray:
    """A colour of its own for every code, from the corners of a cube that leaves out black."""
    side = int(np.ceil(np.cbrt(bins) - 1e-9))
    places = np.array(np.unravel_index(np.arange(bins), (side,) * 3)).T
    return np.column_stack([(places + 1) / side, np.ones(bins)])


def _code_features(bins: int, no_code: int) -> pd.DataFrame:
    """What hovering shows."""
    digits = (bins - 1).bit_length()
    names = [f"{code} = {code:0{digits}b}" for code in range(bins)]
    return pd.DataFrame({"index": [*range(bins), no_code], "code": [*names, "none"]})
