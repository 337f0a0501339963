"""The paper's experiments, on any data: descriptors, γ rules, and PCA or LDA before the SVM."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import pandas as pd

from mldcbp.classifier.examples import check_classes, naming
from mldcbp.classifier.metric import REDUCTIONS
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.parallel import Progress, one_blas_thread, run_jobs
from mldcbp.datasets.dataset import Dataset
from mldcbp.datasets.sources import Sources, named_datasets
from mldcbp.descriptors import Descriptor
from mldcbp.evaluation.comparison import GAMMA_STUDY, NEAREST_NEIGHBOUR, UNCHANGED, Comparison
from mldcbp.evaluation.extraction import count_all, milliseconds, timing_patch
from mldcbp.evaluation.methods import DEFAULT, PAPER, Method, choose_methods
from mldcbp.evaluation.scoring import Learner, make_learner
from mldcbp.evaluation.splits import Split, Splits, choose_splits
from mldcbp.evaluation.trials import Outcome, inner_folds, nearest_neighbour, run_trial
from mldcbp.features.recipe import Recipe

_VARIANTS = {PAPER: (*GAMMA_STUDY, *REDUCTIONS), DEFAULT: (UNCHANGED, *REDUCTIONS)}


def compare(
    datasets: Sources,
    *,
    descriptors: Iterable[str | Descriptor] | None = None,
    splits: int = 100,
    train_size: float = 0.5,
    per_class: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Comparison:
    """Score descriptors on identical splits, as in doi:10.1016/j.engappai.2020.103743.

    Parameters
    ----------
    datasets : Dataset or folder, a list of them, or a mapping from names to them
        Where a data set has groups, each is held out whole.
    descriptors : list of str or Descriptor, optional
        The rivals of the two presets; by default, all. One that is given by name has its
        parameters chosen inside each training set. A `Descriptor` keeps its own.
    splits, train_size, per_class, seed
        As for `evaluate`, which gives the same splits.
    """
    methods, named, chosen = choose_methods(descriptors), named_datasets(datasets), {}
    for name, data in named.items():  # so that no refusal comes after minutes of work
        with naming(name):
            chosen[name] = choose_splits(
                check_classes(data.classes),
                splits=splits,
                train_size=train_size,
                per_class=per_class,
                groups=data.groups,
                seed=seed,
            )
    passes = 1 + sum(len(_variants_of(method)) for method in methods)  # one makes inner folds
    steps = _Steps(progress, sum(len(named[n]) + passes * len(chosen[n].pairs) for n in named))

    scores, times = [], []
    with one_blas_thread():
        for name, data in named.items():
            experiment = _Experiment(data, chosen[name].pairs, methods, steps)
            scores += [(name, *row) for row in experiment.scores()]
            times.append(experiment.times())
    return Comparison(
        pd.DataFrame(scores, columns=["dataset", "method", "variant", "split", *Outcome._fields]),
        pd.DataFrame(
            {"milliseconds": np.mean(times, axis=0), "assumed": [m.assumed for m in methods]},
            pd.Index([method.name for method in methods], name="method"),
        ),
        pd.DataFrame(
            [_describe(named[name], chosen[name]) for name in named],
            pd.Index(named, name="dataset"),
        ),
    )


@dataclass
class _Steps:
    """One count of progress, over many stages."""

    progress: Progress | None
    total: int
    done: int = 0

    def stage(self, steps: int) -> Progress:
        """The callback for the next stage, which is worth so many steps whatever it counts."""
        start, self.done = self.done, self.done + steps

        def report(done: int, total: int) -> None:
            if self.progress:
                self.progress(start + steps * done // total, self.total)

        return report


class _Experiment:
    """Every method on one data set, whose images are counted once."""

    def __init__(
        self, data: Dataset, splits: list[Split], methods: list[Method], steps: _Steps
    ) -> None:
        self.classes, self.splits, self.steps = data.classes, splits, steps
        first = data.images.image(0)
        self.patch = timing_patch(first)
        self.recipes = {
            method: {
                parameters: model.intake_for(first).recipe
                for parameters, model in method.candidates.items()
            }
            for method in methods
        }
        every = [recipe for recipes in self.recipes.values() for recipe in recipes.values()]
        intake = TextureClassifier().intake_for(first)
        self.counts = count_all(data.images, intake, every, steps.stage(len(data)))
        jobs = ((data.classes, data.groups, train) for train, _ in splits)
        self.folds = list(run_jobs(inner_folds, jobs, len(splits), steps.stage(len(splits))))

    def scores(self) -> Iterator[tuple[object, ...]]:
        """One method at a time, because each holds distances between all pairs of images."""
        for method in self.recipes:
            for variant in _variants_of(method):
                for split, outcome in enumerate(self._outcomes(method, variant)):
                    yield method.name, variant, split, *outcome

    def times(self) -> list[float]:
        """Milliseconds for each method, as the mean of its candidates."""
        times, report = [], self.steps.stage(0)
        for recipes in self.recipes.values():
            times.append(fmean(milliseconds(recipe, self.patch) for recipe in recipes.values()))
            report(len(times), len(self.recipes))
        return times

    def _outcomes(self, method: Method, variant: str) -> Iterator[Outcome]:
        candidates = {
            parameters: self._learner(recipe, variant)
            for parameters, recipe in self.recipes[method].items()
        }

        def trial(split: Split, folds: list[Split]) -> Outcome:
            try:
                return run_trial(candidates, self.classes, split, folds)
            except ValueError:
                if variant in REDUCTIONS:  # too few examples for it must not cost the other results
                    return Outcome(np.nan, "")
                raise

        jobs, total = zip(self.splits, self.folds, strict=True), len(self.splits)
        return run_jobs(trial, jobs, total, self.steps.stage(total))

    def _learner(self, recipe: Recipe, variant: str) -> Learner:
        counts = self.counts[recipe]
        if variant == NEAREST_NEIGHBOUR:
            return nearest_neighbour(counts, self.steps.stage(0))
        if variant in REDUCTIONS:
            return make_learner(recipe, counts, reduction=variant)
        return make_learner(recipe, counts, rule=None if variant == UNCHANGED else variant)


def _variants_of(method: Method) -> tuple[str, ...]:
    return _VARIANTS.get(method.name, (UNCHANGED,))


def _describe(data: Dataset, splits: Splits) -> dict[str, object]:
    return {
        "images": len(data),
        "classes": len(data.counts),
        "splits": len(splits.pairs),
        "protocol": splits.protocol,
    }
