"""A model applied to a folder of images, or to their regions, with one table as the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from mldcbp.batch.analysis import Analysis
from mldcbp.batch.runs import Batch
from mldcbp.batch.stamps import model_stamp
from mldcbp.classifier.objects import tables
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.atomic import PathLike
from mldcbp.core.messages import Message, Option
from mldcbp.core.parallel import Progress
from mldcbp.datasets.listing import Listing, list_folder
from mldcbp.io.regions.exports import export_predictions
from mldcbp.io.tables import parse_plane
from mldcbp.segmentation.finder import ObjectFinder

_EXPORT_FORMATS = ("geojson", "tif", "zarr")
_OR_WHOLE = "For one class for each whole image, ask for ", Option("whole_images", True), "."


def predict_files(
    model: TextureClassifier, source: PathLike, *, progress: Progress | None = None, **options: Any
) -> pd.DataFrame:
    """Classify each image of a file, folder or archive, or each of its regions.

    Parameters
    ----------
    model : TextureClassifier
        A fitted model. It classifies whole images or regions, whichever it learnt from.
    source : path
        An image, a folder at any depth, or a zip or tar archive.
    progress : callable, optional
        Called with (done, total). It may raise to stop the work.
    **options
        Those of `prediction_batch`, such as `regions`, `output` and `resume`.

    Returns
    -------
    DataFrame
        A row for each image or region. An image that fails has a row at the end, with no class
        and the reason in `note`.

    Examples
    --------
    >>> table = predict_files(load_model("cells.mldcbp"), "new_cells", output="new_cells.csv")
    >>> table["predicted"].tolist()
    ['fine', 'coarse', 'streaked']
    """
    return typed(prediction_batch(model, source, **options).complete(progress), model)


def prediction_batch(
    model: TextureClassifier,
    source: PathLike,
    *,
    whole_images: bool = False,
    finder: ObjectFinder | None = None,
    measures: bool = False,
    export: PathLike | None = None,
    export_format: str = "geojson",
    output: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Batch:
    """The streaming form of `predict_files`: its `run()` yields one image's rows at a time.

    Parameters
    ----------
    model : TextureClassifier
        One that was trained on regions takes the masks that go with the images, or if there
        are none, finds objects as it found its examples.
    source : path
        An image, a folder at any depth, or a zip or tar archive.
    whole_images : bool
        Give each image one class, whatever the model was trained for.
    finder : ObjectFinder, optional
        Classify the objects that this finds, whatever masks there are.
    measures : bool
        Add each region's shape and intensity to the table.
    export : path, optional
        A folder that gets each image's classified regions.
    export_format : "geojson", "tif" or "zarr"
    output : path, optional
        A CSV file for the rows, which are saved as they finish.
    resume : bool
        Continue `output`, doing only the images that are new, changed or failed.
    overwrite : bool
        Replace results that exist, each when the new one is whole.
    **options
        As for `list_folder`: `regions`, `table`, `group_pattern`, `axes` and so on.

    Returns
    -------
    Batch
    """
    if export_format not in _EXPORT_FORMATS:
        raise ValueError(f"There is no format {export_format!r}. Choose from {_EXPORT_FORMATS}.")
    listing = _job(model, source, whole_images, finder, options)
    by_region = listing.by_region
    if (export is not None or measures) and not by_region:
        cause = "Only regions are exported or measured. Give label images or ROI files with "
        raise ValueError(Message(cause, Option("regions"), "."))
    ending = f"_predicted.{export_format}"
    return Batch(
        _Predict(model, by_region, measures),
        listing,
        targets=[] if export is None else [listing.result_paths(export, ending)],
        output=output,
        resume=resume,
        overwrite=overwrite,
    )


def _job(
    model: TextureClassifier,
    source: PathLike,
    whole_images: bool,
    finder: ObjectFinder | None,
    options: dict[str, Any],
) -> Listing:
    """What is asked for, or else what the model was trained for."""
    model.predict([])  # an unfitted model is refused once, not for each file
    asked = sum(map(bool, (whole_images, finder, options.get("regions"))))
    if asked > 1:
        raise ValueError("Ask for one of the three: whole images, given regions or found objects.")
    if asked or model.job_ not in {"regions", "maps"}:
        listing = list_folder(source, **options)
        return listing.finding(finder) if finder else listing
    if model.job_ == "maps":
        cause = "This model learnt from strokes, to make maps as `mldcbp map` does. "
        raise ValueError(Message(cause, *_OR_WHOLE))
    options["find_regions"] = True
    listing = list_folder(source, **options)
    if not all(isinstance(image.problem, FileNotFoundError) for image in listing.images):
        return listing
    if model.object_finder_:
        return listing.finding(model.object_finder_)
    first, *others = listing.images  # a batch that can do no image is refused with this one's
    cause = f"This model classifies regions. {first.problem} Or give their folder with "
    problem = FileNotFoundError(Message(cause, Option("regions"), ". ", *_OR_WHOLE))
    return replace(listing, images=[replace(first, problem=problem), *others])


def typed(table: pd.DataFrame, model: TextureClassifier) -> pd.DataFrame:
    """One type for each column, whether the rows are fresh or reloaded, and whatever failed."""
    classes = {name: name for name in model.classes_.tolist()}

    def converted(name: str, cells: pd.Series) -> pd.Series:
        if name in {"file", "group", "annotated", "region_name", "note"}:
            return cells.fillna("").astype(str)
        if name in {"unfamiliar", "touches_border"}:
            return cells.isin([True, "True"])
        if name in {"predicted", "class", "plane"}:
            convert = parse_plane if name == "plane" else classes.get
            return pd.Series(list(map(convert, cells)), dtype=object)
        if name in {"label", "area", "pixels"}:
            return cells.convert_dtypes()
        return pd.to_numeric(cells).astype(float)

    return pd.DataFrame({name: converted(name, table[name]) for name in table})


@dataclass(frozen=True)
class _Predict(Analysis):
    model: TextureClassifier
    by_region: bool
    measures: bool

    @property
    def columns(self) -> list[str]:
        spec = self.model.input_spec_ if self.measures else None
        return tables.prediction_columns(
            self.model.classes_, by_region=self.by_region, measures=spec
        )

    @property
    def settings(self) -> dict[str, Any]:
        return {"model": model_stamp(self.model)}

    def __call__(
        self, annotated: AnnotatedImage, targets: Sequence[Path], progress: Progress | None
    ) -> tables.Columns | tables.WholeImage:
        if not self.by_region:
            return tables.measure_whole(self.model.input_spec_, annotated, progress)
        model = self.model.input_spec_, self.model.head_, self.model.classes_
        rows = tables.prediction_rows(*model, annotated, progress=progress, measures=self.measures)
        for target in targets:
            export_predictions(
                target, tables.as_table([rows]), annotated, self.model, overwrite=True
            )
        # Ids beyond 2**53 would not survive as the floats that a failed file's gaps make of them.
        return rows | {"label": rows["label"].astype(object)}

    def tabulate(self, found: Sequence[Any]) -> pd.DataFrame:
        if not self.by_region:
            found = [tables.whole_image_rows(self.model.head_, self.model.classes_, found)]
        return tables.as_table(found)
