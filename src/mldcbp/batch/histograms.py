"""A descriptor's histograms for a folder of images, or for their regions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from mldcbp.batch.engine import ImageJob, TableAnalysis
from mldcbp.classifier.objects.tables import histogram_columns, histogram_rows
from mldcbp.core.schema import Columns
from mldcbp.descriptors import Descriptor


@dataclass(frozen=True)
class CountCodes(TableAnalysis):
    descriptor: Descriptor
    channels: Sequence[int | str] | None
    by_region: bool
    by_plane: bool

    @property
    def columns(self) -> list[str]:
        return histogram_columns(self.descriptor, by_region=self.by_region, by_plane=self.by_plane)

    @property
    def settings(self) -> dict[str, Any]:
        return {"descriptor": repr(self.descriptor), "choice of channels": repr(self.channels)}

    def __call__(self, job: ImageJob) -> Columns:
        annotated = job.load()
        image = annotated.image
        numbers = None if self.channels is None else image.find_channels(self.channels)
        picked = replace(annotated, image=image.pick_channels(numbers))
        return histogram_rows(picked, self.descriptor, job.progress)
