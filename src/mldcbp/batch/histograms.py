"""A descriptor's histograms for a folder of images, or for their regions."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.batch.predict import REGION_COLUMNS
from mldcbp.batch.runs import Task
from mldcbp.classifier.examples import NO_AREA, TOO_SMALL
from mldcbp.classifier.texture import region_rows
from mldcbp.core.parallel import Progress
from mldcbp.datasets.listing import InputFile
from mldcbp.features.codes import histogram
from mldcbp.features.recipe import CodeCounts
from mldcbp.features.regions import regions_on
from mldcbp.io.images.reading import ImageFile


@dataclass(frozen=True)
class CountCodes(Task):
    """The counts of `histogram`, or plane by plane those of `region_histograms`."""

    recipe: CodeCounts
    channels: Sequence[int] | None
    by_region: bool

    @property
    def columns(self) -> list[str]:
        return [*REGION_COLUMNS, "annotated", *self._bins] if self.by_region else self._bins

    @property
    def settings(self) -> dict[str, Any]:
        return {"descriptor": repr(self.recipe), "choice of channels": repr(self.channels)}

    def __call__(
        self, file: InputFile, image: ImageFile, targets: Sequence[Path], progress: Progress | None
    ) -> pd.DataFrame:
        picture = image.image.pick_channels(self.channels)
        if not self.by_region:
            counts = histogram(picture, descriptor=self.recipe.descriptor, progress=progress)
            return pd.DataFrame(counts[None], columns=self._bins)
        regions, tables = file.read_regions(image), []
        for index in picture.plane_indices():
            found = regions_on(picture, regions, index, progress)
            counts = found.all_counts(self.recipe, picture.plane(index), progress=progress)
            rows = region_rows(index, found.table)
            rows["annotated"] = file.annotated(regions, rows)
            why_none = np.where(rows["area"], TOO_SMALL, NO_AREA)
            rows["note"] = np.where(counts.any(axis=1), "", why_none)
            tables.append(rows.join(pd.DataFrame(counts, columns=self._bins, copy=False)))
        return pd.concat(tables, ignore_index=True)

    @property
    def _bins(self) -> list[str]:
        return [f"bin_{n}" for n in range(self.recipe.width)]
