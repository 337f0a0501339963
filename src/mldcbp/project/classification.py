"""One job of a project: its classes, the model that has learnt them, and that model's results."""

from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mldcbp.classifier.examples import Examples
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.evaluation.report import Report
from mldcbp.project.classes import Classes


@dataclass(eq=False)
class Classification:
    classes: Classes = field(default_factory=Classes)
    model: TextureClassifier | None = None
    #: What the model was trained on. None for one from elsewhere, which Live leaves alone.
    examples: Examples | None = None
    #: Everything that those examples depend on, so that nothing is trained twice.
    trained_on: object = None
    #: The model's score, or the reason why it has none.
    score: Report | str = ""
    #: By entry and kind. `prediction.py` knows whether they still hold.
    results: dict[Any, Any] = field(default_factory=dict)

    @property
    def model_is_adopted(self) -> bool:
        return self.model is not None and self.examples is None

    def set_model(
        self, model: TextureClassifier | None, examples: Examples | None = None, score: str = ""
    ) -> None:
        self.model = model
        self.examples = examples
        self.score = score
        self.trained_on = None
        self.results = {}
        self.follow_classes()

    def adopt_model(self, model: TextureClassifier, note: str) -> None:
        """Use a model that was fitted elsewhere. Its classes join these by name."""
        model = copy(model)
        values = []
        names = model.classes_.tolist()
        for name, value, colour in zip(names, model.map_values_, model.colours_, strict=True):
            known = self.classes.named(name, int(value), colour)
            self.classes.change(known, background=known.background or name in model.background_)
            values.append(known.value)
        model.map_values_ = np.array(values, self.classes.value_type)
        self.set_model(model, None, note)

    def follow_classes(self) -> None:
        """Give the model its classes' present names and colours, or drop it if one is gone."""
        if self.model is None:
            return
        by_value = {known.value: known for known in self.classes}
        values = self.model.map_values_.tolist()
        if not by_value.keys() >= set(values):
            self.set_model(None)
            return
        classes = [by_value[value] for value in values]
        renamed = dict(zip(self.model.classes_.tolist(), (c.name for c in classes), strict=True))
        model = self.model = copy(self.model)
        model.classes_ = np.array(list(renamed.values()))
        model.colours_ = [c.colour for c in classes]
        model.background_ = [c.name for c in classes if c.background]
        if self.examples is not None and any(old != new for old, new in renamed.items()):
            names = np.array([renamed[name] for name in self.examples.classes.tolist()])
            self.examples = replace(self.examples, classes=names)
            if isinstance(self.score, Report):
                self.score = self.score.renamed(renamed)
