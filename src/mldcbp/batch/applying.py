"""A model applied to a folder for the job that it was trained for, with results in memory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mldcbp.batch.maps import map_batch
from mldcbp.batch.predict import prediction_batch, typed
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.messages import Message
from mldcbp.core.parallel import Progress
from mldcbp.datasets.listing import Listing, list_folder
from mldcbp.evaluation.summary import summarise

_STEPS_PER_IMAGE = 100


@dataclass(frozen=True, eq=False)
class Applied:
    model: TextureClassifier
    listing: Listing
    table: pd.DataFrame
    summary: pd.DataFrame
    failures: dict[str, Message]

    @property
    def succeeded(self) -> Listing:
        images = [image for image in self.listing.images if image.name not in self.failures]
        if not images:
            raise ValueError("Every image failed. The table says why.")
        return self.listing.keeping(images, "images that failed")

    def write_report(self, path: Path) -> None:
        """For objects, with an overlay of the image that has most of them."""
        from mldcbp.io.reports.classification import write_report  # loads matplotlib
        from mldcbp.io.reports.pictures import Overlay

        overlay, table = None, self.table
        if {"label", "predicted"} <= set(table) and len(rows := table.dropna(subset="predicted")):
            name = rows["file"].mode()[0]
            overlay = Overlay.of_objects(self.listing.load(name), table[table["file"] == name])
        count = len(self.failures)
        failed = [f"{count:,} image(s) failed, and are left out."] if count else []
        write_report(
            path,
            self.model,
            title=self.listing.source.name,
            summary=self.summary,
            overlay=overlay,
            notes=[*failed, *self.listing.notes()],
            overwrite=True,
        )


@dataclass(frozen=True, eq=False)
class Application:
    model: TextureClassifier
    source: Path
    whole_images: bool
    #: For `list_folder`.
    options: dict[str, Any]

    @property
    def makes_maps(self) -> bool:
        return self.model.job_ == "maps" and not self.whole_images

    def listing(self, progress: Progress | None = None) -> Listing:
        if self.makes_maps:
            return list_folder(self.source, progress=progress, **self.options)
        return prediction_batch(
            self.model,
            self.source,
            whole_images=self.whole_images,
            progress=progress,
            **self.options,
        ).listing

    def run(
        self, maps: Path | None, progress: Progress | None = None, *, overwrite: bool = False
    ) -> Applied:
        """Maps go into the folder `maps` with areas.csv, and continue where a run was stopped."""
        model, at = self.model, [0, 1]
        if self.makes_maps:
            assert maps is not None
            maps.mkdir(parents=True, exist_ok=True)
            batch = map_batch(
                model,
                self.source,
                maps,
                areas=maps / "areas.csv",
                resume=not overwrite,
                overwrite=overwrite,
                **self.options,
            )
        else:
            batch = prediction_batch(
                model, self.source, whole_images=self.whole_images, **self.options
            )

        def on_image(done: int, total: int) -> None:
            if at != [done, total]:
                at[:] = done, total
                on_tile(0, 1)

        def on_tile(done: int, total: int) -> None:
            if progress:
                progress(
                    _STEPS_PER_IMAGE * at[0] + _STEPS_PER_IMAGE * done // max(total, 1),
                    _STEPS_PER_IMAGE * at[1],
                )

        table = typed(batch.complete(on_image, on_tile), model)
        return Applied(
            model, batch.listing, table, summarise(table, model.classes_), batch.failures
        )
