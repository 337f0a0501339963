"""The sample, trained and classified: in a window, or as files."""

from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import napari
import npe2
import numpy as np
from napari.components import ViewerModel
from skimage.segmentation import find_boundaries

from mldcbp.core.atomic import check_target, replacing
from mldcbp.core.messages import Refusal
from mldcbp.layers import samples
from mldcbp.layers.workspace import workspace


def show() -> None:
    if not any(map(find_spec, ("PyQt6", "PySide6", "PyQt5"))):
        raise Refusal('The window needs Qt. Install the "gui" extra, or pass --output FOLDER.')
    viewer = napari.Viewer(title="MLD-CBP demo")
    viewer.window.resize(1340, 700)
    open_dock(viewer, "Classifier")
    viewer.open_sample("napari-mldcbp", "cells")
    workspace(viewer).choose("sample", "cells")
    napari.run()


def write(folder: Path | None) -> str:
    """Write the sample into a folder, or into a new one here. Return what to tell the user."""
    names = (Path("mldcbp-demo" + (f"-{n}" if n > 1 else "")) for n in count(1))
    folder = folder or next(name for name in names if not name.exists())
    folder.mkdir(parents=True, exist_ok=True)
    picture, table = (
        check_target(folder / name, overwrite=False) for name in ("cells.png", "cells.csv")
    )

    viewer = ViewerModel()
    image, cells = (
        viewer.add_layer(napari.layers.Layer.create(*layer)) for layer in samples.cells()
    )
    space = workspace(viewer)
    score = space.train(image, cells)
    space.predict(image, cells)
    space.export(table)
    with replacing(picture, overwrite=False) as draft:
        iio.imwrite(
            draft, _draw(image, viewer.layers["cells examples"], viewer.layers["cells predicted"])
        )
    return f"{score}\n\n{space.summary().to_string()}\n\nWrote {picture} and {table}."


def _draw(image: Any, examples: Any, predicted: Any) -> np.ndarray:
    """Draw the sample as the viewer would: examples filled, and predictions outlined."""
    picture = np.repeat(image.data[..., None] / 255, 3, axis=2)
    outlines = predicted.data * find_boundaries(predicted.data, connectivity=2, mode="inner")
    for labels, opacity in ((examples.data, examples.opacity), (outlines, 1.0)):
        colours = predicted.colormap.map(labels)
        picture += opacity * colours[..., 3:] * (colours[..., :3] - picture)
    return (255 * picture).round().astype(np.uint8)


_PLUGIN = "napari-mldcbp"


def open_dock(viewer: Any, name: str) -> Any:
    """Open a dock, or bring it to the front if it is open."""
    manifest = npe2.PluginManager.instance().get_manifest(_PLUGIN)
    # napari's menu gives a dock the first of these titles, and `add_plugin_dock_widget` the second.
    titles = [f"{name} ({plugin})" for plugin in (manifest.display_name, _PLUGIN)]
    docks = viewer.window.dock_widgets
    dock = next((docks[title] for title in titles if title in docks), None)
    if dock is None:
        (offer,) = (w for w in manifest.contributions.widgets or () if w.display_name == name)
        dock = offer.get_callable()(viewer)
        viewer.window.add_dock_widget(dock, name=titles[0])
    dock.parent().show()
    dock.parent().raise_()
    return dock
