"""Running the paper's comparison: every method on the same splits of each data set."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, count
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.batch.examples import Dataset, load_dataset
from mldcbp.classifier.estimator import TextureClassifier
from mldcbp.classifier.examples import check_classes
from mldcbp.classifier.presets import input_spec_for
from mldcbp.classifier.regions.metric import REDUCTIONS
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.atomic import PathLike
from mldcbp.core.messages import Refusal, naming
from mldcbp.core.options import ClassifierOptions
from mldcbp.core.parallel import Progress, one_blas_thread, run_jobs
from mldcbp.descriptors import Descriptor
from mldcbp.paper.comparison import GAMMA_STUDY, NEAREST_NEIGHBOUR, UNCHANGED, Comparison
from mldcbp.paper.methods import (
    DEFAULT,
    PAPER,
    Learner,
    Method,
    TrialScore,
    choose_methods,
    count_all,
    inner_folds,
    milliseconds,
    nearest_neighbour,
    run_trial,
    svm_learner,
    timing_patch,
)
from mldcbp.results.splits import Protocol, Split, of_images

Source = Dataset | PathLike
Sources = Source | Iterable[Source] | Mapping[str, Source]


def named_datasets(sources: Sources, **reading: Any) -> dict[str, Dataset]:
    """Load data sets, named by a mapping or by their folders. `reading` is for `load_dataset`."""
    if isinstance(sources, Mapping):
        named = {str(name): _loaded(source, reading) for name, source in sources.items()}
    else:
        named = {}
        if isinstance(sources, str) or not isinstance(sources, Iterable):
            sources = [sources]
        for source in sources:
            data = _loaded(source, reading)
            folder = data.listing.source.resolve().name
            names = chain([folder], (f"{folder} ({number})" for number in count(2)))
            named[next(name for name in names if name not in named)] = data
    if not named:
        raise Refusal("There is no data set to compare on. Give at least one.")
    return named


def _loaded(source: object, reading: dict[str, Any]) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str | os.PathLike):
        return load_dataset(source, **reading)
    raise TypeError(
        f"A data set cannot be of type {type(source).__name__}. Give a folder of class folders, "
        "or what load_dataset returns."
    )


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
    progress : callable, optional
        Called with (done, total). It may raise to stop the work.

    Returns
    -------
    Comparison
        Its attributes are the paper's tables.

    Examples
    --------
    >>> comparison = compare("cells", descriptors=["LBP"], splits=2)
    >>> sorted(comparison.ranking["method"])
    ['LBP', 'MLD-CBP', 'MLD-CBP, default preset']
    """
    methods = choose_methods(descriptors)
    named = named_datasets(datasets)
    counts = {}
    protocol = Protocol(splits, train_size, per_class, seed)
    for name, data in named.items():  # so that no refusal comes after minutes of work
        with naming(name):
            counts[name] = len(protocol.divide(check_classes(data.classes), data.groups).pairs)
    passes = 1 + sum(len(_variants_of(method)) for method in methods)  # one makes inner folds
    steps = _Steps(progress, sum(len(named[name]) + passes * counts[name] for name in named))
    scores, times, descriptions = [], [], []
    with one_blas_thread():
        for name, data in named.items():
            experiment = _Experiment(data, protocol, methods, steps)
            scores += [(name, *row) for row in experiment.scores()]
            times.append(experiment.times())
            descriptions.append(experiment.description)
    return Comparison(
        pd.DataFrame(
            scores, columns=["dataset", "method", "variant", "split", *TrialScore._fields]
        ),
        pd.DataFrame(
            {"milliseconds": np.mean(times, axis=0), "assumed": [m.assumed for m in methods]},
            pd.Index([method.name for method in methods], name="method"),
        ),
        pd.DataFrame(descriptions, pd.Index(named, name="dataset")),
    )


@dataclass
class _Steps:
    """One count of progress, over many stages."""

    progress: Progress | None
    total: int
    done: int = 0

    def stage(self, steps: int) -> Progress:
        """Make the callback for the next stage, which is worth so many steps whatever it counts."""
        start = self.done
        self.done += steps

        def report(done: int, total: int) -> None:
            if self.progress:
                self.progress(start + steps * done // total, self.total)

        return report


class _Experiment:
    """Every method on one data set, whose images are counted once."""

    def __init__(
        self, data: Dataset, protocol: Protocol, methods: list[Method], steps: _Steps
    ) -> None:
        self.classes = data.classes
        self.steps = steps
        first = AnnotatedImage.of(data.images.image(0))
        self.patch = timing_patch(first.image)
        self.families: dict[Method, dict[str, Any]] = {
            method: {
                parameters: input_spec_for(model, first).families[0]
                for parameters, model in method.candidates.items()
            }
            for method in methods
        }
        every = [family for families in self.families.values() for family in families.values()]
        spec = input_spec_for(ClassifierOptions(), first)
        self.counts, fingerprints = count_all(data.images, spec, every, steps.stage(len(data)))
        holdout = of_images(np.array(fingerprints), data.groups)
        groups = None if data.groups is None else holdout.groups
        self.splits, words = protocol.divide(data.classes, groups, holdout.units)
        self.description = {
            "images": len(data),
            "classes": len(data.counts),
            "splits": len(self.splits),
            "protocol": words,
        }
        jobs = ((data.classes, holdout, train) for train, _ in self.splits)
        total = len(self.splits)
        self.folds = list(run_jobs(inner_folds, jobs, total, steps.stage(total)))

    def scores(self) -> Iterator[tuple[object, ...]]:
        """Score one method at a time, because each holds distances between all pairs of images."""
        for method in self.families:
            for variant in _variants_of(method):
                for split, outcome in enumerate(self._trials(method, variant)):
                    yield method.name, variant, split, *outcome

    def times(self) -> list[float]:
        """Time each method in milliseconds, as the mean of its candidates."""
        times = []
        report = self.steps.stage(0)
        for families in self.families.values():
            times.append(fmean(milliseconds(family, self.patch) for family in families.values()))
            report(len(times), len(self.families))
        return times

    def _trials(self, method: Method, variant: str) -> Iterator[TrialScore]:
        candidates = {
            parameters: self._learner(method.candidates[parameters], family, variant)
            for parameters, family in self.families[method].items()
        }

        def trial(split: Split, folds: list[Split]) -> TrialScore:
            try:
                return run_trial(candidates, self.classes, split, folds)
            except ValueError:
                if variant in REDUCTIONS:  # too few examples for it must not cost the other results
                    return TrialScore(np.nan, "")
                raise

        jobs = zip(self.splits, self.folds, strict=True)
        total = len(self.splits)
        return run_jobs(trial, jobs, total, self.steps.stage(total))

    def _learner(self, model: TextureClassifier, family: Any, variant: str) -> Learner:
        counts = self.counts[family]
        if variant == NEAREST_NEIGHBOUR:
            return nearest_neighbour(counts, self.steps.stage(0))
        if variant != UNCHANGED:
            option = "reduction" if variant in REDUCTIONS else "gamma"
            model = replace(model).set_params(**{option: variant})
        return svm_learner(model, family, counts)


def _variants_of(method: Method) -> tuple[str, ...]:
    return _VARIANTS.get(method.name, (UNCHANGED,))
