"""A model or a descriptor applied to a folder of images, with one table as the result."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.batch.engine import ImageJob, TableAnalysis
from mldcbp.batch.identity import change_stamp, digest
from mldcbp.batch.journal import model_stamp
from mldcbp.batch.listing import Listing, list_folder
from mldcbp.batch.placing import (
    Compartments,
    check_compartment_name,
    compartment_names,
    with_places,
)
from mldcbp.batch.runs import Batch, Outputs
from mldcbp.classifier.estimator import TextureClassifier, load_model
from mldcbp.classifier.model_file import MODEL_SUFFIX
from mldcbp.classifier.pixels.class_map import area_columns
from mldcbp.classifier.regions import predictions
from mldcbp.classifier.regions.predictions import Measurement, histogram_columns, histogram_rows
from mldcbp.core.atomic import PathLike, check_target
from mldcbp.core.columns import join, named
from mldcbp.core.image import PlaneIndex
from mldcbp.core.messages import Message, Option, Refusal
from mldcbp.core.parallel import Progress
from mldcbp.descriptors import Descriptor
from mldcbp.features.measures import measure_columns
from mldcbp.features.measuring import Measured
from mldcbp.io.images.reading import IMAGE_SUFFIXES
from mldcbp.io.maps import beside_map, map_format, probability_path, write_map
from mldcbp.io.rois.exports import export_predictions
from mldcbp.io.rois.reading import ROI_SUFFIXES
from mldcbp.io.tables import is_h5ad, require_anndata, write_h5ad
from mldcbp.results.table import ImageRows, ResultKind
from mldcbp.segmentation.finder import ObjectFinder

_EXPORT_FORMATS = ("geojson", "tif", "zarr")
_OR_FIND = ", or have objects found with ", Option("finder"), ". "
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
    return prediction_batch(model, source, **options).complete(progress).table()


def prediction_batch(
    model: TextureClassifier,
    source: PathLike,
    *,
    whole_images: bool = False,
    finder: ObjectFinder | None = None,
    measures: bool = False,
    within: TextureClassifier | PathLike | None = None,
    distance_to: str | None = None,
    export: PathLike | None = None,
    export_format: str = "geojson",
    output: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Batch:
    """Prepare the work of `predict_files`, whose `run()` yields one image's rows at a time.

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
    within : TextureClassifier or path, optional
        Give each object its `compartment`, from a model of tissue or its file, or from a ROI
        file, a label image or a folder with one of those for each image.
    distance_to : str, optional
        Add each object's distance to the border of this compartment, negative inside it.
    export : path, optional
        A folder that gets each image's classified regions.
    export_format : "geojson", "tif" or "zarr"
    output : path, optional
        A CSV file for the rows, which are saved as they finish, or an .h5ad file.
    resume : bool
        Continue `output`, doing only the images that are new, changed or failed.
    overwrite : bool
        Replace results that exist, each when the new one is whole.
    **options
        As for `list_folder`: `regions`, `plate_map`, `group_pattern`, `axes` and so on.

    Returns
    -------
    Batch
    """
    if export_format not in _EXPORT_FORMATS:
        raise Refusal(f"There is no format {export_format!r}. Choose from {_EXPORT_FORMATS}.")
    listing = _list_for(model, source, whole_images, finder, options)
    by_region = listing.by_region
    h5ad = Path(output) if output is not None and is_h5ad(output) else None
    if h5ad and resume:
        cause = "An .h5ad file is written at the end, so it cannot be resumed. Leave out "
        raise Refusal(cause, Option("resume", True), ", or write a .csv file.")
    if (export is not None or measures or h5ad or within or distance_to) and not by_region:
        cause = (
            "Only regions are exported, measured or placed. Give label images or ROI files with "
        )
        raise Refusal(cause, Option("regions"), ".")
    ending = f"_predicted.{export_format}"
    targets = [] if export is None else [listing.result_paths(export, ending)]
    outputs = Outputs(
        listing, None if h5ad else output, targets, resume=resume, overwrite=overwrite
    )
    tissue, files = _tissue_or_regions(within, listing, options)
    if tissue is None:
        regions = ((image, files.get(image.name)) for image in listing.images)
        check_compartment_name(distance_to, compartment_names(regions))
    analysis = Classify(
        model,
        by_region,
        listing.images[0].reading.by_plane,
        measures or bool(h5ad),
        compartments=Compartments(tissue, border_of=distance_to),
        within=files,
    )
    batch = Batch(analysis, outputs, model.classes_.tolist())
    if h5ad:
        require_anndata()
        batch.end_with_table(partial(write_h5ad, channels=model.input_spec_.channel_labels), h5ad)
    return batch


def _tissue_or_regions(
    within: TextureClassifier | PathLike | None, listing: Listing, options: dict[str, Any]
) -> tuple[TextureClassifier | None, dict[str, Path]]:
    """Read the model that `within` is, or else find the file that it holds for each image."""
    if within is None or isinstance(within, TextureClassifier):
        return within, {}
    if Path(within).suffix.lower() == MODEL_SUFFIX:
        return load_model(within), {}
    paired = list_folder(
        listing.source, regions=within, pattern=options.get("pattern"), axes=options.get("axes")
    )
    files = {i.name: i.regions for i in paired.images if isinstance(i.regions, Path)}
    for image in listing.images:
        if image.name not in files:
            cause = f" holds no regions for {image.name}. Name a file after each image."
            raise Refusal(Option("within"), cause)
    return None, files


def _list_for(
    model: TextureClassifier,
    source: PathLike,
    whole_images: bool,
    finder: ObjectFinder | None,
    options: dict[str, Any],
) -> Listing:
    """List the images with the regions that are asked for, or else that the model needs."""
    model.predict([])  # an unfitted model is refused once, not for each file
    asked = sum(map(bool, (whole_images, finder, options.get("regions"))))
    if asked > 1:
        raise Refusal("Ask for one of the three: whole images, given regions or found objects.")
    if asked or model.job_ not in {"regions", "maps"}:
        listing = list_folder(source, **options)
        return listing.finding(finder) if finder else listing
    if model.job_ == "maps":
        cause = "This model learnt from strokes, to make maps as `mldcbp map` does. "
        raise Refusal(cause, *_OR_WHOLE)
    options["find_regions"] = True
    listing = list_folder(source, **options)
    if not all(isinstance(image.problem, FileNotFoundError) for image in listing.images):
        return listing
    if model.object_finder_:
        return listing.finding(model.object_finder_)
    first, *others = listing.images  # a batch that can do no image is refused with this one's
    cause = f"This model classifies regions. {first.problem} Or give their folder with "
    problem = FileNotFoundError(Message(cause, Option("regions"), *_OR_FIND, *_OR_WHOLE))
    return replace(listing, images=[replace(first, problem=problem), *others])


@dataclass(frozen=True)
class Classify(TableAnalysis):
    model: TextureClassifier
    by_region: bool
    #: Whether whole images may have a row for each plane.
    by_plane: bool = False
    measures: bool = False
    #: Only the frame of this plane is classified.
    plane: PlaneIndex | None = None
    #: The viewer places objects later, since it shows predictions before it needs a table.
    compartments: Compartments | None = None
    #: The regions that are each image's compartments, by its name.
    within: Mapping[str, Path] = field(default_factory=dict)

    @property
    def kind(self) -> ResultKind:
        return "objects" if self.by_region else "images"

    @property
    def columns(self) -> list[str]:
        spec = self.model.input_spec_
        measures = measure_columns(spec.used_channels, spec.cytoplasm) if self.measures else []
        distances = self.compartments.columns if self.compartments and self.by_region else []
        added = [*distances, *measures]
        return predictions.prediction_columns(
            self.model.classes_, by_region=self.by_region, by_plane=self.by_plane, measures=added
        )

    @property
    def settings(self) -> dict[str, Any]:
        regions = digest(list(map(change_stamp, dict.fromkeys(self.within.values()))))
        settings = {"model": model_stamp(self.model), "set of compartments": regions}
        return settings | (self.compartments.settings if self.compartments else {})

    def __call__(self, job: ImageJob) -> ImageRows | list[Measurement]:
        model = self.model
        spec = model.input_spec_
        load = cache(job.load)
        frames = job.measurer.measure(spec, job.source, load, job.progress, self.plane)
        if not self.by_region:
            return [Measurement(rows, _in_memory(features)) for rows, features in frames]
        rows = model.classify_objects(frames)
        if self.measures:
            rows |= predictions.shape_and_intensity(spec, load(), job.progress)
        for target in job.targets:
            table = join([named(rows, job.source.name, "")], self.columns)
            export_predictions(target, table, load(), model, overwrite=True)
        within = self.within.get(job.source.name)
        if not (self.compartments and self.compartments.has_work(rows, job.source, within)):
            return ImageRows(rows)
        annotated = predictions.as_classified(spec, load())
        places = self.compartments.place(rows, job.source, annotated, within, job.progress)
        return with_places(rows, places)

    def finish(self, results: list[Any]) -> list[ImageRows]:
        if self.by_region:
            return results
        return list(map(ImageRows, self.model.classify_images(results)))


def _in_memory(features: Iterable[Measured]) -> list[Measured]:
    """Measure now, on the worker, and keep no file of the cache open."""
    return [(labels, list(map(np.array, values))) for labels, values in features]


def map_batch(
    model: TextureClassifier,
    source: PathLike,
    target: PathLike,
    *,
    folder_format: str = "tif",
    confidence: bool = False,
    probabilities: bool = False,
    window: int | None = None,
    min_area: float | None = None,
    areas: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Batch:
    """Prepare a batch that writes maps, and whose rows are the areas of their classes.

    `target` is a .tif, .zarr or .geojson for one image, or else a folder. The confidence and
    each class's probability go beside each map. `areas` is the CSV file for the rows.
    `options` are those of `list_folder`, such as `regions`.
    """
    target = Path(target).expanduser().absolute()
    listing = list_folder(source, **options)
    if not target.name.lower().endswith((*IMAGE_SUFFIXES, *ROI_SUFFIXES, ".zarr", ".csv")):
        maps = listing.result_paths(target, f"_map.{folder_format}")
    elif len(listing.images) == 1:
        maps = [check_target(target, overwrite=True)]
    else:
        raise Refusal(
            f"{source} has {len(listing.images):,} images, and {target.name} can hold one map. "
            "Name a folder for the maps."
        )
    map_format(maps[0])
    targets = [maps]
    if confidence:
        targets.append([beside_map(path, "confidence") for path in maps])
    if probabilities:
        targets += [[probability_path(path, name) for path in maps] for name in model.classes_]
    outputs = Outputs(listing, areas, targets, resume=resume, overwrite=overwrite)
    area = model.min_area_ if min_area is None else min_area
    analysis = MapImage(model, window, area, listing.by_region, confidence, probabilities)
    return Batch(analysis, outputs, model.classes_.tolist())


@dataclass(frozen=True)
class MapImage(TableAnalysis):
    """Measures the areas of a map, and writes it to the targets, with what goes beside it."""

    model: TextureClassifier
    window: int | None
    min_area: float
    by_region: bool
    confidence: bool = False
    probabilities: bool = False

    @property
    def kind(self) -> ResultKind:
        return "maps"

    @property
    def columns(self) -> list[str]:
        return area_columns(by_region=self.by_region)

    @property
    def settings(self) -> dict[str, Any]:
        window = self.window or self.model.window_
        return {"model": model_stamp(self.model), "window": window, "min_area": self.min_area}

    def __call__(self, job: ImageJob) -> ImageRows:
        annotated = job.load()
        targets = job.targets
        beside = targets[0].parent if targets else None
        with tempfile.TemporaryDirectory(prefix=".", dir=beside) as folder:
            class_map = self.model.mapper(annotated.image, self.window).whole(
                confidence=self.confidence,
                probabilities=self.probabilities,
                regions=annotated.regions.source,
                min_area=self.min_area,
                progress=job.progress,
                folder=Path(folder),
            )
            # What each target holds, in the order in which `map_batch` names them.
            contents: list[dict[str, Any]] = [{}]
            if self.confidence:
                contents.append({"confidence": True})
            contents += [{"probability": name} for name in self.model.classes_.tolist()]
            for path, content in zip(targets, contents, strict=False):
                write_map(class_map, path, **content, overwrite=True, progress=job.progress)
            note = f"{annotated.note} {class_map.note}".strip()
            return ImageRows(replace(class_map, note=note).area_rows(), sketch=class_map.sketch())


@dataclass(frozen=True)
class CountCodes(TableAnalysis):
    descriptor: Descriptor
    channels: Sequence[int | str] | None
    by_region: bool
    by_plane: bool

    @property
    def kind(self) -> ResultKind:
        return "objects" if self.by_region else "images"

    @property
    def columns(self) -> list[str]:
        return histogram_columns(self.descriptor, by_region=self.by_region, by_plane=self.by_plane)

    @property
    def settings(self) -> dict[str, Any]:
        return {"descriptor": repr(self.descriptor), "choice of channels": repr(self.channels)}

    def __call__(self, job: ImageJob) -> ImageRows:
        annotated = job.load()
        image = annotated.image
        numbers = None if self.channels is None else image.find_channels(self.channels)
        picked = replace(annotated, image=image.pick_channels(numbers))
        return ImageRows(histogram_rows(picked, self.descriptor, job.progress))
