"""Looking over a task's results: pictures of rows, the examples behind a score, and the report."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.batch.source import ImageSource
from mldcbp.classifier.pixels.strokes import at_working_resolution
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.columns import KEY, POINT, point_of
from mldcbp.core.look import DisplaySettings
from mldcbp.core.messages import Refusal, with_name
from mldcbp.core.regions import plane_index, plane_name
from mldcbp.project.jobs import Steps, Work
from mldcbp.project.task import Task
from mldcbp.results import explaining
from mldcbp.results.methods import ReportContent
from mldcbp.results.scores import Report
from mldcbp.results.table import Results
from mldcbp.results.thumbnails import Portrait, map_thumbnail, middle_plane

_WINDOWS_AROUND_A_POINT, _WIDTHS_AROUND_AN_OBJECT, _WIDTHS_AROUND_A_SHAPE = 4, 2.6, 1.3
_IMAGES_FOR_CONTRAST = 12


def place_in(table: pd.DataFrame, number: int) -> dict[str, Any]:
    """Give the file, plane and label or point of one row, as far as it has them."""
    (place,) = table.iloc[[number]].filter(KEY).dropna(axis=1).to_dict("records")
    is_point = "label" not in table and POINT[0] in table
    return dict(place) | ({"point": point_of(table.iloc[number])} if is_point else {})


def describe_gaps(rows: pd.DataFrame) -> str:
    """Write a sentence about the rows that have no class, if there are any."""
    gaps = rows[rows["class"].isna()]
    if gaps.empty:
        return ""
    file, note = gaps.iloc[0][["file", "note"]]
    return f"Rows without a class: {len(gaps):,}. The first is in {with_name(file, note)}"


class Portraits:
    """Pictures the rows of a table at one scale, on a worker."""

    def __init__(
        self,
        task: Task,
        table: pd.DataFrame,
        look: DisplaySettings,
        peers: pd.DataFrame | None = None,
    ) -> None:
        """Take the scale from the objects of `peers`, by default from the table's own."""
        self._task = task
        self._table = table
        self._given_look = look
        areas = (table if peers is None else peers).reindex(columns=["area"])["area"].dropna()
        widths = _WIDTHS_AROUND_A_SHAPE if task.is_drawn else _WIDTHS_AROUND_AN_OBJECT
        self._side = widths * areas.quantile(0.9) ** 0.5 if len(areas) else 0

    def __call__(self, number: int) -> np.ndarray:
        return self.portrait(number).picture()

    def portrait(self, number: int) -> Portrait:
        """Frame what one row shows."""
        row = place_in(self._table, number)
        annotated = self._task.read(row["file"])
        look = self._given_look if annotated.image.rgb else self._look
        shape = annotated.image.shape
        plane = plane_index(row["plane"], shape) if "plane" in row else middle_plane(shape)
        if window := self._task.window:
            image = at_working_resolution(annotated.image)
            side = _WINDOWS_AROUND_A_POINT * window * image.downsample
            y, x = row["point"]
            return Portrait(image, look, plane, np.s_[y : y + 1, x : x + 1], side, is_point=True)
        return Portrait.of_object(annotated, plane, int(row.get("label", 1)), look, self._side)

    @cached_property
    def _look(self) -> DisplaySettings:
        """Find how bright each channel gets in a sample of the images."""
        task = self._task
        images = list(task.images.values())
        levels = []
        for image in images[:: len(images) // _IMAGES_FOR_CONTRAST + 1]:
            source = task.snapshot.source(image)
            with suppress(Refusal, OSError):  # its own pictures give the reason
                measure = partial(_highest_levels, source)
                levels.append(task.memo.cached(("levels", source.version()), measure, len))
        return replace(self._given_look, brightest=tuple(map(max, zip(*levels, strict=False))))


def _highest_levels(source: ImageSource) -> tuple[float, ...]:
    image = source.read()
    row, column = (side // 2 for side in image.shape[-2:])
    return Portrait(image, box=np.s_[row : row + 1, column : column + 1]).highest_levels()


def contact_sheet(
    task: Task, results: Results, look: DisplaySettings
) -> tuple[pd.DataFrame, Callable[[int], np.ndarray]]:
    """List every mapped plane, the least certain first, with a function that pictures a row."""
    listed = [
        (file, plane_name(plane), sketch.mean_confidence[plane].item())
        for file, sketch in results.sketches.items()
        for plane in np.ndindex(sketch.classes.shape[:-2])
    ]
    table = pd.DataFrame(listed, columns=["file", "plane", "confidence"])
    table = table.sort_values("confidence", kind="stable", ignore_index=True)
    colours = list(map(task.classes.colours_by_name().__getitem__, task.model_classes))

    def picture(number: int) -> np.ndarray:
        file, name, _ = table.iloc[number]
        image = task.read(file).image
        plane = plane_index(name, image.shape)
        return map_thumbnail(image, plane, results.sketches[file].classes[plane], colours, look)

    return table, picture


def held_out_rows(
    task: Task, table: pd.DataFrame, actual: str, predicted: str | None
) -> np.ndarray:
    """Find in a table the examples behind a row or a cell of the confusion matrix."""
    examples = task.examples
    score = task.known_score
    if examples is None or not isinstance(score, Report):
        return np.empty(0, int)
    names = {image: name for name, image in task.images.items()}
    origins: Any = examples.origins
    wanted = {
        (names.get(origins["entry"][n]), plane_name(origins["plane"][n]), origins["label"][n])
        for n in score.examples_in(actual, predicted)
    }
    rows = np.flatnonzero(table["annotated"] == actual)
    places = (place_in(table, row) for row in rows.tolist())
    keys = ((place["file"], place.get("plane", 0), place.get("label", 1)) for place in places)
    return rows[np.array([key in wanted for key in keys], bool)]


def scatter(task: Task, kind: str) -> Steps[pd.DataFrame]:
    """Place the examples along their first two "pca" or "lda" axes."""
    model = yield from task.require_model()
    if (examples := task.examples) is None:
        raise Refusal(
            "The scatter shows the examples of a model that was trained here. Train first."
        )
    points = yield Work("Projecting", lambda _: explaining.scatter(model, examples, kind))
    return pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "class": examples.classes})


def write_report(task: Task, look: DisplaySettings, path: Path, *, overwrite: bool) -> Steps[None]:
    """Write the report of all results, with an overlay of the chosen image."""
    results = yield from task.checked_results()
    # Strokes lie where the classes are plain, so a score on them says little about a map.
    score = "" if task.window else (yield from task.score())
    is_judged = task.spot_check and task.spot_check.checked
    check = task.spot_check_of(results) if is_judged else None
    notes = [describe_gaps(results.rows)]
    if is_judged and check is None:
        notes.insert(0, "A spot check was made of other predictions, and is left out.")
    images = task.images

    def read(name: str) -> AnnotatedImage | None:
        with suppress(KeyError, Refusal, OSError):
            return replace(task.read(name), name=name)
        return None

    content = ReportContent(
        (yield from task.train()),
        next(iter(images)) if len(images) == 1 else f"{len(images):,} images",
        scores=score if isinstance(score, Report) else None,
        examples=task.examples,
        read=read,
        look=look,
        results=results,
        without_border=task.document.without_border,
        reference=task.document.reference,
        forecasts=task.forecasts(),
        spot_check=check,
        notes=list(filter(None, notes)),
    )
    chosen = next((name for name, image in images.items() if image == task.snapshot.current), None)
    content = yield from task.complete_report(content, chosen)
    yield from write_page(content, path, overwrite=overwrite)


def write_page(content: ReportContent, path: Path, *, overwrite: bool) -> Steps[None]:
    """Write a report's file."""

    def work(_: object) -> None:
        from mldcbp.results import report  # loads matplotlib

        report.write_report(path, content, overwrite=overwrite)

    yield Work("Writing the report", work)
