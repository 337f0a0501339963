"""The one classifier behind every job: whole images, regions and maps."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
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
from mldcbp.classifier.input_spec import InputSpec, StrokeSpec
from mldcbp.classifier.mapper import Mapper
from mldcbp.classifier.model_file import Contents, from_json, to_json
from mldcbp.classifier.models import PixelModel, RegionModel
from mldcbp.classifier.pixels.class_map import Legend, background_classes, find_classes
from mldcbp.classifier.regions import predictions
from mldcbp.classifier.regions.head import Prediction
from mldcbp.classifier.regions.predictions import Measurement
from mldcbp.classifier.training import TrainingImage, gather_examples
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.archive import Arrays, Damaged, read_archive, write_archive
from mldcbp.core.atomic import PathLike
from mldcbp.core.columns import Columns, join, named
from mldcbp.core.image import Image, ImageSequence
from mldcbp.core.look import default_colour
from mldcbp.core.messages import Refusal, naming
from mldcbp.core.options import DEFAULT_WINDOW, ClassifierOptions, MapOptions
from mldcbp.core.parallel import Progress, run_jobs
from mldcbp.features.family import FeatureFamily
from mldcbp.features.measuring import Features, measure_image
from mldcbp.features.networks import Network
from mldcbp.features.pixels import PixelFeatures
from mldcbp.segmentation.finder import ObjectFinder

_VERSION = version("napari-mldcbp")


# It speaks scikit-learn's protocol without inheriting it: that import takes over a second,
# which opening a widget or applying a model should not wait for.
class TextureClassifier(ClassifierOptions):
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
    network : bool, str, path or callable
        Add what a pretrained network sees to the features of objects and whole images. True is
        DINOv2-small. Else give a model's name on Hugging Face, its folder, or a function from
        (pictures, rows, columns, 3) floats between 0 and 1 to a vector for each picture.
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

    # Unlike its options, an estimator can be changed, and equals only itself.
    __setattr__ = object.__setattr__
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    _model: RegionModel | PixelModel
    classes_: np.ndarray
    map_values_: np.ndarray
    colours_: list[str]
    background_: list[Any]
    min_area_: float
    job_: str
    object_finder_: ObjectFinder | None
    provenance_: dict[str, Any]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """List the parameters by name, as scikit-learn expects."""
        return self.as_dict()

    def set_params(self, **parameters: Any) -> Self:
        """Change some parameters, as scikit-learn expects."""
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
        wholes = arrays.whole_images(images, self._reading(pixel_size), classes)
        return self.fit_examples(self.measure(wholes, progress=progress))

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
        images: Sequence[AnnotatedImage | TrainingImage],
        window: int | None = None,
        progress: Progress | None = None,
    ) -> Examples:
        """Measure the examples of annotated images. With a `window`, their regions are strokes."""
        wrapped = [i if isinstance(i, TrainingImage) else TrainingImage.of(i) for i in images]
        return gather_examples(self, wrapped, window, progress)

    def fit_examples(self, examples: Examples, map_values: Mapping[Any, int] | None = None) -> Self:
        """Learn from examples that are already measured. Those that say nothing are left out."""
        check_classes(examples.classes)
        examples = examples.measurable().without_empty_families()
        classes, targets = np.unique(examples.classes, return_inverse=True)
        model_type = RegionModel if examples.pixels is None else PixelModel
        self._model = model_type.fit(self, examples, targets)
        self.classes_ = classes
        self.background_ = background_classes(classes)
        self.min_area_ = 0.0
        self.job_ = examples.job
        if map_values is not None:
            values = np.array([map_values[name] for name in classes.tolist()])
        else:
            are_labels = classes.dtype.kind in "iu" and classes.min() > 0
            values = classes if are_labels else np.arange(1, len(classes) + 1)
        self.map_values_ = values.astype(np.min_scalar_type(values.max()))
        self.colours_ = [default_colour(value) for value in values.tolist()]
        self.object_finder_ = None
        self.provenance_ = {
            "version": _VERSION,
            "date": date.today().isoformat(),
            "examples": len(examples),
        }
        return self

    @property
    def gamma_(self) -> float:
        return self._model.regions.head.gamma

    @property
    def feature_weights_(self) -> dict[str, float]:
        return self._model.family_weights

    @property
    def channel_weights_(self) -> dict[str, float]:
        return self._model.channel_weights

    @property
    def level_channels_(self) -> list[str]:
        forced = self.input_spec_.channel_labels if self.brightness else []
        return self._model.level_channels or forced

    @property
    def input_spec_(self) -> InputSpec:
        """Say which images the model takes, and what it measures in them."""
        return self._model.spec

    @property
    def window_(self) -> int | None:
        """Give the window of the strokes that it learnt from, if it did."""
        spec = self.input_spec_
        return spec.window if isinstance(spec, StrokeSpec) else None

    def predict(
        self, images: Sequence[Any], *, pixel_size: Size = None, progress: Progress | None = None
    ) -> np.ndarray:
        """Give the class of each of a list of images, as an (images,) array."""
        winners = self._predict_images(images, pixel_size, progress).winners
        return np.asarray(self.classes_[winners])

    def score(self, images: Sequence[Any], classes: Any) -> float:
        """Measure the share of a list of images that get their class, from 0 to 1."""
        return float(np.mean(self.predict(images) == np.asarray(classes)))

    def predict_proba(self, images: Sequence[Any], *, pixel_size: Size = None) -> np.ndarray:
        """Give the probability of each of `classes_`, as an (images, classes) array."""
        return self._predict_images(images, pixel_size, None).probabilities

    def predict_images(
        self, images: Sequence[Any], *, pixel_size: Size = None, progress: Progress | None = None
    ) -> pd.DataFrame:
        """Give a row per image: predicted, confidence, unfamiliar, and each probability."""
        prediction = self._predict_images(images, pixel_size, progress)
        columns = predictions.describe_prediction(prediction, self.classes_)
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
        about_compartments = ["compartment", "compartment_mm2", "compartments_mm2"]
        return table.drop(columns=[*about_files, *about_compartments], errors="ignore")

    def predict_table(
        self, annotated: AnnotatedImage, *, progress: Progress | None = None, measures: bool = False
    ) -> pd.DataFrame:
        """Make the table that the viewer and the command line give for one image."""
        spec = self._fitted().spec
        by_region = annotated.regions.source is not None
        with naming(annotated.name):
            frames = predictions.measure_frames(spec, annotated, progress)
            rows = self.classify_objects(frames)
        extra = {}
        if measures and by_region:
            extra = predictions.shape_and_intensity(spec, annotated, progress)
        columns = predictions.prediction_columns(
            self.classes_, by_region=by_region, by_plane=len(frames) > 1, measures=extra
        )
        return join([named(rows | extra, annotated.name, annotated.group)], columns)

    def classify_objects(self, frames: Sequence[Measurement]) -> Columns:
        """Give a row to each measured object of one image."""
        return predictions.classify_objects(self._model.regions.head, self.classes_, frames)

    def classify_images(self, images: Sequence[Sequence[Measurement]]) -> list[Columns]:
        """Give rows to many measured whole images, which is much quicker than one by one."""
        return predictions.classify_images(self._model.regions.head, self.classes_, images)

    def predict_examples(self, examples: Examples) -> Prediction:
        """Classify measured examples, such as those that were held out."""
        return self._model.predict_examples(examples)

    def predict_features(self, features: Mapping[FeatureFamily, np.ndarray]) -> Prediction:
        """Classify rows of the families that it uses. Any others are passed over."""
        return self._model.regions.predict(features)

    def predict_points(self, features: PixelFeatures, rows: np.ndarray) -> Prediction:
        """Classify rows of `features.at`. A model that maps by other features has no opinion."""
        model = self._model
        if (
            isinstance(model, PixelModel)
            and replace(model.features, window=features.window) == features
        ):
            return Prediction.of(model.head.predict(features, rows))
        return Prediction.of(np.full((len(rows), len(self.classes_)), 1 / len(self.classes_)))

    def embed(self, features: Mapping[FeatureFamily, np.ndarray]) -> np.ndarray:
        """Turn rows of features into vectors that lie close if the model finds them alike."""
        return self._model.regions.embed(features)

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
        maps = mapper.arrays(return_confidence, regions, min_area, progress)
        return maps if return_confidence else maps[0]

    def mapper(self, image: Image, window: int | None = None) -> Mapper:
        """Prepare to map one image: a part of it for a preview, or all of it with its areas."""
        model = self._fitted()
        options = MapOptions(window or self.window_ or DEFAULT_WINDOW, self.min_area_)
        return Mapper.of(model, image, self.legend(), options)

    def legend(self) -> Legend:
        """Say what the values of its maps stand for."""
        values = self.map_values_.tolist()
        background = find_classes(self.classes_, self.background_)
        names = dict(zip(values, self.classes_.tolist(), strict=True))
        left_out = frozenset(value for value in values if names[value] in background)
        return Legend(names, dict(zip(values, self.colours_, strict=True)), left_out)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a file that `load_model` reads. An interrupted save leaves the old file whole."""
        write_archive(path, "model", model_file.VERSION, *self.contents(), overwrite=overwrite)

    def contents(self) -> Contents:
        """Give the header and the arrays of its file."""
        stored_arrays: Arrays = {}
        of_model = self._fitted().store(stored_arrays)
        header = {
            "version": model_file.VERSION,
            "parameters": to_json(self.get_params()),
            "classes": self.classes_.tolist(),
            "map_values": self.map_values_.tolist(),
            "colours": self.colours_,
            "background": to_json(self.background_),
            "min_area": to_json(self.min_area_),
            "job": self.job_,
            "provenance": self.provenance_,
            "object_finder": self.object_finder_ and asdict(self.object_finder_.without_code()),
        }
        return header | of_model, stored_arrays

    @classmethod
    def from_contents(cls, header: dict[str, Any], stored_arrays: Arrays) -> Self:
        """Restore the model that `contents` gave, in this release or an earlier one."""
        header, stored_arrays = model_file.upgrade(header, stored_arrays)
        if not all(np.isfinite(array).all() for array in stored_arrays.values()):
            raise Damaged("not all of its numbers are finite")
        values = header["map_values"]
        finder = header.get("object_finder")
        model = cls(**from_json(header["parameters"]))
        model.classes_ = np.array(header["classes"])
        model.map_values_ = np.array(values, np.min_scalar_type(max(values)))
        model.colours_ = list(header["colours"])
        model.background_ = list(header.get("background", []))
        model.min_area_ = float(header.get("min_area", 0))
        model.job_ = str(header["job"])
        model.provenance_ = dict(header["provenance"])
        model.object_finder_ = finder and ObjectFinder(**finder)
        colours = [colour for colour in model.colours_ if re.fullmatch("#[0-9a-fA-F]{6}", colour)]
        if not len(colours) == len(values) == len(model.classes_):
            raise Damaged("its classes do not add up")
        model_type = PixelModel if header["input"].get("by_pixel") else RegionModel
        model._model = model_type.load(header, stored_arrays, len(values))
        return model

    def with_network(self, wish: Any) -> Self:
        """Take the model's network from somewhere else, or refuse if it is another one."""
        own = self.input_spec_.network
        given = Network.of(wish)
        if own is None or (own.checksum or own.source) != (given.checksum or given.source):
            used = own.source if own else "no network"
            raise Refusal(f"The model was trained with {used}, and {given.source} is not that.")
        families = self.input_spec_.families
        moved = tuple(replace(one, **vars(given)) if one.is_slow else one for one in families)
        self._model = replace(self._model, spec=replace(self.input_spec_, families=moved))
        return self.set_params(network=wish)

    def _fitted(self) -> RegionModel | PixelModel:
        if not hasattr(self, "_model"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError("The model has learnt nothing yet. Fit it, or load one, first.")
        return self._model

    def _reading(
        self, pixel_size: Size, axes: str | None = None, *, fitted: bool = False
    ) -> ArrayReading:
        channels = self._fitted().spec.channels if fitted else None
        return ArrayReading(self.channel_axis, pixel_size, axes, channels)

    def _predict_images(
        self, images: Sequence[Any], pixel_size: Size, progress: Progress | None
    ) -> Prediction:
        wholes = arrays.whole_images(images, self._reading(pixel_size, fitted=True))
        spec = self.input_spec_
        head = self._model.regions.head
        remote = isinstance(images, ImageSequence)
        work = partial(_measure_whole, spec)
        measured = run_jobs(work, zip(wholes), len(wholes), progress, remote=remote)
        parts = [head.predict([np.empty((0, family.row_width)) for family in spec.families])]
        while batch := list(islice(measured, 256)):
            by_family = zip(*batch, strict=True)
            parts.append(head.predict([np.concatenate(rows) for rows in by_family]))
        return Prediction.concatenate(parts)


def load_model(path: PathLike, *, network: Any = None) -> TextureClassifier:
    """Read a model that `TextureClassifier.save` wrote. Nothing in the file is executed.

    Parameters
    ----------
    path : str or Path
        A model file of this release or of any earlier one.
    network : path or callable, optional
        The function that the model had as its `network`, or the folder of its weights now.

    Returns
    -------
    TextureClassifier

    Examples
    --------
    >>> load_model("cells.mldcbp").classes_  # doctest: +SKIP
    array(['interphase', 'mitotic'], dtype='<U10')
    """
    with read_archive(path, "model", model_file.VERSION) as contents:
        model = TextureClassifier.from_contents(*contents)
    return model.with_network(network) if network else model


def _measure_whole(spec: InputSpec, whole: TrainingImage) -> Features:
    annotated = whole.load()
    with naming(annotated.name):
        return measure_image(spec.families, spec.prepare_image(annotated.image))
