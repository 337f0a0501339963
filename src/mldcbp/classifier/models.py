"""What training learns: a model of regions, or a model of pixels. Classes are numbered from 0."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.examples import Examples
from mldcbp.classifier.input_spec import InputSpec, StrokeSpec
from mldcbp.classifier.model_file import arrays_under, check_shapes, from_json, store_part, to_json
from mldcbp.classifier.pixels.earlier import EarlierByPixel, EarlierFeatures, KnownExposures
from mldcbp.classifier.pixels.head import PixelHead, feature_layout
from mldcbp.classifier.pixels.strokes import fit_pixel_head, pixel_features, window_rows
from mldcbp.classifier.pixels.tiles import ByPixel, ByWindow
from mldcbp.classifier.regions import reliance
from mldcbp.classifier.regions.head import Block, Head, HeadSettings, Prediction
from mldcbp.classifier.regions.metric import Metric
from mldcbp.classifier.regions.svm import PairwiseSVM
from mldcbp.classifier.regions.weighing import pair_weights
from mldcbp.core.archive import Arrays, Damaged, from_stored_fields, stored_fields
from mldcbp.core.options import ClassifierOptions
from mldcbp.core.parallel import one_blas_thread
from mldcbp.core.resampling import Shape
from mldcbp.features.cytoplasm import check_width
from mldcbp.features.families.levels import LevelEmbedding
from mldcbp.features.family import REGISTRY, CodeHistograms, FeatureFamily, has_features
from mldcbp.features.measuring import Features
from mldcbp.features.pixels import PixelFeatures
from mldcbp.features.windows import WindowGrid


@dataclass(frozen=True, eq=False)
class RegionModel:
    """Gives a class to an object, a whole image, or a window of a map."""

    #: Its families are those of the head's blocks, in their order.
    spec: InputSpec
    head: Head

    @classmethod
    def fit(
        cls, options: ClassifierOptions, examples: Examples, targets: np.ndarray
    ) -> "RegionModel":
        """Learn from the blocks of features that tell the examples' classes apart."""
        examples, weights = _weigh_blocks(examples, targets)
        head = fit_head(options, examples.spec.families, examples.features, targets, weights)
        return cls(examples.spec, head)

    @property
    def regions(self) -> "RegionModel":
        """Return the model that classifies regions, which is this one."""
        return self

    @cached_property
    def family_weights(self) -> dict[str, float]:
        """Add up the share of each family of features in the decisions."""
        weights = pd.Series(self._influences) + 1e-12
        by_name = weights.groupby([family.name for family in self.spec.families], sort=False).sum()
        return dict((by_name / by_name.sum()).items())

    @cached_property
    def channel_weights(self) -> dict[str, float]:
        """Add up the share of each channel that is weighed by itself, the largest first."""
        names = self.spec.channel_labels
        weights = np.zeros(len(names))
        for block in self._level_blocks:
            weights += reliance.level_influences(block, self.head.gamma)
        for family, influence in zip(self.spec.families, self._influences, strict=True):
            if family.channel is not None:
                weights[family.channel] += influence
        order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        return {names[n]: float(weights[n] / weights.sum()) for n in order if len(names) > 1}

    @cached_property
    def level_channels(self) -> list[str]:
        """Name the channels whose gain would change some answers."""
        marks = [reliance.decisive_levels(block, self.head.gamma) for block in self._level_blocks]
        return [self.spec.channel_labels[n] for n in np.flatnonzero(np.any(marks, axis=0))]

    @cached_property
    def _influences(self) -> list[float]:
        return [reliance.influence(block, self.head.gamma) for block in self.head.blocks]

    @property
    def _level_blocks(self) -> list[Block]:
        return [block for block in self.head.blocks if isinstance(block.embedding, LevelEmbedding)]

    def predict(self, features: Mapping[FeatureFamily, np.ndarray]) -> Prediction:
        """Classify rows of the families that it uses. Any others are passed over."""
        return self.head.predict([features[family] for family in self.spec.families])

    def predict_examples(self, examples: Examples) -> Prediction:
        """Classify measured examples, such as those that were held out."""
        return self.predict(examples.by_family)

    def embed(self, features: Mapping[FeatureFamily, np.ndarray]) -> np.ndarray:
        """Turn rows of features into vectors that lie close if the model finds them alike."""
        parts = []
        for family, block in zip(self.spec.families, self.head.blocks, strict=True):
            vectors = block.embedding.transform(features[family])
            is_measured = has_features(features[family])
            scale = float(np.sqrt(block.weight / block.scales[1]))
            centred = vectors - vectors[is_measured].mean(axis=0)
            parts.append(centred * is_measured[:, None] * scale)
        return np.hstack(parts)

    def tile_classifier(self, shape: Shape, window: int) -> ByWindow:
        """Make what maps the tiles of a plane of this shape."""
        family = self.spec.families[0]
        assert isinstance(family, CodeHistograms)
        return ByWindow(family, self.head.pruned(), WindowGrid(shape, window))

    def store(self, arrays: Arrays) -> dict[str, Any]:
        """Add its arrays to those of a file, and return its part of the header."""
        blocks = []
        for number, family in enumerate(self.spec.families):
            block = self.head.blocks[number]
            prefix = f"blocks/{number}"
            arrays[f"{prefix}/weights"] = block.weights
            blocks.append(
                {
                    "family": family.stored_as,
                    "parameters": to_json(stored_fields(family)),
                    "scales": block.scales,
                    "embedding": store_part(block.embedding, f"{prefix}/embedding", arrays),
                    "metric": store_part(block.metric, f"{prefix}/metric", arrays),
                    "svm": store_part(block.svm, f"{prefix}/svm", arrays),
                }
            )
        store_part(self.head.texture_only_svm, "lone_svm", arrays)
        arrays["intercepts"] = self.head.intercepts
        return {
            "window": to_json(self.spec.window) if isinstance(self.spec, StrokeSpec) else None,
            "input": stored_fields(self.spec),
            "blocks": blocks,
            "head": stored_fields(self.head),
        }

    @classmethod
    def load(cls, header: dict[str, Any], arrays: Arrays, classes: int) -> "RegionModel":
        """Read what `store` wrote, or refuse parts that do not fit together."""

        def read(kind: type, prefix: str, others: dict[str, Any]) -> Any:
            return from_stored_fields(kind, others | arrays_under(prefix, arrays))

        families = []
        blocks = []
        for number, block in enumerate(header["blocks"]):
            prefix = f"blocks/{number}"
            family = from_stored_fields(REGISTRY[block["family"]], from_json(block["parameters"]))
            embedding = read(family.embedding, f"{prefix}/embedding", block["embedding"])
            metric = read(Metric, f"{prefix}/metric", block["metric"])
            svm = read(PairwiseSVM, f"{prefix}/svm", {})
            weights = arrays[f"{prefix}/weights"]
            families.append(family)
            blocks.append(Block(embedding, metric, tuple(block["scales"]), svm, weights))
        head = from_stored_fields(
            Head,
            header["head"],
            blocks=tuple(blocks),
            intercepts=arrays["intercepts"],
            texture_only_svm=read(PairwiseSVM, "lone_svm", {}),
        )
        model = cls(_load_spec(header, tuple(families)), head)
        model._check(classes)
        return model

    def _check(self, classes: int) -> None:
        """Hold the shape of every array against the header, and try a prediction."""
        spec = self.spec
        head = self.head
        pairs = classes, classes
        channels = len(spec.picked or range(spec.channels))
        for family, block in zip(spec.families, head.blocks, strict=True):
            is_of_one = family.channels == 1 and family.channel in range(channels)
            if not (1 <= channels <= 1024 and (family.channels == channels or is_of_one)):
                raise Damaged("its channels do not add up")
            check_width(family.cytoplasm)
            check_shapes(block.embedding, block.embedding.shapes(family))
            width = block.embedding.transform(np.ones((1, family.row_width), np.float32)).shape[1]
            directions = width, block.metric.directions.shape[-1]
            count = len(block.metric.vectors)
            of_metric = {"vectors": (count, width), "centre": (width,), "directions": directions}
            of_svm = {"targets": (count,), "weights": (count, classes), "intercepts": pairs}
            check_shapes(block.metric, of_metric)
            check_shapes(block, {"weights": pairs})
            check_shapes(block.svm, of_svm)
            if block is head.blocks[0]:
                check_shapes(head.texture_only_svm, of_svm)
        check_shapes(head, {"intercepts": pairs})
        targets = np.concatenate([block.svm.targets for block in head.blocks])
        if set(targets.tolist()) != set(range(classes)):
            raise Damaged("its classes do not add up")
        ones = {family: np.ones((1, family.row_width), np.float32) for family in spec.families}
        if not np.isfinite(self.predict(ones).probabilities).all():
            raise Damaged("it cannot classify")


@dataclass(frozen=True, eq=False)
class PixelModel:
    """Gives a class to every pixel."""

    spec: InputSpec
    features: PixelFeatures
    head: PixelHead
    #: Makes a model of windows along the same strokes, which no map needs.
    make_regions: Callable[[], RegionModel]
    #: Only a model of release 0.3 has them.
    exposures: KnownExposures | None = None

    @classmethod
    def fit(
        cls, options: ClassifierOptions, examples: Examples, targets: np.ndarray
    ) -> "PixelModel":
        """Learn from points on strokes."""
        with one_blas_thread():
            head = fit_pixel_head(examples, targets, options.brightness)
        rows = window_rows(examples)
        windows = replace(examples, pixels=None).take(rows)
        make_regions = partial(RegionModel.fit, replace(options), windows, targets[rows])
        return cls(examples.spec, pixel_features(examples.spec), head, make_regions)

    @cached_property
    def regions(self) -> RegionModel:
        """Give the model that classifies regions and whole images."""
        return self.make_regions()

    @property
    def family_weights(self) -> dict[str, float]:
        """Give the shares of texture and of intensity."""
        return self.head.family_weights

    @property
    def channel_weights(self) -> dict[str, float]:
        """Give no shares, since a map weighs its channels together."""
        return {}

    @property
    def level_channels(self) -> list[str]:
        """Name the channels whose gain would change the map."""
        return self.spec.channel_labels if self.head.uses_level else []

    def predict_examples(self, examples: Examples) -> Prediction:
        """Classify measured points on strokes, such as those that were held out."""
        if examples.pixels is None or pixel_features(examples.spec) != self.features:
            return self.regions.predict_examples(examples)
        return Prediction.of(self.head.predict(self.features, examples.pixels))

    def tile_classifier(self, shape: Shape, window: int) -> ByPixel:
        """Make what maps the tiles of a plane of this shape."""
        features = replace(self.features, window=window)
        if isinstance(features, EarlierFeatures):
            return EarlierByPixel(features, self.head, shape, self.exposures)
        return ByPixel(features, self.head, shape)

    def store(self, arrays: Arrays) -> dict[str, Any]:
        """Add its arrays to those of a file, and return its part of the header."""
        store_part(self.head, "pixels", arrays)
        if self.exposures:
            store_part(self.exposures, "known", arrays)
        is_local = not isinstance(self.features, EarlierFeatures)
        return self.regions.store(arrays) | {"local_exposure": is_local}

    @classmethod
    def load(cls, header: dict[str, Any], arrays: Arrays, classes: int) -> "PixelModel":
        """Read what `store` wrote, or refuse parts that do not fit together."""
        regions = RegionModel.load(header, arrays, classes)
        features = pixel_features(regions.spec)
        if not header.get("local_exposure"):
            features = EarlierFeatures(**vars(features))
        exposures = None
        if known := arrays_under("known", arrays):
            exposures = from_stored_fields(KnownExposures, known)
            channels = features.texture.channels
            check_shapes(exposures, {"exposures": (len(exposures.exposures) or 1, channels, 2)})
            check_shapes(exposures, {"windows": (len(exposures.windows) or 1, 2 * channels)})
        head = from_stored_fields(PixelHead, arrays_under("pixels", arrays))
        check_shapes(head, head.shapes(features, classes))
        if (head.blocks != feature_layout(features).blocks).any():
            raise Damaged("its filters do not add up")
        return cls(regions.spec, features, head, partial(copy, regions), exposures)


def fit_head(
    options: ClassifierOptions,
    families: Sequence[FeatureFamily],
    features: Features,
    targets: np.ndarray,
    weights: np.ndarray | None = None,
) -> Head:
    """Fit the SVM that the options ask for. Several families need their `pair_weights`."""
    if weights is not None:
        order = np.argsort(targets, kind="stable")
        features = [values[order] for values in features]
        targets = targets[order]
    embeddings: list[Any] = []
    for family, values in zip(families, features, strict=True):
        known = has_features(values)
        embeddings.append(family.embedding.fit(family, values[known], targets[known]))
    if options.preset == "paper":
        from mldcbp.classifier.auto_gamma import AutoGammaSVC  # loads scikit-learn

        svc = AutoGammaSVC(
            gamma=options.gamma, reduction=options.reduction, bins=embeddings[0].bins
        )
        return svc.fit(features[0], targets).head_
    settings = HeadSettings(gamma=options.gamma or HeadSettings.gamma, reduction=options.reduction)
    return Head.fit(embeddings, features, targets, settings, weights)


def _weigh_blocks(examples: Examples, targets: np.ndarray) -> tuple[Examples, np.ndarray | None]:
    """Keep the blocks that count, and give their weights if they are several.

    The texture that counts most comes first, since maps and whole images need just that one.
    """
    families = examples.spec.families
    if examples.job == "maps" or len(families) == 1:
        return examples, None
    weights = pair_weights(examples, targets)
    totals = weights.sum(axis=(1, 2))
    kept = np.flatnonzero(totals).tolist()
    textures = [
        n for n in kept if isinstance(families[n], CodeHistograms) and not families[n].cytoplasm
    ]
    first = max(textures, key=lambda number: totals[number], default=kept[0])
    kept.sort(key=lambda number: number != first)
    spec = replace(examples.spec, families=tuple(families[number] for number in kept))
    examples = replace(examples, spec=spec, features=[examples.features[n] for n in kept])
    return examples, weights[kept] if len(kept) > 1 else None


def _load_spec(header: dict[str, Any], families: tuple[FeatureFamily, ...]) -> InputSpec:
    values = from_json(header["input"])
    if header["window"]:
        return from_stored_fields(StrokeSpec, values, families=families, window=header["window"])
    # Release 0.3 wrote the fields of strokes for every model.
    values = {name: values[name] for name in values.keys() - {"by_pixel", "downsample"}}
    return from_stored_fields(InputSpec, values, families=families)
