"""The console's way to everything that the widgets do."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import pandas as pd
from napari.layers import Image, Labels, Layer, Shapes

from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.atomic import PathLike
from mldcbp.datasets.dataset import Dataset
from mldcbp.descriptors import Descriptor, get_descriptor
from mldcbp.evaluation.report import Report
from mldcbp.features.windows import WindowGrid
from mldcbp.layers import (
    annotating,
    describing,
    forgetting,
    keeping,
    opening,
    predicting,
    reviewing,
    training,
)
from mldcbp.layers.sheet import Sheet
from mldcbp.layers.snapshot import Key
from mldcbp.layers.state import State
from mldcbp.layers.steps import run

_WORKSPACES: WeakKeyDictionary[Any, "Workspace"] = WeakKeyDictionary()


def workspace(viewer: Any) -> "Workspace":
    """The viewer's one workspace, which its widgets share."""
    viewer = getattr(viewer, "__wrapped__", viewer)  # plugins are handed a proxy
    if viewer not in _WORKSPACES:
        _WORKSPACES[viewer] = Workspace(State(viewer))
    return _WORKSPACES[viewer]


class Workspace:
    """Layers may be given by name. `regions` is a Labels or Shapes layer, or None for the
    whole image."""

    def __init__(self, state: State) -> None:
        self.state = state

    @property
    def model(self) -> TextureClassifier | None:
        return self.state.model

    @model.setter
    def model(self, model: TextureClassifier) -> None:
        keeping.adopt_model(self.state, model)

    def read_as(
        self,
        image: Image,
        *,
        channel_axis: int | None = None,
        level: int = 0,
        companions: Sequence[Image] = (),
    ) -> None:
        """Say which axis holds channels, which level to use, and which layers are more channels."""
        source = self.state.source(image)
        layer = source.layer
        if channel_axis is not None and (layer.rgb or not 0 <= channel_axis < layer.ndim - 2):
            raise ValueError(
                f"Axis {channel_axis} of {layer.name!r} cannot hold channels. Only an axis before "
                "the rows and columns can, counted from 0."
            )
        if not 0 <= level < len(layer.level_shapes):
            raise ValueError(
                f"{layer.name!r} has levels 0 to {len(layer.level_shapes) - 1}, not {level}."
            )
        others = [self.state.own(other) for other in companions]
        annotating.read_as(
            self.state, source, channel_axis=channel_axis, level=level, companions=others
        )

    def set_group(self, image: Image, group: str) -> None:
        """Images of one group, such as an animal or a slide, are held out together."""
        self.state.source(image).group = group.strip()
        self.state.note_edit()

    def configure(self, *, window: int | None = None, **parameters: Any) -> None:
        """Set a map's window, or `TextureClassifier` parameters, for the next training."""
        self.state.settings = replace(self.state.settings, **parameters)
        self.state.window = WindowGrid((), window or self.state.window).window
        self.state.note_edit()

    def choose(self, image: Image, regions: Layer | None = None, *, strokes: bool = False) -> Sheet:
        """Make these the layers that clicks, `train`, `summary` and `export` are about."""
        keeping.reattach(self.state)
        sheet = self.state.sheet(image, regions, strokes=strokes)
        self.state.choose(sheet)
        return sheet

    def code_maps(self, image: Image, *, descriptor: str | Descriptor = "MLD-CBP") -> list[Labels]:
        return run(
            describing.code_maps(self.state, self.state.source(image), get_descriptor(descriptor))
        )

    def histograms(
        self,
        image: Image,
        regions: Layer | None = None,
        *,
        descriptor: str | Descriptor = "MLD-CBP",
    ) -> pd.DataFrame:
        """A row per region and plane: what it is, and then its counts."""
        sheet = self.state.sheet(image, regions)
        return run(describing.histograms(self.state, sheet, get_descriptor(descriptor))).table()

    def class_histograms(self, *, descriptor: str | Descriptor = "MLD-CBP") -> pd.DataFrame:
        """A row per class: the mean share of each bin over its examples."""
        found = run(describing.class_histograms(self.state, get_descriptor(descriptor)))
        return pd.DataFrame(
            {name: describing.mean_shares(counts) for name, counts in found.items()}
        ).T

    def highlight(
        self, image: Image, column: int, *, descriptor: str | Descriptor = "MLD-CBP"
    ) -> Labels:
        """Light up the pixels that count in one column of the histogram."""
        return run(
            describing.highlight(
                self.state, self.state.source(image), get_descriptor(descriptor), column
            )
        )

    def add_class(self, name: str, *, colour: str = "") -> None:
        self.state.classes.add(name, colour=colour)
        self.state.restyle()

    def rename_class(self, name: str, new_name: str) -> None:
        annotating.rename_class(self.state, self.state.classes.find(name), new_name)

    def remove_class(self, name: str) -> None:
        forgetting.remove_class(self.state, self.state.classes.find(name))

    def annotate(
        self, image: Image, regions: Layer | None, classes: str | Mapping[Any, str | None]
    ) -> None:
        """Give labels, or shapes counted from 1, a class; None takes it away.

        In a stack, a key (*plane, label) names its plane. A whole image takes just a class.
        """
        sheet, state = self.choose(image, regions), self.state
        given = classes if isinstance(classes, Mapping) else {1: classes}
        if regions is not None and given is not classes:
            raise TypeError('Give the regions their classes by label, as in {7: "mitotic"}.')
        keys = [sheet.key_for(label, state.shown_plane(sheet)) for label in given]
        sheet.snapshot(state.cache).check_exist(keys)
        values = [
            None if name is None else state.classes.named(name).value for name in given.values()
        ]
        annotating.mark(state, sheet, dict(zip(keys, values, strict=True)))

    def annotate_from(self, image: Image, regions: Layer, marks: Layer) -> int:
        """Take classes from a Points layer or a painted Labels layer. Returns how many."""
        return run(
            annotating.mark_from(self.state, self.choose(image, regions), self.state.own(marks))
        )

    def undo(self) -> None:
        annotating.undo(self.state)

    def forget(self, image: Image | None = None) -> None:
        """Drop the examples of one image, or of all."""
        forgetting.forget(self.state, None if image is None else self.state.source(image))

    def forget_closed(self) -> None:
        """Drop the examples of images that are no longer open."""
        forgetting.forget_closed(self.state)

    def strokes(self, image: Image, layer: Labels | None = None) -> Labels:
        """Choose the layer to paint in for a map; without `layer`, one is made."""
        layer = (
            annotating.strokes_layer(self.state, self.state.source(image))
            if layer is None
            else layer
        )
        return self.choose(image, layer, strokes=True).layer

    def train(self, image: Image | None = None, regions: Layer | None = None) -> Report | str:
        """Learn from the examples of every image. Returns the score, or why there is none."""
        if image is not None:
            self.choose(image, regions)
        run(training.train(self.state))
        return run(training.score(self.state))

    def predict(self, image: Image, regions: Layer | None = None) -> pd.DataFrame:
        """Classify the regions, show them, and return their table."""
        return run(predicting.predict(self.state, self.choose(image, regions)))

    def predict_map(self, image: Image, *, confidence: bool = False) -> Labels:
        source = self.state.source(image)
        self.state.current = self.state.map_sheet(source)
        return run(predicting.predict_map(self.state, source, confidence=confidence))

    def next_uncertain(self) -> Key:
        """Go to the least confident region, and return its plane and label."""
        return reviewing.next_uncertain(self.state)

    def scatter(self, kind: str = "pca") -> pd.DataFrame:
        """The examples along their first two "pca" or "lda" axes."""
        return run(reviewing.scatter(self.state, kind)).drop(columns="origin")

    def summary(self) -> pd.DataFrame:
        """The count and the area of each class in the chosen image."""
        return reviewing.summary(self.state)

    def table(self) -> pd.DataFrame:
        """The regions, or the maps' areas, of every open image that has been classified."""
        return run(reviewing.table(self.state))

    def export(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write `table` as .csv, or the chosen image's result as .geojson, .tif or .zarr."""
        return run(reviewing.export(self.state, path, overwrite=overwrite))

    def save_model(self, path: PathLike, *, overwrite: bool = False) -> None:
        run(keeping.save_model(self.state, path, overwrite=overwrite))

    def open_model(self, path: PathLike) -> TextureClassifier:
        return run(keeping.open_model(self.state, path))

    def save_examples(self, path: PathLike, *, overwrite: bool = False) -> None:
        run(keeping.save_examples(self.state, path, overwrite=overwrite))

    def open_examples(self, path: PathLike) -> None:
        run(keeping.open_examples(self.state, path))

    def open_regions(self, image: Image, path: PathLike) -> Shapes:
        """Add an ImageJ or QuPath file as shapes that lie on the image."""
        return run(opening.open_regions(self.state, self.state.source(image), path))

    def open_sample(self, dataset: Dataset, per_class: int = 4) -> list[Image]:
        """Add some images of each class as layers that are examples of it."""
        sample = dataset.sample(per_class)
        return run(opening.open_images(self.state, sample, range(len(sample)), with_classes=True))
