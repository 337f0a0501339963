"""Model files of earlier versions, as the present version would hold the same model."""

from typing import Any

import numpy as np

from mldcbp.classifier.svm import PairwiseSVM
from mldcbp.core.colours import default_colour
from mldcbp.features.embedding import class_balance
from mldcbp.segmentation.finder import WATERSHED_0_2

Arrays = dict[str, np.ndarray]
Contents = tuple[dict[str, Any], Arrays]


def upgrade(header: dict[str, Any], arrays: Arrays) -> Contents:
    for migrate in (_from_version_1, _from_version_2)[header["version"] - 1 :]:
        header, arrays = migrate(header, arrays)
    return header, arrays


def finder_from_0_2(fields: dict[str, Any] | None) -> dict[str, Any] | None:
    """It goes on finding the objects that it found then."""
    return fields and fields | {"segmenter": WATERSHED_0_2}


def _from_version_1(old: dict[str, Any], arrays: Arrays) -> Contents:
    """It had one block, of texture, and classified objects plane by plane."""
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
    """It had one SVM on the sum of the blocks' kernels, each less a baseline.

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
