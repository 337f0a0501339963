"""A model applied to a folder of images, or to their regions, with one table as the result."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mldcbp.batch.runs import Analysis, Batch
from mldcbp.classifier.results import prediction_columns
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.atomic import PathLike
from mldcbp.core.colours import to_rgb
from mldcbp.core.parallel import Progress
from mldcbp.datasets.listing import list_inputs, parse_plane, result_paths
from mldcbp.io.regions.exports import export_regions
from mldcbp.io.tables import read_table

_EXPORT_FORMATS = ("geojson", "tif", "zarr")


def predict_files(
    model: TextureClassifier,
    source: PathLike,
    *,
    regions: PathLike | None = None,
    axes: str | None = None,
    output: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Classify each image of a file, folder or archive, or with `regions` each of its regions.

    `regions` is a label image, an ROI file, or a folder with one for each image. A file that
    fails has a row at the end, with no class and the reason in `note`. With `output`, a CSV
    file, rows are saved as they finish, and `resume` continues where an earlier call stopped.
    `options` are those of `prediction_batch`.
    """
    batch = prediction_batch(
        model,
        source,
        regions=regions,
        axes=axes,
        output=output,
        resume=resume,
        overwrite=overwrite,
        **options,
    )
    outcomes = sorted(batch.run(progress), key=lambda outcome: bool(outcome.error))
    if batch.table and batch.skipped:
        table = read_table(batch.table.path)
    else:
        table = pd.concat([outcome.rows for outcome in outcomes], ignore_index=True)
    return _typed(table, model)


def prediction_batch(
    model: TextureClassifier,
    source: PathLike,
    *,
    regions: PathLike | None = None,
    table: PathLike | None = None,
    axes: str | None = None,
    pixel_size: float | None = None,
    export: PathLike | None = None,
    export_format: str = "geojson",
    output: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> Batch:
    """The streaming form of `predict_files`: its `run()` yields one file's rows at a time.

    A class `table` fills the column `annotated`. `export` is a folder that gets each image's
    classified regions, as "geojson", "tif" or "zarr".
    """
    if export is not None and regions is None:
        raise ValueError("Only regions can be exported. Give label images or ROI files.")
    if export_format not in _EXPORT_FORMATS:
        raise ValueError(f"There is no format {export_format!r}. Choose from {_EXPORT_FORMATS}.")
    inputs = list_inputs(
        source, regions=regions, table=table, axes=axes, pixel_size=pixel_size, results=export
    )
    ending = f"_predicted.{export_format}"
    return Batch(
        _Predict(model, by_region=regions is not None),
        inputs,
        targets=[] if export is None else [result_paths(inputs.files, export, ending)],
        output=output,
        resume=resume,
        overwrite=overwrite,
    )


def fingerprint(model: TextureClassifier) -> str:
    """The same for a model and its reloaded file, and different for any other model."""
    head = model.head_
    learnt = model.classes_, model.map_values_, head.svm.weights, head.svm.intercepts
    text = repr([model.input_spec_, float(head.gamma), *(array.tolist() for array in learnt)])
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class _Predict(Analysis):
    model: TextureClassifier
    by_region: bool

    def __post_init__(self) -> None:
        self.model.predict([])  # an unfitted model is refused once, not for each file

    @property
    def columns(self) -> list[str]:
        return prediction_columns(self.model.classes_, by_region=self.by_region)

    @property
    def settings(self) -> dict[str, Any]:
        return {"model": fingerprint(self.model)}

    def __call__(
        self, annotated: AnnotatedImage, targets: Sequence[Path], progress: Progress | None
    ) -> pd.DataFrame:
        model, classes = self.model, self.model.classes_.tolist()
        rows = model.predict_table(annotated, progress=progress)
        for target in targets:
            export_regions(
                target,
                rows,
                annotated.regions.source,
                like=annotated.image,
                values=dict(zip(classes, model.map_values_.tolist(), strict=True)),
                colours=dict(zip(classes, map(to_rgb, model.colours_), strict=True)),
                overwrite=True,
            )
        # Ids beyond 2**53 would not survive as the floats that a failed file's gaps make of them.
        return rows.astype({"label": object}) if self.by_region else rows


def _typed(table: pd.DataFrame, model: TextureClassifier) -> pd.DataFrame:
    """One type for each column, whether the rows are fresh or reloaded, and whatever failed."""
    classes = {name: name for name in model.classes_.tolist()}
    table = table.assign(
        predicted=pd.Series([classes.get(name) for name in table["predicted"]], dtype=object),
        confidence=pd.to_numeric(table["confidence"]).astype(float),
        unfamiliar=table["unfamiliar"].isin([True, "True"]),
    )
    table[["group", "annotated"]] = table[["group", "annotated"]].fillna("").astype(str)
    for name in table.filter(regex="^(probability_|area_um2|volume)"):
        table[name] = pd.to_numeric(table[name]).astype(float)
    if "touches_border" in table:
        table["touches_border"] = table["touches_border"].isin([True, "True"])
    if "plane" in table:
        table["plane"] = pd.Series([parse_plane(cell) for cell in table["plane"]], dtype=object)
        table[["label", "area"]] = table[["label", "area"]].convert_dtypes()
    return table
