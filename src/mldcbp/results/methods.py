"""What a report is written from, and its Methods paragraph."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from importlib.metadata import version

import pandas as pd

from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.classifier.examples import Examples
from mldcbp.classifier.input_spec import describe_size
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.columns import FOUND, final_classes, text_column
from mldcbp.core.look import USUAL_DISPLAY, DisplaySettings
from mldcbp.features.families.paper import CodeCounts
from mldcbp.results.checks import Forecasts, SpotCheck
from mldcbp.results.conditions import choose_reference, compare_conditions
from mldcbp.results.counts import Recount
from mldcbp.results.scores import Report
from mldcbp.results.shares import is_unchecked, summarise
from mldcbp.results.table import Results
from mldcbp.results.thumbnails import Overlay
from mldcbp.segmentation.finder import OBJECTS_WITH

#: Gives an image with its regions by its name, or None if it is gone.
Read = Callable[[str], AnnotatedImage | None]


@dataclass(frozen=True, eq=False)
class ReportContent:
    """The report has a section for each part that is given."""

    model: TextureClassifier
    title: str
    _: KW_ONLY
    #: Held-out scores, and the examples that they are of.
    scores: Report | None = None
    examples: Examples | None = None
    read: Read | None = None
    #: For random objects of the results, which give the accuracy that the report leads with.
    forecasts: Forecasts | None = None
    #: The results, and whether their summary leaves out the objects at an image's edge.
    results: Results | None = None
    without_border: bool = False
    #: Only one that has judgements, and is of these results.
    spot_check: SpotCheck | None = None
    #: The model of tissue that gave the objects their compartments, and what it learnt from.
    tissue_model: TextureClassifier | None = None
    tissue_examples: Examples | None = None
    #: By default, of the image with most objects, or without a table with most examples.
    overlay: Overlay | None = None
    look: DisplaySettings = USUAL_DISPLAY
    notes: Sequence[str] = ()
    #: The condition that the others are compared with; by default, one named like a control.
    reference: str = ""

    @property
    def table(self) -> pd.DataFrame | None:
        """Give the rows of the results."""
        return self.results.rows if self.results else None

    @cached_property
    def summary(self) -> pd.DataFrame | None:
        """Summarise the results."""
        classes = self.model.classes_
        return self.results and summarise(self.results, classes, without_border=self.without_border)

    @cached_property
    def comparison(self) -> pd.DataFrame | None:
        """Compare the conditions, if there are several."""
        if self.results is None:
            return None
        rows = self.results.rows
        conditions = text_column(rows, "condition")[final_classes(rows) != ""]
        if not (reference := choose_reference(conditions, self.reference)):
            return None
        return compare_conditions(
            self.results,
            reference,
            classes=self.model.classes_,
            without_border=self.without_border,
            spot_check=self.spot_check,
        )


_PAPER = "Kas et al. 2020, doi:10.1016/j.engappai.2020.103743"
_ORIGINS = {
    "file": "read from label images or ROI files",
    "layer": "taken from a label image in napari",
    "drawn": "drawn by hand",
    "map": "the patches of one class of a tissue map",
}
_HARD_MARGIN_RELEASES = "0.1.", "0.2.", "0.3."
_LEAST_NAMED_WEIGHT = 0.05
_SUBJECTS = {"images": "Whole images", "regions": "Objects", "maps": "Pixels"}


def describe_methods(content: ReportContent) -> str:
    """Write the Methods paragraph, from the fitted models and their results."""
    scores = content.scores
    spot_check = content.spot_check
    program, *features = _model(content.model)
    sentences = [program, *_objects(content), *features, _training(content.model, content.examples)]
    is_map = content.results is not None and content.results.kind == "maps"
    is_of_objects = content.results is not None and content.results.kind == "objects"
    if content.forecasts and (accuracy := content.forecasts.accuracy()):
        sentences.append(
            f"The accuracy{' among the objects that were found' if is_of_objects else ''} was "
            f"{accuracy}, on {len(content.forecasts.were_right)} "
            f"{'points of tissue' if is_map else 'examples'} that were drawn at random from these "
            "images and predicted before they were given a class. "
            "The interval is Wilson's, with its upper limit raised for what was learnt afterwards."
        )
    if scores:
        sentences.append(
            f"Among the examples themselves, when held out, the accuracy was "
            f"{scores.accuracy:.1%}, and the balanced accuracy {scores.balanced_accuracy:.1%}. "
            f"Protocol: {scores.protocol}"
        )
    if content.table is not None and (text_column(content.table, "annotated") != "").any():
        sentences.append("Whatever had been given a class by hand was counted under that class.")
    if content.table is not None and any(text_column(content.table, "compartment")):
        sentences += _compartments(content)
    if (comparison := content.comparison) is not None and len(comparison):
        sentences.append(
            f"Each condition's mean share over its replicates was compared with that of "
            f"{comparison['reference'].iloc[0]} by Welch's t-test, within plates where there were "
            "several, with Bonferroni's adjustment of intervals and p values for the number of "
            "conditions."
        )
    if content.without_border:
        sentences.append("Objects that touched the edge of their image were not counted.")
    if content.results and isinstance(recount := content.results.check, Recount):
        sentences += _recount(recount)
    elif spot_check:
        drawn = "points of the maps" if is_map else "predictions, none of them an example,"
        sentences.append(
            f"A random sample of {spot_check.checked} {drawn} was "
            f"judged blind to the prediction, and gave an accuracy of {spot_check.accuracy()}. "
            "Corrected shares were estimated from it by stratifying on the predicted class, with "
            "Clopper–Pearson limits combined by the method of variance estimates recovery."
        )
    if content.summary is not None and is_unchecked(content.summary):
        sentences.append("The counts were not checked for missed or split cells.")
    return " ".join(sentences)


def _recount(recount: Recount) -> Iterator[str]:
    """Say how the counts were checked."""
    check = recount.check
    cells = sum(len(square.centres) for square in check.counted)
    aim = " in ".join(filter(None, [check.of or "cells", check.within]))
    yield (
        f"All {cells:,} cells in {len(check.counted)} random squares were recounted by a person "
        f"who saw the predictions. The squares were drawn with known chances, by their area and "
        f"their predicted {aim}, and the finder had not learnt from them."
    )
    yield (
        "The counts, shares and densities of all images together, and of each condition, are "
        "regression estimates from the predicted ones, with each square weighted by the inverse of "
        "its chance. "
        "Their 95% intervals are Student's, widened for errors too rare to have been seen."
    )


def _objects(content: ReportContent) -> Iterator[str]:
    """Say where the objects came from: by the table's rows, or without one, by the model."""
    table = content.table
    finder = content.model.object_finder_
    if table is None:
        if finder:
            yield f"They were {_describe_origin(FOUND + str(finder))}."
        return
    if "origin" not in table:
        return
    images = table[table["origin"] != ""].drop_duplicates("file")
    for origin, count in images["origin"].value_counts().items():
        subject = "They" if count == len(images) else f"In {_images(count)} they"
        yield f"{subject} were {_describe_origin(origin)}."
    if edited := int(images["edited"].sum()):
        yield f"In {_images(edited)} their outlines were then edited by hand."


def _compartments(content: ReportContent) -> Iterator[str]:
    """Say how the compartments were made."""
    if content.tissue_model:
        yield "The compartments were the classes of a map of the tissue, made as follows."
        yield from _model(content.tissue_model)
        yield _training(content.tissue_model, content.tissue_examples)
    else:
        yield "The compartments were regions that were given with the images."
    yield "Each object was counted in the compartment under its centroid."


def _describe_origin(origin: str) -> str:
    if origin.startswith(FOUND + OBJECTS_WITH):
        return f"found with {origin.removeprefix(FOUND + OBJECTS_WITH)}"
    if origin.startswith(FOUND):
        return f"found by a threshold and a watershed, as {origin.removeprefix(FOUND)}"
    return _ORIGINS.get(origin, origin)


def _images(count: int) -> str:
    return "1 image" if count == 1 else f"{count:,} images"


def _model(model: TextureClassifier) -> Iterator[str]:
    """Describe a model, beginning with the program that made it."""
    spec = model.input_spec_
    trained_by = model.provenance_["version"]
    running = version("napari-mldcbp")
    older = "" if trained_by == running else f", by a model trained with version {trained_by}"
    subject = _SUBJECTS.get(model.job_, "Images or their regions")
    program = f'napari-mldcbp {running} (preset "{model.preset}")'
    yield f"{subject} were classified with {program}{older}."
    if spec.channels > 1:
        used = _listed(spec.channel_labels) if spec.picked else "all of them"
        yield f"The images had {spec.channels} channels, and the classifier used {used}."
    if spec.pixel_size:
        yield f"Images were measured at {describe_size(spec.pixel_size)}."

    first = spec.families[0]
    weights = model.feature_weights_
    if isinstance(first, CodeCounts):
        yield f"The features were histograms of {first.descriptor.name} codes of the grey image."
    elif scales := getattr(first, "scales", None):
        steps = _listed(map(str, scales))
        yield f"Texture was described by MLD-CBP codes ({_PAPER}) at steps of {steps} pixels."
    if network := spec.network:
        revision = f", revision {network.revision}" if network.revision else ""
        yield f"Further features were those of a pretrained network ({network.source}{revision})."
    if model.window_:
        yield f"The map's window was set to {model.window_} pixels."
    if model.min_area_:
        unit = "µm²" if spec.pixel_size else "pixels"
        yield f"Patches under {model.min_area_:g} {unit} were given the class around them."
    if model.background_:
        yield f"Shares leave out what was classified as {_listed(map(str, model.background_))}."
    if list(weights) != ["texture"]:
        shares = _listed(f"{name} ({weight:.0%})" for name, weight in weights.items())
        yield f"The families of features, with the weights learnt for them, were {shares}."
    if width := spec.cytoplasm:
        yield (
            "Nucleus and cytoplasm were measured apart. Where no cell was outlined, its cytoplasm "
            f"reached {width} pixels beyond the nucleus, or halfway to the next."
        )
    if named := {n: w for n, w in model.channel_weights_.items() if w >= _LEAST_NAMED_WEIGHT}:
        shares = _listed(f"{name} ({weight:.0%})" for name, weight in named.items())
        yield f"The channels that weighed most were {shares}."
    if model.orientation:
        yield "The features were sensitive to orientation."
    if model.level_channels_:
        which = f" of {_listed(model.level_channels_)}" if spec.channels > 1 else ""
        yield f"The classifier relied on the absolute brightness{which}."
    if model.reduction:
        yield f"They were projected by {model.reduction.upper()}."
    rule = ""
    if model.gamma:
        rule = f', with γ by the rule "{model.gamma}"'
    elif model.preset == "paper":
        rule = f", with γ by Eq. 19 of {_PAPER}"
    is_soft = model.preset == "default" and not trained_by.startswith(_HARD_MARGIN_RELEASES)
    kind = "least-squares " if is_soft else ""
    yield f"The classifier was a {kind}support vector machine with a radial basis kernel{rule}."


def _training(model: TextureClassifier, examples: Examples | None) -> str:
    """Say what a model learnt from."""
    if examples is None:
        names = _listed(map(str, model.classes_))
        return f"It learnt the classes {names} from {model.provenance_['examples']:,} examples."
    counts = Counter(examples.classes.tolist())
    images = len(set(examples.origins["name"]))
    each = _listed(f"{name}: {counts[name]}" for name in model.classes_.tolist())
    kind = {"images": "images", "maps": "places along brush strokes or at named points"}.get(
        examples.job, "examples"
    )
    where = "" if examples.job == "images" else f" in {_images(images)}"
    return f"It learnt from {len(examples):,} {kind}{where} ({each})."


def _listed(words: Iterable[str]) -> str:
    *most, last = words
    return f"{', '.join(most)} and {last}" if most else last
