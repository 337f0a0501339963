"""Reports as single HTML files, in which users' text stays text."""

import base64
import io
from functools import lru_cache
from importlib.metadata import version
from typing import Any

import jinja2
import numpy as np
import pandas as pd
import PIL.Image

from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.classifier.examples import Examples
from mldcbp.core.atomic import PathLike, replacing
from mldcbp.core.columns import text_column
from mldcbp.core.look import DisplaySettings
from mldcbp.core.regions import SIDES, plane_name
from mldcbp.results import figures
from mldcbp.results.conditions import describe_difference, replicates
from mldcbp.results.explaining import class_profiles, describe_levels, has_markers, heat_colour
from mldcbp.results.figures import to_svg
from mldcbp.results.methods import Read, ReportContent, describe_methods
from mldcbp.results.scores import Report
from mldcbp.results.shares import (
    NO_DENSITY,
    UNCHECKED_COUNTS,
    describe_strata,
    describe_unlike,
    describe_value,
    is_unchecked,
    lacks_density,
    unlike_images,
)
from mldcbp.results.thumbnails import Overlay, Portrait

_MOST_MISTAKES, _MOST_IMAGES = 48, 200


def write_report(path: PathLike, content: ReportContent, *, overwrite: bool = False) -> None:
    """Write one self-contained page."""
    scores = content.scores
    examples = content.examples
    table = content.table
    read = content.read and lru_cache(1)(content.read)
    colours = class_colours(content.model)
    overlay = content.overlay
    if not overlay and read and table is not None:
        overlay = _results_overlay(table, read, content.look)
    context: dict[str, Any] = {
        "scores": scores,
        "summary": None,
        "is_of_objects": False,
        "profiles": None,
        "mistakes": [],
    }
    caption = "The classes in"
    if scores:
        context |= _score_tables(scores)
    if scores and examples is not None and read:
        wrong = _mistakes(scores.predictions).head(_MOST_MISTAKES)
        by_file = sorted(wrong.index, key=lambda index: examples.origins["name"][index])
        pictures = {index: _picture(examples, index, read, content.look) for index in by_file}
        context["mistakes"] = [
            mistake | {"name": _name(examples, index), "picture": pictures[index]}
            for index, mistake in wrong.to_dict("index").items()
            if pictures[index]
        ]
        if not overlay and examples.job == "regions":
            overlay = _held_out_overlay(scores, examples, read, content.look)
            caption = "The classes predicted, while they were held out, for the examples in"
    if examples is not None and examples.job != "maps" and has_markers(examples):
        means, deviations = class_profiles(examples)
        context |= {"profiles": means, "shades": deviations.map(heat_colour)}
    if (summary := content.summary) is not None:
        shown = summary.assign(stratum=describe_strata(summary))
        is_long = summary["file"].nunique() > _MOST_IMAGES + 1
        context |= {
            "summary": shown[shown["level"] != "image"] if is_long else shown,
            "is_long": is_long,
            "unchecked": UNCHECKED_COUNTS if is_unchecked(summary) else "",
            "is_of_objects": "per_mm2" in summary,
            "summary_plot": to_svg(figures.plot_summary(summary, colours)),
            "experiment": _experiment(content, summary, colours),
        }
    unlike = unlike_images(content.results.rows) if content.results else []
    cautions = describe_unlike(unlike), describe_levels(content.model)
    judged = content.spot_check or content.forecasts
    write_html(
        "classification.html",
        path,
        overwrite=overwrite,
        title=content.title,
        notes=[*content.notes, *filter(None, cautions)],
        colours=colours,
        without_border=content.without_border,
        overlay=overlay and to_svg(figures.plot_overlay(overlay, colours)),
        overlay_caption=overlay and f"{caption} {overlay.name}.",
        spot_check=content.spot_check,
        forecasts=content.forecasts,
        accuracy=judged and judged.accuracy(),
        job=content.model.job_,
        methods=describe_methods(content),
        **context,
    )


def class_colours(model: TextureClassifier) -> dict[str, str]:
    """List a model's colours by the names of its classes."""
    return dict(zip(map(str, model.classes_), model.colours_, strict=True))


def _experiment(
    content: ReportContent, summary: pd.DataFrame, colours: dict[str, str]
) -> dict[str, Any]:
    """Write the parts on the plate, the compartments and the conditions, if there are any."""
    parts: dict[str, Any] = {}
    if len(wells := figures.well_shares(summary)):
        parts["plate"] = to_svg(figures.plot_plate(wells, colours))
    if any(text_column(summary, "compartment")):
        parts["compartments"] = to_svg(figures.plot_compartments(summary, colours))
        parts["no_density"] = NO_DENSITY if lacks_density(summary) else ""
    if (rows := content.comparison) is not None:
        parts["conditions"] = to_svg(figures.plot_conditions(replicates(summary), rows, colours))
        parts["comparison"] = rows.assign(stratum=describe_strata(rows))
    return parts


def _score_tables(scores: Report) -> dict[str, Any]:
    rows, confusion = scores.predictions, scores.confusion
    right = np.diag(confusion)
    actual = confusion.sum(axis=1)
    predicted = confusion.sum(axis=0)
    examples = rows.groupby("actual")["example"].nunique()
    per_class = {
        "examples": examples.reindex(scores.classes, fill_value=0),
        "precision": right / predicted,
        "recall": scores.recall,
        "f1": 2 * right / (actual + predicted),
        "control": (rows["control"] == rows["actual"]).groupby(rows["actual"]).mean(),
    }
    return {
        "per_class": pd.DataFrame(per_class, scores.classes),
        "shares": confusion.div(actual.clip(lower=1), axis=0).to_numpy(),
        "mistake_count": len(_mistakes(rows)),
    }


def _mistakes(predictions: pd.DataFrame) -> pd.DataFrame:
    """Make a row per example that was ever wrong, the most often and most surely wrong first."""
    wrong = predictions[predictions["predicted"] != predictions["actual"]]
    table = wrong.groupby("example").agg(
        actual=("actual", "first"),
        predicted=("predicted", _commonest),
        confidence=("confidence", "mean"),
        wrong=("split", "size"),
    )
    table["tests"] = predictions["example"].value_counts().reindex(table.index)
    table["rate"] = table["wrong"] / table["tests"]
    return table.sort_values(["rate", "confidence"], ascending=False)


def _results_overlay(table: pd.DataFrame, read: Read, look: DisplaySettings) -> Overlay | None:
    rows = table.dropna(subset="class")
    if "label" not in rows or rows.empty or not (annotated := read(_commonest(rows["file"]))):
        return None
    return Overlay.of_objects(annotated, table[table["file"] == annotated.name], look)


def _held_out_overlay(
    scores: Report, examples: Examples, read: Read, look: DisplaySettings
) -> Overlay | None:
    rows = pd.DataFrame(examples.origins).join(scores.predictions.set_index("example"), how="inner")
    name = _commonest(rows["name"])
    annotated = read(name)
    if annotated is None or annotated.regions.source is None:
        return None
    rows = rows[rows["name"] == name].assign(plane=lambda frame: frame["plane"].map(plane_name))
    table = rows.groupby(["plane", "label"], as_index=False)["predicted"].agg(_commonest)
    return Overlay.of_objects(annotated, table.rename(columns={"predicted": "class"}), look)


def _commonest(values: pd.Series) -> Any:
    return values.mode().iloc[0]


def _name(examples: Examples, index: int) -> str:
    name, plane, label = (examples.origins[key][index] for key in ("name", "plane", "label"))
    on_plane = f", plane {', '.join(map(str, plane))}" if plane else ""
    return f"{name}{on_plane}, label {label}" if examples.job == "regions" else name


def _picture(examples: Examples, index: int, read: Read, look: DisplaySettings) -> str:
    """Make a data URL of an object's picture, or an empty one if the image is gone."""
    origin = {key: values[index] for key, values in examples.origins.items()}
    if (annotated := read(origin["name"])) is None:
        return ""
    regions = annotated.regions
    # An example that has lost its object is known by its box alone.
    if (
        examples.job == "maps"
        or origin["label"] not in regions.sections(origin["plane"]).extents["label"]
    ):
        top, left, bottom, right = (int(origin[side]) for side in SIDES)
        box = slice(max(top, 0), bottom), slice(max(left, 0), right)
        portrait = Portrait(annotated.image, look, origin["plane"], box)
    else:
        portrait = Portrait.of_object(annotated, origin["plane"], origin["label"], look)
    encoded = io.BytesIO()
    PIL.Image.fromarray(portrait.picture()).save(encoded, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("mldcbp.results"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(difference=describe_difference, value=describe_value)


def _percent(share: float) -> str:
    return "–" if pd.isna(share) else f"{share:.1%}"


def _number(value: float) -> str:
    if pd.isna(value):
        return "–"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


_TEMPLATES.filters.update(percent=_percent, number=_number)


def write_html(template_name: str, path: PathLike, *, overwrite: bool, **context: Any) -> None:
    """Render a file of `templates/`, which may use the filters `percent` and `number`."""
    page = _TEMPLATES.get_template(template_name).render(
        version=version("napari-mldcbp"), **context
    )
    with replacing(path, overwrite=overwrite) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
