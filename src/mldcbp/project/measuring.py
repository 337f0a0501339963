"""The measures and features of all objects, which need no class."""

from dataclasses import dataclass
from functools import partial
from itertools import chain, starmap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.batch.engine import Analysis, ImageJob, Outcome, analyse, failures_last, on_one_bar
from mldcbp.classifier.input_spec import InputSpec
from mldcbp.classifier.regions.predictions import describe_regions, shape_and_intensity, stack
from mldcbp.core.columns import KEY, OBJECT_COLUMNS, join
from mldcbp.core.messages import Refusal
from mldcbp.core.parallel import Progress
from mldcbp.features.measures import measure_columns
from mldcbp.io.tables import write_h5ad
from mldcbp.project.jobs import Steps, Work
from mldcbp.project.memo import Memo
from mldcbp.project.pool import Pool
from mldcbp.project.project import Project
from mldcbp.project.task import Task
from mldcbp.project.teach import Teacher
from mldcbp.results.table import ImageRows


def measures_table(project: Project) -> Steps[pd.DataFrame]:
    """List the place, shape and intensity of every object."""
    task = project.task
    if ".h5ad" not in task.formats:
        raise Refusal("Only cells and shapes are measured without a model. Choose some first.")
    teacher = Teacher(task, project.question_log)
    spec = (yield Work("Reading", lambda _: teacher.subjects())).spec
    outcomes = yield Work("Measuring", partial(_for_every_image, task, _Measures(spec)))
    measures = measure_columns(spec.used_channels, spec.cytoplasm)
    columns = ["file", "group", *OBJECT_COLUMNS, "condition", "frame", *measures, "note"]
    return join([outcome.table_rows.rows for outcome in failures_last(outcomes)], columns)


def write_with_features(
    project: Project, table: pd.DataFrame, path: Path, *, overwrite: bool
) -> Steps[None]:
    """Write a table with measures as AnnData, with the vectors by which its objects look alike."""
    task = project.task
    pool = yield from Teacher(task, project.question_log).draw_pool(wait=True)

    def work(progress: Progress | None) -> None:
        outcomes = _for_every_image(task, _Looks(pool, task.memo), progress)
        looks = dict(chain.from_iterable(outcome.result or () for outcome in outcomes))
        unknown = np.zeros_like(next(iter(looks.values())))
        keys = table.dropna(subset="label")[KEY].itertuples(index=False, name=None)
        features = np.array([looks.get(key, unknown) for key in keys])
        channels = pool.subjects.spec.channel_labels
        write_h5ad(table, path, channels=channels, features=features, overwrite=overwrite)

    yield Work("Writing", work)


def _for_every_image(task: Task, analysis: Analysis, progress: Progress | None) -> list[Outcome]:
    sources = starmap(task.named_source, task.images.items())
    jobs = [ImageJob(source, measurer=task.memo) for source in sources]
    return list(chain.from_iterable(analyse(analysis, jobs, *on_one_bar(progress))))


@dataclass(frozen=True)
class _Measures(Analysis):
    spec: InputSpec

    def __call__(self, job: ImageJob) -> ImageRows:
        annotated = job.load()
        rows = stack(
            [describe_regions(self.spec, annotated, f) for f in annotated.regions.frames()]
        )
        return ImageRows(rows | shape_and_intensity(self.spec, annotated, job.progress))


@dataclass(frozen=True)
class _Looks(Analysis):
    pool: Pool
    memo: Memo

    def __call__(self, job: ImageJob) -> list[tuple[Any, np.ndarray]]:
        return [
            pair
            for some in self.pool.subjects.measure(self.memo, job)
            for pair in zip(some.keys, self.pool.clustering.looks(some.features), strict=True)
        ]
