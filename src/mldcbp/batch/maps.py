"""Texture maps written tile by tile, so that neither image nor map has to fit in memory."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.batch.predict import fingerprint
from mldcbp.batch.runs import Analysis, Batch
from mldcbp.classifier.areas import Tally, area_table, count_values
from mldcbp.classifier.texture import TextureClassifier
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.atomic import PathLike, check_target
from mldcbp.core.parallel import Progress
from mldcbp.datasets.listing import list_inputs, result_paths
from mldcbp.io.images.writing import LabelTile, label_format, write_label_tiles


def map_batch(
    model: TextureClassifier,
    source: PathLike,
    target: PathLike,
    *,
    folder_format: str = "tif",
    confidence: bool = False,
    window: int | None = None,
    axes: str | None = None,
    pixel_size: float | None = None,
    areas: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> Batch:
    """A batch that writes maps, and whose rows are the areas of their classes.

    `target` is a .tif or .zarr for one image, or else a folder. A confidence map goes beside
    each map, with _confidence added to its name. `areas` is the CSV file for the rows.
    """
    target = Path(target).expanduser().absolute()
    inputs = list_inputs(source, axes=axes, pixel_size=pixel_size, results=target)
    is_folder = target.is_dir() and target.suffix.lower() != ".zarr"
    if is_folder or not target.suffix:
        maps = result_paths(inputs.files, target, f"_map.{folder_format}")
    elif len(inputs.files) == 1:
        maps = [check_target(target, overwrite=True)]
    else:
        raise ValueError(
            f"{source} has {len(inputs.files):,} images, and {target.name} can hold one map. "
            "Name a folder for the maps."
        )
    label_format(maps[0])
    confidences = [path.with_stem(f"{path.stem}_confidence") for path in maps]
    return Batch(
        _WriteMap(model, window),
        inputs,
        targets=[maps, confidences] if confidence else [maps],
        output=areas,
        resume=resume,
        overwrite=overwrite,
    )


@dataclass(frozen=True)
class _WriteMap(Analysis):
    model: TextureClassifier
    window: int | None

    @property
    def columns(self) -> list[str]:
        return ["file", "group", "plane", "class", "pixels", "share", "area_um2", "note"]

    @property
    def settings(self) -> dict[str, Any]:
        return {"model": fingerprint(self.model), "window": self.window or self.model.window_}

    def __call__(
        self, annotated: AnnotatedImage, targets: Sequence[Path], progress: Progress | None
    ) -> pd.DataFrame:
        model, (map_path, *confidence_paths) = self.model, targets
        picture, tally, places = (
            model.input_spec_.prepare_image(annotated.image),
            Tally(Counter),
            [],
        )
        names = dict(zip(model.map_values_.tolist(), model.classes_.tolist(), strict=True))
        write = partial(write_label_tiles, like=picture, overwrite=True)
        # A writer pulls its tiles, so the second one's wait on disk until the first is done.
        with tempfile.TemporaryFile(dir=map_path.parent) as waiting:

            def label_tiles() -> Iterator[LabelTile]:
                mapper = model.mapper(picture, self.window)
                for place, labels, confidence in mapper.tiles(picture, progress):
                    tally[place[:-2]].update(count_values(labels))
                    if confidence_paths:
                        places.append(place)
                        np.save(waiting, confidence)
                    yield place, labels

            write(label_tiles(), map_path, dtype=model.map_values_.dtype, class_names=names)
            waiting.seek(0)
            for path in confidence_paths:
                write(((place, np.load(waiting)) for place in places), path, dtype=np.float32)
        rows = area_table(tally, names, picture.pixel_area)
        note = model.input_spec_.note(annotated.image)
        return rows.assign(file=annotated.name, group=annotated.group, note=note)[self.columns]
