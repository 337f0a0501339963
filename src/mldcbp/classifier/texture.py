"""The one classifier behind every job: whole images, regions and maps."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from datetime import date
from functools import partial
from importlib.metadata import version
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd

from mldcbp.classifier import arrays, model_file
from mldcbp.classifier.arrays import ArrayReading, Size
from mldcbp.classifier.examples import Examples, check_classes
from mldcbp.classifier.gathering import Loader, gather_examples
from mldcbp.classifier.head import Head, Prediction
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.maps.mapper import Mapper, background_classes
from mldcbp.classifier.maps.pixel_head import PixelHead
from mldcbp.classifier.maps.strokes import (
    fit_pixel_head,
    predict_pixels,
    windows_to_keep,
)
from mldcbp.classifier.objects import tables
from mldcbp.classifier.presets import families_for, fit_head, weighed
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.atomic import PathLike
from mldcbp.core.colours import default_colour
from mldcbp.core.image import Image, ImageSequence
from mldcbp.core.messages import naming
from mldcbp.core.parallel import Progress, one_blas_thread, run_jobs
from mldcbp.core.schema import join, named
from mldcbp.descriptors import Descriptor
from mldcbp.features.families.levels import LevelEmbedding
from mldcbp.features.families.texture import Texture
from mldcbp.features.family import FeatureFamily
from mldcbp.features.measuring import Features, measure_image
from mldcbp.features.windows import DEFAULT_WINDOW
from mldcbp.segmentation.finder import ObjectFinder

_VERSION = version("napari-mldcbp")


# It speaks scikit-learn's protocol without inheriting it: that import takes over a second,
# which opening a widget or applying a model should not wait for.
@dataclass(eq=False)
class TextureClassifier:
    """Learns from a few examples, and classifies images, regions or pixels.

    Parameters
    ----------
    preset : "default" or "paper"
        "paper" is Kas et al. 2020 exactly: 5×5 codes of the grey image, and Eq. 19.
    features : sequence of str, optional
        The families that describe a region, out of "texture", "edge", "surroundings", "shape"
        and "intensity". By default, all. Whole images have texture alone.
    channel_axis : int, optional
        The axis of an array that holds its channels. Files and layers know their own.
    channels : sequence of str or int, optional
        The channels to use: their names, or their numbers counted from 0.
    cytoplasm : int, optional
        Take each object for a nucleus, and also measure its cell as far as so many pixels
        beyond it, or halfway to the next. Cells that have both outlines use those, unless it is 0.
    scales : sequence of 1, 2, 4, 8, 16, 32
        The steps in pixels at which "default" samples the pattern.
    orientation : bool
        Let "default" tell textures apart by their direction.
    brightness : bool, optional
        Whether absolute brightness counts. If not given, it counts for the objects of images that
        are not RGB, when the examples show that it decides.
    colour : bool, optional
        Let "default" compare channels with each other. If not given, it does so for RGB only,
        because separately exposed channels have no fixed balance.
    descriptor : str or Descriptor, optional
        With "paper", another descriptor to put in MLD-CBP's place.
    gamma : str, optional
        A rule for γ in place of the preset's: "paper", "distances", "kim", "li", "libsvm" or
        "images".
    reduction : "pca" or "lda", optional
        Project the texture features before the SVM.

    Attributes
    ----------
    classes_ : (classes,) array
    map_values_ : (classes,) array
        The value that stands for each class in a map.
    background_ : list
        The classes that are left out of a map's shares. You may change it.
    min_area_ : float
        Its maps lose islands under this area, which is 0 until you change it.
    colours_ : list of str
        The colour of each class, as #rrggbb.
    feature_weights_ : dict
        The share of each family in the fitted model. One that it could not use is left out.
    channel_weights_ : dict
        The share of each channel, by name, where they are weighed one by one.
    level_channels_ : list of str
        The channels on whose absolute level it relies. If there are none, exposure does not matter.
    gamma_ : float
    job_ : str
        What it was trained for: "images", "regions" or "maps". Empty if its file does not say.
    object_finder_ : ObjectFinder or None
        How its objects were found, so that it applies to images that have no segmentation.
    provenance_ : dict
        The version that trained it, the date, its number of examples, and perhaps its score.

    Examples
    --------
    >>> noise = np.random.default_rng(0).normal(size=(3, 64, 64))
    >>> streaks = noise.cumsum(axis=2)
    >>> model = TextureClassifier().fit([*noise[:2], *streaks[:2]], list("nnss"))
    >>> model.predict([noise[2], streaks[2]]).tolist()
    ['n', 's']
    """

    preset: str = "default"
    _: KW_ONLY
    features: Sequence[str] | None = None
    channel_axis: int | None = None
    channels: Sequence[int | str] | None = None
    cytoplasm: int | None = None
    scales: Sequence[int] = Texture.scales
    orientation: bool = False
    brightness: bool | None = None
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
        """Learn from whole images.

        Parameters
        ----------
        images : sequence of (..., rows, columns) arrays
            They may differ in size. A stack is one image.
        classes : sequence of str or int
            One for each image.
        pixel_size : float or (float, float), optional
            In µm. Images of another pixel size are then resampled to it.
        progress : callable, optional
            Called with (done, total). It may raise to stop the work.

        Returns
        -------
        self
        """
        loaders = arrays.whole_images(images, self._reading(pixel_size), classes)
        return self.fit_examples(self.measure(loaders, progress=progress))

    def fit_regions(
        self,
        image: Any,
        labels: Any,
        classes: Mapping[Any, Any] | Sequence[Mapping[Any, Any]],
        *,
        axes: str | None = None,
        pixel_size: Size = None,
        progress: Progress | None = None,
    ) -> Self:
        """Learn from some regions of one image, or of several.

        Parameters
        ----------
        image : (..., rows, columns) array, or a list of them
        labels : array of the image's shape or list of Outline, or a list of those
        classes : mapping from label to class, or a list of them
            In a stack, a key (*plane, label) names one plane.
        axes : str, optional
            A letter for each axis, such as "ZYX". Along Z, a label is one object.
        pixel_size, progress
            As for `fit`.

        Returns
        -------
        self
        """
        annotated = arrays.with_regions(image, labels, classes, self._reading(pixel_size, axes))
        return self.fit_examples(self.measure(annotated, progress=progress))

    def fit_scribbles(
        self,
        image: Any,
        scribbles: Any,
        *,
        window: int = DEFAULT_WINDOW,
        background: Any = (),
        downsample: float | None = None,
        pixel_size: Size = None,
        progress: Progress | None = None,
    ) -> Self:
        """Learn a map from brush strokes on one image, or on several.

        Parameters
        ----------
        image : (..., rows, columns) array, or a list of them
        scribbles : array of the image's shape or list of Outline, or a list of those
            0 where nothing is painted, and else a class. Outlines bring their `class_name`.
        window : int
            The width in pixels of the surroundings whose texture decides a pixel's class.
        background : class, or list of classes
            Such as the glass of a slide. It is mapped, but left out of shares.
        downsample : float, optional
            Work on pixels that are this many times as wide. By default only a huge pyramid is
            made coarser.
        pixel_size, progress
            As for `fit`.

        Returns
        -------
        self
        """
        annotated = arrays.with_strokes(image, scribbles, self._reading(pixel_size), downsample)
        self.fit_examples(self.measure(annotated, window, progress))
        self.background_ = background_classes(self.classes_, background)
        return self

    def measure(
        self,
        images: Sequence[AnnotatedImage | Loader],
        window: int | None = None,
        progress: Progress | None = None,
    ) -> Examples:
        """The examples that annotated images give. With a `window`, their regions are strokes."""
        return gather_examples(
            partial(self.input_spec_for, window=window), images, window, progress
        )

    def fit_examples(self, examples: Examples, map_values: Mapping[Any, int] | None = None) -> Self:
        """Learn from examples that are already measured. Those that say nothing are left out."""
        check_classes(examples.classes)
        examples = examples.measurable().without_empty_families()
        classes, targets = np.unique(examples.classes, return_inverse=True)
        examples, weights = weighed(examples, targets)
        self.background_ = background_classes(classes)
        self.min_area_ = 0.0
        self.head_, self.pixel_head_ = self._fit_heads(examples, targets, weights)
        self.classes_: np.ndarray = classes
        self.input_spec_ = examples.spec
        self.job_ = examples.job
        self.window_ = examples.window
        if map_values is not None:
            values = np.array([map_values[name] for name in classes.tolist()])
        else:
            are_labels = classes.dtype.kind in "iu" and classes.min() > 0
            values = classes if are_labels else np.arange(1, len(classes) + 1)
        self.map_values_ = values.astype(np.min_scalar_type(values.max()))
        self.colours_ = [default_colour(value) for value in values.tolist()]
        self.object_finder_: ObjectFinder | None = None
        self.provenance_: dict[str, Any] = {
            "version": _VERSION,
            "date": date.today().isoformat(),
            "examples": len(examples),
        }
        return self

    def input_spec_for(self, annotated: AnnotatedImage, window: int | None = None) -> InputSpec:
        """What this classifier would measure in images like this one."""
        image = annotated.image
        picked = None if self.channels is None else image.find_channels(self.channels)
        by_region = window is None and annotated.regions.source is not None
        regions = annotated.regions if by_region else None
        families = families_for(self, image.pick_channels(picked), regions, window, rgb=image.rgb)
        spec = InputSpec(tuple(families), image.channels, picked, None, image.channel_names)
        if window is not None:
            by_pixel = self.preset == "default" and not (self.gamma or self.reduction)
            spec = replace(spec, by_pixel=by_pixel, downsample=image.downsample)
        return spec.with_pixel_size_of(image)

    @property
    def gamma_(self) -> float:
        return self.head_.gamma

    @property
    def feature_weights_(self) -> dict[str, float]:
        if self.pixel_head_:
            return self.pixel_head_.family_weights
        weights = pd.Series([block.weight for block in self.head_.blocks])
        by_name = weights.groupby([f.name for f in self.input_spec_.families], sort=False).sum()
        return dict((by_name / by_name.sum()).items())

    @property
    def channel_weights_(self) -> dict[str, float]:
        names = self.input_spec_.channel_labels
        weights = np.zeros(len(names))
        for family, block in zip(self.input_spec_.families, self.head_.blocks, strict=True):
            if isinstance(block.embedding, LevelEmbedding):
                weights += block.weight * block.embedding.shares
            elif family.channel is not None:
                weights[family.channel] += block.weight
        order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        return {names[n]: float(weights[n] / weights.sum()) for n in order if len(names) > 1}

    @property
    def level_channels_(self) -> list[str]:
        names = self.input_spec_.channel_labels
        embeddings = (b.embedding for b in self.head_.blocks)
        relied_on = {n for e in embeddings if isinstance(e, LevelEmbedding) for n in e.relied_on}
        if self.brightness and not relied_on:
            return names
        return [names[n] for n in sorted(relied_on)]

    def predict(
        self, images: Sequence[Any], *, pixel_size: Size = None, progress: Progress | None = None
    ) -> np.ndarray:
        """The class of each of a list of images, as an (images,) array."""
        winners = self._predict_images(images, pixel_size, progress).winners
        return np.asarray(self.classes_[winners])

    def score(self, images: Sequence[Any], classes: Any) -> float:
        """The share of a list of images that get their class, from 0 to 1."""
        return float(np.mean(self.predict(images) == np.asarray(classes)))

    def predict_proba(self, images: Sequence[Any], *, pixel_size: Size = None) -> np.ndarray:
        """The probability of each of `classes_`, as an (images, classes) array."""
        return self._predict_images(images, pixel_size, None).probabilities

    def predict_images(
        self, images: Sequence[Any], *, pixel_size: Size = None, progress: Progress | None = None
    ) -> pd.DataFrame:
        """A row per image: predicted, confidence, unfamiliar, and each class's probability."""
        prediction = self._predict_images(images, pixel_size, progress)
        columns = tables.describe_prediction(prediction, self.classes_)
        return pd.DataFrame(columns | {"predicted": self.classes_[prediction.winners]})

    def predict_regions(
        self,
        image: Any,
        labels: Any,
        *,
        axes: str | None = None,
        tracks: bool = False,
        measures: bool = False,
        pixel_size: Size = None,
        progress: Progress | None = None,
    ) -> pd.DataFrame:
        """Classify every region of an image.

        Parameters
        ----------
        image : (..., rows, columns) array
        labels : array of the image's shape, or list of Outline
        axes : str, optional
            A letter for each axis, such as "TZYX". Along Z, a label is one object.
        tracks : bool
            Along T, a label is one track, all of whose rows get one class.
        measures : bool
            Add each object's perimeter, axes and solidity, in pixels and in µm, and the mean and
            the deviation of each channel that the model uses.
        pixel_size, progress
            As for `fit`.

        Returns
        -------
        DataFrame
            A row per object and frame. One that has no class has the reason in `note`.
        """
        picture = self._reading(pixel_size, axes, fitted=True).image(image)
        annotated = AnnotatedImage.of(picture, labels, tracks=tracks)
        table = self.predict_table(annotated, progress=progress, measures=measures)
        about_files = ["file", "group", "condition", "origin", "edited", "annotated", "class"]
        return table.drop(columns=table.filter([*about_files, "compartment", "compartments_mm2"]))

    def predict_table(
        self, annotated: AnnotatedImage, *, progress: Progress | None = None, measures: bool = False
    ) -> pd.DataFrame:
        """The table that the viewer and the command line give for one image."""
        spec = self._fitted()
        by_region = annotated.regions.source is not None
        with naming(annotated.name):
            frames = tables.measure_frames(spec, annotated, progress)
            rows = tables.classify_objects(self.head_, self.classes_, frames)
        extra = {}
        if measures and by_region:
            extra = tables.shape_and_intensity(spec, annotated, progress)
        columns = tables.prediction_columns(
            self.classes_, by_region=by_region, by_plane=len(frames) > 1, measures=extra
        )
        return join([named(rows | extra, annotated.name, annotated.group)], columns)

    def predict_examples(self, examples: Examples) -> Prediction:
        if self.pixel_head_ and examples.pixels is not None:
            return Prediction.of(predict_pixels(self.pixel_head_, examples))
        return self.predict_features(examples.spec.families, examples.features)

    def predict_features(self, families: Sequence[FeatureFamily], features: Features) -> Prediction:
        """From rows of the families that it uses, and perhaps of others."""
        by_family = dict(zip(families, features, strict=True))
        return self.head_.predict([by_family[family] for family in self.input_spec_.families])

    def predict_map(
        self,
        image: Any,
        *,
        window: int | None = None,
        regions: Any = None,
        min_area: float | None = None,
        return_confidence: bool = False,
        pixel_size: Size = None,
        progress: Progress | None = None,
    ) -> Any:
        """Give every pixel a class.

        Parameters
        ----------
        image : (..., rows, columns) array
        window : int, optional
            As for `fit_scribbles`. By default, the model's own.
        regions : array of the image's shape, or list of Outline, optional
            Map only what lies in these.
        min_area : float, optional
            A smaller patch of one class takes the class around it. The area is in µm² if the
            image has a pixel size, and in pixels if not. By default, `min_area_`.
        return_confidence : bool
        pixel_size, progress
            As for `fit`.

        Returns
        -------
        labels : (..., rows, columns) array
            One of `map_values_` for each pixel, or 0. It is a dask array if the image is lazy.
        confidence : float32 array of the same shape
            Only with `return_confidence`.
        """
        picture = self._reading(pixel_size, fitted=True).image(image)
        mapper = self.mapper(picture, window)
        found = mapper.arrays(return_confidence, regions, min_area, progress)
        return found if return_confidence else found[0]

    def mapper(self, image: Image, window: int | None = None) -> Mapper:
        """What maps one image: a part of it for a preview, or all of it with its areas."""
        return Mapper.of(self, self._fitted(), image, window)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a file that `load_model` reads. An interrupted save leaves the old file whole."""
        self._fitted()
        model_file.write(self, path, overwrite=overwrite)

    def _fit_heads(
        self, examples: Examples, targets: np.ndarray, weights: np.ndarray | None
    ) -> tuple[Head, PixelHead | None]:
        """The one for images and regions, and for strokes also the one for pixels."""
        if examples.pixels is None:
            return fit_head(self, examples.spec.families, examples.features, targets, weights), None
        few = windows_to_keep(examples)
        windows = [values[few] for values in examples.features]
        jobs = [
            (fit_head, self, examples.spec.families, windows, targets[few], weights),
            (fit_pixel_head, examples, targets),
        ]
        with one_blas_thread():
            head, pixel_head = run_jobs(operator.call, jobs, len(jobs))
        return head, pixel_head

    def _fitted(self) -> InputSpec:
        if not hasattr(self, "head_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError("The model has learnt nothing yet. Fit it, or load one, first.")
        return self.input_spec_

    def _reading(
        self, pixel_size: Size, axes: str | None = None, *, fitted: bool = False
    ) -> ArrayReading:
        channels = self._fitted().channels if fitted else None
        return ArrayReading(self.channel_axis, pixel_size, axes, channels)

    def _predict_images(
        self, images: Sequence[Any], pixel_size: Size, progress: Progress | None
    ) -> Prediction:
        loaders = arrays.whole_images(images, self._reading(pixel_size, fitted=True))
        work = partial(_measure_whole, self.input_spec_)
        remote = isinstance(images, ImageSequence)
        measured: Iterator[Features] = run_jobs(
            work, zip(loaders), len(loaders), progress, remote=remote
        )
        parts = [
            self.head_.predict([np.empty((0, f.row_width)) for f in self.input_spec_.families])
        ]
        while batch := list(islice(measured, 256)):
            parts.append(self.head_.predict(list(map(np.concatenate, zip(*batch, strict=True)))))
        return Prediction(*map(np.concatenate, zip(*parts, strict=True)))


def load_model(path: PathLike) -> TextureClassifier:
    """Read a model that `TextureClassifier.save` wrote. Nothing in the file is executed.

    Parameters
    ----------
    path : str or Path
        A model file of this release or of any earlier one.

    Returns
    -------
    TextureClassifier

    Examples
    --------
    >>> load_model("cells.mldcbp").classes_  # doctest: +SKIP
    array(['interphase', 'mitotic'], dtype='<U10')
    """
    model = TextureClassifier()
    model_file.read(model, path)
    return model


def _measure_whole(spec: InputSpec, load: Loader) -> Features:
    annotated = load()
    with naming(annotated.name):
        return measure_image(spec.families, spec.prepare_image(annotated.image))
