"""Code maps, the pixels of some codes, and the evidence for a class, as layers."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Points, Shapes
from napari.utils.colormaps import Colormap, DirectLabelColormap

from mldcbp.classifier.input_spec import InputSpec
from mldcbp.core.image import Image, PlaneIndex
from mldcbp.core.look import to_rgb
from mldcbp.core.messages import Refusal
from mldcbp.core.parallel import Progress
from mldcbp.descriptors import MLDCBP, Descriptor
from mldcbp.features.codes import at_scale, codes, is_cross_binary
from mldcbp.features.patterns import balance
from mldcbp.layers.appearance import clear_white_fill
from mldcbp.layers.display import Display
from mldcbp.layers.layer_image import Channel, LayerImage
from mldcbp.layers.result_layers import RESULT, direct_colours
from mldcbp.layers.warm_up import warm_up_labels
from mldcbp.project.jobs import Steps, Work

HIGHLIGHT = "#ff2bd6"
#: The colours of codes whose middle is darker than their rim, neither, and brighter.
LEGEND = "#1e78f0", "#8c8c8c", "#f09610"
_QUIET = "codes above noise"


def code_maps(
    display: Display, channel: Channel, descriptor: Descriptor, scale: int, *, full: bool
) -> Steps[list[Labels]]:
    """Add the exact maps, and for MLD-CBP one that leaves the image's background visible."""
    source = channel.source
    image = channel.image()
    exact = at_scale(descriptor, scale)
    quiet = at_scale(descriptor, scale, above_noise=True)
    has_quiet = quiet != exact and min(image.shape[-2:]) > 2 * quiet.reach * image.downsample

    def encode(progress: Progress | None) -> list[Any]:
        coders = [exact, *([quiet] if has_quiet else [])]
        return [codes(working_image(image), descriptor=c, progress=progress) for c in coders]

    maps, *above_noise = yield Work("Encoding", encode)
    yield from warm_up_labels(display, np.uint16)
    if not display.shows(source):
        return []

    def show(what: str, data: Any, name: str, bins: int, *, is_faint: bool = False) -> Any:
        colours = _code_colours(descriptor, bins, is_faint=is_faint)
        layer = display.layers.show(
            source,
            what,
            data,
            blank=descriptor.no_code,
            colormap=direct_colours(dict(enumerate(colours))),
            features=_code_features(bins, descriptor.no_code),
            opacity=0.7 if is_faint else 1.0,
        )
        layer.name = f"{channel.name} {name}" + (f", scale {scale}" if scale > 1 else "")
        keep_under_regions(display, layer)
        return layer

    if not has_quiet:
        display.layers.remove((source.layer, _QUIET))
    for clear_codes in above_noise:
        show(_QUIET, clear_codes[0], _QUIET, descriptor.bins[0], is_faint=True).visible = not full
    layers = []
    for number, bins in enumerate(descriptor.bins):
        name = descriptor.name + (f" encoder {number + 1}" if len(descriptor.bins) > 1 else "")
        layers.append(show(f"{descriptor.name} {number}", maps[number], name, bins))
        layers[-1].visible = not number and (full or not has_quiet)
    return layers


def on_show(display: Display, source: LayerImage) -> list[Any]:
    """List an image's visible layers of codes."""
    names = _QUIET, *(f"{MLDCBP.name} {number}" for number in range(2))
    layers = (display.layers.get((source.layer, name)) for name in names)
    return [layer for layer in layers if layer is not None and layer.visible]


def show_encoder(
    display: Display, source: LayerImage, layers: Sequence[Labels], number: int | None
) -> None:
    """Show one full map alone, or with None the codes above the noise."""
    quiet = display.layers.get((source.layer, _QUIET))
    for place, layer in enumerate(layers):
        layer.visible = place == (number or 0) and (number is not None or quiet is None)
    if quiet is not None:
        quiet.visible = number is None


def highlight(
    display: Display,
    channel: Channel,
    index: PlaneIndex,
    descriptor: Descriptor,
    columns: Sequence[int],
) -> Steps[Any]:
    """Light up the pixels of a plane that count in some bins of the histogram, and dim the rest."""
    wanted = [split_bin(descriptor, n) for n in columns]
    source = channel.source
    plane = channel.image().plane(index)

    def find(_: object) -> Any:
        maps = codes(working_image(plane), descriptor=descriptor)
        hits = (
            np.isin(code_map, [c for n, c in wanted if n == number])
            for number, code_map in enumerate(maps)
        )
        return reduce(np.logical_or, hits).astype(np.uint8)

    lit = yield Work("Finding the code", find)
    yield from warm_up_labels(display)
    if not display.shows(source):
        return None
    colours: Any = {0: (0, 0, 0, 0.45), 1: HIGHLIGHT, None: "transparent"}
    style = {"colormap": DirectLabelColormap(color_dict=colours, background_value=2), "opacity": 1}
    layer = display.layers.show_planes(source, "highlight", {index: lit}, lit, **style)
    what = name_bin(descriptor, columns[0]) if len(columns) == 1 else "pattern"
    layer.name = f"{channel.name} {what}"
    layer.visible = True
    keep_under_regions(display, layer)
    return layer


def show_evidence(
    display: Display, source: LayerImage, values: Any, names: Sequence[str], colours: Sequence[str]
) -> Any:
    """Show evidence in the first class's colour where it is positive, and clear where it is 0."""
    first, second = (np.divide(to_rgb(colour), 255) for colour in colours)
    shades = [(*second, 1), (*second, 0), (*first, 0), (*first, 1)]
    layer = display.layers.show(
        source, "evidence", values, ImageLayer, opacity=0.45, contrast_limits=(-1, 1)
    )
    layer.colormap = Colormap(
        np.array(shades), name=" ".join(colours), controls=[0, 0.5, 0.5001, 1]
    )
    layer.name = f"{source.layer.name}: {names[0]} against {names[1]}"
    for what in ("examples", "predicted", "map"):  # their colours would be taken for evidence
        if (other := display.layers.get((source.layer, what))) is not None:
            other.visible = False
    layer.visible = True
    keep_under_regions(display, layer)
    return layer


def number_regions(
    display: Display, source: LayerImage, places: np.ndarray, labels: list[int], colours: list[str]
) -> None:
    """Write each label at a (*plane, row, column), on a disc of its curve's colour."""
    if not labels and display.layers.get((source.layer, "numbers")) is None:
        return
    style = {"name": "region numbers", "border_width": 0, "canvas_size_limits": (22, 22)}
    layer = display.layers.show_points(source, "numbers", places, **style)
    is_same = layer.metadata.get("labels") == labels
    layer.metadata["labels"] = labels
    if labels and not is_same:
        layer.face_color = colours
        layer.border_color = colours  # napari draws a border whatever its width
        layer.selected_data = set()
        layer.text = {"string": list(map(str, labels)), "color": "black", "size": 11}


def keep_under_regions(display: Display, layer: Any) -> None:
    """Move a result below the shapes and points that it would hide."""
    layers = display.layers.layer_list
    images = [
        n
        for n, other in enumerate(layers)
        if isinstance(other, ImageLayer) and RESULT not in other.metadata
    ]
    drawn = [other for other in layers[images[-1] :] if isinstance(other, Shapes | Points)]
    for other in drawn:
        clear_white_fill(other, layers[images[-1]])
    if drawn and layers.index(layer) > layers.index(drawn[0]):
        display.layers.move(layer, layers.index(drawn[0]))


def split_bin(descriptor: Descriptor, column: int) -> tuple[int, int]:
    """Find the code plane and the code that a bin of the joined histogram counts."""
    starts = np.cumsum([0, *descriptor.bins])
    if not 0 <= column < starts[-1]:
        raise Refusal(f"{descriptor.name} has no bin {column}. Choose from 0 to {starts[-1] - 1}.")
    number = int(np.searchsorted(starts, column, "right")) - 1
    return number, int(column - starts[number])


def name_bin(descriptor: Descriptor, column: int) -> str:
    number, code = split_bin(descriptor, column)
    return f"code {code}" + (f" of encoder {number + 1}" if len(descriptor.bins) > 1 else "")


def working_image(image: Image) -> Image:
    """Resample an image to the working resolution that the user has chosen for it."""
    return InputSpec((), image.channels).resampled(image)


def _code_colours(descriptor: Descriptor, bins: int, *, is_faint: bool) -> np.ndarray:
    """Give every code its own colour. For MLD-CBP it is next to that of the `LEGEND`."""
    side = int(np.ceil(np.cbrt(bins) - 1e-9))
    places = np.array(np.unravel_index(np.arange(bins), (side,) * 3)).T
    if not is_cross_binary(descriptor):  # from the corners of a cube that leaves out black
        return np.column_stack([(places + 1) / side, np.ones(bins)])
    leaning = balance(np.arange(bins)) / 5
    stops = np.array(list(map(to_rgb, LEGEND))).T
    shown = np.sign(leaning) if is_faint else leaning
    colours = np.column_stack(
        [np.interp(shown, (-1, 0, 1), component).round() for component in stops]
    )
    opacity = abs(leaning) ** 1.5 if is_faint else np.ones(bins)
    return np.column_stack([(colours + places) / 255, opacity])


def _code_features(bins: int, no_code: int) -> pd.DataFrame:
    """Make the table that hovering over a code shows."""
    digits = (bins - 1).bit_length()
    names = [f"{code} = {code:0{digits}b}" for code in range(bins)]
    return pd.DataFrame({"index": [*range(bins), no_code], "code": [*names, "none"]})
