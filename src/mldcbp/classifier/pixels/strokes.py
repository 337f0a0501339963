"""Brush strokes as training examples: a sample of the points that lie on them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mldcbp.classifier.examples import MAX_EXAMPLES, Examples, origins_in
from mldcbp.classifier.input_spec import InputSpec, StrokeSpec
from mldcbp.classifier.pixels.head import PixelHead, Strokes
from mldcbp.core.annotated import AnnotatedImage
from mldcbp.core.image import Image, PlaneIndex, check_size, is_lazy
from mldcbp.core.messages import Option, Refusal
from mldcbp.core.outlines import Box
from mldcbp.core.parallel import Progress, one_blas_thread, run_jobs
from mldcbp.core.regions import SIDES
from mldcbp.core.resampling import Shape, nearest_level, window_of, working_downsample
from mldcbp.core.tiles import tile_at
from mldcbp.features.brightness import window_brightness
from mldcbp.features.families.texture import Texture
from mldcbp.features.family import CodeHistograms, has_features
from mldcbp.features.pixels import PixelFeatures, cell_side
from mldcbp.features.windows import WindowGrid

#: Neighbouring windows overlap, so more of them would slow every map and teach little.
WINDOWS_PER_CLASS = 100
# A map that decides pixel by pixel needs windows only to classify regions, so it measures fewer.
_WINDOWS_FOR_REGIONS = 30
#: The filters differ from one pixel to the next, so more of those are worth having.
PIXELS_PER_CLASS = 300
#: Points are measured together in squares of this side.
SQUARE = 512


def at_working_resolution(image: Image, downsample: float | None = None) -> Image:
    """Set the resolution for strokes: as chosen, or else coarser only if the image is huge."""
    if downsample is None:
        downsample = working_downsample(image) if image.downsample == 1 else image.downsample
    if not 1 <= downsample < np.inf:
        raise Refusal(Option("downsample"), f" is {downsample}. Give 1 or more.")
    return replace(image, downsample=float(downsample))


def pixel_features(spec: InputSpec) -> PixelFeatures:
    (texture,) = spec.families
    assert isinstance(spec, StrokeSpec) and isinstance(texture, Texture)
    return PixelFeatures(texture, cell_side(spec.window), spec.window)


def stroke_examples(
    spec: StrokeSpec, annotated: AnnotatedImage, progress: Progress | None = None
) -> list[Examples]:
    """Measure the examples on the regions of each plane.

    An example's label is its connected stroke.
    """
    image = spec.matching_channels(annotated.image)
    image = image if annotated.cut_from else spec.for_map(image)
    shape = spec.working_shape(image)
    window = spec.window
    parts = []
    check_size(image, spec.families[0].reach)
    cell = cell_side(window) if spec.by_pixel else WindowGrid(shape, window).cell
    step = 2 if spec.by_pixel else cell
    for index in image.plane_indices():
        if (points := painted_points(annotated, index, shape, cell)).empty:
            continue
        points[["row", "column"]] //= step
        points = points.drop_duplicates(["class", "row", "column"])
        centres = (points[["row", "column"]].to_numpy() + 0.5) * step
        boxes = np.hstack([centres - window / 2, centres + window / 2])
        points[list(SIDES)] = (boxes * (image.shape[-1] / shape[1])).astype(int)
        kept = _rows_to_keep(spec, points["class"].to_numpy(), points["stroke"].to_numpy(), points)
        points = points.iloc[kept]
        points["window"] = _turns(pd.factorize(points["class"])[0]) < _WINDOWS_FOR_REGIONS
        measure = _measure_pixels if spec.by_pixel else _measure_windows
        with one_blas_thread():
            points, counts, brightness, *pixels = measure(
                spec, image, index, shape, points, progress
            )
        boxes = points[list(SIDES)].to_numpy().T
        origins = origins_in(annotated, [index] * len(points), points["stroke"].to_numpy(), boxes)
        classes = np.array(points["class"].tolist())
        parts.append(Examples(spec, "maps", [counts], classes, origins, brightness, *pixels))
    return parts


def spread_over_strokes(examples: Examples) -> Examples:
    """Thin out the examples of each class evenly over its strokes, to as many as are of use."""
    return examples.take(
        _rows_to_keep(examples.spec, examples.classes, _strokes(examples), examples.origins)
    )


def window_rows(examples: Examples) -> np.ndarray:
    """Choose the points whose windows teach a map's model to classify regions too."""
    rows = np.flatnonzero(has_features(examples.features[0]))
    return np.asarray(rows[_turns(examples.classes[rows]) < _WINDOWS_FOR_REGIONS])


def fit_pixel_head(examples: Examples, targets: np.ndarray, brightness: bool | None) -> PixelHead:
    """Learn a map from points on strokes."""
    assert examples.pixels is not None
    origins = examples.origins
    keys = zip(origins["fingerprint"], origins["name"], origins["plane"], strict=True)
    planes = pd.factorize(np.fromiter(keys, object))[0]
    corners = np.column_stack([origins["top"], origins["left"]])
    places = np.column_stack([corners / (origins["bottom"] - origins["top"]).mean(), 2 * planes])
    points = Strokes(examples.pixels, targets, _strokes(examples), places)
    return PixelHead.fit(pixel_features(examples.spec), points, brightness)


def _strokes(examples: Examples) -> np.ndarray:
    pairs = np.column_stack([examples.origins["part"], examples.origins["label"].astype(int)])
    return np.unique(pairs, axis=0, return_inverse=True)[1].ravel()


def _rows_to_keep(
    spec: InputSpec, classes: np.ndarray, strokes: np.ndarray, places: Any
) -> np.ndarray:
    """Draw from each class's strokes in turn, so that short ones count.

    The `top` and `left` of the places decide, so strokes give the same points in the same order
    whether they are measured together or one by one.
    """
    assert isinstance(spec, StrokeSpec)
    numbers, names = pd.factorize(classes)
    most = PIXELS_PER_CLASS if spec.by_pixel else WINDOWS_PER_CLASS
    order = np.argsort(_ranks(places["top"], places["left"]), kind="stable")
    order = order[np.argsort(_turns(strokes[order]), kind="stable")]
    return np.asarray(order[_turns(numbers[order]) < min(most, MAX_EXAMPLES // len(names))])


def _measure_pixels(
    spec: StrokeSpec,
    image: Image,
    index: PlaneIndex,
    shape: Shape,
    points: pd.DataFrame,
    progress: Progress | None,
) -> tuple[Any, ...]:
    """Measure points of the halved plane, and the counts round those that have a `window`.

    Returns the points in another order, with their counts, brightness and features.
    """
    features = pixel_features(spec)
    plane = nearest_level(image, shape)[index]
    squares = _squares(points, SQUARE // 2)

    places = points[["row", "column"]].to_numpy()
    has_window = points["window"].to_numpy()

    def job(square: np.ndarray) -> tuple[Any, ...]:
        at = places[square]
        box = features.needs(WindowGrid.around(np.vstack([2 * at, 2 * at + 1])), shape)
        inner = at - [span.start // 2 for span in box]
        return features, window_of(plane, shape, box), inner, has_window[square]

    jobs = map(job, squares)
    measured = run_jobs(_pixels_at, jobs, len(squares), progress, remote=is_lazy(plane))
    return points.iloc[np.concatenate(squares)], *map(np.concatenate, zip(*measured, strict=True))


def _measure_windows(
    spec: StrokeSpec,
    image: Image,
    index: PlaneIndex,
    shape: Shape,
    cells: pd.DataFrame,
    progress: Progress | None,
) -> tuple[Any, ...]:
    """Measure windows. Return their cells in that order, with their counts and brightness."""
    (family,) = spec.families
    grid = WindowGrid(shape, spec.window)
    assert isinstance(family, CodeHistograms)
    plane = spec.resampled(image.plane(index)).data
    statistics = family.plane_statistics(plane)
    squares = _squares(cells, grid.block_side(family))
    places = [cells[["row", "column"]].to_numpy()[square] for square in squares]
    jobs = (
        (family, grid, plane[:, *grid.needs(family, grid.around(at)).window], statistics, at)
        for at in places
    )
    measured = run_jobs(_windows_at, jobs, len(places), progress, remote=is_lazy(plane))
    return cells.iloc[np.concatenate(squares)], *map(np.concatenate, zip(*measured, strict=True))


def _squares(points: pd.DataFrame, side: int) -> list[np.ndarray]:
    """Divide the numbers of some points by the squares that they lie in."""
    return list(points.groupby([points["row"] // side, points["column"] // side]).indices.values())


def _pixels_at(
    features: PixelFeatures, pixels: np.ndarray, at: np.ndarray, has_window: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    texture = features.texture
    counts = np.zeros((len(at), texture.width), np.float32)
    half = features.window // 3  # such a square holds as many pixels as the Gaussian window
    for number in np.flatnonzero(has_window):
        spans = zip(2 * at[number], pixels.shape[1:], strict=True)
        rows, columns = (slice(max(n - half, 0), min(n + half, side)) for n, side in spans)
        tile = tile_at((rows, columns), pixels.shape[1:], texture.margin)
        counts[number] = texture.finish(texture.total(pixels[:, *tile.window], None, tile.core))
    brightness = window_brightness(pixels, 2 * at, features.window)
    return counts, brightness, features.at(pixels, at)


def _windows_at(
    family: CodeHistograms, grid: WindowGrid, pixels: np.ndarray, statistics: Any, at: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    corner = [span.start for span in grid.needs(family, grid.around(at)).window]
    centres = at * grid.cell + grid.cell // 2 - corner
    counts = grid.pooled_at(family, pixels, statistics, at)
    return counts, window_brightness(pixels, centres, grid.window)


MAX_STROKE_CLASSES = 50
# About this many points are kept of each cell, so that a filled area does not fill the memory.
_POINTS_PER_CELL = 12


def painted_points(
    annotated: AnnotatedImage, index: PlaneIndex, shape: Shape, cell: int
) -> pd.DataFrame:
    """Sample every painted cell: the class, row, column and stroke of points, in working pixels.

    A stroke is a connected set of cells of one class. If the image has no classes, each painted
    value is one.
    """
    # A label image is searched at its own resolution, because a coarser one would lose thin lines.
    if annotated.regions.are_drawn:
        annotated = AnnotatedImage(
            annotated.image, annotated.regions.resampled(shape), annotated.classes
        )
    sections = annotated.regions.sections(index)
    names = _class_by_label(annotated, index)
    has_class = np.array([names[n] is not None for n in sections.extents["label"].tolist()], bool)
    tiles = list(sections.tiles(np.flatnonzero(has_class & (sections.extents["area"] > 0))))
    if not tiles:
        return pd.DataFrame()
    zoom = np.divide(shape, sections.shape)
    jobs = (
        (sections.raster(box, rows), sections.extents["label"][rows], box, zoom, cell)
        for box, rows in tiles
    )
    points = pd.concat(run_jobs(_points_in, jobs, len(tiles)), ignore_index=True)
    labels, distinct = pd.factorize(points.pop("label"))
    points["class"] = pd.Series(
        np.array([names[n] for n in distinct.tolist()], object)[labels], dtype=object
    )
    points = points.drop_duplicates().sort_values(["row", "column"], ignore_index=True)
    return points.assign(stroke=_connected_strokes(points, cell))


def _ranks(rows: Any, columns: Any) -> np.ndarray:
    """Rank places from 0 to 1 by a low-discrepancy sequence, so that the lowest lie evenly."""
    return np.asarray((rows * 0.7548776662 + columns * 0.5698402910) % 1)


def _turns(groups: np.ndarray) -> np.ndarray:
    """Count for each row the earlier ones of its group."""
    order = np.argsort(groups, kind="stable")
    turns = np.empty(len(groups), int)
    turns[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return turns


def _class_by_label(annotated: AnnotatedImage, index: PlaneIndex) -> dict[int, Any]:
    frame = annotated.regions.frame_of(index)
    values = annotated.regions.objects(frame)["label"].tolist()
    if min(values, default=1) < 0:
        raise Refusal("Scribbles must be whole numbers: 0 where unpainted, a class above 0.")
    if annotated.regions.are_drawn and values and not annotated.classes:
        raise Refusal(
            "None of the outlines has a class. Give each a class (in QuPath, with Set class), or "
            "paint the strokes in a label image."
        )
    classes = annotated.classes_in(frame) if annotated.classes else values
    if (count := len(set(classes))) > MAX_STROKE_CLASSES:
        raise Refusal(
            f"The strokes have {count:,} values, and the limit is {MAX_STROKE_CLASSES}. Paint one "
            "value per class; if these are segmented objects, classify them as regions."
        )
    return dict(zip(values, classes, strict=True))


def _points_in(
    painted: np.ndarray, wanted: np.ndarray, box: Box, zoom: np.ndarray, cell: int
) -> pd.DataFrame:
    at = np.unravel_index(np.flatnonzero(painted != 0), painted.shape)  # quicker than `nonzero`
    labels = painted[at].astype(np.int64)
    rows, columns = (
        ((n + s.start + 0.5) * z).astype(int) for n, s, z in zip(at, box, zoom, strict=True)
    )
    label_numbers = pd.factorize(labels)[0]
    cells = pd.factorize(label_numbers << 48 | rows // cell << 24 | columns // cell)[0]
    keep = _ranks(rows, columns) * np.bincount(cells)[cells]
    keep = (keep < _POINTS_PER_CELL) | ~pd.Series(cells).duplicated().to_numpy()
    points = pd.DataFrame({"label": labels[keep], "row": rows[keep], "column": columns[keep]})
    return points[points["label"].isin(wanted)]


def _connected_strokes(points: pd.DataFrame, cell: int) -> np.ndarray:
    """Number connected strokes from 1, through a graph, since a slide is too large to draw."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows, columns = (points[["row", "column"]].to_numpy() // cell + 1).T
    keys = pd.factorize(points["class"])[0] << 48 | rows << 24 | columns
    cells, inverse = np.unique(keys, return_inverse=True)
    beside = cells[:, None] + [1, 2**24 - 1, 2**24, 2**24 + 1]
    places = np.searchsorted(cells, beside).clip(max=len(cells) - 1)
    one, way = np.nonzero(cells[places] == beside)
    graph = coo_array((np.ones(len(one), bool), (one, places[one, way])), shape=(len(cells),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1][inverse] + 1)
