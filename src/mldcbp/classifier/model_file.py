"""The parts of a model's file, and its earlier versions. docs/formats.md describes the file."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from mldcbp.classifier.regions.svm import PairwiseSVM
from mldcbp.core.archive import Arrays, Damaged, stored_fields
from mldcbp.core.look import default_colour
from mldcbp.descriptors import get_descriptor
from mldcbp.descriptors.base import Descriptor
from mldcbp.features.embedding import class_balance
from mldcbp.features.networks import name_of
from mldcbp.segmentation.finder import WATERSHED, WATERSHED_0_2, WATERSHED_0_3

VERSION = 4
MODEL_SUFFIX = ".mldcbp"

#: A header and its arrays.
Contents = tuple[dict[str, Any], Arrays]


def store_part(part: Any, prefix: str, arrays: Arrays) -> dict[str, Any]:
    """Put a dataclass's arrays under a prefix, and return its other fields for the header."""
    others = {}
    for name, value in stored_fields(part).items():
        if isinstance(value, np.ndarray):
            arrays[f"{prefix}/{name}"] = value
        else:
            others[name] = value
    return others


def arrays_under(prefix: str, arrays: Arrays) -> Arrays:
    """Find the arrays that `store_part` put under a prefix, by their own names."""
    paths = ((*name.rpartition("/"), array) for name, array in arrays.items())
    return {name: array for folder, _, name, array in paths if folder == prefix}


def check_shapes(part: Any, shapes: dict[str, tuple[int, ...]]) -> None:
    """Refuse arrays of other shapes, since kernels trust those without checking."""
    for name, shape in shapes.items():
        if getattr(part, name).shape != shape:
            raise Damaged(f"its {name} are not {shape} numbers")


def to_json(value: Any) -> Any:
    """Turn parameters, which may be descriptors, tuples or NumPy numbers, into plain values."""
    if isinstance(value, dict):
        return {name: to_json(item) for name, item in value.items()}
    if isinstance(value, Descriptor):
        return {"name": value.name, "parameters": to_json(asdict(value))}
    if callable(value) or isinstance(value, Path):  # a network
        return name_of(value)
    if isinstance(value, list | tuple):  # channels may be names and numbers
        return list(map(to_json, value))
    return np.asarray(value).tolist()


def from_json(parameters: dict[str, Any]) -> dict[str, Any]:
    """Restore the parameters that `to_json` gave."""

    def restore(value: Any) -> Any:
        if isinstance(value, dict):
            return get_descriptor(value["name"], **value["parameters"])
        return tuple(value) if isinstance(value, list) else value

    return {name: restore(value) for name, value in parameters.items()}


def upgrade(header: dict[str, Any], arrays: Arrays) -> Contents:
    """Rewrite the contents of a file of any version as the present version holds them."""
    for migrate in (_from_version_1, _from_version_2, _from_version_3)[header["version"] - 1 :]:
        header, arrays = migrate(header, arrays)
    return header, arrays


def finder_from_0_2(fields: dict[str, Any] | None) -> dict[str, Any] | None:
    """Name the finder of release 0.2, so that it goes on finding what it found then."""
    return fields and fields | {"segmenter": WATERSHED_0_2}


def finder_from_0_3(fields: dict[str, Any] | None) -> dict[str, Any] | None:
    """Name the watershed of release 0.3 likewise. Its other segmenters keep their names."""
    is_ours = fields and fields.get("segmenter", WATERSHED) == WATERSHED
    return fields | {"segmenter": WATERSHED_0_3} if fields and is_ours else fields


def _from_version_1(old: dict[str, Any], arrays: Arrays) -> Contents:
    """Upgrade a model that had one block, of texture, and classified plane by plane."""
    is_paper = "descriptor" in old["recipe"]
    family = {"family": "CodeCounts" if is_paper else "Texture", "parameters": old["recipe"]}
    parts = {part: old[part] for part in ("embedding", "metric")}
    header = old | {
        "colours": [default_colour(value) for value in old["map_values"]],
        "job": "maps" if old["window"] else "",
        "input": {name: old[name] for name in ("channels", "picked", "pixel_size")}
        | {"by_plane": True},
        "blocks": [family | parts | {"weight": 1, "scales": [1, 1]}],
        "head": {"gamma": old["gamma"], "novelty_threshold": old["horizon"], "votes": is_paper},
        "provenance": {"version": "0.1.0", "examples": len(arrays["svm/targets"])},
    }
    moved = {
        name if name.startswith("svm/") else f"blocks/0/{name}": a for name, a in arrays.items()
    }
    moved |= {f"lone_{name}": a for name, a in arrays.items() if name.startswith("svm/")}
    zeros = np.zeros(len(arrays["svm/targets"]))
    return header, moved | {"blocks/0/known": zeros == 0, "blocks/0/baseline": zeros}


def _from_version_2(header: dict[str, Any], old: Arrays) -> Contents:
    """Upgrade a model that had one SVM on the sum of its kernels, each less a baseline.

    An example that a block did not measure stood for the average of the others. Here it is
    replaced by copies of those, which share its dual weight.
    """
    svm, lone_svm = (
        PairwiseSVM(*(old[f"{name}/{part}"] for part in ("targets", "weights", "intercepts")))
        for name in ("svm", "lone_svm")
    )
    arrays = old | {"intercepts": svm.intercepts}
    total = sum(block["weight"] for block in header["blocks"])
    for number, block in enumerate(header["blocks"]):
        prefix = f"blocks/{number}"
        known = arrays.pop(f"{prefix}/known").astype(bool)
        baseline = arrays.pop(f"{prefix}/baseline")[None]
        balance = class_balance(svm.targets[known])
        targets = [svm.targets[known]]
        weights = [svm.weights[known]]
        for target in np.unique(svm.targets[~known]):
            targets.append(np.full(len(balance), target))
            weights.append(np.outer(balance, svm.weights[~known & (svm.targets == target)].sum(0)))
        arrays |= {
            f"{prefix}/metric/vectors": np.tile(old[f"{prefix}/metric/vectors"], (len(targets), 1)),
            f"{prefix}/weights": np.full(svm.intercepts.shape, block["weight"] / total),
            f"{prefix}/svm/targets": np.concatenate(targets),
            f"{prefix}/svm/weights": np.concatenate(weights),
            f"{prefix}/svm/intercepts": svm.decisions(-baseline)[0] - svm.intercepts,
        }
        if not number:
            copies = len(balance) * (len(targets) - 1)
            arrays |= {
                "lone_svm/targets": np.concatenate(targets),
                "lone_svm/weights": np.pad(lone_svm.weights[known], [(0, copies), (0, 0)]),
                "lone_svm/intercepts": lone_svm.decisions(-baseline)[0],
            }
    return header | {"object_finder": finder_from_0_2(header.get("object_finder"))}, arrays


def _from_version_3(header: dict[str, Any], arrays: Arrays) -> Contents:
    """Upgrade a model whose levels had a parameter that mattered only while it learnt."""
    for block in header["blocks"]:
        block["parameters"].pop("forced", None)
    return header | {"object_finder": finder_from_0_3(header.get("object_finder"))}, arrays
