"""The one classifier behind every job: whole images, regions and maps."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd

from mldcbp.classifier import model_file
from mldcbp.classifier.decider import Decider, Verdict
from mldcbp.classifier.examples import (
    Examples,
    check_classes,
    image_at,
    measure_images,
    name_of,
    naming,
    reasons_for_no_codes,
    region_examples,
)
from mldcbp.classifier.intake import Intake
from mldcbp.classifier.maps import Mapper
from mldcbp.classifier.metric import REDUCTIONS
from mldcbp.classifier.strokes import stroke_examples
from mldcbp.core.atomic import PathLike
from mldcbp.core.image import Image, PlaneIndex, as_array, as_image
from mldcbp.core.parallel import Progress
from mldcbp.descriptors import MLDCBP, Descriptor, get_descriptor
from mldcbp.features.multiscale import MultiScale
from mldcbp.features.recipe import CodeCounts, Recipe
from mldcbp.features.regions import Batch, regions_on
from mldcbp.features.windows import DEFAULT_WINDOW, WindowGrid

PRESETS = ("default", "paper")

Size = float | Sequence[float] | None


# It speaks scikit-learn's protocol without inheriting it: that import takes over a second,
# which opening a widget or applying a model should not wait for.
@dataclass(eq=False)
class TextureClassifier:
    """Learns textures from a few examples, and classifies images, regions or pixels.

    Parameters
    ----------
    preset : "default" or "paper"
        "paper" is Kas et al. 2020 exactly: 5×5 codes of the grey image, and Eq. 19.
    channel_axis : int, optional
        The axis of an array that holds its channels. Files and layers know their own.
    channels : sequence of int, optional
        The channels to use, counted from 0.
    scales : sequence of 1, 2, 4, 8, 16, 32
        The steps in pixels at which "default" samples the pattern.
    orientation, brightness : bool
        Let "default" tell textures apart by their direction, or by their absolute brightness.
    colour : bool, optional
        Let "default" compare channels with each other. If not given, it does so for RGB only,
        because separately exposed channels have no fixed balance.
    descriptor : str or Descriptor, optional
        With "paper", another descriptor to put in MLD-CBP's place.
    gamma : str, optional
        A rule from `mldcbp.classifier.gamma.RULES` in place of the preset's.
    reduction : "pca" or "lda", optional
        Project the features before the SVM.

    Attributes
    ----------
    classes_ : array
    map_values_ : array
        The value that stands for each class in a map.
    gamma_ : float
    """

    preset: str = "default"
    _: KW_ONLY
    channel_axis: int | None = None
    channels: Sequence[int] | None = None
    scales: Sequence[int] = MultiScale.scales
    orientation: bool = False
    brightness: bool = False
    colour: bool | None = None
    descriptor: str | Descriptor | None = None
    gamma: str | None = None
    reduction: str | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **parameters: Any) -> Self:
        vars(self).update(replace(self, **parameters).get_params())
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())

    def fit(
        self,
        images: Sequence[Any],
        classes: Any,
        *,
        pixel_size: Size = None,
        progress: Progress | None = None,
    ) -> Self:
        """Learn from whole images. `pixel_size` is in µm; with it, other scales are refused."""
        return self.fit_examples(
            self.measure(images, classes, pixel_size=pixel_size, progress=progress)
        )

    def fit_regions(
        self,
        image: Any,
        labels: Any,
        classes: Mapping[Any, Any],
        *,
        pixel_size: Size = None,
        progress: Progress | None = None,
    ) -> Self:
        """Learn from some regions of a label image or of a list of `Outline`s.

        `classes` maps a label to its class. In a stack, a key (*plane, label) names one plane.
        Regions that are too small for a code are left out.
        """
        classes = dict(classes)
        check_classes(classes.values())
        picture = self._wrap(image, pixel_size)
        return self.fit_examples(
            region_examples(self.intake_for(picture), picture, labels, classes, progress)
        )

    def fit_scribbles(
        self,
        image: Any,
        scribbles: Any,
        *,
        window: int = DEFAULT_WINDOW,
        pixel_size: Size = None,
        progress: Progress | None = None,
    ) -> Self:
        """Learn from strokes: 0 where nothing is painted, else a class. `window` is in pixels."""
        picture = self._wrap(image, pixel_size)
        intake = self.intake_for(picture, window)
        return self.fit_examples(stroke_examples(intake, picture, scribbles, window, progress))

    def fit_examples(self, examples: Examples, map_values: Mapping[Any, int] | None = None) -> Self:
        """Learn from examples that are already measured."""
        classes, targets = np.unique(check_classes(examples.classes), return_inverse=True)
        self.decider_ = Decider.fit(
            examples.intake.recipe,
            examples.counts,
            targets,
            rule=self.gamma,
            reduction=self.reduction,
        )
        self.classes_, self.intake_, self.window_ = classes, examples.intake, examples.window
        if map_values is not None:
            values = np.array([map_values[name] for name in classes.tolist()])
        else:
            are_labels = classes.dtype.kind in "iu" and classes.min() > 0
            values = classes if are_labels else np.arange(1, len(classes) + 1)
        self.map_values_ = values.astype(np.min_scalar_type(values.max()))
        return self

    def measure(
        self,
        images: Sequence[Any],
        classes: Any,
        *,
        pixel_size: Size = None,
        progress: Progress | None = None,
    ) -> Examples:
        """Whole images as examples, each in a group of its own."""
        _check_sequence(images)
        classes = check_classes(classes, len(images))
        intake = self.intake_for(self._wrap(image_at(images, 0), pixel_size))
        measured = measure_images(
            intake, images, lambda image: self._wrap(image, pixel_size), progress
        )
        counts, brightness, sizes = zip(*measured, strict=True)
        for index, size in enumerate(sizes):
            with naming(name_of(images, index)):
                intake = intake.with_pixel_size(size)
        return Examples(
            intake, np.array(counts), classes, np.arange(len(classes)), np.array(brightness)
        )

    def intake_for(self, image: Image, window: int | None = None) -> Intake:
        """What this classifier would count in images like this one."""
        picked = None if self.channels is None else tuple(map(int, self.channels))
        recipe = self._recipe(image.pick_channels(picked), window)
        return Intake(recipe, image.channels, picked, image.pixel_size)

    @property
    def gamma_(self) -> float:
        return self.decider_.gamma

    def predict(
        self, images: Sequence[Any], *, pixel_size: Size = None, progress: Progress | None = None
    ) -> np.ndarray:
        """The class of each image."""
        winners = self._judge(images, pixel_size, progress).winners
        return np.asarray(self.classes_[winners])

    def score(self, images: Sequence[Any], classes: Any) -> float:
        """The share of images that get their class."""
        return float(np.mean(self.predict(images) == np.asarray(classes)))

    def predict_proba(self, images: Sequence[Any], *, pixel_size: Size = None) -> np.ndarray:
        """Each image's share of confidence in each of `classes_`."""
        return self._judge(images, pixel_size, None).shares

    def predict_images(
        self, images: Sequence[Any], *, pixel_size: Size = None, progress: Progress | None = None
    ) -> pd.DataFrame:
        """A row per image: predicted, confidence, and whether it is unlike all training images."""
        verdict = self._judge(images, pixel_size, progress)
        return pd.DataFrame(
            {
                "predicted": self.classes_[verdict.winners],
                "confidence": verdict.confidence,
                "unfamiliar": verdict.unfamiliar,
            }
        )

    def predict_regions(
        self, image: Any, labels: Any, *, pixel_size: Size = None, progress: Progress | None = None
    ) -> pd.DataFrame:
        """A row per region and plane. One that has no codes has no class, and a `note` why."""
        picture = self.admit(image, pixel_size)
        tables = []
        for index in picture.plane_indices():
            regions = regions_on(picture, labels, index, progress)
            batches = regions.counts(self.intake_.recipe, picture.plane(index), progress=progress)
            tables.append(self.region_table(index, regions.table, batches))
        return pd.concat(tables, ignore_index=True)

    def region_table(
        self, plane: PlaneIndex, regions: pd.DataFrame, batches: Iterable[Batch]
    ) -> pd.DataFrame:
        """The predictions for the regions of one plane, from their counts."""
        predicted = np.full(len(regions), None, object)
        confidence, unfamiliar = np.full(len(regions), np.nan), np.zeros(len(regions), bool)
        for rows, counts in batches:
            verdict, coded = self.decider_.decide(counts), counts.any(axis=1)
            predicted[rows[coded]] = self.classes_[verdict.winners[coded]]
            confidence[rows[coded]] = verdict.confidence[coded]
            unfamiliar[rows[coded]] = verdict.unfamiliar[coded]
        return region_rows(plane, regions).assign(
            predicted=pd.Series(predicted, dtype=object),
            confidence=confidence,
            unfamiliar=unfamiliar,
            note=reasons_for_no_codes(~np.isnan(confidence), regions["area"]),
        )

    def predict_map(
        self,
        image: Any,
        *,
        window: int | None = None,
        return_confidence: bool = False,
        pixel_size: Size = None,
        progress: Progress | None = None,
    ) -> Any:
        """The class of every pixel, as one of `map_values_`; a dask array for a lazy image."""
        picture = self.admit(image, pixel_size)
        labels, confidence = self.mapper(picture, window).whole(
            picture, return_confidence, progress
        )
        return (labels, confidence) if return_confidence else labels

    def mapper(self, admitted: Image, window: int | None = None) -> Mapper:
        grid = WindowGrid(admitted.shape[-2:], window or self.window_ or DEFAULT_WINDOW)
        return Mapper(self.intake_.recipe, self.decider_.pruned(), self.map_values_, grid)

    def admit(self, image: Any, pixel_size: Size = None) -> Image:
        """The image as this model reads it, or a refusal if it is unlike the training images."""
        intake = self._fitted()
        return intake.admit(self._wrap(image, pixel_size, intake.channels))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a file that `load_model` reads. An interrupted save leaves the old file whole."""
        self._fitted()
        model_file.write(self, path, overwrite=overwrite)

    def _fitted(self) -> Intake:
        if not hasattr(self, "decider_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError("The model has learnt nothing yet. Fit it, or load one, first.")
        return self.intake_

    def _recipe(self, image: Image, window: int | None) -> Recipe:
        if self.preset not in PRESETS:
            raise ValueError(f"There is no preset {self.preset!r}. Choose from {PRESETS}.")
        if self.reduction not in {None, *REDUCTIONS}:
            raise ValueError(f"There is no reduction {self.reduction!r}. Choose from {REDUCTIONS}.")
        descriptor, scales = (
            get_descriptor(self.descriptor or MLDCBP()),
            tuple(sorted(map(int, self.scales))),
        )
        if self.preset == "paper":
            if self.orientation or self.brightness or self.colour or scales != MultiScale.scales:
                raise ValueError(
                    'scales, orientation, brightness and colour need preset="default".'
                )
            return CodeCounts(descriptor=descriptor, channels=image.channels)
        if descriptor != MLDCBP():
            raise ValueError(f'The descriptor {descriptor.name} needs preset="paper".')
        if window is not None:  # a pattern wider than half the window would blur the boundaries
            scales = tuple(scale for scale in scales if 8 * scale <= window) or scales[:1]
        return MultiScale(
            channels=image.channels,
            scales=scales,
            orientation=bool(self.orientation),
            brightness=bool(self.brightness),
            colour=image.rgb if self.colour is None else bool(self.colour),
        )

    def _wrap(self, image: Any, pixel_size: Size, channels: int | None = None) -> Image:
        """Name an array's axes. A fitted model finds the axis that has its number of channels."""
        axis = self.channel_axis
        if not isinstance(image, Image):
            image = as_array(image)
            if image.ndim == 2:
                axis = None
            elif axis is None and channels is not None and image.ndim > 2:
                if image.shape[-1] <= 4:
                    axis = -1
                elif channels > 1 and image.shape.count(channels) == 1:
                    axis = image.shape.index(channels)
        return as_image(image, channel_axis=axis, pixel_size=pixel_size)

    def _judge(self, images: Sequence[Any], pixel_size: Size, progress: Progress | None) -> Verdict:
        intake = self._fitted()
        _check_sequence(images)
        measured = measure_images(
            intake, images, lambda image: self._wrap(image, pixel_size, intake.channels), progress
        )
        verdicts = [self.decider_.decide(np.empty((0, intake.recipe.width)))]
        while batch := [counts for counts, *_ in islice(measured, 256)]:
            verdicts.append(self.decider_.decide(np.array(batch)))
        return Verdict(*map(np.concatenate, zip(*verdicts, strict=True)))


def load_model(path: PathLike) -> TextureClassifier:
    """Read a model that `TextureClassifier.save` wrote. Nothing in the file is executed."""
    model = TextureClassifier()
    model_file.read(model, path)
    return model


def region_rows(plane: PlaneIndex, regions: pd.DataFrame) -> pd.DataFrame:
    """The columns that say which regions the rows of a table are about."""
    rows = regions[["label", "centroid_row", "centroid_column", "area"]].copy()
    rows.insert(
        0, "plane", pd.Series([plane_name(plane)] * len(rows), dtype=object if plane[1:] else int)
    )
    return rows


def plane_name(plane: PlaneIndex) -> int | PlaneIndex:
    """0 for a 2D image, a number in a 3D stack, and the whole index beyond that."""
    return plane if len(plane) > 1 else sum(plane)


def _check_sequence(images: Any) -> None:
    if (
        isinstance(images, str | Image)
        or not hasattr(images, "__len__")
        or getattr(images, "ndim", 0) == 2
    ):
        raise TypeError("Give a list of images. For a single one, that is [image].")
