"""How often the model is right on this folder, and what the user should do about it."""

import json
import math
import zlib

import numpy as np

from mldcbp.classifier.model_file import parameters_to_json
from mldcbp.evaluation.forecasts import FEWEST_FORECASTS, Forecasts
from mldcbp.evaluation.report import NOT_TOLD_APART, Report
from mldcbp.project import results
from mldcbp.project.annotations import Kind
from mldcbp.project.project import Project

# Answers that change the class of a smaller share of the objects are hardly worth giving.
_SETTLED_SHARE = 0.04
_FORECASTS_PER_ROUND = 5


def model_state(project: Project) -> tuple[int, int]:
    """How many examples the model of objects has, and a number for how it is made."""
    job = project.objects
    adopted = job.model if job.model_is_adopted else None
    method = parameters_to_json((adopted or project.settings).get_params())
    method |= adopted.provenance_ if adopted else {}
    examples = adopted.provenance_["examples"] if adopted else project.example_counts().total()
    return examples, zlib.crc32(json.dumps(method, sort_keys=True).encode())


def forecasts(project: Project) -> Forecasts:
    """Those for the images in the results, by a model like the present one."""
    examples, method = model_state(project)
    checks = [
        (annotation.forecast.value, annotation.value, annotation.forecast.examples)
        for entry in results.entries_in_results(project).values()
        for annotation in entry.of_kind(project.kind)
        if annotation.forecast and annotation.forecast.method == method
    ]
    predicted, given, then = np.reshape(checks, (-1, 3)).T
    return Forecasts(predicted, given, then / max(examples, 1)).recent()


def headline(project: Project) -> str:
    """The accuracy with its interval, or what to do to get one."""
    if project.kind is Kind.STROKE:
        return "Judge a map by eye, on an image that you have not painted."
    checked, things = forecasts(project), _things(project)
    count = len(checked.were_right)
    if (found := checked.accuracy()) is not None:
        return (
            f"Right on {found.value:.0%} of the {things} in this folder (between {found.low:.0%} "
            f"and {found.high:.0%}), judging by {count} random ones."
        )
    has_model = project.model is not None
    rounds = math.ceil((FEWEST_FORECASTS - count) / _FORECASTS_PER_ROUND) + (not has_model)
    number = "one more round" if rounds == 1 else f"about {rounds} rounds"
    return f"No accuracy yet. To get one, answer {number} of twelve {things} in Teach."


def advice(project: Project) -> str:
    """Whether the classes are being told apart, and whether more answers still help."""
    score = project.active.score
    checked = forecasts(project)
    if checked.are_near_chance:
        return NOT_TOLD_APART
    # Teach asks about hard cases, on which cross-validation may be near chance for a good model.
    if isinstance(score, Report) and score.warning and not len(checked.given):
        return score.warning
    change = project.sitting.last_change()
    if project.kind is Kind.STROKE or project.objects.model_is_adopted or change is None:
        return ""
    effect = (
        f"the last {change.answers} changed the class of {change.share_of_objects:.0%} of the "
        f"{_things(project)}"
    )
    if change.share_of_objects < _SETTLED_SHARE:
        return f"More answers have stopped helping: {effect}."
    return f"More answers still help: {effect}."


def _things(project: Project) -> str:
    return "images" if project.kind is Kind.IMAGE else "cells"
