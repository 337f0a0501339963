"""The HTML report of an evaluation: scores, confusion, the brightness control and mistakes."""

import base64
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import PIL.Image

from mldcbp.classifier.examples import Examples
from mldcbp.core.atomic import PathLike
from mldcbp.core.image import Image
from mldcbp.core.sections import SIDES
from mldcbp.evaluation.report import Report
from mldcbp.io.reports.html import write_html

_MOST_MISTAKES = 48
_THUMBNAIL_SIDE = 224


def write_evaluation_report(
    path: PathLike,
    report: Report,
    examples: Examples,
    read: Callable[[str], Image],
    *,
    notes: Sequence[str] = (),
    title: str,
    settings: dict[str, Any],
    overwrite: bool = False,
) -> None:
    """`examples` are those that were scored, `read` gives an image by name, and `settings` are
    the classifier's."""
    mistakes, confusion = _mistakes(report.predictions), report.confusion
    by_brightness = report.predictions["control"] == report.predictions["actual"]
    per_class = pd.DataFrame(
        {
            "examples": pd.Series(examples.classes).value_counts(),
            "recall": report.recall,
            "control": by_brightness.groupby(report.predictions["actual"]).mean(),
        },
        report.classes,
    )
    shown = [
        mistake
        | {
            "name": _name(examples, index),
            "picture": _thumbnail(_pixels(examples, index, read), settings.get("channels")),
        }
        for index, mistake in mistakes.head(_MOST_MISTAKES).to_dict("index").items()
    ]
    write_html(
        "evaluation.html",
        path,
        overwrite=overwrite,
        title=title,
        report=report,
        settings=settings,
        notes=notes,
        per_class=per_class,
        shares=confusion.div(confusion.sum(axis=1).clip(lower=1), axis=0).to_numpy(),
        mistakes=shown,
        mistake_count=len(mistakes),
    )


def _mistakes(predictions: pd.DataFrame) -> pd.DataFrame:
    """A row per example that was ever wrong, the most often and most surely wrong first."""
    wrong = predictions[predictions["predicted"] != predictions["actual"]]
    table = wrong.groupby("example").agg(
        actual=("actual", "first"),
        predicted=("predicted", lambda names: names.mode().iloc[0]),
        confidence=("confidence", "mean"),
        wrong=("split", "size"),
    )
    table["tests"] = predictions["example"].value_counts().reindex(table.index)
    table["rate"] = table["wrong"] / table["tests"]
    return table.sort_values(["rate", "confidence"], ascending=False)


def _name(examples: Examples, index: int) -> str:
    name, plane, label = (examples.origins[key][index] for key in ("name", "plane", "label"))
    on_plane = f", plane {', '.join(map(str, plane))}" if plane else ""
    return name if examples.job == "images" else f"{name}{on_plane}, label {label}"


def _pixels(examples: Examples, index: int, read: Callable[[str], Image]) -> Any:
    data = read(examples.origins["name"][index]).data
    if examples.job == "images":
        return data[tuple(length // 2 for length in data.shape[:-3])]
    top, left, bottom, right = (examples.origins[side][index] for side in SIDES)
    return data[*examples.origins["plane"][index], :, top:bottom, left:right]


def _thumbnail(pixels: Any, channels: Sequence[int] | None) -> str:
    """(channel, row, column) pixels with their contrast stretched, as a data URL."""
    step = max(1, max(pixels.shape[-2:]) // _THUMBNAIL_SIDE)
    shown = list(channels or range(len(pixels)))[:3]
    sample = np.nan_to_num(np.asarray(pixels[:, ::step, ::step], float)[shown], posinf=0, neginf=0)
    low, high = np.percentile(sample, (0.1, 99.9))
    levels = (255 * (sample - low) / (high - low or 1)).clip(0, 255).astype(np.uint8)
    # Grey, magenta and green, or RGB.
    rgb = levels[np.arange(3) % len(levels)]
    picture, encoded = PIL.Image.fromarray(np.moveaxis(rgb, 0, -1)), io.BytesIO()
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    picture.save(encoded, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
