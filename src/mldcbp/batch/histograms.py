"""A descriptor's histograms for a folder of images, or for their regions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from mldcbp.batch.analysis import Analysis
from mldcbp.classifier.objects.tables import histogram_columns, histogram_table
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.parallel import Progress
from mldcbp.descriptors import Descriptor


@dataclass(frozen=True)
class CountCodes(Analysis):
    descriptor: Descriptor
    channels: Sequence[int] | None
    by_region: bool

    @property
    def columns(self) -> list[str]:
        return histogram_columns(self.descriptor, by_region=self.by_region)

    @property
    def settings(self) -> dict[str, Any]:
        return {"descriptor": repr(self.descriptor), "choice of channels": repr(self.channels)}

    def __call__(
        self, annotated: AnnotatedImage, targets: Sequence[Path], progress: Progress | None
    ) -> pd.DataFrame:
        picked = replace(annotated, image=annotated.image.pick_channels(self.channels))
        return histogram_table(picked, self.descriptor, progress)
