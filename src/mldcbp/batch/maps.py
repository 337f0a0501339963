"""Maps of many images, none of which has to fit in memory."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mldcbp.batch.analysis import Analysis
from mldcbp.batch.runs import Batch
from mldcbp.batch.stamps import model_stamp
from mldcbp.classifier.class_map import area_columns
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.atomic import PathLike, check_target
from mldcbp.core.parallel import Progress
from mldcbp.datasets.listing import list_folder
from mldcbp.io.images.reading import IMAGE_SUFFIXES
from mldcbp.io.maps import map_format, write_map
from mldcbp.io.regions.reading import ROI_SUFFIXES


def map_batch(
    model: TextureClassifier,
    source: PathLike,
    target: PathLike,
    *,
    folder_format: str = "tif",
    confidence: bool = False,
    window: int | None = None,
    min_area: float | None = None,
    areas: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Batch:
    """A batch that writes maps, and whose rows are the areas of their classes.

    `target` is a .tif, .zarr or .geojson for one image, or else a folder. A confidence map goes
    beside each map, with _confidence added to its name. `areas` is the CSV file for the rows.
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
    drawn = map_format(maps[0]) == ".geojson"
    confidences = [
        path.with_name(f"{path.stem}_confidence{'.tif' if drawn else path.suffix}") for path in maps
    ]
    return Batch(
        _WriteMap(
            model, window, model.min_area_ if min_area is None else min_area, listing.by_region
        ),
        listing,
        targets=[maps, confidences] if confidence else [maps],
        output=areas,
        resume=resume,
        overwrite=overwrite,
    )


@dataclass(frozen=True)
class _WriteMap(Analysis):
    model: TextureClassifier
    window: int | None
    min_area: float
    by_region: bool

    @property
    def columns(self) -> list[str]:
        return area_columns(by_region=self.by_region)

    @property
    def settings(self) -> dict[str, Any]:
        window = self.window or self.model.window_
        return {"model": model_stamp(self.model), "window": window, "min_area": self.min_area}

    def __call__(
        self, annotated: AnnotatedImage, targets: Sequence[Path], progress: Progress | None
    ) -> pd.DataFrame:
        map_path, *confidence_paths = targets
        with tempfile.TemporaryDirectory(prefix=".", dir=map_path.parent) as folder:
            found = self.model.mapper(annotated.image, self.window).whole(
                confidence=bool(confidence_paths),
                regions=annotated.regions.source,
                min_area=self.min_area,
                progress=progress,
                folder=Path(folder),
            )
            write_map(found, map_path, overwrite=True, progress=progress)
            for path in confidence_paths:
                write_map(found, path, confidence=True, overwrite=True, progress=progress)
            return found.areas(annotated.name, annotated.group)
