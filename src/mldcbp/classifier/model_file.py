"""A fitted classifier as JSON and plain arrays. docs/formats.md describes the file."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np

from mldcbp.classifier.decider import Decider
from mldcbp.classifier.embedding import RootShares, ScaledCounts
from mldcbp.classifier.intake import Intake
from mldcbp.classifier.metric import Metric
from mldcbp.classifier.svm import PairwiseSVM
from mldcbp.core.archive import Damaged, read_archive, write_archive
from mldcbp.core.atomic import PathLike
from mldcbp.descriptors import Descriptor, get_descriptor
from mldcbp.features.multiscale import MultiScale
from mldcbp.features.recipe import CodeCounts, Recipe

VERSION = 1
MODEL_SUFFIX = ".mldcbp"


def write(model: Any, path: PathLike, *, overwrite: bool) -> None:
    intake, decider = model.intake_, model.decider_
    header = {
        "parameters": parameters_to_json(model.get_params()),
        "classes": model.classes_.tolist(),
        "map_values": model.map_values_.tolist(),
        "window": _plain(model.window_),
        "channels": intake.channels,
        "picked": intake.picked,
        "pixel_size": intake.pixel_size,
        "recipe": _to_json(intake.recipe),
        "gamma": decider.gamma,
        "horizon": decider.horizon,
    }
    arrays: dict[str, np.ndarray] = {}
    for part in ("embedding", "metric", "svm"):
        values = _fields(getattr(decider, part))
        header[part] = {k: v for k, v in values.items() if not isinstance(v, np.ndarray)}
        arrays |= {f"{part}/{k}": v for k, v in values.items() if isinstance(v, np.ndarray)}
    write_archive(path, "model", VERSION, header, arrays, overwrite=overwrite)


def read(model: Any, path: PathLike) -> None:
    """Make `model` the one that the file holds."""
    with read_archive(path, "model", VERSION) as (header, arrays):

        def part(name: str, kind: Any) -> Any:
            prefix = f"{name}/"
            own = {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
            return kind(**header[name], **own)

        values = parameters_from_json(header["recipe"])
        recipe: Recipe = CodeCounts(**values) if "descriptor" in values else MultiScale(**values)
        model.set_params(**parameters_from_json(header["parameters"]))
        model.classes_, model.window_ = np.array(header["classes"]), header["window"]
        model.map_values_ = np.array(
            header["map_values"], np.min_scalar_type(max(header["map_values"]))
        )
        model.intake_ = Intake(
            recipe, header["channels"], _tupled(header["picked"]), _tupled(header["pixel_size"])
        )
        model.decider_ = Decider(
            part("embedding", RootShares if isinstance(recipe, MultiScale) else ScaledCounts),
            part("metric", Metric),
            float(header["gamma"]),
            part("svm", PairwiseSVM),
            float(header["horizon"]),
        )
        _check(model, arrays)


def parameters_to_json(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in parameters.items()}


def parameters_from_json(stored: dict[str, Any]) -> dict[str, Any]:
    return {
        name: get_descriptor(value["name"], **value["parameters"])
        if isinstance(value, dict)
        else _tupled(value)
        for name, value in stored.items()
    }


def _to_json(recipe: Recipe) -> dict[str, Any]:
    return parameters_to_json(_fields(recipe))


def _fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def _plain(value: Any) -> Any:
    if isinstance(value, Descriptor):
        return {"name": value.name, "parameters": parameters_to_json(asdict(value))}
    return np.asarray(value).tolist()


def _tupled(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _check(model: Any, arrays: dict[str, np.ndarray]) -> None:
    """Kernels trust the shapes of their arrays, so hold each against the header first."""
    intake, decider, classes = model.intake_, model.decider_, len(model.classes_)
    recipe, embedding, examples = intake.recipe, decider.embedding, len(decider.svm.targets)
    if not 1 <= recipe.channels == len(intake.picked or range(intake.channels)) <= 1024:
        raise Damaged("its channels do not add up")
    if isinstance(embedding, RootShares):
        scales, parts, bins = recipe.layout
        scales, features = min(scales, len(embedding.priors)), embedding.mean.size
        shapes = {"mean": (scales, parts, bins), "weights": (scales, parts), "priors": (scales,)}
    else:
        features = len(embedding.bins)
        shapes = {"bins": (features,)}
    expected = {f"embedding/{name}": shape for name, shape in shapes.items()} | {
        "metric/vectors": (examples, features),
        "metric/centre": (features,),
        "metric/directions": (features, decider.metric.directions.shape[-1]),
        "svm/targets": (examples,),
        "svm/weights": (examples, classes),
        "svm/intercepts": (classes, classes),
    }
    for name, shape in expected.items():
        if arrays[name].shape != shape or not np.isfinite(arrays[name]).all():
            raise Damaged(f"{name} is not {shape} finite numbers")
    if model.map_values_.shape != (classes,) or set(decider.svm.targets.tolist()) != set(
        range(classes)
    ):
        raise Damaged("its classes do not add up")
    if not np.isfinite(decider.decide(np.ones((1, recipe.width), np.float32)).shares).all():
        raise Damaged("it cannot classify")
