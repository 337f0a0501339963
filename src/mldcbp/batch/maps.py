"""Maps of many images, none of which has to fit in memory."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mldcbp.batch.engine import ImageJob, TableAnalysis
from mldcbp.batch.outputs import Outputs
from mldcbp.batch.runs import Batch
from mldcbp.batch.stamps import model_stamp
from mldcbp.classifier.class_map import area_columns
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.atomic import PathLike, check_target
from mldcbp.core.schema import Columns
from mldcbp.datasets.listing import list_folder
from mldcbp.io.images.reading import IMAGE_SUFFIXES
from mldcbp.io.maps import beside_map, map_format, probability_path, write_map
from mldcbp.io.regions.reading import ROI_SUFFIXES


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
    """A batch that writes maps, and whose rows are the areas of their classes.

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
        raise ValueError(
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
    def columns(self) -> list[str]:
        return area_columns(by_region=self.by_region)

    @property
    def settings(self) -> dict[str, Any]:
        window = self.window or self.model.window_
        return {"model": model_stamp(self.model), "window": window, "min_area": self.min_area}

    def __call__(self, job: ImageJob) -> Columns:
        annotated = job.load()
        targets = job.targets
        beside = targets[0].parent if targets else None
        with tempfile.TemporaryDirectory(prefix=".", dir=beside) as folder:
            found = self.model.mapper(annotated.image, self.window).whole(
                confidence=self.confidence,
                probabilities=self.probabilities,
                regions=annotated.regions.source,
                min_area=self.min_area,
                progress=job.progress,
                folder=Path(folder),
            )
            contents: list[dict[str, Any]] = [
                {},
                *([{"confidence": True}] if self.confidence else []),
            ]
            contents += [{"probability": name} for name in self.model.classes_.tolist()]
            for path, content in zip(targets, contents, strict=False):
                write_map(found, path, **content, overwrite=True, progress=job.progress)
            return replace(found, note=f"{annotated.note} {found.note}".strip()).area_rows()
