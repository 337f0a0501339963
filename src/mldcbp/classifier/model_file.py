"""A fitted classifier as JSON and plain arrays. CONTRIBUTING.md describes the file."""

import re
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from mldcbp.classifier import old_models
from mldcbp.classifier.head import Block, Head
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.maps.known_exposures import KnownExposures
from mldcbp.classifier.maps.pixel_head import PixelHead, feature_layout
from mldcbp.classifier.metric import Metric
from mldcbp.classifier.svm import PairwiseSVM
from mldcbp.core.archive import Damaged, read_archive, write_archive
from mldcbp.core.atomic import PathLike
from mldcbp.descriptors import Descriptor, get_descriptor
from mldcbp.features.cytoplasm import check_width
from mldcbp.features.family import REGISTRY
from mldcbp.segmentation.finder import ObjectFinder

VERSION = 3
MODEL_SUFFIX = ".mldcbp"

Arrays = dict[str, np.ndarray]


def write(model: Any, path: PathLike, *, overwrite: bool) -> None:
    write_archive(path, "model", VERSION, *contents(model), overwrite=overwrite)


def contents(model: Any) -> tuple[dict[str, Any], Arrays]:
    """The header and the arrays of a model's file."""
    spec = _fields(model.input_spec_)
    head = model.head_
    arrays: Arrays = {}

    def stored(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
        arrays.update({f"{prefix}/{k}": v for k, v in values.items() if isinstance(v, np.ndarray)})
        return {k: v for k, v in values.items() if not isinstance(v, np.ndarray)}

    blocks = [
        stored(f"blocks/{number}", _fields(block))
        | {
            part: stored(f"blocks/{number}/{part}", _fields(getattr(block, part)))
            for part in _PARTS
        }
        | {"family": type(family).__name__, "parameters": parameters_to_json(_fields(family))}
        for number, (family, block) in enumerate(
            zip(spec.pop("families"), head.blocks, strict=True)
        )
    ]
    stored("lone_svm", _fields(head.lone_svm))
    arrays["intercepts"] = head.intercepts
    if model.pixel_head_:
        stored("pixels", _fields(model.pixel_head_))
    if model.pixel_head_ and model.pixel_head_.exposures:
        stored("known", _fields(model.pixel_head_.exposures))
    return {
        "parameters": parameters_to_json(model.get_params()),
        "classes": model.classes_.tolist(),
        "map_values": model.map_values_.tolist(),
        "colours": model.colours_,
        "background": _plain(model.background_),
        "min_area": _plain(model.min_area_),
        "job": model.job_,
        "window": _plain(model.window_),
        "input": spec,
        "blocks": blocks,
        "head": {name: getattr(head, name) for name in ("gamma", "novelty_threshold", "votes")},
        "provenance": model.provenance_,
        "object_finder": model.object_finder_ and asdict(model.object_finder_.without_code()),
    }, arrays


def read(model: Any, path: PathLike) -> None:
    """Make `model` the one that the file holds."""
    with read_archive(path, "model", VERSION) as (header, arrays):
        header, arrays = old_models.upgrade(header, arrays)
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise Damaged("not all of its numbers are finite")

        def under(prefix: str) -> dict[str, Any]:
            names = {name: name.rpartition("/") for name in arrays}
            return {
                short_name: arrays[name]
                for name, (path, _, short_name) in names.items()
                if path == prefix
            }

        families, blocks = [], []
        for number, stored in enumerate(header["blocks"]):
            family = REGISTRY[stored["family"]](**parameters_from_json(stored["parameters"]))
            embedding = family.embedding(
                **stored["embedding"], **under(f"blocks/{number}/embedding")
            )
            metric = Metric(**stored["metric"], **under(f"blocks/{number}/metric"))
            svm = PairwiseSVM(**under(f"blocks/{number}/svm"))
            weights = arrays[f"blocks/{number}/weights"]
            families.append(family)
            blocks.append(Block(embedding, metric, _tupled(stored["scales"]), svm, weights))
        model.set_params(**parameters_from_json(header["parameters"]))
        values = header["map_values"]
        model.classes_ = np.array(header["classes"])
        model.colours_ = list(header["colours"])
        model.map_values_ = np.array(values, np.min_scalar_type(max(values)))
        model.job_ = str(header["job"])
        model.window_ = header["window"]
        model.provenance_ = dict(header["provenance"])
        finder = header.get("object_finder")
        model.object_finder_ = finder and ObjectFinder(**finder)
        model.input_spec_ = InputSpec(tuple(families), **parameters_from_json(header["input"]))
        lone_svm = PairwiseSVM(**under("lone_svm"))
        intercepts = arrays["intercepts"]
        model.head_ = Head(tuple(blocks), intercepts, lone_svm, **header["head"])
        model.background_ = list(header.get("background", []))
        model.min_area_ = float(header.get("min_area", 0))
        model.pixel_head_ = None
        if model.input_spec_.by_pixel:
            known = KnownExposures(**under("known")) if under("known") else None
            model.pixel_head_ = PixelHead(**under("pixels"), exposures=known)
        _check(model)


def parameters_to_json(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in parameters.items()}


def parameters_from_json(stored: dict[str, Any]) -> dict[str, Any]:
    return {
        name: get_descriptor(value["name"], **value["parameters"])
        if isinstance(value, dict)
        else _tupled(value)
        for name, value in stored.items()
    }


_PARTS = "embedding", "metric", "svm"


def _fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def _plain(value: Any) -> Any:
    if isinstance(value, Descriptor):
        return {"name": value.name, "parameters": parameters_to_json(asdict(value))}
    if isinstance(value, list | tuple):  # channels may be names and numbers
        return list(map(_plain, value))
    return np.asarray(value).tolist()


def _tupled(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _check(model: Any) -> None:
    """Kernels trust the shapes of their arrays, so hold each against the header first."""
    spec = model.input_spec_
    head = model.head_
    classes = len(model.classes_)
    pairs = classes, classes

    def expect(owner: Any, shapes: dict[str, tuple[int, ...]]) -> None:
        for name, shape in shapes.items():
            if getattr(owner, name).shape != shape:
                raise Damaged(f"its {name} are not {shape} numbers")

    for family, block in zip(spec.families, head.blocks, strict=True):
        used = len(spec.picked or range(spec.channels))
        is_one = family.channels == 1 and family.channel in range(used)
        if not (1 <= used <= 1024 and (family.channels == used or is_one)):
            raise Damaged("its channels do not add up")
        check_width(family.cytoplasm)
        expect(block.embedding, block.embedding.shapes(family))
        width = block.embedding.transform(np.ones((1, family.row_width), np.float32)).shape[1]
        directions = width, block.metric.directions.shape[-1]
        count = len(block.metric.vectors)
        shapes = {"vectors": (count, width), "centre": (width,), "directions": directions}
        expect(block.metric, shapes)
        expect(block, {"weights": pairs})
        for svm in (block.svm, head.lone_svm) if block is head.blocks[0] else (block.svm,):
            expect(svm, {"targets": (count,), "weights": (count, classes), "intercepts": pairs})
    expect(head, {"intercepts": pairs})
    if pixel_head := model.pixel_head_:
        expect(pixel_head, pixel_head.shapes(spec.families[0], classes))
        if known := pixel_head.exposures:
            used = spec.families[0].channels
            expect(known, {"exposures": (len(known.exposures) or 1, used, 2)})
            expect(known, {"windows": (len(known.windows) or 1, 2 * used)})
        if (pixel_head.blocks != feature_layout(spec.families[0]).blocks).any():
            raise Damaged("its filters do not add up")
    colours = [c for c in model.colours_ if re.fullmatch("#[0-9a-fA-F]{6}", c)]
    counts = {len(colours), len(model.map_values_), classes}
    targets = np.concatenate([block.svm.targets for block in head.blocks])
    if len(counts) > 1 or set(targets.tolist()) != set(range(classes)):
        raise Damaged("its classes do not add up")
    trial = head.predict([np.ones((1, family.row_width), np.float32) for family in spec.families])
    if not np.isfinite(trial.probabilities).all():
        raise Damaged("it cannot classify")
