"""What a classification report is written from."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import pandas as pd

from mldcbp.classifier.examples import Examples
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.look import USUAL_LOOK, Look
from mldcbp.core.schema import final_classes, text_column
from mldcbp.evaluation.conditions import choose_reference, compare_conditions
from mldcbp.evaluation.forecasts import Forecasts
from mldcbp.evaluation.report import Report
from mldcbp.evaluation.spot_check import SpotCheck
from mldcbp.io.reports.pictures import Overlay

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
    table: pd.DataFrame | None = None
    without_border: bool = False
    spot_check: SpotCheck | None = None
    #: By default, of the image with most objects, or without a table with most examples.
    overlay: Overlay | None = None
    look: Look = USUAL_LOOK
    notes: Sequence[str] = ()
    #: The condition that the others are compared with; by default, one named like a control.
    reference: str = ""

    @cached_property
    def comparison(self) -> pd.DataFrame | None:
        if self.table is None:
            return None
        conditions = text_column(self.table, "condition")[final_classes(self.table) != ""]
        if not (reference := choose_reference(conditions, self.reference)):
            return None
        return compare_conditions(
            self.table,
            reference,
            classes=self.model.classes_,
            without_border=self.without_border,
            spot_check=self.spot_check,
        )
